//! Compares blocks of the source with the store, bit for bit.

use std::collections::BTreeMap;
use std::sync::Mutex;

use super::Difference;
use crate::engine::{Drain, Lane, Output};
use crate::layout::{Grid, Region, Written};
use crate::lock;
use crate::model::block::{Block, Scratch, sized};
use crate::model::geometry::boxes::unit_box;
use crate::model::{Array, volume};
use crate::plan::{BATCH_BYTES, Demand};
use crate::source::{ArrayReader, ReadPath, Source};
use crate::transform::coordinate;
use crate::transform::derived::Derived;
use crate::{Error, Result};

/// What comparing one array with a store of these `chunks` takes, given what the store's reader needs.
pub fn demand(
    source: &dyn Source,
    index: usize,
    chunks: Grid,
    scratch_bytes: u64,
    index_bytes: u64,
) -> Demand<'_> {
    let (array, mut access) = (&source.dataset().arrays[index], source.access(index, ReadPath::Library));
    access.index_bytes = access.index_bytes.saturating_add(index_bytes);
    let batch = array.bytes_of(volume(&chunks.largest_cell())).max(BATCH_BYTES);
    let worker_bytes = scratch_bytes.saturating_add(batch.saturating_mul(2));
    Demand { worker_bytes, ..Demand::new(index, array, access, chunks.clone(), chunks) }
}

/// Where the source or the store has written anything, if all else reads alike in both. The store's listing shows a
/// stray chunk, and the library's account of the source one that is missing.
pub fn written_in_either(
    source: &dyn Source,
    index: usize,
    stored: &dyn Source,
    twin: usize,
) -> Result<Option<Written>> {
    let Some(wanted) = source.written(index, ReadPath::Library)? else { return Ok(None) };
    let found = stored.written(twin, ReadPath::Parallel)?.filter(|it| it.fill == wanted.fill);
    Ok(found.map(|found| Written { boxes: [wanted.boxes, found.boxes].concat(), fill: found.fill }))
}

/// The output of a verification.
pub struct Comparison<'a> {
    source: &'a Derived,
    stored: &'a dyn Source,
    twins: &'a [Option<usize>],
    /// For each array that differs: the lowest index that does so far, and how.
    first: Mutex<BTreeMap<usize, (Vec<u64>, String)>>,
}

impl<'a> Comparison<'a> {
    pub fn new(source: &'a Derived, stored: &'a dyn Source, twins: &'a [Option<usize>]) -> Self {
        Self { source, stored, twins, first: Mutex::default() }
    }

    pub fn differences(&self) -> Vec<Difference> {
        let difference = |(&index, (at, detail)): (&usize, &(Vec<u64>, String))| {
            let array = &self.source.dataset().arrays[index];
            let place = coordinate::show_region(self.source, index, &unit_box(at));
            let detail =
                if place == show_index(array, at) { detail.clone() } else { format!("{detail}, at {place}") };
            Difference::new(&array.path, detail)
        };
        lock(&self.first).iter().map(difference).collect()
    }
}

/// An element's index with the names of its axes: `time=3, lat=17`.
fn show_index(array: &Array, index: &[u64]) -> String {
    let axes = array.dimensions.iter().zip(index).map(|(axis, at)| format!("{}={at}", axis.name));
    axes.collect::<Vec<_>>().join(", ")
}

impl Output for Comparison<'_> {
    /// A level cannot be judged by one that is wrong.
    fn is_finished(&self, array: usize) -> bool {
        self.source.parents(array).any(|it| self.twins[it].is_none() || lock(&self.first).contains_key(&it))
    }

    fn open(&self, index: usize) -> Result<Box<dyn Drain + '_>> {
        let twin = self.twins[index].unwrap_or(index);
        Ok(Box::new(ArrayComparison {
            all: self,
            index,
            array: &self.source.dataset().arrays[index],
            stored: self.stored.open(twin, ReadPath::Parallel, 0)?,
            chunks: self.stored.access(twin, ReadPath::Parallel).grid,
        }))
    }
}

struct ArrayComparison<'a> {
    all: &'a Comparison<'a>,
    index: usize,
    array: &'a Array,
    stored: Box<dyn ArrayReader>,
    chunks: Grid,
}

impl ArrayComparison<'_> {
    /// The first index in `region` that differs, and how.
    fn compare(
        &self,
        block: &Block<'_>,
        region: &Region,
        buffer: &mut Vec<u8>,
        scratch: &mut Scratch,
    ) -> Result<Option<(Vec<u64>, String)>> {
        let size = block.element_size();
        let mut found = Block::new(region.clone(), size, sized(buffer, region.volume() as usize * size));
        match self.stored.read(&mut found.window(), scratch) {
            Err(Error::Source { problem, .. }) => {
                return Ok(Some((
                    region.start.clone(),
                    format!("the store cannot be read in {region}: {problem}"),
                )));
            }
            other => other?,
        }
        let has_strings = self.array.data_type.is_variable();
        if !has_strings && block.holds(region, found.bytes()) {
            return Ok(None);
        }
        let wanted = sized(&mut scratch.front, found.bytes().len());
        block.copy_to(region, wanted);
        let content = |block: &Block<'_>, element: &[u8]| {
            if has_strings { block.heap().with(element, <[u8]>::to_vec) } else { element.to_vec() }
        };
        let pairs = wanted.chunks_exact(size).zip(found.bytes().chunks_exact(size));
        let mut pairs = pairs
            .enumerate()
            .filter(|(_, (a, b))| has_strings || a != b)
            .map(|(at, (a, b))| (at, content(block, a), content(&found, b)));
        Ok(pairs.find(|(_, wanted, found)| wanted != found).map(|(position, wanted, found)| {
            let index = region.index_at(position as u64);
            let (mut in_source, mut in_store) =
                (self.array.data_type.show(&wanted), self.array.data_type.show(&found));
            if in_source == in_store {
                (in_source, in_store) =
                    (format!("{in_source} {wanted:02x?}"), format!("{in_store} {found:02x?}"));
            }
            let place = show_index(self.array, &index);
            let detail = format!(
                "the value at [{place}] is {in_store:.200} in the store and {in_source:.200} in the source"
            );
            (index, detail)
        }))
    }
}

impl Drain for ArrayComparison<'_> {
    fn wants(&self, task: &Region) -> bool {
        lock(&self.all.first).get(&self.index).is_none_or(|(first, _)| task.start < *first)
    }

    fn drain(&self, block: &Block<'_>, lane: &mut Lane<'_>) -> Result<()> {
        let (batches, pool) =
            (self.chunks.batches(block.region(), BATCH_BYTES / self.array.bytes_of(1)), lane.pool());
        lane.share(batches.count(), |batch, scratch| {
            let region = batches.region(batch);
            let mut buffer = std::mem::take(&mut scratch.excerpt);
            let difference = self.compare(block, &region, &mut buffer, scratch)?;
            scratch.excerpt = buffer;
            if let Some(difference) = difference {
                let mut all = lock(&self.all.first);
                let first = all.entry(self.index).or_insert_with(|| difference.clone());
                *first = difference.min(first.clone());
            }
            pool.advance(region.volume() * block.element_size() as u64);
            Ok(())
        })
    }
}
