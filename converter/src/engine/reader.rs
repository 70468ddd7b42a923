//! How the engine asks for values.

use crate::Result;
use crate::layout::{Codec, Grid, Region};
use crate::model::Array;
use crate::model::block::{Scratch, Window};
use crate::plan::ReadPath;
use crate::store::Located;

/// Where the first pass over each array begins. Every source is one.
pub trait Input: Sync {
    /// The description of an array.
    fn array(&self, array: usize) -> &Array;

    /// The cells that its reader decodes whole.
    fn cells(&self, array: usize, path: ReadPath) -> Grid;

    /// Its reader, with a chunk cache of `cache_bytes` on the library path.
    fn reader(&self, array: usize, path: ReadPath, cache_bytes: u64) -> Result<Box<dyn ArrayReader>>;

    /// Whether to call [`ArrayReader::prefetch`].
    fn gains_by_prefetch(&self) -> bool {
        false
    }
}

/// Reads one array, from any number of threads at once.
pub trait ArrayReader: Send + Sync {
    /// Sets every element of `window`, which lies inside the array.
    fn read(&self, window: &mut Window<'_>, scratch: &mut Scratch) -> Result<()>;

    /// Starts to fetch what reading `region` will need from a network, and returns at once. A failure is left for
    /// that read to meet. A reader that wraps another passes this on.
    fn prefetch(&self, _region: &Region) {}

    /// Puts a chunk into the start of `out` without decoding it, and gives its length. None unless the source has
    /// that very chunk in that codec, and `out` has room for it.
    fn copy(&self, _chunk: &ChunkRequest, _out: &mut [u8]) -> Result<Option<usize>> {
        Ok(None)
    }

    /// Where a file has the chunk that [`Self::copy`] would copy, in whatever codec. It reads none of it.
    fn locate(&self, _chunk: &ChunkRequest) -> Result<Located> {
        Ok(Located::Unknown)
    }
}

/// A chunk of the store that the source may have already.
#[derive(Clone, Debug)]
pub struct ChunkRequest {
    /// With its padding.
    pub cell: Region,
    /// The lengths without the padding.
    pub inside: Vec<u64>,
    pub codec: Codec,
}

impl ChunkRequest {
    /// The chunk's index in `grid`, if it is one of its cells and an array of the extent `whole` ends it alike.
    pub(crate) fn index_in(&self, grid: &Grid, whole: &Region) -> Option<Vec<u64>> {
        let index = grid.cells(&self.cell).start;
        (grid.cell(&index) == self.cell && self.cell.intersect(whole).shape == self.inside).then_some(index)
    }
}
