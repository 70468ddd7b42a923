//! Read workloads, on a store and on the source file.

use std::path::Path;
use std::time::Instant;

use zarrsmith_converter::internals::{ReadCount, Region, volume};
use zarrsmith_converter::{ReadPath, Result};

use super::protocol::{Sample, timing};
use super::{PeakMeter, Protocol, Rig, Suite, mean, page_cache, pool, seconds_on};
use crate::answer::{Fingerprint, Reader, answer};
use crate::results::{Cache, Read};
use crate::source_reader::SourceReader;
use crate::storage::{Storage, Traffic};
use crate::workload::{Operations, Query};

/// A read workload.
struct Reading<'a> {
    name: &'a str,
    queries: &'a [Query],
    expected: &'a [Fingerprint],
}

/// What a workload's queries have in common on every storage.
struct Runs {
    samples: Vec<Sample>,
    /// How far memory rose during the first query.
    rise: Option<u64>,
}

impl Suite<'_> {
    fn readings(&self) -> impl Iterator<Item = Reading<'_>> {
        self.tasks.iter().filter_map(|task| match &task.placed.operations {
            Operations::Reads(queries) => {
                Some(Reading { name: &task.placed.name, queries, expected: &task.expected })
            }
            Operations::Writes(_) => None,
        })
    }

    pub(super) fn read_store(&self, rig: &Rig<'_>, cache: Cache, folder: Option<&Path>) -> Result<Vec<Read>> {
        // A modelled storage has no page cache, so its times are derived from the warm runs.
        let is_wanted = |storage: &&&Storage| {
            if storage.model.is_some() { cache == Cache::Warm } else { self.caches.contains(&cache) }
        };
        let storages: Vec<_> = rig.storages.iter().filter(is_wanted).collect();
        let counter = self.counter(rig.layout, &self.subject.array().shape);
        let mut rows = Vec::new();
        for reading in self.readings().filter(|_| !storages.is_empty()) {
            let prepare = |query: &Query| {
                if let (Cache::Cold, Some(folder)) = (cache, folder) {
                    rig.client
                        .keys(&query.region)
                        .iter()
                        .try_for_each(|key| page_cache::evict(&folder.join(key)))?;
                }
                rig.meter.take();
                Ok(&rig.client)
            };
            let runs = self.run(&reading, cache, &rig.client.location(), prepare, || rig.meter.take())?;
            let row = self.row(&reading, cache, &runs, |region| counter.read(region));
            rows.extend(storages.iter().map(|Storage { name, model }| Read {
                storage: name.clone(),
                modelled: model.is_some(),
                requests: Some(mean(&runs.samples, |it| it.traffic.fetched().requests as f64)),
                bytes_fetched: Some(mean(&runs.samples, |it| it.traffic.fetched().bytes as f64)),
                timing: timing(&runs.samples, |it| seconds_on(model.as_ref(), it)),
                cost_usd: model.as_ref().map(|model| mean(&runs.samples, |it| model.cost_usd(&it.traffic))),
                ..row.clone()
            }));
        }
        Ok(rows)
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
        let protocol = Protocol {
            warm_up: if cache == Cache::Cold { 0 } else { self.protocol.warm_up },
            ..*self.protocol
        };
        let query_bytes = array.bytes_of(reading.queries[0].region.volume());
        self.observer.start(
            reading.name,
            query_bytes * (protocol.rounds(reading.queries.len()) * reading.queries.len()) as u64,
        );
        let samples = protocol.sample(reading.queries.len(), |position| {
            let query = &reading.queries[position];
            let reader = prepare(query)?;
            let watch = rise.is_none().then(PeakMeter::start);
            let started = Instant::now();
            let answer = answer(&reader, array, query, self.observer)?;
            let seconds = started.elapsed().as_secs_f64();
            rise = rise.or(watch.map(|watch| watch.rise()));
            if answer.fingerprint(array, query) != reading.expected[position] {
                let problem =
                    format!("{} read other values in {} than the source holds", reading.name, query.region);
                return Err(self.wrong(location.into(), problem));
            }
            self.observer.advance(query_bytes);
            Ok(Sample { position, seconds, traffic: traffic() })
        })?;
        Ok(Runs { samples, rise: rise.flatten() })
    }

    /// The row for the disk, without what only a meter can tell.
    fn row(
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
