//! Runs a plan: fills blocks from a source or a scratch file, and hands them to a drain.

mod look_ahead;
mod ordered;
mod pool;
mod queue;
mod reader;
pub(crate) mod resources;
mod scratch;

use std::sync::{Mutex, Once};

use look_ahead::LookAhead;
use memmap2::MmapMut;
pub(crate) use ordered::in_order;
pub use pool::{Lane, ThreadPool};
use queue::Queue;
pub use reader::{ArrayReader, ChunkRequest, Input};
pub use scratch::ScratchSpace;

use crate::layout::{Grid, Region};
use crate::model::block::Block;
use crate::plan::{BATCH_BYTES, Pass, Plan, ReadPath, Stage};
use crate::{Error, Result, lock, machine};

/// Follows a run, and can stop it. `()` does neither.
pub trait Observer: Sync {
    /// A phase begins that will advance by `total_bytes`.
    fn start(&self, _label: &str, _total_bytes: u64) {}

    /// Called from any thread.
    fn advance(&self, _bytes: u64) {}

    /// Asked often. Once true, the run ends with [`Error::Cancelled`].
    fn cancelled(&self) -> bool {
        false
    }
}

impl Observer for () {}

/// Takes the blocks of one array, from several tasks at once.
pub trait Drain: Send + Sync {
    /// Whether anything is left to do for a task.
    fn wants(&self, task: &Region) -> bool;

    /// Takes the next block of a task, and tells `lane` of its progress.
    fn drain(&self, block: &Block<'_>, lane: &mut Lane<'_>) -> Result<()>;

    /// Takes the next block of a task if the source has written none of it, and tells whether it did. It is asked
    /// only where such elements are the output's fill value.
    fn omit(&self, _region: &Region, _lane: &mut Lane<'_>) -> Result<bool> {
        Ok(false)
    }

    /// Takes what would be that block from the source itself, if it copies chunks, and tells whether it did.
    fn copy(&self, _region: &Region, _source: &dyn ArrayReader, _lane: &mut Lane<'_>) -> Result<bool> {
        Ok(false)
    }
}

/// Where the last pass over each array ends.
pub trait Output: Sync {
    /// The drain for an array.
    fn open(&self, array: usize) -> Result<Box<dyn Drain + '_>>;

    /// Whether an earlier run left nothing to do for an array.
    fn is_finished(&self, _array: usize) -> bool {
        false
    }

    /// Remembers that a block is in the scratch file with this serial number.
    fn note_staged(&self, _file: u64, _block: u64) -> Result<()> {
        Ok(())
    }

    /// Whether an earlier run noted that.
    fn was_staged(&self, _file: u64, _block: u64) -> bool {
        false
    }
}

/// What a plan runs between.
pub struct Engine<'a> {
    pub source: &'a dyn Input,
    pub reader: ReadPath,
    pub scratch: &'a ScratchSpace,
    pub output: &'a dyn Output,
    pub observer: &'a dyn Observer,
}

/// A pass that is under way.
struct OpenPass<'a> {
    pass: &'a Pass,
    reader: Box<dyn ArrayReader>,
    /// The cells that the reader decodes.
    cells: Grid,
    drain: Box<dyn Drain + 'a>,
    /// None unless the reader fetches from a network.
    look_ahead: Option<LookAhead>,
}

impl Engine<'_> {
    /// Runs every stage. `label` names the work for the observer.
    pub fn run(&self, plan: &Plan, label: &str) -> Result<()> {
        self.observer.start(label, plan.passes().map(Pass::share_bytes).fold(0, u64::saturating_add));
        machine::let_allocator_keep(plan.kept_bytes);
        let outcome = self.run_stages(&plan.stages);
        machine::tighten_allocator();
        outcome
    }

    fn run_stages(&self, stages: &[Stage]) -> Result<()> {
        for (number, stage) in stages.iter().enumerate() {
            if self.is_needless(&stages[number..])? {
                self.observer.advance(stage.passes[0].bytes);
            } else {
                self.run_stage(stage)?;
            }
            stage.passes.iter().try_for_each(|pass| self.scratch.remove_input(pass))?;
        }
        Ok(())
    }

    /// Whether the first of `stages` would stage data for nothing, because an earlier run has left a later pass's
    /// scratch files complete, or the objects themselves.
    fn is_needless(&self, stages: &[Stage]) -> Result<bool> {
        for (number, pass) in stages.iter().map(|stage| &stage.passes[0]).enumerate() {
            if pass.to.is_none() {
                let drain = (number > 0).then(|| self.output.open(pass.array)).transpose()?;
                return Ok(drain.is_some_and(|it| pass.share.clone().all(|task| !it.wants(&pass.task(task)))));
            }
            if self.scratch.is_complete(pass, self.output) {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// Runs the tasks of one stage.
    pub fn run_stage(&self, stage: &Stage) -> Result<()> {
        let queue = Mutex::new(Queue::new(&stage.passes));
        let first_to_finish = Once::new();
        let next_task = || lock(&queue).next(|pass| self.open(pass));
        ThreadPool::run(stage.needs.threads, stage.needs.lanes, self.observer, |lane| {
            let mut buffer = block_buffer(stage.needs.block_bytes)?;
            while let Some((open, task)) = next_task()? {
                if open.drain.wants(&task) {
                    open.pass
                        .blocks
                        .split(&task)
                        .try_for_each(|it| self.move_block(&open, it, &mut buffer, lane))?;
                } else {
                    self.observer.advance(task.volume() * open.pass.element_bytes);
                }
            }
            // Every lane still holds its block.
            first_to_finish.call_once(machine::note_peak);
            Ok(())
        })
    }

    fn move_block(
        &self,
        open: &OpenPass<'_>,
        region: Region,
        buffer: &mut [u8],
        lane: &mut Lane<'_>,
    ) -> Result<()> {
        let OpenPass { pass, reader, cells, drain, look_ahead } = open;
        look_ahead.iter().for_each(|it| it.advance(pass, &**reader, &**drain));
        if (!pass.is_written(&region) && drain.omit(&region, lane)?)
            || (pass.from.is_none() && drain.copy(&region, &**reader, lane)?)
        {
            return Ok(());
        }
        let mut block = Block::new(region, pass.element_bytes as usize, buffer);
        let windows = block.windows(cells, BATCH_BYTES / self.source.array(pass.array).bytes_of(1));
        lane.share(windows.count(), |_, scratch| {
            windows.take().map_or(Ok(()), |mut window| reader.read(&mut window, scratch))
        })?;
        drain.drain(&block, lane)
    }

    /// None if an earlier run has finished the array.
    fn open<'a>(&'a self, pass: &'a Pass) -> Result<Option<OpenPass<'a>>> {
        if self.output.is_finished(pass.array) {
            self.observer.advance(pass.share_bytes());
            return Ok(None);
        }
        let (reader, cells) = match self.scratch.reader(pass)? {
            Some(staged) => staged,
            None => (
                self.source.reader(pass.array, self.reader, pass.cache_bytes)?,
                self.source.cells(pass.array, self.reader),
            ),
        };
        let drain = match self.scratch.drain(pass, self.output)? {
            Some(staging) => staging,
            None => self.output.open(pass.array)?,
        };
        let look_ahead = (pass.from.is_none() && self.source.gains_by_prefetch()).then(LookAhead::default);
        Ok(Some(OpenPass { pass, reader, cells, drain, look_ahead }))
    }
}

/// Memory that goes back to the system when dropped.
fn block_buffer(bytes: u64) -> Result<MmapMut> {
    let buffer =
        MmapMut::map_anon(bytes.max(1) as usize).map_err(Error::io("allocate", bytesize::ByteSize(bytes)))?;
    // Large pages save most page faults, and most misses in the address cache when rows lie far apart.
    #[cfg(target_os = "linux")]
    let _ = buffer.advise(memmap2::Advice::HugePage);
    Ok(buffer)
}
