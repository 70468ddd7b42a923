//! One array of a series, and what the planner must know about reading it.

use serde::{Deserialize, Serialize};

use super::files::Files;
use super::placement::Placement;
use super::runs::Runs;
use super::variable::{FileArray, Header, Variable};
use crate::Result;
use crate::layout::{Cuts, Grid, Region, Written};
use crate::model::{Encoding, Recoder, volume};
use crate::source::{Access, ReadPath};

/// How many elements are converted at a time, unless a chunk has more.
pub(super) const BATCH_ELEMENTS: u64 = 64 << 10;
/// Beyond this many chunks along a joined axis, the planner is given several of a file's as one.
const MOST_CHUNKS: u64 = 1 << 20;
/// About what opening a file takes once it is indexed.
const OPEN_NANOSECONDS: f64 = 150e3;

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct JoinedArray {
    pub variable: Variable,
    pub placement: Placement,
    pub coding: Coding,
}

/// How the elements of the files become those of the series.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(super) struct Coding {
    pub target: Option<Encoding>,
    /// The element where no file has any. Its length is that of every element.
    pub blank: Vec<u8>,
    /// For strings of varying length: the one that means missing.
    pub text_mask: Option<Vec<u8>>,
    /// For the index variable of a ragged array: the runs of its instances, by which it is renumbered.
    pub renumbered: Option<usize>,
    /// Whether this was chosen to hold every value of the files. If not, it is a store's.
    pub is_checked: bool,
}

impl JoinedArray {
    /// The array that gives a cell.
    pub fn file_array(&self, cell: usize) -> Option<FileArray> {
        self.variable.file_arrays.get(*self.placement.cells.get(cell)? as usize).copied()
    }

    /// The array of each cell that has one.
    pub fn used(&self) -> impl Iterator<Item = FileArray> + '_ {
        (0..self.placement.cells.len()).filter_map(|cell| self.file_array(cell))
    }

    /// The box of each cell that a file gives, with that file.
    pub fn pieces(&self) -> Vec<(Region, usize)> {
        let piece = |(cell, region)| Some((region, self.file_array(cell)?.file as usize));
        self.placement.all_cells().filter_map(piece).collect()
    }

    pub fn recoder(&self, file_array: FileArray) -> Option<Recoder<'_>> {
        let recoder = Recoder::new(self.variable.encoding(file_array)?, self.coding.target.as_ref()?);
        Some(recoder).filter(|it| !it.is_identity())
    }

    /// Whether a file's elements must be converted, and cannot be read straight into the output.
    pub fn needs_buffer(&self, file_array: FileArray) -> bool {
        self.recoder(file_array).is_some()
            || self.variable.header(file_array).data_type.size() != self.coding.blank.len()
    }

    pub fn access(&self, files: &Files, path: ReadPath) -> Access {
        let mut access = self.variable.access(path).clone();
        let buffer = |header: &Header| {
            let chunk = header.grids[path as usize].largest_cell();
            let chunk: Vec<_> = chunk.iter().zip(&header.shape).map(|(a, b)| *a.min(b)).collect();
            volume(&chunk)
                .max(BATCH_ELEMENTS)
                .min(volume(&header.shape))
                .saturating_mul(header.data_type.size() as u64)
        };
        if let Some(bytes) =
            self.used().filter(|&it| self.needs_buffer(it)).map(|it| buffer(self.variable.header(it))).max()
        {
            access.scratch_bytes = access.scratch_bytes.saturating_add(bytes);
            access.cost += Access::COPY_COST;
        }
        let count = self.used().count().min(self.variable.file_arrays.len());
        if let Some(file_array) =
            self.used().find(|&it| self.variable.kept(it).is_none()).filter(|_| count > files.capacity)
        {
            let elements = volume(&self.variable.header(file_array).shape).max(1);
            access.cost += OPEN_NANOSECONDS / (elements as f64 * self.coding.blank.len().max(1) as f64);
        }
        access.index_bytes = access.index_bytes.saturating_mul(count.clamp(1, files.capacity) as u64);
        access
    }

    /// The cuts of a file's chunks along an axis of the array, unless the file lacks that axis.
    fn file_cuts<'a>(&self, header: &'a Header, path: ReadPath, axis: usize) -> Option<&'a Cuts> {
        let lacks = |axis: usize| {
            self.placement.axes.iter().any(|it| it.position == axis && header.axis_of(&it.name).is_none())
        };
        header.grids[path as usize].0.get((0..axis).filter(|&it| !lacks(it)).count()).filter(|_| !lacks(axis))
    }

    /// Along the joined axes, each file's own chunks. Along the others, the coarsest of any file, so that no chunk is
    /// decoded twice.
    pub fn grid(&self, runs: &[Runs], path: ReadPath) -> Grid {
        let (shape, mut last) = (&self.placement.shape, None);
        let mut grid = Grid::regular(&vec![1; shape.len()]);
        for header in self.used().map(|it| self.variable.header(it)) {
            if last.replace(header).is_some_and(|it| std::ptr::eq(it, header)) {
                continue;
            }
            for (axis, coarsest) in grid.0.iter_mut().enumerate() {
                match self.file_cuts(header, path, axis).filter(|it| it.longest() > coarsest.longest()) {
                    // The listed cuts of a padded file end too early.
                    Some(cuts @ Cuts::Listed(edges)) if edges.last() < Some(&shape[axis]) => {
                        *coarsest = Cuts::every(cuts.longest())
                    }
                    Some(cuts) => coarsest.clone_from(cuts),
                    None => {}
                }
            }
        }
        for (joined, axis) in self.placement.axes.iter().enumerate().filter(|(_, it)| shape[it.position] > 0)
        {
            let in_blanks = Cuts::every(grid.0[axis.position].longest());
            grid.0[axis.position] = self.joined_cuts(&runs[axis.runs], path, joined, &in_blanks);
        }
        grid
    }

    /// For each stretch between two cuts of one of the joined axes, the first array that has some of it.
    fn representatives(&self, joined: usize) -> Vec<Option<FileArray>> {
        let counts = self.placement.cell_box().shape;
        let (mut found, stride) = (vec![None; counts[joined] as usize], volume(&counts[joined + 1..]));
        for cell in 0..self.placement.cells.len() {
            let slot = &mut found[(cell as u64 / stride % counts[joined]) as usize];
            *slot = slot.or(self.file_array(cell));
        }
        found
    }

    fn joined_cuts(&self, runs: &Runs, path: ReadPath, joined: usize, in_blanks: &Cuts) -> Cuts {
        let (axis, outer) = (self.placement.axes[joined].position, &self.placement.grid.0[joined]);
        let (length, representatives, whole) =
            (self.placement.shape[axis], self.representatives(joined), Cuts::every(u64::MAX));
        // Each stretch's start in the series, its steps in the file, and the file's cuts.
        let stretches = || {
            representatives.iter().zip(0..).map(|(file_array, stretch)| {
                let (start, end) = (outer.start_of(stretch), outer.start_of(stretch + 1));
                let (first, cuts) = file_array.map_or((start, in_blanks), |it| {
                    (
                        runs.index_in(it.file, start),
                        self.file_cuts(self.variable.header(it), path, axis).unwrap_or(&whole),
                    )
                });
                (start, first..first + (end - start), cuts)
            })
        };
        let count: u64 =
            stretches().map(|(_, steps, cuts)| cuts.cells(&steps)).map(|it| it.end - it.start).sum();
        let mut edges = Vec::new();
        for (start, steps, cuts) in stretches() {
            let chunks = cuts.cells(&steps).step_by(count.div_ceil(MOST_CHUNKS).max(1) as usize);
            edges.extend(chunks.map(|chunk| start + cuts.start_of(chunk).saturating_sub(steps.start)));
        }
        edges.push(length);
        let step = edges[1];
        let is_even =
            edges.iter().zip(0_u64..).all(|(&edge, chunk)| edge == chunk.saturating_mul(step).min(length));
        if is_even { Cuts::every(step) } else { Cuts::Listed(edges.into()) }
    }

    /// The indices along an axis at which another file takes over.
    pub fn seams(&self, axis: usize) -> Vec<u64> {
        let Some(joined) = self.placement.axes.iter().position(|it| it.position == axis) else {
            return Vec::new();
        };
        let files: Vec<_> = self.representatives(joined).into_iter().map(|it| it.map(|it| it.file)).collect();
        let changes = (1..files.len()).filter(|&it| files[it - 1] != files[it]);
        changes.map(|it| self.placement.grid.0[joined].start_of(it as u64)).collect()
    }

    /// The boxes that files have written. Files are opened for that only if they store few of their chunks.
    pub fn written(&self, files: &Files, runs: &[Runs], path: ReadPath) -> Result<Option<Written>> {
        let (Self { variable, placement, coding }, whole) = (self, Region::whole(&self.placement.shape));
        if variable.array.data_type.is_variable() || whole.volume() == 0 {
            return Ok(None);
        }
        let chunks = variable
            .file_arrays
            .iter()
            .map(|&it| variable.header(it))
            .map(|it| it.grids[0].cells(&it.whole()).volume());
        let is_sparse = variable.array.storage.chunks.is_some()
            && coding.renumbered.is_none()
            && Written::is_worth_listing(variable.array.storage.objects, chunks.fold(0, u64::saturating_add));
        let located = |cell, region: &Region| {
            self.file_array(cell).map(|it| (it, placement.locate(runs, it.file, variable.header(it), region)))
        };
        let has_blanks = placement
            .all_cells()
            .any(|(cell, region)| located(cell, &region).is_none_or(|it| it.1.inside != region));
        let (mut fill, mut boxes) = (has_blanks.then(|| coding.blank.clone()), Vec::new());
        for (cell, region) in placement.all_cells().filter(|_| has_blanks || is_sparse) {
            let Some((file_array, found)) = located(cell, &region) else {
                boxes.extend(placement.computed(cell).map(|_| region));
                continue;
            };
            let own = match is_sparse && !self.needs_buffer(file_array) {
                true => {
                    files.with_source(file_array.file, |it| it.written(file_array.array as usize, path))?
                }
                false => None,
            };
            let part = found.in_file(variable.header(file_array));
            let own = own.filter(|it| {
                part.shape.len() + found.lacking.len() == whole.shape.len()
                    && *fill.get_or_insert_with(|| it.fill.clone()) == it.fill
            });
            let Some(own) = own else {
                boxes.push(found.inside);
                continue;
            };
            for mut region in own.moved(&part, &found.without_lacking(&found.inside.start)).boxes {
                for &axis in &found.lacking {
                    region.start.insert(axis, found.inside.start[axis]);
                    region.shape.insert(axis, found.inside.shape[axis]);
                }
                boxes.push(region);
            }
            if boxes.len() > MOST_CHUNKS as usize / 4 {
                return Ok(None);
            }
        }
        Ok(fill.and_then(|fill| Written::of_boxes(boxes, fill)))
    }
}
