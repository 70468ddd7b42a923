//! Copies decoded chunks into windows.

use std::sync::Arc;

use super::chunks::StoredArray;
use crate::Result;
use crate::layout::Region;
use crate::model::block::{Scratch, Window, strides};
use crate::source::ArrayReader;
use crate::zarr::element::{Form, decode_utf32, split_strings};
use crate::zarr::encoding::Encoding;
use crate::zarr::metadata::fill;
use crate::zarr::shard::IndexCache;

pub struct ZarrReader {
    array: Arc<StoredArray>,
    indexes: IndexCache,
    fill: Vec<u8>,
}

impl ZarrReader {
    pub fn new(array: Arc<StoredArray>) -> Self {
        let Encoding { element, fill, .. } = &array.encoding;
        // Without a fill value, an absent v2 chunk is undefined; zarr-python reads zeros.
        let fill = fill.clone().unwrap_or_else(|| fill::zero(&element.data_type));
        Self { indexes: IndexCache::default(), fill, array }
    }

    /// The distance in `chunk` between neighbours along each axis, in elements of a block.
    fn strides(&self, chunk: &Region) -> Vec<usize> {
        let Encoding { order, element, .. } = &self.array.encoding;
        let stored_shape: Vec<_> = order.iter().map(|&axis| chunk.shape[axis]).collect();
        let mut by_axis = vec![0; order.len()];
        for (&axis, stride) in order.iter().zip(strides(&stored_shape, element.data_type.size())) {
            by_axis[axis] = stride;
        }
        by_axis
    }

    /// Sets `part` from the decoded `bytes` of the `chunk` that holds it.
    fn copy(&self, part: &mut Window<'_>, chunk: &Region, bytes: &[u8]) -> Result<(), &'static str> {
        let (element, strides) = (&self.array.encoding.element, self.strides(chunk));
        let steps =
            part.region().start.iter().zip(&chunk.start).map(|(start, origin)| (start - origin) as usize);
        let first: usize = steps.zip(&strides).map(|(steps, stride)| steps * stride).sum();
        if !element.data_type.is_variable() {
            part.copy_strided(&bytes[first..], &strides, None);
            return Ok(());
        }
        let strings =
            if element.is_variable() { split_strings(bytes, chunk.volume()) } else { Some(Vec::new()) };
        let strings = strings.ok_or("the lengths of its strings do not add up")?;
        let (heap, mut outcome) = (part.heap(), Ok(()));
        part.for_each_run(&strides, |from, run| {
            for (position, handle) in ((first + from) / size_of::<u64>()..).zip(run.as_chunks_mut().0) {
                *handle = match element.form {
                    Form::Utf32(size) => {
                        let text = decode_utf32(&bytes[position * size..][..size]);
                        outcome = outcome.and(text.as_ref().map(drop).ok_or("its text is not UTF-32"));
                        heap.add(text.unwrap_or_default().as_bytes())
                    }
                    _ => heap.add(strings[position]),
                };
            }
        });
        outcome
    }

    /// Sets the share of `window` that `chunk` has, from its decoded `bytes` unless it is absent.
    pub fn place(
        &self,
        window: &mut Window<'_>,
        chunk: &Region,
        bytes: Option<&[u8]>,
    ) -> Result<(), &'static str> {
        let mut part = window.part(chunk);
        match bytes {
            Some(bytes) => self.copy(&mut part, chunk, bytes)?,
            None if self.array.encoding.element.data_type.is_variable() => {
                part.fill(&part.heap().add(&self.fill))
            }
            None => part.fill(&self.fill),
        }
        Ok(())
    }
}

impl ArrayReader for ZarrReader {
    fn read(&self, window: &mut Window<'_>, _: &mut Scratch) -> Result<()> {
        let region = window.region().clone();
        self.array.visit_chunks(&region, &self.indexes, &mut |chunk, bytes| self.place(window, chunk, bytes))
    }
}
