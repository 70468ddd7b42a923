//! Where objects live. Keys are relative paths with `/` between their parts.

mod faulty;
mod local;
mod memory;
mod zarrs_adapter;

use std::io;
use std::ops::Range;
use std::sync::Arc;

pub use faulty::Faulty;
pub use local::LocalStore;
pub use memory::MemoryStore;
pub use zarrs_adapter::ZarrsAdapter;

use crate::Result;

/// The part of an object to fetch.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Part {
    Whole,
    /// Bytes that must all exist.
    Range(Range<u64>),
    /// The last bytes, which must all exist.
    Suffix(u64),
}

impl Part {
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

/// A set of named objects. Each method is one request; an absent object is `None`, never an error.
pub trait Store: Send + Sync {
    /// The store's path or URL, for messages.
    fn location(&self) -> String;

    /// Fetches part of an object.
    fn get(&self, key: &str, part: Part) -> Result<Option<Vec<u8>>>;

    /// Fetches several parts, at once where that is faster.
    fn get_many(&self, requests: &[(String, Part)]) -> Result<Vec<Option<Vec<u8>>>> {
        requests.iter().map(|(key, part)| self.get(key, part.clone())).collect()
    }

    /// The length of an object.
    fn size(&self, key: &str) -> Result<Option<u64>>;

    /// Writes an object, all or nothing.
    fn put(&self, key: &str, bytes: &[u8]) -> Result<()>;

    /// Writes an object unless it exists, and tells whether it did. Of several writers, one wins.
    fn put_new(&self, key: &str, bytes: &[u8]) -> Result<bool>;

    /// Starts an object that is written piece by piece, and appears only when finished.
    fn create(&self, key: &str) -> Result<Box<dyn ObjectWriter>>;

    /// Removes an object, if it exists.
    fn delete(&self, key: &str) -> Result<()>;

    /// Visits the key and length of every object below `folder`, in any order.
    fn list(&self, folder: &str, visit: &mut dyn FnMut(&str, u64)) -> Result<()>;

    /// The names of the folders directly inside `folder`, sorted.
    fn folders(&self, folder: &str) -> Result<Vec<String>>;

    /// Returns once everything written so far would survive a power cut.
    fn sync(&self) -> Result<()>;

    /// The memory that each unfinished object, and each put in progress, holds inside the store.
    fn buffer_bytes(&self) -> u64 {
        0
    }

    /// The memory that one call of [`Self::get_many`] holds besides its results.
    fn fetch_overhead_bytes(&self) -> u64 {
        0
    }

    /// How many requests are worth making at once. More than one means that each crosses a network.
    fn concurrency(&self) -> usize {
        1
    }

    /// Whether requests cross a network.
    fn is_remote(&self) -> bool {
        self.concurrency() > 1
    }
}

/// How to reach stores that are URLs.
#[derive(Clone, Debug, Default)]
pub struct RemoteOptions {}

/// The store at a path.
pub fn open(location: &str, _: &RemoteOptions) -> Result<Arc<dyn Store>> {
    Ok(Arc::new(LocalStore::new(location)))
}

/// An object being written. Dropped unfinished, it leaves nothing behind.
pub trait ObjectWriter: Send {
    /// Adds bytes at the end.
    fn append(&mut self, bytes: &[u8]) -> Result<()>;

    /// Makes the object appear.
    fn finish(self: Box<Self>) -> Result<()>;
}
