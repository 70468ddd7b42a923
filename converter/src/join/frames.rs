//! Finds the axis along which files continue each other although it has no name: that of a detector's frames, or of a
//! table's rows.
//!
//! Unnamed axes are numbered in each file by their group and their length. So the frames and their time stamps may
//! have different names, and a file with fewer frames may number all its axes otherwise.

use std::collections::BTreeMap;

use super::compare::first_difference;
use super::survey::Survey;
use super::variable::Variable;
use crate::Result;
use crate::model::{
    Array, DataType, Dataset, Holds, JoinOptions, MAPPING, Mapping, UNNAMED, is_unnamed, volume,
};

/// An array that may be the main content of its files.
struct Candidate<'a> {
    array: &'a Array,
    mapping: Option<&'a str>,
    /// Whether files differ in the length of its first axis.
    is_uneven: bool,
}

impl Candidate<'_> {
    /// Whether its first axis is unnamed, and looks like one of frames or rows.
    fn is_stack(&self) -> bool {
        let (array, mapping) = (self.array, self.mapping.and_then(Mapping::parse));
        let is_table = matches!(array.data_type, DataType::Record(_))
            || mapping.is_some_and(|it| !it.fields.is_empty() || it.holds == Holds::Counts);
        let has_frames = array.shape.len() >= if self.is_uneven { 2 } else { 3 };
        array
            .dimensions
            .first()
            .is_some_and(|it| is_unnamed(&it.name) && (it.unlimited || is_table || has_frames))
    }

    /// How many values it has, with one frame if it has none.
    fn size(&self) -> u64 {
        volume(&self.array.shape.iter().map(|it| *it.max(&1)).collect::<Vec<_>>())
    }
}

/// The position of the first of the largest stacks, unless the main content is some other array, such as a map.
fn main_stack(all: &[Candidate<'_>]) -> Option<usize> {
    let stack = (0..all.len()).rev().filter(|&it| all[it].is_stack()).max_by_key(|&it| all[it].size())?;
    let mut others = all.iter().filter(|it| it.mapping.is_none() && it.array.shape.len() > 1);
    others.all(|it| it.size() <= all[stack].size()).then_some(stack)
}

/// The unnamed dimension of the frames or rows of a dataset, if that is what it mainly holds.
pub fn frame_dimension(dataset: &Dataset) -> Option<String> {
    let candidate = |array| Candidate { array, mapping: array.text_attribute(MAPPING), is_uneven: false };
    let stack = main_stack(&dataset.arrays.iter().map(candidate).collect::<Vec<_>>())?;
    Some(dataset.arrays[stack].dimensions[0].name.clone())
}

/// `options` with the dimension of the frames, and with names that all files share. None if the files are no stack
/// of frames, or join as they are.
pub(super) fn options_for_frames(survey: &Survey, options: &JoinOptions) -> Result<Option<JoinOptions>> {
    let (likeliest, variables) = (survey.likeliest_dimension(), || survey.variables.values());
    // A store that has recorded its files was joined along the likeliest dimension as it stands.
    let is_decided = likeliest.as_ref().is_some_and(|it| !is_unnamed(it) || !options.stacked.is_empty());
    let has_one_time =
        variables().any(|it| it.array.name() == "time" && it.time().is_some() && it.array.shape.is_empty());
    if options.concat.is_some() || survey.files.inputs.len() < 2 || is_decided || has_one_time {
        return Ok(None);
    }
    let candidates = variables().map(|it| Candidate {
        array: &it.array,
        mapping: it.attributes.text(MAPPING),
        is_uneven: it.headers().iter().any(|other| other.shape.first() != it.array.shape.first()),
    });
    let Some(stack) = main_stack(&candidates.collect::<Vec<_>>()) else { return Ok(None) };
    let frames = Frames { survey, stack: &survey.variables[stack] };
    let is_everywhere = |it: &Variable| it.file_arrays.len() == survey.files.inputs.len();
    // Files that share one stack, and add variables of their own, are merged.
    if !is_everywhere(frames.stack)
        || frames.stack.headers().iter().any(|it| it.shape.len() != frames.stack.array.shape.len())
        || (!variables().all(is_everywhere) && frames.is_constant(frames.stack)?)
        || (likeliest.is_some() && !frames.stack.array.dimensions[0].unlimited)
        || options.pad.iter().any(|it| it == frames.name())
    {
        return Ok(None);
    }
    let (mut axes, mut is_renamed) = (BTreeMap::new(), false);
    for variable in variables().filter(|it| it.array.dimensions.iter().any(|it| is_unnamed(&it.name))) {
        let names = frames.names(variable)?;
        // With the same latitudes in every file, the axis is one of a grid.
        if !variable.is_data && names[0] == frames.name() && frames.is_constant(variable)? {
            return Ok(None);
        }
        is_renamed |= variable.headers().iter().any(|it| !it.dimensions.iter().map(|it| &it.name).eq(&names));
        axes.insert(variable.path().to_owned(), names);
    }
    let concat = Some(frames.name().to_owned());
    Ok((is_renamed || concat != likeliest).then(|| JoinOptions { concat, axes, ..options.clone() }))
}

struct Frames<'a> {
    survey: &'a Survey,
    /// The variable that holds them. Every file has it.
    stack: &'a Variable,
}

impl Frames<'_> {
    fn name(&self) -> &str {
        &self.stack.array.dimensions[0].name
    }

    /// The names of a variable's axes, which are the first file's but for that of the frames.
    fn names(&self, variable: &Variable) -> Result<Vec<String>> {
        let (own, stack) = (&variable.array, &self.stack.array);
        let mut names = own.dimension_names();
        let has_frames = self.has_frames(variable)?;
        if has_frames {
            self.name().clone_into(&mut names[0]);
        }
        // Any other axis of that name only happens to be as long as the first file has frames.
        let Some(axis) = (usize::from(has_frames)..names.len()).find(|&it| names[it] == self.name()) else {
            return Ok(names);
        };
        if !has_frames && own.shape == stack.shape[1..] {
            return Ok(stack.dimension_names().split_off(1));
        }
        let mut others = stack.dimensions.iter().zip(&stack.shape).skip(1);
        let twin = others.find(|(it, length)| **length == own.shape[axis] && !names.contains(&it.name));
        names[axis] = twin.map_or_else(|| self.unused_name(), |(it, _)| it.name.clone());
        Ok(names)
    }

    fn unused_name(&self) -> String {
        let all = self.survey.variables.values().flat_map(|it| &it.array.dimensions);
        let numbers = all.filter_map(|it| it.name.strip_prefix(UNNAMED)?.parse::<u32>().ok());
        format!("{UNNAMED}{}", numbers.max().map_or(0, |it| u64::from(it) + 1))
    }

    /// Whether the first axis of a variable counts the frames.
    fn has_frames(&self, variable: &Variable) -> Result<bool> {
        let (own, stack) = (&variable.array, &self.stack.array);
        let frames = |file| self.stack.in_file(file).map(|it| self.stack.header(it).shape[0]);
        let lengths = || {
            variable
                .file_arrays
                .iter()
                .map(|&it| (variable.header(it).shape.first().copied(), frames(it.file)))
        };
        if !own.dimensions.first().is_some_and(|it| is_unnamed(&it.name))
            || lengths().any(|(own, frames)| own != frames)
        {
            return Ok(false);
        }
        // A mask or the pixels' positions have that length too, if every file has as many frames as a frame has rows.
        let is_ambiguous = own.shape.len() < stack.shape.len()
            && stack.shape[1..].contains(&own.shape[0])
            && lengths().all(|(length, _)| length == Some(own.shape[0]));
        Ok(!is_ambiguous
            || (own.shape != stack.shape[1..] || own.shape.len() == 1) && !self.is_constant(variable)?)
    }

    fn is_constant(&self, variable: &Variable) -> Result<bool> {
        for &other in &variable.file_arrays[1..] {
            let boxes = [variable.file_arrays[0], other].map(|it| (it, variable.header(it).whole()));
            let are_alike =
                boxes[0].1 == boxes[1].1 && variable.header(other).data_type == variable.array.data_type;
            if !are_alike || first_difference(&self.survey.files, variable, boxes, 0.0)?.is_some() {
                return Ok(false);
            }
        }
        Ok(true)
    }
}
