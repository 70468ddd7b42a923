//! What tells whether an input has changed.
//!
//! A stamp can check itself again, so a source that wraps others has only to hand on their stamps.

use std::fmt;
use std::fs::Metadata;
use std::ops::ControlFlow;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::UNIX_EPOCH;

use serde::{Deserialize, Serialize};

use crate::engine::ThreadPool;
use crate::error::Place;
use crate::machine::budget;
use crate::store::{ByteRange, Fingerprint, Listed, LocalStore, OWN_FOLDER, ROOT_KEYS, Store, is_url};
use crate::zarr::metadata::if_listable;
use crate::zarr::unfinished::RECORD;
use crate::{Error, Result};

/// Stands between an archive and the name of a member, as in `a.zip!/b.nc`.
pub(super) const MEMBER_SEPARATOR: &str = "!/";
/// Listing more of a bucket would take longer than many a conversion of a part of the store.
pub(super) const MOST_LISTED_IN_A_BUCKET: u64 = 100_000;
/// How the version of a repository's snapshot starts.
const SNAPSHOT: &str = "icechunk.";
const PARALLEL_REQUESTS: usize = 64;
/// Looking at this many local files is worth a thread.
const STAMPS_PER_THREAD: usize = 256;

/// One input as it was when it was opened.
#[derive(Clone, Serialize, Deserialize)]
pub struct Stamp {
    /// An absolute path, or a URL.
    pub location: String,
    /// The size of the file, of the archive that holds it, or of all objects.
    pub bytes: u64,
    /// Changes with the content: a modification time or an entity tag.
    pub version: String,
    #[serde(skip)]
    origin: Origin,
    #[serde(skip)]
    is_copied: bool,
}

/// Where to look again.
#[derive(Clone, Default)]
enum Origin {
    /// At the location, if that is on this machine. A stamp that was saved and loaded knows no more.
    #[default]
    Location,
    Nowhere,
    /// A remote file, which is the object at the store's own URL.
    Object(Arc<dyn Store>),
    /// A Zarr store, and the fingerprint of its objects' tags.
    Store(Arc<(Arc<dyn Store>, Fingerprint)>),
}

impl PartialEq for Stamp {
    fn eq(&self, other: &Self) -> bool {
        (&self.location, self.bytes, &self.version) == (&other.location, other.bytes, &other.version)
    }
}

impl Eq for Stamp {}

impl fmt::Debug for Stamp {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} ({} bytes, version {})", self.location, self.bytes, self.version)
    }
}

/// The location of a `member` of an archive. An empty name stands for all of it.
pub(super) fn member_location(archive: &str, member: &str) -> String {
    if member.is_empty() { archive.into() } else { format!("{archive}{MEMBER_SEPARATOR}{member}") }
}

fn modified(file: &Metadata) -> String {
    format!("{}.{:09}", file.mtime(), file.mtime_nsec())
}

/// The version of an object as plans and unfinished conversions record it. A local tag would not do there, since it
/// holds the inode, which may differ between machines and mounts. Only Azure's listings leave a tag unquoted.
fn saved_version(object: &Listed<'_>, is_remote: bool) -> String {
    let time = object.modified.and_then(|it| it.duration_since(UNIX_EPOCH).ok());
    match (object.tag, time) {
        (Some(tag), _) if is_remote && !tag.starts_with("0x") => format!("\"{tag}\""),
        (Some(tag), _) if is_remote => tag.into(),
        (_, Some(time)) => format!("{}.{}", time.as_secs(), time.subsec_nanos()),
        (tag, None) => tag.unwrap_or_default().into(),
    }
}

impl Stamp {
    /// The stamp of an input that is neither a file nor a store, and that nothing checks again.
    pub fn new(location: String, bytes: u64, version: String) -> Self {
        Self { location, bytes, version, origin: Origin::Nowhere, is_copied: false }
    }

    /// The stamp of a local file.
    pub fn of_file(path: &Path) -> Result<Self> {
        let found = path.canonicalize().and_then(|path| Ok((path.metadata()?, path)));
        let (file, path) = found.map_err(Error::io("open", path.display()))?;
        let location = path.display().to_string();
        Ok(Self {
            location,
            bytes: file.len(),
            version: modified(&file),
            origin: Origin::Location,
            is_copied: false,
        })
    }

    /// The stamp of the file at the `store`'s own URL.
    pub(super) fn of_object(store: Arc<dyn Store>, bytes: u64, version: String) -> Self {
        Self { location: store.location(), bytes, version, origin: Origin::Object(store), is_copied: false }
    }

    /// The stamp of a Zarr store, and whether it could be listed. `visit` sees each object that counts.
    pub(super) fn of_store(
        store: Arc<dyn Store>,
        visit: &mut dyn FnMut(&Listed<'_>),
    ) -> Result<(Self, bool)> {
        let location = store.location();
        let location = std::fs::canonicalize(&location).map_or(location, |path| path.display().to_string());
        // A snapshot never changes.
        if let Some(snapshot) = store.snapshot() {
            return Ok((Self::new(location, 0, format!("{SNAPSHOT}{snapshot}")), false));
        }
        let (mut saved, mut tags, is_remote) =
            (Fingerprint::default(), Fingerprint::default(), store.is_remote());
        let listing = store.list_objects("", &mut |object| {
            visit(object);
            // A writer that finds nothing to do takes a lease too. One that does anything records it first.
            if object.key.starts_with(OWN_FOLDER)
                && object.key[OWN_FOLDER.len()..].starts_with('/')
                && object.key != RECORD
            {
                return ControlFlow::Continue(());
            }
            tags.add(object);
            saved.add(&Listed { tag: Some(&saved_version(object, is_remote)), ..*object });
            let is_enough = is_remote && saved.objects >= MOST_LISTED_IN_A_BUCKET;
            if is_enough { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
        });
        let is_listed = if_listable(listing)?.is_some();
        if !is_listed {
            // An append or a replacement shows in the root's metadata.
            (saved, tags) = Default::default();
            for key in ROOT_KEYS {
                if let Some(bytes) = if_listable(store.get(key, ByteRange::Whole))?.flatten() {
                    let hash = blake3::hash(&bytes).to_hex();
                    tags.add(&Listed { key, bytes: 0, modified: None, tag: Some(&hash) });
                    break;
                }
            }
        }
        let (version, origin) = (format!("{:032x}", saved.hash), Origin::Store(Arc::new((store, tags))));
        Ok((Self { location, bytes: saved.bytes, version, origin, is_copied: false }, is_listed))
    }

    /// The stamp of a member of this archive.
    pub(super) fn of_member(&self, name: &str) -> Self {
        Self { location: member_location(&self.location, name), ..self.clone() }
    }

    /// The same for an input that is read from a copy in scratch space.
    pub(super) fn copied(self) -> Self {
        Self { is_copied: true, ..self }
    }

    /// Whether the input is a version of an Icechunk repository.
    pub fn is_snapshot(&self) -> bool {
        self.version.starts_with(SNAPSHOT)
    }

    /// Whether the input takes scratch space for as long as it is open.
    pub fn is_copied(&self) -> bool {
        self.is_copied
    }

    /// Whether it is that of a remote file which is read by ranges. Of a saved stamp, only the text tells: the
    /// version of a store, or of a file without a tag, is a hash.
    pub fn is_ranged(&self) -> bool {
        let is_hash = self.version.bytes().all(|it| it.is_ascii_hexdigit());
        is_url(&self.location) && !self.is_copied && !is_hash && !self.location.contains(MEMBER_SEPARATOR)
    }

    /// The local file or the archive as it is now, unless it is gone.
    fn file(&self) -> Option<Metadata> {
        let archives = self.location.match_indices(MEMBER_SEPARATOR).map(|(end, _)| &self.location[..end]);
        let mut paths = std::iter::once(&*self.location).chain(archives);
        paths.find_map(|path| std::fs::metadata(path).ok().filter(Metadata::is_file))
    }

    fn is_of(&self, file: &Metadata) -> bool {
        file.len() == self.bytes && modified(file) == self.version
    }

    /// Text that changes with any write to a file, even one that keeps its size and puts its time back. It holds
    /// no folder's name. None where nothing would show such a write.
    pub fn identity(&self) -> Option<String> {
        let member = self.location.split_once(MEMBER_SEPARATOR).map_or("", |it| it.1);
        let mark = match &self.origin {
            Origin::Object(_) => self.version.starts_with('"').then(String::new)?,
            Origin::Location if !is_url(&self.location) => {
                let file = self.file().filter(|file| self.is_of(file))?;
                format!("{}.{}", file.ctime(), file.ctime_nsec())
            }
            _ => return None,
        };
        Some(format!("{} {} {mark} {member}", self.bytes, self.version))
    }

    /// Fails if any of these inputs has changed.
    pub fn require_all_unchanged(stamps: &[Self]) -> Result<()> {
        let remote = stamps.iter().filter(|stamp| is_url(&stamp.location)).count();
        let local = (stamps.len() / STAMPS_PER_THREAD).min(budget::threads());
        let (threads, next) = (remote.clamp(1, PARALLEL_REQUESTS).max(local), AtomicUsize::new(0));
        ThreadPool::run(threads, threads, &(), |lane| {
            while let Some(stamp) = stamps.get(next.fetch_add(1, Ordering::Relaxed)) {
                lane.pool().check()?;
                stamp.require_unchanged()?;
            }
            Ok(())
        })
    }

    /// Fails if the input has been written to. A file may vanish, since what was read of it is still whole. The
    /// chunks of a store may not, since an absent one reads as fill.
    pub fn require_unchanged(&self) -> Result<()> {
        let is_same = match &self.origin {
            Origin::Nowhere => true,
            Origin::Location if is_url(&self.location) => true,
            Origin::Location if self.version.contains('.') => {
                self.file().is_none_or(|file| self.is_of(&file))
            }
            Origin::Location => {
                Self::of_store(Arc::new(LocalStore::new(&self.location)), &mut |_| ())?.0 == *self
            }
            Origin::Store(then) => {
                let (now, _) = Self::of_store(then.0.clone(), &mut |_| ())?;
                now == *self && matches!(now.origin, Origin::Store(now) if now.1 == then.1)
            }
            // All that was read is of one version, so a server that no longer answers, as for an expired URL, does no harm.
            Origin::Object(store) => {
                match store.get_many_tagged(&[(String::new(), ByteRange::Range(0..0))]).as_deref() {
                    Ok([Some((_, Some(tag)))]) => self.version.trim_matches('"') == tag,
                    _ => true,
                }
            }
        };
        if is_same { Ok(()) } else { Err(self.changed()) }
    }

    /// The error for an input that is no longer as this says.
    pub(super) fn changed(&self) -> Error {
        Place::file(&self.location)
            .error("changed while it was read", "Run the command again once it is complete.")
    }
}
