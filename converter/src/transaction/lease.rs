//! The right to write to a store, which one process has at a time.
//!
//! Object stores and many cluster file systems have no locks that end with their process. So the lease is an object
//! that names its holder, and is taken, renewed and revoked only by compare-and-swap. On the holder's machine its
//! process is looked up. From another one, a lease that is not renewed for [`EXPIRY`] counts as abandoned. The holder
//! writes only within [`TERM`] of a confirmed renewal, so it has stopped by then. No clocks are compared.

use std::sync::mpsc::{self, RecvTimeoutError, Sender};
use std::sync::{Arc, Condvar, Mutex, PoisonError};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant, SystemTime};

use serde::{Deserialize, Serialize};

use super::holder::Holder;
use crate::store::{Guard, MARK, Store, Version};
use crate::zarr::unfinished::RECORD;
use crate::{Error, Result, lock};

const HEARTBEAT: Duration = Duration::from_secs(2);
const TERM: Duration = Duration::from_secs(7);
/// What this exceeds [`TERM`] by is the time that a write has to arrive.
const EXPIRY: Duration = Duration::from_secs(12);
/// How long a write waits for a late renewal.
const PATIENCE: Duration = Duration::from_secs(60);

/// The lease as it is stored.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
struct Mark {
    version: u32,
    /// None if the lease is free.
    holder: Option<Holder>,
    beat: u64,
}

impl Mark {
    /// A mark that a power cut has torn has no holder.
    fn read(store: &dyn Store) -> Result<Option<(Self, Version)>> {
        let found = store.get_versioned(MARK)?;
        Ok(found.map(|(bytes, version)| (serde_json::from_slice(&bytes).unwrap_or_default(), version)))
    }

    fn bytes(holder: Option<&Holder>, beat: u64) -> Vec<u8> {
        serde_json::json!(Self { version: 1, holder: holder.cloned(), beat }).to_string().into_bytes()
    }
}

/// A point in time by both clocks: the steady one stands still while a machine sleeps, and the other can be set.
#[derive(Clone, Copy)]
struct Moment(Instant, SystemTime);

impl Moment {
    fn now() -> Self {
        Self(Instant::now(), SystemTime::now())
    }

    fn elapsed(self) -> Duration {
        self.0.elapsed().max(self.1.elapsed().unwrap_or_default())
    }
}

struct State {
    /// When the last renewal that was confirmed had been sent.
    renewed: Moment,
    version: Version,
    beat: u64,
    is_lost: bool,
    /// Why the last renewal has failed.
    failure: Option<String>,
}

/// What the heartbeat, the guard and the lease's owner share.
struct Tenure {
    location: String,
    holder: Holder,
    /// The store whose record shows that the work under this lease goes on.
    recorded_in: Arc<dyn Store>,
    state: Mutex<State>,
    changed: Condvar,
}

/// The right to write to a store. Dropped, it is left in the store, free for the next writer.
pub(super) struct Lease {
    store: Arc<dyn Store>,
    tenure: Arc<Tenure>,
    heartbeat: Option<(Sender<()>, JoinHandle<()>)>,
    /// Whether another writer had left a lease here.
    pub is_inherited: bool,
}

fn refusal(location: &str, problem: String, remedy: &str) -> Error {
    Error::Destination { location: location.into(), problem, remedy: remedy.into() }
}

fn taken(location: &str, writer: &str) -> Error {
    let problem = format!("another writer is at work here ({writer})");
    refusal(location, problem, "Wait for it to end, or choose another destination.")
}

/// The lease in `store`, if there is one, once its holder is known to have stopped.
fn abandoned(store: &dyn Store, location: &str) -> Result<Option<(Mark, Version)>> {
    let found = Mark::read(store)?;
    let Some((Mark { holder: Some(holder), .. }, version)) = &found else { return Ok(found) };
    let at_work =
        |holder: &Holder| taken(location, &format!("process {} on {}", holder.process, holder.host));
    match holder.is_alive() {
        Some(true) => return Err(at_work(holder)),
        Some(false) => return Ok(found),
        None => {}
    }
    let seen = Instant::now();
    while seen.elapsed() < EXPIRY {
        thread::sleep(HEARTBEAT / 2);
        match Mark::read(store)? {
            Some((_, now)) if now == *version => {}
            Some((Mark { holder: Some(holder), .. }, _)) => return Err(at_work(&holder)),
            free => return Ok(free),
        }
    }
    Ok(found)
}

/// Fails if a writer is at work in `store`. It writes nothing.
pub(super) fn require_no_writer(store: &dyn Store, location: &str) -> Result<()> {
    abandoned(store, location).map(drop)
}

/// The same, and makes sure that a writer which was only stalled cannot go on.
pub(super) fn revoke(store: &dyn Store, location: &str) -> Result<()> {
    let Some((Mark { holder: Some(_), beat, .. }, version)) = abandoned(store, location)? else {
        return Ok(());
    };
    let is_revoked = store.put_if(MARK, &Mark::bytes(None, beat), Some(&version))?.is_some()
        || Mark::read(store)?.is_none_or(|(mark, _)| mark.holder.is_none());
    if is_revoked { Ok(()) } else { Err(taken(location, "it has come back just now")) }
}

impl Tenure {
    /// The version of the lease, if it is ours.
    fn own_version(&self, store: &dyn Store) -> Result<Option<Version>> {
        let found = Mark::read(store)?.filter(|(mark, _)| mark.holder.as_ref() == Some(&self.holder));
        Ok(found.map(|(_, version)| version))
    }

    /// Writes the lease over the `expected` version. Gives none if it is not ours afterwards.
    fn write(&self, store: &dyn Store, beat: u64, expected: Option<&Version>) -> Result<Option<Version>> {
        let bytes = Mark::bytes(Some(&self.holder), beat);
        if let Some(version) = store.put_if(MARK, &bytes, expected)? {
            return Ok(Some(version));
        }
        // What was in the way may be an attempt of our own, whose answer was lost.
        self.own_version(store)?.map_or(Ok(None), |own| store.put_if(MARK, &bytes, Some(&own)))
    }

    /// Whether a late renewal may have brought back a lease that another writer had taken and, once finished,
    /// removed. MinIO grants a conditional put where the object is absent. But a finished writer leaves no record.
    /// This kind of read does not queue behind the writes that are waiting for the renewal.
    fn is_revived(&self, renewed_before: Moment) -> Result<bool> {
        let store = &self.recorded_in;
        Ok(store.is_remote() && renewed_before.elapsed() >= EXPIRY && store.get_versioned(RECORD)?.is_none())
    }

    /// Tells whether the lease may still be ours.
    fn renew(&self, store: &dyn Store) -> bool {
        let (sent, mut state) = (Moment::now(), lock(&self.state));
        state.beat += 1;
        let (beat, expected, earlier) = (state.beat, state.version.clone(), state.renewed);
        drop(state);
        let outcome = self.write(store, beat, Some(&expected)).and_then(|version| {
            if version.is_some() && self.is_revived(earlier)? {
                lock(&self.state).is_lost = true;
                self.changed.notify_all();
                return store.delete(MARK).map(|()| None);
            }
            Ok(version)
        });
        let is_lost = matches!(outcome, Ok(None)) && matches!(self.own_version(store), Ok(None));
        let mut state = lock(&self.state);
        match outcome {
            Ok(Some(version)) => (state.renewed, state.version, state.failure) = (sent, version, None),
            Ok(None) => state.is_lost |= is_lost,
            Err(error) => state.failure = Some(error.to_string()),
        }
        self.changed.notify_all();
        !state.is_lost
    }

    /// Returns once writing is safe. It makes no request.
    fn require(&self) -> Result<()> {
        let is_late = |it: &mut State| !it.is_lost && it.failure.is_none() && it.renewed.elapsed() >= TERM;
        let waited = self.changed.wait_timeout_while(lock(&self.state), PATIENCE, is_late);
        let state = waited.unwrap_or_else(PoisonError::into_inner).0;
        if state.is_lost {
            let problem = "another writer has taken over, or the lock was removed".into();
            return Err(refusal(&self.location, problem, "Let the other writer finish."));
        }
        if state.renewed.elapsed() >= TERM {
            let cause = state.failure.as_deref().unwrap_or("the storage answers too slowly");
            let cause = std::io::Error::other(cause.split(". ").next().unwrap_or(cause));
            return Err(Error::io("renew the lock of", &self.location)(cause));
        }
        Ok(())
    }
}

impl Lease {
    /// Takes the lease of `store`, unless its holder is at work. Messages call the store `location`.
    pub fn acquire(store: Arc<dyn Store>, location: &str) -> Result<Self> {
        Self::acquire_within(store.clone(), store, location)
    }

    /// The same for a lease in a folder of the store `recorded_in`.
    pub fn acquire_within(
        recorded_in: Arc<dyn Store>,
        store: Arc<dyn Store>,
        location: &str,
    ) -> Result<Self> {
        let (renewed, version) = (Moment::now(), Version::default());
        let state = Mutex::new(State { renewed, version, beat: 0, is_lost: false, failure: None });
        let tenure = Tenure {
            location: location.into(),
            holder: Holder::new(),
            recorded_in,
            state,
            changed: Condvar::new(),
        };
        let mut lease = Self { store, tenure: Arc::new(tenure), heartbeat: None, is_inherited: false };
        let earlier = abandoned(&*lease.store, location)?.map(|(_, version)| version);
        let sent = Moment::now();
        let version = lease.tenure.write(&*lease.store, 0, earlier.as_ref())?;
        let version = version.ok_or_else(|| taken(location, "it started just now"))?;
        let mut state = lock(&lease.tenure.state);
        (state.renewed, state.version) = (sent, version);
        drop(state);
        lease.is_inherited = earlier.is_some();
        lease.resume(lease.store.clone());
        Ok(lease)
    }

    /// A name that no other writer has.
    pub fn token(&self) -> &str {
        &self.tenure.holder.token
    }

    /// What to ask before each write.
    pub fn guard(&self) -> Guard {
        let tenure = self.tenure.clone();
        Arc::new(move || tenure.require())
    }

    /// Like the guard, but it also looks at the store, where a person may have removed the lease.
    pub fn confirm(&self) -> Result<()> {
        let is_lost = self.tenure.own_version(&*self.store)?.is_none();
        lock(&self.tenure.state).is_lost |= is_lost;
        self.tenure.require()
    }

    /// Stops the renewals, so that the lease's folder can be moved or removed. That must follow at once.
    pub fn pause(&mut self) -> Result<()> {
        self.tenure.require()?;
        self.stop_heartbeat();
        if lock(&self.tenure.state).renewed.elapsed() > TERM / 2 {
            self.tenure.renew(&*self.store);
        }
        self.confirm()
    }

    /// Starts the renewals, in the `store` where the lease now is.
    pub fn resume(&mut self, store: Arc<dyn Store>) {
        self.store = store.clone();
        let ((stop, stopping), tenure) = (mpsc::channel(), self.tenure.clone());
        let beat = move || {
            while stopping.recv_timeout(HEARTBEAT) == Err(RecvTimeoutError::Timeout) && tenure.renew(&*store)
            {
            }
        };
        self.heartbeat = Some((stop, thread::spawn(beat)));
    }

    /// Removes the lease from the store.
    pub fn remove(&mut self) -> Result<()> {
        self.pause()?;
        crate::store::Guarded::new(&self.store, self.guard()).delete(MARK)?;
        self.forget();
        Ok(())
    }

    pub fn has_ended(&self) -> bool {
        lock(&self.tenure.state).is_lost
    }

    /// Ends a lease whose object is gone.
    pub fn forget(&mut self) {
        self.stop_heartbeat();
        lock(&self.tenure.state).is_lost = true;
    }

    fn stop_heartbeat(&mut self) {
        if let Some((stop, thread)) = self.heartbeat.take() {
            drop(stop);
            let _ = thread.join();
        }
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        self.stop_heartbeat();
        let was_lost = std::mem::replace(&mut lock(&self.tenure.state).is_lost, true);
        if !was_lost && let Ok(Some(version)) = self.tenure.own_version(&*self.store) {
            // If this fails, a writer on another machine only has to wait a little.
            let _ = self.store.put_if(MARK, &Mark::bytes(None, 0), Some(&version));
        }
        self.tenure.holder.retire();
    }
}
