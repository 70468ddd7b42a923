//! The second pass of a change: it replaces each object that has a dirty chunk.

use std::ops::Range;
use std::sync::Mutex;

use super::array::LiveArray;
use super::{Delta, Written};
use crate::engine::{Drain, Lane};
use crate::layout::Region;
use crate::model::block::{Block, Scratch};
use crate::plan::BATCH_BYTES;
use crate::store::Store;
use crate::zarr::writer::{
    ArrayWriter, Batch, ChunkSupply, Encoded, OpenShards, StoredObject, chunks_per_batch,
};
use crate::{Result, lock};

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

/// The dirty chunks of one block, merged with the old values that they keep.
struct DirtyChunks<'a> {
    rewrite: &'a Rewrite<'a>,
    block: &'a Block<'a>,
}

impl ChunkSupply for DirtyChunks<'_> {
    fn key(&self, object: &[u64]) -> String {
        self.rewrite.live.raw.key(object)
    }

    fn wants_shard(&self, shard: &[u64]) -> bool {
        let Rewrite { live, delta, .. } = self.rewrite;
        self.rewrite.wants(&live.raw.objects.cell(shard).intersect(&delta.patch.region))
    }

    fn encode(&self, cells: &Region, scratch: &mut Scratch, batch: &mut Batch<'_>) -> Result<()> {
        let Rewrite { live, delta, .. } = self.rewrite;
        let chunks: Vec<_> = cells.indices().filter(|it| delta.is_dirty(it)).collect();
        let old = live.raw.fetch(&chunks, |chunk| live.keeps_values(chunk, self.block.region()))?;
        for (chunk, old) in chunks.into_iter().zip(old) {
            batch.add(chunk, |chunk, out| live.encode(self.block, chunk, old, &mut scratch.front, out))?;
        }
        Ok(())
    }

    fn covered(&self) -> Option<&Region> {
        self.rewrite.delta.bounds.as_ref()
    }

    /// Copies one run of neighbours from the old shard, with one request and without decoding them.
    fn kept(&self, chunks: &mut dyn Iterator<Item = Vec<u64>>) -> Result<(Vec<Encoded>, Vec<u8>)> {
        let live = &self.rewrite.live;
        let (mut run, mut span) = (Vec::new(), None::<Range<u64>>);
        for chunk in chunks.take(MOST_CHUNKS_PER_COPY) {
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
        let bytes = span.map(|span| live.raw.fetch_range(&run[0].0, span)).transpose()?.unwrap_or_default();
        let describe = |(chunk, range): &(Vec<u64>, Option<Range<u64>>)| {
            let Some(range) = range else { return Ok(None) };
            let own = &bytes[(range.start - first) as usize..(range.end - first) as usize];
            // With the recorded hash, damage that is copied along can still be found.
            let recorded = live.manifest.map(|it| it.chunk(chunk)).transpose()?.flatten();
            Ok(Some((own.len(), recorded.unwrap_or_else(|| live.packer.hash.of(own)))))
        };
        Ok((run.iter().map(describe).collect::<Result<_>>()?, bytes))
    }

    fn finished(&self, object: &[u64], stored: StoredObject) -> Result<()> {
        let Rewrite { live, written, .. } = self.rewrite;
        // Even beyond the old shape, a killed run or another tool may have left an object.
        if stored.bytes == 0 {
            live.store.delete(&live.raw.key(object))?;
        }
        let mut written = lock(written);
        (written.objects, written.bytes) = (written.objects + 1, written.bytes + stored.bytes);
        drop(written);
        live.manifest.map_or(Ok(()), |manifest| manifest.set(object, &stored))
    }
}

impl Drain for Rewrite<'_> {
    fn wants(&self, task: &Region) -> bool {
        self.live.raw.chunks.cells(task).indices().any(|chunk| self.delta.is_dirty(&chunk))
    }

    fn drain(&self, block: &Block<'_>, lane: &mut Lane<'_>) -> Result<()> {
        let live = &self.live;
        let is_sharded = live.layout.shards.is_some();
        // A thread fetches old chunks one by one, so across a network each chunk goes to a thread of its own.
        let is_one_request_each = live.store.is_remote() && !is_sharded;
        let writer = ArrayWriter {
            store: live.store,
            array: live.array,
            chunks: &live.raw.chunks,
            objects: &live.raw.objects,
            shards: is_sharded.then_some(&self.shards),
            chunks_per_batch: if is_one_request_each { 1 } else { chunks_per_batch(live.chunk_bytes()) },
        };
        writer.write(block.region(), &DirtyChunks { rewrite: self, block }, lane)
    }
}
