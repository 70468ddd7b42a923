//! One array of the store while it is changed: its old chunks, and how new ones are encoded.

use std::sync::Mutex;

use crate::Result;
use crate::block::{self, Arrangement, Block, Window, sized, strides};
use crate::dataset::{Array, volume};
use crate::layout::{Batches, Layout, Region};
use crate::lock;
use crate::manifest::{ArrayManifest, HashKind};
use crate::plan::BATCH_BYTES;
use crate::sink::{ChunkEncoder, Encoded, MOST_CHUNKS_PER_BATCH, join_strings};
use crate::source::RawChunks;
use crate::store::Store;

pub(super) struct LiveArray<'a> {
    /// With its new shape.
    pub array: &'a Array,
    pub layout: Layout,
    pub store: &'a dyn Store,
    pub raw: RawChunks,
    pub manifest: Option<&'a ArrayManifest>,
    /// The elements that the store has. Whatever its objects hold beyond them is never read.
    pub old: Region,
    /// What an absent chunk reads as, if chunks may be absent. Another tool may have chosen it.
    pub fill: Option<&'a [u8]>,
    pub encoders: Mutex<Vec<ChunkEncoder>>,
}

impl LiveArray<'_> {
    /// The most bytes that a chunk has before it is compressed.
    pub fn chunk_bytes(&self) -> usize {
        self.array.bytes_of(volume(&self.raw.chunks.largest_cell())) as usize
    }

    pub fn hash(&self) -> HashKind {
        self.manifest.map(ArrayManifest::hash).unwrap_or_default()
    }

    /// The chunks of `region` as threads take them: several small ones at a time, unless each is a request.
    pub fn batches(&self, region: &Region) -> Batches {
        let most =
            if self.store.is_remote() && self.layout.shards.is_none() { 1 } else { MOST_CHUNKS_PER_BATCH };
        let chunks = (BATCH_BYTES / self.chunk_bytes() as u64).clamp(1, most);
        self.raw.chunks.batches(region, chunks * volume(&self.raw.chunks.largest_cell()))
    }

    /// Whether the chunk has old values outside `region`.
    pub fn keeps_values(&self, chunk: &[u64], region: &Region) -> bool {
        let old = self.raw.chunks.cell(chunk).intersect(&self.old);
        old.intersect(region).volume() < old.volume()
    }

    /// Encodes into `out` the chunk that has the values of `block`, those that it keeps of its `old` bytes, and fresh
    /// padding.
    pub fn encode(
        &self,
        block: &Block<'_>,
        chunk: &[u64],
        old: Option<Vec<u8>>,
        buffer: &mut Vec<u8>,
        out: &mut [u8],
    ) -> Result<Encoded> {
        let (region, size) = (self.raw.chunks.cell(chunk), block.element_size());
        let has_strings = self.array.data_type.is_variable();
        let bytes = sized(buffer, region.volume() as usize * size);
        if region.intersect(block.region()) != region {
            block::fill(bytes, self.fill.unwrap_or(&[0]));
        }
        let mut merged = Block::new(region, size, bytes);
        if self.keeps_values(chunk, block.region()) {
            self.raw.decode(chunk, old, &mut merged.window().part(&self.old))?;
        }
        overlay(&mut merged.window().part(block.region()), block, has_strings);
        if self.fill.is_some_and(|fill| block::is_filled_with(merged.bytes(), fill)) {
            return Ok(None);
        }
        let new = || ChunkEncoder::new(self.layout.codec, if has_strings { 1 } else { size });
        let mut encoder = lock(&self.encoders).pop().unwrap_or_else(new);
        let length = match has_strings {
            true => encoder.encode_into(&join_strings(&merged, merged.bytes()), out)?,
            false => encoder.encode_into(merged.bytes(), out)?,
        };
        lock(&self.encoders).push(encoder);
        Ok(Some((length, self.hash().of(&out[..length]))))
    }
}

/// Fills `window` from `block`, which holds all of it.
fn overlay(window: &mut Window<'_>, block: &Block<'_>, has_strings: bool) {
    window.copy_from(block.bytes(), block.region(), Arrangement::default());
    if has_strings {
        let (heap, size) = (window.heap(), block.element_size());
        window.for_each_run(&strides(&window.region().shape, size), |_, run| {
            for handle in run.as_chunks_mut().0 {
                *handle = block.heap().with(&handle[..], |text| heap.add(text));
            }
        });
    }
}
