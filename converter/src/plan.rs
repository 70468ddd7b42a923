//! Stages of independent tasks that fit a memory budget. Pure.
//!
//! A *block* is a box of an array that is in memory at once. A *task* is a box of whole stored objects, moved
//! block by block. A *pass* goes over one array once, and a *stage* holds passes that may run together.

mod access;
mod blocks;
mod parts;
mod pass;
mod price;
mod routes;
mod stage;

use std::sync::Arc;

pub use access::{Access, ReadPath};
pub use parts::Part;
pub use pass::{Pass, Sparse};
use routes::Shortage;
use serde::{Deserialize, Serialize};
pub use stage::{Needs, Stage};

use crate::layout::{Grid, Region, Written};
use crate::model::Array;
use crate::{Error, Result};

const MIB: u64 = 1 << 20;
/// Program code that is yet to be paged in.
pub const CODE_BYTES: u64 = 8 * MIB;
/// That code, the journal, and idle worker processes.
const RESERVE_BYTES: u64 = CODE_BYTES + 6 * MIB;
/// Enough for the buffers of a few chunks of the usual size.
const MOST_KEPT_BYTES: u64 = 32 * MIB;
/// More than the program and its connections take by themselves.
const MUCH_METADATA_BYTES: u64 = 80 * MIB;
/// An array's pass in the plan, and its line in the report.
const ARRAY_BYTES: u64 = 2 << 10;
/// A smaller array is read whole sooner than its chunks are listed.
const SMALLEST_SPARSE_BYTES: u64 = 16 * MIB;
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
    /// If given, objects that hold nothing written are skipped.
    pub written: Option<Arc<Written>>,
    /// Whether the same run of files along the first axis holds this array and its neighbours.
    pub shares_files: bool,
}

impl<'a> Demand<'a> {
    /// All of an array, for a drain that needs no memory of its own.
    pub fn new(index: usize, array: &'a Array, access: Access, chunks: Grid, objects: Grid) -> Self {
        let region = Region::whole(&array.shape);
        Self {
            index,
            array,
            region,
            access,
            chunks,
            objects,
            worker_bytes: 0,
            shard_bytes: 0,
            written: None,
            shares_files: false,
        }
    }

    /// The same, but skipping what was never written. `find` is called only if the array is large.
    pub fn skipping(self, find: impl FnOnce() -> Result<Option<Written>>) -> Result<Self> {
        if self.array.data_type.is_variable() || self.array.bytes() < SMALLEST_SPARSE_BYTES {
            return Ok(self);
        }
        let written = find()?.filter(|it| Written::is_worth_listing(it.volume(), self.region.volume()));
        Ok(Self { written: written.map(Arc::new), ..self })
    }

    /// The size of what the source may have written of the region.
    fn written_bytes(&self) -> u64 {
        let elements = self.written.as_ref().map_or(u64::MAX, |it| it.volume());
        self.array.bytes_of(elements.min(self.region.volume()))
    }
}

/// What a plan may use.
#[derive(Clone, Copy, Debug)]
pub struct Limits {
    /// For this process and its workers together.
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
    /// A bound on the resident size of the process and its workers.
    pub memory_bytes: u64,
    /// The freed buffers that the allocator may keep for each thread.
    pub kept_bytes: u64,
}

impl Plan {
    /// The cheapest plan within `limits`. If there is none, the error has a budget that works well.
    pub fn new(demands: &[Demand<'_>], limits: &Limits, file: &str) -> Result<Self> {
        Self::in_order([demands], limits, file)
    }

    /// [`Self::new`] for groups of demands, each of which is finished before the next starts.
    pub fn in_order<'a>(
        groups: impl IntoIterator<Item = &'a [Demand<'a>]>,
        limits: &Limits,
        file: &str,
    ) -> Result<Self> {
        let groups: Vec<_> = groups.into_iter().collect();
        let in_use =
            limits.memory_in_use + ARRAY_BYTES * groups.iter().map(|it| it.len() as u64).sum::<u64>();
        let fixed = in_use.next_multiple_of(MEMORY_STEP) + RESERVE_BYTES;
        let room = limits.memory.saturating_sub(fixed);
        let (mut stages, mut greatest_need, mut last_shares_files) = (Vec::<Stage>::new(), None, false);
        let numbered = |group: &'a [Demand<'a>]| group.iter().filter(|it| it.written_bytes() > 0).enumerate();
        for (position, demand) in groups.into_iter().flat_map(numbered) {
            let variable = &demand.array.path;
            let shares_files =
                std::mem::replace(&mut last_shares_files, demand.shares_files) && demand.shares_files;
            match routes::stages(demand, limits, room) {
                Ok(own) => {
                    for mut stage in own {
                        stage.waits |= position == 0;
                        if !stages.last_mut().is_some_and(|last| last.absorb(&mut stage, shares_files, room))
                        {
                            stages.push(stage);
                        }
                    }
                }
                Err(Shortage::Memory(bytes)) => greatest_need = greatest_need.max(Some((bytes, variable))),
                Err(Shortage::Scratch(needed)) => {
                    let (file, variable) = (file.into(), variable.clone());
                    return Err(Error::Scratch { file, variable, free: limits.scratch_bytes, needed });
                }
            }
        }
        if greatest_need.is_some() || limits.memory_required > limits.memory {
            // The next run may start with a little more in use than this one did.
            let with_slack = |bytes: u64| (bytes + bytes / 16 + 3 * MIB).next_multiple_of(MEMORY_STEP);
            let (bytes, variable) =
                greatest_need.map(|(bytes, path)| (bytes, path.clone())).unwrap_or_default();
            let for_plan = bytes.max(room).saturating_add(with_slack(in_use) + RESERVE_BYTES);
            // Smaller chunks would not help where metadata takes most of the budget.
            let variable = if in_use > bytes.max(MUCH_METADATA_BYTES) { String::new() } else { variable };
            let needed = for_plan.max(with_slack(limits.memory_required));
            return Err(Error::Budget { file: file.into(), variable, budget: limits.memory, needed });
        }
        let greatest = stages.iter().map(|it| it.needs.bytes(it.passes.len())).max().unwrap_or(0);
        let required = limits.memory_required.next_multiple_of(MEMORY_STEP).min(limits.memory);
        let memory_bytes = (fixed + greatest).max(required);
        // The allocator may keep some of what is left, and that too is resident.
        let threads = stages.iter().map(|it| it.needs.threads as u64).max().unwrap_or(1);
        let kept_bytes = (limits.memory.saturating_sub(memory_bytes) / threads / 2).min(MOST_KEPT_BYTES);
        Ok(Self { stages, memory_bytes: memory_bytes + kept_bytes * threads, kept_bytes })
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
