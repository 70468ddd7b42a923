//! Finds a store's groups and arrays, and fetches their documents.

mod irregular;

use std::collections::BTreeMap;
use std::io::ErrorKind;

use serde_json::{Map, Value};

use super::json;
use crate::model::{Finding, ancestors, join_path, split_path};

use crate::error::Place;
use crate::layout::ZarrFormat;
use crate::model::DEEPEST_NESTING;
use crate::store::{ByteRange, OWN_FOLDER, Store};
use crate::zarr::unfinished::Unfinished;
use crate::{Error, Result};

/// A group or an array.
#[derive(Clone, Debug, PartialEq)]
pub struct Node {
    pub is_array: bool,
    /// An object, without attributes or consolidated metadata.
    pub document: Value,
    pub attributes: Map<String, Value>,
}

impl Node {
    /// zarr-python spells out some defaults when it consolidates, and drops others.
    fn means_the_same(&self, other: &Self) -> bool {
        fn without_defaults(value: &Value) -> Value {
            let is_default = |key: &str, value: &Value| match key {
                "storage_transformers" => *value == serde_json::json!([]),
                "configuration" => {
                    *value == serde_json::json!({}) || *value == serde_json::json!({"endian": "little"})
                }
                _ => false,
            };
            match value {
                Value::Array(items) => items.iter().map(without_defaults).collect(),
                Value::Object(members) => members
                    .iter()
                    .filter(|(key, it)| !is_default(key, it))
                    .map(|(key, it)| (key, without_defaults(it)))
                    .collect(),
                _ => value.clone(),
            }
        }
        (self.is_array, &self.attributes) == (other.is_array, &other.attributes)
            && without_defaults(&self.document) == without_defaults(&other.document)
    }
}

/// Nodes by path. Parents sort before their children.
type Nodes = BTreeMap<String, Node>;

/// All nodes of a store.
pub struct Tree {
    pub format: ZarrFormat,
    pub nodes: Nodes,
    /// The v3 root's consolidated metadata.
    inline: Value,
    /// The folders in groups that are no nodes. None if the store cannot be listed.
    bare: Option<Vec<String>>,
}

/// The result of a listing, unless the store has none or keeps it private.
pub fn if_listable<T>(result: Result<T>) -> Result<Option<T>> {
    match result {
        Err(Error::Io { cause, .. })
            if matches!(cause.kind(), ErrorKind::Unsupported | ErrorKind::PermissionDenied) =>
        {
            Ok(None)
        }
        other => other.map(Some),
    }
}

fn place(store: &dyn Store, key: &str) -> Place {
    Place::file(join_path(store.location().trim_end_matches('/'), key))
}

fn fetch(store: &dyn Store, keys: impl IntoIterator<Item = String>) -> Result<Vec<Option<Value>>> {
    let requests: Vec<_> = keys.into_iter().map(|key| (key, ByteRange::Whole)).collect();
    let parse = |key: &str, bytes: Vec<u8>| match json::parse(&bytes) {
        Ok(document) if document.is_object() => Ok(document),
        Ok(_) => Err(place(store, key).damaged("is not a JSON object")),
        Err(error) => Err(place(store, key).damaged(format_args!("is not JSON: {error}"))),
    };
    let found = requests.iter().zip(store.get_many(&requests)?);
    found.map(|((key, _), bytes)| bytes.map(|bytes| parse(key, bytes)).transpose()).collect()
}

fn node_v3(mut document: Value) -> Option<Node> {
    let members = document.as_object_mut()?;
    members.shift_remove("consolidated_metadata");
    let attributes = match members.shift_remove("attributes") {
        Some(Value::Object(attributes)) => attributes,
        None | Some(Value::Null) => Map::new(),
        Some(_) => return None,
    };
    let is_array = document["node_type"] == "array";
    let is_valid = document["zarr_format"] == 3 && (is_array || document["node_type"] == "group");
    is_valid.then_some(Node { is_array, document, attributes })
}

fn node_v2([array, group, attributes]: [Option<&Value>; 3]) -> Option<Node> {
    let attributes = attributes.and_then(Value::as_object).cloned().unwrap_or_default();
    let mut document = array.or(group)?.clone();
    document.as_object_mut()?.shift_remove("consolidated_metadata");
    Some(Node { is_array: array.is_some(), document, attributes })
}

const FILES_V2: [&str; 3] = [".zarray", ".zgroup", ".zattrs"];

/// Those of `paths` that are nodes.
fn fetch_nodes(store: &dyn Store, format: ZarrFormat, paths: Vec<String>) -> Result<Nodes> {
    if format == ZarrFormat::V2 {
        let found = fetch(store, paths.iter().flat_map(|path| FILES_V2.map(|file| join_path(path, file))))?;
        let nodes = found.as_chunks().0.iter().map(|files| node_v2(files.each_ref().map(Option::as_ref)));
        return Ok(paths.into_iter().zip(nodes).filter_map(|(path, node)| Some((path, node?))).collect());
    }
    let found = fetch(store, paths.iter().map(|path| join_path(path, "zarr.json")))?;
    let found = paths.into_iter().zip(found).filter_map(|(path, document)| Some((path, document?)));
    found.map(|(path, document)| Ok((path.clone(), require_v3(store, &path, document)?))).collect()
}

fn require_v3(store: &dyn Store, path: &str, document: Value) -> Result<Node> {
    let problem = "describes neither a group nor an array of Zarr v3";
    node_v3(document).ok_or_else(|| place(store, &join_path(path, "zarr.json")).damaged(problem))
}

impl Tree {
    /// Trusts each node's own documents, and the consolidated copy only where folders cannot be listed.
    pub fn read(store: &dyn Store) -> Result<Self> {
        let mut tree = match fetch(store, ["zarr.json".into()])?.pop().flatten() {
            Some(mut root) => {
                let inline = root["consolidated_metadata"].take();
                let nodes = [(String::new(), require_v3(store, "", root)?)].into();
                Self { format: ZarrFormat::V3, nodes, inline, bare: None }
            }
            None => {
                let nodes = fetch_nodes(store, ZarrFormat::V2, vec![String::new()])?;
                Self { format: ZarrFormat::V2, nodes, inline: Value::Null, bare: None }
            }
        };
        let place = Place::file(store.location());
        let Some(root) = tree.nodes.get("") else {
            return Err(if let Some(unfinished) = Unfinished::of(store)? {
                place.error(format_args!("is {unfinished}"), &unfinished.remedy())
            } else {
                let problem = "is not a Zarr store: it has no zarr.json, .zgroup or .zarray";
                place.error(problem, "Check that it names the store's top folder.")
            });
        };
        if root.is_array {
            return Ok(tree);
        }
        match if_listable(store.folders(""))? {
            Some(names) => tree.descend(store, "", names)?,
            None => {
                let problem = "cannot be listed, and has no consolidated metadata";
                let remedy = "Run zarr.consolidate_metadata on it, or name one of its arrays.";
                let copies = tree.consolidated(store)?.ok_or_else(|| place.error(problem, remedy))?;
                tree.adopt(copies, &place)?;
            }
        }
        Ok(tree)
    }

    fn descend(&mut self, store: &dyn Store, group: &str, names: Vec<String>) -> Result<()> {
        // Symbolic links can make a tree endless. The levels of a pyramid add one to a source's own depth.
        if ancestors(group).skip(2).count() > DEEPEST_NESTING {
            let problem = format_args!("has groups nested more than {DEEPEST_NESTING} deep");
            return Err(Place::file(store.location()).error(problem, "Check it for a cycle of links."));
        }
        let paths = names.iter().map(|name| join_path(group, name)).filter(|path| path != OWN_FOLDER);
        let found = fetch_nodes(store, self.format, paths.clone().collect())?;
        self.bare.get_or_insert_default().extend(paths.filter(|path| !found.contains_key(path)));
        for (path, node) in found {
            if !node.is_array {
                self.descend(store, &path, store.folders(&path)?)?;
            }
            self.nodes.insert(path, node);
        }
        Ok(())
    }

    fn adopt(&mut self, copies: Nodes, place: &Place) -> Result<()> {
        for (path, node) in copies.into_iter().filter(|(path, _)| !path.is_empty()) {
            let has_parent = self.nodes.get(split_path(&path).0).is_some_and(|parent| !parent.is_array);
            if !has_parent || path.split('/').any(|name| ["", ".", ".."].contains(&name)) {
                return Err(place.damaged(format_args!("its consolidated metadata has {path:?} in no group")));
            }
            self.nodes.insert(path, node);
        }
        Ok(())
    }

    /// The nodes as the consolidated metadata tells them, if there is any.
    fn consolidated(&self, store: &dyn Store) -> Result<Option<Nodes>> {
        if self.format == ZarrFormat::V3 {
            let Some(copies) = self.inline["metadata"].as_object() else { return Ok(None) };
            let copies =
                copies.iter().map(|(path, it)| Ok((path.clone(), require_v3(store, "", it.clone())?)));
            let root = self.nodes.get("").map(|root| Ok((String::new(), root.clone())));
            return copies.chain(root).collect::<Result<_>>().map(Some);
        }
        let document = fetch(store, [".zmetadata".into()])?.pop().flatten().unwrap_or_default();
        Ok(document["metadata"].as_object().map(|copies| {
            let node = |path| node_v2(FILES_V2.map(|file| copies.get(&join_path(path, file))));
            let paths = copies.keys().map(|key| split_path(key).0);
            paths.filter_map(|path| Some((path.to_owned(), node(path)?))).collect()
        }))
    }

    pub fn consolidation_faults(&self, store: &dyn Store, required: bool) -> Result<Vec<Finding>> {
        let Some(copies) = self.consolidated(store)? else {
            return Ok(required
                .then(|| Finding::new("", "has no consolidated metadata"))
                .into_iter()
                .collect());
        };
        // Without listings, the tree itself came from the copy.
        let own = match if_listable(store.folders(""))? {
            Some(_) => &self.nodes,
            None => &fetch_nodes(store, self.format, copies.keys().cloned().collect())?,
        };
        let mut faults = Vec::new();
        for (path, node) in own {
            match copies.get(path) {
                None => faults.push(Finding::new(path, "is missing from the consolidated metadata")),
                Some(copy) if !copy.means_the_same(node) => {
                    faults.push(Finding::new(path, "its metadata differs from the consolidated copy"));
                }
                Some(_) => {}
            }
        }
        let orphans = copies.keys().filter(|path| !own.contains_key(*path));
        faults.extend(orphans.map(|path| Finding::new(path, "is only in the consolidated metadata")));
        Ok(faults)
    }
}
