//! The request for a study.

mod command;

use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use zarrsmith_converter::internals::{Shape, require_not_both, require_within, size, text};
use zarrsmith_converter::{
    AxisNames, Budget, Codec, Context, Error, InputOptions, Provenance, Report, Request, ResourceOptions,
    Result, Selection, Shuffle, ZarrFormat, local_path,
};

use crate::report;
use crate::results::{Cache, ClientName, Results};
use crate::storage::Storage;
use crate::study::{DatasetSpec, Environment, LayoutSpec, Outcome, Study};
use crate::workload::Workload;

/// Measures layouts on a source, or runs a study file, and writes the report.
#[derive(Default, Deserialize)]
#[serde(default)]
pub struct BenchRequest {
    /// A study file, or the files or store to try layouts on.
    pub sources: Vec<String>,
    /// The report's folder.
    pub out: String,
    /// Keep the trials that an earlier run has finished, as is the default.
    pub resume: bool,
    /// Measure everything again.
    pub overwrite: bool,
    /// A folder or URL for the stores, if not [`Self::out`].
    #[serde(deserialize_with = "text::one")]
    pub stores: Option<String>,
    /// The most that a store may take.
    #[serde(deserialize_with = "size")]
    pub disk_budget: Option<u64>,
    /// The table of the published study, to plot ours against.
    #[serde(deserialize_with = "text::one")]
    pub published: Option<PathBuf>,
    /// The Python in which clients run, if not the `python3` on the search path.
    #[serde(deserialize_with = "text::one")]
    pub python: Option<PathBuf>,
    #[serde(flatten)]
    pub contest: ContestOptions,
    #[serde(flatten)]
    pub method: MethodOptions,
    #[serde(flatten)]
    pub input: InputOptions,
    #[serde(flatten)]
    pub resources: ResourceOptions,
    /// This request as arguments of the `zarrsmith` command, which the report shows for readers to repeat it.
    pub arguments: Vec<String>,
    /// [`Self::input`] as flags, for the suggested commands to repeat.
    pub input_flags: Vec<String>,
}

/// What to compare, without a study file. Each layout is tried with each codec, format and precision.
#[derive(Default, Deserialize)]
#[serde(default)]
pub struct ContestOptions {
    /// The variable, if not the largest.
    #[serde(deserialize_with = "text::one")]
    pub var: Option<String>,
    #[serde(deserialize_with = "text::many")]
    pub layout: Vec<LayoutSpec>,
    #[serde(deserialize_with = "text::many")]
    pub workload: Vec<String>,
    #[serde(deserialize_with = "text::list")]
    pub codec: Vec<Codec>,
    #[serde(deserialize_with = "text::one")]
    pub shuffle: Option<Shuffle>,
    #[serde(deserialize_with = "text::list")]
    pub zarr_format: Vec<ZarrFormat>,
    #[serde(deserialize_with = "text::list")]
    pub precision: Vec<Budget>,
    /// Also time the source itself.
    pub with_source: bool,
    /// Also time virtual references to the source.
    pub with_references: bool,
    #[serde(deserialize_with = "text::one")]
    pub axes: Option<AxisNames>,
}

/// How to measure. What is given overrides a study file.
#[derive(Default, Deserialize)]
#[serde(default)]
pub struct MethodOptions {
    /// Whose reads are timed.
    #[serde(deserialize_with = "text::list")]
    pub client: Vec<ClientName>,
    #[serde(deserialize_with = "text::list")]
    pub storage: Vec<String>,
    /// The states of the page cache: `warm` or `cold`.
    #[serde(deserialize_with = "text::list")]
    pub cache: Vec<String>,
    /// Places at which each workload runs.
    #[serde(deserialize_with = "text::one")]
    pub positions: Option<usize>,
    /// The most queries to time for each workload.
    #[serde(deserialize_with = "text::one")]
    pub repeats: Option<usize>,
    /// Stop once the median's confidence interval lies within so many percent of it.
    #[serde(deserialize_with = "text::one")]
    pub interval: Option<f64>,
    /// Queries to time for each workload, however long they take.
    #[serde(deserialize_with = "text::one")]
    pub min_samples: Option<usize>,
    /// The time for the whole study.
    #[serde(deserialize_with = "text::one")]
    pub total_seconds: Option<f64>,
    #[serde(deserialize_with = "text::one")]
    pub seconds_per_workload: Option<f64>,
    /// Decides the positions.
    #[serde(deserialize_with = "text::one")]
    pub seed: Option<u64>,
}

/// The outcome of a [`BenchRequest`].
#[derive(Serialize)]
pub struct BenchReport {
    /// The path of the web page.
    pub report: String,
    /// Trials that an earlier run had measured.
    pub resumed_trials: usize,
    pub noisy_timings: usize,
    #[serde(skip)]
    timings: usize,
    pub results: Results,
}

impl ContestOptions {
    fn is_empty(&self) -> bool {
        let Self {
            var,
            layout,
            workload,
            codec,
            shuffle,
            zarr_format,
            precision,
            with_source,
            with_references,
            axes,
        } = self;
        var.is_none()
            && shuffle.is_none()
            && axes.is_none()
            && !with_source
            && !with_references
            && layout.len() + workload.len() + codec.len() + zarr_format.len() + precision.len() == 0
    }

    fn dataset(&self, sources: &[String], selection: Selection) -> Result<DatasetSpec> {
        fn or<T: Clone>(given: &[T], usual: Vec<T>) -> Vec<T> {
            if given.is_empty() { usual } else { given.to_vec() }
        }
        let mut layouts = Vec::new();
        for spec in or(&self.layout, LayoutSpec::usual()) {
            for codec in or(&self.codec, vec![spec.codec]) {
                let codec = self.shuffle.map_or(Ok(codec), |shuffle| codec.with_shuffle(shuffle))?;
                let formats = or(&self.zarr_format, vec![spec.format]).into_iter();
                // Of the usual layouts, v2 takes those without shards.
                let formats = formats.filter(|&it| {
                    !self.layout.is_empty() || it == ZarrFormat::V3 || spec.shards == Shape::None
                });
                for format in formats {
                    let rounded = |precision| LayoutSpec { codec, format, precision, ..spec.clone() }.into();
                    layouts.extend(or(&self.precision, vec![spec.precision]).into_iter().map(rounded));
                }
            }
        }
        // Commas separate workloads, but also the ranges of one selection.
        let workloads = self
            .workload
            .iter()
            .flat_map(|text| text.split(move |letter| letter == ',' && !text.contains('=')));
        let (opening, workloads): (Vec<_>, Vec<_>) = workloads.partition(|it| DatasetSpec::is_opening(it));
        Ok(DatasetSpec {
            sources: sources.to_vec(),
            variable: self.var.clone(),
            selection,
            axes: self.axes.clone().unwrap_or_default(),
            with_source: self.with_source,
            with_references: self.with_references,
            with_opening: !opening.is_empty(),
            layouts,
            workloads: workloads
                .into_iter()
                .map(|text| {
                    text.parse::<Workload>()
                        .map(Into::into)
                        .map_err(|it| it.of_flag(&format!("--workload {text}")))
                })
                .collect::<Result<_>>()?,
            ..DatasetSpec::default()
        })
    }
}

impl MethodOptions {
    fn apply(&self, study: &mut Study) -> Result<()> {
        require_within("--positions", self.positions, 1..=1000)?;
        require_within("--repeats", self.repeats, 1..=10_000)?;
        require_within("--interval", self.interval, 0.1..=100.0)?;
        require_within("--min-samples", self.min_samples, 1..=10_000)?;
        require_within("--total-seconds", self.total_seconds, 0.0..=1e7)?;
        require_within("--seconds-per-workload", self.seconds_per_workload, 0.0..=86_400.0)?;
        if let Some(name) = self.cache.iter().find(|it| !["warm", "cold"].contains(&it.as_str())) {
            return Err(Error::Usage(format!("--cache: there is no {name:?}. Choose warm or cold.")));
        }
        if !self.storage.is_empty() {
            let storage = |name: &String| Storage::among(&study.models, name);
            study.storages = self.storage.iter().map(storage).collect::<Result<_>>()?;
            // A client that is kept to none of these reads on all of them.
            for client in &mut study.clients {
                client.storages.retain(|name| study.storages.iter().any(|it| it.name == *name));
            }
        }
        if !self.cache.is_empty() {
            study.caches = [Cache::Warm, Cache::Cold]
                .into_iter()
                .filter(|it| self.cache.contains(&it.name().into()))
                .collect();
        }
        if !self.client.is_empty() {
            // A client that the study file names keeps the share of the work that it has there.
            let written = std::mem::take(&mut study.clients);
            for &name in &self.client {
                if study.clients.iter().all(|it| it.name != name) {
                    study
                        .clients
                        .push(written.iter().find(|it| it.name == name).cloned().unwrap_or(name.into()));
                }
            }
        }
        if self.min_samples.is_some() {
            study.clients.iter_mut().for_each(|client| client.min_samples = None);
        }
        let protocol = &mut study.protocol;
        protocol.positions = self.positions.unwrap_or(protocol.positions);
        protocol.repeats = self.repeats.or(protocol.repeats);
        protocol.interval = self.interval.or(protocol.interval);
        protocol.min_samples = self.min_samples.unwrap_or(protocol.min_samples);
        protocol.total_seconds = self.total_seconds.or(protocol.total_seconds);
        protocol.seconds_per_workload = self.seconds_per_workload.unwrap_or(protocol.seconds_per_workload);
        protocol.seed = self.seed.unwrap_or(protocol.seed);
        Ok(())
    }
}

impl BenchRequest {
    fn study(&self) -> Result<Study> {
        let selection = self.input.selection.resolve();
        let is_study =
            |path: &String| Path::new(path).extension().is_some_and(|it| it.eq_ignore_ascii_case("toml"));
        let mut study = match &self.sources[..] {
            [path] if is_study(path) && self.contest.is_empty() && selection == Selection::default() => {
                Study::read(path.as_ref())?
            }
            paths if paths.iter().any(is_study) => {
                return Err(Error::Usage("a study file names its own sources, variables, layouts and workloads. Give it alone, or give a source instead.".into()));
            }
            paths => {
                Study { datasets: vec![self.contest.dataset(paths, selection)?.into()], ..Study::default() }
            }
        };
        if self.input.at.is_some() {
            study.datasets.iter_mut().for_each(|dataset| dataset.spec.at = None);
        }
        study.disk_budget = self.disk_budget.or(study.disk_budget);
        self.method.apply(&mut study).map(|()| study)
    }
}

impl Request for BenchRequest {
    type Report = BenchReport;

    fn run(&self, context: &Context<'_>) -> Result<BenchReport> {
        require_not_both(("--resume", self.resume), ("--overwrite", self.overwrite))?;
        let out = local_path(&self.out).map_err(|it| it.of_flag("--out"))?;
        let (study, resources) = (self.study()?, self.resources.resolve(context)?);
        self.published.as_deref().map(report::check_published).transpose()?;
        let outcome = study.run(&Environment {
            out: out.clone(),
            stores: self.stores.clone(),
            overwrite: self.overwrite,
            python: self.python.clone(),
            resources: resources.clone(),
            remote: self.input.buckets.for_destination(context)?,
            open: &|dataset, selection| {
                let recorded = Provenance { selection, ..Provenance::default() };
                let at = dataset.at.clone().or_else(|| self.input.at.clone());
                InputOptions { at, ..self.input.clone() }.open(
                    &dataset.sources,
                    resources.scratch.as_deref(),
                    recorded,
                    context,
                )
            },
            observer: context.observer,
            announce: context.announce,
        });
        let advice = "The finished layouts are kept. Run the command again, without --overwrite, to go on.";
        let Outcome { mut results, resumed } = outcome.map_err(|error| {
            if matches!(error, Error::Cancelled) { error.advising(advice) } else { error }
        })?;
        results.command = command::line(&self.arguments);
        for (dataset, written) in results.datasets.iter_mut().zip(&study.datasets) {
            for trial in &mut dataset.trials {
                trial.layout.command =
                    command::to_make(&trial.layout, &dataset.variable, written, &self.input_flags);
            }
        }
        let page = report::write(&results, &out, self.published.as_deref())?;

        let trials = results.datasets.iter().flat_map(|dataset| &dataset.trials);
        let is_noisy: Vec<_> = trials
            .flat_map(|it| {
                it.reads.iter().map(|it| it.timing.noisy).chain(it.writes.iter().map(|it| it.timing.noisy))
            })
            .collect();
        Ok(BenchReport {
            report: page.display().to_string(),
            resumed_trials: resumed,
            noisy_timings: is_noisy.iter().filter(|it| **it).count(),
            timings: is_noisy.len(),
            results,
        })
    }
}

impl Report for BenchReport {
    fn notes(&self) -> Vec<String> {
        let Self { noisy_timings, timings, .. } = *self;
        Vec::from_iter((noisy_timings > 0).then(|| {
            format!(
                "{noisy_timings} of {timings} times are noisy or rest on few queries; the report marks them. Close other programs, or raise --seconds-per-workload or --min-samples."
            )
        }))
    }
}
