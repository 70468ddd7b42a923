//! Reads one level by halving the level before, a few of its chunks at a time.

use super::Method;
use super::kernels::{self, Halving, Kernel};
use crate::Result;
use crate::layout::{Cuts, Grid, Region, Written};
use crate::model::block::{Arrangement, Block, Scratch, Window, sized};
use crate::model::{Array, volume};
use crate::source::{Access, ArrayReader};

/// How many elements are computed at a time, unless one chunk of the level before gives more.
const PIECE_ELEMENTS: u64 = 1 << 16;
/// [`Access::cost`] of combining cells.
const COMBINE_COST: f64 = 1.0;

/// How one array follows from the same variable in the level before.
#[derive(Clone, Debug)]
pub struct Reduction {
    /// The array of that level.
    pub parent: usize,
    /// The one or two axes that are halved.
    pub axes: Vec<usize>,
    pub method: Method,
    /// Whether values are longitudes that may jump by a full turn.
    pub is_circular: bool,
}

impl Reduction {
    /// Cells that are each made of whole `chunks` of the parent.
    fn cells(&self, chunks: &Grid) -> Grid {
        let mut cells = chunks.clone();
        for &axis in &self.axes {
            let step = chunks.0[axis].longest();
            cells.0[axis] = Cuts::every(if step.is_multiple_of(2) { step / 2 } else { step });
        }
        if self.method == Method::Edges {
            cells.0[1] = Cuts::every(2);
        }
        cells
    }

    /// What reading takes, given what reading `parent` from the store does.
    pub fn access(&self, parent: &Array, stored: Access) -> Access {
        let grid = self.cells(&stored.grid);
        let piece = volume(&grid.largest_cell()).max(PIECE_ELEMENTS).min(volume(&parent.shape));
        let (inputs, size) = (1 << self.axes.len(), parent.data_type.size() as u64);
        let buffers =
            (piece + 1).saturating_mul(inputs * size + kernels::output_size(parent, self.method) as u64);
        Access {
            grid,
            cost: stored.cost * inputs as f64 + COMBINE_COST,
            scratch_bytes: stored.scratch_bytes.saturating_add(buffers),
            ..stored
        }
    }

    /// The written part of a level, given that of its parent. Cells of nothing but fill give fill, except in a sum
    /// or a coordinate.
    pub fn written(&self, mut parent: Written) -> Option<Written> {
        for Region { start, shape } in &mut parent.boxes {
            for &axis in &self.axes {
                let end = (start[axis] + shape[axis]).div_ceil(2);
                (start[axis], shape[axis]) = (start[axis] / 2, end - start[axis] / 2);
            }
        }
        matches!(self.method, Method::Mean | Method::Mode | Method::Nearest).then_some(parent)
    }

    /// A reader over that of the `stored` parent.
    pub fn reader(
        &self,
        parent: &Array,
        access: Access,
        stored: Box<dyn ArrayReader>,
    ) -> Box<dyn ArrayReader> {
        Box::new(LevelReader {
            stored,
            kernel: kernels::kernel(parent, self),
            cells: self.cells(&access.grid),
            parent: Region::whole(&parent.shape),
            parent_size: parent.data_type.size(),
            reduction: self.clone(),
        })
    }
}

struct LevelReader {
    stored: Box<dyn ArrayReader>,
    kernel: Kernel,
    cells: Grid,
    parent: Region,
    parent_size: usize,
    reduction: Reduction,
}

impl LevelReader {
    /// The box to compute, which holds `wanted`, and the box of the parent that it is computed from.
    fn regions(&self, mut wanted: Region) -> (Region, Region) {
        let Reduction { axes, method, .. } = &self.reduction;
        if *method == Method::Edges {
            (wanted.start[1], wanted.shape[1]) = (0, 2);
        }
        // The last cell of an odd axis continues the spacing of the two before it.
        let margin = u64::from(matches!(method, Method::Centres | Method::Edges));
        let ranges = wanted.ranges().enumerate().map(|(axis, range)| match axes.contains(&axis) {
            true => (2 * range.start).saturating_sub(margin)..2 * range.end,
            false => range,
        });
        let read = Region::from_ranges(ranges).intersect(&self.parent);
        (wanted, read)
    }
}

impl ArrayReader for LevelReader {
    fn read(&self, window: &mut Window<'_>, scratch: &mut Scratch) -> Result<()> {
        let (pieces, mut buffer) =
            (self.cells.batches(window.region(), PIECE_ELEMENTS), std::mem::take(&mut scratch.back));
        for position in 0..pieces.count() {
            let (to, from) = self.regions(pieces.region(position));
            let input = sized(&mut buffer, from.volume() as usize * self.parent_size);
            self.stored.read(&mut Block::new(from.clone(), self.parent_size, input).window(), scratch)?;
            let output = sized(&mut scratch.front, to.volume() as usize * window.element_size());
            (self.kernel)(&Halving { from: &from, to: &to, axes: &self.reduction.axes, input }, output);
            window.copy_from(output, &to, Arrangement::default());
        }
        scratch.back = buffer;
        Ok(())
    }
}
