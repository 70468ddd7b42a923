//! What a run may take from the machine.

use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use crate::engine::ScratchSpace;
use crate::machine::{self, budget};
use crate::plan::{CODE_BYTES, Limits};
use crate::store::{NETWORK_BYTES, is_url};

/// The page cache needs the other half, or every pass would wait for the disk.
const DEFAULT_SHARE_OF_MEMORY: u64 = 2;
/// Threads that wait for the network leave their core to others.
const FEWEST_REMOTE_THREADS: usize = 16;
const MOST_THREADS: usize = 1024;

/// The user's limits. Whatever is not given is sized from the machine and its cgroup.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Resources {
    /// A bound on the resident size of this process and its workers together.
    pub memory: Option<u64>,
    pub threads: Option<usize>,
    /// A folder for scratch files. A conversion also takes the URL of a bucket.
    pub scratch: Option<PathBuf>,
    /// The size of HDF5's chunk cache on the library path.
    pub chunk_cache: Option<u64>,
    /// The memory of the program that calls us, such as Python, which the budget does not cover.
    #[serde(skip)]
    pub host_bytes: u64,
}

/// The bytes in a size as users write it, such as `512MiB`.
pub fn parse_size(text: &str) -> Result<u64, &'static str> {
    text.trim()
        .parse::<bytesize::ByteSize>()
        .map(|size| size.0)
        .map_err(|_| "write a size such as 512MiB or 2GB")
}

impl Resources {
    /// The memory budget.
    pub fn budget(&self) -> u64 {
        self.memory.unwrap_or_else(|| machine::memory_limit() / DEFAULT_SHARE_OF_MEMORY)
    }

    /// Holds the budget, also while sources are opened, until the result is dropped. Each command begins with this.
    pub fn enforce(&self) -> budget::BudgetGuard {
        budget::enforce(self.budget(), self.host_bytes, self.threads)
    }

    /// The folder called `name` inside the user's scratch folder, or else inside `default`.
    pub fn scratch_space(&self, default: &Path, name: &str) -> ScratchSpace {
        let folder = self.scratch.as_deref().filter(|_| self.scratch_url().is_none());
        ScratchSpace::new(folder.unwrap_or(default).join(name))
    }

    /// The user's scratch space, if it is in a bucket.
    pub fn scratch_url(&self) -> Option<&str> {
        self.scratch.as_deref()?.to_str().filter(|it| is_url(it))
    }

    /// The part of the budget that is taken now.
    pub fn bytes_in_use(&self) -> u64 {
        machine::total_resident_bytes().saturating_sub(self.host_bytes)
    }

    /// The limits for a plan that starts now, with `reserved` bytes of memory set aside.
    pub fn limits(&self, scratch: &ScratchSpace, is_remote: bool, reserved: u64) -> Limits {
        machine::tighten_allocator();
        let default_threads =
            if is_remote { (2 * machine::cores()).max(FEWEST_REMOTE_THREADS) } else { machine::cores() };
        let in_use =
            self.bytes_in_use().saturating_sub(budget::code_bytes_since_first_plan().min(CODE_BYTES));
        Limits {
            memory: self.budget(),
            memory_in_use: in_use + reserved + if is_remote { NETWORK_BYTES } else { 0 },
            memory_required: budget::highest_required(),
            threads: self.threads.unwrap_or(default_threads).clamp(1, MOST_THREADS),
            chunk_cache: self.chunk_cache,
            scratch_bytes: scratch.available_bytes(),
            scratch_buffer_bytes: scratch.buffer_bytes(),
            processes: 1,
        }
    }
}
