//! A source for tests, whose values follow from their indices.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use super::{Access, ArrayReader, ReadPath, Source, Stamp};
use crate::Result;
use crate::layout::{Grid, Region};
use crate::model::block::{Arrangement, Scratch, Window};
use crate::model::{Array, DataType, Dataset, Dimension, Group, Scalar};

/// Arrays of `u32`, chunked by their first axis. The first element of the last axis is masked.
pub struct Formula {
    pub dataset: Dataset,
    /// Stands for the file's modification time, and changes every value.
    version: u32,
    elements_read: Arc<AtomicU64>,
}

impl Formula {
    pub fn new(arrays: &[(&str, &[u64])], version: u32) -> Arc<Self> {
        let array = |&(path, shape): &(&str, &[u64])| {
            let dimension = |axis| Dimension { name: format!("{path}_{axis}"), unlimited: false };
            let dimensions = (0..shape.len()).map(dimension).collect();
            let array = Array::new(path.into(), shape.to_vec(), dimensions, DataType::Number(Scalar::U32));
            Array { mask: Some(vec![0; 4]), ..array }
        };
        let arrays = arrays.iter().map(array).collect();
        let dataset = Dataset { groups: vec![Group::default()], arrays, ..Dataset::default() };
        Arc::new(Self { dataset, version, elements_read: Arc::default() })
    }

    /// How many elements were read since the last call.
    pub fn take_count(&self) -> u64 {
        self.elements_read.swap(0, Ordering::Relaxed)
    }
}

impl Source for Formula {
    fn location(&self) -> String {
        "formula".into()
    }

    fn files(&self) -> Vec<Stamp> {
        vec![Stamp::new(self.location(), 0, self.version.to_string())]
    }

    fn dataset(&self) -> &Dataset {
        &self.dataset
    }

    fn access(&self, array: usize, _: ReadPath) -> Access {
        let mut cell = self.dataset.arrays[array].shape.clone();
        cell.iter_mut().take(1).for_each(|length| *length = 1);
        Access {
            path: ReadPath::Parallel,
            reason: None,
            grid: Grid::regular(&cell),
            cost: 6.0 * Access::DECODE_COST,
            scratch_bytes: 0,
            index_bytes: 0,
            cached_chunk_bytes: None,
        }
    }

    fn open(&self, array: usize, _: ReadPath, _: u64) -> Result<Box<dyn ArrayReader>> {
        let whole = Region::whole(&self.dataset.arrays[array].shape);
        Ok(Box::new(Reader { whole, version: self.version, elements_read: self.elements_read.clone() }))
    }
}

struct Reader {
    whole: Region,
    version: u32,
    elements_read: Arc<AtomicU64>,
}

impl ArrayReader for Reader {
    fn read(&self, window: &mut Window<'_>, _: &mut Scratch) -> Result<()> {
        let region = window.region().clone();
        let width = self.whole.shape.last().copied().unwrap_or(1);
        let row_length = region.shape.last().copied().unwrap_or(1);
        let positions = (0..region.volume()).step_by(row_length as usize).flat_map(|row| {
            let first = self.whole.position_of(&region.index_at(row));
            first..first + row_length
        });
        let value =
            |position: u64| if position.is_multiple_of(width) { 0 } else { position as u32 + self.version };
        let bytes: Vec<_> = positions.flat_map(|position| value(position).to_le_bytes()).collect();
        window.copy_from(&bytes, &region, Arrangement::default());
        self.elements_read.fetch_add(region.volume(), Ordering::Relaxed);
        Ok(())
    }
}
