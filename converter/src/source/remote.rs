//! Sources at URLs. A Zarr store is read where it is. A NetCDF or HDF5 file is copied to scratch space, since
//! its library needs a file, and then reads as fast as any local one.

mod copy;
mod downloads;

use std::io::ErrorKind;
use std::path::PathBuf;
use std::sync::Arc;

use downloads::Downloads;
use glob::{MatchOptions, Pattern};

use super::{Source, ZarrSource};
use crate::dataset::join_path;
use crate::destination::MARK;
use crate::error::Place;
use crate::store::{Connector, Part, RemoteOptions, RemoteStore, Store, is_url};
use crate::{Error, Result};

const WILDCARDS: [char; 3] = ['*', '?', '['];

/// Opens sources at URLs.
pub struct Remote {
    connector: Connector,
    downloads: Downloads,
}

/// Whether a Zarr store, finished or not, is there. A GET, since only its answer tells of a missing bucket.
fn holds_zarr(store: &RemoteStore) -> Result<bool> {
    let requests = ["zarr.json", ".zgroup", ".zarray", MARK].map(|key| (key.to_owned(), Part::Whole));
    Ok(store.get_many(&requests)?.iter().any(Option::is_some))
}

impl Remote {
    /// Copies of files go inside `scratch`, or else the temporary folder. Those that are not in use are kept
    /// within `room` bytes, or else half of the free space.
    pub fn new(options: RemoteOptions, scratch: Option<PathBuf>, room: Option<u64>) -> Self {
        let scratch = scratch.filter(|it| !is_url(&it.to_string_lossy()));
        let downloads = Downloads::new(scratch.unwrap_or_else(std::env::temp_dir), room);
        Self { connector: Connector::new(options), downloads }
    }

    /// Opens the file or the Zarr store at `url`.
    pub fn open(&self, url: &str) -> Result<Arc<dyn Source>> {
        let store = self.connector.open(url)?;
        let is_whole_bucket = store.is_bucket() && store.prefix().is_empty();
        if !is_whole_bucket && !store.location().ends_with(".zarr") {
            let missing = || Place::file(store.location()).error("does not exist", "Check the URL.");
            let error =
                match self.downloads.get(url, &store).and_then(|it| copy::open(it.ok_or_else(missing)?)) {
                    Ok(source) => return Ok(source),
                    Err(error) => error,
                };
            // For a folder, a server may give nothing, a page, an empty object or a refusal.
            let may_be_folder = match &error {
                Error::Io { cause, .. } => cause.kind() == ErrorKind::PermissionDenied,
                _ => true,
            };
            if !may_be_folder || !holds_zarr(&store).unwrap_or(false) {
                return Err(error);
            }
        }
        Ok(Arc::new(ZarrSource::open(Arc::new(store))?))
    }

    /// The URLs that `url` stands for in a bucket: those that match its wildcards, or the objects directly in
    /// its folder whose names are `is_wanted`. Any other URL stands for itself.
    pub fn expand(&self, url: &str, is_wanted: &dyn Fn(&str) -> bool) -> Result<Vec<String>> {
        let store = self.connector.open(url)?;
        let (path, shown) = (store.prefix(), store.location());
        let bucket = shown[..shown.len() - path.len()].trim_end_matches('/');
        // It is the shared access signature, if anything.
        let query = url.trim()[shown.len().min(url.trim().len())..].trim_start_matches('/');
        let url_of = |key: &String| format!("{bucket}/{key}{query}");
        if !store.is_bucket() {
            return Ok(vec![url.into()]);
        }
        if path.contains(WILDCARDS) && !store.size("").is_ok_and(|it| it.is_some()) {
            let parts: Vec<_> = path.split('/').collect();
            let mut keys = Vec::new();
            find(&self.connector.open(&url_of(&String::new()))?, "", &parts, &mut keys)?;
            if keys.is_empty() {
                return Err(Place::file(shown).error("matches nothing", "Check the pattern."));
            }
            keys.sort();
            keys.dedup();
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

/// Adds what matches `parts` below `folder`. Only folders that can hold a match are listed.
fn find(bucket: &RemoteStore, folder: &str, parts: &[&str], keys: &mut Vec<String>) -> Result<()> {
    let Some((part, rest)) = parts.split_first() else { return Ok(()) };
    if !part.contains(WILDCARDS) && !rest.is_empty() {
        return find(bucket, &join_path(folder, part), rest, keys);
    }
    let pattern = Pattern::new(part).map_err(|error| Error::Usage(format!("{part}: {}.", error.msg)))?;
    let options = MatchOptions { require_literal_leading_dot: true, ..MatchOptions::new() };
    let (objects, folders) = bucket.entries(folder)?;
    let matching = |name: &String| pattern.matches_with(name, options).then(|| join_path(folder, name));
    if rest.is_empty() {
        keys.extend(
            objects.iter().chain(folders.iter().filter(|it| it.ends_with(".zarr"))).filter_map(matching),
        );
    }
    let is_deep = *part == "**";
    if is_deep {
        find(bucket, folder, rest, keys)?;
    }
    let mut inner = folders.iter().filter_map(matching);
    inner.try_for_each(|inner| find(bucket, &inner, if is_deep { parts } else { rest }, keys))
}
