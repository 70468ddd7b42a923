//! NetCDF classic, 64-bit offset and CDF-5 files. We parse their headers, and netCDF-C serves the library path.

mod excerpt;
mod header;

use std::io::BufReader;

use excerpt::Excerpt;

use super::file::{InOrder, ReadAt};
use super::index::FileIndex;
use super::workers::protocol::{ArrayAddress, Failure, FileAddress};
use crate::Result;
use crate::layout::Region;
use crate::model::block::sized;

/// A long header of a remote file takes a request for each so many bytes.
const HEADER_PIECE_BYTES: usize = 64 << 10;

/// The index of a file of `length` bytes, which messages call `location`. No library takes part.
pub fn index(file: &dyn ReadAt, length: u64, location: &str) -> Result<FileIndex> {
    let input = BufReader::with_capacity(HEADER_PIECE_BYTES, InOrder { file, unread: 0..length });
    header::parse(input, length, location)
}

/// Reads one variable through netCDF-C, in a worker.
pub struct NetCdfReader {
    file: ClassicFile,
    address: ArrayAddress,
    buffer: Vec<u8>,
}

enum ClassicFile {
    Local(netcdf::File),
    Remote(Excerpt),
}

impl NetCdfReader {
    pub fn open(address: ArrayAddress) -> Result<Self, Failure> {
        let file = match (&address.file, address.excerpt.clone()) {
            (FileAddress::Path(path), _) => {
                ClassicFile::Local(netcdf::open(path).map_err(|it| it.to_string())?)
            }
            (FileAddress::Remote { bytes, scratch }, Some((header_bytes, layout))) => {
                ClassicFile::Remote(Excerpt::new(scratch.as_ref(), *bytes, header_bytes, layout)?)
            }
            (FileAddress::Remote { .. }, None) => return Err("it has no values".to_owned().into()),
        };
        Ok(Self { file, address, buffer: Vec::new() })
    }

    /// Calls `take` with disjoint boxes that cover `region`, and their elements.
    pub fn read(&mut self, region: &Region, mut take: impl FnMut(&Region, &[u8])) -> Result<(), Failure> {
        let file = match &self.file {
            ClassicFile::Local(file) => file,
            ClassicFile::Remote(excerpt) => &excerpt.open_with(region)?,
        };
        let variable = file.variables().nth(self.address.number);
        let variable = variable.ok_or_else(|| "netCDF-C does not find it".to_owned())?;
        for piece in self.address.batching.over(region) {
            let bytes = sized(&mut self.buffer, piece.volume() as usize * self.address.data_type.size());
            let extents: Vec<_> =
                piece.ranges().map(|range| range.start as usize..range.end as usize).collect();
            variable.get_raw_values_into(bytes, &extents[..]).map_err(|error| error.to_string())?;
            take(&piece, bytes);
        }
        Ok(())
    }
}
