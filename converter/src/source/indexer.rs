//! Opens files by their indexes, and makes each index once: on any number of threads, within the budget.

mod permits;

use std::fs::File;
use std::io::{self, BufRead, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, OnceLock};

pub(super) use permits::Permits;

use super::file::{FileSource, ReadAt};
use super::index::{FileIndex, IndexCache, Key, PackedIndex};
use super::library::WorkerFile;
use super::open::{Signature, signature};
use super::remote::{RemoteFile, Trail};
use super::workers::protocol::{FileAddress, Reply, Request};
use super::workers::{SPARE_WORKERS, WorkerError, WorkerPool, unexpected_reply};
use super::{OpenOptions, Reach, Source, Stamp, classic};
use crate::error::Place;
use crate::machine::{MetadataSize, budget};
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

/// Workers that wait for a network take no core, so there may be this many.
const MOST_WAITING_WORKERS: u64 = 32;
/// Remote files up to this size wait until the first is indexed, which shows where their metadata should lie.
const SMALL_FILE_BYTES: u64 = 8 << 20;

/// Opens NetCDF and HDF5 files. Its clones share the indexes and the worker processes.
#[derive(Clone)]
pub struct Indexer(Arc<Shared>);

struct Shared {
    reach: Reach,
    scratch: PathBuf,
    cache: IndexCache,
    workers: Arc<WorkerPool>,
    /// The bytes that the workers share while they index. The budget's other half is for the indexes, and what is
    /// made of them meanwhile.
    memory: OnceLock<Permits>,
    /// One for each worker that computes.
    threads: Permits,
    openings: AtomicU64,
    /// That of the remote file which was indexed last.
    trail: Mutex<Trail>,
    first_small_file: OnceLock<()>,
}

/// A file that is being opened.
struct Opening {
    location: String,
    stamp: Stamp,
    key: Key,
    reach: Reach,
    is_copy: bool,
    bytes: Arc<dyn ReadAt>,
    length: u64,
    address: FileAddress,
    remote: Option<Arc<RemoteFile>>,
}

impl Indexer {
    /// Starts no process yet.
    pub fn new(options: &OpenOptions) -> Self {
        let cache_bytes = (budget::room() / CACHE_SHARE).min(LARGEST_CACHE_BYTES);
        Self(Arc::new(Shared {
            reach: options.reach,
            // Workers need not share our working folder.
            scratch: std::path::absolute(options.scratch_folder()).unwrap_or_default(),
            cache: IndexCache::new(cache_bytes, options.scratch_folder()),
            workers: Arc::new(WorkerPool::new(options.cancelled.clone())),
            memory: OnceLock::new(),
            threads: Permits::new(budget::threads() as u64),
            openings: AtomicU64::new(0),
            trail: Mutex::default(),
            first_small_file: OnceLock::new(),
        }))
    }

    /// Opens a file, telling its format from its content.
    pub fn open(&self, path: &Path) -> Result<Arc<dyn Source>> {
        // Opening a pipe would wait for its writer.
        if !path.metadata().map_err(Error::io("open", path.display()))?.is_file() {
            return Err(
                Place::file(path.display()).error("is not a regular file", "Save the data to a file first.")
            );
        }
        // The stamp comes before all else, so that it shows any change from here on.
        self.0.open_local(path, path.display().to_string(), Stamp::of_file(path)?, false)
    }

    /// Opens a file that was downloaded or unpacked to `path`. Its name, its stamp and its index are those of
    /// `original`, whose location and version must be those of no other content.
    pub fn open_copy(&self, path: &Path, original: &Stamp) -> Result<Arc<dyn Source>> {
        self.0.open_local(path, original.location.clone(), original.clone(), true)
    }

    /// Opens a file that is read by ranges.
    pub(super) fn open_remote(&self, file: &Arc<RemoteFile>) -> Result<Arc<dyn Source>> {
        let (stamp, length, reach) = (file.stamp.clone(), file.size(), Reach::Nowhere);
        file.explain(self.0.open(Opening {
            location: stamp.location.clone(),
            key: key(file.key.as_bytes(), reach, &stamp, length),
            stamp,
            reach,
            is_copy: false,
            bytes: file.clone(),
            length,
            address: FileAddress::Remote { bytes: length, scratch: self.0.scratch.clone().into() },
            remote: Some(file.clone()),
        }))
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
    fn open_local(
        &self,
        path: &Path,
        location: String,
        stamp: Stamp,
        is_copy: bool,
    ) -> Result<Arc<dyn Source>> {
        let file = File::open(path).map_err(Error::io("open", &location))?;
        let length = file.metadata().map_err(Error::io("read", &location))?.len();
        // Workers need not share our working folder, and netCDF-C takes some relative paths for URLs.
        let path = std::path::absolute(path).map_err(Error::io("open", &location))?;
        // Links are followed from the path as it is given, and lead nowhere from a copy.
        let (reach, given) = if is_copy { (Reach::Nowhere, Path::new("")) } else { (self.reach, &*path) };
        let key = key(given.as_os_str().as_bytes(), reach, &stamp, length);
        let (bytes, address) = (Arc::new(file), FileAddress::Path(path.into()));
        self.open(Opening { location, stamp, key, reach, is_copy, bytes, length, address, remote: None })
    }

    fn open(&self, file: Opening) -> Result<Arc<dyn Source>> {
        let cached = self.cache.get(&file.key)?.map(|packed| unpack(&packed, &file.location)).transpose()?;
        let (linked, index) = match cached.and_then(|index| Some((linked_stamps(&index)?, index))) {
            Some(current) => current,
            None => {
                let index = self.index(&file)?;
                let remedy = "Run the command again once it is complete.";
                let changed = || {
                    Place::file(&file.location)
                        .error("a file that it links to changed while it was read", remedy)
                };
                (linked_stamps(&index).ok_or_else(changed)?, index)
            }
        };
        let Opening { location, stamp, is_copy, bytes, length, address, remote, .. } = file;
        let opening = self.openings.fetch_add(1, Ordering::Relaxed);
        Ok(Arc::new(FileSource {
            location,
            index: Arc::new(index),
            stamps: std::iter::once(stamp).chain(linked).collect(),
            is_copy,
            bytes,
            length,
            in_workers: WorkerFile { workers: self.workers.clone(), address, remote, opening },
        }))
    }

    /// Makes a file's index, and keeps it.
    fn index(&self, file: &Opening) -> Result<FileIndex> {
        let (packed, index) = match signature(&*file.bytes, file.length, &Place::file(&file.location))? {
            Signature::Classic => {
                let index = classic::index(&*file.bytes, file.length, &file.location)?;
                (pack(&index, &file.location)?, index)
            }
            Signature::Hdf5 => {
                let mut first = None;
                if file.remote.is_some() && file.length <= SMALL_FILE_BYTES {
                    self.first_small_file.get_or_init(|| first = Some(self.index_in_worker(file)));
                }
                let packed = first.unwrap_or_else(|| self.index_in_worker(file))?;
                let index = unpack(&packed, &file.location)?;
                (packed, index)
            }
        };
        self.cache.insert(file.key, &packed).map(|()| index)
    }

    /// A file that does not fit a worker's share of the budget is indexed again, alone and with all of it.
    fn index_in_worker(&self, file: &Opening) -> Result<PackedIndex> {
        let (location, length) = (&*file.location, file.length);
        if let Some(remote) = &file.remote {
            let ranges = lock(&self.trail).in_file_of(length);
            remote.guess(ranges, true);
        }
        let (mut estimate, mut trail) = (MetadataSize::default(), Trail::new(length));
        let mut attempt = |memory_bytes: u64| {
            let (memory_bytes, mut thread) =
                (memory_bytes.max(LEAST_WORKER_BYTES), Some(self.threads.take(1)));
            self.workers.with_worker(None, |worker| {
                worker.send(&Request::Index {
                    file: file.address.clone(),
                    reach: file.reach,
                    memory_bytes,
                })?;
                loop {
                    match (worker.receive()?, &file.remote) {
                        (Reply::Fetch { offset, length, base }, Some(remote)) => {
                            let range = offset..offset.saturating_add(length);
                            trail.add(range.clone());
                            // From its first wait on, a worker mostly waits, and leaves its core to another.
                            remote.serve(range, &mut || drop(thread.take()), &mut |bytes| {
                                remote.follow_node(bytes, base);
                                worker.give(bytes)
                            })?;
                        }
                        (Reply::Estimate(size), _) => estimate = size,
                        (Reply::Index(packed), _) => return Ok(Ok(packed)),
                        (Reply::Failed(failure), _) => return Ok(Err(failure)),
                        _ => return Err(unexpected_reply()),
                    }
                }
            })
        };
        let memory = self.memory.get_or_init(|| Permits::new(budget::room() / 2));
        let waiting = file.remote.as_ref().map_or(0, |it| MOST_WAITING_WORKERS.min(it.concurrency() as u64));
        let most = waiting.max(self.threads.total);
        let share = memory.total / (memory.total / LEAST_WORKER_BYTES).clamp(1, most);
        let permit = memory.take(share);
        let mut answer = attempt(share);
        drop(permit);
        if let Err(WorkerError::OutOfMemory) = answer {
            let _all = memory.take(memory.total);
            self.workers.end_idle_workers(0);
            answer = attempt(budget::room().saturating_sub(WORKER_CODE_BYTES));
        }
        if file.remote.is_some() {
            *lock(&self.trail) = trail;
            if memory.are_all_free() {
                self.workers.end_idle_workers(SPARE_WORKERS.max(self.threads.total as usize));
            }
        }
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

/// `origin` tells files of one stamp apart: the path as it was given, or a hash of the whole URL.
fn key(origin: &[u8], reach: Reach, stamp: &Stamp, length: u64) -> Key {
    let (mut hasher, mut key) = (blake3::Hasher::new(), Key::default());
    let facts = format!("{:?}", (reach, &stamp.location, &stamp.version, stamp.bytes, length));
    hasher.update(facts.as_bytes()).update(origin).finalize_xof().fill(&mut key);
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
