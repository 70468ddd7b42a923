//! From what the user names (files, folders, globs, lists, archives) to one source.

mod archive;
mod copied;
mod copies;
mod find;
mod kind;
mod list;
mod order;
mod unpack;
mod zip_store;

use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use copies::Copies;
pub use find::argument_in;
use find::{expand_locally, split_member};
use kind::{Packing, has_data_name, has_extension, has_packed_name, is_leftover};
pub(crate) use order::natural_order;
use serde::{Deserialize, Serialize};
use unpack::{Copier, LocalFile, Unpacked, Unpacker};

use super::indexer::Permits;
use super::pattern::is_pattern;
use super::remote::{DataTest, Found, Remote};
use super::stamp::member_location;
use super::{Indexer, Preopened, Reach, Source, Stamp, ZarrSource};
use crate::engine::in_order;
use crate::error::Place;
use crate::machine::budget;
use crate::store::{LocalStore, RemoteOptions, RemoteStore, icechunk, is_url};
use crate::{Error, Result};

/// Looking at the start of one file takes less time than handing it to a thread.
const FILES_PER_BATCH: usize = 64;

/// Opens the input at a path or URL.
pub type Opener = Box<dyn Fn(&str) -> Result<Arc<dyn Source>> + Send + Sync>;

/// How sources are reached. It holds no secret.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct OpenOptions {
    pub reach: Reach,
    /// The folders and URLs that references may reach, besides their own folder.
    #[serde(default)]
    pub allowed_locations: Vec<String>,
    pub remote: RemoteOptions,
    /// Where downloaded and unpacked files go, if not in the temporary folder.
    pub scratch: Option<PathBuf>,
    /// The disk space for copies that are not in use, and for fetched ranges. By default it follows what is free.
    pub download_cache: Option<u64>,
    /// Read a Zarr store as it is, although another tool has changed it since its manifest was written.
    #[serde(default)]
    pub ignore_manifest: bool,
    /// The branch, tag or snapshot to read of an Icechunk repository.
    #[serde(default)]
    pub at: Option<String>,
    /// Once another thread sets it, downloads stop and no more sources are opened.
    #[serde(skip)]
    pub cancelled: Arc<AtomicBool>,
    #[serde(skip)]
    pub preopened: Preopened,
}

impl OpenOptions {
    /// The folder on this machine for copies, fetched ranges and indexes.
    pub(super) fn scratch_folder(&self) -> PathBuf {
        self.scratch.clone().filter(|it| !is_url(&it.to_string_lossy())).unwrap_or_else(std::env::temp_dir)
    }
}

/// Finds and opens sources, on this machine and at URLs.
#[derive(Clone)]
pub struct Inputs {
    unpacker: Arc<Unpacker>,
    remote: Arc<Remote>,
    /// Many remote files are opened at once, but few of those that take scratch space for a whole copy.
    downloads: Arc<Permits>,
    preopened: Preopened,
    options: Arc<OpenOptions>,
}

impl Inputs {
    /// Makes no request.
    pub fn new(options: &OpenOptions) -> Self {
        let OpenOptions { download_cache, cancelled, preopened, .. } = options.clone();
        let folder = options.scratch_folder();
        let remote = Arc::new(Remote::new(options, folder.clone()));
        let unpacker = Unpacker {
            indexer: Indexer::new(options),
            checks_manifest: !options.ignore_manifest,
            copier: Arc::new(Copier { copies: Copies::new(folder, download_cache), cancelled }),
            latest: Default::default(),
        };
        let downloads = Arc::new(Permits::new(budget::threads() as u64));
        Self {
            unpacker: Arc::new(unpacker),
            remote,
            downloads,
            preopened,
            options: Arc::new(options.clone()),
        }
    }

    /// Opens the one file or store at a path or a URL, which may go on with a member of an archive.
    pub fn open(&self, location: &str) -> Result<Arc<dyn Source>> {
        let source = self.open_any(location)?;
        match self.options.at.is_some() && !source.files().iter().any(Stamp::is_snapshot) {
            true => Err(icechunk::no_repository("--at", &source.location())),
            false => Ok(source),
        }
    }

    fn open_any(&self, location: &str) -> Result<Arc<dyn Source>> {
        if let Some(source) = self.preopened.get(location) {
            return Ok(source);
        }
        let (unpacker, (outer, member)) = (&self.unpacker, split_member(location));
        if unpacker.copier.cancelled.load(Ordering::Relaxed) {
            Err(Error::Cancelled)
        } else if let Some(file) = self.remote.known_file(location) {
            unpacker.indexer.open_remote(&file)
        } else if let Some(source) = super::references::open(location, &self.options)? {
            Ok(source)
        } else if is_url(outer) && member.is_none() {
            self.remote.open(outer, &self.options, |store| match self.remote_file(outer, store)? {
                Found::Ranged(file) => unpacker.indexer.open_remote(&file),
                Found::Whole(probe) => {
                    let _turn = self.downloads.take(1);
                    unpacker.open(unpacker.copier.download(outer, store, probe)?, None)
                }
            })
        } else if member.is_some() || packing(outer.as_ref()).is_some() {
            let _turn = is_url(outer).then(|| self.downloads.take(1));
            unpacker.open(self.fetch(outer)?, member)
        } else {
            self.open_path(outer.as_ref())
        }
    }

    /// Opens the store or the plain file at a path.
    pub(super) fn open_path(&self, path: &Path) -> Result<Arc<dyn Source>> {
        if !path.is_dir() {
            return self.unpacker.indexer.open(path);
        }
        let store = self.options.version_of(Arc::new(LocalStore::new(path)))?;
        Ok(Arc::new(ZarrSource::guarded(store, self.unpacker.checks_manifest)?))
    }

    /// The file at `url`, which is `store`'s own.
    fn remote_file(&self, url: &str, store: &RemoteStore) -> Result<Found> {
        match has_packed_name(url_path(url)) {
            true => Ok(Found::Whole(None)),
            false => self.remote.file(url, store, |start| Packing::of_start(start).is_some()),
        }
    }

    fn fetch(&self, location: &str) -> Result<LocalFile> {
        match is_url(location) {
            true => self.unpacker.copier.download(location, &self.remote.store(location)?, None),
            false if Path::new(location).is_file() || !Path::new(location).exists() => {
                LocalFile::at(location)
            }
            false => {
                Err(Place::file(location).error("is no zip archive, so it has no members", "Check the path."))
            }
        }
    }

    /// [`Self::open`], for a series to call.
    pub fn opener(&self) -> Opener {
        let inputs = self.clone();
        Box::new(move |location| inputs.open(location))
    }

    /// See [`Indexer::write_indexes`].
    pub fn write_indexes(&self, out: &mut dyn std::io::Write) -> std::io::Result<()> {
        self.unpacker.indexer.write_indexes(out)
    }

    /// See [`Indexer::read_indexes`].
    pub fn read_indexes(&self, input: &mut dyn std::io::BufRead) -> Result<()> {
        self.unpacker.indexer.read_indexes(input)
    }

    /// The path or URL of every file and store that `arguments` name.
    pub fn expand(&self, arguments: &[String]) -> Result<Vec<String>> {
        let mut named = Vec::new();
        for argument in arguments {
            if self.preopened.get(argument).is_some() {
                named.push((argument.clone(), None));
                continue;
            }
            for name in expand_locally(argument)? {
                let (outer, member) = split_member(&name);
                let mut found =
                    if is_url(outer) { self.remote.expand(outer, &DATA_TEST)? } else { vec![outer.into()] };
                found.sort_by(|a, b| natural_order(a, b));
                named.extend(found.into_iter().map(|location| (location, member.map(str::to_owned))));
            }
        }
        let (mut locations, batches) = (Vec::new(), named.chunks(FILES_PER_BATCH).collect::<Vec<_>>());
        in_order(
            &batches,
            budget::threads(),
            |batch| Ok(batch.iter().map(|(location, _)| self.is_archive(location)).collect::<Vec<_>>()),
            |batch, are_archives| {
                for ((location, member), is_archive) in batch.iter().zip(are_archives) {
                    // An archive stands for its members. Anything else stands for itself.
                    match member.as_deref().map_or(is_archive, is_pattern) {
                        true => locations.extend(self.archive_members(location, member.as_deref())?),
                        false => {
                            locations.push(member_location(location, member.as_deref().unwrap_or_default()))
                        }
                    }
                }
                Ok(())
            },
        )?;
        match &locations[..] {
            [only] if is_url(only) && split_member(only).1.is_none() && has_data_name(url_path(only)) => {
                self.members_of_download(only)
            }
            _ => Ok(locations),
        }
    }

    /// The members of a remote file if it turns out to be an archive. Opening it would make the same requests.
    fn members_of_download(&self, url: &str) -> Result<Vec<String>> {
        let is_archive = || {
            let store = self.remote.store(url)?;
            let Found::Whole(probe) = self.remote_file(url, &store)? else { return Ok(false) };
            Ok(packing(&self.unpacker.copier.download(url, &store, probe)?.path) == Some(Packing::Zip))
        };
        match is_archive() {
            Ok(true) => self.archive_members(url, None),
            // It may be the folder of a store, which opening it finds out.
            Err(Error::Io { cause, .. })
                if matches!(cause.kind(), ErrorKind::NotFound | ErrorKind::PermissionDenied) =>
            {
                Ok(vec![url.into()])
            }
            other => other.map(|_| vec![url.into()]),
        }
    }

    fn is_archive(&self, location: &str) -> bool {
        match is_url(location) {
            _ if self.preopened.get(location).is_some() => false,
            // Only a download would tell whether a remote file of another name is an archive.
            true => has_extension(url_path(location), &["zip"]),
            false => packing(location.as_ref()) == Some(Packing::Zip),
        }
    }

    /// The `wanted` members of the archive at `location`, or else all its inputs.
    fn archive_members(&self, location: &str, wanted: Option<&str>) -> Result<Vec<String>> {
        let named = |member: &str| member_location(location, member);
        let archive = match self.unpacker.decompress(self.fetch(location)?)? {
            Unpacked::Zip(archive) if wanted.is_none_or(|it| archive.find(it).is_none()) => archive,
            _ => return Ok(vec![named(wanted.unwrap_or_default())]),
        };
        let invalid = |error: glob::PatternError| {
            Error::Usage(format!("{} is no valid pattern: {}", wanted.unwrap_or_default(), error.msg))
        };
        let pattern = wanted.map(glob::Pattern::new).transpose().map_err(invalid)?;
        let names = archive.require_inputs()?.iter().map(|it| it.name());
        let found: Vec<_> =
            names.filter(|name| pattern.as_ref().is_none_or(|it| it.matches(name))).map(named).collect();
        if found.is_empty() {
            let problem = format_args!("has no data file that matches {}", wanted.unwrap_or_default());
            return Err(archive.file.place().error(problem, "List its members with `unzip -l`."));
        }
        Ok(found)
    }
}

const DATA_TEST: DataTest = DataTest {
    by_name: |name| match name.as_ref() {
        name if is_leftover(name) => Some(false),
        name => (has_data_name(name) || has_extension(name, &["zip"])).then_some(true),
    },
    by_first_bytes: kind::is_start_of_data,
};

fn url_path(url: &str) -> &Path {
    Path::new(url.split('?').next().unwrap_or_default())
}

/// How a local file is packed. Opening a pipe would wait for its writer.
fn packing(path: &Path) -> Option<Packing> {
    Packing::of(&std::fs::File::open(Some(path).filter(|it| it.is_file())?).ok()?)
}
