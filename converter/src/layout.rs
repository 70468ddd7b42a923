//! How an array is cut and compressed, and how the user's wishes become such a layout for each array. Pure.

mod auto;
mod clients;
mod count;
mod growth;
mod period;
mod resolve;
mod search;
mod shared;
mod spec;
mod uneven;
mod warnings;

use std::fmt;
use std::str::FromStr;

pub use clients::ClientCosts;
pub use count::{Counter, ReadCount};
pub use period::Period;
pub use resolve::{LARGEST_CHUNK_BYTES, LayoutOptions};
pub use search::{Ladder, Score, descend};
use serde::{Deserialize, Serialize};
pub use spec::{Extent, Shape, ShapeSpec};
pub use uneven::Divide;
pub use warnings::most_sensible_objects;

pub use crate::model::compression::{Codec, Packer, Shuffle};
use crate::model::geometry::volume;
pub use crate::model::geometry::{Batches, Cuts, Grid, MOST_LENGTHS, Rectilinear, Region, Written, div_ceil};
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
    /// The objects, if they differ in shape. `shards`, or else `chunks`, then has the longest length along each axis.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub rectilinear: Option<Rectilinear>,
    pub codec: Codec,
    /// Set only where references point to chunks of that byte order.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_big_endian: bool,
}

impl Layout {
    /// A layout whose objects all have one shape.
    pub fn regular(chunks: Vec<u64>, shards: Option<Vec<u64>>, codec: Codec) -> Self {
        Self { chunks, shards, rectilinear: None, codec, is_big_endian: false }
    }

    /// The same layout with its objects cut as `grid` is.
    #[must_use]
    pub fn with_objects(mut self, grid: Grid) -> Self {
        *self.shards.as_mut().unwrap_or(&mut self.chunks) = grid.largest_cell();
        Self { rectilinear: Rectilinear::of(grid), ..self }
    }

    /// The same layout, with objects enough for an array of `shape`.
    #[must_use]
    pub fn covering(self, shape: &[u64]) -> Self {
        let axes = self.object_grid().0.into_iter().zip(shape);
        self.with_objects(Grid(axes.map(|(cuts, &length)| cuts.covering(length)).collect()))
    }

    /// The stored objects.
    pub fn object_grid(&self) -> Grid {
        self.rectilinear.as_ref().map_or_else(|| Grid::regular(self.object_shape()), |it| it.grid().clone())
    }

    /// The chunks. Those in shards all have one shape.
    pub fn chunk_grid(&self) -> Grid {
        if self.shards.is_some() { Grid::regular(&self.chunks) } else { self.object_grid() }
    }

    /// The shards, counted in chunks.
    pub fn slot_grid(&self) -> Option<Grid> {
        self.shards.as_ref().and_then(|_| self.object_grid().in_units_of(&self.chunks))
    }

    /// The shape that holds any one stored object.
    pub fn object_shape(&self) -> &[u64] {
        self.shards.as_deref().unwrap_or(&self.chunks)
    }

    /// How many objects an array of `shape` has if none is omitted.
    pub fn objects(&self, shape: &[u64]) -> u64 {
        self.object_grid().cells(&Region::whole(shape)).volume()
    }

    /// The most chunks that an object holds along each axis.
    pub fn chunks_per_object(&self) -> Vec<u64> {
        div_ceil(self.object_shape(), &self.chunks)
    }

    /// The size of the largest shard's index with its checksum; zero without shards.
    pub fn index_bytes(&self) -> u64 {
        self.shards.as_ref().map_or(0, |_| index_bytes(volume(&self.chunks_per_object()), 1))
    }
}

/// The size of the indexes of so many `shards`, which have room for `slots` chunks together.
pub fn index_bytes(slots: u64, shards: u64) -> u64 {
    slots.saturating_mul(16).saturating_add(shards.saturating_mul(4))
}

/// The chunks and the shards of an array as reports write them, where it has any: `20x10x10` or `28..31x10x10`.
pub fn grid_labels(
    chunks: Option<&[u64]>,
    shards: Option<&[u64]>,
    rectilinear: Option<&Rectilinear>,
) -> [Option<String>; 2] {
    let mut labels = [chunks, shards].map(|it| it.filter(|it| !it.is_empty()).map(shape_label));
    if let Some(rectilinear) = rectilinear {
        labels[usize::from(shards.is_some())] = Some(rectilinear.to_string());
    }
    labels
}

/// A shape as reports write it: `20x10x10`.
pub fn shape_label(shape: &[u64]) -> String {
    shape.iter().map(u64::to_string).collect::<Vec<_>>().join("x")
}
