//! NetCDF classic, 64-bit offset and CDF-5 files.

mod header;

use std::fs::File;
use std::io::BufReader;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::strided::{self, StridedReader};
use super::{Access, ArrayReader, PIECE_BYTES, ReadPath, Source, Stamp, pieces};
use crate::error::Place;
use crate::model::Dataset;
use crate::model::block::{Arrangement, Scratch, Window, sized};
use crate::{Error, Result};

pub(super) struct ClassicSource {
    path: PathBuf,
    stamp: Stamp,
    file: Arc<File>,
    header: header::Header,
}

impl ClassicSource {
    pub fn open(path: &Path, file: File) -> Result<Self> {
        let length = file.metadata().map_err(Error::io("read", path.display()))?.len();
        let header = header::parse(BufReader::new(&file), length, &Place::file(path.display()))?;
        Ok(Self { path: path.to_owned(), stamp: Stamp::of_file(path)?, file: Arc::new(file), header })
    }
}

impl Source for ClassicSource {
    fn location(&self) -> String {
        self.path.display().to_string()
    }

    fn files(&self) -> Vec<Stamp> {
        vec![self.stamp.clone()]
    }

    fn dataset(&self) -> &Dataset {
        &self.header.dataset
    }

    fn access(&self, array: usize, preferred: ReadPath) -> Access {
        strided::access(&self.dataset().arrays[array], preferred, None)
    }

    fn open(&self, index: usize, preferred: ReadPath, _: u64) -> Result<Box<dyn ArrayReader>> {
        let (array, variable) = (&self.dataset().arrays[index], &self.header.variables[index]);
        let place = Place::file(self.location()).variable(&array.path);
        let element_size = array.data_type.size();
        if preferred == ReadPath::Library {
            // netCDF-C takes some relative paths for URLs.
            let path = self.path.canonicalize().map_err(Error::io("open", self.path.display()))?;
            let file = netcdf::open(path).map_err(|error| place.damaged(error))?;
            return Ok(Box::new(LibraryReader { file, index, element_size, place }));
        }
        Ok(Box::new(StridedReader {
            file: self.file.clone(),
            place,
            start: variable.start,
            strides: variable.strides.clone(),
            element_size,
            swap: (element_size > 1).then_some(element_size),
        }))
    }
}

struct LibraryReader {
    file: netcdf::File,
    index: usize,
    element_size: usize,
    place: Place,
}

impl ArrayReader for LibraryReader {
    fn read(&self, window: &mut Window<'_>, scratch: &mut Scratch) -> Result<()> {
        let variable = self.file.variables().nth(self.index);
        let variable = variable.ok_or_else(|| self.place.damaged("netCDF-C does not find it"))?;
        for piece in pieces(window.region(), PIECE_BYTES / self.element_size as u64) {
            let bytes = sized(&mut scratch.front, piece.volume() as usize * self.element_size);
            let extents: Vec<_> =
                piece.ranges().map(|range| range.start as usize..range.end as usize).collect();
            variable.get_raw_values_into(bytes, &extents[..]).map_err(|error| self.place.damaged(error))?;
            window.copy_from(bytes, &piece, Arrangement::default());
        }
        Ok(())
    }
}
