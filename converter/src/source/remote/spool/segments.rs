//! The files that hold fetched spans. They have no names, so that not even a killed run leaves them behind.
//!
//! A file is only appended to, and is dropped whole. It lasts while anyone reads it, so no reader meets reused space.

use std::fs::File;
use std::io;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use super::spans::Span;

/// The room is divided among so many files.
const MOST_SEGMENTS: u64 = 8;
/// Spans that are still unread after so many newer files were begun will never be read.
const LONGEST_LIFE: u64 = 8 * MOST_SEGMENTS;

pub struct Segment {
    file: Arc<File>,
    number: u64,
    /// Spans that are fetched ahead are kept apart, so that those which are read at once do not push them out.
    is_ahead: bool,
    length: u64,
    charge: u64,
    pub spans: Vec<Arc<Span>>,
}

pub struct Segments {
    /// The oldest first.
    all: Vec<Segment>,
    made: u64,
    bytes_each: u64,
}

impl Segments {
    pub fn new(room: u64) -> Self {
        Self { all: Vec::new(), made: 0, bytes_each: room / MOST_SEGMENTS }
    }

    /// The file in `folder` and the offset for a span, and the segment that was dropped to make room for it.
    pub fn allocate(
        &mut self,
        span: &Arc<Span>,
        folder: &Path,
    ) -> io::Result<(Arc<File>, u64, Option<Segment>)> {
        let (is_ahead, mut dropped) = (span.is_unread.load(Relaxed), None);
        let last = self.all.iter().rposition(|it| it.is_ahead == is_ahead);
        let position = match last.filter(|&it| self.all[it].charge + span.charge() <= self.bytes_each) {
            Some(position) => position,
            None => {
                std::fs::create_dir_all(folder)?;
                let file = Arc::new(tempfile::tempfile_in(folder)?);
                if self.all.len() as u64 == MOST_SEGMENTS {
                    dropped = self.least_needed().map(|it| self.all.remove(it));
                }
                self.made += 1;
                self.all.push(Segment {
                    file,
                    number: self.made,
                    is_ahead,
                    length: 0,
                    charge: 0,
                    spans: Vec::new(),
                });
                self.all.len() - 1
            }
        };
        let segment = &mut self.all[position];
        let offset = segment.length;
        (segment.length, segment.charge) = (offset + span.length(), segment.charge + span.charge());
        segment.spans.push(span.clone());
        Ok((segment.file.clone(), offset, dropped))
    }

    /// The oldest of those with the fewest spans that wait to be read. The newest is being read.
    fn least_needed(&self) -> Option<usize> {
        let unread = |segment: &Segment| match self.made - segment.number {
            ..LONGEST_LIFE => segment.spans.iter().filter(|it| it.is_unread.load(Relaxed)).count(),
            _ => 0,
        };
        (0..self.all.len() - 1).min_by_key(|&it| unread(&self.all[it]))
    }
}
