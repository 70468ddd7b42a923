//! Shard indexes, and a cache that fetches each once.
//!
//! <https://zarr-specs.readthedocs.io/en/latest/v3/codecs/sharding-indexed/>

use std::ops::Range;
use std::sync::{Arc, Mutex};

use indexmap::IndexMap;
use serde_json::Value;

use super::codecs::{self, BytesCodec, Checksum};
use super::encoding::Chain;
use super::json;
use crate::Result;
use crate::layout::Grid;
use crate::lock;
use crate::model::volume;
use crate::store::ByteRange;

const ENTRY_BYTES: u64 = 16;
const CRC32C: BytesCodec = BytesCodec::Checksum { kind: Checksum::Crc32c, at_start: false };
/// What a reader may spend on indexes, unless one is larger.
const CACHE_BYTES: u64 = 2 << 20;
/// What a cached index takes besides its entries.
const SLOT_BYTES: u64 = 256;

/// How an array's chunks are gathered into shards.
#[derive(Clone, Debug)]
pub struct Sharding {
    /// The shards, counted in chunks.
    pub slots: Grid,
    /// How many chunks the largest has room for.
    pub most_slots: u64,
    index_at_start: bool,
    big_endian: bool,
    checksums: Vec<BytesCodec>,
}

impl Sharding {
    pub fn parse(configuration: &Value, shards: &Grid, chunks: &[u64]) -> Result<Self, String> {
        let slots = shards.in_units_of(chunks).filter(|it| volume(&it.largest_cell()) <= 1 << 32);
        let slots = slots.ok_or_else(|| {
            format!("its shards of {:?} do not suit its chunks of {chunks:?}", shards.largest_cell())
        })?;
        let unreadable = || "its shard index is not one that zarrsmith reads".to_owned();
        let chain = Chain::parse(&configuration["index_codecs"], chunks.len() + 1)?;
        let checksums = chain
            .codecs
            .iter()
            .map(|it| BytesCodec::parse(it).filter(|it| matches!(it, BytesCodec::Checksum { .. })));
        let checksums: Option<_> = checksums.collect();
        Ok(Self {
            index_at_start: match configuration["index_location"].as_str() {
                Some("start") => true,
                Some("end") | None => false,
                Some(_) => return Err(unreadable()),
            },
            big_endian: json::named(chain.serializer).1["endian"] == "big",
            checksums: checksums.filter(|_| chain.order.is_sorted()).ok_or_else(unreadable)?,
            most_slots: volume(&slots.largest_cell()),
            slots,
        })
    }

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
        let mut bytes = codecs::decode(&self.checksums, bytes, self.index_bytes(self.most_slots) as usize)?;
        if self.big_endian {
            bytes.chunks_exact_mut(8).for_each(<[u8]>::reverse);
        }
        Ok(Index(bytes))
    }

    fn cached_indexes(&self) -> u64 {
        (CACHE_BYTES / (self.index_bytes(self.most_slots) + SLOT_BYTES)).max(1)
    }

    /// The memory for the indexes of so many `shards`: those in the cache, and one that has left it.
    pub fn cache_bytes(&self, shards: u64) -> u64 {
        shards.min(self.cached_indexes() + 1) * (self.index_bytes(self.most_slots) + SLOT_BYTES)
    }
}

/// The little-endian offset and length of each chunk in a shard.
pub struct Index(Vec<u8>);

impl Index {
    /// Where the chunk at `position` in C order lies, unless it is absent.
    pub fn range(&self, position: u64) -> Option<Range<u64>> {
        let numbers = &self.0.as_chunks().0[2 * position as usize..];
        let (offset, length) = (u64::from_le_bytes(numbers[0]), u64::from_le_bytes(numbers[1]));
        ((offset, length) != (u64::MAX, u64::MAX)).then(|| offset..offset.saturating_add(length))
    }
}

/// Empty until fetched; then the index, unless the shard is absent.
type Slot = Arc<Mutex<Option<Option<Arc<Index>>>>>;

/// The indexes that were fetched last.
#[derive(Default)]
pub struct IndexCache(Mutex<IndexMap<String, Slot>>);

impl IndexCache {
    /// The index of the shard at `key`. Threads that want the same one wait for a single `fetch`.
    pub fn get(
        &self,
        sharding: &Sharding,
        key: &str,
        fetch: impl FnOnce() -> Result<Option<Index>>,
    ) -> Result<Option<Arc<Index>>> {
        let slot = {
            let mut slots = lock(&self.0);
            let cached = slots.len();
            if cached as u64 >= sharding.cached_indexes() && !slots.contains_key(key) {
                slots.drain(..cached.div_ceil(4));
            }
            slots.entry(key.to_owned()).or_default().clone()
        };
        let mut slot = lock(&slot);
        if slot.is_none() {
            *slot = Some(fetch()?.map(Arc::new));
        }
        Ok(slot.clone().flatten())
    }
}
