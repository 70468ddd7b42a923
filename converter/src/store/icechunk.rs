//! Icechunk repositories, which keep every version of a Zarr v3 store.
//!
//! The `icechunk` crate reads and writes the format, through our own [`Store`]. A [`View`] shows one snapshot as a
//! `Store`, so the stages above need not know of repositories. A [`Staging`] collects writes and makes them one commit.

mod cache;
mod contents;
mod draft;
mod history;
mod key;
mod references;
mod spool;
mod staging;
mod storage;
mod view;

use std::collections::HashMap;
use std::io::{self, ErrorKind};
use std::sync::{Arc, OnceLock};

pub use contents::Contents;
pub use draft::commit_bytes;
pub use history::Commit;
use icechunk::format::format_constants::ICECHUNK_FORMAT_MAGIC_BYTES;
use icechunk::format::snapshot::Snapshot;
use icechunk::format::{REPO_INFO_FILE_PATH, SNAPSHOTS_FILE_PATH, TRANSACTION_LOGS_FILE_PATH};
use icechunk::storage::ICError;
pub use references::new_prefixes;
pub use staging::Staging;
use storage::StoreStorage;
use tokio::runtime::Runtime;
pub use view::View;

use super::{ByteRange, Resolver, Store};
use crate::error::Place;
use crate::{Error, Result};

/// The branch that every repository has.
pub const MAIN: &str = "main";
/// The folder of a repository's chunks.
pub const CHUNK_FOLDER: &str = icechunk::format::CHUNKS_FILE_PATH;
/// In format 1, each branch is a file.
const MAIN_IN_FORMAT_1: &str = "refs/branch.main/ref.json";
/// The threads on which the crate waits for the store and decodes.
const MOST_THREADS: usize = 8;

/// Whether a repository is at the top of `store`.
pub fn is_repository(store: &dyn Store) -> Result<bool> {
    let start = |key: &str| match store.size(key) {
        Ok(Some(size @ 1..)) => {
            store.get(key, ByteRange::Range(0..size.min(64))).map(Option::unwrap_or_default)
        }
        // Servers that keep their listing private refuse an absent key.
        Err(Error::Io { cause, .. }) if cause.kind() == ErrorKind::PermissionDenied => Ok(Vec::new()),
        other => other.map(|_| Vec::new()),
    };
    Ok(start(REPO_INFO_FILE_PATH)?.starts_with(ICECHUNK_FORMAT_MAGIC_BYTES)
        || String::from_utf8_lossy(&start(MAIN_IN_FORMAT_1)?).contains("\"snapshot\""))
}

/// Whether `key` is one that the making of a repository writes before the repository exists.
pub fn is_written_first(key: &str) -> bool {
    [SNAPSHOTS_FILE_PATH, TRANSACTION_LOGS_FILE_PATH]
        .iter()
        .any(|folder| key == format!("{folder}/{}", Snapshot::INITIAL_SNAPSHOT_ID))
}

/// The Zarr store that `store` stands for: itself, or, if it holds a repository, the version `at`. Given the
/// location, `resolver` makes what reads its virtual chunks.
pub fn version_of(
    store: Arc<dyn Store>,
    at: Option<&str>,
    resolver: impl FnOnce(&str) -> Result<Resolver>,
) -> Result<Arc<dyn Store>> {
    if !is_repository(&*store)? {
        return Ok(store);
    }
    let repository = Repository::open(store, true)?;
    repository.follow(resolver(&repository.location())?);
    let contents = Contents::open(&repository, repository.resolve(at, "--at")?)?;
    if contents.is_empty() {
        let problem = format_args!("this Icechunk repository holds no data at {}", at.unwrap_or(MAIN));
        let remedy = "If a conversion was interrupted, run it again with --resume. Otherwise name another \
            branch, tag or snapshot with --at.";
        return Err(Place::file(repository.location()).error(problem, remedy));
    }
    Ok(Arc::new(View::of(contents)))
}

/// The error for a `flag` that only a repository takes.
pub fn no_repository(flag: &str, location: &str) -> Error {
    Error::Usage(format!("{flag} is for Icechunk repositories, and this is none. Leave it out."))
        .about(location)
}

/// An open repository.
pub struct Repository {
    inner: icechunk::Repository,
    runtime: Runtime,
    /// Dropped last: a remote store has a runtime of its own, which must not end inside ours.
    objects: Arc<dyn Store>,
    resolver: OnceLock<Resolver>,
    sync: bool,
}

impl Repository {
    /// The repository in `objects`. Without `sync`, a commit does not wait for its data to reach the disk.
    pub fn open(objects: Arc<dyn Store>, sync: bool) -> Result<Arc<Self>> {
        let storage = Arc::new(StoreStorage::new(&objects, sync));
        Self::start(objects, sync, icechunk::Repository::open(None, storage, HashMap::new()))
    }

    /// Makes a repository with no data, unless another writer does so first.
    pub fn create(objects: Arc<dyn Store>, sync: bool) -> Result<Arc<Self>> {
        let storage = Arc::new(StoreStorage::new(&objects, sync));
        let creation = icechunk::Repository::create(None, storage, HashMap::new(), None, false);
        match Self::start(objects.clone(), sync, creation) {
            Err(Error::Source { .. }) if is_repository(&*objects)? => Self::open(objects, sync),
            other => other,
        }
    }

    fn start(
        objects: Arc<dyn Store>,
        sync: bool,
        opening: impl Future<Output = icechunk::repository::RepositoryResult<icechunk::Repository>>,
    ) -> Result<Arc<Self>> {
        let mut builder = tokio::runtime::Builder::new_current_thread();
        let runtime = builder.enable_time().max_blocking_threads(MOST_THREADS).build();
        let runtime = runtime.map_err(Error::io("open", objects.location()))?;
        let inner = runtime.block_on(opening).map_err(|it| failure(&*objects, &it.kind))?;
        Ok(Arc::new(Self { inner, runtime, objects, resolver: OnceLock::new(), sync }))
    }

    /// Its path or URL, for messages.
    pub fn location(&self) -> String {
        self.objects.location()
    }

    /// Waits for a call of the crate.
    fn run<T, E: std::error::Error + 'static>(
        &self,
        call: impl Future<Output = Result<T, ICError<E>>>,
    ) -> Result<T> {
        self.check(self.runtime.block_on(call))
    }

    fn check<T, E: std::error::Error + 'static>(&self, result: Result<T, ICError<E>>) -> Result<T> {
        result.map_err(|it| failure(&*self.objects, &it.kind))
    }

    fn flush(&self) -> Result<()> {
        if self.sync { self.objects.sync() } else { Ok(()) }
    }

    /// A writer that is killed in a compare-and-swap on a disk leaves its half for the next one to complete. This
    /// completes it, so that the history is final before anything is decided from it.
    pub fn settle(&self) -> Result<()> {
        if !self.objects.is_remote()
            && let Some((bytes, version)) = self.objects.get_versioned(REPO_INFO_FILE_PATH)?
        {
            storage::swap(&*self.objects, REPO_INFO_FILE_PATH, &bytes, Some(&version))?;
        }
        Ok(())
    }
}

/// The crate's error as ours. A failure of the store keeps its kind.
fn failure(objects: &dyn Store, error: &(dyn std::error::Error + 'static)) -> Error {
    let causes: Vec<_> = std::iter::successors(Some(error), |it| it.source()).collect();
    if let Some(Error::Io { action, location, cause }) =
        causes.iter().find_map(|it| it.downcast_ref::<Error>())
    {
        return Error::io(action, location)(io::Error::new(cause.kind(), cause.to_string()));
    }
    // Below its first line, a message has the crate's own trace.
    let mut lines: Vec<_> =
        causes.iter().filter_map(|it| it.to_string().lines().next().map(str::to_owned)).collect();
    lines.dedup();
    let remedy = "Check that the repository is complete, and that Icechunk's own package opens it.";
    Place::file(objects.location()).error(format_args!("Icechunk reports: {}", lines.join(": ")), remedy)
}
