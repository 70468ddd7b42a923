//! The shapes that a block can take, and how often each has the source decoded.

use std::collections::BTreeMap;
use std::ops::Range;

use super::Demand;
use crate::layout::{Cuts, Grid};
use crate::model::volume;

/// Each holds a file descriptor or an upload.
pub const MOST_OPEN_SHARDS: u64 = 32;
/// Of shapes whose sizes are within this many parts of a doubling, only the best is kept.
const SIZES_PER_DOUBLING: f64 = 8.0;
/// The blocks along an axis from which its repeats are judged.
const SAMPLED_BLOCKS: usize = 128;
/// The written boxes from which the blocks of a sparse array are counted.
const SAMPLED_BOXES: usize = 64;

/// One way to cut an array into tasks and blocks.
#[derive(Clone, Debug)]
pub struct Tiling {
    pub tasks: Grid,
    pub blocks: Grid,
    /// The lengths of the largest block.
    pub shape: Vec<u64>,
    /// The shards that stay unfinished between two blocks of a task.
    pub open_shards: u64,
    /// Elements decoded over elements wanted.
    pub repeats: f64,
    /// How many tasks and blocks are moved, and their size. These are estimates if the array is sparse.
    pub task_count: u64,
    pub block_count: u64,
    pub bytes: u64,
}

/// One way to cut one axis.
struct AxisCut {
    tasks: Cuts,
    blocks: Cuts,
    length: u64,
    objects: u64,
    repeats: f64,
}

impl Tiling {
    fn new(demand: &Demand<'_>, tasks: Grid, blocks: Grid, shape: Vec<u64>) -> Self {
        let (task_count, block_count) = (moved_cells(demand, &tasks), moved_cells(demand, &blocks));
        let bytes =
            demand.array.bytes_of(block_count.saturating_mul(volume(&shape)).min(demand.region.volume()));
        Self { tasks, blocks, shape, open_shards: 0, repeats: 1.0, task_count, block_count, bytes }
    }

    /// Tasks of one block each, cut so that nothing is decoded twice.
    pub fn plain(blocks: Grid, demand: &Demand<'_>) -> Self {
        let shape = blocks.largest_cell().iter().zip(&demand.region.shape).map(|(a, b)| *a.min(b)).collect();
        Self::new(demand, blocks.clone(), blocks, shape)
    }
}

/// About how many cells of `grid` hold anything written; at least one.
fn moved_cells(demand: &Demand<'_>, grid: &Grid) -> u64 {
    let all = grid.cells(&demand.region).volume();
    let Some(written) = &demand.written else { return all };
    let stride = written.boxes.len().div_ceil(SAMPLED_BOXES).max(1);
    let sampled = written.boxes.iter().step_by(stride).map(|it| grid.cells(it).volume());
    sampled.fold(0, u64::saturating_add).saturating_mul(stride as u64).min(all).max(1)
}

/// For every size of block, the tiling that has the fewest cells of `source` decoded twice.
pub fn tilings(demand: &Demand<'_>, source: &Grid) -> Vec<Tiling> {
    let ranges: Vec<_> = demand.region.ranges().collect();
    let is_sharded = |axis: usize| {
        let count = |grid: &Grid| grid.0[axis].cells(&ranges[axis]).count();
        count(&demand.chunks) > count(&demand.objects)
    };
    let mut all = Vec::new();
    // A shard that is larger than a block gets its chunks in C order only if blocks are one chunk thick
    // before some axis, and span the shard behind it.
    for split in std::iter::once(None).chain((0..ranges.len()).filter(|&axis| is_sharded(axis)).map(Some)) {
        let cuts_along = |axis: usize| {
            let (chunks, objects, range) = (&demand.chunks.0[axis], &demand.objects.0[axis], &ranges[axis]);
            let cut = |tasks: Cuts, blocks: Cuts, objects| {
                let (length, repeats) =
                    (blocks.longest().min(range.end - range.start), repeats(&blocks, &source.0[axis], range));
                AxisCut { tasks, blocks, length, objects, repeats }
            };
            match split.filter(|&split| axis <= split && is_sharded(axis)) {
                None => {
                    let counts = group_sizes(objects, &source.0[axis], objects.cells(&(0..range.end)).end);
                    counts
                        .into_iter()
                        .map(|count| cut(objects.grouped(count), objects.grouped(count), count))
                        .collect()
                }
                Some(split) => {
                    let most = if axis < split {
                        1
                    } else {
                        objects.longest().min(range.end).div_ceil(chunks.longest())
                    };
                    let blocks = group_sizes(chunks, &source.0[axis], most)
                        .into_iter()
                        .map(|count| chunks.grouped(count));
                    blocks.map(|blocks| cut(objects.clone(), blocks.merged(objects, range.end), 1)).collect()
                }
            }
        };
        all.extend(combine(demand, &(0..ranges.len()).map(cuts_along).collect::<Vec<_>>(), split.is_some()));
    }
    all
}

/// Numbers of `cells` to try in a block, up to `most`: few, even shares of all, and those that end where `source` does.
fn group_sizes(cells: &Cuts, source: &Cuts, most: u64) -> Vec<u64> {
    let (step, other) = (cells.longest(), source.longest());
    let aligned =
        (1..=other.min(4096)).find(|count| count.saturating_mul(step).is_multiple_of(other)).unwrap_or(1);
    let growing =
        |first: u64| std::iter::successors(Some(first), |count| count.checked_add(count.div_ceil(4)));
    let mut counts: Vec<_> = (growing(1).take_while(|&count| count <= most))
        .chain((1..=24).map(|parts| most.div_ceil(parts)))
        .chain(growing(1).map_while(|times| times.checked_mul(aligned).filter(|&count| count <= most)))
        .chain(Some(other.div_ceil(step)).filter(|&count| count <= most))
        .collect();
    counts.sort_unstable();
    counts.dedup();
    counts
}

fn repeats(blocks: &Cuts, source: &Cuts, range: &Range<u64>) -> f64 {
    let decoded = |part: Range<u64>| {
        let cells = source.cells(&part);
        (source.start_of(cells.end) - source.start_of(cells.start)) as f64
    };
    let (mut sum, mut end) = (0.0, range.start);
    for block in blocks.cells(range).take(SAMPLED_BLOCKS) {
        let start = std::mem::replace(&mut end, blocks.start_of(block + 1).min(range.end));
        sum += decoded(start..end);
    }
    if end == range.end { sum / decoded(range.clone()) } else { sum / (end - range.start) as f64 }
}

/// Picks a cut for each axis. Among equals, blocks grow along the last axes, which keeps their rows long.
fn combine(demand: &Demand<'_>, axes: &[Vec<AxisCut>], is_streamed: bool) -> Vec<Tiling> {
    struct Partial<'a> {
        cuts: Vec<&'a AxisCut>,
        elements: f64,
        objects: u64,
        repeats: f64,
    }
    let mut best = vec![Partial { cuts: Vec::new(), elements: 1.0, objects: 1, repeats: 1.0 }];
    for cuts in axes.iter().rev() {
        let mut by_size = BTreeMap::<i64, Partial<'_>>::new();
        for (cut, rest) in cuts.iter().flat_map(|cut| best.iter().map(move |rest| (cut, rest))) {
            let (elements, repeats) = (rest.elements * cut.length as f64, rest.repeats * cut.repeats);
            let (size, objects) =
                ((elements.log2() * SIZES_PER_DOUBLING) as i64, rest.objects.saturating_mul(cut.objects));
            if (!is_streamed || objects <= MOST_OPEN_SHARDS)
                && by_size.get(&size).is_none_or(|it| repeats < it.repeats * 0.999)
            {
                by_size.insert(
                    size,
                    Partial { cuts: [&[cut], &rest.cuts[..]].concat(), elements, objects, repeats },
                );
            }
        }
        best = by_size.into_values().collect();
    }
    let tiling = |it: Partial<'_>| {
        let tasks = Grid(it.cuts.iter().map(|cut| cut.tasks.clone()).collect());
        let blocks = Grid(it.cuts.iter().map(|cut| cut.blocks.clone()).collect());
        Tiling {
            open_shards: if is_streamed { it.objects } else { 0 },
            repeats: it.repeats,
            ..Tiling::new(demand, tasks, blocks, it.cuts.iter().map(|cut| cut.length).collect())
        }
    };
    best.into_iter().map(tiling).collect()
}
