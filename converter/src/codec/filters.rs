//! Decoders for HDF5's filters. They run outside libhdf5's lock, and are also registered with libhdf5 as plugins.
//!
//! Identifiers and parameters are those of The HDF Group's list of registered filter plugins.

mod as_codec;
mod bitshuffle;
mod blosc2;
mod szip;
mod zfp;

pub use as_codec::as_codec;
use serde::{Deserialize, Serialize};

pub use super::checksum::check_fletcher32;
use super::deflate::{self, Wrapping};
use super::{CUT_OFF, Decoded, blosc, bzip2, declared, lz4, shuffle, zstd};
use crate::model::block::Scratch;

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
/// HDF5's number for ZFP.
pub const ZFP: u32 = 32013;
/// HDF5's number for Zstandard.
pub const ZSTD: u32 = 32015;
/// HDF5's number for Blosc2.
pub const BLOSC2: u32 = 32026;

/// A plugin does not say what memory it needs. SPERR, which works in wider numbers than the chunk's, takes about 20.
const PLUGIN_COPIES: u64 = 24;

/// One step of a dataset's filter chain.
#[derive(Clone, Debug, Serialize, Deserialize)]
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
            ZFP => "zfp",
            ZSTD => "zstd",
            BLOSC2 => "blosc2",
            _ => return None,
        })
    }

    /// Whether we or libhdf5 can decode it without a plugin.
    pub fn is_known(&self) -> bool {
        self.known_name().is_some()
    }

    /// Whether [`Self::decode`] handles it.
    pub fn is_ours(&self) -> bool {
        self.is_known() && !matches!(self.id, NBIT | SCALE_OFFSET)
    }

    /// How many copies of a chunk its decoder makes for itself.
    pub fn own_copies(&self) -> u64 {
        match self.id {
            SZIP | LZF | BZIP2 => 1,
            BLOSC2 | ZFP => 2,
            _ if self.is_known() => 0,
            _ => PLUGIN_COPIES,
        }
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
            DEFLATE => deflate::decompress(Wrapping::Zlib, input, out, limit),
            SHUFFLE => {
                let size = self.values.first().map_or(1, |&size| size.max(1) as usize);
                Ok(shuffle::unshuffle(input, size, out))
            }
            SZIP => szip::decode(&self.values, input, out, limit),
            BITSHUFFLE => bitshuffle::decode(&self.values, input, out, limit),
            BLOSC => blosc::decompress(input, out, limit),
            BLOSC2 => blosc2::decode(&self.values, input, out, limit),
            ZFP => zfp::decode(&self.values, input, out, limit),
            BZIP2 => bzip2::decompress(input, out, limit),
            LZ4 => lz4_blocks(input, out, limit),
            LZF => {
                // Three bytes of LZF stand for 264 at most.
                *out = lzf::decompress(input, limit.min(input.len() * 88)).map_err(|it| it.to_string())?;
                Ok(out.len())
            }
            ZSTD => zstd::decompress(input, out, limit),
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

/// HDF5's framing of LZ4: the total length, the length of a block, then the blocks.
fn lz4_blocks(mut input: &[u8], out: &mut Vec<u8>, limit: usize) -> Decoded<usize> {
    let out = declared(out, take_big_endian(&mut input, 8)?, limit)?;
    for part in out.chunks_mut(take_big_endian(&mut input, 4)?.max(1) as usize) {
        match take_block(&mut input)? {
            block if block.len() == part.len() => part.copy_from_slice(block),
            block => lz4::decompress_exact(block, part)?,
        }
    }
    Ok(out.len())
}
