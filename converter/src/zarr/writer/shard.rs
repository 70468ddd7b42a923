//! One shard, streamed: its chunks in C order, then its index (Zarr v3, `sharding_indexed` 1.0).

use std::collections::HashMap;
use std::sync::{Arc, Condvar, Mutex, PoisonError};
use std::time::Duration;

use super::{Encoded, StoredObject};
use crate::Result;
use crate::engine::ThreadPool;
use crate::layout::{Grid, Region};
use crate::lock;
use crate::store::{ObjectWriter, Store};

/// How often a thread that waits for its turn looks whether the run has stopped.
const PATIENCE: Duration = Duration::from_millis(50);

/// The shards of one array that are under way, by their index.
#[derive(Default)]
pub struct OpenShards(Mutex<HashMap<Vec<u64>, Arc<Shard>>>);

impl OpenShards {
    /// The shard at `object` of an array that covers `whole`. The first to ask opens it.
    pub fn get(
        &self,
        object: &[u64],
        objects: &Grid,
        chunks: &Grid,
        whole: &Region,
        key: impl FnOnce() -> String,
    ) -> Arc<Shard> {
        let open = || {
            let region = objects.cell(object);
            Arc::new(Shard::new(key(), chunks.cells(&region), chunks.cells(&region.intersect(whole))))
        };
        lock(&self.0).entry(object.to_vec()).or_insert_with(open).clone()
    }

    /// Forgets a shard that is complete.
    pub fn close(&self, object: &[u64]) {
        lock(&self.0).remove(object);
    }
}

pub struct Shard {
    key: String,
    /// The chunks that the index has room for, and those of them that lie in the array.
    slots: Region,
    chunks: Region,
    state: Mutex<State>,
    turn: Condvar,
}

#[derive(Default)]
struct State {
    /// Made with the first chunk that is not omitted.
    writer: Option<Box<dyn ObjectWriter>>,
    index: Vec<u8>,
    stored: StoredObject,
}

impl Shard {
    fn new(key: String, slots: Region, chunks: Region) -> Self {
        // All ones in both fields of an entry mean that the chunk is absent.
        let state = State { index: vec![u8::MAX; 16 * slots.volume() as usize], ..State::default() };
        Self { key, slots, chunks, state: Mutex::new(state), turn: Condvar::new() }
    }

    /// Its chunks that lie in the array.
    pub fn chunks(&self) -> &Region {
        &self.chunks
    }

    /// Appends chunks from `position` on, once all before them are in. Gives the shard if that completes it.
    pub fn append_at(
        &self,
        position: u64,
        encoded: &[Encoded],
        bytes: &[u8],
        store: &dyn Store,
        pool: &ThreadPool<'_>,
    ) -> Result<Option<StoredObject>> {
        let mut guard = lock(&self.state);
        while guard.stored.hashes.len() as u64 != position {
            pool.check()?;
            guard = self.turn.wait_timeout(guard, PATIENCE).unwrap_or_else(PoisonError::into_inner).0;
        }
        let State { writer, index, stored } = &mut *guard;
        if !bytes.is_empty() {
            let open = writer.take().map_or_else(|| store.create(&self.key), Ok)?;
            writer.insert(open).append(bytes)?;
        }
        for (position, chunk) in (position..).zip(encoded) {
            if let Some((length, _)) = chunk {
                let cell = self.chunks.index_at(position);
                let entry = &mut index[16 * self.slots.position_of(&cell) as usize..][..16];
                entry.copy_from_slice([stored.bytes, *length as u64].map(u64::to_le_bytes).as_flattened());
                stored.bytes += *length as u64;
            }
            stored.hashes.push(chunk.map(|(_, hash)| hash));
        }
        self.turn.notify_all();
        if (stored.hashes.len() as u64) < self.chunks.volume() {
            return Ok(None);
        }
        if let Some(mut writer) = writer.take() {
            index.extend(crc32c::crc32c(index).to_le_bytes());
            writer.append(index)?;
            writer.finish()?;
            stored.bytes += index.len() as u64;
        }
        Ok(Some(std::mem::take(stored)))
    }
}
