//! `--overwrite`: the new store is built elsewhere, and takes the old one's place once it is complete.

use std::ffi::OsString;
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::OWN_FOLDER;
use super::site::{Holding, Site, is_inside, remove};
use crate::store::ROOT_KEYS;
use crate::store::{ByteRange, Subfolder};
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
        None => Site { store: Arc::new(Subfolder::new(old.store.clone(), INNER_FOLDER)), folder: None },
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
            let part = if size == 0 {
                ByteRange::Whole
            } else {
                ByteRange::Range(start..size.min(start + COPY_BYTES))
            };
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
    let is_metadata = |key: &str| ROOT_KEYS.contains(&crate::model::split_path(key).1);
    for metadata in [false, true] {
        new.for_each(
            "",
            |key| !is_inside(key, OWN_FOLDER) && !last_keys.contains(&key) && is_metadata(key) == metadata,
            copy,
        )?;
    }
    last_keys.iter().try_for_each(|key| copy(key, new.store.size(key)?.unwrap_or(0)))
}
