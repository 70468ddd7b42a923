//! What Zarr has no place for, kept in attributes.
//!
//! xarray hides the attributes of groups and of v2 arrays whose names start with `_nc`. All our others hold text,
//! since `to_netcdf` refuses an attribute that holds an object.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use crate::model::Finding;

/// The attribute of a group that holds its [`GroupExtras`].
pub const EXTRAS: &str = "_nc_zarrsmith";
/// NCZarr's attribute for the types of a node's other attributes.
pub const TYPES: &str = "_nczarr_attr";
/// NCZarr's records of the tree, which would be stale in another store.
pub const NCZARR_RECORDS: [&str; 3] = ["_nczarr_superblock", "_nczarr_group", "_nczarr_array"];
/// xarray's attribute that names the axes of a v2 array.
pub const DIMENSIONS: &str = "_ARRAY_DIMENSIONS";
/// The root's list of variables that were left out.
pub const SKIPPED: &str = "zarrsmith_skipped";
/// The root's list of whatever else could not be carried over as it was.
pub const NOTES: &str = "zarrsmith_notes";
/// The version of the format of [`GroupExtras`].
pub const VERSION: u32 = 1;

/// NumPy type strings by attribute name.
pub type Types = BTreeMap<String, String>;

/// What we record about one group and the arrays in it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct GroupExtras {
    pub version: u32,
    /// Only the root has one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub provenance: Option<Value>,
    /// The source's attributes whose names we need for ourselves.
    #[serde(skip_serializing_if = "Map::is_empty")]
    pub displaced: Map<String, Value>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub arrays: BTreeMap<String, ArrayExtras>,
}

/// What we record about one array. It stands in the group because xarray shows every attribute of a v3 array.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct ArrayExtras {
    /// The axes whose dimensions are unlimited.
    #[serde(rename = "unlimited_axes", skip_serializing_if = "Vec::is_empty")]
    pub unlimited: Vec<usize>,
    /// Only in v3.
    #[serde(skip_serializing_if = "Types::is_empty")]
    pub types: Types,
    /// Whether the `fill_value` of a v3 array that can have no `_FillValue` is its mask.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub masked: bool,
    #[serde(skip_serializing_if = "Map::is_empty")]
    pub displaced: Map<String, Value>,
}

impl GroupExtras {
    /// The value to store, unless there is nothing to record.
    pub fn versioned(self) -> Option<Self> {
        let content = Self { version: 0, ..self };
        (content != Self::default()).then(|| Self { version: VERSION, ..content })
    }
}

/// The value of [`NOTES`] or [`SKIPPED`]: a text that holds the list as JSON.
pub fn findings_text(findings: &[Finding]) -> String {
    serde_json::json!(findings.iter().map(Finding::published).collect::<Vec<_>>()).to_string()
}

/// The reverse of [`findings_text`]. In stores of version 0.1 the attribute is the list itself.
pub fn parse_findings(value: &Value) -> Vec<Finding> {
    let parsed: Option<Value> = value.as_str().and_then(|text| serde_json::from_str(text).ok());
    let finding = |item: &Value| Some(Finding::new(item["path"].as_str()?, item["reason"].as_str()?));
    parsed.as_ref().unwrap_or(value).as_array().into_iter().flatten().filter_map(finding).collect()
}
