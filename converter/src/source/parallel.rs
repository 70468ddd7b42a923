//! The parallel path: reads at the addresses in a file's index and decodes on the calling thread, without a library.

use std::sync::Arc;

use super::file::ReadAt;
use super::index::{ChunkAddress, Chunking, Placement, Variable};
use super::strided::{self, StridedReader, Strides};
use super::{Access, ArrayReader, ChunkRequest, ReadPath};
use crate::Result;
use crate::codec::filters::{self, SHUFFLE};
use crate::error::Place;
use crate::layout::{Codec, Grid, Region};
use crate::model::block::{Arrangement, Scratch, Window, sized};
use crate::model::{Array, volume};

type IndexEntry = (u64, ChunkAddress);

pub fn access(array: &Array, variable: &Variable) -> Access {
    let Placement::Chunked(chunking, _) = &variable.placement else {
        return strided::access(array, ReadPath::Parallel, None);
    };
    let step = array.bytes_of(volume(&chunking.shape)).max(chunking.largest_stored);
    let (cost, buffers) =
        if chunking.filters.is_empty() { (Access::COPY_COST, 1) } else { (Access::DECODE_COST, 2) };
    let extra = chunking.filters.iter().map(filters::Filter::own_copies).max().unwrap_or(0);
    Access {
        path: ReadPath::Parallel,
        reason: None,
        grid: Grid::regular(&chunking.shape),
        cost,
        scratch_bytes: step.saturating_mul(buffers + extra).saturating_add(1 << 20),
        index_bytes: array.storage.objects.saturating_mul(size_of::<IndexEntry>() as u64),
        cached_chunk_bytes: None,
    }
}

/// The reader of an array that lies in `file`, which is `file_bytes` long.
pub fn open(
    array: &Array,
    variable: &Variable,
    file: Arc<dyn ReadAt>,
    file_bytes: u64,
    place: Place,
) -> Result<Box<dyn ArrayReader>> {
    let (swap, fill) = (variable.swap, variable.fill.clone());
    let (chunking, table) = match &variable.placement {
        Placement::Chunked(chunking, Some(table)) => (chunking.clone(), table),
        Placement::Strided { start, strides } => {
            let layout =
                Strides { start: *start, strides: strides.clone(), element_size: array.data_type.size() };
            return Ok(Box::new(StridedReader { file, place, layout, swap }));
        }
        // Any other placement needs the library, unless the array is empty.
        _ => return Ok(Box::new(Unwritten(fill))),
    };
    let index = table.sorted().map_err(|problem| place.damaged(problem))?;
    if index.iter().any(|(_, chunk)| chunk.offset.saturating_add(chunk.bytes) > file_bytes) {
        return Err(
            place.error("the file is cut off: a chunk lies past its end", "Download or copy it again.")
        );
    }
    let (grid, whole) = (Grid::regular(&chunking.shape), Region::whole(&variable.stored_shape()));
    let (cells, codec) = (grid.cells(&whole), array.storage.codec.filter(|_| swap.is_none()));
    Ok(Box::new(ChunkReader { file, place, chunking, grid, whole, cells, index, fill, swap, codec }))
}

struct Unwritten(Vec<u8>);

impl ArrayReader for Unwritten {
    fn read(&self, window: &mut Window<'_>, _: &mut Scratch) -> Result<()> {
        window.fill(&self.0);
        Ok(())
    }
}

struct ChunkReader {
    file: Arc<dyn ReadAt>,
    place: Place,
    chunking: Chunking,
    grid: Grid,
    whole: Region,
    cells: Region,
    /// By position in `cells`.
    index: Vec<IndexEntry>,
    fill: Vec<u8>,
    swap: Option<usize>,
    /// The Zarr codec that decodes its chunks as they are stored.
    codec: Option<Codec>,
}

impl ChunkReader {
    fn find(&self, cell: &[u64]) -> Option<ChunkAddress> {
        let found = self.index.binary_search_by_key(&self.cells.position_of(cell), |(position, _)| *position);
        found.ok().map(|found| self.index[found].1)
    }

    /// Leaves the elements at the start of `scratch.front`, and tells whether they are still shuffled.
    fn decode(&self, chunk: ChunkAddress, region: &Region, scratch: &mut Scratch) -> Result<bool> {
        let (size, bytes) = (self.fill.len(), region.volume() as usize * self.fill.len());
        // Each filter swaps the two scratch buffers, so both get the largest size at once.
        let capacity = filters::largest_step(bytes as u64).max(self.chunking.largest_stored).max(chunk.bytes);
        let stored = &mut sized(&mut scratch.front, capacity as usize)[..chunk.bytes as usize];
        self.file.read_exact_at(stored, chunk.offset).map_err(|error| self.place.unreadable(error))?;
        let is_raw = self.chunking.raw_edges && region.intersect(&self.whole) != *region;
        let applied = self
            .chunking
            .filters
            .iter()
            .enumerate()
            .filter(|(bit, _)| !is_raw && chunk.skipped_filters >> bit & 1 == 0);
        let mut applied = applied.map(|(_, filter)| filter).peekable();
        // Unshuffling is left to the copy into the block, which saves a pass.
        let shuffled =
            applied.next_if(|it| it.id == SHUFFLE && it.values.first() == Some(&(size as u32))).is_some();
        filters::decode_chain(applied, scratch, chunk.bytes as usize, bytes)
            .map_err(|problem| self.place.damaged(format_args!("chunk {region}: {problem}")))?;
        Ok(shuffled)
    }
}

impl ArrayReader for ChunkReader {
    fn prefetch(&self, region: &Region) {
        let cells = self.grid.cells(region);
        let chunks = cells.indices().filter_map(|cell| self.find(&cell));
        self.file.prefetch(chunks.map(|it| it.offset..it.offset + it.bytes).collect());
    }

    fn read(&self, window: &mut Window<'_>, scratch: &mut Scratch) -> Result<()> {
        for cell in self.grid.cells(window.region()).indices() {
            let region = self.grid.cell(&cell);
            let Some(address) = self.find(&cell) else {
                window.part(&region).fill(&self.fill);
                continue;
            };
            let shuffled = self.decode(address, &region, scratch)?;
            let bytes = &scratch.front[..region.volume() as usize * self.fill.len()];
            window.copy_from(bytes, &region, Arrangement { swap: self.swap, shuffled });
        }
        Ok(())
    }

    fn copy(&self, chunk: &ChunkRequest, out: &mut [u8]) -> Result<Option<usize>> {
        let is_raw = self.chunking.raw_edges && chunk.inside != chunk.cell.shape;
        let index =
            chunk.index_in(&self.grid, &self.whole).filter(|_| !is_raw && self.codec == Some(chunk.codec));
        let address = index.and_then(|it| self.find(&it)).filter(|it| it.skipped_filters == 0);
        let Some((address, stored)) = address.and_then(|it| Some((it, out.get_mut(..it.bytes as usize)?)))
        else {
            return Ok(None);
        };
        self.file.read_exact_at(stored, address.offset).map_err(|error| self.place.unreadable(error))?;
        if self.chunking.filters.last().is_none_or(|it| it.id != filters::FLETCHER32) {
            return Ok(Some(stored.len()));
        }
        let damaged = |problem| self.place.damaged(format_args!("chunk {}: {problem}", chunk.cell));
        filters::check_fletcher32(stored).map(Some).map_err(damaged)
    }
}
