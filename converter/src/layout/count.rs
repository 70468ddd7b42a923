//! Exact counts of what a selection touches, without visiting its chunks.
//!
//! The counts are those of a reader that decodes whole chunks, fetches a shard's index once, and joins
//! chunks that are neighbours in the shard into one request. They hold for shards in C order, as ours are.
//! Where chunks of nothing but fill are left out of a shard, they are upper bounds.

use std::collections::{BTreeMap, HashSet};
use std::ops::Range;

use super::{Cuts, Grid, Layout, Region, div_ceil, index_bytes};
use crate::model::volume;

/// A longer run of chunks is cut, so that it can be fetched in parallel and need not be held whole.
const REQUEST_BYTES: u64 = 32 << 20;

/// Counts for one array in one layout.
#[derive(Clone, Copy, Debug)]
pub struct Counter<'a> {
    pub layout: &'a Layout,
    pub shape: &'a [u64],
    pub element_bytes: u64,
}

/// What reading a box takes. Sizes are without compression.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct ReadCount {
    /// Chunks that hold a wanted element.
    pub chunks: u64,
    /// Objects that hold those chunks.
    pub objects: u64,
    /// Requests for shard indexes.
    pub index_requests: u64,
    /// The size of those indexes.
    pub index_bytes: u64,
    /// Requests for chunks.
    pub chunk_requests: u64,
    /// The size of the box.
    pub wanted_bytes: u64,
    /// The size of the chunks, with what they hold past the array's edge.
    pub decoded_bytes: u64,
}

/// What overwriting some boxes takes, when each object is put once. Sizes are without compression.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct WriteCount {
    /// Chunks that are encoded.
    pub chunks: u64,
    /// Objects that are put.
    pub objects: u64,
    /// Those of them that are fetched first, because no box covers them.
    pub objects_fetched: u64,
    /// The size of the boxes.
    pub changed_bytes: u64,
    /// The size of all chunks in the objects.
    pub object_bytes: u64,
}

impl ReadCount {
    /// Requests for indexes and for chunks.
    pub fn requests(&self) -> u64 {
        self.index_requests.saturating_add(self.chunk_requests)
    }
}

/// Shards that a selection crosses alike along one axis.
struct Crossing {
    shards: u64,
    /// Chunks touched in each.
    chunks: u64,
    /// Whether those are all that it holds along the axis.
    whole: bool,
}

impl Counter<'_> {
    /// The size of one chunk; of the largest, where they differ.
    pub fn chunk_bytes(&self) -> u64 {
        volume(&self.layout.chunks).saturating_mul(self.element_bytes)
    }

    /// The most chunks that one request fetches from a shard.
    pub fn chunks_per_request(&self) -> u64 {
        (REQUEST_BYTES / self.chunk_bytes().max(1)).max(1)
    }

    /// The share of the chunks' elements that lie past the array's edge.
    pub fn edge_waste(&self) -> f64 {
        let used = |(&length, cuts): (&u64, Cuts)| {
            if length == 0 { 1.0 } else { length as f64 / cuts.start_of(cuts.cells(&(0..length)).end) as f64 }
        };
        1.0 - self.shape.iter().zip(self.layout.chunk_grid().0).map(used).product::<f64>()
    }

    /// The cost of reading `region`, which lies inside the array.
    pub fn read(&self, region: &Region) -> ReadCount {
        if region.volume() == 0 {
            return ReadCount::default();
        }
        let grid = self.layout.chunk_grid();
        let cells = grid.cells(region);
        let chunks = cells.volume();
        let plain = ReadCount {
            chunks,
            objects: chunks,
            chunk_requests: chunks,
            wanted_bytes: region.volume().saturating_mul(self.element_bytes),
            decoded_bytes: self.bytes_in(&grid, &cells),
            ..ReadCount::default()
        };
        let Some(slots) = self.layout.slot_grid() else { return plain };
        let shards = slots.cells(&cells);
        ReadCount {
            objects: shards.volume(),
            index_requests: shards.volume(),
            index_bytes: index_bytes(slots.span_volume(&shards), shards.volume()),
            chunk_requests: self.runs(&cells, &slots),
            ..plain
        }
    }

    /// The size of a box of chunks.
    fn bytes_in(&self, chunks: &Grid, cells: &Region) -> u64 {
        chunks.span_volume(cells).saturating_mul(self.element_bytes)
    }

    /// The cost of overwriting disjoint `regions` inside the array. With several, their chunks are visited.
    pub fn write(&self, regions: &[Region]) -> WriteCount {
        let (chunk_grid, object_grid) = (self.layout.chunk_grid(), self.layout.object_grid());
        let held = |objects: &Region| {
            let inside = object_grid.span(objects).intersect(&Region::whole(self.shape));
            self.bytes_in(&chunk_grid, &chunk_grid.cells(&inside))
        };
        let (chunks, objects, object_bytes) = if let [region] = regions {
            let objects = object_grid.cells(region);
            (chunk_grid.cells(region).volume(), objects.volume(), held(&objects))
        } else {
            let distinct = |grid: &Grid| {
                let mut cells = HashSet::new();
                regions.iter().for_each(|region| cells.extend(grid.cells(region).indices()));
                cells
            };
            let objects = distinct(&object_grid);
            let one = |index: &Vec<u64>| held(&Region { start: index.clone(), shape: vec![1; index.len()] });
            (
                distinct(&chunk_grid).len() as u64,
                objects.len() as u64,
                objects.iter().map(one).fold(0, u64::saturating_add),
            )
        };
        WriteCount {
            chunks,
            objects,
            objects_fetched: objects
                - regions.iter().map(|region| self.covered(&object_grid, region)).sum::<u64>(),
            changed_bytes: regions.iter().map(Region::volume).sum::<u64>().saturating_mul(self.element_bytes),
            object_bytes,
        }
    }

    /// The objects whose share of the array lies wholly in `region`.
    fn covered(&self, objects: &Grid, region: &Region) -> u64 {
        let axes = region.ranges().zip(&objects.0).zip(self.shape);
        let inside = axes.map(|((range, cuts), &length)| {
            let end =
                if range.end == length { cuts.cells(&(0..length)).end } else { cuts.cell_of(range.end) };
            cuts.cells(&(0..range.start)).end..end
        });
        Region::from_ranges(inside).volume()
    }

    /// The requests for a box of chunks. From the last axis on, a run grows for as long as it spans its
    /// shard. The first axis that it does not span ends it, and each earlier axis repeats it.
    fn runs(&self, cells: &Region, slots: &Grid) -> u64 {
        let requests =
            |length: u64, runs: u64| length.div_ceil(self.chunks_per_request()).saturating_mul(runs);
        let available = div_ceil(self.shape, &self.layout.chunks);
        let mut growing = BTreeMap::from([(1_u64, 1_u64)]);
        let mut ended = 0_u64;
        for (axis, range) in cells.ranges().collect::<Vec<_>>().iter().enumerate().rev() {
            ended = ended.saturating_mul(cells.shape[axis]);
            let before = std::mem::take(&mut growing);
            for crossing in crossings(range, &slots.0[axis], available[axis]) {
                for (length, runs) in &before {
                    let (length, runs) = (length * crossing.chunks, runs.saturating_mul(crossing.shards));
                    if crossing.whole {
                        let known = growing.entry(length).or_default();
                        *known = known.saturating_add(runs);
                    } else {
                        ended = ended.saturating_add(requests(length, runs));
                    }
                }
            }
        }
        growing.into_iter().fold(ended, |sum, (length, runs)| sum.saturating_add(requests(length, runs)))
    }
}

/// The first shard that a range of `chunks` crosses, those in the middle, and the last. Uneven ones come one by one.
fn crossings(chunks: &Range<u64>, shards: &Cuts, available: u64) -> impl Iterator<Item = Crossing> {
    let Range { start: first, end } = shards.cells(chunks);
    let next = move |group: &Range<u64>| {
        let alike = if shards.is_listed() { 1 } else { end.saturating_sub(group.end + 1).max(1) };
        (group.end < end).then_some(group.end..group.end + alike)
    };
    std::iter::successors(Some(first..first + 1), next).map(move |group| {
        let held = shards.start_of(group.start)..shards.start_of(group.start + 1).min(available);
        let touched = chunks.start.max(held.start)..chunks.end.min(held.end);
        Crossing {
            shards: group.end - group.start,
            chunks: touched.end - touched.start,
            whole: touched == held,
        }
    })
}

#[cfg(test)]
mod tests {
    use rand::prelude::*;

    use super::*;
    use crate::layout::Codec;

    #[test]
    fn counts_equal_a_walk_over_every_chunk() {
        let mut random = SmallRng::seed_from_u64(3);
        for _ in 0..1500 {
            let rank = random.random_range(0..5);
            let mut lengths =
                |most: u64| (0..rank).map(|_| random.random_range(1..=most)).collect::<Vec<_>>();
            let (shape, chunks, per_shard) = (lengths(11), lengths(3), lengths(4));
            let shards: Vec<_> = chunks.iter().zip(per_shard).map(|(a, b)| a * b).collect();
            let layout = Layout::regular(chunks, Some(shards), Codec::None);
            let mut shards = layout.object_grid();
            for (cuts, chunk) in shards.0.iter_mut().zip(&layout.chunks) {
                let runs = [(); 11].map(|()| (chunk * random.random_range(1..5), 1));
                Cuts::of_runs(&runs)
                    .filter(|_| random.random_ratio(1, 3))
                    .into_iter()
                    .for_each(|it| *cuts = it);
            }
            let layout = layout.with_objects(shards.clone());
            let element_bytes = *[4, 1 << 20].choose(&mut random).unwrap();
            let counter = Counter { layout: &layout, shape: &shape, element_bytes };
            let region = Region::from_ranges(shape.iter().map(|&length| {
                let start = random.random_range(0..length);
                if random.random() { 0..length } else { start..random.random_range(start..length) + 1 }
            }));

            let (array, chunk_grid) = (Region::whole(&shape), Grid::regular(&layout.chunks));
            let (mut read, mut write) = (ReadCount::default(), WriteCount::default());
            for shard in shards.split(&array).filter(|it| it.intersect(&region).volume() > 0) {
                let wanted: Vec<_> =
                    chunk_grid.split(&shard).map(|it| it.intersect(&region).volume() > 0).collect();
                for run in wanted.split(|wanted| !wanted) {
                    read.chunks += run.len() as u64;
                    read.chunk_requests += (run.len() as u64).div_ceil(counter.chunks_per_request());
                }
                read.objects += 1;
                read.index_bytes +=
                    16 * chunk_grid.split(&shards.span(&shards.cells(&shard))).count() as u64 + 4;
                write.objects_fetched += u64::from(shard.intersect(&region) != shard);
                write.object_bytes += wanted.len() as u64 * counter.chunk_bytes();
            }
            let counted = counter.read(&region);
            assert_eq!(
                (counted.chunks, counted.objects, counted.requests(), counted.index_bytes),
                (read.chunks, read.objects, read.objects + read.chunk_requests, read.index_bytes),
                "{counter:?} {region}"
            );
            write = WriteCount {
                chunks: read.chunks,
                objects: read.objects,
                changed_bytes: counted.wanted_bytes,
                ..write
            };
            assert_eq!(counter.write(std::slice::from_ref(&region)), write, "{counter:?} {region}");
            let by_shard: Vec<_> = shards.split(&region).collect();
            assert_eq!(counter.write(&by_shard), write, "{counter:?} {region}");
        }
    }

    #[test]
    fn uneven_chunks_count_with_their_own_sizes() {
        let grid = Grid(vec![Cuts::of_runs(&[(31, 1), (28, 1), (31, 1)]).unwrap(), Cuts::every(4)]);
        let layout = Layout::regular(vec![1; 2], None, Codec::None).with_objects(grid);
        let counter = Counter { layout: &layout, shape: &[60, 8], element_bytes: 2 };
        let (february, later) = (Region::from_ranges([31..59, 0..5]), Region::from_ranges([58..60, 0..4]));
        assert_eq!((counter.read(&february).chunks, counter.read(&february).decoded_bytes), (2, 28 * 8 * 2));
        let write = counter.write(&[later]);
        assert_eq!((write.objects, write.objects_fetched, write.object_bytes), (2, 1, (28 + 31) * 4 * 2));
        assert_eq!(counter.edge_waste(), 1.0 - 60.0 / 90.0);
    }

    #[test]
    fn a_trillion_chunks_are_counted_at_once() {
        let layout = Layout::regular(vec![1; 3], Some(vec![10; 3]), Codec::None);
        let counter = Counter { layout: &layout, shape: &[10_000; 3], element_bytes: 4 };
        let count = counter.read(&Region::whole(counter.shape));
        assert_eq!((count.chunks, count.requests()), (1_000_000_000_000, 2_000_000_000));
    }
}
