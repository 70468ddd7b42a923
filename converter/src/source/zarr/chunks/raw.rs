//! Single chunks as they are stored, for copying them and for changing an array in place.

use std::ops::Range;
use std::sync::Arc;

use super::StoredArray;
use crate::Result;
use crate::layout::{Grid, Region};
use crate::model::block::{Scratch, Window};
use crate::source::zarr::reader::ZarrReader;
use crate::source::{ArrayReader, ChunkRequest};
use crate::store::ByteRange;
use crate::zarr::shard::IndexCache;

/// The stored chunks of one array, by their index in the grid of chunks.
pub struct RawChunks {
    array: Arc<StoredArray>,
    reader: ZarrReader,
    indexes: IndexCache,
    pub chunks: Grid,
    pub objects: Grid,
}

impl RawChunks {
    pub(in crate::source::zarr) fn new(array: Arc<StoredArray>) -> Self {
        Self {
            reader: ZarrReader::new(array.clone()),
            indexes: IndexCache::default(),
            chunks: array.encoding.chunk_grid(),
            objects: array.encoding.objects.clone(),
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
        let Some(sharding) = &self.array.encoding.sharding else { return Ok(None) };
        let shard = self.object_of(chunk);
        let (key, slots) = (self.key(&shard), self.chunks.cells(&self.objects.cell(&shard)));
        let index = self.array.shard_index(sharding, &shard, &self.indexes)?;
        self.array.range_in(&key, index.as_deref(), slots.position_of(chunk))
    }

    /// Fetches bytes of the shard that holds `chunk`.
    pub fn fetch_range(&self, chunk: &[u64], range: Range<u64>) -> Result<Vec<u8>> {
        let (array, key) = (&self.array, self.key(&self.object_of(chunk)));
        let bytes =
            array.store.get(&key, ByteRange::Range(range)).map_err(|it| array.if_cut_off(&key, it))?;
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
        if self.array.encoding.sharding.is_none() {
            for (position, chunk) in wanted {
                found[position] = self.array.store.get(&self.key(chunk), ByteRange::Whole)?;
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

    /// How many bytes a chunk has, unless it is absent.
    pub fn length(&self, chunk: &[u64]) -> Result<Option<u64>> {
        match self.array.encoding.sharding {
            Some(_) => Ok(self.range(chunk)?.map(|range| range.end - range.start)),
            None => self.array.store.size(&self.key(chunk)),
        }
    }

    /// Fills the chunk's share of `window` from what [`Self::fetch`] gave.
    pub fn decode(&self, chunk: &[u64], bytes: Option<Vec<u8>>, window: &mut Window<'_>) -> Result<()> {
        let (key, region) = (self.key(&self.object_of(chunk)), self.chunks.cell(chunk));
        self.array
            .deliver(&key, &region, bytes, &mut |region, bytes| self.reader.place(window, region, bytes))
    }
}

/// A reader that can also hand over chunks as they are.
impl ArrayReader for RawChunks {
    fn read(&self, window: &mut Window<'_>, scratch: &mut Scratch) -> Result<()> {
        self.reader.read(window, scratch)
    }

    fn copy(&self, chunk: &ChunkRequest, out: &mut [u8]) -> Result<Option<usize>> {
        let encoding = &self.array.encoding;
        let index = chunk.index_in(&self.chunks, &Region::whole(&encoding.shape));
        let Some(index) = index.filter(|_| encoding.codec() == Some(chunk.codec)) else { return Ok(None) };
        // An empty object is damage, which decoding reports.
        let bytes = self.fetch(&[index], |_| true)?.pop().flatten().filter(|it| !it.is_empty());
        Ok(bytes.and_then(|bytes| {
            out.get_mut(..bytes.len()).map(|it| it.copy_from_slice(&bytes)).map(|()| bytes.len())
        }))
    }
}
