//! The record of finished work, from which an interrupted run goes on.
//!
//! It names objects, not tasks, so a run may be resumed with other threads and another budget. Flushing the
//! disk for each record would be slow. Instead a record is trusted if the machine has not restarted since,
//! or if its writer flushed everything later on. A failed flush voids the records that it was to cover.

mod segment;

use std::collections::{HashMap, HashSet};
use std::io::ErrorKind;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

pub use segment::JournalEntry;
use segment::{Header, Segment};

use crate::engine::ScratchSpace;
use crate::lock;
use crate::model::split_path;
use crate::store::Store;
use crate::zarr::unfinished::JOURNAL;
use crate::zarr::writer::{Ledger, StoredObject};
use crate::{Error, Result, machine};

/// What was finished before a shared plan was made.
const KEPT: &str = ".zarrsmith/work/journal/kept";
const SEGMENT_BYTES: usize = 1 << 20;
/// Records are saved after a hundredth of the time that has passed, within these bounds.
const SHORTEST_PAUSE: Duration = Duration::from_millis(200);
const LONGEST_PAUSE: Duration = Duration::from_secs(20);
const FLUSH_PAUSE: Duration = Duration::from_secs(30);

/// What is finished of one array.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Tally {
    /// Objects, omitted ones included.
    pub finished: u64,
    /// Objects in the store, and their size.
    pub stored: u64,
    pub bytes: u64,
}

#[derive(Default)]
struct ArrayProgress {
    /// A bit for each object.
    finished: Vec<u64>,
    tally: Tally,
}

#[derive(Default)]
struct State {
    arrays: Vec<ArrayProgress>,
    unsaved: Vec<u8>,
    /// The keys of the segments that no flush has covered yet.
    unflushed: Vec<String>,
    /// How a flush has failed. Linux reports lost writes only once, so nothing more may be recorded.
    failure: Option<ErrorKind>,
}

/// The journal of one writer, which starts with what others have finished.
pub struct Journal {
    store: Arc<dyn Store>,
    folder: String,
    writer: String,
    state: Mutex<State>,
    /// Scratch files' serial numbers and their blocks.
    staged: HashSet<(u64, u64)>,
    /// The keys of the segments that can be trusted. Held while one is saved.
    segments: Mutex<Vec<String>>,
}

impl ArrayProgress {
    fn has(&self, object: u64) -> bool {
        self.finished.get(object as usize / 64).is_some_and(|bits| bits >> (object % 64) & 1 == 1)
    }

    fn add(&mut self, object: u64, bytes: u64) {
        if let Some(bits) =
            self.finished.get_mut(object as usize / 64).filter(|bits| **bits >> (object % 64) & 1 == 0)
        {
            *bits |= 1 << (object % 64);
            let Tally { finished, stored, bytes: total } = self.tally;
            self.tally =
                Tally { finished: finished + 1, stored: stored + u64::from(bytes > 0), bytes: total + bytes };
        }
    }
}

impl crate::zarr::manifest::WrittenObjects for Journal {
    fn visit(&self, visit: &mut dyn FnMut(usize, u64, StoredObject)) -> Result<()> {
        self.replay(&mut |entry| {
            if let JournalEntry::Object { array, object, stored } = entry {
                visit(array, object, stored);
            }
        })
    }

    fn stored(&self, array: usize) -> u64 {
        self.tally(array).stored
    }
}

impl Journal {
    /// The memory that a journal takes for arrays with these numbers of objects.
    pub fn memory_bytes(objects: &[u64]) -> u64 {
        objects.iter().map(|count| count / 8).sum()
    }

    /// Reads what `store` records of arrays with these numbers of objects. No other writer has this name.
    pub fn open(store: Arc<dyn Store>, writer: &str, objects: &[u64]) -> Result<Self> {
        Self::open_in(store, &[JOURNAL], writer, objects)
    }

    /// The same for one `part` of a shared plan, which does not see what other parts have done.
    pub fn open_part(store: Arc<dyn Store>, part: &str, writer: &str, objects: &[u64]) -> Result<Self> {
        Self::open_in(store, &[&format!("{JOURNAL}/{part}"), KEPT], writer, objects)
    }

    /// New records go to the first of `folders`.
    fn open_in(store: Arc<dyn Store>, folders: &[&str], writer: &str, objects: &[u64]) -> Result<Self> {
        let mut keys = Vec::new();
        folders.iter().try_for_each(|it| store.list(it, &mut |key, _| keys.push(key.to_owned())))?;
        keys.sort();
        let progress = |count: &u64| ArrayProgress {
            finished: vec![0; count.div_ceil(64) as usize],
            tally: Tally::default(),
        };
        let mut arrays: Vec<_> = objects.iter().map(progress).collect();
        let mut unflushed = Vec::new();
        let (boot, mut staged, mut trusted, mut is_flushed) =
            (machine::boot(), HashSet::new(), Vec::new(), HashMap::new());
        for key in keys.into_iter().rev() {
            let Some(segment) = Segment::fetch(&*store, &key)? else { continue };
            let is_flushed = is_flushed.entry(segment.header.writer.clone()).or_insert(false);
            *is_flushed |= segment.header.flushed;
            let is_on_disk = *is_flushed || segment.header.boot == boot;
            if !is_on_disk && !store.is_remote() {
                continue;
            }
            for record in segment.records() {
                match record {
                    JournalEntry::Object { array, object, stored } => {
                        arrays.get_mut(array).into_iter().for_each(|it| it.add(object, stored.bytes))
                    }
                    JournalEntry::Staged { file, block } => {
                        staged.extend(is_on_disk.then_some((file, block)))
                    }
                }
            }
            unflushed.extend((!*is_flushed).then(|| key.clone()));
            trusted.push(key);
        }
        let state = Mutex::new(State { arrays, unflushed, ..State::default() });
        Ok(Self {
            store,
            folder: folders[0].into(),
            writer: writer.to_owned(),
            state,
            staged,
            segments: Mutex::new(trusted),
        })
    }

    /// The store that the journal is about, and lies in.
    pub fn store(&self) -> &Arc<dyn Store> {
        &self.store
    }

    /// How many objects of all arrays are finished.
    pub fn finished(&self) -> u64 {
        lock(&self.state).arrays.iter().map(|it| it.tally.finished).sum()
    }

    /// Whether nothing is finished, not even a block of a scratch file.
    pub fn is_empty(&self) -> bool {
        lock(&self.segments).is_empty() && lock(&self.state).unsaved.is_empty()
    }

    /// What is finished of an array.
    pub fn tally(&self, array: usize) -> Tally {
        lock(&self.state).arrays[array].tally
    }

    /// Whether an earlier writer finished a block of a scratch file.
    pub fn was_staged(&self, file: u64, block: u64) -> bool {
        self.staged.contains(&(file, block))
    }

    /// Adds a record, which is saved soon.
    pub fn note(&self, record: &JournalEntry) -> Result<()> {
        self.require_sound()?;
        let mut state = lock(&self.state);
        if let JournalEntry::Object { array, object, stored } = record {
            state.arrays[*array].add(*object, stored.bytes);
        }
        record.write(&mut state.unsaved);
        let is_full = state.unsaved.len() >= SEGMENT_BYTES;
        drop(state);
        if is_full { self.save(None) } else { Ok(()) }
    }

    /// Visits every record of finished work. One object may be visited more than once.
    pub fn replay(&self, visit: &mut dyn FnMut(JournalEntry)) -> Result<()> {
        for key in lock(&self.segments).iter() {
            Segment::fetch(&*self.store, key)?.iter().flat_map(Segment::records).for_each(&mut *visit);
        }
        JournalEntry::read_all(&lock(&self.state).unsaved).for_each(visit);
        Ok(())
    }

    /// Saves the records so far. With `flush`, it first makes the store and that scratch space durable.
    pub fn save(&self, flush: Option<&ScratchSpace>) -> Result<()> {
        let mut segments = lock(&self.segments);
        self.require_sound()?;
        let records = std::mem::take(&mut lock(&self.state).unsaved);
        if records.is_empty() && flush.is_none() {
            return Ok(());
        }
        if let Some(scratch) = flush {
            scratch
                .sync()
                .and_then(|()| self.store.sync())
                .inspect_err(|error| _ = self.void_after(error))?;
            lock(&self.state).unflushed.clear();
        }
        self.put(&mut segments, &records, flush.is_some())
    }

    /// Leaves the records as a later run may trust them, once this one has failed with `error`.
    pub fn settle(&self, error: &Error) {
        if !self.void_after(error) {
            // The error that matters is the first, which may well stop this too.
            let _ = self.save(None);
        }
    }

    /// If `error` is a failed flush, removes the records of what the disk may have lost. That needs no free space.
    fn void_after(&self, error: &Error) -> bool {
        let Error::Io { action: "flush", cause, .. } = error else { return false };
        let mut state = lock(&self.state);
        state.failure = Some(cause.kind());
        state.unflushed.drain(..).for_each(|key| drop(self.store.delete(&key)));
        true
    }

    fn require_sound(&self) -> Result<()> {
        let failure = lock(&self.state).failure;
        failure.map_or(Ok(()), |kind| Err(Error::io("flush", self.store.location())(kind.into())))
    }

    fn put(&self, segments: &mut Vec<String>, records: &[u8], is_flushed: bool) -> Result<()> {
        let key = format!("{}/{}-{:010}", self.folder, self.writer, segments.len());
        self.store.put(&key, &Header::new(&self.writer, is_flushed).seal(records))?;
        lock(&self.state).unflushed.extend((!is_flushed).then(|| key.clone()));
        segments.push(key);
        Ok(())
    }

    /// Vouches for every record, those of earlier writers too, so that any machine will trust them. Without
    /// `flush`, the user has taken the risk of a power cut.
    pub fn seal(&self, flush: Option<&ScratchSpace>) -> Result<()> {
        let keys = lock(&self.segments).clone();
        for key in
            keys.iter().filter(|key| !key.starts_with(KEPT) && !split_path(key).1.starts_with(&self.writer))
        {
            let segment = Segment::fetch(&*self.store, key)?;
            segment.iter().flat_map(Segment::records).try_for_each(|record| self.note(&record))?;
        }
        self.save(flush)?;
        self.put(&mut lock(&self.segments), &[], true)?;
        flush.map_or(Ok(()), |_| self.store.sync())
    }

    /// Has every part of a shared plan see what is finished now.
    pub fn hand_to_parts(self, flush: Option<&ScratchSpace>) -> Result<()> {
        Self { folder: KEPT.into(), ..self }.seal(flush)
    }

    /// Runs `work`, saving records as it goes and if it fails. `flush` is as for [`Self::save`].
    pub fn keep_during(&self, flush: Option<&ScratchSpace>, work: impl FnOnce() -> Result<()>) -> Result<()> {
        let (done, waiting) = mpsc::channel::<()>();
        let keep = move || {
            let (start, mut flushed) = (Instant::now(), Instant::now());
            while waiting.recv_timeout((start.elapsed() / 100).clamp(SHORTEST_PAUSE, LONGEST_PAUSE))
                == Err(RecvTimeoutError::Timeout)
            {
                let is_due = flushed.elapsed() > FLUSH_PAUSE;
                self.save(flush.filter(|_| is_due))?;
                flushed = if is_due { Instant::now() } else { flushed };
            }
            Ok(())
        };
        std::thread::scope(|scope| {
            let keeper = scope.spawn(keep);
            let worked = work();
            drop(done);
            let kept = keeper.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic));
            worked.and(kept).inspect_err(|error| self.settle(error))
        })
    }
}

impl Ledger for Journal {
    fn has(&self, array: usize, object: u64) -> bool {
        lock(&self.state).arrays[array].has(object)
    }

    fn add(&self, array: usize, object: u64, stored: StoredObject) -> Result<()> {
        self.note(&JournalEntry::Object { array, object, stored })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::store::MemoryStore;

    #[test]
    fn a_failed_flush_voids_the_records_since_the_last_that_succeeded() {
        let (store, folder) = (Arc::new(MemoryStore::default()), tempfile::tempdir().unwrap());
        let (journal, scratch) =
            (Journal::open(store.clone(), "a", &[3]).unwrap(), ScratchSpace::new(folder.path().into()));
        for (object, flush) in [(0, Some(&scratch)), (1, None)] {
            journal.add(0, object, StoredObject::default()).unwrap();
            journal.save(flush).unwrap();
        }
        journal.add(0, 2, StoredObject::default()).unwrap();
        assert_eq!(Journal::open(store.clone(), "b", &[3]).unwrap().finished(), 2);

        journal.settle(&Error::io("flush", "disk")(ErrorKind::StorageFull.into()));
        assert!(journal.save(None).is_err());
        let later = Journal::open(store, "b", &[3]).unwrap();
        assert_eq!([0, 1, 2].map(|object| later.has(0, object)), [true, false, false]);
    }
}
