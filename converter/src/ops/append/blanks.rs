//! The steps at which an append leaves a variable without values.

use std::ops::Range;

use indexmap::IndexMap;

use super::steps::{MOST_NAMED, StepMap};
use super::{Extension, Stepped};
use crate::Result;
use crate::error::Place;
use crate::layout::Region;
use crate::ops::edit::keys::Run;
use crate::ops::edit::{BitSet, Edit, Patch, with_steps};
use crate::source::Source;

/// What an append leaves blank.
pub(super) struct Blanks {
    pub steps: u64,
    /// Whether a variable is blank at a step for which there are files.
    pub lacks_variables: bool,
}

impl Extension<'_> {
    /// Those of the store's steps in `range` for which the files do not give all of an array.
    fn steps_not_given(&self, it: &Stepped<'_>, runs: &[Run], range: Range<u64>) -> BitSet {
        let placements = self.given(it, runs).into_iter().map(|(placement, _)| placement).collect();
        let given = Patch::new(it.array, it.stored.shape.clone(), it.from, Some(it.axis), placements);
        let is_given = |steps: Range<u64>| {
            let region = with_steps(&Region::whole(&it.stored.shape), it.axis, steps);
            given.as_ref().map_or(region.volume() == 0, |it| it.covers(&region))
        };
        if is_given(range.clone()) {
            BitSet::default()
        } else {
            range.filter(|&step| !is_given(step..step + 1)).collect()
        }
    }

    /// Whether `--every` makes up the values of the store's `array` for a step without a file: those of a time axis
    /// and its bounds.
    pub(super) fn is_made_up_in_gaps(&self, array: usize) -> bool {
        let arrays = &self.base.dataset().arrays;
        let is_axis = |it: usize| {
            self.is_time_axis(&arrays[it])
                || self.incoming.fitted.key().is_some_and(|key| self.twin_of(key) == it)
        };
        is_axis(array) || self.bounds.contains(&array)
    }

    /// Warns of every blank that the append leaves, and refuses one that readers would take for values.
    pub(super) fn report_blanks(&self, edit: &mut Edit<'_>, steps: &StepMap) -> Result<Blanks> {
        let (fitted, runs, end) = (&*self.incoming.fitted, steps.all(), self.length + steps.new_count());
        // The new steps that `--every` has made up. Their times and bounds are made up too, and are no blanks.
        let key = self.stepped().find(|it| Some(it.from) == fitted.key());
        let gaps = key.map(|it| self.steps_not_given(&it, &runs, self.length..end)).unwrap_or_default();
        let (mut all, mut variables) = (gaps.clone(), IndexMap::<_, Vec<_>>::new());
        for it in self.stepped() {
            let start = if edit.is_added(it.array) { 0 } else { self.length };
            let blanks = self.steps_not_given(&it, &runs, start..end);
            let own: BitSet = blanks.iter().filter(|&step| !gaps.contains(step)).collect();
            let refuse = |blanks: &BitSet, why: String, remedy: &str| {
                let when = self.show_steps(steps, &blanks.ranges().collect::<Vec<_>>())?;
                let place = Place::file(fitted.location()).variable(&it.stored.path);
                Err(place.error(format!("no file has it for {when}, and {why}"), remedy))
            };
            if it.stored.is_index_coordinate() && own.count() > 0 {
                let why = format!("{} tells its steps apart by it", self.base.location());
                let remedy = format!(
                    "Give the files that have it too, or say where each belongs, with --label {}=...",
                    self.dimension
                );
                return refuse(&own, why, &remedy);
            }
            let unmarked = if self.is_made_up_in_gaps(it.array) { &own } else { &blanks };
            if unmarked.count() > 0 && !fitted.can_be_missing(it.from) {
                let why = format!("it cannot be marked as missing in {}", self.base.location());
                let remedy = "Give its files too, or convert all files to a new store, with --fill-missing.";
                return refuse(unmarked, why, remedy);
            }
            all.extend(own.iter());
            if own.count() > 0 {
                variables.entry(own.ranges().collect::<Vec<_>>()).or_default().push(it.stored.path.as_str());
            }
        }
        if gaps.count() > 0 {
            let when = self.show_steps(steps, &gaps.ranges().collect::<Vec<_>>())?;
            edit.warn(format!("no file has {when}; left blank until a later append brings one"));
        }
        let extent = if self.join.dimensions().len() > 1 { ", wholly or in part," } else { "" };
        for (ranges, names) in &variables {
            let (when, verb) = (self.show_steps(steps, ranges)?, if names.len() == 1 { "is" } else { "are" });
            edit.warn(format!(
                "{} {verb} left blank{extent} for {when}, until a later append brings values",
                listed(names)
            ));
        }
        Ok(Blanks { steps: all.count(), lacks_variables: !variables.is_empty() })
    }
}

fn listed(names: &[&str]) -> String {
    match names.split_at_checked(MOST_NAMED) {
        Some((named, more @ [_, ..])) => format!("{} and {} more", named.join(", "), more.len()),
        _ => names.join(", "),
    }
}
