//! A node's documents as fields, for commands that compare stores without reading their arrays.

use std::collections::BTreeMap;

use serde_json::{Map, Value, json};

use super::extras::DIMENSIONS;
use super::json::unmark;
use super::text::{Json, Object};
use super::{ATTRIBUTES, CONSOLIDATED, Document};
use crate::model::split_path;
use crate::zarr::keys::{ZATTRS, ZMETADATA};

/// The field that is `array` or `group`.
pub const NODE_TYPE: &str = "node_type";
/// The fields of an array that decide what the bytes of a chunk mean, besides its grid, under the names that
/// messages use.
pub const CHUNK_FIELDS: [(&str, &[&str]); 5] = [
    ("Zarr format", &["zarr_format"]),
    ("data type", &["data_type", "dtype"]),
    ("codec", &["codecs", "compressor", "filters", "order"]),
    ("fill value", &["fill_value"]),
    ("naming of chunks", &["chunk_key_encoding", "dimension_separator"]),
];

/// The fields of a group or an array. Each attribute is one, called `attributes.NAME`.
pub type Fields = BTreeMap<String, Value>;

fn members(bytes: &[u8]) -> Result<Object, String> {
    let document =
        Json::document(bytes.to_vec().into()).map_err(|problem| format!("its metadata {problem}"))?;
    Ok(document.object().unwrap_or_default())
}

/// An array's document without its attributes, as strict JSON.
pub fn array_document(bytes: &[u8]) -> Result<Value, String> {
    let mut members = members(bytes)?;
    members.remove(ATTRIBUTES);
    Ok(unmark(Json::from(members).value()))
}

/// The fields in a node's `documents`, if there are any. Of consolidated metadata, which only repeats what the
/// nodes say, it keeps that there is some. The error starts with the key of the damaged document.
pub fn node_fields(is_array: bool, documents: &[Document]) -> Result<Option<Fields>, String> {
    let mut fields = Fields::from([(NODE_TYPE.into(), if is_array { "array" } else { "group" }.into())]);
    for (key, bytes) in documents {
        let mut own = members(bytes).map_err(|problem| format!("{key}: {problem}"))?;
        let (attributes, is_consolidated) = match split_path(key).1 {
            ZATTRS => (Some(std::mem::take(&mut own)), false),
            ZMETADATA => (None, !std::mem::take(&mut own).0.is_empty()),
            _ => (
                own.remove(ATTRIBUTES).and_then(|it| it.object()),
                own.remove(CONSOLIDATED).is_some_and(|it| !it.is_null()),
            ),
        };
        let attributes = attributes.into_iter().flat_map(|it| it.0);
        let attributes = attributes.map(|(name, value)| (format!("{ATTRIBUTES}.{name}"), value));
        fields.extend(attributes.chain(own.0).map(|(name, value)| (name, unmark(value.value()))));
        fields.extend(is_consolidated.then(|| (CONSOLIDATED.into(), true.into())));
    }
    Ok(Some(fields).filter(|_| !documents.is_empty()))
}

/// The names of an array's dimensions, if it has them all.
pub fn dimension_names(fields: &Fields) -> Option<Vec<String>> {
    let names = fields.get("dimension_names").or(fields.get(&format!("{ATTRIBUTES}.{DIMENSIONS}")))?;
    serde_json::from_value(names.clone()).ok()
}

/// Whether two documents without attributes, or two of their fields, say the same. zarr-python spells out some
/// defaults and drops others whenever it writes a document again.
pub fn same_meaning(a: &Value, b: &Value) -> bool {
    normalised(a) == normalised(b)
}

fn normalised(value: &Value) -> Value {
    let is_default = |name: &str, value: &Value| match name {
        _ if value.is_null() => true,
        "storage_transformers" => *value == json!([]),
        "configuration" => *value == json!({}) || *value == json!({"endian": "little"}),
        "dimension_separator" => value == ".",
        _ => false,
    };
    // Doubles hold every whole number below this, so both spellings stand for one value.
    let is_whole = |it: &f64| it.fract() == 0.0 && it.abs() < 9e15 && it.to_bits() != (-0.0_f64).to_bits();
    match value {
        Value::Array(items) => items.iter().map(normalised).collect(),
        Value::Object(members) => {
            let members = members.iter().filter(|(name, it)| !is_default(name, it));
            let members: Map<_, _> = members.map(|(name, it)| (name.clone(), normalised(it))).collect();
            members.get("name").filter(|_| members.len() == 1).cloned().unwrap_or_else(|| members.into())
        }
        Value::Number(number) => match number.as_f64() {
            Some(whole) if is_whole(&whole) => (whole as i64).into(),
            // JSON's comparison takes it for zero.
            Some(0.0) => "-0".into(),
            _ => value.clone(),
        },
        _ if value == "variable_length_bytes" => "bytes".into(),
        _ => value.clone(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn respelled_defaults_mean_the_same_and_other_changes_do_not() {
        let ours =
            json!({"fill_value": 0, "codecs": [{"name": "bytes", "configuration": {"endian": "little"}}]});
        let respelled =
            json!({"codecs": ["bytes"], "fill_value": 0.0, "storage_transformers": [], "filters": null});
        assert!(same_meaning(&ours, &respelled));
        let big_endian = json!([{"name": "bytes", "configuration": {"endian": "big"}}]);
        for (name, value) in
            [("codecs", big_endian), ("fill_value", json!(-0.0)), ("fill_value", Value::Null)]
        {
            let mut other = ours.clone();
            other[name] = value;
            assert!(!same_meaning(&ours, &other), "{other}");
        }
    }
}
