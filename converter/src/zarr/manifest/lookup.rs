//! Checks chunks against the manifest as they are read, in any order and from any thread.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use super::ArrayManifest;
use super::format::Index;
use crate::codec::hash::Digest;
use crate::layout::Region;
use crate::{Result, lock};

/// Room for a million chunks. A transposing read comes back to each page many times, and parsing one takes far
/// longer than hashing a small chunk.
const CACHE_BYTES: u64 = 16 << 20;
const CHUNK_BYTES: u64 = size_of::<(u64, u64)>() as u64;
const PAGE_BYTES: u64 = 256;

/// For each chunk that a page records, its position in the page and the start of its hash. It is sorted.
type Table = Arc<[(u64, u64)]>;

/// Empty until its page is fetched.
type Slot = Arc<Mutex<Option<Table>>>;

/// The recorded hashes of an array's chunks.
pub struct ChunkHashes {
    manifest: ArrayManifest,
    /// The tables of the pages that were asked for, and their size. Threads that want one page wait for one fetch.
    cache: Mutex<(HashMap<Index, Slot>, u64)>,
}

/// 64 bits tell damage and edits from the original. Whoever could forge a chunk could rewrite the manifest too.
fn start_of(digest: Digest) -> u64 {
    u64::from_le_bytes(digest.0.as_chunks().0[0])
}

impl ChunkHashes {
    pub fn new(manifest: ArrayManifest) -> Self {
        Self { manifest, cache: Mutex::default() }
    }

    /// The memory for the hashes of an array with so many `chunks`, with one page as it is parsed.
    pub fn memory_bytes(chunks: u64) -> u64 {
        chunks.saturating_mul(CHUNK_BYTES).min(CACHE_BYTES) + chunks.min(4096) * 256
    }

    pub fn manifest(&self) -> &ArrayManifest {
        &self.manifest
    }

    fn position(&self, objects: &Region, object: &[u64], slot: u64) -> u64 {
        objects.position_of(object) * self.manifest.grid.chunks_per_object() + slot
    }

    fn table(&self, page: Index, objects: &Region) -> Result<Table> {
        let slot = {
            let (tables, bytes) = &mut *lock(&self.cache);
            if !tables.contains_key(&page) {
                if *bytes > CACHE_BYTES {
                    (*tables, *bytes) = Default::default();
                }
                *bytes += PAGE_BYTES;
            }
            tables.entry(page.clone()).or_default().clone()
        };
        let mut slot = lock(&slot);
        if let Some(table) = &*slot {
            return Ok(table.clone());
        }
        let mut table = Vec::new();
        for entry in self.manifest.pages.get_uncached(&page)?.iter() {
            let chunks = (0..).zip(&entry.chunks).filter_map(|(slot, digest)| Some((slot, (*digest)?)));
            table.extend(
                chunks.map(|(slot, digest)| (self.position(objects, &entry.index, slot), start_of(digest))),
            );
        }
        lock(&self.cache).1 += table.len() as u64 * CHUNK_BYTES;
        Ok(slot.insert(table.into()).clone())
    }

    /// Whether the manifest records no chunk in the chunk or shard at `object`.
    pub fn lacks_object(&self, object: &[u64]) -> Result<bool> {
        let page = self.manifest.page_of(object);
        let objects = self.manifest.objects_of_page(&page);
        let first = self.position(&objects, object, 0);
        let table = self.table(page, &objects)?;
        let next = table.get(table.partition_point(|it| it.0 < first));
        Ok(next.is_none_or(|it| it.0 >= first + self.manifest.grid.chunks_per_object()))
    }

    /// How a chunk with these stored `bytes`, or an absent one, departs from the manifest, if it does.
    pub fn fault(&self, chunk: &[u64], bytes: Option<&[u8]>) -> Result<Option<&'static str>> {
        let (manifest, object) = (&self.manifest, self.manifest.grid.object_of(chunk));
        let page = manifest.page_of(&object);
        let objects = manifest.objects_of_page(&page);
        let position = self.position(&objects, &object, manifest.grid.slots(&object).position_of(chunk));
        let table = self.table(page, &objects)?;
        let recorded = table.binary_search_by_key(&position, |it| it.0).ok().map(|at| table[at].1);
        let found = bytes.map(|bytes| start_of(manifest.hash().digest(bytes)));
        Ok((recorded != found).then(|| departure(recorded.is_some(), found.is_some())))
    }
}

/// What to say of a chunk or an object that is not as its manifest has it.
pub(super) fn departure(is_recorded: bool, is_found: bool) -> &'static str {
    match (is_recorded, is_found) {
        (false, _) => "is not in the store's manifest",
        (_, false) => "is missing, though the store's manifest has it",
        _ => "differs from the store's manifest",
    }
}
