//! Where objects live. Keys are relative paths with `/` between their parts.

mod local;
mod zarrs_adapter;

use std::ops::Range;

pub use local::LocalStore;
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

/// A set of named objects. Each method is one request; an absent object is `None`, never an error.
pub trait Store: Send + Sync {
    /// The store's path or URL, for messages.
    fn location(&self) -> String;

    /// Fetches part of an object.
    fn get(&self, key: &str, part: Part) -> Result<Option<Vec<u8>>>;

    /// The length of an object.
    fn size(&self, key: &str) -> Result<Option<u64>>;

    /// Writes an object, all or nothing.
    fn put(&self, key: &str, bytes: &[u8]) -> Result<()>;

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
}

/// An object being written. Dropped unfinished, it leaves nothing behind.
pub trait ObjectWriter: Send {
    /// Adds bytes at the end.
    fn append(&mut self, bytes: &[u8]) -> Result<()>;

    /// Makes the object appear.
    fn finish(self: Box<Self>) -> Result<()>;
}
