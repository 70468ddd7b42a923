//! The parallel path: takes the chunk index once, then reads and decodes outside the library.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::sync::Arc;

use super::element::Encoding;
use super::ffi::{ChunkRecord, Object};
use super::variable::{Chunking, Placement, Variable};
use crate::codec::filters::{self, SHUFFLE};
use crate::error::Place;
use crate::layout::{Codec, Grid, Region};
use crate::model::block::{Arrangement, Scratch, Window, sized, strides};
use crate::model::{Array, volume};
use crate::source::strided::{self, StridedReader};
use crate::source::{Access, ArrayReader, ChunkRequest, ReadPath};
use crate::{Error, Result};

type IndexEntry = (u64, ChunkRecord);

pub fn access(array: &Array, variable: &Variable) -> Access {
    let Placement::Chunked(chunking) = &variable.placement else {
        return strided::access(array, ReadPath::Parallel, None);
    };
    let step = array.bytes_of(volume(&chunking.shape)).max(chunking.largest_stored);
    let (cost, buffers) =
        if chunking.filters.is_empty() { (Access::COPY_COST, 1) } else { (Access::DECODE_COST, 2) };
    // These decoders make a copy of their own.
    let extra =
        chunking.filters.iter().any(|it| matches!(it.id, filters::SZIP | filters::LZF | filters::BZIP2));
    Access {
        path: ReadPath::Parallel,
        reason: None,
        grid: Grid::regular(&chunking.shape),
        cost,
        scratch_bytes: step.saturating_mul(buffers + u64::from(extra)).saturating_add(1 << 20),
        index_bytes: array.storage.objects.saturating_mul(size_of::<IndexEntry>() as u64),
        cached_chunk_bytes: None,
    }
}

pub fn open(root: &Object, array: &Array, variable: &Variable, place: Place) -> Result<Box<dyn ArrayReader>> {
    let (shape, element_size) = ([&variable.extent[..], &variable.inner].concat(), array.data_type.size());
    let swap = if let Encoding::Swapped(width) = variable.encoding { Some(width) } else { None };
    let file = || File::open(&variable.file).map_err(Error::io("open", variable.file.display()));
    let chunking = match &variable.placement {
        Placement::Chunked(chunking) => chunking.clone(),
        Placement::Contiguous { start } => {
            let (file, strides) = (Arc::new(file()?), strides(&shape, element_size));
            return Ok(Box::new(StridedReader { file, place, start: *start, strides, element_size, swap }));
        }
        _ => return Ok(Box::new(Unwritten(variable.fill.clone()))),
    };
    let (grid, whole) = (Grid::regular(&chunking.shape), Region::whole(&shape));
    let cells = grid.cells(&whole);
    let (mut index, mut is_aligned) = (Vec::with_capacity(array.storage.objects as usize), true);
    let mut add = |start: &[u64], chunk| {
        is_aligned &= start.iter().zip(&chunking.shape).all(|(start, step)| start.is_multiple_of(*step));
        if start.iter().zip(&shape).all(|(start, length)| start < length) {
            let steps = start.iter().zip(&chunking.shape).zip(&cells.shape);
            index.push((
                steps.fold(0, |position, ((start, step), count)| position * count + start / step),
                chunk,
            ));
        }
    };
    root.open(&variable.link)
        .and_then(|dataset| dataset.visit_chunks(&mut add))
        .map_err(|it| place.damaged(it))?;
    index.sort_unstable_by_key(|(position, _)| *position);
    let file = file()?;
    let file_bytes = file.metadata().map_err(Error::io("read", variable.file.display()))?.len();
    if index.iter().any(|(_, chunk)| chunk.address.saturating_add(chunk.bytes) > file_bytes) {
        return Err(
            place.error("the file is cut off: a chunk lies past its end", "Download or copy it again.")
        );
    }
    if !is_aligned || index.windows(2).any(|pair| pair[0].0 == pair[1].0) {
        return Err(place.damaged("its chunk index contradicts itself"));
    }
    let fill = variable.fill.clone();
    let codec = array.storage.codec.filter(|_| swap.is_none());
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
    file: File,
    place: Place,
    chunking: Chunking,
    grid: Grid,
    whole: Region,
    cells: Region,
    /// By position in `cells`.
    index: Vec<IndexEntry>,
    fill: Vec<u8>,
    swap: Option<usize>,
    /// What its chunks can be copied as.
    codec: Option<Codec>,
}

impl ChunkReader {
    fn find(&self, cell: &[u64]) -> Option<ChunkRecord> {
        let found = self.index.binary_search_by_key(&self.cells.position_of(cell), |(position, _)| *position);
        found.ok().map(|found| self.index[found].1)
    }

    /// Leaves the elements at the start of `scratch.front`, and tells whether they are still shuffled.
    fn decode(&self, chunk: ChunkRecord, region: &Region, scratch: &mut Scratch) -> Result<bool> {
        let (size, bytes) = (self.fill.len(), region.volume() as usize * self.fill.len());
        // Buffers of one size can trade places without ever growing.
        let room = filters::largest_step(bytes as u64).max(self.chunking.largest_stored).max(chunk.bytes);
        let stored = &mut sized(&mut scratch.front, room as usize)[..chunk.bytes as usize];
        self.file.read_exact_at(stored, chunk.address).map_err(|error| self.place.unreadable(error))?;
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
    fn read(&self, window: &mut Window<'_>, scratch: &mut Scratch) -> Result<()> {
        self.place.enter();
        for cell in self.grid.cells(window.region()).indices() {
            let region = self.grid.cell(&cell);
            let Some(record) = self.find(&cell) else {
                window.part(&region).fill(&self.fill);
                continue;
            };
            let shuffled = self.decode(record, &region, scratch)?;
            let bytes = &scratch.front[..region.volume() as usize * self.fill.len()];
            window.copy_from(bytes, &region, Arrangement { swap: self.swap, shuffled });
        }
        Ok(())
    }

    fn copy(&self, chunk: &ChunkRequest, out: &mut [u8]) -> Result<Option<usize>> {
        let is_raw = self.chunking.raw_edges && chunk.inside != chunk.cell.shape;
        let index =
            chunk.index_in(&self.grid, &self.whole).filter(|_| !is_raw && self.codec == Some(chunk.codec));
        let record = index.and_then(|it| self.find(&it)).filter(|it| it.skipped_filters == 0);
        let Some((record, stored)) = record.and_then(|it| Some((it, out.get_mut(..it.bytes as usize)?)))
        else {
            return Ok(None);
        };
        self.file.read_exact_at(stored, record.address).map_err(|error| self.place.unreadable(error))?;
        if self.chunking.filters.last().is_none_or(|it| it.id != filters::FLETCHER32) {
            return Ok(Some(stored.len()));
        }
        let damaged = |problem| self.place.damaged(format_args!("chunk {}: {problem}", chunk.cell));
        filters::check_fletcher32(stored).map(Some).map_err(damaged)
    }
}
