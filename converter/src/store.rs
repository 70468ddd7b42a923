//! Where objects live. Keys are relative paths with `/` between their parts.

#[cfg(test)]
mod faulty;
mod local;
mod location;
mod memory;
mod remote;
mod subfolder;
mod zarrs_adapter;

use std::io;
use std::ops::Range;
use std::sync::Arc;

#[cfg(test)]
pub(crate) use faulty::Faulty;
pub use local::LocalStore;
pub use location::{anywhere, below, local_path, resolved};
pub use memory::MemoryStore;
pub use remote::{Connector, NETWORK_BYTES, RemoteOptions, RemoteStore, is_url, redact};
pub use subfolder::Subfolder;
pub use zarrs_adapter::ZarrsAdapter;

use crate::{Error, Result};

/// Our own folder in a store.
pub const OWN_FOLDER: &str = ".zarrsmith";
/// The key that marks a store as unfinished, and is its writer's lock.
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
    /// Where the part lies in an object of `size` bytes.
    fn within(&self, size: u64) -> io::Result<Range<u64>> {
        let range = match self {
            Self::Whole => Some(0..size),
            Self::Range(range) => Some(range.clone()).filter(|it| it.start <= it.end && it.end <= size),
            Self::Suffix(length) => size.checked_sub(*length).map(|start| start..size),
        };
        range.ok_or_else(|| io::Error::new(io::ErrorKind::UnexpectedEof, "the object is cut off"))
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

    /// The length of an object.
    fn size(&self, key: &str) -> Result<Option<u64>>;

    /// Writes an object, all or nothing.
    fn put(&self, key: &str, bytes: &[u8]) -> Result<()>;

    /// Writes several objects, at once where that is faster. After a failure, any of them may be there.
    fn put_many(&self, objects: &[(String, &[u8])]) -> Result<()> {
        objects.iter().try_for_each(|(key, bytes)| self.put(key, bytes))
    }

    /// Writes an object unless it exists, and tells whether it did. Of several writers, one wins.
    fn put_new(&self, key: &str, bytes: &[u8]) -> Result<bool>;

    /// Starts an object that is written piece by piece, and appears only when finished.
    fn create(&self, key: &str) -> Result<Box<dyn ObjectWriter>>;

    /// Removes the parts that killed writers have left on a server. No other writer may be at work.
    fn abort_uploads(&self) -> Result<()> {
        Ok(())
    }

    /// Removes an object, if it exists.
    fn delete(&self, key: &str) -> Result<()>;

    /// Visits the key and length of every object below `folder`, in any order.
    fn list(&self, folder: &str, visit: &mut dyn FnMut(&str, u64)) -> Result<()>;

    /// The names of the folders directly inside `folder`, sorted.
    fn folders(&self, folder: &str) -> Result<Vec<String>>;

    /// Changes when an object comes, goes or is rewritten, as far as a listing shows that.
    fn fingerprint(&self) -> Result<Fingerprint> {
        let mut fingerprint = Fingerprint::default();
        self.list("", &mut |key, bytes| fingerprint.add(key, bytes, ""))?;
        Ok(fingerprint)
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
    /// `version` is a modification time or an entity tag.
    fn add(&mut self, key: &str, bytes: u64, version: &str) {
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
    /// Adds bytes at the end.
    fn append(&mut self, bytes: &[u8]) -> Result<()>;

    /// Makes the object appear.
    fn finish(self: Box<Self>) -> Result<()>;
}
