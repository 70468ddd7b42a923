//! A change to a finished store: its lock, and the record that lets a later run complete it.

use std::fs;
use std::path::PathBuf;
use std::sync::Arc;

use super::site::{self, Holding};
use super::{Destination, Lease, MARK, WORK_FOLDER, lease, replace};
use crate::Result;
use crate::store::{LocalStore, OWN_FOLDER, Store};
use crate::zarr::unfinished::{ChangeKind, INTENT, Intent, Record, Unfinished};

const VERSION: u32 = 1;

/// A store that this process alone is changing. Dropped, it stays unfinished only if it may have been touched.
pub struct Change<'a> {
    destination: &'a Destination,
    kind: ChangeKind,
    lease: Lease,
    sync: bool,
    earlier: Option<Intent>,
    /// What the store records now.
    recorded: Option<Intent>,
    keeps_mark: bool,
    is_new_folder: bool,
}

impl Destination {
    /// Fails unless a change of this kind may begin or go on here. Tells whether the destination is empty.
    pub fn admit(&self, kind: ChangeKind) -> Result<bool> {
        match (self.site.holding()?, Unfinished::of(&*self.site.store)?) {
            (_, Some(other)) if !other.may_be_completed_by(Some(kind)) => {
                lease::require_no_writer(&*self.site.store, &self.location)?;
                Err(other.refusal(&self.location))
            }
            (Holding::Nothing, _) if kind == ChangeKind::Sync => Ok(true),
            (Holding::Nothing, _) => Err(self.refusal("there is no Zarr store here", "Check the path.")),
            (Holding::Other, _) => Err(self.refusal(
                "something exists here that is no Zarr store",
                "Check that it names a store's top folder.",
            )),
            (Holding::Store | Holding::Unfinished, _) => Ok(false),
        }
    }

    /// Whether a reader finds a store here.
    pub fn opens(&self) -> Result<bool> {
        self.site.opens()
    }

    /// What unfinished changes have announced.
    pub fn announced(&self) -> Result<Option<Intent>> {
        let record = Record::read(&*self.site.store)?;
        if record.as_ref().is_some_and(|record| record.version != VERSION) {
            return Err(
                self.refusal("a newer zarrsmith has begun a change here", "Complete it with that one.")
            );
        }
        Ok(record.map(|record| record.intent))
    }

    /// The store for replacing objects. With `sync`, a power cut leaves the old object or the new one.
    pub fn store_to_change(&self, sync: bool) -> Arc<dyn Store> {
        match self.site.folder.as_ref().filter(|_| sync) {
            Some(folder) => Arc::new(LocalStore::new(folder).flushing_each()),
            None => self.site.store.clone(),
        }
    }

    /// The folder for a change's scratch files, unless the user names one.
    pub fn default_scratch(&self) -> PathBuf {
        self.site.default_scratch()
    }

    /// Locks the store for a change, or takes over an interrupted one. Without `sync`, it never waits for the disk.
    pub fn change(&self, kind: ChangeKind, sync: bool) -> Result<Change<'_>> {
        self.admit(kind)?;
        let (store, replacement) = (&self.site.store, replace::site_for(&self.site).store);
        if replacement.size(MARK).is_ok_and(|size| size.is_some()) {
            lease::require_no_writer(&*replacement, &self.location)?;
        }
        let is_new_folder = self.site.folder.as_ref().is_some_and(|folder| !folder.exists());
        let lease = Lease::acquire_for(Some(kind), store.clone(), &self.location, true)?;
        if !lease.is_first() {
            store.abort_uploads()?;
        }
        let earlier = self.announced()?;
        let (recorded, keeps_mark) = (earlier.clone(), earlier.is_some());
        Ok(Change { destination: self, kind, lease, sync, earlier, recorded, keeps_mark, is_new_folder })
    }
}

impl Change<'_> {
    /// What interrupted runs have announced.
    pub fn earlier(&self) -> Option<&Intent> {
        self.earlier.as_ref()
    }

    /// The writer's lock.
    pub fn lease(&self) -> &Lease {
        &self.lease
    }

    /// Records, durably, what is about to be written. What was announced as touched before stays so.
    pub fn announce(&mut self, mut intent: Intent) -> Result<()> {
        for (array, regions) in self.recorded.iter().flat_map(|it| &it.touched) {
            intent.touched.entry(array.clone()).or_default().extend(regions.iter().cloned());
        }
        for regions in intent.touched.values_mut() {
            regions.sort_by(|a, b| (&a.start, &a.shape).cmp(&(&b.start, &b.shape)));
            regions.dedup();
        }
        let record = Record { version: VERSION, kind: self.kind, intent };
        self.keeps_mark = true;
        self.destination
            .store_to_change(self.sync)
            .put(INTENT, serde_json::json!(record).to_string().as_bytes())?;
        self.recorded = Some(record.intent);
        self.flush()
    }

    /// Fails if the heartbeat has found another writer here. It makes no request otherwise.
    pub fn require_lease(&self) -> Result<()> {
        if self.lease.is_lost() { self.lease.confirm(&self.destination.location) } else { Ok(()) }
    }

    /// Removes the empty folders at and below `path`, of which zarr-python would warn. Nothing may be being
    /// written there.
    pub fn prune(&self, path: &str) -> Result<()> {
        let site = &self.destination.site;
        let Some(root) = &site.folder else { return Ok(()) };
        let is_ours = |key: &str| site::is_inside(key, OWN_FOLDER);
        site.for_each(path, |key| site::is_temporary(key) && !is_ours(key), |key, _| site.store.delete(key))?;
        for entry in walkdir::WalkDir::new(root.join(path)).contents_first(true).into_iter().flatten() {
            // This fails, as it should, for a folder that holds anything.
            let _ = entry.file_type().is_dir().then(|| fs::remove_dir(entry.path()));
        }
        Ok(())
    }

    /// Makes all that was written durable, and fails if another writer has taken over.
    pub fn flush(&self) -> Result<()> {
        self.lease.confirm(&self.destination.location)?;
        if self.sync { self.destination.site.store.sync() } else { Ok(()) }
    }

    /// Makes the change durable, and removes every trace of the work.
    pub fn finish(mut self) -> Result<()> {
        let site = &self.destination.site;
        if self.keeps_mark {
            self.flush()?;
        }
        self.lease.rest();
        // Only a run that was killed leaves temporary files, and only in a folder.
        if self.earlier.is_some() && site.folder.is_some() {
            site.for_each("", site::is_temporary, |key, _| site.store.delete(key))?;
        }
        site.store.delete(INTENT)?;
        self.keeps_mark = true;
        self.unmark()
    }

    fn unmark(&mut self) -> Result<()> {
        let site = &self.destination.site;
        self.lease.rest();
        self.lease.confirm(&self.destination.location)?;
        site.remove_below(WORK_FOLDER)?;
        site.for_each(OWN_FOLDER, site::is_temporary, |key, _| site.store.delete(key))?;
        site.store.delete(MARK)?;
        // These fail, as they should, unless the folders are empty.
        if let Some(folder) = &site.folder {
            let _ = fs::remove_dir(folder.join(OWN_FOLDER));
            let _ = self.is_new_folder.then(|| fs::remove_dir(folder));
        }
        Ok(())
    }
}

impl Drop for Change<'_> {
    fn drop(&mut self) {
        if !self.keeps_mark {
            // A mark that stays only asks for the command to be run again.
            let _ = self.unmark();
        }
    }
}
