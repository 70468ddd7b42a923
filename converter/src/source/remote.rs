//! Sources at URLs. Zarr stores, NetCDF files and HDF5 files are all read where they are, by ranges.

mod file;
mod folder;
mod guess;
mod spool;

use std::collections::{BTreeSet, HashMap};
use std::io::{self, ErrorKind};
use std::path::PathBuf;
use std::sync::{Arc, Mutex};

pub use file::{NEIGHBOUR_BYTES, RemoteFile};
pub use guess::{Trail, children_of_node};
use spool::Spool;

use super::pattern::{self, Listing, is_pattern};
use super::{OpenOptions, Source, ZarrSource};
use crate::error::Place;
use crate::model::join_path;
use crate::store::{Connector, MARK, Probe, ROOT_KEYS, RemoteStore, Store, icechunk};
use crate::{Error, Result, lock};

/// The first request for a file, which holds the header and the coordinates of most.
const FIRST_BYTES: u64 = 64 << 10;
/// Enough of a file to tell its kind, unless it has an unusually large user block.
const SNIFFED_BYTES: u64 = 8 << 10;
/// bzip2 gives nothing before it has a whole block.
const BZIP2_BLOCK_BYTES: u64 = 1 << 20;

/// Opens sources at URLs.
pub struct Remote {
    connector: Connector,
    spool: Arc<Spool>,
    /// The version of each file that was seen first, so that opening it again takes no request. None for one that
    /// must be downloaded whole.
    files: Mutex<HashMap<String, Option<Arc<RemoteFile>>>>,
}

/// How a remote file is to be read.
pub enum Found {
    Ranged(Arc<RemoteFile>),
    /// From a copy. With the answer to a first request, if one was just made.
    Whole(Option<Probe>),
}

/// Tells data files from others in a folder.
pub struct DataTest {
    /// None if the name leaves it open.
    pub by_name: fn(&str) -> Option<bool>,
    pub by_first_bytes: fn(&[u8]) -> bool,
}

/// Whether a Zarr store, finished or not, or an Icechunk repository is there.
fn holds_zarr(store: &RemoteStore) -> Result<bool> {
    Ok(store.holds_any(&[&ROOT_KEYS[..], &[MARK]].concat())? || icechunk::is_repository(store)?)
}

fn is_refusal(error: &Error) -> bool {
    matches!(error, Error::Io { cause, .. } if cause.kind() == ErrorKind::PermissionDenied)
}

/// The error for a file that is absent. It is no error of the source, for which a conversion would give up its finished work.
pub fn missing(store: &RemoteStore) -> Error {
    Error::io("read", store.location())(io::Error::new(ErrorKind::NotFound, "it does not exist"))
}

impl Remote {
    /// Fetched ranges wait in the folder `scratch`.
    pub fn new(options: &OpenOptions, scratch: PathBuf) -> Self {
        let spool = Arc::new(Spool::new(scratch, options.download_cache, options.cancelled.clone()));
        Self { connector: Connector::new(options.remote.clone()), spool, files: Mutex::default() }
    }

    /// The objects at and below `url`. Makes no request.
    pub fn store(&self, url: &str) -> Result<RemoteStore> {
        self.connector.open(url)
    }

    /// The file at `url`, if [`Self::file`] has found that it can be read by ranges.
    pub fn known_file(&self, url: &str) -> Option<Arc<RemoteFile>> {
        lock(&self.files).get(url).cloned().flatten()
    }

    /// The file at `url`, which is `store`'s own. It must be downloaded whole if it `is_packed` by its first bytes, the
    /// server has no ranges, or nothing would show that two ranges are of one version.
    pub fn file(&self, url: &str, store: &RemoteStore, is_packed: fn(&[u8]) -> bool) -> Result<Found> {
        if let Some(known) = lock(&self.files).get(url) {
            return Ok(known.clone().map_or(Found::Whole(None), Found::Ranged));
        }
        let probe = store.probe(FIRST_BYTES)?.ok_or_else(|| missing(store))?;
        let mut file = None;
        if let Probe::Ranges(pinned, bytes) = &probe
            && let Some(version) = pinned.version.clone()
            && !is_packed(bytes)
        {
            let object = self.spool.add(Arc::new(store.clone()), pinned.clone(), bytes)?;
            file = Some(Arc::new(RemoteFile::new(url, version, self.spool.clone(), object)));
        }
        let known = lock(&self.files).entry(url.into()).or_insert(file).clone();
        Ok(known.map_or(Found::Whole(Some(probe)), Found::Ranged))
    }

    /// Opens the Zarr store at `url`, or has `open_file` open the object there.
    pub fn open(
        &self,
        url: &str,
        options: &OpenOptions,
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
        Ok(Arc::new(ZarrSource::guarded(options.version_of(Arc::new(store))?, !options.ignore_manifest)?))
    }

    /// The URLs that `url` stands for in a bucket: those that match its wildcards, and for a folder the data files at
    /// any depth. Any other URL stands for itself.
    pub fn expand(&self, url: &str, test: &DataTest) -> Result<Vec<String>> {
        let store = self.connector.open(url)?;
        if !store.is_bucket() {
            return Ok(vec![url.into()]);
        }
        let (path, shown) = (store.prefix(), store.location());
        let bucket = shown[..shown.len() - path.len()].trim_end_matches('/');
        let query = store.signature().map(|it| format!("?{it}")).unwrap_or_default();
        let url_of = |key: &str| format!("{bucket}/{key}{query}");
        let top = self.connector.open(&url_of(""))?;
        let is_data = |key: &str| match (test.by_name)(key) {
            Some(is_data) => Ok(is_data),
            None => self.starts_as_data(&url_of(key), test),
        };
        let keys = if is_pattern(path) && !store.size("").is_ok_and(|it| it.is_some()) {
            let (mut keys, folders) = matches(&top, path, test)?;
            let found = folder::walk(&top, folders, &is_data)?;
            keys.extend(found.files.into_iter().chain(found.stores));
            if keys.is_empty() {
                return Err(Place::file(shown).error("matches nothing", "Check the pattern."));
            }
            keys
        } else if shown.ends_with(".zarr") || (test.by_name)(path) == Some(true) {
            return Ok(vec![url.into()]);
        } else {
            let walk = || folder::walk(&top, vec![path.into()], &is_data).map(Some);
            match holds_zarr(&store).and_then(|is_store| if is_store { Ok(None) } else { walk() }) {
                Ok(Some(found)) if !found.files.is_empty() => found.files.into_iter().collect(),
                Ok(Some(_)) if store.entries("")? != Default::default() => {
                    let remedy = "Check the path. To join the stores in a folder, name them, or give a pattern such as '*.zarr'.";
                    return Err(Place::file(shown)
                        .error("is not a Zarr store, and holds no NetCDF or HDF5 file", remedy));
                }
                // A file of any name can be read without the right to list.
                Err(error) if !is_refusal(&error) || !matches!(store.size(""), Ok(Some(1..))) => {
                    return Err(error);
                }
                _ => return Ok(vec![url.into()]),
            }
        };
        Ok(keys.iter().map(|key| url_of(key)).collect())
    }

    fn starts_as_data(&self, url: &str, test: &DataTest) -> Result<bool> {
        let store = self.connector.open(url)?;
        let start = |length| {
            store
                .probe(length)
                .map(|it| if let Some(Probe::Ranges(_, bytes)) = it { bytes } else { Vec::new() })
        };
        let bytes = start(SNIFFED_BYTES)?;
        Ok((test.by_first_bytes)(&if bytes.starts_with(b"BZh") { start(BZIP2_BLOCK_BYTES)? } else { bytes }))
    }
}

/// The keys of the objects and stores that match `pattern`, and those of the other folders that do.
fn matches(bucket: &RemoteStore, pattern: &str, test: &DataTest) -> Result<(BTreeSet<String>, Vec<String>)> {
    // A folder stands for all below it anyway.
    let pattern = match pattern.strip_suffix("**").filter(|it| it.is_empty() || it.ends_with('/')) {
        Some(folders) if !is_pattern(folders) => {
            return Ok((BTreeSet::new(), vec![folders.trim_end_matches('/').into()]));
        }
        folders => folders.unwrap_or(pattern),
    };
    // A key can be that of a folder and of an object at once. Unless named as data, the object only marks the folder.
    let has_object_by_folder = Mutex::new(HashMap::new());
    let list = |folder: &str| {
        let (mut entries, folders) = bucket.entries(folder)?;
        let data: BTreeSet<_> = entries.iter().filter(|it| (test.by_name)(it) == Some(true)).collect();
        let others = folders.iter().filter(|it| !it.ends_with(".zarr"));
        lock(&has_object_by_folder).extend(others.map(|name| (join_path(folder, name), data.contains(name))));
        entries.extend(folders.iter().cloned());
        Ok(Listing { entries, folders: folders.into_iter().collect() })
    };
    let (mut keys, mut folders) = (pattern::matches("", pattern, &list)?, Vec::new());
    keys.retain(|key| match lock(&has_object_by_folder).get(key) {
        Some(&has_object) => {
            folders.push(key.clone());
            has_object
        }
        // Such a pattern stands for a folder's files, without unfinished downloads.
        None => !pattern.ends_with('*') || (test.by_name)(key) != Some(false),
    });
    Ok((keys, folders))
}
