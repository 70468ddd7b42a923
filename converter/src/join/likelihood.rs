//! Which dimension to join along, where the user names none.

use std::collections::BTreeMap;

use crate::model::{Array, Dataset, Role};

/// For each dimension, a bit for each sign that files are joined along it, the strongest sign highest.
#[derive(Default)]
pub(super) struct DimensionScores(BTreeMap<String, u8>);

impl DimensionScores {
    pub fn weigh(&mut self, array: &Array) {
        let counts_time = array.is_index_coordinate() && Role::from_coordinate(array) == Some(Role::Time);
        for dimension in &array.dimensions {
            let name = &dimension.name;
            let signs =
                [dimension.unlimited, counts_time, name == "time", Role::from_name(name) == Some(Role::Time)];
            let score = signs.into_iter().fold(0, |bits, sign| bits << 1 | u8::from(sign));
            if score > 0 {
                *self.0.entry(name.clone()).or_default() |= score;
            }
        }
    }

    /// None if there is a tie.
    pub fn likeliest(&self) -> Option<String> {
        let best = self.0.values().max();
        let mut likeliest = self.0.iter().filter(|(_, it)| Some(*it) == best).map(|(name, _)| name.clone());
        likeliest.next().filter(|_| likeliest.next().is_none())
    }
}

/// The unlimited or time dimension of a dataset, if one stands out.
pub fn likeliest_dimension(dataset: &Dataset) -> Option<String> {
    let mut scores = DimensionScores::default();
    dataset.arrays.iter().for_each(|array| scores.weigh(array));
    scores.likeliest()
}
