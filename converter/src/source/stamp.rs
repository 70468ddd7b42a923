//! What tells whether an input has changed.

use std::os::unix::fs::MetadataExt;
use std::path::Path;

use serde::{Deserialize, Serialize};

use crate::error::Place;
use crate::store::{Fingerprint, LocalStore, Store, is_url};
use crate::{Error, Result};

/// One input as it was when it was opened.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Stamp {
    /// An absolute path, or a URL.
    pub location: String,
    /// The size of the file, or of all objects.
    pub bytes: u64,
    /// Changes with the content: a modification time or an entity tag.
    pub version: String,
}

impl Stamp {
    /// The stamp of an input that is neither a file nor a store, and that nothing checks again.
    pub fn new(location: String, bytes: u64, version: String) -> Self {
        Self { location, bytes, version }
    }

    /// Fails if any of these inputs has changed.
    pub fn require_all_unchanged(stamps: &[Self]) -> Result<()> {
        stamps.iter().try_for_each(Self::require_unchanged)
    }

    /// The stamp of a local file or folder.
    pub fn of_file(path: &Path) -> Result<Self> {
        let found = path.canonicalize().and_then(|path| Ok((path.metadata()?, path)));
        let (metadata, path) = found.map_err(Error::io("open", path.display()))?;
        let version = format!("{}.{:09}", metadata.mtime(), metadata.mtime_nsec());
        Ok(Self { location: path.display().to_string(), bytes: metadata.len(), version })
    }

    /// The stamp of a Zarr store.
    pub(super) fn of_store(store: &dyn Store, fingerprint: Fingerprint) -> Self {
        let location = store.location();
        let absolute = std::fs::canonicalize(&location).map(|path| path.display().to_string());
        Self {
            location: absolute.unwrap_or(location),
            bytes: fingerprint.bytes,
            version: format!("{:032x}", fingerprint.hash),
        }
    }

    /// Fails if this is a local file or store that has been rewritten. An open file may vanish, but the absent chunks
    /// of a store would have read as fill.
    pub fn require_unchanged(&self) -> Result<()> {
        let (path, is_file) = (Path::new(&self.location), self.version.contains('.'));
        match is_file {
            _ if is_url(&self.location) => Ok(()),
            true => Self::of_file(path).map_or(Ok(()), |now| self.require_equal(&now)),
            false => self.require_same_objects(&LocalStore::new(path)),
        }
    }

    /// Where the store could not be listed, no change will show.
    pub(super) fn require_same_objects(&self, store: &dyn Store) -> Result<()> {
        if self.bytes == 0 {
            Ok(())
        } else {
            self.require_equal(&Self::of_store(store, store.fingerprint()?))
        }
    }

    pub(super) fn require_equal(&self, now: &Self) -> Result<()> {
        if now == self {
            return Ok(());
        }
        Err(Place::file(&self.location)
            .error("changed while it was read", "Run the command again once it is complete."))
    }
}
