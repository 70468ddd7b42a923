//! The last step of a conversion: every chunk of a block is new.

use super::{
    ArrayWriter, Batch, ChunkEncoder, ChunkPacker, ChunkSupply, Encoded, OpenShards, StoredObject, Target,
    chunks_per_batch,
};
use crate::Result;
use crate::engine::{ArrayReader, ChunkRequest, Drain, Lane};
use crate::layout::{Grid, Region};
use crate::model::block::{Block, Scratch};
use crate::model::volume;
use crate::zarr::{keys, metadata};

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
    /// The indices of all objects.
    all_objects: Region,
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
    /// Nowhere, since they hold only the fill value.
    Absent,
}

impl<'a> ArraySink<'a> {
    /// A sink that tells `ledger` of each object, and passes over those that it has.
    pub fn new(target: Target<'a>, ledger: &'a dyn Ledger) -> Self {
        let Target { array, layout, format, hash, .. } = target;
        let (whole, objects) = (Region::whole(&array.shape), layout.object_grid());
        Self {
            target,
            ledger,
            all_objects: objects.cells(&whole),
            whole,
            chunks: layout.chunk_grid(),
            objects,
            packer: ChunkPacker::new(
                &array.data_type,
                layout.codec,
                metadata::fill_value(array, format),
                hash,
            )
            .big_endian(layout.is_big_endian),
            shards: OpenShards::default(),
            copies: false,
        }
    }

    /// The same sink, copying the chunks that the source has in the target's codec, or not.
    #[must_use]
    pub fn copying(self, copies: bool) -> Self {
        Self { copies, ..self }
    }

    fn lacks(&self, object: &[u64]) -> bool {
        !self.ledger.has(self.target.index, self.all_objects.position_of(object))
    }

    /// The most bytes that a chunk has before it is compressed.
    fn chunk_bytes(&self) -> usize {
        self.target.array.bytes_of(volume(&self.target.layout.chunks)) as usize
    }

    /// Puts the stored form of the chunk at `cell` into the start of `out`.
    fn take(&self, feed: Feed<'_>, cell: &[u64], buffer: &mut Vec<u8>, out: &mut [u8]) -> Result<Encoded> {
        let source = match feed {
            Feed::Block(block) => return self.packer.cut(block, &self.chunks.cell(cell), buffer, out),
            Feed::Source(source) => source,
            Feed::Absent => return Ok(None),
        };
        let region = self.chunks.cell(cell);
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

    fn store(&self, block: &Region, feed: Feed<'_>, lane: &mut Lane<'_>) -> Result<()> {
        let writer = ArrayWriter {
            store: self.target.store,
            array: self.target.array,
            chunks: &self.chunks,
            objects: &self.objects,
            shards: self.target.layout.shards.is_some().then_some(&self.shards),
            chunks_per_batch: chunks_per_batch(self.chunk_bytes()),
        };
        writer.write(block, &NewChunks { sink: self, feed }, lane)
    }
}

/// The chunks of one block.
struct NewChunks<'a> {
    sink: &'a ArraySink<'a>,
    feed: Feed<'a>,
}

impl ChunkSupply for NewChunks<'_> {
    fn key(&self, object: &[u64]) -> String {
        keys::chunk_key(&self.sink.target.array.path, object, self.sink.target.format)
    }

    fn wants_shard(&self, shard: &[u64]) -> bool {
        self.sink.lacks(shard)
    }

    fn encode(&self, cells: &Region, scratch: &mut Scratch, batch: &mut Batch<'_>) -> Result<()> {
        let sink = self.sink;
        let gathered = sink.gather(self.feed, cells, &mut scratch.excerpt);
        let feed = gathered.as_ref().map_or(self.feed, Feed::Block);
        for cell in cells.indices().filter(|cell| sink.target.layout.shards.is_some() || sink.lacks(cell)) {
            batch.add(cell, |cell, out| sink.take(feed, cell, &mut scratch.front, out))?;
        }
        Ok(())
    }

    fn finished(&self, object: &[u64], stored: StoredObject) -> Result<()> {
        self.sink.ledger.add(self.sink.target.index, self.sink.all_objects.position_of(object), stored)
    }
}

impl Drain for ArraySink<'_> {
    fn wants(&self, task: &Region) -> bool {
        self.objects.cells(task).indices().any(|object| self.lacks(&object))
    }

    fn drain(&self, block: &Block<'_>, lane: &mut Lane<'_>) -> Result<()> {
        self.store(block.region(), Feed::Block(block), lane)
    }

    fn omit(&self, region: &Region, lane: &mut Lane<'_>) -> Result<bool> {
        self.store(region, Feed::Absent, lane).map(|()| true)
    }

    fn copy(&self, region: &Region, source: &dyn ArrayReader, lane: &mut Lane<'_>) -> Result<bool> {
        if self.copies {
            self.store(region, Feed::Source(source), lane)?;
        }
        Ok(self.copies)
    }
}
