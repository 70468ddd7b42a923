//! The record of an append or an update.

use std::collections::BTreeMap;

use serde::{Deserialize, Deserializer, Serialize};

use crate::layout::{Rectilinear, Region};

/// What an append or an update is about. Arrays go by their folders.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct EditIntent {
    /// The name of a source, for messages.
    pub sources: String,
    /// The dimension that is lengthened, and its first new step.
    pub dimension: Option<String>,
    pub first_step: Option<String>,
    /// The boxes whose values may be half written.
    #[serde(deserialize_with = "boxes")]
    pub regions: BTreeMap<String, Vec<Region>>,
    /// The shapes that change.
    pub shapes: BTreeMap<String, Vec<u64>>,
    /// The rectilinear grids that grow with them.
    pub grids: BTreeMap<String, Rectilinear>,
    /// Whether every object is in the store.
    pub is_written: bool,
}

/// A record of version 1 has one box for each array.
fn boxes<'de, D: Deserializer<'de>>(from: D) -> Result<BTreeMap<String, Vec<Region>>, D::Error> {
    #[derive(Deserialize)]
    #[serde(untagged)]
    enum Boxes {
        Several(Vec<Region>),
        One(Region),
    }
    let list = |boxes| match boxes {
        Boxes::Several(boxes) => boxes,
        Boxes::One(region) => vec![region],
    };
    Ok(BTreeMap::<String, Boxes>::deserialize(from)?.into_iter().map(|(key, it)| (key, list(it))).collect())
}
