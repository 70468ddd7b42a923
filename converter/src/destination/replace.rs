//! `--overwrite`: the new store is built elsewhere, and takes the old one's place once it is complete.

use std::ffi::OsString;
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::site::{Holding, OWN_FOLDER, ROOT_KEYS, Site, is_inside, remove};
use crate::dataset::join_path;
use crate::store::{ObjectWriter, Part, Store};
use crate::{Error, Result};

/// A bucket may have no room beside the store, or we no right to it.
const INNER_FOLDER: &str = ".zarrsmith/new";
const COPY_BYTES: u64 = 4 << 20;

fn sibling(folder: &Path, suffix: &str) -> PathBuf {
    let name = [".".as_ref(), folder.file_name().unwrap_or_default(), suffix.as_ref()];
    folder.with_file_name(name.into_iter().collect::<OsString>())
}

/// Where the replacement of `old` is built.
pub fn site_for(old: &Site) -> Site {
    match &old.folder {
        Some(folder) => Site::local(sibling(folder, ".zarrsmith-new")),
        None => Site { store: Arc::new(Inner(old.store.clone())), folder: None },
    }
}

/// Puts the folder `new` in the place of `old`, at once where the file system can.
pub fn swap_folders(old: &Path, new: &Path) -> Result<()> {
    use rustix::fs::{CWD, RenameFlags, renameat_with};
    if renameat_with(CWD, new, CWD, old, RenameFlags::EXCHANGE).is_ok() {
        return Ok(());
    }
    if old.exists() {
        let aside = sibling(old, ".zarrsmith-old");
        remove(&aside)?;
        fs::rename(old, aside).map_err(Error::io("replace", old.display()))?;
    }
    fs::rename(new, old).map_err(Error::io("replace", old.display()))
}

/// Removes the store that `folder` has replaced.
pub fn remove_replaced(folder: &Path) -> Result<()> {
    let exchanged = Site::local(sibling(folder, ".zarrsmith-new"));
    let is_in_use = exchanged.holding()? == Holding::Unfinished;
    exchanged
        .folder
        .iter()
        .filter(|_| !is_in_use)
        .chain([&sibling(folder, ".zarrsmith-old")])
        .try_for_each(|path| remove(path))
}

/// Objects cannot be renamed, so they are copied. Meanwhile neither store opens at `old`.
pub fn copy_over(old: &Site, new: &Site, last_keys: &[&str]) -> Result<()> {
    old.remove_data()?;
    let copy = |key: &str, size: u64| {
        let fetch = |start: u64| {
            let part = if size == 0 { Part::Whole } else { Part::Range(start..size.min(start + COPY_BYTES)) };
            new.store
                .get(key, part)?
                .ok_or_else(|| Error::io("copy", key)(std::io::ErrorKind::NotFound.into()))
        };
        if size <= COPY_BYTES {
            return old.store.put(key, &fetch(0)?);
        }
        let mut writer = old.store.create(key)?;
        (0..size).step_by(COPY_BYTES as usize).try_for_each(|start| writer.append(&fetch(start)?))?;
        writer.finish()
    };
    let is_metadata = |key: &str| ROOT_KEYS.contains(&crate::dataset::split_path(key).1);
    for metadata in [false, true] {
        new.for_each(
            "",
            |key| !is_inside(key, OWN_FOLDER) && !last_keys.contains(&key) && is_metadata(key) == metadata,
            copy,
        )?;
    }
    last_keys.iter().try_for_each(|key| copy(key, new.store.size(key)?.unwrap_or(0)))
}

/// The store in [`INNER_FOLDER`] of another.
struct Inner(Arc<dyn Store>);

fn outer(key: &str) -> String {
    join_path(INNER_FOLDER, key).trim_end_matches('/').to_owned()
}

impl Store for Inner {
    fn location(&self) -> String {
        self.0.location()
    }

    fn get(&self, key: &str, part: Part) -> Result<Option<Vec<u8>>> {
        self.0.get(&outer(key), part)
    }

    fn size(&self, key: &str) -> Result<Option<u64>> {
        self.0.size(&outer(key))
    }

    fn put(&self, key: &str, bytes: &[u8]) -> Result<()> {
        self.0.put(&outer(key), bytes)
    }

    fn put_many(&self, objects: &[(String, &[u8])]) -> Result<()> {
        self.0.put_many(&objects.iter().map(|(key, bytes)| (outer(key), *bytes)).collect::<Vec<_>>())
    }

    fn abort_uploads(&self) -> Result<()> {
        self.0.abort_uploads()
    }

    fn put_new(&self, key: &str, bytes: &[u8]) -> Result<bool> {
        self.0.put_new(&outer(key), bytes)
    }

    fn create(&self, key: &str) -> Result<Box<dyn ObjectWriter>> {
        self.0.create(&outer(key))
    }

    fn delete(&self, key: &str) -> Result<()> {
        self.0.delete(&outer(key))
    }

    fn list(&self, folder: &str, visit: &mut dyn FnMut(&str, u64)) -> Result<()> {
        self.0.list(&outer(folder), &mut |key, size| visit(&key[INNER_FOLDER.len() + 1..], size))
    }

    fn folders(&self, folder: &str) -> Result<Vec<String>> {
        self.0.folders(&outer(folder))
    }

    fn sync(&self) -> Result<()> {
        self.0.sync()
    }

    fn concurrency(&self) -> usize {
        self.0.concurrency()
    }

    fn buffer_bytes(&self) -> u64 {
        self.0.buffer_bytes()
    }

    fn is_remote(&self) -> bool {
        self.0.is_remote()
    }
}
