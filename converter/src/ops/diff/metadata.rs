//! Compares the metadata of two nodes, field by field. Spacing and the order of members do not count.

use std::collections::BTreeSet;

use serde::Serialize;
use serde_json::Value;

use super::DiffKind;
use crate::zarr::metadata::{Fields, NODE_TYPE, same_meaning};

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

/// Whether a field only spells its value otherwise, as after zarr-python has written the document back.
fn is_respelt(name: &str, before: Option<&Value>, after: Option<&Value>) -> bool {
    let document = |value: Option<&Value>| value.into_iter().map(|it| (name, it.clone())).collect::<Value>();
    !name.starts_with("attributes.") && same_meaning(&document(before), &document(after))
}

pub fn compare(path: &str, before: Option<&Fields>, after: Option<&Fields>) -> Vec<MetadataDiff> {
    let difference = |field: Option<&str>, name: &str| {
        let [before, after] = [before, after].map(|node| node?.get(name));
        let kind = match (before, after) {
            _ if before == after || is_respelt(name, before, after) => return None,
            (None, _) => DiffKind::Added,
            (_, None) => DiffKind::Removed,
            _ => DiffKind::Changed,
        };
        let [before, after] = [before, after].map(|value| value.cloned().unwrap_or_default());
        Some(MetadataDiff { path: path.into(), field: field.map(Into::into), kind, before, after })
    };
    match (difference(None, NODE_TYPE), before.zip(after)) {
        (None, Some((before, after))) => {
            let names: BTreeSet<_> = before.keys().chain(after.keys()).collect();
            names.into_iter().filter_map(|name| difference(Some(name), name)).collect()
        }
        (whole, _) => whole.into_iter().collect(),
    }
}
