//! The documents of a new store.
//!
//! Each node is turned into text at once, and the consolidated copy is made from that text, so that writing takes
//! little more memory than the documents themselves.

use std::collections::HashMap;

use bytes::Bytes;
use serde_json::{Map, Value, json};

use super::element::type_string;
use super::extras::{self, ArrayExtras, DIMENSIONS, EXTRAS, GroupExtras, NOTES, SKIPPED, TYPES, Types};
use super::text::{Json, Object};
use super::{ATTRIBUTES, CONSOLIDATED, COPIES, Documents, array, fill};
use crate::layout::{Layout, ZarrFormat};
use crate::model::{Array, Attributes, DataType, Dataset, FILL_VALUE, Group, join_path, split_path};
use crate::zarr::keys::{ZARR_JSON, ZARRAY, ZATTRS, ZGROUP, ZMETADATA};
use crate::{Error, Result};

/// The keys and bytes of one node's documents.
pub(super) type NodeDocuments = Vec<(String, Bytes)>;

/// The metadata of `dataset`, whose arrays have `layouts`, with a consolidated copy at the root.
pub fn documents(
    dataset: &Dataset,
    layouts: &[Layout],
    format: ZarrFormat,
    provenance: Value,
) -> Result<Documents> {
    if layouts.len() != dataset.arrays.len() {
        return Err(Error::Usage("every array needs one layout".into()));
    }
    if format == ZarrFormat::V2 && layouts.iter().any(|layout| layout.shards.is_some()) {
        return Err(Error::Usage("Zarr v2 has no shards. Drop --shards, or pass --zarr-format 3.".into()));
    }
    let (mut by_group, mut all) = (HashMap::<&str, GroupExtras>::new(), Vec::new());
    for (array, layout) in dataset.arrays.iter().zip(layouts) {
        let (documents, extras) = array_documents(array, layout, format);
        if extras != ArrayExtras::default() {
            by_group.entry(array.group()).or_default().arrays.insert(array.name().to_owned(), extras);
        }
        all.extend(documents);
    }
    by_group.entry("").or_default().provenance = Some(provenance);
    for group in &dataset.groups {
        let extras = by_group.remove(group.path.as_str()).unwrap_or_default();
        all.extend(group_documents(group, extras, dataset, format));
    }
    all.sort_by(|(a, _), (b, _)| sibling_order(split_path(a).0).cmp(&sibling_order(split_path(b).0)));

    let (key, consolidated) = consolidate(&all, format);
    all.retain(|(other, _)| other != key);
    let objects = all.into_iter().map(|(key, bytes)| (key, Vec::from(bytes)));
    let (nodes, mut root): (Vec<_>, Vec<_>) = objects.partition(|(key, _)| key.contains('/'));
    root.push((key.to_owned(), consolidated));
    root.sort_by_key(|(key, _)| key == ZGROUP);
    Ok(Documents { nodes, root })
}

/// zarr-python loses nodes of a consolidated copy unless siblings stand together.
pub(super) fn sibling_order(path: &str) -> (bool, usize, &str) {
    (!path.is_empty(), path.matches('/').count(), split_path(path).0)
}

/// The name and the bytes of the root's document that has a copy of `all`.
fn consolidate(all: &[(String, Bytes)], format: ZarrFormat) -> (&'static str, Vec<u8>) {
    let mut copies = Object::default();
    for (key, bytes) in all {
        let name = if format == ZarrFormat::V2 { key.as_str() } else { split_path(key).0 };
        copies.insert(name, Json::Text(bytes.clone()));
    }
    let mut consolidated = Object::default();
    if format == ZarrFormat::V2 {
        consolidated.set("zarr_consolidated_format", &1);
        consolidated.insert(COPIES, copies);
        return (ZMETADATA, Json::from(consolidated).to_document());
    }
    let root = copies.remove("").unwrap_or_else(|| Json::of(&group_fields(format)));
    let mut root = root.object().unwrap_or_default();
    consolidated.set("kind", "inline");
    consolidated.set("must_understand", &false);
    consolidated.insert(COPIES, copies);
    root.insert(CONSOLIDATED, consolidated);
    (ZARR_JSON, Json::from(root).to_document())
}

fn group_fields(format: ZarrFormat) -> Value {
    match format {
        ZarrFormat::V2 => json!({"zarr_format": 2}),
        ZarrFormat::V3 => json!({"zarr_format": 3, "node_type": "group"}),
    }
}

/// `name_v2` is the name of the document that holds the `fields` in v2.
fn node_documents(
    path: &str,
    name_v2: &str,
    fields: &Value,
    attributes: Object,
    format: ZarrFormat,
) -> NodeDocuments {
    let document = |name, json: Json| (join_path(path, name), Bytes::from(json.to_document()));
    if format == ZarrFormat::V2 {
        return vec![document(name_v2, Json::of(fields)), document(ZATTRS, attributes.into())];
    }
    let mut all = Json::of(fields).object().unwrap_or_default();
    all.insert(ATTRIBUTES, attributes);
    vec![document(ZARR_JSON, all.into())]
}

/// A node's attributes, taken apart into what is stored in different places.
#[derive(Default)]
struct SplitAttributes {
    values: Object,
    types: Types,
    displaced: Map<String, Value>,
}

impl SplitAttributes {
    /// Attributes with a `reserved` name, or one that every node reserves, are displaced.
    fn new(attributes: &Attributes, reserved: &[&str]) -> Self {
        let mut split = Self::default();
        for (name, attribute) in attributes.iter() {
            if [EXTRAS, TYPES].iter().chain(reserved).any(|it| it == name) {
                split.displaced.insert(name.clone(), attribute.value.clone());
            } else {
                split.values.set(name, &attribute.value);
            }
            split.types.extend(attribute.scalar.map(|scalar| (name.clone(), type_string(scalar))));
        }
        split
    }
}

/// Records the types of a node's attributes among them.
pub(super) fn set_types(attributes: &mut Object, types: &Types) {
    if types.is_empty() {
        attributes.remove(TYPES);
    } else {
        attributes.set(TYPES, &json!({"types": types}));
    }
}

/// The documents of an array, and what its group is to record about it.
pub(super) fn array_documents(
    array: &Array,
    layout: &Layout,
    format: ZarrFormat,
) -> (NodeDocuments, ArrayExtras) {
    let SplitAttributes { mut values, types, displaced } =
        SplitAttributes::new(&array.attributes, &[DIMENSIONS, FILL_VALUE]);
    let unlimited = (0..array.dimensions.len()).filter(|&axis| array.dimensions[axis].unlimited).collect();
    let mut extras = ArrayExtras { unlimited, displaced, ..ArrayExtras::default() };
    match format {
        ZarrFormat::V2 => {
            // xarray masks text by `fill_value` here, and cannot save a variable that has both.
            let missing = array.text_attribute("missing_value").map(str::as_bytes);
            if array.data_type == DataType::Text && missing.is_some() && missing == array.mask.as_deref() {
                values.remove("missing_value");
            }
            values.set(DIMENSIONS, &array.dimension_names());
            set_types(&mut values, &types);
        }
        ZarrFormat::V3 => {
            let attribute = array.mask.as_ref().and_then(|mask| fill::to_attribute(&array.data_type, mask));
            extras.masked = array.mask.is_some() && attribute.is_none();
            extras.types = types;
            attribute.iter().for_each(|value| values.set(FILL_VALUE, value));
        }
    }
    (node_documents(&array.path, ZARRAY, &array::fields(array, layout, format), values, format), extras)
}

/// The documents of a group. The root's hold the findings of `dataset`.
pub(super) fn group_documents(
    group: &Group,
    extras: GroupExtras,
    dataset: &Dataset,
    format: ZarrFormat,
) -> NodeDocuments {
    let is_root = group.path.is_empty();
    let reserved: &[&str] = if is_root { &[SKIPPED, NOTES] } else { &[] };
    let SplitAttributes { mut values, types, displaced } = SplitAttributes::new(&group.attributes, reserved);
    for (name, findings) in [(SKIPPED, &dataset.unsupported), (NOTES, &dataset.notes)] {
        if is_root && !findings.is_empty() {
            values.set(name, &extras::findings_text(findings));
        }
    }
    set_types(&mut values, &types);
    if let Some(extras) = (GroupExtras { displaced, ..extras }).versioned() {
        values.set(EXTRAS, &extras);
    }
    node_documents(&group.path, ZGROUP, &group_fields(format), values, format)
}
