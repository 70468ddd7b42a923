//! The first pass of a change, which writes nothing: it reads every new value, finds the dirty chunks, and
//! checks the old values that those will keep.

use std::sync::Mutex;

use super::Delta;
use super::array::{LiveArray, rows};
use super::delta::Difference;
use super::patch::steps_of;
use crate::engine::{Drain, Lane};
use crate::layout::Region;
use crate::lock;
use crate::model::block::{Block, Scratch, sized};
use crate::model::{Array, DataType, Encoding, volume};
use crate::{Error, Result};

/// The bytes of a chunk in the store, unless it is absent.
type Stored = Option<Vec<u8>>;

/// The drain that compares one box of a patch with the store.
pub(super) struct Comparison<'a> {
    pub live: LiveArray<'a>,
    pub region: &'a Region,
    /// Whether the store has none of the box yet.
    pub is_new: bool,
    pub encoding: Option<Encoding>,
    pub delta: &'a Mutex<Delta>,
}

/// What one chunk holds of one step.
#[derive(Clone, Copy, Default)]
struct StepInChunk {
    /// The position in the block of the first element that differs.
    difference: Option<usize>,
    /// Whether the store has any value there that is not missing.
    has_value: bool,
}

/// Whether readers take an element, or a string, for no value at all.
fn is_missing(array: &Array, encoding: Option<&Encoding>, content: &[u8]) -> bool {
    match (encoding, &array.data_type) {
        (Some(encoding), _) => encoding.number(content).is_none(),
        _ if array.mask.as_deref() == Some(content) => true,
        (_, DataType::Complex(part)) => part.to_f64(&content[..part.size()]).is_nan(),
        (_, DataType::Number(_) | DataType::Record(_)) => false,
        _ => content.iter().all(|&byte| byte == 0),
    }
}

impl Comparison<'_> {
    /// Whether a chunk has the hash that the manifest records, if there is a manifest.
    fn is_as_recorded(&self, chunk: &[u64], bytes: &Stored) -> Result<Option<bool>> {
        let recorded = self.live.manifest.map(|it| it.chunk(chunk)).transpose()?;
        Ok(recorded.map(|it| it == bytes.as_deref().map(|bytes| self.live.packer.hash.of(bytes))))
    }

    /// Calls `look` with an element, or with the string in `owner` that it stands for.
    fn with_content<T>(&self, owner: &Block<'_>, element: &[u8], look: impl FnOnce(&[u8]) -> T) -> T {
        if self.live.array.data_type.is_variable() { owner.heap().with(element, look) } else { look(element) }
    }

    /// Compares the box `part` of two blocks with one region, step by step. The strings of `new` are in `block`.
    fn compare_steps(&self, [old, new, block]: [&Block<'_>; 3], part: &Region) -> Vec<StepInChunk> {
        let (array, axis, size) = (self.live.array, self.live.patch.axis, old.element_size());
        let are_equal = |bytes: Option<(&[u8], &[u8])>| bytes.is_some_and(|(old, new)| old == new);
        if !array.data_type.is_variable() && are_equal(old.contiguous(part).zip(new.contiguous(part))) {
            return Vec::new();
        }
        let steps = steps_of(part, axis);
        let mut found = vec![StepInChunk::default(); (steps.end - steps.start) as usize];
        let (row_length, starts) = rows(part, old.region());
        let rows_cross_steps = axis.is_some_and(|it| it + 1 == part.shape.len());
        let step_length = axis.map_or(part.volume(), |it| volume(&part.shape[it + 1..])) as usize;
        let mut known_missing = None;
        for (row, first) in starts.enumerate() {
            let first_step = row * row_length / step_length % found.len();
            for offset in 0..row_length {
                let step = &mut found[first_step + if rows_cross_steps { offset } else { 0 }];
                if step.has_value && step.difference.is_some() && !rows_cross_steps {
                    break;
                }
                let [a, b] = [old, new].map(|it| &it.bytes()[(first + offset) * size..][..size]);
                if !step.has_value && known_missing != Some(a) {
                    step.has_value =
                        !self.with_content(old, a, |it| is_missing(array, self.encoding.as_ref(), it));
                    known_missing = (!step.has_value).then_some(a);
                }
                if step.difference.is_none()
                    && self.with_content(old, a, |a| self.with_content(block, b, |b| a != b))
                {
                    step.difference = Some(first + offset);
                }
            }
        }
        found
    }

    fn show(&self, content: &[u8]) -> String {
        match &self.encoding {
            Some(encoding) => encoding.show(content),
            None => self.live.array.data_type.show(content),
        }
    }

    fn compare(&self, block: &Block<'_>, chunk: &[u64], bytes: Stored, scratch: &mut Scratch) -> Result<()> {
        let (live, is_suspect) = (&self.live, self.is_as_recorded(chunk, &bytes)? == Some(false));
        let (region, size) = (live.raw.chunks.cell(chunk).intersect(block.region()), block.element_size());
        let mut old =
            Block::new(region.clone(), size, sized(&mut scratch.back, region.volume() as usize * size));
        live.raw.decode(chunk, bytes, &mut old.window())?;
        let new = block.excerpt(&region, &mut scratch.front);
        let describe = |position: usize| {
            let [a, b] = [&old, &new].map(|it| &it.bytes()[position * size..][..size]);
            Difference {
                index: region.index_at(position as u64),
                stored: self.with_content(&old, a, |it| self.show(it)),
                new: self.with_content(block, b, |it| self.show(it)),
            }
        };

        let mut differing = Vec::new();
        if live.array.data_type.is_variable() || old.bytes() != new.bytes() {
            for part in live.patch.placements_in(&region).map(|it| it.region) {
                let steps =
                    steps_of(&part, live.patch.axis).zip(self.compare_steps([&old, &new, block], &part));
                differing.extend(steps.filter_map(|(step, it)| Some((it.difference?, step, it.has_value))));
            }
        }
        let keeps_suspect_values = is_suspect && live.keeps_values(chunk, block.region());
        // An equal chunk whose hash is not the manifest's is written again if all of it is given, which mends the entry.
        if differing.is_empty() && (!is_suspect || keeps_suspect_values) {
            return Ok(());
        }
        let first = differing.iter().min().map(|it| describe(it.0));
        let conflict = differing.iter().filter(|it| it.2).min().map(|it| describe(it.0));
        let checksum = conflict.is_some().then(|| live.checksum(block, chunk));
        let mut delta = lock(self.delta);
        delta.mark_dirty_around(&region);
        checksum.into_iter().for_each(|it| delta.set_checksum(chunk, it));
        delta.suspects += u64::from(keeps_suspect_values);
        delta.difference = delta.difference.take().into_iter().chain(first).min();
        delta.conflict = delta.conflict.take().into_iter().chain(conflict).min();
        for (_, step, has_value) in differing {
            if has_value {
                delta.replaced.insert(step)
            } else {
                delta.filled.insert(step)
            };
        }
        Ok(())
    }

    fn compare_batch(&self, block: &Block<'_>, cells: &Region, scratch: &mut Scratch) -> Result<()> {
        let live = &self.live;
        let is_patched =
            |chunk: &Vec<u64>| self.wants(&live.raw.chunks.cell(chunk).intersect(block.region()));
        let chunks: Vec<_> = cells.indices().filter(is_patched).collect();
        let fetched: Vec<_> = match live.raw.fetch(&chunks, |_| true) {
            // Some chunk is damaged. Fetching them one by one finds out which.
            Err(Error::Source { .. }) => {
                chunks.chunks(1).map(|one| Ok(live.raw.fetch(one, |_| true)?.pop().flatten())).collect()
            }
            all => all?.into_iter().map(Ok).collect(),
        };
        for (chunk, bytes) in chunks.iter().zip(fetched) {
            match bytes.and_then(|bytes| self.compare(block, chunk, bytes, scratch)) {
                // Nothing of a damaged chunk is needed if all of it is replaced.
                Err(Error::Source { problem, .. }) if !live.keeps_values(chunk, block.region()) => {
                    let (mut delta, cell) =
                        (lock(self.delta), live.raw.chunks.cell(chunk).intersect(&live.old));
                    delta.mark_dirty_around(&cell);
                    delta.replaced.extend(steps_of(&cell, live.patch.axis));
                    let stored = format!("a damaged chunk ({problem})");
                    let found = Difference { index: cell.start, stored, new: "values".into() };
                    delta.difference.get_or_insert_with(|| found.clone());
                    delta.conflict.get_or_insert(found);
                }
                outcome => outcome.map_err(damaged_in_store)?,
            }
        }
        Ok(())
    }

    /// Checks the store's last, partial chunks, to which new steps are added. Several blocks can overlap one chunk,
    /// so only the block with the chunk's first new element checks it.
    fn check_batch(&self, block: &Block<'_>, cells: &Region, scratch: &mut Scratch) -> Result<()> {
        let (live, size) = (&self.live, block.element_size());
        let needs_check = |chunk: &Vec<u64>| {
            let first = live.raw.chunks.cell(chunk).intersect(self.region).start;
            block.region().ranges().zip(&first).all(|(range, index)| range.contains(index))
                && live.keeps_values(chunk, &live.patch.region)
        };
        let chunks: Vec<_> = cells.indices().filter(needs_check).collect();
        for (chunk, bytes) in chunks.iter().zip(live.raw.fetch(&chunks, |_| true).map_err(damaged_in_store)?)
        {
            let is_as_recorded = self.is_as_recorded(chunk, &bytes)?;
            if is_as_recorded != Some(true) {
                let part = live.raw.chunks.cell(chunk).intersect(&live.old);
                let room = sized(&mut scratch.back, part.volume() as usize * size);
                let decoded = live.raw.decode(chunk, bytes, &mut Block::new(part, size, room).window());
                decoded.map_err(damaged_in_store)?;
                lock(self.delta).suspects += u64::from(is_as_recorded.is_some());
            }
        }
        Ok(())
    }
}

/// Replaces the remedy of a read error, which assumes that the damaged store is a source.
fn damaged_in_store(mut error: Error) -> Error {
    if let Error::Source { remedy, .. } = &mut error {
        *remedy = "The store is damaged there. An update that covers all of the chunk repairs it.".into();
    }
    error
}

impl Drain for Comparison<'_> {
    fn wants(&self, task: &Region) -> bool {
        self.live.patch.placements_in(task).next().is_some()
    }

    fn drain(&self, block: &Block<'_>, lane: &mut Lane<'_>) -> Result<()> {
        let (live, chunks) = (&self.live, &self.live.raw.chunks);
        let batches = live.batches(&chunks.span(&chunks.cells(block.region())).intersect(&live.old));
        lane.share(batches.count(), |batch, scratch| match self.is_new {
            true => self.check_batch(block, &batches.cells(batch), scratch),
            false => self.compare_batch(block, &batches.cells(batch), scratch),
        })?;
        lane.pool().advance(block.bytes().len() as u64);
        Ok(())
    }
}
