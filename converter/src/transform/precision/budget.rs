//! How much error the user allows, and the coarsest rounding that stays within it.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use crate::{Error, Result};

/// The explicit bits in the mantissa of a double.
const DOUBLE_BITS: u32 = f64::MANTISSA_DIGITS - 1;
/// A larger step would overflow in [`Rule::round`].
const LARGEST_STEP: f64 = f64::from_bits((1023 + 960) << DOUBLE_BITS);

/// What may be lost of a variable: `bits=10`, `abs=0.01`, `rel=1e-3` or `lossless`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
pub enum Budget {
    #[default]
    Lossless,
    /// Mantissa bits to keep, besides the leading one.
    Bits(u32),
    /// The largest error, in the variable's units.
    Absolute(f64),
    /// The largest error, as a fraction of each value.
    Relative(f64),
}

// Parsing admits no NaN.
impl Eq for Budget {}

impl FromStr for Budget {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let text = text.trim().to_lowercase();
        let (kind, amount) = text.split_once('=').map_or((&text[..], ""), |(a, b)| (a.trim(), b.trim()));
        let positive = |text: &str| text.trim().parse().ok().filter(|it: &f64| it.is_normal() && *it > 0.0);
        let (budget, expected) = match kind {
            "lossless" | "none" if amount.is_empty() => return Ok(Self::Lossless),
            "bits" => (
                amount.parse().ok().filter(|bits| *bits <= DOUBLE_BITS).map(Self::Bits),
                "bits takes a whole number from 0 to 52, as in bits=10",
            ),
            "abs" => (positive(amount).map(Self::Absolute), "abs takes a number above 0, as in abs=0.01"),
            "rel" => {
                let fraction = match amount.strip_suffix('%') {
                    Some(percent) => positive(percent).map(|it| it / 100.0),
                    None => positive(amount),
                };
                (
                    fraction.filter(|it| it.is_normal() && *it < 1.0).map(Self::Relative),
                    "rel takes a fraction between 0 and 1, as in rel=0.001 or rel=0.1%",
                )
            }
            _ => (None, "write bits=10, abs=0.01, rel=0.001 or lossless; for one variable, t2m:abs=0.01"),
        };
        budget.ok_or_else(|| Error::Usage(expected.into()))
    }
}

impl fmt::Display for Budget {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Lossless => f.write_str("lossless"),
            Self::Bits(bits) => write!(f, "bits={bits}"),
            Self::Absolute(error) => write!(f, "abs={error:?}"),
            Self::Relative(error) => write!(f, "rel={error:?}"),
        }
    }
}

impl From<Budget> for String {
    fn from(budget: Budget) -> Self {
        budget.to_string()
    }
}

impl TryFrom<String> for Budget {
    type Error = Error;

    fn try_from(text: String) -> Result<Self> {
        text.parse()
    }
}

/// The largest relative error of rounding to `bits`.
fn relative_error(bits: u32) -> f64 {
    0.5 / (1_u64 << bits.min(DOUBLE_BITS)) as f64
}

impl Budget {
    pub(super) fn rule(self) -> Rule {
        match self {
            Self::Lossless => Rule::Bits(DOUBLE_BITS),
            Self::Bits(bits) => Rule::Bits(bits.min(DOUBLE_BITS)),
            Self::Relative(error) => Rule::Bits(
                (0..DOUBLE_BITS).find(|&bits| relative_error(bits) <= error).unwrap_or(DOUBLE_BITS),
            ),
            Self::Absolute(error) => {
                let power_of_two = f64::from_bits(error.to_bits() >> DOUBLE_BITS << DOUBLE_BITS);
                Rule::MultipleOf((2.0 * power_of_two).min(LARGEST_STEP))
            }
        }
    }

    /// Whether these largest errors are within the budget.
    pub(super) fn allows(self, absolute: f64, relative: f64) -> bool {
        match self {
            Self::Lossless => absolute == 0.0,
            Self::Bits(bits) => relative <= relative_error(bits),
            Self::Absolute(error) => absolute <= error,
            Self::Relative(error) => relative <= error,
        }
    }
}

/// A rounding to nearest, with ties to even. It only ever clears low bits, so narrower floats can go through doubles.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Rule {
    /// To this many mantissa bits.
    Bits(u32),
    /// To multiples of this power of two, which keeps as many bits of each value as its size calls for.
    MultipleOf(f64),
}

impl Rule {
    /// `value` is finite. The result may not be.
    #[inline]
    pub fn round(self, value: f64) -> f64 {
        match self {
            // A subnormal has fewer bits than it seems to.
            Self::Bits(bits) if bits == DOUBLE_BITS || value.abs() < f64::MIN_POSITIVE => value,
            Self::Bits(bits) => {
                let (dropped, pattern) = (DOUBLE_BITS - bits, value.to_bits());
                let half = (1_u64 << (dropped - 1)).wrapping_sub(1).wrapping_add(pattern >> dropped & 1);
                f64::from_bits(pattern.wrapping_add(half) >> dropped << dropped)
            }
            Self::MultipleOf(step) => {
                // Doubles from here on are a step or more apart, so the addition does the rounding.
                let coarse = step * (1_u64 << DOUBLE_BITS) as f64;
                // Adding zero leaves no negative zeros, whose signs would only be noise.
                if value.abs() < coarse {
                    (value.abs() + coarse - coarse).copysign(value) + 0.0
                } else {
                    value
                }
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use rand::prelude::*;

    use super::*;

    #[test]
    fn the_coarsest_rule_within_the_budget_is_chosen() {
        let rule = |text: &str| text.parse::<Budget>().unwrap().rule();
        assert_eq!(
            [rule("abs=0.01"), rule("abs=0.5"), rule("abs=3")],
            [1.0 / 64.0, 1.0, 4.0].map(Rule::MultipleOf)
        );
        assert_eq!([rule("rel=0.001"), rule(" REL = 25% "), rule("rel=1e-30")], [9, 1, 52].map(Rule::Bits));
        for text in ["abs=0", "abs=-1", "abs=nan", "abs=inf", "rel=1", "bits=53", "bits=1.5", "10", ""] {
            assert!(text.parse::<Budget>().is_err(), "{text}");
        }
    }

    #[test]
    fn any_double_stays_within_any_budget_and_is_rounded_only_once() {
        let mut random = SmallRng::seed_from_u64(3);
        for _ in 0..100_000 {
            let value = f64::from_bits(random.random::<u64>() >> *[0, 0, 0, 12].choose(&mut random).unwrap());
            let share = 0.7_f64.powi(random.random_range(1..130));
            let error = (value.abs() * share * 100.0).clamp(f64::MIN_POSITIVE, f64::MAX);
            for budget in
                [Budget::Bits(random.random_range(0..53)), Budget::Relative(share), Budget::Absolute(error)]
            {
                let rounded = budget.rule().round(value);
                if value.is_finite() && rounded.is_finite() {
                    let error = (rounded - value).abs();
                    assert!(budget.allows(error, error / value.abs()), "{value:e} {budget}");
                    assert_eq!(budget.rule().round(rounded), rounded, "{value:e} {budget}");
                    assert_eq!(budget.to_string().parse::<Budget>().unwrap(), budget);
                }
            }
        }
    }
}
