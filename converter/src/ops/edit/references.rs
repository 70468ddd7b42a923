//! With `--virtual`, a change points to the chunks that it can, and passes only the others on to be read.

use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering};

use super::array::LiveArray;
use crate::engine::{ArrayReader, Drain, Lane};
use crate::layout::Region;
use crate::model::block::{Block, Scratch};
use crate::model::references::referred;
use crate::ops::references::{Candidate, Pointer, Tally, Verdict};
use crate::source::{ReadPath, Source};
use crate::{Result, lock};

/// What a pass does with a chunk that can be pointed to.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Duty {
    /// Nothing, as it is new.
    CheckNew,
    /// Nothing if the store has that very reference. Otherwise the values are compared.
    Compare,
    Write,
}

/// A drain around the one that would take all values.
struct Pointing<'a> {
    inner: Box<dyn Drain + 'a>,
    live: LiveArray<'a>,
    is_coordinate: bool,
    pointer: &'a Pointer,
    duty: Duty,
    /// Unset if the values come from scratch files, where no chunk has an address.
    sees_source: AtomicBool,
}

impl super::Edit<'_> {
    /// With `--virtual`, gives the arrays that are added from `source` the layouts that they have in their files.
    pub fn keep_files_layouts(&mut self, source: &dyn Source, dimension: &str) -> Result<()> {
        if self.options.pointer.is_none() || self.provenance.pyramid.is_some() {
            return Ok(());
        }
        for (number, array) in source.dataset().arrays.iter().enumerate() {
            let added = self.intent.amendments.arrays.get_mut(&array.path);
            if let Some((_, layout)) = added.filter(|_| array.bytes() > 0 && !array.is_index_coordinate()) {
                let reader = &*source.open(number, ReadPath::Parallel, 0)?;
                if let Ok(own) = (Candidate { source, number, reader, growing: Some(dimension) }).layout()? {
                    *layout = own;
                }
            }
        }
        self.reopen()
    }

    /// With `--virtual`, fails if the comparison has found the new steps of `source` to be no use as references.
    pub fn require_references(&self, source: &dyn Source) -> Result<()> {
        let pointer = self.options.pointer.as_ref();
        pointer.map_or(Ok(()), |it| it.require_sound(&lock(&it.found), &source.location()))
    }

    /// `inner`, or with `--virtual` a drain that spares it what can be pointed to. `live` gives its array.
    pub(super) fn pointing<'s>(
        &'s self,
        inner: Box<dyn Drain + 's>,
        duty: Duty,
        live: impl FnOnce() -> Result<LiveArray<'s>>,
    ) -> Result<Box<dyn Drain + 's>> {
        let Some(pointer) = self.options.pointer.as_deref() else { return Ok(inner) };
        let live = live()?;
        // Bounds have two or four values in a step, which spares most arrays the search.
        let is_bounds = live.array.shape.last().is_some_and(|it| *it <= 4)
            && referred(self.stored.dataset(), &["bounds", "climatology"]).contains_key(&live.patch.array);
        let is_coordinate = is_bounds || live.array.is_index_coordinate();
        Ok(Box::new(Pointing { inner, live, is_coordinate, pointer, duty, sees_source: false.into() }))
    }
}

impl Pointing<'_> {
    fn judge(&self, source: &dyn ArrayReader, cell: Region) -> Result<Verdict> {
        let LiveArray { array, layout, manifest, fill, .. } = &self.live;
        if self.is_coordinate {
            Ok(Verdict::Stored("it is a coordinate".into()))
        } else if layout.shards.is_some() || manifest.is_some() {
            Ok(Verdict::Stored("the store has it as real chunks".into()))
        } else {
            self.pointer.judge(source, cell, (&array.shape, layout, fill.as_deref()))
        }
    }

    fn tally(&self) -> Option<&Mutex<Tally>> {
        match self.duty {
            Duty::CheckNew => Some(&self.pointer.found),
            Duty::Compare => None,
            Duty::Write => Some(&self.pointer.written),
        }
    }

    fn count(&self, part: &Region, verdict: &Verdict) {
        let array = self.live.array;
        if let Some(tally) = self.tally() {
            lock(tally).add(&array.path, array.bytes_of(part.volume()), verdict);
        }
    }
}

impl Drain for Pointing<'_> {
    fn wants(&self, task: &Region) -> bool {
        self.inner.wants(task)
    }

    fn drain(&self, block: &Block<'_>, lane: &mut Lane<'_>) -> Result<()> {
        if !self.sees_source.load(Ordering::Relaxed) {
            self.count(block.region(), &Verdict::Stored("a file has other chunks".into()));
        }
        self.inner.drain(block, lane)
    }

    fn copy(&self, region: &Region, source: &dyn ArrayReader, lane: &mut Lane<'_>) -> Result<bool> {
        self.sees_source.store(true, Ordering::Relaxed);
        let (LiveArray { raw, store, array, .. }, size) = (&self.live, self.live.array.data_type.size());
        let (cells, mut references, mut rest) = (raw.chunks.cells(region), Vec::new(), Vec::new());
        for index in cells.indices() {
            let part = raw.chunks.cell(&index).intersect(region);
            if !self.inner.wants(&part) {
                continue;
            }
            let verdict = self.judge(source, raw.chunks.cell(&index))?;
            self.count(&part, &verdict);
            match verdict {
                Verdict::Reference(it)
                    if self.duty != Duty::Compare
                        || store.reference(&raw.key(&index))?.as_ref() == Some(&it) =>
                {
                    references.push((raw.key(&index), it));
                    lane.pool().advance(array.bytes_of(part.volume()));
                }
                _ => rest.push(part),
            }
        }
        if references.is_empty() {
            return Ok(false);
        }
        (self.duty == Duty::Write).then(|| store.put_references(&references)).transpose()?;
        for part in rest {
            let mut elements = vec![0; part.volume() as usize * size];
            let mut block = Block::new(part, size, &mut elements);
            source.read(&mut block.window(), &mut Scratch::default())?;
            self.inner.drain(&block, lane)?;
        }
        Ok(true)
    }
}
