//! A source as the store will hold it: selected, and with safe names.

use std::sync::Arc;

use crate::Result;
use crate::model::Joining;
use crate::model::block::{Scratch, Window};
use crate::model::{Array, Dataset, Origin, Selection};
use crate::source::{Access, ArrayReader, ChunkRequest, ReadPath, Source, Stamp};

/// The selected part of another source, under names that a store can hold.
pub struct View {
    inner: Arc<dyn Source>,
    dataset: Dataset,
    origins: Vec<Origin>,
}

impl View {
    /// Fails if `selection` names what `inner` lacks.
    pub fn new(inner: Arc<dyn Source>, selection: &Selection) -> Result<Self> {
        let (mut dataset, origins) =
            selection.apply(inner.dataset()).map_err(|it| it.about(&inner.location()))?;
        dataset.make_names_safe();
        for (array, origin) in dataset.arrays.iter_mut().zip(&origins) {
            array.storage.rectilinear = array.storage.rectilinear.take().map(|it| it.skip(&origin.offset));
        }
        Ok(Self { inner, dataset, origins })
    }

    /// Lets `change` give each array other attributes, or other names for its dimensions.
    pub(crate) fn describe_anew(&mut self, change: impl FnMut(&mut Array)) {
        self.dataset.arrays.iter_mut().for_each(change);
    }
}

impl Source for View {
    fn location(&self) -> String {
        self.inner.location()
    }

    fn files(&self) -> Vec<Stamp> {
        self.inner.files()
    }

    fn settings(&self) -> String {
        self.inner.settings()
    }

    fn joining(&self) -> Option<&Joining> {
        self.inner.joining()
    }

    fn seams(&self, array: usize, axis: usize) -> Vec<u64> {
        let Origin { array, offset } = &self.origins[array];
        self.inner.seams(*array, axis).into_iter().filter_map(|it| it.checked_sub(offset[axis])).collect()
    }

    fn dataset(&self) -> &Dataset {
        &self.dataset
    }

    fn count_objects(&self) -> Result<Option<Vec<(u64, u64)>>> {
        Ok(self.inner.count_objects()?.map(|all| self.origins.iter().map(|it| all[it.array]).collect()))
    }

    fn access(&self, array: usize, preferred: ReadPath) -> Access {
        let origin = &self.origins[array];
        let mut access = self.inner.access(origin.array, preferred);
        for (cuts, &offset) in access.grid.0.iter_mut().zip(&origin.offset) {
            *cuts = cuts.skip(offset);
        }
        access
    }

    fn open(&self, array: usize, preferred: ReadPath, cache_bytes: u64) -> Result<Box<dyn ArrayReader>> {
        let Origin { array, offset } = self.origins[array].clone();
        Ok(Box::new(Shifted { inner: self.inner.open(array, preferred, cache_bytes)?, offset }))
    }
}

struct Shifted {
    inner: Box<dyn ArrayReader>,
    offset: Vec<u64>,
}

impl ArrayReader for Shifted {
    fn read(&self, window: &mut Window<'_>, scratch: &mut Scratch) -> Result<()> {
        let start: Vec<_> = window.region().start.iter().zip(&self.offset).map(|(a, b)| a + b).collect();
        self.inner.read(&mut window.moved_to(&start), scratch)
    }

    fn copy(&self, chunk: &ChunkRequest, out: &mut [u8]) -> Result<Option<usize>> {
        let mut chunk = chunk.clone();
        chunk.cell.start.iter_mut().zip(&self.offset).for_each(|(start, offset)| *start += offset);
        self.inner.copy(&chunk, out)
    }
}
