//! The stored form of an array's chunks, the same for a conversion and for a change in place.

use std::sync::Mutex;

use super::ChunkEncoder;
use crate::codec::hash::{ChunkHash, HashKind};
use crate::codec::strings::join_strings;
use crate::layout::{Codec, Region};
use crate::model::DataType;
use crate::model::block::{self, Block, Heap, sized};
use crate::{Result, lock};

/// An encoded chunk: its length and hash, or none if it is omitted.
pub type Encoded = Option<(usize, ChunkHash)>;

/// Omits, encodes and hashes the chunks of one array, on any thread.
pub struct ChunkPacker {
    codec: Codec,
    element_size: usize,
    has_strings: bool,
    /// The width of the numbers, and whether their bytes are reversed before they are encoded.
    number_size: usize,
    swaps: bool,
    /// What an absent chunk reads as, if chunks may be absent.
    fill: Option<Vec<u8>>,
    pub(crate) hash: HashKind,
    idle: Mutex<Vec<ChunkEncoder>>,
}

impl ChunkPacker {
    /// Chunks of nothing but `fill` are omitted.
    pub fn new(data_type: &DataType, codec: Codec, fill: Option<Vec<u8>>, hash: HashKind) -> Self {
        let (element_size, has_strings) = (data_type.size(), data_type.is_variable());
        let number_size = if let DataType::Complex(part) = data_type { part.size() } else { element_size };
        Self {
            codec,
            element_size,
            has_strings,
            number_size,
            swaps: false,
            fill,
            hash,
            idle: Mutex::default(),
        }
    }

    /// The same packer, storing numbers big-endian, or not.
    #[must_use]
    pub fn big_endian(self, swaps: bool) -> Self {
        Self { swaps, ..self }
    }

    /// The start of `buffer`, for the chunk at `region`. What `block` lacks of it is filled in.
    pub(crate) fn padded<'a>(
        &self,
        region: &Region,
        block: &Block<'_>,
        buffer: &'a mut Vec<u8>,
    ) -> &'a mut [u8] {
        let elements = sized(buffer, region.volume() as usize * self.element_size);
        if region.intersect(block.region()) != *region {
            block::fill(elements, self.fill.as_deref().unwrap_or(&[0]));
        }
        elements
    }

    /// Puts the chunk at `region` into the start of `out`. `block` has all of it that lies in the array.
    pub(crate) fn cut(
        &self,
        block: &Block<'_>,
        region: &Region,
        buffer: &mut Vec<u8>,
        out: &mut [u8],
    ) -> Result<Encoded> {
        if region == block.region() {
            return self.pack(block.bytes(), block.heap(), out);
        }
        let bytes = self.padded(region, block, buffer);
        if !self.swaps
            && ChunkEncoder::takes_planes(self.codec, self.element_size, bytes.len())
            && block.copy_planes_to(region, bytes)
        {
            return self.pack_planes(bytes, out);
        }
        block.copy_to(region, bytes);
        self.pack(bytes, block.heap(), out)
    }

    /// Puts a chunk of `elements`, whose strings are in `heap`, into the start of `out`.
    pub(crate) fn pack(&self, elements: &[u8], heap: &Heap, out: &mut [u8]) -> Result<Encoded> {
        if self.fill.as_ref().is_some_and(|fill| block::is_filled_with(elements, fill)) {
            return Ok(None);
        }
        self.encode(out, |encoder, out| match self.has_strings {
            true => encoder.encode_into(&join_strings(elements, self.element_size, heap), out),
            false if self.swaps => {
                let mut swapped = elements.to_vec();
                block::swap(&mut swapped, self.number_size);
                encoder.encode_into(&swapped, out)
            }
            false => encoder.encode_into(elements, out),
        })
    }

    fn pack_planes(&self, planes: &[u8], out: &mut [u8]) -> Result<Encoded> {
        let is_filled_with = |fill: &Vec<u8>| {
            let mut pairs = planes.chunks(planes.len() / self.element_size).zip(fill.chunks(1));
            pairs.all(|(plane, byte)| block::is_filled_with(plane, byte))
        };
        if self.fill.as_ref().is_some_and(is_filled_with) {
            return Ok(None);
        }
        self.encode(out, |encoder, out| encoder.encode_planes_into(planes, out))
    }

    /// A chunk of fixed-size `elements`, which is neither omitted nor hashed.
    pub fn encode_to_vec(&self, elements: &[u8]) -> Result<Vec<u8>> {
        let mut out = vec![0; ChunkEncoder::bound(elements.len())];
        let length = self.with_encoder(|encoder| encoder.encode_into(elements, &mut out))?;
        out.truncate(length);
        Ok(out)
    }

    fn encode(
        &self,
        out: &mut [u8],
        write: impl FnOnce(&mut ChunkEncoder, &mut [u8]) -> Result<usize>,
    ) -> Result<Encoded> {
        let length = self.with_encoder(|encoder| write(encoder, out))?;
        Ok(Some((length, self.hash.of(&out[..length]))))
    }

    fn with_encoder<T>(&self, work: impl FnOnce(&mut ChunkEncoder) -> T) -> T {
        let idle = lock(&self.idle).pop();
        let element_size = if self.has_strings { 1 } else { self.element_size };
        let mut encoder = idle.unwrap_or_else(|| ChunkEncoder::new(self.codec, element_size));
        let result = work(&mut encoder);
        lock(&self.idle).push(encoder);
        result
    }
}

#[cfg(test)]
mod tests {
    use rand::prelude::*;

    use super::*;
    use crate::model::Scalar;

    #[test]
    fn a_chunk_is_the_same_whether_or_not_it_is_shuffled_while_it_is_cut_out() {
        let (mut random, fill) = (SmallRng::seed_from_u64(9), [1, 128]);
        let whole = Region::whole(&[3, 401, 700]);
        let mut bytes: Vec<u8> = (0..whole.volume())
            .flat_map(|at| match (at / (401 * 700), at % 700) {
                (0, ..300) => fill,
                (0, _) => [fill[0], 0],
                (1, _) => random.random(),
                _ => [random.random_range(0..4), (at / 999) as u8],
            })
            .collect();
        let block = Block::new(whole, 2, &mut bytes);
        let regions = [
            [0..1, 0..40, 0..300],
            [0..1, 0..40, 1..301],
            [1..2, 3..50, 7..140],
            [0..3, 0..401, 5..666],
            [2..3, 0..401, 0..700],
            [1..3, 0..64, 572..700],
            [1..3, 0..64, 573..700],
            [2..4, 390..420, 550..750],
        ];
        let mut omitted = 0;
        for codec in ["blosc-lz4:5", "blosc-zstd:1"] {
            let data_type = DataType::Number(Scalar::I16);
            let packer =
                ChunkPacker::new(&data_type, codec.parse().unwrap(), Some(fill.into()), HashKind::default());
            for region in regions.clone().map(Region::from_ranges) {
                let mut elements = fill.repeat(region.volume() as usize);
                block.copy_to(&region, &mut elements);
                let mut out = vec![0; ChunkEncoder::bound(elements.len())];
                let plain = packer.pack(&elements, block.heap(), &mut out).unwrap();
                assert_eq!(
                    packer.cut(&block, &region, &mut Vec::new(), &mut out).unwrap(),
                    plain,
                    "{region}"
                );
                omitted += usize::from(plain.is_none());
            }
        }
        assert_eq!(omitted, 2);
    }
}
