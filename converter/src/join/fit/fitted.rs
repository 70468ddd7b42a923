//! Files as a store would hold them, and which file each value comes from.

use indexmap::IndexMap;

use super::super::Series;
use super::super::array::JoinedArray;
use super::super::attributes::MergedAttributes;
use super::super::compare::{first_difference, show_shape};
use super::super::variable::FileArray;
use crate::error::Place;
use crate::layout::{Region, Written};
use crate::model::geometry::boxes::unit_box;
use crate::model::{Attributes, Dataset, Finding, Group, StackedFile};
use crate::source::{Access, ArrayReader, ReadPath, Source, Stamp};
use crate::{Error, Result};

/// The arrays of the files that the store has too, each with the store's description, but with its own shape and with
/// ranges that cover both. A value that has no exact form in the store is an error when it is read.
pub struct Fitted {
    pub(super) series: Series,
    /// The store's own array for each.
    pub(super) twins: Vec<FileArray>,
    pub(super) is_data: Vec<bool>,
    pub(super) can_be_missing: Vec<bool>,
    pub(super) key: Option<usize>,
    pub(super) dimension: Option<String>,
    pub(super) has_observations: bool,
    pub(super) offset: Option<u64>,
    pub(super) groups: IndexMap<String, MergedAttributes>,
    pub(super) losses: Vec<Finding>,
}

impl Fitted {
    /// For each array, its number in the store. Any further arrays are new to the store.
    pub fn twins(&self) -> impl Iterator<Item = usize> + '_ {
        self.twins.iter().map(|it| it.array as usize)
    }

    /// Whether the store does not use the array to locate the values of others.
    pub fn is_data(&self, array: usize) -> bool {
        self.is_data[array]
    }

    /// Whether what no file has of the array reads as missing. If not, it reads as zeros, which must not be stored.
    pub fn can_be_missing(&self, array: usize) -> bool {
        self.can_be_missing[array]
    }

    /// The joined dimension along which the arrays hold only the files' steps. Along any other joined or padded one
    /// they have the store's steps.
    pub fn dimension(&self) -> Option<&str> {
        self.dimension.as_deref()
    }

    /// The array that tells the steps of [`Self::dimension`] apart, if one does.
    pub fn key(&self) -> Option<usize> {
        self.key
    }

    /// Whether the steps are observations, so that one may have the time of another in the store without being it.
    pub fn has_observations(&self) -> bool {
        self.has_observations
    }

    /// With `--every`: the store's index of the first step, which is at most its length. The others follow it.
    pub fn offset(&self) -> Option<u64> {
        self.offset
    }

    /// The files in the order of their steps, if there is no [`Self::key`].
    pub fn stacked(&self) -> &[StackedFile] {
        &self.series.joining.options.stacked
    }

    /// The steps and variables of the files that are left out.
    pub fn losses(&self) -> &[Finding] {
        &self.losses
    }

    /// The attributes of a `group` of the store, with the history and the coverage of the files added.
    pub fn group_attributes(&self, group: &Group) -> Attributes {
        self.groups
            .get(&group.path)
            .map_or_else(|| group.attributes.clone(), |it| it.added_to(&group.attributes))
    }

    fn array(&self, array: usize) -> &JoinedArray {
        &self.series.joined.arrays[array]
    }

    /// The file that gives the element at `index`, for errors. Absent indices count as 0.
    pub fn place(&self, array: usize, index: &[u64]) -> Place {
        let (array, mut index) = (self.array(array), index.to_vec());
        index.resize(array.placement.shape.len(), 0);
        let element = unit_box(&index).intersect(&Region::whole(&array.placement.shape));
        let file_array =
            array.placement.cells_in(&element).next().and_then(|(cell, _)| array.file_array(cell));
        let file = file_array.map_or_else(|| self.location(), |it| self.series.joined.files.name(it.file));
        Place::file(file).variable(array.variable.path())
    }

    /// The refusal of an array's lengths.
    pub fn other_shape(&self, array: usize, remedy: &str) -> Error {
        let (described, own) = (&self.dataset().arrays[array], self.twins[array]);
        let lengths = described
            .dimensions
            .iter()
            .zip(&described.shape)
            .map(|(it, length)| format!("{}={length}", it.name));
        let (found, wanted) =
            (lengths.collect::<Vec<_>>().join(", "), show_shape(self.array(array).variable.header(own)));
        let problem =
            format!("has dimensions ({found}), but {wanted} in {}", self.series.joined.files.name(own.file));
        self.place(array, &[]).error(problem, remedy)
    }

    /// Refuses a coordinate unless its values from `origin` on are, within the tolerance, the store's in `region`.
    /// What no file has is not compared.
    pub fn require_equal(&self, array: usize, region: &Region, origin: &[u64], remedy: &str) -> Result<()> {
        let (joined, own, array) = (&*self.series.joined, self.twins[array], self.array(array));
        let (variable, compared) =
            (&array.variable, Region { start: origin.to_vec(), shape: region.shape.clone() });
        for (cell, whole) in array.placement.cells_in(&compared) {
            let Some(file_array) = array.file_array(cell) else { continue };
            let header = variable.header(file_array);
            let found =
                array.placement.locate(&joined.runs, file_array.file, header, &whole.intersect(&compared));
            let start =
                (0..origin.len()).map(|axis| found.inside.start[axis] - origin[axis] + region.start[axis]);
            let stored = Region { start: start.collect(), shape: found.inside.shape.clone() };
            let (pair, tolerance) =
                ([(own, stored), (file_array, found.in_file(header))], self.series.joining.options.tolerance);
            if let Some(difference) = first_difference(&joined.files, variable, pair, tolerance)? {
                return Err(difference.refusal(&joined.files, variable, [own, file_array], remedy));
            }
        }
        Ok(())
    }
}

impl Source for Fitted {
    fn location(&self) -> String {
        self.series.location()
    }

    fn files(&self) -> Vec<Stamp> {
        self.series.files()
    }

    fn require_unchanged(&self) -> Result<()> {
        self.series.require_unchanged()
    }

    fn pieces(&self, array: usize) -> Vec<(Region, usize)> {
        self.series.pieces(array)
    }

    fn stamps(&self, file: usize) -> &[Stamp] {
        self.series.stamps(file)
    }

    fn seams(&self, array: usize, axis: usize) -> Vec<u64> {
        self.series.seams(array, axis)
    }

    fn dataset(&self) -> &Dataset {
        self.series.dataset()
    }

    fn access(&self, array: usize, preferred: ReadPath) -> Access {
        self.series.access(array, preferred)
    }

    fn written(&self, array: usize, path: ReadPath) -> Result<Option<Written>> {
        self.series.written(array, path)
    }

    fn open(&self, array: usize, preferred: ReadPath, cache_bytes: u64) -> Result<Box<dyn ArrayReader>> {
        self.series.open(array, preferred, cache_bytes)
    }
}
