//! Finds where the indices of an update's sources lie in the store, along each axis.

use std::collections::HashMap;
use std::ops::Range;
use std::rc::Rc;

use crate::Result;
use crate::layout::Region;
use crate::model::{ancestors, join_path};
use crate::ops::edit::keys::{Key, KeyFormat, Run, positions, push_run, read_keys, unevenly_repeated};
use crate::ops::edit::{Edit, Incoming};
use crate::source::Source;

/// Leaving aside the axis that is cut up most, an array may fall into this many boxes. More would be read almost
/// element by element.
const MOST_BOXES: usize = 4096;

pub(super) struct Locator<'a> {
    edit: &'a Edit<'a>,
    store: &'a dyn Source,
    incoming: &'a Incoming,
    /// What `--region` names, by array and dimension.
    ranges: &'a HashMap<(usize, String), Range<u64>>,
    tolerance: f64,
    /// Whether `--vars` names an array. Such a coordinate gets new values, so it places nothing.
    is_asked_for: &'a dyn Fn(&str) -> bool,
    /// By path, the index coordinates that both sides have: their numbers in the sources and in the store.
    coordinates: HashMap<&'a str, (usize, usize)>,
    /// By the coordinate's number in the sources.
    located: HashMap<usize, Rc<[Run]>>,
}

impl<'a> Locator<'a> {
    pub fn new(
        edit: &'a Edit<'a>,
        store: &'a dyn Source,
        incoming: &'a Incoming,
        ranges: &'a HashMap<(usize, String), Range<u64>>,
        tolerance: f64,
        is_asked_for: &'a dyn Fn(&str) -> bool,
    ) -> Self {
        let arrays = &store.dataset().arrays;
        let twins = incoming.fitted.twins().enumerate().filter(|&(_, it)| arrays[it].is_index_coordinate());
        let coordinates = twins.map(|(from, array)| (arrays[array].path.as_str(), (from, array))).collect();
        Self { edit, store, incoming, ranges, tolerance, is_asked_for, coordinates, located: HashMap::new() }
    }

    /// For each axis of the sources' array `from`, where its indices go in the store's `array`.
    pub fn runs(&mut self, from: usize, array: usize) -> Result<Vec<Rc<[Run]>>> {
        let rank = self.store.dataset().arrays[array].shape.len();
        let runs = (0..rank).map(|axis| self.runs_along(from, array, axis)).collect::<Result<Vec<_>>>()?;
        let mut counts: Vec<_> = runs.iter().map(|it| it.len()).collect();
        counts.sort_unstable();
        if counts.iter().rev().skip(1).fold(1, |boxes: usize, &it| boxes.saturating_mul(it)) > MOST_BOXES {
            let problem = format!("has its coordinates in another order than {}", self.store.location());
            return Err(self
                .incoming
                .fitted
                .place(from, &[])
                .error(problem, "Sort them as they are in the store."));
        }
        Ok(runs)
    }

    fn runs_along(&mut self, from: usize, array: usize, axis: usize) -> Result<Rc<[Run]>> {
        let (fitted, arrays) = (&*self.incoming.fitted, &self.store.dataset().arrays);
        let (stored, own_length) = (&arrays[array], fitted.dataset().arrays[from].shape[axis]);
        let (name, length) = (&stored.dimensions[axis].name, stored.shape[axis]);
        if let Some(range) = self.ranges.get(&(array, name.clone())) {
            let run = Run { from: range.start, at: range.start, length: range.end - range.start };
            return match own_length {
                _ if own_length == length => Ok([run].into()),
                _ if own_length == run.length => Ok([Run { from: 0, ..run }].into()),
                _ => Err(fitted.other_shape(
                    from,
                    &format!("Along {name}, a source must have the store's length, or that of --region."),
                )),
            };
        }
        let is_joined = fitted.dimension() == Some(name);
        let key = fitted.key().filter(|_| is_joined).and_then(|key| Some((key, fitted.twins().nth(key)?)));
        let own = ancestors(stored.group())
            .find_map(|group| self.coordinates.get(&*join_path(group, name)).copied());
        let fits = |&(from, array): &(usize, usize)| {
            fitted.dataset().arrays[from].shape[0] == own_length && arrays[array].shape[0] == length
        };
        match key.or(own).filter(fits).filter(|&(_, array)| !(self.is_asked_for)(&arrays[array].path)) {
            Some((coordinate, twin)) => {
                let runs =
                    self.located.remove(&coordinate).map_or_else(|| self.locate(coordinate, twin), Ok)?;
                self.located.insert(coordinate, runs.clone());
                return Ok(runs);
            }
            None if is_joined && !fitted.stacked().is_empty() => {
                // Files of other names, or in another order, can still replace all steps at once.
                if let Some(stack) =
                    self.edit.stack(self.incoming, length, false).ok().filter(|it| it.new.is_empty())
                {
                    return Ok(stack.known.into());
                }
            }
            None => {}
        }
        if own_length != length {
            let remedy = format!(
                "No coordinate says where it goes along {name}. Give its place with --region {name}=START:STOP."
            );
            return Err(fitted.other_shape(from, &remedy));
        }
        Ok([Run::whole(length)].into())
    }

    /// Matches the values of the sources' coordinate `from` with those of the store's `twin`.
    fn locate(&self, from: usize, twin: usize) -> Result<Rc<[Run]>> {
        let (fitted, stored) = (&*self.incoming.fitted, &self.store.dataset().arrays[twin]);
        let (shape, whole) = (&fitted.dataset().arrays[from].shape, Region::whole(&stored.shape));
        // This comparison also takes values that are within the tolerance and have no exact form in the store.
        if *shape == stored.shape && fitted.require_equal(from, &whole, &whole.start, "").is_ok() {
            return Ok([Run::whole(shape[0])].into());
        }
        let (keys, all) =
            (read_keys(fitted, from, 0..shape[0])?, read_keys(self.store, twin, 0..stored.shape[0])?);
        let (format, mut runs, mut is_taken) = (KeyFormat::of(stored), Vec::new(), vec![false; all.len()]);
        if let Some(at) = unevenly_repeated(&keys, &all).next() {
            let (key, store) = (format.show(&all[at as usize]), self.store.location());
            let problem = format!(
                "has {key} more or less often than {store}, so it is unclear which steps it replaces"
            );
            let remedy = "Give all files that share it, or give the place with --region.";
            return Err(fitted.place(from, &[]).error(problem, remedy));
        }
        let mut sorted: Vec<_> =
            all.iter().zip(0..).filter_map(|(key, at)| Some((format.number(key)?, at))).collect();
        sorted.sort_by(|a, b| a.0.order(b.0));
        let nearest = |key: &Key| {
            let number = format.number(key)?;
            let after = sorted.partition_point(|it| it.0.order(number).is_lt());
            let near =
                sorted[after.saturating_sub(1)..].iter().take(2).map(|it| (it.0.distance(number), it.1));
            near.min_by(|a, b| a.0.total_cmp(&b.0)).filter(|it| it.0 <= self.tolerance).map(|it| it.1)
        };
        for ((key, position), index) in keys.iter().zip(positions(&keys, &all)).zip(0..) {
            let position = position.or_else(|| nearest(key));
            let Some(at) = position.filter(|&at| !std::mem::replace(&mut is_taken[at as usize], true)) else {
                let (store, name) = (self.store.location(), stored.name());
                let extent = match &all[..] {
                    [first, .., last] => {
                        format!(", whose {name} runs from {} to {}", format.show(first), format.show(last))
                    }
                    _ => String::new(),
                };
                let lack = if position.is_some() {
                    "which is nearest to the same value as another in"
                } else {
                    "which is not in"
                };
                let problem = format!("has {}, {lack} {store}{extent}", format.show(key));
                let remedy = match format.is_time() {
                    true => {
                        "`zarrsmith append --replace` adds new steps and replaces the others. An update moves an axis only if --vars names it."
                    }
                    false => {
                        "An update moves an axis only if --vars names it. If the difference is only jitter, pass --tolerance."
                    }
                };
                return Err(fitted.place(from, &[index]).error(problem, remedy));
            };
            push_run(&mut runs, Run { from: index, at, length: 1 });
        }
        Ok(runs.into())
    }
}
