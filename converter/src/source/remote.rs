//! Sources at URLs. A Zarr store is read where it is. A NetCDF or HDF5 file is copied to scratch space, since
//! its library needs a file, and then reads as fast as any local one.

use std::io::ErrorKind;
use std::sync::Arc;

use super::pattern::{self, Listing, is_pattern};
use super::{Source, ZarrSource};
use crate::error::Place;
use crate::model::join_path;
use crate::store::{ByteRange, Connector, MARK, ROOT_KEYS, RemoteOptions, RemoteStore, Store};
use crate::{Error, Result};

/// Opens sources at URLs.
pub struct Remote {
    connector: Connector,
}

/// Whether a Zarr store, finished or not, is there. A GET, since only its answer tells of a missing bucket.
fn holds_zarr(store: &RemoteStore) -> Result<bool> {
    let requests =
        ROOT_KEYS.into_iter().chain([MARK]).map(|key| (key.to_owned(), ByteRange::Whole)).collect::<Vec<_>>();
    Ok(store.get_many(&requests)?.iter().any(Option::is_some))
}

impl Remote {
    pub fn new(options: RemoteOptions) -> Self {
        Self { connector: Connector::new(options) }
    }

    /// The objects at and below `url`. Makes no request.
    pub fn store(&self, url: &str) -> Result<RemoteStore> {
        self.connector.open(url)
    }

    /// Opens the Zarr store at `url`, or has `open_file` download and open the object there.
    pub fn open(
        &self,
        url: &str,
        checks_manifest: bool,
        open_file: impl FnOnce(&RemoteStore) -> Result<Arc<dyn Source>>,
    ) -> Result<Arc<dyn Source>> {
        let store = self.connector.open(url)?;
        let is_whole_bucket = store.is_bucket() && store.prefix().is_empty();
        if !is_whole_bucket && !store.location().ends_with(".zarr") {
            let error = match open_file(&store) {
                Ok(source) => return Ok(source),
                Err(error) => error,
            };
            // For a folder, a server may give nothing, a page, an empty object or a refusal.
            let may_be_folder = match &error {
                Error::Io { cause, .. } => {
                    matches!(cause.kind(), ErrorKind::PermissionDenied | ErrorKind::NotFound)
                }
                _ => true,
            };
            if !may_be_folder || !holds_zarr(&store).unwrap_or(false) {
                return Err(error);
            }
        }
        Ok(Arc::new(ZarrSource::guarded(Arc::new(store), checks_manifest)?))
    }

    /// The URLs that `url` stands for in a bucket: those that match its wildcards, or the objects directly in
    /// its folder whose names are `is_wanted`. Any other URL stands for itself.
    pub fn expand(&self, url: &str, is_wanted: &dyn Fn(&str) -> bool) -> Result<Vec<String>> {
        let store = self.connector.open(url)?;
        if !store.is_bucket() {
            return Ok(vec![url.into()]);
        }
        let (path, shown) = (store.prefix(), store.location());
        let bucket = shown[..shown.len() - path.len()].trim_end_matches('/');
        let query = store.signature().map(|it| format!("?{it}")).unwrap_or_default();
        let url_of = |key: &String| format!("{bucket}/{key}{query}");
        if is_pattern(path) && !store.size("").is_ok_and(|it| it.is_some()) {
            let top = self.connector.open(&url_of(&String::new()))?;
            let list = |folder: &str| {
                let (mut entries, folders) = top.entries(folder)?;
                entries.extend(folders.iter().filter(|it| it.ends_with(".zarr")).cloned());
                Ok(Listing { entries, folders: folders.into_iter().collect() })
            };
            let keys = pattern::matches("", path, &list)?;
            if keys.is_empty() {
                return Err(Place::file(shown).error("matches nothing", "Check the pattern."));
            }

            return Ok(keys.iter().map(url_of).collect());
        }
        if shown.ends_with(".zarr") || is_wanted(path) || holds_zarr(&store)? {
            return Ok(vec![url.into()]);
        }
        let names = store.entries("")?.0.into_iter().filter(|name| !name.starts_with('.') && is_wanted(name));
        let urls: Vec<_> = names.map(|name| url_of(&join_path(path, &name))).collect();
        Ok(if urls.is_empty() { vec![url.into()] } else { urls })
    }
}
