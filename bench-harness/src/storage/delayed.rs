//! Makes a local store wait as an object store would.

use std::sync::{Arc, Condvar, Mutex, PoisonError};
use std::time::Duration;

use zarrsmith_converter::Result;
use zarrsmith_converter::internals::{ByteRange, ObjectWriter, Store, Version, Visitor};

use super::StorageModel;
use crate::lock;

/// A store whose gets and puts each wait for a free connection, the first byte and the transfer.
pub struct Delayed {
    inner: Arc<dyn Store>,
    link: Arc<Link>,
}

struct Link {
    model: StorageModel,
    busy: Mutex<u32>,
    freed: Condvar,
}

impl Link {
    fn carry(&self, bytes: usize) {
        let busy = lock(&self.busy);
        let all_taken = |busy: &mut u32| *busy >= self.model.concurrency;
        *self.freed.wait_while(busy, all_taken).unwrap_or_else(PoisonError::into_inner) += 1;
        std::thread::sleep(Duration::from_secs_f64(self.model.request_seconds(bytes as f64)));
        *lock(&self.busy) -= 1;
        self.freed.notify_one();
    }
}

impl Delayed {
    /// `inner` behind a `model` that has no [`StorageModel::problem`].
    pub fn new(inner: Arc<dyn Store>, model: StorageModel) -> Self {
        Self { inner, link: Arc::new(Link { model, busy: Mutex::new(0), freed: Condvar::new() }) }
    }
}

impl Store for Delayed {
    fn location(&self) -> String {
        self.inner.location()
    }

    fn get(&self, key: &str, part: ByteRange) -> Result<Option<Vec<u8>>> {
        let bytes = self.inner.get(key, part)?;
        self.link.carry(bytes.as_ref().map_or(0, Vec::len));
        Ok(bytes)
    }

    fn size(&self, key: &str) -> Result<Option<u64>> {
        self.link.carry(0);
        self.inner.size(key)
    }

    fn put(&self, key: &str, bytes: &[u8]) -> Result<()> {
        self.link.carry(bytes.len());
        self.inner.put(key, bytes)
    }

    fn get_versioned(&self, key: &str) -> Result<Option<(Vec<u8>, Version)>> {
        self.inner.get_versioned(key)
    }

    fn put_if(&self, key: &str, bytes: &[u8], expected: Option<&Version>) -> Result<Option<Version>> {
        self.link.carry(bytes.len());
        self.inner.put_if(key, bytes, expected)
    }

    fn create(&self, key: &str) -> Result<Box<dyn ObjectWriter>> {
        Ok(Box::new(DelayedWriter { inner: self.inner.create(key)?, link: self.link.clone(), bytes: 0 }))
    }

    fn delete(&self, key: &str) -> Result<()> {
        self.inner.delete(key)
    }

    fn list_objects(&self, folder: &str, visit: &mut Visitor<'_>) -> Result<()> {
        self.inner.list_objects(folder, visit)
    }

    fn folders(&self, folder: &str) -> Result<Vec<String>> {
        self.inner.folders(folder)
    }

    fn sync(&self) -> Result<()> {
        self.inner.sync()
    }

    fn buffer_bytes(&self) -> u64 {
        self.inner.buffer_bytes()
    }

    fn concurrency(&self) -> usize {
        self.link.model.concurrency as usize
    }
}

struct DelayedWriter {
    inner: Box<dyn ObjectWriter>,
    link: Arc<Link>,
    bytes: usize,
}

impl ObjectWriter for DelayedWriter {
    fn append(&mut self, bytes: &[u8]) -> Result<()> {
        self.bytes += bytes.len();
        self.inner.append(bytes)
    }

    fn finish(self: Box<Self>) -> Result<()> {
        self.link.carry(self.bytes);
        self.inner.finish()
    }
}
