//! Which steps of the sources the store has already, and where the others go.

use std::cmp::Ordering;
use std::collections::BTreeSet;
use std::ops::Range;

use super::Extension;
use crate::Result;
use crate::error::Place;
use crate::join::StackedFile;
use crate::ops::edit::keys::{Key, KeyFormat, Run, positions, push_run, read_keys, unevenly_repeated};
use crate::ops::edit::{BitSet, Edit, Patch};
use crate::source::Source;

/// How many of the store's last steps are read at first, and by what factor that grows if it is not enough.
const FIRST_LOOK: u64 = 16;
/// An interval this many times the usual one is a gap. Months differ by less.
const GAP: f64 = 1.5;
/// A list in a message ends after this many items.
pub(super) const MOST_NAMED: usize = 10;

/// The place of every step of the sources.
#[derive(Default)]
pub(super) struct StepMap {
    /// The steps that the store has already, and those that are added at its end.
    pub known: Vec<Run>,
    pub new: Vec<Run>,
    /// The store's steps that may only share their time with one of the sources, as observations do.
    pub doubtful: BitSet,
    /// The first new step, as messages show it.
    pub first_new: Option<String>,
    /// That steps seem to be missing among the new ones, or that their order cannot be checked.
    pub warnings: Vec<String>,
    /// Where files are known by their names: the store's list of them after the append.
    pub stacked: Option<Vec<StackedFile>>,
}

impl StepMap {
    pub fn new_count(&self) -> u64 {
        self.new.iter().map(|run| run.length).sum()
    }

    /// All runs, in the order of the sources.
    pub fn all(&self) -> Vec<Run> {
        let mut all = [&self.known[..], &self.new].concat();
        all.sort_by_key(|run| run.from);
        all
    }
}

impl Extension<'_> {
    pub(super) fn find_steps(&self, edit: &mut Edit<'_>, allow_repeats: bool) -> Result<StepMap> {
        let fitted = &self.incoming.fitted;
        let mut steps = match (fitted.offset(), fitted.key()) {
            _ if self.source_length() == 0 => return Ok(StepMap::default()),
            (Some(offset), _) => self.steps_from(offset),
            (None, Some(key)) => self.steps_by_key(key)?,
            (None, None) => return self.steps_by_name(edit, allow_repeats),
        };
        if let Some(run) = steps.new.first() {
            steps.first_new = Some(self.show_step(&steps, run.at)?);
        }
        Ok(steps)
    }

    /// On a regular axis, the sources' steps follow one another from `offset` on.
    fn steps_from(&self, offset: u64) -> StepMap {
        let (mut steps, count) = (StepMap::default(), self.source_length());
        let known = self.length.saturating_sub(offset).min(count);
        push_run(&mut steps.known, Run { from: 0, at: offset, length: known });
        push_run(&mut steps.new, Run { from: known, at: self.length, length: count - known });
        steps
    }

    /// The last keys of the store's array `twin`, and their direction. Of an ordered coordinate, no more is read than
    /// reaches back beyond the first of the sources' `keys`.
    fn stored_tail(&self, twin: usize, keys: &[Key]) -> Result<(Vec<Key>, Option<Ordering>)> {
        let (format, mut count) = (KeyFormat::of(&self.base.dataset().arrays[twin]), FIRST_LOOK);
        loop {
            let tail = read_keys(self.base, twin, self.length.saturating_sub(count)..self.length)?;
            let direction = format.direction(if tail.len() > 1 { &tail } else { keys });
            let precedes = |it| keys.iter().all(|key| format.order(&tail[0], key) == Some(it));
            if count >= self.length || direction.is_some_and(precedes) {
                return Ok((tail, direction));
            }
            count = count.saturating_mul(FIRST_LOOK);
        }
    }

    fn steps_by_key(&self, key: usize) -> Result<StepMap> {
        let (fitted, twin) = (&*self.incoming.fitted, self.twin_of(key));
        let (coordinate, keys) =
            (&self.base.dataset().arrays[twin], read_keys(fitted, key, 0..self.source_length())?);
        let (format, (tail, direction)) = (KeyFormat::of(coordinate), self.stored_tail(twin, &keys)?);
        let (mut steps, mut end) = (StepMap::default(), self.length);
        let (mut last, mut gaps, usual) = (tail.last(), Vec::new(), usual_interval(&format, &tail));
        for ((step, position), from) in keys.iter().zip(positions(&keys, &tail)).zip(0..) {
            if let Some(position) = position {
                push_run(
                    &mut steps.known,
                    Run { from, at: self.length - tail.len() as u64 + position, length: 1 },
                );
                continue;
            }
            if let Some((last, direction)) = last.zip(direction) {
                if format.order(last, step).is_none_or(|it| it == direction.reverse()) {
                    return Err(self.out_of_order(key, from, &format, [last, step]));
                }
                if interval(&format, last, step).zip(usual).is_some_and(|(it, usual)| it > GAP * usual) {
                    gaps.extend((gaps.len() < MOST_NAMED).then(|| [last, step].map(|it| format.show(it))));
                }
            }
            push_run(&mut steps.new, Run { from, at: end, length: 1 });
            (last, end) = (Some(step), end + 1);
        }
        let start = self.length - tail.len() as u64;
        steps.doubtful.extend(unevenly_repeated(&keys, &tail).map(|it| start + it));
        // A granule may begin at the very time at which the one before has ended.
        if fitted.has_observations() && !steps.new.is_empty() && keys.first() == tail.last() {
            steps.doubtful.extend(steps.known.iter().flat_map(Run::in_store));
        }
        let path = &coordinate.path;
        let gap = |[before, after]: [String; 2]| {
            format!(
                "{path} has a gap in the series between {before} and {after}, which a later append cannot fill; a store made with --every keeps room for late files"
            )
        };
        steps.warnings.extend(gaps.into_iter().map(gap));
        if let Some(run) = steps.new.first().filter(|_| direction.is_none() && format.is_time()) {
            let step = format.show(&keys[run.from as usize]);
            steps.warnings.push(format!(
                "{path}: the store's times go up and down, so it is not checked that {step} follows them"
            ));
        }
        Ok(steps)
    }

    fn out_of_order(
        &self,
        array: usize,
        from: u64,
        format: &KeyFormat,
        [last, step]: [&Key; 2],
    ) -> crate::Error {
        let (store, last, step) = (self.base.location(), format.show(last), format.show(step));
        let problem = format!("the step {step} is not in {store}, and does not follow its last step, {last}");
        let remedy = match format.is_time() {
            true => {
                "Leave the file out, or convert all files to a new store. With --every, a store keeps room for late steps."
            }
            false => {
                "Steps are added only at the end. Leave the file out, or convert all files to a new store."
            }
        };
        self.incoming.fitted.place(array, &[from]).error(problem, remedy)
    }

    /// Other groups have time axes of their own, which the new steps must continue as well.
    pub(super) fn check_other_axes(&self, steps: &StepMap) -> Result<()> {
        let fitted = &*self.incoming.fitted;
        for (from, twin, stored) in
            self.twins().filter(|&(from, .., it)| Some(from) != fitted.key() && self.is_time_axis(it))
        {
            let (format, mut keys, mut origins) = (KeyFormat::of(stored), Vec::new(), Vec::new());
            for run in &steps.new {
                let read = read_keys(fitted, from, run.in_source())?.into_iter().zip(run.in_source());
                for (key, step) in read.filter(|(key, _)| format.number(key).is_some()) {
                    keys.push(key);
                    origins.push(step);
                }
            }
            let mut tail = read_keys(self.base, twin, self.length.saturating_sub(FIRST_LOOK)..self.length)?;
            tail.retain(|key| format.number(key).is_some());
            let Some(direction) = format.direction(&tail) else { continue };
            let may_repeat = tail.windows(2).any(|pair| pair[0] == pair[1]);
            let mut last = tail.last();
            for (key, step) in keys.iter().zip(origins) {
                if let Some(last) = last.replace(key)
                    && format.order(last, key) != Some(direction)
                    && !(may_repeat && last == key)
                {
                    let (last, time) = (format.show(last), format.show(key));
                    let problem = format!(
                        "has {time} for a new step, which does not follow {last}, the step before it"
                    );
                    let remedy = "Every group's time axis must go on. Correct the file, or keep the groups in separate stores, with --group.";
                    return Err(fitted.place(from, &[step]).error(problem, remedy));
                }
            }
        }
        Ok(())
    }

    fn steps_by_name(&self, edit: &mut Edit<'_>, allow_repeats: bool) -> Result<StepMap> {
        if let Some(it) = self
            .stepped()
            .find(|it| it.stored.is_index_coordinate() && self.incoming.fitted.pieces(it.from).is_empty())
        {
            let problem = format!("is absent, though {} tells its steps apart by it", self.base.location());
            let remedy = format!(
                "Say where the file belongs, with --label {}=..., or with --rename if it has another name for it.",
                self.dimension
            );
            return Err(self.incoming.fitted.place(it.from, &[]).error(problem, &remedy));
        }
        // If a killed run of the same command has just been completed, its files are no repeats to add again.
        let are_all_new = allow_repeats && !edit.has_completed_earlier();
        let mut stack = edit.stack(self.incoming, self.length, are_all_new)?;
        if let Some((unnamed, run)) =
            stack.unnamed.clone().zip(stack.new.first_mut()).filter(|_| !are_all_new)
        {
            let repeated = self.count_equal_steps(edit, &unnamed, *run)?;
            if repeated == run.length && unnamed.end == self.length && edit.has_completed_earlier() {
                return Ok(StepMap {
                    known: vec![Run { at: self.length - repeated, ..*run }],
                    ..StepMap::default()
                });
            }
            if repeated > 0 {
                let (store, dimension) = (self.base.location(), self.dimension);
                let problem = format!(
                    "may be in {store} already: the store has steps with the same values, {dimension} has no coordinate, and the store has not recorded which files gave them"
                );
                let remedy = "Name only the new files. If these are new, pass --allow-repeats.";
                return Err(Place::file(stack.first_new.unwrap_or_default()).error(problem, remedy));
            }
        }
        let (known, new, first_new) = (stack.known, stack.new, stack.first_new);
        Ok(StepMap { known, new, first_new, stacked: Some(stack.files), ..StepMap::default() })
    }

    /// How many of the first steps of `run` have the values of the last of the store's steps `unnamed`.
    fn count_equal_steps(&self, edit: &mut Edit<'_>, unnamed: &Range<u64>, run: Run) -> Result<u64> {
        // A few equal values can be chance, so only whole files count, or all that both sides have.
        let most = run.length.min(unnamed.end - unnamed.start);
        let seams = self.stepped().flat_map(|it| self.incoming.fitted.seams(it.from, it.axis));
        let mut candidates: BTreeSet<_> =
            seams.filter_map(|it| it.checked_sub(run.from)).chain([most]).collect();
        candidates.retain(|shared| (1..=most).contains(shared));
        let mut are_equal = |shared: u64, length: u64| -> Result<bool> {
            let runs = [Run { from: run.from, at: unnamed.end - shared, length }];
            let patches = self.stepped().filter_map(|it| {
                let placements = self.given(&it, &runs).into_iter().map(|(placement, _)| placement).collect();
                Patch::new(it.array, it.stored.shape.clone(), it.from, Some(it.axis), placements)
            });
            let deltas = edit.compare(self.incoming, patches.collect())?;
            Ok(!deltas.is_empty() && deltas.iter().all(|delta| delta.difference.is_none()))
        };
        while let Some(shared) = candidates.pop_last() {
            // One step rules most candidates out.
            if are_equal(shared, 1)? && (shared == 1 || are_equal(shared, shared)?) {
                return Ok(shared);
            }
        }
        Ok(0)
    }

    /// A step of the store, old or new, by its label or else by its file.
    pub(super) fn show_step(&self, steps: &StepMap, step: u64) -> Result<String> {
        let fitted = &*self.incoming.fitted;
        let Some(key) = fitted.key() else {
            let mut end = 0;
            let file = steps.stacked.iter().flatten().find(|file| {
                end += file.steps;
                step < end
            });
            let name = file.map(|it| &it.name).filter(|it| !it.is_empty());
            return Ok(name.map_or_else(
                || format!("step {step} of {}", self.dimension),
                |it| format!("the steps of {it}"),
            ));
        };
        let keys = match steps.new.iter().find(|run| run.in_store().contains(&step)) {
            Some(run) => read_keys(fitted, key, run.from + step - run.at..run.from + step - run.at + 1)?,
            None => read_keys(self.base, self.twin_of(key), step..step + 1)?,
        };
        Ok(KeyFormat::of(&fitted.dataset().arrays[key]).show(&keys.concat()))
    }

    /// Ranges of the store's steps, as in "2020-01-03, 2020-01-07 to 2020-01-09".
    pub(super) fn show_steps(&self, steps: &StepMap, ranges: &[Range<u64>]) -> Result<String> {
        let show = |range: &Range<u64>| {
            let (first, last) = (self.show_step(steps, range.start)?, self.show_step(steps, range.end - 1)?);
            Ok(if first == last { first } else { format!("{first} to {last}") })
        };
        let key =
            self.incoming.fitted.key().map(|it| KeyFormat::of(&self.incoming.fitted.dataset().arrays[it]));
        // A date speaks for itself, and a bare number does not.
        let prefix =
            if key.is_some_and(|it| !it.is_time()) { format!("{} ", self.dimension) } else { String::new() };
        let named =
            prefix + &ranges.iter().take(MOST_NAMED).map(show).collect::<Result<Vec<_>>>()?.join(", ");
        match ranges.iter().skip(MOST_NAMED).map(|it| it.end - it.start).sum::<u64>() {
            0 => Ok(named),
            more => Ok(format!("{named} and {more} more")),
        }
    }
}

fn interval(format: &KeyFormat, a: &Key, b: &Key) -> Option<f64> {
    Some(format.number(a)?.distance(format.number(b)?))
}

/// The median interval between `keys`, unless some repeat, as the times of observations do.
fn usual_interval(format: &KeyFormat, keys: &[Key]) -> Option<f64> {
    let mut intervals: Vec<_> = keys.windows(2).filter_map(|it| interval(format, &it[0], &it[1])).collect();
    intervals.sort_by(f64::total_cmp);
    (*intervals.first()? > 0.0).then(|| intervals[(intervals.len() - 1) / 2])
}
