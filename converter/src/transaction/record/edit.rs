//! The record of an append or an update.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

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
    /// The values that may be half written.
    pub regions: BTreeMap<String, Region>,
    /// The shapes that change.
    pub shapes: BTreeMap<String, Vec<u64>>,
    /// The rectilinear grids that grow with them.
    pub grids: BTreeMap<String, Rectilinear>,
    /// Whether every object is in the store.
    pub is_written: bool,
}
