//! The record of an append or an update.

use std::collections::BTreeMap;

use serde::{Deserialize, Deserializer, Serialize};
use serde_json::Value;

use crate::layout::{Layout, Rectilinear, Region};
use crate::model::{Array, Attribute, Finding, Group};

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
    pub amendments: Amendments,
    /// Whether every object is in the store.
    pub is_written: bool,
}

/// What a change does to the metadata besides new shapes. With these, it can be completed without its sources.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Amendments {
    /// New groups, parents first, and new arrays with the shapes that they would have had before the change.
    pub groups: Vec<Group>,
    pub arrays: BTreeMap<String, (Array, Layout)>,
    /// A node's folder, an attribute's name, and its value unless it is removed.
    pub attributes: Vec<(String, String, Option<Attribute>)>,
    /// The new record of how the store was made.
    pub provenance: Option<Value>,
    /// The notes of the conversion that the change makes untrue.
    pub outdated_notes: Vec<Finding>,
}

impl EditIntent {
    /// Whether any document has to be written.
    pub fn changes_metadata(&self) -> bool {
        let Amendments { attributes, provenance, outdated_notes, .. } = &self.amendments;
        // A new array always has its shape recorded.
        !(self.shapes.is_empty()
            && attributes.is_empty()
            && provenance.is_none()
            && outdated_notes.is_empty())
    }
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
