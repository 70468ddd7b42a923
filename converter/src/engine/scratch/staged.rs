//! An array between two passes: uncompressed, in one file for each block of the pass that writes it.
//!
//! The blocks of both passes cut the array into fragments. A file holds its own in C order, each in one piece, so
//! it needs no index. No file has two writers, since NFS can lose bytes where two machines write to one page.

use std::hash::{BuildHasher, RandomState};
use std::io::ErrorKind;
use std::sync::Arc;

use crate::engine::ArrayReader;
use crate::engine::{Drain, Lane, Output};
use crate::layout::{Grid, Region};
use crate::model::block::{Arrangement, Block, Scratch, Window, sized};
use crate::plan::{Pass, scratch_piece_bytes};
use crate::store::{ByteRange, Store};
use crate::{Error, Result};

/// Holds a number that tells these files from earlier ones of the same name, which the journal may remember.
const SERIAL: &str = "serial";

pub struct Staged {
    store: Arc<dyn Store>,
    name: String,
    region: Region,
    element_size: u64,
    written: Grid,
    fragments: Grid,
}

/// The folder of an array that is `written` in some blocks and `read` in others.
pub fn name(pass: &Pass, written: &Grid, read: &Grid) -> String {
    let description = serde_json::json!([pass.array, pass.region, written, read]).to_string();
    blake3::hash(description.as_bytes()).to_hex()[..32].to_owned()
}

pub fn remove(store: &dyn Store, name: &str) -> Result<()> {
    let mut keys = vec![format!("{name}/{SERIAL}")];
    store.list(name, &mut |key, _| keys.push(key.to_owned()))?;
    keys.iter().try_for_each(|key| store.delete(key))
}

impl Staged {
    pub fn new(store: Arc<dyn Store>, pass: &Pass, written: &Grid, read: &Grid) -> Self {
        let axes = written.0.iter().zip(&read.0).zip(pass.region.ranges());
        Self {
            store,
            name: name(pass, written, read),
            region: pass.region.clone(),
            element_size: pass.bytes / pass.region.volume(),
            written: written.clone(),
            fragments: Grid(axes.map(|((a, b), range)| a.merged(b, range.end)).collect()),
        }
    }

    pub fn fragments(&self) -> &Grid {
        &self.fragments
    }

    fn number(&self, block: &Region) -> u64 {
        self.written.cells(&self.region).position_of(&self.written.cells(block).start)
    }

    fn key(&self, block: &Region) -> String {
        format!("{}/{}", self.name, self.number(block))
    }

    /// A fragment in C order, in boxes that are moved at once.
    fn pieces(&self, fragment: &Region) -> impl Iterator<Item = Region> + use<> {
        let elements = scratch_piece_bytes(self.store.buffer_bytes()) / self.element_size;
        let pieces = Grid::regular(&vec![1; fragment.shape.len()]).batches(fragment, elements);
        (0..pieces.count()).map(move |position| pieces.region(position))
    }

    fn missing(&self, key: &str) -> Error {
        Error::io("read the scratch file", format!("{}/{key}", self.store.location()))(
            ErrorKind::NotFound.into(),
        )
    }
}

impl ArrayReader for Staged {
    fn read(&self, window: &mut Window<'_>, _: &mut Scratch) -> Result<()> {
        for fragment in self.fragments.split(&window.region().clone()) {
            let block = self.written.span(&self.written.cells(&fragment)).intersect(&self.region);
            let (key, mut offset) = (self.key(&block), block.elements_before(&fragment) * self.element_size);
            for piece in self.pieces(&fragment) {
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
            for piece in staged.fragments.split(block.region()).flat_map(|it| staged.pieces(&it)) {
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
