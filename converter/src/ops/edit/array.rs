//! One array of the store while it is changed: its old chunks, and how new ones are encoded.

use crate::Result;
use crate::layout::{Batches, Layout, Region};
use crate::model::block::{Arrangement, Block, Window, strides};
use crate::model::{Array, volume};
use crate::source::RawChunks;
use crate::store::Store;
use crate::zarr::manifest::ArrayManifest;
use crate::zarr::writer::{ChunkPacker, Encoded, chunks_per_batch};

pub(super) struct LiveArray<'a> {
    /// With its new shape.
    pub array: &'a Array,
    pub layout: Layout,
    pub store: &'a dyn Store,
    pub raw: RawChunks,
    pub manifest: Option<&'a ArrayManifest>,
    /// The elements that the store has. Whatever its objects hold beyond them is never read.
    pub old: Region,
    pub packer: ChunkPacker,
}

impl LiveArray<'_> {
    /// The most bytes that a chunk has before it is compressed.
    pub fn chunk_bytes(&self) -> usize {
        self.array.bytes_of(volume(&self.raw.chunks.largest_cell())) as usize
    }

    /// The chunks of `region` as threads take them: several small ones at a time, unless each is a request.
    pub fn batches(&self, region: &Region) -> Batches {
        let is_a_request = self.store.is_remote() && self.layout.shards.is_none();
        let chunks = if is_a_request { 1 } else { chunks_per_batch(self.chunk_bytes()) };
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
        let region = self.raw.chunks.cell(chunk);
        let bytes = self.packer.padded(&region, block, buffer);
        let mut merged = Block::new(region, block.element_size(), bytes);
        if self.keeps_values(chunk, block.region()) {
            self.raw.decode(chunk, old, &mut merged.window().part(&self.old))?;
        }
        overlay(&mut merged.window().part(block.region()), block, self.array.data_type.is_variable());
        self.packer.pack(merged.bytes(), merged.heap(), out)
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
