//! Which objects belong to a store. Whatever else lies among them is the user's, and is never deleted.

use std::collections::BTreeSet;
use std::ops::ControlFlow;

use serde::{Deserialize, Serialize};

use crate::Result;
use crate::model::{Dataset, ancestors, split_path};
use crate::store::{Fingerprint, OWN_FOLDER, Store};
use crate::zarr::root::{DOCUMENTS, NODE_KEYS, Root};

/// The folders of a store's groups and arrays.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Footprint {
    groups: BTreeSet<String>,
    arrays: BTreeSet<String>,
}

/// Whether this is how some array names a chunk, or a folder of chunks: `c/0/1`, `0.1`, `c.0.1` or `0/1`.
fn is_chunk_name(name: &str) -> bool {
    let is_number = |part: &str| !part.is_empty() && part.bytes().all(|it| it.is_ascii_digit());
    name.split(['/', '.']).enumerate().all(|(place, part)| is_number(part) || (place, part) == (0, "c"))
}

/// The part of `key` below `folder`, which is one of its ancestors.
fn below<'a>(key: &'a str, folder: &str) -> &'a str {
    key[folder.len()..].trim_start_matches('/')
}

/// Whether `key` lies in our own folder, where the lease and the record are.
pub(super) fn is_own(key: &str) -> bool {
    key.split('/').next() == Some(OWN_FOLDER)
}

impl Footprint {
    /// That of the store which `dataset` becomes.
    pub fn of(dataset: &Dataset) -> Self {
        let groups = dataset.groups.iter().map(|it| it.path.clone()).chain([String::new()]).collect();
        Self { groups, arrays: dataset.arrays.iter().map(|it| it.path.clone()).collect() }
    }

    /// That of the store which is in `store`. With `is_unfinished`, chunks that have no documents yet count too.
    pub(super) fn find(store: &dyn Store, is_unfinished: bool) -> Result<Self> {
        let (mut described, mut chunked) = (BTreeSet::new(), BTreeSet::new());
        store.list("", &mut |key, _| {
            let (folder, name) = split_path(key);
            if NODE_KEYS.contains(&name) && !is_own(key) {
                described.insert(folder.to_owned());
            } else if is_unfinished && !key.starts_with('.') {
                let is_array = |it: &&str| !it.is_empty() && is_chunk_name(below(key, it));
                chunked
                    .extend(ancestors(folder).filter(is_array).min_by_key(|it| it.len()).map(str::to_owned));
            }
        })?;
        let root = Root::read(store, "")?.unwrap_or_default();
        let mut found = Self::default();
        (if root.is_array { &mut found.arrays } else { &mut found.groups }).insert(String::new());
        // A parent sorts before its children.
        for path in described.iter().filter(|it| !it.is_empty()) {
            if !found.groups.contains(split_path(path).0) || path.ends_with(".zarr") {
                continue;
            }
            match Root::read(store, path)? {
                Some(Root { is_array: false, copies, .. }) => {
                    // To Zarr, a store that was put into another is a group. But the other does not list it.
                    let is_listed = root.copies.contains(path);
                    if copies.is_empty() && (is_listed || root.copies.is_empty()) {
                        found.groups.insert(path.clone());
                    }
                }
                None if !root.copies.is_empty() && !root.copies.contains(path) => {}
                _ => _ = found.arrays.insert(path.clone()),
            }
        }
        for path in chunked {
            if ancestors(&path).all(|it| !described.contains(it) || found.groups.contains(it)) {
                found.groups.extend(ancestors(split_path(&path).0).map(str::to_owned));
                found.arrays.insert(path);
            }
        }
        Ok(found)
    }

    /// This and `other`.
    pub(super) fn with(mut self, other: &Self) -> Self {
        self.groups.extend(other.groups.iter().cloned());
        self.arrays.extend(other.arrays.iter().cloned());
        self
    }

    pub(super) fn has_arrays(&self) -> bool {
        !self.arrays.is_empty()
    }

    pub(super) fn has_node(&self, path: &str) -> bool {
        self.groups.contains(path) || self.arrays.contains(path)
    }

    /// Whether the object or folder `key` is a node's document, chunk or manifest. Our own folder does not count.
    pub(super) fn owns(&self, key: &str) -> bool {
        let is_part_of = |node: &str| {
            let name = below(key, node);
            let is_chunk = || self.arrays.contains(node) && is_chunk_name(name);
            let is_ours = || name.starts_with(OWN_FOLDER) || super::site::is_temporary(name);
            DOCUMENTS.contains(&name) || is_chunk() || is_ours()
        };
        !is_own(key) && ancestors(split_path(key).0).any(|it| self.has_node(it) && is_part_of(it))
    }

    /// Goes over `store`, of which this is the footprint. Gives the fingerprint of its objects, if it has any, and a
    /// key of the user's that is in the way of a store with the footprint `next`.
    pub(super) fn survey(&self, store: &dyn Store, next: &Self) -> Result<(Option<String>, Option<String>)> {
        let (mut fingerprint, mut obstacle) = (Fingerprint::default(), None);
        store.list_objects("", &mut |object| {
            let key = object.key;
            if self.owns(key) {
                fingerprint.add(object);
            } else if next.owns(key) || ancestors(key).any(|it| next.has_node(it) && !self.has_node(it)) {
                obstacle = Some(key.to_owned());
            }
            ControlFlow::Continue(())
        })?;
        Ok(((fingerprint.objects > 0).then(|| format!("{:032x}", fingerprint.hash)), obstacle))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::store::MemoryStore;

    #[test]
    fn a_store_owns_its_nodes_and_nothing_that_lies_among_them() {
        let group = r#"{"zarr_format": 3, "node_type": "group"}"#;
        let array = r#"{"zarr_format": 3, "node_type": "array", "fill_value": NaN}"#;
        let root = r#"{"zarr_format": 3, "consolidated_metadata": {"metadata": {"g": {}, "g/v": {}}}}"#;
        let own = [
            ("zarr.json", root),
            ("g/zarr.json", group),
            ("g/v/zarr.json", array),
            ("added/zarr.json", array),
        ];
        let chunks = ["g/v/c/0/12", "g/v/.zarrsmith-pages/0-a.json", "added/0.1", "g/v/c/0/.zarrsmith-tmp-x"];
        let other = [("copy/zarr.json", group), ("copy/v/zarr.json", array), ("one.zarr/zarr.json", array)];
        let files = [
            "README",
            ".git/objects/12/34",
            "raw/2020",
            "g/7",
            "g/v/notes.txt",
            "copy/v/c/0",
            "one.zarr/c/0",
        ];
        let store = MemoryStore::default();
        let owned: Vec<_> = own.into_iter().chain(chunks.map(|it| (it, ""))).collect();
        let foreign: Vec<_> = other.into_iter().chain(files.map(|it| (it, ""))).collect();
        owned.iter().chain(&foreign).for_each(|(key, text)| store.put(key, text.as_bytes()).unwrap());
        let footprint = Footprint::find(&store, false).unwrap();
        owned.iter().for_each(|(key, _)| assert!(footprint.owns(key), "{key}"));
        foreign.iter().for_each(|(key, _)| assert!(!footprint.owns(key), "{key}"));
    }
}
