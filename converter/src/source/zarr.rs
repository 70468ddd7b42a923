//! Zarr v2 and v3 stores, written by us or by others.

mod chunks;
mod describe;
mod reader;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, HashMap};
use std::sync::{Arc, OnceLock};

pub(crate) use chunks::RawChunks;
use chunks::StoredArray;
use describe::Description;
use serde_json::Value;

use super::{Access, ArrayReader, ReadPath, Source, Stamp};
use crate::Result;
use crate::layout::{Layout, Rectilinear, ZarrFormat};
use crate::model::{Dataset, Finding, ancestors};
use crate::store::{MemoryStore, Store};
use crate::zarr::metadata::Documents;
use crate::zarr::nodes::{Tree, if_listable};

/// A Zarr group with all below it, or a lone array, which is shown inside a group.
pub struct ZarrSource {
    store: Arc<dyn Store>,
    tree: Tree,
    description: Description,
    arrays: Vec<Arc<StoredArray>>,
    /// Taken when first asked for, since it needs a listing.
    stamp: OnceLock<Stamp>,
}

impl ZarrSource {
    /// Reads all metadata, and measures the strings of varying length.
    pub fn open(store: Arc<dyn Store>) -> Result<Self> {
        Self::regridded(store, &BTreeMap::new())
    }

    /// [`Self::open`] for a store to convert: it is read as its writer meant it, and keeps our earlier findings.
    pub(super) fn open_input(store: Arc<dyn Store>) -> Result<Self> {
        let mut tree = Tree::read(&*store)?;
        let found = tree.regularise(&*store)?;
        let mut source = Self::of_tree(store, tree)?;
        let Description { dataset, skipped, notes, .. } = &mut source.description;
        let left_out =
            |it: &Finding| Finding::new(&it.path, format!("left out of the source: {}", it.reason));
        dataset.notes.extend(notes.iter().cloned().chain(skipped.iter().map(left_out)).chain(found.notes));
        dataset.unsupported.extend(found.unsupported);
        Ok(source)
    }

    /// [`Self::open`], with these `grids` for the arrays in some folders.
    pub(crate) fn regridded(store: Arc<dyn Store>, grids: &BTreeMap<String, Rectilinear>) -> Result<Self> {
        let mut tree = Tree::read(&*store)?;
        for (folder, grid) in grids {
            tree.nodes.entry(folder.clone()).and_modify(|node| node.document["chunk_grid"] = grid.document());
        }
        Self::of_tree(store, tree)
    }

    fn of_tree(store: Arc<dyn Store>, tree: Tree) -> Result<Self> {
        let (mut description, encodings) = describe::describe(&tree, &store.location())?;
        let mut arrays = Vec::new();
        for (array, (folder, encoding)) in description.dataset.arrays.iter_mut().zip(encodings) {
            let mut stored = StoredArray::new(store.clone(), folder, &array.path, encoding);
            array.text_size = stored.measure_text()?;
            arrays.push(Arc::new(stored));
        }
        Ok(Self { store, tree, description, arrays, stamp: OnceLock::new() })
    }

    /// The arrays in `store` that `documents` describe, before those are in it. Strings are not measured.
    pub fn unpublished(store: Arc<dyn Store>, documents: &Documents) -> Result<Self> {
        let described = MemoryStore::default();
        documents
            .nodes
            .iter()
            .chain(&documents.root)
            .try_for_each(|(key, bytes)| described.put(key, bytes))?;
        let tree = Tree::read(&described)?;
        let (description, encodings) = describe::describe(&tree, &store.location())?;
        let arrays = (description.dataset.arrays.iter().zip(encodings))
            .map(|(array, (folder, encoding))| {
                Arc::new(StoredArray::new(store.clone(), folder, &array.path, encoding))
            })
            .collect();
        Ok(Self { store, tree, description, arrays, stamp: OnceLock::new() })
    }

    /// [`Self::provenance`], from the metadata alone.
    pub(crate) fn read_provenance(store: &dyn Store) -> Result<Option<Value>> {
        Ok(describe::describe(&Tree::read(store)?, &store.location())?.0.provenance)
    }

    /// The version of Zarr.
    pub fn format(&self) -> ZarrFormat {
        self.tree.format
    }

    /// How the store was made, if we wrote it.
    pub(crate) fn provenance(&self) -> Option<&Value> {
        self.description.provenance.as_ref()
    }

    /// The variables that we left out when we wrote the store.
    pub fn skipped(&self) -> &[Finding] {
        &self.description.skipped
    }

    /// The notes that we made when we wrote the store.
    pub fn notes(&self) -> &[Finding] {
        &self.description.notes
    }

    /// The layout of an array, if we could have written its chunks, however they are named.
    pub fn layout(&self, array: usize) -> Option<Layout> {
        self.arrays[array].encoding.layout()
    }

    /// The folder of an array's objects, which is empty if it is the whole store.
    pub(crate) fn folder(&self, array: usize) -> &str {
        self.arrays[array].folder()
    }

    /// The folder of each node, parents first, and whether it is an array.
    pub(crate) fn nodes(&self) -> impl Iterator<Item = (&str, bool)> {
        self.tree.nodes.iter().map(|(folder, node)| (folder.as_str(), node.is_array))
    }

    /// The `chunk_grid` of the v3 array in `folder`.
    pub(crate) fn grid_document(&self, folder: &str) -> Option<&Value> {
        self.tree.nodes.get(folder)?.document.get("chunk_grid")
    }

    /// Whether netCDF-C wrote the store.
    pub(crate) fn has_nczarr_records(&self) -> bool {
        let is_record =
            |name: &String| describe::NCZARR_RECORDS.iter().any(|it| name.eq_ignore_ascii_case(it));
        self.tree.nodes.values().any(|node| {
            node.attributes
                .keys()
                .chain(node.document.as_object().into_iter().flat_map(|it| it.keys()))
                .any(is_record)
        })
    }

    pub(crate) fn raw_chunks(&self, array: usize) -> RawChunks {
        RawChunks::new(self.arrays[array].clone())
    }

    /// The element, or the string, that an absent chunk reads as. In v2 there may be none.
    pub fn fill_value(&self, array: usize) -> Option<&[u8]> {
        self.arrays[array].encoding.fill.as_deref()
    }

    /// Where the consolidated metadata, which xarray trusts, departs from the nodes' own.
    /// Its absence is a fault only in a store that we wrote.
    pub fn consolidation_faults(&self) -> Result<Vec<Finding>> {
        self.tree.consolidation_faults(&*self.store, self.provenance().is_some())
    }
}

impl Source for ZarrSource {
    fn location(&self) -> String {
        self.store.location()
    }

    fn is_remote(&self) -> bool {
        self.store.is_remote()
    }

    fn dataset(&self) -> &Dataset {
        &self.description.dataset
    }

    fn files(&self) -> Vec<Stamp> {
        let take = || Stamp::of_store(&*self.store, self.store.fingerprint().unwrap_or_default());
        vec![self.stamp.get_or_init(take).clone()]
    }

    fn require_unchanged(&self) -> Result<()> {
        self.stamp.get().map_or(Ok(()), |stamp| stamp.require_same_objects(&*self.store))
    }

    /// Where the store cannot be listed, both stay zero.
    fn count_objects(&self) -> Result<Option<Vec<(u64, u64)>>> {
        let by_folder: HashMap<_, _> =
            self.arrays.iter().enumerate().map(|(i, it)| (it.folder(), i)).collect();
        let mut sizes = vec![(0, 0); self.arrays.len()];
        if_listable(self.store.list("", &mut |key, bytes| {
            if let Some(&array) = ancestors(key).find_map(|folder| by_folder.get(folder))
                && self.arrays[array].index_of(key).is_some()
            {
                sizes[array] = (sizes[array].0 + 1, sizes[array].1 + bytes);
            }
        }))?;
        Ok(Some(sizes))
    }

    fn access(&self, array: usize, _: ReadPath) -> Access {
        let stored = &self.arrays[array];
        Access {
            path: ReadPath::Parallel,
            reason: None,
            grid: stored.encoding.chunk_grid(),
            cost: stored.cost(),
            scratch_bytes: stored.scratch_bytes(),
            index_bytes: 0,
            cached_chunk_bytes: None,
        }
    }

    fn open(&self, array: usize, _: ReadPath, _: u64) -> Result<Box<dyn ArrayReader>> {
        Ok(Box::new(self.raw_chunks(array)))
    }
}
