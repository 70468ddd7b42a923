//! NetCDF classic, 64-bit offset and CDF-5 files. We parse their headers, and netCDF-C serves the library path.

mod header;

use std::fs::File;
use std::io::BufReader;

use super::index::FileIndex;
use super::workers::protocol::{ArrayAddress, Failure};
use crate::Result;
use crate::layout::Region;
use crate::model::block::sized;

/// The index of a file of `length` bytes, which messages call `location`. No library takes part.
pub fn index(file: &File, length: u64, location: &str) -> Result<FileIndex> {
    header::parse(BufReader::new(file), length, location)
}

/// Reads one variable through netCDF-C, in a worker.
pub struct NetCdfReader {
    file: netcdf::File,
    address: ArrayAddress,
    buffer: Vec<u8>,
}

impl NetCdfReader {
    pub fn open(address: ArrayAddress) -> Result<Self, Failure> {
        let file = netcdf::open(&address.path).map_err(|error| error.to_string())?;
        Ok(Self { file, address, buffer: Vec::new() })
    }

    /// Calls `take` with disjoint boxes that cover `region`, and their elements.
    pub fn read(&mut self, region: &Region, mut take: impl FnMut(&Region, &[u8])) -> Result<(), Failure> {
        let variable = self.file.variables().nth(self.address.number);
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
