//! Chooses chunks, shards and a codec for a mix of workloads.
//!
//! 1. A quick search with usual prices says what kind of chunk to expect, and a sample is read to suit it.
//! 2. Codecs are measured on the sample. One is chosen, and its speeds become the prices.
//! 3. A thorough search gives the finalists.
//! 4. Each is written and queried on the sample. The ratio of its measured to its estimated time then
//!    corrects its estimate for the whole variable.

mod advice;
mod candidates;
mod estimate;
mod measure;
mod mix;
mod sample;
#[cfg(test)]
mod tests;

use std::path::PathBuf;

pub use advice::{Advice, CodecName, CodecTrial, Contender, Outcome, Share};
use candidates::{Space, with_penalty};
use estimate::Estimator;
use measure::Finding;
pub use mix::Mix;
use mix::Task;
use sample::Sample;
use zarrsmith_converter::internals::{Array, Layout, LayoutOptions, most_sensible_objects, volume};
use zarrsmith_converter::{Codec, Error, Observer, Result, Shuffle, ZarrFormat};

use crate::storage::StorageModel;
use crate::subject::Subject;

const FINALISTS: usize = 6;
/// A layout that is estimated to be this much slower than the best is not worth measuring.
const HOPELESS: f64 = 2.5;
/// How many workloads of a mix get a layout of their own, for comparison.
const SPECIALISTS: usize = 3;
/// A codec may store this much more than the one that stores least.
const SIZE_ALLOWANCE: f64 = 1.25;
/// Another codec replaces the first only if the mix then takes less than this share of the time.
const WORTH_A_CHANGE: f64 = 0.9;

/// What the user tells the advisor.
#[derive(Clone, Debug, Default)]
pub struct AdviseOptions {
    /// The default weighs time series and maps equally, or takes tiles where there is no time axis.
    pub mix: Option<Mix>,
    /// None is the local disk.
    pub storage: Option<StorageModel>,
    /// The most objects that the variable may have. The default only rules out a great many tiny ones.
    pub max_objects: Option<u64>,
    pub format: ZarrFormat,
    /// The codecs to choose from, the preferred one first. If empty, a usual set is tried.
    pub codecs: Vec<Codec>,
    /// Where the sample's stores are written. None is the temporary folder.
    pub scratch: Option<PathBuf>,
}

/// Advises on the layout of `subject`, for a client with the current thread pool.
pub fn advise(subject: &Subject, options: &AdviseOptions, observer: &dyn Observer) -> Result<Advice> {
    let array = subject.array();
    let about = |error: Error| error.about(&subject.source.location());
    let mix = options.mix.clone().map_or_else(|| Mix::usual(array, &subject.roles), Ok)?;
    // Layouts are judged at other positions than they were found at, so that a lucky alignment does not count.
    let place = |seed, positions| mix.place(array, &subject.roles, seed, positions).map_err(about);
    let (glance, searched, judged) = (place(1, 4)?, place(2, 24)?, place(3, 64)?);
    let scratch = options.scratch.clone().unwrap_or_else(std::env::temp_dir);
    let folder = std::fs::create_dir_all(&scratch)
        .and_then(|()| tempfile::TempDir::with_prefix_in("zarrsmith-advise-", &scratch));
    let folder = folder.map_err(Error::io("write", scratch.display()))?;

    let mut space = Space {
        may_shard: options.format == ZarrFormat::V3,
        most_objects: options.max_objects.unwrap_or_else(|| most_sensible_objects(array)).max(1),
        codec: Codec::default(),
    };
    let mut estimator = Estimator {
        shape: &array.shape,
        element_bytes: array.data_type.size() as u64,
        prices: Estimator::usual_prices(rayon::current_num_threads()),
        compression: 0.5,
        storage: options.storage.as_ref(),
    };
    let expected = space.search(&estimator, &glance, 2).into_iter().next().ok_or_else(|| {
        about(Error::Usage(format!(
            "variable {}: no layout keeps to {} objects. Raise --max-objects{}.",
            array.path,
            space.most_objects,
            if space.may_shard { "" } else { ", or pass --zarr-format 3 for shards" }
        )))
    })?;
    let sample = Sample::take(&*subject.source, subject.index, &expected.chunks, observer)?;

    let codecs = if options.codecs.is_empty() { usual_codecs()? } else { options.codecs.clone() };
    observer.start("measuring codecs", codecs.len() as u64 * sample.array().bytes());
    let mut trials = Vec::new();
    for codec in codecs {
        let (finding, prices) =
            measure::codec(&sample, &estimator, &Layout { codec, ..expected.clone() }, observer)?;
        let estimator = Estimator { prices, compression: finding.compression, ..estimator };
        let stored_bytes = (finding.stored_share * array.bytes() as f64) as u64;
        trials.push((codec, estimator, stored_bytes));
        observer.advance(sample.array().bytes());
    }
    let sizes_and_times: Vec<_> =
        trials.iter().map(|(_, it, stored)| (*stored, it.mean_seconds(&expected, &searched))).collect();
    (space.codec, estimator, _) = trials[best_codec(&sizes_and_times)];

    let auto = LayoutOptions { codec: space.codec, ..LayoutOptions::default() }
        .resolve_one(array, &subject.roles)?;
    let (layouts, reasons): (Vec<_>, Vec<_>) =
        entrants(&space, &estimator, &searched, expected, auto).into_iter().unzip();
    let measured = measure::layouts(&sample, &estimator, &layouts, &judged, folder.path(), observer)?;
    let mut contenders: Vec<_> = (layouts.iter().zip(reasons).zip(&measured))
        .map(|((layout, reason), measured)| {
            (layout, contender(array, layout, reason, &estimator, &judged, measured))
        })
        .collect();
    let rank = |(layout, it): &(&Layout, Contender)| match it.objects <= space.most_objects {
        true => with_penalty(it.latency_ms, layout, &array.shape),
        false => f64::INFINITY,
    };
    contenders.sort_by(|a, b| rank(a).total_cmp(&rank(b)));
    contenders[1..].sort_by(|a, b| a.1.latency_ms.total_cmp(&b.1.latency_ms));

    let Contender { chunks, shards, objects, .. } = contenders[0].1.clone();
    let trial = |(codec, estimator, stored_bytes): (Codec, Estimator<'_>, u64)| CodecTrial {
        codec: codec.into(),
        stored_bytes,
        encode_mb_s: 1e-6 / estimator.prices.encoded_byte,
        decode_mb_s: 1e-6 / estimator.prices.decoded_byte,
    };
    Ok(Advice {
        variable: array.path.clone(),
        dimensions: array.dimension_names(),
        shape: array.shape.clone(),
        dtype: array.data_type.to_string(),
        bytes: array.bytes(),
        zarr_format: options.format,
        modelled: options.storage.is_some(),
        mix: judged
            .into_iter()
            .map(|it| Share { workload: it.name, description: it.description, share: it.share })
            .collect(),
        sample_shape: sample.array().shape.clone(),
        chunks,
        shards,
        codec: space.codec.into(),
        objects,
        layouts: contenders.into_iter().map(|(_, contender)| contender).collect(),
        codecs: trials.into_iter().map(trial).collect(),
    })
}

fn usual_codecs() -> Result<Vec<Codec>> {
    let others = ["blosc-zstd:3", "blosc-lz4:5", "zstd:3", "gzip:4", "none"].map(str::parse);
    [Ok(Codec::default()), Codec::default().with_shuffle(Shuffle::Bit)].into_iter().chain(others).collect()
}

/// Given each codec's stored size and time for the mix: the quickest of those that store little.
fn best_codec(trials: &[(u64, f64)]) -> usize {
    let least = trials.iter().map(|(stored, _)| *stored).min().unwrap_or(0);
    let time = |&number: &usize| trials[number].1 * if number == 0 { WORTH_A_CHANGE } else { 1.0 };
    let small = (0..trials.len()).filter(|&number| trials[number].0 as f64 <= SIZE_ALLOWANCE * least as f64);
    small.min_by(|a, b| time(a).total_cmp(&time(b))).unwrap_or(0)
}

/// The layouts to measure, each with the reason. `known` is a layout that is within the limits.
fn entrants(
    space: &Space,
    estimator: &Estimator<'_>,
    tasks: &[Task],
    known: Layout,
    auto: Layout,
) -> Vec<(Layout, String)> {
    let mut finalists = space.search(estimator, tasks, 5);
    finalists.truncate(FINALISTS);
    finalists.push(Layout { codec: space.codec, ..known });
    let best = estimator.mean_seconds(&finalists[0], tasks);
    finalists.retain(|layout| estimator.mean_seconds(layout, tasks) <= HOPELESS * best);

    let mut heaviest: Vec<_> = tasks.iter().filter(|_| tasks.len() > 1).collect();
    heaviest.sort_by(|a, b| b.share.total_cmp(&a.share));
    let specialists = heaviest.into_iter().take(SPECIALISTS).filter_map(|task| {
        let layout = space.search(estimator, std::slice::from_ref(task), 1).into_iter().next()?;
        Some((layout, format!("for {} alone", task.name)))
    });
    let mut entrants = vec![(auto, "auto".to_owned())];
    for entrant in specialists.chain(finalists.into_iter().map(|layout| (layout, "finalist".into()))) {
        if entrants.iter().all(|(layout, _)| *layout != entrant.0) {
            entrants.push(entrant);
        }
    }
    entrants
}

fn contender(
    array: &Array,
    layout: &Layout,
    reason: String,
    estimator: &Estimator<'_>,
    tasks: &[Task],
    (finding, corrections): &(Finding, Vec<f64>),
) -> Contender {
    let estimator = Estimator { compression: finding.compression, ..*estimator };
    let estimates = || {
        tasks
            .iter()
            .zip(corrections)
            .map(|(task, &correction)| (task, estimator.task(layout, task, correction)))
    };
    let outcomes = estimates().map(|(task, it)| Outcome {
        workload: task.name.clone(),
        latency_ms: 1e3 * it.seconds,
        chunks_touched: it.chunks,
        requests: it.requests,
        amplification: it.amplification,
    });
    Contender {
        chunks: layout.chunks.clone(),
        shards: layout.shards.clone(),
        reason,
        chunk_bytes: array.bytes_of(volume(&layout.chunks)),
        objects: layout.objects(&array.shape),
        stored_bytes: (finding.stored_share * array.bytes() as f64) as u64,
        latency_ms: estimates().map(|(task, it)| 1e3 * task.share * it.seconds).sum(),
        cost_usd: estimator.storage.map(|_| estimates().map(|(task, it)| task.share * it.usd).sum()),
        workloads: outcomes.collect(),
    }
}
