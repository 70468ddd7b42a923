//! Compares the chunks of one array in two stores.

use std::collections::BTreeMap;

use serde::Serialize;

use super::DiffKind;
use crate::Result;
use crate::engine::ThreadPool;
use crate::layout::{Grid, Region};
use crate::model::geometry::boxes::{coalesce, unit_box};
use crate::zarr::manifest::{ArrayManifest, Entry};

/// What a range takes, in the report and in its text.
const RANGE_BYTES: u64 = 1024;
const FEWEST_RANGES: u64 = 8;
const MOST_RANGES: u64 = 100_000;

/// An array whose chunks differ.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct ArrayDiff {
    pub path: String,
    pub dimensions: Option<Vec<String>>,
    /// What keeps the chunks from being compared: `chunk grid`, `codec`, `data type` and so on.
    pub mismatch: Option<&'static str>,
    /// How many chunks an array has that holds both shapes.
    pub total_chunks: u64,
    /// Added and removed ones included.
    pub changed_chunks: u64,
    /// How many chunks or shards hold those.
    pub changed_objects: u64,
    pub ranges: Vec<ChunkRange>,
    /// Whether there were more ranges than memory had room for.
    pub ranges_truncated: bool,
}

/// A box of chunks that all differ in the same way. An omitted chunk is one that a store does not have.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct ChunkRange {
    pub kind: DiffKind,
    /// The start and the stop along each axis, in chunks.
    pub chunks: Vec<[u64; 2]>,
    /// The same in elements.
    pub indices: Vec<[u64; 2]>,
}

struct Tally {
    diff: ArrayDiff,
    boxes: BTreeMap<DiffKind, Vec<Region>>,
    most_ranges: usize,
}

impl Tally {
    fn add(&mut self, slots: &Region, before: Option<&Entry>, after: Option<&Entry>) {
        let known = self.diff.changed_chunks;
        for slot in 0..slots.volume() {
            let kind = match [before, after].map(|entry| entry?.chunk(slot)) {
                [before, after] if before == after => continue,
                [None, _] => DiffKind::Added,
                [_, None] => DiffKind::Removed,
                _ => DiffKind::Changed,
            };
            self.diff.changed_chunks += 1;
            if !self.diff.ranges_truncated {
                let boxes = self.boxes.entry(kind).or_default();
                boxes.push(unit_box(&slots.index_at(slot)));
                if boxes.len() >= 2 * self.most_ranges {
                    coalesce(boxes);
                    self.diff.ranges_truncated = boxes.len() > self.most_ranges;
                    boxes.truncate(self.most_ranges);
                }
            }
        }
        self.diff.changed_objects += u64::from(self.diff.changed_chunks > known);
    }
}

/// None if they have the same chunks. The ranges take about `room` bytes at most.
pub fn compare(
    first: &ArrayManifest,
    second: &ArrayManifest,
    dimensions: Option<Vec<String>>,
    room: u64,
    pool: &ThreadPool<'_>,
) -> Result<Option<ArrayDiff>> {
    let diff = ArrayDiff {
        path: second.path.clone(),
        dimensions: dimensions.filter(|names| names.len() == second.shape().len()),
        mismatch: first.mismatch(&second.head.array, &second.grid),
        ..ArrayDiff::default()
    };
    if diff.mismatch.is_some() {
        return Ok(Some(diff));
    }
    let most_ranges = (room / RANGE_BYTES).clamp(FEWEST_RANGES, MOST_RANGES) as usize;
    let mut tally = Tally { diff, boxes: BTreeMap::new(), most_ranges };
    second.each_unlike(Some(first), |batch| {
        for (after, before) in batch {
            tally.add(&second.grid.slots(&after.index), before.as_ref(), Some(after));
        }
        pool.check()
    })?;
    first.each_unlike(Some(second), |batch| {
        for (before, _) in batch.iter().filter(|(_, after)| after.is_none()) {
            tally.add(&first.grid.slots(&before.index), Some(before), None);
        }
        pool.check()
    })?;

    // Along each axis, the longer array has all the cuts of the other.
    let longer = |axis: usize| if first.shape()[axis] > second.shape()[axis] { first } else { second };
    let axes = 0..second.shape().len();
    let grid = Grid(axes.clone().map(|axis| longer(axis).grid.chunks.0[axis].clone()).collect());
    let whole = Region::from_ranges(axes.map(|axis| 0..longer(axis).shape()[axis]));
    let pairs = |region: &Region| region.ranges().map(|range| [range.start, range.end]).collect();
    let Tally { mut diff, boxes, .. } = tally;
    for (kind, mut boxes) in boxes {
        coalesce(&mut boxes);
        diff.ranges.extend(boxes.iter().map(|chunks| ChunkRange {
            kind,
            chunks: pairs(chunks),
            indices: pairs(&grid.span(chunks).intersect(&whole)),
        }));
    }
    diff.total_chunks = grid.cells(&whole).volume();
    Ok(Some(diff).filter(|diff| diff.changed_chunks > 0))
}
