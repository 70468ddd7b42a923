//! Chooses chunks, shards and a codec for a mix of workloads.
//!
//! 1. A quick search with the client's costs says what kind of chunk to expect, and a sample is read to suit it.
//! 2. Codecs are measured on the sample, and one is chosen.
//! 3. A thorough search with that codec's speeds gives the finalists.
//! 4. Each is timed in the client, if that is at hand. The ratio of its measured to its estimated time corrects
//!    its estimate.
//! 5. Of those that are about as quick as the best, the plainest is advised.

mod advice;
mod candidates;
mod choice;
mod estimate;
mod measure;
mod mix;
mod remarks;
mod sample;
mod stand_in;
#[cfg(test)]
mod tests;

use std::path::{Path, PathBuf};

pub use advice::{Advice, CodecName, CodecTrial, Contender, Outcome, Share, TwoStores};
use candidates::Space;
use estimate::{Estimator, Speeds, uses_zarr_python};
pub use mix::Mix;
use mix::Task;
use sample::Sample;
use zarrsmith_converter::internals::{Array, Layout, LayoutOptions, most_sensible_objects, volume};
use zarrsmith_converter::{Codec, Error, Observer, Result, Shuffle, ZarrFormat};

use crate::driver::{Driver, Setup};
use crate::results::ClientName;
use crate::storage::StorageModel;
use crate::subject::Subject;

/// How many workloads of a mix get a layout of their own, for comparison.
const SPECIALISTS: usize = 3;

/// What the user tells the advisor.
#[derive(Clone, Debug)]
pub struct AdviseOptions {
    pub client: ClientName,
    /// The Python to time the client in. The default is the `python3` on the search path.
    pub python: Option<PathBuf>,
    /// Start no Python, and go by the shipped costs.
    pub no_python: bool,
    /// How many operations a month's price is for.
    pub queries_per_month: f64,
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

impl AdviseOptions {
    /// The price of a month in the object store, for `stored_bytes` and operations of `usd` each.
    fn usd_per_month(&self, stored_bytes: u64, usd: f64) -> Option<f64> {
        let model = self.storage.as_ref()?;
        Some(stored_bytes as f64 / 1e9 * model.usd_per_gb_month + self.queries_per_month * usd)
    }
}

/// A layout that is tried, and what has been found of it.
struct Entrant<'a> {
    layout: Layout,
    reason: String,
    /// With the compression of this layout.
    estimator: Estimator<'a>,
    stored_bytes: u64,
    /// For each task, the measured time over the estimated one.
    corrections: Vec<f64>,
}

/// Advises on the layout of `subject`, for a client with as many cores as the current thread pool.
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
        client: options.client,
        gains_from_shards: !uses_zarr_python(options.client),
        cores: rayon::current_num_threads() as u64,
        speeds: Speeds::USUAL,
        compression: 0.5,
        storage: options.storage.as_ref(),
    };
    let expected = space.quickest(&estimator, &glance, 2).ok_or_else(|| {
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
        let (finding, speeds) =
            measure::codec(&sample, &estimator, &Layout { codec, ..expected.clone() }, observer)?;
        let estimator = Estimator { speeds, compression: finding.compression, ..estimator };
        let stored_bytes = (finding.stored_share * array.bytes() as f64) as u64;
        trials.push((codec, estimator, stored_bytes));
        observer.advance(sample.array().bytes());
    }
    let sizes_and_times: Vec<_> =
        trials.iter().map(|(_, it, stored)| (*stored, 1e3 * it.mean_seconds(&expected, &searched))).collect();
    (space.codec, estimator, _) = trials[choice::codec(&sizes_and_times)];

    let mut obstacle = None;
    let mut driver = unless_hindered(start(options, &judged, observer), &mut obstacle)?.flatten();
    let auto = LayoutOptions { codec: space.codec, ..LayoutOptions::default() }
        .resolve_one(array, &subject.roles)?;
    let (layouts, reasons): (Vec<_>, Vec<_>) =
        to_try(&space, &estimator, driver.is_some(), &searched, expected, auto).into_iter().unzip();
    let findings = measure::layouts(&sample, &estimator, &layouts, &judged, folder.path(), observer)?;
    let mut entrants: Vec<_> = (layouts.into_iter().zip(reasons).zip(findings))
        .map(|((layout, reason), (finding, corrections))| Entrant {
            layout,
            reason,
            estimator: Estimator { compression: finding.compression, ..estimator },
            stored_bytes: (finding.stored_share * array.bytes() as f64) as u64,
            corrections,
        })
        .collect();
    let timed =
        driver.as_mut().map(|it| time_in(it, &mut entrants, &sample, &judged, folder.path(), observer));
    let client_version = unless_hindered(timed.transpose(), &mut obstacle)?.flatten();

    let mut layouts: Vec<_> = entrants.into_iter().map(|it| it.figures(array, &judged, options)).collect();
    let is_allowed = |it: &Contender| it.objects <= space.most_objects;
    let advised = choice::plainest(&layouts, &array.shape, is_allowed).unwrap_or(0);
    layouts.swap(0, advised);
    layouts[1..].sort_by(|a, b| a.latency_ms.total_cmp(&b.latency_ms));

    let Contender { chunks, shards, objects, latency_ms, .. } = layouts[0].clone();
    let is_enough = |it: &Contender| is_allowed(it) && choice::is_auto_enough(it.latency_ms, latency_ms);
    let trial = |(codec, estimator, stored_bytes): (Codec, Estimator<'_>, u64)| CodecTrial {
        codec: codec.into(),
        stored_bytes,
        encode_mb_s: 1e-6 / estimator.speeds.encoded_byte,
        decode_mb_s: 1e-6 / estimator.speeds.decoded_byte,
    };
    let advice = Advice {
        variable: array.path.clone(),
        dimensions: array.dimension_names(),
        shape: array.shape.clone(),
        dtype: array.data_type.to_string(),
        bytes: array.bytes(),
        zarr_format: options.format,
        modelled: options.storage.is_some(),
        client: options.client,
        measured: client_version.is_some() || !needs_python(options, &judged),
        client_version,
        obstacle,
        queries_per_month: options.queries_per_month,
        sample_shape: sample.array().shape.clone(),
        auto_is_enough: layouts.iter().any(|it| it.reason == "auto" && is_enough(it)),
        shuts_out: remarks::shut_out(options.format, shards.is_some(), &space.codec.into()),
        two_stores: choice::two_stores(&layouts, &judged, is_allowed, |bytes, usd| {
            options.usd_per_month(bytes, usd)
        }),
        remarks: Vec::new(),
        mix: judged
            .into_iter()
            .map(|it| Share { workload: it.name, description: it.description, share: it.share })
            .collect(),
        chunks,
        shards,
        codec: space.codec.into(),
        objects,
        layouts,
        codecs: trials.into_iter().map(trial).collect(),
    };
    let plain = choice::plainest(&advice.layouts, &array.shape, |it| is_allowed(it) && it.shards.is_none());
    Ok(Advice { remarks: remarks::all(&advice, plain.map(|it| &advice.layouts[it])), ..advice })
}

fn usual_codecs() -> Result<Vec<Codec>> {
    let others = ["blosc-zstd:3", "blosc-lz4:5", "zstd:3", "gzip:4", "none"].map(str::parse);
    [Ok(Codec::default()), Codec::default().with_shuffle(Shuffle::Bit)].into_iter().chain(others).collect()
}

fn needs_python(options: &AdviseOptions, tasks: &[Task]) -> bool {
    options.client != ClientName::Native && !tasks.iter().all(Task::is_edit)
}

/// The client in Python, if it is to be timed.
fn start(options: &AdviseOptions, tasks: &[Task], observer: &dyn Observer) -> Result<Option<Driver>> {
    let setup = Setup {
        client: options.client,
        python: options.python.clone(),
        threads: None,
        network: options.storage.is_some(),
    };
    (needs_python(options, tasks) && !options.no_python).then(|| Driver::start(&setup, observer)).transpose()
}

/// Advice needs no Python, so what goes wrong there is only noted as the `obstacle`.
fn unless_hindered<T>(outcome: Result<T>, obstacle: &mut Option<String>) -> Result<Option<T>> {
    match outcome {
        Err(error) if !matches!(error, Error::Cancelled) => {
            *obstacle = Some(error.to_string());
            Ok(None)
        }
        other => other.map(Some),
    }
}

/// Corrects the reads of the `entrants` by their times in the `driver`'s client, and gives its version.
fn time_in(
    driver: &mut Driver,
    entrants: &mut [Entrant<'_>],
    sample: &Sample,
    tasks: &[Task],
    folder: &Path,
    observer: &dyn Observer,
) -> Result<String> {
    let layouts: Vec<_> = entrants
        .iter()
        .map(|it| (&it.layout, Estimator { gains_from_shards: true, ..it.estimator }))
        .collect();
    let found = stand_in::corrections(driver, sample, &layouts, tasks, folder, observer)?;
    for (entrant, found) in entrants.iter_mut().zip(found) {
        entrant.estimator.gains_from_shards = true;
        entrant.corrections.iter_mut().zip(found).for_each(|(it, found)| *it = found.unwrap_or(*it));
    }
    Ok(driver.version().into())
}

/// The layouts to try, each with the reason. `known` is a layout that is within the limits. Shards may pay in the
/// user's release of a client, so they get the benefit of the doubt where it `is_at_hand` to show that.
fn to_try(
    space: &Space,
    estimator: &Estimator<'_>,
    is_at_hand: bool,
    tasks: &[Task],
    known: Layout,
    auto: Layout,
) -> Vec<(Layout, String)> {
    let hopeful = Estimator { gains_from_shards: estimator.gains_from_shards || is_at_hand, ..*estimator };
    let mut finalists = space.finalists(&hopeful, tasks, 5);
    if finalists.is_empty() {
        finalists.push(Layout { codec: space.codec, ..known });
    }

    let mut heaviest: Vec<_> = tasks.iter().filter(|_| tasks.len() > 1).collect();
    heaviest.sort_by(|a, b| b.share.total_cmp(&a.share));
    let specialists = heaviest.into_iter().take(SPECIALISTS).filter_map(|task| {
        let layout = space.quickest(estimator, std::slice::from_ref(task), 1)?;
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

impl Entrant<'_> {
    fn figures(self, array: &Array, tasks: &[Task], options: &AdviseOptions) -> Contender {
        let Self { layout, reason, estimator, stored_bytes, corrections } = self;
        let outcome = |(task, correction): (&Task, f64)| {
            let estimate = estimator.task(&layout, task, correction);
            Outcome {
                workload: task.name.clone(),
                latency_ms: 1e3 * estimate.seconds,
                chunks_touched: estimate.chunks,
                requests: estimate.requests,
                amplification: estimate.amplification,
                usd: estimate.usd,
            }
        };
        let workloads: Vec<_> = tasks.iter().zip(corrections).map(outcome).collect();
        let mean = |figure: fn(&Outcome) -> f64| {
            tasks.iter().zip(&workloads).map(|(task, it)| task.share * figure(it)).sum::<f64>()
        };
        let (latency_ms, usd) = (mean(|it| it.latency_ms), mean(|it| it.usd));
        Contender {
            reason,
            chunk_bytes: array.bytes_of(volume(&layout.chunks)),
            objects: layout.objects(&array.shape),
            chunks: layout.chunks,
            shards: layout.shards,
            stored_bytes,
            latency_ms,
            cost_usd: estimator.storage.map(|_| usd),
            usd_per_month: options.usd_per_month(stored_bytes, usd),
            workloads,
        }
    }
}
