//! Reads one array of a series from the files that hold its pieces.

use std::ops::Range;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::assemble::Piece;
use super::column::{Column, Form, Holding};
use super::files::{Files, Reading};
use crate::layout::{Cuts, Grid, Region};
use crate::model::block::{Block, Scratch, Window, sized, strides};
use crate::model::{Encoding, Number, Recoder, volume};
use crate::source::{Access, ArrayReader, ChunkRequest, ReadPath};
use crate::{Error, Result};

/// How many elements are converted at a time, unless a chunk has more.
const BATCH_ELEMENTS: u64 = 64 << 10;
/// Beyond this many cells along the joined axis, several of a file's count as one.
const MOST_CELLS: u64 = 1 << 20;
/// About what opening a NetCDF-4 file takes.
const OPEN_NANOSECONDS: f64 = 1e6;

/// An array of the series.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Member {
    pub column: Column,
    /// The joined axis and its length. Without one there is a single piece.
    pub axis: Option<(usize, u64)>,
    pub pieces: Vec<Piece>,
    pub target: Option<Encoding>,
    /// The element of the steps that no file has. Its length is that of every element.
    pub hole: Vec<u8>,
    pub rank: usize,
    /// Whether `target` was chosen to hold every value. If not, it is a store's.
    pub is_checked: bool,
}

pub(super) struct MemberReader {
    pub member: Arc<Member>,
    pub files: Arc<Files>,
    pub path: ReadPath,
    /// For each open file.
    pub cache_bytes: u64,
}

impl Member {
    /// How many of the array's files can be open at once.
    pub fn open_files(&self, files: &Files) -> u64 {
        self.pieces.len().clamp(1, files.capacity) as u64
    }

    pub fn steps(&self, position: usize) -> Range<u64> {
        let end = self.pieces.get(position + 1).map(|it| it.start).or(self.axis.map(|(_, length)| length));
        self.pieces[position].start..end.unwrap_or_default()
    }

    fn recoder(&self, holding: Holding) -> Option<Recoder<'_>> {
        Some(Recoder::new(self.column.encoding(holding)?, self.target.as_ref()?))
            .filter(|it| !it.is_identity())
    }

    fn needs_buffer(&self, holding: Holding) -> bool {
        self.recoder(holding).is_some() || self.column.form(holding).data_type.size() != self.hole.len()
    }

    pub fn access(&self, files: &Files, path: ReadPath) -> Access {
        let mut access = self.column.access(path).clone();
        let holdings = || self.pieces.iter().filter_map(|it| it.holding);
        let buffer = |form: &Form| {
            let cell: Vec<_> = form.grids[path as usize]
                .largest_cell()
                .iter()
                .zip(&form.shape)
                .map(|(a, b)| *a.min(b))
                .collect();
            volume(&cell)
                .max(BATCH_ELEMENTS)
                .min(volume(&form.shape))
                .saturating_mul(form.data_type.size() as u64)
        };
        if let Some(bytes) =
            holdings().filter(|&it| self.needs_buffer(it)).map(|it| buffer(self.column.form(it))).max()
        {
            access.scratch_bytes = access.scratch_bytes.saturating_add(bytes);
            access.cost += Access::COPY_COST;
        }
        if let Some(holding) = holdings()
            .find(|&it| self.column.kept(it).is_none())
            .filter(|_| self.pieces.len() > files.capacity)
        {
            access.cost += OPEN_NANOSECONDS
                / (volume(&self.column.form(holding).shape).max(1) as f64 * self.hole.len() as f64);
        }
        access.index_bytes = access.index_bytes.saturating_mul(self.open_files(files));
        access.cached_chunk_bytes =
            access.cached_chunk_bytes.map(|it| it.saturating_mul(self.open_files(files)));
        access.grid = self.grid(path);
        access
    }

    /// Across the joined axis the coarsest chunks of any file, so that none is decoded twice.
    fn grid(&self, path: ReadPath) -> Grid {
        let mut grid = Grid::regular(&vec![1; self.rank]);
        let is_used = |form: &&Form| {
            self.axis.is_some()
                || self.pieces.iter().filter_map(|it| it.holding).any(|it| self.column.form(it) == *form)
        };
        for form in self.column.forms().iter().filter(is_used) {
            let new_axis = self.axis.map(|(axis, _)| axis).filter(|_| form.shape.len() < self.rank);
            let coarsest = grid.0.iter_mut().enumerate().filter(|(axis, _)| Some(*axis) != new_axis);
            for ((_, coarsest), cuts) in coarsest.zip(&form.grids[path as usize].0) {
                if cuts.longest() > coarsest.longest() {
                    coarsest.clone_from(cuts);
                }
            }
        }
        if let Some((axis, length)) = self.axis.filter(|_| !self.pieces.is_empty()) {
            grid.0[axis] = self.joined_cuts(path, axis, length, Cuts::every(grid.0[axis].longest()));
        }
        grid
    }

    fn joined_cuts(&self, path: ReadPath, axis: usize, length: u64, in_holes: Cuts) -> Cuts {
        let cuts_of = |piece: &Piece| {
            let form = piece.holding.map(|it| self.column.form(it)).filter(|it| it.shape.len() == self.rank);
            form.map_or(&in_holes, |it| &it.grids[path as usize].0[axis])
        };
        let cells = |position: usize| {
            let (piece, steps) = (&self.pieces[position], self.steps(position));
            cuts_of(piece).cells(&(piece.first..piece.first + (steps.end - steps.start)))
        };
        let count: u64 = (0..self.pieces.len()).map(|it| cells(it).end - cells(it).start).sum();
        let mut edges = Vec::new();
        for (position, piece) in self.pieces.iter().enumerate() {
            let starts = cells(position)
                .step_by(count.div_ceil(MOST_CELLS).max(1) as usize)
                .map(|cell| cuts_of(piece).start_of(cell));
            edges.extend(starts.map(|start| piece.start + start.saturating_sub(piece.first)));
        }
        edges.push(length);
        let step = edges[1];
        let is_even =
            edges.iter().zip(0_u64..).all(|(&edge, cell)| edge == cell.saturating_mul(step).min(length));
        if is_even { Cuts::every(step) } else { Cuts::Listed(edges.into()) }
    }
}

impl ArrayReader for MemberReader {
    fn read(&self, window: &mut Window<'_>, scratch: &mut Scratch) -> Result<()> {
        let (member, region) = (&*self.member, window.region().clone());
        let Some((axis, _)) = member.axis else {
            return member
                .pieces
                .iter()
                .filter_map(|it| it.holding)
                .try_for_each(|it| self.read_file(it, window, scratch));
        };
        let wanted = region.start[axis]..region.start[axis] + region.shape[axis];
        let first = member.pieces.partition_point(|it| it.start <= wanted.start).saturating_sub(1);
        for (position, piece) in
            member.pieces.iter().enumerate().skip(first).take_while(|(_, it)| it.start < wanted.end)
        {
            let (steps, mut share) = (member.steps(position), region.clone());
            (share.start[axis], share.shape[axis]) = (steps.start, steps.end - steps.start);
            let mut part = window.part(&share);
            let mut start = part.region().start.clone();
            start[axis] = start[axis] - piece.start + piece.first;
            match piece.holding {
                None => part.fill(&member.hole),
                Some(it) if member.column.form(it).shape.len() < member.rank => {
                    self.read_file(it, &mut part.without_axis(axis), scratch)?
                }
                Some(it) => self.read_file(it, &mut part.moved_to(&start), scratch)?,
            }
        }
        Ok(())
    }

    fn copy(&self, chunk: &ChunkRequest, out: &mut [u8]) -> Result<Option<usize>> {
        let (member, mut chunk) = (&*self.member, chunk.clone());
        let step = member.axis.map_or(0, |(axis, _)| chunk.cell.start[axis]);
        let position = member.pieces.partition_point(|it| it.start <= step).saturating_sub(1);
        let Some(&Piece { start, first, holding: Some(holding) }) = member.pieces.get(position) else {
            return Ok(None);
        };
        if let Some((axis, _)) = member.axis {
            let is_new_axis = member.column.form(holding).shape.len() < member.rank;
            if step + chunk.inside[axis] > member.steps(position).end
                || (is_new_axis && chunk.cell.shape[axis] > 1)
            {
                return Ok(None);
            }
            chunk.cell.start[axis] = step - start + first;
            if is_new_axis {
                for lengths in [&mut chunk.cell.start, &mut chunk.cell.shape, &mut chunk.inside] {
                    lengths.remove(axis);
                }
            }
        }
        if member.needs_buffer(holding) {
            return Ok(None);
        }
        let reading = Reading { array: holding.array, path: self.path, cache_bytes: self.cache_bytes };
        self.files.with_reader(holding.file, reading, |it| it.copy(&chunk, out))
    }
}

impl MemberReader {
    /// Fills a window that is in the coordinates of one file.
    fn read_file(&self, holding: Holding, window: &mut Window<'_>, scratch: &mut Scratch) -> Result<()> {
        let reading = Reading { array: holding.array, path: self.path, cache_bytes: self.cache_bytes };
        if !self.member.needs_buffer(holding) {
            return self.member.column.fill(&self.files, holding, reading, window, scratch);
        }
        let (form, recoder) = (self.member.column.form(holding), self.member.recoder(holding));
        let (size, new_size) = (form.data_type.size(), self.member.hole.len());
        let (batches, mut buffer) =
            (form.grids[self.path as usize].batches(window.region(), BATCH_ELEMENTS), Vec::new());
        for region in (0..batches.count()).map(|it| batches.region(it)) {
            let bytes = sized(&mut buffer, region.volume() as usize * size);
            self.member.column.fill(
                &self.files,
                holding,
                reading,
                &mut Block::new(region.clone(), size, bytes).window(),
                scratch,
            )?;
            let mut misfit = None;
            window.part(&region).for_each_run(&strides(&region.shape, new_size), |offset, run| {
                let elements = &bytes[offset / new_size * size..][..run.len() / new_size * size];
                match &recoder {
                    Some(recoder) => misfit = misfit.or(recoder.apply(elements, run).err()),
                    None => pad(elements, size, run, new_size),
                }
            });
            if let Some(number) = misfit {
                return Err(self.misfit(holding, &region, number));
            }
        }
        Ok(())
    }

    fn misfit(&self, holding: Holding, region: &Region, number: Number) -> Error {
        let (problem, remedy) = match self.member.is_checked {
            true => {
                ("was not there when the series was checked", "Run again once nothing writes to the file.")
            }
            false => (
                "has no exact form in the store's type, packing, fill value and time unit",
                "Convert all files again, with --overwrite.",
            ),
        };
        let place = self.files.place(holding.file, self.member.column.path());
        place.error(format!("has the value {number} in {region}, which {problem}"), remedy)
    }
}

impl Drop for MemberReader {
    fn drop(&mut self) {
        self.files.drop_readers();
    }
}

/// Lengthens strings of `size` bytes with zeros.
fn pad(strings: &[u8], size: usize, out: &mut [u8], new_size: usize) {
    out.fill(0);
    for (string, out) in strings.chunks_exact(size.max(1)).zip(out.chunks_exact_mut(new_size)) {
        out[..size].copy_from_slice(string);
    }
}
