//! `--every`: the interval of a regular time axis.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use crate::{Error, Result};

/// Each unit, the longest first, with the names that it goes by.
const UNITS: [(Every, &[&str]); 7] = [
    (Every::Months(12), &["year", "years", "y", "yr"]),
    (Every::Months(1), &["month", "months", "mo", "mon"]),
    (Every::Seconds(604_800), &["week", "weeks", "w"]),
    (Every::Seconds(86_400), &["d", "day", "days"]),
    (Every::Seconds(3_600), &["h", "hr", "hour", "hours"]),
    (Every::Seconds(60), &["min", "minute", "minutes"]),
    (Every::Seconds(1), &["s", "sec", "second", "seconds"]),
];

/// The time from one step to the next.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
pub enum Every {
    Seconds(u32),
    /// Months of the calendar, whatever their lengths.
    Months(u32),
}

impl FromStr for Every {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let text = text.trim().to_lowercase();
        let (count, name) = text.split_at(text.find(|it: char| !it.is_ascii_digit()).unwrap_or(text.len()));
        let parse = || {
            let count = if count.is_empty() { 1 } else { count.parse::<u32>().ok().filter(|&it| it > 0)? };
            match UNITS.iter().find(|(_, names)| names.contains(&name.trim()))?.0 {
                Self::Seconds(unit) => unit.checked_mul(count).map(Self::Seconds),
                Self::Months(unit) => unit.checked_mul(count).map(Self::Months),
            }
        };
        parse().ok_or_else(|| Error::Usage("write an interval such as 1d, 6h, 30min, 1month or 1year".into()))
    }
}

impl fmt::Display for Every {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let in_unit = |(unit, names): &(Self, &[&'static str])| match (*self, *unit) {
            (Self::Seconds(length), Self::Seconds(unit)) | (Self::Months(length), Self::Months(unit)) => {
                length.is_multiple_of(unit).then(|| (length / unit, names[0]))
            }
            _ => None,
        };
        let (count, name) = UNITS.iter().find_map(in_unit).unwrap_or_default();
        write!(f, "{count}{name}")
    }
}

impl From<Every> for String {
    fn from(every: Every) -> Self {
        every.to_string()
    }
}

impl TryFrom<String> for Every {
    type Error = Error;

    fn try_from(text: String) -> Result<Self> {
        text.parse()
    }
}
