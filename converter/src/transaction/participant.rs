//! One of many processes that write the objects of one conversion at once, each under a lease of its own.
//!
//! A participant takes its lease and then looks for a sole writer, and a sole writer takes the store's lease and then
//! looks for participants. So of two that start together, at least one sees the other.

use std::hash::{BuildHasher, RandomState};
use std::path::PathBuf;
use std::sync::Arc;
use std::thread;
use std::time::Duration;

use super::{Backend, ConvertIntent, Destination, Lease, Record, lease};
use crate::engine::{Observer, ThreadPool};
use crate::store::{Guard, Guarded, OWN_FOLDER, Store, Subfolder};
use crate::{Error, Result};

const FOLDER: &str = ".zarrsmith/work/running";
/// Telling that a holder on another machine is dead takes seconds, so many are watched at once.
const MOST_WATCHED: usize = 64;
const PAUSE: Duration = Duration::from_millis(200);

/// The right to write objects to an unfinished conversion, beside other participants.
pub struct Participant {
    store: Arc<dyn Store>,
    lease: Lease,
    /// The folder of its lease, if the store is on a disk.
    folder: Option<PathBuf>,
}

impl Participant {
    /// Joins the conversion that `backend` is writing. Fails if a sole writer is at work.
    pub fn join(destination: &Destination, backend: Backend) -> Result<Self> {
        let (site, location) = (destination.site_of(backend), destination.location());
        let name = format!("{FOLDER}/{:016x}", RandomState::new().hash_one(location));
        let lease = Lease::acquire_within(
            site.store.clone(),
            Arc::new(Subfolder::new(site.store.clone(), &name)),
            location,
        )?;
        let store = Arc::new(Guarded::new(&destination.workplace(backend), lease.guard()));
        let participant = Self { store, lease, folder: site.folder.map(|it| it.join(name)) };
        lease::revoke(&*site.store, location)?;
        if let Some(branch) = &destination.branch
            && let Some(Record::Convert(ConvertIntent { staged: Some(staged), .. })) =
                Record::read(&*site.store, location)?
        {
            branch.conversion.join(&staged.transaction);
        }
        Ok(participant)
    }

    /// The store to write. It refuses every write once the lease is lost.
    pub fn store(&self) -> &Arc<dyn Store> {
        &self.store
    }

    /// What to ask before each write to the scratch space.
    pub fn guard(&self) -> Guard {
        self.lease.guard()
    }

    /// A name that no other writer has.
    pub fn token(&self) -> &str {
        self.lease.token()
    }

    /// Returns once no participant is at work.
    pub fn wait_for_all(destination: &Destination, backend: Backend, observer: &dyn Observer) -> Result<()> {
        loop {
            match revoke_all(&destination.workplace(backend), destination.location()) {
                Err(Error::Destination { .. }) if observer.cancelled() => return Err(Error::Cancelled),
                Err(Error::Destination { .. }) => thread::sleep(PAUSE),
                outcome => return outcome,
            }
        }
    }
}

impl Drop for Participant {
    fn drop(&mut self) {
        // A lease that stays has no holder, and goes with the rest of the work.
        let _ = self.lease.remove();
        // Only its own two folders: another participant may be about to write into those above.
        let own = self.folder.iter().flat_map(|folder| [folder.join(OWN_FOLDER), folder.clone()]);
        own.for_each(|folder| drop(std::fs::remove_dir(folder)));
    }
}

/// Fails if a participant is at work in `store`, and makes sure that none which was only stalled can go on.
pub(super) fn revoke_all(store: &Arc<dyn Store>, location: &str) -> Result<()> {
    let names = store.folders(FOLDER)?;
    ThreadPool::run(names.len().clamp(1, MOST_WATCHED), 1, &(), |lane| {
        lane.share(names.len() as u64, |number, _| {
            lease::revoke(
                &Subfolder::new(store.clone(), format!("{FOLDER}/{}", names[number as usize])),
                location,
            )
        })
    })
}
