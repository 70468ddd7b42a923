//! The layout under which most of an array can be pointed to.

use std::borrow::Cow;

use super::pointer::{decoder_of, obstacle, request};
use crate::Result;
use crate::layout::{Grid, LARGEST_CHUNK_BYTES, Layout, Region};
use crate::model::{Array, volume};
use crate::source::{ArrayReader, Source};
use crate::store::{ChunkForm, Located};

/// In a series, the files at so many places are asked for their form.
const SAMPLES: u64 = 9;
/// A reader fetches whole chunks, so a longer run of bytes is cut.
const LONGEST_RUN_BYTES: u64 = 8 << 20;
/// About the size of a reference. Smaller chunks are pointed to only if they are few.
const SMALLEST_CHUNK_BYTES: u64 = 128;
const MOST_SMALL_CHUNKS: u64 = 1024;
/// Chunks that divide a run evenly may be this many times shorter than need be.
const SHORTEST_SHARE: u64 = 16;

/// One array of a source, with its reader.
pub(crate) struct Candidate<'a> {
    pub source: &'a dyn Source,
    pub number: usize,
    pub reader: &'a dyn ArrayReader,
    /// The dimension along which files are likely to be appended.
    pub growing: Option<&'a str>,
}

fn gcd(a: u64, b: u64) -> u64 {
    if b == 0 { a } else { gcd(b, a % b) }
}

impl Candidate<'_> {
    fn array(&self) -> &Array {
        &self.source.dataset().arrays[self.number]
    }

    /// Where the chunk of the shape `chunks` lies that holds the element at `index`.
    fn locate(&self, chunks: &[u64], index: &[u64]) -> Result<Located> {
        let (grid, element) =
            (Grid::regular(chunks), Region { start: index.into(), shape: vec![1; index.len()] });
        self.reader.locate(&request(grid.cell(&grid.cells(&element).start), &self.array().shape))
    }

    /// The layout that most files have, or why the array is to be stored. It must have elements.
    pub fn layout(&self) -> Result<Result<Layout, Cow<'static, str>>> {
        let (array, whole) = (self.array(), Region::whole(&self.array().shape));
        let is_series = (0..array.shape.len()).any(|axis| !self.source.seams(self.number, axis).is_empty());
        let samples = if is_series { SAMPLES.min(whole.volume()) } else { 1 };
        let (mut forms, mut reason) = (Vec::<(ChunkForm, Vec<u64>)>::new(), None);
        for sample in 0..u128::from(samples) {
            let position = sample * u128::from(whole.volume() - 1) / u128::from(samples - 1).max(1);
            let index = whole.index_at(position as u64);
            match self.locate(&vec![1; index.len()], &index)? {
                Located::Stored(_, form) | Located::Misaligned(form) => forms.push((form, index)),
                // Only a chunk of one element, or a step that no file has, answers so.
                Located::Unwritten(_) => {}
                other => _ = reason.get_or_insert(obstacle(other)),
            }
        }
        let key = |it: &ChunkForm| {
            ((!it.is_contiguous).then(|| it.chunks.clone()), decoder_of(it.codec), it.is_big_endian)
        };
        let votes = |form: &ChunkForm| forms.iter().filter(|it| key(&it.0) == key(form)).count();
        let Some((form, index)) = forms.iter().min_by_key(|it| std::cmp::Reverse(votes(&it.0))) else {
            return Ok(Err(reason.unwrap_or("little or none of it was written".into())));
        };
        let chunks =
            if form.is_contiguous { self.cut_run(&form.chunks, index)? } else { form.chunks.clone() };
        let bytes = array.bytes_of(volume(&chunks));
        let layout =
            Layout { is_big_endian: form.is_big_endian, ..Layout::regular(chunks, None, form.codec) };
        Ok(if bytes > LARGEST_CHUNK_BYTES {
            Err("its chunks are larger than readers take".into())
        } else if bytes < SMALLEST_CHUNK_BYTES && layout.objects(&array.shape) > MOST_SMALL_CHUNKS {
            Err("its chunks are smaller than references to them".into())
        } else {
            Ok(layout)
        })
    }

    /// Chunks for an array that has none. The file that has the element at `index` holds boxes of the shape `run`
    /// without gaps, but a selection may have cut into them.
    fn cut_run(&self, run: &[u64], index: &[u64]) -> Result<Vec<u64>> {
        let array = self.array();
        for (axis, &run_steps) in run.iter().enumerate() {
            let (length, later) = (array.shape[axis], &array.shape[axis + 1..]);
            let step_bytes = array.bytes_of(volume(later));
            if step_bytes > LONGEST_RUN_BYTES {
                continue;
            }
            // One step suits whatever number of steps later files have.
            let is_growing =
                self.growing == Some(&array.dimensions[axis].name) && step_bytes >= SMALLEST_CHUNK_BYTES;
            let seams = self.source.seams(self.number, axis);
            let unit = seams.iter().fold(length, |unit, &seam| gcd(unit, seam));
            let most =
                if is_growing { 1 } else { (LONGEST_RUN_BYTES / step_bytes.max(1)).min(unit).min(run_steps) };
            let even = (1..=most).rev().find(|it| unit.is_multiple_of(*it)).unwrap_or(1);
            // Only the last chunk is then incomplete, and has to be stored.
            let steps = if seams.is_empty() && even * SHORTEST_SHARE < most { most } else { even };
            let chunks = [&vec![1; axis][..], &[steps], later].concat();
            if matches!(self.locate(&chunks, index)?, Located::Stored(..)) {
                return Ok(chunks);
            }
        }
        Ok(vec![1; run.len()])
    }
}
