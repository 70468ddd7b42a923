//! Grids: each axis cut into cells, evenly or not.

use std::ops::Range;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::Region;

/// Where one axis is cut.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Cuts {
    /// Cells of `step` indices, of which the first lacks `offset` (less than `step`).
    Regular { step: u64, offset: u64 },
    /// The start of every cell, rising strictly from 0, then the end of the last.
    Listed(#[serde(with = "shared_edges")] Arc<[u64]>),
}

impl Cuts {
    /// Cells of `step` indices from 0.
    pub fn every(step: u64) -> Self {
        Self::Regular { step: step.max(1), offset: 0 }
    }

    /// The cell that holds `index`.
    pub fn cell_of(&self, index: u64) -> u64 {
        match self {
            Self::Regular { step, offset } => (index + offset) / step,
            Self::Listed(edges) => edges.partition_point(|&edge| edge <= index).saturating_sub(1) as u64,
        }
    }

    /// The first index of `cell`.
    pub fn start_of(&self, cell: u64) -> u64 {
        match self {
            Self::Regular { step, offset } => cell.saturating_mul(*step).saturating_sub(*offset),
            Self::Listed(edges) => edges.get(cell as usize).or(edges.last()).copied().unwrap_or_default(),
        }
    }

    /// The cells that hold any of `indices`.
    pub fn cells(&self, indices: &Range<u64>) -> Range<u64> {
        if indices.is_empty() { 0..0 } else { self.cell_of(indices.start)..self.cell_of(indices.end - 1) + 1 }
    }

    /// The length of the longest cell.
    pub fn longest(&self) -> u64 {
        match self {
            Self::Regular { step, .. } => *step,
            Self::Listed(edges) => edges.windows(2).map(|pair| pair[1] - pair[0]).max().unwrap_or(1),
        }
    }

    /// Cells of `count` of these each.
    #[must_use]
    pub fn grouped(&self, count: u64) -> Self {
        match self {
            Self::Regular { step, offset } => {
                Self::Regular { step: step.saturating_mul(count), offset: *offset }
            }
            Self::Listed(edges) => {
                let (last, starts) = edges.split_last().unwrap_or((&0, &[]));
                Self::Listed(starts.iter().step_by(count as usize).chain([last]).copied().collect())
            }
        }
    }

    /// The same cuts, counted in units of `unit` indices, unless one of them splits a unit.
    fn in_units_of(&self, unit: u64) -> Option<Self> {
        let divided = |index: &u64| index.is_multiple_of(unit).then(|| index / unit);
        Some(match self {
            Self::Regular { step, offset } => {
                Self::Regular { step: divided(step)?, offset: divided(offset)? }
            }
            Self::Listed(edges) => Self::Listed(edges.iter().map(divided).collect::<Option<_>>()?),
        })
    }

    /// The cuts of both, on an axis of `length`.
    #[must_use]
    pub fn merged(&self, other: &Self, length: u64) -> Self {
        match (self, other) {
            (Self::Regular { step, offset: 0 }, Self::Regular { step: larger, offset: 0 })
                if larger.is_multiple_of(*step) || *larger >= length =>
            {
                self.clone()
            }
            _ => {
                let starts = |cuts: &'_ Self| {
                    cuts.cells(&(0..length)).map(|cell| cuts.start_of(cell)).collect::<Vec<_>>()
                };
                let mut edges = [starts(self), starts(other), vec![length]].concat();
                edges.sort_unstable();
                edges.dedup();
                Self::Listed(edges.into())
            }
        }
    }

    /// The same cuts, with the first `skipped` indices removed.
    #[must_use]
    pub fn skip(&self, skipped: u64) -> Self {
        match self {
            Self::Regular { step, offset } => {
                Self::Regular { step: *step, offset: (offset + skipped) % step }
            }
            Self::Listed(edges) => {
                let later = edges.iter().filter(|&&edge| edge > skipped).map(|edge| edge - skipped);
                Self::Listed(std::iter::once(0).chain(later).collect())
            }
        }
    }
}

mod shared_edges {
    use super::{Arc, Deserialize, Serialize};

    pub fn serialize<S: serde::Serializer>(edges: &Arc<[u64]>, serializer: S) -> Result<S::Ok, S::Error> {
        edges[..].serialize(serializer)
    }

    pub fn deserialize<'de, D: serde::Deserializer<'de>>(deserializer: D) -> Result<Arc<[u64]>, D::Error> {
        Vec::deserialize(deserializer).map(Arc::from)
    }
}

/// The cuts of every axis.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Grid(pub Vec<Cuts>);

impl Grid {
    /// Cells of one shape, from the origin.
    pub fn regular(cell: &[u64]) -> Self {
        Self(cell.iter().map(|&step| Cuts::every(step)).collect())
    }

    /// The cells that hold any element of `region`.
    pub fn cells(&self, region: &Region) -> Region {
        Region::from_ranges(self.0.iter().zip(region.ranges()).map(|(cuts, range)| cuts.cells(&range)))
    }

    /// The elements of one cell, also those past the array's edge.
    pub fn cell(&self, index: &[u64]) -> Region {
        Region::from_ranges(self.0.iter().zip(index).map(|(cuts, &i)| cuts.start_of(i)..cuts.start_of(i + 1)))
    }

    /// The share of `region` in the cell at `position`, in C order, among those that hold any of it.
    pub fn cell_at(&self, region: &Region, position: u64) -> Region {
        self.cell(&self.cells(region).index_at(position)).intersect(region)
    }

    /// The reverse of [`Self::cell_at`], for any `part` of that cell.
    pub fn position_in(&self, region: &Region, part: &Region) -> u64 {
        self.cells(region).position_of(&self.cells(part).start)
    }

    /// The elements of a box of cells.
    pub fn span(&self, cells: &Region) -> Region {
        let spans = self.0.iter().zip(cells.ranges());
        Region::from_ranges(spans.map(|(cuts, range)| cuts.start_of(range.start)..cuts.start_of(range.end)))
    }

    /// How many elements [`Self::span`] has.
    pub fn span_volume(&self, cells: &Region) -> u64 {
        let length =
            |(cuts, range): (&Cuts, Range<u64>)| cuts.start_of(range.end) - cuts.start_of(range.start);
        self.0.iter().zip(cells.ranges()).map(length).fold(1, u64::saturating_mul)
    }

    /// The same grid, counted in boxes of the shape `unit`, unless it splits one.
    pub fn in_units_of(&self, unit: &[u64]) -> Option<Self> {
        self.0.iter().zip(unit).map(|(cuts, &unit)| cuts.in_units_of(unit)).collect::<Option<_>>().map(Self)
    }

    /// The shape that holds any one cell.
    pub fn largest_cell(&self) -> Vec<u64> {
        self.0.iter().map(Cuts::longest).collect()
    }

    /// `region` cut along the grid, in C order.
    pub fn split<'a>(&'a self, region: &'a Region) -> impl Iterator<Item = Region> + 'a {
        let cells = self.cells(region);
        (0..cells.volume()).map(move |position| self.cell(&cells.index_at(position)).intersect(region))
    }

    /// `region` cut into boxes of whole cells, of up to `elements` each where cells are smaller than that.
    pub fn batches(&self, region: &Region, elements: u64) -> Batches {
        let cells = self.cells(region);
        let cell = self.largest_cell();
        let mut room = (elements / super::volume(&cell).max(1)).max(1);
        let mut batch = vec![1; cell.len()];
        for (count, available) in batch.iter_mut().zip(&cells.shape).rev() {
            *count = room.min(*available).max(1);
            room = if *count == *available { room / *count } else { 1 };
        }
        let batches = Region::whole(&super::div_ceil(&cells.shape, &batch));
        Batches { grid: self.clone(), region: region.clone(), cells, batch, batches }
    }
}

/// Disjoint boxes of whole cells that together cover a region. Taken in order, they visit the cells in C order.
pub struct Batches {
    grid: Grid,
    region: Region,
    cells: Region,
    batch: Vec<u64>,
    batches: Region,
}

impl Batches {
    /// As many boxes, but of nearly one size. A shard takes them in order, so a small one would wait for a large one.
    #[must_use]
    pub fn evened(self) -> Self {
        let along = self.cells.shape.iter().zip(&self.batches.shape);
        Self { batch: along.map(|(cells, &boxes)| cells.div_ceil(boxes.max(1))).collect(), ..self }
    }

    /// How many boxes there are.
    pub fn count(&self) -> u64 {
        self.batches.volume()
    }

    /// The cells of one box.
    pub fn cells(&self, position: u64) -> Region {
        let index = self.batches.index_at(position);
        let start =
            (0..index.len()).map(|axis| self.cells.start[axis] + index[axis] * self.batch[axis]).collect();
        Region { start, shape: self.batch.clone() }.intersect(&self.cells)
    }

    /// The elements of one box.
    pub fn region(&self, position: u64) -> Region {
        self.grid.span(&self.cells(position)).intersect(&self.region)
    }
}

#[cfg(test)]
mod tests {
    use rand::prelude::*;

    use super::*;

    #[test]
    fn evened_batches_leave_no_small_remainder() {
        let batches = Grid::regular(&[1]).batches(&Region::whole(&[36]), 32).evened();
        assert_eq!([0, 1].map(|it| batches.cells(it).volume()), [18, 18]);
    }

    #[test]
    fn batches_cover_a_region_once_and_keep_cells_in_order() {
        let mut random = SmallRng::seed_from_u64(1);
        for _ in 0..300 {
            let rank = random.random_range(0..4);
            let mut cuts = || match random.random() {
                true => Cuts::every(random.random_range(1..6)).skip(random.random_range(0..9)),
                false => Cuts::Listed([0, 1, 4, 6, 13, 30].into()).skip(random.random_range(0..9)),
            };
            let grid = Grid((0..rank).map(|_| cuts()).collect());
            let region =
                Region::from_ranges((0..rank).map(|_| random.random_range(0..5)..random.random_range(5..14)));
            let elements = random.random_range(1..400);
            for batches in [grid.batches(&region, elements), grid.batches(&region, elements).evened()] {
                let all = || 0..batches.count();
                let cells: Vec<_> =
                    all().flat_map(|it| batches.cells(it).indices().collect::<Vec<_>>()).collect();
                assert_eq!(cells, grid.cells(&region).indices().collect::<Vec<_>>());
                let mut covered: Vec<_> =
                    all().flat_map(|it| batches.region(it).indices().collect::<Vec<_>>()).collect();
                covered.sort();
                assert_eq!(covered, region.indices().collect::<Vec<_>>());
            }
        }
    }
}
