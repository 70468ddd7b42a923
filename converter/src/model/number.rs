//! One number of any element type, without rounding.

use std::cmp::Ordering;
use std::fmt;

use half::f16;

use super::Scalar;

/// The value of one element. Integers and reals compare by value.
#[derive(Clone, Copy, Debug)]
pub enum Number {
    Integer(i128),
    Real(f64),
}

impl Number {
    /// The value of little-endian `bytes`.
    pub fn read(scalar: Scalar, bytes: &[u8]) -> Self {
        scalar.to_integer(bytes).map_or_else(|| Self::Real(scalar.to_f64(bytes)), Self::Integer)
    }

    /// The value of an element's bits.
    pub fn from_bits(scalar: Scalar, bits: u64) -> Self {
        Self::read(scalar, &bits.to_le_bytes())
    }

    /// The nearest double.
    pub fn to_f64(self) -> f64 {
        match self {
            Self::Integer(number) => number as f64,
            Self::Real(number) => number,
        }
    }

    /// The integer that equals this number, if one does.
    pub fn whole(self) -> Option<i128> {
        match self {
            Self::Integer(number) => Some(number),
            Self::Real(number) => (number.fract() == 0.0 && number.abs() < 1e38).then_some(number as i128),
        }
    }

    /// The double that equals this number, if one does.
    pub fn real(self) -> Option<f64> {
        match self {
            Self::Integer(number) => Some(number as f64).filter(|&real| real as i128 == number),
            Self::Real(number) => Some(number),
        }
    }

    /// The bits of the element that equals this number, if the type has one.
    pub fn bits(self, scalar: Scalar) -> Option<u64> {
        let bits = match scalar {
            Scalar::F16 => nearest_half(self.real()?).to_bits().into(),
            Scalar::F32 => (self.real()? as f32).to_bits().into(),
            Scalar::F64 => self.real()?.to_bits(),
            Scalar::Bool => self.whole()? as u64 & 1,
            _ => self.whole()? as u64 & (u64::MAX >> (64 - 8 * scalar.size())),
        };
        (Self::from_bits(scalar, bits) == self || self.to_f64().is_nan()).then_some(bits)
    }

    /// The order of the values, with NaN at the ends.
    pub fn order(self, other: Self) -> Ordering {
        match (self.whole(), other.whole()) {
            (Some(a), Some(b)) => a.cmp(&b),
            _ => self.to_f64().total_cmp(&other.to_f64()),
        }
    }

    /// How far apart two numbers are. Large integers are subtracted before they are rounded.
    pub fn distance(self, other: Self) -> f64 {
        match (self, other) {
            (Self::Integer(a), Self::Integer(b)) => a.abs_diff(b) as f64,
            _ => (self.to_f64() - other.to_f64()).abs(),
        }
    }
}

impl PartialEq for Number {
    fn eq(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Real(a), Self::Real(b)) => a == b,
            _ => self.whole() == other.whole(),
        }
    }
}

impl fmt::Display for Number {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Integer(number) => number.fmt(f),
            Self::Real(number) => write!(f, "{number:?}"),
        }
    }
}

/// The nearest float16. `f16::from_f64` rounds twice on x86, so this first rounds to an odd float32, which is harmless.
pub fn nearest_half(value: f64) -> f16 {
    let single = value as f32;
    let (bits, back) = (single.to_bits(), f64::from(single));
    let is_settled = back == value || !single.is_finite() || bits & 1 == 1;
    f16::from_f32(match back.abs() > value.abs() {
        _ if is_settled => single,
        true => f32::from_bits(bits - 1),
        false => f32::from_bits(bits + 1),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_type_holds_a_number_exactly_or_not_at_all() {
        assert_eq!(Number::Real(-2.0).bits(Scalar::I16), Some(0xfffe));
        assert_eq!(Number::Integer(1 << 24).bits(Scalar::F32), Some(0x4b80_0000));
        for (number, scalar) in [
            (Number::Integer((1 << 24) + 1), Scalar::F32),
            (Number::Integer((1 << 53) + 1), Scalar::F64),
            (Number::Integer(-1), Scalar::U64),
            (Number::Integer(128), Scalar::I8),
            (Number::Integer(2), Scalar::Bool),
            (Number::Real(0.1), Scalar::F32),
            (Number::Real(0.5), Scalar::I32),
            (Number::Real(f64::NAN), Scalar::I32),
        ] {
            assert_eq!(number.bits(scalar), None, "{number} as {scalar}");
        }
    }
}
