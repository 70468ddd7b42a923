//! Counts requests where they leave for the store.

use std::sync::{Arc, Mutex};

use zarrsmith_converter::Result;
use zarrsmith_converter::internals::{ByteRange, ObjectWriter, Store, Version, Visitor};

use super::{Flow, Traffic};
use crate::lock;

/// A store that counts its gets and puts. Asking for a size counts as a get, as it does on a bill.
pub struct Metered {
    inner: Arc<dyn Store>,
    tally: Tally,
}

#[derive(Clone, Default)]
struct Tally(Arc<Mutex<Traffic>>);

impl Tally {
    fn add(&self, kind: fn(&mut Traffic) -> &mut Flow, requests: u64, bytes: usize) {
        let mut traffic = lock(&self.0);
        let flow = kind(&mut traffic);
        flow.requests += requests;
        flow.bytes += bytes as u64;
    }
}

impl Metered {
    /// Counts from zero.
    pub fn new(inner: Arc<dyn Store>) -> Self {
        Self { inner, tally: Tally::default() }
    }

    /// The traffic since the last call.
    pub fn take(&self) -> Traffic {
        std::mem::take(&mut lock(&self.tally.0))
    }
}

impl Store for Metered {
    fn location(&self) -> String {
        self.inner.location()
    }

    fn get(&self, key: &str, part: ByteRange) -> Result<Option<Vec<u8>>> {
        let kind: fn(&mut Traffic) -> &mut Flow = match part {
            ByteRange::Suffix(_) => |traffic| &mut traffic.indexes,
            _ => |traffic| &mut traffic.gets,
        };
        let bytes = self.inner.get(key, part)?;
        self.tally.add(kind, 1, bytes.as_ref().map_or(0, Vec::len));
        Ok(bytes)
    }

    fn size(&self, key: &str) -> Result<Option<u64>> {
        self.tally.add(|traffic| &mut traffic.gets, 1, 0);
        self.inner.size(key)
    }

    fn put(&self, key: &str, bytes: &[u8]) -> Result<()> {
        self.tally.add(|traffic| &mut traffic.puts, 1, bytes.len());
        self.inner.put(key, bytes)
    }

    fn get_versioned(&self, key: &str) -> Result<Option<(Vec<u8>, Version)>> {
        self.inner.get_versioned(key)
    }

    fn put_if(&self, key: &str, bytes: &[u8], expected: Option<&Version>) -> Result<Option<Version>> {
        self.tally.add(|traffic| &mut traffic.puts, 1, bytes.len());
        self.inner.put_if(key, bytes, expected)
    }

    fn create(&self, key: &str) -> Result<Box<dyn ObjectWriter>> {
        self.tally.add(|traffic| &mut traffic.puts, 1, 0);
        Ok(Box::new(MeteredWriter { inner: self.inner.create(key)?, tally: self.tally.clone() }))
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
        self.inner.concurrency()
    }
}

struct MeteredWriter {
    inner: Box<dyn ObjectWriter>,
    tally: Tally,
}

impl ObjectWriter for MeteredWriter {
    fn append(&mut self, bytes: &[u8]) -> Result<()> {
        self.tally.add(|traffic| &mut traffic.puts, 0, bytes.len());
        self.inner.append(bytes)
    }

    fn finish(self: Box<Self>) -> Result<()> {
        self.inner.finish()
    }
}
