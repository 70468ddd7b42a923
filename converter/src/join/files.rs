//! The files of a series, of which only some are open at a time.

use std::collections::HashMap;
use std::sync::{Arc, Condvar, Mutex, PoisonError};

use rustix::process::{Resource, getrlimit};
use serde::{Deserialize, Serialize};

use super::prepare::{Prepared, PreparedOpener};
use crate::error::Place;
use crate::source::{ArrayReader, ReadPath, Source, Stamp};
use crate::{Result, lock, machine};

/// An open file takes up to three descriptors, and most must be left for the store.
const DESCRIPTORS_PER_FILE: u64 = 8;
/// Small files stay open in greater numbers, so that one opening serves all their variables.
const MOST_OPEN_FILES: u64 = 256;
/// The size of those together. An open file keeps its index in memory.
const OPEN_FILE_BYTES: u64 = 512 << 20;
/// The memory that their descriptions may take.
const OPEN_DESCRIPTION_BYTES: u64 = 4 << 20;

/// One file of the series.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct InputFile {
    pub location: Box<str>,
    pub stamps: Box<[Stamp]>,
    /// Its place among the arguments.
    pub argument: u32,
}

/// Which reader of a file is wanted.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct ReaderKey {
    /// The array of the series that reads, or none for the checks. A file keeps one reader for each.
    pub user: Option<usize>,
    /// The array of the file.
    pub array: u32,
    pub path: ReadPath,
    pub cache_bytes: u64,
}

#[derive(Default)]
struct OpenFile {
    readers: Vec<(ReaderKey, Arc<dyn ArrayReader>)>,
    source: Option<Arc<dyn Source>>,
}

#[derive(Default)]
struct Slot {
    users: usize,
    last_used: u64,
    open: Arc<Mutex<OpenFile>>,
}

#[derive(Default)]
struct Slots {
    by_file: HashMap<u32, Slot>,
    clock: u64,
}

pub(super) struct Files {
    pub inputs: Vec<InputFile>,
    /// How many files may be open at once.
    pub capacity: usize,
    /// The store that the files are compared with, if any. Its number follows theirs.
    pub store: Option<Arc<dyn Source>>,
    /// Set if `inputs` come from a saved plan: the stamps of those that this process has opened. Unlike saved stamps,
    /// they can look at a bucket again.
    pub reopened: Option<Mutex<HashMap<u32, Vec<Stamp>>>>,
    open: PreparedOpener,
    slots: Mutex<Slots>,
    freed: Condvar,
}

/// Keeps a file from being closed to make room for another.
struct Pinned<'a> {
    files: &'a Files,
    file: u32,
    open: Arc<Mutex<OpenFile>>,
}

fn allowed_by_descriptors() -> u64 {
    (getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX) / DESCRIPTORS_PER_FILE).max(1)
}

impl Files {
    pub fn new(open: PreparedOpener) -> Self {
        let capacity =
            allowed_by_descriptors().min(machine::cores().saturating_add(4).max(8) as u64) as usize;
        Self {
            inputs: Vec::new(),
            capacity,
            store: None,
            reopened: None,
            open,
            slots: Mutex::default(),
            freed: Condvar::new(),
        }
    }

    /// Raises the capacity if the files are small. The description of each takes up to `description_bytes`.
    pub fn allow_more_if_small(&mut self, description_bytes: u64) {
        // An open copy cannot leave the cache that bounds scratch space, and a stamp has only its packed size.
        if self.inputs.iter().any(|it| it.stamps.iter().any(Stamp::is_copied)) {
            return;
        }
        let sizes = self.inputs.iter().map(|it| it.stamps.iter().map(|stamp| stamp.bytes).sum::<u64>());
        let by_size = OPEN_FILE_BYTES / sizes.max().unwrap_or(0).max(1);
        let by_memory = OPEN_DESCRIPTION_BYTES / description_bytes.max(1);
        self.set_capacity(by_size.min(by_memory).min(MOST_OPEN_FILES).max(self.capacity as u64));
    }

    /// Lets so many files be open at once, as far as the limit on descriptors allows.
    pub fn set_capacity(&mut self, files: u64) {
        self.capacity = files.clamp(1, allowed_by_descriptors()) as usize;
    }

    /// Takes in a file, which may still be open, and gives its number.
    pub fn add(&mut self, input: InputFile, source: Option<Arc<dyn Source>>) -> u32 {
        let file = self.inputs.len() as u32;
        self.inputs.push(input);
        if source.is_some() {
            lock(&self.pin(file).open).source = source;
        }
        file
    }

    /// Fails if any file has changed since its header was read.
    pub fn require_unchanged(&self) -> Result<()> {
        let reopened = self.reopened.as_ref().map(|it| lock(it).clone()).unwrap_or_default();
        let stamps = self
            .inputs
            .iter()
            .zip(0..)
            .flat_map(|(input, file)| reopened.get(&file).map_or(&input.stamps[..], Vec::as_slice));
        Stamp::require_all_unchanged(&stamps.cloned().collect::<Vec<_>>())
    }

    /// All of them, for messages.
    pub fn location(&self) -> String {
        match &self.inputs[..] {
            [first, .., last] => {
                format!("{} to {} ({} files)", first.location, last.location, self.inputs.len())
            }
            inputs => inputs.iter().map(|it| &*it.location).collect(),
        }
    }

    pub fn name(&self, file: u32) -> String {
        let name = self.inputs.get(file as usize).map(|it| it.location.to_string());
        name.or_else(|| Some(self.store.as_ref()?.location())).unwrap_or_default()
    }

    /// A file's name without its folders, for notes that the store may keep.
    pub fn base_name(&self, file: u32) -> String {
        super::stacked::tail(&self.name(file), 1)
    }

    /// Where an error about one file's variable lies.
    pub fn place(&self, file: u32, variable: &str) -> Place {
        Place::file(self.name(file)).variable(variable)
    }

    /// Gives `work` one file, prepared. It waits while other threads use every slot, and must not ask for another.
    pub fn with_source<T>(&self, file: u32, work: impl FnOnce(&dyn Source) -> Result<T>) -> Result<T> {
        let pinned = self.pin(file);
        let source = self.source(file, &mut lock(&pinned.open))?;
        work(&*source)
    }

    /// [`Self::with_source`], for the reader of one array.
    pub fn with_reader<T>(
        &self,
        file: u32,
        key: ReaderKey,
        work: impl FnOnce(&dyn ArrayReader) -> Result<T>,
    ) -> Result<T> {
        let pinned = self.pin(file);
        let reader = self.reader(file, key, &mut lock(&pinned.open))?;
        work(&*reader)
    }

    /// Whether a file is remote, and read where it is.
    pub fn is_read_by_ranges(&self, file: u32) -> bool {
        self.inputs.get(file as usize).is_some_and(|it| it.stamps.iter().any(Stamp::is_ranged))
    }

    /// Whether opening a file takes a request, because this process has its stamp from a saved plan only.
    pub fn is_unseen(&self, file: u32) -> bool {
        self.reopened.as_ref().is_some_and(|it| !lock(it).contains_key(&file))
    }

    /// Frees the indexes and caches of the readers of one [`ReaderKey::user`].
    pub fn drop_readers(&self, user: Option<usize>) {
        let open: Vec<_> = lock(&self.slots).by_file.values().map(|slot| Arc::clone(&slot.open)).collect();
        open.iter().for_each(|file| lock(file).readers.retain(|(key, _)| key.user != user));
    }

    fn reader(&self, file: u32, key: ReaderKey, open: &mut OpenFile) -> Result<Arc<dyn ArrayReader>> {
        if let Some((_, reader)) = open.readers.iter().find(|(known, _)| *known == key) {
            return Ok(Arc::clone(reader));
        }
        open.readers.retain(|(known, _)| known.user != key.user);
        let reader = self.source(file, open)?.open(key.array as usize, key.path, key.cache_bytes)?.into();
        open.readers.push((key, Arc::clone(&reader)));
        Ok(reader)
    }

    fn source(&self, file: u32, open: &mut OpenFile) -> Result<Arc<dyn Source>> {
        let store = self.store.as_ref().filter(|_| file as usize == self.inputs.len());
        if let Some(source) = open.source.as_ref().or(store) {
            return Ok(Arc::clone(source));
        }
        let InputFile { location, stamps, .. } = &self.inputs[file as usize];
        match (self.open)(location)? {
            Prepared::Source(source) if source.files()[..] == stamps[..] => {
                if let Some(reopened) = &self.reopened {
                    lock(reopened).entry(file).or_insert_with(|| source.files());
                }
                Ok(Arc::clone(open.source.insert(source)))
            }
            _ => Err(Place::file(location)
                .error("has changed since its header was read", "Run again once nothing writes to it.")),
        }
    }

    fn pin(&self, file: u32) -> Pinned<'_> {
        // Declared first, so that the file is closed only after the lock is released.
        let mut _evicted = None;
        let mut slots = lock(&self.slots);
        while !slots.by_file.contains_key(&file) && slots.by_file.len() >= self.capacity {
            let idle = slots.by_file.iter().filter(|(_, slot)| slot.users == 0);
            match idle.min_by_key(|(_, slot)| slot.last_used).map(|(file, _)| *file) {
                Some(oldest) => _evicted = slots.by_file.remove(&oldest),
                None => slots = self.freed.wait(slots).unwrap_or_else(PoisonError::into_inner),
            }
        }
        slots.clock += 1;
        let now = slots.clock;
        let slot = slots.by_file.entry(file).or_default();
        (slot.users, slot.last_used) = (slot.users + 1, now);
        Pinned { files: self, file, open: Arc::clone(&slot.open) }
    }
}

impl Drop for Pinned<'_> {
    fn drop(&mut self) {
        if let Some(slot) = lock(&self.files.slots).by_file.get_mut(&self.file) {
            slot.users -= 1;
        }
        self.files.freed.notify_all();
    }
}
