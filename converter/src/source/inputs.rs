//! From what the user names (files, folders, globs, lists) to one source.

mod find;
mod list;
mod order;

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

pub use find::argument_in;
use find::{DATA_EXTENSIONS, expand_locally, has_extension};
pub(crate) use order::natural_order;
use serde::{Deserialize, Serialize};

use super::remote::Remote;
use super::{Indexer, Preopened, Reach, Source, ZarrSource};
use crate::store::{LocalStore, RemoteOptions, is_url};
use crate::{Error, Result};

/// Opens the input at a path or URL.
pub type Opener = Box<dyn Fn(&str) -> Result<Arc<dyn Source>> + Send + Sync>;

/// How sources are reached. It holds no secret.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct OpenOptions {
    pub reach: Reach,
    pub remote: RemoteOptions,
    /// Where copies of remote files go, if not in the temporary folder.
    pub scratch: Option<PathBuf>,
    /// The disk space for copies that are not in use, if not half of what is free.
    pub download_cache: Option<u64>,
    /// Read a Zarr store as it is, although another tool has changed it since its manifest was written.
    #[serde(default)]
    pub ignore_manifest: bool,
    /// Once another thread sets it, downloads stop and no more sources are opened.
    #[serde(skip)]
    pub cancelled: Arc<AtomicBool>,
    #[serde(skip)]
    pub preopened: Preopened,
}

/// Finds and opens sources, on this machine and at URLs.
#[derive(Clone)]
pub struct Inputs {
    indexer: Indexer,
    checks_manifest: bool,
    remote: Arc<Remote>,
    cancelled: Arc<AtomicBool>,
    preopened: Preopened,
}

impl Inputs {
    /// Makes no request.
    pub fn new(options: &OpenOptions) -> Self {
        let OpenOptions { remote, scratch, download_cache, cancelled, preopened, .. } = options.clone();
        Self {
            indexer: Indexer::new(options),
            checks_manifest: !options.ignore_manifest,
            remote: Arc::new(Remote::new(remote, scratch, download_cache)),
            cancelled,
            preopened,
        }
    }

    /// Opens the one file or store at a path or a URL.
    pub fn open(&self, location: &str) -> Result<Arc<dyn Source>> {
        if let Some(source) = self.preopened.get(location) {
            return Ok(source);
        }
        match is_url(location) {
            _ if self.cancelled.load(Ordering::Relaxed) => Err(Error::Cancelled),
            true => self.remote.open(location, self.checks_manifest, &self.cancelled),
            false if Path::new(location).is_dir() => {
                Ok(Arc::new(ZarrSource::guarded(Arc::new(LocalStore::new(location)), self.checks_manifest)?))
            }
            false => self.indexer.open(location.as_ref()),
        }
    }

    /// [`Self::open`], for a series to call.
    pub fn opener(&self) -> Opener {
        let inputs = self.clone();
        Box::new(move |location| inputs.open(location))
    }

    /// See [`Indexer::write_indexes`].
    pub fn write_indexes(&self, out: &mut dyn std::io::Write) -> std::io::Result<()> {
        self.indexer.write_indexes(out)
    }

    /// See [`Indexer::read_indexes`].
    pub fn read_indexes(&self, input: &mut dyn std::io::BufRead) -> Result<()> {
        self.indexer.read_indexes(input)
    }

    /// The path or URL of every file and store that `arguments` name.
    pub fn expand(&self, arguments: &[String]) -> Result<Vec<String>> {
        let mut locations = Vec::new();
        for argument in arguments {
            if self.preopened.get(argument).is_some() {
                locations.push(argument.clone());
                continue;
            }
            for name in expand_locally(argument)? {
                if !is_url(&name) {
                    locations.push(name);
                    continue;
                }
                let mut urls =
                    self.remote.expand(&name, &|it| has_extension(it.as_ref(), &DATA_EXTENSIONS))?;
                urls.sort_by(|a, b| natural_order(a, b));
                locations.extend(urls);
            }
        }
        Ok(locations)
    }
}
