//! The index of a NetCDF or HDF5 file: its description and the address of every chunk, as plain data.
//!
//! A file is parsed once, to make its index. The parallel path then needs nothing but reads at given offsets.
//! An index does not name its own file, so it also serves any copy of that.

mod cache;
mod chunks;

use std::ffi::{CString, OsString};
use std::io;

pub use cache::{IndexCache, Key};
pub use chunks::{ChunkAddress, ChunkTable};
use serde::{Deserialize, Serialize};

use super::hdf5::Component;
use crate::codec::filters::Filter;
use crate::machine::MetadataSize;
use crate::model::{Array, Dataset};

/// zstd's fastest ordinary level makes the index of a usual file a fifth as large.
const COMPRESSION_LEVEL: i32 = 1;

/// All that is known of a file without reading its values.
#[derive(Serialize, Deserialize)]
pub struct FileIndex {
    pub format: Format,
    /// Packed as JSON, since postcard cannot read values whose type is not known beforehand, as attributes are.
    #[serde(skip)]
    pub dataset: Dataset,
    /// One for each array of the dataset.
    pub variables: Vec<Variable>,
    /// The files that external links, external storage and virtual datasets take data from.
    pub linked_files: Vec<LinkedFile>,
}

/// Whose rules a file follows.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Format {
    Classic,
    Hdf5(Flavour),
}

/// Whose conventions an HDF5 file follows.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Flavour {
    NetCdf,
    Plain,
}

/// Another file, with the size and the version of its stamp when it was indexed.
#[derive(Serialize, Deserialize)]
pub struct LinkedFile {
    pub path: OsString,
    pub bytes: u64,
    pub version: String,
}

/// How to read one array.
#[derive(Default, Serialize, Deserialize)]
pub struct Variable {
    /// The path of its HDF5 dataset, as the file spells it.
    pub link: CString,
    /// Which of the linked files holds it, if it lies behind an external link.
    pub file: Option<usize>,
    /// The lengths that are stored. NetCDF lets them fall short of an unlimited dimension.
    pub extent: Vec<u64>,
    /// The axes that an element adds, if it is itself an array.
    pub inner: Vec<u64>,
    /// The width of its numbers, if they are big-endian.
    pub swap: Option<usize>,
    pub placement: Placement,
    /// Why only the library can read it, if so.
    pub needs_library: Option<String>,
    /// What unwritten storage reads as.
    pub fill: Vec<u8>,
    /// Whether `fill` is only the first of the differing items of an element that is an array.
    pub has_mixed_fill: bool,
    /// What NetCDF reads between the end of `extent` and that of an unlimited dimension.
    pub padding: Vec<u8>,
    /// What it takes of each element, if its dataset is split into several arrays.
    pub component: Option<Component>,
}

/// Where an array's bytes are.
#[derive(Default, Serialize, Deserialize)]
pub enum Placement {
    /// Nothing was ever written.
    #[default]
    Unallocated,
    /// The element at an index lies at `start` plus the index times `strides`.
    Strided { start: u64, strides: Vec<usize> },
    /// The table is absent where HDF5 cannot list the chunks correctly, or only it can tell what they hold.
    Chunked(Chunking, Option<ChunkTable>),
    /// Inside the dataset's header.
    Compact,
    /// In raw files, which HDF5 must be told to look for `beside` the dataset's file, or else finds by itself.
    External { beside: bool },
    /// In other datasets.
    Virtual(VirtualSources),
}

/// The shape and the filters of an array's chunks.
#[derive(Clone, Serialize, Deserialize)]
pub struct Chunking {
    /// With the inner axes.
    pub shape: Vec<u64>,
    pub filters: Vec<Filter>,
    /// Whether chunks that reach past the array's edge are stored without filters.
    pub raw_edges: bool,
    pub largest_stored: u64,
    /// The most that a chunk inflates to, in the file's own type.
    pub bytes: u64,
}

/// What reading must know of a virtual dataset's sources.
#[derive(Default, Serialize, Deserialize)]
pub struct VirtualSources {
    pub count: usize,
    /// The shape of the largest chunk in any of them.
    pub largest_chunk: Option<Vec<u64>>,
    /// The most bytes that a chunk of any of them inflates to.
    pub chunk_bytes: u64,
}

impl Variable {
    /// The stored lengths, with the inner axes.
    pub fn stored_shape(&self) -> Vec<u64> {
        [&self.extent[..], &self.inner].concat()
    }

    /// Whether `array`, which it stores, ends in `padding`.
    pub fn is_padded(&self, array: &Array) -> bool {
        !array.shape.starts_with(&self.extent)
    }
}

/// An index as bytes: a [`Header`], then the compressed index. Only the same version of the program reads them.
#[derive(Clone, Serialize, Deserialize)]
pub struct PackedIndex(Vec<u8>);

/// What unpacking will take.
#[derive(Serialize, Deserialize)]
pub struct Header {
    pub size: MetadataSize,
    uncompressed_bytes: usize,
}

impl Header {
    /// The memory that [`PackedIndex::unpack`] needs.
    pub fn unpacking_bytes(&self) -> u64 {
        self.size.loaded_bytes() + 2 * self.uncompressed_bytes as u64
    }
}

impl FileIndex {
    /// Reads what [`Self::pack`] compresses.
    pub fn from_bytes(plain: &[u8]) -> io::Result<Self> {
        let (index, json): (Self, _) = postcard::take_from_bytes(plain).map_err(io::Error::other)?;
        Ok(Self { dataset: serde_json::from_slice(json)?, ..index })
    }

    pub fn pack(&self) -> io::Result<PackedIndex> {
        let mut plain = postcard::to_stdvec(self).map_err(io::Error::other)?;
        serde_json::to_writer(&mut plain, &self.dataset)?;
        let header = Header { size: MetadataSize::of(&self.dataset), uncompressed_bytes: plain.len() };
        let mut packed = postcard::to_stdvec(&header).map_err(io::Error::other)?;
        packed.extend(zstd::bulk::compress(&plain, COMPRESSION_LEVEL)?);
        Ok(PackedIndex(packed))
    }
}

impl PackedIndex {
    pub fn byte_count(&self) -> usize {
        self.0.len()
    }

    pub fn header(&self) -> io::Result<Header> {
        postcard::from_bytes(&self.0).map_err(io::Error::other)
    }

    pub fn unpack(&self) -> io::Result<FileIndex> {
        let (header, rest): (Header, _) = postcard::take_from_bytes(&self.0).map_err(io::Error::other)?;
        FileIndex::from_bytes(&zstd::bulk::decompress(rest, header.uncompressed_bytes)?)
    }
}
