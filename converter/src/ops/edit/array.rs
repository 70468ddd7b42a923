//! One array of the store while it is changed: its old chunks, and how new ones are encoded.

use super::{Delta, Patch};
use crate::Result;
use crate::error::Place;
use crate::layout::{Batches, Layout, Region};
use crate::model::block::{self, Arrangement, Block, Window, strides};
use crate::model::{Array, volume};
use crate::source::RawChunks;
use crate::store::Store;
use crate::zarr::manifest::ArrayManifest;
use crate::zarr::writer::{ChunkPacker, Encoded, chunks_per_batch};

pub(super) struct LiveArray<'a> {
    /// With its new shape.
    pub array: &'a Array,
    pub patch: &'a Patch,
    /// While it is written: what the comparison found, and the name of the source.
    pub compared: Option<(&'a Delta, String)>,
    pub layout: Layout,
    pub store: &'a dyn Store,
    pub raw: RawChunks,
    pub manifest: Option<&'a ArrayManifest>,
    /// The elements that the store has. Whatever its objects hold beyond them is never read.
    pub old: Region,
    /// Whether this change adds the array, so that it has no elements yet even if it has no axes.
    pub is_added: bool,
    /// The element that an absent chunk reads as, unless it is a string.
    pub fill: Option<Vec<u8>>,
    pub packer: ChunkPacker,
}

impl LiveArray<'_> {
    /// The most bytes that a chunk has before it is compressed.
    pub fn chunk_bytes(&self) -> usize {
        self.array.bytes_of(volume(&self.raw.chunks.largest_cell())) as usize
    }

    /// The chunks of `region` in batches for the threads. Small chunks are grouped, except where each takes a
    /// request of its own to a server.
    pub fn batches(&self, region: &Region) -> Batches {
        let is_a_request = self.store.is_remote() && self.layout.shards.is_none();
        let chunks = if is_a_request { 1 } else { chunks_per_batch(self.chunk_bytes()) };
        self.raw.chunks.batches(region, chunks * volume(&self.raw.chunks.largest_cell()))
    }

    /// Whether the chunk has old values that the patch's share of `region` does not replace.
    pub fn keeps_values(&self, chunk: &[u64], region: &Region) -> bool {
        let old = self.raw.chunks.cell(chunk).intersect(&self.old);
        !self.is_added && (old.intersect(region).volume() < old.volume() || !self.patch.covers(&old))
    }

    /// A checksum of the new values in `block` for the elements that the store has in a chunk.
    pub fn checksum(&self, block: &Block<'_>, chunk: &[u64]) -> u32 {
        let (mut sum, size) = (0, block.element_size());
        let mut add = |bytes: &[u8]| sum = crc32c::crc32c_append(sum, bytes);
        for part in self.patch.placements_in(&self.raw.chunks.cell(chunk).intersect(&self.old)) {
            let (length, starts) = rows(&part.region, block.region());
            for start in starts {
                let row = &block.bytes()[start * size..][..length * size];
                match self.array.data_type.is_variable() {
                    true => row.chunks_exact(size).for_each(|it| block.heap().with(it, &mut add)),
                    false => add(row),
                }
            }
        }
        sum
    }

    /// Encodes a chunk into `out`. It gets the patch's values from `block`, keeps its other values from its `old`
    /// bytes, and has the fill value everywhere else.
    pub fn encode(
        &self,
        block: &Block<'_>,
        chunk: &[u64],
        old: Option<Vec<u8>>,
        buffer: &mut Vec<u8>,
        out: &mut [u8],
    ) -> Result<Encoded> {
        // The source is read a second time for writing. If it has changed since, stored values must not give way.
        if let Some((delta, source)) = &self.compared
            && delta.checksum(chunk).is_some_and(|it| it != self.checksum(block, chunk))
        {
            let place = Place::file(source).variable(&self.array.path);
            return Err(
                place.error("changed while it was read", "Run the command again once it is complete.")
            );
        }
        let region = self.raw.chunks.cell(chunk);
        let bytes = self.packer.padded(&region, block, buffer);
        if !self.patch.covers(&region.intersect(block.region())) {
            block::fill(bytes, self.fill.as_deref().unwrap_or(&[0]));
        }
        let placements = self.patch.placements_in(&region.intersect(block.region()));
        let mut merged = Block::new(region, block.element_size(), bytes);
        if self.keeps_values(chunk, block.region()) {
            self.raw.decode(chunk, old, &mut merged.window().part(&self.old))?;
        }
        for placement in placements {
            overlay(&mut merged.window().part(&placement.region), block, self.array.data_type.is_variable());
        }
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

/// The length of `part` along its last axis, and the position in the box `around` it at which each such row starts.
pub(super) fn rows<'a>(part: &'a Region, around: &'a Region) -> (usize, impl Iterator<Item = usize> + 'a) {
    let (length, first) = (part.shape.last().map_or(1, |it| *it.max(&1)), around.position_of(&part.start));
    let start = move |row: u64| {
        let (mut rest, mut stride, mut position) = (row * length, 1, first);
        for (own, whole) in part.shape.iter().zip(&around.shape).rev() {
            (position, rest, stride) = (position + rest % own * stride, rest / own, stride * whole);
        }
        position as usize
    };
    (length as usize, (0..part.volume() / length).map(start))
}
