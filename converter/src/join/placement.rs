//! Which file, and which box of it, holds each part of one array of a series.

use serde::{Deserialize, Serialize};

use super::runs::Runs;
use super::variable::Header;
use crate::layout::{Grid, Region};

/// In [`Placement::cells`].
pub(super) const NO_FILE: u32 = u32::MAX;

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Placement {
    pub shape: Vec<u64>,
    /// The joined ones among the array's axes.
    pub axes: Vec<PlacedAxis>,
    /// Cuts those into cells, each of which comes from one file. Without any, the array is one cell.
    pub grid: Grid,
    /// For each cell in C order, a position among the variable's arrays, or [`NO_FILE`].
    pub cells: Vec<u32>,
    /// The elements of cells that no file has and that are not missing either, by rising cell.
    pub computed: Vec<(usize, Vec<u8>)>,
}

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct PlacedAxis {
    pub name: String,
    /// Among the array's axes.
    pub position: usize,
    /// Among the runs of the series.
    pub runs: usize,
}

/// Where a box of one cell lies in its file.
pub(super) struct FileBox {
    /// The share of the box that the file has. That is all of it, unless the file is padded.
    pub inside: Region,
    /// Its first index in the file, with a zero for each of the `lacking` axes.
    pub start: Vec<u64>,
    /// The array's axes that the file's lacks, rising. The file's values repeat along them.
    pub lacking: Vec<usize>,
}

impl FileBox {
    /// `indices`, which has one for each axis of the series' array, without those that the file's lacks.
    pub fn without_lacking(&self, indices: &[u64]) -> Vec<u64> {
        let kept = indices.iter().enumerate().filter(|(axis, _)| !self.lacking.contains(axis));
        kept.map(|(_, index)| *index).collect()
    }

    /// The box in the file's array, which has this `header`.
    pub fn in_file(&self, header: &Header) -> Region {
        let region = Region {
            start: self.without_lacking(&self.start),
            shape: self.without_lacking(&self.inside.shape),
        };
        if region.shape.len() == header.shape.len() { region } else { header.whole() }
    }
}

impl Placement {
    /// The share of `region` that lies along the joined axes.
    fn joined_part(&self, region: &Region) -> Region {
        Region::from_ranges(
            self.axes
                .iter()
                .map(|it| region.start[it.position]..region.start[it.position] + region.shape[it.position]),
        )
    }

    /// The box of all cells.
    pub fn cell_box(&self) -> Region {
        self.grid.cells(&self.joined_part(&Region::whole(&self.shape)))
    }

    /// The position and the whole box of each cell that has any of `region`.
    pub fn cells_in(&self, region: &Region) -> impl Iterator<Item = (usize, Region)> + use<'_> {
        let (all, touched) = (self.cell_box(), self.grid.cells(&self.joined_part(region)));
        (0..touched.volume()).map(move |position| {
            let (index, mut whole) = (touched.index_at(position), Region::whole(&self.shape));
            for (axis, steps) in self.axes.iter().zip(self.grid.cell(&index).ranges()) {
                (whole.start[axis.position], whole.shape[axis.position]) =
                    (steps.start, steps.end - steps.start);
            }
            (all.position_of(&index) as usize, whole)
        })
    }

    /// [`Self::cells_in`] the whole array.
    pub fn all_cells(&self) -> impl Iterator<Item = (usize, Region)> + use<'_> {
        self.cells_in(&Region::whole(&self.shape))
    }

    pub fn computed(&self, cell: usize) -> Option<&[u8]> {
        self.computed.binary_search_by_key(&cell, |it| it.0).ok().map(|it| &self.computed[it].1[..])
    }

    /// Finds `region`, which lies in one cell, in the array of that cell's `file`.
    pub fn locate(&self, runs: &[Runs], file: u32, header: &Header, region: &Region) -> FileBox {
        let (mut inside, mut start, mut lacking) = (region.clone(), region.start.clone(), Vec::new());
        let mut lengths = header.shape.iter();
        for (axis, start) in start.iter_mut().enumerate() {
            match self.axes.iter().find(|it| it.position == axis) {
                Some(joined) if header.axis_of(&joined.name).is_none() => {
                    lacking.push(axis);
                    *start = 0;
                }
                Some(joined) => {
                    lengths.next();
                    *start = runs[joined.runs].index_in(file, region.start[axis]);
                }
                None => {
                    let room = lengths.next().map_or(0, |length| length.saturating_sub(region.start[axis]));
                    inside.shape[axis] = inside.shape[axis].min(room);
                }
            }
        }
        FileBox { inside, start, lacking }
    }
}
