//! Runs a study: checks all of it, then measures one contestant after another.

use std::time::Instant;

use serde_json::{Value, json};
use zarrsmith_converter::internals::{Resources, cores};
use zarrsmith_converter::{Error, Result};

use super::contestant::Contestant;
use super::entry::Entry;
use super::journal::Journal;
use super::sampled::Sampled;
use super::schedule::Schedule;
use super::trial::{Recorded, Trials};
use super::workspace::Workspace;
use super::{Environment, Study, clients, method};
use crate::answer::{fingerprint, go_on};
use crate::hardware;
use crate::measure::{ClientSpec, Protocol, PythonClient, Suite, Task, page_cache};
use crate::results::{self, Cache, ClientName, ContestantKind, Hardware, Results};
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
    clients: Vec<ClientSpec>,
    /// The versions of those that run in Python, once they have started.
    versions: Vec<String>,
    started: Instant,
}

impl Study {
    /// Measures whatever an earlier run into the same folder has not.
    pub fn run(&self, environment: &Environment<'_>) -> Result<Outcome> {
        let mut run = Run::new(self, environment)?;
        let mut entries = Vec::<Entry>::new();
        for dataset in &self.datasets {
            let entry = Entry::new(dataset, environment.open, self, run.resources.budget())?;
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
            for client in &run.clients {
                clients::require_room(client, &entry, run.resources.budget())
                    .map_err(|it| dataset.blame(it))?;
            }
            entries.push(entry);
        }
        let mut python = clients::start(
            &run.clients,
            environment.python.as_deref(),
            &run.storages,
            &entries,
            environment.observer,
        )?;
        run.versions = python.iter().map(|client| client.driver.version().into()).collect();
        let mut journal = Journal::open(&environment.out, environment.overwrite)?;
        run.workspace.clear()?;
        entries.iter().try_for_each(|entry| run.check(entry, &journal))?;
        run.measure(&entries, &mut python, &mut journal)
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
            if study.clients.iter().any(|client| client.name != ClientName::Native)
                || study.datasets.iter().any(|dataset| dataset.spec.with_references)
            {
                return Err(Error::Usage("only the native client times a real bucket, and only on stores. For other clients and for references, leave out --stores and pass --storage s3.".into()));
            }
            (storages, hardware.disk) =
                (vec![Storage { name: BUCKET.into(), model: None }], "an object store".into());
        }
        let resources = Resources {
            memory: environment.resources.memory.or(study.memory),
            ..environment.resources.clone()
        };
        let threads = |client: &ClientSpec| client.threads.or(resources.threads);
        let clients =
            study.clients.iter().map(|it| ClientSpec { threads: threads(it), ..it.clone() }).collect();
        let (versions, started) = (Vec::new(), Instant::now());
        Ok(Self {
            study,
            environment,
            resources,
            storages,
            caches,
            workspace,
            hardware,
            clients,
            versions,
            started,
        })
    }

    fn trials<'b>(&'b self, entry: &'b Entry) -> Trials<'b> {
        Trials {
            entry,
            workspace: &self.workspace,
            resources: &self.resources,
            observer: self.environment.observer,
        }
    }

    /// The entry's contestants that no earlier run has measured.
    fn pending<'b>(&self, entry: &'b Entry, journal: &Journal) -> Vec<&'b Contestant> {
        entry
            .contestants
            .iter()
            .filter(|it| journal.recall::<Recorded>(&self.causes(entry, it)).is_none())
            .collect()
    }

    /// How many workloads are timed for one contestant, counting each client and each state of the cache.
    fn timings(&self, entry: &Entry, contestant: &Contestant) -> usize {
        let reads = entry.workloads.iter().filter(|it| matches!(it.operations, Operations::Reads(_)));
        if contestant.described.kind == ContestantKind::Source {
            return reads.count() * self.caches.len();
        }
        let opening = entry.with_opening.then_some(results::Workload::OPEN);
        let names = reads.map(|it| it.name.as_str()).chain(opening);
        let of_client = |client: &ClientSpec| {
            let runs = |storage: &Storage| match &storage.model {
                None => self.caches.len(),
                Some(model) => usize::from(model.sleep || client.name != ClientName::Native),
            };
            let runs: usize = self.storages.iter().filter(|it| client.reads_on(it)).map(runs).sum();
            runs.max(1) * names.clone().filter(|name| client.runs(name)).count()
        };
        self.clients.iter().map(of_client).sum()
    }

    fn threads(&self) -> usize {
        self.resources.threads.unwrap_or_else(cores)
    }

    /// Refuses a layout that does not fit the memory or the disk.
    fn check(&self, entry: &Entry, journal: &Journal) -> Result<()> {
        let (sampled, free) = (Sampled::new(&entry.subject)?, self.workspace.free_space());
        for contestant in self.pending(entry, journal) {
            if contestant.described.kind == ContestantKind::References {
                self.trials(entry).try_references()?;
            }
            let Some(written) = &contestant.store else { continue };
            let (layout, options) = &written.spec;
            let plan = self.trials(entry).convert(options, &contestant.described, true);
            let plan = plan.map_err(|error| written.blame(error))?;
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

    fn measure(
        &self,
        entries: &[Entry],
        python: &mut [PythonClient],
        journal: &mut Journal,
    ) -> Result<Outcome> {
        let total: usize = entries.iter().map(|entry| entry.contestants.len()).sum();
        let (mut datasets, mut done, mut measured) = (Vec::new(), 0, 0);
        let mut gaps: Vec<_> = entries.iter().filter_map(|entry| self.cold_source_gap(entry)).collect();
        gaps.iter().for_each(|gap| (self.environment.announce)(gap));
        let protocol = &self.study.protocol;
        let timings = |entry| self.pending(entry, journal).into_iter().map(move |it| self.timings(entry, it));
        let mut schedule =
            Schedule::new(self.started, protocol.total_seconds, entries.iter().flat_map(timings).collect());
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
                let seconds_per_workload = schedule.allowance(protocol.seconds_per_workload);
                let suite = Suite {
                    subject: &subject,
                    tasks: &tasks,
                    with_opening: entry.with_opening,
                    native: self.clients.iter().find(|client| client.name == ClientName::Native),
                    protocol: &Protocol { seconds_per_workload, ..*protocol },
                    storages: &self.storages,
                    caches: &self.caches,
                    threads: self.threads(),
                    observer: self.environment.observer,
                };
                let heading = format!("{}: {}", dataset.name, contestant.described.label);
                let recorded = journal.once(&self.causes(entry, contestant), || {
                    measured += 1;
                    (self.environment.announce)(&format!("[{done}/{total}] {heading}"));
                    let recorded = self.trials(entry).run(contestant, &suite, python)?;
                    recorded.gaps.iter().for_each(|gap| (self.environment.announce)(gap));
                    schedule.finish_trial(recorded.trial.footprint.conversion_s);
                    Ok(recorded)
                })?;
                gaps.extend(recorded.gaps.iter().map(|gap| format!("{heading}: {gap}")));
                dataset.trials.push(recorded.trial);
            }
            datasets.push(dataset);
        }
        let describe = |Storage { name, model }: &Storage| results::Storage {
            name: name.clone(),
            description: model
                .as_ref()
                .map_or_else(|| format!("measured: {}", self.hardware.disk), ToString::to_string),
        };
        let mut notes = self.study.notes.clone();
        notes.extend([method::clients(python), method::sampling(protocol, self.threads())]);
        for storage in &self.storages {
            notes.extend(method::network(storage, &datasets)?);
        }
        let results = Results {
            title: self.study.title.clone(),
            command: String::new(),
            hardware: self.hardware.clone(),
            notes: [notes, gaps].concat(),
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
            self.clients,
            self.versions,
            entry.identity,
            entry.workloads,
            entry.with_opening,
            contestant.described
        ])
    }
}

fn wanted_bytes(subject: &Subject, queries: &[Query]) -> u64 {
    queries.iter().map(|query| subject.array().bytes_of(query.region.volume())).sum()
}
