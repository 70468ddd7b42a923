//! The back end of `--overwrite`: the new store is built elsewhere, and takes the old one's place once it is complete.
//!
//! From the moment at which the old store is touched, the destination's own record says that a commit is under way.
//! Any later command then completes it.

use std::ffi::OsString;
use std::fs;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::footprint::{Footprint, is_own};
use super::site::{self, Site};
use super::{Backend, ConvertIntent, Destination, Lease, Record, Transaction};
use crate::model::split_path;
use crate::store::{ByteRange, LocalStore, ROOT_KEYS, Subfolder};
use crate::zarr::root::DOCUMENTS;
use crate::zarr::unfinished::RECORD;
use crate::{Error, Result};

/// A bucket may have no room beside the store, or we no right to it.
const INNER_FOLDER: &str = ".zarrsmith/new";
const NEW: &str = ".zarrsmith-new";
/// Where the old store waits, on a file system that cannot exchange two folders.
const ASIDE: &str = ".zarrsmith-old";
const COPY_BYTES: u64 = 4 << 20;

fn sibling(folder: &Path, suffix: &str) -> PathBuf {
    let name = [".".as_ref(), folder.file_name().unwrap_or_default(), suffix.as_ref()];
    folder.with_file_name(name.into_iter().collect::<OsString>())
}

/// Where the replacement of `old` is built.
pub(super) fn site_for(old: &Site) -> Site {
    let Some(folder) = &old.folder else {
        return Site::new(Arc::new(Subfolder::new(old.store.clone(), INNER_FOLDER)), None);
    };
    let new = sibling(folder, NEW);
    Site::new(Arc::new(LocalStore::new(&new).with_permissions_of(folder)), Some(new))
}

fn committing(record: Option<&Record>) -> Option<ConvertIntent> {
    record.and_then(Record::conversion).filter(|it| it.is_committing).cloned()
}

/// See [`Transaction::recover`].
pub(super) fn recover(destination: &Destination, sync: bool) -> Result<()> {
    if let Some(folder) = &destination.site.folder
        && !folder.exists()
        && sibling(folder, ASIDE).exists()
        && committing(Record::read(&*site_for(&destination.site).store, destination.location())?.as_ref())
            .is_some()
    {
        let (mut transaction, _) = Transaction::lock(destination, Backend::Replace, sync)?;
        transaction.lease.pause()?;
        fs::rename(sibling(folder, NEW), folder).map_err(Error::io("replace", folder.display()))?;
        transaction.arrive();
    }
    if committing(destination.record().ok().flatten().as_ref()).is_some() {
        let (mut transaction, _) = Transaction::lock(destination, Backend::InPlace, sync)?;
        transaction.lock_enclosing()?;
        transaction.complete_replacement()?;
    }
    Ok(())
}

impl Transaction<'_> {
    /// Puts the new store in the destination's place, unless that has changed since the user asked for it.
    pub(super) fn commit_replacement(mut self) -> Result<()> {
        let destination = self.destination;
        let Some(intent) = self.record.as_ref().and_then(Record::conversion).cloned() else { return Ok(()) };
        let mut lease = Lease::acquire(destination.site.store.clone(), destination.location())?;
        let old = destination.site.guarded(lease.guard());
        if let Err(error) = require_unchanged(destination, &intent) {
            if !lease.is_inherited {
                let _ = super::release(&old, &mut lease);
            }
            return Err(error);
        }
        let record = Record::Convert(ConvertIntent { is_committing: true, ..intent });
        match &destination.site.folder {
            Some(folder) => {
                self.announce(record)?;
                lease.pause()?;
                self.lease.pause()?;
                swap_folders(folder, &sibling(folder, NEW))?;
                lease.forget();
                self.arrive();
                self.flush()?;
            }
            None => {
                (self.lease, self.site, self.backend) = (lease, old, Backend::InPlace);
                self.site.store.abort_uploads()?;
                self.announce(record)?;
            }
        }
        self.complete_replacement()
    }

    /// Goes on in the destination, to which the new store's folder has moved with its lease and its record.
    fn arrive(&mut self) {
        let site = &self.destination.site;
        self.lease.resume(site.store.clone());
        (self.site, self.backend) = (site.guarded(self.lease.guard()), Backend::InPlace);
    }

    /// The rest of a commit, which can be repeated from any point.
    fn complete_replacement(mut self) -> Result<()> {
        let Some(ConvertIntent { footprint: Some(new), replaced: Some(old), .. }) =
            committing(self.record.as_ref())
        else {
            return Ok(());
        };
        if let Some(folder) = &self.site.folder {
            for retired in [NEW, ASIDE].map(|suffix| sibling(folder, suffix)).iter().filter(|it| it.exists())
            {
                self.carry_over(retired, folder, &old.footprint)?;
                self.flush()?;
                site::remove(retired)?;
            }
        } else {
            let built = site_for(&self.site);
            if built.store.size(RECORD)?.is_some() {
                self.site.remove_store(&old.footprint.with(&new))?;
                copy(&built, &self.site)?;
                built.store.delete(RECORD)?;
            }
            self.site.remove_below(INNER_FOLDER)?;
        }
        self.refresh_enclosing()?;
        self.close()
    }

    /// Moves all that is no part of the `retired` store, whose footprint is `old`, to the same place in `folder`.
    fn carry_over(&self, retired: &Path, folder: &Path, old: &Footprint) -> Result<()> {
        let mut entries = walkdir::WalkDir::new(retired).min_depth(1).into_iter();
        while let Some(entry) = entries.next() {
            let Some(entry) = site::unless_gone(entry, retired)? else { continue };
            let key = site::key_of(&entry, retired);
            if is_own(&key) || old.owns(&key) || (old.has_node(&key) && !entry.file_type().is_file()) {
                continue;
            }
            self.guard()()?;
            move_entry(entry.path().strip_prefix(retired).unwrap_or(entry.path()), retired, folder)
                .map_err(Error::io("keep", entry.path().display()))?;
            if entry.file_type().is_dir() {
                entries.skip_current_dir();
            }
        }
        Ok(())
    }
}

fn require_unchanged(destination: &Destination, intent: &ConvertIntent) -> Result<()> {
    let (Some(old), Some(new)) = (&intent.replaced, &intent.footprint) else { return Ok(()) };
    let now = destination.require_room(&destination.site, &old.footprint, new)?;
    if now.is_none() || now == old.fingerprint { Ok(()) } else { Err(destination.changed_since()) }
}

/// Moves `entry` from one folder to another, and never over something else. New folders above it are as private as
/// the old ones.
fn move_entry(entry: &Path, from: &Path, to: &Path) -> std::io::Result<()> {
    let parents: Vec<_> = entry.ancestors().skip(1).collect();
    for parent in parents.into_iter().rev().filter(|it| !to.join(it).exists()) {
        fs::create_dir(to.join(parent))?;
        fs::set_permissions(to.join(parent), from.join(parent).metadata()?.permissions())?;
    }
    if to.join(entry).symlink_metadata().is_ok() {
        return Err(std::io::Error::new(
            ErrorKind::AlreadyExists,
            "the new store has something of that name",
        ));
    }
    fs::rename(from.join(entry), to.join(entry))
}

/// Puts the folder `new` in the place of `old`, at once where the file system can.
fn swap_folders(old: &Path, new: &Path) -> Result<()> {
    use rustix::fs::{CWD, RenameFlags, renameat_with};
    if renameat_with(CWD, new, CWD, old, RenameFlags::EXCHANGE).is_ok() {
        return Ok(());
    }
    let moved = fs::rename(old, sibling(old, ASIDE)).and_then(|()| fs::rename(new, old));
    moved.map_err(Error::io("replace", old.display()))
}

/// Objects cannot be renamed, so they are copied: the data, the nodes' documents, and last what makes the store open.
fn copy(from: &Site, to: &Site) -> Result<()> {
    let copy = |key: &str, size: u64| {
        let fetch = |start: u64| {
            let range = match size {
                0 => ByteRange::Whole,
                _ => ByteRange::Range(start..size.min(start + COPY_BYTES)),
            };
            from.store.get(key, range)?.ok_or_else(|| Error::io("copy", key)(ErrorKind::NotFound.into()))
        };
        if size <= COPY_BYTES {
            return to.store.put(key, &fetch(0)?);
        }
        let mut writer = to.store.create(key)?;
        writer.limit_to(size);
        (0..size).step_by(COPY_BYTES as usize).try_for_each(|start| writer.append(&fetch(start)?))?;
        writer.finish()
    };
    for documents in [false, true] {
        let is_due = |key: &str| DOCUMENTS.contains(&split_path(key).1) == documents;
        from.for_each("", |key| !is_own(key) && !ROOT_KEYS.contains(&key) && is_due(key), copy)?;
    }
    ROOT_KEYS.iter().try_for_each(|key| from.store.size(key)?.map_or(Ok(()), |size| copy(key, size)))
}
