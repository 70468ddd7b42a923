//! Figures as people read them: three digits and a unit.

/// What a figure measures.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Unit {
    Milliseconds,
    /// Shown in powers of 1000.
    Bytes,
    Count,
    /// A ratio.
    Times,
    /// In the units of the data.
    Plain,
}

impl Unit {
    /// `value` to three significant digits, in the multiple of the unit that suits it. Counts stay exact.
    pub fn show(self, value: f64) -> String {
        let multiples: &[(f64, &str)] = match self {
            Self::Milliseconds => &[(1e-3, " µs"), (1.0, " ms"), (1e3, " s")],
            Self::Bytes => &[(1.0, " B"), (1e3, " kB"), (1e6, " MB"), (1e9, " GB"), (1e12, " TB")],
            Self::Count => &[(1.0, ""), (1e6, "M"), (1e9, "G")],
            Self::Times => &[(1.0, "×"), (1e6, "M×"), (1e9, "G×")],
            Self::Plain if value.abs() < 1e-4 => return format!("{:e}", significant(value, 3)),
            Self::Plain => &[(1.0, "")],
        };
        if !value.is_finite() {
            return "–".into();
        }
        if self == Self::Count && (100.0..999_999.5).contains(&value) {
            return match value.round() as u32 {
                count @ ..1000 => count.to_string(),
                count => format!("{},{:03}", count / 1000, count % 1000),
            };
        }
        let (size, name) =
            multiples.iter().rfind(|(size, _)| significant(value, 3) >= *size).unwrap_or(&multiples[0]);
        format!("{}{name}", significant(value / size, 3))
    }
}

/// `value` rounded to so many significant `digits`.
pub fn significant(value: f64, digits: usize) -> f64 {
    format!("{value:.*e}", digits - 1).parse().unwrap_or(value)
}

/// A span of `seconds` that may run to hours.
pub fn duration(seconds: f64) -> String {
    match seconds {
        ..120.0 => Unit::Milliseconds.show(1e3 * seconds),
        ..7200.0 => format!("{:.1} min", seconds / 60.0),
        _ => format!("{:.1} h", seconds / 3600.0),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rounding_comes_before_the_choice_of_multiple() {
        let shown = [0.0412, 0.99999, 12.34, 999.7, 91_300.0].map(|it| Unit::Milliseconds.show(it));
        assert_eq!(shown, ["41.2 µs", "1 ms", "12.3 ms", "1 s", "91.3 s"]);
        assert_eq!([0.0, 4_152_960.0].map(|it| Unit::Bytes.show(it)), ["0 B", "4.15 MB"]);
        assert_eq!([999.4, 24_008.0, 999_999.7].map(|it| Unit::Count.show(it)), ["999", "24,008", "1M"]);
        assert_eq!([402.0, 167_400.0].map(duration), ["6.7 min", "46.5 h"]);
    }
}
