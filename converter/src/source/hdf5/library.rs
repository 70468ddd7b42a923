//! The library path: HDF5 reads and converts, one call at a time.

use std::ffi::CString;
use std::sync::Arc;

use super::ffi::{Called, Mapping, Object, Type};
use super::open_files::{self, MOST_OPEN_SOURCES, require_spare_files};
use super::variable::{Placement, Variable};
use crate::Result;
use crate::error::Place;
use crate::layout::{Grid, Region};
use crate::model::block::{Arrangement, Scratch, Window};
use crate::model::{Array, DataType, volume};
use crate::source::{Access, ArrayReader, PIECE_BYTES, ReadPath, pieces, strided};

/// HDF5 needs some kilobytes for each chunk that one call touches.
const MOST_CHUNKS_PER_CALL: u64 = 128;
/// Opening a virtual source can inflate a block of link names, through the same filters as a chunk.
const LINK_HEAP_BYTES: u64 = 1 << 20;
/// HDF5's buffers for converting types.
const CONVERSION_BYTES: u64 = 3 << 20;

/// The boxes of a dataset, without inner axes, that one call reads.
#[derive(Clone)]
struct Calls {
    grid: Grid,
    elements: u64,
    /// The most that a chunk may inflate to.
    chunk_bytes: u64,
}

impl Calls {
    fn new(array: &Array, variable: &Variable) -> Self {
        let rank = variable.extent.len();
        let elements = PIECE_BYTES / array.bytes_of(volume(&variable.inner)).max(1);
        let (cell, most) = match &variable.placement {
            Placement::Chunked(chunking) => (
                chunking.shape[..rank].to_vec(),
                volume(&chunking.shape[..rank]).saturating_mul(MOST_CHUNKS_PER_CALL),
            ),
            Placement::Virtual(sources) => {
                // Sources usually fill the last axes of the dataset that stacks them.
                let chunk = sources.largest_chunk.iter().flatten().rev().copied().chain(std::iter::repeat(1));
                let mut cell: Vec<_> = chunk.take(rank).collect();
                cell.reverse();
                (cell, u64::MAX)
            }
            _ => (vec![1; rank], u64::MAX),
        };
        let chunk_bytes = match &variable.placement {
            Placement::Chunked(chunking) => chunking.bytes,
            Placement::Virtual(sources) => sources.chunk_bytes.max(LINK_HEAP_BYTES),
            _ => 0,
        };
        Self { grid: Grid::regular(&cell), elements: elements.min(most), chunk_bytes }
    }

    fn over(&self, region: &Region) -> impl Iterator<Item = Region> + use<> {
        let batches = self.grid.batches(region, self.elements);
        (0..batches.count()).map(move |position| batches.region(position))
    }
}

pub fn access(array: &Array, variable: &Variable) -> Access {
    let mut access = strided::access(array, ReadPath::Library, variable.needs_library.clone());
    let cell = [Calls::new(array, variable).grid.largest_cell(), variable.inner.clone()].concat();
    // A string takes 16 bytes in a chunk, and the allocator adds as much again to each that is read.
    let overhead = if array.data_type.is_variable() { volume(&cell).saturating_mul(40) } else { 0 };
    let cell_bytes = array.bytes_of(volume(&cell)).saturating_add(overhead);
    access.scratch_bytes =
        access.scratch_bytes.max(cell_bytes.saturating_mul(4)).saturating_add(CONVERSION_BYTES);
    match &variable.placement {
        Placement::Chunked(chunking) => {
            access.cost =
                if chunking.filters.is_empty() { Access::DECODE_COST } else { Access::LIBRARY_COST };
            (access.grid, access.cached_chunk_bytes) = (Grid::regular(&cell), Some(cell_bytes));
        }
        Placement::Virtual(sources) if sources.largest_chunk.is_some() => {
            (access.grid, access.cost) = (Grid::regular(&cell), Access::LIBRARY_COST);
        }
        _ => {}
    }
    access
}

/// Finds how long an array's strings are, and whether all are UTF-8, by reading them once.
pub fn measure_strings(dataset: &Object, variable: &Variable, array: &mut Array) -> Called<()> {
    let (mut buffer, mut calls) = (Vec::new(), Calls::new(array, variable));
    // Their lengths are not known yet, so few are read at a time; but each call may inflate a whole chunk.
    calls.elements = calls.elements.min(256);
    let parts = |batch: Region| pieces(&batch, (batch.volume() / 16).max(16));
    for region in calls.over(&Region::whole(&variable.extent)).flat_map(parts) {
        let values = dataset.read(&region, &variable.memory, calls.chunk_bytes, &mut buffer)?;
        let mut cursor = values.cursor();
        for _ in 0..region.volume() * volume(&variable.inner) {
            let (text, size) = (cursor.string(), &mut array.text_size);
            (size.longest, size.total) =
                (size.longest.max(text.len() as u64), size.total + text.len() as u64);
            if str::from_utf8(text).is_err() {
                array.data_type = DataType::Bytes;
            }
        }
    }
    if let Placement::Virtual(_) = variable.placement { require_spare_files() } else { Ok(()) }
}

pub fn open(
    root: &Arc<Object>,
    array: &Array,
    variable: &Variable,

    cache_bytes: u64,
    place: Place,
) -> Result<Box<dyn ArrayReader>> {
    let (cached_chunks, cache_bytes) = match &variable.placement {
        Placement::Chunked(chunking) => {
            (cache_bytes / array.bytes_of(volume(&chunking.shape)).max(1), cache_bytes)
        }
        _ => (0, 0),
    };
    // HDF5 advises ten slots a chunk or more. It hashes by remainder, so the number is odd.
    let slots = (10 * cached_chunks).clamp(521, 1 << 18) as usize | 1;
    // HDF5 cannot open a dataset twice with different prefixes, and takes such a virtual source for missing.
    let beside = matches!(&variable.placement, Placement::External(external) if external.beside);
    let dataset = root
        .open_for_reading(&variable.link, slots, cache_bytes as usize, beside)
        .map_err(|it| place.damaged(it))?;
    // A read sorts the fields of the open dataset's type, so that cannot give the type again.
    let memory = variable.memory.clone();
    let dataset = match &variable.placement {
        Placement::Virtual(sources) if sources.count > MOST_OPEN_SOURCES => {
            Handle::PerCall(root.clone(), variable.link.clone(), sources.mappings.clone())
        }
        _ => Handle::Kept(dataset),
    };
    let (calls, inner, has_strings) =
        (Calls::new(array, variable), variable.inner.clone(), array.data_type.is_variable());
    Ok(Box::new(LibraryReader { dataset, memory, calls, inner, has_strings, place }))
}

enum Handle {
    Kept(Object),
    PerCall(Arc<Object>, CString, Arc<[Mapping]>),
}

struct LibraryReader {
    dataset: Handle,
    memory: Arc<Type>,
    calls: Calls,
    inner: Vec<u64>,
    has_strings: bool,
    place: Place,
}

impl ArrayReader for LibraryReader {
    fn read(&self, window: &mut Window<'_>, scratch: &mut Scratch) -> Result<()> {
        self.place.enter();
        let outer = Region::from_ranges(window.region().ranges().take(self.calls.grid.0.len()));
        let mappings: Vec<_> = match &self.dataset {
            Handle::PerCall(.., mappings) => mappings.iter().collect(),
            Handle::Kept(_) => Vec::new(),
        };
        for piece in self.calls.over(&outer).flat_map(|batch| open_files::parts(batch, &mappings)) {
            let values = match &self.dataset {
                Handle::Kept(dataset) => dataset
                    .read(&piece, &self.memory, self.calls.chunk_bytes, &mut scratch.front)
                    .map(|it| (it, Ok(()))),
                // Under one lock, or another thread's handle would keep the sources open.
                Handle::PerCall(root, link, _) => {
                    let buffer = &mut scratch.front;
                    hdf5::sync::sync(|| {
                        let dataset = root.open_for_reading(link, 1, 0, false)?;
                        let values = dataset.read(&piece, &self.memory, self.calls.chunk_bytes, buffer)?;
                        Ok((values, require_spare_files()))
                    })
                }
            };
            let (values, had_files) = values
                .map_err(|problem| self.place.damaged(format_args!("cannot read {piece}: {problem}")))?;
            had_files.map_err(|problem| self.place.error(problem, "Raise that limit."))?;
            let piece = Region::from_ranges(piece.ranges().chain(self.inner.iter().map(|&length| 0..length)));
            if self.has_strings {
                let (mut cursor, heap) = (values.cursor(), window.heap());
                let wanted = window.region().clone();
                let is_wanted =
                    |index: Vec<u64>| wanted.ranges().zip(index).all(|(range, it)| range.contains(&it));
                let mut add = |index| match cursor.string() {
                    text if self.inner.is_empty() || is_wanted(piece.index_at(index)) => heap.add(text),
                    _ => [0; 8],
                };
                let handles: Vec<_> = (0..piece.volume()).flat_map(&mut add).collect();
                window.copy_from(&handles, &piece, Arrangement::default());
            } else {
                window.copy_from(values.bytes(), &piece, Arrangement::default());
            }
        }
        Ok(())
    }
}
