//! Tells which objects of a sparse array exist, so that the others need not be asked for.

use std::ops::ControlFlow;

use super::StoredArray;
use crate::Result;
use crate::layout::{Region, Written};
use crate::model::split_path;
use crate::zarr::manifest::require_no_link_to_nothing;
use crate::zarr::metadata::if_listable;

/// Their positions take 8 MiB.
const MOST_OBJECTS: usize = 1 << 20;

impl StoredArray {
    /// None unless the array is sparse, and the listing can be taken to show all of it.
    pub fn written(&self) -> Result<Option<Written>> {
        let (metadata, mut positions, mut is_usable) = (&self.metadata, Vec::new(), true);
        if metadata.element.data_type.is_variable() {
            return Ok(None);
        }
        let all = metadata.objects.cells(&Region::whole(&metadata.shape));
        let listing = self.store.list_objects(&self.folder, &mut |object| {
            let name = split_path(object.key).1;
            match self.index_of(object.key) {
                Some(index) => positions.push(all.position_of(&index)),
                // A file may stand in place of a folder of chunks, which only a read reports.
                None => is_usable = name != "c" && name.parse::<u64>().is_err(),
            }
            is_usable &= positions.len() <= MOST_OBJECTS
                && Written::is_worth_listing(positions.len() as u64, all.volume());
            if is_usable { ControlFlow::Continue(()) } else { ControlFlow::Break(()) }
        });
        if if_listable(listing)?.is_none()
            || !is_usable
            || require_no_link_to_nothing(&*self.store, &self.folder).is_err()
        {
            return Ok(None);
        }
        // An object that is lost must be read, so that it stops the run.
        if let Some(hashes) = self.open()?.hashes {
            let recorded = hashes.manifest().each_unlike(None, |batch| {
                let inside = batch.iter().map(|it| &it.0.index).filter(|it| hashes.manifest().is_inside(it));
                positions.extend(
                    inside.map(|index| all.position_of(index)).take(2 * MOST_OBJECTS - positions.len()),
                );
                Ok(())
            });
            recorded.map_err(super::as_source)?;
        }
        self.guard.iter().try_for_each(|guard| guard.stamp.require_unchanged())?;
        if positions.len() == 2 * MOST_OBJECTS {
            return Ok(None);
        }
        positions.sort_unstable();
        positions.dedup();
        let objects = positions.into_iter().map(|position| all.index_at(position));
        Ok(Written::of_chunks(&metadata.objects, &metadata.shape, objects, self.fill()))
    }
}
