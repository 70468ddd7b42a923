//! The filters of numcodecs that store numbers as other numbers, undone with NumPy's arithmetic.

use super::{CUT_OFF, Decoded, declared};
use crate::model::{Scalar, nearest_half};

/// A filter whose input is `decoded` and whose output is `encoded`, both little-endian.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct NumericFilter {
    pub decoded: Scalar,
    pub encoded: Scalar,
    operation: Operation,
}

/// What a filter does to each number when it encodes.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Operation {
    Cast,
    Delta,
    Scale { scale: f64, offset: f64 },
}

impl NumericFilter {
    /// None where we cannot be sure to round as NumPy does.
    pub fn new(operation: Operation, decoded: Scalar, encoded: Scalar) -> Option<Self> {
        let is_integer = !decoded.is_float() && !encoded.is_float();
        let is_exact = match operation {
            Operation::Cast => is_integer || encoded.is_float() || encoded.size() < 8,
            Operation::Delta => is_integer || decoded == encoded,
            Operation::Scale { .. } => encoded != Scalar::F16,
        };
        (is_exact && ![decoded, encoded].contains(&Scalar::Bool)).then_some(Self {
            decoded,
            encoded,
            operation,
        })
    }

    /// Whether the filter leaves nothing to undo.
    pub(super) fn is_identity(self) -> bool {
        self.operation == Operation::Cast && self.decoded == self.encoded
    }

    /// Decodes up to `limit` bytes into the start of `out`, and gives the length.
    pub(super) fn decode(self, bytes: &[u8], out: &mut Vec<u8>, limit: usize) -> Decoded<usize> {
        let (size, numbers) = (self.decoded.size(), bytes.chunks_exact(self.encoded.size()));
        if !numbers.remainder().is_empty() {
            return Err(CUT_OFF.into());
        }
        let out = declared(out, (numbers.len() * size) as u64, limit)?;
        let mut sum = 0_u64;
        for (position, (number, decoded)) in numbers.zip(out.chunks_exact_mut(size)).enumerate() {
            let integer = self.encoded.to_integer(number).filter(|_| !self.decoded.is_float());
            let float = || self.encoded.to_f64(number);
            let bits = match (self.operation, integer) {
                (Operation::Scale { scale, offset }, _) if self.encoded == Scalar::F32 => {
                    self.bits_of((float() as f32 / scale as f32 + offset as f32).into())
                }
                (Operation::Scale { scale, offset }, _) => self.bits_of(float() / scale + offset),
                (Operation::Cast, Some(integer)) => integer as u64,
                (Operation::Delta, Some(integer)) => sum.wrapping_add(integer as u64),
                (Operation::Delta, None) if position > 0 => {
                    self.bits_of(self.decoded.to_f64(&sum.to_le_bytes()) + float())
                }
                (_, None) => self.bits_of(float()),
            };
            decoded.copy_from_slice(&bits.to_le_bytes()[..size]);
            sum = bits;
        }
        Ok(out.len())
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
