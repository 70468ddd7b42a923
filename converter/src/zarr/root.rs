//! What the documents in one folder say, read without trust in the rest of the store, which may be damaged.

use std::collections::BTreeSet;

use serde_json::Value;

use super::metadata::json;
use crate::Result;
use crate::model::{join_path, split_path};
use crate::store::{ByteRange, ROOT_KEYS, Store};

/// The names of the documents that a node can have. netCDF-C writes the last four.
pub const DOCUMENTS: [&str; 9] = [
    "zarr.json",
    ".zgroup",
    ".zarray",
    ".zattrs",
    ".zmetadata",
    ".nczarr",
    ".nczgroup",
    ".nczarray",
    ".nczattr",
];
/// A folder with one of these is a node.
pub const NODE_KEYS: [&str; 3] = ["zarr.json", ".zgroup", ".zarray"];

/// Whether a reader finds a store here.
pub fn exists(store: &dyn Store) -> Result<bool> {
    ROOT_KEYS.iter().try_fold(false, |is_found, key| Ok(is_found || store.size(key)?.is_some()))
}

/// An array or a group, taken as the root of a store.
#[derive(Debug, Default)]
pub struct Root {
    pub is_array: bool,
    /// Whether its children are the levels of a pyramid.
    pub is_pyramid: bool,
    /// The paths in its consolidated metadata.
    pub copies: BTreeSet<String>,
}

impl Root {
    /// The node at `path`, if a document there can be read as one.
    pub fn read(store: &dyn Store, path: &str) -> Result<Option<Self>> {
        let parse = |name: &str| {
            let bytes = store.get(&join_path(path, name), ByteRange::Whole)?;
            Ok::<_, crate::Error>(bytes.and_then(|it| json::parse(&it).ok()).filter(Value::is_object))
        };
        let keys = |copies: &Value| {
            copies.as_object().into_iter().flat_map(|it| it.keys().cloned()).collect::<Vec<_>>()
        };
        if let Some(document) = parse("zarr.json")? {
            return Ok(document.get("zarr_format").map(|_| Self {
                is_array: document["node_type"] == "array",
                is_pyramid: document["attributes"].get("multiscales").is_some()
                    || document["attributes"]["ome"].get("multiscales").is_some(),
                copies: keys(&document["consolidated_metadata"]["metadata"]).into_iter().collect(),
            }));
        }
        if parse(".zarray")?.is_some() {
            return Ok(Some(Self { is_array: true, ..Self::default() }));
        }
        if parse(".zgroup")?.is_none() {
            return Ok(None);
        }
        let copies = parse(".zmetadata")?.map(|it| keys(&it["metadata"])).unwrap_or_default();
        Ok(Some(Self {
            is_array: false,
            is_pyramid: parse(".zattrs")?.is_some_and(|it| it.get("multiscales").is_some()),
            copies: copies.iter().map(|key| split_path(key).0.to_owned()).collect(),
        }))
    }
}
