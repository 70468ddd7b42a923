//! Opens one local input, whose format is told from its content.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{Source, ZarrSource, classic, hdf5};
use crate::error::Place;
use crate::store::LocalStore;
use crate::{Error, Result};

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

pub(super) fn holds_at(file: &File, offset: u64, magic: &[u8]) -> bool {
    let mut found = vec![0; magic.len()];
    file.read_exact_at(&mut found, offset).is_ok() && found == magic
}

/// A user block puts the signature at 512 bytes or any doubling of that.
pub(super) fn has_hdf5_signature(file: &File) -> bool {
    let length = file.metadata().map_or(0, |it| it.len());
    let offsets = std::iter::once(0).chain((9..63).map(|power| 1 << power));
    offsets.take_while(|&it| it < length).any(|offset| holds_at(file, offset, b"\x89HDF\r\n\x1a\n"))
}
