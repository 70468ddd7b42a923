//! The filters of numcodecs that store numbers as other numbers, undone with NumPy's arithmetic.

use serde_json::Value;

use crate::model::{Scalar, nearest_half};

/// A filter whose input is `decoded` and whose output is `encoded`, both little-endian.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct NumericFilter {
    pub decoded: Scalar,
    pub encoded: Scalar,
    operation: Operation,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Operation {
    Cast,
    Delta,
    Scale { scale: f64, offset: f64 },
}

fn scalar(dtype: &Value) -> Option<Scalar> {
    let text = dtype.as_str().filter(|text| !text.starts_with('>'))?;
    let by_name = || Scalar::ALL.into_iter().find(|scalar| scalar.to_string() == text);
    crate::zarr::metadata::ledger::parse_type_string(text).or_else(by_name).filter(|&it| it != Scalar::Bool)
}

impl NumericFilter {
    /// None where we cannot be sure to round as NumPy does.
    pub fn parse(name: &str, configuration: &Value) -> Option<Self> {
        let keys = if name == "astype" { ["decode_dtype", "encode_dtype"] } else { ["dtype", "astype"] };
        let decoded = scalar(&configuration[keys[0]])?;
        let encoded =
            if configuration[keys[1]].is_null() { decoded } else { scalar(&configuration[keys[1]])? };
        let is_integer = !decoded.is_float() && !encoded.is_float();
        let operation = match name {
            "astype" | "quantize" if is_integer || encoded.is_float() || encoded.size() < 8 => {
                Operation::Cast
            }
            "delta" if is_integer || decoded == encoded => Operation::Delta,
            "fixedscaleoffset" if encoded != Scalar::F16 => Operation::Scale {
                scale: configuration["scale"].as_f64()?,
                offset: configuration["offset"].as_f64()?,
            },
            _ => return None,
        };
        Some(Self { decoded, encoded, operation })
    }

    pub fn decode(self, bytes: &[u8]) -> Vec<u8> {
        let size = self.decoded.size();
        if self.operation == Operation::Cast && self.decoded == self.encoded {
            return bytes.to_vec();
        }
        let mut out = Vec::with_capacity(bytes.len() / self.encoded.size() * size);
        let mut sum = 0_u64;
        for number in bytes.chunks_exact(self.encoded.size()) {
            let integer = self.encoded.to_integer(number).filter(|_| !self.decoded.is_float());
            let float = || self.encoded.to_f64(number);
            let bits = match (self.operation, integer) {
                (Operation::Scale { scale, offset }, _) if self.encoded == Scalar::F32 => {
                    self.bits_of((float() as f32 / scale as f32 + offset as f32).into())
                }
                (Operation::Scale { scale, offset }, _) => self.bits_of(float() / scale + offset),
                (Operation::Cast, Some(integer)) => integer as u64,
                (Operation::Delta, Some(integer)) => sum.wrapping_add(integer as u64),
                (Operation::Delta, None) if !out.is_empty() => {
                    self.bits_of(self.decoded.to_f64(&sum.to_le_bytes()) + float())
                }
                (_, None) => self.bits_of(float()),
            };
            out.extend(&bits.to_le_bytes()[..size]);
            sum = bits;
        }
        out
    }

    fn bits_of(self, number: f64) -> u64 {
        match self.decoded {
            Scalar::F16 => nearest_half(number).to_bits().into(),
            Scalar::F32 => (number as f32).to_bits().into(),
            Scalar::F64 => number.to_bits(),
            _ => number as i128 as u64,
        }
    }
}
