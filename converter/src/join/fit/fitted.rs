//! Files as a store would hold them, and which file is to blame for what.

use std::ops::Range;

use super::super::Series;
use super::super::column::Holding;
use super::super::compare::{first_difference, show_grid};
use crate::error::Place;
use crate::layout::Region;
use crate::model::Dataset;
use crate::source::{Access, ArrayReader, ReadPath, Source, Stamp};
use crate::{Error, Result};

/// The arrays of the files that the store has too, each with the store's description and its own shape.
/// A value that has no exact form in the store is an error when it is read.
pub struct Fitted {
    pub(super) series: Series,
    pub(super) location: String,
    pub(super) twins: Vec<Holding>,
    pub(super) is_data: Vec<bool>,
    pub(super) key: Option<usize>,
    pub(super) dimension: String,
    pub(super) tolerance: f64,
}

impl Fitted {
    /// For each array, its number in the store.
    pub fn twins(&self) -> impl Iterator<Item = usize> + '_ {
        self.twins.iter().map(|it| it.array as usize)
    }

    /// Whether the store does not use the array to locate the values of others.
    pub fn is_data(&self, array: usize) -> bool {
        self.is_data[array]
    }

    /// The array that tells the steps apart, if one does.
    pub fn key(&self) -> Option<usize> {
        self.key
    }

    /// The position of the piece that holds `index`.
    fn piece_at(&self, array: usize, index: &[u64]) -> usize {
        let member = &self.series.members[array];
        let step = member.axis.and_then(|(axis, _)| index.get(axis)).unwrap_or(&0);
        member.pieces.partition_point(|it| it.start <= *step).saturating_sub(1)
    }

    /// The file that gives the element at `index`, for errors.
    pub fn place(&self, array: usize, index: &[u64]) -> Place {
        let member = &self.series.members[array];
        let holding = member.pieces.get(self.piece_at(array, index)).and_then(|it| it.holding);
        let file = holding.map_or(&*self.location, |it| self.series.files.name(it.file));
        Place::file(file).variable(member.column.path())
    }

    /// The steps that come from one file together with `step`, and whether they are all of that file's.
    pub fn steps_around(&self, array: usize, step: u64) -> (Range<u64>, bool) {
        let member = &self.series.members[array];
        let position = self.piece_at(array, &vec![step; member.rank]);
        let steps = member.steps(position);
        let form = member.pieces[position].holding.map(|it| member.column.form(it));
        let length = form.and_then(|it| Some(it.shape[it.axis_of(&self.dimension)?])).unwrap_or(1);
        (steps.clone(), length == steps.end - steps.start)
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
            (lengths.collect::<Vec<_>>().join(", "), show_grid(self.series.members[array].column.form(own)));
        let problem =
            format!("has dimensions ({found}), but {wanted} in {}", self.series.files.name(own.file));
        self.place(array, &[]).error(problem, remedy)
    }

    /// Refuses a coordinate unless its values from `origin` on are, within the tolerance, the store's in `region`.
    pub fn require_equal(&self, array: usize, region: &Region, origin: &[u64], remedy: &str) -> Result<()> {
        let (files, member, own) = (&*self.series.files, &self.series.members[array], self.twins[array]);
        for (position, piece) in member.pieces.iter().enumerate() {
            let Some(holding) = piece.holding else { continue };
            let (mut wanted, mut found) =
                (region.clone(), Region { start: origin.to_vec(), shape: region.shape.clone() });
            if let Some((axis, _)) = member.axis {
                let steps = member.steps(position);
                let (start, end) =
                    (steps.start.max(origin[axis]), steps.end.min(origin[axis] + region.shape[axis]));
                (wanted.start[axis], wanted.shape[axis]) =
                    (start - origin[axis] + region.start[axis], end.saturating_sub(start));
                (found.start[axis], found.shape[axis]) =
                    (start - piece.start + piece.first, wanted.shape[axis]);
                if member.column.form(holding).shape.len() < member.rank {
                    found.start.remove(axis);
                    found.shape.remove(axis);
                }
            }
            let pair = [(own, wanted), (holding, found)];
            if let Some(difference) =
                first_difference(files, &member.column, &self.dimension, pair, self.tolerance)?
            {
                return Err(difference.refusal(files, &member.column, [own, holding], remedy));
            }
        }
        Ok(())
    }
}

impl Source for Fitted {
    fn location(&self) -> String {
        self.location.clone()
    }

    fn files(&self) -> Vec<Stamp> {
        self.series.files()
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

    fn open(&self, array: usize, preferred: ReadPath, cache_bytes: u64) -> Result<Box<dyn ArrayReader>> {
        self.series.open(array, preferred, cache_bytes)
    }
}
