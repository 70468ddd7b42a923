//! What a worker and its parent say to each other. A message is its length in four bytes, then postcard.

use std::ffi::{CString, OsString};
use std::io::{self, Read, Write};

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::Error;
use crate::error::Place;
use crate::layout::{Grid, Region};
use crate::machine::MetadataSize;
use crate::model::DataType;
use crate::source::Reach;
use crate::source::hdf5::Component;
use crate::source::index::{ChunkTable, Format, PackedIndex};
use crate::source::strided::Strides;

/// From the parent.
#[derive(Serialize, Deserialize)]
pub enum Request {
    /// Index an HDF5 file, within this much memory.
    Index { file: FileAddress, reach: Reach, memory_bytes: u64 },
    /// Make this the open array. There is no reply: a failure shows when it is used.
    Open(Box<ArrayAddress>),
    /// Read a box of the open array, without its inner axes.
    Read(Region),
    /// List the stored chunks of the open array.
    ListChunks,
    /// Close the open array, and free its cache. There is no reply.
    Close,
}

/// From the worker.
#[derive(Serialize, Deserialize)]
pub enum Reply {
    /// How much metadata the file seems to have, in case the worker runs out of memory. More replies follow.
    Estimate(MetadataSize),
    Index(PackedIndex),
    /// Asks for bytes of a remote file, whose own addresses count from `base`. The parent sends them outside any
    /// message, and more replies follow.
    Fetch {
        offset: u64,
        length: u64,
        base: u64,
    },
    /// The elements of this box follow in C order, outside any message, and then more replies. A string of
    /// varying length comes behind its length in four bytes.
    Piece(Region),
    /// All pieces have been sent.
    Done,
    Chunks(ChunkTable),
    Failed(Failure),
}

/// Where a worker finds a file.
#[derive(Clone, Serialize, Deserialize)]
pub enum FileAddress {
    Path(OsString),
    /// With its parent. The worker may keep parts of it in the folder `scratch`.
    Remote {
        bytes: u64,
        scratch: OsString,
    },
}

/// How a library finds and reads one array.
#[derive(Clone, Serialize, Deserialize)]
pub struct ArrayAddress {
    pub file: FileAddress,
    /// A number for this opening of the file. The worker keeps the file open for as long as it stays the same.
    pub opening: u64,
    pub format: Format,
    /// netCDF-C finds it by its number, and HDF5 by its link.
    pub number: usize,
    pub link: CString,
    /// The type of the elements, and how many of them HDF5 takes for one.
    pub data_type: DataType,
    pub items_per_element: u64,
    pub component: Option<Component>,
    pub batching: Batching,
    pub cache_slots: usize,
    pub cache_bytes: u64,
    /// Whether its external storage lies beside the file.
    pub looks_beside: bool,
    pub virtual_sources: usize,
    /// Of a remote classic file: the length of its header, and where the array lies.
    pub excerpt: Option<(u64, Strides)>,
}

/// The boxes of a dataset, without inner axes, that one call of the library reads.
#[derive(Clone, Serialize, Deserialize)]
pub struct Batching {
    /// A box holds whole cells of this shape, and up to `elements` where cells are smaller than that.
    pub cell: Vec<u64>,
    pub elements: u64,
    /// The most that a chunk may inflate to.
    pub chunk_bytes: u64,
}

impl Batching {
    /// The boxes that cover `region`.
    pub fn over(&self, region: &Region) -> impl Iterator<Item = Region> + use<> {
        let batches = Grid::regular(&self.cell).batches(region, self.elements);
        (0..batches.count()).map(move |position| batches.region(position))
    }
}

/// What a worker has found wrong with a file.
#[derive(Clone, Serialize, Deserialize)]
pub struct Failure {
    problem: String,
    /// None if the file is damaged.
    remedy: Option<String>,
}

impl Failure {
    /// A failure with a remedy of its own.
    pub fn new(problem: impl Into<String>, remedy: &str) -> Self {
        Self { problem: problem.into(), remedy: Some(remedy.into()) }
    }

    /// The same failure, said of the node at `path`.
    #[must_use]
    pub fn in_node(self, path: &str) -> Self {
        Self { problem: format!("/{path}: {}", self.problem), ..self }
    }

    pub fn into_error(self, place: &Place) -> Error {
        match self.remedy {
            Some(remedy) => place.error(self.problem, &remedy),
            None => place.damaged(self.problem),
        }
    }
}

/// A library's own message means that the file is damaged.
impl From<String> for Failure {
    fn from(problem: String) -> Self {
        Self { problem, remedy: None }
    }
}

/// Writes one message, in one call.
pub fn send(mut out: impl Write, message: &impl Serialize) -> io::Result<()> {
    let mut bytes = postcard::to_extend(message, vec![0; 4]).map_err(io::Error::other)?;
    let length = u32::try_from(bytes.len() - 4).map_err(io::Error::other)?;
    bytes[..4].copy_from_slice(&length.to_le_bytes());
    out.write_all(&bytes)
}

/// Reads one message.
pub fn receive<T: DeserializeOwned>(input: impl Read) -> io::Result<T> {
    let mut bytes = Vec::new();
    receive_bytes(input, &mut bytes)?;
    postcard::from_bytes(&bytes).map_err(io::Error::other)
}

/// Replaces `bytes` by those that come behind a length in four bytes.
pub fn receive_bytes(mut input: impl Read, bytes: &mut Vec<u8>) -> io::Result<()> {
    let mut length = [0; 4];
    input.read_exact(&mut length)?;
    let length = u32::from_le_bytes(length) as usize;
    bytes.clear();
    bytes.try_reserve_exact(length)?;
    if input.take(length as u64).read_to_end(bytes)? < length {
        return Err(io::ErrorKind::UnexpectedEof.into());
    }
    Ok(())
}
