//! Reads uncompressed arrays straight from a file.

use std::sync::Arc;

use super::file::ReadAt;
use super::{Access, ArrayReader, PIECE_BYTES, ReadPath};
use crate::Result;
use crate::error::Place;
use crate::layout::Grid;
use crate::model::Array;
use crate::model::block::{Scratch, Window, sized, swap};

/// Reading over a gap this long costs about as much as another system call.
const GAP_BYTES: u64 = 8 << 10;

/// An array whose element at an index lies at `start` plus the index times `strides`.
pub(super) struct StridedReader {
    pub file: Arc<dyn ReadAt>,
    pub place: Place,
    pub start: u64,
    pub strides: Vec<usize>,
    pub element_size: usize,
    pub swap: Option<usize>,
}

/// Access to an array without chunks. Reading part of a short run of bytes costs as much as reading all of it, so
/// such runs are its cells.
pub(super) fn access(array: &Array, path: ReadPath, reason: Option<String>) -> Access {
    let mut cell = vec![1; array.shape.len()];
    let mut spare = 4 * GAP_BYTES / array.bytes_of(1);
    for (step, &length) in cell.iter_mut().zip(&array.shape).rev() {
        if length > spare || length == 0 {
            break;
        }
        (*step, spare) = (length, spare / length);
    }
    if let (Some(last @ 1), Some(&length)) = (cell.last_mut(), array.shape.last()) {
        *last = (GAP_BYTES / array.bytes_of(1)).clamp(1, length.max(1));
    }
    let scratch_bytes = PIECE_BYTES.max(array.bytes_of(1));
    Access {
        path,
        reason,
        grid: Grid::regular(&cell),
        cost: Access::COPY_COST,
        scratch_bytes,
        index_bytes: 0,
        cached_chunk_bytes: None,
    }
}

impl ArrayReader for StridedReader {
    fn read(&self, window: &mut Window<'_>, scratch: &mut Scratch) -> Result<()> {
        let region = window.region().clone();
        let distance = |index: &mut dyn Iterator<Item = u64>| -> u64 {
            index.zip(&self.strides).map(|(steps, &stride)| steps * stride as u64).sum()
        };
        let span = distance(&mut region.shape.iter().map(|length| length - 1)) + self.element_size as u64;
        if let Some(axis) = region.shape.iter().position(|&length| length > 1) {
            let (length, stride) = (region.shape[axis], self.strides[axis] as u64);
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
        let start = self.start + distance(&mut region.start.iter().copied());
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
        window.copy_strided(bytes, &self.strides, self.swap);
        Ok(())
    }
}
