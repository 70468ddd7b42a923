//! One chunk length for each dimension, whichever array has it. Without that, xarray's `Dataset.chunks` raises, and
//! Dask cuts every operation on two variables into slivers.

use std::collections::HashMap;

use super::auto::element_bytes;
use crate::model::{Array, volume};

/// Longer elements, which are strings and records, would give the numbers beside them tiny chunks.
const LONGEST_LEADING_ELEMENT: u64 = 16;
/// An array keeps chunks of its own where the shared ones would be larger than this.
const LARGEST_SHARED_CHUNK_BYTES: u64 = 64 << 20;

/// The lengths that `auto` has chosen so far, by the name and the length of their dimension.
#[derive(Default)]
pub struct SharedLengths(HashMap<(String, u64), u64>);

impl SharedLengths {
    /// Whether an array is fit to choose for others.
    pub fn may_lead(array: &Array) -> bool {
        element_bytes(array) <= LONGEST_LEADING_ELEMENT
    }

    /// The lengths that the user has `given` for an array, and those of other arrays where none is given.
    pub fn follow(&self, array: &Array, given: &[Option<u64>]) -> Vec<Option<u64>> {
        let shared = keys(array).zip(given).map(|(key, given)| given.or(self.0.get(&key).copied()));
        let shared: Vec<_> = shared.collect();
        let elements = volume(&shared.iter().flatten().copied().collect::<Vec<_>>());
        let fits = elements.saturating_mul(element_bytes(array)) <= LARGEST_SHARED_CHUNK_BYTES;
        // xarray holds an index coordinate in memory, without chunks.
        if fits && !array.is_index_coordinate() { shared } else { given.to_vec() }
    }

    /// Has later arrays follow `chunks` where no length was `given`, and no earlier array has chosen.
    pub fn lead(&mut self, array: &Array, given: &[Option<u64>], chunks: &[u64]) {
        for ((key, given), &length) in keys(array).zip(given).zip(chunks) {
            if given.is_none() && !array.is_index_coordinate() {
                self.0.entry(key).or_insert(length);
            }
        }
    }
}

fn keys(array: &Array) -> impl Iterator<Item = (String, u64)> + '_ {
    array.dimensions.iter().map(|it| it.name.clone()).zip(array.shape.iter().copied())
}
