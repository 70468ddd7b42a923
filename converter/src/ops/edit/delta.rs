//! Which chunks and steps of an array a change replaces.

use std::collections::HashMap;

use super::patch::steps_of;
use super::{BitSet, Patch};
use crate::layout::{Grid, Region};
use crate::model::geometry::boxes::{coalesce, hull};

/// An element whose new value is not the store's.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Difference {
    pub index: Vec<u64>,
    /// The two values, as messages show them.
    pub stored: String,
    pub new: String,
}

/// A patch, and what it would change.
#[derive(Debug)]
pub struct Delta {
    pub patch: Patch,
    /// The first difference of any kind, and the first in a step that is not blank.
    pub difference: Option<Difference>,
    pub conflict: Option<Difference>,
    /// The steps that get values where the store has only missing ones, and those whose stored values change.
    /// Each chunk is judged alone, so a step that a killed run has half filled still counts as filled.
    pub filled: BitSet,
    pub replaced: BitSet,
    /// The steps from this one on are not in the store yet.
    pub(super) first_new: u64,
    pub(super) chunks: Grid,
    /// The box of chunks around the patch, and the positions in it of the dirty ones.
    around: Region,
    positions: BitSet,
    /// The indices of the dirty chunks along the patch's axis.
    rows: BitSet,
    pub(super) dirty: u64,
    /// The least box of chunks that holds the dirty ones.
    pub(super) bounds: Option<Region>,
    /// How many dirty chunks keep old values although their hash is not the manifest's.
    pub(super) suspects: u64,
    /// For each chunk that loses stored values, by position: a checksum of the new values as they were compared.
    checksums: HashMap<u64, u32>,
}

impl Delta {
    /// No chunk is dirty at first.
    pub(super) fn new(patch: Patch, chunks: Grid) -> Self {
        Self {
            around: chunks.cells(&patch.region),
            patch,
            chunks,
            difference: None,
            conflict: None,
            filled: BitSet::default(),
            replaced: BitSet::default(),
            first_new: 0,
            positions: BitSet::default(),
            rows: BitSet::default(),
            dirty: 0,
            bounds: None,
            suspects: 0,
            checksums: HashMap::new(),
        }
    }

    /// Marks the chunks of the patch that hold any element of `region` as dirty.
    pub(super) fn mark_dirty_around(&mut self, region: &Region) {
        let chunks = self.chunks.cells(region).intersect(&self.around);
        if chunks.volume() == 0 {
            return;
        }
        for chunk in chunks.indices() {
            self.dirty += u64::from(self.positions.insert(self.around.position_of(&chunk)));
        }
        self.rows.extend(steps_of(&chunks, self.patch.axis));
        self.bounds = hull(self.bounds.take().into_iter().chain([chunks]));
    }

    pub(super) fn is_dirty(&self, chunk: &[u64]) -> bool {
        self.around.ranges().zip(chunk).all(|(range, index)| range.contains(index))
            && self.positions.contains(self.around.position_of(chunk))
    }

    pub(super) fn set_checksum(&mut self, chunk: &[u64], checksum: u32) {
        self.checksums.insert(self.around.position_of(chunk), checksum);
    }

    /// The checksum that was set for a dirty chunk, if any.
    pub(super) fn checksum(&self, chunk: &[u64]) -> Option<u32> {
        self.checksums.get(&self.around.position_of(chunk)).copied()
    }

    /// Whether any chunk would be written.
    pub fn has_dirty_chunks(&self) -> bool {
        self.dirty > 0
    }

    /// How many chunks the patch overlaps.
    pub(super) fn candidates(&self) -> u64 {
        let (patch, mut seen) = (&self.patch, BitSet::default());
        if patch.covers(&patch.region) {
            return self.around.volume();
        }
        for chunks in patch.placements_in(&patch.region).map(|it| self.chunks.cells(&it.region)) {
            seen.extend(chunks.indices().map(|chunk| self.around.position_of(&chunk)));
        }
        seen.count()
    }

    /// A box that holds every element that may change.
    pub(super) fn dirty_region(&self) -> Option<Region> {
        Some(self.chunks.span(self.bounds.as_ref()?).intersect(&self.patch.region))
    }

    /// The same elements in boxes that share none of the array's `objects`.
    pub(super) fn dirty_stretches(&self, objects: &Grid) -> Vec<Region> {
        let Some(region) = self.dirty_region() else { return Vec::new() };
        let Some(cuts) = self.patch.axis.map(|axis| &self.chunks.0[axis]) else { return vec![region] };
        let steps = self.rows.ranges().map(|rows| cuts.start_of(rows.start)..cuts.start_of(rows.end));
        self.patch.stretches(&region, objects, steps)
    }

    /// The same elements in a box for each dirty chunk.
    pub(super) fn dirty_parts(&self) -> impl Iterator<Item = Region> + '_ {
        let dirty = self.positions.iter().map(|position| self.around.index_at(position));
        dirty.map(|chunk| self.chunks.cell(&chunk).intersect(&self.patch.region))
    }

    /// The boxes whose values may be half written if the run is killed. A later run has to cover them.
    pub(super) fn at_risk(&self) -> Vec<Region> {
        let changes =
            |step| step >= self.first_new || self.filled.contains(step) || self.replaced.contains(step);
        let placements = self.dirty_region().into_iter().flat_map(|it| self.patch.placements_in(&it));
        let mut boxes: Vec<_> =
            placements.map(|it| it.region).filter(|it| steps_of(it, self.patch.axis).any(changes)).collect();
        coalesce(&mut boxes);
        boxes
    }
}
