//! Remembers which versions of a store's objects have been hashed and found to match its manifest.
//!
//! Times cannot prove an object unchanged: a copy has new ones, and an append makes the manifest younger than an
//! edit that it never saw. So an object is trusted only while it has the very tag under which it was hashed. Tags
//! differ between copies, so they are kept in the user's cache folder and not in the store. A cache that is lost or
//! cannot be written only costs hashing, so its failures are ignored.

use std::fs::{self, File};
use std::path::PathBuf;
use std::time::{Duration, SystemTime};

use super::format::Entry;
use crate::store::Store;

/// The record of a store that has not been checked for this long is removed.
const KEPT_FOR: Duration = Duration::from_secs(90 * 24 * 3600);

/// A hash of an object's tag, or of that and its entry.
pub type ShortHash = [u8; 16];

pub fn short_hash(bytes: &[u8]) -> ShortHash {
    blake3::hash(bytes).as_bytes().as_chunks().0[0]
}

/// A proof stands for the fact that the object with this `tag` was hashed, and had the hashes of `entry`.
pub fn proof(tag: &ShortHash, entry: &Entry) -> ShortHash {
    let mut bytes = tag.to_vec();
    bytes.extend(entry.index.iter().chain([&entry.bytes]).flat_map(|it| it.to_le_bytes()));
    bytes.extend(entry.chunks.iter().flat_map(|chunk| chunk.map_or([0; 32], |it| it.0)));
    short_hash(&bytes)
}

/// The proofs about one store, in a file for each page of its manifest.
pub struct CheckedVersions {
    /// None if the user has no home folder.
    folder: Option<PathBuf>,
}

fn name(text: &str) -> String {
    format!("{:032x}", u128::from_le_bytes(short_hash(text.as_bytes())))
}

impl CheckedVersions {
    pub fn of(store: &dyn Store) -> Self {
        let cache = std::env::var_os("XDG_CACHE_HOME").map(PathBuf::from).filter(|it| it.is_absolute());
        let all = cache
            .or_else(|| Some(std::env::home_dir()?.join(".cache")))
            .map(|it| it.join("zarrsmith/checked"));
        let location = store.location();
        let location = fs::canonicalize(&location).map_or(location, |it| it.display().to_string());
        let folder = all.as_ref().map(|all| all.join(name(&location)));
        let _ = folder.as_ref().map(|it| File::open(it).and_then(|it| it.set_modified(SystemTime::now())));
        for other in all.iter().flat_map(fs::read_dir).flatten().flatten() {
            let age = other.metadata().and_then(|it| it.modified()).ok().and_then(|it| it.elapsed().ok());
            if age > Some(KEPT_FOR) {
                let _ = fs::remove_dir_all(other.path());
            }
        }
        Self { folder }
    }

    fn file(&self, array: &str, page: &[u64]) -> Option<PathBuf> {
        Some(self.folder.as_ref()?.join(name(&format!("{page:?}{array}"))))
    }

    /// The proofs about the objects of a page, sorted.
    pub(super) fn read(&self, array: &str, page: &[u64]) -> Vec<ShortHash> {
        let bytes = self.file(array, page).and_then(|file| fs::read(file).ok()).unwrap_or_default();
        bytes.as_chunks().0.to_vec()
    }

    /// Replaces them.
    pub(super) fn write(&self, array: &str, page: &[u64], sorted: &[ShortHash]) {
        if let Some((folder, file)) = self.folder.as_ref().zip(self.file(array, page)) {
            let _ = fs::create_dir_all(folder).and_then(|()| fs::write(file, sorted.as_flattened()));
        }
    }
}
