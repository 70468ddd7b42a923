//! A folder of a store, as a store of its own.

use std::sync::Arc;

use super::{ByteRange, Guard, Listed, ObjectWriter, Store, Tagged, Version, Visitor};
use crate::Result;
use crate::model::join_path;

/// The objects below one folder of another store, whose name it keeps for messages.
pub struct Subfolder {
    outer: Arc<dyn Store>,
    folder: String,
}

impl Subfolder {
    /// `folder` is not empty.
    pub fn new(outer: Arc<dyn Store>, folder: impl Into<String>) -> Self {
        Self { outer, folder: folder.into() }
    }

    fn requests(&self, inner: &[(String, ByteRange)]) -> Vec<(String, ByteRange)> {
        inner.iter().map(|(key, range)| (self.key(key), range.clone())).collect()
    }

    fn key(&self, key: &str) -> String {
        join_path(&self.folder, key).trim_end_matches('/').to_owned()
    }
}

impl Store for Subfolder {
    fn location(&self) -> String {
        self.outer.location()
    }

    fn get(&self, key: &str, part: ByteRange) -> Result<Option<Vec<u8>>> {
        self.outer.get(&self.key(key), part)
    }

    fn get_many(&self, requests: &[(String, ByteRange)]) -> Result<Vec<Option<Vec<u8>>>> {
        self.outer.get_many(&self.requests(requests))
    }

    fn get_many_tagged(&self, requests: &[(String, ByteRange)]) -> Result<Vec<Option<Tagged>>> {
        self.outer.get_many_tagged(&self.requests(requests))
    }

    fn size(&self, key: &str) -> Result<Option<u64>> {
        self.outer.size(&self.key(key))
    }

    fn put(&self, key: &str, bytes: &[u8]) -> Result<()> {
        self.outer.put(&self.key(key), bytes)
    }

    fn put_many(&self, objects: &[(String, &[u8])]) -> Result<()> {
        self.outer.put_many(&objects.iter().map(|(key, bytes)| (self.key(key), *bytes)).collect::<Vec<_>>())
    }

    fn abort_uploads(&self) -> Result<()> {
        self.outer.abort_uploads()
    }

    fn get_versioned(&self, key: &str) -> Result<Option<(Vec<u8>, Version)>> {
        self.outer.get_versioned(&self.key(key))
    }

    fn put_if(&self, key: &str, bytes: &[u8], expected: Option<&Version>) -> Result<Option<Version>> {
        self.outer.put_if(&self.key(key), bytes, expected)
    }

    fn create(&self, key: &str) -> Result<Box<dyn ObjectWriter>> {
        self.outer.create(&self.key(key))
    }

    fn delete(&self, key: &str) -> Result<()> {
        self.outer.delete(&self.key(key))
    }

    fn list_objects(&self, folder: &str, visit: &mut Visitor<'_>) -> Result<()> {
        let skipped = self.folder.len() + 1;
        self.outer
            .list_objects(&self.key(folder), &mut |it| visit(&Listed { key: &it.key[skipped..], ..*it }))
    }

    fn guarding_attempts(&self, guard: &Guard) -> Option<Arc<dyn Store>> {
        Some(Arc::new(Self::new(self.outer.guarding_attempts(guard)?, self.folder.clone())))
    }

    fn folders(&self, folder: &str) -> Result<Vec<String>> {
        self.outer.folders(&self.key(folder))
    }

    fn sync(&self) -> Result<()> {
        self.outer.sync()
    }

    fn concurrency(&self) -> usize {
        self.outer.concurrency()
    }

    fn buffer_bytes(&self) -> u64 {
        self.outer.buffer_bytes()
    }

    fn is_remote(&self) -> bool {
        self.outer.is_remote()
    }
}
