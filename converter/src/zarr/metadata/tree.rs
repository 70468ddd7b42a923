//! Finds a store's groups and arrays, and fetches their documents.

mod irregular;

use std::collections::BTreeMap;
use std::io::ErrorKind;

use serde_json::Value;

use super::extras::NCZARR_RECORDS;
use super::text::{Json, Object};
use super::{ATTRIBUTES, CONSOLIDATED, COPIES, NODE_TYPE, fetch, place, same_meaning};
use crate::error::Place;
use crate::layout::{Rectilinear, ZarrFormat};
use crate::model::{DEEPEST_NESTING, Finding, ancestors, join_path, split_path};
use crate::store::{OWN_FOLDER, Store, may_hide_absence};
use crate::zarr::keys::{ZARR_JSON, ZARRAY, ZATTRS, ZGROUP, ZMETADATA};
use crate::zarr::unfinished::Unfinished;
use crate::{Error, Result};

const NAMES_V2: [&str; 3] = [ZARRAY, ZGROUP, ZATTRS];

/// A group or an array.
#[derive(Clone, Debug)]
pub(super) struct Node {
    pub is_array: bool,
    /// An object, without attributes or consolidated metadata.
    pub fields: Json,
    /// An object.
    pub attributes: Json,
}

impl Node {
    fn new(is_array: bool, mut fields: Object, attributes: Option<Json>) -> Self {
        fields.remove(CONSOLIDATED);
        let attributes = attributes.unwrap_or_else(|| Object::default().into());
        Self { is_array, fields: Json::from(fields).compacted(), attributes: attributes.compacted() }
    }

    fn v3(document: &Json) -> Option<Self> {
        let mut fields = document.object()?;
        let attributes = fields.remove(ATTRIBUTES).filter(|it| !it.is_null());
        let node_type = fields.value(NODE_TYPE);
        let is_valid = fields.value("zarr_format") == 3
            && (node_type == "array" || node_type == "group")
            && attributes.as_ref().is_none_or(Json::is_object);
        is_valid.then(|| Self::new(node_type == "array", fields, attributes))
    }

    fn v2([array, group, attributes]: [Option<&Json>; 3]) -> Option<Self> {
        Some(Self::new(
            array.is_some(),
            array.or(group)?.object()?,
            attributes.filter(|it| it.is_object()).cloned(),
        ))
    }

    pub fn field(&self, name: &str) -> Value {
        self.fields.object().unwrap_or_default().value(name)
    }

    pub fn attribute(&self, name: &str) -> Value {
        self.attributes.object().unwrap_or_default().value(name)
    }

    fn set_field(&mut self, name: &str, value: &Value) {
        self.fields.object_mut().into_iter().for_each(|fields| fields.set(name, value));
    }

    fn has_fields_of(&self, other: &Self) -> bool {
        self.is_array == other.is_array
            && (self.fields.has_tokens_of(&other.fields)
                || same_meaning(&self.fields.value(), &other.fields.value()))
    }
}

/// Nodes by path. Parents sort before their children.
type Nodes = BTreeMap<String, Node>;

/// All nodes of a store.
pub struct Tree {
    pub format: ZarrFormat,
    pub(super) nodes: Nodes,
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

fn fetch_one(store: &dyn Store, key: &str) -> Result<Option<Json>> {
    Ok(fetch(store, &[key.to_owned()])?.pop().flatten())
}

/// Those of `paths` that are nodes.
fn fetch_nodes(store: &dyn Store, format: ZarrFormat, paths: Vec<String>) -> Result<Nodes> {
    if format == ZarrFormat::V2 {
        let keys: Vec<_> = paths.iter().flat_map(|path| NAMES_V2.map(|name| join_path(path, name))).collect();
        let found = fetch(store, &keys)?;
        let nodes = found.as_chunks().0.iter().map(|files| Node::v2(files.each_ref().map(Option::as_ref)));
        return Ok(paths.into_iter().zip(nodes).filter_map(|(path, node)| Some((path, node?))).collect());
    }
    let found = fetch(store, &paths.iter().map(|path| join_path(path, ZARR_JSON)).collect::<Vec<_>>())?;
    let found = paths.into_iter().zip(found).filter_map(|(path, document)| Some((path, document?)));
    found.map(|(path, document)| require_v3(store, &path, &document).map(|node| (path, node))).collect()
}

fn require_v3(store: &dyn Store, path: &str, document: &Json) -> Result<Node> {
    let problem = "describes neither a group nor an array of Zarr v3";
    Node::v3(document).ok_or_else(|| place(store, &join_path(path, ZARR_JSON)).damaged(problem))
}

impl Tree {
    /// Trusts each node's own documents, and the consolidated copy only where folders cannot be listed.
    pub fn read(store: &dyn Store) -> Result<Self> {
        let (root_v3, refusal) = match fetch_one(store, ZARR_JSON) {
            Err(refusal) if may_hide_absence(&refusal) => (None, Some(refusal)),
            other => (other?, None),
        };
        let (format, nodes) = match (&root_v3, refusal) {
            (Some(root), _) => (ZarrFormat::V3, [(String::new(), require_v3(store, "", root)?)].into()),
            (None, None) => (ZarrFormat::V2, fetch_nodes(store, ZarrFormat::V2, vec![String::new()])?),
            (None, Some(refusal)) => {
                (ZarrFormat::V2, [(String::new(), Self::unlistable_v2_root(store)?.ok_or(refusal)?)].into())
            }
        };
        let mut tree = Self { format, nodes, bare: None };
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
            Some(names) => {
                drop(root_v3);
                tree.descend(store, "", names)?;
            }
            None => {
                let problem = "cannot be listed, and has no consolidated metadata";
                let remedy = "Run zarr.consolidate_metadata on it, or name one of its arrays.";
                let copies =
                    tree.consolidated(store, root_v3)?.ok_or_else(|| place.error(problem, remedy))?;
                tree.adopt(copies, &place)?;
            }
        }
        Ok(tree)
    }

    /// The root of a v2 store on a server that refuses what is absent. None if there is none, or if the store can be
    /// listed, since a refusal then means what it says.
    fn unlistable_v2_root(store: &dyn Store) -> Result<Option<Node>> {
        if if_listable(store.folders(""))?.is_some() {
            return Ok(None);
        }
        let optional = |key| if_listable(fetch_one(store, key)).map(Option::flatten);
        // An array's attributes say what its values mean, so they are never taken for absent on a guess.
        if let Some(array) = optional(ZARRAY)? {
            return Ok(Node::v2([Some(&array), None, fetch_one(store, ZATTRS)?.as_ref()]));
        }
        let Some(group) = optional(ZGROUP)? else { return Ok(None) };
        if let Some(attributes) = optional(ZATTRS)? {
            return Ok(Node::v2([None, Some(&group), Some(&attributes)]));
        }
        let empty = Self { format: ZarrFormat::V2, nodes: Nodes::new(), bare: None };
        let copy = empty.consolidated(store, None)?.and_then(|mut copies| copies.remove(""));
        Ok(copy.or_else(|| Node::v2([None, Some(&group), None])))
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

    /// The nodes as the consolidated metadata tells them, if there is any. `root_v3` spares fetching that again.
    fn consolidated(&self, store: &dyn Store, root_v3: Option<Json>) -> Result<Option<Nodes>> {
        let member = |object: Option<Json>, name| object?.object()?.remove(name);
        if self.format == ZarrFormat::V2 {
            let copies = member(fetch_one(store, ZMETADATA)?, COPIES).and_then(|it| it.object());
            return Ok(copies.map(|copies| {
                let node = |path| Node::v2(NAMES_V2.map(|name| copies.get(&join_path(path, name))));
                let mut paths: Vec<_> = copies.0.keys().map(|key| split_path(key).0).collect();
                paths.dedup();
                paths.into_iter().filter_map(|path| Some((path.to_owned(), node(path)?))).collect()
            }));
        }
        let root = root_v3.map_or_else(|| fetch_one(store, ZARR_JSON), |it| Ok(Some(it)))?;
        let Some(copies) = member(member(root, CONSOLIDATED), COPIES).and_then(|it| it.object()) else {
            return Ok(None);
        };
        let copies = copies.0.into_iter().map(|(path, it)| Ok((path, require_v3(store, "", &it)?)));
        let root = self.nodes.get("").map(|root| Ok((String::new(), root.clone())));
        copies.chain(root).collect::<Result<_>>().map(Some)
    }

    /// Where the consolidated metadata departs from the nodes' own. Its absence is a fault if it is `required`.
    pub fn consolidation_faults(&self, store: &dyn Store, required: bool) -> Result<Vec<Finding>> {
        let faults =
            self.compare_copies(store, |a, b| a.has_fields_of(b) && a.attributes.equals(&b.attributes))?;
        Ok(faults.unwrap_or_else(|| {
            Vec::from_iter(required.then(|| Finding::new("", "has no consolidated metadata")))
        }))
    }

    /// Those faults that would make a reader of the consolidated metadata miss a node or misread its values.
    pub fn consolidation_conflicts(&self, store: &dyn Store) -> Result<Vec<Finding>> {
        Ok(self.compare_copies(store, Node::has_fields_of)?.unwrap_or_default())
    }

    fn compare_copies(
        &self,
        store: &dyn Store,
        agree: fn(&Node, &Node) -> bool,
    ) -> Result<Option<Vec<Finding>>> {
        let Some(copies) = self.consolidated(store, None)? else { return Ok(None) };
        // Without listings, the tree itself came from the copy.
        let own = match if_listable(store.folders(""))? {
            Some(_) => &self.nodes,
            None => &fetch_nodes(store, self.format, copies.keys().cloned().collect())?,
        };
        let mut faults = Vec::new();
        for (path, node) in own {
            match copies.get(path) {
                None => faults.push(Finding::new(path, "is missing from the consolidated metadata")),
                Some(copy) if !agree(copy, node) => {
                    faults.push(Finding::new(path, "its metadata differs from the consolidated copy"));
                }
                Some(_) => {}
            }
        }
        let orphans = copies.keys().filter(|path| !own.contains_key(*path));
        faults.extend(orphans.map(|path| Finding::new(path, "is only in the consolidated metadata")));
        Ok(Some(faults))
    }

    /// The folder of each node, parents first, and whether it is an array.
    pub fn nodes(&self) -> impl Iterator<Item = (&str, bool)> {
        self.nodes.iter().map(|(folder, node)| (folder.as_str(), node.is_array))
    }

    /// Goes on as if the array in `folder` had this grid.
    pub fn set_chunk_grid(&mut self, folder: &str, grid: &Rectilinear) {
        self.nodes
            .get_mut(folder)
            .into_iter()
            .for_each(|node| node.set_field("chunk_grid", &super::grid::rectilinear(grid)));
    }

    /// Whether netCDF-C wrote the store.
    pub fn has_nczarr_records(&self) -> bool {
        let objects =
            self.nodes.values().flat_map(|node| [&node.fields, &node.attributes]).filter_map(Json::object);
        let mut names = objects.flat_map(|object| object.0.into_keys());
        names.any(|name| NCZARR_RECORDS.iter().any(|it| name.eq_ignore_ascii_case(it)))
    }
}
