//! Logarithmic axes.

use std::ops::Range;

use plotters::style::text_anchor::HPos;

use super::{Drawing, GRID, TICK};
use crate::report::units::Unit;

/// The least distance between the labels of a horizontal axis.
const TICK_GAP: i32 = 56;

/// A logarithmic axis.
#[derive(Clone, Copy)]
pub struct Scale {
    /// The exponents of ten at the two ends.
    low: f64,
    high: f64,
    unit: Unit,
}

impl Scale {
    /// An axis that holds the positive `values`, with a little room, and wide enough to have two round numbers.
    pub fn around(values: impl Iterator<Item = f64>, unit: Unit) -> Self {
        let exponents = values.map(f64::log10).filter(|it| it.is_finite());
        let span = exponents.map(|it| (it, it)).reduce(|a, b| (a.0.min(b.0), a.1.max(b.1)));
        let (low, high) = span.unwrap_or_default();
        let room = (0.05 * (high - low)).max((0.8 - (high - low)) / 2.0);
        Self { low: low - room, high: high + room, unit }
    }

    /// An axis from 1 to `highest`.
    pub fn from_one(highest: f64, unit: Unit) -> Self {
        Self { low: 0.0, high: highest.log10(), unit }
    }

    /// Where `value` lies, from 0 to 1. Zero sits at the low end.
    pub fn share(self, value: f64) -> f64 {
        ((value.max(f64::MIN_POSITIVE).log10() - self.low) / (self.high - self.low)).clamp(0.0, 1.0)
    }

    /// The pixel of `value` on an axis that runs from `pixels.start` to `pixels.end`.
    pub fn place(self, value: f64, pixels: &Range<i32>) -> i32 {
        pixels.start + (self.share(value) * f64::from(pixels.end - pixels.start)).round() as i32
    }

    /// The pixels and labels of round numbers that are at least `gap` pixels apart.
    pub fn ticks(self, pixels: &Range<i32>, gap: i32) -> Vec<(i32, String)> {
        let decade = f64::from((pixels.end - pixels.start).abs()) / (self.high - self.low) / f64::from(gap);
        let leading: &[f64] = match decade {
            3.4.. => &[1.0, 2.0, 5.0],
            2.1.. => &[1.0, 3.0],
            _ => &[1.0],
        };
        let step = decade.recip().ceil() as usize;
        let first = if step > 1 { self.low.ceil() } else { self.low.floor() };
        (first as i32..=self.high as i32)
            .step_by(step)
            .flat_map(|exponent| leading.iter().map(move |digit| digit * 10_f64.powi(exponent)))
            .filter(|value| (self.low..=self.high).contains(&value.log10()))
            .map(|value| (self.place(value, pixels), self.unit.show(value)))
            .collect()
    }

    /// Draws the grid lines of a horizontal axis over the rows `down`, and its labels below them.
    pub fn draw_across(self, drawing: &mut Drawing, across: &Range<i32>, down: &Range<i32>) {
        for (x, _) in self.ticks(across, TICK_GAP) {
            drawing.line([(x, down.start), (x, down.end + 3)], GRID, 1);
        }
        self.label_across(drawing, across, down.end + 13);
    }

    /// Writes the labels of a horizontal axis at the height `y`.
    pub fn label_across(self, drawing: &mut Drawing, across: &Range<i32>, y: i32) {
        for (x, label) in self.ticks(across, TICK_GAP) {
            drawing.text(&label, (x, y), TICK, HPos::Center);
        }
    }
}
