//! Read workloads through the clients that run in Python.

use serde::Serialize;
use serde_json::json;
use zarrsmith_converter::internals::volume;
use zarrsmith_converter::{Error, Result};

use super::memory::RESOLUTION_BYTES;
use super::protocol::{Sample, timing};
use super::reads::{Reading, Runs};
use super::{Measured, Protocol, Suite, Target, mean};
use crate::answer::{Fingerprint, Reader};
use crate::client::Client;
use crate::driver::{Driver, Opened, Reply};
use crate::results::{Cache, ClientName, Read, Workload};
use crate::storage::Storage;

/// The values that go into a mean reach the driver in pieces of about this many.
const PIECE_ELEMENTS: u64 = 1 << 21;

/// A client of a study, and its share of the work.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct ClientSpec {
    pub name: ClientName,
    /// The storages on which it reads; all if empty.
    pub storages: Vec<String>,
    /// The read workloads that it runs; all if empty.
    pub workloads: Vec<String>,
    /// Dask's threads, if not as many as the study has.
    pub threads: Option<usize>,
    /// Queries to time however long they take, if not as many as for the other clients.
    pub min_samples: Option<usize>,
}

impl ClientSpec {
    pub fn reads_on(&self, storage: &Storage) -> bool {
        self.storages.is_empty() || self.storages.contains(&storage.name)
    }

    pub(super) fn protocol(&self, study: &Protocol) -> Protocol {
        Protocol { min_samples: self.min_samples.unwrap_or(study.min_samples), ..*study }
    }

    pub fn runs(&self, workload: &str) -> bool {
        self.workloads.is_empty() || self.workloads.iter().any(|it| it == workload)
    }
}

impl From<ClientName> for ClientSpec {
    fn from(name: ClientName) -> Self {
        Self { name, ..Self::default() }
    }
}

/// A client in Python that has been started.
pub struct PythonClient {
    pub spec: ClientSpec,
    pub driver: Driver,
}

/// One client with one contestant open on one storage.
struct Session<'a> {
    suite: &'a Suite<'a>,
    target: &'a Target<'a>,
    /// Reads the same contestant, and supplies the values that answers are checked against.
    native: &'a Client,
    client: &'a mut PythonClient,
    storage: &'a Storage,
    opened: Opened,
}

impl Suite<'_> {
    pub(super) fn read_in_python(
        &self,
        target: &Target<'_>,
        client: &mut PythonClient,
        measured: &mut Measured,
    ) -> Result<()> {
        let (name, path) = (client.spec.name, &self.subject.array().path);
        if name == ClientName::Tensorstore && target.references.is_some() {
            measured.gaps.push("tensorstore cannot read references.".into());
            return Ok(());
        }
        let native = Client::open(target.store.clone(), self.subject.array(), target.layout)?;
        let (spec, mut rows) = (client.spec.clone(), Vec::new());
        let mut storages: Vec<_> = self.storages.iter().filter(|it| spec.reads_on(it)).collect();
        // The disk goes first, since the formula needs its times.
        storages.sort_by_key(|storage| storage.model.is_some());
        for storage in storages {
            let (driver, model) = (&mut client.driver, storage.model.as_ref());
            let opened = match (target.references, target.folder) {
                (Some(references), _) => {
                    let (file, server) = references.behind(model)?;
                    driver.open_references(&file, path, server, self.observer)
                }
                (None, Some(folder)) => driver.open(folder, path, model, self.observer),
                (None, None) => continue,
            };
            let opened = match opened {
                // Rectilinear grids are an extension of Zarr, which not every client has.
                Err(Error::Source { problem, .. }) if target.layout.rectilinear.is_some() => {
                    measured.gaps.push(format!("{problem}."));
                    return Ok(());
                }
                opened => opened?,
            };
            let mut session = Session { suite: self, target, native: &native, client, storage, opened };
            session.read(&mut rows)?;
            session.client.driver.close(session.opened, self.observer)?;
        }
        measured.reads.extend(rows);
        Ok(())
    }
}

impl Session<'_> {
    /// Adds to `rows`, which are this client's on this contestant.
    fn read(&mut self, rows: &mut Vec<Read>) -> Result<()> {
        let (suite, spec) = (self.suite, self.client.spec.clone());
        let caches = if self.storage.model.is_some() { &[Cache::Warm] } else { suite.caches };
        if suite.with_opening && spec.runs(Workload::OPEN) && caches.contains(&Cache::Warm) {
            let runs = self.time_opening()?;
            let row = self.row(runs.opening_row(), &runs, rows);
            rows.push(row);
        }
        let counter = suite.counter(self.target.layout, &suite.subject.array().shape);
        for &cache in caches {
            for reading in suite.readings().filter(|it| spec.runs(it.name)) {
                let runs = self.time_reading(&reading, cache)?;
                let row = self.row(suite.row(&reading, cache, &runs, |it| counter.read(it)), &runs, rows);
                rows.push(row);
            }
        }
        Ok(())
    }

    fn time_opening(&mut self) -> Result<Runs> {
        let Self { suite, client, opened, .. } = self;
        suite.observer.start(&format!("{}: {}", client.spec.name, Workload::OPEN), 0);
        let mut first = Some(opened.opening);
        let samples = client.spec.protocol(suite.protocol).for_opening().sample(1, |position| {
            let reply =
                first.take().map_or_else(|| client.driver.reopen(opened, false, suite.observer), Ok)?;
            Ok(sample(position, &reply))
        })?;
        Ok(Runs { samples, rise: opened.opening.peak_bytes })
    }

    fn time_reading(&mut self, reading: &Reading<'_>, cache: Cache) -> Result<Runs> {
        let positions = 0..reading.queries.len();
        let keys: Vec<_> = positions.map(|it| self.expect(reading, it)).collect::<Result<_>>()?;
        let Self { suite, target, native, client, opened, .. } = self;
        let (label, mut rise) = (format!("{}: {}", client.spec.name, reading.name), None);
        let samples =
            suite.sample(&client.spec.protocol(suite.protocol), &label, reading, cache, |position| {
                let query = &reading.queries[position];
                target.prepare(native, query, cache)?;
                let reply = client.driver.run_checked(
                    opened,
                    query,
                    &keys[position],
                    rise.is_none(),
                    suite.observer,
                )?;
                rise = rise.or(Some(reply.peak_bytes));
                if reply.is_wrong {
                    return Err(suite.misread(&native.location(), &label, query));
                }
                Ok(sample(position, &reply))
            })?;
        Ok(Runs { samples, rise: rise.flatten() })
    }

    /// Gives the driver the right answer at one position, unless it has it, and returns its key.
    ///
    /// The values come from the contestant, which is far quicker to read than most sources. Their fingerprint shows
    /// that they are the source's.
    fn expect(&mut self, reading: &Reading<'_>, position: usize) -> Result<String> {
        let Self { suite, target, native, client, opened, .. } = self;
        let (array, query) = (suite.subject.array(), &reading.queries[position]);
        let key = json!([query, reading.expected[position], array.data_type.to_string()]).to_string();
        if client.driver.knows(opened, &key, suite.observer)? {
            return Ok(key);
        }
        let batches = target
            .layout
            .chunk_grid()
            .batches(&query.region, PIECE_ELEMENTS.max(volume(&target.layout.chunks)));
        let pieces = match query.mean.is_empty() {
            true => vec![query.region.clone()],
            false => (0..batches.count()).map(|it| batches.region(it)).collect(),
        };
        let mut found = Fingerprint::default();
        for piece in &pieces {
            let elements = native.elements(piece, array.data_type.size(), suite.observer)?;
            found += Fingerprint::of(&query.region, piece, &elements, &array.shape);
            client.driver.expect(opened, (&key, query), array, (piece, &elements), suite.observer)?;
        }
        if found != reading.expected[position] {
            return Err(suite.misread(&native.location(), reading.name, query));
        }
        Ok(key)
    }

    /// Completes a `row` that has only what every client and storage share.
    fn row(&self, row: Read, runs: &Runs, earlier: &[Read]) -> Read {
        let client_version = self.client.driver.version().into();
        let peak_memory_bytes = row.peak_memory_bytes.map(|bytes| bytes.max(RESOLUTION_BYTES));
        let row = Read { client: self.client.spec.name, client_version, peak_memory_bytes, ..row };
        let Some(model) = &self.storage.model else { return row };
        let on_disk =
            earlier.iter().find(|it| it.workload == row.workload && !it.modelled && it.cache == Cache::Warm);
        let formula = |on_disk: &Read| {
            timing(&runs.samples, |it| model.seconds(&it.traffic, on_disk.timing.latency_ms / 1e3)).latency_ms
        };
        let row = runs.metered(row, self.storage);
        Read {
            simulated: true,
            // The formula is for requests that go out together, and those of opening follow each other.
            formula_ms: on_disk.filter(|it| it.workload != Workload::OPEN).map(formula),
            server_late_ms: row
                .requests
                .filter(|requests| *requests > 0.0)
                .map(|requests| 1e3 * mean(&runs.samples, |it| it.late_seconds) / requests),
            ..row
        }
    }
}

fn sample(position: usize, reply: &Reply) -> Sample {
    Sample { position, seconds: reply.seconds, traffic: reply.traffic, late_seconds: reply.late_seconds }
}
