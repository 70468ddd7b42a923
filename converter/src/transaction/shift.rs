//! One of many processes that write to a store at once, each with a lock of its own.
//!
//! A shift takes its lock and then looks for a sole writer, and a sole writer takes the store's lock and then looks
//! for shifts. So of two that start together, at least one sees the other.

use std::hash::{BuildHasher, RandomState};
use std::path::PathBuf;
use std::sync::Arc;
use std::thread;
use std::time::Duration;

use super::{Approach, Lease, MARK, lease};
use crate::engine::{Observer, ThreadPool};
use crate::store::{Store, Subfolder};
use crate::{Error, Result};

const FOLDER: &str = ".zarrsmith/work/running";
/// Telling that a holder on another machine is dead takes seconds, so many are watched at once.
const MOST_WATCHED: usize = 64;
const PAUSE: Duration = Duration::from_millis(200);

/// The right to write objects to an unfinished store, beside other shifts.
pub(crate) struct Shift {
    lease: Lease,
    /// Dropped after the lease, which writes its mark once more.
    _room: Room,
}

/// Removes a shift's mark.
struct Room {
    store: Arc<dyn Store>,
    /// The path of the mark, if the store is a folder.
    mark: Option<PathBuf>,
}

impl Shift {
    /// Fails if a sole writer is at work.
    pub fn begin(approach: &Approach, location: &str) -> Result<Self> {
        let key = format!("{FOLDER}/{:016x}", RandomState::new().hash_one(location));
        let mark = approach.work.folder.as_ref().map(|it| it.join(&key).join(MARK));
        let room = Room { store: Arc::new(Subfolder::new(approach.store().clone(), key)), mark };
        let shift = Self { lease: Lease::acquire(room.store.clone(), location, false)?, _room: room };
        lease::require_no_writer(&**approach.store(), location).map(|()| shift)
    }

    /// Its lock.
    pub fn lease(&self) -> &Lease {
        &self.lease
    }

    /// Returns once no shift is at work.
    pub fn wait_for_all(approach: &Approach, location: &str, observer: &dyn Observer) -> Result<()> {
        loop {
            match require_none(approach.store(), location) {
                Err(Error::Destination { .. }) if observer.cancelled() => return Err(Error::Cancelled),
                Err(Error::Destination { .. }) => thread::sleep(PAUSE),
                outcome => return outcome,
            }
        }
    }
}

impl Drop for Room {
    fn drop(&mut self) {
        // A mark that stays has no holder, and goes with the rest of the work.
        let _ = self.store.delete(MARK);
        // Only the shift's own two folders: another may be about to write into those above.
        let own = self.mark.iter().flat_map(|mark| mark.ancestors().skip(1).take(2));
        own.for_each(|folder| drop(std::fs::remove_dir(folder)));
    }
}

/// Fails if a shift is at work in `store`.
pub(super) fn require_none(store: &Arc<dyn Store>, location: &str) -> Result<()> {
    let names = store.folders(FOLDER)?;
    ThreadPool::run(names.len().clamp(1, MOST_WATCHED), 1, &(), |lane| {
        lane.share(names.len() as u64, |number, _| {
            let room = Subfolder::new(store.clone(), format!("{FOLDER}/{}", names[number as usize]));
            lease::require_no_writer(&room, location)
        })
    })
}
