//! Reads an array whose axes show only some of the inner array's indices, or show them in another order.

use std::ops::Range;
use std::sync::Arc;

use super::Indices;
use super::computed::{BATCH_ELEMENTS, batch_elements};
use crate::Result;
use crate::layout::{Cuts, Grid, Region};
use crate::model::block::{Arrangement, Block, Scratch, Window, sized};
use crate::source::{Access, ArrayReader, ChunkRequest};
use crate::store::Located;

/// What reading `axes` takes, given what reading the inner array of `shape` and element `size` does.
pub(super) fn access(mut inner: Access, axes: &[Option<Arc<Indices>>], shape: &[u64], size: usize) -> Access {
    if axes.iter().flatten().any(|it| it.as_range().is_none()) {
        let buffer = batch_elements(&inner.grid, shape).saturating_mul(size as u64);
        inner.scratch_bytes = inner.scratch_bytes.saturating_add(buffer);
        inner.cost += Access::COPY_COST;
    }
    inner.grid = shown_grid(&inner.grid, axes);
    inner
}

fn shown_grid(inner: &Grid, axes: &[Option<Arc<Indices>>]) -> Grid {
    let cuts = |(axis, cuts): (usize, &Cuts)| match axes.get(axis) {
        Some(Some(indices)) => indices.cuts(cuts),
        _ => cuts.clone(),
    };
    Grid(inner.0.iter().enumerate().map(cuts).collect())
}

/// For each of the inner `boxes`, the least box that holds all that `axes` show of it.
pub(super) fn shown_boxes(mut boxes: Vec<Region>, axes: &[Option<Arc<Indices>>]) -> Vec<Region> {
    for (axis, indices) in axes.iter().enumerate() {
        let Some(positions) = indices.as_ref().map(|it| it.positions()) else { continue };
        for Region { start, shape } in &mut boxes {
            let runs = positions.within(start[axis]..start[axis] + shape[axis]);
            let shown = runs.map(|(position, run)| position..position + (run.end - run.start));
            let hull = shown.reduce(|a, b| a.start.min(b.start)..a.end.max(b.end)).unwrap_or_default();
            (start[axis], shape[axis]) = (hull.start, hull.end - hull.start);
        }
    }
    boxes.retain(|it| it.volume() > 0);
    boxes
}

pub(super) struct GatheringReader {
    inner: Box<dyn ArrayReader>,
    axes: Vec<Option<Arc<Indices>>>,
    inner_grid: Grid,
    grid: Grid,
    /// Strings of varying length cannot pass through a buffer, as they live in the heap of their block.
    is_text: bool,
}

/// A run of inner indices along one axis, and the position of its first.
type Run = (u64, Range<u64>);

/// The least range of inner indices that holds a group of runs.
fn hull(group: &[Run]) -> Range<u64> {
    group.iter().fold(group[0].1.clone(), |hull, (_, run)| hull.start.min(run.start)..hull.end.max(run.end))
}

impl GatheringReader {
    pub fn new(
        inner: Box<dyn ArrayReader>,
        axes: Vec<Option<Arc<Indices>>>,
        inner_grid: Grid,
        is_text: bool,
    ) -> Self {
        Self { inner, grid: shown_grid(&inner_grid, &axes), axes, inner_grid, is_text }
    }

    fn runs(&self, axis: usize, positions: Range<u64>) -> Vec<Run> {
        match &self.axes[axis] {
            Some(indices) => indices.runs_at(positions).collect(),
            None => vec![(positions.start, positions)],
        }
    }

    /// The runs at `positions`, in groups. A group is one run, or several that lie in one inner cell, which is then
    /// decoded once for all of them.
    fn groups(&self, axis: usize, positions: Range<u64>) -> Vec<Vec<Run>> {
        let (cuts, mut groups, mut start) = (&self.grid.0[axis], Vec::new(), positions.start);
        while start < positions.end {
            let first = self.axes[axis].as_ref().and_then(|it| it.runs_at(start..positions.end).next());
            let run_end = first.map_or(positions.end, |(_, run)| start + (run.end - run.start));
            let cell = cuts.cell_of(run_end);
            let end = match cuts.start_of(cell) {
                _ if run_end == positions.end || self.is_text => run_end,
                cell_start if cell_start > start => cell_start,
                _ => cuts.start_of(cell + 1).min(positions.end),
            };
            groups.push(self.runs(axis, start..end));
            start = end;
        }
        groups
    }

    /// Fills the box that has one group along each axis.
    fn read_box(
        &self,
        groups: &[&[Run]],
        window: &mut Window<'_>,
        scratch: &mut Scratch,
        buffer: &mut Vec<u8>,
    ) -> Result<()> {
        let choices = Region::whole(&groups.iter().map(|it| it.len() as u64).collect::<Vec<_>>());
        let place = |choice: &[u64]| {
            let runs = || groups.iter().zip(choice).map(|(group, &run)| &group[run as usize]);
            let inner = Region::from_ranges(runs().map(|it| it.1.clone()));
            (Region { start: runs().map(|it| it.0).collect(), shape: inner.shape }, inner.start)
        };
        if choices.volume() == 1 {
            let (shown, start) = place(&choices.start);
            return self.inner.read(&mut window.part(&shown).moved_to(&start), scratch);
        }
        let batches =
            self.inner_grid.batches(&Region::from_ranges(groups.iter().map(|it| hull(it))), BATCH_ELEMENTS);
        let size = window.element_size();
        for batch in (0..batches.count()).map(|it| batches.region(it)) {
            let bytes = sized(buffer, batch.volume() as usize * size);
            self.inner.read(&mut Block::new(batch.clone(), size, bytes).window(), scratch)?;
            for (shown, start) in choices.indices().map(|it| place(&it)) {
                window.part(&shown).moved_to(&start).copy_from(bytes, &batch, Arrangement::default());
            }
        }
        Ok(())
    }
}

impl ArrayReader for GatheringReader {
    fn prefetch(&self, region: &Region) {
        let hulls =
            |(axis, positions)| self.groups(axis, positions).iter().map(|it| hull(it)).collect::<Vec<_>>();
        let hulls: Vec<_> = region.ranges().enumerate().map(hulls).collect();
        let boxes = Region::whole(&hulls.iter().map(|it| it.len() as u64).collect::<Vec<_>>());
        for index in boxes.indices() {
            self.inner.prefetch(&Region::from_ranges(
                hulls.iter().zip(index).map(|(all, it)| all[it as usize].clone()),
            ));
        }
    }

    fn read(&self, window: &mut Window<'_>, scratch: &mut Scratch) -> Result<()> {
        let groups: Vec<_> =
            window.region().ranges().enumerate().map(|(axis, it)| self.groups(axis, it)).collect();
        let (boxes, mut buffer) =
            (Region::whole(&groups.iter().map(|it| it.len() as u64).collect::<Vec<_>>()), Vec::new());
        for index in boxes.indices() {
            let chosen: Vec<_> = groups.iter().zip(index).map(|(all, it)| &all[it as usize][..]).collect();
            self.read_box(&chosen, window, scratch, &mut buffer)?;
        }
        Ok(())
    }

    fn copy(&self, chunk: &ChunkRequest, out: &mut [u8]) -> Result<Option<usize>> {
        self.inner_chunk(chunk).map_or(Ok(None), |chunk| self.inner.copy(&chunk, out))
    }

    fn locate(&self, chunk: &ChunkRequest) -> Result<Located> {
        let is_cut = || Ok(Located::Blocked("the selection cuts or reorders its chunks".into()));
        self.inner_chunk(chunk).map_or_else(is_cut, |chunk| self.inner.locate(&chunk))
    }
}

impl GatheringReader {
    /// The same chunk in the inner array, if its indices lie together there.
    fn inner_chunk(&self, chunk: &ChunkRequest) -> Option<ChunkRequest> {
        let mut chunk = chunk.clone();
        for (axis, (start, length)) in chunk.cell.start.iter_mut().zip(&chunk.inside).enumerate() {
            let [(_, run)] = &self.runs(axis, *start..*start + length)[..] else { return None };
            *start = run.start;
        }
        Some(chunk)
    }
}

#[cfg(test)]
mod tests {
    use rand::prelude::*;

    use super::*;

    /// Each element is its own position in an array of this shape.
    struct Counting(Region);

    impl ArrayReader for Counting {
        fn read(&self, window: &mut Window<'_>, _: &mut Scratch) -> Result<()> {
            let region = window.region().clone();
            let bytes: Vec<_> =
                region.indices().flat_map(|it| self.0.position_of(&it).to_le_bytes()).collect();
            window.copy_from(&bytes, &region, Arrangement::default());
            Ok(())
        }
    }

    #[test]
    fn any_box_of_any_choice_of_indices_is_read_from_its_place() {
        let mut random = SmallRng::seed_from_u64(5);
        for _ in 0..500 {
            let whole = Region::whole(&vec![9; random.random_range(1..4)]);
            let (mut lists, mut cell, mut ranges) = (Vec::new(), Vec::new(), Vec::new());
            for _ in &whole.shape {
                let mut list: Vec<u64> = (0..9).filter(|it| *it == 4 || random.random_bool(0.8)).collect();
                let (turn, start) =
                    (random.random_range(0..2) * list.len() / 2, random.random_range(0..list.len()));
                list.rotate_left(turn);
                ranges.push(start as u64..random.random_range(start..list.len()) as u64 + 1);
                cell.push(random.random_range(1..11));
                lists.push(list);
            }
            let axes = lists.iter().map(|list| Some(Arc::new(list.iter().map(|&it| it..it + 1).collect())));
            let reader = GatheringReader::new(
                Box::new(Counting(whole.clone())),
                axes.collect(),
                Grid::regular(&cell),
                random.random(),
            );
            let region = Region::from_ranges(ranges);
            let mut bytes = vec![255; region.volume() as usize * 8];
            reader
                .read(&mut Block::new(region.clone(), 8, &mut bytes).window(), &mut Scratch::default())
                .unwrap();
            let inner = |shown: Vec<u64>| {
                lists.iter().zip(shown).map(|(list, it)| list[it as usize]).collect::<Vec<_>>()
            };
            let wanted: Vec<_> =
                region.indices().flat_map(|it| whole.position_of(&inner(it)).to_le_bytes()).collect();
            assert_eq!(bytes, wanted);
        }
    }
}
