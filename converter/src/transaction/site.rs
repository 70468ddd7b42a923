//! The place of a store, and what it holds.

use std::fs;
use std::io::{self, BufRead, BufReader, BufWriter, ErrorKind, Seek, Write};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use super::footprint::{Footprint, is_own};
use crate::engine::ThreadPool;
use crate::lock;
use crate::model::split_path;
use crate::store::{ByteRange, Guard, Guarded, LocalStore, MARK, OWN_FOLDER, ROOT_KEYS, Store};
use crate::zarr::root::NODE_KEYS;
use crate::zarr::unfinished::Unfinished;
use crate::{Error, Result};

const PARALLEL_REQUESTS: usize = 8;
const KEYS_IN_MEMORY_BYTES: usize = 1 << 20;

/// A place where a store is, or is to be.
#[derive(Clone)]
pub struct Site {
    pub store: Arc<dyn Store>,
    /// Where the store is on this machine, unless it is in a bucket.
    pub folder: Option<PathBuf>,
    /// Asked before anything is removed from the folder.
    guard: Guard,
}

/// What a site holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Holding {
    Nothing,
    Unfinished(Unfinished),
    Store,
    /// Files that are no Zarr store.
    Other,
}

pub fn is_temporary(key: &str) -> bool {
    split_path(key).1.starts_with(LocalStore::TEMPORARY_PREFIX)
}

/// Removes a file or a whole folder, if it exists.
pub fn remove(path: &Path) -> Result<()> {
    let removal = path
        .symlink_metadata()
        .and_then(|it| if it.is_dir() { fs::remove_dir_all(path) } else { fs::remove_file(path) });
    match removal {
        Err(error) if error.kind() != ErrorKind::NotFound => Err(Error::io("remove", path.display())(error)),
        _ => Ok(()),
    }
}

impl Site {
    pub fn new(store: Arc<dyn Store>, folder: Option<PathBuf>) -> Self {
        Self { store, folder, guard: Arc::new(|| Ok(())) }
    }

    /// The same place, where nothing is changed without the consent of `guard`.
    pub fn guarded(&self, guard: Guard) -> Self {
        Self { store: Arc::new(Guarded::new(&self.store, guard.clone())), folder: self.folder.clone(), guard }
    }

    /// Its own disk if it has one, since the system's temporary folder is often small or in memory.
    pub fn default_scratch(&self) -> PathBuf {
        self.folder.as_ref().map_or_else(std::env::temp_dir, |folder| folder.join(super::WORK_FOLDER))
    }

    /// What is here, to someone who does not hold the lease.
    pub fn holding(&self) -> Result<Holding> {
        if self.folder.as_ref().is_some_and(|path| path.symlink_metadata().is_ok() && !path.is_dir()) {
            return Ok(Holding::Other);
        }
        self.holding_given(self.store.size(MARK)?.is_some())
    }

    /// What is here, where `has_lease` tells whether another writer has left its lease.
    pub fn holding_given(&self, has_lease: bool) -> Result<Holding> {
        if let Some(unfinished) = Unfinished::given(&*self.store, has_lease)? {
            return Ok(Holding::Unfinished(unfinished));
        }
        for key in NODE_KEYS {
            if let Some(document) = self.store.get(key, ByteRange::Whole)? {
                // A full parse would refuse the bare NaN that zarr-python writes.
                let is_zarr = String::from_utf8_lossy(&document).contains("\"zarr_format\"");
                return Ok(if is_zarr { Holding::Store } else { Holding::Other });
            }
        }
        let mut is_used = self.store.folders("")?.iter().any(|name| name != OWN_FOLDER);
        if !is_used {
            self.store.list("", &mut |key, _| is_used |= !is_temporary(key) && !is_own(key))?;
        }
        Ok(if is_used { Holding::Other } else { Holding::Nothing })
    }

    /// Calls `act` on several threads for each object below `folder` that is `wanted`, with its size.
    pub fn for_each(
        &self,
        folder: &str,
        wanted: impl Fn(&str) -> bool,
        act: impl Fn(&str, u64) -> Result<()> + Sync,
    ) -> Result<()> {
        // There can be more keys than the budget has room for.
        let failed = || Error::io("list", self.store.location());
        let (mut spool, mut written) =
            (BufWriter::new(tempfile::spooled_tempfile(KEYS_IN_MEMORY_BYTES)), Ok(()));
        self.store.list(folder, &mut |key, size| {
            if wanted(key) && written.is_ok() {
                written = writeln!(spool, "{}", serde_json::json!((key, size)));
            }
        })?;
        let mut spool =
            written.and_then(|()| spool.into_inner().map_err(io::Error::from)).map_err(failed())?;
        spool.rewind().map_err(failed())?;
        let lines = Mutex::new(BufReader::new(spool).lines());
        let threads = if self.store.is_remote() { PARALLEL_REQUESTS } else { 1 };
        ThreadPool::run(threads, threads, &(), |lane| {
            while let Some(line) = { lock(&lines).next() } {
                let (key, size): (String, u64) =
                    line.and_then(|line| Ok(serde_json::from_str(&line)?)).map_err(failed())?;
                lane.pool().check()?;
                act(&key, size)?;
            }
            Ok(())
        })
    }

    /// Removes one of our own folders, with all that is in it.
    pub fn remove_below(&self, folder: &str) -> Result<()> {
        match &self.folder {
            Some(root) => (self.guard)().and_then(|()| remove(&root.join(folder))),
            None => self.for_each(folder, |_| true, |key, _| self.store.delete(key)),
        }
    }

    /// Removes the files that killed writers have left half written below `path`. Nothing may be being written there.
    pub fn remove_temporary_files(&self, path: &str) -> Result<()> {
        if self.folder.is_none() {
            return Ok(());
        }
        self.for_each(path, |key| is_temporary(key) && !is_own(key), |key, _| self.store.delete(key))
    }

    /// Removes the store that has this `footprint`, starting with what makes it open.
    pub fn remove_store(&self, footprint: &Footprint) -> Result<()> {
        ROOT_KEYS.iter().try_for_each(|key| self.store.delete(key))?;
        let Some(root) = &self.folder else {
            return self.for_each("", |key| footprint.owns(key), |key, _| self.store.delete(key));
        };
        // A link is not followed: what it leads to may be shared with another store.
        for entry in walkdir::WalkDir::new(root).min_depth(1).contents_first(true) {
            let Some(entry) = unless_gone(entry, root)? else { continue };
            let key = key_of(&entry, root);
            if !footprint.owns(&key) && !footprint.has_node(&key) {
                continue;
            }
            (self.guard)()?;
            if entry.file_type().is_dir() {
                // This fails, as it should, for a folder that holds something of the user's.
                let _ = fs::remove_dir(entry.path());
            } else if footprint.owns(&key) || entry.path_is_symlink() {
                remove(entry.path())?;
            }
        }
        Ok(())
    }
}

/// The key of an entry that was found below `root`.
pub fn key_of(entry: &walkdir::DirEntry, root: &Path) -> String {
    entry.path().strip_prefix(root).unwrap_or(entry.path()).to_string_lossy().into_owned()
}

/// An entry of a walk through `root`, unless it has vanished, as the temporary files of a lease do.
pub fn unless_gone(
    entry: walkdir::Result<walkdir::DirEntry>,
    root: &Path,
) -> Result<Option<walkdir::DirEntry>> {
    match entry.map_err(io::Error::from) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        other => other.map(Some).map_err(Error::io("list", root.display())),
    }
}
