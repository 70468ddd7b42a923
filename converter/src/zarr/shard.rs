//! Shard indexes, and a cache that fetches each once.
//!
//! <https://zarr-specs.readthedocs.io/en/latest/v3/codecs/sharding-indexed/>

use std::ops::Range;
use std::sync::{Arc, Mutex};

use indexmap::IndexMap;

use crate::Result;
use crate::codec::checksum::Checksum;
use crate::codec::decode::{BytesCodec, decode};
use crate::layout::Grid;
use crate::lock;
use crate::store::ByteRange;

const ENTRY_BYTES: u64 = 16;
const CRC32C: BytesCodec = BytesCodec::Checksum { kind: Checksum::Crc32c, at_start: false };
/// What a reader may spend on indexes, unless one is larger.
const CACHE_BYTES: u64 = 2 << 20;
/// What a cached index takes besides its entries.
const CACHE_ENTRY_BYTES: u64 = 256;

/// How an array's chunks are gathered into shards.
#[derive(Clone, Debug)]
pub struct Sharding {
    /// The shards, counted in chunks.
    pub slots: Grid,
    /// How many chunks the largest has room for.
    pub most_slots: u64,
    pub(super) index_at_start: bool,
    pub(super) big_endian: bool,
    pub(super) checksums: Vec<BytesCodec>,
}

impl Sharding {
    /// Whether we write indexes like these.
    pub fn is_ours(&self) -> bool {
        !self.index_at_start && !self.big_endian && self.checksums == [CRC32C]
    }

    fn index_bytes(&self, slots: u64) -> u64 {
        slots * ENTRY_BYTES + 4 * self.checksums.len() as u64
    }

    /// Where a shard keeps its index.
    pub fn index_part(&self, shard: &[u64]) -> ByteRange {
        let bytes = self.index_bytes(self.slots.cell(shard).volume());
        if self.index_at_start { ByteRange::Range(0..bytes) } else { ByteRange::Suffix(bytes) }
    }

    pub fn decode_index(&self, bytes: Vec<u8>) -> Result<Index, String> {
        let mut bytes = decode(&self.checksums, bytes, self.index_bytes(self.most_slots) as usize)?;
        if self.big_endian {
            bytes.chunks_exact_mut(8).for_each(<[u8]>::reverse);
        }
        Ok(Index(bytes))
    }

    fn cached_indexes(&self) -> u64 {
        (CACHE_BYTES / (self.index_bytes(self.most_slots) + CACHE_ENTRY_BYTES)).max(1)
    }

    /// The memory for the indexes of so many `shards`: those in the cache, and one that has left it.
    pub fn cache_bytes(&self, shards: u64) -> u64 {
        shards.min(self.cached_indexes() + 1) * (self.index_bytes(self.most_slots) + CACHE_ENTRY_BYTES)
    }
}

/// The little-endian offset and length of each chunk in a shard.
pub struct Index(Vec<u8>);

impl Index {
    /// An index of so many absent chunks, which have all ones in both fields.
    pub(super) fn empty(slots: u64) -> Self {
        let mut entries = Vec::with_capacity((slots * ENTRY_BYTES) as usize + size_of::<u32>());
        entries.resize((slots * ENTRY_BYTES) as usize, u8::MAX);
        Self(entries)
    }

    pub(super) fn set(&mut self, position: u64, offset: u64, length: u64) {
        let entry = &mut self.0[(position * ENTRY_BYTES) as usize..][..ENTRY_BYTES as usize];
        entry.copy_from_slice([offset, length].map(u64::to_le_bytes).as_flattened());
    }

    /// The form in which we store it: with a CRC-32C at its end.
    pub(super) fn encode(mut self) -> Vec<u8> {
        self.0.extend(Checksum::Crc32c.of(&self.0));
        self.0
    }

    /// Where the chunk at `position` in C order lies, unless it is absent.
    pub fn range(&self, position: u64) -> Option<Range<u64>> {
        let numbers = &self.0.as_chunks().0[2 * position as usize..];
        let (offset, length) = (u64::from_le_bytes(numbers[0]), u64::from_le_bytes(numbers[1]));
        ((offset, length) != (u64::MAX, u64::MAX)).then(|| offset..offset.saturating_add(length))
    }
}

/// Empty until fetched; then the index, unless the shard is absent.
type CacheEntry = Arc<Mutex<Option<Option<Arc<Index>>>>>;

/// The indexes that were fetched last.
#[derive(Default)]
pub struct IndexCache(Mutex<IndexMap<String, CacheEntry>>);

impl IndexCache {
    /// The index of the shard at `key`. Threads that want the same one wait for a single `fetch`.
    pub fn get(
        &self,
        sharding: &Sharding,
        key: &str,
        fetch: impl FnOnce() -> Result<Option<Index>>,
    ) -> Result<Option<Arc<Index>>> {
        let entry = {
            let mut entries = lock(&self.0);
            let cached = entries.len();
            if cached as u64 >= sharding.cached_indexes() && !entries.contains_key(key) {
                entries.drain(..cached.div_ceil(4));
            }
            entries.entry(key.to_owned()).or_default().clone()
        };
        let mut entry = lock(&entry);
        if entry.is_none() {
            *entry = Some(fetch()?.map(Arc::new));
        }
        Ok(entry.clone().flatten())
    }
}
