//! Puts the steps of all files in order.

use std::cmp::Ordering;
use std::collections::HashMap;

use super::Overlap;
use super::frame::Frame;
use super::gaps::Gaps;
use super::keys::{Keys, stepped};
use super::survey::Survey;
use crate::Result;
use crate::error::Place;
use crate::model::{Finding, Number};

const MOST_GAPS_NAMED: usize = 10;

/// Successive steps of one file that are successive in the series too.
#[derive(Clone, Copy)]
pub(super) struct Run {
    /// The first step, counted in the series.
    pub start: u64,
    /// The same step, counted in the file.
    pub first: u64,
    pub length: u64,
    pub file: u32,
}

pub(super) struct Timeline {
    /// By start, then by the rank of the file. Runs that share any step share all.
    runs: Vec<Run>,
    pub length: u64,
    /// Each file's place in the series: by its first step, then its last, then its name.
    pub ranks: Vec<u32>,
    /// For each file, its entry in `kinds`.
    kind_of: Vec<usize>,
    /// The sets of joined data variables that files have.
    kinds: Vec<Vec<usize>>,
}

/// The keys at a file's two ends.
struct Extent {
    file: u32,
    first: Number,
    last: Number,
}

/// A step's key, its file and its index there.
type PlacedStep = (Number, u32, u64);

struct Builder<'a> {
    survey: &'a Survey,
    frame: &'a Frame,
    keys: &'a Keys<'a>,
    timeline: Timeline,
    gaps: Gaps,
    /// How many steps were in more than one file.
    repeats: u64,
}

impl Timeline {
    /// Steps are held one by one only for files whose ranges overlap.
    pub fn new(
        survey: &Survey,
        frame: &Frame,
        keys: &Keys<'_>,
        overlap: Overlap,
        notes: &mut Vec<Finding>,
    ) -> Result<Self> {
        let (mut extents, is_falling) = extents(survey, frame, keys)?;
        let order = |a: Number, b: Number| if is_falling { b.order(a) } else { a.order(b) };
        extents.sort_by(|a, b| order(a.first, b.first).then(order(a.last, b.last)));
        let count = frame.lengths.len();
        let mut ranks: Vec<_> = (count as u32..2 * count as u32).collect();
        extents.iter().zip(0..).for_each(|(extent, rank)| ranks[extent.file as usize] = rank);
        let (kind_of, kinds) = kinds(survey, frame);
        let timeline = Self { runs: Vec::new(), length: 0, ranks, kind_of, kinds };
        let mut builder = Builder { survey, frame, keys, timeline, gaps: Gaps::default(), repeats: 0 };

        let mut extents = extents.iter().peekable();
        while let Some(extent) = extents.next() {
            let (mut cluster, mut last) = (vec![extent.file], extent.last);
            while let Some(next) = extents.next_if(|it| order(it.first, last).is_le()) {
                cluster.push(next.file);
                last = std::cmp::max_by(last, next.last, |a, b| order(*a, *b));
            }
            builder.add_cluster(&cluster, &order, overlap)?;
        }
        Ok(builder.finish(overlap, notes))
    }

    /// The runs that cover each stretch of the series, in order.
    pub fn stretches(&self) -> impl Iterator<Item = &[Run]> {
        self.runs.chunk_by(|a, b| a.start == b.start)
    }

    /// Whether two files that share a step repeat each other, and do not bring different variables to it.
    pub fn are_repeats(&self, a: u32, b: u32) -> bool {
        let [a, b] = [a, b].map(|file| &self.kinds[self.kind_of[file as usize]]);
        let is_within = |a: &[usize], b: &[usize]| !a.is_empty() && a.iter().all(|it| b.contains(it));
        a == b || is_within(a, b) || is_within(b, a)
    }
}

/// Each file's extent, and whether the coordinate falls in every file that has several steps.
fn extents(survey: &Survey, frame: &Frame, keys: &Keys<'_>) -> Result<(Vec<Extent>, bool)> {
    let (mut extents, mut rises, mut falls) = (Vec::new(), false, false);
    for file in stepped(frame) {
        let keys = keys.read(&survey.files, frame, file)?;
        rises |= keys.windows(2).any(|it| it[0].order(it[1]).is_lt());
        falls |= keys.windows(2).any(|it| it[0].order(it[1]).is_gt());
        let ends = keys.iter().min_by(|a, b| a.order(**b)).zip(keys.iter().max_by(|a, b| a.order(**b)));
        extents.extend(ends.map(|(&first, &last)| Extent { file, first, last }));
    }
    if falls && !rises {
        extents.iter_mut().for_each(|it| std::mem::swap(&mut it.first, &mut it.last));
    }
    Ok((extents, falls && !rises))
}

fn kinds(survey: &Survey, frame: &Frame) -> (Vec<usize>, Vec<Vec<usize>>) {
    let data: Vec<_> = frame.joined(survey).filter(|it| it.is_data).collect();
    let mut kinds = indexmap::IndexSet::new();
    let held = |file| (0..data.len()).filter(|&it| data[it].holding(file).is_some()).collect::<Vec<_>>();
    let kind_of = (0..frame.lengths.len() as u32).map(|file| kinds.insert_full(held(file)).0).collect();
    (kind_of, kinds.into_iter().collect())
}

impl Builder<'_> {
    fn add_cluster(
        &mut self,
        cluster: &[u32],
        order: &dyn Fn(Number, Number) -> Ordering,
        overlap: Overlap,
    ) -> Result<()> {
        let mut steps: Vec<PlacedStep> = Vec::new();
        for &file in cluster {
            let keys = self.keys.read(&self.survey.files, self.frame, file)?;
            steps.extend(keys.into_iter().zip(0..).map(|(key, index)| (key, file, index)));
        }
        steps.sort_by(|a, b| order(a.0, b.0));
        let mut previous: &[PlacedStep] = &[];
        for sharers in steps.chunk_by(|a, b| a.0 == b.0) {
            if let Some(pair) = self.repeat_among(sharers) {
                if overlap == Overlap::Refuse {
                    return Err(self.refusal(pair, &steps));
                }
                self.repeats += 1;
            }
            let Timeline { runs, length, .. } = &mut self.timeline;
            let follows =
                |(before, step): (&PlacedStep, &PlacedStep)| (before.1, before.2 + 1) == (step.1, step.2);
            if previous.len() == sharers.len() && previous.iter().zip(sharers).all(follows) {
                runs.iter_mut().rev().take(sharers.len()).for_each(|run| run.length += 1);
            } else {
                runs.extend(sharers.iter().map(|&(_, file, first)| Run {
                    start: *length,
                    first,
                    length: 1,
                    file,
                }));
            }
            *length += 1;
            self.gaps.add(sharers[0].0);
            previous = sharers;
        }
        Ok(())
    }

    /// Two files that hold one step for the same variables. They may be one file.
    fn repeat_among(&self, sharers: &[PlacedStep]) -> Option<(u32, u32)> {
        let mut pairs =
            (1..sharers.len()).flat_map(|later| (0..later).map(move |it| (sharers[it].1, sharers[later].1)));
        pairs.find(|&(a, b)| self.timeline.are_repeats(a, b))
    }

    fn refusal(&self, (first, other): (u32, u32), steps: &[PlacedStep]) -> crate::Error {
        let files = &self.survey.files;
        let is_shared = |sharers: &&[PlacedStep]| {
            let mut counts = HashMap::<_, u32>::new();
            sharers.iter().for_each(|it| *counts.entry(it.1).or_default() += 1);
            counts.contains_key(&first) && counts.get(&other) > Some(&u32::from(first == other))
        };
        let shared: Vec<_> = steps.chunk_by(|a, b| a.0 == b.0).filter(is_shared).map(|it| it[0].0).collect();
        let which = match shared[..] {
            [first, .., last] => {
                format!("{} steps, from {} to {},", shared.len(), self.keys.show(first), self.keys.show(last))
            }
            _ => format!("the step {}", shared.first().map(|&it| self.keys.show(it)).unwrap_or_default()),
        };
        let problem = match first == other {
            true => format!("repeats {which} within the file"),
            false => format!("overlaps {}: both hold {}", files.name(first), which.trim_end_matches(',')),
        };
        let variable = self.keys.column().map_or(&*self.frame.dimension, |it| it.path());
        let remedy = "Pass --overlap first or --overlap last to keep one of each. If the files are members of an ensemble, pass --concat with the name of a new dimension.";
        Place::file(files.name(other)).variable(variable).error(problem, remedy)
    }

    fn finish(self, overlap: Overlap, notes: &mut Vec<Finding>) -> Timeline {
        let mut note =
            |reason| notes.push(Finding::new(self.keys.column().map_or("", |it| it.path()), reason));
        if self.repeats > 0 {
            let kept = if overlap == Overlap::First { "first" } else { "last" };
            note(format!("steps that repeat: {}; the {kept} of each is kept", self.repeats));
        }
        let (gaps, count) =
            if matches!(self.keys, Keys::Values(..)) { self.gaps.finish() } else { (Vec::new(), 0) };
        for &(before, after) in gaps.iter().take(MOST_GAPS_NAMED) {
            note(format!(
                "a gap in the series between {} and {}",
                self.keys.show(before),
                self.keys.show(after)
            ));
        }
        if let more @ 1.. = count - gaps.len().min(MOST_GAPS_NAMED) as u64 {
            note(format!("further gaps in the series: {more}"));
        }
        self.timeline
    }
}
