//! Changes to a store's metadata. The documents are edited, not made anew, so all that other tools wrote stays.

use std::collections::BTreeSet;

use indexmap::IndexMap;
use serde::Deserialize;
use serde_json::Value;

use super::element::type_string;
use super::extras::{self, ArrayExtras, EXTRAS, GroupExtras, NOTES, SKIPPED, TYPES, Types};
use super::text::{Json, Object};
use super::write::{self, NodeDocuments, sibling_order};
use super::{ATTRIBUTES, CONSOLIDATED, COPIES, Document, Documents, Tree, fetch, json};
use crate::Result;
use crate::error::Place;
use crate::layout::{Layout, Rectilinear, ZarrFormat};
use crate::model::{Array, Attribute, Dataset, Finding, Group, ancestors, join_path, shown, split_path};
use crate::store::Store;
use crate::zarr::keys::{ZARR_JSON, ZARRAY, ZATTRS, ZGROUP, ZMETADATA};

/// One document, as it was found and as it will be.
#[derive(Default)]
struct Edited {
    /// None for a new one.
    found: Option<Json>,
    /// None until it is edited.
    changed: Option<Json>,
}

impl Edited {
    fn current(&self) -> Json {
        self.changed.clone().or_else(|| self.found.clone()).unwrap_or_else(|| Object::default().into())
    }

    /// Its bytes, and whether they have to be put.
    fn outcome(&self) -> (Vec<u8>, bool) {
        let bytes = self.changed.as_ref().map(Json::to_document).unwrap_or_default();
        let text = Json::Text(bytes.into());
        match &self.found {
            Some(found) if self.changed.is_none() || found.has_tokens_of(&text) => {
                (found.text().into(), false)
            }
            _ => (text.into_bytes(), true),
        }
    }
}

/// The documents of some nodes of a store, being edited in memory.
pub struct MetadataEditor {
    format: ZarrFormat,
    location: String,
    groups: BTreeSet<String>,
    documents: IndexMap<String, Edited>,
}

/// The documents that a change puts.
#[derive(Default)]
pub struct Revision {
    changed_arrays: Vec<Document>,
    /// The documents of all groups: first those that stay, then those that change.
    groups: Vec<Document>,
    unchanged_groups: usize,
}

impl MetadataEditor {
    /// Fetches the documents of `nodes`: folders with parents first, each with whether it is an array.
    pub fn fetch<'a>(
        store: &dyn Store,
        format: ZarrFormat,
        nodes: impl Iterator<Item = (&'a str, bool)>,
    ) -> Result<Self> {
        let (mut groups, mut keys) = (BTreeSet::new(), Vec::new());
        for (path, is_array) in nodes {
            let names: &[&str] = match (format, is_array) {
                (ZarrFormat::V3, _) => &[ZARR_JSON],
                (ZarrFormat::V2, true) => &[ZARRAY, ZATTRS],
                (ZarrFormat::V2, false) => &[ZGROUP, ZATTRS, ZMETADATA],
            };
            keys.extend(names.iter().map(|name| join_path(path, name)));
            groups.extend((!is_array).then(|| path.to_owned()));
        }
        let found = fetch(store, &keys)?;
        let documents = keys.into_iter().zip(found).filter(|(_, found)| found.is_some());
        let documents = documents.map(|(key, found)| (key, Edited { found, changed: None })).collect();
        Ok(Self { format, location: store.location(), groups, documents })
    }

    fn edit(&mut self, key: &str) -> Option<&mut Object> {
        let document = self.documents.get_mut(key)?;
        if document.changed.is_none() {
            document.changed = Some(document.current());
        }
        document.changed.as_mut()?.object_mut()
    }

    fn attributes(&mut self, path: &str) -> Option<&mut Object> {
        if self.format == ZarrFormat::V2 {
            let key = join_path(path, ZATTRS);
            self.documents.entry(key.clone()).or_default();
            return self.edit(&key);
        }
        let document = self.edit(&join_path(path, ZARR_JSON))?;
        if !document.get(ATTRIBUTES).is_some_and(Json::is_object) {
            document.insert(ATTRIBUTES, Object::default());
        }
        document.object_mut(ATTRIBUTES)
    }

    /// One attribute, without marking its document as edited.
    fn attribute(&self, path: &str, name: &str) -> Option<Json> {
        let attributes = match self.format {
            ZarrFormat::V2 => self.documents.get(&join_path(path, ZATTRS))?.current(),
            ZarrFormat::V3 => {
                self.documents.get(&join_path(path, ZARR_JSON))?.current().object()?.remove(ATTRIBUTES)?
            }
        };
        attributes.object()?.remove(name)
    }

    fn extras(&self, group: &str) -> Result<GroupExtras> {
        let Some(found) = self.attribute(group, EXTRAS) else { return Ok(GroupExtras::default()) };
        GroupExtras::deserialize(json::unmark(found.value())).map_err(|error| {
            Place::file(&self.location)
                .damaged(format_args!("attribute {EXTRAS} of group {}: {error}", shown(group)))
        })
    }

    fn edit_extras(&mut self, group: &str, edit: impl FnOnce(&mut GroupExtras)) -> Result<()> {
        let found = self.extras(group)?;
        let mut extras = found.clone();
        edit(&mut extras);
        extras.arrays.retain(|_, it| *it != ArrayExtras::default());
        if extras != found
            && let Some(attributes) = self.attributes(group)
        {
            match extras.versioned() {
                Some(extras) => attributes.set(EXTRAS, &extras),
                None => drop(attributes.remove(EXTRAS)),
            }
        }
        Ok(())
    }

    /// Gives the array in `folder` a new shape and, in v3, perhaps a longer `grid`.
    pub fn set_shape(&mut self, folder: &str, shape: &[u64], grid: Option<&Rectilinear>) {
        let name = if self.format == ZarrFormat::V2 { ZARRAY } else { ZARR_JSON };
        if let Some(document) = self.edit(&join_path(folder, name)) {
            document.set("shape", shape);
            grid.into_iter().for_each(|grid| document.set("chunk_grid", &super::grid::rectilinear(grid)));
        }
    }

    /// Sets or removes an attribute of the node at `path`, with its recorded type.
    pub fn set_attribute(&mut self, path: &str, name: &str, attribute: Option<&Attribute>) -> Result<()> {
        let set_type = |types: &mut Types| match attribute.and_then(|it| it.scalar) {
            Some(scalar) => drop(types.insert(name.to_owned(), type_string(scalar))),
            None => drop(types.remove(name)),
        };
        let has_own_types = self.format == ZarrFormat::V2 || self.groups.contains(path);
        let Some(attributes) = self.attributes(path) else { return Ok(()) };
        match attribute {
            Some(attribute) => attributes.set(name, &attribute.value),
            None => drop(attributes.remove(name)),
        }
        if has_own_types {
            let found = Types::deserialize(&attributes.value(TYPES)["types"]).unwrap_or_default();
            let mut types = found.clone();
            set_type(&mut types);
            if types != found {
                write::set_types(attributes, &types);
            }
        } else if !path.is_empty() {
            let (group, array) = split_path(path);
            self.edit_extras(group, |it| {
                set_type(&mut it.arrays.entry(array.to_owned()).or_default().types)
            })?;
        }
        Ok(())
    }

    /// Edits the record of how the store was made, if it has one.
    pub fn edit_provenance(&mut self, edit: impl FnOnce(&mut Value)) -> Result<()> {
        self.edit_extras("", |extras| {
            if let Some(provenance) = &mut extras.provenance {
                edit(provenance);
            }
        })
    }

    /// Removes the stored notes that a change outdates.
    pub fn retain_notes(&mut self, is_current: impl Fn(&Finding) -> bool) -> Result<()> {
        self.retain_findings(NOTES, is_current)
    }

    /// It also turns a list into the text that xarray can save.
    fn retain_findings(&mut self, name: &str, is_kept: impl Fn(&Finding) -> bool) -> Result<()> {
        let Some(found) = self.attribute("", name).map(|it| it.value()) else { return Ok(()) };
        let mut findings = extras::parse_findings(&found);
        // In a store that we did not write, or after someone's edit, the attribute is not ours.
        if findings.is_empty() || self.extras("")?.provenance.is_none() {
            return Ok(());
        }
        findings.retain(is_kept);
        if let Some(attributes) = self.attributes("") {
            match findings.is_empty() {
                false => attributes.set(name, &extras::findings_text(&findings)),
                true => drop(attributes.remove(name)),
            }
        }
        Ok(())
    }

    fn add(&mut self, documents: NodeDocuments) {
        for (key, bytes) in documents {
            self.documents.entry(key).or_default().changed = Some(Json::Text(bytes));
        }
    }

    /// Adds an array to a group that exists, or replaces its documents.
    pub fn add_array(&mut self, array: &Array, layout: &Layout) -> Result<()> {
        let (documents, extras) = write::array_documents(array, layout, self.format);
        self.add(documents);
        self.edit_extras(array.group(), |it| drop(it.arrays.insert(array.name().to_owned(), extras)))
    }

    /// Adds a group below one that exists.
    pub fn add_group(&mut self, group: &Group) {
        self.add(write::group_documents(group, GroupExtras::default(), &Dataset::default(), self.format));
        self.groups.insert(group.path.clone());
    }

    /// All documents as they will be, but with the consolidated copies as they were.
    pub fn documents(&self) -> Documents {
        let nodes = self.documents.iter().map(|(key, document)| (key.clone(), document.outcome().0));
        Documents { nodes: nodes.collect(), root: Vec::new() }
    }

    /// What has to be put, with each consolidated copy rebuilt. All nodes of the store must have been fetched.
    pub fn revision(mut self) -> Result<Revision> {
        for name in [SKIPPED, NOTES] {
            self.retain_findings(name, |_| true)?;
        }
        for group in self.groups.clone() {
            self.consolidate(&group, "");
        }
        Ok(self.into_revision())
    }

    fn into_revision(self) -> Revision {
        let (mut revision, mut changed_groups) = (Revision::default(), Vec::new());
        for (key, document) in self.documents.into_iter().rev() {
            if self.groups.contains(split_path(&key).0) {
                let (bytes, is_changed) = document.outcome();
                (if is_changed { &mut changed_groups } else { &mut revision.groups }).push((key, bytes));
            } else if let Some((bytes, true)) = document.changed.is_some().then(|| document.outcome()) {
                revision.changed_arrays.push((key, bytes));
            }
        }
        changed_groups.sort_by_key(|(key, _)| (!key.contains('/'), key == ZMETADATA));
        revision.unchanged_groups = revision.groups.len();
        revision.groups.extend(changed_groups);
        revision
    }

    /// The copies in the consolidated metadata of `group`, if it has any.
    fn copies(&mut self, group: &str) -> Option<&mut Object> {
        match self.format {
            ZarrFormat::V2 => self.edit(&join_path(group, ZMETADATA))?.object_mut(COPIES),
            ZarrFormat::V3 => {
                self.edit(&join_path(group, ZARR_JSON))?.object_mut(CONSOLIDATED)?.object_mut(COPIES)
            }
        }
    }

    /// Rebuilds those copies in the consolidated metadata of `group` that are at or below the relative path `scope`.
    fn consolidate(&mut self, group: &str, scope: &str) {
        let Some(Object(old)) = self.copies(group).map(std::mem::take) else { return };
        let (format, prefix) = (self.format, join_path(group, ""));
        let is_in_scope = |name: &str| ancestors(copied_node(name, format)).any(|it| it == scope);
        let mut copies = old.clone();
        copies.retain(|name, _| !is_in_scope(name));
        for (key, document) in &self.documents {
            let Some(relative) = key.strip_prefix(&prefix) else { continue };
            let (node, file) = split_path(relative);
            let name = if format == ZarrFormat::V2 { relative } else { node };
            if file == ZMETADATA || name.is_empty() || !is_in_scope(name) {
                continue;
            }
            let mut copy = document.current();
            if file != ZATTRS && self.groups.contains(split_path(key).0) {
                copy.object_mut().and_then(|it| it.remove(CONSOLIDATED));
            }
            copies.insert(name.to_owned(), copy);
        }
        let place = |name: &str| old.get_index_of(name).unwrap_or(usize::MAX);
        copies.sort_by(|a, _, b, _| {
            let [a, b] = [a, b].map(|name| (sibling_order(copied_node(name, format)), place(name)));
            a.cmp(&b)
        });
        if let Some(old) = self.copies(group) {
            old.0 = copies;
        }
    }
}

/// The path of the node that a copy in consolidated metadata describes.
fn copied_node(name: &str, format: ZarrFormat) -> &str {
    if format == ZarrFormat::V2 { split_path(name).0 } else { name }
}

/// Brings the copies of the nodes at and below `path` up to date, in the consolidated metadata at the root of `store`.
pub fn refresh_copies(store: &dyn Store, path: &str) -> Result<()> {
    let tree = Tree::read(store)?;
    let nodes = tree.nodes().filter(|(node, _)| node.is_empty() || ancestors(node).any(|it| it == path));
    let mut editor = MetadataEditor::fetch(store, tree.format, nodes)?;
    editor.consolidate("", path);
    editor.into_revision().changed_groups().iter().try_for_each(|(key, bytes)| store.put(key, bytes))
}

impl Revision {
    /// Every document of every group, as it will be.
    pub fn groups(&self) -> &[Document] {
        &self.groups
    }

    /// The arrays' documents that change, to be put in any order.
    pub fn changed_arrays(&self) -> &[Document] {
        &self.changed_arrays
    }

    /// The groups' documents that change, to be put last and in order. Most readers see the change with the final one.
    pub fn changed_groups(&self) -> &[Document] {
        &self.groups[self.unchanged_groups..]
    }
}
