//! Runs a plan: fills blocks from a source or a scratch file, and hands them to a drain.

mod pool;
mod reader;
pub(crate) mod resources;
mod scratch;

use std::sync::{Arc, Mutex};

use memmap2::MmapMut;
pub use pool::{Lane, ThreadPool};
pub use reader::{ArrayReader, ChunkRequest, Input};
pub use scratch::ScratchSpace;

use crate::layout::{Grid, Region};
use crate::model::block::Block;
use crate::plan::{BATCH_BYTES, Pass, Plan, ReadPath, Stage};
use crate::source::Source;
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
    pub source: &'a dyn Source,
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
}

/// Hands out the tasks of a stage in order, opening each pass when it is reached.
struct Queue<'a> {
    passes: std::slice::Iter<'a, Pass>,
    current: Option<(Arc<OpenPass<'a>>, u64)>,
}

impl Engine<'_> {
    /// Runs every stage. `label` names the work for the observer.
    pub fn run(&self, plan: &Plan, label: &str) -> Result<()> {
        self.observer.start(label, plan.passes().map(Pass::share_bytes).fold(0, u64::saturating_add));
        for (number, stage) in plan.stages.iter().enumerate() {
            // A pass is not needed if a later one over the same array has its scratch file already.
            let mut staging =
                plan.stages[number..].iter().map(|it| &it.passes[0]).take_while(|it| it.to.is_some());
            if staging.any(|pass| self.scratch.is_complete(pass, self.output)) {
                self.observer.advance(stage.passes[0].bytes);
            } else {
                self.run_stage(stage)?;
            }
            stage.passes.iter().try_for_each(|pass| self.scratch.remove_input(pass))?;
        }
        Ok(())
    }

    /// Runs the tasks of one stage.
    pub fn run_stage(&self, stage: &Stage) -> Result<()> {
        let queue = Mutex::new(Queue { passes: stage.passes.iter(), current: None });
        ThreadPool::run(stage.needs.threads, stage.needs.lanes, self.observer, |lane| {
            let mut buffer = block_buffer(stage.needs.block_bytes)?;
            while let Some((open, task)) = self.next_task(&queue)? {
                let array = &self.source.dataset().arrays[open.pass.array];
                if !open.drain.wants(&task) {
                    self.observer.advance(task.volume() * array.data_type.size() as u64);
                    continue;
                }
                for region in open.pass.blocks.split(&task) {
                    if open.pass.from.is_none() && open.drain.copy(&region, &*open.reader, lane)? {
                        continue;
                    }
                    let mut block = Block::new(region, array.data_type.size(), &mut buffer);
                    let windows = block.windows(&open.cells, BATCH_BYTES / array.bytes_of(1));
                    lane.share(windows.count(), |_, scratch| {
                        windows.take().map_or(Ok(()), |mut window| open.reader.read(&mut window, scratch))
                    })?;
                    open.drain.drain(&block, lane)?;
                }
            }
            Ok(())
        })
    }

    fn next_task<'a>(&'a self, queue: &Mutex<Queue<'a>>) -> Result<Option<(Arc<OpenPass<'a>>, Region)>> {
        let mut queue = lock(queue);
        loop {
            if let Some((open, position)) = queue.current.take() {
                queue.current = (position + 1 < open.pass.share.end).then(|| (open.clone(), position + 1));
                let task = open.pass.task(position);
                return Ok(Some((open, task)));
            }
            match queue.passes.next() {
                Some(pass) if self.output.is_finished(pass.array) => {
                    self.observer.advance(pass.share_bytes())
                }
                Some(pass) => queue.current = Some((Arc::new(self.open(pass)?), pass.share.start)),
                None => return Ok(None),
            }
        }
    }

    fn open<'a>(&'a self, pass: &'a Pass) -> Result<OpenPass<'a>> {
        let (reader, cells) = match self.scratch.reader(pass)? {
            Some(staged) => staged,
            None => (
                self.source.open(pass.array, self.reader, pass.cache_bytes)?,
                self.source.access(pass.array, self.reader).grid,
            ),
        };
        let drain = match self.scratch.drain(pass, self.output)? {
            Some(staging) => staging,
            None => self.output.open(pass.array)?,
        };
        Ok(OpenPass { pass, reader, cells, drain })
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
