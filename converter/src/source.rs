//! Every kind of input behind one trait: describe it, and read a box into a buffer.
//!
//! No other module calls HDF5 or netCDF-C.

mod classic;
mod file;
#[cfg(test)]
pub(crate) mod formula;
mod hdf5;
mod index;
mod indexer;
mod inputs;
mod library;
mod limits;
mod open;
mod parallel;
mod pattern;
mod preopened;
mod references;
mod remote;
mod stamp;
mod strided;
mod watchdog;
mod workers;
mod zarr;

pub use index::FileIndex;
pub use indexer::Indexer;
pub(crate) use inputs::natural_order;
pub use inputs::{Inputs, OpenOptions, Opener, argument_in};
pub use open::{Reach, open};
use open::{has_hdf5_signature, holds_at};
pub use preopened::Preopened;
pub(crate) use references::{KerchunkForm, KerchunkSite, open_table};
pub use remote::children_of_node;
pub use stamp::Stamp;
pub use workers::{serve_as_worker, set_worker_command};
pub(crate) use zarr::RawChunks;
pub use zarr::ZarrSource;

use crate::Result;
use crate::engine::Input;
pub use crate::engine::{ArrayReader, ChunkRequest};
use crate::layout::{Grid, Region, Written};
use crate::model::block::{Block, Scratch};
use crate::model::{Array, Dataset, Joining};
pub use crate::plan::{Access, ReadPath};
use crate::store::is_url;

/// An opened input. Arrays are numbered as in its dataset.
pub trait Source: Send + Sync {
    /// The input's name, for messages.
    fn location(&self) -> String;

    /// The files or stores that the input is read from.
    fn files(&self) -> Vec<Stamp>;

    /// Fails if the input has changed since [`Self::files`] was first called, which may have given values of both.
    fn require_unchanged(&self) -> Result<()> {
        Stamp::require_all_unchanged(&self.files())
    }

    /// Whatever besides [`Self::files`] and [`Self::dataset`] decides the values, such as how a series is joined.
    fn settings(&self) -> String {
        String::new()
    }

    /// Whether any of the input lies across a network.
    fn is_remote(&self) -> bool {
        self.files().iter().any(|file| is_url(&file.location))
    }

    /// How the input was made of several files, if it was.
    fn joining(&self) -> Option<&Joining> {
        None
    }

    /// The indices along an axis of an array at which another file takes over, in order.
    fn seams(&self, _array: usize, _axis: usize) -> Vec<u64> {
        Vec::new()
    }

    /// The boxes of an array that single files of a series give, each with its file's number.
    fn pieces(&self, _array: usize) -> Vec<(Region, usize)> {
        Vec::new()
    }

    /// The stamps of the file with that number.
    fn stamps(&self, _file: usize) -> &[Stamp] {
        &[]
    }

    /// What the input holds.
    fn dataset(&self) -> &Dataset;

    /// For each array, how many objects it has and their size, where finding that takes a listing.
    fn count_objects(&self) -> Result<Option<Vec<(u64, u64)>>> {
        Ok(None)
    }

    /// What reading an array takes, by the `preferred` path where that is possible.
    fn access(&self, array: usize, preferred: ReadPath) -> Access;

    /// Which parts of an array were written, if that is a small share of it. With [`ReadPath::Library`] the answer
    /// must not rest on our own chunk index. None means that any element may have been written.
    fn written(&self, _array: usize, _path: ReadPath) -> Result<Option<Written>> {
        Ok(None)
    }

    /// Prepares to read an array. On the library path, each calling thread keeps decoded chunks in a cache of
    /// `cache_bytes`.
    fn open(&self, array: usize, preferred: ReadPath, cache_bytes: u64) -> Result<Box<dyn ArrayReader>>;
}

impl<S: Source> Input for S {
    fn array(&self, array: usize) -> &Array {
        &self.dataset().arrays[array]
    }

    fn cells(&self, array: usize, path: ReadPath) -> Grid {
        self.access(array, path).grid
    }

    fn reader(&self, array: usize, path: ReadPath, cache_bytes: u64) -> Result<Box<dyn ArrayReader>> {
        self.open(array, path, cache_bytes)
    }

    fn gains_by_prefetch(&self) -> bool {
        self.is_remote()
    }
}

/// The size of the pieces in which readers move data that has no chunks. They stay in a core's cache.
const PIECE_BYTES: u64 = 256 << 10;

/// The little-endian bytes of a `region` of an array of fixed-size elements, read on this thread.
pub fn read_region(source: &dyn Source, array: usize, region: &Region) -> Result<Vec<u8>> {
    let size = source.dataset().arrays[array].data_type.size();
    let mut bytes = vec![0; region.volume() as usize * size];
    if !bytes.is_empty() {
        let reader = source.open(array, ReadPath::Parallel, 0)?;
        reader.read(&mut Block::new(region.clone(), size, &mut bytes).window(), &mut Scratch::default())?;
    }
    Ok(bytes)
}

/// `region` in C order, in boxes of about `elements` each.
fn pieces(region: &Region, elements: u64) -> impl Iterator<Item = Region> + use<> {
    let batches = Grid::regular(&vec![1; region.shape.len()]).batches(region, elements);
    (0..batches.count()).map(move |position| batches.region(position))
}
