//! A remote file that is read by ranges, all of one version.

use std::io::{self, ErrorKind};
use std::ops::Range;
use std::sync::{Arc, Mutex};

use super::guess;
use super::spool::{Fault, Object, Purpose, Span, Spool};
use crate::source::file::ReadAt;
use crate::source::{PIECE_BYTES, Stamp};
use crate::store::Store;
use crate::{Error, Result, lock};

/// Ranges this close are fetched in one request, with what lies between them.
pub const NEIGHBOUR_BYTES: u64 = 16 << 10;

pub struct RemoteFile {
    pub stamp: Stamp,
    /// Tells its content from any other, also from that at a URL which differs only in its query.
    pub key: blake3::Hash,
    /// Whether the stamp's location, which has no query, may be that of another file.
    pub is_named_by_query: bool,
    spool: Arc<Spool>,
    object: Arc<Object>,
    /// Why a read has failed.
    fault: Mutex<Option<Box<Fault>>>,
}

/// Sorts `ranges`, and joins those that are at most `gap` apart.
pub fn joined(mut ranges: Vec<Range<u64>>, gap: u64) -> Vec<Range<u64>> {
    ranges.retain(|it| !it.is_empty());
    ranges.sort_unstable_by_key(|it| it.start);
    ranges.dedup_by(|next, last| {
        let is_near = next.start <= last.end.saturating_add(gap);
        if is_near {
            last.end = last.end.max(next.end);
        }
        is_near
    });
    ranges
}

impl RemoteFile {
    pub(super) fn new(url: &str, version: String, spool: Arc<Spool>, object: Arc<Object>) -> Self {
        let stamp = Stamp::of_object(object.store.clone(), object.size(), version);
        let key = blake3::hash(format!("{url} {stamp:?}").as_bytes());
        Self {
            stamp,
            key,
            is_named_by_query: crate::store::is_named_by_query(url),
            spool,
            object,
            fault: Mutex::default(),
        }
    }

    pub fn size(&self) -> u64 {
        self.object.size()
    }

    /// How many requests to its server may be under way.
    pub fn concurrency(&self) -> usize {
        self.object.store.concurrency()
    }

    /// Replaces an error by that of a fetch that has failed, which a parser takes for damage.
    pub fn explain<T>(&self, result: Result<T>) -> Result<T> {
        result.map_err(|error| match lock(&self.fault).as_deref().cloned() {
            None => error,
            Some(Fault::Changed) => self.stamp.changed(),
            Some(Fault::Cancelled) => Error::Cancelled,
            Some(Fault::Io { action, location, kind, cause }) => {
                Error::Io { action, location, cause: io::Error::new(kind, cause) }
            }
        })
    }

    /// Fetches `ranges` at once and before all else, since they may hold metadata. A failure is left for a read to meet.
    pub fn guess(&self, ranges: Vec<Range<u64>>, waits: bool) {
        let spans = self.start(ranges, Purpose::Guess);
        spans.iter().filter(|_| waits).for_each(|span| drop(self.spool.wait(span)));
    }

    /// Gives `range` to `take` piece by piece, for a library that says nothing of what it will read next.
    /// `before_waiting` is called if the bytes are not here yet.
    pub fn serve(
        &self,
        range: Range<u64>,
        before_waiting: &mut dyn FnMut(),
        take: &mut dyn FnMut(&[u8]) -> io::Result<()>,
    ) -> io::Result<()> {
        let spans = self.spans(&range, Purpose::Guess)?;
        if !spans.iter().all(|it| it.has_arrived()) {
            before_waiting();
        }
        let mut buffer = vec![0; (range.end - range.start).min(PIECE_BYTES) as usize];
        for start in range.clone().step_by(PIECE_BYTES as usize) {
            let piece = &mut buffer[..(range.end - start).min(PIECE_BYTES) as usize];
            self.copy(&spans, piece, start)?;
            take(piece)?;
        }
        Ok(())
    }

    /// If `bytes` are a node of a chunk index, starts to fetch the nodes below it.
    pub fn follow_node(&self, bytes: &[u8], base: u64) {
        let length = bytes.len() as u64;
        let children = guess::children_of_node(bytes).into_iter().map(|it| it.saturating_add(base));
        let ranges: Vec<_> = children.map(|it| it..it.saturating_add(length)).collect();
        if !ranges.is_empty() {
            self.guess(ranges, false);
        }
    }

    fn start(&self, mut ranges: Vec<Range<u64>>, purpose: Purpose) -> Vec<Arc<Span>> {
        ranges.iter_mut().for_each(|it| it.end = it.end.min(self.size()));
        self.spool.prefetch(&self.object, &joined(ranges, NEIGHBOUR_BYTES), purpose)
    }

    fn spans(&self, range: &Range<u64>, purpose: Purpose) -> io::Result<Vec<Arc<Span>>> {
        match range {
            _ if range.end > self.size() || range.start > range.end => Err(ErrorKind::UnexpectedEof.into()),
            _ if range.is_empty() => Ok(Vec::new()),
            _ => Ok(self.spool.spans(&self.object, range.clone(), purpose)),
        }
    }

    /// Fills `buffer` from `spans`, which cover it.
    fn copy(&self, spans: &[Arc<Span>], buffer: &mut [u8], offset: u64) -> io::Result<()> {
        for span in spans {
            let (start, end) =
                (span.range.start.max(offset), span.range.end.min(offset + buffer.len() as u64));
            if start < end {
                let part = &mut buffer[(start - offset) as usize..(end - offset) as usize];
                self.spool.read(span, part, start).map_err(|fault| {
                    lock(&self.fault).get_or_insert(Box::new(fault));
                    io::Error::other("a request has failed")
                })?;
            }
        }
        Ok(())
    }
}

impl ReadAt for RemoteFile {
    fn read_exact_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<()> {
        let spans = self.spans(&(offset..offset.saturating_add(buffer.len() as u64)), Purpose::Values)?;
        self.copy(&spans, buffer, offset)
    }

    fn prefetch(&self, ranges: Vec<Range<u64>>) {
        self.start(ranges, Purpose::Values);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn near_and_overlapping_ranges_are_joined() {
        assert_eq!(joined(vec![40..50, 0..10, 2..4, 15..20, 30..30, 26..28], 5), [0..20, 26..28, 40..50]);
    }
}
