//! Serde forms that keep what JSON would lose of a dataset, for saved plans and the indexes of files.

use std::collections::BTreeSet;
use std::sync::Mutex;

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

/// An alias, since serde would try to borrow a field that is written as `&'static str` from its input.
type Word = &'static str;

/// All fields of [`Storage`]. Its own `Serialize` is for `inspect`, and skips some.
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

/// Each distinct word is leaked once, and the sources know only a handful.
fn word<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Word, D::Error> {
    static KNOWN: Mutex<BTreeSet<Word>> = Mutex::new(BTreeSet::new());
    let (text, mut known) = (String::deserialize(deserializer)?, crate::lock(&KNOWN));
    let word: Word = known.get(text.as_str()).copied().unwrap_or_else(|| text.leak());
    known.insert(word);
    Ok(word)
}
