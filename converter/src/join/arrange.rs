//! Builds the axis of each joined dimension.

use super::axis::{Axis, Extents, Steps, Ties, align};
use super::dimension::JoinedDimension;
use super::keys::{Keys, stored_array, stored_labels};
use super::order::Ordering;
use super::regular::Regular;
use super::survey::Survey;
use crate::error::Place;
use crate::model::{Finding, JoinOptions, Overlap, Role};
use crate::source::Source;
use crate::{Error, Result};

pub(super) struct Arranger<'a> {
    pub survey: &'a Survey,
    pub options: &'a JoinOptions,
    /// The store that the files are added to, if any.
    pub store: Option<&'a dyn Source>,
}

/// The joined dimensions, in order.
#[derive(Default)]
pub(super) struct Arrangement {
    pub axes: Vec<Axis>,
    /// With a store: the axis that holds only the files' steps. The others are the store's.
    pub growing: Option<usize>,
    /// Set if the one axis counts observations, which may share a time without being repeats.
    pub observations: Option<Extents>,
}

impl Arranger<'_> {
    /// The dimensions of these `names`, the new ones first.
    pub fn dimensions(&self, names: &[&str]) -> Result<Vec<JoinedDimension>> {
        let dimension = |name: &&str| {
            let Some(store) = self.store else { return JoinedDimension::new(self.survey, name, |_| true) };
            // A file that has only constants of the store, or variables that it lacks, is no step.
            let along = store.dataset().arrays.iter().filter(|it| it.axis_of(name).is_some());
            let along: Vec<_> = along.filter_map(|it| self.survey.variables.get(&it.path)).collect();
            JoinedDimension::new(self.survey, name, |file| along.iter().any(|it| it.in_file(file).is_some()))
        };
        let mut dimensions = names.iter().map(dimension).collect::<Result<Vec<_>>>()?;
        dimensions.sort_by_key(|it| !it.is_new);
        Ok(dimensions)
    }

    pub fn arrange(&self, dimensions: Vec<JoinedDimension>, notes: &mut Vec<Finding>) -> Result<Arrangement> {
        let (mut arrangement, is_grid) = (Arrangement::default(), dimensions.len() > 1);
        for dimension in dimensions {
            let keys = self.keys(&dimension, is_grid, notes)?;
            arrangement.axes.push(Axis { dimension, keys, steps: Steps::default(), regular: None });
        }
        let axes = &mut arrangement.axes;
        arrangement.growing = self.store.map(|store| self.align_with(store, axes)).transpose()?.flatten();
        let timed = axes.iter().position(|it| it.keys.time().is_some());
        let has_steps = self.store.is_none() || axes.iter().any(|it| it.dimension.files().next().is_some());
        if self.options.every.is_some() && timed.is_none() && has_steps {
            return Err(Place::file(self.survey.files.location()).error(
                "no joined dimension has a CF time coordinate, which --every needs",
                "Name the dimension with --concat, or date the files with --label, as in --label time=date:%Y%m%d.",
            ));
        }
        let is_ordered_here = |position: usize| self.store.is_none() || arrangement.growing == Some(position);
        for (position, axis) in axes.iter_mut().enumerate().filter(|(position, _)| is_ordered_here(*position))
        {
            let extents = Extents::new(self.survey, &axis.dimension, &axis.keys)?;
            let every = self.options.every.filter(|_| timed == Some(position));
            if let (Some(every), Some(index), Some(first)) = (every, axis.keys.variable(), extents.first()) {
                axis.regular = Regular::new(every, &self.survey.variables[index], first, self.store)?;
            }
            let are_observations = !is_grid && self.counts_observations(axis, &extents);
            let within_file = if are_observations { Overlap::Refuse } else { self.options.overlap };
            let ties = Ties { within_file, ..Ties::default() };
            axis.steps =
                extents.order(self.survey, &axis.dimension, &axis.keys, axis.regular.as_ref(), &ties)?;
            arrangement.observations = are_observations.then_some(extents);
        }
        Ok(arrangement)
    }

    fn keys(&self, dimension: &JoinedDimension, is_grid: bool, notes: &mut Vec<Finding>) -> Result<Keys> {
        let (ordering, name) =
            (Ordering { survey: self.survey, dimension, store: self.store }, &dimension.name);
        let is_labelled = self.options.label.iter().any(|it| it.dimension == *name);
        match ordering.coordinate() {
            Some(index) if is_grid || is_labelled => Keys::of(self.survey, dimension, index),
            None if is_grid && dimension.files().next().is_some() => Err(Place::file(self.survey.files.location()).error(
                format!("no coordinate, variable or attribute says where each file lies along {name}, which a join along several dimensions needs"),
                &format!("Check the name, or take it from the path, as with --label '{name}=regex:_(r\\d+)'."),
            )),
            _ => ordering.keys(notes),
        }
    }

    /// Gives all axes but one the steps of the `store`, and tells which one is left: that with labels which it lacks.
    fn align_with(&self, store: &dyn Source, axes: &mut [Axis]) -> Result<Option<usize>> {
        if axes.len() <= 1 {
            return Ok(axes.first().map(|_| 0));
        }
        let mut growing = None::<(usize, String)>;
        for (position, axis) in axes.iter_mut().enumerate() {
            let path = axis.keys.variable().map_or(axis.name(), |it| self.survey.variables[it].path());
            if stored_array(store, path).is_none() {
                return Err(Error::Usage(format!("--concat: {} has no coordinate {path}", store.location())));
            }
            match (align(self.survey, &axis.dimension, &axis.keys, &stored_labels(store, path)?)?, &growing) {
                (Ok(steps), _) => axis.steps = steps,
                (Err((_, label)), None) => growing = Some((position, format!("{path}={label}"))),
                (Err((file, label)), Some((_, other))) => {
                    let problem = format!("{} has neither {other} nor {path}={label}", store.location());
                    let remedy = "A store grows along one dimension at a time: append the files in two runs, with --fill-missing.";
                    return Err(Place::file(self.survey.files.name(file)).error(problem, remedy));
                }
            }
        }
        let timed = axes.iter().position(|it| it.keys.time().is_some());
        Ok(growing.map(|it| it.0).or(timed).or(Some(0)))
    }

    /// Whether the steps are single measurements or profiles, and not maps at agreed times.
    fn counts_observations(&self, axis: &Axis, extents: &Extents) -> bool {
        let Keys::Values(index, _) = axis.keys else { return false };
        let data = self.survey.variables.values().filter(|it| axis.dimension.carries(it) && !it.is_text());
        let rank = data.map(|it| it.header(it.fullest()).shape.len()).max().unwrap_or(0);
        let feature = self.survey.groups.get("").and_then(|it| it.text("featureType")).unwrap_or_default();
        let is_auxiliary = self.survey.variables[index].array.name() != axis.name();
        let has_sign = extents.has_ties
            || feature.eq_ignore_ascii_case("point")
            || (is_auxiliary && Role::from_name(axis.name()) != Some(Role::Time));
        has_sign && (1..=2).contains(&rank) && !axis.dimension.is_new
    }
}
