//! The files of an array's manifest: a head, and pages that are named by their hash, so that writing the head
//! commits a change at once.

use std::collections::BTreeMap;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{HashKind, REBUILD};
use crate::codec::hash::Digest;
use crate::error::Place;
use crate::model::join_path;
use crate::store::Store;
use crate::zarr::objects::ObjectGrid;
use crate::zarr::writer::StoredObject;
use crate::{Error, Result};

pub const VERSION: u32 = 1;
pub const HEAD: &str = ".zarrsmith-manifest.json";
pub const PAGES: &str = ".zarrsmith-pages";
/// Tells `append` which files it has taken in. It belongs to one copy of a store, and is safe to lose.
pub const RECEIPTS: &str = ".zarrsmith-receipts.json";
const CHUNKS_PER_PAGE: u64 = 1024;

/// The place of an object in its array's grid, or of a page among the pages.
pub type Index = Vec<u64>;

/// The objects that exist in one box of the grid, sorted by index.
pub type Page = Vec<Entry>;

/// One stored object.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Entry {
    pub index: Index,
    pub bytes: u64,
    /// By slot, up to the last chunk that exists, so that it does not depend on the array's shape.
    pub chunks: Vec<Option<Digest>>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Head {
    pub version: u32,
    pub hash: HashKind,
    /// The array's document without its attributes.
    pub array: Value,
    /// By file name.
    pub documents: BTreeMap<String, Digest>,
    /// How many objects a page covers along each axis.
    pub page_shape: Vec<u64>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub pages: Vec<(Index, Digest)>,
    /// The page of an array that has only one.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub objects: Page,
}

impl Entry {
    /// None if the object is omitted.
    pub fn of(grid: &ObjectGrid, index: Index, stored: &StoredObject) -> Option<Self> {
        if stored.bytes == 0 {
            return None;
        }
        let hashes = stored.hashes.iter().map(|hash| hash.map(Digest));
        if stored.hashes.len() as u64 == grid.chunks_per_object() {
            return Some(Self::new(index, stored.bytes, hashes.collect()));
        }
        let (slots, mut chunks) = (grid.slots(&index), vec![None; grid.chunks_per_object() as usize]);
        for (chunk, hash) in grid.chunks_inside(&index).indices().zip(hashes) {
            chunks[slots.position_of(&chunk) as usize] = hash;
        }
        Some(Self::new(index, stored.bytes, chunks))
    }

    pub fn new(index: Index, bytes: u64, mut chunks: Vec<Option<Digest>>) -> Self {
        chunks.truncate(chunks.iter().rposition(Option::is_some).map_or(0, |last| last + 1));
        chunks.shrink_to_fit();
        Self { index, bytes, chunks }
    }

    /// The hash of the chunk in a slot, unless it is absent.
    pub fn chunk(&self, slot: u64) -> Option<Digest> {
        *self.chunks.get(slot as usize)?
    }
}

/// The first axis is the one that usually grows, so its length has no say.
pub fn page_shape(grid: &ObjectGrid) -> Vec<u64> {
    let (mut shape, mut room) =
        (grid.all_objects().shape, (CHUNKS_PER_PAGE / grid.chunks_per_object()).max(1));
    for (axis, length) in shape.iter_mut().enumerate().rev() {
        *length = if axis == 0 { room } else { (*length).clamp(1, room) };
        room /= *length;
    }
    shape
}

/// The page that covers an object.
pub fn page_of(object: &[u64], page_shape: &[u64]) -> Index {
    object.iter().zip(page_shape).map(|(i, length)| i / length).collect()
}

/// The most memory that a page takes, as entries or as text.
pub fn page_bytes(grid: &ObjectGrid) -> u64 {
    (CHUNKS_PER_PAGE * (128 + 8 * grid.shape.len() as u64)).max(72 * grid.chunks_per_object())
}

/// The same for an array that may be too small to fill a page.
pub fn filled_page_bytes(grid: &ObjectGrid) -> u64 {
    let entry = 128 + 8 * grid.shape.len() as u64 + 72 * grid.chunks_per_object();
    grid.all_objects().volume().saturating_mul(entry).min(page_bytes(grid))
}

/// The key of a page of the array at `path`.
pub fn page_key(path: &str, page: &[u64], digest: &Digest) -> String {
    let index: Vec<_> = page.iter().map(u64::to_string).collect();
    join_path(path, &format!("{PAGES}/{}-{}.json", index.join("."), &digest.hex()[..16]))
}

pub fn encode(value: &impl Serialize) -> Result<Vec<u8>> {
    serde_json::to_vec(value).map_err(|error| Error::io("write", "the manifest")(error.into()))
}

/// An error for a file of the manifest that cannot be used.
pub fn unusable(store: &dyn Store, key: &str, problem: impl std::fmt::Display) -> Error {
    Place::file(join_path(store.location().trim_end_matches('/'), key)).error(problem, REBUILD)
}

/// Parses a file that has a version.
pub fn decode<T: DeserializeOwned>(store: &dyn Store, key: &str, bytes: &[u8]) -> Result<T> {
    #[derive(Deserialize)]
    struct Versioned {
        version: u32,
    }
    let damaged =
        |error| unusable(store, key, format_args!("this part of the manifest is damaged ({error})"));
    match serde_json::from_slice::<Versioned>(bytes).map_err(damaged)?.version {
        VERSION => serde_json::from_slice(bytes).map_err(damaged),
        other => Err(Error::Destination {
            location: store.location(),
            problem: format!("{key} is of manifest version {other}, and this zarrsmith reads {VERSION}"),
            remedy: "Use a newer zarrsmith.".into(),
        }),
    }
}
