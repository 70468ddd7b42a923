//! The second pass of a change: it replaces each object that has a dirty chunk.

use std::ops::Range;
use std::sync::Mutex;

use super::array::LiveArray;
use super::{Delta, Written};
use crate::Result;
use crate::engine::{Drain, Lane, ThreadPool};
use crate::layout::Region;
use crate::lock;
use crate::model::block::{Block, Scratch, sized};
use crate::plan::BATCH_BYTES;
use crate::store::Store;
use crate::zarr::writer::{ChunkEncoder, Encoded, OpenShards, Shard, StoredObject};

/// How much of an old shard is copied with one request across a network.
const REMOTE_COPY_BYTES: u64 = 8 << 20;
const MOST_CHUNKS_PER_COPY: usize = 1024;

/// How much of an old shard is copied at a time, unless a chunk is larger.
pub(super) fn copy_bytes(store: &dyn Store) -> u64 {
    if store.is_remote() { REMOTE_COPY_BYTES } else { BATCH_BYTES }
}

/// The drain that writes one delta.
pub(super) struct Rewrite<'a> {
    pub live: LiveArray<'a>,
    pub delta: &'a Delta,
    pub written: &'a Mutex<Written>,
    pub shards: OpenShards,
}

/// One shard, as one thread takes part in it.
struct Turn<'a> {
    object: &'a [u64],
    shard: &'a Shard,

    pool: &'a ThreadPool<'a>,
}

impl Rewrite<'_> {
    fn note(&self, object: &[u64], stored: &StoredObject) -> Result<()> {
        let live = &self.live;
        // Even beyond the old shape, a killed run or another tool may have left an object.
        if stored.bytes == 0 {
            live.store.delete(&live.raw.key(object))?;
        }
        let mut written = lock(self.written);
        (written.objects, written.bytes) = (written.objects + 1, written.bytes + stored.bytes);
        drop(written);
        live.manifest.map_or(Ok(()), |manifest| manifest.set(object, stored))
    }

    /// The dirty chunks of `cells`, each with its old bytes if it keeps any values.
    fn dirty(
        &self,
        block: &Block<'_>,
        cells: &Region,
    ) -> Result<impl Iterator<Item = (Vec<u64>, Option<Vec<u8>>)>> {
        let chunks: Vec<_> = cells.indices().filter(|it| self.delta.is_dirty(it)).collect();
        let old = self.live.raw.fetch(&chunks, |chunk| self.live.keeps_values(chunk, block.region()))?;
        Ok(chunks.into_iter().zip(old))
    }

    fn put_chunks(&self, block: &Block<'_>, cells: &Region, scratch: &mut Scratch) -> Result<()> {
        let live = &self.live;
        let out = sized(&mut scratch.back, ChunkEncoder::bound(live.chunk_bytes()));
        for (chunk, old) in self.dirty(block, cells)? {
            let (length, hash) = live.encode(block, &chunk, old, &mut scratch.front, out)?.unzip();
            length.map_or(Ok(()), |length| live.store.put(&live.raw.key(&chunk), &out[..length]))?;
            self.note(&chunk, &StoredObject { bytes: length.unwrap_or(0) as u64, hashes: vec![hash] })?;
        }
        Ok(())
    }

    /// Appends the dirty chunks of `cells` to their shard, and copies those that come before and between them.
    /// Whoever has the last chunk that arrives copies the rest.
    fn append_chunks(
        &self,
        block: &Block<'_>,
        object: &[u64],
        cells: &Region,
        scratch: &mut Scratch,
        pool: &ThreadPool<'_>,
    ) -> Result<()> {
        let live = &self.live;
        let out = sized(&mut scratch.back, cells.volume() as usize * ChunkEncoder::bound(live.chunk_bytes()));
        let (mut encoded, mut length) = (Vec::new(), 0);
        for (chunk, old) in self.dirty(block, cells)? {
            let found = live.encode(block, &chunk, old, &mut scratch.front, &mut out[length..])?;
            let start = length;
            length += found.map_or(0, |(length, _)| length);
            encoded.push((chunk, found, start..length));
        }
        let whole = Region::whole(&live.array.shape);
        let shard =
            self.shards.get(object, &live.raw.objects, &live.raw.chunks, &whole, || live.raw.key(object));
        let chunks = shard.chunks();
        // Blocks bring only these.
        let arriving = chunks.intersect(self.delta.bounds.as_ref().unwrap_or(chunks));
        let end_of = |arrived: u64| match arrived {
            0 => 0,
            _ if arrived == arriving.volume() => chunks.volume(),
            _ => chunks.position_of(&arriving.index_at(arrived - 1)) + 1,
        };
        let first = arriving.position_of(&cells.start);
        let (mut next, end) = (end_of(first), end_of(first + cells.volume()));
        let turn = Turn { object, shard: &shard, pool };
        for (chunk, found, bytes) in encoded {
            let position = chunks.position_of(&chunk);
            self.copy(&turn, next..position)?;
            self.append(&turn, position, &[found], &out[bytes])?;
            next = position + 1;
        }
        self.copy(&turn, next..end)
    }

    fn append(&self, turn: &Turn<'_>, position: u64, chunks: &[Encoded], bytes: &[u8]) -> Result<()> {
        let Some(stored) = turn.shard.append_at(position, chunks, bytes, self.live.store, turn.pool)? else {
            return Ok(());
        };
        self.shards.close(turn.object);
        self.note(turn.object, &stored)
    }

    /// Copies chunks of the old shard without decoding them, with one request for each run of neighbours.
    fn copy(&self, turn: &Turn<'_>, mut positions: Range<u64>) -> Result<()> {
        let live = &self.live;
        while !positions.is_empty() {
            let (mut run, mut span) = (Vec::new(), None::<Range<u64>>);
            for chunk in
                positions.clone().take(MOST_CHUNKS_PER_COPY).map(|it| turn.shard.chunks().index_at(it))
            {
                let is_old = live.raw.chunks.cell(&chunk).intersect(&live.old).volume() > 0;
                let range = if is_old { live.raw.range(&chunk)? } else { None };
                match (&mut span, &range) {
                    (Some(span), Some(next))
                        if span.end == next.start && next.end - span.start <= copy_bytes(live.store) =>
                    {
                        span.end = next.end;
                    }
                    (Some(_), Some(_)) => break,
                    _ => span = span.or(range.clone()),
                }
                run.push((chunk, range));
            }
            let first = span.as_ref().map_or(0, |it| it.start);
            let bytes =
                span.map(|span| live.raw.fetch_range(&run[0].0, span)).transpose()?.unwrap_or_default();
            let describe = |(chunk, range): &(Vec<u64>, Option<Range<u64>>)| {
                let Some(range) = range else { return Ok(None) };
                let own = &bytes[(range.start - first) as usize..(range.end - first) as usize];
                // With the recorded hash, damage that is copied along can still be found.
                let recorded = live.manifest.map(|it| it.chunk(chunk)).transpose()?.flatten();
                Ok(Some((own.len(), recorded.unwrap_or_else(|| live.packer.hash.of(own)))))
            };
            self.append(
                turn,
                positions.start,
                &run.iter().map(describe).collect::<Result<Vec<_>>>()?,
                &bytes,
            )?;
            positions.start += run.len() as u64;
        }
        Ok(())
    }
}

impl Drain for Rewrite<'_> {
    fn wants(&self, task: &Region) -> bool {
        self.live.raw.chunks.cells(task).indices().any(|chunk| self.delta.is_dirty(&chunk))
    }

    fn drain(&self, block: &Block<'_>, lane: &mut Lane<'_>) -> Result<()> {
        let (live, pool) = (&self.live, lane.pool());
        let advance = |region: Region| pool.advance(region.volume() * block.element_size() as u64);
        if live.layout.shards.is_none() {
            let batches = live.batches(block.region());
            return lane.share(batches.count(), |batch, scratch| {
                self.put_chunks(block, &batches.cells(batch), scratch)
                    .map(|()| advance(batches.region(batch)))
            });
        }
        let (mut shards, mut count) = (Vec::new(), 0);
        for object in live.raw.objects.cells(block.region()).indices() {
            let region = live.raw.objects.cell(&object);
            if self.wants(&region.intersect(&self.delta.patch.region)) {
                let batches = live.batches(&region.intersect(block.region())).evened();
                count += batches.count();
                shards.push((count, object, batches));
            } else {
                advance(region.intersect(block.region()));
            }
        }
        lane.share(count, |number, scratch| {
            let (end, object, batches) = &shards[shards.partition_point(|(end, ..)| *end <= number)];
            let batch = number + batches.count() - end;
            self.append_chunks(block, object, &batches.cells(batch), scratch, pool)?;
            advance(batches.region(batch));
            Ok(())
        })
    }
}
