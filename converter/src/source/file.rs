//! A NetCDF or HDF5 file as a source, served from its index.

use std::fs::File;
use std::io::{self, Read};
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::sync::Arc;

use super::index::{FileIndex, Placement};
use super::library::{self, LibraryReader, WorkerFile};
use super::references::Locator;
use super::remote::RemoteFile;
use super::{Access, ArrayReader, ChunkRequest, PIECE_BYTES, ReadPath, Source, Stamp, parallel, strided};
use crate::error::Place;
use crate::layout::{Grid, Region, Written};
use crate::model::Dataset;
use crate::model::block::{Scratch, Window};
use crate::store::Located;
use crate::{Error, Result};

/// Each read looks whether its files have changed. Of more linked files than this, only the run's end does.
const MOST_CHECKED_FILES: usize = 16;

/// All that the parallel path needs of a file.
pub trait ReadAt: Send + Sync {
    /// Fills `buffer` with the bytes from `offset` on. It fails with `UnexpectedEof` if there are too few.
    fn read_exact_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<()>;

    /// Starts to fetch these ranges, if that takes a network.
    fn prefetch(&self, _ranges: Vec<Range<u64>>) {}
}

/// Reads the `unread` bytes of a file in order.
pub struct InOrder<'a> {
    pub file: &'a dyn ReadAt,
    pub unread: Range<u64>,
}

impl Read for InOrder<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let length = (self.unread.end - self.unread.start).min(buffer.len() as u64);
        self.file.read_exact_at(&mut buffer[..length as usize], self.unread.start)?;
        self.unread.start += length;
        Ok(length as usize)
    }
}

impl ReadAt for File {
    fn read_exact_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<()> {
        FileExt::read_exact_at(self, buffer, offset)
    }
}

/// An indexed file.
pub struct FileSource {
    /// The name that messages give.
    pub location: String,
    pub index: Arc<FileIndex>,
    /// The file's own, then those of the linked files.
    pub stamps: Vec<Stamp>,
    /// Whether it is our own copy in scratch space, which nobody changes.
    pub is_copy: bool,
    pub bytes: Arc<dyn ReadAt>,
    pub length: u64,
    pub in_workers: WorkerFile,
}

impl FileSource {
    fn is_parallel(&self, array: usize, preferred: ReadPath) -> bool {
        preferred == ReadPath::Parallel && self.index.variables[array].needs_library.is_none()
    }

    fn place(&self, array: usize) -> Place {
        Place::file(&self.location).variable(&self.index.dataset.arrays[array].path)
    }

    fn library_reader(&self, array: usize, cache_bytes: u64) -> LibraryReader {
        LibraryReader::new(&self.in_workers, &self.index, array, cache_bytes, self.place(array))
    }

    fn parallel_reader(&self, array: usize) -> Result<Box<dyn ArrayReader>> {
        let variable = &self.index.variables[array];
        let (bytes, length): (Arc<dyn ReadAt>, _) = match variable.file.map(|it| &self.index.linked_files[it])
        {
            Some(file) => (
                Arc::new(File::open(&file.path).map_err(Error::io("open", file.path.display()))?),
                file.bytes,
            ),
            None => (self.bytes.clone(), self.length),
        };
        parallel::open(&self.index.dataset.arrays[array], variable, bytes, length, self.place(array))
    }

    /// The stamps that each read of an array checks.
    fn checked_stamps(&self, array: usize) -> Vec<Stamp> {
        let variable = &self.index.variables[array];
        match variable.placement {
            // Each range of a remote file is checked as it arrives.
            _ if self.is_copy || self.in_workers.remote.is_some() => Vec::new(),
            Placement::External { .. } | Placement::Virtual(_) if self.stamps.len() <= MOST_CHECKED_FILES => {
                self.stamps.clone()
            }
            _ => vec![self.stamps[variable.file.map_or(0, |linked| linked + 1)].clone()],
        }
    }
}

impl Source for FileSource {
    fn location(&self) -> String {
        self.location.clone()
    }

    fn files(&self) -> Vec<Stamp> {
        self.stamps.clone()
    }

    fn dataset(&self) -> &Dataset {
        &self.index.dataset
    }

    fn access(&self, array: usize, preferred: ReadPath) -> Access {
        let access = if self.is_parallel(array, preferred) { parallel::access } else { library::access };
        let (array, variable) = (&self.index.dataset.arrays[array], &self.index.variables[array]);
        let mut access = access(array, variable);
        if self.in_workers.remote.is_some() {
            access.cost += Access::NETWORK_COST;
            access.index_bytes = parallel::access(array, variable).index_bytes;
            // A request for less takes no less time.
            if let Placement::Strided { .. } = variable.placement {
                access.grid = strided::cells(array, PIECE_BYTES, PIECE_BYTES);
            }
        }
        access
    }

    fn written(&self, number: usize, path: ReadPath) -> Result<Option<Written>> {
        let (array, variable) = (&self.index.dataset.arrays[number], &self.index.variables[number]);
        let has_other_padding = variable.is_padded(array) && variable.padding != variable.fill;
        if array.data_type.is_variable() || variable.has_mixed_fill || has_other_padding {
            return Ok(None);
        }
        let (chunking, table) = match &variable.placement {
            Placement::Chunked(chunking, Some(table)) => (chunking, table),
            Placement::Unallocated => return Ok(Written::of_boxes([], variable.fill.clone())),
            _ => return Ok(None),
        };
        let grid = Grid::regular(&chunking.shape);
        if !Written::is_worth_listing(
            array.storage.objects,
            grid.cells(&Region::whole(&array.shape)).volume(),
        ) {
            return Ok(None);
        }
        let chunks = match path {
            ReadPath::Parallel => table.sorted(),
            ReadPath::Library => self.library_reader(number, 0).chunks()?.sorted(),
        };
        let chunks = chunks.map_err(|problem| self.place(number).damaged(problem))?;
        let cells = grid.cells(&Region::whole(&variable.stored_shape()));
        let indices = chunks.iter().map(|(position, _)| cells.index_at(*position));
        Ok(Written::of_chunks(&grid, &array.shape, indices, variable.fill.clone()))
    }

    fn open(&self, number: usize, preferred: ReadPath, cache_bytes: u64) -> Result<Box<dyn ArrayReader>> {
        let (array, variable) = (&self.index.dataset.arrays[number], &self.index.variables[number]);
        let stored: Box<dyn ArrayReader> = match self.is_parallel(number, preferred) {
            true => self.parallel_reader(number)?,
            false => Box::new(self.library_reader(number, cache_bytes)),
        };
        let padding = variable.is_padded(array).then(|| Padding {
            stored: Region::whole(&variable.stored_shape()),
            element: variable.padding.clone(),
            is_text: array.data_type.is_variable(),
        });
        let locator = Locator::new(self, number);
        let remote = self.in_workers.remote.clone();
        let needs_guide = remote.is_some() && !self.is_parallel(number, preferred);
        let guide = needs_guide.then(|| self.parallel_reader(number).ok()).flatten();
        Ok(Box::new(FileReader {
            stored,
            padding,
            locator,
            stamps: self.checked_stamps(number),
            remote,
            guide,
        }))
    }
}

/// What both paths share. It gives no values from a file that is being rewritten.
struct FileReader {
    stored: Box<dyn ArrayReader>,
    padding: Option<Padding>,
    locator: Locator,
    stamps: Vec<Stamp>,
    remote: Option<Arc<RemoteFile>>,
    /// Tells by our index what the library will read of a remote file. It decides when bytes come, and never which.
    guide: Option<Box<dyn ArrayReader>>,
}

/// The end of a NetCDF variable that is shorter than its unlimited dimension.
struct Padding {
    stored: Region,
    element: Vec<u8>,
    is_text: bool,
}

impl FileReader {
    /// A change comes first, as it is the cause of whatever looks like damage.
    fn unless_changed<T>(&self, result: Result<T>) -> Result<T> {
        match &self.remote {
            Some(remote) => remote.explain(result),
            None => self.stamps.iter().try_for_each(Stamp::require_unchanged).and(result),
        }
    }
}

impl ArrayReader for FileReader {
    fn prefetch(&self, region: &Region) {
        if self.remote.is_some() {
            let stored =
                self.padding.as_ref().map_or_else(|| region.clone(), |it| region.intersect(&it.stored));
            if stored.volume() > 0 {
                self.guide.as_ref().unwrap_or(&self.stored).prefetch(&stored);
            }
        }
    }

    fn read(&self, window: &mut Window<'_>, scratch: &mut Scratch) -> Result<()> {
        // Otherwise each chunk that nobody has announced would be a request of its own.
        self.prefetch(window.region());
        let Some(Padding { stored, element, is_text }) = &self.padding else {
            return self.unless_changed(self.stored.read(window, scratch));
        };
        let stored = window.region().intersect(stored);
        if stored != *window.region() {
            let element = if *is_text { window.heap().add(element).to_vec() } else { element.clone() };
            window.fill(&element);
        }
        if stored.volume() == 0 {
            return Ok(());
        }
        self.unless_changed(self.stored.read(&mut window.part(&stored), scratch))
    }

    fn locate(&self, chunk: &ChunkRequest) -> Result<Located> {
        Ok(self.locator.locate(chunk))
    }

    fn copy(&self, chunk: &ChunkRequest, out: &mut [u8]) -> Result<Option<usize>> {
        if self.padding.is_some() { Ok(None) } else { self.unless_changed(self.stored.copy(chunk, out)) }
    }
}
