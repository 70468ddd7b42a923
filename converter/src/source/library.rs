//! The library path: HDF5 or netCDF-C reads and converts, in a worker process for each calling thread.
//!
//! It uses none of our chunk addresses, which makes it the check on the parallel path.

use std::io::{self, Read};
use std::sync::Arc;

use super::index::{ChunkTable, FileIndex, Format, Placement, Variable};
use super::remote::RemoteFile;
use super::strided::Strides;
use super::workers::protocol::{ArrayAddress, Batching, Failure, FileAddress, Reply, Request, receive_bytes};
use super::workers::{Worker, WorkerPool, unexpected_reply};
use super::{Access, ArrayReader, PIECE_BYTES, ReadPath, pieces, strided};
use crate::Result;
use crate::error::Place;
use crate::layout::{Grid, Region};
use crate::model::block::{Arrangement, Scratch, Window, sized};
use crate::model::{Array, volume};

/// HDF5 needs some kilobytes for each chunk that one call touches.
const MOST_CHUNKS_PER_CALL: u64 = 128;
/// Opening a virtual source can inflate a block of link names, through the same filters as a chunk.
const LINK_HEAP_BYTES: u64 = 1 << 20;
/// A worker's own memory, with HDF5's cache of metadata and its buffers for converting types.
const WORKER_BYTES: u64 = 8 << 20;
/// A chunk is held as it is stored, inflated, unshuffled, and on its way to us.
const CHUNK_COPIES: u64 = 4;
/// HDF5 takes this many more times the size of the longest string, as it loads one heap of the file while it still
/// caches another.
const HEAP_COPIES: u64 = 6;
/// [`Access::cost`] of bytes that the library decompresses and hands over.
const DECODE_COST: f64 = 2.0 * Access::DECODE_COST;

/// How the library is to be called for an array.
pub fn batching(array: &Array, variable: &Variable) -> Batching {
    let rank = variable.extent.len();
    let elements = PIECE_BYTES / array.bytes_of(volume(&variable.inner)).max(1);
    match &variable.placement {
        Placement::Chunked(chunking, _) => {
            let cell = chunking.shape[..rank].to_vec();
            let elements = elements.min(volume(&cell).saturating_mul(MOST_CHUNKS_PER_CALL));
            Batching { cell, elements, chunk_bytes: chunking.bytes }
        }
        Placement::Virtual(sources) => {
            // Sources usually fill the last axes of the dataset that stacks them.
            let chunk = sources.largest_chunk.iter().flatten().rev().copied().chain(std::iter::repeat(1));
            let mut cell: Vec<_> = chunk.take(rank).collect();
            cell.reverse();
            Batching { cell, elements, chunk_bytes: sources.chunk_bytes.max(LINK_HEAP_BYTES) }
        }
        _ => Batching { cell: vec![1; rank], elements, chunk_bytes: 0 },
    }
}

/// The scratch memory and the cache are those of one worker.
pub fn access(array: &Array, variable: &Variable) -> Access {
    let mut access = strided::access(array, ReadPath::Library, variable.needs_library.clone());
    let cell = [batching(array, variable).cell, variable.inner.clone()].concat();
    // A string takes 16 bytes in a chunk, and the allocator adds as much again to each that is read.
    let overhead = if array.data_type.is_variable() { volume(&cell).saturating_mul(40) } else { 0 };
    let cell_bytes = array.bytes_of(volume(&cell)).saturating_add(overhead);
    let fixed_bytes = WORKER_BYTES + HEAP_COPIES * array.text_size.longest;
    access.scratch_bytes =
        cell_bytes.max(PIECE_BYTES).saturating_mul(CHUNK_COPIES).saturating_add(fixed_bytes);
    match &variable.placement {
        Placement::Chunked(chunking, _) => {
            let copies = chunking.filters.iter().map(|it| it.own_copies()).max().unwrap_or(0);
            access.scratch_bytes = access.scratch_bytes.saturating_add(cell_bytes.saturating_mul(copies));
            access.cost = if chunking.filters.is_empty() { Access::DECODE_COST } else { DECODE_COST };
            (access.grid, access.cached_chunk_bytes) = (Grid::regular(&cell), Some(cell_bytes));
        }
        Placement::Virtual(sources) if sources.largest_chunk.is_some() => {
            (access.grid, access.cost) = (Grid::regular(&cell), DECODE_COST);
        }
        _ => {}
    }
    if let Some(component) = &variable.component {
        component.add_costs(&mut access, &variable.inner);
    }
    access
}

/// A file as workers find it.
pub struct WorkerFile {
    pub workers: Arc<WorkerPool>,
    pub address: FileAddress,
    /// What serves the workers, if the file is remote.
    pub remote: Option<Arc<RemoteFile>>,
    /// See [`ArrayAddress::opening`].
    pub opening: u64,
}

/// See [`ArrayAddress::excerpt`].
fn excerpt(index: &FileIndex, number: usize) -> Option<(u64, Strides)> {
    let strides = |(array, variable): (&Array, &Variable)| match &variable.placement {
        Placement::Strided { start, strides } if index.format == Format::Classic && array.bytes() > 0 => {
            Some(Strides { start: *start, strides: strides.clone(), element_size: array.data_type.size() })
        }
        _ => None,
    };
    let own = strides((&index.dataset.arrays[number], &index.variables[number]))?;
    let starts = index.dataset.arrays.iter().zip(&index.variables).filter_map(strides).map(|it| it.start);
    Some((starts.min()?, own))
}

/// Reads one array through workers.
pub struct LibraryReader {
    workers: Arc<WorkerPool>,
    remote: Option<Arc<RemoteFile>>,
    number: u64,
    address: ArrayAddress,
    inner: Vec<u64>,
    place: Place,
}

impl LibraryReader {
    /// Each worker that reads the array keeps decoded chunks in a cache of `cache_bytes`.
    pub fn new(file: &WorkerFile, index: &FileIndex, number: usize, cache_bytes: u64, place: Place) -> Self {
        let (array, variable) = (&index.dataset.arrays[number], &index.variables[number]);
        let (cached_chunks, cache_bytes) = match &variable.placement {
            Placement::Chunked(chunking, _) => {
                (cache_bytes / array.bytes_of(volume(&chunking.shape)).max(1), cache_bytes)
            }
            _ => (0, 0),
        };
        let address = ArrayAddress {
            file: file.address.clone(),
            excerpt: file.remote.as_ref().and_then(|_| excerpt(index, number)),
            opening: file.opening,
            format: index.format,
            number,
            link: variable.link.clone(),
            data_type: array.data_type.clone(),
            items_per_element: volume(&variable.inner),
            component: variable.component.clone(),
            batching: batching(array, variable),
            // HDF5 advises ten slots a chunk or more. It hashes by remainder, so the number is odd.
            cache_slots: cached_chunks.saturating_mul(10).clamp(521, 1 << 18) as usize | 1,
            cache_bytes,
            looks_beside: matches!(variable.placement, Placement::External { beside: true }),
            virtual_sources: if let Placement::Virtual(sources) = &variable.placement {
                sources.count
            } else {
                0
            },
        };
        let (workers, remote) = (file.workers.clone(), file.remote.clone());
        Self { number: workers.open_reader(), workers, remote, address, inner: variable.inner.clone(), place }
    }

    /// The stored chunks, as the library lists them now.
    pub fn chunks(&self) -> Result<ChunkTable> {
        self.ask(&Request::ListChunks, |worker| match worker.receive_serving(self.remote.as_deref())? {
            Reply::Chunks(table) => Ok(Ok(table)),
            Reply::Failed(failure) => Ok(Err(failure)),
            _ => Err(unexpected_reply()),
        })
    }

    fn ask<T>(
        &self,
        request: &Request,
        listen: impl FnOnce(&mut Worker) -> io::Result<Result<T, Failure>>,
    ) -> Result<T> {
        let talk = |worker: &mut Worker| worker.send(request).and_then(|()| listen(worker));
        let answer = self.workers.with_worker(Some((self.number, &self.address)), talk);
        let answer = answer.map_err(|it| it.into_error(&self.place));
        let answer = answer.and_then(|it| it.map_err(|it| it.into_error(&self.place)));
        match &self.remote {
            Some(remote) => remote.explain(answer),
            None => answer,
        }
    }

    /// Takes the elements of `piece` from a worker, and keeps those that lie in `window`.
    fn take(
        &self,
        worker: &mut Worker,
        piece: &Region,
        window: &mut Window<'_>,
        buffer: &mut Vec<u8>,
    ) -> io::Result<()> {
        let piece = Region::from_ranges(piece.ranges().chain(self.inner.iter().map(|&length| 0..length)));
        if self.address.data_type.is_variable() {
            let (heap, mut handles) = (window.heap(), Vec::new());
            for position in 0..piece.volume() {
                receive_bytes(&mut *worker, buffer)?;
                let is_wanted = self.inner.is_empty()
                    || window
                        .region()
                        .ranges()
                        .zip(piece.index_at(position))
                        .all(|(all, it)| all.contains(&it));
                handles.extend(if is_wanted { heap.add(buffer) } else { [0; 8] });
            }
            window.copy_from(&handles, &piece, Arrangement::default());
            return Ok(());
        }
        let size = window.element_size();
        for part in pieces(&piece, PIECE_BYTES / size as u64) {
            let (mut target, length) = (window.part(&part), part.volume() as usize * size);
            match target.as_one_run().filter(|run| run.len() == length) {
                Some(run) => worker.read_exact(run)?,
                None => {
                    let bytes = sized(buffer, length);
                    worker.read_exact(bytes)?;
                    if target.region().volume() > 0 {
                        target.copy_from(bytes, &part, Arrangement::default());
                    }
                }
            }
        }
        Ok(())
    }
}

impl ArrayReader for LibraryReader {
    fn read(&self, window: &mut Window<'_>, scratch: &mut Scratch) -> Result<()> {
        if window.region().volume() == 0 {
            return Ok(());
        }
        let outer = Region::from_ranges(window.region().ranges().take(self.address.batching.cell.len()));
        self.ask(&Request::Read(outer.clone()), |worker| {
            let mut received = 0;
            loop {
                match worker.receive_serving(self.remote.as_deref())? {
                    Reply::Piece(piece)
                        if piece.shape.len() == outer.shape.len() && piece.intersect(&outer) == piece =>
                    {
                        self.take(worker, &piece, window, &mut scratch.front)?;
                        received += piece.volume();
                    }
                    Reply::Done if received == outer.volume() => return Ok(Ok(())),
                    Reply::Failed(failure) => return Ok(Err(failure)),
                    _ => return Err(unexpected_reply()),
                }
            }
        })
    }
}

impl Drop for LibraryReader {
    fn drop(&mut self) {
        self.workers.close_reader(self.number);
    }
}
