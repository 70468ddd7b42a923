//! The manifest of one array, to read and to change.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use serde_json::Value;

use super::format::{self, Entry, HEAD, Head, PAGES, VERSION};
use super::pages::{self, Pages};
use super::scan::Scan;
use super::{Document, HashKind, REBUILD};
use crate::Result;
use crate::codec::hash::Digest;
use crate::engine::ThreadPool;
use crate::error::Place;
use crate::layout::{Cuts, Grid, Region};
use crate::model::{join_path, shown, split_path};
use crate::store::{ByteRange, Store};
use crate::zarr::keys::{ARRAY_DOCUMENTS, ZARR_JSON, ZARRAY};
use crate::zarr::metadata::{CHUNK_FIELDS, array_document, same_meaning};
use crate::zarr::objects::ObjectGrid;
use crate::zarr::writer::{ChunkHash, StoredObject};

/// How many objects of a distant store are hashed at once by [`ArrayManifest::rehash`].
const PARALLEL_REHASHES: usize = 4;
const CHUNKS_PER_BATCH: u64 = 1 << 14;

/// The hashes of one array. Changes are invisible until they are saved.
pub struct ArrayManifest {
    pub(crate) store: Arc<dyn Store>,
    pub(crate) path: String,
    pub(crate) grid: ObjectGrid,
    /// Without its pages.
    pub(crate) head: Head,
    pub(crate) pages: Pages,
}

/// What `documents` say of the array at `path`.
pub(super) fn read_description<'a>(
    store: &dyn Store,
    path: &str,
    hash: HashKind,
    documents: impl IntoIterator<Item = &'a Document>,
) -> Result<(Head, ObjectGrid)> {
    let own = documents.into_iter().map(|(key, bytes)| (split_path(key), bytes));
    let own: BTreeMap<_, _> = own
        .filter(|((folder, name), _)| *folder == path && ARRAY_DOCUMENTS.contains(name))
        .map(|((_, name), bytes)| (name, bytes))
        .collect();
    let read = || {
        let array = array_document(own.get(ZARR_JSON).or(own.get(ZARRAY)).ok_or("its metadata is missing")?)?;
        Ok((ObjectGrid::parse(&array)?, array))
    };
    let place = || Place::file(store.location()).variable(shown(path));
    let (grid, array) =
        read().map_err(|problem: String| place().error(problem, "Repair or remove the array."))?;
    let documents = own.into_iter().map(|(name, bytes)| (name.to_owned(), hash.digest(bytes))).collect();
    let page_shape = format::page_shape(&grid);
    Ok((
        Head { version: VERSION, hash, array, documents, page_shape, pages: Vec::new(), objects: Vec::new() },
        grid,
    ))
}

/// Those of these documents in `folder` that exist.
pub fn fetch_documents(store: &dyn Store, folder: &str, names: &[&str]) -> Result<Vec<Document>> {
    let requests: Vec<_> = names.iter().map(|name| (join_path(folder, name), ByteRange::Whole)).collect();
    let found = store.get_many(&requests)?;
    Ok(requests.into_iter().zip(found).filter_map(|((key, _), bytes)| Some((key, bytes?))).collect())
}

/// Removes the pages of the array at `path` that are not `needed`.
pub fn sweep_pages(store: &dyn Store, path: &str, needed: &BTreeSet<String>) -> Result<()> {
    let mut others = Vec::new();
    store.list(&join_path(path, PAGES), &mut |key, _| {
        others.extend((!needed.contains(key)).then(|| key.to_owned()));
    })?;
    others.iter().try_for_each(|key| store.delete(key))
}

/// Whether the chunks that both have are the same ones.
fn cuts_agree(a: &Cuts, b: &Cuts) -> bool {
    match (a, b) {
        (Cuts::Listed(a), Cuts::Listed(b)) => a.iter().zip(b.iter()).all(|(a, b)| a == b),
        _ => a == b,
    }
}

impl ArrayManifest {
    /// The manifest of the array at `path`, if it has one.
    pub fn open(store: Arc<dyn Store>, path: &str) -> Result<Option<Self>> {
        let head = store.get(&join_path(path, HEAD), ByteRange::Whole)?;
        head.map(|head| Self::parse(store, path, &head)).transpose()
    }

    pub(crate) fn parse(store: Arc<dyn Store>, path: &str, head: &[u8]) -> Result<Self> {
        let key = join_path(path, HEAD);
        let head: Head = format::decode(&*store, &key, head)?;
        let is_sound = |grid: &ObjectGrid| {
            let (rank, Head { page_shape, pages, objects, documents, .. }) = (grid.shape.len(), &head);
            page_shape.len() == rank
                && !page_shape.contains(&0)
                && pages.iter().all(|(index, _)| index.len() == rank)
                && (pages.is_empty() || objects.is_empty())
                && pages::is_sound(objects, &vec![0; rank], page_shape)
                && documents.keys().all(|name| ARRAY_DOCUMENTS.contains(&name.as_str()))
        };
        match ObjectGrid::parse(&head.array).ok().filter(is_sound) {
            Some(grid) => Ok(Self::assemble(store, path, head, grid)),
            None => Err(format::unusable(&*store, &key, "this part of the manifest is damaged")),
        }
    }

    /// A manifest without objects, for the array at `path` that some of `documents` describe.
    pub fn new(store: Arc<dyn Store>, path: &str, hash: HashKind, documents: &[Document]) -> Result<Self> {
        let (head, grid) = read_description(&*store, path, hash, documents)?;
        Ok(Self::assemble(store, path, head, grid))
    }

    pub(crate) fn assemble(store: Arc<dyn Store>, path: &str, mut head: Head, grid: ObjectGrid) -> Self {
        let pages = Pages::new(store.clone(), path, &mut head, format::page_bytes(&grid));
        Self { store, path: path.to_owned(), grid, head, pages }
    }

    /// A manifest of the same array in another store, without objects.
    pub(crate) fn blank_in(&self, store: Arc<dyn Store>) -> Self {
        Self::assemble(store, &self.path, self.head.clone(), self.grid.clone())
    }

    /// The function that made the hashes.
    pub fn hash(&self) -> HashKind {
        self.head.hash
    }

    /// The array's shape when it was last described.
    pub fn shape(&self) -> &[u64] {
        &self.grid.shape
    }

    /// The most memory that this takes outside [`Self::rehash`].
    pub fn memory_bytes(&self) -> u64 {
        let (page, pages) = (format::filled_page_bytes(&self.grid), self.all_pages().volume());
        pages.saturating_mul(page).min(pages::CACHE_BYTES + page) + 2 * page + pages.saturating_mul(512)
    }

    pub(super) fn all_pages(&self) -> Region {
        Region::whole(&crate::layout::div_ceil(&self.grid.all_objects().shape, &self.pages.shape))
    }

    pub(super) fn has_one_page(&self) -> bool {
        self.all_pages().volume() <= 1
    }

    pub(crate) fn page_of(&self, object: &[u64]) -> Vec<u64> {
        format::page_of(object, &self.pages.shape)
    }

    /// The objects that a page covers, also those past the array's edge.
    pub(super) fn objects_of_page(&self, page: &[u64]) -> Region {
        Grid::regular(&self.pages.shape).cell(page)
    }

    /// How many objects to hand to the threads at once. A page of large shards has too few to keep them busy.
    pub(super) fn batch_length(&self) -> usize {
        (CHUNKS_PER_BATCH / self.grid.chunks_per_object()).clamp(2, 1024) as usize
    }

    /// Whether an object holds any element.
    pub(crate) fn is_inside(&self, object: &[u64]) -> bool {
        let axes = self.grid.objects.0.iter().zip(self.shape());
        axes.zip(object).all(|((cuts, &length), i)| cuts.cells(&(0..length)).contains(i))
    }

    pub(crate) fn place(&self) -> Place {
        Place::file(self.store.location()).variable(shown(&self.path))
    }

    pub(crate) fn key(&self, object: &[u64]) -> String {
        join_path(&self.path, &self.grid.keys.name(object))
    }

    /// The reverse of [`Self::key`], also past the array's edge.
    pub(crate) fn index_of(&self, key: &str) -> Option<Vec<u64>> {
        self.grid.keys.index(key.strip_prefix(&self.path)?.trim_start_matches('/'), self.shape().len())
    }

    /// What keeps the chunks of an array with this document and grid from being compared with ours.
    pub(crate) fn mismatch(&self, array: &Value, grid: &ObjectGrid) -> Option<&'static str> {
        let grids = [(&self.grid.objects, &grid.objects), (&self.grid.chunks, &grid.chunks)];
        let agree = self.shape().len() == grid.shape.len()
            && grids.iter().all(|(a, b)| a.0.iter().zip(&b.0).all(|(a, b)| cuts_agree(a, b)));
        let differs = |members: &[&str]| {
            members.iter().any(|&member| !same_meaning(&self.head.array[member], &array[member]))
        };
        (!agree)
            .then_some("chunk grid")
            .or(CHUNK_FIELDS.iter().find(|(_, members)| differs(members)).map(|it| it.0))
    }

    /// What `documents` say otherwise than the manifest about the array's chunks. Attributes do not count.
    pub(crate) fn metadata_change(&self, documents: &[Document]) -> Result<Option<&'static str>> {
        let is_recorded = |(key, digest): (String, Digest)| {
            documents.iter().any(|it| it.0 == key && self.hash().digest(&it.1) == digest)
        };
        if self.documents().all(is_recorded) {
            return Ok(None);
        }
        let (head, grid) = read_description(&*self.store, &self.path, self.hash(), documents)?;
        Ok(self.mismatch(&head.array, &grid).or((grid.shape != self.shape()).then_some("shape")))
    }

    /// Those of the recorded documents that the store has.
    pub(crate) fn fetch_documents(&self) -> Result<Vec<Document>> {
        let names: Vec<_> = self.head.documents.keys().map(String::as_str).collect();
        fetch_documents(&*self.store, &self.path, &names)
    }

    fn read_pinned(&self, documents: &[Document]) -> Result<(Head, ObjectGrid)> {
        let (head, grid) = read_description(&*self.store, &self.path, self.hash(), documents)?;
        match self.mismatch(&head.array, &grid) {
            Some(what) => {
                Err(self.place().error(format_args!("its {what} differs from the manifest's"), REBUILD))
            }
            None => Ok((head, grid)),
        }
    }

    /// Fails unless the array in the store has the manifest's grid, codec, type and fill value.
    pub fn require_pinned(&self) -> Result<()> {
        self.read_pinned(&self.fetch_documents()?).map(drop)
    }

    /// Takes the array's new documents, which may give it another shape and other attributes.
    pub fn describe(&mut self, documents: &[Document]) -> Result<()> {
        let (mut head, grid) = self.read_pinned(documents)?;
        // A v2 array's attributes may have been left as they are.
        self.head.documents.append(&mut head.documents);
        (self.head.array, self.grid) = (head.array, grid);
        self.pages.reshape(head.page_shape)
    }

    /// The hash of a chunk's stored bytes, unless it is omitted.
    pub fn chunk(&self, chunk: &[u64]) -> Result<Option<ChunkHash>> {
        let object = self.grid.object_of(chunk);
        let slot = self.grid.slots(&object).position_of(chunk);
        self.pages.with_entry(&object, |entry| Some(entry?.chunk(slot)?.0))
    }

    /// Records an object, with the chunks that lie inside the array as it is now described.
    pub fn set(&self, object: &[u64], stored: &StoredObject) -> Result<()> {
        self.pages.set(object, Entry::of(&self.grid, object.to_vec(), stored))
    }

    /// Hashes an object as it is in the store. See [`Scan::run`].
    pub(crate) fn scan(
        &self,
        object: &[u64],
        likely_bytes: Option<u64>,
        tee: &mut dyn FnMut(&[u8]) -> Result<()>,
    ) -> Result<Option<Entry>> {
        let key = self.key(object);
        Scan { store: &*self.store, grid: &self.grid, hash: self.hash(), key: &key, index: object }
            .run(likely_bytes, tee)
    }

    /// Hashes a box of objects again, which may reach past the array's edge.
    pub fn rehash(&self, objects: &Region) -> Result<()> {
        if objects.shape.len() != self.shape().len() {
            return Err(self.place().error("the record of its unfinished change has other axes", REBUILD));
        }
        let threads = if self.store.is_remote() { PARALLEL_REHASHES } else { 1 };
        ThreadPool::run(threads, 1, &(), |lane| {
            lane.share(objects.volume(), |position, _| {
                let object = objects.index_at(position);
                self.pages.set(&object, self.scan(&object, None, &mut |_| Ok(()))?)
            })
        })
    }

    /// Writes the pages that have changed, and gives the head that names them.
    pub(super) fn settled_head(&self) -> Result<Head> {
        let mut head = self.head.clone();
        self.pages.settle(&mut head, self.has_one_page()).map(|()| head)
    }

    /// Commits the changes. With `flush`, a power cut leaves the old manifest or the new one.
    pub fn save(&mut self, flush: bool) -> Result<()> {
        let head = self.settled_head()?;
        if flush && !head.pages.is_empty() {
            self.store.sync()?;
        }
        self.store.put(&join_path(&self.path, HEAD), &format::encode(&head)?)?;
        let superseded = self.pages.take_superseded();
        if flush && !superseded.is_empty() {
            self.store.sync()?;
        }
        superseded.iter().try_for_each(|key| self.store.delete(key))
    }

    /// Removes the pages that an interrupted change left behind. The manifest must be saved.
    pub fn sweep(&self) -> Result<()> {
        sweep_pages(&*self.store, &self.path, &self.pages.keys())
    }

    /// The keys and hashes of the array's documents.
    pub(crate) fn documents(&self) -> impl Iterator<Item = (String, Digest)> + '_ {
        self.head.documents.iter().map(|(name, digest)| (join_path(&self.path, name), *digest))
    }
}
