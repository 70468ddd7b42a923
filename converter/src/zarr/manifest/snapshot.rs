//! A finished store as its manifest tells it, for comparing or copying.

use std::sync::Arc;

use super::format::HEAD;
use super::{ArrayManifest, Document, Outline, REBUILD};
use crate::codec::hash::Digest;
use crate::error::Place;
use crate::model::{join_path, split_path};
use crate::store::{ByteRange, Store};
use crate::zarr::unfinished::Unfinished;
use crate::{Error, Result};

/// The manifest of an array, and the bytes of its head.
pub type Headed = (ArrayManifest, Vec<u8>);

/// Each document is checked against its hash, which catches most edits by other tools.
pub struct Snapshot {
    pub store: Arc<dyn Store>,
    pub outline: Outline,
    /// The documents of the groups.
    pub documents: Vec<Document>,
}

impl Snapshot {
    pub fn open(store: Arc<dyn Store>) -> Result<Self> {
        require_finished(&*store)?;
        let mut snapshot = Self { outline: Outline::require(&*store)?, store, documents: Vec::new() };
        snapshot.documents = snapshot.fetch(snapshot.outline.documents.clone())?;
        Ok(snapshot)
    }

    fn fetch(&self, hashes: impl IntoIterator<Item = (String, Digest)>) -> Result<Vec<Document>> {
        let (requests, hashes): (Vec<_>, Vec<_>) =
            hashes.into_iter().map(|(key, hash)| ((key, ByteRange::Whole), hash)).unzip();
        let found = self.store.get_many(&requests)?;
        let check = |((key, hash), bytes): ((String, Digest), Option<Vec<u8>>)| {
            let bytes = bytes.filter(|bytes| self.outline.hash.digest(bytes) == hash);
            Ok((key.clone(), bytes.ok_or_else(|| self.stale(&key))?))
        };
        requests.into_iter().map(|(key, _)| key).zip(hashes).zip(found).map(check).collect()
    }

    pub fn array(&self, path: &str) -> Result<Headed> {
        let key = join_path(path, HEAD);
        let head = self.store.get(&key, ByteRange::Whole)?.ok_or_else(|| self.stale(&key))?;
        let manifest = ArrayManifest::parse(self.store.clone(), path, &head)?;
        if manifest.hash() == self.outline.hash { Ok((manifest, head)) } else { Err(self.stale(&key)) }
    }

    /// The documents of an array.
    pub fn documents_of(&self, array: &ArrayManifest) -> Result<Vec<Document>> {
        self.fetch(array.documents())
    }

    pub fn has_group(&self, path: &str) -> bool {
        self.documents.iter().any(|(key, _)| split_path(key).0 == path)
    }

    /// Fails if a writer has been at the store's metadata since it was opened, or is at work now.
    pub fn require_unchanged(&self) -> Result<()> {
        require_finished(&*self.store)?;
        let first = self.outline.arrays.get(..1).unwrap_or_default();
        match Outline::find_in(&*self.store, first)? {
            Some(outline) if outline == self.outline => Ok(()),
            _ => Err(self.changed()),
        }
    }

    /// The error for a store that a writer has got at.
    pub fn changed(&self) -> Error {
        Place::file(self.store.location()).error("changed while it was read", "Run the command again.")
    }

    /// The error for an object that is not as the manifest says.
    pub fn stale(&self, key: &str) -> Error {
        let problem = format_args!("{key} is missing, or has changed since the manifest was written");
        Place::file(self.store.location()).error(problem, REBUILD)
    }
}

fn require_finished(store: &dyn Store) -> Result<()> {
    Unfinished::of(store)?.map_or(Ok(()), |unfinished| Err(unfinished.refusal(&store.location())))
}
