//! A small array of the real data, pieced together from patches spread over all of it.

use std::ops::Range;
use std::sync::{Arc, Mutex, PoisonError};

use rayon::prelude::*;
use zarrsmith_converter::internals::{
    Access, Arrangement, Array, ArrayReader, Block, ConvertOptions, Cuts, Dataset, Destination, Dimension,
    Grid, Group, Layout, Region, Scratch, Stamp, Store, Window, convert_to, volume,
};
use zarrsmith_converter::{ConvertReport, Error, Observer, ReadPath, Result, ShapeSpec, Source};

use crate::lock;

/// The name of the sample's one array.
pub(super) const NAME: &str = "sample";

pub(super) const SAMPLE_BYTES: u64 = 64 << 20;
/// How long one core may take to read the sample, by [`Access::cost`].
const READ_NANOSECONDS: f64 = 3e9;
const BATCH_BYTES: u64 = 4 << 20;
/// The sample is spread along a few axes only, in a few runs of indices along each.
const SPLIT_AXES: usize = 3;
const RUNS: u64 = 4;

/// A source of one array, in memory.
#[derive(Clone)]
pub(super) struct Sample {
    dataset: Dataset,
    /// The box that `bytes` hold. The array may be a corner of it, or repeat it.
    held: Region,
    bytes: Arc<Vec<u8>>,
}

impl Sample {
    /// Reads a sample of an array that holds several `chunks` along each axis, as far as the limits allow.
    pub fn take(source: &dyn Source, index: usize, chunks: &[u64], observer: &dyn Observer) -> Result<Self> {
        let original = &source.dataset().arrays[index];
        let (access, size) = (source.access(index, ReadPath::Parallel), original.data_type.size());
        let held = Region::whole(&shape_within_limits(original, &access, chunks));
        let runs = runs(&original.shape, &held.shape);
        let patches = patches(&runs);

        // Runs that share a chunk of the source are read together, so that it is decoded once.
        let spans: Vec<_> = runs.iter().zip(&access.grid.0).map(|(runs, cuts)| joined(runs, cuts)).collect();
        let batches = |span: Region| {
            let batches = access.grid.batches(&span, BATCH_BYTES / size as u64);
            (0..batches.count()).map(move |number| batches.region(number))
        };
        let batches: Vec<_> = self::patches(&spans).into_iter().flat_map(|(span, _)| batches(span)).collect();
        observer.start("sampling", batches.iter().map(|batch| batch.volume() * size as u64).sum());
        let reader = source.open(index, ReadPath::Parallel, access.cached_chunk_bytes.unwrap_or(0))?;
        let bytes = Mutex::new(vec![0; held.volume() as usize * size]);
        batches.par_iter().try_for_each_init(Scratch::default, |scratch, batch| {
            if observer.cancelled() {
                return Err(Error::Cancelled);
            }
            let mut read = vec![0; batch.volume() as usize * size];
            reader.read(&mut Block::new(batch.clone(), size, &mut read).window(), scratch)?;
            let mut bytes = lock(&bytes);
            let mut block = Block::new(held.clone(), size, &mut bytes);
            for (from, to) in patches.iter().filter(|(from, _)| from.intersect(batch).volume() > 0) {
                block.window().part(to).moved_to(&from.start).copy_from(&read, batch, Arrangement::default());
            }
            observer.advance(read.len() as u64);
            Ok(())
        })?;

        let dimensions =
            (0..held.shape.len()).map(|axis| Dimension { name: format!("axis{axis}"), unlimited: false });
        let array = Array {
            mask: original.mask.clone(),
            unwritten: original.unwritten.clone(),
            ..Array::new(NAME.into(), held.shape.clone(), dimensions.collect(), original.data_type.clone())
        };
        let dataset = Dataset { groups: vec![Group::default()], arrays: vec![array], ..Dataset::default() };
        Ok(Self {
            dataset,
            held,
            bytes: Arc::new(bytes.into_inner().unwrap_or_else(PoisonError::into_inner)),
        })
    }

    pub fn array(&self) -> &Array {
        &self.dataset.arrays[0]
    }

    /// The sample cropped or repeated to `shape`.
    pub fn resized(&self, shape: Vec<u64>) -> Self {
        let mut resized = self.clone();
        resized.dataset.arrays[0].shape = shape;
        resized
    }

    /// Writes it to `store` in `layout`.
    pub fn convert(&self, layout: &Layout, store: Arc<dyn Store>) -> Result<ConvertReport> {
        let mut options = ConvertOptions { no_sync: true, ..ConvertOptions::default() };
        options.layout.chunks = vec![ShapeSpec::exact(NAME, &layout.chunks)];
        options.layout.shards.extend(layout.shards.iter().map(|shards| ShapeSpec::exact(NAME, shards)));
        options.layout.codec = layout.codec;
        convert_to(Arc::new(self.clone()), &Destination::store(store), &options, &())
    }
}

fn shape_within_limits(array: &Array, access: &Access, chunks: &[u64]) -> Vec<u64> {
    let cell = access.grid.largest_cell();
    let cells_touched = |shape: &[u64]| -> Vec<u64> {
        let count = |(runs, cuts): (&Vec<_>, &Cuts)| {
            joined(runs, cuts).iter().map(|it| cuts.cells(it).count() as u64).sum()
        };
        runs(&array.shape, shape).iter().zip(&access.grid.0).map(count).collect()
    };
    // A source of huge chunks takes long however little is wanted of them.
    let most_cells = ((READ_NANOSECONDS / access.cost) as u64 / array.bytes_of(volume(&cell)).max(1)).max(1);
    let is_quick = |shape: &[u64]| volume(&cells_touched(shape)) <= most_cells;
    let fits = |shape: &[u64]| array.bytes_of(volume(shape)) <= SAMPLE_BYTES && is_quick(shape);

    let mut shape: Vec<_> =
        chunks.iter().zip(&array.shape).map(|(chunk, length)| *chunk.min(length)).collect();
    while !fits(&shape) {
        let excess = if is_quick(&shape) { shape.clone() } else { cells_touched(&shape) };
        let Some(axis) = (0..shape.len()).filter(|&axis| shape[axis] > 1).max_by_key(|&axis| excess[axis])
        else {
            break;
        };
        shape[axis] /= 2;
    }
    let mut has_grown = true;
    while std::mem::take(&mut has_grown) {
        for axis in (0..shape.len()).rev() {
            let mut larger = shape.clone();
            larger[axis] = array.shape[axis].min(2 * shape[axis]);
            if larger != shape && fits(&larger) {
                (shape, has_grown) = (larger, true);
            }
        }
    }
    shape
}

/// Along each axis, `taken` of its indices, in runs from the middles of equal stretches.
fn runs(lengths: &[u64], taken: &[u64]) -> Vec<Vec<Range<u64>>> {
    let mut split = 0;
    let axis = |(&length, &taken): (&u64, &u64)| {
        split += usize::from(taken < length);
        let count = if taken < length && split <= SPLIT_AXES { RUNS.min(taken) } else { 1 };
        let run = |number: u64| {
            let skipped =
                (u128::from(length - taken) * u128::from(2 * number + 1) / u128::from(2 * count)) as u64;
            skipped + taken * number / count..skipped + taken * (number + 1) / count
        };
        (0..count).map(run).collect()
    };
    lengths.iter().zip(taken).map(axis).collect()
}

/// Merges the `runs` that touch the same chunk of the source.
fn joined(runs: &[Range<u64>], cuts: &Cuts) -> Vec<Range<u64>> {
    let share_a_cell = |a: &Range<u64>, b: &Range<u64>| cuts.cell_of(a.end - 1) == cuts.cell_of(b.start);
    runs.chunk_by(share_a_cell).map(|group| group[0].start..group[group.len() - 1].end).collect()
}

/// The box of each choice of one run along every axis, and where it lies once the gaps are closed.
fn patches(runs: &[Vec<Range<u64>>]) -> Vec<(Region, Region)> {
    let choices = Region::whole(&runs.iter().map(|it| it.len() as u64).collect::<Vec<_>>());
    let patch = |choice: Vec<u64>| {
        let chosen = || runs.iter().zip(&choice).map(|(runs, &number)| runs.split_at(number as usize));
        let from = Region::from_ranges(chosen().map(|(_, rest)| rest[0].clone()));
        let start = chosen().map(|(before, _)| before.iter().map(|run| run.end - run.start).sum()).collect();
        (from.clone(), Region { start, ..from })
    };
    choices.indices().map(patch).collect()
}

impl Source for Sample {
    fn location(&self) -> String {
        "the sample".into()
    }

    fn files(&self) -> Vec<Stamp> {
        Vec::new()
    }

    fn dataset(&self) -> &Dataset {
        &self.dataset
    }

    fn access(&self, _: usize, _: ReadPath) -> Access {
        Access {
            path: ReadPath::Parallel,
            reason: None,
            grid: Grid::regular(&vec![1; self.held.shape.len()]),
            cost: Access::COPY_COST,
            scratch_bytes: 0,
            index_bytes: 0,
            cached_chunk_bytes: None,
        }
    }

    fn open(&self, _: usize, _: ReadPath, _: u64) -> Result<Box<dyn ArrayReader>> {
        Ok(Box::new(self.clone()))
    }
}

impl ArrayReader for Sample {
    fn read(&self, window: &mut Window<'_>, _: &mut Scratch) -> Result<()> {
        let repeats = Grid::regular(&self.held.shape);
        for repeat in repeats.cells(window.region()).indices() {
            window.copy_from(&self.bytes, &repeats.cell(&repeat), Arrangement::default());
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use zarrsmith_converter::internals::{DataType, Scalar, read_region};

    use super::*;

    /// An array of any size, each of whose elements is its own position. It records the cells that are read.
    #[derive(Clone)]
    struct Numbered {
        dataset: Dataset,
        grid: Grid,
        cells_read: Arc<Mutex<Vec<Vec<u64>>>>,
    }

    impl Source for Numbered {
        fn location(&self) -> String {
            "numbers".into()
        }

        fn files(&self) -> Vec<Stamp> {
            Vec::new()
        }

        fn dataset(&self) -> &Dataset {
            &self.dataset
        }

        /// So slow that 2.4 MB are all that there is time for.
        fn access(&self, _: usize, path: ReadPath) -> Access {
            let (grid, cost) = (self.grid.clone(), READ_NANOSECONDS / 2.4e6);
            Access {
                path,
                reason: None,
                grid,
                cost,
                scratch_bytes: 0,
                index_bytes: 0,
                cached_chunk_bytes: None,
            }
        }

        fn open(&self, _: usize, _: ReadPath, _: u64) -> Result<Box<dyn ArrayReader>> {
            Ok(Box::new(self.clone()))
        }
    }

    impl ArrayReader for Numbered {
        fn read(&self, window: &mut Window<'_>, _: &mut Scratch) -> Result<()> {
            let (region, whole) = (window.region().clone(), Region::whole(&self.dataset.arrays[0].shape));
            self.cells_read.lock().unwrap().extend(self.grid.cells(&region).indices());
            let bytes: Vec<_> =
                region.indices().flat_map(|index| whole.position_of(&index).to_le_bytes()).collect();
            window.copy_from(&bytes, &region, Arrangement::default());
            Ok(())
        }
    }

    #[test]
    fn a_sample_holds_real_values_from_all_over_and_reads_few_chunks_once_each() {
        for (shape, cell) in
            [([9, 20, 30], [2, 7, 30]), ([5000, 90, 100], [1, 90, 100]), ([700, 800, 900], [10, 10, 10])]
        {
            let dimensions = ["t", "y", "x"].map(|name| Dimension { name: name.into(), unlimited: false });
            let array =
                Array::new("v".into(), shape.into(), dimensions.into(), DataType::Number(Scalar::U64));
            let dataset = Dataset { arrays: vec![array], ..Dataset::default() };
            let source = Numbered { dataset, grid: Grid::regular(&cell), cells_read: Arc::default() };
            let sample = Sample::take(&source, 0, &[shape[0], 5, 5], &()).unwrap();

            let mut cells = source.cells_read.lock().unwrap().clone();
            cells.sort();
            assert!(cells.is_sorted_by(|a, b| a < b) && cells.len() as u64 * volume(&cell) * 8 <= 2_400_000);
            let taken: Vec<Vec<u64>> = runs(&shape, &sample.held.shape)
                .into_iter()
                .map(|it| it.into_iter().flatten().collect())
                .collect();
            assert!(taken[0][0] < shape[0] / 4 && taken[0][taken[0].len() - 1] > shape[0] * 3 / 4);
            let position = |at: Vec<u64>| {
                Region::whole(&shape).position_of(&[0, 1, 2].map(|axis| taken[axis][at[axis] as usize]))
            };
            let wanted: Vec<_> =
                sample.held.indices().flat_map(|index| position(index).to_le_bytes()).collect();
            assert!(read_region(&sample, 0, &sample.held).unwrap() == wanted, "{shape:?}");

            let twice = sample.resized(sample.held.shape.iter().map(|it| 2 * it).collect());
            let repeat = Region { start: sample.held.shape.clone(), shape: sample.held.shape.clone() };
            assert!(read_region(&twice, 0, &repeat).unwrap() == wanted, "{shape:?}");
        }
    }
}
