//! Scratch files: an array between two passes, uncompressed, in one file.
//!
//! The blocks of both passes cut the array into fragments. Each lies in one piece, at an offset that follows
//! from its position, and those of one reading block lie together. So the file needs no index.

use std::fs::{self, File};
use std::hash::{BuildHasher, RandomState};
use std::io::{self, ErrorKind};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use super::{Crew, Drain, Outlet};
use crate::block::{Arrangement, Block, Scratch, Window, sized};
use crate::layout::{Grid, Region};
use crate::plan::{BATCH_BYTES, Step};
use crate::source::ArrayReader;
use crate::{Error, Result};

/// Holds the file's serial number, which tells it from an earlier file of the same name.
const HEADER_BYTES: u64 = 4096;

/// A folder for the scratch files of one run. It is made when first needed.
pub struct ScratchSpace {
    folder: PathBuf,
}

struct ScratchFile {
    file: File,
    path: PathBuf,
    serial: u64,
    region: Region,
    element_size: u64,
    written: Grid,
    read: Grid,
    fragments: Grid,
}

impl ScratchSpace {
    /// Scratch files in `folder`, which holds nothing else.
    pub fn new(folder: PathBuf) -> Self {
        Self { folder }
    }

    /// Where the files are.
    pub fn folder(&self) -> &Path {
        &self.folder
    }

    fn files(&self) -> impl Iterator<Item = PathBuf> {
        fs::read_dir(&self.folder).into_iter().flatten().flatten().map(|entry| entry.path())
    }

    /// Removes the files that no step of a new plan writes.
    pub fn keep_only<'a>(&self, steps: impl Iterator<Item = &'a Step>) -> Result<()> {
        let wanted: Vec<_> =
            steps.filter_map(|step| Some(self.path(step, &step.blocks, step.to.as_ref()?))).collect();
        self.files()
            .filter(|path| !wanted.contains(path))
            .try_for_each(|path| remove(&path, fs::remove_file(&path)))
    }

    /// The space that files of an earlier run take.
    pub fn bytes(&self) -> u64 {
        use std::os::unix::fs::MetadataExt;
        self.files().filter_map(|path| path.metadata().ok()).map(|file| file.blocks() * 512).sum()
    }

    /// Makes what was written so far survive a power cut.
    pub fn sync(&self) -> Result<()> {
        self.files().try_for_each(|path| match File::open(&path).and_then(|file| file.sync_all()) {
            Err(error) if error.kind() != ErrorKind::NotFound => {
                Err(Error::io("flush", path.display())(error))
            }
            _ => Ok(()),
        })
    }

    /// Removes the folder.
    pub fn clear(&self) -> Result<()> {
        remove(&self.folder, fs::remove_dir_all(&self.folder))
    }

    fn path(&self, step: &Step, written: &Grid, read: &Grid) -> PathBuf {
        let name =
            blake3::hash(serde_json::json!([step.array, step.region, written, read]).to_string().as_bytes());
        self.folder.join(&name.to_hex()[..32])
    }

    fn open(&self, step: &Step, written: &Grid, read: &Grid, create: bool) -> Result<ScratchFile> {
        let (path, length) = (self.path(step, written, read), HEADER_BYTES + step.bytes);
        let open = || -> io::Result<_> {
            if create && !path.exists() {
                fs::create_dir_all(&self.folder)?;
                let new = tempfile::Builder::new().make_in(&self.folder, |path| File::create_new(path))?;
                new.as_file().set_len(length)?;
                new.as_file().write_all_at(&RandomState::new().hash_one(&path).to_le_bytes(), 0)?;
                // Another process of the same run may have been first.
                new.persist_noclobber(&path)
                    .map(drop)
                    .or_else(|it| if path.exists() { Ok(()) } else { Err(it.error) })?;
            }
            let (file, mut serial) = (File::options().read(true).write(create).open(&path)?, [0; 8]);
            file.read_exact_at(&mut serial, 0)?;
            if file.metadata()?.len() != length {
                return Err(io::Error::other("this scratch file is cut off; remove it"));
            }
            Ok((file, u64::from_le_bytes(serial)))
        };
        let (file, serial) = open().map_err(Error::io("open", path.display()))?;
        let axes = written.0.iter().zip(&read.0).zip(step.region.ranges());
        let fragments = Grid(axes.map(|((a, b), range)| a.merged(b, range.end)).collect());
        let (region, element_size) = (step.region.clone(), step.bytes / step.region.volume());
        Ok(ScratchFile {
            file,
            path,
            serial,
            region,
            element_size,
            written: written.clone(),
            read: read.clone(),
            fragments,
        })
    }

    /// The reader and its cells, if `step` reads a scratch file.
    pub(super) fn reader(&self, step: &Step) -> Result<Option<(Box<dyn ArrayReader>, Grid)>> {
        let Some(written) = &step.from else { return Ok(None) };
        let file = self.open(step, written, &step.blocks, false)?;
        let cells = file.fragments.clone();
        Ok(Some((Box::new(file), cells)))
    }

    /// The drain, if `step` writes a scratch file.
    pub(super) fn drain<'a>(
        &self,
        step: &Step,
        outlet: &'a dyn Outlet,
    ) -> Result<Option<Box<dyn Drain + 'a>>> {
        let Some(read) = &step.to else { return Ok(None) };
        Ok(Some(Box::new(Staging { file: self.open(step, &step.blocks, read, true)?, outlet })))
    }

    /// Whether an earlier run wrote all of the file that `step` writes.
    pub(super) fn is_complete(&self, step: &Step, outlet: &dyn Outlet) -> bool {
        let file = step.to.as_ref().and_then(|read| self.open(step, &step.blocks, read, false).ok());
        file.is_some_and(|it| {
            (0..step.blocks.cells(&step.region).volume()).all(|block| outlet.was_staged(it.serial, block))
        })
    }

    /// Removes the file that `step` has read, if any.
    pub fn remove_input(&self, step: &Step) -> Result<()> {
        let Some(path) = step.from.as_ref().map(|written| self.path(step, written, &step.blocks)) else {
            return Ok(());
        };
        remove(&path, fs::remove_file(&path))
    }
}

fn remove(path: &Path, removal: io::Result<()>) -> Result<()> {
    match removal {
        Err(error) if error.kind() != ErrorKind::NotFound => Err(Error::io("remove", path.display())(error)),
        _ => Ok(()),
    }
}

/// The elements in the cells before `cell`, if any grid cuts `whole` and its cells lie in C order.
fn elements_before(cell: &Region, whole: &Region) -> u64 {
    let (mut before, mut slab) = (0, whole.volume());
    for axis in 0..whole.shape.len() {
        slab /= whole.shape[axis];
        before += slab * (cell.start[axis] - whole.start[axis]);
        slab *= cell.shape[axis];
    }
    before
}

impl ScratchFile {
    /// Visits the fragments of `region`, which holds only whole ones, in pieces with their offsets.
    fn for_each_piece(
        &self,
        region: &Region,
        mut visit: impl FnMut(&Region, u64) -> io::Result<()>,
    ) -> io::Result<()> {
        for fragment in self.fragments.split(region) {
            let block = self.read.span(&self.read.cells(&fragment)).intersect(&self.region);
            let first = elements_before(&block, &self.region) + elements_before(&fragment, &block);
            let pieces = Grid::regular(&vec![1; region.shape.len()])
                .batches(&fragment, BATCH_BYTES / self.element_size);
            for piece in (0..pieces.count()).map(|position| pieces.region(position)) {
                visit(
                    &piece,
                    HEADER_BYTES + (first + fragment.position_of(&piece.start)) * self.element_size,
                )?;
            }
        }
        Ok(())
    }
}

impl ArrayReader for ScratchFile {
    fn read(&self, window: &mut Window<'_>, scratch: &mut Scratch) -> Result<()> {
        let read = self.for_each_piece(&window.region().clone(), |piece, offset| {
            let bytes = sized(&mut scratch.front, (piece.volume() * self.element_size) as usize);
            self.file.read_exact_at(bytes, offset)?;
            window.copy_from(bytes, piece, Arrangement::default());
            Ok(())
        });
        read.map_err(Error::io("read", self.path.display()))
    }
}

struct Staging<'a> {
    file: ScratchFile,
    outlet: &'a dyn Outlet,
}

impl Staging<'_> {
    fn number(&self, block: &Region) -> u64 {
        let ScratchFile { written, region, .. } = &self.file;
        written.cells(region).position_of(&written.cells(block).start)
    }
}

impl Drain for Staging<'_> {
    fn wants(&self, task: &Region) -> bool {
        !self.outlet.was_staged(self.file.serial, self.number(task))
    }

    fn drain(&self, block: &Block<'_>, crew: &mut Crew<'_>) -> Result<()> {
        let (file, workers) = (&self.file, crew.workers());
        let batches = file.fragments.batches(block.region(), BATCH_BYTES / file.element_size);
        crew.share(batches.count(), |batch, scratch| {
            let written = file.for_each_piece(&batches.region(batch), |piece, offset| {
                let bytes = sized(&mut scratch.front, (piece.volume() * file.element_size) as usize);
                block.copy_to(piece, bytes);
                workers.advance(bytes.len() as u64);
                file.file.write_all_at(bytes, offset)
            });
            written.map_err(Error::io("write", file.path.display()))
        })?;
        self.outlet.note_staged(file.serial, self.number(block.region()))
    }
}
