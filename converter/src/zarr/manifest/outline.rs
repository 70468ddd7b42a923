//! What a manifest says of the store as a whole. It lies in the folder of the first array.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::format::{self, VERSION};
use super::{Document, HashKind};
use crate::codec::hash::Digest;
use crate::error::Place;
use crate::model::{join_path, split_path};
use crate::store::OWN_FOLDER;
use crate::store::{ByteRange, Store};
use crate::zarr::keys::GROUP_DOCUMENTS;
use crate::zarr::metadata::if_listable;
use crate::zarr::objects::Hierarchy;
use crate::{Error, Result};

pub const OUTLINE: &str = ".zarrsmith-outline.json";

/// The arrays of a store, and the documents of its groups.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Outline {
    version: u32,
    pub hash: HashKind,
    /// Sorted.
    pub arrays: Vec<String>,
    pub(crate) documents: BTreeMap<String, Digest>,
}

/// Whether `path` names a node of a store, and nothing outside it.
pub fn is_node_path(path: &str) -> bool {
    path.is_empty() || (path.split('/').all(|name| !["", ".", ".."].contains(&name)) && path != OWN_FOLDER)
}

/// Whether `key` can be that of a group's document.
pub fn is_group_document(key: &str) -> bool {
    is_node_path(key) && GROUP_DOCUMENTS.contains(&split_path(key).1)
}

impl Outline {
    pub(crate) fn new(hash: HashKind, mut arrays: Vec<String>) -> Self {
        arrays.sort();
        Self { version: VERSION, hash, arrays, documents: BTreeMap::new() }
    }

    /// The outline of `store`, if it has one. It is found even where the store's metadata is damaged.
    pub fn find(store: &dyn Store) -> Result<Option<Self>> {
        match Hierarchy::read(store) {
            Ok(hierarchy) => Self::find_among(store, &hierarchy.arrays),
            Err(damage @ Error::Source { .. }) => Self::find_among(store, &[])?.map(Some).ok_or(damage),
            Err(error) => Err(error),
        }
    }

    /// The same for a store whose `arrays` are known.
    pub(crate) fn find_among(store: &dyn Store, arrays: &[String]) -> Result<Option<Self>> {
        if let Some(outline) = Self::find_in(store, arrays)? {
            return Ok(Some(outline));
        }
        // The first array may have lost its documents.
        let mut folders = Vec::new();
        if_listable(store.list("", &mut |key, _| {
            folders.extend(Some(split_path(key)).filter(|it| it.1 == OUTLINE).map(|it| it.0.to_owned()));
        }))?;
        folders.sort();
        Self::find_in(store, &folders)
    }

    /// The outline in the first of `folders` that has this store's, and not that of a store around it.
    pub(crate) fn find_in(store: &dyn Store, folders: &[String]) -> Result<Option<Self>> {
        for folder in folders {
            let key = join_path(folder, OUTLINE);
            let Some(bytes) = store.get(&key, ByteRange::Whole)? else { continue };
            let outline: Self = format::decode(store, &key, &bytes)?;
            let is_sound = outline.arrays.is_sorted_by(|a, b| a < b)
                && outline.arrays.iter().all(|path| is_node_path(path))
                && outline.documents.keys().all(|key| is_group_document(key));
            if !is_sound {
                return Err(format::unusable(store, &key, "this part of the manifest is damaged"));
            }
            if outline.arrays.first() == Some(folder) {
                return Ok(Some(outline));
            }
        }
        Ok(None)
    }

    /// Where it lies. A store without arrays has no place for one.
    pub(crate) fn key(&self) -> Option<String> {
        self.arrays.first().map(|path| join_path(path, OUTLINE))
    }

    pub(crate) fn has_array(&self, path: &str) -> bool {
        self.arrays.binary_search_by(|it| it.as_str().cmp(path)).is_ok()
    }

    /// Takes the hashes of those of `documents` that belong to groups.
    pub(crate) fn add<'a>(&mut self, documents: impl IntoIterator<Item = &'a Document>) {
        for (key, bytes) in documents {
            if !self.has_array(split_path(key).0) {
                self.documents.insert(key.clone(), self.hash.digest(bytes));
            }
        }
    }

    /// Its key and its bytes.
    pub(crate) fn document(&self) -> Result<Option<Document>> {
        self.key().map(|key| Ok((key, format::encode(self)?))).transpose()
    }

    pub(crate) fn write(&self, store: &dyn Store) -> Result<()> {
        self.document()?.map_or(Ok(()), |(key, bytes)| store.put(&key, &bytes))
    }
}

pub(super) fn absent(store: &dyn Store) -> Error {
    let remedy = "Name the store's top folder, or give it one with `zarrsmith manifest`.";
    Place::file(store.location()).error("has no manifest", remedy)
}

/// Adds arrays that have saved their own manifests to the outline, if the store has one.
pub fn record_arrays(store: &dyn Store, new_paths: &[String]) -> Result<()> {
    let Some(old) = Outline::find(store)? else { return Ok(()) };
    let mut new = old.clone();
    new.arrays.extend_from_slice(new_paths);
    new.arrays.sort();
    new.arrays.dedup();
    if new == old {
        return Ok(());
    }
    // The first array holds it. Until the old one is deleted, the new one is found first.
    new.write(store)?;
    old.key().filter(|_| old.key() != new.key()).map_or(Ok(()), |key| store.delete(&key))
}

/// Records the new `documents` of groups in the manifest of a store with these arrays. Those of arrays are
/// passed over.
pub fn record_documents(store: &dyn Store, array_paths: &[String], documents: &[Document]) -> Result<()> {
    let mut paths = array_paths.to_vec();
    paths.sort();
    let found = Outline::find_in(store, &paths)?.map_or_else(|| Outline::find(store), |it| Ok(Some(it)))?;
    // Its array may have been deleted, or this is a group inside a store. Failing now would leave the change half made.
    let Some(old) = found else { return Ok(()) };
    let mut new = old.clone();
    new.add(documents.iter().filter(|(key, _)| !array_paths.iter().any(|path| path == split_path(key).0)));
    if new == old { Ok(()) } else { new.write(store) }
}
