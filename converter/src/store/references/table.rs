//! A store in memory whose objects are bytes or references, as in a kerchunk file.

use std::collections::{BTreeMap, HashMap};
use std::ops::Bound;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, MutexGuard};

use bytes::Bytes;

use super::resolver::PARALLEL_REQUESTS;
use super::{Reference, ReferencedFile, Resolver};
use crate::machine::{MetadataSize, budget};
use crate::model::join_path;
use crate::store::{ByteRange, Listed, OWN_FOLDER, ObjectWriter, Store, Version, Visitor, is_url};
use crate::{Error, Result, lock};

/// How many keys a listing copies at a time, so that its visitor may use the store.
const KEYS_PER_PAGE: usize = 1024;

/// One object.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Entry {
    Inline(Bytes),
    Reference(Reference),
}

/// The objects of a kerchunk file. Its clones share them. A write changes only the table.
#[derive(Clone)]
pub struct ReferenceTable(Arc<Shared>);

struct Shared {
    location: String,
    entries: Mutex<BTreeMap<String, Entry>>,
    resolver: Resolver,
    is_remote: AtomicBool,
    is_changed: AtomicBool,
}

impl Entry {
    /// The file that it points into.
    pub fn file(&self) -> Option<&Arc<ReferencedFile>> {
        if let Self::Reference(reference) = self { Some(&reference.file) } else { None }
    }
}

/// Whether `key` is a writer's own, such as its lease, which no kerchunk file keeps.
fn is_own(key: &str) -> bool {
    key.split('/').any(|name| name.starts_with(OWN_FOLDER))
}

impl ReferenceTable {
    /// About the memory of one entry without any inline bytes, in the table and once more as text.
    pub const ENTRY_BYTES: u64 = 400;

    /// The table that messages call `location`.
    pub fn new(location: String, entries: BTreeMap<String, Entry>, resolver: Resolver) -> Self {
        let is_remote = entries.values().filter_map(Entry::file).any(|it| is_url(&it.location)).into();
        Self(Arc::new(Shared {
            location,
            entries: entries.into(),
            resolver,
            is_remote,
            is_changed: false.into(),
        }))
    }

    fn lock(&self) -> MutexGuard<'_, BTreeMap<String, Entry>> {
        lock(&self.0.entries)
    }

    /// Gives `work` every object but the writer's own, in the order of their keys.
    pub fn with_entries<T>(&self, work: impl FnOnce(&BTreeMap<String, Entry>) -> T) -> T {
        let mut entries = self.lock();
        entries.retain(|key, _| !is_own(key));
        work(&entries)
    }

    /// Whether any of those has been written or removed.
    pub fn is_changed(&self) -> bool {
        self.0.is_changed.load(Ordering::Relaxed)
    }

    fn set(&self, entries: &mut BTreeMap<String, Entry>, key: &str, entry: Option<Entry>) {
        self.0.is_changed.fetch_or(entries.get(key) != entry.as_ref() && !is_own(key), Ordering::Relaxed);
        match entry {
            Some(entry) => entries.insert(key.to_owned(), entry),
            None => entries.remove(key),
        };
    }

    fn entry(&self, key: &str) -> Option<Entry> {
        self.lock().get(key).cloned()
    }
}

impl Store for ReferenceTable {
    fn location(&self) -> String {
        self.0.location.clone()
    }

    fn get(&self, key: &str, part: ByteRange) -> Result<Option<Vec<u8>>> {
        let read = |entry| match entry {
            Entry::Reference(reference) => self.0.resolver.read(&reference, &part),
            Entry::Inline(bytes) => {
                let range = part.within(bytes.len() as u64).map_err(Error::io("read", key))?;
                Ok(bytes[range.start as usize..range.end as usize].to_vec())
            }
        };
        self.entry(key).map(read).transpose()
    }

    fn get_many(&self, requests: &[(String, ByteRange)]) -> Result<Vec<Option<Vec<u8>>>> {
        let (mut found, mut references, mut places) = (vec![None; requests.len()], Vec::new(), Vec::new());
        for (number, (key, part)) in requests.iter().enumerate() {
            match self.reference(key)? {
                Some(reference) => {
                    references.push((reference, part.clone()));
                    places.push(number);
                }
                None => found[number] = self.get(key, part.clone())?,
            }
        }
        let parts = self.0.resolver.read_many(&references)?;
        places.into_iter().zip(parts).for_each(|(number, bytes)| found[number] = Some(bytes));
        Ok(found)
    }

    fn size(&self, key: &str) -> Result<Option<u64>> {
        let measure = |entry| match entry {
            Entry::Reference(reference) => self.0.resolver.size(&reference),
            Entry::Inline(bytes) => Ok(bytes.len() as u64),
        };
        self.entry(key).map(measure).transpose()
    }

    fn put(&self, key: &str, bytes: &[u8]) -> Result<()> {
        budget::require(&self.0.location, bytes.len() as u64, &MetadataSize::default())?;
        self.set(&mut self.lock(), key, Some(Entry::Inline(Bytes::copy_from_slice(bytes))));
        Ok(())
    }

    fn put_if(&self, key: &str, bytes: &[u8], expected: Option<&Version>) -> Result<Option<Version>> {
        let mut entries = self.lock();
        let is_expected = match entries.get(key) {
            Some(Entry::Inline(found)) => Some(&Version::of_content(found)) == expected,
            found => found.is_none() && expected.is_none(),
        };
        Ok(is_expected.then(|| {
            self.set(&mut entries, key, Some(Entry::Inline(Bytes::copy_from_slice(bytes))));
            Version::of_content(bytes)
        }))
    }

    fn put_references(&self, references: &[(String, Reference)]) -> Result<()> {
        self.0.is_remote.fetch_or(references.iter().any(|it| is_url(&it.1.file.location)), Ordering::Relaxed);
        let mut entries = self.lock();
        references
            .iter()
            .for_each(|(key, it)| self.set(&mut entries, key, Some(Entry::Reference(it.clone()))));
        Ok(())
    }

    fn reference(&self, key: &str) -> Result<Option<Reference>> {
        Ok(if let Some(Entry::Reference(reference)) = self.entry(key) { Some(reference) } else { None })
    }

    fn referenced_files(&self) -> Result<Vec<Arc<ReferencedFile>>> {
        let entries = self.lock();
        let files: HashMap<_, _> =
            entries.values().filter_map(Entry::file).map(|it| (&it.location, it)).collect();
        let mut files: Vec<_> = files.into_values().cloned().collect();
        files.sort_by(|a, b| a.location.cmp(&b.location));
        Ok(files)
    }

    fn create(&self, key: &str) -> Result<Box<dyn ObjectWriter>> {
        Ok(Box::new(TableWriter { table: self.clone(), key: key.to_owned(), bytes: Vec::new() }))
    }

    fn delete(&self, key: &str) -> Result<()> {
        self.set(&mut self.lock(), key, None);
        Ok(())
    }

    fn list_objects(&self, folder: &str, visit: &mut Visitor<'_>) -> Result<()> {
        let prefix = join_path(folder, "");
        let mut from = Bound::Included(prefix.clone());
        loop {
            let describe = |(key, entry): (&String, &Entry)| match entry {
                Entry::Inline(bytes) => (key.clone(), bytes.len() as u64),
                Entry::Reference(reference) => (key.clone(), reference.length().unwrap_or(0)),
            };
            let entries = self.lock();
            let inside = entries.range((from, Bound::Unbounded)).take_while(|it| it.0.starts_with(&prefix));
            let mut page: Vec<_> = inside.take(KEYS_PER_PAGE).map(describe).collect();
            drop(entries);
            let mut listed =
                page.iter().map(|(key, bytes)| Listed { key, bytes: *bytes, modified: None, tag: None });
            let is_ended = listed.any(|it| visit(&it).is_break());
            match page.pop() {
                Some((last, _)) if !is_ended => from = Bound::Excluded(last),
                _ => return Ok(()),
            }
        }
    }

    fn folders(&self, folder: &str) -> Result<Vec<String>> {
        let (entries, prefix, mut names) = (self.lock(), join_path(folder, ""), Vec::new());
        let mut from = Bound::Included(prefix.clone());
        while let Some((key, _)) = entries.range((from, Bound::Unbounded)).next()
            && let Some(rest) = key.strip_prefix(&prefix)
        {
            from = match rest.split_once('/') {
                Some((name, _)) => {
                    names.push(name.to_owned());
                    // The digit follows the slash in ASCII, so this passes over all that is in the folder.
                    Bound::Included(format!("{prefix}{name}0"))
                }
                None => Bound::Excluded(key.clone()),
            };
        }
        names.retain(|name| !name.is_empty());
        names.sort();
        Ok(names)
    }

    fn sync(&self) -> Result<()> {
        Ok(())
    }

    fn concurrency(&self) -> usize {
        if self.is_remote() { PARALLEL_REQUESTS } else { 1 }
    }

    fn is_remote(&self) -> bool {
        self.0.is_remote.load(Ordering::Relaxed)
    }
}

struct TableWriter {
    table: ReferenceTable,
    key: String,
    bytes: Vec<u8>,
}

impl ObjectWriter for TableWriter {
    fn append(&mut self, bytes: &[u8]) -> Result<()> {
        self.bytes.extend_from_slice(bytes);
        Ok(())
    }

    fn finish(self: Box<Self>) -> Result<()> {
        self.table.put(&self.key, &self.bytes)
    }
}
