//! Finds where a source's days, months, years or files end, for rectilinear chunks.

use std::cell::RefCell;
use std::collections::{HashMap, VecDeque};
use std::ops::Range;

use crate::layout::{Cuts, Grid, Period, Region};
use crate::model::{Array, Dataset, Encoding, TimeUnits, ancestors};
use crate::source::{Source, read_region};
use crate::{Error, Result};

/// How many of the latest steps show the pace at which more will come.
const RECENT_STEPS: u64 = 32;
const STEPS_PER_READ: u64 = 1 << 18;
const DAY: i128 = TimeUnits::DAY;

/// Successive steps of an array.
#[derive(Clone)]
pub struct Steps<'a> {
    pub source: &'a dyn Source,
    pub array: usize,
    pub axis: usize,
    pub range: Range<u64>,
}

/// Divides the arrays of one source, reading each time coordinate once.
pub struct Periods<'a> {
    source: &'a dyn Source,
    known: RefCell<HashMap<(usize, Period), Cuts>>,
}

impl<'a> Periods<'a> {
    /// Nothing is read yet.
    pub fn new(source: &'a dyn Source) -> Self {
        Self { source, known: RefCell::default() }
    }

    /// A cell for each `period` along an axis of the source's array that has the path of `array`.
    pub fn divide(&self, array: &Array, axis: usize, period: Period) -> Result<Cuts> {
        let arrays = &self.source.dataset().arrays;
        let array = arrays.iter().position(|it| it.path == array.path).unwrap_or_default();
        let steps = Steps { source: self.source, array, axis, range: 0..arrays[array].shape[axis] };
        let cuts = || Ok(Cuts::Listed([0].into()).extended(steps.ends(period, None)?, 1).covering(1));
        if period == Period::File {
            return cuts();
        }
        let (key, mut known) = ((steps.clock(period)?.index, period), self.known.borrow_mut());
        let cuts = known.remove(&key).map_or_else(cuts, Ok)?;
        known.insert(key, cuts.clone());
        Ok(cuts)
    }
}

/// An array of dates along one dimension.
struct Clock {
    index: usize,
    encoding: Encoding,
    units: TimeUnits,
}

impl Clock {
    /// The coordinate named after the dimension, or else another time along it in the nearest group.
    fn find(dataset: &Dataset, array: &Array, axis: usize) -> Option<Self> {
        let (name, length) = (&array.dimensions[axis].name, array.shape[axis]);
        let candidates = dataset.arrays.iter().enumerate().filter_map(|(index, it)| {
            (it.shape == [length] && it.dimensions[0].name == *name).then_some(())?;
            let distance = ancestors(array.group()).position(|group| group == it.group())?;
            let encoding = Encoding::of(it, None)?;
            let is_time = [Some(it.name()), it.text_attribute("standard_name")].contains(&Some("time"));
            Some((
                (!it.is_index_coordinate(), distance, !is_time),
                Self { index, units: encoding.time()?, encoding },
            ))
        });
        candidates.min_by_key(|(rank, _)| *rank).map(|(_, clock)| clock)
    }
}

impl Steps<'_> {
    /// Where each `period` ends, counted from the first of these steps. A last period that is not over gets room
    /// for its remaining steps, if these and the steps `before` them come at an even pace.
    pub fn ends(&self, period: Period, before: Option<&Steps<'_>>) -> Result<Vec<u64>> {
        let Range { start, end } = self.range;
        if period == Period::File {
            let seams =
                self.source.seams(self.array, self.axis).into_iter().filter(|it| *it > start && *it < end);
            return Ok(seams.chain([end]).map(|it| it - start).collect());
        }
        let (mut recent, mut ends) = (VecDeque::new(), Vec::new());
        if let Some(before) = before {
            let range = before.range.end.saturating_sub(RECENT_STEPS)..before.range.end;
            Steps { range, ..before.clone() }.visit(&before.clock(period)?, |_, it| recent.push_back(it))?;
        }
        let clock = self.clock(period)?;
        let period_of = |instant: i128| match (period, clock.units.date(instant)) {
            (Period::Year, (year, ..)) => (year, 1, 1),
            (Period::Month, (year, month, _)) => (year, month, 1),
            (_, date) => date,
        };
        self.visit(&clock, |step, instant| {
            ends.extend(
                recent.back().filter(|last| period_of(**last) != period_of(instant)).map(|_| step - start),
            );
            recent.drain(..recent.len().saturating_sub(RECENT_STEPS as usize));
            recent.push_back(instant);
        })?;
        let room =
            pace(recent.make_contiguous()).zip(recent.back()).map_or(0, |(pace, &last)| match period {
                // Months differ in length, so monthly steps are counted on the calendar.
                Period::Year if pace >= 28 * DAY => (12 - clock.units.date(last).1) as u64 / months(pace),
                _ if pace >= 28 * DAY => 0,
                _ => most(366 * DAY / pace, |count| period_of(last + count * pace) == period_of(last)) as u64,
            });
        ends.push(end - start + room);
        Ok(ends)
    }

    fn clock(&self, period: Period) -> Result<Clock> {
        let dataset = self.source.dataset();
        let array = &dataset.arrays[self.array];
        Clock::find(dataset, array, self.axis).ok_or_else(|| {
            let name = &array.dimensions[self.axis].name;
            Error::Usage(format!(
                "variable {}: a chunk for each {period} takes a coordinate along {name} with units such as \"days since 2000-01-01\", and there is none. Give the lengths, as in {name}=31+28+31.",
                array.path
            ))
        })
    }

    /// Visits each step that has a date, with its instant.
    fn visit(&self, clock: &Clock, mut visit: impl FnMut(u64, i128)) -> Result<()> {
        let Clock { index, encoding, units } = clock;
        for part in Grid::regular(&[STEPS_PER_READ]).split(&Region::from_ranges([self.range.clone()])) {
            let bytes = read_region(self.source, *index, &part)?;
            for (step, element) in (part.start[0]..).zip(bytes.chunks_exact(encoding.stored.size())) {
                let instant = encoding.number(element).and_then(|it| units.instant(encoding.unpack(it)?));
                instant.into_iter().for_each(|instant| visit(step, instant));
            }
        }
        Ok(())
    }
}

/// The time between steps, if they rise and most of them keep to it within a tenth.
fn pace(instants: &[i128]) -> Option<i128> {
    let mut gaps: Vec<_> = instants.windows(2).map(|pair| pair[1] - pair[0]).collect();
    gaps.sort_unstable();
    let median = *gaps.get(gaps.len() / 2).filter(|it| **it > 0)?;
    (2 * gaps.iter().filter(|gap| 10 * (*gap - median).abs() <= median).count() > gaps.len())
        .then_some(median)
}

/// The whole number of months that is nearest to `time`.
fn months(time: i128) -> u64 {
    (time as f64 / DAY as f64 / 30.4).round() as u64
}

/// The greatest count up to `limit` that `holds`, which zero does.
fn most(mut limit: i128, holds: impl Fn(i128) -> bool) -> i128 {
    let mut known = 0;
    while known < limit {
        let middle = (known + limit + 1) / 2;
        (known, limit) = if holds(middle) { (middle, limit) } else { (known, middle - 1) };
    }
    known
}
