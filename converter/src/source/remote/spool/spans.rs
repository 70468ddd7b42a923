//! Which bytes of which remote files have been asked for.

use std::collections::BTreeMap;
use std::fs::File;
use std::ops::Range;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, OnceLock};

use super::Fault;
use crate::source::remote::guess;
use crate::store::{Pinned, RemoteStore};

/// A shorter span counts as this long, which bounds how many are remembered.
const LEAST_CHARGE_BYTES: u64 = 64 << 10;

/// One version of a remote file.
pub struct Object {
    pub(super) number: u64,
    pub store: Arc<RemoteStore>,
    pub pinned: Pinned,
}

/// Why bytes are fetched.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Purpose {
    /// They will be read, but others may come first.
    Values,
    /// They may hold metadata that is about to be read.
    Guess,
}

/// The bytes of one request.
pub struct Span {
    pub(super) object: Arc<Object>,
    pub range: Range<u64>,
    pub(super) purpose: Purpose,
    pub(super) is_started: AtomicBool,
    /// Whether it counts towards [`Spans::unread_bytes`].
    pub(super) is_unread: AtomicBool,
    /// The file that holds it, and where.
    pub(super) outcome: OnceLock<Result<(Arc<File>, u64), Fault>>,
}

pub(super) struct Spans {
    /// By object and start. They never overlap.
    by_start: BTreeMap<(u64, u64), Arc<Span>>,
    longest_bytes: u64,
    /// How far fetching is ahead of reading.
    pub unread_bytes: u64,
}

impl Object {
    pub fn size(&self) -> u64 {
        self.pinned.size
    }
}

impl Span {
    fn key(&self) -> (u64, u64) {
        (self.object.number, self.range.start)
    }

    pub(super) fn length(&self) -> u64 {
        self.range.end - self.range.start
    }

    pub(super) fn charge(&self) -> u64 {
        self.length().max(LEAST_CHARGE_BYTES)
    }

    pub fn has_arrived(&self) -> bool {
        self.outcome.get().is_some()
    }
}

impl Spans {
    /// No span will be longer than `longest_bytes`.
    pub(super) fn new(longest_bytes: u64) -> Self {
        Self { by_start: BTreeMap::new(), longest_bytes, unread_bytes: 0 }
    }

    /// The last span of an object that starts at or before `offset`.
    fn span_before(&self, object: &Object, offset: u64) -> Option<&Arc<Span>> {
        self.by_start.range((object.number, 0)..=(object.number, offset)).next_back().map(|(_, span)| span)
    }

    /// The spans that hold `range`, in order. Those that were missing are also added to `new`.
    pub(super) fn cover(
        &mut self,
        object: &Arc<Object>,
        range: Range<u64>,
        purpose: Purpose,
        new: &mut Vec<Arc<Span>>,
    ) -> Vec<Arc<Span>> {
        let (mut start, mut spans) = (range.start, Vec::new());
        while start < range.end {
            let span = self.span_before(object, start).filter(|it| it.range.end > start).cloned();
            let span = span.unwrap_or_else(|| {
                let gap = self.next_start(object, start).min(range.end) - start;
                let span = Arc::new(Span {
                    object: object.clone(),
                    range: start..start + gap.div_ceil(gap.div_ceil(self.longest_bytes)),
                    purpose,
                    is_started: AtomicBool::new(false),
                    is_unread: AtomicBool::new(false),
                    outcome: OnceLock::new(),
                });
                self.by_start.insert(span.key(), span.clone());
                new.push(span.clone());
                span
            });
            start = span.range.end;
            spans.push(span);
        }
        spans
    }

    /// Where the first span at or after `offset` starts, or else the object ends.
    fn next_start(&self, object: &Object, offset: u64) -> u64 {
        let mut later = self.by_start.range((object.number, offset)..=(object.number, u64::MAX));
        later.next().map_or(object.size(), |(key, _)| key.1)
    }

    /// `range` with what is likely to be read next, as far as that takes no further request.
    pub(super) fn widened(&self, object: &Object, range: Range<u64>) -> Range<u64> {
        let before = self.span_before(object, range.start);
        let previous = before.filter(|it| it.purpose == Purpose::Guess).map(|it| it.range.clone());
        let (wide, free) = (guess::around(&range, previous), before.map_or(0, |it| it.range.end));
        let is_end_held = self.span_before(object, range.end - 1).is_some_and(|it| it.range.end >= range.end);
        let limit = if is_end_held { range.end } else { self.next_start(object, range.end) };
        wide.start.max(free).min(range.start)..wide.end.min(limit)
    }

    pub(super) fn note_read(&mut self, span: &Span) {
        if span.is_unread.swap(false, Relaxed) {
            self.unread_bytes -= span.charge();
        }
    }

    pub(super) fn forget(&mut self, span: &Arc<Span>) {
        self.note_read(span);
        if self.by_start.get(&span.key()).is_some_and(|it| Arc::ptr_eq(it, span)) {
            self.by_start.remove(&span.key());
        }
    }
}
