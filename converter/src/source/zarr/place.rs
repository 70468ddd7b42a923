//! Copies decoded chunks into windows.

use std::sync::Arc;

use super::chunks::StoredArray;
use crate::codec::strings::{decode_utf32, split_strings};
use crate::layout::Region;
use crate::model::block::{Window, strides};
use crate::zarr::metadata::{ArrayMetadata, Form};

/// Copies the decoded chunks of one array into windows.
pub struct Placer {
    array: Arc<StoredArray>,
    fill: Vec<u8>,
}

impl Placer {
    pub fn new(array: Arc<StoredArray>) -> Self {
        Self { fill: array.fill(), array }
    }

    /// The distance in `chunk` between neighbours along each axis, in elements of a block.
    fn strides(&self, chunk: &Region) -> Vec<usize> {
        let ArrayMetadata { order, element, .. } = &self.array.metadata;
        let stored_shape: Vec<_> = order.iter().map(|&axis| chunk.shape[axis]).collect();
        let mut by_axis = vec![0; order.len()];
        for (&axis, stride) in order.iter().zip(strides(&stored_shape, element.data_type.size())) {
            by_axis[axis] = stride;
        }
        by_axis
    }

    /// Sets `part` from the decoded `bytes` of the `chunk` that holds it.
    fn copy(&self, part: &mut Window<'_>, chunk: &Region, bytes: &[u8]) -> Result<(), &'static str> {
        let (element, strides) = (&self.array.metadata.element, self.strides(chunk));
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
            None if self.array.metadata.element.data_type.is_variable() => {
                part.fill(&part.heap().add(&self.fill))
            }
            None => part.fill(&self.fill),
        }
        Ok(())
    }
}
