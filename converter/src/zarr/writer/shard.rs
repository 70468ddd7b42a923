//! One shard, streamed: its chunks in C order, then its index (Zarr v3, `sharding_indexed` 1.0).

use std::collections::HashMap;
use std::sync::{Arc, Condvar, Mutex, PoisonError};
use std::time::Duration;

use super::{ChunkHash, Encoded, StoredObject};
use crate::engine::ThreadPool;
use crate::layout::Region;
use crate::store::{ObjectWriter, Store};
use crate::zarr::shard::Index;
use crate::{Result, lock};

/// How often a thread that waits for its turn looks whether the run has stopped.
const STOP_CHECK_INTERVAL: Duration = Duration::from_millis(50);

/// The most that a shard can take whose `slots` hold `bytes` before they are encoded. A codec adds a header and a
/// small share to a chunk that does not compress, and the index adds its entry.
pub(super) fn most_shard_bytes(bytes: u64, slots: u64) -> u64 {
    bytes.saturating_add(bytes / 64).saturating_add(slots.saturating_mul(128))
}

/// Lays out one shard.
struct ShardWriter {
    key: String,
    /// Made with the first chunk that is not omitted.
    object: Option<Box<dyn ObjectWriter>>,
    index: Index,
    length: u64,
    most_bytes: u64,
}

impl ShardWriter {
    fn new(key: String, slots: u64, bytes: u64) -> Self {
        let most_bytes = most_shard_bytes(bytes, slots);
        Self { key, object: None, index: Index::empty(slots), length: 0, most_bytes }
    }

    /// Appends `bytes`, which hold chunks of these slots and lengths back to back.
    fn append(
        &mut self,
        store: &dyn Store,
        chunks: impl Iterator<Item = (u64, usize)>,
        bytes: &[u8],
    ) -> Result<()> {
        if !bytes.is_empty() {
            let mut object = self.object.take().map_or_else(|| store.create(&self.key), Ok)?;
            if self.length == 0 {
                object.limit_to(self.most_bytes);
            }
            self.object.insert(object).append(bytes)?;
        }
        for (slot, length) in chunks {
            self.index.set(slot, self.length, length as u64);
            self.length += length as u64;
        }
        Ok(())
    }

    /// Makes the shard appear and gives its length. A shard without chunks is omitted, and has the length zero.
    fn finish(&mut self) -> Result<u64> {
        let Some(mut object) = self.object.take() else { return Ok(0) };
        let index = std::mem::replace(&mut self.index, Index::empty(0)).encode();
        object.append(&index)?;
        object.finish()?;
        Ok(self.length + index.len() as u64)
    }
}

/// Writes a shard whose encoded chunks are all at hand: one for each slot in C order, or none if it is absent.
pub fn put_shard(store: &dyn Store, key: &str, chunks: &[Option<impl AsRef<[u8]>>]) -> Result<()> {
    let present = || (0_u64..).zip(chunks).filter_map(|(slot, chunk)| Some((slot, chunk.as_ref()?.as_ref())));
    let bytes = present().map(|(_, chunk)| chunk).collect::<Vec<&[u8]>>().concat();
    let mut shard = ShardWriter::new(key.to_owned(), chunks.len() as u64, bytes.len() as u64);
    shard.append(store, present().map(|(slot, chunk)| (slot, chunk.len())), &bytes)?;
    shard.finish().map(drop)
}

/// The shards of one array that are under way, by their index.
#[derive(Default)]
pub struct OpenShards(Mutex<HashMap<Vec<u64>, Arc<OpenShard>>>);

impl OpenShards {
    /// The shard at `object`. The first thread to ask opens it.
    pub(super) fn get(&self, object: &[u64], open: impl FnOnce() -> OpenShard) -> Arc<OpenShard> {
        lock(&self.0).entry(object.to_vec()).or_insert_with(|| Arc::new(open())).clone()
    }

    /// Forgets a shard that is complete.
    pub(super) fn close(&self, object: &[u64]) {
        lock(&self.0).remove(object);
    }
}

/// A shard that threads append to in turn, so that its bytes do not depend on their timing.
pub(super) struct OpenShard {
    /// The chunks that the index has room for, and those of them that lie in the array.
    slots: Region,
    chunks: Region,
    /// With the hashes of the chunks that are in.
    state: Mutex<(ShardWriter, Vec<Option<ChunkHash>>)>,
    appended: Condvar,
}

impl OpenShard {
    /// `bytes` is the size of its elements before they are encoded.
    pub fn new(key: String, slots: Region, chunks: Region, bytes: u64) -> Self {
        let state = Mutex::new((ShardWriter::new(key, slots.volume(), bytes), Vec::new()));
        Self { slots, chunks, state, appended: Condvar::new() }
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
        let slot = |position| self.slots.position_of(&self.chunks.index_at(position));
        let present = (position..).zip(encoded).filter_map(|(at, chunk)| chunk.map(|it| (slot(at), it.0)));
        let present: Vec<_> = present.collect();
        let mut state = lock(&self.state);
        while state.1.len() as u64 != position {
            pool.check()?;
            state = self
                .appended
                .wait_timeout(state, STOP_CHECK_INTERVAL)
                .unwrap_or_else(PoisonError::into_inner)
                .0;
        }
        let (writer, hashes) = &mut *state;
        writer.append(store, present.into_iter(), bytes)?;
        hashes.extend(encoded.iter().map(|chunk| chunk.map(|(_, hash)| hash)));
        self.appended.notify_all();
        if (hashes.len() as u64) < self.chunks.volume() {
            return Ok(None);
        }
        Ok(Some(StoredObject { bytes: writer.finish()?, hashes: std::mem::take(hashes) }))
    }
}
