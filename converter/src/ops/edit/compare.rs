//! The first pass of a change, which writes nothing: it reads every new value, finds the dirty chunks, and
//! checks the old values that those will keep.

use std::sync::Mutex;

use super::array::LiveArray;
use super::{Delta, Patch};
use crate::engine::{Drain, Lane};
use crate::layout::Region;
use crate::lock;
use crate::model::block::{Block, Scratch, sized};
use crate::zarr::writer::ChunkEncoder;
use crate::{Error, Result};

/// The bytes of a chunk in the store, unless it is absent.
type Stored = Option<Vec<u8>>;

/// The drain that compares one patch with the store.
pub(super) struct Comparison<'a> {
    pub live: LiveArray<'a>,
    pub patch: &'a Patch,
    pub delta: &'a Mutex<Delta>,
    /// Whether a chunk that encodes to the manifest's hash is not fetched.
    pub trusts_manifest: bool,
}

impl Comparison<'_> {
    /// Another encoder gives other bytes for the same values, so this can only prove a chunk clean.
    fn is_in_manifest(&self, block: &Block<'_>, chunk: &[u64], scratch: &mut Scratch) -> Result<bool> {
        let live = &self.live;
        let is_trusted = self.trusts_manifest && !live.keeps_values(chunk, block.region());
        let Some(manifest) = live.manifest.filter(|_| is_trusted) else { return Ok(false) };
        let out = sized(&mut scratch.back, ChunkEncoder::bound(live.chunk_bytes()));
        let (length, hash) = live.encode(block, chunk, None, &mut scratch.front, out)?.unzip();
        // The length gives away most of what was done to the store behind the manifest's back.
        Ok(manifest.chunk(chunk)? == hash && live.raw.length(chunk)? == length.map(|it| it as u64))
    }

    /// Whether a chunk is as the manifest has it, if there is one.
    fn is_as_recorded(&self, chunk: &[u64], bytes: &Stored) -> Result<Option<bool>> {
        let recorded = self.live.manifest.map(|it| it.chunk(chunk)).transpose()?;
        Ok(recorded.map(|it| it == bytes.as_deref().map(|bytes| self.live.packer.hash.of(bytes))))
    }

    fn compare(&self, block: &Block<'_>, chunk: &[u64], bytes: Stored, scratch: &mut Scratch) -> Result<()> {
        let (live, is_suspect) = (&self.live, self.is_as_recorded(chunk, &bytes)? == Some(false));
        let (part, size) = (live.raw.chunks.cell(chunk).intersect(block.region()), block.element_size());
        let length = part.volume() as usize * size;
        let mut old = Block::new(part.clone(), size, sized(&mut scratch.back, length));
        live.raw.decode(chunk, bytes, &mut old.window())?;
        let new = sized(&mut scratch.front, length);
        block.copy_to(&part, new);

        let has_strings = live.array.data_type.is_variable();
        let content = |block: &Block<'_>, element: &[u8]| {
            if has_strings { block.heap().with(element, <[u8]>::to_vec) } else { element.to_vec() }
        };
        let differs = |(_, (a, b)): &(usize, (&[u8], &[u8]))| {
            if has_strings { content(&old, a) != content(block, b) } else { a != b }
        };
        let mut pairs = old.bytes().chunks_exact(size).zip(new.chunks_exact(size)).enumerate();
        let first = if has_strings || old.bytes() != new { pairs.find(differs) } else { None };
        let keeps_values = live.keeps_values(chunk, block.region());
        if first.is_some() || (is_suspect && !keeps_values) {
            let mut delta = lock(self.delta);
            delta.mark_dirty_around(&part);
            delta.suspects += u64::from(is_suspect && keeps_values);
            let found = first.map(|(position, (a, b))| {
                let values = [content(&old, a), content(block, b)].map(|it| live.array.data_type.show(&it));
                (part.index_at(position as u64), values)
            });
            delta.difference = delta.difference.take().into_iter().chain(found).min();
        }
        Ok(())
    }

    fn compare_batch(&self, block: &Block<'_>, cells: &Region, scratch: &mut Scratch) -> Result<()> {
        let (live, mut chunks) = (&self.live, Vec::new());
        for chunk in cells.indices() {
            match self.is_in_manifest(block, &chunk, scratch) {
                Ok(true) => {}
                Ok(false) | Err(Error::Source { .. }) => chunks.push(chunk),
                Err(error) => return Err(error),
            }
        }
        let fetched: Vec<_> = match live.raw.fetch(&chunks, |_| true) {
            // This tells the damaged ones from the others.
            Err(Error::Source { .. }) => {
                chunks.chunks(1).map(|one| Ok(live.raw.fetch(one, |_| true)?.pop().flatten())).collect()
            }
            all => all?.into_iter().map(Ok).collect(),
        };
        for (chunk, bytes) in chunks.iter().zip(fetched) {
            match bytes.and_then(|bytes| self.compare(block, chunk, bytes, scratch)) {
                // Nothing of a damaged chunk is needed if all of it is replaced.
                Err(Error::Source { problem, .. }) if !live.keeps_values(chunk, block.region()) => {
                    let (mut delta, cell) = (lock(self.delta), live.raw.chunks.cell(chunk));
                    delta.mark_dirty_around(&cell);
                    let values = [format!("a damaged chunk ({problem})"), "values".into()];
                    delta.difference.get_or_insert((cell.start, values));
                }
                outcome => outcome.map_err(damaged_in_store)?,
            }
        }
        Ok(())
    }

    /// Checks the partial chunks that new steps complete. Each falls to the block with its first new element.
    fn check_batch(&self, block: &Block<'_>, cells: &Region, scratch: &mut Scratch) -> Result<()> {
        let (live, size) = (&self.live, block.element_size());
        let is_ours = |chunk: &Vec<u64>| {
            let first = live.raw.chunks.cell(chunk).intersect(&self.patch.region).start;
            block.region().ranges().zip(&first).all(|(range, index)| range.contains(index))
        };
        let chunks: Vec<_> = cells.indices().filter(is_ours).collect();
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

/// The usual remedy is for a source.
fn damaged_in_store(mut error: Error) -> Error {
    if let Error::Source { remedy, .. } = &mut error {
        *remedy = "The store is damaged there. An update that covers all of the chunk repairs it.".into();
    }
    error
}

impl Drain for Comparison<'_> {
    fn wants(&self, _: &Region) -> bool {
        true
    }

    fn drain(&self, block: &Block<'_>, lane: &mut Lane<'_>) -> Result<()> {
        let (live, chunks) = (&self.live, &self.live.raw.chunks);
        let is_new = block.region().intersect(&live.old).volume() == 0;
        let batches = live.batches(&chunks.span(&chunks.cells(block.region())).intersect(&live.old));
        lane.share(batches.count(), |batch, scratch| match is_new {
            true => self.check_batch(block, &batches.cells(batch), scratch),
            false => self.compare_batch(block, &batches.cells(batch), scratch),
        })?;
        lane.pool().advance(block.bytes().len() as u64);
        Ok(())
    }
}
