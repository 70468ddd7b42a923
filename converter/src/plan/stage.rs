//! Passes that run together, and the threads and memory that they take.

use serde::{Deserialize, Serialize};

use super::{MIB, Pass};

/// A thread's stack, and what its allocator holds back.
const THREAD_BYTES: u64 = 3 * MIB;
/// Each of them keeps its reader and its encoders until the last is done.
const MOST_INTERLEAVED: usize = 32;

/// Passes whose tasks may run in any order, once the stages before are done.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Stage {
    pub passes: Vec<Pass>,
    pub needs: Needs,
    /// Whether it reads what the stages before it have written.
    pub waits: bool,
}

/// The threads and memory of a stage.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Needs {
    pub threads: usize,
    /// How many tasks run at once. They share the threads.
    pub lanes: usize,
    /// The most passes whose tasks take turns.
    pub interleaved: usize,
    /// For each lane: its block, and all else that it holds.
    pub block_bytes: u64,
    pub lane_bytes: u64,
    /// For each thread, with the worker process through which it reads.
    pub worker_bytes: u64,
    /// For each pass that is under way: its reader's index.
    pub reader_bytes: u64,
}

impl Needs {
    /// The memory of a stage of so many passes.
    pub(super) fn bytes(&self, passes: usize) -> u64 {
        let lanes = self.block_bytes.saturating_add(self.lane_bytes).saturating_mul(self.lanes as u64);
        let thread = self.worker_bytes.saturating_mul(self.interleaved as u64).saturating_add(THREAD_BYTES);
        let open_passes = passes.min(self.lanes + self.interleaved - 1) as u64;
        lanes
            .saturating_add(thread.saturating_mul(self.threads as u64))
            .saturating_add(self.reader_bytes.saturating_mul(open_passes))
    }
}

impl Stage {
    /// Takes over the one pass of `other` if that fits `room`, so that many small arrays run in parallel. Where both
    /// read the same files, their tasks take turns if they can, and each file serves them while it is open.
    pub(super) fn absorb(&mut self, other: &mut Self, shares_files: bool, room: u64) -> bool {
        let (a, b) = (self.needs, other.needs);
        let (Some(last), Some(next)) = (self.passes.last(), other.passes.first()) else { return false };
        let is_staged = |pass: &Pass| pass.from.is_some() || pass.to.is_some();
        if other.waits || is_staged(last) || is_staged(next) || (a.threads, a.lanes) != (b.threads, b.lanes) {
            return false;
        }
        let turns = self.passes.iter().rev().take_while(|it| it.is_interleaved).count() + 2;
        let needs = |interleaved: usize| Needs {
            interleaved: a.interleaved.max(interleaved),
            block_bytes: a.block_bytes.max(b.block_bytes),
            lane_bytes: a.lane_bytes.max(b.lane_bytes),
            worker_bytes: a.worker_bytes.max(b.worker_bytes),
            reader_bytes: a.reader_bytes.max(b.reader_bytes),
            ..a
        };
        let fits = |interleaved| needs(interleaved).bytes(self.passes.len() + 1) <= room;
        let interleaves = shares_files && turns <= MOST_INTERLEAVED && go_in_step(last, next) && fits(turns);
        if !(interleaves || (a.lanes == a.threads && fits(1))) {
            return false;
        }
        self.needs = needs(if interleaves { turns } else { 1 });
        self.passes.extend(other.passes.drain(..).map(|pass| Pass { is_interleaved: interleaves, ..pass }));
        true
    }
}

/// Whether both passes go along the same first axis, in more than one task.
fn go_in_step(a: &Pass, b: &Pass) -> bool {
    let is_cut = |pass: &Pass| pass.tasks.cells(&pass.region).shape.first().is_some_and(|&count| count > 1);
    a.region.ranges().next() == b.region.ranges().next() && is_cut(a) && is_cut(b)
}
