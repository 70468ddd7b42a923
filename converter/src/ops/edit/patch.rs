//! What a change asks for: boxes of a source, each with its place in an array of the store.

use crate::Result;
use crate::layout::{Cuts, Region};
use crate::model::block::{Scratch, Window};
use crate::model::{Array, Dataset};
use crate::source::{Access, ArrayReader, ReadPath, Source, Stamp};

/// New values for a box of one array.
#[derive(Clone, Debug)]
pub struct Patch {
    /// The array's number in the store, and its shape once it is changed.
    pub array: usize,
    pub shape: Vec<u64>,
    /// Where the values go. It need not be aligned with anything.
    pub region: Region,
    /// The array that gives the values, in the store's encoding, and where they start in it.
    pub from: usize,
    pub origin: Vec<u64>,
}

/// A source with an array for each patch, in the coordinates of the store. Only the patches' regions can be read.
pub(super) struct Placed<'a> {
    /// Each with the source of its values.
    patches: Vec<(&'a dyn Source, &'a Patch)>,
    dataset: Dataset,
}

impl<'a> Placed<'a> {
    pub fn new(store: &Dataset, patches: Vec<(&'a dyn Source, &'a Patch)>) -> Self {
        let array = |(source, patch): &(&dyn Source, &Patch)| {
            let mut array = Array { shape: patch.shape.clone(), ..store.arrays[patch.array].clone() };
            let incoming = source.dataset().arrays[patch.from].text_size;
            array.text_size.longest = array.text_size.longest.max(incoming.longest);
            array.text_size.total = array.text_size.total.saturating_add(incoming.total);
            array
        };
        let dataset = Dataset { arrays: patches.iter().map(array).collect(), ..Dataset::default() };
        Self { patches, dataset }
    }
}

impl Source for Placed<'_> {
    fn location(&self) -> String {
        self.patches.first().map(|(source, _)| source.location()).unwrap_or_default()
    }

    fn files(&self) -> Vec<Stamp> {
        self.patches.first().map(|(source, _)| source.files()).unwrap_or_default()
    }

    fn dataset(&self) -> &Dataset {
        &self.dataset
    }

    fn access(&self, array: usize, preferred: ReadPath) -> Access {
        let (source, Patch { from, origin, region, .. }) = self.patches[array];
        let mut access = source.access(*from, preferred);
        for ((cuts, &origin), &start) in access.grid.0.iter_mut().zip(origin).zip(&region.start) {
            *cuts = delayed(&cuts.skip(origin), start);
        }
        access
    }

    fn open(&self, array: usize, preferred: ReadPath, cache_bytes: u64) -> Result<Box<dyn ArrayReader>> {
        let (source, patch) = self.patches[array];
        Ok(Box::new(Moved { inner: source.open(patch.from, preferred, cache_bytes)?, patch: patch.clone() }))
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

struct Moved {
    inner: Box<dyn ArrayReader>,
    patch: Patch,
}

impl ArrayReader for Moved {
    fn read(&self, window: &mut Window<'_>, scratch: &mut Scratch) -> Result<()> {
        let start = self.patch.in_source(&window.region().start);
        self.inner.read(&mut window.moved_to(&start), scratch)
    }
}

impl Patch {
    /// Where an `index` of the region lies in the source.
    pub fn in_source(&self, index: &[u64]) -> Vec<u64> {
        let axes = index.iter().zip(&self.region.start).zip(&self.origin);
        axes.map(|((index, start), origin)| index - start + origin).collect()
    }
}
