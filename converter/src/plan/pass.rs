//! One pass over one array, and its tasks.

use std::ops::Range;

use serde::{Deserialize, Serialize};

use crate::layout::{Grid, Region};

/// One pass over one array, or over a slab of it.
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
    /// The size of the library's chunk cache, for each thread.
    pub cache_bytes: u64,
    pub element_bytes: u64,
    /// The size of all tasks without compression.
    pub bytes: u64,
    /// The tasks to run, numbered in C order. A part of a cluster run has only some.
    pub share: Range<u64>,
    /// A rough price of all tasks, for sharing them out evenly.
    pub work: f64,
    /// Whether its tasks take turns with those of the pass before, because both read the same files.
    pub is_interleaved: bool,
    pub sparse: Option<Box<Sparse>>,
}

/// The cells that hold anything written, each by its position in C order among those of the pass's region.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Sparse {
    pub tasks: Vec<u64>,
    pub blocks: Vec<u64>,
    /// The blocks that the pass before has staged.
    pub staged: Vec<u64>,
    /// The size of their scratch files.
    pub staged_bytes: u64,
    /// What all other elements are.
    pub fill: Vec<u8>,
}

impl Pass {
    /// How many tasks there are in all.
    pub fn task_count(&self) -> u64 {
        self.sparse
            .as_ref()
            .map_or_else(|| self.tasks.cells(&self.region).volume(), |it| it.tasks.len() as u64)
    }

    /// The elements of the task with this number.
    pub fn task(&self, number: u64) -> Region {
        let position = self.sparse.as_ref().map_or(number, |it| it.tasks[number as usize]);
        self.tasks.cell_at(&self.region, position)
    }

    /// Whether the source may have written any element of `block`.
    pub fn is_written(&self, block: &Region) -> bool {
        let position = || self.blocks.position_in(&self.region, block);
        self.sparse.as_ref().is_none_or(|it| it.blocks.binary_search(&position()).is_ok())
    }

    /// The size of the tasks before the one with this number. Those of a sparse pass count as equal.
    pub fn bytes_before(&self, number: u64) -> u64 {
        let count = self.task_count();
        match self.sparse {
            _ if number >= count => self.bytes,
            Some(_) => self.bytes / count * number,
            None => self.region.elements_before(&self.task(number)) * (self.bytes / self.region.volume()),
        }
    }

    /// The size of the scratch files that it reads and writes.
    pub fn scratch_bytes(&self) -> u64 {
        let read = self.sparse.as_ref().map_or(self.bytes, |it| it.staged_bytes);
        (read * u64::from(self.from.is_some())).saturating_add(self.bytes * u64::from(self.to.is_some()))
    }

    /// The size of the tasks to run.
    pub fn share_bytes(&self) -> u64 {
        self.bytes_before(self.share.end) - self.bytes_before(self.share.start)
    }
}
