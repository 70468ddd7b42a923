//! The compression of chunks, as the user names it.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use crate::{Error, Result};

/// How chunks are compressed: `blosc-zstd:1`, `zstd:3`, `gzip:4`, `none`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Codec {
    None,
    Gzip {
        level: i32,
    },
    Zstd {
        level: i32,
    },
    Blosc {
        compressor: Compressor,
        level: i32,
        shuffle: Shuffle,
    },
    /// HDF5's filters, for chunks that are copied: a shuffle of elements of so many bytes, then a compressor.
    Piped {
        shuffle: Option<u32>,
        packer: Packer,
    },
}

/// The compressor of [`Codec::Piped`], with its level.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Packer {
    None,
    Zlib(i32),
    Zstd(i32),
    Bzip2(i32),
}

/// The compressor inside Blosc.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Compressor {
    Zstd,
    Lz4,
    Lz4hc,
    Blosclz,
    Zlib,
}

/// How Blosc reorders a chunk before compressing it. The numbers are Blosc's own.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Shuffle {
    None = 0,
    #[default]
    Byte = 1,
    Bit = 2,
}

impl Compressor {
    /// Blosc's name for it.
    pub fn name(self) -> &'static str {
        match self {
            Self::Zstd => "zstd",
            Self::Lz4 => "lz4",
            Self::Lz4hc => "lz4hc",
            Self::Blosclz => "blosclz",
            Self::Zlib => "zlib",
        }
    }
}

impl Default for Codec {
    fn default() -> Self {
        Self::Blosc { compressor: Compressor::Zstd, level: 1, shuffle: Shuffle::Byte }
    }
}

impl Codec {
    /// The same codec with another shuffle, which only Blosc has.
    pub fn with_shuffle(self, shuffle: Shuffle) -> Result<Self> {
        match self {
            Self::Blosc { compressor, level, .. } => Ok(Self::Blosc { compressor, level, shuffle }),
            _ if shuffle == Shuffle::None => Ok(self),
            _ => Err(Error::Usage(format!(
                "--shuffle needs a blosc codec, not {self}. Try --codec blosc-zstd:1."
            ))),
        }
    }

    /// A bound on the compressor's own memory for a chunk of `bytes`, from zstd's parameter tables.
    pub fn working_bytes(self, bytes: u64) -> u64 {
        const MIB: u64 = 1 << 20;
        let zstd = |level: i32, input: u64| {
            let tables = match level {
                ..=3 => 2,
                4..=6 => 6,
                7..=9 => 16,
                10..=12 => 48,
                13..=19 => 96,
                _ => 700,
            };
            (tables * MIB).min(input.saturating_mul(32).saturating_add(MIB))
        };
        let blosc_block = bytes.min(MIB);
        match self {
            Self::None => 0,
            Self::Gzip { .. } => MIB,
            Self::Zstd { level } => zstd(level, bytes),
            Self::Blosc { compressor: Compressor::Zstd, level, .. } => {
                3 * blosc_block + zstd(2 * level - 1, blosc_block)
            }
            Self::Blosc { .. } => 3 * blosc_block + MIB,
            Self::Piped { packer: Packer::Zstd(level), .. } => bytes + zstd(level, bytes),
            Self::Piped { packer: Packer::Bzip2(_), .. } => bytes + 8 * MIB,
            Self::Piped { .. } => bytes + MIB,
        }
    }
}

impl FromStr for Codec {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let text = text.to_lowercase();
        let (name, level) =
            text.split_once(':').map_or((text.trim(), None), |(a, b)| (a.trim(), Some(b.trim())));
        let level = |default: i32, lowest: i32, highest: i32| {
            let level = level.map_or(Some(default), |level| level.parse().ok());
            level.filter(|level| (lowest..=highest).contains(level)).ok_or_else(|| {
                Error::Usage(format!("the level of {name} is a whole number from {lowest} to {highest}"))
            })
        };
        let blosc = |compressor, default| {
            Ok(Self::Blosc { compressor, level: level(default, 0, 9)?, shuffle: Shuffle::Byte })
        };
        match name {
            "none" if text.trim() == name => Ok(Self::None),
            "gzip" => Ok(Self::Gzip { level: level(4, 0, 9)? }),
            "zstd" => Ok(Self::Zstd { level: level(3, -131_072, 22)? }),
            "blosc-zstd" => blosc(Compressor::Zstd, 1),
            "blosc-lz4" => blosc(Compressor::Lz4, 5),
            "blosc-lz4hc" => blosc(Compressor::Lz4hc, 5),
            "blosc-blosclz" => blosc(Compressor::Blosclz, 5),
            "blosc-zlib" => blosc(Compressor::Zlib, 4),
            _ => Err(Error::Usage(
                "choose blosc-zstd, blosc-lz4, blosc-lz4hc, blosc-blosclz, blosc-zlib, zstd or gzip, with a level as in zstd:3, or none"
                    .into(),
            )),
        }
    }
}

impl fmt::Display for Codec {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::None => f.write_str("none"),
            Self::Gzip { level } => write!(f, "gzip:{level}"),
            Self::Zstd { level } => write!(f, "zstd:{level}"),
            Self::Blosc { compressor, level, .. } => write!(f, "blosc-{}:{level}", compressor.name()),
            Self::Piped { shuffle, packer } => {
                let packer = match packer {
                    Packer::None => None,
                    Packer::Zlib(level) => Some(format!("zlib:{level}")),
                    Packer::Zstd(level) => Some(format!("zstd:{level}")),
                    Packer::Bzip2(level) => Some(format!("bz2:{level}")),
                };
                f.write_str(
                    &Vec::from_iter(shuffle.map(|_| "shuffle".to_owned()).into_iter().chain(packer))
                        .join("+"),
                )
            }
        }
    }
}

impl FromStr for Shuffle {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        match text.trim().to_lowercase().as_str() {
            "none" => Ok(Self::None),
            "byte" => Ok(Self::Byte),
            "bit" => Ok(Self::Bit),
            _ => Err(Error::Usage("choose byte, bit or none".into())),
        }
    }
}
