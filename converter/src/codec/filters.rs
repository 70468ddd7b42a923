//! Decoders for HDF5's filters. They need no lock, and the library is given them too.
//!
//! Identifiers and parameters are those of The HDF Group's list of registered filter plugins.

mod as_codec;
mod bitshuffle;
mod szip;

use std::io::Read;

pub use as_codec::as_codec;

use crate::model::block::{Scratch, sized, unshuffle};

/// HDF5's number for zlib.
pub const DEFLATE: u32 = 1;
/// HDF5's number for byte planes.
pub const SHUFFLE: u32 = 2;
/// HDF5's number for a checksum.
pub const FLETCHER32: u32 = 3;
/// HDF5's number for Rice coding.
pub const SZIP: u32 = 4;
/// HDF5's number for dropping unused bits.
pub const NBIT: u32 = 5;
/// HDF5's number for packing above the least value.
pub const SCALE_OFFSET: u32 = 6;
/// HDF5's number for bzip2.
pub const BZIP2: u32 = 307;
/// HDF5's number for h5py's LZF.
pub const LZF: u32 = 32000;
/// HDF5's number for Blosc 1.
pub const BLOSC: u32 = 32001;
/// HDF5's number for LZ4.
pub const LZ4: u32 = 32004;
/// HDF5's number for bit planes.
pub const BITSHUFFLE: u32 = 32008;
/// HDF5's number for Zstandard.
pub const ZSTD: u32 = 32015;

/// What is wrong with a chunk.
type Decoded<T> = Result<T, String>;

const CUT_OFF: &str = "it ends too soon";
pub(crate) const TOO_LARGE: &str = "it inflates beyond the size of a chunk";

/// One step of a dataset's filter chain.
#[derive(Clone, Debug)]
pub struct Filter {
    pub id: u32,
    /// What the file calls it.
    pub name: String,
    pub values: Vec<u32>,
}

impl Filter {
    fn known_name(&self) -> Option<&'static str> {
        Some(match self.id {
            DEFLATE => "deflate",
            SHUFFLE => "shuffle",
            FLETCHER32 => "fletcher32",
            SZIP => "szip",
            NBIT => "nbit",
            SCALE_OFFSET => "scaleoffset",
            BZIP2 => "bzip2",
            LZF => "lzf",
            BLOSC => "blosc",
            LZ4 => "lz4",
            BITSHUFFLE => "bitshuffle",
            ZSTD => "zstd",
            _ => return None,
        })
    }

    /// Whether we or the library can decode it.
    pub fn is_known(&self) -> bool {
        self.known_name().is_some()
    }

    /// Whether [`Self::decode`] handles it.
    pub fn is_ours(&self) -> bool {
        self.is_known() && !matches!(self.id, NBIT | SCALE_OFFSET)
    }

    /// The name that `inspect` and messages show.
    pub fn label(&self) -> String {
        match (self.known_name(), self.values.first()) {
            (Some(name), Some(level)) if self.id == DEFLATE => format!("{name}:{level}"),
            (Some(name), _) => name.into(),
            (None, _) if self.name.is_empty() => self.id.to_string(),
            (None, _) => format!("{} ({})", self.id, self.name.split(';').next().unwrap_or_default()),
        }
    }

    /// Decodes `input` into the start of `out`, and gives the length, which is `limit` at most.
    pub fn decode(&self, input: &[u8], out: &mut Vec<u8>, limit: usize) -> Decoded<usize> {
        match self.id {
            DEFLATE => libdeflater::Decompressor::new()
                .zlib_decompress(input, sized(out, limit))
                .map_err(|it| it.to_string()),
            SHUFFLE => {
                let size = self.values.first().map_or(1, |&size| size.max(1) as usize);
                unshuffle_with_rest(input, size, sized(out, input.len()));
                Ok(input.len())
            }
            SZIP => szip::decode(&self.values, input, out, limit),
            BITSHUFFLE => bitshuffle::decode(&self.values, input, out, limit),
            BLOSC => crate::codec::blosc::decompress(input, out, limit),
            BZIP2 => read_all(bzip2::bufread::BzDecoder::new(input), out, limit),
            LZ4 => lz4(input, out, limit),
            LZF => {
                // Three bytes of LZF stand for 264 at most.
                *out = lzf::decompress(input, limit.min(input.len() * 88)).map_err(|it| it.to_string())?;
                Ok(out.len())
            }
            ZSTD => match zstd::zstd_safe::get_frame_content_size(input) {
                Ok(Some(length)) => zstd::bulk::decompress_to_buffer(input, room(out, length, limit)?)
                    .map_err(|it| it.to_string()),
                _ => read_all(zstd::Decoder::with_buffer(input).map_err(|it| it.to_string())?, out, limit),
            },
            _ => Err("there is no decoder for it".into()),
        }
    }
}

/// The most bytes that a chunk of `bytes` takes at any step of a chain, as compressors can expand their input.
pub fn largest_step(bytes: u64) -> u64 {
    bytes.saturating_add(bytes / 4).saturating_add(4096)
}

/// Undoes `filters`, last first, on the `length` bytes at the start of `scratch.front`, and leaves the result there.
pub fn decode_chain<'a>(
    filters: impl DoubleEndedIterator<Item = &'a Filter>,
    scratch: &mut Scratch,
    mut length: usize,
    chunk_bytes: usize,
) -> Decoded<()> {
    for filter in filters.rev() {
        let input = &scratch.front[..length];
        let decoded = match filter.id {
            FLETCHER32 => check_fletcher32(input),
            _ => filter.decode(input, &mut scratch.back, largest_step(chunk_bytes as u64) as usize),
        };
        length = decoded.map_err(|problem| format!("{}: {problem}", filter.label()))?;
        if filter.id != FLETCHER32 {
            std::mem::swap(&mut scratch.front, &mut scratch.back);
        }
    }
    if length == chunk_bytes {
        Ok(())
    } else {
        Err(format!("it holds {length} bytes instead of {chunk_bytes}"))
    }
}

/// Bytes behind the last whole element, such as a checksum, stay as they are.
pub(crate) fn unshuffle_with_rest(input: &[u8], size: usize, out: &mut [u8]) {
    let whole = input.len() / size * size;
    unshuffle(&input[..whole], size, 0, &mut out[..whole]);
    out[whole..].copy_from_slice(&input[whole..]);
}

/// Space in `out` for the `length` that a header declares.
fn room(out: &mut Vec<u8>, length: u64, limit: usize) -> Decoded<&mut [u8]> {
    if length > limit as u64 { Err(TOO_LARGE.into()) } else { Ok(sized(out, length as usize)) }
}

pub(crate) fn read_all(reader: impl Read, out: &mut Vec<u8>, limit: usize) -> Decoded<usize> {
    out.clear();
    let length = reader.take(limit as u64 + 1).read_to_end(out).map_err(|it| it.to_string())?;
    if length > limit { Err(TOO_LARGE.into()) } else { Ok(length) }
}

fn take<'a>(input: &mut &'a [u8], length: usize) -> Decoded<&'a [u8]> {
    input.split_off(..length).ok_or_else(|| CUT_OFF.into())
}

fn take_big_endian(input: &mut &[u8], width: usize) -> Decoded<u64> {
    Ok(take(input, width)?.iter().fold(0, |number, &byte| number << 8 | u64::from(byte)))
}

/// A block behind its four-byte length.
fn take_block<'a>(input: &mut &'a [u8]) -> Decoded<&'a [u8]> {
    let length = take_big_endian(input, 4)?;
    take(input, length as usize)
}

fn lz4_block(block: &[u8], out: &mut [u8]) -> Decoded<()> {
    let length = lz4_flex::block::decompress_into(block, out).map_err(|it| it.to_string())?;
    if length == out.len() { Ok(()) } else { Err(CUT_OFF.into()) }
}

fn lz4(mut input: &[u8], out: &mut Vec<u8>, limit: usize) -> Decoded<usize> {
    let out = room(out, take_big_endian(&mut input, 8)?, limit)?;
    for part in out.chunks_mut(take_big_endian(&mut input, 4)?.max(1) as usize) {
        match take_block(&mut input)? {
            block if block.len() == part.len() => part.copy_from_slice(block),
            block => lz4_block(block, part)?,
        }
    }
    Ok(out.len())
}

/// The length without the checksum.
pub fn check_fletcher32(input: &[u8]) -> Decoded<usize> {
    let (data, stored) = input.split_last_chunk::<4>().ok_or(CUT_OFF)?;
    // HDF5 folds its sums, so that a multiple of 65535 other than 0 becomes 65535.
    let fold = |sum: u64| if sum == 0 { 0 } else { (sum - 1) % 65535 + 1 };
    let (mut low, mut high) = (0_u64, 0_u64);
    for run in data.chunks(1 << 16) {
        let (words, odd) = run.as_chunks::<2>();
        for word in words.iter().copied().chain(odd.first().map(|&byte| [byte, 0])) {
            low = low.wrapping_add(u64::from(u16::from_be_bytes(word)));
            high = high.wrapping_add(low);
        }
        (low, high) = (fold(low), fold(high));
    }
    let [a, b, c, d] = ((high << 16 | low) as u32).to_le_bytes();
    // Before 1.6.3, HDF5 summed words in the machine's byte order.
    let holds = *stored == [a, b, c, d] || *stored == [b, a, d, c];
    if holds { Ok(data.len()) } else { Err("its checksum is wrong".into()) }
}
