//! The files of a series, of which only a few are open at a time.

use std::sync::{Arc, Condvar, Mutex, PoisonError};

use rustix::process::{Resource, getrlimit};
use serde::{Deserialize, Serialize};

use crate::Result;
use crate::error::Place;
use crate::lock;
use crate::source::Opener;
use crate::source::{ArrayReader, ReadPath, Source, Stamp};

/// An open file takes up to three descriptors, and most must be left for the store.
const DESCRIPTORS_PER_FILE: u64 = 8;

/// One file of the series.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Input {
    pub location: Box<str>,
    pub stamps: Box<[Stamp]>,
    /// Its place among the arguments.
    pub given: u32,
}

/// Which reader of a file is wanted.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Reading {
    pub array: u32,
    pub path: ReadPath,
    pub cache_bytes: u64,
}

#[derive(Default)]
struct Opened {
    reader: Option<(Reading, Arc<dyn ArrayReader>)>,
    source: Option<Arc<dyn Source>>,
}

struct Slot {
    file: u32,
    users: usize,
    opened: Arc<Mutex<Opened>>,
}

pub(super) struct Files {
    pub inputs: Vec<Input>,
    /// How many files may be open at once.
    pub capacity: usize,
    pub open: Opener,
    /// The least recently used first.
    slots: Mutex<Vec<Slot>>,
    freed: Condvar,
}

/// Keeps a file's slot from being given away.
struct InUse<'a> {
    files: &'a Files,
    file: u32,
    opened: Arc<Mutex<Opened>>,
}

impl Files {
    pub fn new(open: Opener) -> Self {
        let allowed = getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX) / DESCRIPTORS_PER_FILE;
        let useful = std::thread::available_parallelism().map_or(1, usize::from).saturating_add(4).max(8);
        let capacity = allowed.clamp(1, useful as u64) as usize;
        Self { inputs: Vec::new(), capacity, open, slots: Mutex::default(), freed: Condvar::new() }
    }

    /// Takes in a file that is open already, and gives its number.
    pub fn add(&mut self, location: &str, given: u32, source: Arc<dyn Source>) -> u32 {
        let file = self.inputs.len() as u32;
        self.inputs.push(Input { location: location.into(), stamps: source.files().into(), given });
        lock(&self.lease(file).opened).source = Some(source);
        file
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

    pub fn name(&self, file: u32) -> &str {
        &self.inputs[file as usize].location
    }

    /// Where an error about one file's variable lies.
    pub fn place(&self, file: u32, variable: &str) -> Place {
        Place::file(self.name(file)).variable(variable)
    }

    /// Gives `work` the reader of one array of one file. It waits while other threads use every slot.
    pub fn with_reader<T>(
        &self,
        file: u32,
        reading: Reading,
        work: impl FnOnce(&dyn ArrayReader) -> Result<T>,
    ) -> Result<T> {
        let lease = self.lease(file);
        let reader = self.reader(file, reading, &mut lock(&lease.opened))?;
        work(&*reader)
    }

    /// Frees the indexes and caches of the readers that nobody is using.
    pub fn drop_readers(&self) {
        for slot in lock(&self.slots).iter().filter(|slot| slot.users == 0) {
            lock(&slot.opened).reader = None;
        }
    }

    fn reader(&self, file: u32, reading: Reading, opened: &mut Opened) -> Result<Arc<dyn ArrayReader>> {
        let reader = match opened.reader.take().filter(|(cached, _)| *cached == reading) {
            Some((_, reader)) => reader,
            None => {
                let source = opened.source.take().map_or_else(|| self.reopen(file), Ok)?;
                opened
                    .source
                    .insert(source)
                    .open(reading.array as usize, reading.path, reading.cache_bytes)?
                    .into()
            }
        };
        opened.reader = Some((reading, Arc::clone(&reader)));
        Ok(reader)
    }

    fn reopen(&self, file: u32) -> Result<Arc<dyn Source>> {
        let Input { location, stamps, .. } = &self.inputs[file as usize];
        let source = (self.open)(location)?;
        if source.files()[..] != stamps[..] {
            let remedy = "Run again once nothing writes to it.";
            return Err(Place::file(location).error("has changed since its header was read", remedy));
        }
        Ok(source)
    }

    fn lease(&self, file: u32) -> InUse<'_> {
        let mut slots = lock(&self.slots);
        let mut slot = loop {
            if let Some(position) = slots.iter().position(|slot| slot.file == file) {
                break slots.remove(position);
            }
            if slots.len() < self.capacity {
                break Slot { file, users: 0, opened: Arc::default() };
            }
            match slots.iter().position(|slot| slot.users == 0) {
                Some(idle) => drop(slots.remove(idle)),
                None => slots = self.freed.wait(slots).unwrap_or_else(PoisonError::into_inner),
            }
        };
        slot.users += 1;
        let opened = Arc::clone(&slot.opened);
        slots.push(slot);
        InUse { files: self, file, opened }
    }
}

impl Drop for InUse<'_> {
    fn drop(&mut self) {
        if let Some(slot) = lock(&self.files.slots).iter_mut().find(|slot| slot.file == self.file) {
            slot.users -= 1;
        }
        self.files.freed.notify_all();
    }
}
