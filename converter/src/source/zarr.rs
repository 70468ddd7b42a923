//! Zarr v2 and v3 stores, written by us or by others.

mod chunks;
mod guard;
mod place;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, HashMap};
use std::sync::{Arc, OnceLock};

pub(crate) use chunks::RawChunks;
use chunks::{ReaderState, StoredArray};
use guard::SourceGuard;
use serde_json::Value;

use super::{Access, ArrayReader, ReadPath, Source, Stamp};
use crate::Result;
use crate::layout::{Layout, Rectilinear, Written, ZarrFormat};
use crate::model::{Array, Dataset, Finding, ancestors};
use crate::store::{MemoryStore, Store};
use crate::zarr::metadata::{ArrayMetadata, Description, Documents, Tree, if_listable};

/// A Zarr group with all below it, or a lone array, which is shown inside a group.
pub struct ZarrSource {
    store: Arc<dyn Store>,
    tree: Tree,
    description: Description,
    arrays: Vec<Arc<StoredArray>>,
    /// Unless the store is an input, it is taken when first asked for, since it needs a listing.
    stamp: OnceLock<Stamp>,
}

impl ZarrSource {
    /// Reads all metadata, and measures the strings of varying length.
    pub fn open(store: Arc<dyn Store>) -> Result<Self> {
        Self::regridded(store, &BTreeMap::new())
    }

    /// [`Self::open`] for a store to convert. It is read as its writer meant it, and a read fails if the store has
    /// changed since it was opened, or, with `checks_manifest`, departs from its manifest.
    pub(super) fn guarded(store: Arc<dyn Store>, checks_manifest: bool) -> Result<Self> {
        let mut tree = Tree::read(&*store)?;
        let found = tree.regularise(&*store)?;
        let (mut description, metadata) = tree.describe(&store.location())?;
        let is_ours = description.provenance.is_some();
        let guard = Arc::new(SourceGuard::new(store.clone(), &tree, is_ours, checks_manifest)?);
        // After the listing, so that a writer who begins later changes the stamp.
        guard.require_finished(is_ours)?;
        let (lost, inherited) =
            (guard.lost_nodes(&tree, &found.notes, is_ours), description.inherited_notes());
        description.dataset.unsupported.extend(found.unsupported.into_iter().chain(lost));
        description.dataset.notes.extend(inherited.into_iter().chain(found.notes));
        Self::assemble(store, tree, description, metadata, Some(guard)).measured()
    }

    /// The same source, known by the `stamp` of the file that holds the store.
    pub(super) fn stamped(self, stamp: Stamp) -> Self {
        Self { stamp: stamp.into(), ..self }
    }

    /// [`Self::open`], with these `grids` for the arrays in some folders.
    pub(crate) fn regridded(store: Arc<dyn Store>, grids: &BTreeMap<String, Rectilinear>) -> Result<Self> {
        let mut tree = Tree::read(&*store)?;
        for (folder, grid) in grids {
            tree.set_chunk_grid(folder, grid);
        }
        let (description, metadata) = tree.describe(&store.location())?;
        Self::assemble(store, tree, description, metadata, None).measured()
    }

    fn assemble(
        store: Arc<dyn Store>,
        tree: Tree,
        description: Description,
        metadata: Vec<(String, ArrayMetadata)>,
        guard: Option<Arc<SourceGuard>>,
    ) -> Self {
        let stored = |(array, (folder, metadata)): (&Array, _)| {
            Arc::new(StoredArray::new(store.clone(), folder, &array.path, metadata, guard.clone()))
        };
        let arrays = description.dataset.arrays.iter().zip(metadata).map(stored).collect();
        let stamp = guard.map_or_else(OnceLock::new, |guard| guard.stamp.clone().into());
        Self { store, tree, description, arrays, stamp }
    }

    fn measured(mut self) -> Result<Self> {
        // No reader shares an array yet.
        let arrays = self.description.dataset.arrays.iter_mut().zip(&mut self.arrays);
        for (array, stored) in arrays.filter_map(|(array, stored)| Some((array, Arc::get_mut(stored)?))) {
            array.text_size = stored.measure_text()?;
        }
        Ok(self)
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
        let (description, metadata) = tree.describe(&store.location())?;
        Ok(Self::assemble(store, tree, description, metadata, None))
    }

    /// [`Self::provenance`], from the metadata alone.
    pub(crate) fn read_provenance(store: &dyn Store) -> Result<(Option<Value>, Vec<String>)> {
        let tree = Tree::read(store)?;
        Ok((tree.provenance(&store.location())?, tree.once_unsupported()))
    }

    /// The variables that we left out for their type or their filter, and that the store still lacks.
    pub(crate) fn once_unsupported(&self) -> Vec<String> {
        self.tree.once_unsupported()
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
        self.arrays[array].metadata.layout()
    }

    /// The same, also for big-endian numbers, which a change in place can write.
    pub(crate) fn layout_in_its_byte_order(&self, array: usize) -> Option<Layout> {
        self.arrays[array].metadata.layout_in_its_byte_order()
    }

    /// The folder of an array's objects, which is empty if it is the whole store.
    pub(crate) fn folder(&self, array: usize) -> &str {
        self.arrays[array].folder()
    }

    /// The folder of each node, parents first, and whether it is an array.
    pub(crate) fn nodes(&self) -> impl Iterator<Item = (&str, bool)> {
        self.tree.nodes()
    }

    /// Whether netCDF-C wrote the store.
    pub(crate) fn has_nczarr_records(&self) -> bool {
        self.tree.has_nczarr_records()
    }

    pub(crate) fn raw_chunks(&self, array: usize) -> RawChunks {
        RawChunks::new(self.arrays[array].clone(), ReaderState::default())
    }

    /// The element, or the string, that an absent chunk reads as. In v2 there may be none.
    pub fn fill_value(&self, array: usize) -> Option<&[u8]> {
        self.arrays[array].metadata.fill.as_deref()
    }

    /// Where the consolidated metadata, which xarray trusts, departs from the nodes' own.
    /// Its absence is a fault only in a plain store that we wrote.
    pub fn consolidation_faults(&self) -> Result<Vec<Finding>> {
        self.tree.consolidation_faults(
            &*self.store,
            self.provenance().is_some() && self.store.snapshot().is_none(),
        )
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
        let unlisted = |_| Stamp::new(self.location(), 0, String::new());
        let take = || Stamp::of_store(self.store.clone(), &mut |_| ()).map_or_else(unlisted, |it| it.0);
        vec![self.stamp.get_or_init(take).clone()]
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
            grid: stored.metadata.chunk_grid(),
            cost: stored.cost(),
            scratch_bytes: stored.scratch_bytes(),
            index_bytes: stored.hash_bytes(),
            cached_chunk_bytes: None,
        }
    }

    fn written(&self, array: usize, _: ReadPath) -> Result<Option<Written>> {
        self.arrays[array].written()
    }

    fn open(&self, array: usize, _: ReadPath, _: u64) -> Result<Box<dyn ArrayReader>> {
        let stored = &self.arrays[array];
        Ok(Box::new(RawChunks::new(stored.clone(), stored.open()?)))
    }
}
