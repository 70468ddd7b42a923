//! Stages of independent tasks that fit a memory budget. Pure.
//!
//! A *block* is a box of an array that is in memory at once. A *task* is a box of whole stored objects, moved
//! block by block. A *pass* goes over one array once, and a *stage* holds passes that may run together.

mod access;
mod blocks;
mod parts;
mod passes;
mod price;

use std::ops::Range;

pub use access::{Access, ReadPath};
pub use parts::Part;
use serde::{Deserialize, Serialize};

use crate::layout::{Grid, Region};
use crate::model::Array;
use crate::{Error, Result};

const MIB: u64 = 1 << 20;
/// Code that is yet to be paged in, the libraries' caches, and the journal.
const RESERVE_BYTES: u64 = 16 * MIB;
/// A thread's stack, and what its allocator holds back.
const THREAD_BYTES: u64 = 3 * MIB;
/// The memory in use is rounded up to this, so that the same command makes the same plan.
const MEMORY_STEP: u64 = 8 * MIB;
/// A thread takes about this much of a block at a time.
pub const BATCH_BYTES: u64 = 512 << 10;

/// How much of a scratch file is moved at once, where writing one takes `buffer_bytes`. Requests to a bucket are
/// slow, so they are made larger.
pub fn scratch_piece_bytes(buffer_bytes: u64) -> u64 {
    if buffer_bytes == 0 { BATCH_BYTES } else { 4 * MIB }
}

/// What is to be done with one array.
#[derive(Clone, Debug)]
pub struct Demand<'a> {
    /// The array's number in its source.
    pub index: usize,
    pub array: &'a Array,
    /// The part to move: whole objects, cut at the array's edge.
    pub region: Region,
    pub access: Access,
    /// A block holds whole cells of this grid.
    pub chunks: Grid,
    /// A task holds whole cells of this grid, and the chunks of each arrive in C order.
    pub objects: Grid,
    /// The memory that one thread needs to take chunks out of a block.
    pub worker_bytes: u64,
    /// The memory that an unfinished shard holds.
    pub shard_bytes: u64,
}

impl<'a> Demand<'a> {
    /// All of an array, for a drain that needs no memory of its own.
    pub fn new(index: usize, array: &'a Array, access: Access, chunks: Grid, objects: Grid) -> Self {
        let region = Region::whole(&array.shape);
        Self { index, array, region, access, chunks, objects, worker_bytes: 0, shard_bytes: 0 }
    }
}

/// What a plan may use.
#[derive(Clone, Copy, Debug)]
pub struct Limits {
    /// For the whole process.
    pub memory: u64,
    /// The part of that which is taken already.
    pub memory_in_use: u64,
    /// The most that the work before or after the plan needs, such as opening the source.
    pub memory_required: u64,
    pub threads: usize,
    /// The user's size for the library's chunk cache.
    pub chunk_cache: Option<u64>,
    /// The free space for scratch files.
    pub scratch_bytes: u64,
    /// The memory that writing one of them takes, which is none unless they are in a bucket.
    pub scratch_buffer_bytes: u64,
    /// How many processes with these limits share each stage.
    pub processes: u64,
}

/// Everything that the engine is to do.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Plan {
    pub stages: Vec<Stage>,
    /// A bound on the resident size of the process.
    pub memory_bytes: u64,
}

/// Steps whose tasks may run in any order, once the stages before are done.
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
    /// For each lane: its block, and all else that it holds.
    pub block_bytes: u64,
    pub lane_bytes: u64,
    /// For each thread.
    pub worker_bytes: u64,
    /// For each pass that is under way: its reader's index and cache.
    pub reader_bytes: u64,
}

/// One pass over one array.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Pass {
    pub array: usize,
    pub region: Region,
    pub tasks: Grid,
    /// Its cuts include those of `tasks`.
    pub blocks: Grid,
    /// The blocks in which the pass before wrote the scratch file that this one reads; none to read the source.
    pub from: Option<Grid>,
    /// The blocks in which the next pass will read the scratch file that this one writes; none in the last pass.
    pub to: Option<Grid>,
    /// The size of the library's chunk cache.
    pub cache_bytes: u64,
    /// The size of `region` without compression.
    pub bytes: u64,
    /// The tasks to run, by their position in C order. A part of a cluster run has only some.
    pub share: Range<u64>,
    /// A rough price of all tasks, for sharing them out evenly.
    pub work: f64,
}

impl Pass {
    /// The elements of the task at `position`.
    pub fn task(&self, position: u64) -> Region {
        self.tasks.cell(&self.tasks.cells(&self.region).index_at(position)).intersect(&self.region)
    }

    /// The size of the tasks before `position`.
    pub fn bytes_before(&self, position: u64) -> u64 {
        if position >= self.tasks.cells(&self.region).volume() {
            return self.bytes;
        }
        self.region.elements_before(&self.task(position)) * (self.bytes / self.region.volume())
    }

    /// The size of the scratch files that it reads and writes.
    pub fn scratch_bytes(&self) -> u64 {
        self.bytes.saturating_mul(u64::from(self.from.is_some()) + u64::from(self.to.is_some()))
    }

    /// The size of the tasks to run.
    pub fn share_bytes(&self) -> u64 {
        self.bytes_before(self.share.end) - self.bytes_before(self.share.start)
    }
}

impl Needs {
    fn bytes(&self, passes: usize) -> u64 {
        let lanes = self.block_bytes.saturating_add(self.lane_bytes).saturating_mul(self.lanes as u64);
        let workers = self.worker_bytes.saturating_add(THREAD_BYTES).saturating_mul(self.threads as u64);
        lanes
            .saturating_add(workers)
            .saturating_add(self.reader_bytes.saturating_mul(passes.min(self.lanes) as u64))
    }
}

impl Stage {
    /// Takes in the passes of `other` if both keep a thread to a task, so that many small arrays run in parallel.
    fn absorb(&mut self, other: &mut Self, room: u64) -> bool {
        let (a, b) = (self.needs, other.needs);
        let needs = Needs {
            block_bytes: a.block_bytes.max(b.block_bytes),
            lane_bytes: a.lane_bytes.max(b.lane_bytes),
            worker_bytes: a.worker_bytes.max(b.worker_bytes),
            reader_bytes: a.reader_bytes.max(b.reader_bytes),
            ..a
        };
        let is_single_pass =
            |stage: &Self| stage.passes.first().is_some_and(|it| it.from.is_none() && it.to.is_none());
        let fits =
            [a.lanes, b.lanes, b.threads] == [a.threads; 3] && needs.bytes(self.passes.len() + 1) <= room;
        let absorbs = fits && is_single_pass(self) && is_single_pass(other);
        if absorbs {
            self.needs = needs;
            self.passes.append(&mut other.passes);
        }
        absorbs
    }
}

impl Plan {
    /// The cheapest plan within `limits`. If there is none, the error has the least budget that would do.
    pub fn new(demands: &[Demand<'_>], limits: &Limits, file: &str) -> Result<Self> {
        Self::in_order([demands], limits, file)
    }

    /// [`Self::new`] for groups of demands, each of which is finished before the next starts.
    pub fn in_order<'a>(
        groups: impl IntoIterator<Item = &'a [Demand<'a>]>,
        limits: &Limits,
        file: &str,
    ) -> Result<Self> {
        let fixed = limits.memory_in_use.next_multiple_of(MEMORY_STEP) + RESERVE_BYTES;
        let room = limits.memory.saturating_sub(fixed);
        let (mut stages, mut greatest_need) = (Vec::<Stage>::new(), None);
        let numbered = |group: &'a [Demand<'a>]| group.iter().filter(|it| it.region.volume() > 0).enumerate();
        for (position, demand) in groups.into_iter().flat_map(numbered) {
            match passes::cheapest(demand, limits, room) {
                Ok(passes) => {
                    for mut stage in passes {
                        stage.waits |= position == 0;
                        if stage.waits || !stages.last_mut().is_some_and(|last| last.absorb(&mut stage, room))
                        {
                            stages.push(stage);
                        }
                    }
                }
                Err(passes::Shortage::Memory(least)) => {
                    greatest_need = greatest_need.max(Some((least, &demand.array.path)))
                }
                Err(passes::Shortage::Scratch(needed)) => {
                    let variable = demand.array.path.clone();
                    return Err(Error::Scratch {
                        file: file.into(),
                        variable,
                        free: limits.scratch_bytes,
                        needed,
                    });
                }
            }
        }
        if let Some((least, variable)) = greatest_need {
            // The next run may start with a little more in use than this one did.
            let needed = least.saturating_add(
                (limits.memory_in_use + 3 * MIB).next_multiple_of(MEMORY_STEP) + RESERVE_BYTES,
            );
            let needed = needed.max(limits.memory_required + MEMORY_STEP);
            return Err(Error::Budget {
                file: file.into(),
                variable: variable.clone(),
                budget: limits.memory,
                needed,
            });
        }
        let memory_bytes = fixed + stages.iter().map(|it| it.needs.bytes(it.passes.len())).max().unwrap_or(0);
        Ok(Self { stages, memory_bytes })
    }

    /// Every pass, in order.
    pub fn passes(&self) -> impl Iterator<Item = &Pass> {
        self.stages.iter().flat_map(|stage| &stage.passes)
    }

    /// The most scratch space that is taken at any time.
    pub fn scratch_bytes(&self) -> u64 {
        self.passes().map(Pass::scratch_bytes).max().unwrap_or(0)
    }

    /// The most threads that any stage uses.
    pub fn threads(&self) -> usize {
        self.stages.iter().map(|stage| stage.needs.threads).max().unwrap_or(1)
    }
}

#[cfg(test)]
mod tests;
