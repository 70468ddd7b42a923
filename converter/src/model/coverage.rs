//! The attributes of a group that say which times and places its data covers, as ACDD, GHRSST and NASA name them.

use std::cmp::Ordering;

use super::time::parse_period;
use super::{Attribute, Attributes, Calendar, Scalar};

/// What a pair of attributes bounds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Quantity {
    Time,
    Latitude,
    Longitude,
    Vertical,
}

impl Quantity {
    pub(crate) const ALL: [Self; 4] = [Self::Time, Self::Latitude, Self::Longitude, Self::Vertical];

    /// The attributes for its least value, and those for its greatest.
    pub(crate) fn limits(self) -> [&'static [&'static str]; 2] {
        match self {
            Self::Time => [
                &["time_coverage_start", "start_time", "start_date", "RangeBeginningDate"],
                &["time_coverage_end", "stop_time", "end_time", "stop_date", "end_date", "RangeEndingDate"],
            ],
            Self::Latitude => [
                &["geospatial_lat_min", "southernmost_latitude"],
                &["geospatial_lat_max", "northernmost_latitude"],
            ],
            Self::Longitude => [
                &["geospatial_lon_min", "westernmost_longitude"],
                &["geospatial_lon_max", "easternmost_longitude"],
            ],
            Self::Vertical => [&["geospatial_vertical_min"], &["geospatial_vertical_max"]],
        }
    }

    /// The attributes that hold only while the least value stays, and those that hold only while the greatest does.
    pub(crate) fn dependents(self) -> [&'static [&'static str]; 2] {
        match self {
            Self::Time => [&[DURATION, "RangeBeginningTime"], &[DURATION, "RangeEndingTime"]],
            Self::Latitude | Self::Longitude => [&["geospatial_bounds"]; 2],
            Self::Vertical => [&[]; 2],
        }
    }

    /// All of those.
    pub(crate) fn attributes(self) -> impl Iterator<Item = &'static str> {
        self.limits().into_iter().chain(self.dependents()).flatten().copied()
    }

    fn order(self, a: &Attribute, b: &Attribute) -> Option<Ordering> {
        if self != Self::Time {
            return number(a)?.partial_cmp(&number(b)?);
        }
        CALENDARS.into_iter().find_map(|calendar| Some(instant(a, calendar)?.cmp(&instant(b, calendar)?)))
    }
}

const DURATION: &str = "time_coverage_duration";
/// Together they have every date. An attribute does not say which calendar it means.
const CALENDARS: [Calendar; 2] = [Calendar::AllLeap, Calendar::Day360];

fn number(attribute: &Attribute) -> Option<f64> {
    attribute.value.as_f64().or_else(|| attribute.value.as_str()?.trim().parse().ok())
}

fn instant(attribute: &Attribute, calendar: Calendar) -> Option<i128> {
    // Shorter texts are times of day, such as 0600.
    Some(parse_period(attribute.value.as_str().filter(|it| it.len() > 6)?, calendar)?.start)
}

/// Whether [`widen`] decides this attribute.
pub fn is_coverage(name: &str) -> bool {
    Quantity::ALL.into_iter().flat_map(Quantity::attributes).any(|it| it == name)
}

/// Makes the coverage in `total` include that in `part`, and removes what cannot be known of the two together.
/// The result does not depend on the order in which parts are added.
pub fn widen(total: &mut Attributes, part: &Attributes) {
    let differs = |name: &&str| total.get(*name) != part.get(*name);
    let is_other_time = Quantity::Time.limits().into_iter().flatten().any(differs);
    let crosses_date_line = [&*total, part].into_iter().any(|attributes| {
        let [west, east] = Quantity::Longitude.limits();
        let limit = |names: &[&str]| names.iter().find_map(|name| number(attributes.get(*name)?));
        limit(west).zip(limit(east)).is_some_and(|(west, east)| west > east)
    });
    for quantity in Quantity::ALL {
        let [least, greatest] = quantity.limits();
        for name in quantity.attributes() {
            let Some(own) = total.get(name) else { continue };
            let other = part.get(name);
            if other == Some(own) && !(name == DURATION && is_other_time) {
                continue;
            }
            let is_limit = least.contains(&name) || greatest.contains(&name);
            let is_ordered = is_limit && !(quantity == Quantity::Longitude && crosses_date_line);
            let wider = if least.contains(&name) { Ordering::Less } else { Ordering::Greater };
            match other.filter(|_| is_ordered).and_then(|it| Some((it, quantity.order(it, own)?))) {
                Some((other, order)) if order == wider => _ = total.insert(name.into(), other.clone()),
                Some(_) => {}
                None => _ = total.shift_remove(name),
            }
        }
    }
}

/// `value`, in the type that the attribute `old` has.
pub(crate) fn number_like(old: &Attribute, value: f64) -> Attribute {
    match old.scalar {
        None if old.value.is_string() => Attribute::untyped(value.to_string()),
        None => Attribute::untyped(value),
        Some(Scalar::F32) => Attribute::numbers(Scalar::F32, &(value as f32).to_le_bytes()),
        Some(_) => Attribute::numbers(Scalar::F64, &value.to_le_bytes()),
    }
}

/// A `date` from [`TimeUnits::show`](super::TimeUnits::show), written as the attribute `old` writes its own.
/// None if that holds no date.
pub(crate) fn date_like(old: &Attribute, date: &str) -> Option<Attribute> {
    CALENDARS.into_iter().find_map(|calendar| instant(old, calendar))?;
    let pattern = old.value.as_str()?;
    let digits: String = date.chars().filter(char::is_ascii_digit).collect();
    let room = pattern.chars().filter(char::is_ascii_digit).count();
    let mut numbers = pattern.split('.').next()?.split(|it: char| !it.is_ascii_digit());
    let has_zone = pattern.contains('+') || pattern.chars().skip(10).any(|it| it == '-');
    let has_room = room == 8 || room >= digits.trim_end_matches('0').len().max(8);
    let is_usual = date.find('-') == Some(4) && numbers.all(|it| it.len() % 2 == 0);
    if !is_usual || has_zone || !has_room {
        return Some(Attribute::untyped(format!(
            "{date}{}Z",
            if date.contains('T') { "" } else { "T00:00:00" }
        )));
    }
    let mut digits = digits.chars();
    let fill = |it: char| if it.is_ascii_digit() { digits.next().unwrap_or('0') } else { it };
    Some(Attribute::untyped(pattern.chars().map(fill).collect::<String>()))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn attributes(texts: &[(&str, &str)]) -> Attributes {
        texts.iter().map(|(name, text)| (name.to_string(), Attribute::untyped(*text))).collect()
    }

    #[test]
    fn coverage_takes_the_outer_dates_however_they_are_written() {
        let day = |start, end| {
            attributes(&[("time_coverage_start", start), ("time_coverage_end", end), (DURATION, "P1D")])
        };
        let mut total = day("20200102T000000Z", "20200102T235959Z");
        widen(&mut total, &day("2020-01-10", "2020-01-10T23:59:59Z"));
        let wanted =
            [("time_coverage_start", "20200102T000000Z"), ("time_coverage_end", "2020-01-10T23:59:59Z")];
        assert_eq!(total, attributes(&wanted));
        widen(&mut total, &Attributes::new());
        assert!(total.is_empty());
    }

    #[test]
    fn a_new_date_keeps_the_spelling_of_the_old() {
        for (old, new) in [
            ("20200101T000000Z", "20210304T060000Z"),
            ("2020-01-01T00:00:00.000Z", "2021-03-04T06:00:00.000Z"),
            ("2020-01-01", "2021-03-04"),
            ("2020-1-1 0:0:0 -6:00", "2021-03-04T06:00:00Z"),
        ] {
            assert_eq!(
                date_like(&Attribute::untyped(old), "2021-03-04T06:00:00"),
                Some(Attribute::untyped(new))
            );
        }
    }
}
