//! The 32-bit checksums that are stored beside a chunk or an index.

use std::ops::Range;

use super::{CUT_OFF, Decoded};

const WRONG: &str = "its checksum is wrong";

/// A checksum that is stored as four little-endian bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Checksum {
    Crc32c,
    Crc32,
    Adler32,
}

impl Checksum {
    /// The checksum of `bytes`, as it is stored.
    pub fn of(self, bytes: &[u8]) -> [u8; 4] {
        u32::to_le_bytes(match self {
            Self::Crc32c => crc32c::crc32c(bytes),
            Self::Crc32 => libdeflater::crc32(bytes),
            Self::Adler32 => libdeflater::adler32(bytes),
        })
    }

    /// Checks `input` against the checksum at its start or its end, and tells where the other bytes are.
    pub(super) fn check(self, input: &[u8], at_start: bool) -> Decoded<Range<usize>> {
        let length = input.len().checked_sub(4).ok_or(CUT_OFF)?;
        let (stored, data) = if at_start { (0..4, 4..input.len()) } else { (length..input.len(), 0..length) };
        if input[stored] == self.of(&input[data.clone()]) { Ok(data) } else { Err(WRONG.into()) }
    }
}

/// Checks `input` against HDF5's Fletcher checksum at its end, and gives the length without that.
pub fn check_fletcher32(input: &[u8]) -> Decoded<usize> {
    let (data, stored) = input.split_last_chunk::<4>().ok_or(CUT_OFF)?;
    // HDF5 folds its sums, so that a multiple of 65535 other than 0 becomes 65535.
    let fold = |sum: u64| if sum == 0 { 0 } else { (sum - 1) % 65535 + 1 };
    let (mut low, mut high) = (0_u64, 0_u64);
    for run in data.chunks(1 << 16) {
        let (words, odd) = run.as_chunks::<2>();
        for word in words.iter().copied().chain(odd.first().map(|&byte| [byte, 0])) {
            low = low.wrapping_add(u64::from(u16::from_be_bytes(word)));
            high = high.wrapping_add(low);
        }
        (low, high) = (fold(low), fold(high));
    }
    let [a, b, c, d] = ((high << 16 | low) as u32).to_le_bytes();
    // Before 1.6.3, HDF5 summed words in the machine's byte order.
    let holds = *stored == [a, b, c, d] || *stored == [b, a, d, c];
    if holds { Ok(data.len()) } else { Err(WRONG.into()) }
}
