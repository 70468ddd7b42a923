//! Chooses what orders the steps: the dimension's coordinate, an auxiliary one, or else the files' names.

use super::advice;
use super::dimension::JoinedDimension;
use super::keys::{Keys, stored_array, stored_keys};
use super::survey::Survey;
use super::variable::Variable;
use crate::Result;
use crate::model::{Finding, Number};
use crate::source::{Source, natural_order};

/// Enough of a store's keys to show that a counter starts again in each file.
const MOST_STORED_KEYS: u64 = 1 << 16;

/// What a coordinate looks like over all files.
struct Overview {
    /// Each file's least key and its number, in the order of the keys.
    firsts: Vec<(Number, u32)>,
    /// Whether the keys rise strictly inside every file.
    is_rising: bool,
    /// Whether all keys of all files are the same.
    is_constant: bool,
    in_store: InStore,
}

/// How a coordinate behaves in the store that the files are added to. The earlier, the better it orders steps.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum InStore {
    Distinct,
    /// A file starts where the store does.
    StartsAlike,
    /// The store has a key twice.
    Repeats,
}

/// One dimension that needs an order.
pub(super) struct Ordering<'a> {
    pub survey: &'a Survey,
    pub dimension: &'a JoinedDimension,
    /// The store that the files are added to, if any.
    pub store: Option<&'a dyn Source>,
}

impl Ordering<'_> {
    /// The variables with one value for each step, the likeliest coordinates first.
    fn candidates(&self) -> Vec<(usize, &Variable)> {
        let all = self.survey.variables.values().enumerate();
        let mut candidates: Vec<_> = all.filter(|(_, it)| self.dimension.is_per_step(it)).collect();
        candidates.sort_by_cached_key(|(_, it)| {
            (
                it.path().matches('/').count(),
                it.is_data,
                !it.attributes.mentions("bounds"),
                it.path().to_owned(),
            )
        });
        candidates
    }

    /// The variable that has the name of the dimension.
    pub fn coordinate(&self) -> Option<usize> {
        let named = self.candidates().into_iter().find(|(_, it)| it.array.name() == self.dimension.name);
        named
            .filter(|(_, it)| it.is_text() || it.encoding(it.file_arrays[0]).is_some())
            .map(|(index, _)| index)
    }

    fn is_auxiliary(&self, variable: &Variable) -> bool {
        let (dimension, all) = (self.dimension, &variable.file_arrays);
        if variable.array.name() == dimension.name
            || dimension.files().any(|file| variable.in_file(file).is_none())
        {
            return false;
        }
        if variable.has_dimension(&dimension.name) {
            // WRF spells its dates out, in `Times`.
            return variable.time().is_some() || (variable.array.name() == "Times" && variable.is_text());
        }
        // One file cannot show whether a scalar changes from step to step, but a store does.
        let changes = match self.store.and_then(|it| stored_array(it, variable.path())) {
            Some((_, stored)) => stored.axis_of(&dimension.name).is_some(),
            None => {
                dimension.carries(variable)
                    || all.iter().any(|&it| it.file != all[0].file && !variable.are_identical(all[0], it))
            }
        };
        changes && dimension.is_counted_by(variable)
    }

    /// The dimension's coordinate; else an auxiliary one; else names, or for a new dimension the arguments.
    pub fn keys(&self, notes: &mut Vec<Finding>) -> Result<Keys> {
        let Self { survey, dimension, store } = *self;
        let (name, files) = (&dimension.name, &survey.files);
        let auxiliaries: Vec<_> = self
            .candidates()
            .into_iter()
            .filter(|(_, it)| self.is_auxiliary(it))
            .map(|(index, _)| index)
            .collect();
        let examine = |index: usize| -> Result<_> {
            let keys = Keys::of(survey, dimension, index)?;
            let stored = store.map(|it| stored_keys(it, survey.variables[index].path(), MOST_STORED_KEYS));
            Ok((self.overview(&keys, stored.transpose()?.unwrap_or_default())?, keys))
        };
        let own = match self.coordinate() {
            Some(index) if auxiliaries.is_empty() => return Keys::of(survey, dimension, index),
            own => own.map(examine),
        };
        let mut usable: Vec<_> =
            auxiliaries.into_iter().filter_map(|it| Some((it, examine(it).ok()?))).collect();
        // A reference time may be the same throughout, and observations may share a time without being repeats.
        usable.sort_by_key(|(_, (it, _))| (it.in_store, it.is_constant, !it.is_rising));
        let keeps_own = own.iter().flatten().any(|(own, keys)| {
            let is_better = |other: &Overview| other.is_rising && other.in_store < own.in_store;
            // A counter that starts again in each file, as NEMO's does, orders nothing.
            let restarts = own.firsts.windows(2).any(|it| it[0].0 == it[1].0);
            keys.time().is_some() || !(restarts || usable.iter().any(|(_, (other, _))| is_better(other)))
        });
        if let Some((index, (overview, keys))) = usable.into_iter().next().filter(|_| !keeps_own) {
            let path = survey.variables[index].path();
            notes.push(Finding::remark(
                "",
                format!("{name} has no usable coordinate, so the files are put in the order of {path}"),
            ));
            let order = overview.firsts.into_iter().map(|(_, file)| file);
            return if overview.is_rising { Ok(keys) } else { self.positions(order.collect()) };
        }
        if let Some(own) = own {
            return own.map(|(_, keys)| keys);
        }
        let mut order: Vec<_> = dimension.files().collect();
        let input = |file: u32| &files.inputs[file as usize];
        order.sort_by(|&a, &b| match dimension.is_new {
            true => input(a).argument.cmp(&input(b).argument),
            false => natural_order(&input(a).location, &input(b).location),
        });
        if order.len() > 1 {
            let by = if dimension.is_new { "in the order given" } else { "in the order of their names" };
            notes.push(Finding::remark("", format!("{name} has no coordinate, so the files are taken {by}; if that is wrong, place them with --label")));
        }
        self.positions(order)
    }

    /// The files one after another, in `order`. Where they hold different variables, nothing says which of their steps
    /// belong together. That is refused, unless each variable is whole in one file that has the dimension.
    fn positions(&self, order: Vec<u32>) -> Result<Keys> {
        let Self { survey, dimension, .. } = *self;
        let data: Vec<_> = survey.variables.values().filter(|it| dimension.carries(it)).collect();
        let mut starts = vec![0; dimension.lengths.len()];
        let has_one_length = order.iter().all(|&file| dimension.steps(file) == dimension.steps(order[0]));
        if !dimension.is_new
            && has_one_length
            && data.len() > 1
            && data.iter().all(|it| it.file_arrays.len() == 1)
        {
            return Ok(Keys::Positions(starts));
        }
        // Beside a file with all variables, the others are steps that lack some. Along a dimension that they have,
        // they must also share a variable, or they may be one step in two files.
        let has_all = |&file: &u32| data.iter().all(|it| it.in_file(file).is_some());
        let is_in_all = |it: &&Variable| order.iter().all(|&file| it.in_file(file).is_some());
        let with_data = |&&file: &&u32| data.iter().any(|it| it.in_file(file).is_some());
        if !(order.iter().any(has_all) && (dimension.is_new || data.iter().any(is_in_all))) {
            for variable in &data {
                let apart = |&&file: &&u32| variable.in_file(file).is_none();
                if let Some(&other) = order.iter().filter(with_data).find(apart) {
                    return Err(advice::unlabelled_merge(survey, &dimension.name, &data, variable, other));
                }
            }
        }
        let mut end = 0;
        for file in order {
            starts[file as usize] = end;
            end += dimension.steps(file);
        }
        Ok(Keys::Positions(starts))
    }

    fn overview(&self, keys: &Keys, mut stored: Vec<Number>) -> Result<Overview> {
        let (mut firsts, mut is_rising, mut is_constant, mut any) = (Vec::new(), true, true, None);
        for file in self.dimension.files() {
            let (mut least, mut last) = (None::<Number>, None::<Number>);
            keys.for_each(self.survey, self.dimension, file, |key| {
                is_rising &= last.replace(key).is_none_or(|it| it.order(key).is_lt());
                is_constant &= *any.get_or_insert(key) == key;
                least = least.filter(|it| it.order(key).is_le()).or(Some(key));
                Ok(())
            })?;
            firsts.extend(least.map(|it| (it, file)));
        }
        firsts.sort_by(|a, b| a.0.order(b.0));
        stored.sort_by(|a, b| a.order(*b));
        let in_store = if stored.windows(2).any(|pair| pair[0] == pair[1]) {
            InStore::Repeats
        } else if firsts.iter().any(|(first, _)| Some(first) == stored.first()) {
            InStore::StartsAlike
        } else {
            InStore::Distinct
        };
        Ok(Overview { firsts, is_rising, is_constant, in_store })
    }
}
