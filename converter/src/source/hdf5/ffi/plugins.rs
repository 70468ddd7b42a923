//! Gives the library our decoders, so that no plugin folder is needed, or ever searched.

use std::ffi::{CStr, c_uint, c_void};
use std::sync::OnceLock;

use hdf5_sys::h5::{H5allocate_memory, H5free_memory};
use hdf5_sys::h5z::{H5Z_FLAG_REVERSE, H5Z_class2_t, H5Z_func_t};

use super::Called;
use crate::source::filters::{BITSHUFFLE, BLOSC, BZIP2, Filter, LZ4, LZF, SZIP, ZSTD};

/// A filter is not told how large a chunk is.
const LARGEST_CHUNK: usize = u32::MAX as usize;

/// `H5Z_class3_t`
#[repr(C)]
struct FilterClass {
    class: H5Z_class2_t,
    feature_flags: u64,
}

unsafe extern "C" {
    /// Internal to our static HDF5. The public call refuses szip's reserved identifier.
    fn H5Z_register(class: *const FilterClass) -> i32;
    /// hdf5-sys declares the mask as a pointer.
    fn H5PLset_loading_state(mask: c_uint) -> i32;
}

pub fn register() -> Called<()> {
    static DONE: OnceLock<Called<()>> = OnceLock::new();
    let filters: [(u32, &CStr, H5Z_func_t); 7] = [
        (SZIP, c"szip", Some(decode::<SZIP>)),
        (BZIP2, c"bzip2", Some(decode::<BZIP2>)),
        (LZF, c"lzf", Some(decode::<LZF>)),
        (BLOSC, c"blosc", Some(decode::<BLOSC>)),
        (LZ4, c"lz4", Some(decode::<LZ4>)),
        (BITSHUFFLE, c"bitshuffle", Some(decode::<BITSHUFFLE>)),
        (ZSTD, c"zstd", Some(decode::<ZSTD>)),
    ];
    let register_all = || {
        for (id, name, filter) in filters {
            let class = H5Z_class2_t {
                version: 3,
                id: id as i32,
                encoder_present: 0,
                decoder_present: 1,
                name: name.as_ptr(),
                can_apply: None,
                set_local: None,
                filter,
            };
            call!(H5Z_register(&FilterClass { class, feature_flags: 0 }))?;
        }
        call!(H5PLset_loading_state(0)).map(drop)
    };
    DONE.get_or_init(register_all).clone()
}

/// HDF5's filter callback: replaces `*buffer` and gives the new length, or 0 on failure.
unsafe extern "C" fn decode<const ID: u32>(
    flags: c_uint,
    value_count: usize,
    values: *const c_uint,
    length: usize,
    capacity: *mut usize,
    buffer: *mut *mut c_void,
) -> usize {
    // SAFETY: HDF5 passes `value_count` values, and a buffer of its own allocator that holds `length` bytes.
    // The one that replaces it comes from the same allocator, and has the capacity that we report.
    unsafe {
        let values = if value_count == 0 { &[] } else { std::slice::from_raw_parts(values, value_count) };
        let input = std::slice::from_raw_parts((*buffer).cast::<u8>(), length);
        let (filter, mut out) = (Filter { id: ID, name: String::new(), values: values.to_vec() }, Vec::new());
        let decoded = (flags & H5Z_FLAG_REVERSE != 0).then(|| filter.decode(input, &mut out, LARGEST_CHUNK));
        let Some(Ok(length)) = decoded else { return 0 };
        let copy = H5allocate_memory(length, 0);
        if copy.is_null() {
            return 0;
        }
        copy.copy_from_nonoverlapping(out.as_ptr().cast(), length);
        H5free_memory(buffer.replace(copy));
        *capacity = length;
        length
    }
}
