//! Fetches and decodes the chunks of one array.

mod raw;
mod text;
mod written;

use std::fmt::Display;
use std::ops::Range;
use std::sync::Arc;

pub use raw::RawChunks;

use super::guard::{SourceGuard, as_source};
use crate::codec::decode::decode_with;
use crate::error::Place;
use crate::layout::Region;
use crate::model::block::Scratch;
use crate::model::{join_path, volume};
use crate::source::Access;
use crate::store::{ByteRange, Store};
use crate::zarr::manifest::{ArrayManifest, ChunkHashes, changed_by_others};
use crate::zarr::metadata::{ArrayMetadata, fill};
use crate::zarr::shard::{Index, IndexCache, Sharding};
use crate::{Error, Result};

/// How much one thread fetches at a time from a distant store, unless a chunk is larger.
const REMOTE_FETCH_BYTES: u64 = 8 << 20;
/// The same for a disk, where requests are cheap and the bytes should stay in a core's cache.
const LOCAL_FETCH_BYTES: u64 = 256 << 10;
/// The chunks of a shard that are sorted into requests at a time.
const CHUNKS_PER_ROUND: u64 = 1024;
/// The limit of a chunk of strings, which is also Blosc's.
const LARGEST_TEXT_CHUNK: usize = i32::MAX as usize;

/// An array in a store.
pub struct StoredArray {
    store: Arc<dyn Store>,
    folder: String,
    place: Place,
    pub metadata: ArrayMetadata,
    /// The size of the largest chunk before its codecs.
    chunk_bytes: usize,
    /// Present if the store is a source, and not one that we are changing or have just written.
    guard: Option<Arc<SourceGuard>>,
}

/// What one reader of an array keeps between reads.
#[derive(Default)]
pub struct ReaderState {
    indexes: IndexCache,
    /// Present if chunks are checked against a manifest.
    hashes: Option<ChunkHashes>,
}

/// Receives the elements of a chunk and its decoded bytes, unless it is absent.
type Visit<'a> = dyn FnMut(&Region, Option<&[u8]>) -> Result<(), &'static str> + 'a;
/// Receives the key of an object, the index of a chunk in it and its stored bytes, unless it is absent.
type Take<'a> = dyn FnMut(&str, &[u64], Option<&[u8]>) -> Result<()> + 'a;

impl StoredArray {
    pub fn new(
        store: Arc<dyn Store>,
        folder: String,
        path: &str,
        metadata: ArrayMetadata,
        guard: Option<Arc<SourceGuard>>,
    ) -> Self {
        let fixed = volume(&metadata.chunks) as usize * metadata.element.size();
        let chunk_bytes = if metadata.element.is_variable() { LARGEST_TEXT_CHUNK } else { fixed };
        Self {
            place: Place::file(store.location()).variable(path),
            store,
            folder,
            metadata,
            chunk_bytes,
            guard,
        }
    }

    /// Prepares to read, and fails if the array's metadata departs from its manifest.
    pub fn open(&self) -> Result<ReaderState> {
        let manifest = self
            .guard
            .as_ref()
            .map(|it| it.unless_changed(it.manifest(&self.folder, &self.place)))
            .transpose()?
            .flatten();
        // The manifest of an irregular store describes objects other than those that we read.
        let names_alike = |it: &ArrayManifest| {
            let first = vec![0; it.shape().len()];
            it.shape().len() == self.metadata.shape.len() && it.key(&first) == self.key(&first)
        };
        Ok(ReaderState {
            hashes: manifest.filter(names_alike).map(ChunkHashes::new),
            ..ReaderState::default()
        })
    }

    /// The memory of a reader for the hashes of the manifest.
    pub fn hash_bytes(&self) -> u64 {
        let chunks = || self.metadata.chunk_grid().cells(&Region::whole(&self.metadata.shape)).volume();
        let is_checked = self.guard.as_ref().is_some_and(|it| it.may_have_manifest(&self.folder));
        if is_checked { ChunkHashes::memory_bytes(chunks()) } else { 0 }
    }

    /// What an absent chunk reads as. Without a fill value, that is undefined in v2; zarr-python reads zeros.
    pub fn fill(&self) -> Vec<u8> {
        self.metadata.fill.clone().unwrap_or_else(|| fill::zero(&self.metadata.element.data_type))
    }

    pub fn folder(&self) -> &str {
        &self.folder
    }

    fn key(&self, index: &[u64]) -> String {
        join_path(&self.folder, &self.metadata.keys.name(index))
    }

    /// The index of the object at `key`, if it is one of this array's chunks or shards.
    pub fn index_of(&self, key: &str) -> Option<Vec<u64>> {
        let ArrayMetadata { keys, shape, .. } = &self.metadata;
        let index = keys.index(key.strip_prefix(&self.folder)?.trim_start_matches('/'), shape.len())?;
        let mut axes = index.iter().zip(&self.metadata.objects.0).zip(shape);
        axes.all(|((index, cuts), length)| cuts.start_of(*index) < *length).then_some(index)
    }

    /// The most bytes that a chunk takes at any step of its decoding.
    fn chunk_bound(&self) -> u64 {
        let sizes = self.metadata.steps.iter().scan(self.chunk_bytes, |bytes, step| {
            *bytes = step.encoded_bound(*bytes);
            Some(*bytes)
        });
        sizes.fold(self.chunk_bytes.max(1), usize::max) as u64
    }

    /// How many chunks are fetched at a time.
    fn chunks_per_fetch(&self) -> u64 {
        let bytes = if self.store.is_remote() { REMOTE_FETCH_BYTES } else { LOCAL_FETCH_BYTES };
        let most =
            self.metadata.sharding.as_ref().map_or(self.store.concurrency() as u64, |it| it.most_slots);
        (bytes / self.chunk_bound()).clamp(1, most.clamp(1, CHUNKS_PER_ROUND))
    }

    pub fn cost(&self) -> f64 {
        let decoding = if self.metadata.steps.is_empty() { Access::COPY_COST } else { Access::DECODE_COST };
        if self.store.is_remote() { decoding + Access::NETWORK_COST } else { decoding }
    }

    /// The fetched chunks, the input and output of one step, the decoder, the indexes and the table of strings.
    pub fn scratch_bytes(&self) -> u64 {
        let ArrayMetadata { steps, sharding, shape, chunks, element, .. } = &self.metadata;
        let copies = self.chunks_per_fetch() + steps.len().min(2) as u64 + u64::from(sharding.is_some());
        let decoder = steps.iter().map(|step| step.working_bytes(self.chunk_bytes)).max().unwrap_or(0);
        let objects = self.metadata.objects.cells(&Region::whole(shape)).volume();
        let indexes = sharding.as_ref().map_or(0, |it| it.cache_bytes(objects) + 128 * CHUNKS_PER_ROUND);
        let strings = if element.is_variable() { volume(chunks) * size_of::<&[u8]>() as u64 } else { 0 };
        copies * self.chunk_bound() + decoder as u64 + indexes + strings
    }

    fn damaged(&self, key: &str, problem: impl Display) -> Error {
        self.place.damaged(format_args!("cannot read {key}: {problem}"))
    }

    /// Every read of an object goes through this. One that is refused is absent only if `hashes` lack it.
    fn fetch(
        &self,
        requests: &[(String, ByteRange)],
        hashes: Option<&ChunkHashes>,
    ) -> Result<Vec<Option<Vec<u8>>>> {
        let Some(guard) = &self.guard else { return self.store.get_many(requests) };
        let check = |((key, _), found): (&(String, ByteRange), Option<_>)| {
            guard.require_as_listed(key, found.as_ref(), &self.place).map(|()| found.map(|it| it.0))
        };
        let is_absent = |key: &str| match hashes.zip(self.index_of(key)) {
            Some((hashes, object)) => hashes.lacks_object(&object).map_err(as_source),
            None => Ok(false),
        };
        requests.iter().zip(self.store.get_many_sparse(requests, &is_absent)?).map(check).collect()
    }

    fn fetch_one(&self, key: &str, part: ByteRange, state: &ReaderState) -> Result<Option<Vec<u8>>> {
        Ok(self
            .fetch(&[(key.to_owned(), part)], state.hashes.as_ref())
            .map_err(|it| self.if_cut_off(key, it))?
            .pop()
            .flatten())
    }

    /// Fails unless a chunk of the object at `key` has the stored `bytes` that the manifest records.
    fn require_recorded(
        &self,
        state: &ReaderState,
        key: &str,
        chunk: &[u64],
        bytes: Option<&[u8]>,
    ) -> Result<()> {
        let Some((hashes, guard)) = state.hashes.as_ref().zip(self.guard.as_ref()) else { return Ok(()) };
        let Some(fault) = guard.unless_changed(hashes.fault(chunk, bytes).map_err(as_source))? else {
            return Ok(());
        };
        let inner = self.metadata.sharding.as_ref().map(|_| format!("{chunk:?} in ")).unwrap_or_default();
        guard.unless_changed(Err(changed_by_others(
            &self.place,
            format_args!("the chunk {inner}{key} {fault}"),
        )))
    }

    /// Decodes the stored `bytes` of a chunk of the object at `key`, and hands them to `visit`.
    fn deliver(
        &self,
        key: &str,
        chunk: &Region,
        bytes: Option<&[u8]>,
        scratch: &mut Scratch,
        visit: &mut Visit<'_>,
    ) -> Result<()> {
        let ArrayMetadata { steps, element, .. } = &self.metadata;
        let decoded = match bytes {
            Some(bytes) if !steps.is_empty() || !element.swaps.is_empty() => {
                let decoded = decode_with(steps, bytes, scratch, self.chunk_bytes)
                    .map_err(|it| self.damaged(key, it))?;
                if !element.is_variable() && decoded.len() % element.size().max(1) == 0 {
                    element.swap(decoded);
                }
                Some(&*decoded)
            }
            as_stored => as_stored,
        };
        let expected = chunk.volume() as usize * element.size();
        if let Some(bytes) = decoded.filter(|it| !element.is_variable() && it.len() != expected) {
            return Err(self.damaged(key, format_args!("it holds {} bytes, not {expected}", bytes.len())));
        }
        visit(chunk, decoded).map_err(|problem| self.damaged(key, problem))
    }

    /// Visits every chunk that holds part of `region`.
    pub fn visit_chunks(
        &self,
        region: &Region,
        state: &ReaderState,
        scratch: &mut Scratch,
        visit: &mut Visit<'_>,
    ) -> Result<()> {
        let chunks = self.metadata.chunk_grid();
        self.fetch_chunks(region, state, &mut |key, chunk, bytes| {
            self.require_recorded(state, key, chunk, bytes)?;
            self.deliver(key, &chunks.cell(chunk), bytes, scratch, visit)
        })
    }

    /// Fetches every chunk that holds part of `region`.
    fn fetch_chunks(&self, region: &Region, state: &ReaderState, take: &mut Take<'_>) -> Result<()> {
        let cells = self.metadata.objects.cells(region);
        if let Some(sharding) = &self.metadata.sharding {
            let wanted = self.metadata.chunk_grid().cells(region);
            return cells
                .indices()
                .try_for_each(|it| self.fetch_from_shard(sharding, &it, &wanted, state, take));
        }
        let mut indices = cells.indices().peekable();
        while indices.peek().is_some() {
            let batch: Vec<_> = indices.by_ref().take(self.chunks_per_fetch() as usize).collect();
            let requests: Vec<_> = batch.iter().map(|index| (self.key(index), ByteRange::Whole)).collect();
            for ((index, (key, _)), bytes) in
                batch.iter().zip(&requests).zip(self.fetch(&requests, state.hashes.as_ref())?)
            {
                take(key, index, bytes.as_deref())?;
            }
        }
        Ok(())
    }

    /// None if the shard is absent.
    fn shard_index(
        &self,
        sharding: &Sharding,
        shard: &[u64],
        state: &ReaderState,
    ) -> Result<Option<Arc<Index>>> {
        let key = self.key(shard);
        state.indexes.get(sharding, &key, || {
            let bytes = self.fetch_one(&key, sharding.index_part(shard), state)?;
            let index = bytes.map(|bytes| sharding.decode_index(bytes)).transpose();
            index.map_err(|problem| self.damaged(&format!("the index of {key}"), problem))
        })
    }

    /// Where the chunk in a slot of the shard at `key` lies, unless it is absent.
    fn range_in(&self, key: &str, index: Option<&Index>, slot: u64) -> Result<Option<Range<u64>>> {
        match index.and_then(|index| index.range(slot)) {
            Some(range) if range.end - range.start > self.chunk_bound() => {
                Err(self.damaged(key, "its index gives a chunk an impossible length"))
            }
            range => Ok(range),
        }
    }

    /// Fetches those of the `wanted` chunks that lie in a shard.
    fn fetch_from_shard(
        &self,
        sharding: &Sharding,
        shard: &[u64],
        wanted: &Region,
        state: &ReaderState,
        take: &mut Take<'_>,
    ) -> Result<()> {
        let (key, slots) = (self.key(shard), sharding.slots.cell(shard));
        let index = self.shard_index(sharding, shard, state)?;
        let wanted = wanted.intersect(&slots);
        let mut chunks = wanted.indices().peekable();
        while chunks.peek().is_some() {
            let mut present = Vec::new();
            for chunk in chunks.by_ref().take(CHUNKS_PER_ROUND as usize) {
                match self.range_in(&key, index.as_deref(), slots.position_of(&chunk))? {
                    Some(range) => present.push((range, chunk)),
                    None => take(&key, &chunk, None)?,
                }
            }
            present.sort_by_key(|(range, _)| range.start);
            for batch in present.chunks(self.chunks_per_fetch() as usize) {
                self.fetch_ranges(&key, batch, take)?;
            }
        }
        Ok(())
    }

    /// Fetches chunks of the shard at `key`, with one request for each run of neighbours.
    fn fetch_ranges(&self, key: &str, chunks: &[(Range<u64>, Vec<u64>)], take: &mut Take<'_>) -> Result<()> {
        let runs: Vec<_> = chunks.chunk_by(|(a, _), (b, _)| a.end == b.start).collect();
        let request = |run: &&[(Range<u64>, Vec<u64>)]| {
            (key.to_owned(), ByteRange::Range(run[0].0.start..run[run.len() - 1].0.end))
        };
        let requests: Vec<_> = runs.iter().map(request).collect();
        for (run, bytes) in
            runs.iter().zip(self.fetch(&requests, None).map_err(|it| self.if_cut_off(key, it))?)
        {
            let bytes = bytes.ok_or_else(|| self.damaged(key, "it vanished while it was read"))?;
            let first = run[0].0.start;
            for (range, chunk) in *run {
                take(key, chunk, Some(&bytes[(range.start - first) as usize..(range.end - first) as usize]))?;
            }
        }
        Ok(())
    }

    fn if_cut_off(&self, key: &str, error: Error) -> Error {
        match error {
            Error::Io { cause, .. } if cause.kind() == std::io::ErrorKind::UnexpectedEof => {
                self.damaged(key, cause)
            }
            other => other,
        }
    }
}
