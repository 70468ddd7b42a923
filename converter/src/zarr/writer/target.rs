//! An array with its place in a store, and the memory that writing it takes.

use super::shard::most_shard_bytes;
use crate::codec::hash::HashKind;
use crate::layout::{Layout, ZarrFormat};
use crate::model::{Array, volume};
use crate::plan::{Access, BATCH_BYTES, Demand};
use crate::store::{Store, part_bytes};

/// Chunks with longer rows are cut straight out of their block.
const NARROW_ROW_BYTES: u64 = 128;

/// One array as it is to be stored.
#[derive(Clone, Copy)]
pub struct Target<'a> {
    /// The array's number in its source.
    pub index: usize,
    pub array: &'a Array,
    pub layout: &'a Layout,
    pub format: ZarrFormat,
    pub hash: HashKind,
    pub store: &'a dyn Store,
}

impl<'a> Target<'a> {
    /// Whether the chunks are small, and have short rows of plain elements.
    pub(super) fn has_narrow_chunks(&self) -> bool {
        let Self { array, layout, .. } = *self;
        !array.data_type.is_variable()
            && array.bytes_of(volume(&layout.chunks)) <= BATCH_BYTES / 2
            && layout.chunks.last().is_some_and(|&row| array.bytes_of(row) <= NARROW_ROW_BYTES)
    }

    /// What the planner must know to store all of the array.
    pub fn demand(&self, access: Access) -> Demand<'a> {
        let Self { index, array, layout, .. } = *self;
        let chunk = array.bytes_of(volume(&layout.chunks));
        let (elements, buffer) = (volume(layout.object_shape()), self.store.buffer_bytes());
        let object = array.bytes_of(elements);
        let part = part_bytes(most_shard_bytes(object, elements / volume(&layout.chunks).max(1)));
        let in_store = if buffer == 0 { 0 } else { buffer.max(part).min(object.saturating_mul(2)) };
        let copies = if array.data_type.is_variable() { 4 } else { 2 };
        let batches = if self.has_narrow_chunks() { 2 * BATCH_BYTES } else { BATCH_BYTES };
        // The index, the hashes as they grow, and their record in the journal.
        let bookkeeping = layout.index_bytes().saturating_mul(10);
        Demand {
            worker_bytes: copies * chunk + chunk / 64 + batches + layout.codec.working_bytes(chunk),
            shard_bytes: bookkeeping.saturating_add(if layout.shards.is_some() {
                in_store
            } else {
                in_store.max(chunk * u64::from(in_store > 0))
            }),
            ..Demand::new(index, array, access, layout.chunk_grid(), layout.object_grid())
        }
    }
}
