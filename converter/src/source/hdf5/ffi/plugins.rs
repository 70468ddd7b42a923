//! Gives the library our decoders, so that no plugin folder is needed, or ever searched.

use std::cell::Cell;
use std::ffi::{CStr, c_uint, c_ulong, c_void};
use std::sync::OnceLock;

use hdf5_sys::h5::{H5allocate_memory, H5free_memory};
use hdf5_sys::h5z::{H5Z_FLAG_REVERSE, H5Z_class2_t, H5Z_func_t};

use super::Called;
use crate::codec::filters::{BITSHUFFLE, BLOSC, BZIP2, DEFLATE, Filter, LZ4, LZF, SZIP, ZSTD, largest_step};
use crate::model::block::sized;

/// For the blocks of link names that a group may compress.
const LARGEST_METADATA: usize = 64 << 20;
/// `H5Z_CLASS_T_VERS_3`
const CLASS_VERSION: i32 = 3;

thread_local! {
    /// HDF5 does not tell a filter how large a chunk is, and its own deflate inflates without end.
    static LIMIT: Cell<usize> = const { Cell::new(LARGEST_METADATA) };
}

/// HDF5's own deflate, which still compresses for whoever writes files in this process.
static OWN_DEFLATE: OnceLock<H5Z_func_t> = OnceLock::new();

/// `H5Z_class3_t`
#[repr(C)]
struct FilterClass {
    class: H5Z_class2_t,
    feature_flags: u64,
}

unsafe extern "C" {
    /// Internal to our static HDF5. The public call refuses szip's reserved identifier.
    fn H5Z_register(class: *const FilterClass) -> i32;
    fn H5Z_find(may_be_absent: bool, id: i32, class: *mut *const FilterClass) -> i32;
    /// From the zlib that HDF5 is linked to, so that the two read paths share no inflater.
    fn uncompress(out: *mut u8, out_length: *mut c_ulong, input: *const u8, length: c_ulong) -> i32;
    /// hdf5-sys declares the mask as a pointer.
    fn H5PLset_loading_state(mask: c_uint) -> i32;
}

/// Runs `read` so that no chunk inflates beyond `chunk_bytes`.
pub fn within<T>(chunk_bytes: u64, read: impl FnOnce() -> T) -> T {
    LIMIT.set(largest_step(chunk_bytes) as usize);
    let result = read();
    LIMIT.set(LARGEST_METADATA);
    result
}

pub fn register() -> Called<()> {
    static DONE: OnceLock<Called<()>> = OnceLock::new();
    let filters: [(u32, &CStr, H5Z_func_t); 8] = [
        (DEFLATE, c"deflate", Some(decode::<DEFLATE>)),
        (SZIP, c"szip", Some(decode::<SZIP>)),
        (BZIP2, c"bzip2", Some(decode::<BZIP2>)),
        (LZF, c"lzf", Some(decode::<LZF>)),
        (BLOSC, c"blosc", Some(decode::<BLOSC>)),
        (LZ4, c"lz4", Some(decode::<LZ4>)),
        (BITSHUFFLE, c"bitshuffle", Some(decode::<BITSHUFFLE>)),
        (ZSTD, c"zstd", Some(decode::<ZSTD>)),
    ];
    let register_all = || {
        let mut own = std::ptr::null();
        call!(H5Z_find(false, DEFLATE as i32, &mut own))?;
        // SAFETY: HDF5 has pointed `own` at an entry of its table.
        OWN_DEFLATE.get_or_init(|| unsafe { (*own).class.filter });
        for (id, name, filter) in filters {
            let class = H5Z_class2_t {
                version: CLASS_VERSION,
                id: id as i32,
                encoder_present: (id == DEFLATE).into(),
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
        if flags & H5Z_FLAG_REVERSE == 0 {
            let own = OWN_DEFLATE.get().copied().flatten().filter(|_| ID == DEFLATE);
            return own.map_or(0, |own| own(flags, value_count, values, length, capacity, buffer));
        }
        let values = if value_count == 0 { &[] } else { std::slice::from_raw_parts(values, value_count) };
        let input = std::slice::from_raw_parts((*buffer).cast::<u8>(), length);
        let (filter, mut out) = (Filter { id: ID, name: String::new(), values: values.to_vec() }, Vec::new());
        let decoded = match ID {
            DEFLATE => inflate(input, sized(&mut out, LIMIT.get())),
            _ => filter.decode(input, &mut out, LIMIT.get()).ok(),
        };
        let Some(length) = decoded else { return 0 };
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

fn inflate(input: &[u8], out: &mut [u8]) -> Option<usize> {
    let mut length = out.len() as c_ulong;
    // SAFETY: both buffers come with their true lengths.
    let status = unsafe { uncompress(out.as_mut_ptr(), &mut length, input.as_ptr(), input.len() as c_ulong) };
    (status == 0).then_some(length as usize)
}
