//! Gives the library our decoders. It loads any other filter from the folders in `HDF5_PLUGIN_PATH`, and from no others.

#[cfg(all(target_os = "linux", target_env = "gnu", target_pointer_width = "64", target_endian = "little"))]
mod symbols;

use std::cell::Cell;
use std::ffi::{CStr, c_uint, c_void};
use std::mem::ManuallyDrop;
use std::sync::OnceLock;

use hdf5_sys::h5::{H5allocate_memory, H5free_memory};
use hdf5_sys::h5z::{H5Z_FLAG_REVERSE, H5Z_class2_t, H5Z_func_t, H5Zfilter_avail};
use libdeflater::{DecompressionError, Decompressor};

use super::Hdf5Result;
use crate::codec::filters::{
    BITSHUFFLE, BLOSC, BLOSC2, BZIP2, DEFLATE, Filter, LZ4, LZF, SHUFFLE, SZIP, ZFP, ZSTD, largest_step,
};
use crate::source::watchdog;

/// For the blocks of link names that a group may compress.
const LARGEST_METADATA_BYTES: usize = 64 << 20;
const FIRST_METADATA_BYTES: usize = 64 << 10;
/// `H5Z_CLASS_T_VERS_3`
const CLASS_VERSION: i32 = 3;
/// `H5PL_FILTER_PLUGIN`. Other kinds of plugin stay off, since HDF5 tries them on any file that it cannot open.
const FILTER_PLUGINS: c_uint = 1;

thread_local! {
    /// HDF5 does not tell a filter how large a chunk is, and its own deflate inflates without end.
    static CHUNK_LIMIT: Cell<Option<usize>> = const { Cell::new(None) };
}

/// `H5Z_class3_t`
#[repr(C)]
struct FilterClass {
    class: H5Z_class2_t,
    feature_flags: u64,
}

unsafe extern "C" {
    /// Internal to our static HDF5. The public call refuses the identifiers of HDF5's own filters.
    fn H5Z_register(class: *const FilterClass) -> i32;
    /// hdf5-sys declares the mask as a pointer.
    fn H5PLset_loading_state(mask: c_uint) -> i32;
}

/// Runs `read` so that no chunk inflates beyond `chunk_bytes`.
pub fn within<T>(chunk_bytes: u64, read: impl FnOnce() -> T) -> T {
    CHUNK_LIMIT.set(Some(largest_step(chunk_bytes) as usize));
    watchdog::allow_for_chunk(chunk_bytes);
    let result = read();
    CHUNK_LIMIT.set(None);
    watchdog::allow_for_chunk(0);
    result
}

/// Without the variable, HDF5 would search the folder that it was built with.
fn has_plugin_path() -> bool {
    std::env::var_os("HDF5_PLUGIN_PATH").is_some_and(|it| !it.is_empty())
}

/// Loads the plugin for `filter` if it needs one. The error is the reason why its dataset cannot be read.
pub fn require_filter(filter: &Filter) -> Result<(), String> {
    if filter.is_known() || call!(H5Zfilter_avail(filter.id as i32)).is_ok_and(|found| found > 0) {
        return Ok(());
    }
    let problem =
        if has_plugin_path() { "and HDF5_PLUGIN_PATH has no plugin for it" } else { "which is not built in" };
    Err(format!(
        "it needs the HDF5 filter {}, {problem}; set HDF5_PLUGIN_PATH to a folder with its plugin, such as \
        hdf5plugin.PLUGIN_PATH after `pip install hdf5plugin`",
        filter.label()
    ))
}

pub fn register() -> Hdf5Result<()> {
    static DONE: OnceLock<Hdf5Result<()>> = OnceLock::new();
    let filters: [(u32, &CStr, H5Z_func_t); 11] = [
        (DEFLATE, c"deflate", Some(decode::<DEFLATE>)),
        (SHUFFLE, c"shuffle", Some(decode::<SHUFFLE>)),
        (SZIP, c"szip", Some(decode::<SZIP>)),
        (BZIP2, c"bzip2", Some(decode::<BZIP2>)),
        (LZF, c"lzf", Some(decode::<LZF>)),
        (BLOSC, c"blosc", Some(decode::<BLOSC>)),
        (LZ4, c"lz4", Some(decode::<LZ4>)),
        (BITSHUFFLE, c"bitshuffle", Some(decode::<BITSHUFFLE>)),
        (ZSTD, c"zstd", Some(decode::<ZSTD>)),
        (BLOSC2, c"blosc2", Some(decode::<BLOSC2>)),
        (ZFP, c"zfp", Some(decode::<ZFP>)),
    ];
    let register_all = || {
        for (id, name, filter) in filters {
            let class = H5Z_class2_t {
                version: CLASS_VERSION,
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
        if !has_plugin_path() {
            return call!(H5PLset_loading_state(0)).map(drop);
        }
        // Where this fails, the plugins that bring their own HDF5, or need none, still work.
        #[cfg(all(
            target_os = "linux",
            target_env = "gnu",
            target_pointer_width = "64",
            target_endian = "little"
        ))]
        let _ = symbols::publish();
        call!(H5PLset_loading_state(FILTER_PLUGINS)).map(drop)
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
    if flags & H5Z_FLAG_REVERSE == 0 {
        return 0;
    }
    // SAFETY: HDF5 passes `value_count` values, and a buffer of its own allocator that holds `length` bytes.
    // The one that replaces it comes from the same allocator, and has the capacity that we report.
    unsafe {
        let values = if value_count == 0 { &[] } else { std::slice::from_raw_parts(values, value_count) };
        let input = std::slice::from_raw_parts((*buffer).cast::<u8>(), length);
        let decoded = watchdog::exempt(|| match ID {
            DEFLATE => inflate(input),
            SHUFFLE => unshuffle(values, input),
            _ => decode_other(ID, values, input),
        });
        let Some((out, length)) = decoded else { return 0 };
        let out = ManuallyDrop::new(out);
        H5free_memory(buffer.replace(out.start.cast()));
        *capacity = out.capacity;
        length
    }
}

/// Inflates straight into a buffer for HDF5, as `verify` spends most of its time here.
fn inflate(input: &[u8]) -> Option<(Buffer, usize)> {
    // Metadata is mostly far smaller than its limit, and a worker's memory may be too.
    let mut capacity = CHUNK_LIMIT.get().unwrap_or(FIRST_METADATA_BYTES);
    loop {
        let mut out = Buffer::new(capacity)?;
        match Decompressor::new().zlib_decompress(input, out.bytes()) {
            Err(DecompressionError::InsufficientSpace) if capacity < limit() => capacity *= 2,
            result => return Some((out, result.ok()?)),
        }
    }
}

fn unshuffle(values: &[u32], input: &[u8]) -> Option<(Buffer, usize)> {
    let &[size @ 1..=u32::MAX] = values else { return None };
    let mut out = Buffer::new(input.len())?;
    super::shuffle::unshuffle(input, size as usize, out.bytes());
    Some((out, input.len()))
}

fn decode_other(id: u32, values: &[u32], input: &[u8]) -> Option<(Buffer, usize)> {
    let (filter, mut decoded) = (Filter { id, name: String::new(), values: values.to_vec() }, Vec::new());
    let length = filter.decode(input, &mut decoded, limit()).ok()?;
    let mut out = Buffer::new(length)?;
    out.bytes().copy_from_slice(&decoded[..length]);
    Some((out, length))
}

fn limit() -> usize {
    CHUNK_LIMIT.get().unwrap_or(LARGEST_METADATA_BYTES)
}

/// Zeroed memory from HDF5's allocator.
struct Buffer {
    start: *mut u8,
    capacity: usize,
}

impl Buffer {
    fn new(capacity: usize) -> Option<Self> {
        // SAFETY: the call takes only numbers.
        let start = unsafe { H5allocate_memory(capacity, 1) }.cast::<u8>();
        (!start.is_null()).then_some(Self { start, capacity })
    }

    fn bytes(&mut self) -> &mut [u8] {
        // SAFETY: we own these bytes, and they are initialised.
        unsafe { std::slice::from_raw_parts_mut(self.start, self.capacity) }
    }
}

impl Drop for Buffer {
    fn drop(&mut self) {
        // SAFETY: we own the memory, which is from this allocator or null.
        unsafe { H5free_memory(self.start.cast()) };
    }
}
