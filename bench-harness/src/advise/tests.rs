//! The search and the choice of a codec, apart from any clock.

use zarrsmith_converter::internals::{DataType, Dimension, Region, Role, Scalar};

use super::*;

const SHAPE: [u64; 3] = [120, 721, 1440];

fn tasks(mix: &str) -> Vec<Task> {
    let dimensions = ["time", "lat", "lon"].map(|name| Dimension { name: name.into(), unlimited: false });
    let array = Array::new("v".into(), SHAPE.into(), dimensions.into(), DataType::Number(Scalar::F32));
    mix.parse::<Mix>().unwrap().place(&array, &[Role::Time, Role::Y, Role::X].map(Some), 1, 4).unwrap()
}

fn estimator(storage: Option<&StorageModel>) -> Estimator<'_> {
    Estimator {
        shape: &SHAPE,
        element_bytes: 4,
        prices: Estimator::usual_prices(2),
        compression: 0.5,
        storage,
    }
}

fn best(mix: &str, storage: Option<&StorageModel>, may_shard: bool, most_objects: u64) -> Layout {
    Space { may_shard, most_objects, codec: Codec::None }
        .search(&estimator(storage), &tasks(mix), 2)
        .remove(0)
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
    for storage in [None, Some(&s3)] {
        let (estimator, tasks) = (estimator(storage), tasks(mix));
        let found = estimator.mean_seconds(&best(mix, storage, true, u64::MAX), &tasks);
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
    assert_eq!(best_codec(&[(100, 1.0), (100, 0.95), (300, 0.1)]), 0);
    assert_eq!(best_codec(&[(100, 1.0), (120, 0.8), (300, 0.1)]), 1);
    assert_eq!(best_codec(&[(100, 1.0), (50, 2.0)]), 1);
    assert_eq!(best_codec(&[(0, 1.0), (0, 1.0)]), 0);
}
