//! Another source under another description: some of its arrays, some of their indices, or values computed from theirs.

mod computed;
mod coverage;
mod dimensions;
mod gather;
mod georeference;
mod indices;
mod links;

use std::collections::HashMap;
use std::sync::Arc;

pub(super) use computed::{Batch, Computation};
pub(super) use dimensions::{Dimensions, Kept};
use gather::GatheringReader;
pub(super) use indices::Indices;

use crate::Result;
use crate::layout::Written;
use crate::machine::{MetadataSize, budget};
use crate::model::{Array, Dataset, Joining, Selection};
use crate::source::{Access, ArrayReader, ReadPath, Source, Stamp};

/// About what a copy of one array's description takes. Its attributes are shared.
const NODE_BYTES: u64 = 1 << 10;

/// A changed form of another source. Nothing is read or copied until it is asked for.
pub struct View {
    inner: Arc<dyn Source>,
    /// None while it is that of `inner`.
    dataset: Option<Dataset>,
    origins: Vec<Origin>,
}

/// Where the values of one array come from.
struct Origin {
    /// The array of the inner source.
    array: usize,
    /// For each axis, the inner indices that it shows, unless it shows all in order. Empty if no axis is cut.
    axes: Vec<Option<Arc<Indices>>>,
    computation: Option<Arc<Computation>>,
}

impl Origin {
    fn whole(array: usize) -> Self {
        Self { array, axes: Vec::new(), computation: None }
    }

    fn indices(&self, axis: usize) -> Option<&Indices> {
        self.axes.get(axis)?.as_deref()
    }

    fn is_changed(&self) -> bool {
        !self.axes.is_empty() || self.computation.is_some()
    }
}

/// Fails unless the memory budget has room for so many copies of the description of `source`.
pub(super) fn require_room(source: &dyn Source, copies: u64) -> Result<()> {
    let size = MetadataSize::of(source.dataset());
    budget::require(&source.location(), copies * size.nodes * NODE_BYTES, &size)
}

impl View {
    /// The selected part of `inner`, under names that a store can hold. Fails if `selection` names what it lacks.
    pub fn new(inner: Arc<dyn Source>, selection: &Selection) -> Result<Self> {
        if *selection == Selection::default() && inner.dataset().has_safe_names() {
            return Ok(Self::whole(inner));
        }
        require_room(&*inner, 1)?;
        let location = inner.location();
        Self::select(inner, selection).map_err(|error| error.about(&location))
    }

    fn select(inner: Arc<dyn Source>, selection: &Selection) -> Result<Self> {
        let names = Selection { ranges: Vec::new(), ..selection.clone() };
        let (mut dataset, mut origins) = names.apply(inner.dataset())?;
        let selected = origins.len();
        if !selection.ranges.is_empty() {
            for (link, origin) in names.dropped_links(inner.dataset(), &dataset)? {
                dataset.arrays.push(link);
                origins.push(origin);
            }
        }
        selection.check_ranges(&dataset)?;
        let dimensions = Dimensions::new(&dataset);
        let mut kept = Kept::new();
        for (index, array) in dataset.arrays.iter().enumerate() {
            for axis in 0..array.shape.len() {
                let range = selection.indices(array, axis)?;
                kept.extend(range.map(|it| (dimensions.of(index, axis), Indices::from_iter([it]))));
            }
        }
        let origins = origins.iter().map(|it| Origin::whole(it.array)).collect();
        let mut view = Self { inner, dataset: Some(dataset), origins };
        view.cut(&dimensions, kept)?;
        view.dataset_mut().arrays.truncate(selected);
        view.origins.truncate(selected);
        view.restate_attributes()?;
        view.dataset_mut().make_names_safe();
        Ok(view)
    }

    fn whole(inner: Arc<dyn Source>) -> Self {
        let origins = (0..inner.dataset().arrays.len()).map(Origin::whole).collect();
        Self { inner, dataset: None, origins }
    }

    /// All of `inner`, for the caller to change.
    pub(crate) fn editable(inner: Arc<dyn Source>) -> Result<Self> {
        require_room(&*inner, 1)?;
        Ok(Self::whole(inner))
    }

    pub(super) fn dataset_mut(&mut self) -> &mut Dataset {
        self.dataset.get_or_insert_with(|| self.inner.dataset().clone())
    }

    /// Lets `change` give each array other attributes, or other names for its dimensions.
    pub(crate) fn describe_anew(&mut self, change: impl FnMut(&mut Array)) {
        self.dataset_mut().arrays.iter_mut().for_each(change);
    }

    /// Passes the values of an array through `computation`. The caller describes the result.
    pub(super) fn compute(&mut self, array: usize, computation: Computation) {
        self.dataset_mut().arrays[array].storage.no_copy = Some("its values are computed".into());
        self.origins[array].computation = Some(Arc::new(computation));
    }

    /// Keeps only these indices of some dimensions, and what ragged arrays and meshes tie to them. A view is cut once.
    pub(super) fn cut(&mut self, dimensions: &Dimensions, mut kept: Kept) -> Result<()> {
        kept.retain(|&dimension, indices| !indices.is_whole(dimensions.length(dimension)));
        if kept.is_empty() {
            return Ok(());
        }
        links::follow(self, dimensions, &mut kept)?;
        let kept: HashMap<_, _> = kept.into_iter().map(|(key, it)| (key, Arc::new(it))).collect();
        for index in 0..self.origins.len() {
            let array = &mut self.dataset_mut().arrays[index];
            let axes: Vec<_> =
                (0..array.shape.len()).map(|it| kept.get(&dimensions.of(index, it)).cloned()).collect();
            if axes.iter().all(Option::is_none) {
                continue;
            }
            for (length, indices) in array.shape.iter_mut().zip(&axes) {
                *length = indices.as_ref().map_or(*length, |it| it.count());
            }
            let offset =
                |it: &Option<Arc<Indices>>| it.as_ref().map_or(Some(0), |it| Some(it.as_range()?.start));
            let offsets: Option<Vec<_>> = axes.iter().map(offset).collect();
            array.storage.rectilinear =
                array.storage.rectilinear.take().zip(offsets).map(|(it, by)| it.skip(&by));
            self.origins[index].axes = axes;
        }
        Ok(())
    }

    /// Makes the attributes that describe the extent of the data true of what is left of it.
    pub(super) fn restate_attributes(&mut self) -> Result<()> {
        if self.origins.iter().any(Origin::is_changed) {
            georeference::restate(self)?;
            coverage::restate(self)?;
        }
        Ok(())
    }

    /// What reading an array takes before its axes are cut.
    fn uncut_access(&self, array: usize, preferred: ReadPath) -> Access {
        let origin = &self.origins[array];
        let mut access = self.inner.access(origin.array, preferred);
        if let Some(computation) = &origin.computation {
            let size = self.dataset().arrays[array].data_type.size();
            computation.add_costs(&mut access, &*self.inner, origin.array, size);
        }
        access
    }
}

impl Source for View {
    fn location(&self) -> String {
        self.inner.location()
    }

    fn files(&self) -> Vec<Stamp> {
        self.inner.files()
    }

    fn require_unchanged(&self) -> Result<()> {
        self.inner.require_unchanged()
    }

    fn settings(&self) -> String {
        self.inner.settings()
    }

    fn is_remote(&self) -> bool {
        self.inner.is_remote()
    }

    fn joining(&self) -> Option<&Joining> {
        self.inner.joining()
    }

    fn seams(&self, array: usize, axis: usize) -> Vec<u64> {
        let origin = &self.origins[array];
        let mut seams = self.inner.seams(origin.array, axis);
        if let Some(indices) = origin.indices(axis) {
            let positions = indices.positions();
            seams.iter_mut().for_each(|it| *it = positions.count_below(*it));
            seams.retain(|it| (1..indices.count()).contains(it));
            seams.dedup();
        }
        seams
    }

    fn dataset(&self) -> &Dataset {
        self.dataset.as_ref().unwrap_or_else(|| self.inner.dataset())
    }

    fn count_objects(&self) -> Result<Option<Vec<(u64, u64)>>> {
        Ok(self.inner.count_objects()?.map(|all| self.origins.iter().map(|it| all[it.array]).collect()))
    }

    fn access(&self, array: usize, preferred: ReadPath) -> Access {
        let origin = &self.origins[array];
        let (shape, size) =
            (&self.inner.dataset().arrays[origin.array].shape, self.dataset().arrays[array].data_type.size());
        gather::access(self.uncut_access(array, preferred), &origin.axes, shape, size)
    }

    fn written(&self, array: usize, path: ReadPath) -> Result<Option<Written>> {
        let (origin, size) = (&self.origins[array], self.dataset().arrays[array].data_type.size());
        Ok(self.inner.written(origin.array, path)?.and_then(|Written { boxes, fill }| {
            let fill = match &origin.computation {
                Some(computation) => computation.of_element(&fill, size)?,
                None => fill,
            };
            Some(Written { boxes: gather::shown_boxes(boxes, &origin.axes), fill })
        }))
    }

    fn open(&self, array: usize, preferred: ReadPath, cache_bytes: u64) -> Result<Box<dyn ArrayReader>> {
        let origin = &self.origins[array];
        let mut reader = self.inner.open(origin.array, preferred, cache_bytes)?;
        if let Some(computation) = &origin.computation {
            reader = computation.clone().reader(reader, &*self.inner, origin.array, preferred)?;
        }
        if origin.axes.is_empty() {
            return Ok(reader);
        }
        let grid = self.inner.access(origin.array, preferred).grid;
        let is_text = self.dataset().arrays[array].data_type.is_variable();
        Ok(Box::new(GatheringReader::new(reader, origin.axes.clone(), grid, is_text)))
    }
}
