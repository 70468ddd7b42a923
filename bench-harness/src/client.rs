//! Reads and edits one array of a real store, as a good client would.
//!
//! zarrs reads the metadata, names the objects and decodes them. The requests are ours, since zarrs makes
//! two for each chunk of a shard, where one can fetch a whole run of neighbours.

mod edit;
#[cfg(test)]
mod tests;

use std::borrow::Cow;
use std::fmt::Display;
use std::num::NonZeroU64;
use std::ops::Range;
use std::sync::Arc;

use rayon::prelude::*;
use zarrs::array::codec::ShardingCodecConfigurationV1;
use zarrs::array::{
    ArrayMetadata, ArrayToBytesCodecTraits, CodecChain, CodecOptions, DataType, FillValue, data_type,
};
use zarrsmith_converter::Result;
use zarrsmith_converter::internals::{
    Array, ByteRange, ChunkPacker, Counter, Grid, Layout, Place, Region, Store, ZarrsAdapter, fill,
    index_bytes, join_path,
};

use crate::answer::{Reader, Visitor};

/// An open array. It keeps nothing from one query to the next, and works on the current thread pool.
pub struct Client {
    store: Arc<dyn Store>,
    path: String,
    zarr: zarrs::array::Array<ZarrsAdapter>,
    chunks: Grid,
    objects: Grid,
    chunk_codec: Codec,
    packer: ChunkPacker,
    /// None without shards.
    index_codec: Option<Codec>,
    chunks_per_request: usize,
    place: Place,
}

/// A chain of codecs, and what it is applied to.
struct Codec {
    chain: Arc<CodecChain>,
    data_type: DataType,
    fill: FillValue,
    options: CodecOptions,
}

impl Codec {
    fn new(chain: Arc<CodecChain>, data_type: DataType, fill: FillValue) -> Self {
        // Each chunk is decoded on one thread, since the chunks already keep all threads busy.
        Self { chain, data_type, fill, options: CodecOptions::default().with_concurrent_target(1) }
    }

    fn decode<'a>(&self, bytes: &'a [u8], shape: &[u64]) -> Result<Cow<'a, [u8]>, String> {
        let decoded =
            self.chain.decode(bytes.into(), &lengths(shape), &self.data_type, &self.fill, &self.options);
        decoded.map_err(text)?.into_fixed().map_err(text)
    }
}

fn lengths(shape: &[u64]) -> Vec<NonZeroU64> {
    shape.iter().copied().filter_map(NonZeroU64::new).collect()
}

/// The shape of the index of a shard that has room for the chunks `slots`.
fn index_shape(slots: &Region) -> Vec<u64> {
    [&slots.shape[..], &[2]].concat()
}

fn text(error: impl Display) -> String {
    error.to_string()
}

/// Where each chunk of a shard lies, in C order.
type Index = Vec<Option<Range<u64>>>;

impl Client {
    /// Opens `array`, which the converter wrote to `store` in `layout`.
    pub fn open(store: Arc<dyn Store>, array: &Array, layout: &Layout) -> Result<Self> {
        let place = Place::file(store.location()).variable(&array.path);
        let refuse = |problem: String| {
            place.error(format!("zarrs cannot open it: {problem}"), "Try another layout, and report this.")
        };
        let adapter = Arc::new(ZarrsAdapter::new(store.clone(), &array.path));
        let zarr = zarrs::array::Array::open(adapter, "/").map_err(text).map_err(refuse)?;
        let (chain, index_codec) = match (zarr.metadata(), &layout.shards) {
            (ArrayMetadata::V3(metadata), Some(_)) => {
                let sharding = metadata.codecs[0].to_typed_configuration::<ShardingCodecConfigurationV1>();
                let sharding = sharding.map_err(text).map_err(refuse)?;
                let chain =
                    |codecs| CodecChain::from_metadata(codecs).map(Arc::new).map_err(text).map_err(refuse);
                let index = Codec::new(chain(&sharding.index_codecs)?, data_type::uint64(), u64::MAX.into());
                (chain(&sharding.codecs)?, Some(index))
            }
            _ => (zarr.codecs(), None),
        };
        let counter = Counter { layout, shape: &array.shape, element_bytes: array.data_type.size() as u64 };
        Ok(Self {
            store,
            path: array.path.clone(),
            chunks: layout.chunk_grid(),
            objects: layout.object_grid(),
            chunk_codec: Codec::new(chain, zarr.data_type().clone(), zarr.fill_value().clone()),
            packer: ChunkPacker::new(&array.data_type, layout.codec, None, Default::default()),
            index_codec,
            chunks_per_request: counter.chunks_per_request() as usize,
            zarr,
            place,
        })
    }

    /// The store's path or URL, for messages.
    pub fn location(&self) -> String {
        self.store.location()
    }

    /// The keys of the objects that hold `region`.
    pub fn keys(&self, region: &Region) -> Vec<String> {
        self.objects.cells(region).indices().map(|object| self.key(&object)).collect()
    }

    fn key(&self, object: &[u64]) -> String {
        join_path(&self.path, self.zarr.chunk_key(object).as_str())
    }

    fn fault(&self, key: &str, problem: impl Display) -> zarrsmith_converter::Error {
        self.place
            .error(format!("object {key}: {problem}"), "Run the study again, and report this if it recurs.")
    }

    /// What `region` reads as where nothing is stored.
    fn filled(&self, region: &Region) -> Vec<u8> {
        let element = self.chunk_codec.fill.as_ne_bytes();
        let mut elements = vec![0; region.volume() as usize * element.len()];
        fill(&mut elements, element);
        elements
    }

    fn decode_index(&self, codec: &Codec, key: &str, bytes: &[u8], slots: &Region) -> Result<Index> {
        let entries = codec.decode(bytes, &index_shape(slots)).map_err(|problem| self.fault(key, problem))?;
        let range = |entry: &[[u8; 8]; 2]| {
            let [offset, length] = entry.map(u64::from_ne_bytes);
            (offset != u64::MAX).then(|| offset..offset.saturating_add(length))
        };
        Ok(entries.as_chunks().0.as_chunks().0.iter().map(range).collect())
    }

    fn deliver(&self, key: &str, cell: &[u64], stored: &[u8], visitor: &Visitor<'_>) -> Result<()> {
        let chunk = self.chunks.cell(cell);
        visitor(
            &chunk,
            &self.chunk_codec.decode(stored, &chunk.shape).map_err(|problem| self.fault(key, problem))?,
        )
    }

    fn deliver_absent(&self, wanted: &Region, visitor: &Visitor<'_>) -> Result<()> {
        self.chunks.split(wanted).try_for_each(|piece| visitor(&piece, &self.filled(&piece)))
    }

    fn visit_object(&self, object: &[u64], region: &Region, visitor: &Visitor<'_>) -> Result<()> {
        let (key, held) = (self.key(object), self.objects.cell(object));
        let (wanted, slots) = (held.intersect(region), self.chunks.cells(&held));
        let first_part = if self.index_codec.is_some() {
            ByteRange::Suffix(index_bytes(slots.volume(), 1))
        } else {
            ByteRange::Whole
        };
        let Some(bytes) = self.store.get(&key, first_part)? else {
            return self.deliver_absent(&wanted, visitor);
        };
        let Some(codec) = &self.index_codec else { return self.deliver(&key, object, &bytes, visitor) };

        let index = self.decode_index(codec, &key, &bytes, &slots)?;
        let mut stored = Vec::new();
        for cell in self.chunks.cells(&wanted).indices() {
            match &index[slots.position_of(&cell) as usize] {
                Some(range) => stored.push((cell, range)),
                None => self.deliver_absent(&self.chunks.cell(&cell).intersect(&wanted), visitor)?,
            }
        }
        let runs = stored.chunk_by(|(_, before), (_, next)| before.end == next.start);
        let requests: Vec<_> = runs.flat_map(|run| run.chunks(self.chunks_per_request)).collect();
        requests.into_par_iter().with_max_len(1).try_for_each(|run| {
            let (start, end) = (run[0].1.start, run[run.len() - 1].1.end);
            let bytes = self
                .store
                .get(&key, ByteRange::Range(start..end))?
                .ok_or_else(|| self.fault(&key, "it has vanished"))?;
            run.par_iter().try_for_each(|(cell, range)| {
                self.deliver(
                    &key,
                    cell,
                    &bytes[(range.start - start) as usize..(range.end - start) as usize],
                    visitor,
                )
            })
        })
    }
}

impl Reader for Client {
    fn visit(&self, region: &Region, visitor: &Visitor<'_>) -> Result<()> {
        let objects = self.objects.cells(region);
        // Each object is a job of its own, so that no thread is idle while another has requests waiting.
        let positions = (0..objects.volume() as usize).into_par_iter().with_max_len(1);
        positions
            .try_for_each(|position| self.visit_object(&objects.index_at(position as u64), region, visitor))
    }
}
