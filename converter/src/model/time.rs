//! CF time: `UNIT since EPOCH` in a calendar, counted in whole nanoseconds.

use std::ops::Range;

use super::{Calendar, Number};

const SECOND: i128 = 1_000_000_000;
const DAY: i128 = 86_400 * SECOND;
/// Some thirty million years. Values beyond are fills or damage.
const LONGEST: i128 = 1_000_000_000_000_000 * SECOND;
/// Each unit's name, its length and its abbreviations, the longest first.
const UNITS: [(&str, i128, &[&str]); 7] = [
    ("days", DAY, &["d"]),
    ("hours", 3_600 * SECOND, &["h", "hr", "hrs"]),
    ("minutes", 60 * SECOND, &["min", "mins"]),
    ("seconds", SECOND, &["s", "sec", "secs"]),
    ("milliseconds", 1_000_000, &["ms", "msec", "msecs", "millisec", "millisecs"]),
    ("microseconds", 1_000, &["us", "usec", "usecs", "microsec", "microsecs"]),
    ("nanoseconds", 1, &["ns", "nsec", "nsecs"]),
];

/// What the numbers of a time variable count. An instant is nanoseconds since the calendar's day 0.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct TimeUnits {
    calendar: Calendar,
    unit: i128,
    epoch: i128,
}

impl TimeUnits {
    /// How far apart instants are that are a day apart.
    pub const DAY: i128 = DAY;

    /// Reads `units` and `calendar` attributes. Months and years count only where they have one length.
    pub fn parse(units: &str, calendar: Option<&str>) -> Option<Self> {
        let calendar = Calendar::named(calendar)?;
        let units = units.to_ascii_lowercase();
        let (name, epoch) = units.split_once(" since ")?;
        let name = name.trim();
        let unit = match (name.strip_suffix('s').unwrap_or(name), calendar) {
            ("week", _) => 7 * DAY,
            ("month", Calendar::Day360) => 30 * DAY,
            ("common_year", Calendar::NoLeap) => 365 * DAY,
            (singular, _) => {
                let is_meant = |full: &str| full.strip_suffix('s') == Some(singular);
                UNITS.iter().find(|(full, _, short)| is_meant(full) || short.contains(&name))?.1
            }
        };
        Some(Self { calendar, unit, epoch: parse_period(epoch, calendar)?.start })
    }

    /// The instants that a date stands for in this calendar: its whole year, month, day, hour, minute or second.
    pub fn period(&self, date: &str) -> Option<Range<i128>> {
        parse_period(date, self.calendar)
    }

    /// The text `units` that this was parsed from, then the same epoch in each shorter unit: hours, minutes and so on.
    pub fn refinements(&self, units: &str) -> Vec<String> {
        let since = &units[units.to_ascii_lowercase().find(" since ").unwrap_or_default()..];
        let shorter = UNITS.iter().filter(|(_, length, _)| *length < self.unit);
        std::iter::once(units.to_owned()).chain(shorter.map(|(name, ..)| format!("{name}{since}"))).collect()
    }

    /// The instant that a value stands for. A double stands for the whole second, millisecond or microsecond that
    /// rounds to it, as 1/24 of a day does for an hour, or else for the nearest nanosecond. Only cftime reads the
    /// models' calendars, and it stops at microseconds.
    pub fn instant(&self, value: Number) -> Option<i128> {
        let real = value.to_f64().abs();
        self.instant_within(value, real.next_up() - real, &[SECOND, 1_000_000, 1_000])
    }

    /// The instant that the writer of a float32 most likely meant, which can be minutes from what readers show.
    pub fn likely_instant(&self, single: Number) -> Option<i128> {
        let real = single.to_f64().abs() as f32;
        self.instant_within(
            single,
            (real.next_up() - real).into(),
            &[3_600 * SECOND, 60 * SECOND, SECOND, 1_000_000],
        )
    }

    /// The first whole number of `grains` that lies within half a `spacing` of `value`.
    fn instant_within(&self, value: Number, spacing: f64, grains: &[i128]) -> Option<i128> {
        let elapsed = match value.whole() {
            Some(whole) => whole.checked_mul(self.unit)?,
            None => {
                let (real, unit) = (value.to_f64(), self.unit as f64);
                let whole = Number::Real(real.trunc()).whole()?;
                let nearest = whole.checked_mul(self.unit)? + (real.fract() * unit).round() as i128;
                let round = |grain: &i128| (nearest + grain / 2).div_euclid(*grain) * grain;
                let is_near = |it: &i128| it.abs_diff(nearest) as f64 <= spacing / 2.0 * unit + 0.5;
                let finest = if self.calendar.is_gregorian() || self.unit < 1_000 { 1 } else { 1_000 };
                grains.iter().map(round).find(is_near).unwrap_or(round(&finest))
            }
        };
        (-LONGEST..LONGEST).contains(&elapsed).then(|| self.epoch + elapsed)
    }

    /// The integer or double that means in `other` exactly what `value` means here, if there is one.
    pub fn rebase(&self, value: Number, other: &Self) -> Option<Number> {
        if self.calendar != other.calendar
            && self.date(self.instant(value)?) != other.date(self.instant(value)?)
        {
            return None;
        }
        let shift = self.epoch - other.epoch;
        if let (Number::Real(real), true) = (value, self.unit == other.unit && shift % self.unit == 0) {
            let shift = Number::Integer(shift / self.unit).real()?;
            let sum = real + shift;
            if sum - real == shift && sum - shift == real {
                return Some(Number::Real(sum));
            }
        }
        let elapsed = self.instant(value)? - other.epoch;
        if elapsed % other.unit == 0 {
            return Some(Number::Integer(elapsed / other.unit));
        }
        // A double holds a fraction only when its denominator is a power of two.
        let twos = other.unit.trailing_zeros();
        let odd = other.unit >> twos;
        let numerator = (elapsed % odd == 0).then(|| Number::Integer(elapsed / odd))?;
        Some(Number::Real(numerator.real()? / (1_u64 << twos) as f64))
    }

    /// The year, month and day of an instant.
    pub fn date(&self, instant: i128) -> (i64, i64, i64) {
        self.civil(instant).0
    }

    /// The date of an instant, and the time since that midnight.
    fn civil(&self, instant: i128) -> ((i64, i64, i64), i128) {
        let date = |instant: i128| self.calendar.date(instant.div_euclid(DAY) as i64);
        let instant = instant - i128::from(self.calendar.leap_seconds(date(instant))) * SECOND;
        (date(instant), instant.rem_euclid(DAY))
    }

    /// An instant as a date, with the time of day unless that is midnight.
    pub fn show(&self, instant: i128) -> String {
        let ((year, month, day), time) = self.civil(instant);
        let (seconds, fraction) = (time / SECOND, format!(".{:09}", time % SECOND));
        let clock = format!("T{:02}:{:02}:{:02}", seconds / 3600, seconds / 60 % 60, seconds % 60);
        let clock = if time == 0 { "" } else { &clock };
        format!(
            "{year:04}-{month:02}-{day:02}{clock}{}",
            fraction.trim_end_matches('0').trim_end_matches('.')
        )
    }
}

fn digits(text: &str) -> Option<i64> {
    (text.len() <= 9 && text.bytes().all(|it| it.is_ascii_digit())).then(|| text.parse().ok())?
}

/// The instants that a date in a form of UDUNITS stands for: `1992-10-8 15:15:42.5 -6:00`, `2000-01-01T00:00Z`, `1-1`.
pub(super) fn parse_period(text: &str, calendar: Calendar) -> Option<Range<i128>> {
    let text = &text.trim().to_ascii_lowercase();
    let text = ["utc", "gmt", "z"].iter().find_map(|zone| text.strip_suffix(zone)).unwrap_or(text.as_str());
    let (sign, text) = text.strip_prefix('-').map_or((1, text), |rest| (-1, rest));
    let (date, rest) = text.split_once([' ', 't', '_']).unwrap_or((text, ""));
    let (date, next) = match date.split('-').map(digits).collect::<Option<Vec<_>>>()?[..] {
        [packed] if date.len() == 8 => ((sign * packed / 10_000, packed / 100 % 100, packed % 100), None),
        [year] if date.len() <= 4 => ((sign * year, 1, 1), Some((sign * year + 1, 1, 1))),
        [year, month] => ((sign * year, month, 1), Some((sign * year + month / 12, month % 12 + 1, 1))),
        [year, month, day] => ((sign * year, month, day), None),
        _ => return None,
    };
    let rest = rest.trim();
    let (clock, zone) = rest.split_at(rest.find([' ', '+', '-']).unwrap_or(rest.len()));
    let zone = zone.trim();
    let (east, zone) = zone.strip_prefix('-').map_or((1, zone.trim_start_matches('+')), |rest| (-1, rest));
    let midnight =
        |date| Some(i128::from(calendar.day(date)?) * DAY + i128::from(calendar.leap_seconds(date)) * SECOND);
    let start = midnight(date)?;
    let length = match (clock.split_once('.'), clock.matches(':').count(), clock.len()) {
        (.., 0) => next.and_then(midnight).map_or(DAY, |end| end - start),
        (Some((_, fraction)), ..) => SECOND / 10_i128.pow(fraction.len().min(9) as u32),
        (_, 0, ..=2) => 3_600 * SECOND,
        (_, 1, _) | (_, 0, ..=4) => 60 * SECOND,
        _ => SECOND,
    };
    let start = start + parse_clock(clock)? - east * parse_clock(zone)?;
    Some(start..start + length)
}

/// Nanoseconds in `15:15:42.5`, `15:15`, `15`, `1515` or nothing.
fn parse_clock(text: &str) -> Option<i128> {
    if text.is_empty() {
        return Some(0);
    }
    let (whole, fraction) = text.split_once('.').unwrap_or((text, ""));
    let fraction = digits(&format!("{:0<9}", fraction.trim_end_matches('0')))?;
    let (hours, minutes, seconds) = match whole.split(':').map(digits).collect::<Option<Vec<_>>>()?[..] {
        [hours, minutes, seconds] => (hours, minutes, seconds),
        [packed] if whole.len() == 6 => (packed / 10_000, packed / 100 % 100, packed % 100),
        _ if fraction != 0 => return None,
        [hours, minutes] => (hours, minutes, 0),
        [packed] if whole.len() > 2 => (packed / 100, packed % 100, 0),
        [hours] => (hours, 0, 0),
        _ => return None,
    };
    let is_valid = hours <= 24 && minutes < 60 && seconds <= 60;
    is_valid.then(|| i128::from((hours * 60 + minutes) * 60 + seconds) * SECOND + i128::from(fraction))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn units(text: &str) -> TimeUnits {
        TimeUnits::parse(text, None).unwrap()
    }

    #[test]
    fn epochs_are_read_as_people_write_them() {
        for (epoch, meant) in [
            ("1992-10-8 15:15:42.5 -6:00", "1992-10-08T21:15:42.5"),
            ("2000-01-01T00:00:00Z", "2000-01-01"),
            ("2000-01-01 00:00:00.0 UTC ", "2000-01-01"),
            ("2000-01-01 05:30+0530", "2000-01-01"),
            ("2000-1-1 0:0:0 0:00", "2000-01-01"),
            ("2000-01-01_06", "2000-01-01T06:00:00"),
            ("20000102T030405", "2000-01-02T03:04:05"),
            ("1-1-1", "0001-01-01"),
            ("1850", "1850-01-01"),
        ] {
            let parsed = units(&format!("Hours since {epoch}"));
            assert_eq!(parsed.show(parsed.epoch), meant);
        }
        for text in [
            "months since 2000-01-01",
            "days since 2000-02-30",
            "days since launch",
            "days",
            "d since 1-1-1 1.5",
        ] {
            assert_eq!(TimeUnits::parse(text, None), None, "{text}");
        }
    }

    #[test]
    fn rebasing_is_exact_or_declined() {
        let (days, early) = (units("days since 2000-01-01"), units("days since 1900-01-01"));
        let hours = units("hours since 1900-01-01");
        assert_eq!(days.rebase(Number::Real(0.25), &early), Some(Number::Real(36_524.25)));
        assert_eq!(days.rebase(Number::Real(1.0 / 24.0), &early), None);
        assert_eq!(early.rebase(Number::Real(36_524.0 + 1.0 / 24.0), &hours), Some(Number::Integer(876_577)));
        assert_eq!(hours.rebase(Number::Integer(-6), &early), Some(Number::Real(-0.25)));
        assert_eq!(days.rebase(Number::Real(9.97e36), &hours), None);
    }

    #[test]
    fn utc_counts_leap_seconds() {
        let utc = |text| TimeUnits::parse(text, Some("utc")).unwrap();
        let rebased =
            utc("s since 2017-01-01").rebase(Number::Integer(0), &utc("s since 2016-12-31 23:59:59"));
        assert_eq!(rebased, Some(Number::Integer(2)));
    }
}
