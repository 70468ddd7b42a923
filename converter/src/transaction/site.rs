//! A store that may be emptied, and whose folder we know if it has one.

use std::fs;
use std::io::{self, BufRead, BufReader, BufWriter, ErrorKind, Seek, Write};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use crate::engine::ThreadPool;
use crate::lock;
use crate::model::split_path;
use crate::store::{ByteRange, LocalStore, MARK, OWN_FOLDER, ROOT_KEYS, Store};
use crate::{Error, Result};

const PARALLEL_REQUESTS: usize = 8;
const KEYS_IN_MEMORY_BYTES: usize = 1 << 20;

/// A place where a store is, or is to be.
#[derive(Clone)]
pub struct Site {
    pub store: Arc<dyn Store>,
    pub folder: Option<PathBuf>,
}

/// What a site holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Holding {
    Nothing,
    Unfinished,
    Store,
    Other,
}

pub fn is_temporary(key: &str) -> bool {
    split_path(key).1.starts_with(LocalStore::TEMPORARY_PREFIX)
}

pub fn is_inside(key: &str, folder: &str) -> bool {
    key.strip_prefix(folder).is_some_and(|rest| rest.starts_with('/'))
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
    pub fn local(folder: PathBuf) -> Self {
        Self { store: Arc::new(LocalStore::new(&folder)), folder: Some(folder) }
    }

    /// Its own disk if it has one, since the system's temporary folder is often small or in memory.
    pub fn default_scratch(&self) -> PathBuf {
        self.folder.as_ref().map_or_else(std::env::temp_dir, |folder| folder.join(super::WORK_FOLDER))
    }

    /// Whether a reader finds a store here.
    pub fn opens(&self) -> Result<bool> {
        let requests = ROOT_KEYS.map(|key| (key.to_owned(), ByteRange::Whole));
        Ok(self.store.get_many(&requests)?.iter().any(Option::is_some))
    }

    pub fn holding(&self) -> Result<Holding> {
        if self.folder.as_ref().is_some_and(|path| path.symlink_metadata().is_ok() && !path.is_dir()) {
            return Ok(Holding::Other);
        }
        if self.store.size(MARK)?.is_some() {
            return Ok(Holding::Unfinished);
        }
        for key in ["zarr.json", ".zgroup", ".zarray"] {
            if let Some(document) = self.store.get(key, ByteRange::Whole)? {
                // A full parse would refuse the bare NaN that zarr-python writes.
                let is_zarr = String::from_utf8_lossy(&document).contains("\"zarr_format\"");
                return Ok(if is_zarr { Holding::Store } else { Holding::Other });
            }
        }
        let mut is_used = self.store.folders("")?.iter().any(|name| name != OWN_FOLDER);
        if !is_used {
            self.store.list("", &mut |key, _| is_used |= !is_temporary(key))?;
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

    /// Removes what is below `folder`.
    pub fn remove_below(&self, folder: &str) -> Result<()> {
        match &self.folder {
            Some(root) => remove(&root.join(folder)),
            None => self.for_each(folder, |_| true, |key, _| self.store.delete(key)),
        }
    }

    /// Removes everything outside our own folder, starting with what makes the store open.
    pub fn remove_data(&self) -> Result<()> {
        ROOT_KEYS.iter().try_for_each(|key| self.store.delete(key))?;
        let Some(root) = &self.folder else {
            return self.for_each("", |key| !is_inside(key, OWN_FOLDER), |key, _| self.store.delete(key));
        };
        let entries = fs::read_dir(root)
            .and_then(Iterator::collect::<io::Result<Vec<_>>>)
            .map_err(Error::io("list", root.display()))?;
        entries
            .iter()
            .filter(|entry| entry.file_name() != OWN_FOLDER)
            .try_for_each(|entry| remove(&entry.path()))
    }
}
