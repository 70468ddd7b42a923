//! Element types, and single numbers as bytes and as JSON.

use std::fmt;

use half::f16;
use serde::{Deserialize, Serialize};
use serde_json::Value;

/// A boolean or a real number.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Scalar {
    Bool,
    I8,
    I16,
    I32,
    I64,
    U8,
    U16,
    U32,
    U64,
    F16,
    F32,
    F64,
}

/// The type of an array's elements.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum DataType {
    Number(Scalar),
    /// A pair of floats.
    Complex(Scalar),
    /// A string of this many bytes, padded with zeros. NetCDF's `char` has one.
    FixedBytes(usize),
    /// UTF-8 of any length.
    Text,
    /// Bytes of any length.
    Bytes,
    /// Fixed-size fields without padding.
    Record(Vec<Field>),
}

/// One member of a record.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Field {
    pub name: String,
    pub data_type: DataType,
}

impl Scalar {
    /// Every type; within a kind, the narrowest first.
    pub const ALL: [Self; 12] = {
        use Scalar::*;
        [Bool, I8, I16, I32, I64, U8, U16, U32, U64, F16, F32, F64]
    };

    /// The narrowest type of a NumPy kind (`b`, `i`, `u` or `f`) with at least `size` bytes.
    pub fn at_least(kind: char, size: usize) -> Option<Self> {
        Self::ALL.into_iter().find(|scalar| scalar.kind() == kind && scalar.size() >= size)
    }

    /// NumPy's letter for the kind.
    pub fn kind(self) -> char {
        match self {
            Self::Bool => 'b',
            Self::I8 | Self::I16 | Self::I32 | Self::I64 => 'i',
            Self::U8 | Self::U16 | Self::U32 | Self::U64 => 'u',
            Self::F16 | Self::F32 | Self::F64 => 'f',
        }
    }

    /// Bytes per value.
    pub fn size(self) -> usize {
        match self {
            Self::Bool | Self::I8 | Self::U8 => 1,
            Self::I16 | Self::U16 | Self::F16 => 2,
            Self::I32 | Self::U32 | Self::F32 => 4,
            Self::I64 | Self::U64 | Self::F64 => 8,
        }
    }

    /// Whether this is a floating-point type.
    pub fn is_float(self) -> bool {
        self.kind() == 'f'
    }

    fn bits(self, bytes: &[u8]) -> u64 {
        bytes[..self.size()].iter().rev().fold(0, |bits, &byte| bits << 8 | u64::from(byte))
    }

    /// The value of little-endian `bytes`, unless this is a float type.
    pub fn to_integer(self, bytes: &[u8]) -> Option<i128> {
        let (bits, unused) = (self.bits(bytes), 64 - 8 * self.size());
        match self.kind() {
            'f' => None,
            'i' => Some(i128::from((bits << unused) as i64 >> unused)),
            _ => Some(i128::from(bits)),
        }
    }

    /// The value of little-endian `bytes`. Only 64-bit integers can be rounded.
    pub fn to_f64(self, bytes: &[u8]) -> f64 {
        match self {
            Self::F16 => f16::from_bits(self.bits(bytes) as u16).to_f64(),
            Self::F32 => f64::from(f32::from_bits(self.bits(bytes) as u32)),
            Self::F64 => f64::from_bits(self.bits(bytes)),
            _ => self.to_integer(bytes).unwrap_or_default() as f64,
        }
    }

    /// The value of little-endian `bytes` as JSON. Floats are widened, so that they still equal the data.
    pub fn to_json(self, bytes: &[u8]) -> Value {
        match (self.kind(), self.to_integer(bytes)) {
            ('b', Some(number)) => Value::from(number != 0),
            ('i', Some(number)) => Value::from(number as i64),
            (_, Some(number)) => Value::from(number as u64),
            (_, None) => Self::float_to_json(self.to_f64(bytes)),
        }
    }

    /// JSON has no non-finite numbers, so those are spelled as in Zarr's fill values.
    pub fn float_to_json(number: f64) -> Value {
        match number {
            _ if number.is_nan() => "NaN".into(),
            f64::INFINITY => "Infinity".into(),
            f64::NEG_INFINITY => "-Infinity".into(),
            _ => number.into(),
        }
    }

    /// The reverse of [`Self::float_to_json`], for any JSON number.
    pub fn json_to_float(value: &Value) -> Option<f64> {
        match value.as_str() {
            Some("NaN") => Some(f64::NAN),
            Some("Infinity") => Some(f64::INFINITY),
            Some("-Infinity") => Some(f64::NEG_INFINITY),
            _ => value.as_f64(),
        }
    }

    /// The whole number that a JSON number or boolean equals, if any.
    pub fn json_to_integer(value: &Value) -> Option<i128> {
        let whole = || value.as_f64().filter(|number| number.fract() == 0.0).map(|number| number as i128);
        value.as_number().and_then(|n| n.as_i128()).or(value.as_bool().map(i128::from)).or_else(whole)
    }

    /// The little-endian bytes of `value`: the nearest for a float type, the exact one or none otherwise.
    pub fn encode(self, value: &Value) -> Option<Vec<u8>> {
        Some(match self {
            Self::F16 => super::nearest_half(Self::json_to_float(value)?).to_le_bytes().to_vec(),
            Self::F32 => (Self::json_to_float(value)? as f32).to_le_bytes().to_vec(),
            Self::F64 => Self::json_to_float(value)?.to_le_bytes().to_vec(),
            _ => {
                let number = Self::json_to_integer(value)?;
                let bytes = number.to_le_bytes()[..self.size()].to_vec();
                let fits = self.to_integer(&bytes) == Some(number) && (self != Self::Bool || number < 2);
                fits.then_some(bytes)?
            }
        })
    }
}

impl fmt::Display for Scalar {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let bits = 8 * self.size();
        match self.kind() {
            'b' => f.write_str("bool"),
            'i' => write!(f, "int{bits}"),
            'u' => write!(f, "uint{bits}"),
            _ => write!(f, "float{bits}"),
        }
    }
}

impl DataType {
    /// Bytes per element in a block. A string of any length takes one handle into the block's heap.
    pub fn size(&self) -> usize {
        match self {
            Self::Number(scalar) => scalar.size(),
            Self::Complex(part) => 2 * part.size(),
            Self::FixedBytes(length) => *length,
            Self::Text | Self::Bytes => size_of::<u64>(),
            Self::Record(fields) => fields.iter().map(|field| field.data_type.size()).sum(),
        }
    }

    /// Whether elements vary in length.
    pub fn is_variable(&self) -> bool {
        matches!(self, Self::Text | Self::Bytes)
    }

    /// Whether elements are booleans, real or complex numbers.
    pub fn is_numeric(&self) -> bool {
        matches!(self, Self::Number(_) | Self::Complex(_))
    }

    /// A fixed-size element as messages show it.
    pub fn show(&self, element: &[u8]) -> String {
        match self {
            Self::Number(scalar) => scalar.to_json(element).to_string().replace('"', ""),
            Self::Complex(part) => {
                format!("{}{:+}i", part.to_f64(element), part.to_f64(&element[part.size()..]))
            }
            _ => format!("\"{}\"", element.escape_ascii()),
        }
    }
}

impl fmt::Display for DataType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Number(scalar) => scalar.fmt(f),
            Self::Complex(part) => write!(f, "complex{}", 16 * part.size()),
            Self::FixedBytes(length) => write!(f, "S{length}"),
            Self::Text => f.write_str("string"),
            Self::Bytes => f.write_str("bytes"),
            Self::Record(fields) => {
                let fields: Vec<_> =
                    fields.iter().map(|it| format!("{}: {}", it.name, it.data_type)).collect();
                write!(f, "{{{}}}", fields.join(", "))
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn float32_is_widened_not_reparsed() {
        assert_eq!(Scalar::F32.to_json(&1e20_f32.to_le_bytes()), json!(1.000_000_020_040_877_3e20));
    }

    #[test]
    fn integers_are_exact_or_refused() {
        assert_eq!(Scalar::U64.encode(&json!(u64::MAX - 1)), Some((u64::MAX - 1).to_le_bytes().to_vec()));
        assert_eq!(Scalar::I16.encode(&json!(-9999.0)), Some((-9999_i16).to_le_bytes().to_vec()));
        for value in [json!(-1), json!(256), json!(1.5), json!("NaN"), json!(1e300)] {
            assert_eq!(Scalar::U8.encode(&value), None, "{value}");
        }
    }
}
