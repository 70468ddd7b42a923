//! Every kind of input behind one trait: describe it, and read a box into a buffer.
//!
//! This is the only room with C libraries.

mod classic;
#[cfg(test)]
pub(crate) mod formula;
mod hdf5;
mod inputs;
mod limits;
mod pattern;
mod remote;
mod strided;
mod zarr;

use std::fs::File;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::Path;
use std::str::FromStr;
use std::sync::Arc;

use crate::join::{Joining, SavedSeries};
pub(crate) use inputs::natural_order;
pub use inputs::{Inputs, OpenOptions, argument_in};
use serde::{Deserialize, Serialize};
pub use zarr::ZarrSource;
pub(crate) use zarr::{Hierarchy, ObjectGrid, RawChunks, array_document, if_listable, json, node_document};

use crate::error::Place;
use crate::layout::{Codec, Grid, Region};
use crate::model::Dataset;
use crate::model::block::{Block, Scratch, Window};
use crate::store::{Fingerprint, LocalStore, Store, is_url};
use crate::{Error, Result};

/// An opened input. Arrays are numbered as in its dataset.
pub trait Source: Send + Sync {
    /// The input's name, for messages.
    fn location(&self) -> String;

    /// The files or stores that the input is read from.
    fn files(&self) -> Vec<Stamp>;

    /// Fails if the input has changed since [`Self::files`] was first called, which may have given values of both.
    fn require_unchanged(&self) -> Result<()> {
        self.files().iter().try_for_each(Stamp::require_unchanged)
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

    /// What spares another process the headers, if this is a series.
    fn saved(&self) -> Option<SavedSeries> {
        None
    }

    /// The indices along an axis of an array at which another file takes over, in order.
    fn seams(&self, _array: usize, _axis: usize) -> Vec<u64> {
        Vec::new()
    }

    /// What the input holds.
    fn dataset(&self) -> &Dataset;

    /// For each array, how many objects it has and their size, where finding that takes a listing.
    fn count_objects(&self) -> Result<Option<Vec<(u64, u64)>>> {
        Ok(None)
    }

    /// What reading an array takes, by the `preferred` path where that is possible.
    fn access(&self, array: usize, preferred: ReadPath) -> Access;

    /// Prepares to read an array. The library path keeps decoded chunks in a cache of `cache_bytes`.
    fn open(&self, array: usize, preferred: ReadPath, cache_bytes: u64) -> Result<Box<dyn ArrayReader>>;
}

/// One input as it was when it was opened.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Stamp {
    /// An absolute path, or a URL.
    pub location: String,
    /// The size of the file, or of all objects.
    pub bytes: u64,
    /// Changes with the content: a modification time or an entity tag.
    pub version: String,
}

impl Stamp {
    /// The stamp of a local file or folder.
    pub fn of_file(path: &Path) -> Result<Self> {
        let found = path.canonicalize().and_then(|path| Ok((path.metadata()?, path)));
        let (metadata, path) = found.map_err(Error::io("open", path.display()))?;
        let version = format!("{}.{:09}", metadata.mtime(), metadata.mtime_nsec());
        Ok(Self { location: path.display().to_string(), bytes: metadata.len(), version })
    }

    /// The stamp of a Zarr store.
    fn of_store(store: &dyn Store, fingerprint: Fingerprint) -> Self {
        let location = store.location();
        let absolute = std::fs::canonicalize(&location).map(|path| path.display().to_string());
        Self {
            location: absolute.unwrap_or(location),
            bytes: fingerprint.bytes,
            version: format!("{:032x}", fingerprint.hash),
        }
    }

    /// Fails if this is a local file or store that has been rewritten. An open file may vanish, but the absent chunks
    /// of a store would have read as fill.
    fn require_unchanged(&self) -> Result<()> {
        let (path, is_file) = (Path::new(&self.location), self.version.contains('.'));
        match is_file {
            _ if is_url(&self.location) => Ok(()),
            true => Self::of_file(path).map_or(Ok(()), |now| self.require_equal(&now)),
            false => self.require_same_objects(&LocalStore::new(path)),
        }
    }

    /// Where the store could not be listed, no change will show.
    fn require_same_objects(&self, store: &dyn Store) -> Result<()> {
        if self.bytes == 0 {
            Ok(())
        } else {
            self.require_equal(&Self::of_store(store, store.fingerprint()?))
        }
    }

    fn require_equal(&self, now: &Self) -> Result<()> {
        if now == self {
            return Ok(());
        }
        Err(Place::file(&self.location)
            .error("changed while it was read", "Run the command again once it is complete."))
    }
}

/// Reads one array, from any number of threads at once.
pub trait ArrayReader: Send + Sync {
    /// Sets every element of `window`, which lies inside the array.
    fn read(&self, window: &mut Window<'_>, scratch: &mut Scratch) -> Result<()>;

    /// Puts a chunk into the start of `out` without decoding it, and gives its length. None unless the source has
    /// that very chunk in that codec, and `out` has room for it.
    fn copy(&self, _chunk: &ChunkRequest, _out: &mut [u8]) -> Result<Option<usize>> {
        Ok(None)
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
    fn index_in(&self, grid: &Grid, whole: &Region) -> Option<Vec<u64>> {
        let index = grid.cells(&self.cell).start;
        (grid.cell(&index) == self.cell && self.cell.intersect(whole).shape == self.inside).then_some(index)
    }
}

/// Who decodes an array.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum ReadPath {
    /// Our own code, on every core.
    #[default]
    Parallel,
    /// HDF5 or netCDF-C, one call at a time.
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
    /// The most memory that one call of [`ArrayReader::read`] needs, for a window of any size.
    pub scratch_bytes: u64,
    /// The memory that an open reader holds, whatever it reads.
    pub index_bytes: u64,
    /// The size of one chunk in the library's cache, if the reader has one.
    pub cached_chunk_bytes: Option<u64>,
}

impl Access {
    /// [`Self::cost`] of bytes that are only copied.
    pub const COPY_COST: f64 = 0.3;
    /// [`Self::cost`] of bytes that are decompressed.
    pub const DECODE_COST: f64 = 1.0;
    /// [`Self::cost`] of bytes that a library decompresses while the other cores wait.
    pub const LIBRARY_COST: f64 = 6.0;
    /// What crossing a network adds to [`Self::cost`].
    pub const NETWORK_COST: f64 = 8.0;
}

/// The size of the pieces in which readers move data that has no chunks. They stay in a core's cache.
const PIECE_BYTES: u64 = 256 << 10;

/// Which other files a source may take data from, by external links, external storage and virtual datasets.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Reach {
    /// Those in its own folder and below. Variables that reach further count as unsupported.
    #[default]
    Folder,
    Anywhere,
}

/// Opens a file or a Zarr store, telling its format from its content.
pub fn open(path: &Path) -> Result<Arc<dyn Source>> {
    open_within(path, Reach::default())
}

/// [`open`], with a say in which other files are read.
pub fn open_within(path: &Path, reach: Reach) -> Result<Arc<dyn Source>> {
    let place = Place::file(path.display());
    place.enter();
    // Opening a pipe would wait for its writer.
    let metadata = path.metadata().map_err(Error::io("open", path.display()))?;
    if metadata.is_dir() {
        return Ok(Arc::new(ZarrSource::open_input(Arc::new(LocalStore::new(path)))?));
    }
    if !metadata.is_file() {
        return Err(place.error("is not a regular file", "Save the data to a file first."));
    }
    let file = File::open(path).map_err(Error::io("open", path.display()))?;
    if holds_at(&file, 0, b"CDF") {
        return Ok(Arc::new(classic::ClassicSource::open(path, file)?));
    }
    if has_hdf5_signature(&file) {
        return Ok(Arc::new(hdf5::Hdf5Source::open(path, reach)?));
    }
    let lookalikes: [(&[u8], _, _); 8] = [
        (b"\x0e\x03\x13\x01", "is an HDF4 file", "Turn it into HDF5 first, with h4toh5."),
        (b"GRIB", "is a GRIB file", "Turn it into NetCDF first, with grib_to_netcdf or cdo."),
        (b"MATLAB", "is a MATLAB file older than 7.3", "Save it again with -v7.3."),
        (b"\x1f\x8b", "is compressed with gzip", "Unpack it first."),
        (b"BZh", "is compressed with bzip2", "Unpack it first."),
        (b"PK\x03\x04", "is a zip archive", "Unpack it first."),
        (b"version https://git-lfs", "is a Git LFS pointer", "Fetch the data with `git lfs pull`."),
        (b"<", "is a web page or XML, not NetCDF or HDF5", "Download the data again."),
    ];
    Err(match lookalikes.iter().find(|(magic, ..)| holds_at(&file, 0, magic)) {
        Some((_, problem, remedy)) => place.error(problem, remedy),
        None if metadata.len() == 0 => place.error("is empty", "Get a fresh copy."),
        None => place.error("is neither NetCDF nor HDF5", "Check that it is the right file, and complete."),
    })
}

fn holds_at(file: &File, offset: u64, magic: &[u8]) -> bool {
    let mut found = vec![0; magic.len()];
    file.read_exact_at(&mut found, offset).is_ok() && found == magic
}

/// A user block puts the signature at 512 bytes or any doubling of that.
fn has_hdf5_signature(file: &File) -> bool {
    let length = file.metadata().map_or(0, |it| it.len());
    let offsets = std::iter::once(0).chain((9..63).map(|power| 1 << power));
    offsets.take_while(|&it| it < length).any(|offset| holds_at(file, offset, b"\x89HDF\r\n\x1a\n"))
}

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
