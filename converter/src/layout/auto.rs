//! What `auto` means: the search, run for xarray reading maps and time series from an object store.

use std::collections::HashMap;
use std::ops::RangeInclusive;

use super::{
    ClientCosts, Codec, Counter, Ladder, Layout, ReadCount, Region, Score, descend, div_ceil, growth,
};
use crate::model::{Array, Role, volume};

const CHUNK_BYTES: RangeInclusive<u64> = 1 << 20..=5_000_000;
const SHARD_BYTES: u64 = 400_000_000;
/// Every reader of a shard fetches its index, at 16 bytes a chunk.
const CHUNKS_PER_SHARD: u64 = 100_000;
/// Along an unlimited axis that is not time, steps up to this size get room to grow, for so many bytes or steps.
const SMALL_STEP_BYTES: u64 = 16 << 10;
const ROOM_BYTES: u64 = 256 << 10;
const ROOM_STEPS: u64 = 8192;
/// Ten requests are in flight. Each waits 20 ms, and then brings 85 MB/s of data that is compressed to half.
const WAIT_PER_REQUEST: f64 = 20e-3 / 10.0;
const TRANSFER_PER_BYTE: f64 = 1.0 / (10.0 * 170e6);
/// The default codec, on a reader with so many cores. Nothing is measured, so every machine gives the same chunks.
const CODEC_PER_BYTE: f64 = 0.7e-9;
const CORES: f64 = 2.0;

/// Chooses shapes. It remembers them, since a file of thousands of variables has only a few grids.
#[derive(Default)]
pub(super) struct Auto {
    known: HashMap<Question, Vec<u64>>,
}

/// All that one search depends on.
#[derive(PartialEq, Eq, Hash)]
struct Question {
    shape: Vec<u64>,
    element_bytes: u64,
    /// The axis that a series runs along.
    series: Option<usize>,
    /// The axes that a map spans.
    map: Vec<usize>,
    /// With these the answer is in chunks for a shard, and without them in elements for a chunk.
    chunks: Option<Vec<u64>>,
    /// The parts of the answer that are given.
    fixed: Vec<Option<u64>>,
}

impl Auto {
    /// Chunks for `array` with the `fixed` lengths given. They do not depend on the length of a `growing` axis.
    pub fn chunks(
        &mut self,
        array: &Array,
        roles: &[Option<Role>],
        growing: Option<usize>,
        fixed: &[Option<u64>],
    ) -> Vec<u64> {
        let mut question = Question::new(array, roles, fixed);
        if let Some(axis) = growing
            && let Some(steps) = fixed[axis].or_else(|| growth::steps_per_chunk(array, axis, fixed))
        {
            (question.shape[axis], question.fixed[axis]) =
                (steps.saturating_mul(growth::EXPECTED_CHUNKS), Some(steps));
            return self.answer(question);
        }
        let mut chunks = self.answer(question);
        let is_growing = |&axis: &usize| array.dimensions[axis].unlimited && fixed[axis].is_none();
        if let Some(axis) = (0..chunks.len()).find(is_growing) {
            // A step of the whole array, since every chunk across it is padded.
            let mut step: Vec<_> = array.shape.iter().zip(&chunks).map(|(all, it)| *all.max(it)).collect();
            step[axis] = 1;
            let step_bytes = volume(&step).saturating_mul(element_bytes(array));
            if step_bytes <= SMALL_STEP_BYTES {
                chunks[axis] = chunks[axis].max((ROOM_BYTES / step_bytes).min(ROOM_STEPS));
            }
        }
        chunks
    }

    /// Chunks per shard along each axis, with the `fixed` counts given.
    pub fn chunks_per_shard(
        &mut self,
        array: &Array,
        roles: &[Option<Role>],
        chunks: &[u64],
        fixed: &[Option<u64>],
    ) -> Vec<u64> {
        self.answer(Question { chunks: Some(chunks.into()), ..Question::new(array, roles, fixed) })
    }

    fn answer(&mut self, question: Question) -> Vec<u64> {
        self.known.entry(question).or_insert_with_key(Question::answer).clone()
    }
}

/// For strings, the mean size.
pub(super) fn element_bytes(array: &Array) -> u64 {
    (array.bytes() / volume(&array.shape).max(1)).max(array.data_type.size() as u64).max(1)
}

/// The part of xarray's time for a read that depends on the layout.
fn read_seconds(count: &ReadCount) -> f64 {
    let costs = ClientCosts::XARRAY;
    let chunk = if count.index_requests == 0 { costs.chunk } else { costs.chunk_in_shard };
    count.requests() as f64 * (WAIT_PER_REQUEST + costs.request)
        + count.index_requests as f64 * costs.shard
        + count.chunks as f64 * chunk
        + count.index_bytes as f64 * TRANSFER_PER_BYTE
        + count.decoded_bytes as f64 * (TRANSFER_PER_BYTE + (CODEC_PER_BYTE + costs.decoded_byte) / CORES)
}

impl Question {
    /// Where roles are unknown, the last two axes are the map, and the first of more is time.
    fn new(array: &Array, roles: &[Option<Role>], fixed: &[Option<u64>]) -> Self {
        let rank = roles.len();
        let has = |role| roles.contains(&Some(role));
        let time = roles.iter().position(|it| *it == Some(Role::Time));
        let series = time.or((rank > 2 && roles[0].is_none()).then_some(0));
        let on_map = |&axis: &usize| match roles[axis] {
            Some(role) => matches!(role, Role::Y | Role::X),
            None => Some(axis) != series && axis + 2 >= rank && !(has(Role::Y) && has(Role::X)),
        };
        Self {
            shape: array.shape.clone(),
            element_bytes: element_bytes(array),
            series,
            map: (0..rank).filter(on_map).collect(),
            chunks: None,
            fixed: fixed.into(),
        }
    }

    fn answer(&self) -> Vec<u64> {
        let Some(chunks) = &self.chunks else {
            let unsharded = |chunks: &[u64]| Layout::regular(chunks.into(), None, Codec::None);
            return self.best_tile(&self.shape, self.element_bytes, CHUNK_BYTES, unsharded);
        };
        let chunk_bytes = volume(chunks).saturating_mul(self.element_bytes);
        let most = SHARD_BYTES.min(chunk_bytes.saturating_mul(CHUNKS_PER_SHARD));
        self.best_tile(&div_ceil(&self.shape, chunks), chunk_bytes, most / 4..=most, |counts| {
            let shards = counts.iter().zip(chunks).map(|(count, chunk)| count.saturating_mul(*chunk));
            Layout::regular(chunks.clone(), Some(shards.collect()), Codec::None)
        })
    }

    /// The tile of a grid of `cells`, within `bytes` if it can be, whose `layout` is the quickest to read.
    fn best_tile(
        &self,
        cells: &[u64],
        cell_bytes: u64,
        bytes: RangeInclusive<u64>,
        layout: impl Fn(&[u64]) -> Layout,
    ) -> Vec<u64> {
        let size = |tile: &[u64]| volume(tile).saturating_mul(cell_bytes);
        let axes = || cells.iter().zip(&self.fixed);
        let whole: Vec<_> = axes().map(|(&all, fixed)| fixed.unwrap_or(all).max(1)).collect();
        if size(&whole) <= *bytes.end() {
            return whole;
        }
        let ladders: Vec<_> =
            axes().map(|(&all, fixed)| fixed.map_or_else(|| Ladder::even(all), Ladder::fixed)).collect();
        let reads = self.reads();
        let score = |tile: &[u64]| {
            // In floats, since the volume of a vast array saturates, and would then show no progress.
            let too_large =
                tile.iter().map(|&it| it as f64).product::<f64>() * cell_bytes as f64 / *bytes.end() as f64;
            let excess = too_large.max(Score::excess(size(tile), &bytes));
            Score { excess, cost: if excess > 1.0 { 0.0 } else { self.seconds(&reads, &layout(tile)) } }
        };
        // A descent can end with several levels in a tile where one is better, so they are also held at one.
        let is_crossed = |axis: usize| Some(axis) == self.series || self.map.contains(&axis);
        let mut flat = (ladders.clone(), whole.clone());
        for axis in (0..whole.len()).filter(|&axis| !is_crossed(axis) && self.fixed[axis].is_none()) {
            (flat.0[axis], flat.1[axis]) = (Ladder::fixed(1), 1);
        }
        let other = (flat.1 != whole).then(|| descend(&flat.0, flat.1, score));
        let found = descend(&ladders, whole, score);
        other.filter(|it| it.1 < found.1).unwrap_or(found).0
    }

    /// The reads that the array is laid out for: a series and a map.
    fn reads(&self) -> Vec<Region> {
        let along = |axes: &[usize]| {
            let length = |(axis, all): (usize, &u64)| 0..if axes.contains(&axis) { *all } else { 1 };
            Region::from_ranges(self.shape.iter().enumerate().map(length))
        };
        vec![along(self.series.as_slice()), along(&self.map)]
    }

    /// How much dearer a window on the map is in these tiles than in squares: 1.13 if one side is twice the other.
    /// A tile whose short side spans the map cannot be wider.
    fn oblongness(&self, tile: &[u64]) -> f64 {
        let &[a, b] = &self.map[..] else { return 1.0 };
        let (short, long) = if tile[a] < tile[b] { (a, b) } else { (b, a) };
        if tile[short] >= self.shape[short] || self.fixed[a].or(self.fixed[b]).is_some() {
            return 1.0;
        }
        let (short, long) = (tile[short] as f64, tile[long] as f64);
        (short + long) * (short + long) / (4.0 * short * long)
    }

    /// Padding is charged three times more, since it is also encoded, stored and met by every other read.
    fn seconds(&self, reads: &[Region], layout: &Layout) -> f64 {
        let counter = Counter { layout, shape: &self.shape, element_bytes: self.element_bytes };
        let seconds = |region: &Region| read_seconds(&counter.read(region));
        let used = 1.0 - counter.edge_waste();
        let oblongness = self.oblongness(layout.object_shape());
        reads.iter().map(seconds).sum::<f64>() * oblongness * oblongness / (used * used * used)
    }
}

#[cfg(test)]
mod tests {
    use rand::prelude::*;

    use super::*;
    use crate::model::{DataType, Dimension, Scalar};

    const CUBE: [Option<Role>; 3] = [Some(Role::Time), Some(Role::Y), Some(Role::X)];

    fn floats(shape: &[u64]) -> Array {
        let dimensions = (0..shape.len()).map(|axis| Dimension { name: axis.to_string(), unlimited: false });
        Array::new("v".into(), shape.into(), dimensions.collect(), DataType::Number(Scalar::F32))
    }

    fn chunks(array: &Array, roles: &[Option<Role>], fixed: &[Option<u64>]) -> Vec<u64> {
        Auto::default().chunks(array, roles, None, fixed)
    }

    fn auto(shape: &[u64], roles: &[Option<Role>]) -> Layout {
        Layout::regular(chunks(&floats(shape), roles, &vec![None; shape.len()]), None, Codec::None)
    }

    #[test]
    fn any_shape_gets_chunks_and_shards_of_the_right_size_with_little_waste() {
        let mut random = SmallRng::seed_from_u64(5);
        for _ in 0..150 {
            let rank = random.random_range(1..=5);
            let shape: Vec<_> =
                (0..rank).map(|_| 2_f64.powf(random.random_range(0.0..44.0 / rank as f64)) as u64).collect();
            let (array, roles) = (floats(&shape), vec![None; rank]);
            let layout = auto(&shape, &roles);
            let counter = Counter { layout: &layout, shape: &shape, element_bytes: 4 };
            let is_sized =
                CHUNK_BYTES.contains(&counter.chunk_bytes()) || counter.chunk_bytes() == array.bytes();
            assert!(is_sized && counter.edge_waste() < 0.1, "{shape:?} {layout:?}");
            let counts = Auto::default().chunks_per_shard(&array, &roles, &layout.chunks, &vec![None; rank]);
            let shard_bytes = volume(&counts) * counter.chunk_bytes();
            assert!(
                (array.bytes().min(SHARD_BYTES / 4)..=SHARD_BYTES).contains(&shard_bytes),
                "{shape:?} {counts:?}"
            );
        }
    }

    #[test]
    fn a_series_and_a_map_cross_about_as_many_chunks_and_no_shape_is_much_better() {
        for shape in [[120, 721, 1440], [5136, 721, 1152], [14_600, 180, 360], [365, 3600, 7200]] {
            let (array, layout) = (floats(&shape), auto(&shape, &CUBE));
            let counts = div_ceil(&shape, &layout.chunks);
            assert!((0.5..=2.0).contains(&(counts[0] as f64 / volume(&counts[1..]) as f64)), "{layout:?}");

            let question = Question::new(&array, &CUBE, &[None; 3]);
            let (reads, ladders) = (question.reads(), shape.map(Ladder::even));
            let all = Region::whole(&ladders.each_ref().map(|it| it.rungs().len() as u64));
            let lengths = |index: Vec<u64>| {
                ladders.iter().zip(index).map(|(it, rung)| it.rungs()[rung as usize]).collect()
            };
            let allowed =
                all.indices().map(lengths).filter(|it: &Vec<u64>| CHUNK_BYTES.contains(&(4 * volume(it))));
            let least = allowed
                .map(|chunks| question.seconds(&reads, &Layout { chunks, ..layout.clone() }))
                .fold(f64::MAX, f64::min);
            assert!(question.seconds(&reads, &layout) < 1.03 * least, "{layout:?}");
        }
    }

    #[test]
    fn levels_are_kept_apart_images_get_tiles_and_given_lengths_stand() {
        let ocean = [Some(Role::Time), Some(Role::Vertical), Some(Role::Y), Some(Role::X)];
        assert_eq!(auto(&[365, 50, 2041, 4320], &ocean).chunks[1], 1);
        let packed = Array { data_type: DataType::Number(Scalar::I16), ..floats(&[64, 20, 721, 1440]) };
        assert_eq!(chunks(&packed, &ocean, &[Some(4), None, None, None])[1], 1);
        let tile = auto(&[10_000, 10_000], &[None, None]).chunks;
        assert!(tile[0].max(tile[1]) <= 2 * tile[0].min(tile[1]), "{tile:?}");
        let series = chunks(&floats(&[5136, 721, 1152]), &CUBE, &[Some(5136), None, None]);
        assert!(series[0] == 5136 && CHUNK_BYTES.contains(&(4 * volume(&series))), "{series:?}");
        assert_eq!(
            chunks(&floats(&[9, 2000, 2000]), &CUBE, &[None, Some(2000), Some(2000)]),
            [1, 2000, 2000]
        );
    }

    #[test]
    fn only_small_steps_get_room_to_grow() {
        let steps = |shape: &[u64], across: Option<u64>| {
            let (mut array, mut fixed) = (floats(shape), vec![across; shape.len()]);
            (array.dimensions[0].unlimited, fixed[0]) = (true, None);
            chunks(&array, &vec![None; shape.len()], &fixed)[0]
        };
        assert_eq!([steps(&[1], None), steps(&[0, 2], None), steps(&[3, 32, 32], None)], [8192, 8192, 64]);
        assert_eq!([steps(&[1, 14, 64, 128], None), steps(&[1, 14, 64, 128], Some(8))], [1, 1]);
        assert_eq!(steps(&[20_000], None), 20_000);
    }

    #[test]
    fn like_arrays_share_one_search_and_unlike_ones_do_not() {
        let (mut auto, array) = (Auto::default(), floats(&[120, 721, 1440]));
        let doubles = Array { data_type: DataType::Number(Scalar::F64), ..array.clone() };
        let time_last = [Some(Role::X), Some(Role::Y), Some(Role::Time)];
        for (array, roles) in [(&array, CUBE), (&doubles, CUBE), (&array, time_last), (&array, CUBE)] {
            assert_eq!(auto.chunks(array, &roles, None, &[None; 3]), chunks(array, &roles, &[None; 3]));
        }
        assert_eq!(auto.known.len(), 3);
    }

    #[test]
    fn vast_and_empty_arrays_get_chunks_too() {
        for shape in [vec![1 << 40; 4], vec![0, 5000, 5000], vec![2; 32], vec![u64::MAX / 2]] {
            let layout = auto(&shape, &vec![None; shape.len()]);
            assert!(CHUNK_BYTES.contains(&(4 * volume(&layout.chunks))), "{layout:?}");
        }
    }
}
