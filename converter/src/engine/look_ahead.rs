//! Tells a source which blocks come next, so that a remote one has them fetched before a lane asks.

use std::collections::VecDeque;
use std::sync::Mutex;
use std::sync::atomic::{AtomicUsize, Ordering};

use super::{ArrayReader, Drain};
use crate::layout::Region;
use crate::plan::Pass;

/// How far ahead of the lanes a source is told, in decoded bytes, or else by one block.
const AHEAD_BYTES: u64 = 128 << 20;

/// The blocks of one pass that its source has not been told of yet.
#[derive(Default)]
pub struct LookAhead {
    /// How many blocks lanes have begun since the cursor last moved.
    begun: AtomicUsize,
    cursor: Mutex<Cursor>,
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
    /// Notes that a lane begins a block. No lane waits here for another.
    pub fn advance(&self, pass: &Pass, reader: &dyn ArrayReader, drain: &dyn Drain) {
        self.begun.fetch_add(1, Ordering::Relaxed);
        let Ok(mut cursor) = self.cursor.try_lock() else { return };
        loop {
            cursor.overdue += self.begun.swap(0, Ordering::Relaxed);
            while cursor.overdue > 0
                && let Some(bytes) = cursor.told.pop_front()
            {
                (cursor.overdue, cursor.told_bytes) = (cursor.overdue - 1, cursor.told_bytes - bytes);
            }
            if cursor.told_bytes >= AHEAD_BYTES {
                return;
            }
            let Some(block) = cursor.next(pass, drain) else { return };
            reader.prefetch(&block);
            // Tiny blocks count for more, which keeps them few.
            let bytes = (block.volume() * pass.element_bytes).max(AHEAD_BYTES >> 10);
            cursor.told.push_back(bytes);
            cursor.told_bytes += bytes;
        }
    }
}

impl Cursor {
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
