//! The Blosc2 filter. An HDF5 chunk is a Blosc2 frame, which from two dimensions on holds a blocked array ("b2nd").
//!
//! The frame is taken apart here, since c-blosc2 trusts the lengths and shapes in it. That library gets the chunks.

use super::{take, take_big_endian};
use crate::codec::{CUT_OFF, Decoded, TOO_LARGE, blosc2, declared};
use crate::model::geometry::{Region, volume};

const MAGIC: &[u8] = b"\xa8b2frame\0";
/// Where the header has its fields, and their widths. It is MessagePack, but of a fixed layout.
const HEADER_LENGTH: (usize, usize) = (11, 4);
const PLAIN_BYTES: (usize, usize) = (30, 8);
const STORED_BYTES: (usize, usize) = (39, 8);
const ELEMENT_SIZE: (usize, usize) = (48, 4);
const LAYER_COUNT: (usize, usize) = (92, 2);
/// An entry of the index that has its top bit set stands for a whole chunk of one value.
const ALL_ZERO: u8 = 0x81;
const ALL_NAN: u8 = 0x82;
const NEVER_WRITTEN: u8 = 0x84;
const MALFORMED: &str = "its frame is malformed";

struct Frame<'a> {
    bytes: &'a [u8],
    element_size: u64,
    chunks: &'a [u8],
    /// For each chunk, eight bytes that say where in `chunks` it starts.
    index: Vec<u8>,
}

fn field(frame: &[u8], (at, width): (usize, usize)) -> Decoded<u64> {
    take_big_endian(&mut frame.get(at..).ok_or(CUT_OFF)?, width)
}

/// A number behind the byte that names its type.
fn take_typed(input: &mut &[u8], width: usize) -> Decoded<u64> {
    take(input, 1).and_then(|_| take_big_endian(input, width))
}

impl<'a> Frame<'a> {
    fn parse(bytes: &'a [u8], limit: usize) -> Decoded<Self> {
        if !bytes.get(1..).is_some_and(|it| it.starts_with(MAGIC)) {
            return Err(MALFORMED.into());
        }
        let mut rest = bytes.get(field(bytes, HEADER_LENGTH)? as usize..).ok_or(CUT_OFF)?;
        let (chunks, mut index) = (take(&mut rest, field(bytes, STORED_BYTES)? as usize)?, Vec::new());
        let length = blosc2::decompress(rest, &mut index, limit)?;
        index.truncate(length);
        Ok(Self { bytes, element_size: field(bytes, ELEMENT_SIZE)?, chunks, index })
    }

    /// The shapes of the array, of its chunks and of their blocks, if the frame holds an array.
    fn shapes(&self) -> Decoded<Option<[Vec<u64>; 3]>> {
        let mut layers = self.bytes.get(LAYER_COUNT.0 + LAYER_COUNT.1..).ok_or(CUT_OFF)?;
        for _ in 0..field(self.bytes, LAYER_COUNT)? {
            let length = take_big_endian(&mut layers, 1)? & 0x1f;
            let (name, start) = (take(&mut layers, length as usize)?, take_typed(&mut layers, 4)?);
            if name == b"b2nd" || name == b"caterva" {
                // Past the layer's type and length, and the type of the list in it, to its version.
                let mut layer = self.bytes.get(start as usize + 6..).ok_or(CUT_OFF)?;
                let rank = take_typed(&mut layer, 1)?;
                let mut shape = |width| -> Decoded<Vec<u64>> {
                    take(&mut layer, 1)?;
                    (0..rank).map(|_| take_typed(&mut layer, width)).collect()
                };
                return Ok(Some([shape(8)?, shape(4)?, shape(4)?]));
            }
        }
        Ok(None)
    }

    /// Decodes the chunk with this `number`, which must have `length` bytes, into the start of `out`.
    fn chunk(&self, number: usize, length: u64, out: &mut Vec<u8>, limit: usize) -> Decoded<usize> {
        let entry: &[u8; 8] = self.index.as_chunks().0.get(number).ok_or(MALFORMED)?;
        let whole = declared(out, length, limit)?;
        match (entry[7], self.element_size) {
            (ALL_ZERO | NEVER_WRITTEN, _) => whole.fill(0),
            (ALL_NAN, 4) => whole.as_chunks_mut().0.fill(f32::NAN.to_le_bytes()),
            (ALL_NAN, 8) => whole.as_chunks_mut().0.fill(f64::NAN.to_le_bytes()),
            _ => {
                let stored = self.chunks.get(u64::from_le_bytes(*entry) as usize..).ok_or(MALFORMED)?;
                if blosc2::decompress(stored, out, length as usize)? as u64 != length {
                    return Err(MALFORMED.into());
                }
            }
        }
        Ok(length as usize)
    }
}

fn zip_with(a: &[u64], b: &[u64], combine: fn(u64, u64) -> u64) -> Vec<u64> {
    a.iter().zip(b).map(|(&a, &b)| combine(a, b)).collect()
}

/// The cells of `shape` that cover `region` from its start, in C order. The last ones may reach past it.
fn cells(region: &Region, shape: &[u64]) -> impl Iterator<Item = Region> {
    let counts = Region::whole(&zip_with(&region.shape, shape, u64::div_ceil));
    (0..counts.volume()).map(move |position| {
        let offset = zip_with(&counts.index_at(position), shape, u64::saturating_mul);
        Region { start: zip_with(&region.start, &offset, u64::saturating_add), shape: shape.to_vec() }
    })
}

/// Decodes up to `limit` bytes into the start of `out`, and gives the length.
pub fn decode(values: &[u32], input: &[u8], out: &mut Vec<u8>, limit: usize) -> Decoded<usize> {
    let frame = Frame::parse(input, limit)?;
    let Some([shape, chunk_shape, block_shape]) = frame.shapes()?.filter(|it| !it[0].is_empty()) else {
        return frame.chunk(0, field(input, PLAIN_BYTES)?, out, limit);
    };
    // The filter's parameters end with the shape of HDF5's chunk.
    let expected = values.get(8..).filter(|it| !it.is_empty());
    let has_other_shape = expected.is_some_and(|it| !it.iter().map(|&it| u64::from(it)).eq(shape.clone()));
    let size = frame.element_size;
    if has_other_shape || size == 0 || [&shape, &chunk_shape, &block_shape].iter().any(|it| it.contains(&0)) {
        return Err(MALFORMED.into());
    }
    let out = declared(out, volume(&shape).saturating_mul(size), limit)?;
    // Each chunk is padded to whole blocks, which can double every side.
    let padded = volume(&zip_with(&chunk_shape, &block_shape, u64::next_multiple_of)).saturating_mul(size);
    let all_padded = volume(&zip_with(&shape, &chunk_shape, u64::div_ceil)).saturating_mul(padded);
    if all_padded > (limit as u64).saturating_mul(8).saturating_add(16 << 20) {
        return Err(TOO_LARGE.into());
    }
    let (whole, last, mut blocks) = (Region::whole(&shape), shape.len() - 1, Vec::new());
    for (number, chunk) in cells(&whole, &chunk_shape).enumerate() {
        frame.chunk(number, padded, &mut blocks, padded as usize)?;
        let (inside, block_bytes) = (chunk.intersect(&whole), (volume(&block_shape) * size) as usize);
        for (block, bytes) in cells(&chunk, &block_shape).zip(blocks.chunks_exact(block_bytes)) {
            let mut rows = block.intersect(&inside);
            if rows.volume() == 0 {
                continue;
            }
            let row_bytes = (std::mem::replace(&mut rows.shape[last], 1) * size) as usize;
            for start in rows.indices() {
                let (from, to) = (block.position_of(&start) * size, whole.position_of(&start) * size);
                out[to as usize..][..row_bytes].copy_from_slice(&bytes[from as usize..][..row_bytes]);
            }
        }
    }
    Ok(out.len())
}
