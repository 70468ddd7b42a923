//! A store in memory.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Mutex, MutexGuard};

use super::{ByteRange, ObjectWriter, Store};
use crate::{Error, Result};

/// A store in memory. Its clones share their objects.
#[derive(Clone, Debug, Default)]
pub struct MemoryStore {
    objects: Arc<Mutex<BTreeMap<String, Vec<u8>>>>,
    is_remote: bool,
}

impl MemoryStore {
    fn lock(&self) -> MutexGuard<'_, BTreeMap<String, Vec<u8>>> {
        crate::lock(&self.objects)
    }

    /// The same objects, treated as if they lay across a network.
    #[must_use]
    pub fn distant(self) -> Self {
        Self { is_remote: true, ..self }
    }

    /// A copy of every object.
    pub fn objects(&self) -> BTreeMap<String, Vec<u8>> {
        self.lock().clone()
    }
}

fn below<'a>(folder: &str, key: &'a str) -> Option<&'a str> {
    if folder.is_empty() { Some(key) } else { key.strip_prefix(folder)?.strip_prefix('/') }
}

impl Store for MemoryStore {
    fn location(&self) -> String {
        "memory".into()
    }

    fn get(&self, key: &str, part: ByteRange) -> Result<Option<Vec<u8>>> {
        let cut = |bytes: &Vec<u8>| {
            let range = part.within(bytes.len() as u64).map_err(Error::io("read", key))?;
            Ok(bytes[range.start as usize..range.end as usize].to_vec())
        };
        self.lock().get(key).map(cut).transpose()
    }

    fn size(&self, key: &str) -> Result<Option<u64>> {
        Ok(self.lock().get(key).map(|bytes| bytes.len() as u64))
    }

    fn put(&self, key: &str, bytes: &[u8]) -> Result<()> {
        self.lock().insert(key.to_owned(), bytes.to_vec());
        Ok(())
    }

    fn put_new(&self, key: &str, bytes: &[u8]) -> Result<bool> {
        let mut objects = self.lock();
        Ok(!objects.contains_key(key) && objects.insert(key.to_owned(), bytes.to_vec()).is_none())
    }

    fn create(&self, key: &str) -> Result<Box<dyn ObjectWriter>> {
        Ok(Box::new(MemoryWriter { store: self.clone(), key: key.to_owned(), bytes: Vec::new() }))
    }

    fn delete(&self, key: &str) -> Result<()> {
        self.lock().remove(key);
        Ok(())
    }

    fn list(&self, folder: &str, visit: &mut dyn FnMut(&str, u64)) -> Result<()> {
        // Collected first, so that `visit` may use the store.
        let sizes: Vec<_> =
            self.lock().iter().map(|(key, bytes)| (key.clone(), bytes.len() as u64)).collect();
        sizes
            .iter()
            .filter(|(key, _)| below(folder, key).is_some())
            .for_each(|(key, size)| visit(key, *size));
        Ok(())
    }

    fn folders(&self, folder: &str) -> Result<Vec<String>> {
        let name = |key: &String| Some(below(folder, key)?.split_once('/')?.0.to_owned());
        Ok(self.lock().keys().filter_map(name).collect::<BTreeSet<_>>().into_iter().collect())
    }

    fn sync(&self) -> Result<()> {
        Ok(())
    }

    fn is_remote(&self) -> bool {
        self.is_remote
    }
}

struct MemoryWriter {
    store: MemoryStore,
    key: String,
    bytes: Vec<u8>,
}

impl ObjectWriter for MemoryWriter {
    fn append(&mut self, bytes: &[u8]) -> Result<()> {
        self.bytes.extend_from_slice(bytes);
        Ok(())
    }

    fn finish(self: Box<Self>) -> Result<()> {
        self.store.put(&self.key, &self.bytes)
    }
}
