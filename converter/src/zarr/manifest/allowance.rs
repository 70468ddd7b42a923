//! The threads and memory of work that hashes or copies objects without decoding them.

use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use super::Overlay;
use super::scan::PIECE_BYTES;
use crate::engine::{Lane, Observer, ThreadPool};
use crate::error::Place;
use crate::machine::budget::BudgetGuard;
use crate::store::Store;
use crate::zarr::keys::{ZARR_JSON, ZMETADATA};
use crate::{Resources, Result};

/// A piece of an object, its copy on the way in or out, and a few pages.
const THREAD_BYTES: u64 = 2 * PIECE_BYTES + (2 << 20);

/// A root document repeats those of all nodes. It is held beside them, and once more while it is parsed or compared.
const COPIES_OF_METADATA: u64 = 3;

pub struct Allowance<'a> {
    pub threads: usize,
    /// What is left for lists of objects, on all threads together.
    pub spare_bytes: u64,
    pub observer: &'a dyn Observer,
    scratch: PathBuf,
    _budget: Option<BudgetGuard>,
}

impl<'a> Allowance<'a> {
    /// As many threads as fit, and at least one.
    pub fn least(resources: &Resources, stores: &[&dyn Store], observer: &'a dyn Observer) -> Self {
        Self::beside(0, resources, stores, observer)
    }

    fn beside(
        reserved: u64,
        resources: &Resources,
        stores: &[&dyn Store],
        observer: &'a dyn Observer,
    ) -> Self {
        let scratch = resources.scratch_space(&std::env::temp_dir(), "zarrsmith-unused");
        let limits = resources.limits(&scratch, stores.iter().any(|store| store.is_remote()), reserved);
        let half = limits.memory.saturating_sub(limits.memory_in_use) / 2;
        let each = THREAD_BYTES + stores.iter().map(|store| store.buffer_bytes()).sum::<u64>();
        let threads = limits.threads.min((half / each).max(1) as usize);
        Self {
            threads,
            spare_bytes: half / 2,
            observer,
            scratch: scratch.folder().with_file_name(""),
            _budget: None,
        }
    }

    /// For a whole command, which also holds the metadata of `stores`. It is an error if not even one thread fits.
    pub fn new(resources: &Resources, stores: &[&dyn Store], observer: &'a dyn Observer) -> Result<Self> {
        let buffers: u64 = stores.iter().map(|store| store.buffer_bytes()).sum();
        // A store that cannot be reached is reported better by whoever reads it.
        let root_bytes = |store: &&dyn Store| {
            let sizes = [ZARR_JSON, ZMETADATA].into_iter().map_while(|key| store.size(key).ok());
            sizes.flatten().next().unwrap_or(0)
        };
        // The destination of a sync is about to have as much as its source.
        let largest = stores.iter().map(root_bytes).max().unwrap_or(0);
        let metadata = largest.saturating_mul(COPIES_OF_METADATA * stores.len() as u64);
        let needed = metadata.saturating_add(resources.bytes_in_use() + (THREAD_BYTES + buffers) * 4 / 3);
        if needed > resources.budget() {
            let problem = format!("cannot be read within {}", bytesize::ByteSize(resources.budget()));
            let remedy = format!("Pass at least --memory {}MiB.", needed.div_ceil(1 << 20) + 1);
            return Err(Place::file(stores[0].location()).error(problem, &remedy));
        }
        Ok(Self { _budget: Some(resources.enforce()), ..Self::beside(metadata, resources, stores, observer) })
    }

    /// An empty overlay in the scratch folder.
    pub fn overlay(&self) -> Arc<Overlay> {
        Overlay::new(self.scratch.clone())
    }

    /// The spare memory of each of the threads that [`Self::each`] starts for `count` items.
    pub fn share_of(&self, count: usize) -> u64 {
        self.spare_bytes / self.threads.min(count).max(1) as u64
    }

    /// Works on several items at once. One that is large can borrow the idle threads through its lane.
    pub fn each<T: Sync>(
        &self,
        items: &[T],
        work: impl Fn(&T, &mut Lane<'_>) -> Result<()> + Sync,
    ) -> Result<()> {
        let next = AtomicUsize::new(0);
        ThreadPool::run(self.threads, self.threads.min(items.len()).max(1), self.observer, |lane| {
            while let Some(item) = items.get(next.fetch_add(1, Ordering::Relaxed)) {
                lane.pool().check()?;
                work(item, lane)?;
            }
            Ok(())
        })
    }
}
