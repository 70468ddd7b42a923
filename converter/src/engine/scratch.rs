//! Scratch space: where an array waits between two passes, in a folder or a bucket.

mod staged;

use std::fs;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use staged::{Staged, Staging};

use super::{Drain, Output};
use crate::engine::ArrayReader;
use crate::layout::Grid;
use crate::plan::Pass;
use crate::store::{Guard, Guarded, LocalStore, Store};
use crate::{Error, Result, machine};

/// The scratch files of one run. Nothing is made until it is needed.
pub struct ScratchSpace {
    store: Arc<dyn Store>,
    folder: PathBuf,
    /// Whether the files are in `folder`, where they can be read straight into a block.
    is_in_folder: bool,
}

impl ScratchSpace {
    /// Scratch files in `folder`, which holds nothing else.
    pub fn new(folder: PathBuf) -> Self {
        Self { store: Arc::new(LocalStore::new(&folder)), folder, is_in_folder: true }
    }

    /// The same, but with the files in `store`, which holds nothing else.
    #[must_use]
    pub fn kept_in(self, store: Arc<dyn Store>) -> Self {
        Self { store, is_in_folder: false, ..self }
    }

    /// The same, but nothing is written or removed without the consent of `guard`.
    #[must_use]
    pub fn guarded(&self, guard: Guard) -> Self {
        Self { store: Arc::new(Guarded::new(&self.store, guard)), folder: self.folder.clone(), ..*self }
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

    /// Removes the files that no pass of a new plan writes, and those that were left half written.
    pub fn keep_only<'a>(&self, passes: impl Iterator<Item = &'a Pass>) -> Result<()> {
        let wanted: Vec<_> =
            passes.filter_map(|pass| Some(staged::name(pass, &pass.blocks, pass.to.as_ref()?))).collect();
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

    /// The reader and its cells, if `pass` reads what another has staged.
    pub(super) fn reader(&self, pass: &Pass) -> Result<Option<(Box<dyn ArrayReader>, Grid)>> {
        let Some(written) = &pass.from else { return Ok(None) };
        let staged = Staged::new(self, pass, written, &pass.blocks);
        let cells = staged.fragments().clone();
        Ok(Some((Box::new(staged), cells)))
    }

    fn staging<'a>(&self, pass: &Pass, output: &'a dyn Output) -> Result<Option<Staging<'a>>> {
        let staged = |read| Staged::new(self, pass, &pass.blocks, read);
        pass.to.as_ref().map(|read| Staging::begin(staged(read), output)).transpose()
    }

    /// The drain, if `pass` stages its array for another.
    pub(super) fn drain<'a>(
        &self,
        pass: &Pass,
        output: &'a dyn Output,
    ) -> Result<Option<Box<dyn Drain + 'a>>> {
        Ok(self.staging(pass, output)?.map(|staging| Box::new(staging) as _))
    }

    /// Whether an earlier run staged all that `pass` stages.
    pub(super) fn is_complete(&self, pass: &Pass, output: &dyn Output) -> bool {
        let staging = self.staging(pass, output).ok().flatten();
        staging.is_some_and(|it| (0..pass.task_count()).all(|task| !it.wants(&pass.task(task))))
    }

    /// Removes the files that `pass` has read, if any.
    pub fn remove_input(&self, pass: &Pass) -> Result<()> {
        let name = pass.from.as_ref().map(|written| staged::name(pass, written, &pass.blocks));
        name.map_or(Ok(()), |name| staged::remove(&*self.store, &name))
    }
}
