//! Gets from a download, a compressed file or a zip archive to the file or the store inside it.

use std::fs::File;
use std::io::{self, BufReader, ErrorKind, Read};
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};

use super::archive::{Archive, ArchiveMember};
use super::copied::CopiedSource;
use super::copies::{Copies, ScratchCopy};
use super::kind::{Packing, may_be_data};
use super::zip_store::ZipStore;
use crate::error::Place;
use crate::source::remote::missing;
use crate::source::stamp::{MEMBER_SEPARATOR, member_location};
use crate::source::{Indexer, Source, Stamp, ZarrSource};
use crate::store::{Probe, RemoteStore, Store};
use crate::{Error, Result, lock};

/// Room for a `.nc.gz` in a zip that a server has compressed again. An archive can hold itself.
const DEEPEST_PACKING: usize = 4;
/// An HDF5 file shows its signature within this much, unless its user block is larger than any in use.
const SNIFFED_BYTES: u64 = 17 << 20;

/// A file on this machine: the user's own, or a copy in scratch space.
#[derive(Clone)]
pub struct LocalFile {
    pub path: PathBuf,
    /// What messages call it.
    pub name: String,
    /// That of the file or the URL that the user named, with the names of any members.
    pub stamp: Stamp,
    /// Tells its content from any other. It holds the query of a URL, so it is never shown or saved.
    pub key: String,
    pub copy: Option<Arc<ScratchCopy>>,
    /// How often it has been unpacked.
    depth: usize,
}

impl LocalFile {
    pub fn at(location: &str) -> Result<Self> {
        let stamp = Stamp::of_file(location.as_ref())?;
        let key = format!("{stamp:?}");
        Ok(Self { path: location.into(), name: location.into(), stamp, key, copy: None, depth: 0 })
    }

    pub fn place(&self) -> Place {
        Place::file(&self.name)
    }

    pub fn open(&self) -> Result<File> {
        File::open(&self.path).map_err(Error::io("open", &self.name))
    }

    /// The error for a failed read of what is packed in it. A change comes first, as it looks like damage.
    pub fn unreadable(&self, name: &str, cause: io::Error) -> Error {
        let place = Place::file(name);
        self.stamp.require_unchanged().err().unwrap_or_else(|| match cause.kind() {
            ErrorKind::UnexpectedEof => place.unreadable(cause),
            _ if cause.raw_os_error().is_some() => place.unreadable(cause),
            _ => place.damaged(format_args!("cannot be unpacked: {cause}")),
        })
    }
}

/// Downloads and unpacks inputs, and opens them.
pub struct Unpacker {
    pub indexer: Indexer,
    pub checks_manifest: bool,
    pub copier: Arc<Copier>,
    /// The members of one archive are opened in a row, and reading its directory for each would take long.
    pub latest: Mutex<Option<Arc<Archive>>>,
}

/// Makes copies in scratch space.
pub struct Copier {
    pub copies: Copies,
    pub cancelled: Arc<AtomicBool>,
}

impl Copier {
    /// A copy of the object at `url`, which is `store`'s own. It goes on from the `probe`, if there was one.
    pub fn download(&self, url: &str, store: &RemoteStore, probe: Option<Probe>) -> Result<LocalFile> {
        let name = store.location();
        let copy = self.copies.get(url, &name, |file, room| {
            let (bytes, version) = store
                .download(file, probe, &self.cancelled, |it| room.reserve(it))?
                .ok_or_else(|| missing(store))?;
            // The location has no query, so otherwise nothing would tell `get?f=a.nc` from `get?f=b.nc`.
            let hash = || Ok(blake3::Hasher::new().update_reader(file)?.finalize().to_string());
            let version = version.map_or_else(hash, Ok).map_err(Error::io("download", &name))?;
            Ok(Stamp::of_object(Arc::new(store.clone()), bytes, version))
        })?;
        let (path, stamp, key) = (copy.path.clone(), copy.stamp.clone(), format!("{url} {:?}", copy.stamp));
        Ok(LocalFile { path, name, stamp, key, copy: Some(copy), depth: 0 })
    }

    /// What is packed in `outer`, or in its `member` unless that is empty. With `is_sniffed`, unpacking ends early where the start
    /// shows that nothing could open it, so that the wrong archive is refused quickly.
    pub fn unpack(
        &self,
        outer: &LocalFile,
        member: &str,
        is_sniffed: bool,
        content: &mut dyn Read,
    ) -> Result<LocalFile> {
        let (name, stamp) = (member_location(&outer.name, member), outer.stamp.of_member(member));
        let key = format!("{}\0{member}", outer.key);
        let copy = self.copies.get(&key, &name, |mut file, room| {
            let (mut buffer, mut length, mut is_sniffed) = (vec![0; 256 << 10], 0, is_sniffed);
            while let count @ 1.. = content.read(&mut buffer).map_err(|it| outer.unreadable(&name, it))? {
                if self.cancelled.load(Ordering::Relaxed) {
                    return Err(Error::Cancelled);
                }
                length += count as u64;
                room.grow_to(length)?;
                io::Write::write_all(&mut file, &buffer[..count]).map_err(Error::io("unpack", &name))?;
                if length >= SNIFFED_BYTES && std::mem::take(&mut is_sniffed) && !may_be_data(file) {
                    break;
                }
            }
            // A download is a copy already, and asking its server would cost a request for each member.
            outer.copy.is_none().then(|| outer.stamp.require_unchanged()).transpose()?;
            Ok(stamp.clone())
        })?;
        Ok(LocalFile { path: copy.path.clone(), name, stamp, key, copy: Some(copy), depth: outer.depth + 1 })
    }
}

/// What a file is, once any compression is undone.
pub enum Unpacked {
    File(LocalFile),
    Zip(Arc<Archive>),
}

impl Unpacker {
    pub fn decompress(&self, mut file: LocalFile) -> Result<Unpacked> {
        while file.depth < DEEPEST_PACKING {
            let handle = file.open()?;
            file = match Packing::of(&handle) {
                None => break,
                Some(Packing::Zip) => return self.archive(file, handle).map(Unpacked::Zip),
                Some(packing) => {
                    self.copier.unpack(&file, "", true, &mut packing.decoder(BufReader::new(handle)))?
                }
            };
        }
        Ok(Unpacked::File(file))
    }

    fn archive(&self, file: LocalFile, handle: File) -> Result<Arc<Archive>> {
        let mut latest = lock(&self.latest);
        let known = latest.take().filter(|it| it.file.key == file.key && it.file.name == file.name);
        let archive = known.map_or_else(|| Archive::open(file, handle).map(Arc::new), Ok)?;
        Ok(latest.insert(archive).clone())
    }

    /// Opens what `file` holds. An archive needs the name of a `member`, unless it has only one.
    pub fn open(&self, file: LocalFile, member: Option<&str>) -> Result<Arc<dyn Source>> {
        let archive = match (self.decompress(file)?, member) {
            (Unpacked::Zip(archive), _) => archive,
            (Unpacked::File(file), None) => return self.open_plain(file),
            (Unpacked::File(file), Some(member)) => {
                return Err(file.place().error(
                    format_args!("is no zip archive, so it has no member {member}"),
                    "Check the path.",
                ));
            }
        };
        // The rest names a member of an archive inside this one.
        let (member, rest) = match member.map(|it| (it, it.split_once(MEMBER_SEPARATOR))) {
            Some((whole, Some((name, rest)))) if archive.find(whole).is_none() => (Some(name), Some(rest)),
            _ => (member, None),
        };
        match archive.member(member)? {
            ArchiveMember::File(name) => {
                let inner = archive
                    .with_entry(&name, |entry| self.copier.unpack(&archive.file, &name, true, entry))?;
                self.open(inner, rest)
            }
            ArchiveMember::Store(folder) => {
                let LocalFile { stamp, copy, .. } = archive.file.clone();
                let stamp = stamp.of_member(&folder);
                let store = Arc::new(ZipStore::new(archive, folder, self.copier.clone()));
                let inner = Arc::new(ZarrSource::guarded(store, self.checks_manifest)?);
                Ok(Arc::new(CopiedSource { inner, stamp, copy }))
            }
        }
    }

    fn open_plain(&self, file: LocalFile) -> Result<Arc<dyn Source>> {
        let LocalFile { path, name, stamp, key, copy, .. } = file;
        if copy.is_none() {
            return self.indexer.open(&path);
        }
        // Its index is kept under this stamp, so two URLs that differ only in their queries must not share it.
        let version = blake3::hash(key.as_bytes()).to_string();
        let inner = self.indexer.open_copy(&path, &Stamp::new(name.clone(), stamp.bytes, version))?;
        // Whatever a link finds on this machine is not what the file's author meant.
        if inner.files().len() > 1 {
            let remedy = "Download or unpack them all, and convert the local copy.";
            return Err(Place::file(name).error("has links to other files", remedy));
        }
        Ok(Arc::new(CopiedSource { inner, stamp, copy }))
    }
}
