//! Every write to a store is a transaction: [`Transaction::begin`], [`Transaction::announce`], the writes, and then
//! [`Transaction::commit`] or [`Transaction::abort`]. One that is dropped or killed leaves its record, from which
//! [`Transaction::recover`] or the next run of its command goes on.
//!
//! - Nothing is touched before the record that announces it is on the disk.
//! - Only what the record shows to be ours, or to be what the user asked to replace, is deleted.
//! - Every write asks the lease first, so a writer that has lost it changes nothing more.

mod conversion;
mod destination;
mod enclosing;
mod footprint;
mod holder;
mod icechunk;
pub mod journal;
mod lease;
mod participant;
mod recipe;
mod record;
mod replace;
mod site;

use std::fs;
use std::sync::Arc;

pub use self::icechunk::{CommitOptions, CommitReport};
pub use conversion::Blueprint;
pub use destination::{Destination, DestinationOptions, Permission};
use enclosing::Enclosing;
pub use footprint::Footprint;
use lease::Lease;
pub use participant::Participant;
pub use recipe::Recipe;
pub use record::*;
use serde::{Deserialize, Serialize};
use site::{Holding, Site};

use crate::Result;
use crate::store::icechunk::Staging;
use crate::store::{Guard, LocalStore, OWN_FOLDER, Store};
use crate::zarr::metadata::Document;
use crate::zarr::unfinished::RECORD;
pub use crate::zarr::unfinished::{ChangeKind, Unfinished};

/// Holds the journal, scratch files and the notes of cluster parts. Nothing in it counts without a record.
pub(crate) const WORK_FOLDER: &str = ".zarrsmith/work";

/// How a transaction's writes reach readers.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Backend {
    /// In the destination itself, with the metadata last.
    InPlace,
    /// In a new store, which takes the destination's place at the commit.
    Replace,
    /// In a commit that replaces all that a branch of an Icechunk repository holds. Any other change to a
    /// repository counts as in place, and is a commit too.
    Icechunk,
}

/// What a transaction is for.
pub enum Purpose {
    /// A new store. It is announced at once, since all about it is known.
    Convert(Blueprint),
    /// A change in place, which its command announces once it knows what will be touched.
    Change(ChangeKind),
}

/// The sole right to write a store.
pub struct Transaction<'a> {
    destination: &'a Destination,
    backend: Backend,
    /// Where it writes, guarded by the lease.
    site: Site,
    lease: Lease,
    sync: bool,
    /// What the store records now.
    record: Option<Record>,
    /// What an interrupted transaction had announced, if this one goes on from it.
    earlier: Option<Record>,
    /// While the store has unfinished work, the lease stays in it.
    is_unfinished: bool,
    removes_empty_folder: bool,
    /// The stores around the destination, with their leases.
    enclosing: Vec<(Enclosing, Lease)>,
    /// Only in a repository.
    commit: Option<self::icechunk::Commit>,
}

impl<'a> Transaction<'a> {
    /// Takes the lease, and checks under it that the command may go on. Without `sync`, the transaction never waits
    /// for the disk. [`Self::recover`] comes before it.
    pub fn begin(destination: &'a Destination, purpose: Purpose, sync: bool) -> Result<Self> {
        match purpose {
            Purpose::Convert(blueprint) => Self::begin_conversion(destination, blueprint, sync),
            Purpose::Change(kind) => Self::begin_change(destination, kind, sync),
        }
    }

    fn begin_change(destination: &'a Destination, kind: ChangeKind, sync: bool) -> Result<Self> {
        destination.admit(kind)?;
        let (mut transaction, holding) = Self::lock(destination, Backend::InPlace, sync)?;
        if let Some(branch) = &destination.branch {
            return Self::begin_edit_of(branch, transaction, kind);
        }
        destination.admit_given(holding, kind)?;
        transaction.lock_enclosing()?;
        transaction.earlier = transaction.record.clone();
        // An object that replaces another is flushed on its own, or a power cut could leave neither.
        if sync && holding != Holding::Nothing && kind != ChangeKind::Manifest {
            transaction.site.store = transaction.flushing_store();
        }
        Ok(transaction)
    }

    /// Takes the lease where `backend` writes, and tells what is there.
    fn lock(destination: &'a Destination, backend: Backend, sync: bool) -> Result<(Self, Holding)> {
        let (site, location) = (destination.site_of(backend), destination.location());
        let removes_empty_folder =
            destination.branch.is_some() || site.folder.as_ref().is_some_and(|folder| !folder.exists());
        let lease = Lease::acquire(site.store.clone(), location)?;
        let mut it = Self {
            destination,
            backend,
            site: site.guarded(lease.guard()),
            sync,
            record: None,
            earlier: None,
            is_unfinished: lease.is_inherited,
            lease,
            removes_empty_folder,
            enclosing: Vec::new(),
            commit: None,
        };
        let holding = it.site.holding_given(it.lease.is_inherited)?;
        it.is_unfinished = matches!(holding, Holding::Unfinished(_));
        it.record = Record::read(&*it.site.store, location)?.filter(|_| it.is_unfinished);
        // Each writer takes its own lease first, so of two that start together, at least one sees the other.
        let other = if backend == Backend::InPlace { destination.replacing() } else { Backend::InPlace };
        let other = destination.site_of(other).store;
        if other.size(crate::store::MARK).is_ok_and(|size| size.is_some()) {
            lease::revoke(&*other, location)?;
        }
        if it.lease.is_inherited || it.is_unfinished {
            participant::revoke_all(&it.site.store, location)?;
            match &destination.branch {
                Some(branch) => branch.sweep()?,
                None => it.site.store.abort_uploads().and_then(|()| it.site.remove_temporary_files(""))?,
            }
        }
        Ok((it, holding))
    }

    /// A change to a node is also one to the stores that list it.
    fn lock_enclosing(&mut self) -> Result<()> {
        for outer in self.destination.enclosing()?.iter().cloned() {
            let location = outer.store.location();
            let lease = Lease::acquire(outer.store.clone(), &location)?;
            if let Some(unfinished) = Unfinished::given(&*outer.store, lease.is_inherited)? {
                return Err(unfinished.refusal(&location));
            }
            self.enclosing.push((outer, lease));
        }
        Ok(())
    }

    /// The store to read and write. It refuses every write once the lease is lost.
    pub fn store(&self) -> &Arc<dyn Store> {
        self.commit.as_ref().map_or(&self.site.store, |it| &it.store)
    }

    fn flushing_store(&self) -> Arc<dyn Store> {
        let (Some(folder), Some(template), true) =
            (&self.site.folder, &self.destination.site.folder, self.sync)
        else {
            return self.site.store.clone();
        };
        let store = Arc::new(LocalStore::new(folder).with_permissions_of(template).flushing_each());
        Site::new(store, None).guarded(self.guard()).store
    }

    /// What to ask before each write to another place that the next writer may use, such as scratch space.
    pub fn guard(&self) -> Guard {
        self.lease.guard()
    }

    /// A name that no other writer has.
    pub fn token(&self) -> &str {
        self.lease.token()
    }

    /// What an interrupted transaction had announced, if this one goes on from it.
    pub fn earlier(&self) -> Option<&Record> {
        self.earlier.as_ref()
    }

    /// Records, durably, what is about to be written. What was announced as touched before stays so.
    pub fn announce(&mut self, mut record: Record) -> Result<()> {
        if self.commit.is_some() && record.conversion().is_none() {
            return self.with_staging(|it| it.start(false));
        }
        self.record.take().into_iter().for_each(|earlier| record.keep_touched(earlier));
        self.is_unfinished = true;
        self.flushing_store().put(RECORD, &self.record.insert(record).bytes())?;
        self.flush()
    }

    /// Makes all that was written durable, and fails if another writer has taken over.
    pub fn flush(&self) -> Result<()> {
        self.lease.confirm()?;
        if self.sync { self.store().sync() } else { Ok(()) }
    }

    /// Writes metadata in the order that keeps a store whole: the data is made durable, then the documents of the
    /// `nodes`, and then those of the `root`, in their order.
    pub fn describe(&self, nodes: &[Document], root: &[Document]) -> Result<()> {
        if self.commit.is_some() {
            nodes.iter().chain(root).try_for_each(|(key, bytes)| self.store().put(key, bytes))?;
            return self.with_staging(Staging::prepare);
        }
        for documents in [nodes, root].into_iter().filter(|it| !it.is_empty()) {
            self.flush()?;
            documents.iter().try_for_each(|(key, bytes)| self.site.store.put(key, bytes))?;
        }
        Ok(())
    }

    /// Removes the empty folders at and below `path`, of which zarr-python would warn. Nothing may be being
    /// written there.
    pub fn prune(&self, path: &str) -> Result<()> {
        let Some(root) = &self.site.folder else { return Ok(()) };
        self.guard()()?;
        for entry in walkdir::WalkDir::new(root.join(path)).contents_first(true).into_iter().flatten() {
            // This fails, as it should, for a folder that holds anything.
            let _ = entry.file_type().is_dir().then(|| fs::remove_dir(entry.path()));
        }
        Ok(())
    }

    /// Makes the transaction durable and visible, and removes every trace of the work.
    pub fn commit(mut self) -> Result<()> {
        if let Some(branch) = &self.destination.branch {
            return self.commit_to(branch);
        }
        if self.is_unfinished {
            self.flush()?;
            if self.backend == Backend::Replace {
                return self.commit_replacement();
            }
            self.refresh_enclosing()?;
        }
        self.close()
    }

    /// Brings the consolidated metadata of the stores around the destination up to date.
    fn refresh_enclosing(&self) -> Result<()> {
        for (outer, lease) in &self.enclosing {
            let store = crate::store::Guarded::new(&outer.store, lease.guard());
            crate::zarr::metadata::refresh_copies(&store, &outer.path)?;
            self.sync.then(|| store.sync()).transpose()?;
        }
        Ok(())
    }

    /// Gives the transaction up. A conversion's objects are removed. A change in place cannot be undone, so it
    /// stays unfinished if it has announced anything.
    pub fn abort(mut self) -> Result<()> {
        if self.commit.is_some() {
            return self.discard_commit().and_then(|()| self.close());
        }
        let Some(footprint) = self.record.as_ref().and_then(|it| it.conversion()?.footprint.clone()) else {
            return Ok(());
        };
        self.remove_work(&footprint)?;
        self.removes_empty_folder = true;
        self.close()
    }

    /// Removes a conversion's objects, but first the journal, which says that they are there.
    fn remove_work(&self, footprint: &Footprint) -> Result<()> {
        self.site.remove_below(WORK_FOLDER)?;
        self.flush()?;
        self.site.remove_store(footprint)
    }

    /// Completes a commit that was interrupted, which needs no source. Every writing command calls it before it looks
    /// at the destination.
    pub fn recover(destination: &Destination, sync: bool) -> Result<()> {
        if let Some(branch) = &destination.branch {
            return self::icechunk::recover(destination, branch, sync);
        }
        replace::recover(destination, sync)?;
        // The last step of a commit removes the lease, as does dropping a transaction that has announced nothing.
        if destination.published().size(crate::store::MARK)?.is_some()
            && destination.site.holding()? == Holding::Store
        {
            Transaction::lock(destination, Backend::InPlace, sync)?;
        }
        Ok(())
    }

    /// Removes the record, and then the lease.
    fn close(&mut self) -> Result<()> {
        self.site.remove_below(WORK_FOLDER)?;
        if self.is_unfinished || self.lease.is_inherited {
            self.site.store.delete(RECORD)?;
        }
        self.is_unfinished = false;
        release(&self.site, &mut self.lease)?;
        // This fails, as it should, unless the folder is empty.
        let _ = self.site.folder.as_ref().filter(|_| self.removes_empty_folder).map(fs::remove_dir);
        Ok(())
    }
}

/// Removes the lease from a store that has no unfinished work, with our own folder if that is then empty.
fn release(site: &Site, lease: &mut Lease) -> Result<()> {
    lease.pause()?;
    if site.folder.is_some() && lease.is_inherited {
        site.for_each(OWN_FOLDER, site::is_temporary, |key, _| site.store.delete(key))?;
    }
    lease.remove()?;
    let _ = site.folder.as_ref().map(|folder| fs::remove_dir(folder.join(OWN_FOLDER)));
    Ok(())
}

impl Drop for Transaction<'_> {
    /// A lease that cannot be removed is no obstacle to the next writer, so failures are passed over.
    fn drop(&mut self) {
        if !self.is_unfinished {
            let _ = self.discard_commit();
        }
        if !self.is_unfinished && !self.lease.has_ended() {
            let _ = self.close();
        }
        for (outer, lease) in &mut self.enclosing {
            let folder = self.site.folder.as_ref().map(|_| outer.store.location().into());
            let _ = release(&Site::new(outer.store.clone(), folder).guarded(lease.guard()), lease);
        }
    }
}
