//! Read workloads, on a store and on the source file.

use std::time::Instant;

use zarrsmith_converter::internals::{ReadCount, Region, volume};
use zarrsmith_converter::{ReadPath, Result};

use super::protocol::{Sample, timing};
use super::{PeakMeter, Protocol, Rig, Suite, Target, mean, page_cache, pool, seconds_on};
use crate::answer::{Fingerprint, Reader, answer, go_on};
use crate::client::Client;
use crate::results::{Cache, Read, Workload};
use crate::source_reader::SourceReader;
use crate::storage::{Storage, Traffic};
use crate::workload::{Operations, Query};

const NATIVE_VERSION: &str = concat!("zarrsmith ", env!("CARGO_PKG_VERSION"));

/// A read workload.
pub(super) struct Reading<'a> {
    pub name: &'a str,
    pub queries: &'a [Query],
    pub expected: &'a [Fingerprint],
}

/// What a workload's queries have in common on every storage.
pub(super) struct Runs {
    pub samples: Vec<Sample>,
    /// How far memory rose during the first query.
    pub rise: Option<u64>,
}

impl Runs {
    /// The row for the disk, of runs that only opened the store.
    pub fn opening_row(&self) -> Read {
        Read {
            workload: Workload::OPEN.into(),
            storage: Storage::DISK.into(),
            client_version: NATIVE_VERSION.into(),
            timing: timing(&self.samples, |sample| sample.seconds),
            peak_memory_bytes: self.rise,
            ..Read::default()
        }
    }

    /// Gives `row` its storage, and what only a count of the requests can tell.
    pub fn metered(&self, row: Read, Storage { name, model }: &Storage) -> Read {
        Read {
            storage: name.clone(),
            modelled: model.is_some(),
            requests: Some(mean(&self.samples, |it| it.traffic.fetched().requests as f64)),
            bytes_fetched: Some(mean(&self.samples, |it| it.traffic.fetched().bytes as f64)),
            cost_usd: model.as_ref().map(|model| mean(&self.samples, |it| model.cost_usd(&it.traffic))),
            ..row
        }
    }
}

impl Suite<'_> {
    pub(super) fn readings(&self) -> impl Iterator<Item = Reading<'_>> {
        self.tasks.iter().filter_map(|task| match &task.placed.operations {
            Operations::Reads(queries) => {
                Some(Reading { name: &task.placed.name, queries, expected: &task.expected })
            }
            Operations::Writes(_) => None,
        })
    }

    pub(super) fn read_store(&self, rig: &Rig<'_>, cache: Cache, target: &Target<'_>) -> Result<Vec<Read>> {
        // A modelled storage has no page cache, so its times are derived from the warm runs.
        let is_wanted = |storage: &&&Storage| {
            let has_state =
                if storage.model.is_some() { cache == Cache::Warm } else { self.caches.contains(&cache) };
            has_state && self.native.is_some_and(|native| native.reads_on(storage))
        };
        let storages: Vec<_> = rig.storages.iter().filter(is_wanted).collect();
        let Some(native) = self.native.filter(|_| !storages.is_empty()) else { return Ok(Vec::new()) };
        let mut rows = Vec::new();
        let mut add = |row: Read, runs: &Runs| {
            rows.extend(storages.iter().map(|storage| Read {
                simulated: storage.model.as_ref().is_some_and(|model| model.sleep),
                timing: timing(&runs.samples, |it| seconds_on(storage.model.as_ref(), it)),
                ..runs.metered(row.clone(), storage)
            }));
        };
        // References are in memory by the time that they are a store, so there is nothing left to time.
        if self.with_opening
            && native.runs(Workload::OPEN)
            && cache == Cache::Warm
            && target.references.is_none()
        {
            let runs = self.time_opening(rig, target)?;
            add(runs.opening_row(), &runs);
        }
        let counter = self.counter(rig.layout, &self.subject.array().shape);
        for reading in self.readings().filter(|it| native.runs(it.name)) {
            let prepare = |query: &Query| {
                target.prepare(&rig.client, query, cache)?;
                rig.meter.take();
                Ok(&rig.client)
            };
            let runs = self.run(&reading, cache, &rig.client.location(), prepare, || rig.meter.take())?;
            add(self.row(&reading, cache, &runs, |region| counter.read(region)), &runs);
        }
        Ok(rows)
    }

    fn native_protocol(&self) -> Protocol {
        self.native.map_or_else(|| self.protocol.clone(), |native| native.protocol(self.protocol))
    }

    fn time_opening(&self, rig: &Rig<'_>, target: &Target<'_>) -> Result<Runs> {
        let samples = self.native_protocol().for_opening().sample(1, |position| {
            go_on(self.observer)?;
            rig.meter.take();
            let started = Instant::now();
            Client::open(rig.meter.clone(), self.subject.array(), target.layout)?;
            let seconds = started.elapsed().as_secs_f64();
            Ok(Sample { position, seconds, traffic: rig.meter.take(), ..Sample::default() })
        })?;
        Ok(Runs { samples, rise: None })
    }

    /// Reads the source through its library, with a chunk cache that is empty when each query begins.
    pub fn run_source(&self, cache_bytes: u64) -> Result<Vec<Read>> {
        let (source, array) = (&self.subject.source, self.subject.array());
        let files = page_cache::source_files(self.subject);
        let grid = source.access(self.subject.index, ReadPath::Library).grid;
        let (pool, mut rows) = (pool(1)?, Vec::new());
        for &cache in self.caches {
            let evicted = match (cache, &files) {
                (Cache::Warm, _) => &[][..],
                (Cache::Cold, Some(files)) => &files[..],
                (Cache::Cold, None) => continue,
            };
            evicted.iter().try_for_each(|file| page_cache::flush(file))?;
            for reading in self.readings() {
                let prepare = |_: &Query| {
                    let reader = SourceReader::library(self.subject, cache_bytes)?;
                    evicted.iter().try_for_each(|file| page_cache::evict(file)).map(|()| reader)
                };
                let runs = pool
                    .install(|| self.run(&reading, cache, &source.location(), prepare, Traffic::default))?;
                rows.push(self.row(&reading, cache, &runs, |region| {
                    let cells = grid.cells(region);
                    let (chunks, decoded) = match (&array.storage.chunks, &array.storage.rectilinear) {
                        (None, _) => (1, region.volume()),
                        (Some(chunks), None) => {
                            (cells.volume(), cells.volume().saturating_mul(volume(chunks)))
                        }
                        (Some(_), Some(_)) => (cells.volume(), grid.span_volume(&cells)),
                    };
                    ReadCount { chunks, decoded_bytes: array.bytes_of(decoded), ..ReadCount::default() }
                }));
            }
        }
        Ok(rows)
    }

    /// Only the query itself is timed: neither `prepare`, which gives the reader, nor the check of raw elements.
    fn run<R: Reader>(
        &self,
        reading: &Reading<'_>,
        cache: Cache,
        location: &str,
        prepare: impl Fn(&Query) -> Result<R>,
        traffic: impl Fn() -> Traffic,
    ) -> Result<Runs> {
        let (array, mut rise) = (self.subject.array(), None);
        let samples = self.sample(&self.native_protocol(), reading.name, reading, cache, |position| {
            let query = &reading.queries[position];
            let reader = prepare(query)?;
            let watch = rise.is_none().then(PeakMeter::start);
            let started = Instant::now();
            let answer = answer(&reader, array, query, self.observer)?;
            let seconds = started.elapsed().as_secs_f64();
            rise = rise.or(watch.map(|watch| watch.rise()));
            if answer.fingerprint(array, query) != reading.expected[position] {
                return Err(self.misread(location, reading.name, query));
            }
            Ok(Sample { position, seconds, traffic: traffic(), ..Sample::default() })
        })?;
        Ok(Runs { samples, rise: rise.flatten() })
    }

    /// Repeats `run` at the positions of `reading` as the protocol says, and shows the progress under `label`.
    pub(super) fn sample(
        &self,
        protocol: &Protocol,
        label: &str,
        reading: &Reading<'_>,
        cache: Cache,
        mut run: impl FnMut(usize) -> Result<Sample>,
    ) -> Result<Vec<Sample>> {
        let warm_up = if cache == Cache::Cold { 0 } else { protocol.warm_up };
        let (protocol, positions) = (Protocol { warm_up, ..*protocol }, reading.queries.len());
        let query_bytes = self.subject.array().bytes_of(reading.queries[0].region.volume());
        let most_queries = warm_up * positions + protocol.most_samples().next_multiple_of(positions);
        self.observer.start(label, query_bytes.saturating_mul(most_queries as u64));
        protocol.sample(positions, |position| {
            go_on(self.observer)?;
            run(position).inspect(|_| self.observer.advance(query_bytes))
        })
    }

    /// The row for the disk, without what only a meter can tell.
    pub(super) fn row(
        &self,
        reading: &Reading<'_>,
        cache: Cache,
        runs: &Runs,
        count: impl Fn(&Region) -> ReadCount,
    ) -> Read {
        let chunks_touched = mean(reading.queries, |query| count(&query.region).chunks as f64);
        let bytes_wanted =
            mean(reading.queries, |query| self.subject.array().bytes_of(query.region.volume()) as f64);
        Read {
            workload: reading.name.into(),
            storage: Storage::DISK.into(),
            client_version: NATIVE_VERSION.into(),
            cache,
            chunks_touched,
            bytes_wanted,
            read_amplification: mean(reading.queries, |query| count(&query.region).decoded_bytes as f64)
                / bytes_wanted,
            timing: timing(&runs.samples, |sample| sample.seconds),
            peak_memory_bytes: runs.rise,
            ..Read::default()
        }
    }
}
