//! criterion benches of the hot kernels and of typical reads. `./just kernels` runs them, after making their data with:
//!
//!     zarrsmith-datasets era5 datasets/generated/kernels.nc --shape 40x361x720

use std::error::Error;
use std::hint::black_box;
use std::sync::Arc;

use criterion::{Criterion, Throughput};
use zarrsmith_bench::answer::{Fingerprint, Reduction, answer};
use zarrsmith_bench::client::Client;
use zarrsmith_bench::subject::Subject;
use zarrsmith_bench::workload::{Operations, Query, Workload};
use zarrsmith_converter::internals::{
    Block, ChunkEncoder, ConvertOptions, Counter, Grid, Layout, LocalStore, Region, Scratch, convert,
    open_source, read_region, shuffle, unshuffle,
};
use zarrsmith_converter::{AxisNames, Codec, ReadPath, Selection, shape_label};

type Outcome = Result<(), Box<dyn Error>>;

const SOURCE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../datasets/generated/kernels.nc");
const CHUNK: [u64; 3] = [20, 180, 180];

fn main() -> Outcome {
    let source = open_source(SOURCE.as_ref())?;
    let subject = Subject::new(source, None, &Selection::default(), &AxisNames::default())?;
    let mut criterion = Criterion::default().configure_from_args();
    for bench in [decoding, regrouping, gathering, shuffling, encoding, reducing, counting, reading] {
        bench(&mut criterion, &subject)?;
    }
    criterion.final_summary();
    Ok(())
}

/// A failure would otherwise be timed as if it were the work.
#[expect(clippy::unwrap_used, reason = "criterion's closures cannot return errors")]
fn succeed<T>(result: zarrsmith_converter::Result<T>) -> T {
    result.unwrap()
}

/// A box of `shape` at the origin, and its elements.
fn sample(subject: &Subject, shape: &[u64]) -> zarrsmith_converter::Result<(Region, Vec<u8>)> {
    let region = Region::whole(shape);
    read_region(&*subject.source, subject.index, &region).map(|bytes| (region, bytes))
}

/// One chunk of the source, from the file to elements.
fn decoding(criterion: &mut Criterion, subject: &Subject) -> Outcome {
    let shape = &subject.array().shape;
    let (map, mut bytes) = sample(subject, &[1, shape[1], shape[2]])?;
    let (shuffled, mut scratch) = (bytes.clone(), Scratch::default());
    let mut group = criterion.benchmark_group("decode");
    group.throughput(Throughput::Bytes(bytes.len() as u64));
    group.bench_function("unshuffle", |it| it.iter(|| unshuffle(&shuffled, 4, 0, black_box(&mut bytes))));
    for (name, path) in [("parallel", ReadPath::Parallel), ("library", ReadPath::Library)] {
        let reader = subject.source.open(subject.index, path, 0)?;
        let mut block = Block::new(map.clone(), 4, &mut bytes);
        group.bench_function(name, |it| it.iter(|| succeed(reader.read(&mut block.window(), &mut scratch))));
    }
    Ok(())
}

/// Taking chunks out of a block, in long runs and in short ones.
fn regrouping(criterion: &mut Criterion, subject: &Subject) -> Outcome {
    let (whole, mut bytes) = sample(subject, &subject.array().shape)?;
    let block = Block::new(whole, 4, &mut bytes);
    let mut group = criterion.benchmark_group("regroup");
    for shape in [CHUNK, [40, 10, 10]] {
        let chunk = Region::whole(&shape);
        let mut out = vec![0; chunk.volume() as usize * 4];
        group.throughput(Throughput::Bytes(out.len() as u64));
        group
            .bench_function(shape_label(&shape), |it| it.iter(|| block.copy_to(&chunk, black_box(&mut out))));
    }
    Ok(())
}

/// Encoding narrow chunks out of a block, and out of an excerpt of it. The excerpt has paid only in whole
/// conversions, with their larger blocks, so judge a change by those too.
fn gathering(criterion: &mut Criterion, subject: &Subject) -> Outcome {
    let (whole, mut bytes) = sample(subject, &subject.array().shape)?;
    let chunks = Grid::regular(&[40, 10, 10]);
    let batches: Vec<_> = Grid::regular(&[40, 10, 320]).split(&whole).collect();
    let (mut excerpt, mut out) = (Vec::new(), vec![0; 40 * 10 * 10 * 4]);
    let (mut encoder, mut encoded) = (ChunkEncoder::new("blosc-zstd:1".parse()?, 4), Vec::new());
    let mut group = criterion.benchmark_group("narrow chunks");
    group.throughput(Throughput::Bytes(bytes.len() as u64));
    let block = Block::new(whole, 4, &mut bytes);
    for (name, gathers) in [("one by one", false), ("gathered", true)] {
        group.bench_function(name, |it| {
            it.iter(|| {
                for batch in &batches {
                    let gathered = gathers.then(|| block.excerpt(batch, &mut excerpt));
                    let from = gathered.as_ref().unwrap_or(&block);
                    for chunk in chunks.split(batch) {
                        from.copy_to(&chunk, &mut out);
                        black_box(succeed(encoder.encode(&out, &mut encoded)));
                    }
                }
            })
        });
    }
    Ok(())
}

/// Byte planes of the chunks of a block of packed values, in two passes and in one.
fn shuffling(criterion: &mut Criterion, subject: &Subject) -> Outcome {
    let (mut whole, mut bytes) = sample(subject, &subject.array().shape)?;
    whole.shape[2] *= 2;
    // One chunk, cut out again and again, would stay in the cache.
    let chunks: Vec<_> = Grid::regular(&CHUNK).split(&whole).filter(|it| it.shape == CHUNK).collect();
    let block = Block::new(whole, 2, &mut bytes);
    let mut elements = vec![0; chunks[0].volume() as usize * 2];
    let mut planes = elements.clone();
    let mut group = criterion.benchmark_group("shuffle");
    group.throughput(Throughput::Bytes((chunks.len() * planes.len()) as u64));
    group.bench_function("after regrouping", |it| {
        it.iter(|| {
            for chunk in &chunks {
                block.copy_to(chunk, &mut elements);
                shuffle(&elements, 2, black_box(&mut planes));
            }
        })
    });
    if block.copy_planes_to(&chunks[0], &mut planes) {
        group.bench_function("while regrouping", |it| {
            it.iter(|| chunks.iter().all(|chunk| block.copy_planes_to(chunk, black_box(&mut planes))))
        });
    }
    Ok(())
}

fn encoding(criterion: &mut Criterion, subject: &Subject) -> Outcome {
    let ((_, chunk), mut buffer) = (sample(subject, &CHUNK)?, Vec::new());
    let mut group = criterion.benchmark_group("encode");
    group.throughput(Throughput::Bytes(chunk.len() as u64));
    for codec in ["blosc-zstd:1", "blosc-lz4:5", "zstd:3", "gzip:4"] {
        let mut encoder = ChunkEncoder::new(codec.parse()?, 4);
        group.bench_function(codec, |it| it.iter(|| succeed(encoder.encode(&chunk, &mut buffer)).len()));
    }
    Ok(())
}

/// What the harness itself adds to the time of a reduction.
fn reducing(criterion: &mut Criterion, subject: &Subject) -> Outcome {
    let (region, chunk) = sample(subject, &CHUNK)?;
    let mut group = criterion.benchmark_group("reduce");
    group.throughput(Throughput::Bytes(chunk.len() as u64));
    for (name, mean) in [("over time", vec![0]), ("over the map", vec![1, 2])] {
        let query = Query { region: region.clone(), mean, spread: false };
        let reduction = Reduction::new(subject.array(), &query)?;
        group.bench_function(name, |it| it.iter(|| reduction.add(&region, black_box(&chunk))));
    }
    let shape = &subject.array().shape;
    group.bench_function("fingerprint", |it| it.iter(|| Fingerprint::of(&region, &region, &chunk, shape)));
    Ok(())
}

/// The inner step of the search for a layout.
fn counting(criterion: &mut Criterion, _: &Subject) -> Outcome {
    let layout = Layout::regular(vec![24, 10, 10], Some(vec![720, 100, 100]), Codec::None);
    let counter = Counter { layout: &layout, shape: &[5136, 721, 1152], element_bytes: 4 };
    let region = Region::from_ranges([0..5136, 460..558, 177..363]);
    criterion.bench_function("count/sharded region", |it| it.iter(|| counter.read(black_box(&region))));
    Ok(())
}

/// Whole queries on real stores, on every core.
fn reading(criterion: &mut Criterion, subject: &Subject) -> Outcome {
    let array = subject.array();
    let layouts =
        [("1x361x720", "none"), ("20x180x180", "none"), ("40x10x10", "none"), ("40x10x10", "40x180x180")];
    for (chunks, shards) in layouts {
        let (folder, mut options) = (tempfile::tempdir()?, ConvertOptions::default());
        (options.layout.chunks, options.layout.shards) = (vec![chunks.parse()?], vec![shards.parse()?]);
        let store = folder.path().join("store.zarr");
        convert(subject.source.clone(), &store.to_string_lossy(), &options, &())?;
        let layout = &options.layout.resolve(subject.source.dataset())?[subject.index];
        let client = Client::open(Arc::new(LocalStore::new(store)), array, layout)?;

        let mut group = criterion.benchmark_group(format!("read {chunks} in shards of {shards}"));
        for name in ["timeseries", "map", "region_series"] {
            let placed = name.parse::<Workload>()?.place(array, &subject.roles, 1, 1)?;
            let Operations::Reads(queries) = placed.operations else { continue };
            group.bench_function(name, |it| it.iter(|| succeed(answer(&client, array, &queries[0], &()))));
        }
    }
    Ok(())
}
