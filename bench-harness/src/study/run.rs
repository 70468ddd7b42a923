//! Runs a study: checks all of it, then measures one contestant after another.

use serde_json::{Value, json};
use zarrsmith_converter::internals::{ConvertOptions, Layout, LayoutOptions, Resources, convert_to, cores};
use zarrsmith_converter::{ConvertReport, Error, Result};

use super::contestant::Contestant;
use super::entry::Entry;
use super::journal::Journal;
use super::sampled::Sampled;
use super::workspace::Workspace;
use super::{Environment, Study};
use crate::answer::{fingerprint, go_on};
use crate::hardware;
use crate::measure::{PeakMeter, Suite, Task, page_cache};
use crate::results::{self, Cache, Footprint, Hardware, Results, Trial};
use crate::source_reader::SourceReader;
use crate::storage::Storage;
use crate::subject::Subject;
use crate::workload::{Operations, Placed, Query};

/// What the rows of a real object store are called.
const BUCKET: &str = "bucket";

/// What a study found.
pub struct Outcome {
    /// The caller fills in the command line.
    pub results: Results,
    /// Trials that an earlier run had measured.
    pub resumed: usize,
}

struct Run<'a> {
    study: &'a Study,
    environment: &'a Environment<'a>,
    resources: Resources,
    storages: Vec<Storage>,
    caches: Vec<Cache>,
    workspace: Workspace,
    hardware: Hardware,
}

impl Study {
    /// Measures whatever an earlier run into the same folder has not.
    pub fn run(&self, environment: &Environment<'_>) -> Result<Outcome> {
        let run = Run::new(self, environment)?;
        let mut entries = Vec::<Entry>::new();
        for dataset in &self.datasets {
            let entry = Entry::new(dataset, environment.open, &self.protocol, run.resources.budget())?;
            let name = &entry.described.name;
            if entries.iter().any(|other| other.described.name == *name) {
                return Err(dataset.blame(Error::Usage(format!(
                    "two datasets are called {name:?}. Give each its own name."
                ))));
            }
            if dataset.spec.with_source && run.storages.iter().all(|storage| storage.name != Storage::DISK) {
                return Err(dataset.blame(Error::Usage(
                    "the source competes on the local disk only. Add the storage disk.".into(),
                )));
            }
            entries.push(entry);
        }
        let mut journal = Journal::open(&environment.out, environment.overwrite)?;
        run.workspace.clear()?;
        entries.iter().try_for_each(|entry| run.check(entry, &journal))?;
        run.measure(&entries, &mut journal)
    }
}

impl<'a> Run<'a> {
    fn new(study: &'a Study, environment: &'a Environment<'a>) -> Result<Self> {
        let workspace = Workspace::new(environment, study.disk_budget)?;
        let caches: Vec<_> =
            [Cache::Warm, Cache::Cold].into_iter().filter(|it| study.caches.contains(it)).collect();
        if caches.contains(&Cache::Cold) && !workspace.folder.as_deref().is_some_and(page_cache::can_evict) {
            return Err(Error::Usage("a cold cache needs Linux, and stores on a disk. Name one with --stores, or pass --cache warm.".into()));
        }
        let mut storages = Vec::new();
        for storage in &study.storages {
            if !storages.contains(storage) {
                storages.push(storage.clone());
            }
        }
        let mut hardware = hardware::describe(workspace.folder.as_deref().unwrap_or(&environment.out));
        if workspace.folder.is_none() {
            if storages.iter().any(|storage| storage.model.is_some()) {
                return Err(Error::Usage("a model needs stores on this machine. Leave out --stores, or pass --storage disk to time the bucket itself.".into()));
            }
            (storages, hardware.disk) =
                (vec![Storage { name: BUCKET.into(), model: None }], "an object store".into());
        }
        let resources = Resources {
            memory: environment.resources.memory.or(study.memory),
            ..environment.resources.clone()
        };
        Ok(Self { study, environment, resources, storages, caches, workspace, hardware })
    }

    fn threads(&self) -> usize {
        self.resources.threads.unwrap_or_else(cores)
    }

    /// Refuses a layout that does not fit the memory or the disk.
    fn check(&self, entry: &Entry, journal: &Journal) -> Result<()> {
        let (sampled, free) = (Sampled::new(&entry.subject)?, self.workspace.free_space());
        for contestant in
            entry.contestants.iter().filter(|it| journal.recall::<Trial>(&self.causes(entry, it)).is_none())
        {
            let Some(written) = &contestant.store else { continue };
            let (layout, options) = &written.spec;
            let plan = self
                .convert(entry, options, &contestant.described, true)
                .map_err(|error| written.blame(error))?;
            let scratch = if self.resources.scratch.is_none() { plan.scratch_bytes } else { 0 };
            self.workspace.require_room(
                &contestant.described.label,
                sampled.stored_bytes(layout)?.saturating_add(scratch),
                free,
            )?;
            go_on(self.environment.observer)?;
        }
        Ok(())
    }

    fn measure(&self, entries: &[Entry], journal: &mut Journal) -> Result<Outcome> {
        let total: usize = entries.iter().map(|entry| entry.contestants.len()).sum();
        let (mut datasets, mut done, mut measured) = (Vec::new(), 0, 0);
        let gaps: Vec<_> = entries.iter().filter_map(|entry| self.cold_source_gap(entry)).collect();
        gaps.iter().for_each(|gap| (self.environment.announce)(gap));
        for entry in entries {
            let mut dataset = entry.described.clone();
            for contestant in &entry.contestants {
                done += 1;
                let precision = contestant.described.precision;
                let subject = entry.subject.rounded(precision)?;
                let identity =
                    precision.map_or_else(|| entry.identity.clone(), |it| json!([entry.identity, it]));
                let tasks = entry
                    .workloads
                    .iter()
                    .map(|placed| self.task(&subject, &identity, placed, journal))
                    .collect::<Result<Vec<_>>>()?;
                let suite = Suite {
                    subject: &subject,
                    tasks: &tasks,
                    protocol: &self.study.protocol,
                    storages: &self.storages,
                    caches: &self.caches,
                    threads: self.threads(),
                    observer: self.environment.observer,
                };
                dataset.trials.push(journal.once(&self.causes(entry, contestant), || {
                    measured += 1;
                    (self.environment.announce)(&format!(
                        "[{done}/{total}] {}: {}",
                        dataset.name, contestant.described.label
                    ));
                    self.trial(entry, contestant, &suite)
                })?);
            }
            datasets.push(dataset);
        }
        let describe = |Storage { name, model }: &Storage| results::Storage {
            name: name.clone(),
            description: model
                .as_ref()
                .map_or_else(|| format!("measured: {}", self.hardware.disk), ToString::to_string),
        };
        let results = Results {
            title: self.study.title.clone(),
            command: String::new(),
            hardware: self.hardware.clone(),
            notes: self.study.notes.iter().cloned().chain([self.method()]).chain(gaps).collect(),
            storages: self.storages.iter().map(describe).collect(),
            datasets,
        };
        Ok(Outcome { results, resumed: total - measured })
    }

    /// Says why the source has no cold rows, if they were asked for and cannot be had.
    fn cold_source_gap(&self, entry: &Entry) -> Option<String> {
        let is_wanted =
            self.caches.contains(&Cache::Cold) && entry.contestants.iter().any(|it| it.store.is_none());
        (is_wanted && page_cache::source_files(&entry.subject).is_none()).then(|| {
            format!(
                "The source of {} has no cold times: only HDF5 and NetCDF files on a local disk can be dropped from the \
                 page cache. Pass --cache warm to time it.",
                entry.described.name
            )
        })
    }

    /// The source's answers are worked out once, whatever the number of layouts and of runs.
    fn task(
        &self,
        subject: &Subject,
        identity: &Value,
        placed: &Placed,
        journal: &mut Journal,
    ) -> Result<Task> {
        let Operations::Reads(queries) = &placed.operations else {
            return Ok(Task { placed: placed.clone(), expected: Vec::new() });
        };
        let (array, observer) = (subject.array(), self.environment.observer);
        let expected = journal.once(&json!([identity, placed]), || {
            observer
                .start(&format!("reading the source for {}", placed.name), wanted_bytes(subject, queries));
            let reader = SourceReader::parallel(subject)?;
            let of = |query: &Query| {
                let found = fingerprint(&reader, &query.region, &array.shape, observer);
                found.inspect(|_| observer.advance(array.bytes_of(query.region.volume())))
            };
            queries.iter().map(of).collect()
        })?;
        Ok(Task { placed: placed.clone(), expected })
    }

    /// All that a trial's figures depend on.
    fn causes(&self, entry: &Entry, contestant: &Contestant) -> Value {
        let method =
            json!([self.study.protocol, self.storages, self.caches, self.threads(), self.resources.memory]);
        json!([
            env!("CARGO_PKG_VERSION"),
            self.hardware,
            method,
            entry.identity,
            entry.workloads,
            contestant.described
        ])
    }

    fn trial(&self, entry: &Entry, contestant: &Contestant, suite: &Suite<'_>) -> Result<Trial> {
        let (layout, footprint) = (contestant.described.clone(), contestant.footprint.clone());
        let trial = Trial { layout, footprint, ..Trial::default() };
        let Some(written) = &contestant.store else {
            return Ok(Trial {
                reads: suite.run_source(trial.layout.chunk_cache_bytes.unwrap_or(0))?,
                ..trial
            });
        };
        let measured = self.store_trial(entry, &written.spec, suite, trial);
        let cleared = self.workspace.clear();
        measured.and_then(|trial| cleared.map(|()| trial))
    }

    fn store_trial(
        &self,
        entry: &Entry,
        (layout, options): &(Layout, LayoutOptions),
        suite: &Suite<'_>,
        trial: Trial,
    ) -> Result<Trial> {
        let watch = PeakMeter::start();
        let report = self.convert(entry, options, &trial.layout, false)?;
        let array = &report.arrays[entry.subject.index];
        let footprint = Footprint {
            objects: array.objects,
            stored_bytes: array.stored_bytes.unwrap_or_default(),
            conversion_s: Some(report.seconds),
            conversion_peak_memory_bytes: watch.rise(),
            max_abs_error: report.precision.first().map(|it| it.max_abs_error),
            rms_error: report.precision.first().map(|it| it.rms_error),
            ..trial.footprint
        };
        self.workspace.require_room(&trial.layout.label, footprint.stored_bytes, u64::MAX)?;
        let (reads, writes) =
            suite.run_store(self.workspace.store(), self.workspace.folder.as_deref(), layout)?;
        Ok(Trial { layout: trial.layout, footprint, reads, writes })
    }

    fn convert(
        &self,
        entry: &Entry,
        layout: &LayoutOptions,
        described: &results::Layout,
        dry_run: bool,
    ) -> Result<ConvertReport> {
        let (layout, resources) = (layout.clone(), self.resources.clone());
        let options = ConvertOptions {
            layout,
            resources,
            dry_run,
            precision: entry.subject.precision(described.precision),
            skip_unsupported: true,
            ..ConvertOptions::default()
        };
        convert_to(
            entry.subject.source.clone(),
            &self.workspace.destination,
            &options,
            self.environment.observer,
        )
    }

    fn method(&self) -> String {
        let protocol = &self.study.protocol;
        format!(
            "Each workload ran at up to {} positions (seed {}), the same for every layout, on {} threads. After {} round of \
             warm-up, {} queries were timed, or fewer once the workload had taken {} s. Every value that was read was checked \
             against the source. Opening a store is not timed. Conversions include flushing to disk.",
            protocol.positions,
            protocol.seed,
            self.threads(),
            protocol.warm_up,
            protocol.repeats,
            protocol.seconds_per_workload
        )
    }
}

fn wanted_bytes(subject: &Subject, queries: &[Query]) -> u64 {
    queries.iter().map(|query| subject.array().bytes_of(query.region.volume())).sum()
}
