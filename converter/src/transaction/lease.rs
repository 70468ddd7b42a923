//! The mark of an unfinished change, which is also its writer's lock.
//!
//! Object stores and many cluster file systems have no locks that end with their process. So the holder
//! names itself: on its own machine it is looked up, and from another one its heartbeat is watched.

use std::hash::{BuildHasher, RandomState};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{self, RecvTimeoutError, Sender};
use std::sync::{Arc, Mutex};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use crate::engine::Observer;
use crate::lock;
use crate::store::{MARK, Store};
use crate::zarr::unfinished::{ChangeKind, Holder, Mark, Unfinished};
use crate::{Error, Result, machine};

const HEARTBEAT: Duration = Duration::from_secs(2);
/// A holder on another machine that misses this many beats is taken for dead.
const MISSED_BEATS: u32 = 6;

/// The leases that this process holds. It may outlive one that it could not give back.
static HELD: Mutex<Vec<String>> = Mutex::new(Vec::new());

/// The right to write to a store. Dropped, it leaves the store marked as unfinished and free to resume.
pub struct Lease {
    store: Arc<dyn Store>,
    token: String,
    is_first: bool,
    is_lost: Arc<AtomicBool>,
    heartbeat: Option<(Sender<()>, JoinHandle<()>)>,
}

/// Fails if a live process is writing to `store`.
pub fn require_no_writer(store: &dyn Store, location: &str) -> Result<()> {
    let mark = Mark::read(store)?;
    let Some(holder) = &mark.holder else { return Ok(()) };
    let mut is_alive = false;
    if holder.process_space == machine::process_space() {
        is_alive = match holder.process == std::process::id() {
            true => lock(&HELD).contains(&holder.token),
            // The start time is derived from the clock, and can be a second off.
            false => machine::process_start(holder.process)
                .zip(holder.started)
                .is_some_and(|(a, b)| a.abs_diff(b) <= 2),
        };
    } else {
        for _ in 0..MISSED_BEATS {
            thread::sleep(HEARTBEAT);
            let now = Mark::read(store)?;
            if now != mark {
                is_alive = now.holder.is_some();
                break;
            }
        }
    }
    if is_alive {
        Err(taken(location, &format!("process {} on {}", holder.process, holder.host)))
    } else {
        Ok(())
    }
}

fn taken(location: &str, writer: &str) -> Error {
    let problem = format!("another writer is at work here ({writer})");
    Error::Destination {
        location: location.into(),
        problem,
        remedy: "Wait for it to end, or choose another destination.".into(),
    }
}

impl Lease {
    /// Marks `store` as unfinished. With `take_over`, the mark of a writer that has stopped is no obstacle.
    pub fn acquire(store: Arc<dyn Store>, location: &str, take_over: bool) -> Result<Self> {
        Self::acquire_for(None, store, location, take_over)
    }

    /// The same for a change. The mark says so from the start, or `--resume` could take the store for its own.
    pub(super) fn acquire_for(
        change: Option<ChangeKind>,
        store: Arc<dyn Store>,
        location: &str,
        take_over: bool,
    ) -> Result<Self> {
        let (process, token) =
            (std::process::id(), format!("{:016x}", RandomState::new().hash_one(location)));
        let holder = Holder {
            token: token.clone(),
            host: machine::host(),
            process_space: machine::process_space(),
            process,
            started: machine::process_start(process),
        };
        let mut mark = Mark::new(Some(holder), change);
        lock(&HELD).push(token.clone());
        let mut lease = Self {
            store: store.clone(),
            token: token.clone(),
            is_first: true,
            is_lost: Arc::default(),
            heartbeat: None,
        };
        if !store.put_new(MARK, &mark.bytes())? {
            require_no_writer(&*store, location)?;
            let found = Unfinished::of(&*store)?;
            if !take_over || found.is_some_and(|found| !found.may_be_completed_by(change)) {
                return Err(taken(location, "it started just now"));
            }
            lease.is_first = found.is_none();
            mark.change = found.map_or(change, Unfinished::change);
            store.put(MARK, &mark.bytes())?;
            // Of two that take over at once, the later put wins.
            thread::sleep(HEARTBEAT / 100);
            lease.confirm(location)?;
        }
        let ((stop, stopping), is_lost) = (mpsc::channel(), lease.is_lost.clone());
        let beat = move || {
            while stopping.recv_timeout(HEARTBEAT) == Err(RecvTimeoutError::Timeout) {
                if Mark::read(&*store).is_ok_and(|found| !found.is_held_by(&token)) {
                    return is_lost.store(true, Ordering::Release);
                }
                mark.beat += 1;
                // If the store has failed for good, the work itself will say so.
                let _ = store.put(MARK, &mark.bytes());
            }
        };
        lease.heartbeat = Some((stop, thread::spawn(beat)));
        Ok(lease)
    }

    /// Whether the store had no mark.
    pub(super) fn is_first(&self) -> bool {
        self.is_first
    }

    /// A name that no other writer has.
    pub fn token(&self) -> &str {
        &self.token
    }

    /// Whether the heartbeat has found the store taken over.
    pub fn is_lost(&self) -> bool {
        self.is_lost.load(Ordering::Acquire)
    }

    /// Fails unless the mark is still ours.
    pub fn confirm(&self, location: &str) -> Result<()> {
        let is_ours = Mark::read(&*self.store)?.is_held_by(&self.token);
        if is_ours { Ok(()) } else { Err(taken(location, "it has taken over or removed our lock")) }
    }

    /// Ends the heartbeat, so that nothing writes to the store any more.
    pub fn rest(&mut self) {
        if let Some((stop, thread)) = self.heartbeat.take() {
            drop(stop);
            let _ = thread.join();
        }
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        self.rest();
        if let Ok(mark) = Mark::read(&*self.store)
            && mark.is_held_by(&self.token)
        {
            // Without this, a resume from another machine only has to wait a little.
            let _ = self.store.put(MARK, &Mark::new(None, mark.change).bytes());
        }
        lock(&HELD).retain(|token| *token != self.token);
    }
}

/// An observer that also stops the run if its lock is lost.
pub(crate) struct Watcher<'a> {
    pub observer: &'a dyn Observer,
    pub lease: &'a Lease,
}

impl Observer for Watcher<'_> {
    fn start(&self, label: &str, total_bytes: u64) {
        self.observer.start(label, total_bytes);
    }

    fn advance(&self, bytes: u64) {
        self.observer.advance(bytes);
    }

    fn cancelled(&self) -> bool {
        self.observer.cancelled() || self.lease.is_lost()
    }
}
