//! A set of small whole numbers, such as steps or the positions of chunks.

use std::ops::Range;

/// Takes a bit for each number up to the greatest in it.
#[derive(Clone, Debug, Default)]
pub struct BitSet(Vec<u64>);

impl BitSet {
    /// Tells whether the number is new.
    pub fn insert(&mut self, index: u64) -> bool {
        let (word, is_new) = (index as usize / 64, !self.contains(index));
        self.0.resize(self.0.len().max(word + 1), 0);
        self.0[word] |= 1 << (index % 64);
        is_new
    }

    pub fn contains(&self, index: u64) -> bool {
        self.0.get(index as usize / 64).is_some_and(|word| word >> (index % 64) & 1 == 1)
    }

    pub fn count(&self) -> u64 {
        self.0.iter().map(|word| u64::from(word.count_ones())).sum()
    }

    /// In rising order.
    pub fn iter(&self) -> impl Iterator<Item = u64> + '_ {
        (0..64 * self.0.len() as u64).filter(|&index| self.contains(index))
    }

    /// The ranges of successive numbers, in rising order.
    pub fn ranges(&self) -> impl Iterator<Item = Range<u64>> + '_ {
        let starts = self.iter().filter(|&index| index == 0 || !self.contains(index - 1));
        starts
            .zip(self.iter().filter(|&index| !self.contains(index + 1)))
            .map(|(first, last)| first..last + 1)
    }
}

impl Extend<u64> for BitSet {
    fn extend<I: IntoIterator<Item = u64>>(&mut self, indices: I) {
        indices.into_iter().for_each(|index| _ = self.insert(index));
    }
}

impl FromIterator<u64> for BitSet {
    fn from_iter<I: IntoIterator<Item = u64>>(indices: I) -> Self {
        let mut set = Self::default();
        set.extend(indices);
        set
    }
}
