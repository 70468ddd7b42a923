//! A store that asks before each write whether it may still be written.

use std::sync::Arc;

use super::{ByteRange, ObjectWriter, Reference, Store, Tagged, Version, Visitor};
use crate::Result;

/// Fails if nothing may be written any more. It may wait until that is known.
pub type Guard = Arc<dyn Fn() -> Result<()> + Send + Sync>;

/// Passes reads on, and writes only with the guard's consent.
pub struct Guarded {
    inner: Arc<dyn Store>,
    guard: Guard,
}

impl Guarded {
    /// `store` behind `guard`.
    pub fn new(store: &Arc<dyn Store>, guard: Guard) -> Self {
        Self { inner: store.guarding_attempts(&guard).unwrap_or_else(|| store.clone()), guard }
    }

    /// Where the store itself has asked the guard and failed, the guard's error is the one to show.
    fn write<T>(&self, act: impl FnOnce(&dyn Store) -> Result<T>) -> Result<T> {
        (self.guard)()?;
        act(&*self.inner).or_else(|error| (self.guard)().and(Err(error)))
    }
}

impl Store for Guarded {
    fn location(&self) -> String {
        self.inner.location()
    }

    fn get(&self, key: &str, range: ByteRange) -> Result<Option<Vec<u8>>> {
        self.inner.get(key, range)
    }

    fn get_many(&self, requests: &[(String, ByteRange)]) -> Result<Vec<Option<Vec<u8>>>> {
        self.inner.get_many(requests)
    }

    fn get_versioned(&self, key: &str) -> Result<Option<(Vec<u8>, Version)>> {
        self.inner.get_versioned(key)
    }

    fn get_many_tagged(&self, requests: &[(String, ByteRange)]) -> Result<Vec<Option<Tagged>>> {
        self.inner.get_many_tagged(requests)
    }

    fn size(&self, key: &str) -> Result<Option<u64>> {
        self.inner.size(key)
    }

    /// A file is written first and named last. Going that way, the guard is asked just before the naming, however
    /// long the disk has taken.
    fn put(&self, key: &str, bytes: &[u8]) -> Result<()> {
        if self.is_remote() {
            return self.write(|store| store.put(key, bytes));
        }
        let mut writer = self.create(key)?;
        writer.append(bytes)?;
        writer.finish()
    }

    fn put_many(&self, objects: &[(String, &[u8])]) -> Result<()> {
        if self.is_remote() {
            return self.write(|store| store.put_many(objects));
        }
        objects.iter().try_for_each(|(key, bytes)| self.put(key, bytes))
    }

    fn put_if(&self, key: &str, bytes: &[u8], expected: Option<&Version>) -> Result<Option<Version>> {
        self.write(|store| store.put_if(key, bytes, expected))
    }

    fn put_references(&self, references: &[(String, Reference)]) -> Result<()> {
        self.write(|store| store.put_references(references))
    }

    fn reference(&self, key: &str) -> Result<Option<Reference>> {
        self.inner.reference(key)
    }

    fn create(&self, key: &str) -> Result<Box<dyn ObjectWriter>> {
        Ok(Box::new(GuardedWriter {
            inner: self.write(|store| store.create(key))?,
            guard: self.guard.clone(),
        }))
    }

    fn abort_uploads(&self) -> Result<()> {
        self.write(|store| store.abort_uploads())
    }

    fn delete(&self, key: &str) -> Result<()> {
        self.write(|store| store.delete(key))
    }

    fn list_objects(&self, folder: &str, visit: &mut Visitor<'_>) -> Result<()> {
        self.inner.list_objects(folder, visit)
    }

    fn folders(&self, folder: &str) -> Result<Vec<String>> {
        self.inner.folders(folder)
    }

    fn parent(&self) -> Option<(Arc<dyn Store>, String)> {
        self.inner.parent()
    }

    fn snapshot(&self) -> Option<String> {
        self.inner.snapshot()
    }

    fn sync(&self) -> Result<()> {
        self.inner.sync()
    }

    fn buffer_bytes(&self) -> u64 {
        self.inner.buffer_bytes()
    }

    fn concurrency(&self) -> usize {
        self.inner.concurrency()
    }

    fn is_remote(&self) -> bool {
        self.inner.is_remote()
    }
}

struct GuardedWriter {
    inner: Box<dyn ObjectWriter>,
    guard: Guard,
}

impl ObjectWriter for GuardedWriter {
    fn limit_to(&mut self, most_bytes: u64) {
        self.inner.limit_to(most_bytes);
    }

    fn append(&mut self, bytes: &[u8]) -> Result<()> {
        self.inner.append(bytes)
    }

    fn finish(mut self: Box<Self>) -> Result<()> {
        self.inner.flush()?;
        (self.guard)()?;
        self.inner.finish().or_else(|error| (self.guard)().and(Err(error)))
    }
}
