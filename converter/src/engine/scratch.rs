//! Scratch space: where an array waits between two passes, in a folder or a bucket.

mod staged;

use std::fs;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use staged::{Staged, Staging};

use super::{Drain, Outlet};
use crate::layout::Grid;
use crate::plan::Step;
use crate::source::ArrayReader;
use crate::store::{LocalStore, Store};
use crate::{Error, Result, machine};

/// The scratch files of one run. Nothing is made until it is needed.
pub struct ScratchSpace {
    store: Arc<dyn Store>,
    folder: PathBuf,
}

impl ScratchSpace {
    /// Scratch files in `folder`, which holds nothing else.
    pub fn new(folder: PathBuf) -> Self {
        Self { store: Arc::new(LocalStore::new(&folder)), folder }
    }

    /// The same, but with the files in `store`, which holds nothing else.
    #[must_use]
    pub fn kept_in(self, store: Arc<dyn Store>) -> Self {
        Self { store, ..self }
    }

    /// The folder on this machine. With [`Self::kept_in`] it stays unused.
    pub fn folder(&self) -> &Path {
        &self.folder
    }

    /// Where the files are.
    pub fn store(&self) -> &dyn Store {
        &*self.store
    }

    /// The space that a new plan can count on, that of an earlier run's files included.
    pub fn available_bytes(&self) -> u64 {
        if self.store.is_remote() {
            return u64::MAX;
        }
        let mut bytes = machine::free_space(&self.folder);
        let _ = self.store.list("", &mut |_, size| bytes = bytes.saturating_add(size));
        bytes
    }

    /// The memory that writing one file takes, which is none on a disk.
    pub fn buffer_bytes(&self) -> u64 {
        self.store.buffer_bytes()
    }

    /// Removes the files that no step of a new plan writes, and those that were left half written.
    pub fn keep_only<'a>(&self, steps: impl Iterator<Item = &'a Step>) -> Result<()> {
        let wanted: Vec<_> =
            steps.filter_map(|step| Some(staged::name(step, &step.blocks, step.to.as_ref()?))).collect();
        for name in self.store.folders("")?.iter().filter(|name| !wanted.contains(name)) {
            staged::remove(&*self.store, name)?;
        }
        let mut torn = Vec::new();
        self.store.list("", &mut |key, _| {
            torn.extend(key.contains(LocalStore::TEMPORARY_PREFIX).then(|| key.to_owned()));
        })?;
        torn.iter().try_for_each(|key| self.store.delete(key))
    }

    /// Makes what was written so far survive a power cut.
    pub fn sync(&self) -> Result<()> {
        if self.folder.exists() { self.store.sync() } else { Ok(()) }
    }

    /// Removes every file, and the folder.
    pub fn clear(&self) -> Result<()> {
        self.keep_only(std::iter::empty())?;
        self.store.abort_uploads()?;
        match fs::remove_dir_all(&self.folder) {
            Err(error) if error.kind() != ErrorKind::NotFound => {
                Err(Error::io("remove", self.folder.display())(error))
            }
            _ => Ok(()),
        }
    }

    /// The reader and its cells, if `step` reads what another has staged.
    pub(super) fn reader(&self, step: &Step) -> Result<Option<(Box<dyn ArrayReader>, Grid)>> {
        let Some(written) = &step.from else { return Ok(None) };
        let staged = Staged::new(self.store.clone(), step, written, &step.blocks);
        let cells = staged.fragments().clone();
        Ok(Some((Box::new(staged), cells)))
    }

    fn staging<'a>(&self, step: &Step, outlet: &'a dyn Outlet) -> Result<Option<Staging<'a>>> {
        let staged = |read| Staged::new(self.store.clone(), step, &step.blocks, read);
        step.to.as_ref().map(|read| Staging::begin(staged(read), outlet)).transpose()
    }

    /// The drain, if `step` stages its array for another.
    pub(super) fn drain<'a>(
        &self,
        step: &Step,
        outlet: &'a dyn Outlet,
    ) -> Result<Option<Box<dyn Drain + 'a>>> {
        Ok(self.staging(step, outlet)?.map(|staging| Box::new(staging) as _))
    }

    /// Whether an earlier run staged all that `step` stages.
    pub(super) fn is_complete(&self, step: &Step, outlet: &dyn Outlet) -> bool {
        let staging = self.staging(step, outlet).ok().flatten();
        staging.is_some_and(|it| step.blocks.split(&step.region).all(|block| !it.wants(&block)))
    }

    /// Removes the files that `step` has read, if any.
    pub fn remove_input(&self, step: &Step) -> Result<()> {
        let name = step.from.as_ref().map(|written| staged::name(step, written, &step.blocks));
        name.map_or(Ok(()), |name| staged::remove(&*self.store, &name))
    }
}
