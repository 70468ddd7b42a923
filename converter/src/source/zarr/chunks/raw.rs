//! Single chunks as they are stored, for copying them and for changing an array in place.

use std::ops::Range;
use std::sync::Arc;

use super::{ReaderState, StoredArray};
use crate::Result;
use crate::layout::{Grid, Layout, Region};
use crate::model::block::{Scratch, Window};
use crate::source::references::index_within;
use crate::source::zarr::place::Placer;
use crate::source::{ArrayReader, ChunkRequest};
use crate::store::{ByteRange, ChunkForm, Located};

/// The stored chunks of one array, by their index in the grid of chunks.
pub struct RawChunks {
    array: Arc<StoredArray>,
    placer: Placer,
    state: ReaderState,
    pub chunks: Grid,
    pub objects: Grid,
}

impl RawChunks {
    pub(in crate::source::zarr) fn new(array: Arc<StoredArray>, state: ReaderState) -> Self {
        Self {
            placer: Placer::new(array.clone()),
            state,
            chunks: array.metadata.chunk_grid(),
            objects: array.metadata.objects.clone(),
            array,
        }
    }

    /// The key of a chunk without shards, or of a shard.
    pub fn key(&self, object: &[u64]) -> String {
        self.array.key(object)
    }

    fn object_of(&self, chunk: &[u64]) -> Vec<u64> {
        self.objects.cells(&self.chunks.cell(chunk)).start
    }

    /// Where a chunk lies in its shard, unless it is absent or there are no shards.
    pub fn range(&self, chunk: &[u64]) -> Result<Option<Range<u64>>> {
        let Some(sharding) = &self.array.metadata.sharding else { return Ok(None) };
        let shard = self.object_of(chunk);
        let (key, slots) = (self.key(&shard), self.chunks.cells(&self.objects.cell(&shard)));
        let index = self.array.shard_index(sharding, &shard, &self.state)?;
        self.array.range_in(&key, index.as_deref(), slots.position_of(chunk))
    }

    /// Fetches bytes of the shard that holds `chunk`.
    pub fn fetch_range(&self, chunk: &[u64], range: Range<u64>) -> Result<Vec<u8>> {
        let (array, key) = (&self.array, self.key(&self.object_of(chunk)));
        let bytes = array.fetch_one(&key, ByteRange::Range(range), &self.state)?;
        bytes.ok_or_else(|| array.damaged(&key, "it vanished while it was read"))
    }

    /// The stored bytes of each chunk that `is_wanted` and not absent. Neighbours in a shard share a request.
    pub fn fetch(
        &self,
        chunks: &[Vec<u64>],
        is_wanted: impl Fn(&[u64]) -> bool,
    ) -> Result<Vec<Option<Vec<u8>>>> {
        let mut found = vec![None; chunks.len()];
        let wanted = chunks.iter().enumerate().filter(|(_, chunk)| is_wanted(chunk));
        if self.array.metadata.sharding.is_none() {
            for (position, chunk) in wanted {
                found[position] = self.array.fetch_one(&self.key(chunk), ByteRange::Whole, &self.state)?;
            }
            return Ok(found);
        }
        let mut present = Vec::new();
        for (position, chunk) in wanted {
            present.extend(self.range(chunk)?.map(|range| (self.object_of(chunk), range, position)));
        }
        present.sort_by(|a, b| (&a.0, a.1.start).cmp(&(&b.0, b.1.start)));
        for run in present.chunk_by(|a, b| a.0 == b.0 && a.1.end == b.1.start) {
            let span = run[0].1.start..run[run.len() - 1].1.end;
            let bytes = self.fetch_range(&chunks[run[0].2], span.clone())?;
            for (_, range, position) in run {
                let own = (range.start - span.start) as usize..(range.end - span.start) as usize;
                found[*position] = Some(bytes[own].to_vec());
            }
        }
        Ok(found)
    }

    /// Fills the chunk's share of `window` from what [`Self::fetch`] gave.
    pub fn decode(&self, chunk: &[u64], bytes: Option<Vec<u8>>, window: &mut Window<'_>) -> Result<()> {
        let (key, region) = (self.key(&self.object_of(chunk)), self.chunks.cell(chunk));
        let mut place = |region: &Region, bytes: Option<&[u8]>| self.placer.place(window, region, bytes);
        self.array.deliver(&key, &region, bytes.as_deref(), &mut Scratch::default(), &mut place)
    }
}

/// A reader that can also hand over chunks as they are.
impl ArrayReader for RawChunks {
    fn read(&self, window: &mut Window<'_>, scratch: &mut Scratch) -> Result<()> {
        let region = window.region().clone();
        self.array.visit_chunks(&region, &self.state, scratch, &mut |chunk, bytes| {
            self.placer.place(window, chunk, bytes)
        })
    }

    fn locate(&self, chunk: &ChunkRequest) -> Result<Located> {
        let metadata = &self.array.metadata;
        let layout = metadata.layout_in_its_byte_order().filter(|it| it.shards.is_none());
        let Some(Layout { chunks, codec, is_big_endian, .. }) = layout else { return Ok(Located::Unknown) };
        let form = ChunkForm { chunks, is_contiguous: false, codec, is_big_endian };
        let Some(index) = index_within(chunk, &self.chunks, &Region::whole(&metadata.shape)) else {
            return Ok(Located::Misaligned(form));
        };
        Ok(self
            .array
            .store
            .reference(&self.key(&index))?
            .map_or(Located::Unknown, |it| Located::Stored(it, form)))
    }

    fn copy(&self, chunk: &ChunkRequest, out: &mut [u8]) -> Result<Option<usize>> {
        let metadata = &self.array.metadata;
        let index = chunk.index_in(&self.chunks, &Region::whole(&metadata.shape));
        let Some(index) = index.filter(|_| metadata.codec() == Some(chunk.codec)) else { return Ok(None) };
        let bytes = self.fetch(std::slice::from_ref(&index), |_| true)?.pop().flatten();
        self.array.require_recorded(
            &self.state,
            &self.key(&self.object_of(&index)),
            &index,
            bytes.as_deref(),
        )?;
        // An empty object is damage, which decoding reports.
        Ok(bytes.filter(|it| !it.is_empty()).and_then(|bytes| {
            out.get_mut(..bytes.len()).map(|it| it.copy_from_slice(&bytes)).map(|()| bytes.len())
        }))
    }
}
