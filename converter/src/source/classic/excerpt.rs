//! A remote classic file for netCDF-C, which reads only local ones: a sparse file with the header and one box of values.
//!
//! netCDF-C still works out by itself where the values lie. If our index were wrong, it would find holes there.

use std::fs::File;
use std::io::{self, Seek};
use std::ops::Range;
use std::os::fd::AsRawFd;
use std::os::unix::fs::FileExt;
use std::path::Path;

use crate::layout::Region;
use crate::source::PIECE_BYTES;
use crate::source::strided::Strides;
use crate::source::workers::ParentFile;
use crate::source::workers::protocol::Failure;

pub struct Excerpt {
    /// It has no name, so that a killed worker leaves nothing behind.
    file: File,
    parent: ParentFile,
    bytes: u64,
    header_bytes: u64,
    layout: Strides,
}

fn unwritable(cause: io::Error) -> Failure {
    Failure::new(
        format!("a part of it could not be put in scratch space ({cause})"),
        "Name another folder with --scratch.",
    )
}

impl Excerpt {
    /// For a file of `bytes`, and its array with this `layout`.
    pub fn new(scratch: &Path, bytes: u64, header_bytes: u64, layout: Strides) -> Result<Self, Failure> {
        let create = || {
            let excerpt = Self {
                file: tempfile::tempfile_in(scratch)?,
                parent: ParentFile::open()?,
                bytes,
                header_bytes,
                layout,
            };
            excerpt.fetch(0..header_bytes).map(|()| excerpt)
        };
        create().map_err(unwritable)
    }

    /// The file with the values of `region`. It is opened anew, as netCDF-C keeps what it has read of the holes.
    pub fn open_with(&self, region: &Region) -> Result<netcdf::File, Failure> {
        let fill = || {
            self.file.set_len(self.header_bytes)?;
            self.file.set_len(self.bytes)?;
            self.layout.ranges(region).into_iter().try_for_each(|range| self.fetch(range))?;
            // On macOS, opening a descriptor's path shares its position.
            (&self.file).rewind()
        };
        fill().map_err(unwritable)?;
        Ok(netcdf::open(format!("/dev/fd/{}", self.file.as_raw_fd())).map_err(|it| it.to_string())?)
    }

    fn fetch(&self, range: Range<u64>) -> io::Result<()> {
        let mut buffer = vec![0; (range.end - range.start).min(PIECE_BYTES) as usize];
        for start in range.clone().step_by(PIECE_BYTES as usize) {
            let piece = &mut buffer[..(range.end - start).min(PIECE_BYTES) as usize];
            self.parent.read(piece, start, 0)?;
            self.file.write_all_at(piece, start)?;
        }
        Ok(())
    }
}
