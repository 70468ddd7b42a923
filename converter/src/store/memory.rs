//! A store in memory.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Mutex, MutexGuard};

use super::{ByteRange, Listed, ObjectWriter, Store, Version, Visitor};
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

    fn put_if(&self, key: &str, bytes: &[u8], expected: Option<&Version>) -> Result<Option<Version>> {
        let mut objects = self.lock();
        if objects.get(key).map(|it| Version::of_content(it)).as_ref() != expected {
            return Ok(None);
        }
        objects.insert(key.to_owned(), bytes.to_vec());
        Ok(Some(Version::of_content(bytes)))
    }

    fn create(&self, key: &str) -> Result<Box<dyn ObjectWriter>> {
        Ok(Box::new(MemoryWriter { store: self.clone(), key: key.to_owned(), bytes: Vec::new() }))
    }

    fn delete(&self, key: &str) -> Result<()> {
        self.lock().remove(key);
        Ok(())
    }

    fn list_objects(&self, folder: &str, visit: &mut Visitor<'_>) -> Result<()> {
        // Collected first, so that `visit` may use the store.
        let describe = |(key, bytes): (&String, &Vec<u8>)| {
            below(folder, key).map(|_| (key.clone(), bytes.len() as u64, Version::of_content(bytes).tag))
        };
        let objects: Vec<_> = self.lock().iter().filter_map(describe).collect();
        for (key, bytes, tag) in &objects {
            if visit(&Listed { key, bytes: *bytes, modified: None, tag: tag.as_deref() }).is_break() {
                break;
            }
        }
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
