//! The parts of a sparse array that its source has written.

use super::boxes::coalesce;
use super::{Grid, Region};

/// More boxes than these take more memory than skipping is worth.
const MOST_BOXES: usize = 1 << 17;

/// Every element outside `boxes` reads as `fill`. The boxes may overlap, and may hold more than was written.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Written {
    pub boxes: Vec<Region>,
    /// One element, as readers hand it over.
    pub fill: Vec<u8>,
}

impl Written {
    /// Whether an array that stores so many of `all` its chunks is sparse enough to list them.
    pub fn is_worth_listing(stored: u64, all: u64) -> bool {
        stored <= all / 2
    }

    /// From the indices in `grid` of the stored chunks of an array of `shape`. None if they are too scattered.
    pub fn of_chunks(
        grid: &Grid,
        shape: &[u64],
        chunks: impl IntoIterator<Item = Vec<u64>>,
        fill: Vec<u8>,
    ) -> Option<Self> {
        let whole = Region::whole(shape);
        Self::of_boxes(chunks.into_iter().map(|index| grid.cell(&index).intersect(&whole)), fill)
    }

    /// From boxes in any order. None if they are too scattered.
    pub fn of_boxes(all: impl IntoIterator<Item = Region>, fill: Vec<u8>) -> Option<Self> {
        let mut boxes = Vec::new();
        for region in all.into_iter().filter(|it| it.volume() > 0) {
            boxes.push(region);
            if boxes.len() == 2 * MOST_BOXES {
                coalesce(&mut boxes);
                (boxes.len() <= MOST_BOXES).then_some(())?;
            }
        }
        coalesce(&mut boxes);
        boxes.shrink_to_fit();
        Some(Self { boxes, fill })
    }

    /// The share of `part`, with its first element moved to the index `to`.
    #[must_use]
    pub fn moved(self, part: &Region, to: &[u64]) -> Self {
        let inside = self.boxes.iter().map(|it| it.intersect(part)).filter(|it| it.volume() > 0);
        let moved = |mut region: Region| {
            for ((start, from), to) in region.start.iter_mut().zip(&part.start).zip(to) {
                *start = *start - from + to;
            }
            region
        };
        Self { boxes: inside.map(moved).collect(), fill: self.fill }
    }

    /// At least the number of written elements.
    pub fn volume(&self) -> u64 {
        self.boxes.iter().map(Region::volume).fold(0, u64::saturating_add)
    }

    /// The cells of `grid` that hold a written element of `region`, by their position in C order among its cells.
    pub fn cells(&self, grid: &Grid, region: &Region) -> Vec<u64> {
        let (all, mut positions) = (grid.cells(region), Vec::new());
        for cells in self.boxes.iter().map(|it| grid.cells(&it.intersect(region))) {
            positions.extend(cells.indices().map(|index| all.position_of(&index)));
        }
        positions.sort_unstable();
        positions.dedup();
        positions
    }
}
