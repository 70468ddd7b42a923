use std::collections::HashMap;

use rand::prelude::*;

use super::*;
use crate::layout::Cuts;
use crate::model::{DataType, Scalar, volume};
use crate::plan::ReadPath;

fn array(shape: &[u64], element_size: usize) -> Array {
    let data_type =
        if element_size == 4 { DataType::Number(Scalar::F32) } else { DataType::FixedBytes(element_size) };
    Array::new("v".into(), shape.to_vec(), Vec::new(), data_type)
}

fn plan(array: &Array, cells: [&[u64]; 3], mebibytes: u64, scratch_bytes: u64) -> Result<Plan> {
    plan_grids(array, &cells.map(Grid::regular), mebibytes, scratch_bytes)
}

fn plan_grids(array: &Array, grids: &[Grid; 3], mebibytes: u64, scratch_bytes: u64) -> Result<Plan> {
    Plan::new(&[demand(array, grids)], &limits(mebibytes, scratch_bytes), "file")
}

fn demand<'a>(array: &'a Array, [source, chunks, objects]: &[Grid; 3]) -> Demand<'a> {
    let access = Access {
        path: ReadPath::Parallel,
        reason: None,
        grid: source.clone(),
        cost: Access::DECODE_COST,
        scratch_bytes: 2 * array.bytes_of(volume(&source.largest_cell())),
        index_bytes: 0,
        cached_chunk_bytes: None,
    };
    Demand {
        worker_bytes: 2 * array.bytes_of(volume(&chunks.largest_cell())),
        ..Demand::new(0, array, access, chunks.clone(), objects.clone())
    }
}

fn limits(mebibytes: u64, scratch_bytes: u64) -> Limits {
    Limits {
        memory: mebibytes * MIB,
        memory_in_use: 10 * MIB,
        memory_required: 0,
        threads: 4,
        chunk_cache: None,
        scratch_bytes,
        scratch_buffer_bytes: 0,
        processes: 1,
    }
}

const MAP: &[u64] = &[1, 721, 1440];

#[test]
fn memory_decides_between_one_pass_and_staging() {
    let passes = |steps: u64, chunks: &[u64], mebibytes| {
        plan(&array(&[steps, 721, 1440], 4), [MAP, chunks, chunks], mebibytes, u64::MAX).unwrap().stages.len()
    };
    assert_eq!(passes(576, &[576, 10, 10], 8192), 1);
    assert_eq!(passes(576, &[24, 100, 100], 512), 1);
    assert_eq!(passes(576, &[576, 10, 10], 512), 2);
    assert!(passes(400_000, &[400_000, 1, 1], 100) > 2);
}

#[test]
fn a_lack_of_scratch_space_is_refused_only_if_reading_again_is_far_slower() {
    let without_scratch =
        |steps| plan(&array(&[steps, 721, 1440], 4), [MAP, &[steps, 4, 4], &[steps, 4, 4]], 512, 0);
    assert_eq!(without_scratch(400).unwrap().stages.len(), 1);
    assert!(
        matches!(without_scratch(20_000), Err(Error::Scratch { needed, .. }) if needed >= 20_000 * 721 * 1440 * 4)
    );
}

#[test]
fn any_plan_fits_covers_the_array_once_and_feeds_shards_in_order() {
    let mut random = SmallRng::seed_from_u64(3);
    let (mut streamed, mut staged) = (0, 0);
    for _ in 0..150 {
        let rank = random.random_range(1..4);
        let mut lengths = |most: u64| (0..rank).map(|_| random.random_range(1..most)).collect::<Vec<_>>();
        let (shape, source, chunks, counts) = (lengths(30), lengths(12), lengths(6), lengths(9));
        let objects: Vec<_> = chunks.iter().zip(counts).map(|(chunk, count)| chunk * count).collect();
        let (array, mut grids) =
            (array(&shape, 100_000), [&source[..], &chunks, &objects].map(Grid::regular));
        if random.random_ratio(1, 3) {
            let axis = random.random_range(0..rank);
            let runs = [(); 30].map(|()| (chunks[axis] * random.random_range(1..9), 1));
            grids[2].0[axis] = Cuts::of_runs(&runs).unwrap();
            if random.random() {
                grids[1] = grids[2].clone();
            }
        }
        let Err(Error::Budget { needed, .. }) = plan_grids(&array, &grids, 1, u64::MAX) else {
            unreachable!()
        };
        let budget = needed.div_ceil(MIB) + random.random_range(0..3) * 20;
        let plan = plan_grids(&array, &grids, budget, u64::MAX).unwrap();
        assert!(plan.memory_bytes <= budget * MIB);

        let (whole, chunk_grid, object_grid) = (Region::whole(&shape), &grids[1], &grids[2]);
        let last_stages = || plan.stages.iter().filter(|stage| stage.passes[0].to.is_none());
        let tasks = last_stages().flat_map(|stage| {
            stage.passes[0].share.clone().map(move |number| (stage, stage.passes[0].task(number)))
        });
        let mut arrivals = HashMap::<_, Vec<_>>::new();
        for (number, (stage, task)) in tasks.enumerate() {
            for block in stage.passes[0].blocks.split(&task) {
                assert!(array.bytes_of(block.volume()) <= stage.needs.block_bytes);
                for chunk in chunk_grid.split(&block) {
                    arrivals.entry(object_grid.cells(&chunk).start).or_default().push((number, chunk));
                }
            }
        }
        for object in object_grid.split(&whole) {
            let arrived = &arrivals[&object_grid.cells(&object).start];
            assert_eq!(
                *arrived,
                chunk_grid.split(&object).map(|chunk| (arrived[0].0, chunk)).collect::<Vec<_>>()
            );
        }
        let pass = &last_stages().next().unwrap().passes[0];
        (streamed, staged) =
            (streamed + u32::from(pass.tasks != pass.blocks), staged + u32::from(pass.from.is_some()));
    }
    assert!(streamed > 10 && staged > 3, "{streamed} streamed and {staged} staged");
}

#[test]
fn parts_hold_each_task_once_and_equal_work() {
    let chunks = [576, 10, 10];
    let (large, grids) = (array(&[5000, 721, 1440], 4), [MAP, &chunks, &chunks].map(Grid::regular));
    let shared = Limits { processes: 2, ..limits(200, u64::MAX) };
    let mut whole = Plan::new(&[demand(&large, &grids)], &shared, "file").unwrap();
    let small = plan(&array(&[900, 721, 1440], 4), [MAP, MAP, MAP], 200, u64::MAX).unwrap().stages.remove(0);
    let small_pass = Pass { array: 1, ..small.passes[0].clone() };
    whole.stages.push(Stage { passes: vec![small_pass], waits: false, ..small });
    assert_eq!(whole.rounds().map(<[Stage]>::len).collect::<Vec<_>>(), [1, 2]);
    for (round, count) in whole.rounds().flat_map(|round| [1, 2, 7, 3000].map(|count| (round, count))) {
        let parts: Vec<_> = (1..=count).map(|it| whole.part(round, Part::new(it, count).unwrap())).collect();
        for pass in round.iter().flat_map(|stage| &stage.passes) {
            let own = parts.iter().flat_map(Plan::passes).filter(|it| it.array == pass.array);
            let mut tasks: Vec<_> = own.flat_map(|it| it.share.clone()).collect();
            tasks.sort_unstable();
            assert_eq!(tasks, pass.share.clone().collect::<Vec<_>>());
        }
        let work = |part: &Plan| -> f64 {
            part.passes().map(|it| it.work * it.share_bytes() as f64 / it.bytes as f64).sum()
        };
        let mean = parts.iter().map(work).sum::<f64>() / count as f64;
        assert!(count > 7 || parts.iter().all(|part| (work(part) / mean - 1.0).abs() < 0.1));
    }
}

#[test]
fn the_advised_budget_has_a_giant_source_chunk_decoded_once() {
    let (array, cells) = (array(&[8000, 8000], 4), [&[8000, 8000][..], &[500, 500], &[500, 500]]);
    let Err(Error::Budget { needed, .. }) = plan(&array, cells, 1, u64::MAX) else { unreachable!() };
    let plan = plan(&array, cells, needed.div_ceil(MIB), u64::MAX).unwrap();
    let first = plan.passes().next().unwrap();
    assert!(first.blocks.cells(&first.region).volume() <= 2, "{first:?}");
    assert!(needed < 4 * array.bytes());
}

#[test]
fn an_array_is_staged_slab_by_slab() {
    let (array, chunks) = (array(&[2400, 721, 1440], 4), [240, 10, 10]);
    let plan = plan(&array, [MAP, &chunks, &chunks], 128, array.bytes() / 5).unwrap();
    assert_eq!((plan.stages.len(), plan.scratch_bytes()), (20, array.bytes() / 10));
}

#[test]
fn the_variables_of_a_series_take_turns() {
    let (array, grids) = (array(&[2000, 180, 360], 4), [&[1, 180, 360][..], &[100, 45, 90], &[100, 45, 90]]);
    let turns = |shares_files| {
        let demand = |index| Demand { index, shares_files, ..demand(&array, &grids.map(Grid::regular)) };
        let plan = Plan::new(&[0, 1, 2].map(demand), &limits(2048, 0), "file").unwrap();
        plan.passes().map(|it| it.is_interleaved).collect::<Vec<_>>()
    };
    assert_eq!((turns(true), turns(false)), (vec![false, true, true], vec![false; 3]));
}
