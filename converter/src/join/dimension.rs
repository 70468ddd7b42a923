//! A dimension that files are joined along, and how many steps each file has of it.

use super::compare::show_shape;
use super::survey::Survey;
use super::variable::{FileArray, Variable};
use crate::Result;
use crate::model::{Array, DataType, Role};

pub(super) struct JoinedDimension {
    pub name: String,
    /// Whether no file has the dimension.
    pub is_new: bool,
    /// For each file that has the dimension, or is one step of it, the number of steps.
    pub lengths: Vec<Option<u64>>,
    /// For each file, whether it lacks the dimension and is one step of it.
    pub is_stacked: Vec<bool>,
}

impl JoinedDimension {
    /// A file without the dimension is one step of it if it has a scalar of that name, which labels it. Where no file
    /// has the dimension, so is every file that `may_stack`.
    pub fn new(survey: &Survey, name: &str, may_stack: impl Fn(u32) -> bool) -> Result<Self> {
        let lengths = lengths(survey, name)?;
        let is_new = lengths.iter().all(Option::is_none);
        let mut is_stacked: Vec<_> =
            (0..lengths.len() as u32).map(|file| is_new && may_stack(file)).collect();
        for label in survey.variables.values().filter(|it| it.array.name() == name) {
            for file_array in label.file_arrays.iter().filter(|&&it| is_scalar(label, it)) {
                is_stacked[file_array.file as usize] = lengths[file_array.file as usize].is_none();
            }
        }
        let lengths =
            lengths.iter().zip(&is_stacked).map(|(length, is)| length.or(is.then_some(1))).collect();
        Ok(Self { name: name.into(), is_new, lengths, is_stacked })
    }

    /// The files that have steps.
    pub fn files(&self) -> impl Iterator<Item = u32> + '_ {
        (0..self.lengths.len() as u32).filter(|&file| self.steps(file) > 0)
    }

    pub fn steps(&self, file: u32) -> u64 {
        self.lengths[file as usize].unwrap_or(0)
    }

    /// Whether a variable has one value, or one row of characters, for each step of each of its files.
    pub fn is_per_step(&self, variable: &Variable) -> bool {
        variable.file_arrays.iter().all(|&it| match variable.header(it).axis_of(&self.name) {
            Some(axis) => axis == 0 && variable.header(it).shape.len() <= 1 + spelling_axes(variable, it),
            None => is_scalar(variable, it) && self.steps(it.file) == 1,
        })
    }

    /// Whether a variable is data that has the dimension, or that gets it as its files are stacked.
    pub fn carries(&self, variable: &Variable) -> bool {
        let is_stacked = |it: &FileArray| self.is_stacked[it.file as usize];
        variable.is_data
            && (variable.has_dimension(&self.name) || variable.file_arrays.iter().all(is_stacked))
    }

    /// Whether a variable's name or metadata say that it counts what the dimension does.
    pub fn is_counted_by(&self, variable: &Variable) -> bool {
        let array = Array { attributes: variable.attributes.merged(), ..variable.array.clone() };
        let role = (variable.time().map(|_| Role::Time))
            .or_else(|| Role::from_coordinate(&array))
            .or_else(|| Role::from_name(array.name()));
        role.is_some() && role == Role::from_name(&self.name)
    }
}

/// 1 for an array of characters, whose last axis spells a string.
fn spelling_axes(variable: &Variable, file_array: FileArray) -> usize {
    usize::from(variable.header(file_array).data_type == DataType::FixedBytes(1))
}

fn is_scalar(variable: &Variable, file_array: FileArray) -> bool {
    variable.header(file_array).shape.len() <= spelling_axes(variable, file_array)
}

fn lengths(survey: &Survey, dimension: &str) -> Result<Vec<Option<u64>>> {
    let mut lengths = vec![None; survey.files.inputs.len()];
    for variable in survey.variables.values().filter(|it| it.has_dimension(dimension)) {
        for &file_array in &variable.file_arrays {
            let header = variable.header(file_array);
            let Some(axis) = header.axis_of(dimension) else { continue };
            let refuse = |problem: String, remedy| {
                Err(survey.files.place(file_array.file, variable.path()).error(problem, remedy))
            };
            if header.dimensions[axis + 1..].iter().any(|it| it.name == dimension) {
                return refuse(
                    format!("has dimension {dimension} twice, so it cannot be joined along it"),
                    "Leave it out with --drop.",
                );
            }
            let length = *lengths[file_array.file as usize].get_or_insert(header.shape[axis]);
            if length != header.shape[axis] {
                let problem = format!(
                    "has dimensions {}, but {dimension} is {length} long elsewhere in the file",
                    show_shape(header)
                );
                return refuse(problem, "Join one part at a time, with --group or --vars.");
            }
        }
    }
    Ok(lengths)
}
