//! Reads uncompressed arrays straight from a file.

use std::ops::Range;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::file::ReadAt;
use super::remote::NEIGHBOUR_BYTES;
use super::{Access, ArrayReader, PIECE_BYTES, ReadPath};
use crate::Result;
use crate::error::Place;
use crate::layout::{Grid, Region};
use crate::model::Array;
use crate::model::block::{Scratch, Window, sized, swap};

/// Reading over a gap this long costs about as much as another system call.
const GAP_BYTES: u64 = 8 << 10;

/// Where an array lies whose element at an index is at `start` plus the index times `strides`.
#[derive(Clone, Serialize, Deserialize)]
pub struct Strides {
    pub start: u64,
    pub strides: Vec<usize>,
    pub element_size: usize,
}

pub(super) struct StridedReader {
    pub file: Arc<dyn ReadAt>,
    pub place: Place,
    pub layout: Strides,
    pub swap: Option<usize>,
}

impl Strides {
    fn distance(&self, steps: impl Iterator<Item = u64>) -> u64 {
        steps.zip(&self.strides).map(|(steps, &stride)| steps * stride as u64).sum()
    }

    /// The ranges of a remote file to fetch for `region`, which is not empty. They reach over short gaps.
    pub fn ranges(&self, region: &Region) -> Vec<Range<u64>> {
        let (mut outer, mut length) = (region.clone(), self.element_size as u64);
        for (count, &stride) in outer.shape.iter_mut().zip(&self.strides).rev() {
            if *count > 1 && stride as u64 > length + NEIGHBOUR_BYTES {
                break;
            }
            length += (std::mem::replace(count, 1) - 1) * stride as u64;
        }
        let starts = outer.indices().map(|index| self.start + self.distance(index.into_iter()));
        starts.map(|start| start..start + length).collect()
    }
}

/// The cells of an array without chunks: whole rows or planes of up to `most_bytes`, or else `run_bytes` of a row.
pub(super) fn cells(array: &Array, most_bytes: u64, run_bytes: u64) -> Grid {
    let mut cell = vec![1; array.shape.len()];
    let mut spare = most_bytes / array.bytes_of(1);
    for (step, &length) in cell.iter_mut().zip(&array.shape).rev() {
        if length > spare || length == 0 {
            break;
        }
        (*step, spare) = (length, spare / length);
    }
    if let (Some(last @ 1), Some(&length)) = (cell.last_mut(), array.shape.last()) {
        *last = (run_bytes / array.bytes_of(1)).clamp(1, length.max(1));
    }
    Grid::regular(&cell)
}

/// Access to an array without chunks. Reading part of a short run of bytes costs as much as reading all of it, so
/// such runs are its cells.
pub(super) fn access(array: &Array, path: ReadPath, reason: Option<String>) -> Access {
    let scratch_bytes = PIECE_BYTES.max(array.bytes_of(1));
    Access {
        path,
        reason,
        grid: cells(array, 4 * GAP_BYTES, GAP_BYTES),
        cost: Access::COPY_COST,
        scratch_bytes,
        index_bytes: 0,
        cached_chunk_bytes: None,
    }
}

impl ArrayReader for StridedReader {
    fn prefetch(&self, region: &Region) {
        self.file.prefetch(self.layout.ranges(region));
    }

    fn read(&self, window: &mut Window<'_>, scratch: &mut Scratch) -> Result<()> {
        let (region, layout) = (window.region().clone(), &self.layout);
        let span = layout.distance(region.shape.iter().map(|length| length - 1)) + layout.element_size as u64;
        if let Some(axis) = region.shape.iter().position(|&length| length > 1) {
            let (length, stride) = (region.shape[axis], layout.strides[axis] as u64);
            let gap = stride - (span - (length - 1) * stride);
            let step = if gap > GAP_BYTES { 1 } else { (PIECE_BYTES / stride).max(1) };
            if step < length {
                let mut piece = region.clone();
                for first in (0..length).step_by(step as usize) {
                    (piece.start[axis], piece.shape[axis]) = (region.start[axis] + first, step);
                    self.read(&mut window.part(&piece), scratch)?;
                }
                return Ok(());
            }
        }
        let start = layout.start + layout.distance(region.start.iter().copied());
        let read = |bytes: &mut [u8]| {
            self.file.read_exact_at(bytes, start).map_err(|error| self.place.unreadable(error))
        };
        // Without gaps on either side, the file's bytes go straight to their place.
        if let Some(bytes) = window.as_one_run().filter(|bytes| bytes.len() as u64 == span) {
            read(bytes)?;
            if let Some(width) = self.swap {
                swap(bytes, width);
            }
            return Ok(());
        }
        let bytes = sized(&mut scratch.front, span as usize);
        read(bytes)?;
        window.copy_strided(bytes, &layout.strides, self.swap);
        Ok(())
    }
}
