//! Guesses where an HDF5 file's metadata lies. It is scattered among the chunks, and each miss costs a round trip.
//! A wrong guess costs only its bytes.

use std::ops::Range;

use super::file::{NEIGHBOUR_BYTES, joined};

/// HDF5 often reads a structure and then the one that was written just before it.
const BEHIND_BYTES: u64 = 4 << 10;
const AHEAD_BYTES: u64 = 12 << 10;
const MOST_AHEAD_BYTES: u64 = 1 << 20;
/// Between files whose sizes differ by more than this, metadata moves too far to be found by the other's offsets.
const MOST_DRIFT_BYTES: u64 = 32 << 10;
const MOST_REMEMBERED_RANGES: usize = 256;

/// What to fetch for a read of `range` that has missed. Reads that go on where the `previous` guess has ended get
/// twice as much each time.
pub fn around(range: &Range<u64>, previous: Option<Range<u64>>) -> Range<u64> {
    let (start, ahead) = match previous.filter(|it| range.start <= it.end.saturating_add(BEHIND_BYTES)) {
        Some(it) => (it.end, (2 * (it.end - it.start)).clamp(AHEAD_BYTES, MOST_AHEAD_BYTES)),
        None => (range.start.saturating_sub(BEHIND_BYTES), AHEAD_BYTES),
    };
    start.min(range.start)..range.end.max(range.start.saturating_add(ahead))
}

/// The addresses of the nodes below a node of a version 1 B-tree of chunks, the index that netCDF-C writes. None
/// for a leaf, or for any other bytes. The format is in HDF5's File Format Specification, section III.A.1.
pub fn children_of_node(node: &[u8]) -> Vec<u64> {
    // The defaults, which hardly any file changes.
    const ADDRESS_BYTES: usize = 8;
    const SLOTS: usize = 64;
    const HEADER_BYTES: usize = 8 + 2 * ADDRESS_BYTES;
    let [b'T', b'R', b'E', b'E', 1, 1..=u8::MAX, low, high, ..] = *node else { return Vec::new() };
    let key_bytes = node.len().saturating_sub(HEADER_BYTES + SLOTS * ADDRESS_BYTES) / (SLOTS + 1);
    if node.len() != HEADER_BYTES + SLOTS * ADDRESS_BYTES + (SLOTS + 1) * key_bytes {
        return Vec::new();
    }
    let entries = node[HEADER_BYTES..].chunks_exact(key_bytes + ADDRESS_BYTES);
    let used = entries.take(usize::from(u16::from_le_bytes([low, high])).min(SLOTS));
    used.filter_map(|entry| entry.last_chunk().copied().map(u64::from_le_bytes)).collect()
}

/// What indexing one file has read. The files of a series are mostly written by one program, and so laid out alike.
#[derive(Default)]
pub struct Trail {
    file_bytes: u64,
    ranges: Vec<Range<u64>>,
}

impl Trail {
    pub fn new(file_bytes: u64) -> Self {
        Self { file_bytes, ranges: Vec::new() }
    }

    pub fn add(&mut self, range: Range<u64>) {
        self.ranges.push(range);
        if self.ranges.len() > 2 * MOST_REMEMBERED_RANGES {
            self.ranges = joined(std::mem::take(&mut self.ranges), NEIGHBOUR_BYTES);
            self.ranges.truncate(MOST_REMEMBERED_RANGES);
        }
    }

    /// Where the same reads should lie in a file of `file_bytes`, whose chunks are compressed a little differently.
    pub fn in_file_of(&self, file_bytes: u64) -> Vec<Range<u64>> {
        let drift = file_bytes.abs_diff(self.file_bytes);
        if drift > MOST_DRIFT_BYTES {
            return Vec::new();
        }
        let margin = drift + BEHIND_BYTES;
        self.ranges.iter().map(|it| it.start.saturating_sub(margin)..it.end.saturating_add(margin)).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn node(level: u8, children: &[u64]) -> Vec<u8> {
        let mut node = [b"TREE", &[1, level, children.len() as u8, 0][..], &[0xff; 16]].concat();
        children.iter().for_each(|it| node.extend([&[7; 40][..], &it.to_le_bytes()].concat()));
        node.resize(3136, 0);
        node
    }

    #[test]
    fn only_an_inner_node_has_children() {
        assert_eq!(children_of_node(&node(1, &[900, 1 << 40])), [900, 1 << 40]);
        assert!(children_of_node(&node(0, &[900])).is_empty());
        assert!((0..600).all(|length| children_of_node(&node(1, &[900])[..length]).len() <= 1));
    }

    #[test]
    fn reads_in_a_row_get_more_each_time() {
        assert_eq!(around(&(100_000..100_010), Some(0..65_536)), 95_904..112_288);
        assert_eq!(around(&(65_600..65_610), Some(0..65_536)), 65_536..196_672);
    }
}
