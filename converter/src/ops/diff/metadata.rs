//! Compares the metadata of two nodes, field by field. Spacing and the order of members do not count.

use std::collections::{BTreeMap, BTreeSet};

use serde::Serialize;
use serde_json::Value;

use super::DiffKind;
use crate::Result;
use crate::error::Place;
use crate::model::split_path;
use crate::store::Store;
use crate::zarr::manifest::Document;
use crate::zarr::objects::node_document;

/// The fields of a group or an array. Each attribute is one, called `attributes.NAME`.
pub type Node = BTreeMap<String, Value>;

/// A field, or a whole node, in which two stores differ.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct MetadataDiff {
    pub path: String,
    /// None for a node that only one store has. Its value is then `array` or `group`.
    pub field: Option<String>,
    pub kind: DiffKind,
    pub before: Value,
    pub after: Value,
}

/// The node that `documents` describe, if there are any. Of consolidated metadata, which only repeats what the
/// nodes say, it keeps that there is some.
pub fn node(store: &dyn Store, is_array: bool, documents: &[Document]) -> Result<Option<Node>> {
    let mut node = Node::from([("node_type".into(), if is_array { "array" } else { "group" }.into())]);
    for (key, bytes) in documents {
        let damaged = |problem| Place::file(store.location()).damaged(format_args!("{key}: {problem}"));
        let mut members = node_document(bytes).map_err(damaged)?;
        let (attributes, is_consolidated) = match split_path(key).1 {
            ".zattrs" => (Some(std::mem::take(&mut members).into()), false),
            ".zmetadata" => (None, !std::mem::take(&mut members).is_empty()),
            _ => (
                members.shift_remove("attributes"),
                members.shift_remove("consolidated_metadata").is_some_and(|it| !it.is_null()),
            ),
        };
        let attributes = attributes.iter().filter_map(Value::as_object).flatten();
        node.extend(attributes.map(|(name, value)| (format!("attributes.{name}"), value.clone())));
        node.extend(is_consolidated.then(|| ("consolidated_metadata".into(), true.into())));
        node.extend(members);
    }
    Ok(Some(node).filter(|_| !documents.is_empty()))
}

/// The names of an array's dimensions, if it has them all.
pub fn dimensions(node: &Node) -> Option<Vec<String>> {
    let names = node.get("dimension_names").or(node.get("attributes._ARRAY_DIMENSIONS"))?;
    serde_json::from_value(names.clone()).ok()
}

pub fn compare(path: &str, before: Option<&Node>, after: Option<&Node>) -> Vec<MetadataDiff> {
    let difference = |field: Option<&str>, name: &str| {
        let [before, after] = [before, after].map(|node| node?.get(name));
        let kind = match (before, after) {
            _ if before == after => return None,
            (None, _) => DiffKind::Added,
            (_, None) => DiffKind::Removed,
            _ => DiffKind::Changed,
        };
        let [before, after] = [before, after].map(|value| value.cloned().unwrap_or_default());
        Some(MetadataDiff { path: path.into(), field: field.map(Into::into), kind, before, after })
    };
    match (difference(None, "node_type"), before.zip(after)) {
        (None, Some((before, after))) => {
            let names: BTreeSet<_> = before.keys().chain(after.keys()).collect();
            names.into_iter().filter_map(|name| difference(Some(name), name)).collect()
        }
        (whole, _) => whole.into_iter().collect(),
    }
}
