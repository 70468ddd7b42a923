//! Reads the source itself: as fast as possible for the answers to expect, and through HDF5 as a contestant.

use rayon::prelude::*;
use zarrsmith_converter::internals::{ArrayReader, Block, Cuts, Grid, Region, Scratch, sized};
use zarrsmith_converter::{Observer, ReadPath, Result};

use crate::answer::{Reader, Visitor};
use crate::subject::Subject;

const PIECE_ELEMENTS: u64 = 1 << 20;
/// Bounds how often one chunk is decoded again when the cache is too small, and so how long a study takes.
const MOST_SLABS_PER_CHUNK: u64 = 16;

/// The variable in its source.
pub struct SourceReader {
    reader: Box<dyn ArrayReader>,
    path: ReadPath,
    grid: Grid,
    element_size: usize,
}

impl SourceReader {
    /// Reads each chunk once, on every core.
    pub fn parallel(subject: &Subject) -> Result<Self> {
        Self::open(subject, ReadPath::Parallel, 0)
    }

    /// Reads as a script does: on one thread through the library, a box at once and a reduction step by step.
    pub fn library(subject: &Subject, cache_bytes: u64) -> Result<Self> {
        Self::open(subject, ReadPath::Library, cache_bytes)
    }

    fn open(subject: &Subject, path: ReadPath, cache_bytes: u64) -> Result<Self> {
        let Subject { source, index, .. } = subject;
        let (reader, grid) = (source.open(*index, path, cache_bytes)?, source.access(*index, path).grid);
        Ok(Self { reader, path, grid, element_size: subject.array().data_type.size() })
    }

    fn read<'a>(&self, region: &Region, buffer: &'a mut Vec<u8>, scratch: &mut Scratch) -> Result<&'a [u8]> {
        let bytes = sized(buffer, region.volume() as usize * self.element_size);
        self.reader.read(&mut Block::new(region.clone(), self.element_size, bytes).window(), scratch)?;
        Ok(bytes)
    }
}

/// The slabs in which a script reduces `region`: single steps along its first long axis, or a few if chunks are long.
pub fn slabs(chunks: &Grid, region: &Region) -> Grid {
    let mut cuts = vec![Cuts::every(u64::MAX); region.shape.len()];
    if let Some(axis) =
        region.shape.iter().position(|&length| length > 1).filter(|axis| axis + 1 < cuts.len())
    {
        cuts[axis] = Cuts::every(chunks.0[axis].longest().div_ceil(MOST_SLABS_PER_CHUNK));
    }
    Grid(cuts)
}

impl Reader for SourceReader {
    fn visit(&self, region: &Region, visitor: &Visitor<'_>) -> Result<()> {
        let buffers = <(Vec<u8>, Scratch)>::default;
        let deliver = |(buffer, scratch): &mut (_, _), piece: Region| {
            visitor(&piece, self.read(&piece, buffer, scratch)?)
        };
        if self.path == ReadPath::Parallel {
            let batches = self.grid.batches(region, PIECE_ELEMENTS);
            return (0..batches.count())
                .into_par_iter()
                .map(|it| batches.region(it))
                .try_for_each_init(buffers, deliver);
        }
        let mut buffers = buffers();
        slabs(&self.grid, region).split(region).try_for_each(|slab| {
            let batches = self.grid.batches(&slab, PIECE_ELEMENTS);
            (0..batches.count()).try_for_each(|it| deliver(&mut buffers, batches.region(it)))
        })
    }

    fn elements(&self, region: &Region, _: usize, _: &dyn Observer) -> Result<Vec<u8>> {
        let mut bytes = Vec::new();
        self.read(region, &mut bytes, &mut Scratch::default())?;
        Ok(bytes)
    }
}
