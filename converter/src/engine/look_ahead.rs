//! Tells a source which blocks come next, so that a remote one has them fetched before a lane asks.

use std::collections::VecDeque;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Mutex, OnceLock};

use super::{ArrayReader, Drain};
use crate::layout::Region;
use crate::lock;
use crate::plan::Pass;

/// How far ahead of the lanes a source is told, in decoded bytes, or else by one block.
const AHEAD_BYTES: u64 = 128 << 20;
/// How much it is told at a time.
const BATCH_BYTES: u64 = 16 << 20;

/// The blocks of one pass that its source has not been told of yet.
#[derive(Default)]
pub struct LookAhead {
    /// How many blocks lanes have begun since the cursor last moved.
    begun: AtomicUsize,
    cursor: Mutex<Cursor>,
    first_batch: OnceLock<bool>,
}

#[derive(Default)]
struct Cursor {
    /// Counted from the start of the pass's share.
    tasks: u64,
    /// The task that it is in, and the position of its next block.
    current: Option<(Region, u64)>,
    /// The sizes of the blocks that were told and have not begun, and their sum.
    told: VecDeque<u64>,
    told_bytes: u64,
    /// Blocks that have begun but were not told, because another lane was moving the cursor.
    overdue: usize,
}

impl LookAhead {
    /// Notes that a lane begins a block. Lanes wait only for the first batch, which they would otherwise fetch piecemeal.
    pub fn advance(&self, pass: &Pass, reader: &dyn ArrayReader, drain: &dyn Drain) {
        self.first_batch.get_or_init(|| lock(&self.cursor).tell_batch(pass, reader, drain));
        self.begun.fetch_add(1, Ordering::Relaxed);
        let Ok(mut cursor) = self.cursor.try_lock() else { return };
        loop {
            cursor.overdue += self.begun.swap(0, Ordering::Relaxed);
            while cursor.overdue > 0
                && let Some(bytes) = cursor.told.pop_front()
            {
                (cursor.overdue, cursor.told_bytes) = (cursor.overdue - 1, cursor.told_bytes - bytes);
            }
            if cursor.told_bytes >= AHEAD_BYTES || !cursor.tell_batch(pass, reader, drain) {
                return;
            }
        }
    }
}

/// The box that two disjoint boxes make together, if they make one.
fn union(a: &Region, b: &Region) -> Option<Region> {
    let hull =
        Region::from_ranges(a.ranges().zip(b.ranges()).map(|(a, b)| a.start.min(b.start)..a.end.max(b.end)));
    (hull.volume() == a.volume() + b.volume()).then_some(hull)
}

impl Cursor {
    /// Tells the next blocks as few boxes, so that chunks of several can share a request. False if none was left.
    fn tell_batch(&mut self, pass: &Pass, reader: &dyn ArrayReader, drain: &dyn Drain) -> bool {
        let (mut boxes, enough) = (Vec::new(), self.told_bytes + BATCH_BYTES);
        while self.told_bytes < enough
            && let Some(mut block) = self.next(pass, drain)
        {
            // Tiny blocks count for more, which keeps them few.
            let bytes = (block.volume() * pass.element_bytes).max(AHEAD_BYTES >> 12);
            self.told.push_back(bytes);
            self.told_bytes += bytes;
            while let Some(both) = boxes.last().and_then(|last| union(last, &block)) {
                boxes.pop();
                block = both;
            }
            boxes.push(block);
        }
        boxes.iter().for_each(|it| reader.prefetch(it));
        !boxes.is_empty()
    }

    /// The next block of a task that is still wanted.
    fn next(&mut self, pass: &Pass, drain: &dyn Drain) -> Option<Region> {
        loop {
            if let Some((task, position)) = &mut self.current
                && *position < pass.blocks.cells(task).volume()
            {
                *position += 1;
                return Some(pass.blocks.cell_at(task, *position - 1));
            }
            let number = Some(pass.share.start + self.tasks).filter(|it| pass.share.contains(it))?;
            self.tasks += 1;
            self.current = Some((pass.task(number), 0)).filter(|(task, _)| drain.wants(task));
        }
    }
}
