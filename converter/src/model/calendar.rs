//! The calendars of CF 1.12, section 4.4.2, as counts of days.

/// A way to count days.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Calendar {
    /// Julian up to 1582-10-04, and Gregorian from the next day, 1582-10-15.
    Standard,
    ProlepticGregorian,
    Julian,
    NoLeap,
    AllLeap,
    Day360,
    /// Gregorian, with leap seconds.
    Utc,
    Tai,
}

/// A year, a month and a day, as they are written.
pub type Date = (i64, i64, i64);

const LAST_JULIAN: Date = (1582, 10, 4);
const FIRST_GREGORIAN: Date = (1582, 10, 15);
/// The years whose January, and those whose July, came after a leap second (IERS Bulletin C).
const LEAPS_BEFORE_JANUARY: [i64; 16] =
    [1973, 1974, 1975, 1976, 1977, 1978, 1979, 1980, 1988, 1990, 1991, 1996, 1999, 2006, 2009, 2017];
const LEAPS_BEFORE_JULY: [i64; 11] = [1972, 1981, 1982, 1983, 1985, 1992, 1993, 1994, 1997, 2012, 2015];

impl Calendar {
    /// The calendar that a `calendar` attribute names, or that its absence implies.
    pub fn named(name: Option<&str>) -> Option<Self> {
        Some(match name.unwrap_or_default().trim().to_lowercase().as_str() {
            "" | "standard" | "gregorian" => Self::Standard,
            "proleptic_gregorian" => Self::ProlepticGregorian,
            "julian" => Self::Julian,
            "noleap" | "365_day" => Self::NoLeap,
            "all_leap" | "366_day" => Self::AllLeap,
            "360_day" => Self::Day360,
            "utc" => Self::Utc,
            "tai" => Self::Tai,
            _ => return None,
        })
    }

    /// Whether it is one of the two that agree from 1582-10-15 on.
    pub(super) fn is_gregorian(self) -> bool {
        matches!(self, Self::Standard | Self::ProlepticGregorian)
    }

    /// The number of a date's day, unless the calendar lacks the date.
    pub fn day(self, date: Date) -> Option<i64> {
        let (year, month, day) = date;
        if self == Self::Standard {
            return match date {
                _ if date <= LAST_JULIAN => Self::Julian.day(date),
                _ if date >= FIRST_GREGORIAN => Self::ProlepticGregorian.day(date),
                _ => None,
            };
        }
        // The Julian calendar goes from the year -1 straight to 1.
        let year = match (self, year) {
            (Self::Julian, 0) => return None,
            (Self::Julian, ..0) => year + 1,
            _ => year,
        };
        let exists = (1..=12).contains(&month) && (1..=self.month_length(year, month)).contains(&day);
        let earlier_months = || (1..month).map(|earlier| self.month_length(year, earlier)).sum::<i64>();
        exists.then(|| self.new_year(year) + earlier_months() + day - 1)
    }

    /// The reverse of [`Self::day`].
    pub fn date(self, day: i64) -> Date {
        if self == Self::Standard {
            let gregorian = Self::ProlepticGregorian.date(day);
            return if gregorian >= FIRST_GREGORIAN { gregorian } else { Self::Julian.date(day) };
        }
        let mut year = (day * 400).div_euclid(self.new_year(400) - self.new_year(0)) + 2;
        while self.new_year(year) > day {
            year -= 1;
        }
        let (mut month, mut rest) = (1, day - self.new_year(year));
        while rest >= self.month_length(year, month) {
            rest -= self.month_length(year, month);
            month += 1;
        }
        (if self == Self::Julian && year <= 0 { year - 1 } else { year }, month, rest + 1)
    }

    /// The leap seconds that the calendar counts before a date.
    pub fn leap_seconds(self, (year, month, _): Date) -> i64 {
        let januaries = LEAPS_BEFORE_JANUARY.iter().map(|&year| (year, 1));
        let leaps = januaries.chain(LEAPS_BEFORE_JULY.iter().map(|&year| (year, 7)));
        leaps.filter(|&leap| self == Self::Utc && leap <= (year, month)).count() as i64
    }

    fn new_year(self, year: i64) -> i64 {
        let multiples = |of: i64| (year + of - 1).div_euclid(of);
        match self {
            Self::Day360 => 360 * year,
            Self::NoLeap => 365 * year,
            Self::AllLeap => 366 * year,
            // Two days less give each day the same number as in the Gregorian calendar.
            Self::Julian => 365 * year + multiples(4) - 2,
            _ => 365 * year + multiples(4) - multiples(100) + multiples(400),
        }
    }

    fn month_length(self, year: i64, month: i64) -> i64 {
        match (self, month) {
            (Self::Day360, _) | (_, 4 | 6 | 9 | 11) => 30,
            (_, 2) => self.new_year(year + 1) - self.new_year(year) - 337,
            _ => 31,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::Calendar::*;

    #[test]
    fn every_day_has_one_date() {
        for calendar in [Standard, ProlepticGregorian, Julian, NoLeap, AllLeap, Day360] {
            for day in (-800..800).chain(577_000..579_000).chain((0..900_000).step_by(997)) {
                assert_eq!(calendar.day(calendar.date(day)), Some(day), "{calendar:?}");
            }
        }
    }

    #[test]
    fn calendars_differ_where_they_should() {
        assert_eq!(Standard.day((1582, 10, 4)).unwrap() + 1, Standard.day((1582, 10, 15)).unwrap());
        assert_eq!(Standard.day((-1, 12, 31)).unwrap() + 1, Standard.day((1, 1, 1)).unwrap());
        assert_eq!(Standard.day((1582, 10, 10)), None);
        assert_eq!(Standard.day((1900, 2, 29)), None);
        assert!(Julian.day((1900, 2, 29)).is_some() && Day360.day((2001, 2, 30)).is_some());
        assert_eq!((Utc.leap_seconds((2017, 1, 1)), Tai.leap_seconds((2017, 1, 1))), (27, 0));
    }
}
