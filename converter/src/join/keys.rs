//! The sort key of each step: a number, the instant of a time, or the rank of a text.

use indexmap::IndexSet;

use super::dimension::JoinedDimension;
use super::elements::Elements;
use super::survey::Survey;
use super::variable::{FileArray, Variable};
use crate::Result;
use crate::layout::Region;
use crate::model::{Array, Encoding, Number, Scalar, TimeUnits};
use crate::source::{Source, natural_order};

/// Gives each step of each file a number to be sorted by. Variables are given by their position in the survey.
pub(super) enum Keys {
    /// The values of a numeric coordinate; for time, its instants.
    Values(usize, Option<TimeUnits>),
    /// The rank of each label of a text coordinate.
    Labels(usize, IndexSet<String>),
    /// Files follow one another whole, and each starts at this position.
    Positions(Vec<u64>),
}

impl Keys {
    /// The keys in a variable that has one value for each step.
    pub fn of(survey: &Survey, dimension: &JoinedDimension, index: usize) -> Result<Self> {
        let variable = &survey.variables[index];
        if !variable.is_text() {
            return Ok(Self::Values(index, variable.time()));
        }
        let lists = dimension.files().map(|file| labels(survey, dimension, variable, file));
        let mut lists = lists.collect::<Result<Vec<_>>>()?;
        lists.sort_by(|a, b| natural_order(&a[0], &b[0]));
        let are_sorted = lists.iter().all(|list| list.is_sorted_by(|a, b| natural_order(a, b).is_le()));
        let mut labels: IndexSet<_> = lists.into_iter().flatten().collect();
        if are_sorted {
            labels.sort_by(|a, b| natural_order(a, b));
        }
        Ok(Self::Labels(index, labels))
    }

    /// Gives `visit` the key of each step of a file, without holding them all.
    pub fn for_each(
        &self,
        survey: &Survey,
        dimension: &JoinedDimension,
        file: u32,
        mut visit: impl FnMut(Number) -> Result<()>,
    ) -> Result<()> {
        match self {
            Self::Positions(starts) => (0..dimension.steps(file))
                .try_for_each(|it| visit(Number::Integer((starts[file as usize] + it).into()))),
            Self::Labels(index, ranks) => {
                let rank =
                    |label: &String| Number::Integer(ranks.get_index_of(label).unwrap_or_default() as i128);
                labels(survey, dimension, &survey.variables[*index], file)?
                    .iter()
                    .map(rank)
                    .try_for_each(visit)
            }
            Self::Values(index, _) => {
                let (variable, mut last) = (&survey.variables[*index], None);
                let file_array = in_file(survey, dimension, variable, file)?;
                let (header, encoding) = (variable.header(file_array), variable.encoding(file_array));
                let time = encoding.and_then(Encoding::time);
                for slab in header.slabs(&header.whole()) {
                    for element in variable.read(&survey.files, file_array, &slab)?.iter() {
                        let key = encoding.and_then(|it| key(it, time, element)).ok_or_else(|| {
                            let step = last.map_or("its first step".into(), |it| {
                                format!("the step after {}", self.show(it))
                            });
                            let problem =
                                format!("has no valid value for {step}, so the steps cannot be ordered");
                            survey
                                .files
                                .place(file, variable.path())
                                .error(problem, "Repair the file, or leave it out.")
                        })?;
                        last = Some(key);
                        visit(key)?;
                    }
                }
                Ok(())
            }
        }
    }

    /// The key of each step of a file.
    pub fn read(&self, survey: &Survey, dimension: &JoinedDimension, file: u32) -> Result<Vec<Number>> {
        survey.require_memory(dimension.steps(file).saturating_mul(size_of::<Number>() as u64))?;
        let mut keys = Vec::with_capacity(dimension.steps(file) as usize);
        self.for_each(survey, dimension, file, |key| {
            keys.push(key);
            Ok(())
        })?;
        Ok(keys)
    }

    /// The variable that the keys come from.
    pub fn variable(&self) -> Option<usize> {
        match self {
            Self::Values(index, _) | Self::Labels(index, _) => Some(*index),
            Self::Positions(_) => None,
        }
    }

    pub fn time(&self) -> Option<TimeUnits> {
        if let Self::Values(_, time) = self { *time } else { None }
    }

    /// A key as messages show it. Two keys are shown alike only if they are equal.
    pub fn show(&self, key: Number) -> String {
        match (self, key) {
            (Self::Labels(_, labels), Number::Integer(rank)) => show_label(&labels[rank as usize]),
            _ => show_number(self.time(), key),
        }
    }
}

fn show_label(label: &str) -> String {
    format!("{label:?}")
}

fn show_number(time: Option<TimeUnits>, key: Number) -> String {
    match (time, key.whole()) {
        (Some(time), Some(instant)) => time.show(instant),
        (None, Some(whole)) => whole.to_string(),
        _ => key.to_string(),
    }
}

fn in_file(
    survey: &Survey,
    dimension: &JoinedDimension,
    variable: &Variable,
    file: u32,
) -> Result<FileArray> {
    variable.in_file(file).ok_or_else(|| {
        let (name, other) = (&dimension.name, survey.files.name(variable.file_arrays[0].file));
        let problem = format!("is absent, though it gives {other} its place along {name}");
        survey
            .files
            .place(file, variable.path())
            .error(problem, "Give every file a --label, or leave this one out.")
    })
}

fn labels(
    survey: &Survey,
    dimension: &JoinedDimension,
    variable: &Variable,
    file: u32,
) -> Result<Vec<String>> {
    let file_array = in_file(survey, dimension, variable, file)?;
    let elements = variable.read(&survey.files, file_array, &variable.header(file_array).whole())?;
    Ok(elements.strings(dimension.steps(file) as usize))
}

/// What an element of a numeric coordinate is sorted by. `time` is that of the `encoding`.
pub(super) fn key(encoding: &Encoding, time: Option<TimeUnits>, element: &[u8]) -> Option<Number> {
    let number = encoding.unpack(encoding.number(element)?)?;
    match time {
        None => Some(number),
        // Under two epochs, float32 gives one hour as two instants.
        Some(time) if encoding.scalar == Scalar::F32 && encoding.packing == Encoding::UNPACKED => {
            time.likely_instant(number).map(Number::Integer)
        }
        Some(time) => time.instant(number).map(Number::Integer),
    }
}

/// The number and the description of a store's array.
pub(super) fn stored_array<'a>(store: &'a dyn Source, path: &str) -> Option<(usize, &'a Array)> {
    store.dataset().arrays.iter().enumerate().find(|(_, it)| it.path == path)
}

/// The valid keys among the last `count` of a store's array, if that is numeric and has one axis.
pub(super) fn stored_keys(store: &dyn Source, path: &str, count: u64) -> Result<Vec<Number>> {
    let length = stored_array(store, path).and_then(|(_, it)| it.shape.first().copied()).unwrap_or(0);
    stored_keys_in(store, path, length.saturating_sub(count)..length)
}

/// [`stored_keys`] for any range of steps.
pub(super) fn stored_keys_in(
    store: &dyn Source,
    path: &str,
    steps: std::ops::Range<u64>,
) -> Result<Vec<Number>> {
    let found = stored_array(store, path).filter(|(_, it)| it.shape.len() == 1 && it.shape[0] >= steps.end);
    let Some((index, encoding)) = found.and_then(|(index, it)| Some((index, Encoding::of(it, None)?))) else {
        return Ok(Vec::new());
    };
    let (elements, time) = (Elements::of(store, index, &Region::from_ranges([steps]))?, encoding.time());
    Ok(elements.iter().filter_map(|it| key(&encoding, time, it)).collect())
}

/// Every step of a store's coordinate, as [`Keys::show`] would give it.
pub(super) fn stored_labels(store: &dyn Source, path: &str) -> Result<Vec<String>> {
    let Some((index, array)) = stored_array(store, path).filter(|(_, it)| !it.shape.is_empty()) else {
        return Ok(Vec::new());
    };
    let elements = Elements::of(store, index, &Region::whole(&array.shape))?;
    let Some(encoding) = Encoding::of(array, None) else {
        return Ok(elements.strings(array.shape[0] as usize).iter().map(|it| show_label(it)).collect());
    };
    let time = encoding.time();
    Ok(elements
        .iter()
        .map(|it| key(&encoding, time, it).map_or_else(String::new, |key| show_number(time, key)))
        .collect())
}
