//! Opens local files by their indexes, and makes each index once: on any number of threads, within the budget.

use std::fs::File;
use std::io::{self, BufRead, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Condvar, Mutex, OnceLock, PoisonError};

use super::file::FileSource;
use super::index::{FileIndex, IndexCache, Key, PackedIndex};
use super::library::WorkerFile;
use super::open::{Signature, signature};
use super::workers::protocol::{Reply, Request};
use super::workers::{WorkerError, WorkerPool, unexpected_reply};
use super::{OpenOptions, Reach, Source, Stamp, ZarrSource, classic};
use crate::error::Place;
use crate::machine::{self, MetadataSize, budget};
use crate::store::{LocalStore, is_url};
use crate::{Error, Result, lock};

/// Indexes may take this share of the budget before they spill to scratch space.
const CACHE_SHARE: u64 = 32;
const LARGEST_CACHE_BYTES: u64 = 256 << 20;
/// The least memory in which a worker indexes a usual file. With less, no budget could be advised.
const LEAST_WORKER_BYTES: u64 = 16 << 20;

/// A worker that has sent a larger index holds several times as much freed memory, which unpacking needs.
const LARGE_INDEX_BYTES: usize = 512 << 10;
/// A worker's code and stack, which its limit on memory does not cover.
const WORKER_CODE_BYTES: u64 = 16 << 20;
/// A file that does not fit this much memory, and this many times its own size, is damaged rather than large.
const AMPLE_BYTES: u64 = 1 << 30;
const AMPLE_FACTOR: u64 = 200;

/// Opens local inputs. Its clones share the indexes and the worker processes.
#[derive(Clone)]
pub struct Indexer(Arc<Shared>);

struct Shared {
    reach: Reach,
    cache: IndexCache,
    workers: Arc<WorkerPool>,
    slots: Slots,
    openings: AtomicU64,
}

impl Indexer {
    /// Starts no process yet.
    pub fn new(options: &OpenOptions) -> Self {
        let scratch = options.scratch.clone().filter(|it| !is_url(&it.to_string_lossy()));
        let cache_bytes = (budget::room() / CACHE_SHARE).min(LARGEST_CACHE_BYTES);
        Self(Arc::new(Shared {
            reach: options.reach,
            cache: IndexCache::new(cache_bytes, scratch.unwrap_or_else(std::env::temp_dir)),
            workers: Arc::new(WorkerPool::new(options.cancelled.clone())),
            slots: Slots::default(),
            openings: AtomicU64::new(0),
        }))
    }

    /// Opens a file or a Zarr store, telling its format from its content.
    pub fn open(&self, path: &Path) -> Result<Arc<dyn Source>> {
        // Opening a pipe would wait for its writer.
        let metadata = path.metadata().map_err(Error::io("open", path.display()))?;
        if metadata.is_dir() {
            return Ok(Arc::new(ZarrSource::open_input(Arc::new(LocalStore::new(path)))?));
        }
        if !metadata.is_file() {
            return Err(
                Place::file(path.display()).error("is not a regular file", "Save the data to a file first.")
            );
        }
        // The stamp comes before all else, so that it shows any change from here on.
        self.0.open_file(path, path.display().to_string(), Stamp::of_file(path)?, false)
    }

    /// Opens a file that was downloaded or unpacked to `path`. Its name, its stamp and its index are those of
    /// `original`, whose location and version must be those of no other content.
    pub fn open_copy(&self, path: &Path, original: &Stamp) -> Result<Arc<dyn Source>> {
        self.0.open_file(path, original.location.clone(), original.clone(), true)
    }

    /// Writes every index that has been made, as lines of text.
    pub fn write_indexes(&self, out: &mut dyn Write) -> io::Result<()> {
        self.0.cache.write(out)
    }

    /// Takes in such lines, from the same version of the program, so that those files are not parsed again.
    pub fn read_indexes(&self, input: &mut dyn BufRead) -> Result<()> {
        self.0.cache.read(input)
    }
}

impl Shared {
    fn open_file(
        &self,
        path: &Path,
        location: String,
        stamp: Stamp,
        is_copy: bool,
    ) -> Result<Arc<dyn Source>> {
        let place = Place::file(&location);
        let file = File::open(path).map_err(Error::io("open", &location))?;
        let length = file.metadata().map_err(Error::io("read", &location))?.len();
        // Workers need not share our working folder, and netCDF-C takes some relative paths for URLs.
        let path = std::path::absolute(path).map_err(Error::io("open", &location))?;
        // Links are followed from the path as it is given, and lead nowhere from a copy.
        let (reach, given) = if is_copy { (Reach::Folder, Path::new("")) } else { (self.reach, &*path) };
        let key = key(given, reach, &stamp, length);

        let cached = self.cache.get(&key)?.map(|packed| unpack(&packed, &location)).transpose()?;
        let current = cached.and_then(|index| Some((linked_stamps(&index)?, index)));
        let (linked, index) = match current {
            Some(current) => current,
            None => {
                let (packed, index) = match signature(&file, &place)? {
                    Signature::Classic => {
                        let index = classic::index(&file, length, &location)?;
                        (pack(&index, &location)?, index)
                    }
                    Signature::Hdf5 => {
                        let packed = self.index_in_worker(&path, length, reach, &location)?;
                        let index = unpack(&packed, &location)?;
                        (packed, index)
                    }
                };
                self.cache.insert(key, &packed)?;
                let remedy = "Run the command again once it is complete.";
                let changed = || place.error("a file that it links to changed while it was read", remedy);
                (linked_stamps(&index).ok_or_else(changed)?, index)
            }
        };
        let opening = self.openings.fetch_add(1, Ordering::Relaxed);
        Ok(Arc::new(FileSource {
            location,
            index: Arc::new(index),
            stamps: std::iter::once(stamp).chain(linked).collect(),
            is_copy,
            bytes: Arc::new(file),
            length,
            in_workers: WorkerFile { workers: self.workers.clone(), path, opening },
        }))
    }

    /// A file that does not fit a worker's share of the budget is indexed again, alone and with all of it.
    fn index_in_worker(&self, path: &Path, length: u64, reach: Reach, location: &str) -> Result<PackedIndex> {
        let mut estimate = MetadataSize::default();
        let mut attempt = |memory_bytes: u64| {
            let memory_bytes = memory_bytes.max(LEAST_WORKER_BYTES);
            self.workers.with_worker(None, |worker| {
                worker.send(&Request::Index { path: path.into(), reach, memory_bytes })?;
                loop {
                    match worker.receive()? {
                        Reply::Estimate(size) => estimate = size,
                        Reply::Index(packed) => return Ok(Ok(packed)),
                        Reply::Failed(failure) => return Ok(Err(failure)),
                        _ => return Err(unexpected_reply()),
                    }
                }
            })
        };
        let SlotSize { count, bytes } = self.slots.size();
        let answer = match self.slots.with(1, || attempt(bytes)) {
            Err(WorkerError::OutOfMemory) => self.slots.with(count, || {
                self.workers.end_idle_workers(0);
                attempt(budget::room().saturating_sub(WORKER_CODE_BYTES))
            }),
            answer => answer,
        };
        match answer {
            Ok(Ok(packed)) => {
                if packed.byte_count() > LARGE_INDEX_BYTES {
                    self.workers.end_idle_workers(0);
                }
                Ok(packed)
            }
            Ok(Err(failure)) => Err(failure.into_error(&Place::file(location))),
            Err(WorkerError::OutOfMemory)
                if budget::room() < AMPLE_BYTES.max(length.saturating_mul(AMPLE_FACTOR)) =>
            {
                Err(budget::refusal(location, &estimate))
            }
            Err(error) => Err(error.into_error(&Place::file(location))),
        }
    }
}

fn key(path: &Path, reach: Reach, stamp: &Stamp, length: u64) -> Key {
    let (mut hasher, mut key) = (blake3::Hasher::new(), Key::default());
    let facts = format!("{:?}", (reach, &stamp.location, &stamp.version, stamp.bytes, length));
    hasher.update(facts.as_bytes()).update(path.as_os_str().as_bytes()).finalize_xof().fill(&mut key);
    key
}

fn pack(index: &FileIndex, location: &str) -> Result<PackedIndex> {
    let size = MetadataSize::of(&index.dataset);
    budget::require(location, size.document_bytes() / 2, &size)?;
    index.pack().map_err(Error::io("index", location))
}

fn unpack(packed: &PackedIndex, location: &str) -> Result<FileIndex> {
    let header = packed.header().map_err(Error::io("index", location))?;
    budget::require(location, header.unpacking_bytes(), &header.size)?;
    packed.unpack().map_err(Error::io("index", location))
}

/// The stamps of the linked files, unless one has changed since the index was made.
fn linked_stamps(index: &FileIndex) -> Option<Vec<Stamp>> {
    let stamps = index.linked_files.iter().map(|file| {
        let stamp = Stamp::of_file(file.path.as_ref()).ok()?;
        (stamp.bytes == file.bytes && stamp.version == file.version).then_some(stamp)
    });
    stamps.collect()
}

/// Bounds how many files are indexed at once.
#[derive(Default)]
struct Slots {
    size: OnceLock<SlotSize>,
    taken: Mutex<usize>,
    freed: Condvar,
}

#[derive(Clone, Copy)]
struct SlotSize {
    count: usize,
    /// The memory of each.
    bytes: u64,
}

impl Slots {
    /// They share half of the budget. The rest is for the indexes, and what is made of them meanwhile.
    fn size(&self) -> SlotSize {
        *self.size.get_or_init(|| {
            let bytes = budget::room() / 2;
            let count = (bytes / LEAST_WORKER_BYTES).clamp(1, machine::cores() as u64);
            SlotSize { count: count as usize, bytes: bytes / count }
        })
    }

    /// Runs `work` once `count` slots are free.
    fn with<T>(&self, count: usize, work: impl FnOnce() -> T) -> T {
        let all = self.size().count;
        let waited = self.freed.wait_while(lock(&self.taken), |taken| *taken + count > all);
        *waited.unwrap_or_else(PoisonError::into_inner) += count;
        let result = work();
        *lock(&self.taken) -= count;
        self.freed.notify_all();
        result
    }
}
