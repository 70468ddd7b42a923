//! Dates as producers write them in attributes and in the names of files.

use regex_lite::{Captures, Regex};

use crate::model::{Calendar, Number, TimeUnits};

/// The calendar of dates that do not come with one.
pub(super) const CALENDAR: &str = "proleptic_gregorian";
const MONTHS: [&str; 12] =
    ["jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec"];
/// Bare digits are a date only in these years, which keeps other long numbers from passing for one.
const PLAUSIBLE_YEARS: std::ops::Range<i64> = 1800..2300;

/// A number of `unit` since 1970.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Date {
    pub count: i64,
    unit: &'static str,
}

impl Date {
    pub fn units(&self) -> String {
        format!("{} since 1970-01-01", self.unit)
    }

    /// The date as text, unless its year suggests that it is some other number.
    pub fn show_if_plausible(&self) -> Option<String> {
        let units = TimeUnits::parse(&self.units(), Some(CALENDAR))?;
        let instant = units.instant(Number::Integer(self.count.into()))?;
        PLAUSIBLE_YEARS.contains(&units.date(instant).0).then(|| units.show(instant))
    }

    /// From the ISO 8601 and UDUNITS forms. The unit is as fine as the text is, so that later files fit it too.
    fn of(text: &str) -> Option<Self> {
        let fraction =
            text.split_once('.').map(|(_, rest)| rest.bytes().take_while(u8::is_ascii_digit).count());
        let unit = match fraction.unwrap_or(0) {
            0 => "seconds",
            1..=3 => "milliseconds",
            4..=6 => "microseconds",
            _ => "nanoseconds",
        };
        let [own, wanted] = [format!("seconds since {text}"), Self { count: 0, unit }.units()]
            .map(|units| TimeUnits::parse(&units, Some(CALENDAR)));
        Some(Self { count: own?.rebase(Number::Integer(0), &wanted?)?.whole()?.try_into().ok()?, unit })
    }
}

fn month_number(name: &str) -> Option<i64> {
    MONTHS.iter().position(|it| it.eq_ignore_ascii_case(name)).map(|it| it as i64 + 1)
}

/// `YYYY-MM-DD` for a day of the year, counted from 1.
fn from_ordinal(year: i64, ordinal: i64) -> Option<String> {
    let calendar = Calendar::ProlepticGregorian;
    let (found, month, day) = calendar.date(calendar.day((year, 1, 1))? + ordinal - 1);
    (found == year).then(|| format!("{year}-{month}-{day}"))
}

/// The date that all of `text` spells. Unless a date `is_expected`, that takes a year, a month and a day with dashes,
/// or ISO 8601's `20200131T0600`.
pub(super) fn parse(text: &str, is_expected: bool) -> Option<Date> {
    let (day, rest) =
        text.split_at(text.find(['T', 't', ' ', '_', 'Z']).filter(|&it| it > 5).unwrap_or(text.len()));
    let is_digits = |it: &str| !it.is_empty() && it.bytes().all(|byte| byte.is_ascii_digit());
    let fields: Vec<_> = day.split(['-', '/', '.']).collect();
    let year = |it: &str| it.get(..4)?.parse().ok().filter(|year| PLAUSIBLE_YEARS.contains(year));
    let day = match fields[..] {
        [year, _, _] if year.len() == 4 && (is_expected || day.contains('-')) => fields.join("-"),
        [packed] if packed.len() == 8 && rest.len() > 2 && rest.starts_with('T') => packed.to_owned(),
        _ if !is_expected => return None,
        [day, month, year] if year.len() == 4 => format!("{year}-{}-{day}", month_number(month)?),
        [first, ordinal] if first.len() == 4 && ordinal.len() == 3 => {
            from_ordinal(year(first)?, ordinal.parse().ok()?)?
        }
        [first, month] if first.len() == 4 && month.len() == 2 => format!("{}-{month}-1", year(first)?),
        [packed] if is_digits(packed) => match (year(packed)?, packed.len()) {
            (year, 4) => format!("{year}-1-1"),
            (year, 6) => format!("{year}-{}-1", &packed[4..]),
            (year, 7) => from_ordinal(year, packed[4..].parse().ok()?)?,
            (_, 8) => packed.to_owned(),
            (_, 10 | 12 | 14) => format!("{}T{}", &packed[..8], &packed[8..]),
            _ => return None,
        },
        _ => return None,
    };
    Date::of(&format!("{day}{rest}"))
}

/// The last date in `path` that matches `pattern`, the expression of a `date:` label. A match does not begin in the
/// middle of a number. One that is no valid date is passed over, but never in favour of a folder above it.
pub(super) fn last_in_path(pattern: &Regex, path: &str) -> Option<Date> {
    let is_digit = |position: usize| path.as_bytes()[position].is_ascii_digit();
    let (mut matches, mut from) = (Vec::new(), 0);
    while let Some(found) = pattern.captures_at(path, from) {
        let whole = found.get(0)?;
        from = whole.start() + path[whole.start()..].chars().next()?.len_utf8();
        if whole.start() == 0 || !is_digit(whole.start() - 1) || !is_digit(whole.start()) {
            matches.push((whole.end(), found));
        }
    }
    let last_end = matches.last()?.0;
    let near = matches.iter().rev().take_while(|(end, _)| !path[*end.min(&last_end)..last_end].contains('/'));
    near.filter_map(|(_, found)| from_fields(found)).next()
}

fn from_fields(found: &Captures<'_>) -> Option<Date> {
    let field = |name: &str| found.name(name).and_then(|it| it.as_str().parse::<i64>().ok());
    // Two digits stand for 1969 to 2068, as in POSIX.
    let year = field("Y").or_else(|| field("y").map(|it| it + if it < 69 { 2000 } else { 1900 }))?;
    let month = field("m").or_else(|| month_number(found.name("b")?.as_str())).unwrap_or(1);
    let day = match field("j") {
        Some(ordinal) => from_ordinal(year, ordinal)?,
        None => format!("{year}-{month}-{}", field("d").unwrap_or(1)),
    };
    let [hour, minute, second] = ["H", "M", "S"].map(|name| field(name).unwrap_or(0));
    Date::of(&format!("{day} {hour}:{minute}:{second}"))
}
