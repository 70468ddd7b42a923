//! Which joined dimensions each variable has in the series: its own, and those along which it varies from file to file.

use std::collections::hash_map::Entry;
use std::collections::{BTreeMap, HashMap};

use super::axis::Axis;
use super::compare::{MAKE_ALIKE, first_difference};
use super::roles::is_grid_mapping;
use super::survey::Survey;
use super::variable::{Header, Variable};
use crate::Result;
use crate::model::{Array, JoinOptions, is_unnamed, volume};
use crate::source::Source;

/// A 4 by 4 matrix, or two.
const MOST_FILE_VALUES: u64 = 32;

/// The joined dimensions of one variable.
#[derive(Clone, Default)]
pub(super) struct Span {
    /// Positions among the axes, rising.
    pub axes: Vec<usize>,
    /// Whether it has been found equal in all its files.
    pub is_constant: bool,
    /// Whether it gives up a dimension of its own, which has one step and no other use.
    pub is_squeezed: bool,
}

impl Span {
    /// The span of a variable that gains no dimension.
    pub fn own(variable: &Variable, axes: &[Axis]) -> Self {
        Self {
            axes: (0..axes.len()).filter(|&it| variable.has_dimension(axes[it].name())).collect(),
            ..Self::default()
        }
    }

    pub fn add(&mut self, axis: usize) {
        if let Err(position) = self.axes.binary_search(&axis) {
            self.axes.insert(position, axis);
        }
        self.is_constant = false;
    }
}

/// [`JoinOptions::varying`].
type Assumed = BTreeMap<String, Vec<String>>;

pub(super) struct Varying<'a> {
    pub survey: &'a Survey,
    pub axes: &'a [Axis],
    pub options: &'a JoinOptions,
    /// The store that the files are added to, whose arrays keep their dimensions.
    pub store: Option<&'a dyn Source>,
}

impl Varying<'_> {
    /// The span of each variable, and the [`JoinOptions::varying`] that repeats the choices made without evidence.
    pub fn spans(&self) -> Result<(Vec<Span>, Assumed)> {
        let variables = &self.survey.variables;
        let stored: HashMap<_, _> =
            self.store.iter().flat_map(|it| &it.dataset().arrays).map(|it| (it.path.as_str(), it)).collect();
        let span = |(index, variable): (usize, &Variable)| match stored.get(variable.path()) {
            Some(array) => self.as_stored(variable, array),
            None => self.observed(index, variable),
        };
        let mut spans = variables.values().enumerate().map(span).collect::<Result<Vec<_>>>()?;
        let mut assumed = self.options.varying.clone();
        let free = || variables.values().enumerate().filter(|(_, it)| !stored.contains_key(it.path()));
        for (position, axis) in self.axes.iter().enumerate() {
            let mut has_series = vec![false; self.survey.files.inputs.len()];
            for (variable, _) in variables
                .values()
                .zip(&spans)
                .filter(|(it, span)| it.is_data && span.axes.contains(&position))
            {
                variable.file_arrays.iter().for_each(|it| has_series[it.file as usize] = true);
            }
            let is_named = self.options.dimensions().contains(&axis.name());
            let is_first_file = is_named && axis.keys.time().is_some() && axis.is_shared_by_all();
            for (index, variable) in free() {
                // A file of one step is not all constants, and the next file of a series will bring other times.
                let is_step_of = |file: u32| axis.dimension.steps(file) == 1 && !has_series[file as usize];
                let is_likely = (variable.is_data
                    && variable.file_arrays.iter().any(|it| is_step_of(it.file)))
                    || (is_first_file && variable.time().is_some() && variable.parent.is_none());
                if is_likely && !spans[index].axes.contains(&position) && self.may_gain(index, variable, axis)
                {
                    spans[index].add(position);
                    assumed.entry(variable.path().into()).or_default().push(axis.name().into());
                }
            }
        }
        for (index, bounds) in free() {
            let Some((parent_index, _, parent)) =
                bounds.parent.as_ref().and_then(|it| variables.get_full(it))
            else {
                continue;
            };
            for position in spans[parent_index].axes.clone() {
                let axis = &self.axes[position];
                if !parent.has_dimension(axis.name()) && has_one_step(bounds, axis) {
                    spans[index].add(position);
                }
            }
        }
        for (variable, span) in variables.values().zip(&mut spans) {
            let is_joined = self.axes.iter().any(|it| variable.has_dimension(it.name()));
            span.is_squeezed |= variable.array.is_index_coordinate() && !is_joined && !span.axes.is_empty();
        }
        Ok((spans, assumed))
    }

    fn as_stored(&self, variable: &Variable, stored: &Array) -> Result<Span> {
        let axes: Vec<_> =
            (0..self.axes.len()).filter(|&it| stored.axis_of(self.axes[it].name()).is_some()).collect();
        for dimension in axes.iter().map(|&it| &self.axes[it].dimension) {
            for &file_array in &variable.file_arrays {
                let (header, steps) = (variable.header(file_array), dimension.steps(file_array.file));
                let stands_for_steps = steps == 1 || (steps > 1 && describes_file(header, &dimension.name));
                if header.axis_of(&dimension.name).is_none() && !stands_for_steps {
                    let store = self.store.map(|it| it.location()).unwrap_or_default();
                    let problem = format!("lacks the dimension {}, which it has in {store}", dimension.name);
                    return Err(self
                        .survey
                        .files
                        .place(file_array.file, variable.path())
                        .error(problem, MAKE_ALIKE));
                }
            }
        }
        Ok(Span { axes, ..Span::default() })
    }

    /// The fewest dimensions that account for the differences between the files.
    fn observed(&self, index: usize, variable: &Variable) -> Result<Span> {
        let (mut certain, mut possible) = (Vec::new(), Vec::new());
        for (position, axis) in self.axes.iter().enumerate() {
            let is_label = variable.array.name() == axis.name() && axis.dimension.is_per_step(variable);
            let is_recorded = self
                .options
                .varying
                .get(variable.path())
                .is_some_and(|it| it.iter().any(|it| it == axis.name()));
            if variable.has_dimension(axis.name())
                || is_label
                || axis.dimension.carries(variable)
                || axis.keys.variable() == Some(index)
            {
                certain.push(position);
            } else if self.may_gain(index, variable, axis) {
                if is_recorded { certain.push(position) } else { possible.push(position) }
            }
        }
        let mut subsets: Vec<u32> = (0..1 << possible.len()).collect();
        subsets.sort_by_key(|it| it.count_ones());
        let mut span = Span::default();
        for subset in subsets {
            span.axes = certain.clone();
            possible
                .iter()
                .enumerate()
                .filter(|(bit, _)| subset >> bit & 1 == 1)
                .for_each(|(_, &it)| span.add(it));
            if subset.count_ones() as usize == possible.len() {
                break;
            }
            if self.depends_only_on(variable, &span.axes)? {
                span.is_constant = span.axes.is_empty();
                break;
            }
        }
        Ok(span)
    }

    /// Whether a variable that lacks the dimension of `axis` may get it. A grid may not.
    fn may_gain(&self, index: usize, variable: &Variable, axis: &Axis) -> bool {
        let has_one_value = variable.headers().iter().all(|it| it.has_one_value());
        let has_steps =
            variable.file_arrays.iter().all(|it| axis.dimension.lengths[it.file as usize].is_some());
        let is_label = self
            .axes
            .iter()
            .any(|it| it.keys.variable() == Some(index) || it.name() == variable.array.name());
        // Files that each have one `time` are steps of that, and not of a dimension that was only guessed.
        let is_likelier = variable.array.name() == "time" && self.options.concat.is_none();
        if !has_steps || is_likelier || is_label || is_grid_mapping(|name| variable.attributes.mentions(name))
        {
            return false;
        }
        if variable.array.is_index_coordinate() {
            let mut users =
                self.survey.variables.values().filter(|it| it.has_dimension(variable.array.name()));
            return has_one_value && users.nth(1).is_none();
        }
        let is_padded = self.options.pad.iter().any(|name| variable.has_dimension(name));
        variable.headers().iter().all(|it| describes_file(it, axis.name()))
            && (has_one_value || variable.is_data)
            || (has_one_step(variable, axis) && (variable.is_data || variable.time().is_some() || is_padded))
    }

    /// Whether files that have the same steps along `axes` have the same values of a variable.
    fn depends_only_on(&self, variable: &Variable, axes: &[usize]) -> Result<bool> {
        let tolerance = if variable.is_data { 0.0 } else { self.options.tolerance };
        let mut firsts = HashMap::new();
        for &other in &variable.file_arrays {
            let steps: Vec<_> = axes.iter().map(|&it| self.axes[it].steps.runs.extent(other.file)).collect();
            let first = match firsts.entry(steps) {
                Entry::Occupied(first) => *first.get(),
                Entry::Vacant(free) => {
                    free.insert(other);
                    continue;
                }
            };
            let boxes = [first, other].map(|it| (it, variable.header(it).whole()));
            // A shorter profile must end where it does, even if the longer one starts with the same values.
            if boxes[0].1 != boxes[1].1
                || first_difference(&self.survey.files, variable, boxes, tolerance)?.is_some()
            {
                return Ok(false);
            }
        }
        Ok(true)
    }
}

/// Whether an array that lacks the joined `dimension` can stand for all steps of its file. Beside a stack of frames, that
/// may be a few values, such as a motor's position.
fn describes_file(header: &Header, dimension: &str) -> bool {
    header.has_one_value() || (is_unnamed(dimension) && volume(&header.shape) <= MOST_FILE_VALUES)
}

/// Whether each file of a variable lies along `axis`, and has at most one step of it.
fn has_one_step(variable: &Variable, axis: &Axis) -> bool {
    variable
        .file_arrays
        .iter()
        .all(|it| axis.dimension.lengths[it.file as usize].is_some_and(|steps| steps <= 1))
}
