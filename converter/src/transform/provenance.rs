//! The record in a store's root from which `verify`, `append` and `update` know how it was made.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::Result;
use crate::error::Place;
use crate::layout::Period;
use crate::model::JoinOptions;
use crate::model::Selection;
use crate::source::{Source, ZarrSource};
use crate::store::Store;
use crate::transform::precision::Budget;
use crate::transform::pyramid::Pyramid;
use crate::zarr::metadata::EXTRAS;

/// How a store was made from its source.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Provenance {
    pub selection: Selection,
    /// The arrays that are rounded, by their path within a level.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub precision: BTreeMap<String, Budget>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pyramid: Option<Pyramid>,
    /// By path within a level and by dimension: what each object holds, so that appended ones follow suit.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub periods: BTreeMap<String, BTreeMap<String, Period>>,
    /// Storage fill values that rounding and halving take for missing. Zarr has no other place for them.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub fills: BTreeMap<String, Value>,
    /// Only for a series.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub join: Option<JoinOptions>,
}

impl Provenance {
    /// What `stored` records. Another tool's store counts as a plain copy.
    pub fn of(stored: &ZarrSource) -> Result<Self> {
        Self::parse(stored.provenance(), stored.once_unsupported(), &stored.location())
    }

    /// [`Self::of`], from the metadata alone.
    pub fn read(store: &dyn Store) -> Result<Self> {
        let (record, skipped) = ZarrSource::read_provenance(store)?;
        Self::parse(record.as_ref(), skipped, &store.location())
    }

    fn parse(record: Option<&Value>, skipped: Vec<String>, location: &str) -> Result<Self> {
        let mut parsed = record.map_or(Ok(Self::default()), Self::deserialize).map_err(|error| {
            Place::file(location).damaged(format_args!("attribute {EXTRAS} of group /: {error}"))
        })?;
        parsed.selection.skipped = skipped;
        Ok(parsed)
    }
}
