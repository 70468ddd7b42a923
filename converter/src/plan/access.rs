//! What the planner knows about reading an array.

use std::str::FromStr;

use serde::{Deserialize, Serialize};

use crate::layout::Grid;
use crate::{Error, Result};

/// Who decodes an array.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum ReadPath {
    /// Our own code, on every core.
    #[default]
    Parallel,
    /// HDF5 or netCDF-C.
    Library,
}

impl FromStr for ReadPath {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        match text.trim().to_lowercase().as_str() {
            "auto" | "parallel" => Ok(Self::Parallel),
            "library" => Ok(Self::Library),
            _ => Err(Error::Usage("choose auto or library".into())),
        }
    }
}

/// What the planner must know about reading one array.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Access {
    pub path: ReadPath,
    /// Why the parallel path is not possible, if it is not.
    pub reason: Option<String>,
    /// Touching any element of a cell costs as much as reading all of it.
    pub grid: Grid,
    /// A rough price of reading, in nanoseconds of one core for each decoded byte.
    pub cost: f64,
    /// The most memory that one call of its reader needs, for a window of any size.
    pub scratch_bytes: u64,
    /// The memory that an open reader holds, whatever it reads.
    pub index_bytes: u64,
    /// The size of one chunk in the library's cache, if the reader has one. Each reading thread has its own.
    pub cached_chunk_bytes: Option<u64>,
}

impl Access {
    /// [`Self::cost`] of bytes that are only copied.
    pub const COPY_COST: f64 = 0.3;
    /// [`Self::cost`] of bytes that are decompressed.
    pub const DECODE_COST: f64 = 1.0;
    /// What crossing a network adds to [`Self::cost`].
    pub const NETWORK_COST: f64 = 8.0;
}
