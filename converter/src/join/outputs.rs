//! Settles the placement, the encoding and the description of each variable.

use std::collections::HashMap;

use indexmap::IndexMap;

use super::array::Coding;
use super::assembly::Assembly;
use super::describe;
use super::place::Blanks;
use super::placement::Placement;
use super::unify::{Contributors, unify};
use crate::Result;
use crate::model::{Array, DataType, Encoding, Finding, Scalar, volume};

/// One array of the series.
pub(super) struct Output {
    pub array: Array,
    pub placement: Placement,
    pub coding: Coding,
    /// The first file that it comes from.
    pub file: u32,
    pub is_unpacked: bool,
}

impl Assembly<'_> {
    /// The arrays of the variables at these positions.
    pub fn outputs(&self, indices: &[usize], notes: &mut Vec<Finding>) -> Result<Vec<Output>> {
        let (mut placed, mut all) = (Vec::new(), Vec::new());
        for &index in indices {
            let (variable, dimensions) = (&self.survey.variables[index], self.dimensions(index));
            let (placement, blanks) = self.place(index, &dimensions)?;
            let has_blanks = blanks.first_absent.is_some()
                || blanks.is_padded
                || (blanks.has_gaps && self.regular_axis(index).is_none());
            let needs_fill = has_blanks || self.reserves_fill(index);
            all.push(Contributors::new(variable, &placement, self.earliest(variable), needs_fill));
            placed.push((index, dimensions, placement, blanks, has_blanks));
        }
        let (mut targets, mut outputs) = (self.targets(&all)?, Vec::new());
        for (position, (index, dimensions, mut placement, blanks, has_blanks)) in
            placed.into_iter().enumerate()
        {
            let (contributors, mut target) = (&all[position], targets.remove(&position));
            let (variable, file, mut renumbered) =
                (contributors.variable, contributors.file_arrays[0].file, None);
            if let Some(target) = &mut target {
                self.compute_gaps(index, target, &mut placement)?;
                renumbered = self.compute_link(index, target, &mut placement);
            }
            self.note_additions(index, &blanks, notes);
            let text_mask = contributors.text_mask(&self.survey.files)?;
            let mut array = describe::array(contributors, target.as_ref(), text_mask.as_deref(), notes);
            describe::reshape(&mut array, dimensions, &placement.shape);
            let is_repeated = self.axes_of(index).iter().any(|it| !variable.has_dimension(it.name()));
            if array.data_type.is_variable() && (text_mask.is_some() || is_repeated) {
                describe::allow_for_longest_text(&mut array, text_mask.as_deref(), volume(&placement.shape));
            }
            let blank = describe::blank(&array, target.as_ref());
            if has_blanks && blank.is_none() {
                let problem = format!(
                    "is absent from some steps or levels, and its type {} has no value to mark them as missing",
                    array.data_type
                );
                return Err(self
                    .survey
                    .files
                    .place(file, variable.path())
                    .error(problem, "Leave it out with --drop."));
            }
            if has_blanks || !placement.computed.is_empty() || renumbered.is_some() {
                array
                    .storage
                    .no_copy
                    .get_or_insert_with(|| "not all its values are in the files as they stand".into());
            }
            let is_unpacked = target
                .iter()
                .any(|target| contributors.encodings().iter().any(|it| it.packing != target.packing));
            let blank = blank.unwrap_or_else(|| vec![0; array.data_type.size()]);
            let coding = Coding { target, blank, text_mask, renumbered, is_checked: true };
            outputs.push(Output { array, placement, coding, file, is_unpacked });
        }
        self.check_lengths(&outputs)?;
        Ok(outputs)
    }

    /// Whether a variable needs a fill value for the blanks that later appends may leave.
    fn reserves_fill(&self, index: usize) -> bool {
        let (variable, axes) = (&self.survey.variables[index], self.axes_of(index));
        let is_number = matches!(variable.array.data_type, DataType::Number(it) if it != Scalar::Bool);
        let is_padded = self.options.pad.iter().any(|name| variable.has_dimension(name));
        let may_have_gaps = axes.iter().any(|it| it.regular.is_some()) && self.regular_axis(index).is_none();
        // A variable that a store gains is blank at the store's other steps.
        (self.options.reserves_fill || self.store.is_some())
            && is_number
            && variable.attributes.text("dtype") != Some("bool")
            && self.link(index).is_none()
            && !axes.is_empty()
            && (variable.is_data || is_padded || may_have_gaps)
    }

    fn note_additions(&self, index: usize, blanks: &Blanks, notes: &mut Vec<Finding>) {
        let variable = &self.survey.variables[index];
        if let Some(first) = blanks.first_absent.as_ref().filter(|_| self.store.is_none()) {
            let reason = format!("has no file for {first}; all such steps are filled as missing");
            notes.push(Finding::new(variable.path(), reason));
        }
        for axis in self.axes_of(index) {
            let was_step = variable.file_arrays.iter().all(|it| axis.dimension.is_stacked[it.file as usize]);
            if !variable.has_dimension(axis.name()) && !was_step {
                let reason =
                    format!("gains the dimension {}, so that it keeps the values of each file", axis.name());
                notes.push(Finding::remark(variable.path(), reason));
            }
        }
    }

    /// The encoding of each numeric variable, by its position in `all`. Bounds are settled with their coordinate.
    fn targets(&self, all: &[Contributors<'_>]) -> Result<HashMap<usize, Encoding>> {
        let mut families = IndexMap::<&str, Vec<usize>>::new();
        for (position, contributors) in all.iter().enumerate().filter(|(_, it)| !it.encodings().is_empty()) {
            let variable = contributors.variable;
            let family = families.entry(variable.parent.as_deref().unwrap_or(variable.path())).or_default();
            family.insert(if variable.parent.is_none() { 0 } else { family.len() }, position);
        }
        let mut targets = HashMap::new();
        for family in families.into_values() {
            let encodings =
                unify(&self.survey.files, &family.iter().map(|&it| &all[it]).collect::<Vec<_>>())?;
            targets.extend(family.into_iter().zip(encodings));
        }
        Ok(targets)
    }

    /// Refuses variables from different files that give a dimension of one group two lengths.
    fn check_lengths(&self, outputs: &[Output]) -> Result<()> {
        let (files, mut known) = (&self.survey.files, HashMap::new());
        for Output { array, file, .. } in outputs.iter().filter(|_| files.inputs.len() > 1) {
            for (dimension, &length) in array.dimensions.iter().zip(&array.shape) {
                let name = &dimension.name;
                let (wanted, other, other_file) =
                    *known.entry((array.group(), name)).or_insert((length, &array.path, *file));
                if wanted != length {
                    let problem = format!(
                        "has {name}={length}, but variable {other} has {name}={wanted} in {}",
                        files.name(other_file)
                    );
                    let remedy = "Convert the files apart, or leave one of the two out with --drop.";
                    return Err(files.place(*file, &array.path).error(problem, remedy));
                }
            }
        }
        Ok(())
    }
}
