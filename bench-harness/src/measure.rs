//! Times workloads on one contestant, and checks every answer.

mod clients;
mod memory;
pub(crate) mod page_cache;
mod protocol;
mod reads;
mod writes;

use std::path::Path;
use std::sync::Arc;

pub use clients::{ClientSpec, PythonClient};
pub use memory::PeakMeter;
pub use protocol::Protocol;
use protocol::Sample;
use rayon::{ThreadPool, ThreadPoolBuilder};
use zarrsmith_converter::internals::{Counter, Layout, Store};
use zarrsmith_converter::{Error, Observer, Result};

use crate::answer::Fingerprint;
use crate::client::Client;
use crate::references::References;
use crate::results::{Cache, Read, Write};
use crate::storage::{Delayed, Metered, Storage, StorageModel};
use crate::subject::Subject;
use crate::workload::{Operations, Placed, Query};

/// A workload with the answers that the source gives.
pub struct Task {
    pub placed: Placed,
    /// One for each query; none for edits.
    pub expected: Vec<Fingerprint>,
}

/// The workloads and storages on which every contestant of one dataset is timed.
pub struct Suite<'a> {
    pub subject: &'a Subject,
    pub tasks: &'a [Task],
    /// Whether opening is timed too.
    pub with_opening: bool,
    /// The native client's share of the reads, if it has one.
    pub native: Option<&'a ClientSpec>,
    pub protocol: &'a Protocol,
    pub storages: &'a [Storage],
    pub caches: &'a [Cache],
    pub threads: usize,
    pub observer: &'a dyn Observer,
}

/// A contestant that Zarr clients can read.
pub struct Target<'a> {
    pub store: &'a Arc<dyn Store>,
    /// Where the store is, if on this machine.
    pub folder: Option<&'a Path>,
    pub layout: &'a Layout,
    /// What the store is a view of, if it only points to the source.
    pub references: Option<&'a References>,
}

/// The rows of one contestant.
#[derive(Debug, Default)]
pub struct Measured {
    pub reads: Vec<Read>,
    pub writes: Vec<Write>,
    /// Says why a client has no rows.
    pub gaps: Vec<String>,
}

impl Target<'_> {
    /// Puts the page cache into the state that `query` is to find. `client` has the contestant open.
    fn prepare(&self, client: &Client, query: &Query, cache: Cache) -> Result<()> {
        match (cache, self.references, self.folder) {
            (Cache::Cold, Some(references), _) => {
                references.sources().try_for_each(|it| page_cache::evict(it))
            }
            (Cache::Cold, None, Some(folder)) => {
                client.keys(&query.region).iter().try_for_each(|key| page_cache::evict(&folder.join(key)))
            }
            _ => Ok(()),
        }
    }
}

/// A store with a meter on it, and the storages whose rows come from its runs.
struct Rig<'a> {
    client: Client,
    meter: Arc<Metered>,
    layout: &'a Layout,
    storages: Vec<&'a Storage>,
    pool: ThreadPool,
}

impl Suite<'_> {
    /// Runs the reads of every client and then the edits, which change the store. References are only read.
    pub fn run_store(&self, target: &Target<'_>, python: &mut [PythonClient]) -> Result<Measured> {
        let Target { store, layout, .. } = *target;
        let edits = self.tasks.iter().flat_map(|task| match &task.placed.operations {
            Operations::Writes(edits) => &edits[..],
            Operations::Reads(_) => &[],
        });
        // An append would go past the end of a rectilinear grid, whose chunk lengths are a fixed list.
        let layout = &edits.fold(layout.clone(), |layout, edit| layout.covering(&edit.shape));
        let sleeps = |storage: &&Storage| storage.model.as_ref().is_some_and(|model| model.sleep);
        let (sleeping, direct): (Vec<_>, Vec<_>) = self.storages.iter().partition(sleeps);
        let mut rigs = vec![self.rig(store.clone(), layout, direct)?];
        for storage in sleeping {
            let delayed = Delayed::new(store.clone(), storage.model.clone().unwrap_or_default());
            rigs.push(self.rig(Arc::new(delayed), layout, vec![storage])?);
        }
        rigs.retain(|rig| !rig.storages.is_empty());

        let mut measured = Measured::default();
        for client in python {
            self.read_in_python(target, client, &mut measured)?;
        }
        for cache in [Cache::Warm, Cache::Cold] {
            for rig in &rigs {
                measured.reads.extend(rig.pool.install(|| self.read_store(rig, cache, target))?);
            }
        }
        for rig in rigs.iter().filter(|_| target.references.is_none()) {
            for task in self.tasks {
                if let Operations::Writes(edits) = &task.placed.operations {
                    measured
                        .writes
                        .extend(rig.pool.install(|| self.write_store(rig, &task.placed.name, edits))?);
                }
            }
        }
        Ok(measured)
    }

    fn rig<'a>(
        &self,
        store: Arc<dyn Store>,
        layout: &'a Layout,
        storages: Vec<&'a Storage>,
    ) -> Result<Rig<'a>> {
        let (pool, meter) = (pool(self.threads.max(store.concurrency()))?, Arc::new(Metered::new(store)));
        Ok(Rig {
            client: Client::open(meter.clone(), self.subject.array(), layout)?,
            meter,
            layout,
            storages,
            pool,
        })
    }

    fn counter<'a>(&self, layout: &'a Layout, shape: &'a [u64]) -> Counter<'a> {
        Counter { layout, shape, element_bytes: self.subject.array().data_type.size() as u64 }
    }

    fn misread(&self, location: &str, workload: &str, query: &Query) -> Error {
        self.wrong(
            location.into(),
            format!("{workload} read other values in {} than the source holds", query.region),
        )
    }

    fn wrong(&self, location: String, problem: String) -> Error {
        let problem = format!("variable {}: {problem}", self.subject.array().path);
        Error::Destination {
            location,
            problem,
            remedy: "Check that the source has not changed meanwhile, and report this.".into(),
        }
    }
}

fn pool(threads: usize) -> Result<ThreadPool> {
    let built = ThreadPoolBuilder::new().num_threads(threads).build();
    built.map_err(|error| Error::io("start", format_args!("{threads} threads"))(std::io::Error::other(error)))
}

/// The time of a sample on a storage whose waits were not part of the run.
fn seconds_on(model: Option<&StorageModel>, sample: &Sample) -> f64 {
    model
        .filter(|model| !model.sleep)
        .map_or(sample.seconds, |model| model.seconds(&sample.traffic, sample.seconds))
}

fn mean<T>(items: &[T], figure: impl Fn(&T) -> f64) -> f64 {
    items.iter().map(figure).sum::<f64>() / items.len() as f64
}
