//! Measures an array's strings, which a plan needs to know before any is read.

use super::{LARGEST_TEXT_CHUNK, ReaderState, StoredArray};
use crate::codec::TOO_LARGE;
use crate::codec::decode::decode_with;
use crate::codec::strings::split_strings;
use crate::layout::Region;
use crate::machine::{MetadataSize, budget};
use crate::model::block::Scratch;
use crate::model::{TextSize, volume};
use crate::zarr::metadata::{ArrayMetadata, if_listable};
use crate::{Error, Result};

/// A chunk is held as stored, and as the input and the output of a codec.
const COPIES_OF_A_CHUNK: u64 = 3;
/// A codec that declares no length fills a buffer of the whole limit, so the limit starts low.
const FIRST_LIMIT_BYTES: usize = 1 << 20;

/// What the chunks that were read so far have shown.
struct Measurement {
    size: TextSize,
    /// Of the largest decoded chunk.
    chunk_bytes: usize,
    /// The most that a chunk may decode to within the budget.
    room: usize,
    /// The size of the largest chunk that does not fit, or a guess.
    unfit_bytes: u64,
    scratch: Scratch,
}

impl Measurement {
    /// Damage is passed over here and reported when it is read, so that --drop and --select can get past it.
    fn add(&mut self, metadata: &ArrayMetadata, stored: &[u8], strings: u64) {
        let mut limit = self.chunk_bytes.max(stored.len()).max(FIRST_LIMIT_BYTES).min(self.room);
        loop {
            match decode_with(&metadata.steps, stored, &mut self.scratch, limit) {
                Ok(bytes) => {
                    self.chunk_bytes = self.chunk_bytes.max(bytes.len());
                    for string in split_strings(bytes, strings).unwrap_or_default() {
                        self.size.longest = self.size.longest.max(string.len() as u64);
                        self.size.total = self.size.total.saturating_add(string.len() as u64);
                    }
                }
                Err(problem) if problem.contains(TOO_LARGE) && limit < self.room => {
                    limit = limit.saturating_mul(4).min(self.room);
                    continue;
                }
                Err(problem) if problem.contains(TOO_LARGE) && limit < LARGEST_TEXT_CHUNK => {
                    let declared = metadata.steps.last().and_then(|step| step.declared_length(stored));
                    let likely = declared.filter(|&it| it > limit as u64).unwrap_or(4 * limit as u64);
                    self.unfit_bytes = self.unfit_bytes.max(likely.min(LARGEST_TEXT_CHUNK as u64));
                }
                Err(_) => {}
            }
            return;
        }
    }
}

impl StoredArray {
    /// Finds how long the strings are. Where they vary in length, that takes reading them all.
    pub fn measure_text(&mut self) -> Result<TextSize> {
        let ArrayMetadata { element, shape, fill, objects, sharding, .. } = &self.metadata;
        if !element.data_type.is_variable() {
            return Ok(TextSize::default());
        }
        let fill = fill.as_ref().map_or(0, Vec::len);
        let longest = if element.is_variable() { fill } else { fill.max(element.size()) } as u64;
        let size = TextSize { longest, total: longest.saturating_mul(volume(shape)) };
        if !element.is_variable() {
            return Ok(size);
        }
        let (mut listed, mut largest_object) = (Vec::new(), 0);
        let listing = if_listable(self.store.list(&self.folder, &mut |key, bytes| {
            listed.extend(self.index_of(key).inspect(|_| largest_object = bytes.max(largest_object)));
        }))?;
        let room = (budget::room() / COPIES_OF_A_CHUNK).min(LARGEST_TEXT_CHUNK as u64);
        let refusal = |string_bytes| {
            budget::refusal(&self.store.location(), &MetadataSize { string_bytes, ..MetadataSize::default() })
        };
        if sharding.is_none() && largest_object > room && room < LARGEST_TEXT_CHUNK as u64 {
            return Err(refusal(largest_object));
        }
        let (chunks, whole, state) =
            (self.metadata.chunk_grid(), Region::whole(shape), ReaderState::default());
        let mut found = Measurement {
            size,
            chunk_bytes: 0,
            room: room as usize,
            unfit_bytes: 0,
            scratch: Scratch::default(),
        };
        let mut measure = |region: &Region| {
            let fetched = self.fetch_chunks(region, &state, &mut |_, chunk, bytes| {
                bytes
                    .into_iter()
                    .for_each(|bytes| found.add(&self.metadata, bytes, chunks.cell(chunk).volume()));
                Ok(())
            });
            if let Err(Error::Source { .. }) = fetched { Ok(false) } else { fetched.map(|()| true) }
        };
        let unlisted = listing.is_none().then(|| objects.split(&whole)).into_iter().flatten();
        for object in listed.iter().map(|index| objects.cell(index).intersect(&whole)).chain(unlisted) {
            // One damaged entry of a shard's index does not hide its other chunks.
            if !measure(&object)? && sharding.is_some() {
                chunks.split(&object).try_for_each(|chunk| measure(&chunk).map(drop))?;
            }
        }
        if found.unfit_bytes > 0 {
            return Err(refusal(found.unfit_bytes));
        }
        self.chunk_bytes = found.chunk_bytes;
        Ok(found.size)
    }
}
