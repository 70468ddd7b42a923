//! An array with its place in a store, and the memory that writing it takes.

use crate::dataset::{Array, volume};
use crate::hash::HashKind;
use crate::layout::{Layout, Region, ZarrFormat};
use crate::plan::{BATCH_BYTES, Demand};
use crate::source::Access;
use crate::store::Store;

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
    /// What the planner must know to store all of the array.
    pub fn demand(&self, access: Access) -> Demand<'a> {
        let Self { index, array, layout, .. } = *self;
        let chunk = array.bytes_of(volume(&layout.chunks));
        let in_store =
            self.store.buffer_bytes().min(array.bytes_of(volume(layout.object_shape())).saturating_mul(2));
        let copies = if array.data_type.is_variable() { 4 } else { 2 };
        // The index, the hashes as they grow, and their record in the journal.
        let bookkeeping = layout.index_bytes().saturating_mul(10);
        Demand {
            index,
            array,
            region: Region::whole(&array.shape),
            access,
            chunks: layout.chunk_grid(),
            objects: layout.object_grid(),
            worker_bytes: copies * chunk + chunk / 64 + BATCH_BYTES + layout.codec.working_bytes(chunk),
            shard_bytes: bookkeeping.saturating_add(if layout.shards.is_some() {
                in_store
            } else {
                in_store.max(chunk * u64::from(in_store > 0))
            }),
        }
    }
}
