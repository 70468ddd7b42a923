//! Corrected heads and pages in scratch space, for a store whose own manifest is stale and may not be written.

use std::fs;
use std::path::PathBuf;
use std::sync::{Arc, Mutex};

use tempfile::TempDir;

use super::ArrayManifest;
use super::format::HEAD;
use crate::model::join_path;
use crate::store::{ByteRange, Store};
use crate::{Error, Result, lock};

/// The manifest of an array, and the bytes of its head.
pub type ManifestAndHead = (ArrayManifest, Vec<u8>);

/// Files that take the place of a store's own. They are removed when it is dropped.
pub struct Overlay {
    parent: PathBuf,
    /// Made with the first file, since most stores need none.
    folder: Mutex<Option<TempDir>>,
}

fn file_name(key: &str) -> String {
    blake3::hash(key.as_bytes()).to_string()
}

impl Overlay {
    /// An empty overlay, whose folder will lie in `parent`.
    pub fn new(parent: PathBuf) -> Arc<Self> {
        Arc::new(Self { parent, folder: Mutex::default() })
    }

    fn find(&self, key: &str) -> Option<PathBuf> {
        lock(&self.folder).as_ref().map(|it| it.path().join(file_name(key))).filter(|path| path.exists())
    }

    pub fn has(&self, key: &str) -> bool {
        self.find(key).is_some()
    }

    /// The overlay's file of this key, or else the store's.
    pub fn get(&self, store: &dyn Store, key: &str) -> Result<Option<Vec<u8>>> {
        match self.find(key) {
            Some(path) => fs::read(&path).map(Some).map_err(Error::io("read", path.display())),
            None => store.get(key, ByteRange::Whole),
        }
    }

    pub(super) fn put(&self, key: &str, bytes: &[u8]) -> Result<()> {
        let write = || {
            let mut slot = lock(&self.folder);
            let create = || {
                fs::create_dir_all(&self.parent)?;
                TempDir::with_prefix_in("zarrsmith-manifest-", &self.parent)
            };
            let folder = slot.take().map_or_else(create, Ok)?;
            fs::write(slot.insert(folder).path().join(file_name(key)), bytes)
        };
        write().map_err(Error::io("write to", self.parent.display()))
    }

    /// The manifest of the array at `path`, if the overlay or the store has one. Changes to it go to the overlay.
    pub fn open(self: &Arc<Self>, store: &Arc<dyn Store>, path: &str) -> Result<Option<ManifestAndHead>> {
        let parse = |head: Vec<u8>| Ok((self.cover(ArrayManifest::parse(store.clone(), path, &head)?), head));
        self.get(&**store, &join_path(path, HEAD))?.map(parse).transpose()
    }

    /// Sends the pages that `manifest` writes to the overlay, and not to its store.
    pub fn cover(self: &Arc<Self>, mut manifest: ArrayManifest) -> ArrayManifest {
        manifest.pages.overlay = Some(self.clone());
        manifest
    }

    /// Makes a covered `manifest` the one that [`Self::open`] gives.
    pub fn save(&self, manifest: &ArrayManifest) -> Result<()> {
        self.put(&join_path(&manifest.path, HEAD), &super::format::encode(&manifest.settled_head()?)?)
    }
}
