//! The search, the estimates and the choices, apart from any clock.

use zarrsmith_converter::internals::{DataType, Dimension, Region, Role, Scalar};

use super::*;

const SHAPE: [u64; 3] = [120, 721, 1440];

fn tasks(mix: &str) -> Vec<Task> {
    let dimensions = ["time", "lat", "lon"].map(|name| Dimension { name: name.into(), unlimited: false });
    let array = Array::new("v".into(), SHAPE.into(), dimensions.into(), DataType::Number(Scalar::F32));
    mix.parse::<Mix>().unwrap().place(&array, &[Role::Time, Role::Y, Role::X].map(Some), 1, 4).unwrap()
}

fn estimator(client: ClientName, storage: Option<&StorageModel>) -> Estimator<'_> {
    Estimator {
        shape: &SHAPE,
        element_bytes: 4,
        client,
        gains_from_shards: !uses_zarr_python(client),
        cores: 2,
        speeds: Speeds::USUAL,
        compression: 0.5,
        storage,
    }
}

fn best_for(estimator: &Estimator<'_>, mix: &str, may_shard: bool, most_objects: u64) -> Layout {
    Space { may_shard, most_objects, codec: Codec::None }.quickest(estimator, &tasks(mix), 2).unwrap()
}

fn best(mix: &str, storage: Option<&StorageModel>, may_shard: bool, most_objects: u64) -> Layout {
    best_for(&estimator(ClientName::Native, storage), mix, may_shard, most_objects)
}

/// A layout whose workloads take so many milliseconds, in equal shares.
fn contender(chunks: [u64; 3], has_shards: bool, ms: &[f64]) -> Contender {
    let layout = Layout::regular(chunks.into(), has_shards.then(|| SHAPE.into()), Codec::None);
    let outcome = |&latency_ms: &f64| Outcome {
        workload: String::new(),
        latency_ms,
        chunks_touched: 1.0,
        requests: 1.0,
        amplification: 1.0,
        usd: 1.0,
    };
    Contender {
        reason: String::new(),
        chunk_bytes: 4 * volume(&chunks),
        objects: layout.objects(&SHAPE),
        chunks: layout.chunks,
        shards: layout.shards,
        stored_bytes: 100,
        latency_ms: ms.iter().sum::<f64>() / ms.len() as f64,
        cost_usd: None,
        usd_per_month: None,
        workloads: ms.iter().map(outcome).collect(),
    }
}

#[test]
fn a_client_that_spends_more_on_a_chunk_gets_larger_ones_and_no_shards_on_trust() {
    let found = [ClientName::Native, ClientName::Xarray, ClientName::Dask]
        .map(|client| best_for(&estimator(client, None), "timeseries,map", true, 10_000));
    let [native, xarray, dask] = found.each_ref().map(|it| 4 * volume(&it.chunks));
    assert!(3 * native < xarray && xarray < dask && (200_000..3_000_000).contains(&xarray), "{found:?}");
    assert!(found[1].shards.is_none() && found[2].shards.is_none(), "{found:?}");
}

#[test]
fn zarr_python_waits_in_waves_and_joins_the_ranges_of_a_shard_only_in_recent_releases() {
    let slow = StorageModel { first_byte_ms: 10_000.0, ..StorageModel::default() };
    let waits_and_requests = |client, gains_from_shards, shards: Option<[u64; 3]>| {
        let layout = Layout::regular(vec![6, 103, 120], shards.map(Vec::from), Codec::None);
        let estimator = Estimator { gains_from_shards, ..estimator(client, Some(&slow)) };
        let estimate = estimator.task(&layout, &tasks("timeseries")[0], 1.0);
        [estimate.seconds / 10.0, estimate.requests].map(|it| it.round() as u64)
    };
    let (column, narrow, wide) = (Some([120, 103, 120]), Some([120, 103, 240]), Some([120, 721, 1440]));
    assert_eq!(waits_and_requests(ClientName::Xarray, false, None), [2, 20]);
    assert_eq!(waits_and_requests(ClientName::Dask, false, None), [10, 20]);
    assert_eq!(waits_and_requests(ClientName::Xarray, false, wide), [21, 21]);
    assert_eq!(waits_and_requests(ClientName::Dask, false, wide), [20, 40]);
    assert_eq!(waits_and_requests(ClientName::Dask, true, wide), [3, 21]);
    assert_eq!(waits_and_requests(ClientName::Xarray, true, narrow), [2, 2]);
    assert_eq!(waits_and_requests(ClientName::Xarray, true, column), [1, 1]);
}

#[test]
fn the_plainest_of_the_tied_layouts_wins() {
    let winner = |ms: [f64; 4], cap: u64| {
        let layouts = [
            contender([10, 103, 120], true, &ms[..1]),
            contender([10, 103, 120], false, &ms[1..2]),
            contender([20, 128, 256], false, &ms[2..3]),
            contender([20, 121, 240], false, &ms[3..]),
        ];
        choice::plainest(&layouts, &SHAPE, |it| it.objects <= cap)
    };
    assert_eq!(winner([100.0, 111.0, 120.0, 120.0], 9999), Some(0));
    assert_eq!(winner([100.0, 109.0, 111.0, 120.0], 9999), Some(1));
    assert_eq!(winner([100.0, 101.0, 108.0, 120.0], 9999), Some(2));
    assert_eq!(winner([0.1, 0.2, 0.5, 1.0], 9999), Some(3));
    assert_eq!(winner([100.0, 1.0, 1.0, 1.0], 5), Some(0));
}

#[test]
fn two_stores_must_be_far_quicker_and_both_take_every_edit() {
    let advise = |mix, ms: [&[f64]; 3]| {
        let layouts = ms.map(|ms| contender([1, 1, 1], false, ms));
        let found =
            choice::two_stores(&layouts, &tasks(mix), |_| true, |bytes, usd| Some(bytes as f64 + usd));
        found.map(|it| (it.layouts, it.latency_ms, it.usd_per_month))
    };
    let reads = "timeseries,map";
    assert_eq!(
        advise(reads, [&[40.0, 40.0], &[2.0, 900.0], &[900.0, 4.0]]),
        Some(([1, 2], 3.0, Some(201.0)))
    );
    assert_eq!(advise(reads, [&[40.0, 40.0], &[20.0, 900.0], &[900.0, 20.0]]), None);
    assert_eq!(advise(reads, [&[4.0, 4.0], &[0.2, 90.0], &[90.0, 0.4]]), None);
    let with_edits: [&[f64]; 3] = [&[40.0, 40.0, 40.0], &[2.0, 900.0, 500.0], &[900.0, 4.0, 1.0]];
    assert_eq!(advise("timeseries,map,append", with_edits), None);
}

#[test]
fn chunks_follow_the_weights_and_the_storage() {
    let steps = |mix| best(mix, None, false, 10_000).chunks[0];
    assert_eq!((steps("map"), steps("timeseries")), (1, 120));
    assert!(steps("timeseries=100,map=1") > 3 * steps("timeseries=1,map=1"));
    assert!(steps("timeseries=100,append=100") < steps("timeseries=100,append=1"));
    let size = |storage| volume(&best("timeseries,map", storage, false, 10_000).chunks);
    assert!(size(Some(&StorageModel::default())) > 4 * size(None));
}

#[test]
fn a_cap_is_kept_with_shards_or_else_with_larger_chunks() {
    for cap in [1, 7, 50] {
        let (sharded, plain) = (best("timeseries", None, true, cap), best("timeseries", None, false, cap));
        assert!(sharded.objects(&SHAPE) <= cap && plain.objects(&SHAPE) <= cap, "{sharded:?} {plain:?}");
        assert!(
            plain.shards.is_none() && 20 * volume(&sharded.chunks) < volume(&plain.chunks),
            "{sharded:?} {plain:?}"
        );
    }
    let steps = |mix| best(mix, None, true, 1000).object_shape()[0];
    assert!(steps("timeseries,edit_step") < steps("timeseries"));
}

#[test]
fn no_layout_of_a_coarse_lattice_beats_the_search() {
    let (s3, mix) = (StorageModel::default(), "timeseries=3,map=1,region=1");
    for (client, storage) in
        [(ClientName::Native, None), (ClientName::Dask, None), (ClientName::Xarray, Some(&s3))]
    {
        let (estimator, tasks) = (estimator(client, storage), tasks(mix));
        let found = estimator.mean_seconds(&best_for(&estimator, mix, true, u64::MAX), &tasks);
        for halvings in Region::whole(&[7, 8, 8]).indices() {
            let chunks =
                SHAPE.iter().zip(halvings).map(|(length, times)| length.div_ceil(1 << times)).collect();
            let layout = Layout::regular(chunks, None, Codec::None);
            assert!(found <= 1.03 * estimator.mean_seconds(&layout, &tasks), "{layout:?}");
        }
    }
}

#[test]
fn a_codec_must_be_small_and_clearly_quicker_to_replace_the_first() {
    assert_eq!(choice::codec(&[(100, 100.0), (100, 95.0), (300, 10.0)]), 0);
    assert_eq!(choice::codec(&[(100, 100.0), (120, 80.0), (300, 10.0)]), 1);
    assert_eq!(choice::codec(&[(100, 1.0), (100, 0.5)]), 0);
    assert_eq!(choice::codec(&[(100, 100.0), (50, 200.0)]), 0);
    assert_eq!(choice::codec(&[(100 << 20, 100.0), (50 << 20, 200.0)]), 1);
    assert_eq!(choice::codec(&[(0, 1.0), (0, 1.0)]), 0);
}
