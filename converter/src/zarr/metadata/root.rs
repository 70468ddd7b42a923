//! What the documents in one folder say, read without trust in the rest of the store, which may be damaged.

use std::collections::BTreeSet;

use super::text::{Json, Object};
use super::{ATTRIBUTES, CONSOLIDATED, COPIES, NODE_TYPE};
use crate::Result;
use crate::model::{join_path, split_path};
use crate::store::{ByteRange, ROOT_KEYS, Store};
use crate::zarr::keys::{ZARR_JSON, ZARRAY, ZATTRS, ZGROUP, ZMETADATA};

/// The names of the documents that a node can have. netCDF-C writes the last four.
pub const DOCUMENTS: [&str; 9] =
    [ZARR_JSON, ZGROUP, ZARRAY, ZATTRS, ZMETADATA, ".nczarr", ".nczgroup", ".nczarray", ".nczattr"];
/// A folder with one of these is a node.
pub const NODE_KEYS: [&str; 3] = [ZARR_JSON, ZGROUP, ZARRAY];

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
        let fetch = |name: &str| -> Result<Option<Object>> {
            let bytes = store.get(&join_path(path, name), ByteRange::Whole)?;
            Ok(bytes.and_then(|bytes| Json::document(bytes.into()).ok()?.object()))
        };
        let member =
            |object: &Object, name: &str| object.get(name).and_then(Json::object).unwrap_or_default();
        let has_levels = |attributes: &Object| attributes.get("multiscales").is_some();
        if let Some(document) = fetch(ZARR_JSON)? {
            let attributes = member(&document, ATTRIBUTES);
            return Ok(document.get("zarr_format").map(|_| Self {
                is_array: document.value(NODE_TYPE) == "array",
                is_pyramid: has_levels(&attributes) || has_levels(&member(&attributes, "ome")),
                copies: member(&member(&document, CONSOLIDATED), COPIES).0.into_keys().collect(),
            }));
        }
        if fetch(ZARRAY)?.is_some() {
            return Ok(Some(Self { is_array: true, ..Self::default() }));
        }
        if fetch(ZGROUP)?.is_none() {
            return Ok(None);
        }
        let copies = member(&fetch(ZMETADATA)?.unwrap_or_default(), COPIES);
        Ok(Some(Self {
            is_array: false,
            is_pyramid: fetch(ZATTRS)?.as_ref().is_some_and(has_levels),
            copies: copies.0.keys().map(|key| split_path(key).0.to_owned()).collect(),
        }))
    }
}
