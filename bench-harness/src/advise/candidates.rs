//! The layouts worth measuring: the search's best with shards and without, and their neighbours in size. Pure.
//!
//! Costs can be wrong about the best size, but hardly about the best proportions at one size. So the search
//! settles the proportions, and leaves the size to the measurements.

use std::collections::HashMap;
use std::ops::RangeInclusive;

use rand::prelude::*;
use rayon::prelude::*;
use zarrsmith_converter::Codec;
use zarrsmith_converter::internals::{LARGEST_CHUNK_BYTES, Ladder, Layout, Score, descend, volume};

use super::choice::is_tied;
use super::estimate::Estimator;
use super::mix::Task;
use crate::results::ClientName;

/// Below a page, a chunk is no quicker to fetch and compresses badly.
const CHUNK_BYTES: RangeInclusive<u64> = 4 << 10..=64 << 20;
/// The ratio of one class of chunk sizes to the next.
const CLASS_RATIO: u64 = 4;
const SHARD_BYTES: u64 = 1 << 30;
/// Dask may hold a whole shard in each task, and this is the size that it aims at itself.
const PYTHON_SHARD_BYTES: u64 = 128 << 20;
/// A layout that is estimated to be this much slower than the best of its kind is not worth measuring.
const HOPELESS: f64 = 2.0;
const CHUNKS_PER_SHARD: u64 = 1 << 20;
/// What each doubling of the objects or the chunks adds to a cost, so that ties go to the simpler layout.
const DOUBLING_PENALTY: f64 = 0.003;
/// What each doubling of a chunk's aspect ratio on the map adds. The counts do not show that compact chunks
/// compress better, and more often lie wholly under a mask.
const ELONGATION_PENALTY: f64 = 0.015;

/// The layouts that may be chosen.
pub(super) struct Space {
    pub may_shard: bool,
    pub most_objects: u64,
    pub codec: Codec,
}

/// `seconds`, made a little worse by many objects, many chunks, shards and thin strips.
fn with_penalty(seconds: f64, layout: &Layout, shape: &[u64]) -> f64 {
    let objects = layout.objects(shape) as f64;
    let chunks = objects * volume(&layout.chunks_per_object()) as f64;
    let for_shards = if layout.shards.is_some() { 4.0 } else { 0.0 };
    let elongation = match layout.chunks[..] {
        [_, .., rows, columns] => (rows as f64 / columns as f64).log2().abs(),
        _ => 0.0,
    };
    seconds
        * (1.0
            + DOUBLING_PENALTY * (objects.log2() + chunks.log2() + for_shards)
            + ELONGATION_PENALTY * elongation)
}

impl Space {
    /// The best layout, from `starts` descents in each class.
    pub fn quickest(&self, estimator: &Estimator<'_>, tasks: &[Task], starts: u64) -> Option<Layout> {
        let found =
            self.kinds(estimator).filter_map(|kind| self.best_of_kind(kind, estimator, tasks, starts));
        found.min_by(|a, b| a.1.total_cmp(&b.1)).map(|(layout, _)| layout)
    }

    /// The best layout without shards, the best with them if that is quicker, and for each of the two the best with
    /// clearly smaller and larger chunks.
    pub fn finalists(&self, estimator: &Estimator<'_>, tasks: &[Task], starts: u64) -> Vec<Layout> {
        let ms = |layout: &Layout| 1e3 * estimator.mean_seconds(layout, tasks);
        let (mut finalists, mut to_beat) = (Vec::new(), f64::INFINITY);
        for shard_bytes in self.kinds(estimator) {
            let found = self.best_of_kind(shard_bytes, estimator, tasks, starts);
            let Some((best, _)) = found.filter(|(it, _)| ms(it) < to_beat) else { continue };
            to_beat = ms(&best);
            let (size, limits) =
                (volume(&best.chunks) * estimator.element_bytes, self.chunk_bytes(estimator));
            let within = |bytes: u64| bytes.clamp(*limits.start(), *limits.end());
            let floors = [size / (2 * CLASS_RATIO), size * CLASS_RATIO, size * CLASS_RATIO * CLASS_RATIO];
            let neighbours: Vec<_> = (floors.par_iter())
                .map(|&floor| Class { chunk_bytes: within(floor)..=within(2 * floor), shard_bytes })
                .filter_map(|class| Some(self.best(&class, estimator, tasks, starts)?.0))
                .filter(|it| ms(it) <= HOPELESS * to_beat || is_tied(ms(it), to_beat))
                .collect();
            finalists.extend([best].into_iter().chain(neighbours));
        }
        finalists
    }

    /// None for layouts without shards, and then the size of the largest shard if there may be any.
    fn kinds(&self, estimator: &Estimator<'_>) -> impl Iterator<Item = Option<u64>> {
        let usual = if estimator.client == ClientName::Native { SHARD_BYTES } else { PYTHON_SHARD_BYTES };
        [None].into_iter().chain(self.may_shard.then_some(Some(self.bytes_for_the_cap(estimator).max(usual))))
    }

    /// A size of object that keeps to the cap with room to spare.
    fn bytes_for_the_cap(&self, estimator: &Estimator<'_>) -> u64 {
        (volume(estimator.shape).saturating_mul(estimator.element_bytes) / self.most_objects)
            .saturating_mul(4)
    }

    /// The sizes that a chunk may have.
    fn chunk_bytes(&self, estimator: &Estimator<'_>) -> RangeInclusive<u64> {
        let bytes = volume(estimator.shape).saturating_mul(estimator.element_bytes);
        let for_the_cap = if self.may_shard { 0 } else { self.bytes_for_the_cap(estimator) };
        bytes.min(*CHUNK_BYTES.start())
            ..=for_the_cap.max(*CHUNK_BYTES.end()).min(bytes).min(LARGEST_CHUNK_BYTES)
    }

    fn best_of_kind(
        &self,
        shard_bytes: Option<u64>,
        estimator: &Estimator<'_>,
        tasks: &[Task],
        starts: u64,
    ) -> Option<(Layout, f64)> {
        let (smallest, largest) = self.chunk_bytes(estimator).into_inner();
        let floors =
            std::iter::successors(Some(smallest), |it| Some(it * CLASS_RATIO).filter(|it| *it < largest));
        let class = |floor: u64| Class { chunk_bytes: floor..=largest.min(floor * CLASS_RATIO), shard_bytes };
        let classes: Vec<_> = floors.map(class).collect();
        let found: Vec<_> =
            classes.par_iter().filter_map(|class| self.best(class, estimator, tasks, starts)).collect();
        found.into_iter().min_by(|a, b| a.1.total_cmp(&b.1))
    }

    fn best(
        &self,
        class: &Class,
        estimator: &Estimator<'_>,
        tasks: &[Task],
        starts: u64,
    ) -> Option<(Layout, f64)> {
        let shape = estimator.shape;
        // Tiles are served at powers of two, which even cuts would straddle.
        let ladder = |&length: &u64| Ladder::even(length).with((4..14).map(|power| 1 << power));
        let levels = if class.shard_bytes.is_some() { 2 } else { 1 };
        let ladders: Vec<_> = (0..levels).flat_map(|_| shape).map(ladder).collect();
        let mut known = HashMap::new();
        let mut score = |point: &[u64]| {
            let layout = self.layout(point, shape);
            let size = |lengths: &[u64]| volume(lengths).saturating_mul(estimator.element_bytes);
            let excess = Score::excess(size(&layout.chunks), &class.chunk_bytes)
                * Score::excess(size(layout.object_shape()), &(1..=class.shard_bytes.unwrap_or(u64::MAX)))
                * Score::excess(volume(&layout.chunks_per_object()), &(1..=CHUNKS_PER_SHARD))
                * Score::excess(layout.objects(shape), &(1..=self.most_objects));
            if excess > 1.0 {
                return Score { excess, cost: 0.0 };
            }
            let cost = || with_penalty(estimator.mean_seconds(&layout, tasks), &layout, shape);
            Score {
                excess,
                cost: *known.entry((layout.chunks.clone(), layout.shards.clone())).or_insert_with(cost),
            }
        };
        let ends = (0..starts).map(|seed| {
            let mut random = SmallRng::seed_from_u64(seed);
            let mut rung = |ladder: &Ladder| match seed {
                0 => ladder.longest(),
                _ => ladder.rungs()[random.random_range(0..ladder.rungs().len())],
            };
            descend(&ladders, ladders.iter().map(&mut rung).collect(), &mut score)
        });
        let (point, score) =
            ends.filter(|(_, score)| score.excess <= 1.0).min_by(|a, b| a.1.cost.total_cmp(&b.1.cost))?;
        Some((self.layout(&point, shape), score.cost))
    }

    /// A point of the search holds a chunk shape and, with shards, the lengths that those should reach in whole chunks.
    fn layout(&self, point: &[u64], shape: &[u64]) -> Layout {
        let (chunks, reach) = point.split_at(shape.len());
        let shards: Vec<_> =
            reach.iter().zip(chunks).map(|(reach, chunk)| reach.next_multiple_of(*chunk)).collect();
        let is_sharded = !shards.is_empty() && shards != chunks;
        Layout::regular(chunks.into(), is_sharded.then_some(shards), self.codec)
    }
}

struct Class {
    chunk_bytes: RangeInclusive<u64>,
    /// The largest shard; none without shards.
    shard_bytes: Option<u64>,
}
