//! Finds the bytes of a chunk in a NetCDF or HDF5 file, from the file's index alone.

use std::ops::Range;
use std::sync::{Arc, OnceLock};

use crate::codec::filters::{self, FLETCHER32};
use crate::layout::{Codec, Grid, Region};
use crate::model::Array;
use crate::source::file::FileSource;
use crate::source::index::{ChunkAddress, ChunkTable, Chunking, FileIndex, Placement, Variable};
use crate::source::{ChunkRequest, Stamp};
use crate::store::{ChunkForm, FileVersion, Located, Reference, ReferencedFile, is_url};

/// The length of a Fletcher-32 checksum.
const CHECKSUM_BYTES: u64 = 4;

/// Locates the chunks of one array. It does no work until it is asked.
pub struct Locator {
    index: Arc<FileIndex>,
    array: usize,
    /// That of the file which holds the array's bytes.
    stamp: Stamp,
    is_named_by_query: bool,
    file: OnceLock<Arc<ReferencedFile>>,
    chunks: OnceLock<Result<Vec<(u64, ChunkAddress)>, &'static str>>,
}

/// The index in `grid` of a chunk that is one of its cells, and of which an array of the extent `whole` has all
/// that is asked for. What it has beyond that lies outside the array that points to it.
pub fn index_within(chunk: &ChunkRequest, grid: &Grid, whole: &Region) -> Option<Vec<u64>> {
    let index = grid.cells(&chunk.cell).start;
    let has_all =
        chunk.cell.intersect(whole).shape.iter().zip(&chunk.inside).all(|(has, asked)| has >= asked);
    (has_all && grid.cell(&index) == chunk.cell).then_some(index)
}

fn described(stamp: &Stamp) -> ReferencedFile {
    let modified = || {
        let (seconds, nanoseconds) = stamp.version.split_once('.')?;
        Some(FileVersion::Modified(seconds.parse().ok()?, nanoseconds.parse().ok()?))
    };
    // A weak tag does not stand for the bytes.
    let tag = || Some(FileVersion::Tag(stamp.version.strip_prefix('"')?.trim_end_matches('"').into()));
    let version = if is_url(&stamp.location) {
        tag().or(Some(FileVersion::Served(stamp.version.clone())))
    } else {
        modified()
    };
    ReferencedFile { location: stamp.location.clone(), bytes: Some(stamp.bytes), version }
}

impl Locator {
    /// For one array of `source`.
    pub fn new(source: &FileSource, array: usize) -> Self {
        let (index, remote) = (source.index.clone(), source.in_workers.remote.as_ref());
        let stamp = source.stamps[index.variables[array].file.map_or(0, |linked| linked + 1)].clone();
        let is_named_by_query = remote.is_some_and(|it| it.is_named_by_query);
        Self { index, array, stamp, is_named_by_query, file: OnceLock::new(), chunks: OnceLock::new() }
    }

    /// Where the file has `chunk`, in whatever codec.
    pub fn locate(&self, chunk: &ChunkRequest) -> Located {
        let (array, variable) = (&self.index.dataset.arrays[self.array], &self.index.variables[self.array]);
        match (&variable.needs_library, &variable.placement) {
            _ if self.is_named_by_query => {
                Located::Blocked("its URL has a query, which no reference holds".into())
            }
            (Some(reason), _) => Located::Blocked(format!("it has {reason}").into()),
            _ if variable.swap.is_some() && !array.data_type.is_numeric() => {
                Located::Blocked("it has big-endian records".into())
            }
            (_, Placement::Strided { start, strides }) => {
                self.in_run(array, variable, *start, strides, chunk)
            }
            (_, Placement::Chunked(chunking, Some(table))) => {
                self.in_table(array, variable, chunking, table, chunk)
            }
            (_, Placement::Unallocated) if !variable.is_padded(array) => {
                Located::Unwritten(variable.fill.clone())
            }
            _ => Located::Blocked("it was never written".into()),
        }
    }

    fn reference(&self, range: Range<u64>) -> Reference {
        Reference {
            file: self.file.get_or_init(|| Arc::new(described(&self.stamp))).clone(),
            range: Some(range),
        }
    }

    fn in_run(
        &self,
        array: &Array,
        variable: &Variable,
        start: u64,
        strides: &[usize],
        chunk: &ChunkRequest,
    ) -> Located {
        // The part of a box that lies in one run of bytes from its first element on, and the length of that run.
        let run_of = |shape: &[u64]| {
            let (mut run, mut bytes) = (vec![1; shape.len()], array.data_type.size() as u64);
            for axis in (0..shape.len()).rev().filter(|&axis| shape[axis] > 1) {
                if strides[axis] as u64 != bytes {
                    break;
                }
                (run[axis], bytes) = (shape[axis], bytes.saturating_mul(shape[axis]));
            }
            (run, bytes)
        };
        let (stored, cell) = (Region::whole(&variable.stored_shape()), &chunk.cell);
        let (chunks, is_big_endian) = (run_of(&stored.shape).0, variable.swap.is_some());
        let form = ChunkForm { chunks, is_contiguous: true, codec: Codec::None, is_big_endian };
        let (run, bytes) = run_of(&cell.shape);
        if run != cell.shape || cell.intersect(&stored) != *cell {
            return Located::Misaligned(form);
        }
        let first =
            start + cell.start.iter().zip(strides).map(|(index, &stride)| index * stride as u64).sum::<u64>();
        Located::Stored(self.reference(first..first + bytes), form)
    }

    fn in_table(
        &self,
        array: &Array,
        variable: &Variable,
        chunking: &Chunking,
        table: &ChunkTable,
        chunk: &ChunkRequest,
    ) -> Located {
        let codec = match filters::as_codec(&chunking.filters, array.data_type.size()) {
            Ok(codec) => codec,
            Err(reason) => return Located::Blocked(reason.into()),
        };
        let (chunks, is_big_endian) = (chunking.shape.clone(), variable.swap.is_some());
        let form = ChunkForm { chunks, is_contiguous: false, codec, is_big_endian };
        let (grid, stored) = (Grid::regular(&chunking.shape), Region::whole(&variable.stored_shape()));
        let Some(index) = index_within(chunk, &grid, &stored) else { return Located::Misaligned(form) };
        let all = match self.chunks.get_or_init(|| table.sorted()) {
            Ok(all) => all,
            Err(problem) => return Located::Blocked((*problem).into()),
        };
        let Ok(found) = all.binary_search_by_key(&grid.cells(&stored).position_of(&index), |it| it.0) else {
            return Located::Unwritten(variable.fill.clone());
        };
        let ChunkAddress { offset, bytes, skipped_filters } = all[found].1;
        let is_raw =
            chunking.raw_edges && !chunking.filters.is_empty() && chunk.cell.intersect(&stored) != chunk.cell;
        if skipped_filters != 0 || is_raw {
            return Located::Blocked("a chunk skipped a filter".into());
        }
        // No codec expects the checksum after the last filter, so the reference ends before it.
        let has_checksum = chunking.filters.last().is_some_and(|it| it.id == FLETCHER32);
        let bytes = bytes.saturating_sub(if has_checksum { CHECKSUM_BYTES } else { 0 });
        Located::Stored(self.reference(offset..offset.saturating_add(bytes)), form)
    }
}
