//! A file with its labels as coordinates of one value.

use std::sync::Arc;

use super::elements::Elements;
use super::label::LabelVariable;
use crate::Result;
use crate::error::Place;
use crate::layout::{Grid, Written};
use crate::model::block::{Scratch, Window};
use crate::model::{Dataset, Finding, volume};
use crate::source::{Access, ArrayReader, ReadPath, Source, Stamp};

pub(super) struct Labelled {
    inner: Arc<dyn Source>,
    dataset: Dataset,
    /// The value of each label, by its number among the arrays. The file's other arrays keep their numbers.
    values: Vec<(usize, Elements)>,
}

impl Labelled {
    /// A label is a scalar, or the coordinate of the file's own dimension of that name, which must have one step.
    pub fn new(inner: Arc<dyn Source>, labels: Vec<LabelVariable>) -> Result<Self> {
        let (mut dataset, mut values) = (inner.dataset().clone(), Vec::new());
        for LabelVariable { mut array, value, origin } in labels {
            let (name, group) = (array.name().to_owned(), array.group().to_owned());
            let inside = dataset.arrays.iter().filter(|it| it.path.starts_with(&group));
            for (other, axis) in inside.filter_map(|it| Some((it, it.axis_of(&name)?))) {
                if other.shape[axis] != 1 {
                    return Err(Place::file(inner.location()).variable(&other.path).error(
                        format!("has {} steps along {name}, but a label stands for one", other.shape[axis]),
                        "Give --label the name of a new dimension, or leave it out.",
                    ));
                }
                (array.shape, array.dimensions) = (vec![1], vec![other.dimensions[axis].clone()]);
            }
            let index = dataset.arrays.iter().position(|it| it.path == array.path);
            let is_own = origin.as_ref() == Some(&array.path);
            if let Some(replaced) = index.map(|it| &dataset.arrays[it]).filter(|_| !is_own) {
                if volume(&replaced.shape) > 1 {
                    return Err(Place::file(inner.location()).variable(&array.path).error(
                        "has several values, which the label of that name would replace",
                        "Give --label another name, or the variable another with --rename.",
                    ));
                }
                dataset
                    .notes
                    .push(Finding::new(&array.path, "the files' own values are replaced by --label"));
            }
            values.push((index.unwrap_or(dataset.arrays.len()), value));
            match index {
                Some(index) => dataset.arrays[index] = array,
                None => dataset.arrays.push(array),
            }
        }
        Ok(Self { inner, dataset, values })
    }

    fn value(&self, array: usize) -> Option<&Elements> {
        self.values.iter().find(|(index, _)| *index == array).map(|(_, value)| value)
    }
}

impl Source for Labelled {
    fn location(&self) -> String {
        self.inner.location()
    }

    fn files(&self) -> Vec<Stamp> {
        self.inner.files()
    }

    fn require_unchanged(&self) -> Result<()> {
        self.inner.require_unchanged()
    }

    fn dataset(&self) -> &Dataset {
        &self.dataset
    }

    fn access(&self, array: usize, preferred: ReadPath) -> Access {
        if self.value(array).is_none() {
            return self.inner.access(array, preferred);
        }
        Access {
            path: preferred,
            reason: None,
            grid: Grid::regular(&self.dataset.arrays[array].shape),
            cost: Access::COPY_COST,
            scratch_bytes: 0,
            index_bytes: 0,
            cached_chunk_bytes: None,
        }
    }

    fn written(&self, array: usize, path: ReadPath) -> Result<Option<Written>> {
        if self.value(array).is_some() { Ok(None) } else { self.inner.written(array, path) }
    }

    fn open(&self, array: usize, preferred: ReadPath, cache_bytes: u64) -> Result<Box<dyn ArrayReader>> {
        match self.value(array) {
            Some(value) => Ok(Box::new(LabelReader(value.clone()))),
            None => self.inner.open(array, preferred, cache_bytes),
        }
    }
}

struct LabelReader(Elements);

impl ArrayReader for LabelReader {
    fn read(&self, window: &mut Window<'_>, _scratch: &mut Scratch) -> Result<()> {
        self.0.fill_with_first(window);
        Ok(())
    }
}
