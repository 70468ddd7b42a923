//! Undoes the codecs of a Zarr array that turn bytes into bytes.

use std::ops::Range;

use super::checksum::{Checksum, check_fletcher32};
use super::deflate::{self, Wrapping};
use super::lzma::{self, Container};
use super::numeric_filter::NumericFilter;
use super::scale_offset::ScaleOffset;
use super::{CUT_OFF, Decoded, blosc, bzip2, declared, lz4, shuffle, zstd};
use crate::model::block::{Scratch, sized};

/// One codec of an array.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum BytesCodec {
    Blosc,
    Zstd,
    Gzip,
    Zlib,
    Bzip2,
    Lz4,
    Lzma(Container),
    Shuffle(usize),
    Fletcher32,
    Checksum {
        kind: Checksum,
        at_start: bool,
    },
    Numeric(NumericFilter),
    ScaleOffset(ScaleOffset),
    /// Rounds when it encodes, and leaves nothing to undo.
    BitRound,
}

/// Where a codec has left its result.
enum Output {
    /// In so many bytes at the start of the buffer that it was given.
    Written(usize),
    /// In this part of its input.
    Kept(Range<usize>),
}

impl BytesCodec {
    /// The most bytes that this step makes of `bytes` when it encodes.
    pub fn encoded_bound(self, bytes: usize) -> usize {
        match self {
            Self::Shuffle(_) | Self::BitRound | Self::ScaleOffset(_) => bytes,
            Self::Lzma(_) => bytes.saturating_add(bytes / 16 + 1024),
            Self::Checksum { .. } | Self::Fletcher32 => bytes.saturating_add(4),
            Self::Numeric(filter) => (bytes / filter.decoded.size()).saturating_mul(filter.encoded.size()),
            _ => bytes.saturating_add(bytes / 64 + 1024),
        }
    }

    /// The memory of the decoder itself, for `bytes` of output.
    pub fn working_bytes(self, bytes: usize) -> usize {
        match self {
            // Two blocks, which writers leave at 2 MiB or less.
            Self::Blosc => 2 * bytes.min(2 << 20) + (256 << 10),
            Self::Bzip2 => 4 << 20,
            // Its dictionary doubles as the output grows.
            Self::Lzma(_) => bytes.saturating_mul(2).saturating_add(256 << 10),
            Self::Zstd | Self::Gzip | Self::Zlib => 256 << 10,
            _ => 0,
        }
    }

    /// The decoded length that `input` declares, for the codecs that record one. Damage can make it anything.
    pub fn declared_length(self, input: &[u8]) -> Option<u64> {
        let word = |bytes: Option<&[u8; 4]>| bytes.map(|it| u64::from(u32::from_le_bytes(*it)));
        match self {
            Self::Blosc => word(input.get(4..)?.first_chunk()),
            Self::Lz4 => word(input.first_chunk()),
            Self::Gzip => word(input.last_chunk()),
            Self::Zstd => zstd::declared_length(input),
            _ => None,
        }
    }

    fn decode(self, input: &[u8], out: &mut Vec<u8>, limit: usize) -> Decoded<Output> {
        let length = match self {
            Self::Blosc => blosc::decompress(input, out, limit).map_err(|it| format!("Blosc: {it}"))?,
            Self::Zstd => zstd::decompress(input, out, limit).map_err(|it| format!("zstd: {it}"))?,
            Self::Gzip => deflate::decompress(Wrapping::Gzip, input, out, limit)?,
            Self::Zlib => deflate::decompress(Wrapping::Zlib, input, out, limit)?,
            Self::Bzip2 => bzip2::decompress(input, out, limit)?,
            Self::Lz4 => {
                let (length, block) = input.split_first_chunk().ok_or(CUT_OFF)?;
                let out = declared(out, u32::from_le_bytes(*length).into(), limit)?;
                lz4::decompress_exact(block, out).map(|()| out.len())?
            }
            Self::Lzma(container) => lzma::decompress(container, input, out, limit)?,
            Self::ScaleOffset(codec) => codec.decode(input, out, limit)?,
            Self::Shuffle(size) => shuffle::unshuffle(input, size, out),
            Self::Numeric(filter) if !filter.is_identity() => filter.decode(input, out, limit)?,
            Self::Numeric(_) | Self::BitRound => return Ok(Output::Kept(0..input.len())),
            Self::Fletcher32 => return check_fletcher32(input).map(|length| Output::Kept(0..length)),
            Self::Checksum { kind, at_start } => return kind.check(input, at_start).map(Output::Kept),
        };
        Ok(Output::Written(length))
    }
}

/// Tells where in `scratch.front` the result is.
fn run(steps: &[BytesCodec], mut input: &[u8], scratch: &mut Scratch, limit: usize) -> Decoded<Range<usize>> {
    let mut in_front: Option<Range<usize>> = None;
    for (position, step) in steps.iter().enumerate().rev() {
        let limit = steps[..position].iter().fold(limit, |bytes, earlier| earlier.encoded_bound(bytes));
        match in_front.clone() {
            None => match step.decode(input, &mut scratch.front, limit)? {
                Output::Written(length) => in_front = Some(0..length),
                Output::Kept(part) => input = &input[part],
            },
            Some(range) => match step.decode(&scratch.front[range.clone()], &mut scratch.back, limit)? {
                Output::Written(length) => {
                    std::mem::swap(&mut scratch.front, &mut scratch.back);
                    in_front = Some(0..length);
                }
                Output::Kept(part) => in_front = Some(range.start + part.start..range.start + part.end),
            },
        }
    }
    Ok(in_front.unwrap_or_else(|| {
        sized(&mut scratch.front, input.len()).copy_from_slice(input);
        0..input.len()
    }))
}

/// Undoes `steps`, which encoded at most `limit` bytes, in the `front` and `back` buffers of `scratch`.
pub fn decode_with<'a>(
    steps: &[BytesCodec],
    input: &[u8],
    scratch: &'a mut Scratch,
    limit: usize,
) -> Result<&'a mut [u8], String> {
    let range = run(steps, input, scratch, limit)?;
    Ok(&mut scratch.front[range])
}

/// [`decode_with`] for a caller that keeps the result.
pub fn decode(steps: &[BytesCodec], input: Vec<u8>, limit: usize) -> Result<Vec<u8>, String> {
    if steps.is_empty() {
        return Ok(input);
    }
    let mut scratch = Scratch::default();
    let range = run(steps, &input, &mut scratch, limit)?;
    scratch.front.truncate(range.end);
    scratch.front.drain(..range.start);
    Ok(scratch.front)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::codec::encode::ChunkEncoder;
    use crate::model::compression::{Codec, Packer};

    fn encoded(codec: Codec, chunk: &[u8]) -> Vec<u8> {
        ChunkEncoder::new(codec, 4).encode(chunk, &mut Vec::new()).unwrap().to_vec()
    }

    #[test]
    fn a_chain_is_undone_with_checksums_on_both_sides_and_within_its_limit() {
        let chunk: Vec<u8> = (0..9001_u32).map(|at| (at / 7) as u8).collect();
        let (inner, outer) = (Checksum::Crc32, Checksum::Adler32);
        let compressors = [
            (Packer::Zlib(1), BytesCodec::Zlib),
            (Packer::Zstd(1), BytesCodec::Zstd),
            (Packer::Bzip2(1), BytesCodec::Bzip2),
        ];
        let mut scratch = Scratch::default();
        for (packer, compressor) in compressors {
            let checked = [&inner.of(&chunk)[..], &chunk[..]].concat();
            let compressed = encoded(Codec::Piped { shuffle: Some(4), packer }, &checked);
            let mut stored = [&outer.of(&compressed)[..], &compressed[..]].concat();
            let checksum = |kind| BytesCodec::Checksum { kind, at_start: true };
            let steps = [checksum(inner), BytesCodec::Shuffle(4), compressor, checksum(outer)];
            assert!(*decode_with(&steps, &stored, &mut scratch, chunk.len()).unwrap() == chunk[..]);
            assert!(decode(&steps, stored.clone(), chunk.len()).unwrap() == chunk);
            let error = decode(&steps, stored.clone(), chunk.len() - 1).unwrap_err();
            assert!(error.contains("beyond the size"), "{error}");
            stored[9] ^= 1;
            assert_eq!(decode(&steps, stored, chunk.len()).unwrap_err(), "its checksum is wrong");
        }
    }

    #[test]
    fn every_zstd_frame_of_a_chunk_is_read() {
        let stored =
            [&b"first "[..], &b"second"[..]].map(|it| encoded(Codec::Zstd { level: 1 }, it)).concat();
        assert_eq!(decode(&[BytesCodec::Zstd], stored.clone(), 12).unwrap(), b"first second");
        assert!(decode(&[BytesCodec::Zstd], stored, 11).unwrap_err().contains("beyond the size"));
    }
}
