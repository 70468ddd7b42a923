//! Fetches ranges of remote files, many at a time, and keeps them in scratch space until they are read.
//!
//! An answer goes straight to a file, so neither the requests under way nor the lead over the decoders take memory.

mod segments;
mod spans;

use std::collections::VecDeque;
use std::fs::File;
use std::io::{self, ErrorKind};
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::PathBuf;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Arc, Condvar, Mutex, PoisonError};
use std::time::Duration;

use segments::Segments;
use spans::Spans;
pub use spans::{Object, Purpose, Span};

use crate::store::{Pinned, RemoteStore, Store};
use crate::{Error, lock, machine};

/// Sending this much takes longer than the wait for an answer, and longer ranges gain by sharing several connections.
const LONGEST_REQUEST_BYTES: u64 = 4 << 20;
const DEFAULT_ROOM_BYTES: u64 = 1 << 30;
const LEAST_ROOM_BYTES: u64 = 64 << 20;
/// Every thread may be part of the way through a span, and those must all fit.
const FEWEST_SPANS: u64 = 128;
/// A thread that has had nothing to fetch for this long ends.
const IDLE_TIME: Duration = Duration::from_millis(200);
/// Beyond so many waiting spans, no more are fetched ahead.
const MOST_QUEUED: usize = 1 << 15;

/// Why a span could not be fetched. All who wait for it get a copy.
#[derive(Clone)]
pub enum Fault {
    Changed,
    Cancelled,
    Io { action: &'static str, location: String, kind: ErrorKind, cause: String },
}

struct State {
    spans: Spans,
    segments: Segments,
    queue: VecDeque<Arc<Span>>,
    /// The threads that fetch, and how many of them wait for a span.
    fetchers: usize,
    idle: usize,
    /// Spans for which such a thread has been woken.
    handed: VecDeque<Arc<Span>>,
}

struct Shared {
    folder: PathBuf,
    room: u64,
    cancelled: Arc<AtomicBool>,
    objects: AtomicU64,
    state: Mutex<State>,
    has_handed: Condvar,
}

/// The ranges of all remote files of a run. Once it is dropped, no more requests begin.
pub struct Spool(Arc<Shared>);

impl Spool {
    /// Its files go into `folder`, and take about `room` bytes.
    pub fn new(folder: PathBuf, room: Option<u64>, cancelled: Arc<AtomicBool>) -> Self {
        let room =
            room.unwrap_or(DEFAULT_ROOM_BYTES).min(machine::free_space(&folder) / 2).max(LEAST_ROOM_BYTES);
        let spans = Spans::new((room / FEWEST_SPANS).min(LONGEST_REQUEST_BYTES));
        let state = Mutex::new(State {
            spans,
            segments: Segments::new(room),
            queue: VecDeque::new(),
            fetchers: 0,
            idle: 0,
            handed: VecDeque::new(),
        });
        Self(Arc::new(Shared {
            folder,
            room,
            cancelled,
            objects: AtomicU64::new(0),
            state,
            has_handed: Condvar::new(),
        }))
    }

    /// Takes in an object, whose first bytes are known.
    pub fn add(
        &self,
        store: Arc<RemoteStore>,
        pinned: Pinned,
        first_bytes: &[u8],
    ) -> crate::Result<Arc<Object>> {
        let object = Arc::new(Object { number: self.0.objects.fetch_add(1, Relaxed), store, pinned });
        let range = 0..object.size().min(first_bytes.len() as u64);
        let spans = lock(&self.0.state).spans.cover(&object, range, Purpose::Guess, &mut Vec::new());
        for span in spans {
            let bytes = &first_bytes[span.range.start as usize..span.range.end as usize];
            let kept = self
                .0
                .allocate(&span)
                .and_then(|(file, at)| file.write_all_at(bytes, at).map(|()| (file, at)));
            let _ = span.outcome.set(Ok(kept.map_err(|cause| self.0.unwritable(cause))?));
        }
        Ok(object)
    }

    /// Starts to fetch `ranges`, which lie inside the object, and gives their spans.
    pub fn prefetch(&self, object: &Arc<Object>, ranges: &[Range<u64>], purpose: Purpose) -> Vec<Arc<Span>> {
        let (mut state, mut spans, mut new) = (lock(&self.0.state), Vec::new(), Vec::new());
        for range in ranges {
            if state.queue.len() + new.len() < MOST_QUEUED {
                spans.extend(state.spans.cover(object, range.clone(), purpose, &mut new));
            }
        }
        match purpose {
            Purpose::Values => state.queue.extend(new),
            Purpose::Guess => new.into_iter().rev().for_each(|span| state.queue.push_front(span)),
        }
        self.0.start_fetchers(&mut state);
        spans
    }

    /// The spans that hold `range`, which is not empty, lies inside the object, and is about to be read.
    pub fn spans(&self, object: &Arc<Object>, range: Range<u64>, purpose: Purpose) -> Vec<Arc<Span>> {
        let (mut state, mut new) = (lock(&self.0.state), Vec::new());
        let wanted = if purpose == Purpose::Guess {
            state.spans.widened(object, range.clone())
        } else {
            range.clone()
        };
        let mut spans = state.spans.cover(object, wanted, purpose, &mut new);
        spans.retain(|it| it.range.start < range.end && range.start < it.range.end);
        spans.iter().for_each(|span| state.spans.note_read(span));
        // The caller fetches the first itself.
        new.into_iter().skip(1).rev().for_each(|span| state.queue.push_front(span));
        self.0.start_fetchers(&mut state);
        spans
    }

    /// Waits for a span, or fetches it if nobody has begun to.
    pub fn wait(&self, span: &Arc<Span>) -> Result<(Arc<File>, u64), Fault> {
        let outcome = self.0.fetch(span);
        if span.is_unread.load(Relaxed) {
            let mut state = lock(&self.0.state);
            state.spans.note_read(span);
            self.0.start_fetchers(&mut state);
        }
        outcome
    }

    /// Fills `buffer` with the bytes of a span from `offset` in its object on.
    pub fn read(&self, span: &Arc<Span>, buffer: &mut [u8], offset: u64) -> Result<(), Fault> {
        let (file, at) = self.wait(span)?;
        let read = file.read_exact_at(buffer, at + (offset - span.range.start));
        read.map_err(|cause| Error::io("read fetched data in", self.0.folder.display())(cause).into())
    }
}

impl Drop for Spool {
    fn drop(&mut self) {
        lock(&self.0.state).queue.clear();
    }
}

impl Shared {
    fn unwritable(&self, cause: io::Error) -> Error {
        Error::io("keep fetched data in", self.folder.display())(cause)
    }

    /// The next span to fetch. None while fetching is so far ahead that it would push out what is still unread.
    fn next(&self, state: &mut State) -> Option<Arc<Span>> {
        while let Some(span) = state.queue.pop_front() {
            if span.is_started.load(Relaxed) {
                continue;
            }
            if span.purpose == Purpose::Values {
                if state.spans.unread_bytes >= self.room / 2 {
                    state.queue.push_front(span);
                    return None;
                }
                span.is_unread.store(true, Relaxed);
                state.spans.unread_bytes += span.charge();
            }
            return Some(span);
        }
        None
    }

    /// Hands waiting spans to idle fetchers, and to new ones.
    fn start_fetchers(self: &Arc<Self>, state: &mut State) {
        while state
            .queue
            .front()
            .is_some_and(|it| state.idle > 0 || state.fetchers < it.object.store.concurrency())
            && let Some(span) = self.next(state)
        {
            if state.idle > 0 {
                state.idle -= 1;
                state.handed.push_back(span);
                self.has_handed.notify_one();
                continue;
            }
            let shared = self.clone();
            // If the system refuses, the reader fetches the span.
            if std::thread::Builder::new().spawn(move || shared.run_fetcher(span)).is_err() {
                return;
            }
            state.fetchers += 1;
        }
    }

    /// After a failure it takes no further span by itself, since the run is likely to end.
    fn run_fetcher(&self, mut span: Arc<Span>) {
        loop {
            let has_failed = self.fetch(&span).is_err();
            let mut state = lock(&self.state);
            if !has_failed && let Some(next) = self.next(&mut state) {
                span = next;
                continue;
            }
            state.idle += 1;
            let waited = self.has_handed.wait_timeout_while(state, IDLE_TIME, |it| it.handed.is_empty());
            let (mut state, _) = waited.unwrap_or_else(PoisonError::into_inner);
            let Some(next) = state.handed.pop_front() else {
                (state.idle, state.fetchers) = (state.idle - 1, state.fetchers - 1);
                return;
            };
            span = next;
        }
    }

    fn fetch(&self, span: &Arc<Span>) -> Result<(Arc<File>, u64), Fault> {
        span.is_started.store(true, Relaxed);
        // A span that has failed is asked for anew by whoever needs it later.
        let outcome = || self.download(span).inspect_err(|_| lock(&self.state).spans.forget(span));
        span.outcome.get_or_init(outcome).clone()
    }

    fn download(&self, span: &Arc<Span>) -> Result<(Arc<File>, u64), Fault> {
        if self.cancelled.load(Relaxed) {
            return Err(Fault::Cancelled);
        }
        let (file, at) = self.allocate(span).map_err(|cause| self.unwritable(cause))?;
        let is_unwritable = AtomicBool::new(false);
        let keep = |offset: u64, bytes: &[u8]| match offset + bytes.len() as u64 {
            _ if self.cancelled.load(Relaxed) => Err(ErrorKind::Interrupted.into()),
            // What follows in the file belongs to another span.
            end if end > span.length() => Err(io::Error::other("the answer is longer than the range")),
            _ => file.write_all_at(bytes, at + offset).inspect_err(|_| is_unwritable.store(true, Relaxed)),
        };
        let Object { store, pinned, .. } = &*span.object;
        match store.read_pinned(pinned, span.range.clone(), &keep) {
            Ok(true) => Ok((file, at)),
            // A file that is away for a while is no reason to give up finished work.
            Ok(false) if matches!(store.probe(1), Ok(None)) => Err(super::missing(store).into()),
            Ok(false) => Err(Fault::Changed),
            Err(_) if self.cancelled.load(Relaxed) => Err(Fault::Cancelled),
            Err(Error::Io { cause, .. }) if is_unwritable.load(Relaxed) => Err(self.unwritable(cause).into()),
            Err(error) => Err(error.into()),
        }
    }

    /// Room for a span, which may be made by dropping others.
    fn allocate(&self, span: &Arc<Span>) -> io::Result<(Arc<File>, u64)> {
        let mut state = lock(&self.state);
        let (file, offset, dropped) = state.segments.allocate(span, &self.folder)?;
        dropped.iter().flat_map(|it| &it.spans).for_each(|span| state.spans.forget(span));
        // Closing a large file takes a while, in which other threads want the lock.
        drop(state);
        Ok((file, offset))
    }
}

impl From<Error> for Fault {
    fn from(error: Error) -> Self {
        match error {
            Error::Cancelled => Self::Cancelled,
            Error::Io { action, location, cause } => {
                Self::Io { action, location, kind: cause.kind(), cause: cause.to_string() }
            }
            other => Self::Io {
                action: "read",
                location: "a remote file".into(),
                kind: ErrorKind::Other,
                cause: other.to_string(),
            },
        }
    }
}
