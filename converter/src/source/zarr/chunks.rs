//! Fetches and decodes the chunks of one array.

mod raw;

use std::fmt::Display;
use std::ops::Range;
use std::sync::Arc;

pub use raw::RawChunks;

use crate::error::Place;
use crate::layout::{Grid, Region};
use crate::model::{TextSize, join_path, volume};
use crate::source::Access;
use crate::store::{ByteRange, Store};
use crate::zarr::codecs;
use crate::zarr::element::split_strings;
use crate::zarr::encoding::Encoding;
use crate::zarr::nodes::if_listable;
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
    pub encoding: Encoding,
    /// The size of the largest chunk before its codecs.
    chunk_bytes: usize,
}

/// Receives the elements of a chunk and its decoded bytes, unless it is absent.
type Visit<'a> = dyn FnMut(&Region, Option<&[u8]>) -> Result<(), &'static str> + 'a;

impl StoredArray {
    pub fn new(store: Arc<dyn Store>, folder: String, path: &str, encoding: Encoding) -> Self {
        let fixed = volume(&encoding.chunks) as usize * encoding.element.size();
        let chunk_bytes = if encoding.element.is_variable() { LARGEST_TEXT_CHUNK } else { fixed };
        Self { place: Place::file(store.location()).variable(path), store, folder, encoding, chunk_bytes }
    }

    pub fn folder(&self) -> &str {
        &self.folder
    }

    fn key(&self, index: &[u64]) -> String {
        join_path(&self.folder, &self.encoding.keys.name(index))
    }

    /// The index of the object at `key`, if it is one of this array's chunks or shards.
    pub fn index_of(&self, key: &str) -> Option<Vec<u64>> {
        let Encoding { keys, shape, .. } = &self.encoding;
        let index = keys.index(key.strip_prefix(&self.folder)?.trim_start_matches('/'), shape.len())?;
        let mut axes = index.iter().zip(&self.encoding.objects.0).zip(shape);
        axes.all(|((index, cuts), length)| cuts.start_of(*index) < *length).then_some(index)
    }

    /// The most bytes that a chunk takes at any step of its decoding.
    fn chunk_bound(&self) -> u64 {
        let sizes = self.encoding.steps.iter().scan(self.chunk_bytes, |bytes, step| {
            *bytes = step.encoded_bound(*bytes);
            Some(*bytes)
        });
        sizes.fold(self.chunk_bytes.max(1), usize::max) as u64
    }

    /// How many chunks are fetched at a time.
    fn chunks_per_fetch(&self) -> u64 {
        let bytes = if self.store.is_remote() { REMOTE_FETCH_BYTES } else { LOCAL_FETCH_BYTES };
        let most =
            self.encoding.sharding.as_ref().map_or(self.store.concurrency() as u64, |it| it.most_slots);
        (bytes / self.chunk_bound()).clamp(1, most.clamp(1, CHUNKS_PER_ROUND))
    }

    pub fn cost(&self) -> f64 {
        let decoding = if self.encoding.steps.is_empty() { Access::COPY_COST } else { Access::DECODE_COST };
        if self.store.is_remote() { decoding + Access::NETWORK_COST } else { decoding }
    }

    /// The fetched chunks, the input and output of one step, the decoder, the indexes and the table of strings.
    pub fn scratch_bytes(&self) -> u64 {
        let Encoding { steps, sharding, shape, chunks, element, .. } = &self.encoding;
        let copies = self.chunks_per_fetch() + steps.len().min(2) as u64 + u64::from(sharding.is_some());
        let decoder = steps.iter().map(|step| step.working_bytes(self.chunk_bytes)).max().unwrap_or(0);
        let objects = self.encoding.objects.cells(&Region::whole(shape)).volume();
        let indexes = sharding.as_ref().map_or(0, |it| it.cache_bytes(objects) + 128 * CHUNKS_PER_ROUND);
        let strings = if element.is_variable() { volume(chunks) * size_of::<&[u8]>() as u64 } else { 0 };
        copies * self.chunk_bound() + decoder as u64 + indexes + strings
    }

    /// Finds how long the strings are. Where they vary in length, that takes reading them all.
    pub fn measure_text(&mut self) -> Result<TextSize> {
        let Encoding { element, shape, fill, .. } = &self.encoding;
        if !element.data_type.is_variable() {
            return Ok(TextSize::default());
        }
        let fill = fill.as_ref().map_or(0, Vec::len);
        let longest = if element.is_variable() { fill } else { fill.max(element.size()) } as u64;
        let mut size = TextSize { longest, total: longest.saturating_mul(volume(shape)) };
        if !element.is_variable() {
            return Ok(size);
        }
        let (grid, whole, cache) = (&self.encoding.objects, Region::whole(shape), IndexCache::default());
        let mut listed = Vec::new();
        let listing =
            if_listable(self.store.list(&self.folder, &mut |key, _| listed.extend(self.index_of(key))))?;
        let unlisted = listing.is_none().then(|| grid.split(&whole)).into_iter().flatten();
        let mut largest = 0;
        let mut measure = |region: &Region| {
            let measured = self.visit_chunks(region, &cache, &mut |chunk, bytes| {
                largest = largest.max(bytes.map_or(0, <[u8]>::len));
                for string in bytes.and_then(|bytes| split_strings(bytes, chunk.volume())).unwrap_or_default()
                {
                    size.longest = size.longest.max(string.len() as u64);
                    size.total = size.total.saturating_add(string.len() as u64);
                }
                Ok(())
            });
            // Damage is reported when it is read, so that --drop and --select can get past it.
            if let Err(Error::Source { .. }) = measured { Ok(false) } else { measured.map(|()| true) }
        };
        for object in listed.iter().map(|index| grid.cell(index).intersect(&whole)).chain(unlisted) {
            if !measure(&object)? && self.encoding.sharding.is_some() {
                self.encoding.chunk_grid().split(&object).try_for_each(|chunk| measure(&chunk).map(drop))?;
            }
        }
        self.chunk_bytes = largest;
        Ok(size)
    }

    fn damaged(&self, key: &str, problem: impl Display) -> Error {
        self.place.damaged(format_args!("cannot read {key}: {problem}"))
    }

    fn deliver(
        &self,
        key: &str,
        chunk: &Region,
        bytes: Option<Vec<u8>>,
        visit: &mut Visit<'_>,
    ) -> Result<()> {
        let Encoding { steps, element, .. } = &self.encoding;
        let decoded = bytes.map(|bytes| codecs::decode(steps, bytes, self.chunk_bytes));
        let mut decoded = decoded.transpose().map_err(|problem| self.damaged(key, problem))?;
        if let Some(bytes) = decoded.as_mut().filter(|_| !element.is_variable()) {
            let expected = chunk.volume() as usize * element.size();
            if bytes.len() != expected {
                return Err(self.damaged(key, format_args!("it holds {} bytes, not {expected}", bytes.len())));
            }
            element.swap(bytes);
        }
        visit(chunk, decoded.as_deref()).map_err(|problem| self.damaged(key, problem))
    }

    /// Visits every chunk that holds part of `region`.
    pub fn visit_chunks(&self, region: &Region, cache: &IndexCache, visit: &mut Visit<'_>) -> Result<()> {
        let grid = &self.encoding.objects;
        let cells = grid.cells(region);
        if let Some(sharding) = &self.encoding.sharding {
            return cells.indices().try_for_each(|it| self.visit_shard(sharding, &it, region, cache, visit));
        }
        let mut indices = cells.indices().peekable();
        while indices.peek().is_some() {
            let batch: Vec<_> = indices.by_ref().take(self.chunks_per_fetch() as usize).collect();
            let requests: Vec<_> = batch.iter().map(|index| (self.key(index), ByteRange::Whole)).collect();
            for ((index, (key, _)), bytes) in batch.iter().zip(&requests).zip(self.store.get_many(&requests)?)
            {
                self.deliver(key, &grid.cell(index), bytes, visit)?;
            }
        }
        Ok(())
    }

    /// None if the shard is absent.
    fn shard_index(
        &self,
        sharding: &Sharding,
        shard: &[u64],
        cache: &IndexCache,
    ) -> Result<Option<Arc<Index>>> {
        let key = self.key(shard);
        cache.get(sharding, &key, || {
            let bytes =
                self.store.get(&key, sharding.index_part(shard)).map_err(|it| self.if_cut_off(&key, it))?;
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

    fn visit_shard(
        &self,
        sharding: &Sharding,
        shard: &[u64],
        region: &Region,
        cache: &IndexCache,
        visit: &mut Visit<'_>,
    ) -> Result<()> {
        let (key, grid) = (self.key(shard), Grid::regular(&self.encoding.chunks));
        let index = self.shard_index(sharding, shard, cache)?;
        let inside = sharding.slots.cell(shard);
        let wanted = grid.cells(region).intersect(&inside);
        let mut cells = wanted.indices().peekable();
        while cells.peek().is_some() {
            let mut present = Vec::new();
            for cell in cells.by_ref().take(CHUNKS_PER_ROUND as usize) {
                match self.range_in(&key, index.as_deref(), inside.position_of(&cell))? {
                    Some(range) => present.push((range, grid.cell(&cell))),
                    None => self.deliver(&key, &grid.cell(&cell), None, visit)?,
                }
            }
            present.sort_by_key(|(range, _)| range.start);
            for batch in present.chunks(self.chunks_per_fetch() as usize) {
                self.visit_ranges(&key, batch, visit)?;
            }
        }
        Ok(())
    }

    /// Fetches chunks of the shard at `key`, with one request for each run of neighbours.
    fn visit_ranges(&self, key: &str, chunks: &[(Range<u64>, Region)], visit: &mut Visit<'_>) -> Result<()> {
        let runs: Vec<_> = chunks.chunk_by(|(a, _), (b, _)| a.end == b.start).collect();
        let request = |run: &&[(Range<u64>, Region)]| {
            (key.to_owned(), ByteRange::Range(run[0].0.start..run[run.len() - 1].0.end))
        };
        let requests: Vec<_> = runs.iter().map(request).collect();
        for (run, bytes) in
            runs.iter().zip(self.store.get_many(&requests).map_err(|it| self.if_cut_off(key, it))?)
        {
            let bytes = bytes.ok_or_else(|| self.damaged(key, "it vanished while it was read"))?;
            for (range, chunk) in *run {
                let own = bytes
                    [(range.start - run[0].0.start) as usize..(range.end - run[0].0.start) as usize]
                    .to_vec();
                self.deliver(key, chunk, Some(own), visit)?;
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
