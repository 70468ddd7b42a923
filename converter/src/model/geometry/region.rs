//! Boxes of indices.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::volume;

/// A box of elements, or of cells in a grid. With no axes it holds one.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Region {
    pub start: Vec<u64>,
    pub shape: Vec<u64>,
}

impl Region {
    /// The box of `shape` at the origin.
    pub fn whole(shape: &[u64]) -> Self {
        Self { start: vec![0; shape.len()], shape: shape.to_vec() }
    }

    /// The box with these half-open ranges.
    pub fn from_ranges(ranges: impl IntoIterator<Item = std::ops::Range<u64>>) -> Self {
        let (start, shape) = ranges.into_iter().map(|it| (it.start, it.end.saturating_sub(it.start))).unzip();
        Self { start, shape }
    }

    /// The half-open range along each axis.
    pub fn ranges(&self) -> impl Iterator<Item = std::ops::Range<u64>> + '_ {
        self.start.iter().zip(&self.shape).map(|(&start, &length)| start..start.saturating_add(length))
    }

    /// The number of indices inside.
    pub fn volume(&self) -> u64 {
        volume(&self.shape)
    }

    /// The indices in both boxes, which may be none.
    #[must_use]
    pub fn intersect(&self, other: &Self) -> Self {
        Self::from_ranges(
            self.ranges().zip(other.ranges()).map(|(a, b)| a.start.max(b.start)..a.end.min(b.end)),
        )
    }

    /// The index at `position` in C order.
    pub fn index_at(&self, mut position: u64) -> Vec<u64> {
        let mut index = self.start.clone();
        for (coordinate, length) in index.iter_mut().zip(&self.shape).rev() {
            *coordinate += position % length;
            position /= length;
        }
        index
    }

    /// The position in C order of an `index` inside the box.
    pub fn position_of(&self, index: &[u64]) -> u64 {
        index
            .iter()
            .zip(&self.start)
            .zip(&self.shape)
            .fold(0, |sum, ((i, start), length)| sum * length + (i - start))
    }

    /// How many indices lie in the cells before `cell`, if any grid cuts the box and its cells are in C order.
    pub fn elements_before(&self, cell: &Self) -> u64 {
        let (mut before, mut slab) = (0, self.volume());
        for axis in 0..self.shape.len() {
            slab /= self.shape[axis];
            before += slab * (cell.start[axis] - self.start[axis]);
            slab *= cell.shape[axis];
        }
        before
    }

    /// Every index, in C order.
    pub fn indices(&self) -> impl Iterator<Item = Vec<u64>> + '_ {
        (0..self.volume()).map(|position| self.index_at(position))
    }
}

impl fmt::Display for Region {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let ranges: Vec<_> = self.ranges().map(|range| format!("{}:{}", range.start, range.end)).collect();
        write!(f, "[{}]", ranges.join(", "))
    }
}
