//! Which variables run along the joined dimension, and how many steps each file has.

use std::collections::HashSet;

use super::JoinOptions;
use super::column::{Column, Holding};
use super::compare::{self, show_grid};
use super::files::Files;
use super::survey::Survey;
use crate::Result;
use crate::layout::Region;
use crate::model::{DataType, Role};

pub(super) struct Frame {
    /// Empty when the files are only merged.
    pub dimension: String,
    /// Whether no file has the dimension.
    pub is_new: bool,
    /// For each file that has the dimension, or is one step of it, the number of steps.
    pub lengths: Vec<Option<u64>>,
    /// For each column that is joined, the position of the dimension.
    pub axes: Vec<Option<usize>>,
}

/// Whether a file's array has one value, or one string of characters, for each step.
pub(super) fn is_per_step(column: &Column, holding: Holding, dimension: &str) -> bool {
    let form = column.form(holding);
    let spelling = usize::from(form.data_type == DataType::FixedBytes(1));
    match form.axis_of(dimension) {
        Some(axis) => axis == 0 && form.shape.len() <= 1 + spelling,
        None => form.shape.len() <= spelling,
    }
}

/// Whether a variable's name or metadata say that it counts what `dimension` does.
pub(super) fn stands_for(column: &Column, dimension: &str) -> bool {
    let mut array = column.array.clone();
    array.attributes = column.attributes.agreed();
    let counts_time = column.encoding(column.holdings[0]).and_then(|it| it.time()).map(|_| Role::Time);
    let role =
        counts_time.or_else(|| Role::from_coordinate(&array)).or_else(|| Role::from_name(array.name()));
    array.name() == dimension || (role.is_some() && role == Role::from_name(dimension))
}

impl Frame {
    /// Fails unless every variable has the same form in all its files.
    pub fn new(survey: &Survey, options: &JoinOptions) -> Result<Self> {
        let (files, dimension) = (&survey.files, survey.dimension().unwrap_or_default());
        let mut lengths = lengths(survey, &dimension)?;
        let is_new = lengths.iter().all(Option::is_none);
        let is_label = |column: &Column, it: Holding| {
            is_per_step(column, it, &dimension) && column.form(it).axis_of(&dimension).is_none()
        };

        // A file without the dimension is one step of it, if it is new or the file has a scalar of that name.
        let mut stacked = vec![is_new && options.concat.is_some(); lengths.len()];
        for column in survey.columns.values().filter(|it| it.array.name() == dimension) {
            for holding in column.holdings.iter().filter(|&&it| is_label(column, it)) {
                stacked[holding.file as usize] = lengths[holding.file as usize].is_none();
            }
        }
        let (mut axes, mut parents) = (Vec::new(), HashSet::new());
        for column in survey.columns.values() {
            let first = column.holdings[0];
            let having =
                column.holdings.iter().find_map(|&it| Some((it, column.form(it).axis_of(&dimension)?)));
            let lacking = column
                .holdings
                .iter()
                .find(|&&it| column.form(it).axis_of(&dimension).is_none() && !stacked[it.file as usize]);
            let reference = having.map_or(first, |(holding, _)| holding);
            compare::check_attributes(files, column)?;
            for &other in &column.holdings {
                compare::check_form(
                    files,
                    column,
                    Some(&*dimension).filter(|_| lacking.is_none()),
                    reference,
                    other,
                )?;
            }
            let labels_steps = || -> Result<bool> {
                Ok(is_label(column, first) && (column.array.name() == dimension || varies(files, column)?))
            };
            let axis = match having {
                Some((_, axis)) => Some(axis),
                None => (lacking.is_none() && (column.is_data || labels_steps()?)).then_some(0),
            };
            if axis.is_some() && having.is_none() {
                parents.insert(column.path());
            }
            axes.push(axis);
        }
        for (column, axis) in survey.columns.values().zip(&mut axes) {
            let bounds_steps = column.parent.as_deref().is_some_and(|it| parents.contains(it));
            if bounds_steps && column.holdings.iter().all(|it| stacked[it.file as usize]) {
                axis.get_or_insert(0);
            }
        }
        lengths
            .iter_mut()
            .zip(stacked)
            .filter(|(_, stacked)| *stacked)
            .for_each(|(length, _)| *length = Some(1));
        Ok(Self { dimension, is_new, lengths, axes })
    }

    /// The columns that are joined.
    pub fn joined<'a>(&'a self, survey: &'a Survey) -> impl Iterator<Item = &'a Column> {
        survey.columns.values().zip(&self.axes).filter_map(|(column, axis)| axis.map(|_| column))
    }
}

fn lengths(survey: &Survey, dimension: &str) -> Result<Vec<Option<u64>>> {
    let mut lengths = vec![None; survey.files.inputs.len()];
    for column in survey.columns.values() {
        for &holding in &column.holdings {
            let form = column.form(holding);
            let Some(axis) = form.axis_of(dimension) else { continue };
            let refuse = |problem: String, remedy| {
                Err(survey.files.place(holding.file, column.path()).error(problem, remedy))
            };
            if form.dimensions[axis + 1..].iter().any(|it| it.name == dimension) {
                return refuse(
                    format!("has dimension {dimension} twice, so it cannot be joined along it"),
                    "Leave it out with --drop.",
                );
            }
            let length = *lengths[holding.file as usize].get_or_insert(form.shape[axis]);
            if length != form.shape[axis] {
                let problem = format!(
                    "has dimensions {}, but {dimension} is {length} long elsewhere in the file",
                    show_grid(form)
                );
                return refuse(problem, "Join one part at a time, with --group or --vars.");
            }
        }
    }
    Ok(lengths)
}

fn varies(files: &Files, column: &Column) -> Result<bool> {
    let whole = |holding| (holding, Region::whole(&column.form(holding).shape));
    let first = column.holdings[0];
    for &other in column.holdings[1..].iter().filter(|&&it| !column.are_twins(first, it)) {
        if compare::first_difference(files, column, "", [whole(first), whole(other)], 0.0)?.is_some() {
            return Ok(true);
        }
    }
    Ok(false)
}
