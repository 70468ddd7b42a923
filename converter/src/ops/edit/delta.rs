//! Which chunks of an array a change replaces.

use super::Patch;
use crate::layout::{Grid, Region};
use crate::model::geometry::boxes::hull;

/// A patch, and the chunks that it would change.
#[derive(Debug)]
pub struct Delta {
    pub patch: Patch,
    /// The lowest index found whose value differs, with the store's value and the new one.
    pub difference: Option<(Vec<u64>, [String; 2])>,
    pub(super) chunks: Grid,
    /// The chunks that the patch overlaps.
    pub(super) candidates: Region,
    /// A bit for each of them.
    bits: Vec<u64>,
    pub(super) dirty: u64,
    /// The least box of chunks that holds the dirty ones.
    pub(super) bounds: Option<Region>,
    /// Dirty chunks that keep old values although they were not as the manifest has them.
    pub(super) suspects: u64,
}

impl Delta {
    /// No chunk is dirty at first.
    pub(super) fn new(patch: Patch, chunks: Grid) -> Self {
        let candidates = chunks.cells(&patch.region);
        let bits = vec![0; candidates.volume().div_ceil(64) as usize];
        Self { patch, difference: None, chunks, candidates, bits, dirty: 0, bounds: None, suspects: 0 }
    }

    /// Marks the candidates among `chunks` as dirty.
    pub(super) fn mark_dirty(&mut self, chunks: &Region) {
        let chunks = chunks.intersect(&self.candidates);
        for position in chunks.indices().map(|chunk| self.candidates.position_of(&chunk)) {
            let (word, bit) = (&mut self.bits[position as usize / 64], 1 << (position % 64));
            self.dirty += u64::from(*word & bit == 0);
            *word |= bit;
        }
        self.bounds = hull(self.bounds.take().into_iter().chain((chunks.volume() > 0).then_some(chunks)));
    }

    /// Marks the chunks that hold any element of `region`.
    pub(super) fn mark_dirty_around(&mut self, region: &Region) {
        self.mark_dirty(&self.chunks.cells(region));
    }

    pub(super) fn is_dirty(&self, chunk: &[u64]) -> bool {
        self.candidates.ranges().zip(chunk).all(|(range, index)| range.contains(index)) && {
            let position = self.candidates.position_of(chunk);
            self.bits[position as usize / 64] >> (position % 64) & 1 == 1
        }
    }

    /// A box that holds every element that may change.
    pub(super) fn dirty_region(&self) -> Option<Region> {
        Some(self.chunks.span(self.bounds.as_ref()?).intersect(&self.patch.region))
    }

    /// The same, with a box for each dirty chunk.
    pub(super) fn dirty_parts(&self) -> impl Iterator<Item = Region> + '_ {
        let dirty = self.bounds.iter().flat_map(Region::indices).filter(|chunk| self.is_dirty(chunk));
        dirty.map(|chunk| self.chunks.cell(&chunk).intersect(&self.patch.region))
    }
}
