use rand::prelude::*;
use zarrsmith_converter::internals::{
    Access, Arrangement, ArrayReader, ConvertOptions, DataType, Dataset, Destination, Dimension, Group,
    MemoryStore, Scalar, Scratch, Stamp, Window, convert_to, volume,
};
use zarrsmith_converter::{Codec, ReadPath, ShapeSpec, Source, ZarrFormat};

use super::*;
use crate::answer::{Answer, Fingerprint, answer};
use crate::measure::{ClientSpec, Protocol, Suite, Target, Task};
use crate::results::Cache;
use crate::storage::{Metered, Storage};
use crate::subject::Subject;
use crate::workload::{Edit, Operations, Placed, Query};

const MISSING: i16 = -999;

/// One array of `i16` in memory.
#[derive(Clone)]
struct Cube(Dataset, Vec<i16>);

impl Source for Cube {
    fn location(&self) -> String {
        "cube".into()
    }

    fn files(&self) -> Vec<Stamp> {
        Vec::new()
    }

    fn dataset(&self) -> &Dataset {
        &self.0
    }

    fn access(&self, _: usize, path: ReadPath) -> Access {
        let grid = Grid::regular(&vec![1; self.array().shape.len()]);
        Access {
            path,
            reason: None,
            grid,
            cost: 1.0,
            scratch_bytes: 0,
            index_bytes: 0,
            cached_chunk_bytes: None,
        }
    }

    fn open(&self, _: usize, _: ReadPath, _: u64) -> Result<Box<dyn ArrayReader>> {
        Ok(Box::new(self.clone()))
    }
}

impl ArrayReader for Cube {
    fn read(&self, window: &mut Window<'_>, _: &mut Scratch) -> Result<()> {
        window.copy_from(bytemuck::cast_slice(&self.1), &self.whole(), Arrangement::default());
        Ok(())
    }
}

impl Cube {
    fn array(&self) -> &Array {
        &self.0.arrays[0]
    }

    fn whole(&self) -> Region {
        Region::whole(&self.array().shape)
    }

    fn at(&self, index: &[u64]) -> i16 {
        self.1[self.whole().position_of(index) as usize]
    }

    fn bytes(&self, region: &Region) -> Vec<u8> {
        region.indices().flat_map(|index| self.at(&index).to_le_bytes()).collect()
    }
}

struct Case {
    cube: Cube,
    layout: Layout,
    store: Arc<Metered>,
    client: Client,
    random: SmallRng,
}

impl Case {
    /// A random array in a random layout, with about the share `missing` of its elements masked.
    fn new(seed: u64, missing: f64) -> Self {
        let mut random = SmallRng::seed_from_u64(seed);
        let rank = random.random_range(1..=4);
        let mut lengths = |most: u64| (0..rank).map(|_| random.random_range(1..=most)).collect::<Vec<_>>();
        let (shape, chunks, per_shard) = (lengths(if rank < 3 { 21 } else { 7 }), lengths(4), lengths(3));
        let dimensions =
            (0..rank).map(|axis| Dimension { name: format!("d{axis}"), unlimited: true }).collect();
        let mut array = Array::new("v".into(), shape, dimensions, DataType::Number(Scalar::I16));
        array.mask = Some(MISSING.to_le_bytes().into());
        let value = |_| if random.random_bool(missing) { MISSING } else { random.random_range(-99..99) };
        let values = (0..volume(&array.shape)).map(value).collect();
        let cube = Cube(
            Dataset { groups: vec![Group::default()], arrays: vec![array], ..Dataset::default() },
            values,
        );

        let mut options = ConvertOptions::default();
        options.layout.chunks.push(ShapeSpec::exact("v", &chunks));
        options.layout.codec =
            ["none", "zstd", "gzip", "blosc-lz4"].choose(&mut random).unwrap().parse().unwrap();
        let shards: Vec<_> = chunks.iter().zip(per_shard).map(|(chunk, count)| chunk * count).collect();
        match random.random_range(0..4) {
            0 => options.layout.format = ZarrFormat::V2,
            1 => {}
            _ => options.layout.shards.push(ShapeSpec::exact("v", &shards)),
        }
        let memory = Arc::new(MemoryStore::default());
        convert_to(Arc::new(cube.clone()), &Destination::store(memory.clone()), &options, &()).unwrap();
        let (layout, store) =
            (options.layout.resolve(&cube.0).unwrap().remove(0), Arc::new(Metered::new(memory)));
        let client = Client::open(store.clone(), cube.array(), &layout).unwrap();
        store.take();
        Self { cube, layout, store, client, random }
    }

    fn any_region(&mut self) -> Region {
        Region::from_ranges(self.cube.array().shape.iter().map(|&length| {
            let start = self.random.random_range(0..length);
            if self.random.random() { 0..length } else { start..self.random.random_range(start..length) + 1 }
        }))
    }

    fn counter(&self) -> Counter<'_> {
        Counter { layout: &self.layout, shape: &self.cube.array().shape, element_bytes: 2 }
    }
}

#[test]
fn the_transport_sees_the_exact_counts() {
    for seed in 0..60 {
        let mut case = Case::new(seed, 0.0);
        for _ in 0..8 {
            let region = case.any_region();
            assert_eq!(
                case.client.elements(&region, 2, &()).unwrap(),
                case.cube.bytes(&region),
                "seed {seed}"
            );
            let (traffic, count) = (case.store.take(), case.counter().read(&region));
            assert_eq!(
                (traffic.indexes.requests, traffic.indexes.bytes, traffic.gets.requests),
                (count.index_requests, count.index_bytes, count.chunk_requests),
                "seed {seed}, {region}"
            );
            if case.layout.codec == Codec::None {
                assert_eq!(traffic.gets.bytes, count.decoded_bytes, "seed {seed}, {region}");
            }
        }
    }
}

#[test]
fn reductions_equal_plain_arithmetic_also_where_chunks_are_absent() {
    for seed in 0..60 {
        let mut case = Case::new(seed, if seed % 2 == 0 { 0.1 } else { 0.9 });
        let region = case.any_region();
        let mean: Vec<_> =
            (0..region.shape.len()).filter(|&axis| axis as u64 == seed % 4 || case.random.random()).collect();
        let (query, array) =
            (Query { region: region.clone(), mean: mean.clone(), spread: true }, case.cube.array());
        let got = answer(&case.client, array, &query, &()).unwrap();
        let whole = case.cube.whole();
        assert_eq!(
            got.fingerprint(array, &query),
            Fingerprint::of(&region, &whole, &case.cube.bytes(&whole), &array.shape)
        );
        assert!(case.store.take().fetched().requests <= case.counter().read(&region).requests());

        let Answer::Means(got, _) = got else { continue };
        let mut kept = region.clone();
        mean.iter().for_each(|&axis| kept.shape[axis] = 1);
        for (cell, start) in kept.indices().enumerate() {
            let shape = (0..start.len())
                .map(|axis| if mean.contains(&axis) { region.shape[axis] } else { 1 })
                .collect();
            let values: Vec<f64> = Region { start, shape }
                .indices()
                .map(|it| case.cube.at(&it))
                .filter(|&it| it != MISSING)
                .map(f64::from)
                .collect();
            let mean = values.iter().sum::<f64>() / values.len() as f64;
            let spread =
                (values.iter().map(|it| (it - mean).powi(2)).sum::<f64>() / values.len() as f64).sqrt();
            for (got, wanted) in [(got.mean[cell], mean), (got.spread[cell], spread)] {
                assert!(
                    (got - wanted).abs() < 1e-6 || (got.is_nan() && values.is_empty()),
                    "seed {seed}: {got}, not {wanted}"
                );
            }
        }
    }
}

#[test]
fn edits_put_the_counted_objects_and_zarrs_reads_them_back() {
    for seed in 0..60 {
        let mut case = Case::new(seed, if seed % 2 == 0 { 0.0 } else { 0.9 });
        let (region, whole) = (case.any_region(), case.cube.whole());
        region.indices().for_each(|index| case.cube.1[whole.position_of(&index) as usize] ^= 0x1111);
        let edit = Edit { regions: vec![region.clone()], shape: whole.shape.clone() };
        case.client.edit(&edit, &[case.cube.bytes(&region)]).unwrap();
        let (traffic, count) = (case.store.take(), case.counter().write(&edit.regions));
        assert_eq!(
            (traffic.puts.requests, traffic.gets.requests),
            (count.objects, count.objects_fetched),
            "seed {seed}"
        );
        let zarr = &case.client.zarr;
        assert_eq!(
            zarr.retrieve_array_subset::<Vec<i16>>(&zarr.subset_all()).unwrap(),
            case.cube.1,
            "seed {seed}"
        );
    }
}

#[test]
fn a_store_with_one_wrong_value_fails_the_trial() {
    for (seed, mean) in [(1, vec![]), (2, vec![0]), (3, vec![0])] {
        let case = Case::new(seed, 0.0);
        let (whole, store) = (case.cube.whole(), case.store.clone() as Arc<dyn Store>);
        let expected = vec![Fingerprint::of(&whole, &whole, &case.cube.bytes(&whole), &whole.shape)];
        let operations = Operations::Reads(vec![Query { region: whole.clone(), mean, spread: false }]);
        let suite = Suite {
            subject: &Subject {
                share: 1.0,
                source: Arc::new(case.cube.clone()),
                index: 0,
                roles: Vec::new(),
            },
            tasks: &[Task {
                placed: Placed { name: "all".into(), description: String::new(), operations },
                expected,
            }],
            with_opening: false,
            native: Some(&ClientSpec::default()),
            protocol: &Protocol { repeats: Some(1), ..Protocol::default() },
            storages: &[Storage::named("disk").unwrap()],
            caches: &[Cache::Warm],
            threads: 2,
            observer: &(),
        };
        let target = Target { store: &store, folder: None, layout: &case.layout, references: None };
        assert_eq!(suite.run_store(&target, &mut []).unwrap().reads.len(), 1);

        let last = Region::from_ranges(whole.shape.iter().map(|&length| length - 1..length));
        let wrong = (case.cube.at(&last.start) ^ 1).to_le_bytes().into();
        case.client.edit(&Edit { regions: vec![last], shape: whole.shape.clone() }, &[wrong]).unwrap();
        let error = suite.run_store(&target, &mut []).unwrap_err().to_string();
        assert!(error.contains("all read other values"), "{error}");
    }
}
