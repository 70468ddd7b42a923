//! Measures an array's strings, which a plan needs to know before any is read.

use super::{LARGEST_TEXT_CHUNK, ReaderState, StoredArray};
use crate::codec::TOO_LARGE;
use crate::codec::strings::split_strings;
use crate::layout::Region;
use crate::machine::{MetadataSize, budget};
use crate::model::block::Scratch;
use crate::model::{TextSize, volume};
use crate::zarr::metadata::{ArrayMetadata, if_listable};
use crate::{Error, Result};

/// A chunk is held as stored, and as the input and the output of a codec.
const COPIES_OF_A_CHUNK: u64 = 3;

impl StoredArray {
    /// Finds how long the strings are. Where they vary in length, that takes reading them all.
    pub fn measure_text(&mut self) -> Result<TextSize> {
        if !self.metadata.element.data_type.is_variable() {
            return Ok(TextSize::default());
        }
        if self.metadata.element.is_variable() {
            self.chunk_bytes = (budget::room() / COPIES_OF_A_CHUNK).min(LARGEST_TEXT_CHUNK as u64) as usize;
        }
        let ArrayMetadata { element, shape, fill, .. } = &self.metadata;
        let fill = fill.as_ref().map_or(0, Vec::len);
        let longest = if element.is_variable() { fill } else { fill.max(element.size()) } as u64;
        let mut size = TextSize { longest, total: longest.saturating_mul(volume(shape)) };
        if !element.is_variable() {
            return Ok(size);
        }
        let (grid, whole, state) = (&self.metadata.objects, Region::whole(shape), ReaderState::default());
        let (mut listed, mut scratch) = (Vec::new(), Scratch::default());
        let listing =
            if_listable(self.store.list(&self.folder, &mut |key, _| listed.extend(self.index_of(key))))?;
        let unlisted = listing.is_none().then(|| grid.split(&whole)).into_iter().flatten();
        let (mut largest, is_limited) = (0, self.chunk_bytes < LARGEST_TEXT_CHUNK);
        let mut measure = |region: &Region| {
            let measured = self.visit_chunks(region, &state, &mut scratch, &mut |chunk, bytes| {
                largest = largest.max(bytes.map_or(0, <[u8]>::len));
                for string in bytes.and_then(|bytes| split_strings(bytes, chunk.volume())).unwrap_or_default()
                {
                    size.longest = size.longest.max(string.len() as u64);
                    size.total = size.total.saturating_add(string.len() as u64);
                }
                Ok(())
            });
            match measured {
                Err(Error::Source { problem, .. }) if is_limited && problem.contains(TOO_LARGE) => {
                    let size =
                        MetadataSize { string_bytes: self.chunk_bytes as u64, ..MetadataSize::default() };
                    Err(budget::refusal(&self.store.location(), &size))
                }
                // Damage is reported when it is read, so that --drop and --select can get past it.
                Err(Error::Source { .. }) => Ok(false),
                other => other.map(|()| true),
            }
        };
        for object in listed.iter().map(|index| grid.cell(index).intersect(&whole)).chain(unlisted) {
            if !measure(&object)? && self.metadata.sharding.is_some() {
                self.metadata.chunk_grid().split(&object).try_for_each(|chunk| measure(&chunk).map(drop))?;
            }
        }
        self.chunk_bytes = largest;
        Ok(size)
    }
}
