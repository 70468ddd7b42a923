//! Undoes the codecs that turn bytes into bytes. Each is given a limit, so a damaged chunk cannot exhaust memory.

use libdeflater::{DecompressionError, Decompressor};
use serde_json::Value;

use super::json;
use crate::codec::numeric_filter::NumericFilter;

use crate::codec::filters::{self, TOO_LARGE};
use crate::layout::{Codec, Packer, Shuffle};

/// One codec of an array.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum BytesCodec {
    Blosc,
    Zstd,
    Gzip,
    Zlib,
    Bzip2,
    Lz4,
    Shuffle(usize),
    Fletcher32,
    Checksum {
        kind: Checksum,
        at_start: bool,
    },
    Numeric(NumericFilter),
    /// Rounds when it encodes, and leaves nothing to undo.
    BitRound,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Checksum {
    Crc32c,
    Crc32,
    Adler32,
}

impl Checksum {
    fn of(self, bytes: &[u8]) -> u32 {
        match self {
            Self::Crc32c => crc32c::crc32c(bytes),
            Self::Crc32 => libdeflater::crc32(bytes),
            Self::Adler32 => libdeflater::adler32(bytes),
        }
    }
}

impl BytesCodec {
    /// A codec in either format's spelling.
    pub fn parse(codec: &Value) -> Option<Self> {
        let (name, configuration) = json::named(codec);
        let checksum = |kind, usual: &str| Self::Checksum {
            kind,
            at_start: configuration["location"].as_str().unwrap_or(usual) == "start",
        };
        Some(match name.trim_start_matches("numcodecs.") {
            "blosc" => Self::Blosc,
            "zstd" => Self::Zstd,
            "gzip" => Self::Gzip,
            "zlib" => Self::Zlib,
            "bz2" => Self::Bzip2,
            "lz4" => Self::Lz4,
            "shuffle" => Self::Shuffle(configuration["elementsize"].as_u64()?.max(1) as usize),
            "crc32c" => checksum(Checksum::Crc32c, "end"),
            "crc32" => checksum(Checksum::Crc32, "start"),
            "adler32" => checksum(Checksum::Adler32, "start"),
            "fletcher32" => Self::Fletcher32,
            "bitround" => Self::BitRound,
            name => Self::Numeric(NumericFilter::parse(name, configuration)?),
        })
    }

    /// The most bytes that this step makes of `bytes` when it encodes.
    pub fn encoded_bound(self, bytes: usize) -> usize {
        match self {
            Self::Shuffle(_) | Self::BitRound => bytes,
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
            Self::Zstd | Self::Gzip | Self::Zlib => 256 << 10,
            _ => 0,
        }
    }

    fn decode(self, mut bytes: Vec<u8>, limit: usize) -> Result<Vec<u8>, String> {
        let within_limit = |size: usize| if size <= limit { Ok(size) } else { Err(TOO_LARGE) };
        match self {
            Self::Blosc => {
                let mut plain = Vec::new();
                crate::codec::blosc::decompress(&bytes, &mut plain, limit)
                    .map_err(|it| format!("Blosc: {it}"))?;
                Ok(plain)
            }
            Self::Zstd => zstd::bulk::decompress(&bytes, limit).map_err(|error| format!("zstd: {error}")),
            Self::Gzip => inflate(&bytes, limit, Decompressor::gzip_decompress),
            Self::Zlib => inflate(&bytes, limit, Decompressor::zlib_decompress),
            Self::Bzip2 => {
                let mut out = Vec::new();
                filters::read_all(bzip2::read::MultiBzDecoder::new(&bytes[..]), &mut out, limit).map(|_| out)
            }
            Self::Lz4 => {
                let (size, block) = bytes.split_first_chunk().ok_or("it is cut off")?;
                let size = within_limit(u32::from_le_bytes(*size) as usize)?;
                lz4_flex::block::decompress(block, size).map_err(|error| format!("lz4: {error}"))
            }
            Self::Shuffle(size) => {
                let mut out = vec![0; bytes.len()];
                filters::unshuffle_with_rest(&bytes, size, &mut out);
                Ok(out)
            }
            Self::Fletcher32 => {
                bytes.truncate(filters::check_fletcher32(&bytes)?);
                Ok(bytes)
            }
            Self::Checksum { kind, at_start } => {
                let rest = bytes.len().checked_sub(4).ok_or("it is cut off")?;
                let stated: Vec<_> = bytes.drain(if at_start { 0..4 } else { rest..rest + 4 }).collect();
                if stated == kind.of(&bytes).to_le_bytes() {
                    Ok(bytes)
                } else {
                    Err("its checksum is wrong".into())
                }
            }
            Self::Numeric(filter) => {
                within_limit(bytes.len().div_ceil(filter.encoded.size()) * filter.decoded.size())?;
                Ok(filter.decode(&bytes))
            }
            Self::BitRound => Ok(bytes),
        }
    }
}

type Inflate = fn(&mut Decompressor, &[u8], &mut [u8]) -> Result<usize, DecompressionError>;

fn inflate(bytes: &[u8], limit: usize, inflate: Inflate) -> Result<Vec<u8>, String> {
    // The size of a chunk of strings is unknown, and its limit far too high to allocate.
    let mut size = limit.min(bytes.len().saturating_mul(8).max(16 << 20));
    loop {
        let mut out = vec![0; size];
        match inflate(&mut Decompressor::new(), bytes, &mut out) {
            Ok(length) => {
                out.truncate(length);
                return Ok(out);
            }
            Err(DecompressionError::BadData) => return Err("its deflate stream is invalid".into()),
            Err(DecompressionError::InsufficientSpace) if size == limit => return Err(TOO_LARGE.into()),
            Err(DecompressionError::InsufficientSpace) => size = limit.min(size.saturating_mul(8)),
        }
    }
}

/// Undoes `steps`, which encoded at most `limit` bytes.
pub fn decode(steps: &[BytesCodec], bytes: Vec<u8>, limit: usize) -> Result<Vec<u8>, String> {
    match steps.split_first() {
        Some((first, later)) => first.decode(decode(later, bytes, first.encoded_bound(limit))?, limit),
        None => Ok(bytes),
    }
}

/// The codec as `--codec` names it, if it is one that we write.
pub fn as_ours(codec: &Value) -> Option<Codec> {
    match json::named(codec) {
        (name @ ("zstd" | "gzip"), configuration) if configuration["checksum"] != true => {
            format!("{name}:{}", configuration["level"]).parse().ok()
        }
        ("blosc", configuration) => {
            let shuffle = match (configuration["shuffle"].as_str(), configuration["shuffle"].as_i64()) {
                (Some("noshuffle"), _) | (_, Some(0)) => Shuffle::None,
                (Some("shuffle"), _) | (_, Some(1)) => Shuffle::Byte,
                (Some("bitshuffle"), _) | (_, Some(2)) => Shuffle::Bit,
                _ => return None,
            };
            let text = format!("blosc-{}:{}", configuration["cname"].as_str()?, configuration["clevel"]);
            text.parse::<Codec>().and_then(|codec| codec.with_shuffle(shuffle)).ok()
        }
        _ => None,
    }
}

/// The same for a chain that HDF5 would have.
pub fn as_piped(mut chain: &[Value]) -> Option<Codec> {
    let mut shuffle = None;
    if let Some(BytesCodec::Shuffle(size)) = BytesCodec::parse(chain.first()?) {
        (shuffle, chain) = (Some(size.try_into().ok()?), &chain[1..]);
    }
    let level = |codec, known: std::ops::RangeInclusive<i32>| {
        json::named(codec).1["level"].as_i64()?.try_into().ok().filter(|it| known.contains(it))
    };
    let packer = match chain {
        [] => Packer::None,
        [only] => match (BytesCodec::parse(only)?, as_ours(only)) {
            (BytesCodec::Zlib, _) => Packer::Zlib(level(only, 0..=9)?),
            (BytesCodec::Bzip2, _) => Packer::Bzip2(level(only, 1..=9)?),
            (_, Some(Codec::Zstd { level })) => Packer::Zstd(level),
            _ => return None,
        },
        _ => return None,
    };
    Some(Codec::Piped { shuffle, packer })
}
