//! The one writer of chunks and shards.
//!
//! [`ChunkPacker`] gives a chunk its stored form. [`ArrayWriter`] shares the chunks of a block among threads, and
//! puts them as objects or streams them into shards. A [`ChunkSupply`] decides which chunks are new: all of them in
//! a conversion ([`ArraySink`]), the dirty ones in an append or an update.

mod pack;
mod queue;
mod shard;
mod sink;
mod target;

use std::ops::Range;

pub use pack::ChunkPacker;
pub(crate) use pack::Encoded;
use queue::ShardQueue;
use shard::OpenShard;
pub(crate) use shard::OpenShards;
pub use shard::put_shard;
pub use sink::{ArraySink, Ledger};
pub use target::Target;

use crate::Result;
pub use crate::codec::encode::ChunkEncoder;
pub use crate::codec::hash::ChunkHash;
use crate::engine::{Lane, ThreadPool};
use crate::layout::{Grid, Region};
use crate::model::block::{Scratch, sized};
use crate::model::{Array, volume};
use crate::plan::BATCH_BYTES;
use crate::store::Store;

/// Keeps cancellation prompt and threads evenly loaded when chunks are tiny.
const MOST_CHUNKS_PER_BATCH: u64 = 256;

/// How many chunks of so many bytes a thread takes at a time.
pub(crate) fn chunks_per_batch(chunk_bytes: usize) -> u64 {
    (BATCH_BYTES / chunk_bytes as u64).clamp(1, MOST_CHUNKS_PER_BATCH)
}

/// A chunk or a shard that is finished.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct StoredObject {
    /// Zero if the object is omitted.
    pub bytes: u64,
    /// For each of its chunks inside the array, in C order; none for one that is omitted.
    pub hashes: Vec<Option<ChunkHash>>,
}

/// The new chunks that one thread has encoded, in C order, with their bytes back to back.
pub(crate) struct Batch<'a> {
    indices: Vec<Vec<u64>>,
    chunks: Vec<Encoded>,
    bytes: &'a mut [u8],
    length: usize,
}

impl Batch<'_> {
    /// Adds the chunk at `index`, which `encode` writes to the start of the buffer that it is given.
    pub fn add(
        &mut self,
        index: Vec<u64>,
        encode: impl FnOnce(&[u64], &mut [u8]) -> Result<Encoded>,
    ) -> Result<()> {
        let chunk = encode(&index, &mut self.bytes[self.length..])?;
        self.length += length_of(&chunk);
        self.indices.push(index);
        self.chunks.push(chunk);
        Ok(())
    }
}

fn length_of(chunk: &Encoded) -> usize {
    chunk.map_or(0, |(length, _)| length)
}

/// Gives an [`ArrayWriter`] the chunks of one block, and learns which objects are finished.
pub(crate) trait ChunkSupply: Sync {
    /// The key of a chunk without shards, or of a shard.
    fn key(&self, object: &[u64]) -> String;

    /// Whether a shard is to be written. The answer must be the same for all blocks of a task.
    fn wants_shard(&self, shard: &[u64]) -> bool;

    /// Adds the new ones among the chunks `cells` to `batch`. The writer has taken the `back` buffer of `scratch`.
    fn encode(&self, cells: &Region, scratch: &mut Scratch, batch: &mut Batch<'_>) -> Result<()>;

    /// The box of chunks that the blocks cover together, if that is not the whole array.
    fn covered(&self) -> Option<&Region> {
        None
    }

    /// The old form of the first few of `chunks`, which are in one shard and not new, with their bytes back to back.
    /// By default there is none, and they are omitted.
    fn kept(&self, chunks: &mut dyn Iterator<Item = Vec<u64>>) -> Result<(Vec<Encoded>, Vec<u8>)> {
        Ok((vec![None; chunks.count()], Vec::new()))
    }

    /// Called once the object is in the store, or is known to be omitted.
    fn finished(&self, object: &[u64], stored: StoredObject) -> Result<()>;
}

/// Writes the objects of one array.
pub(crate) struct ArrayWriter<'a> {
    pub store: &'a dyn Store,
    pub array: &'a Array,
    pub chunks: &'a Grid,
    pub objects: &'a Grid,
    /// None without shards. A shard stays open from one block of a task to the next.
    pub shards: Option<&'a OpenShards>,
    pub chunks_per_batch: u64,
}

impl ArrayWriter<'_> {
    /// Stores the chunks of `block`, on as many threads as are idle.
    pub fn write(&self, block: &Region, supply: &dyn ChunkSupply, lane: &mut Lane<'_>) -> Result<()> {
        let (pool, chunk_elements) = (lane.pool(), volume(&self.chunks.largest_cell()));
        let bound = ChunkEncoder::bound(self.array.bytes_of(chunk_elements) as usize);
        let batches_of =
            |region: &Region| self.chunks.batches(region, self.chunks_per_batch * chunk_elements);
        let advance = |region: Region| pool.advance(region.volume() * self.array.data_type.size() as u64);
        let Some(shards) = self.shards else {
            let batches = batches_of(block);
            return lane.share(batches.count(), |number, scratch| {
                encode(supply, &batches.cells(number), bound, scratch, |batch| {
                    self.put_chunks(supply, batch)
                })?;
                advance(batches.region(number));
                Ok(())
            });
        };
        let objects = self.objects.cells(block);
        let part_of = |object: &[u64]| self.objects.cell(object).intersect(block);
        let count_batches = |object: Vec<u64>| {
            if supply.wants_shard(&object) {
                return batches_of(&part_of(&object)).evened().count();
            }
            advance(part_of(&object));
            0
        };
        let queue = ShardQueue::new(objects.indices().map(count_batches).collect());
        lane.share(queue.batches(), |_, scratch| {
            let Some(assignment) = queue.take() else { return Ok(()) };
            let (object, number) = (objects.index_at(assignment.shard as u64), assignment.batch);
            let batches = batches_of(&part_of(&object)).evened();
            let cells = batches.cells(number);
            let shard = shards.get(&object, || self.open_shard(supply, &object));
            let appender =
                Appender { store: self.store, supply, shards, object: &object, shard: &shard, pool };
            encode(supply, &cells, bound, scratch, |batch| appender.append_batch(&cells, batch))?;
            advance(batches.region(number));
            Ok(())
        })
    }

    fn open_shard(&self, supply: &dyn ChunkSupply, object: &[u64]) -> OpenShard {
        let region = self.objects.cell(object);
        let inside = region.intersect(&Region::whole(&self.array.shape));
        let bytes = self.array.bytes_of(region.volume());
        OpenShard::new(supply.key(object), self.chunks.cells(&region), self.chunks.cells(&inside), bytes)
    }

    /// The chunks of a batch are put together, so that a distant store costs one round trip for them all.
    fn put_chunks(&self, supply: &dyn ChunkSupply, batch: &Batch<'_>) -> Result<()> {
        let (chunks, mut rest) = (batch.indices.iter().zip(&batch.chunks), &*batch.bytes);
        let objects: Vec<_> = (chunks.clone())
            .filter_map(|(index, chunk)| Some((supply.key(index), rest.split_off(..(*chunk)?.0)?)))
            .collect();
        self.store.put_many(&objects)?;
        for (index, chunk) in chunks {
            let hashes = vec![chunk.map(|(_, hash)| hash)];
            supply.finished(index, StoredObject { bytes: length_of(chunk) as u64, hashes })?;
        }
        Ok(())
    }
}

/// Encodes the new chunks of `cells`, each of up to `bound` bytes, and hands them to `store`.
fn encode(
    supply: &dyn ChunkSupply,
    cells: &Region,
    bound: usize,
    scratch: &mut Scratch,
    store: impl FnOnce(&Batch<'_>) -> Result<()>,
) -> Result<()> {
    let mut buffer = std::mem::take(&mut scratch.back);
    let bytes = sized(&mut buffer, cells.volume() as usize * bound);
    let mut batch = Batch { indices: Vec::new(), chunks: Vec::new(), bytes, length: 0 };
    let outcome = supply.encode(cells, scratch, &mut batch).and_then(|()| store(&batch));
    scratch.back = buffer;
    outcome
}

/// One thread's access to an open shard. Positions count the shard's chunks inside the array, in C order.
struct Appender<'a> {
    store: &'a dyn Store,
    supply: &'a dyn ChunkSupply,
    shards: &'a OpenShards,
    object: &'a [u64],
    shard: &'a OpenShard,
    pool: &'a ThreadPool<'a>,
}

impl Appender<'_> {
    /// Appends the new chunks of `cells`, and the kept ones that come before and between them. The batch with the
    /// last covered chunk also appends the rest of the shard.
    fn append_batch(&self, cells: &Region, batch: &Batch<'_>) -> Result<()> {
        let chunks = self.shard.chunks();
        let covered = chunks.intersect(self.supply.covered().unwrap_or(chunks));
        let end_of_first = |count: u64| match count {
            0 => 0,
            _ if count == covered.volume() => chunks.volume(),
            _ => chunks.position_of(&covered.index_at(count - 1)) + 1,
        };
        let first = covered.position_of(&cells.start);
        let (mut next, end) = (end_of_first(first), end_of_first(first + cells.volume()));
        let positions: Vec<_> = batch.indices.iter().map(|index| chunks.position_of(index)).collect();
        let (mut later_chunks, mut later_bytes) = (&batch.chunks[..], &*batch.bytes);
        for run in positions.chunk_by(|a, b| a + 1 == *b) {
            let (new, bytes);
            (new, later_chunks) = later_chunks.split_at(run.len());
            (bytes, later_bytes) = later_bytes.split_at(new.iter().map(length_of).sum());
            self.append_kept(next..run[0])?;
            self.append(run[0], new, bytes)?;
            next = run[0] + run.len() as u64;
        }
        self.append_kept(next..end)
    }

    fn append_kept(&self, mut positions: Range<u64>) -> Result<()> {
        while !positions.is_empty() {
            let mut indices = positions.clone().map(|position| self.shard.chunks().index_at(position));
            let (chunks, bytes) = self.supply.kept(&mut indices)?;
            self.append(positions.start, &chunks, &bytes)?;
            positions.start += chunks.len() as u64;
        }
        Ok(())
    }

    fn append(&self, position: u64, chunks: &[Encoded], bytes: &[u8]) -> Result<()> {
        let Some(stored) = self.shard.append_at(position, chunks, bytes, self.store, self.pool)? else {
            return Ok(());
        };
        self.shards.close(self.object);
        self.supply.finished(self.object, stored)
    }
}
