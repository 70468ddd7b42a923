//! A store that breaks, for testing what an interruption leaves behind.

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use super::{ByteRange, ObjectWriter, Store, Version, Visitor};
use crate::{Error, Result};

/// Passes a number of operations on to another store, and fails all later ones, as if the process had died.
/// Each method that would make a request is one operation, and so is each call to an [`ObjectWriter`].
pub struct Faulty {
    inner: Arc<dyn Store>,
    fuse: Arc<Fuse>,
}

struct Fuse {
    allowed: u64,
    attempted: AtomicU64,
}

impl Fuse {
    fn pass(&self, key: &str) -> Result<()> {
        if self.attempted.fetch_add(1, Ordering::Relaxed) < self.allowed {
            return Ok(());
        }
        Err(Error::io("reach", key)(io::Error::other("an injected fault")))
    }
}

impl Faulty {
    /// Lets the first `allowed` operations through.
    pub fn new(inner: Arc<dyn Store>, allowed: u64) -> Self {
        Self { inner, fuse: Arc::new(Fuse { allowed, attempted: AtomicU64::new(0) }) }
    }

    /// How many operations were attempted, failed ones included.
    pub fn operations(&self) -> u64 {
        self.fuse.attempted.load(Ordering::Relaxed)
    }

    fn reach(&self, key: &str) -> Result<&dyn Store> {
        self.fuse.pass(key).map(|()| &*self.inner)
    }
}

impl Store for Faulty {
    fn location(&self) -> String {
        self.inner.location()
    }

    fn get(&self, key: &str, part: ByteRange) -> Result<Option<Vec<u8>>> {
        self.reach(key)?.get(key, part)
    }

    fn size(&self, key: &str) -> Result<Option<u64>> {
        self.reach(key)?.size(key)
    }

    fn put(&self, key: &str, bytes: &[u8]) -> Result<()> {
        self.reach(key)?.put(key, bytes)
    }

    fn put_if(&self, key: &str, bytes: &[u8], expected: Option<&Version>) -> Result<Option<Version>> {
        self.reach(key)?.put_if(key, bytes, expected)
    }

    fn create(&self, key: &str) -> Result<Box<dyn ObjectWriter>> {
        let inner = self.reach(key)?.create(key)?;
        Ok(Box::new(FaultyWriter { inner, key: key.to_owned(), fuse: self.fuse.clone() }))
    }

    fn delete(&self, key: &str) -> Result<()> {
        self.reach(key)?.delete(key)
    }

    fn list_objects(&self, folder: &str, visit: &mut Visitor<'_>) -> Result<()> {
        self.reach(folder)?.list_objects(folder, visit)
    }

    fn folders(&self, folder: &str) -> Result<Vec<String>> {
        self.reach(folder)?.folders(folder)
    }

    fn sync(&self) -> Result<()> {
        self.reach(&self.location())?.sync()
    }

    fn buffer_bytes(&self) -> u64 {
        self.inner.buffer_bytes()
    }

    fn is_remote(&self) -> bool {
        self.inner.is_remote()
    }
}

struct FaultyWriter {
    inner: Box<dyn ObjectWriter>,
    key: String,
    fuse: Arc<Fuse>,
}

impl ObjectWriter for FaultyWriter {
    fn append(&mut self, bytes: &[u8]) -> Result<()> {
        self.fuse.pass(&self.key)?;
        self.inner.append(bytes)
    }

    fn finish(self: Box<Self>) -> Result<()> {
        self.fuse.pass(&self.key)?;
        self.inner.finish()
    }
}
