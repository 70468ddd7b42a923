//! The addresses of an array's chunks, in about six bytes each.

use serde::{Deserialize, Serialize};

/// Where one chunk is stored.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct ChunkAddress {
    /// From the start of the file, user block included.
    pub offset: u64,
    pub bytes: u64,
    /// A bit for each filter that was not applied.
    pub skipped_filters: u32,
}

/// The stored chunks, each with its position in C order among all chunks of the array.
#[derive(Default, Serialize, Deserialize)]
pub struct ChunkTable {
    /// Variable-length integers. A position and an offset count from the end of the chunk before, which is
    /// where they usually lie.
    entries: Vec<u8>,
    count: usize,
    next_position: u64,
    next_offset: u64,
    /// Whether the file has a chunk that starts off the grid.
    is_misaligned: bool,
}

impl ChunkTable {
    /// Adds the chunk whose first element is at `start`, unless it lies outside an array of `shape`.
    pub fn add(&mut self, shape: &[u64], chunk_shape: &[u64], start: &[u64], address: ChunkAddress) {
        let mut position = 0_u64;
        for ((&start, &length), &step) in start.iter().zip(shape).zip(chunk_shape) {
            self.is_misaligned |= !start.is_multiple_of(step);
            if start >= length {
                return;
            }
            // An array with more chunks than this counts is past the limit on sizes, and is never read.
            position = position.wrapping_mul(length.div_ceil(step)).wrapping_add(start / step);
        }
        let entry = (
            position.wrapping_sub(self.next_position) as i64,
            address.offset.wrapping_sub(self.next_offset) as i64,
            address.bytes,
            address.skipped_filters,
        );
        // Numbers always serialise.
        self.entries = postcard::to_extend(&entry, std::mem::take(&mut self.entries)).unwrap_or_default();
        (self.next_position, self.next_offset) =
            (position.wrapping_add(1), address.offset.wrapping_add(address.bytes));
        self.count += 1;
    }

    /// Every chunk, by position. Fails if the file's own index of them contradicts itself.
    pub fn sorted(&self) -> Result<Vec<(u64, ChunkAddress)>, &'static str> {
        const CONTRADICTION: &str = "its chunk index contradicts itself";
        let mut chunks = Vec::with_capacity(self.count);
        let (mut rest, mut position, mut offset) = (&self.entries[..], 0_u64, 0_u64);
        for _ in 0..self.count {
            let ((skipped, gap, bytes, skipped_filters), after) =
                postcard::take_from_bytes::<(i64, i64, u64, u32)>(rest).map_err(|_| CONTRADICTION)?;
            (position, offset) = (position.wrapping_add_signed(skipped), offset.wrapping_add_signed(gap));
            chunks.push((position, ChunkAddress { offset, bytes, skipped_filters }));
            (rest, position, offset) = (after, position.wrapping_add(1), offset.wrapping_add(bytes));
        }
        chunks.sort_unstable_by_key(|(position, _)| *position);
        if self.is_misaligned || chunks.windows(2).any(|pair| pair[0].0 == pair[1].0) {
            return Err(CONTRADICTION);
        }
        Ok(chunks)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn at(offset: u64) -> ChunkAddress {
        ChunkAddress { offset, bytes: 300, skipped_filters: offset as u32 % 3 }
    }

    fn table(chunks: &[([u64; 2], u64)]) -> ChunkTable {
        let mut table = ChunkTable::default();
        chunks.iter().for_each(|(start, offset)| table.add(&[10, 7], &[5, 3], start, at(*offset)));
        table
    }

    #[test]
    fn chunks_come_back_by_position_without_those_outside() {
        let table = table(&[([5, 6], u64::MAX), ([0, 3], 800), ([10, 0], 5), ([5, 0], 1100), ([0, 0], 0)]);
        assert_eq!(table.sorted().unwrap(), [(0, at(0)), (1, at(800)), (3, at(1100)), (5, at(u64::MAX))]);
    }

    #[test]
    fn a_repeated_or_misaligned_chunk_is_an_error() {
        assert!(table(&[([0, 3], 0), ([0, 3], 300)]).sorted().is_err());
        assert!(table(&[([0, 4], 0)]).sorted().is_err());
    }
}
