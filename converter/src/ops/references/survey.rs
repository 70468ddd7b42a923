//! Asks a source where each of its chunks lies. It reads no values.

use std::collections::HashMap;
use std::sync::Mutex;
use std::sync::atomic::{AtomicU64, Ordering};

use super::form::Candidate;
use super::{Pointer, Tally, Verdict};
use crate::engine::{Observer, ThreadPool};
use crate::join::likeliest_dimension;
use crate::layout::{Grid, Layout, Region, Written};
use crate::machine::{self, MetadataSize, budget};
use crate::model::Array;
use crate::model::references::referred;
use crate::ops::convert::Conversion;
use crate::source::{ArrayReader, ReadPath, Source};
use crate::store::icechunk::commit_bytes;
use crate::store::{Reference, ReferenceTable, Store};
use crate::zarr::keys::chunk_key;
use crate::zarr::metadata::fill_value;
use crate::{Result, lock};

/// All arrays are cut into so many slices at most. A thread takes the same slice of each, so that one opening of a
/// file of a series serves all its variables.
const MOST_SLICES: u64 = 4096;

/// What becomes of every chunk of a conversion.
#[derive(Default)]
pub(super) struct Survey {
    /// The files' own layout for each array that is pointed to, and the conversion's for any other.
    pub layouts: Vec<Layout>,
    /// With their keys, in batches. None if they were not kept.
    pub references: Option<Vec<Vec<(String, Reference)>>>,
    /// For each array, the sorted positions of the chunks that are to be stored. None means all.
    pub stored: Vec<Option<Vec<u64>>>,
    pub tally: Tally,
}

/// What a survey does with the references that it finds.
#[derive(Clone, Copy)]
pub(super) enum Keeping<'a> {
    /// Fails unless they fit the budget.
    All,
    /// For a store that need not have them in memory. If they do not fit, a second survey has to hand them over.
    IfRoom,
    In(&'a dyn Store),
}

/// An array that may be pointed to.
struct Pointed<'a> {
    number: usize,
    array: &'a Array,
    reader: Box<dyn ArrayReader>,
    layout: Layout,
    grid: Grid,
    /// The indices of all chunks.
    cells: Region,
    fill: Option<Vec<u8>>,
    /// The positions of the chunks that may have been written, if those are few.
    sparse: Option<Vec<u64>>,
}

impl Pointed<'_> {
    fn count(&self) -> u64 {
        self.sparse.as_ref().map_or(self.cells.volume(), |it| it.len() as u64)
    }
}

/// What the source has written of an array, if all else reads as the array's fill value.
pub(super) fn written(conversion: &Conversion<'_>, array: usize) -> Result<Option<Written>> {
    let fill = fill_value(&conversion.source.dataset().arrays[array], conversion.options.layout.format);
    let Some(fill) = fill else { return Ok(None) };
    Ok(conversion.source.written(array, ReadPath::Parallel)?.filter(|it| it.fill == fill))
}

impl Survey {
    pub fn take(
        conversion: &Conversion<'_>,
        pointer: &Pointer,
        keeping: Keeping<'_>,
        observer: &dyn Observer,
    ) -> Result<Self> {
        let stored = vec![None; conversion.layouts.len()];
        let mut survey = Self { layouts: conversion.layouts.clone(), stored, ..Self::default() };
        let arrays = survey.choose(conversion)?;
        let chunks = arrays.iter().map(Pointed::count).fold(0, u64::saturating_add);
        let room = chunks.saturating_mul(ReferenceTable::ENTRY_BYTES);
        let keeps = match keeping {
            Keeping::All => true,
            Keeping::IfRoom => room <= budget::room() / 2,
            Keeping::In(_) => false,
        };
        survey.references = keeps.then(Vec::new);
        // A reader and its locator each have the addresses of a file's chunks.
        let indexes =
            arrays.iter().map(|it| conversion.view.access(it.number, ReadPath::Parallel).index_bytes);
        let needed = indexes.fold(0, u64::saturating_add).saturating_mul(2).saturating_add(if keeps {
            room
        } else {
            0
        });
        let commit = if matches!(keeping, Keeping::IfRoom) { commit_bytes(chunks, true) } else { 0 };
        budget::require(
            &conversion.source.location(),
            needed.saturating_add(commit),
            &MetadataSize::default(),
        )?;
        observer.start("indexing", arrays.iter().map(|it| it.array.bytes()).fold(0, u64::saturating_add));

        let slices = arrays.iter().map(Pointed::count).max().unwrap_or(0).min(MOST_SLICES);
        let threads = conversion.options.resources.threads.unwrap_or_else(machine::cores);
        let (next, shared) = (AtomicU64::new(0), Mutex::new((survey, HashMap::<usize, Vec<u64>>::new())));
        ThreadPool::run(threads, threads, observer, |lane| {
            while let Some(slice) = Some(next.fetch_add(1, Ordering::Relaxed)).filter(|it| *it < slices) {
                lane.pool().check()?;
                let (mut references, mut stored, mut tally) = (Vec::new(), Vec::new(), Tally::default());
                for it in &arrays {
                    let Pointed { array, layout, .. } = it;
                    for nth in slice * it.count() / slices..(slice + 1) * it.count() / slices {
                        let position = it.sparse.as_ref().map_or(nth, |all| all[nth as usize]);
                        let index = it.cells.index_at(position);
                        let cell = it.grid.cell(&index);
                        let bytes = array.bytes_of(cell.intersect(&Region::whole(&array.shape)).volume());
                        let verdict =
                            pointer.judge(&*it.reader, cell, (&array.shape, layout, it.fill.as_deref()))?;
                        tally.add(&array.path, bytes, &verdict);
                        lane.pool().advance(bytes);
                        match verdict {
                            Verdict::Reference(reference) => references.push((
                                chunk_key(&array.path, &index, conversion.options.layout.format),
                                reference,
                            )),
                            Verdict::Stored(_) => stored.push((it.number, position)),
                            Verdict::Absent => {}
                        }
                    }
                }
                if let Keeping::In(store) = keeping {
                    store.put_references(&references)?;
                }
                let (survey, by_array) = &mut *lock(&shared);
                if let Some(kept) = &mut survey.references {
                    kept.push(references);
                }
                survey.tally.merge(tally);
                stored
                    .into_iter()
                    .for_each(|(array, position)| by_array.entry(array).or_default().push(position));
            }
            Ok(())
        })?;

        let (mut survey, mut by_array) = std::mem::take(&mut *lock(&shared));
        for it in arrays {
            let mut stored = by_array.remove(&it.number).unwrap_or_default();
            // With nothing to point to, the files' layout has no advantage.
            if stored.is_empty() || (stored.len() as u64) < it.count() {
                stored.sort_unstable();
                (survey.layouts[it.number], survey.stored[it.number]) = (it.layout, Some(stored));
            }
        }
        Ok(survey)
    }

    /// The arrays that may be pointed to. The others are counted as stored.
    fn choose<'a>(&mut self, conversion: &'a Conversion<'_>) -> Result<Vec<Pointed<'a>>> {
        // Without rounding and pyramids, the selected part of the source has the very arrays of the conversion.
        let (source, dataset) = (&*conversion.view, conversion.view.dataset());
        let (bounds, growing) = (referred(dataset, &["bounds", "climatology"]), likeliest_dimension(dataset));
        let mut pointed = Vec::new();
        for (number, array) in dataset.arrays.iter().enumerate().filter(|(_, it)| it.bytes() > 0) {
            // Readers load these when they open the dataset, and should not have to visit every file for that.
            if array.is_index_coordinate() || bounds.contains_key(&number) {
                self.tally.add(&array.path, array.bytes(), &Verdict::Stored("it is a coordinate".into()));
                continue;
            }
            let (reader, written) =
                (source.open(number, ReadPath::Parallel, 0)?, written(conversion, number)?);
            let candidate = Candidate { source, number, reader: &*reader, growing: growing.as_deref() };
            match candidate.layout()? {
                Ok(layout) => {
                    let (grid, whole) = (layout.chunk_grid(), Region::whole(&array.shape));
                    let (cells, sparse) = (grid.cells(&whole), written.map(|it| it.cells(&grid, &whole)));
                    let fill = fill_value(array, conversion.options.layout.format);
                    pointed.push(Pointed { number, array, reader, layout, grid, cells, fill, sparse });
                }
                Err(reason) => {
                    let bytes = written.map_or(array.bytes(), |it| array.bytes_of(it.volume()));
                    self.tally.add(&array.path, bytes, &Verdict::Stored(reason));
                }
            }
        }
        Ok(pointed)
    }
}
