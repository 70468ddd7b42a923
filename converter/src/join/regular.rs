//! `--every`: a time axis with one step for each interval.

use std::ops::Range;

use super::keys::{key, stored_array, stored_keys_in};
use super::variable::Variable;
use crate::Result;
use crate::error::Place;
use crate::model::{Calendar, Encoding, Every, Number, Scalar, TimeUnits, nearest_half};
use crate::source::Source;

/// More than these come from a wrong interval or a wrong date, and their times would not fit in memory.
const MOST_ADDED_STEPS: u64 = 1 << 22;
const SECOND: i128 = TimeUnits::DAY / 86_400;

/// The steps of a regular axis. Instants are those of [`TimeUnits`].
pub(super) struct Regular {
    every: Every,
    time: TimeUnits,
    calendar: Calendar,
    /// The first instant of the axis, or of the store that it continues.
    origin: i128,
    /// How many steps of that store come before this axis.
    pub offset: u64,
}

impl Regular {
    /// The axis of a time `coordinate` whose `first` key starts it. With a `store`, it is a stretch of the store's
    /// axis, and begins at the store's end if the files begin later.
    pub fn new(
        every: Every,
        coordinate: &Variable,
        first: Number,
        store: Option<&dyn Source>,
    ) -> Result<Option<Self>> {
        let encoding = coordinate.encoding(coordinate.file_arrays[0]);
        let calendar = encoding.and_then(|it| Calendar::named(it.calendar.as_deref()));
        let (Some(time), Some(calendar), Some(first)) = (coordinate.time(), calendar, first.whole()) else {
            return Ok(None);
        };
        let mut regular = Self { every, time, calendar, origin: first, offset: 0 };
        let path = coordinate.path();
        let length = store.and_then(|it| stored_array(it, path)?.1.shape.first().copied()).unwrap_or(0);
        if let Some(store) = store.filter(|_| length > 0) {
            let instant = |step| {
                Ok::<_, crate::Error>(
                    stored_keys_in(store, path, step..step + 1)?.pop().and_then(Number::whole),
                )
            };
            regular.origin = instant(0)?.unwrap_or(first);
            if instant(length - 1)?.and_then(|it| regular.step_of(it)) != Some(i128::from(length - 1)) {
                let problem = format!("does not have one step for every {every}");
                let remedy = "Leave --every out, or convert all files again with it.";
                return Err(Place::file(store.location()).variable(path).error(problem, remedy));
            }
            regular.offset = regular.step_of(first).unwrap_or(0).clamp(0, length.into()) as u64;
        }
        Ok(Some(regular))
    }

    fn month_number(&self, instant: i128) -> i128 {
        let (year, month, _) = self.time.date(instant);
        i128::from(year) * 12 + i128::from(month - 1)
    }

    /// How many intervals lie between the origin and `instant`, if that is a whole number. A month may be stamped
    /// with any of its days.
    fn step_of(&self, instant: i128) -> Option<i128> {
        let (elapsed, interval) = match self.every {
            Every::Seconds(seconds) => (instant - self.origin, i128::from(seconds) * SECOND),
            Every::Months(months) => {
                (self.month_number(instant) - self.month_number(self.origin), months.into())
            }
        };
        (elapsed % interval == 0).then(|| elapsed / interval)
    }

    /// `instant`, so many intervals later. The last day of a month stays the last.
    pub fn advance(&self, instant: i128, intervals: i128) -> i128 {
        let months = match self.every {
            Every::Seconds(seconds) => return instant + intervals * i128::from(seconds) * SECOND,
            Every::Months(months) => self.month_number(instant) + intervals * i128::from(months),
        };
        let (year, month, day) = self.time.date(instant);
        let latest = if self.calendar.day((year, month, day + 1)).is_some() { day } else { 31 };
        let (new_year, new_month) = (months.div_euclid(12) as i64, months.rem_euclid(12) as i64 + 1);
        let new_day = (1..=latest).rev().find_map(|day| self.calendar.day((new_year, new_month, day)));
        let days = new_day.zip(self.calendar.day((year, month, day))).map_or(0, |(new, old)| new - old);
        instant + i128::from(days) * TimeUnits::DAY
    }

    /// The time of a step for which there is no file.
    pub fn instant(&self, step: u64) -> i128 {
        self.advance(self.origin, (self.offset + step).into())
    }

    /// Some such steps, for messages.
    pub fn show(&self, steps: &Range<u64>) -> String {
        let [first, last] = [steps.start, steps.end - 1].map(|it| self.time.show(self.instant(it)));
        if first == last { first } else { format!("{first} to {last}") }
    }

    /// The position of a `key` on an axis that is `length` long so far, with `added` steps in gaps. The error is the
    /// problem and its remedy.
    pub fn place(&self, key: Number, length: u64, added: u64) -> Result<u64, (String, &'static str)> {
        let (every, instant) = (self.every, key.whole().unwrap_or_default());
        let (shown, origin) = (|| self.time.show(instant), || self.time.show(self.origin));
        match self.step_of(instant).map(|it| it - i128::from(self.offset)) {
            None => Err((
                format!("{} is not a whole number of {every} after the first step, {}", shown(), origin()),
                "Correct --every. If the times jitter, take the date from the name, as with --label time=date:%Y%m%d.",
            )),
            Some(..0) => Err((
                format!("{} comes before the first step, {}", shown(), origin()),
                "A regular axis rises, and grows only at its end: convert all files together.",
            )),
            Some(position) if position < length.into() => Err((
                format!("{} is a second step within one {every}", shown()),
                "Pass a shorter interval to --every, or leave it out.",
            )),
            Some(position) if position - i128::from(length) + i128::from(added) > MOST_ADDED_STEPS.into() => {
                Err((
                    format!(
                        "--every {every} would add more than {MOST_ADDED_STEPS} missing steps before {}",
                        shown()
                    ),
                    "Check that date, and the interval.",
                ))
            }
            Some(position) => Ok(position as u64),
        }
    }
}

/// The element that stands for `instant` in a time `encoding`, if there is one.
pub(super) fn encode(encoding: &Encoding, time: TimeUnits, instant: i128) -> Option<Vec<u8>> {
    let epoch = time.instant(Number::Integer(0))?;
    let (elapsed, unit) = (instant - epoch, time.instant(Number::Integer(1))? - epoch);
    let fraction = elapsed.div_euclid(unit) as f64 + elapsed.rem_euclid(unit) as f64 / unit as f64;
    let number = match encoding.scalar {
        _ if elapsed % unit == 0 => Number::Integer(elapsed / unit),
        Scalar::F16 => Number::Real(nearest_half(fraction).to_f64()),
        Scalar::F32 => Number::Real(f64::from(fraction as f32)),
        _ => Number::Real(fraction),
    };
    let element = encoding.bytes(encoding.pack(number)?.bits(encoding.scalar)?);
    (key(encoding, Some(time), &element) == Some(Number::Integer(instant))).then_some(element)
}
