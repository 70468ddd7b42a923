//! Extends the listed chunk lengths of rectilinear arrays, which have to cover the appended steps.

use std::collections::BTreeMap;

use super::Extension;
use super::steps::StepMap;
use crate::Result;
use crate::layout::Rectilinear;
use crate::source::{Source, ZarrSource};
use crate::transform::periods;
use crate::transform::provenance::Provenance;

/// By folder, the grids of `stored` that hold the new `steps`. New objects follow the period that the store records,
/// or else repeat the last length.
pub(super) fn grown(
    stored: &ZarrSource,
    extension: &Extension<'_>,
    steps: &StepMap,
) -> Result<BTreeMap<String, Rectilinear>> {
    let Extension { base, incoming, dimension, length: old_length, .. } = *extension;
    let provenance = Provenance::of(stored)?;
    let (mut grids, length) = (BTreeMap::new(), old_length + steps.new_count());
    for (index, array) in stored.dataset().arrays.iter().enumerate() {
        let (Some(axis), Some(listed)) = (array.axis_of(dimension), &array.storage.rectilinear) else {
            continue;
        };
        let mut grid = listed.grid().clone();
        if grid.0[axis].end() >= length {
            continue;
        }
        let in_level = provenance.pyramid.as_ref().and(array.path.split_once('/'));
        let path = in_level.map_or(&*array.path, |(_, path)| path);
        let period = provenance.periods.get(path).and_then(|it| it.get(dimension));
        let twin = extension.stepped().find(|it| it.stored.path == path);
        if let (Some(&period), Some(twin), [run]) = (period, twin, &steps.new[..]) {
            let before = periods::Steps { source: base, array: twin.array, axis, range: 0..old_length };
            let new =
                periods::Steps { source: &*incoming.fitted, array: twin.from, axis, range: run.in_source() };
            let ends = new.ends(period, Some(&before))?.into_iter().map(|end| old_length + end);
            let grain =
                array.storage.shards.as_ref().and(array.storage.chunks.as_ref()).map_or(1, |it| it[axis]);
            grid.0[axis] = grid.0[axis].extended(ends, grain);
        }
        grid.0[axis] = grid.0[axis].covering(length);
        grids.extend(Rectilinear::of(grid).map(|grid| (stored.folder(index).to_owned(), grid)));
    }
    Ok(grids)
}
