//! Tells a file's format from its content.

use std::fs::File;
use std::path::Path;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::file::ReadAt;
use super::{Inputs, OpenOptions, Source};
use crate::Result;
use crate::error::Place;

/// Which other files a source may take data from, by external links, external storage and virtual datasets.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Reach {
    /// Those in its own folder and below. Variables that reach further count as unsupported.
    #[default]
    Folder,
    Anywhere,
    /// None, since the file was fetched or unpacked without those that lie beside it.
    Nowhere,
}

/// Opens one local file or Zarr store, with the default options and worker processes of its own.
pub fn open(path: &Path) -> Result<Arc<dyn Source>> {
    Inputs::new(&OpenOptions::default()).open_path(path)
}

/// The kinds of file that can be indexed.
pub(super) enum Signature {
    Classic,
    Hdf5,
}

/// Tells a file's kind from its content. For any other kind, the error says what it is.
pub(super) fn signature(file: &dyn ReadAt, length: u64, place: &Place) -> Result<Signature> {
    if holds_at(file, 0, b"CDF") {
        return Ok(Signature::Classic);
    }
    if is_hdf5(file, length) {
        return Ok(Signature::Hdf5);
    }
    let lookalikes: [(&[u8], _, _); 10] = [
        (b"\x0e\x03\x13\x01", "is an HDF4 file", "Turn it into HDF5 first, with h4toh5."),
        (b"GRIB", "is a GRIB file", "Turn it into NetCDF first, with grib_to_netcdf or cdo."),
        (b"MATLAB", "is a MATLAB file older than 7.3", "Save it again with -v7.3."),
        (b"\x1f\x8b", "is compressed with gzip", "Unpack it first."),
        (b"BZh", "is compressed with bzip2", "Unpack it first."),
        (b"\xfd7zXZ", "is compressed with xz", "Unpack it first."),
        (b"\x28\xb5\x2f\xfd", "is compressed with zstd", "Unpack it first."),
        (b"PK\x03\x04", "is a zip archive", "Unpack it first."),
        (b"version https://git-lfs", "is a Git LFS pointer", "Fetch the data with `git lfs pull`."),
        (b"<", "is a web page or XML, not NetCDF or HDF5", "Download the data again."),
    ];
    Err(match lookalikes.iter().find(|(magic, ..)| holds_at(file, 0, magic)) {
        Some((_, problem, remedy)) => place.error(problem, remedy),
        None if holds_at(file, 257, b"ustar") => place.error("is a tar archive", "Unpack it first."),
        None if length == 0 => place.error("is empty", "Get a fresh copy."),
        None => place.error("is neither NetCDF nor HDF5", "Check that it is the right file, and complete."),
    })
}

pub(super) fn holds_at(file: &dyn ReadAt, offset: u64, magic: &[u8]) -> bool {
    let mut found = vec![0; magic.len()];
    file.read_exact_at(&mut found, offset).is_ok() && found == magic
}

pub(super) fn has_hdf5_signature(file: &File) -> bool {
    is_hdf5(file, file.metadata().map_or(0, |it| it.len()))
}

/// A user block puts the signature at 512 bytes or any doubling of that.
fn is_hdf5(file: &dyn ReadAt, length: u64) -> bool {
    let offsets = std::iter::once(0).chain((9..63).map(|power| 1 << power));
    offsets.take_while(|&it| it < length).any(|offset| holds_at(file, offset, b"\x89HDF\r\n\x1a\n"))
}
