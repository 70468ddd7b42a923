//! An array between two passes: uncompressed, in one file for each block of the pass that writes it.
//!
//! The blocks of both passes cut the array into fragments. A file holds its own in C order, each in one piece, so
//! it needs no index. No file has two writers, since NFS can lose bytes where two machines write to one page.

use std::fs::File;
use std::hash::{BuildHasher, RandomState};
use std::io::{self, ErrorKind};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::ScratchSpace;
use crate::engine::{ArrayReader, Drain, Lane, Output, ThreadPool};
use crate::layout::{Grid, Region};
use crate::model::block::{Arrangement, Block, Scratch, Window, sized, strides};
use crate::plan::{Pass, scratch_piece_bytes};
use crate::store::{ByteRange, Store};
use crate::{Error, Result, machine};

/// A system call for each run of this size costs less than gathering the runs in a buffer. Writes must be longer, or
/// the kernel caches them in small pages.
const LONG_READ_BYTES: u64 = 32 << 10;
const LONG_WRITE_BYTES: u64 = 256 << 10;
/// Holds a number that tells these files from earlier ones of the same name, which the journal may remember.
const SERIAL: &str = "serial";

pub struct Staged {
    store: Arc<dyn Store>,
    /// The store's folder, if it is one on this machine.
    folder: Option<PathBuf>,
    name: String,
    region: Region,
    element_size: u64,
    written: Grid,
    fragments: Grid,
    /// Of a sparse array: the numbers of the blocks that have a file, and the element of all others.
    sparse: Option<(Vec<u64>, Vec<u8>)>,
}

/// The folder of an array that is `written` in some blocks and `read` in others.
pub fn name(pass: &Pass, written: &Grid, read: &Grid) -> String {
    let description = serde_json::json!([pass.array, pass.region, written, read]).to_string();
    blake3::hash(description.as_bytes()).to_hex()[..32].to_owned()
}

/// Removes the files on every core, since freeing their pages takes a good share of the time of writing them.
pub fn remove(store: &dyn Store, name: &str) -> Result<()> {
    store.delete(&format!("{name}/{SERIAL}"))?;
    let mut keys = Vec::new();
    store.list(name, &mut |key, _| keys.push(key.to_owned()))?;
    ThreadPool::run(machine::cores(), 1, &(), |lane| {
        lane.share(keys.len() as u64, |number, _| store.delete(&keys[number as usize]))
    })
}

/// How many elements of `part` lie in one piece in a block of the shape `block`.
fn run_length(part: &[u64], block: &[u64]) -> u64 {
    let whole = part.iter().zip(block).rev().take_while(|(part, block)| part == block).count();
    part.iter().rev().take(whole + 1).product()
}

impl Staged {
    pub fn new(space: &ScratchSpace, pass: &Pass, written: &Grid, read: &Grid) -> Self {
        let axes = written.0.iter().zip(&read.0).zip(pass.region.ranges());
        Self {
            store: space.store.clone(),
            folder: space.is_in_folder.then(|| space.folder.clone()),
            sparse: pass.sparse.as_ref().map(|it| (it.staged.clone(), it.fill.clone())),
            name: name(pass, written, read),
            region: pass.region.clone(),
            element_size: pass.element_bytes,
            written: written.clone(),
            fragments: Grid(axes.map(|((a, b), range)| a.merged(b, range.end)).collect()),
        }
    }

    pub fn fragments(&self) -> &Grid {
        &self.fragments
    }

    fn number(&self, block: &Region) -> u64 {
        self.written.position_in(&self.region, block)
    }

    fn key(&self, block: &Region) -> String {
        format!("{}/{}", self.name, self.number(block))
    }

    /// A fragment in C order, in boxes of up to `elements`, and no larger than can be moved at once.
    fn pieces(&self, fragment: &Region, elements: u64) -> impl Iterator<Item = Region> + use<> {
        let elements = elements.min(scratch_piece_bytes(self.store.buffer_bytes()) / self.element_size);
        let pieces = Grid::regular(&vec![1; fragment.shape.len()]).batches(fragment, elements);
        (0..pieces.count()).map(move |position| pieces.region(position))
    }

    /// Fills `window`, which is a whole fragment, from `offset` of a file. Long runs go straight into the block.
    fn read_file(
        &self,
        path: &Path,
        mut offset: u64,
        window: &mut Window<'_>,
        scratch: &mut Scratch,
    ) -> io::Result<()> {
        let (file, fragment) = (File::open(path)?, window.region().clone());
        if window.run_bytes() as u64 >= LONG_READ_BYTES {
            let mut outcome = Ok(());
            window.for_each_run(&strides(&fragment.shape, self.element_size as usize), |at, run| {
                if outcome.is_ok() {
                    outcome = file.read_exact_at(run, offset + at as u64);
                }
            });
            return outcome;
        }
        for piece in self.pieces(&fragment, u64::MAX) {
            let bytes = sized(&mut scratch.front, (piece.volume() * self.element_size) as usize);
            file.read_exact_at(bytes, offset)?;
            offset += bytes.len() as u64;
            window.copy_from(bytes, &piece, Arrangement::default());
        }
        Ok(())
    }

    fn missing(&self, key: &str) -> Error {
        Error::io("read the scratch file", format!("{}/{key}", self.store.location()))(
            ErrorKind::NotFound.into(),
        )
    }
}

impl ArrayReader for Staged {
    fn read(&self, window: &mut Window<'_>, scratch: &mut Scratch) -> Result<()> {
        for fragment in self.fragments.split(&window.region().clone()) {
            let block = self.written.span(&self.written.cells(&fragment)).intersect(&self.region);
            if let Some((staged, fill)) = &self.sparse
                && staged.binary_search(&self.number(&block)).is_err()
            {
                window.part(&fragment).fill(fill);
                continue;
            }
            let (key, mut offset) = (self.key(&block), block.elements_before(&fragment) * self.element_size);
            if let Some(path) = self.folder.as_ref().map(|folder| folder.join(&key)) {
                self.read_file(&path, offset, &mut window.part(&fragment), scratch)
                    .map_err(Error::io("read the scratch file", path.display()))?;
                continue;
            }
            for piece in self.pieces(&fragment, u64::MAX) {
                let range = offset..offset + piece.volume() * self.element_size;
                offset = range.end;
                let bytes =
                    self.store.get(&key, ByteRange::Range(range))?.ok_or_else(|| self.missing(&key))?;
                window.copy_from(&bytes, &piece, Arrangement::default());
            }
        }
        Ok(())
    }
}

/// The drain that writes the files.
pub struct Staging<'a> {
    staged: Staged,
    serial: u64,
    output: &'a dyn Output,
}

impl<'a> Staging<'a> {
    pub fn begin(staged: Staged, output: &'a dyn Output) -> Result<Self> {
        let (store, key) = (&staged.store, format!("{}/{SERIAL}", staged.name));
        store.put_new(&key, &RandomState::new().hash_one(&key).to_le_bytes())?;
        let found = store.get(&key, ByteRange::Whole)?.ok_or_else(|| staged.missing(&key))?;
        // One that a power cut has torn matches no record.
        let serial = found.try_into().map_or_else(|_| RandomState::new().hash_one(&key), u64::from_le_bytes);
        Ok(Self { staged, serial, output })
    }
}

impl Drain for Staging<'_> {
    fn wants(&self, task: &Region) -> bool {
        let Self { staged, serial, output } = self;
        let is_whole = |size| size == Some(task.volume() * staged.element_size);
        !(output.was_staged(*serial, staged.number(task))
            && staged.store.size(&staged.key(task)).is_ok_and(is_whole))
    }

    fn drain(&self, block: &Block<'_>, lane: &mut Lane<'_>) -> Result<()> {
        let (staged, pool) = (&self.staged, lane.pool());
        lane.share(1, |_, scratch| {
            let mut file = staged.store.create(&staged.key(block.region()))?;
            let pieces = |fragment: Region| {
                let run = run_length(&fragment.shape, &block.region().shape);
                staged.pieces(
                    &fragment,
                    if run * staged.element_size >= LONG_WRITE_BYTES { run } else { u64::MAX },
                )
            };
            for piece in staged.fragments.split(block.region()).flat_map(pieces) {
                pool.check()?;
                let bytes = match block.contiguous(&piece) {
                    Some(bytes) => bytes,
                    None => {
                        let bytes =
                            sized(&mut scratch.front, (piece.volume() * staged.element_size) as usize);
                        block.copy_to(&piece, bytes);
                        bytes
                    }
                };
                file.append(bytes)?;
                pool.advance(bytes.len() as u64);
            }
            file.finish()
        })?;
        self.output.note_staged(self.serial, staged.number(block.region()))
    }
}
