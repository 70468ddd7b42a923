//! What a change asks for: boxes of a source, each with its place in an array of the store.

use std::ops::Range;

use crate::Result;
use crate::layout::{Cuts, Grid, Region};
use crate::model::block::{Scratch, Window};
use crate::model::geometry::boxes::hull;
use crate::model::{Array, Dataset};
use crate::source::{Access, ArrayReader, ChunkRequest, ReadPath, Source, Stamp};
use crate::store::Located;

/// A box of a stored array, and the index in the source at which its new values start.
#[derive(Clone, Debug)]
pub struct Placement {
    pub region: Region,
    pub origin: Vec<u64>,
}

/// New values for some boxes of one array. The boxes do not overlap, and need not be aligned with chunks.
#[derive(Clone, Debug)]
pub struct Patch {
    /// The array's number in the store, and its shape after the change.
    pub array: usize,
    pub shape: Vec<u64>,
    /// The number of the source's array that gives the values, in the store's encoding.
    pub from: usize,
    /// A box that holds all placements.
    pub region: Region,
    /// The axis of the steps, along which placements may lie far apart.
    pub axis: Option<usize>,
    /// Sorted by their first step. Each comes with the furthest end of those so far, for a binary search.
    placements: Vec<(Placement, u64)>,
}

/// The indices of `region` along `axis`. A box without that axis is a single step.
pub fn steps_of(region: &Region, axis: Option<usize>) -> Range<u64> {
    axis.map_or(0..1, |axis| region.start[axis]..region.start[axis] + region.shape[axis])
}

/// `region` with these `steps` along `axis`.
pub fn with_steps(region: &Region, axis: usize, steps: Range<u64>) -> Region {
    let mut region = region.clone();
    (region.start[axis], region.shape[axis]) = (steps.start, steps.end.saturating_sub(steps.start));
    region
}

impl Placement {
    /// Where an `index` of the region lies in the source.
    fn in_source(&self, index: &[u64]) -> Vec<u64> {
        let axes = index.iter().zip(&self.region.start).zip(&self.origin);
        axes.map(|((index, start), origin)| index - start + origin).collect()
    }

    /// The share that goes inside `region`, if any does.
    pub fn within(&self, region: &Region) -> Option<Self> {
        let region = self.region.intersect(region);
        (region.volume() > 0).then(|| Self { origin: self.in_source(&region.start), region })
    }
}

impl Patch {
    /// None without any placement.
    pub fn new(
        array: usize,
        shape: Vec<u64>,
        from: usize,
        axis: Option<usize>,
        mut placements: Vec<Placement>,
    ) -> Option<Self> {
        let region = hull(placements.iter().map(|it| it.region.clone()))?;
        placements.sort_by_key(|it| steps_of(&it.region, axis).start);
        Some(Self { array, shape, from, region, axis, placements: indexed(placements, axis) })
    }

    /// One `region`, whose values have the same array number and indices in the source as in the store.
    pub fn unmoved(array: usize, shape: Vec<u64>, region: Region) -> Self {
        let placement = Placement { origin: region.start.clone(), region: region.clone() };
        Self { array, shape, from: array, region, axis: None, placements: indexed([placement], None) }
    }

    /// The same values for the twin of the array in another level of a pyramid, and only inside `region`.
    pub(super) fn for_twin(&self, array: usize, region: Region) -> Self {
        let placements = indexed(self.placements_in(&region), self.axis);
        Self { array, shape: self.shape.clone(), region, placements, ..*self }
    }

    /// One `region` of an array in a coarser level, whose values are at the same indices of the array `from`.
    pub(super) fn for_level(&self, array: usize, shape: Vec<u64>, from: usize, region: Region) -> Self {
        let placement = Placement { origin: region.start.clone(), region: region.clone() };
        Self { array, shape, from, region, axis: self.axis, placements: indexed([placement], self.axis) }
    }

    /// The placements that overlap `region`, cut to it.
    pub fn placements_in(&self, region: &Region) -> impl Iterator<Item = Placement> + use<'_> {
        let (steps, region) = (steps_of(region, self.axis), region.clone());
        let first = self.placements.partition_point(|(_, reach)| *reach <= steps.start);
        let later = self.placements[first..].iter().map(|(placement, _)| placement);
        later
            .take_while(move |it| steps_of(&it.region, self.axis).start < steps.end)
            .filter_map(move |it| it.within(&region))
    }

    /// Whether every element of `region` gets a new value.
    pub fn covers(&self, region: &Region) -> bool {
        self.placements_in(region).map(|it| it.region.volume()).sum::<u64>() == region.volume()
    }

    /// Where the new value for `index` lies in the source. Empty if there is none.
    pub fn in_source(&self, index: &[u64]) -> Vec<u64> {
        let element = Region { start: index.to_vec(), shape: vec![1; index.len()] };
        self.placements_in(&element).next().map(|it| it.origin).unwrap_or_default()
    }

    /// Cuts `region` into boxes that hold all of `steps`, which are sorted by their start, and that share no cell of
    /// `grid`. Work on a few scattered days then does not pass over all the days between them.
    pub(super) fn stretches(
        &self,
        region: &Region,
        grid: &Grid,
        steps: impl Iterator<Item = Range<u64>>,
    ) -> Vec<Region> {
        let Some(axis) = self.axis else { return vec![region.clone()] };
        let (cuts, mut rows) = (&grid.0[axis], Vec::<Range<u64>>::new());
        for cells in steps.map(|it| cuts.cells(&it)).filter(|it| !it.is_empty()) {
            match rows.last_mut() {
                Some(last) if cells.start <= last.end => last.end = last.end.max(cells.end),
                _ => rows.push(cells),
            }
        }
        let stretch = |cells: Range<u64>| {
            with_steps(region, axis, cuts.start_of(cells.start)..cuts.start_of(cells.end)).intersect(region)
        };
        rows.into_iter().map(stretch).collect()
    }
}

fn indexed(sorted: impl IntoIterator<Item = Placement>, axis: Option<usize>) -> Vec<(Placement, u64)> {
    let mut reach = 0;
    let with_reach = |placement: Placement| {
        reach = steps_of(&placement.region, axis).end.max(reach);
        (placement, reach)
    };
    sorted.into_iter().map(with_reach).collect()
}

/// One box of a patch, which a plan handles as an array of its own.
pub(super) struct Job<'a> {
    pub source: &'a dyn Source,
    pub patch: &'a Patch,
    pub region: Region,
}

/// A source with an array for each job, in the indices of the store. A read leaves whatever lies between the
/// placements as it was.
pub(super) struct Placed<'a> {
    pub jobs: Vec<Job<'a>>,
    dataset: Dataset,
}

impl<'a> Placed<'a> {
    pub fn new(store: &Dataset, jobs: Vec<Job<'a>>) -> Self {
        let array = |Job { source, patch, .. }: &Job<'_>| {
            let mut array = Array { shape: patch.shape.clone(), ..store.arrays[patch.array].clone() };
            let incoming = source.dataset().arrays[patch.from].text_size;
            array.text_size.longest = array.text_size.longest.max(incoming.longest);
            array.text_size.total = array.text_size.total.saturating_add(incoming.total);
            array
        };
        let dataset = Dataset { arrays: jobs.iter().map(array).collect(), ..Dataset::default() };
        Self { jobs, dataset }
    }
}

impl Source for Placed<'_> {
    fn location(&self) -> String {
        self.jobs.first().map(|job| job.source.location()).unwrap_or_default()
    }

    fn files(&self) -> Vec<Stamp> {
        self.jobs.first().map(|job| job.source.files()).unwrap_or_default()
    }

    fn dataset(&self) -> &Dataset {
        &self.dataset
    }

    fn access(&self, array: usize, preferred: ReadPath) -> Access {
        let Job { source, patch, region } = &self.jobs[array];
        let mut access = source.access(patch.from, preferred);
        // The grid only steers the plan, so it may be off for placements that are moved otherwise than the first.
        if let Some(Placement { region, origin }) = patch.placements_in(region).next() {
            for ((cuts, origin), start) in access.grid.0.iter_mut().zip(origin).zip(region.start) {
                *cuts = delayed(&cuts.skip(origin), start);
            }
        }
        for (cuts, range) in access.grid.0.iter_mut().zip(region.ranges()) {
            if let Cuts::Listed(edges) = cuts
                && edges.last() < Some(&range.end)
            {
                *edges = edges.iter().copied().chain([range.end]).collect();
            }
        }
        access
    }

    fn open(&self, array: usize, preferred: ReadPath, cache_bytes: u64) -> Result<Box<dyn ArrayReader>> {
        let Job { source, patch, region } = &self.jobs[array];
        let inner = source.open(patch.from, preferred, cache_bytes)?;
        Ok(Box::new(Moved { inner, patch: patch.for_twin(patch.array, region.clone()) }))
    }
}

/// The same cuts, `by` indices later.
fn delayed(cuts: &Cuts, by: u64) -> Cuts {
    match cuts {
        Cuts::Regular { step, .. } => cuts.skip((step - by % step) % step),
        Cuts::Listed(edges) => Cuts::Listed(
            (by > 0).then_some(0).into_iter().chain(edges.iter().map(|edge| edge + by)).collect(),
        ),
    }
}

/// Reads each placement from its origin in the source.
struct Moved {
    inner: Box<dyn ArrayReader>,
    patch: Patch,
}

impl ArrayReader for Moved {
    fn locate(&self, chunk: &ChunkRequest) -> Result<Located> {
        let wanted = Region { start: chunk.cell.start.clone(), shape: chunk.inside.clone() };
        let Some(Placement { origin, .. }) = self.patch.placements_in(&wanted).find(|it| it.region == wanted)
        else {
            return Ok(Located::Blocked("a file ends inside a chunk".into()));
        };
        self.inner
            .locate(&ChunkRequest { cell: Region { start: origin, ..chunk.cell.clone() }, ..chunk.clone() })
    }

    fn prefetch(&self, block: &Region) {
        for Placement { region, origin } in self.patch.placements_in(block) {
            self.inner.prefetch(&Region { start: origin, shape: region.shape });
        }
    }

    fn read(&self, window: &mut Window<'_>, scratch: &mut Scratch) -> Result<()> {
        for Placement { region, origin } in self.patch.placements_in(window.region()) {
            self.inner.read(&mut window.part(&region).moved_to(&origin), scratch)?;
        }
        Ok(())
    }
}
