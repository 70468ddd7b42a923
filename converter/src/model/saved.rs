//! Serde forms that keep what JSON would lose of a dataset, for saved plans.

use serde::{Deserialize, Deserializer, Serialize};

use super::Storage;
use crate::model::compression::Codec;
use crate::model::geometry::Rectilinear;

/// A map or a set as the list of its items, in their order.
pub(crate) mod items {
    use serde::{Deserialize, Deserializer, Serialize, Serializer};

    pub fn serialize<'a, T, S: Serializer>(all: &'a T, serializer: S) -> Result<S::Ok, S::Error>
    where
        &'a T: IntoIterator<Item: Serialize>,
    {
        serializer.collect_seq(all)
    }

    pub fn deserialize<'de, T, D: Deserializer<'de>>(deserializer: D) -> Result<T, D::Error>
    where
        T: IntoIterator<Item: Deserialize<'de>> + FromIterator<<T as IntoIterator>::Item>,
    {
        Ok(Vec::<T::Item>::deserialize(deserializer)?.into_iter().collect())
    }
}

/// Two doubles by their bits, as JSON has no infinity.
pub(super) mod bits {
    use serde::{Deserialize, Deserializer, Serialize, Serializer};

    pub fn serialize<S: Serializer>(pair: &(f64, f64), serializer: S) -> Result<S::Ok, S::Error> {
        (pair.0.to_bits(), pair.1.to_bits()).serialize(serializer)
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<(f64, f64), D::Error> {
        let (first, second) = Deserialize::deserialize(deserializer)?;
        Ok((f64::from_bits(first), f64::from_bits(second)))
    }
}

/// Under this name serde does not try to borrow the text from its input.
type Word = &'static str;

/// Every field of [`Storage`], whose own form is the one that users see.
#[derive(Serialize, Deserialize)]
#[serde(remote = "Storage")]
pub(super) struct WholeStorage {
    #[serde(deserialize_with = "word")]
    kind: Word,
    chunks: Option<Vec<u64>>,
    shards: Option<Vec<u64>>,
    rectilinear: Option<Rectilinear>,
    filters: Vec<String>,
    stored_bytes: u64,
    objects: u64,
    fill: Option<Vec<u8>>,
    codec: Option<Codec>,
    no_copy: Option<String>,
}

/// A plan is loaded once, and has one such word for each array.
fn word<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Word, D::Error> {
    Ok(String::deserialize(deserializer)?.leak())
}
