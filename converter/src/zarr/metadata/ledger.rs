//! What Zarr has no place for, kept in attributes. xarray hides those that start with `_nc`.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use crate::model::{Attributes, Dataset, Group, Scalar};

/// The attribute of a group that holds its [`Ledger`].
pub const LEDGER: &str = "_nc_zarrsmith";
/// NCZarr's attribute for the types of a node's other attributes.
pub const TYPES: &str = "_nczarr_attr";
/// The root's list of variables that were left out.
pub const SKIPPED: &str = "zarrsmith_skipped";
/// The root's list of whatever else could not be carried over as it was.
pub const NOTES: &str = "zarrsmith_notes";
/// The version of the ledger's format.
pub const VERSION: u32 = 1;

/// NumPy type strings by attribute name.
pub type Types = BTreeMap<String, String>;

/// Our record of one group and the arrays in it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Ledger {
    pub version: u32,
    /// Only the root has one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub provenance: Option<Value>,
    /// The source's attributes whose names we need for ourselves.
    #[serde(skip_serializing_if = "Map::is_empty")]
    pub displaced: Map<String, Value>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub arrays: BTreeMap<String, ArrayEntry>,
}

/// Our record of one array. It stands in the group because xarray shows every attribute of a v3 array.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct ArrayEntry {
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

/// Attributes taken apart into JSON.
#[derive(Default)]
pub(super) struct Plain {
    pub values: Map<String, Value>,
    pub types: Types,
    pub displaced: Map<String, Value>,
}

impl Plain {
    /// Attributes with a `reserved` name, or one that every node reserves, are set aside.
    pub fn new(attributes: &Attributes, reserved: &[&str]) -> Self {
        let mut plain = Self::default();
        for (name, attribute) in attributes {
            let is_reserved = [LEDGER, TYPES].iter().chain(reserved).any(|it| it == name);
            let home = if is_reserved { &mut plain.displaced } else { &mut plain.values };
            home.insert(name.clone(), attribute.value.clone());
            plain.types.extend(attribute.scalar.map(|scalar| (name.clone(), type_string(scalar))));
        }
        plain
    }
}

impl Ledger {
    /// The attributes to store for `group`, with this ledger among them.
    pub(super) fn group_attributes(self, group: &Group, dataset: &Dataset) -> Map<String, Value> {
        let is_root = group.path.is_empty();
        let reserved: &[&str] = if is_root { &[SKIPPED, NOTES] } else { &[] };
        let Plain { mut values, types, displaced } = Plain::new(&group.attributes, reserved);
        for (name, findings) in [(SKIPPED, &dataset.unsupported), (NOTES, &dataset.notes)] {
            if is_root && !findings.is_empty() {
                values.insert(name.into(), json!(findings));
            }
        }
        add_types(&mut values, types);
        let ledger = Self { displaced, ..self };
        if ledger != Self::default() {
            values.insert(LEDGER.into(), json!(Self { version: VERSION, ..ledger }));
        }
        values
    }
}

pub(super) fn add_types(values: &mut Map<String, Value>, types: Types) {
    if !types.is_empty() {
        values.insert(TYPES.into(), json!({"types": types}));
    }
}

/// NumPy's string for the little-endian type.
pub fn type_string(scalar: Scalar) -> String {
    format!("{}{}{}", if scalar.size() == 1 { '|' } else { '<' }, scalar.kind(), scalar.size())
}

/// The type that a NumPy string such as `<f4` names, whatever its byte order.
pub fn parse_type_string(text: &str) -> Option<Scalar> {
    let code = text.trim_start_matches(['<', '>', '|', '=']);
    Scalar::ALL.into_iter().find(|&scalar| type_string(scalar)[1..] == *code)
}
