//! Runs a plan: fills blocks from a source or a scratch file, and hands them to a drain.

pub(crate) mod resources;
mod scratch;
mod workers;

use std::sync::{Arc, Mutex};

use memmap2::MmapMut;
pub use scratch::ScratchSpace;
pub use workers::{Crew, Workers};

use crate::layout::{Grid, Region};
use crate::model::block::Block;
use crate::plan::{BATCH_BYTES, Plan, Stage, Step};
use crate::source::{ArrayReader, ReadPath, Source};
use crate::{Error, Result, lock};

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

    /// Takes the next block of a task, and tells `crew` of its progress.
    fn drain(&self, block: &Block<'_>, crew: &mut Crew<'_>) -> Result<()>;

    /// Takes what would be that block from the source itself, if it copies chunks, and tells whether it did.
    fn copy(&self, _region: &Region, _source: &dyn ArrayReader, _crew: &mut Crew<'_>) -> Result<bool> {
        Ok(false)
    }
}

/// Where the last pass over each array ends.
pub trait Outlet: Sync {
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
    pub source: &'a dyn Source,
    pub reader: ReadPath,
    pub scratch: &'a ScratchSpace,
    pub outlet: &'a dyn Outlet,
    pub observer: &'a dyn Observer,
}

/// A step that is under way.
struct OpenStep<'a> {
    step: &'a Step,
    reader: Box<dyn ArrayReader>,
    /// The cells that the reader decodes.
    cells: Grid,
    drain: Box<dyn Drain + 'a>,
}

/// Hands out the tasks of a stage in order, opening each step when it is reached.
struct Queue<'a> {
    steps: std::slice::Iter<'a, Step>,
    current: Option<(Arc<OpenStep<'a>>, u64)>,
}

impl Engine<'_> {
    /// Runs every stage. `label` names the work for the observer.
    pub fn run(&self, plan: &Plan, label: &str) -> Result<()> {
        self.observer.start(label, plan.steps().map(Step::share_bytes).fold(0, u64::saturating_add));
        for (number, stage) in plan.stages.iter().enumerate() {
            // A pass is not needed if a later one over the same array has its scratch file already.
            let mut staging =
                plan.stages[number..].iter().map(|it| &it.steps[0]).take_while(|it| it.to.is_some());
            if staging.any(|step| self.scratch.is_complete(step, self.outlet)) {
                self.observer.advance(stage.steps[0].bytes);
            } else {
                self.run_stage(stage)?;
            }
            stage.steps.iter().try_for_each(|step| self.scratch.remove_input(step))?;
        }
        Ok(())
    }

    /// Runs the tasks of one stage.
    pub fn run_stage(&self, stage: &Stage) -> Result<()> {
        let queue = Mutex::new(Queue { steps: stage.steps.iter(), current: None });
        Workers::run(stage.needs.threads, stage.needs.lanes, self.observer, |crew| {
            let mut buffer = block_buffer(stage.needs.block_bytes)?;
            while let Some((open, task)) = self.next_task(&queue)? {
                let array = &self.source.dataset().arrays[open.step.array];
                if !open.drain.wants(&task) {
                    self.observer.advance(task.volume() * array.data_type.size() as u64);
                    continue;
                }
                for region in open.step.blocks.split(&task) {
                    if open.step.from.is_none() && open.drain.copy(&region, &*open.reader, crew)? {
                        continue;
                    }
                    let mut block = Block::new(region, array.data_type.size(), &mut buffer);
                    let windows = block.windows(&open.cells, BATCH_BYTES / array.bytes_of(1));
                    crew.share(windows.count(), |_, scratch| {
                        windows.take().map_or(Ok(()), |mut window| open.reader.read(&mut window, scratch))
                    })?;
                    open.drain.drain(&block, crew)?;
                }
            }
            Ok(())
        })
    }

    fn next_task<'a>(&'a self, queue: &Mutex<Queue<'a>>) -> Result<Option<(Arc<OpenStep<'a>>, Region)>> {
        let mut queue = lock(queue);
        loop {
            if let Some((open, position)) = queue.current.take() {
                queue.current = (position + 1 < open.step.share.end).then(|| (open.clone(), position + 1));
                let task = open.step.task(position);
                return Ok(Some((open, task)));
            }
            match queue.steps.next() {
                Some(step) if self.outlet.is_finished(step.array) => {
                    self.observer.advance(step.share_bytes())
                }
                Some(step) => queue.current = Some((Arc::new(self.open(step)?), step.share.start)),
                None => return Ok(None),
            }
        }
    }

    fn open<'a>(&'a self, step: &'a Step) -> Result<OpenStep<'a>> {
        let (reader, cells) = match self.scratch.reader(step)? {
            Some(staged) => staged,
            None => (
                self.source.open(step.array, self.reader, step.cache_bytes)?,
                self.source.access(step.array, self.reader).grid,
            ),
        };
        let drain = match self.scratch.drain(step, self.outlet)? {
            Some(staging) => staging,
            None => self.outlet.open(step.array)?,
        };
        Ok(OpenStep { step, reader, cells, drain })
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
