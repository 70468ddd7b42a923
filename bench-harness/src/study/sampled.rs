//! Foresees the size of a store from samples.

use zarrsmith_converter::internals::{ChunkEncoder, Counter, Grid, Layout, Region, volume};
use zarrsmith_converter::{ReadPath, Result};

use crate::answer::Reader;
use crate::source_reader::SourceReader;
use crate::subject::Subject;

const SAMPLES: u64 = 8;
const SAMPLE_ELEMENTS: u64 = 1 << 18;
/// A margin, since other chunks may compress worse than the samples do.
const MARGIN: f64 = 1.25;
/// What a file system gives even the smallest object.
const BLOCK_BYTES: u64 = 4096;

/// Pieces from all over a variable, to tell how large its stores will be.
pub struct Sampled<'a> {
    subject: &'a Subject,
    pieces: Vec<Vec<u8>>,
}

impl<'a> Sampled<'a> {
    pub fn new(subject: &'a Subject) -> Result<Self> {
        let (array, reader) = (subject.array(), SourceReader::parallel(subject)?);
        let batches = subject
            .source
            .access(subject.index, ReadPath::Parallel)
            .grid
            .batches(&Region::whole(&array.shape), SAMPLE_ELEMENTS);
        let count = SAMPLES.min(batches.count());
        let piece = |number: u64| {
            let cell = batches.region(batches.count() * (2 * number + 1) / (2 * count));
            let parts = Grid::regular(&vec![1; array.shape.len()]).batches(&cell, SAMPLE_ELEMENTS);
            reader.elements(
                &parts.region(parts.count() * (2 * number + 1) / (2 * count)),
                array.data_type.size(),
                &(),
            )
        };
        Ok(Self { subject, pieces: (0..count).map(piece).collect::<Result<_>>()? })
    }

    /// The disk space that `layout` is likely to take at most.
    pub fn stored_bytes(&self, layout: &Layout) -> Result<u64> {
        let array = self.subject.array();
        let (mut encoder, mut buffer) = (ChunkEncoder::new(layout.codec, array.data_type.size()), Vec::new());
        let (mut raw, mut encoded) = (0, 0);
        for chunk in self
            .pieces
            .iter()
            .flat_map(|piece| piece.chunks(array.bytes_of(volume(&layout.chunks)) as usize).take(16))
        {
            (raw, encoded) = (raw + chunk.len(), encoded + encoder.encode(chunk, &mut buffer)?.len());
        }
        // Without compression, what lies past the array's edge takes room too.
        let counter = Counter { layout, shape: &array.shape, element_bytes: array.bytes_of(1) };
        let data = match encoded as f64 / raw as f64 {
            1.0 => counter.read(&Region::whole(&array.shape)).decoded_bytes,
            ratio => (array.bytes() as f64 * ratio * MARGIN) as u64,
        };
        Ok(layout
            .objects(&array.shape)
            .saturating_mul(layout.index_bytes() + BLOCK_BYTES)
            .saturating_add(data))
    }
}
