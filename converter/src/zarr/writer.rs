//! Turns blocks into stored objects: cuts out chunks, omits those that are safe to omit, encodes the others,
//! and assembles shards.

mod pack;
mod shard;
mod target;

pub use crate::codec::encode::ChunkEncoder;
pub(crate) use pack::{ChunkPacker, Encoded};
pub(crate) use shard::{OpenShards, Shard};
pub use target::Target;

pub use crate::codec::hash::ChunkHash;
use crate::engine::{Drain, Lane, ThreadPool};
use crate::layout::{Grid, Region};
use crate::model::block::{Block, Scratch, sized};
use crate::model::volume;

use super::metadata;
use crate::Result;
use crate::engine::{ArrayReader, ChunkRequest};
use crate::plan::BATCH_BYTES;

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

/// Keeps track of finished objects, which are numbered in C order within their array.
pub trait Ledger: Sync {
    /// Whether an earlier run finished the object.
    fn has(&self, array: usize, object: u64) -> bool;

    /// Called once the object is in the store.
    fn add(&self, array: usize, object: u64, stored: StoredObject) -> Result<()>;
}

/// The drain that stores one array.
pub struct ArraySink<'a> {
    target: Target<'a>,
    ledger: &'a dyn Ledger,
    whole: Region,
    chunks: Grid,
    objects: Grid,
    packer: ChunkPacker,
    shards: OpenShards,
    copies: bool,
}

/// Where chunks come from.
#[derive(Clone, Copy)]
enum Feed<'a> {
    Block(&'a Block<'a>),
    /// A source that has most of them as they are to be stored.
    Source(&'a dyn ArrayReader),
}

impl<'a> ArraySink<'a> {
    /// A sink that tells `ledger` of each object, and passes over those that it has.
    pub fn new(target: Target<'a>, ledger: &'a dyn Ledger) -> Self {
        Self {
            target,
            ledger,
            whole: Region::whole(&target.array.shape),
            chunks: target.layout.chunk_grid(),
            objects: target.layout.object_grid(),
            packer: ChunkPacker::new(
                &target.array.data_type,
                target.layout.codec,
                metadata::fill_value(target.array, target.format),
                target.hash,
            ),
            shards: OpenShards::default(),
            copies: false,
        }
    }

    /// The same sink, copying the chunks that the source has in the target's codec, or not.
    #[must_use]
    pub fn copying(self, copies: bool) -> Self {
        Self { copies, ..self }
    }

    fn number(&self, object: &[u64]) -> u64 {
        self.objects.cells(&self.whole).position_of(object)
    }

    fn key(&self, object: &[u64]) -> String {
        metadata::chunk_key(&self.target.array.path, object, self.target.format)
    }

    /// The most bytes that a chunk has before it is compressed.
    fn chunk_bytes(&self) -> usize {
        self.target.array.bytes_of(volume(&self.target.layout.chunks)) as usize
    }

    /// Puts the stored form of the chunk at `cell` into the start of `out`.
    fn take(&self, feed: Feed<'_>, cell: &[u64], buffer: &mut Vec<u8>, out: &mut [u8]) -> Result<Encoded> {
        let region = self.chunks.cell(cell);
        let source = match feed {
            Feed::Block(block) => return self.packer.cut(block, &region, buffer, out),
            Feed::Source(source) => source,
        };
        let (inside, size) = (region.intersect(&self.whole), self.target.array.data_type.size());
        let request =
            ChunkRequest { cell: region, inside: inside.shape.clone(), codec: self.target.layout.codec };
        if let Some(length) = source.copy(&request, &mut out[..ChunkEncoder::bound(self.chunk_bytes())])? {
            return Ok(Some((length, self.target.hash.of(&out[..length]))));
        }
        let mut elements = vec![0; inside.volume() as usize * size];
        let mut block = Block::new(inside, size, &mut elements);
        source.read(&mut block.window(), &mut Scratch::default())?;
        self.packer.cut(&block, &request.cell, buffer, out)
    }

    /// Narrow chunks touch a page of the block for every few bytes, so a batch of them is fetched in one sweep.
    fn gather<'b>(&self, feed: Feed<'_>, cells: &Region, buffer: &'b mut Vec<u8>) -> Option<Block<'b>> {
        let Feed::Block(block) = feed else { return None };
        let pays = self.target.has_narrow_chunks() && cells.shape.last().is_some_and(|&count| count > 1);
        pays.then(|| block.excerpt(&self.chunks.span(cells), buffer))
    }

    /// The chunks of a batch are put together, so that a distant store costs one round trip for them all.
    fn put_chunks(&self, feed: Feed<'_>, cells: &Region, scratch: &mut Scratch) -> Result<()> {
        let bound = ChunkEncoder::bound(self.chunk_bytes());
        let mut room = sized(&mut scratch.back, cells.volume() as usize * bound);
        let (mut objects, mut finished) = (Vec::new(), Vec::new());
        let gathered = self.gather(feed, cells, &mut scratch.excerpt);
        let feed = gathered.as_ref().map_or(feed, Feed::Block);

        for cell in cells.indices() {
            let number = self.number(&cell);
            if self.ledger.has(self.target.index, number) {
                continue;
            }
            let (length, hash) = self.take(feed, &cell, &mut scratch.front, room)?.unzip();
            let bytes = length.and_then(|length| room.split_off_mut(..length));
            objects.extend(bytes.map(|bytes| (self.key(&cell), &*bytes)));
            finished.push((number, StoredObject { bytes: length.unwrap_or(0) as u64, hashes: vec![hash] }));
        }

        self.target.store.put_many(&objects)?;
        finished
            .into_iter()
            .try_for_each(|(number, stored)| self.ledger.add(self.target.index, number, stored))
    }

    fn append_chunks(
        &self,
        feed: Feed<'_>,
        object: &[u64],
        cells: &Region,
        scratch: &mut Scratch,
        pool: &ThreadPool<'_>,
    ) -> Result<()> {
        let number = self.number(object);
        if self.ledger.has(self.target.index, number) {
            return Ok(());
        }
        let out = sized(&mut scratch.back, cells.volume() as usize * ChunkEncoder::bound(self.chunk_bytes()));
        let (mut encoded, mut length) = (Vec::new(), 0);
        let gathered = self.gather(feed, cells, &mut scratch.excerpt);
        let feed = gathered.as_ref().map_or(feed, Feed::Block);

        for cell in cells.indices() {
            let chunk = self.take(feed, &cell, &mut scratch.front, &mut out[length..])?;
            length += chunk.map_or(0, |(length, _)| length);
            encoded.push(chunk);
        }

        let shard = self.shards.get(object, &self.objects, &self.chunks, &self.whole, || self.key(object));
        if let Some(stored) = shard.append_at(
            shard.chunks().position_of(&cells.start),
            &encoded,
            &out[..length],
            self.target.store,
            pool,
        )? {
            self.shards.close(object);
            self.ledger.add(self.target.index, number, stored)?;
        }
        Ok(())
    }

    /// Stores the chunks of `part`, on as many threads as are idle.
    fn store(&self, part: &Region, feed: Feed<'_>, lane: &mut Lane<'_>) -> Result<()> {
        let pool = lane.pool();
        let is_sharded = self.target.layout.shards.is_some();
        let batch = chunks_per_batch(self.chunk_bytes()) * volume(&self.target.layout.chunks);
        let advance =
            |region: Region| pool.advance(region.volume() * self.target.array.data_type.size() as u64);
        if !is_sharded {
            let batches = self.chunks.batches(part, batch);
            return lane.share(batches.count(), |number, scratch| {
                self.put_chunks(feed, &batches.cells(number), scratch)
                    .map(|()| advance(batches.region(number)))
            });
        }
        let objects = self.objects.cells(part);
        let batches_of =
            |object: &[u64]| self.chunks.batches(&self.objects.cell(object).intersect(part), batch).evened();
        let per_object = objects.indices().map(|object| batches_of(&object).count()).max().unwrap_or(1);
        lane.share(objects.volume() * per_object, |number, scratch| {
            let object = objects.index_at(number / per_object);
            let (batches, number) = (batches_of(&object), number % per_object);
            if number < batches.count() {
                self.append_chunks(feed, &object, &batches.cells(number), scratch, pool)?;
                advance(batches.region(number));
            }
            Ok(())
        })
    }
}

impl Drain for ArraySink<'_> {
    fn wants(&self, task: &Region) -> bool {
        self.objects
            .cells(task)
            .indices()
            .any(|object| !self.ledger.has(self.target.index, self.number(&object)))
    }

    fn drain(&self, block: &Block<'_>, lane: &mut Lane<'_>) -> Result<()> {
        self.store(block.region(), Feed::Block(block), lane)
    }

    fn copy(&self, region: &Region, source: &dyn ArrayReader, lane: &mut Lane<'_>) -> Result<bool> {
        self.copies
            .then(|| self.store(region, Feed::Source(source), lane))
            .transpose()
            .map(|done| done.is_some())
    }
}
