//! Puts the steps of all files in order along one dimension.

use std::cmp::Ordering;
use std::collections::{HashMap, HashSet};
use std::ops::Range;

use super::dimension::JoinedDimension;
use super::gaps::Gaps;
use super::keys::Keys;
use super::regular::Regular;
use super::runs::{Run, Runs, RunsBuilder};
use super::survey::Survey;
use crate::Result;
use crate::model::{Finding, Number, Overlap};

const MOST_GAPS_NAMED: usize = 10;

/// One joined dimension, with its steps in order.
pub(super) struct Axis {
    pub dimension: JoinedDimension,
    pub keys: Keys,
    pub steps: Steps,
    /// With `--every`.
    pub regular: Option<Regular>,
}

/// The steps along one dimension.
#[derive(Default)]
pub(super) struct Steps {
    pub length: u64,
    pub runs: Runs,
    /// The steps that `--every` adds.
    pub gaps: Vec<Range<u64>>,
    /// How many steps have the key of an earlier one in their own file.
    pub inner_repeats: u64,
    /// What is said about gaps.
    pub notes: Vec<String>,
}

/// How steps with equal keys are treated. By default the n-th of them in each file are one step.
#[derive(Default)]
pub(super) struct Ties {
    /// Which one a file keeps of its own, unless it keeps all.
    pub within_file: Overlap,
    /// The pairs of files, the lower number first, that never share a step.
    pub apart: HashSet<(u32, u32)>,
}

impl Axis {
    pub fn name(&self) -> &str {
        &self.dimension.name
    }

    /// The key of a step that some file has.
    fn key_at(&self, survey: &Survey, step: u64) -> Option<Number> {
        let run = self.steps.runs.all().iter().find(|it| it.steps().contains(&step))?;
        let keys = self.keys.read(survey, &self.dimension, run.file).ok()?;
        keys.get((run.first + (step - run.start)) as usize).copied()
    }

    /// One step, or the first and the last of several: `time=2020-01-01 to 2020-01-03`.
    pub fn show(&self, survey: &Survey, steps: &Range<u64>) -> String {
        let Some(index) = self.keys.variable() else {
            let run = self.steps.runs.all().iter().find(|it| it.steps().contains(&steps.start));
            return format!(
                "the {} of {}",
                self.name(),
                run.map(|it| survey.files.name(it.file)).unwrap_or_default()
            );
        };
        let show = |step| self.key_at(survey, step).map(|it| self.keys.show(it)).unwrap_or_default();
        let (name, first) = (survey.variables[index].array.name(), show(steps.start));
        match steps.end - steps.start {
            1 => format!("{name}={first}"),
            _ => format!("{name}={first} to {}", show(steps.end - 1)),
        }
    }

    /// Whether every file that has steps has the same ones.
    pub fn is_shared_by_all(&self) -> bool {
        self.steps.runs.all().iter().all(|it| it.steps() == self.steps.runs.all()[0].steps())
    }

    /// The notes on gaps.
    pub fn notes(&self, survey: &Survey) -> impl Iterator<Item = Finding> {
        let path = self.keys.variable().map_or("", |it| survey.variables[it].path());
        self.steps.notes.iter().map(move |it| Finding::remark(path, it))
    }
}

/// What one pass over a file's keys shows.
struct Extent {
    file: u32,
    first: Number,
    last: Number,
    /// Whether the keys rise strictly, or fall strictly.
    direction: Option<Ordering>,
}

/// The range of every file's keys.
pub(super) struct Extents {
    files: Vec<Extent>,
    /// Whether the keys fall in every file that has several.
    is_falling: bool,
    /// Whether some file has keys that repeat or go up and down.
    pub has_ties: bool,
}

/// A step's key, its file and its index there.
type KeyedStep = (Number, u32, u64);

impl Extents {
    pub fn new(survey: &Survey, dimension: &JoinedDimension, keys: &Keys) -> Result<Self> {
        let (mut files, mut rises, mut falls) = (Vec::new(), false, false);
        for file in dimension.files() {
            let (mut ends, mut last, mut seen) = (None::<(Number, Number)>, None::<Number>, [false; 3]);
            keys.for_each(survey, dimension, file, |key| {
                if let Some(last) = last.replace(key) {
                    seen[(last.order(key) as i8 + 1) as usize] = true;
                }
                let (least, greatest) = ends.unwrap_or((key, key));
                let order = |a: &Number, b: &Number| a.order(*b);
                ends = Some((std::cmp::min_by(least, key, order), std::cmp::max_by(greatest, key, order)));
                Ok(())
            })?;
            (rises, falls) = (rises || seen[0], falls || seen[2]);
            let direction = match seen {
                [_, false, false] => Some(Ordering::Less),
                [false, false, true] => Some(Ordering::Greater),
                _ => None,
            };
            files.extend(ends.map(|(first, last)| Extent { file, first, last, direction }));
        }
        let (is_falling, has_ties) = (falls && !rises, files.iter().any(|it| it.direction.is_none()));
        if is_falling {
            files.iter_mut().for_each(|it| std::mem::swap(&mut it.first, &mut it.last));
        }
        files.sort_by(|a, b| order(is_falling, a.first, b.first).then(order(is_falling, a.last, b.last)));
        Ok(Self { files, is_falling, has_ties })
    }

    /// The key that comes first.
    pub fn first(&self) -> Option<Number> {
        self.files.first().map(|it| it.first)
    }

    /// Orders the steps. They are held one by one only for files that overlap or are out of order.
    pub fn order(
        &self,
        survey: &Survey,
        dimension: &JoinedDimension,
        keys: &Keys,
        regular: Option<&Regular>,
        ties: &Ties,
    ) -> Result<Steps> {
        let order = |a, b| order(self.is_falling, a, b);
        let direction = if self.is_falling { Ordering::Greater } else { Ordering::Less };
        let mut builder = Builder {
            survey,
            keys,
            regular,
            steps: Steps::default(),
            runs: RunsBuilder::default(),
            gaps: Gaps::default(),
            added: 0,
        };
        let mut extents = self.files.iter().peekable();
        while let Some(extent) = extents.next() {
            let (mut overlapping, mut last) = (vec![extent.file], extent.last);
            while let Some(next) = extents.next_if(|it| order(it.first, last).is_le()) {
                overlapping.push(next.file);
                last = std::cmp::max_by(last, next.last, |a, b| order(*a, *b));
            }
            if overlapping.len() == 1 && extent.direction == Some(direction) {
                let mut index = 0;
                keys.for_each(survey, dimension, extent.file, |key| {
                    index += 1;
                    builder.add_step(&[(key, extent.file, index - 1)])
                })?;
                continue;
            }
            let count: u64 = overlapping.iter().map(|&file| dimension.steps(file)).sum();
            // Sorting takes half as much again.
            survey.require_memory(count.saturating_mul(3 * size_of::<KeyedStep>() as u64 / 2))?;
            let mut steps: Vec<KeyedStep> = Vec::with_capacity(count as usize);
            for &file in &overlapping {
                let before = steps.len();
                keys.for_each(survey, dimension, file, |key| {
                    steps.push((key, file, (steps.len() - before) as u64));
                    Ok(())
                })?;
            }
            steps.sort_by(|a, b| order(a.0, b.0));
            steps.chunk_by(|a, b| a.0 == b.0).try_for_each(|tied| builder.add_tied(tied, ties))?;
        }
        Ok(builder.finish())
    }
}

fn order(is_falling: bool, a: Number, b: Number) -> Ordering {
    if is_falling { b.order(a) } else { a.order(b) }
}

struct Builder<'a> {
    survey: &'a Survey,
    keys: &'a Keys,
    regular: Option<&'a Regular>,
    steps: Steps,
    runs: RunsBuilder,
    gaps: Gaps,
    /// How many steps `--every` has added.
    added: u64,
}

impl Builder<'_> {
    /// Adds the steps of the files that have one key. Those of each file stand together.
    fn add_tied(&mut self, tied: &[KeyedStep], ties: &Ties) -> Result<()> {
        let mut steps: Vec<Vec<KeyedStep>> = Vec::new();
        for own in tied.chunk_by(|a, b| a.1 == b.1) {
            self.steps.inner_repeats += own.len() as u64 - 1;
            let kept = match ties.within_file {
                Overlap::Refuse => own,
                Overlap::First => &own[..1],
                Overlap::Last => &own[own.len() - 1..],
            };
            let is_apart =
                |other: &KeyedStep| ties.apart.contains(&(other.1.min(own[0].1), other.1.max(own[0].1)));
            let mut position = 0;
            for &step in kept {
                while !ties.apart.is_empty() && steps.get(position).is_some_and(|it| it.iter().any(is_apart))
                {
                    position += 1;
                }
                match steps.get_mut(position) {
                    Some(sharers) => sharers.push(step),
                    None => steps.push(vec![step]),
                }
                position += 1;
            }
        }
        steps.iter().try_for_each(|sharers| self.add_step(sharers))
    }

    /// Adds one step of the series, which one or more files have.
    fn add_step(&mut self, sharers: &[KeyedStep]) -> Result<()> {
        let ((key, file, _), Steps { length, gaps, .. }) = (sharers[0], &mut self.steps);
        if let Some(regular) = self.regular {
            let position = regular.place(key, *length, self.added).map_err(|(problem, remedy)| {
                let path = self.keys.variable().map_or("", |it| self.survey.variables[it].path());
                self.survey.files.place(file, path).error(problem, remedy)
            })?;
            gaps.extend((position > *length).then_some(*length..position));
            self.added += position - *length;
            *length = position;
        }
        for &(_, file, first) in sharers {
            self.runs.add(Run { file, start: *length, first, length: 1 });
        }
        *length += 1;
        self.gaps.add(key);
        Ok(())
    }

    fn finish(self) -> Steps {
        let Self { keys, regular, mut steps, runs, gaps, .. } = self;
        let (named, count): (Vec<_>, _) = match regular {
            Some(regular) => {
                let note = |gap| format!("no file has {}; left missing", regular.show(gap));
                (steps.gaps.iter().take(MOST_GAPS_NAMED).map(note).collect(), steps.gaps.len() as u64)
            }
            None if matches!(keys, Keys::Values(..)) && steps.inner_repeats == 0 => {
                let (gaps, count) = gaps.finish();
                let note = |&(before, after): &(Number, Number)| {
                    format!(
                        "has a gap in the series between {} and {}; add the missing files, or pass --every to keep room for them",
                        keys.show(before),
                        keys.show(after)
                    )
                };
                (gaps.iter().take(MOST_GAPS_NAMED).map(note).collect(), count)
            }
            None => (Vec::new(), 0),
        };
        let more = count - named.len() as u64;
        steps.notes = named;
        steps.notes.extend((more > 0).then(|| format!("has further gaps in the series: {more} more")));
        Steps { runs: runs.finish(), ..steps }
    }
}

/// The steps of the files at the places that they have among a store's `labels`. The error is the first file with a
/// label that the store lacks, and that label.
pub(super) fn align(
    survey: &Survey,
    dimension: &JoinedDimension,
    keys: &Keys,
    labels: &[String],
) -> Result<Result<Steps, (u32, String)>> {
    let mut places = HashMap::<&str, Vec<u64>>::new();
    labels.iter().zip(0..).for_each(|(label, place)| places.entry(label).or_default().push(place));
    let mut runs = RunsBuilder::default();
    for file in dimension.files() {
        let mut occurrences = HashMap::<String, usize>::new();
        for (key, first) in keys.read(survey, dimension, file)?.into_iter().zip(0..) {
            let label = keys.show(key);
            let seen = occurrences.entry(label.clone()).or_default();
            let Some(&start) = places.get(&*label).and_then(|it| it.get(*seen)) else {
                return Ok(Err((file, label)));
            };
            *seen += 1;
            runs.add(Run { file, start, first, length: 1 });
        }
    }
    Ok(Ok(Steps { length: labels.len() as u64, runs: runs.finish(), ..Steps::default() }))
}
