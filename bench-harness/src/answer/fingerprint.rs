//! An exact check of values that does not depend on how they were cut into pieces.
//!
//! Means cannot be compared exactly, since their rounding depends on the order of the chunks, and a tolerance
//! would hide one wrong value among millions. So what is compared is every element that went into them.

use std::ops::{AddAssign, SubAssign};

use serde::{Deserialize, Serialize};
use zarrsmith_converter::internals::{Region, strides};

use super::rows::{self, Row};

/// The sum, modulo 2^64, of each element's bits times an odd number that stands for its place in the array.
/// Any single wrong element changes it. The fingerprints of disjoint boxes add up to that of their union.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Fingerprint(u64);

impl Fingerprint {
    /// The fingerprint of the share of `piece`, which holds `elements`, that lies in `region` of an array of `shape`.
    pub fn of(region: &Region, piece: &Region, elements: &[u8], shape: &[u64]) -> Self {
        let (origin, steps, mut sum) = (vec![0; shape.len()], strides(shape, 1), Self(0));
        macro_rules! add {
            ($bits:expr) => {
                rows::for_each(region, piece, &origin, &steps, |row| sum += of_row(elements, row, $bits))
            };
        }
        match elements.len() / (piece.volume() as usize).max(1) {
            1 => add!(|[byte]| byte.into()),
            2 => add!(|bytes| u16::from_le_bytes(bytes).into()),
            4 => add!(|bytes| u32::from_le_bytes(bytes).into()),
            // The upper half is folded into the lower, or else two changes of the top bit would cancel.
            _ => add!(|bytes| u64::from_le_bytes(bytes) ^ u64::from_le_bytes(bytes) >> 32),
        }
        sum
    }
}

/// Two running sums, as in Fletcher's checksum, give the weighted sum without a product for each element.
#[inline]
fn of_row<const N: usize>(elements: &[u8], row: Row, bits: impl Fn([u8; N]) -> u64) -> Fingerprint {
    let (mut sum, mut sum_of_sums) = (0_u64, 0_u64);
    for &element in &elements.as_chunks().0[row.from..][..row.length] {
        // One is added to each element, so that leaving out a zero changes the sum too.
        sum = sum.wrapping_add(bits(element).wrapping_add(1));
        sum_of_sums = sum_of_sums.wrapping_add(sum);
    }
    let past_the_end = 2 * (row.to + row.length * row.step) as u64 + 1;
    Fingerprint(sum.wrapping_mul(past_the_end).wrapping_sub(sum_of_sums.wrapping_mul(2 * row.step as u64)))
}

impl AddAssign for Fingerprint {
    fn add_assign(&mut self, other: Self) {
        self.0 = self.0.wrapping_add(other.0);
    }
}

impl SubAssign for Fingerprint {
    fn sub_assign(&mut self, other: Self) {
        self.0 = self.0.wrapping_sub(other.0);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_wrong_bit_or_swap_shows() {
        let whole = Region::whole(&[3, 4]);
        for size in [1, 2, 4, 8] {
            let bytes: Vec<_> = (0..12 * size as u8).collect();
            let of = |bytes: &[u8]| Fingerprint::of(&whole, &whole, bytes, &whole.shape);
            for bit in 0..8 * bytes.len() {
                let mut wrong = bytes.clone();
                wrong[bit / 8] ^= 1 << (bit % 8);
                assert_ne!(of(&wrong), of(&bytes));
            }
            let mut swapped = bytes.clone();
            swapped[..2 * size].rotate_left(size);
            assert_ne!(of(&swapped), of(&bytes));
        }
    }
}
