//! A folder of a store, as a store of its own.

use std::sync::Arc;

use super::{ByteRange, ObjectWriter, Store};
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
        self.outer
            .get_many(&requests.iter().map(|(key, part)| (self.key(key), part.clone())).collect::<Vec<_>>())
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

    fn put_new(&self, key: &str, bytes: &[u8]) -> Result<bool> {
        self.outer.put_new(&self.key(key), bytes)
    }

    fn create(&self, key: &str) -> Result<Box<dyn ObjectWriter>> {
        self.outer.create(&self.key(key))
    }

    fn delete(&self, key: &str) -> Result<()> {
        self.outer.delete(&self.key(key))
    }

    fn list(&self, folder: &str, visit: &mut dyn FnMut(&str, u64)) -> Result<()> {
        self.outer.list(&self.key(folder), &mut |key, size| visit(&key[self.folder.len() + 1..], size))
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
