//! Reads strings and ragged rows, whose sizes HDF5 does not tell beforehand, within a bound on memory.

use std::ffi::c_void;

use hdf5::globals::H5P_DATASET_XFER;
use hdf5_sys::h5p::{H5Pcreate, H5Pset_vlen_mem_manager};
use hdf5_sys::h5t::H5Treclaim;

use super::{Cursor, Hdf5Result, Id, Object, Type};
use crate::layout::Region;
use crate::source::watchdog;

/// What keeping one more string or row costs, besides its content.
const OVERHEAD_BYTES: u64 = 64;

/// What the strings and rows of one read take.
#[derive(Clone, Copy, Default)]
pub struct Usage {
    pub total: u64,
    pub largest: u64,
}

/// Owns all that HDF5 allocates during one read.
#[derive(Default)]
struct Allocator {
    limit: u64,
    usage: Usage,
    /// In words, which aligns them for any type.
    kept: Vec<Vec<u64>>,
    /// Past the limit, everything is written to this one buffer, and only counted.
    discarded: Vec<u64>,
}

unsafe extern "C" fn allocate(bytes: usize, allocator: *mut c_void) -> *mut c_void {
    watchdog::note_progress();
    // SAFETY: `allocator` is the one that `read_bounded` has lent to HDF5, which calls us on the same thread.
    let Allocator { limit, usage, kept, discarded } = unsafe { &mut *allocator.cast() };
    usage.total += bytes as u64 + OVERHEAD_BYTES;
    usage.largest = usage.largest.max(bytes as u64);
    let words = bytes.div_ceil(size_of::<u64>());
    if usage.total > *limit {
        discarded.reserve(words);
        return discarded.as_mut_ptr().cast();
    }
    let mut buffer = Vec::<u64>::with_capacity(words);
    let pointer = buffer.as_mut_ptr();
    kept.push(buffer);
    pointer.cast()
}

unsafe extern "C" fn leave_to_allocator(_: *mut c_void, _: *mut c_void) {}

impl Object {
    /// Like [`Self::read`], but gives the elements to `take`, and only if what they point to fits `limit`.
    pub fn read_bounded(
        &self,
        region: &Region,
        memory: &Type,
        chunk_bytes: u64,
        limit: u64,
        buffer: &mut Vec<u8>,
        take: impl FnOnce(Cursor<'_>) -> Hdf5Result<()>,
    ) -> Hdf5Result<Usage> {
        let mut allocator = Allocator { limit, ..Allocator::default() };
        let (transfer, lent) = (Id(call!(H5Pcreate(*H5P_DATASET_XFER))?), (&raw mut allocator).cast());
        call!(H5Pset_vlen_mem_manager(transfer.0, Some(allocate), lent, Some(leave_to_allocator), lent))?;
        let (bytes, space) = self.read_with(transfer.0, region, memory, chunk_bytes, buffer)?;
        if allocator.usage.total <= limit {
            let taken = take(Cursor::new(bytes));
            if memory.contains(&Type::is_open_reference) {
                call!(H5Treclaim(memory.id(), space.0, transfer.0, bytes.as_mut_ptr().cast()))?;
            }
            taken?;
        }
        Ok(allocator.usage)
    }
}
