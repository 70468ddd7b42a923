//! Zarr's `scale_offset` codec, which stores `(value - offset) * scale` in the value's own type.

use super::{CUT_OFF, Decoded, declared};
use crate::model::{Scalar, nearest_half};

/// The codec for one type of number.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct ScaleOffset {
    scalar: Scalar,
    big_endian: bool,
    terms: Terms,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Terms {
    Integer { scale: i128, offset: i128 },
    Float { scale: f64, offset: f64 },
}

impl ScaleOffset {
    /// `scale` and `offset` are little-endian elements. None if they cannot be undone.
    pub fn new(scalar: Scalar, big_endian: bool, scale: &[u8], offset: &[u8]) -> Option<Self> {
        let terms = match scalar.is_float() {
            true => Terms::Float { scale: scalar.to_f64(scale), offset: scalar.to_f64(offset) },
            false => Terms::Integer { scale: scalar.to_integer(scale)?, offset: scalar.to_integer(offset)? },
        };
        (scalar != Scalar::Bool && scalar.to_f64(scale) != 0.0).then_some(Self { scalar, big_endian, terms })
    }

    /// Decodes up to `limit` bytes into the start of `out`, and gives the length.
    pub(super) fn decode(self, bytes: &[u8], out: &mut Vec<u8>, limit: usize) -> Decoded<usize> {
        let size = self.scalar.size();
        if !bytes.len().is_multiple_of(size) {
            return Err(CUT_OFF.into());
        }
        let out = declared(out, bytes.len() as u64, limit)?;
        out.copy_from_slice(bytes);
        for element in out.chunks_exact_mut(size) {
            if self.big_endian {
                element.reverse();
            }
            let bits =
                self.undo(element).ok_or("scale_offset: it holds a number that no value encodes to")?;
            element.copy_from_slice(&bits.to_le_bytes()[..size]);
            if self.big_endian {
                element.reverse();
            }
        }
        Ok(out.len())
    }

    /// The bits of the value. Each step rounds to the element's type, as NumPy's does.
    fn undo(self, element: &[u8]) -> Option<u64> {
        let stored = || self.scalar.to_f64(element);
        Some(match (self.terms, self.scalar) {
            (Terms::Integer { scale, offset }, _) => {
                let value = self.scalar.to_integer(element).filter(|it| it % scale == 0)? / scale + offset;
                let fits = self.scalar.to_integer(&value.to_le_bytes()[..element.len()]) == Some(value);
                fits.then_some(value as u64)?
            }
            (Terms::Float { scale, offset }, Scalar::F16) => {
                nearest_half(nearest_half(stored() / scale).to_f64() + offset).to_bits().into()
            }
            (Terms::Float { scale, offset }, Scalar::F32) => {
                (stored() as f32 / scale as f32 + offset as f32).to_bits().into()
            }
            (Terms::Float { scale, offset }, _) => (stored() / scale + offset).to_bits(),
        })
    }
}
