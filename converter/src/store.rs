//! Where objects live. Keys are relative paths with `/` between their parts.

#[cfg(test)]
mod faulty;
mod guarded;
pub mod icechunk;
mod local;
mod location;
mod memory;
mod permissions;
mod references;
mod remote;
mod subfolder;
mod zarrs_adapter;

use std::io;
use std::ops::{ControlFlow, Range};
use std::sync::Arc;
use std::time::SystemTime;

#[cfg(test)]
pub(crate) use faulty::Faulty;
pub use guarded::{Guard, Guarded};
pub use local::LocalStore;
pub use location::{anywhere, below, local_path, resolved};
pub use memory::MemoryStore;
pub use references::{
    Allowed, ChunkForm, Entry, FileVersion, Located, PrefixChange, Reference, ReferenceTable, ReferencedFile,
    Resolver, is_named_by_query,
};
pub use remote::{
    Connector, NETWORK_BYTES, Pinned, Probe, RemoteOptions, RemoteStore, Traffic, TrafficMeter, is_url,
    may_hide_absence, part_bytes, redact,
};
pub use subfolder::Subfolder;
pub use zarrs_adapter::ZarrsAdapter;

use crate::{Error, Result};

/// Our own folder in a store.
pub const OWN_FOLDER: &str = ".zarrsmith";
/// The key of the writer's lease. It stays for as long as work on the store is unfinished.
pub const MARK: &str = ".zarrsmith/unfinished.json";
/// Without these, no reader opens a store.
pub const ROOT_KEYS: [&str; 4] = ["zarr.json", ".zmetadata", ".zgroup", ".zarray"];

/// The part of an object to fetch.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum ByteRange {
    Whole,
    /// Bytes that must all exist.
    Range(Range<u64>),
    /// The last bytes, which must all exist.
    Suffix(u64),
}

impl ByteRange {
    /// Where the range lies in an object of `size` bytes.
    fn within(&self, size: u64) -> io::Result<Range<u64>> {
        let range = match self {
            Self::Whole => Some(0..size),
            Self::Range(range) => Some(range.clone()).filter(|it| it.start <= it.end && it.end <= size),
            Self::Suffix(length) => size.checked_sub(*length).map(|start| start..size),
        };
        range.ok_or_else(|| io::Error::new(io::ErrorKind::UnexpectedEof, "the object is cut off"))
    }
}

/// An object as a listing shows it.
#[derive(Clone, Copy, Debug)]
pub struct Listed<'a> {
    pub key: &'a str,
    pub bytes: u64,
    /// By the clock of the disk or the server. A tool that copies files may have set it back.
    pub modified: Option<SystemTime>,
    /// Changes whenever the object is written: the server's entity tag, or a file's inode and times.
    pub tag: Option<&'a str>,
}

/// Takes the objects of a listing, and can end it.
pub type Visitor<'a> = dyn FnMut(&Listed<'_>) -> ControlFlow<()> + 'a;

/// Bytes of an object, and the [`Listed::tag`] that it had when they were read.
pub type Tagged = (Vec<u8>, Option<String>);

/// Names one content of an object, for [`Store::put_if`].
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Version {
    tag: Option<String>,
    /// Google Cloud Storage compares this, and not the tag.
    generation: Option<String>,
}

impl Version {
    /// For stores that have no entity tags.
    fn of_content(bytes: &[u8]) -> Self {
        Self { tag: Some(blake3::hash(bytes).to_hex()[..32].into()), generation: None }
    }
}

/// A set of named objects. An absent object is `None`, never an error.
pub trait Store: Send + Sync {
    /// The store's path or URL, for messages.
    fn location(&self) -> String;

    /// Fetches part of an object.
    fn get(&self, key: &str, part: ByteRange) -> Result<Option<Vec<u8>>>;

    /// Fetches several parts, at once where that is faster.
    fn get_many(&self, requests: &[(String, ByteRange)]) -> Result<Vec<Option<Vec<u8>>>> {
        requests.iter().map(|(key, part)| self.get(key, part.clone())).collect()
    }

    /// The same with the objects' tags, where the store has them.
    fn get_many_tagged(&self, requests: &[(String, ByteRange)]) -> Result<Vec<Option<Tagged>>> {
        Ok(self.get_many(requests)?.into_iter().map(|found| Some((found?, None))).collect())
    }

    /// [`Self::get_many_tagged`] for objects that may well be absent. Where the answer [`may_hide_absence`], an object
    /// is absent if `is_known_absent` says so of its key, and an error otherwise.
    fn get_many_sparse(
        &self,
        requests: &[(String, ByteRange)],
        _is_known_absent: &dyn Fn(&str) -> Result<bool>,
    ) -> Result<Vec<Option<Tagged>>> {
        self.get_many_tagged(requests)
    }

    /// The length of an object.
    fn size(&self, key: &str) -> Result<Option<u64>>;

    /// Writes an object, all or nothing.
    fn put(&self, key: &str, bytes: &[u8]) -> Result<()>;

    /// Writes several objects, at once where that is faster. After a failure, any of them may be there.
    fn put_many(&self, objects: &[(String, &[u8])]) -> Result<()> {
        objects.iter().try_for_each(|(key, bytes)| self.put(key, bytes))
    }

    /// Fetches a small object, with the version that [`Self::put_if`] compares.
    fn get_versioned(&self, key: &str) -> Result<Option<(Vec<u8>, Version)>> {
        Ok(self.get(key, ByteRange::Whole)?.map(|bytes| {
            let version = Version::of_content(&bytes);
            (bytes, version)
        }))
    }

    /// Compare-and-swap: writes an object if it has the `expected` version, or is absent where none is given, and
    /// gives its new version. Of several writers, one wins. A server's answer can be lost, so a writer that is
    /// told that it lost should look whose object is there.
    fn put_if(&self, key: &str, bytes: &[u8], expected: Option<&Version>) -> Result<Option<Version>>;

    /// Writes an object unless it exists, and tells whether it did.
    fn put_new(&self, key: &str, bytes: &[u8]) -> Result<bool> {
        Ok(self.put_if(key, bytes, None)?.is_some())
    }

    /// Lets each key stand for bytes of another file, in a store that can hold references.
    fn put_references(&self, _references: &[(String, Reference)]) -> Result<()> {
        Err(Error::io("write references to", self.location())(io::ErrorKind::Unsupported.into()))
    }

    /// What an object points to, if it is a reference.
    fn reference(&self, _key: &str) -> Result<Option<Reference>> {
        Ok(None)
    }

    /// The files that its references point into.
    fn referenced_files(&self) -> Result<Vec<Arc<ReferencedFile>>> {
        Ok(Vec::new())
    }

    /// Starts an object that is written piece by piece, and appears only when finished.
    fn create(&self, key: &str) -> Result<Box<dyn ObjectWriter>>;

    /// Removes the parts that killed writers have left on a server. No other writer may be at work.
    fn abort_uploads(&self) -> Result<()> {
        Ok(())
    }

    /// Removes an object, if it exists.
    fn delete(&self, key: &str) -> Result<()>;

    /// Visits every object below `folder`, in any order.
    fn list_objects(&self, folder: &str, visit: &mut Visitor<'_>) -> Result<()>;

    /// Visits the key and length of every object below `folder`, in any order.
    fn list(&self, folder: &str, visit: &mut dyn FnMut(&str, u64)) -> Result<()> {
        self.list_objects(folder, &mut |object| {
            visit(object.key, object.bytes);
            ControlFlow::Continue(())
        })
    }

    /// The names of the folders directly inside `folder`, sorted.
    fn folders(&self, folder: &str) -> Result<Vec<String>>;

    /// The folder that holds this store, and the store's name in it.
    fn parent(&self) -> Option<(Arc<dyn Store>, String)> {
        None
    }

    /// The same store, if it queues or repeats requests, made to ask `guard` before each attempt at a write.
    fn guarding_attempts(&self, _guard: &Guard) -> Option<Arc<dyn Store>> {
        None
    }

    /// The id of the snapshot that it shows, if it is a version of an Icechunk repository.
    fn snapshot(&self) -> Option<String> {
        None
    }

    /// Returns once everything written so far would survive a power cut.
    fn sync(&self) -> Result<()>;

    /// The memory that each unfinished object, and each put in progress, holds inside the store.
    fn buffer_bytes(&self) -> u64 {
        0
    }

    /// How many requests are worth making at once.
    fn concurrency(&self) -> usize {
        1
    }

    /// Whether requests cross a network.
    fn is_remote(&self) -> bool {
        false
    }
}

/// A summary of a set of objects, in whatever order they are added.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Fingerprint {
    pub objects: u64,
    pub bytes: u64,
    pub hash: u128,
}

impl Fingerprint {
    /// Counts one more object.
    pub fn add(&mut self, object: &Listed<'_>) {
        let (key, bytes, version) = (object.key, object.bytes, object.tag.unwrap_or_default());
        let hash = blake3::hash(format!("{key}\0{bytes}\0{version}").as_bytes());
        self.hash ^= u128::from_le_bytes(hash.as_bytes().as_chunks().0[0]);
        (self.objects, self.bytes) = (self.objects + 1, self.bytes.saturating_add(bytes));
    }
}

/// The store at a path or a URL. Makes no request.
pub fn open(location: &str, options: &RemoteOptions) -> Result<Arc<dyn Store>> {
    match is_url(location) {
        true => Ok(Arc::new(Connector::new(options.clone()).open(location)?)),
        false => Ok(Arc::new(LocalStore::new(local_path(location)?))),
    }
}

/// The store at a URL, which is refused if it can only be read.
pub fn open_bucket(url: &str, options: &RemoteOptions) -> Result<Arc<dyn Store>> {
    let store = Connector::new(options.clone()).open(url)?;
    if !store.is_bucket() {
        let remedy = "To write, give an s3://, gs:// or az:// URL, with --endpoint for a server of your own.";
        return Err(Error::Usage(format!("{}: a web address can only be read. {remedy}", store.location())));
    }
    Ok(Arc::new(store))
}

/// An object being written. Dropped unfinished, it leaves nothing behind.
pub trait ObjectWriter: Send {
    /// Says, before the first bytes, how large the object can become. A bucket then takes it in [`part_bytes`].
    fn limit_to(&mut self, _most_bytes: u64) {}

    /// Adds bytes at the end.
    fn append(&mut self, bytes: &[u8]) -> Result<()>;

    /// Does the slow part of [`Self::finish`] ahead of it.
    fn flush(&mut self) -> Result<()> {
        Ok(())
    }

    /// Makes the object appear.
    fn finish(self: Box<Self>) -> Result<()>;
}
