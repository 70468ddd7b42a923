//! Cuts the joined dimensions into cells, such that a file has either all of a cell or none of it.

use super::axis::Axis;
use super::survey::Survey;
use super::variable::Header;
use crate::layout::{Cuts, Grid, Region};
use crate::{Error, Result};

/// Labels that make more cells than these do not form a grid.
const MOST_CELLS: u64 = 1 << 24;

pub(super) struct Cover {
    /// Over the joined dimensions only.
    pub grid: Grid,
    /// The box of all cells.
    pub cells: Region,
    /// A cell's position in C order, and a file that has it. By cell, then by the rank of the file.
    pairs: Vec<(u64, u32)>,
}

impl Cover {
    /// Without `axes` there is one cell, which every file has. `ranks` orders the files.
    pub fn new(survey: &Survey, axes: &[&Axis], files: &[u32], ranks: &[u32]) -> Result<Self> {
        let edges = |axis: &&Axis| {
            let runs = files.iter().flat_map(|&file| axis.steps.runs.of(file)).map(|it| it.steps());
            let ranges = runs.chain(axis.steps.gaps.iter().cloned());
            let mut edges: Vec<_> =
                ranges.flat_map(|it| [it.start, it.end]).chain([0, axis.steps.length]).collect();
            edges.sort_unstable();
            edges.dedup();
            edges
        };
        let edges: Vec<_> = axes.iter().map(edges).collect();
        let cells = Region::whole(&edges.iter().map(|it| it.len() as u64 - 1).collect::<Vec<_>>());
        if axes.len() > 1 && cells.volume() > MOST_CELLS {
            let names: Vec<_> = axes.iter().map(|it| it.name()).collect();
            return Err(Error::Usage(format!(
                "--concat {}: the labels of the files make more than {MOST_CELLS} combinations, so they are no grid. Join along fewer dimensions.",
                names.join(",")
            )));
        }
        let grid = Grid(edges.into_iter().map(|it| Cuts::Listed(it.into())).collect());
        let mut pairs = Vec::new();
        for &file in files {
            let mut positions = vec![0];
            for ((axis, cuts), count) in axes.iter().zip(&grid.0).zip(&cells.shape) {
                let own = || axis.steps.runs.of(file).iter().flat_map(|run| cuts.cells(&run.steps()));
                positions = positions
                    .into_iter()
                    .flat_map(|outer: u64| own().map(move |it| outer * count + it))
                    .collect();
            }
            if pairs.len() + positions.len() > pairs.capacity().max(1 << 16) {
                survey
                    .require_memory((2 * (pairs.len() + positions.len()) * size_of::<(u64, u32)>()) as u64)?;
            }
            pairs.extend(positions.into_iter().map(|cell| (cell, file)));
        }
        pairs.sort_unstable_by_key(|&(cell, file)| (cell, ranks[file as usize]));
        Ok(Self { grid, cells, pairs })
    }

    /// The steps of the cell at a position.
    pub fn steps(&self, cell: u64) -> Region {
        self.grid.cell(&self.cells.index_at(cell))
    }

    /// Whether several files have one cell.
    pub fn has_shared_cell(&self) -> bool {
        self.pairs.windows(2).any(|it| it[0].0 == it[1].0)
    }

    /// Each cell that some file has, with those files.
    pub fn iter(&self) -> impl Iterator<Item = (u64, Vec<u32>)> + '_ {
        self.pairs
            .chunk_by(|a, b| a.0 == b.0)
            .map(|pairs| (pairs[0].0, pairs.iter().map(|it| it.1).collect()))
    }
}

/// The box of a file's array that holds the `steps` of one cell along `axes`.
pub(super) fn box_in_file(header: &Header, file: u32, axes: &[&Axis], steps: &Region) -> Region {
    let mut region = header.whole();
    for (axis, steps) in axes.iter().zip(steps.ranges()) {
        if let Some(own) = header.axis_of(axis.name()) {
            (region.start[own], region.shape[own]) =
                (axis.steps.runs.index_in(file, steps.start), steps.end - steps.start);
        }
    }
    region
}

/// The `steps` of one cell along `axes`, for messages.
pub(super) fn show_cell(survey: &Survey, axes: &[&Axis], steps: &Region) -> String {
    axes.iter()
        .zip(steps.ranges())
        .map(|(axis, steps)| axis.show(survey, &steps))
        .collect::<Vec<_>>()
        .join(", ")
}
