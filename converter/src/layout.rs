//! Chunk and shard grids, codecs, and how the user's wishes become a layout for each array. Pure.

mod auto;
mod codec;
mod cost;
mod count;
mod grid;
mod region;
mod resolve;
mod search;
mod spec;

use std::fmt;
use std::str::FromStr;

pub use codec::{Codec, Compressor, Shuffle};
pub use cost::Prices;
pub use count::{Counter, ReadCount, WriteCount};
pub use grid::{Batches, Cuts, Grid};
pub use region::Region;
pub use resolve::{LARGEST_CHUNK_BYTES, LayoutOptions, most_sensible_objects};
pub use search::{Ladder, Score, descend};
use serde::{Deserialize, Serialize};
pub use spec::{Extent, Shape, ShapeSpec};

use crate::dataset::volume;
use crate::{Error, Result};

/// A version of the Zarr specification.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(into = "u8", try_from = "u8")]
pub enum ZarrFormat {
    V2 = 2,
    #[default]
    V3 = 3,
}

impl From<ZarrFormat> for u8 {
    fn from(format: ZarrFormat) -> Self {
        format as Self
    }
}

impl TryFrom<u8> for ZarrFormat {
    type Error = Error;

    fn try_from(number: u8) -> Result<Self> {
        match number {
            2 => Ok(Self::V2),
            3 => Ok(Self::V3),
            _ => Err(Error::Usage("the Zarr format is 2 or 3".into())),
        }
    }
}

impl FromStr for ZarrFormat {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        Self::try_from(text.trim().trim_start_matches(['v', 'V']).parse::<u8>().unwrap_or_default())
    }
}

impl fmt::Display for ZarrFormat {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        u8::from(*self).fmt(f)
    }
}

/// How one array is stored.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Layout {
    /// The unit of compression. Every length is at least 1.
    pub chunks: Vec<u64>,
    /// The unit of storage, if it is not the chunk: a multiple of the chunk along every axis.
    pub shards: Option<Vec<u64>>,
    pub codec: Codec,
}

impl Layout {
    /// The shape of one stored object.
    pub fn object_shape(&self) -> &[u64] {
        self.shards.as_deref().unwrap_or(&self.chunks)
    }

    /// How many objects an array of `shape` has if none is omitted.
    pub fn objects(&self, shape: &[u64]) -> u64 {
        volume(&div_ceil(shape, self.object_shape()))
    }

    /// How many chunks an object holds along each axis.
    pub fn chunks_per_object(&self) -> Vec<u64> {
        div_ceil(self.object_shape(), &self.chunks)
    }

    /// The size of a shard's index with its checksum; zero without shards.
    pub fn index_bytes(&self) -> u64 {
        self.shards
            .as_ref()
            .map_or(0, |_| volume(&self.chunks_per_object()).saturating_mul(16).saturating_add(4))
    }
}

/// How many `tile`s cover `shape` along each axis.
pub fn div_ceil(shape: &[u64], tile: &[u64]) -> Vec<u64> {
    shape.iter().zip(tile).map(|(length, step)| length.div_ceil(*step)).collect()
}

/// A shape as reports write it: `20x10x10`.
pub fn shape_label(shape: &[u64]) -> String {
    shape.iter().map(u64::to_string).collect::<Vec<_>>().join("x")
}
