//! Safe handles over HDF5's C interface, for what the hdf5 crate does not expose: types as the file has them,
//! any attribute, links, and the chunk index.
#![allow(unsafe_code)]

use std::ffi::{CStr, c_char, c_uint, c_void};

use hdf5_sys::h5e::{H5E_DEFAULT, H5E_direction_t, H5E_error2_t, H5Eclear2, H5Ewalk2};
use hdf5_sys::h5i::{H5Idec_ref, hid_t};

use crate::source::watchdog;

/// Calls HDF5 under its lock, turning a negative result into its message.
macro_rules! call {
    ($call:expr) => {
        // SAFETY: the lock is held, HDF5 checks every identifier, and each caller in this module passes
        // pointers to live buffers of the length that the function documents.
        hdf5::sync::sync(|| super::checked(unsafe { $call }))
    };
}

mod bounded;
mod datatype;
pub(super) mod driver;
mod object;
mod plugins;
mod reference;
mod shuffle;
mod storage;
mod values;

pub use datatype::{FloatFields, Type};
pub use object::{Kind, Object};
pub use plugins::require_filter;
pub use storage::{Creation, Mapping};
pub use values::{Cursor, Values};

/// A result whose error is HDF5's own account of what went wrong.
pub type Hdf5Result<T> = Result<T, String>;

/// An identifier that is closed when dropped.
struct Id(hid_t);

impl Drop for Id {
    fn drop(&mut self) {
        // SAFETY: the lock is held, and this handle owns one reference.
        hdf5::sync::sync(|| unsafe { H5Idec_ref(self.0) });
    }
}

/// Has HDF5 free the memory that it keeps for reuse.
pub fn release_free_lists() {
    // SAFETY: the lock is held, and the call takes no arguments.
    hdf5::sync::sync(|| unsafe { hdf5_sys::h5::H5garbage_collect() });
}

/// Must run under the lock of the call that gave `result`.
fn checked<T: Copy + TryInto<u64>>(result: T) -> Hdf5Result<T> {
    unsafe extern "C" fn keep(_: c_uint, entry: *const H5E_error2_t, messages: *mut c_void) -> i32 {
        // SAFETY: HDF5 passes a valid entry, and `messages` is the vector below.
        unsafe { (*messages.cast::<Vec<String>>()).push(text((*entry).desc)) };
        0
    }
    watchdog::exit_if_out_of_memory();
    watchdog::note_progress();
    if result.try_into().is_ok() {
        return Ok(result);
    }
    let mut messages = Vec::<String>::new();
    // SAFETY: `keep` is given the vector that it expects.
    unsafe {
        H5Ewalk2(H5E_DEFAULT, H5E_direction_t::H5E_WALK_UPWARD, Some(keep), (&raw mut messages).cast());
        H5Eclear2(H5E_DEFAULT);
    }
    // The innermost entry names the cause; the others only trace the way to it.
    Err(messages.into_iter().next().unwrap_or_else(|| "HDF5 gives no reason".into()))
}

/// # Safety
/// `pointer` is null or a C string.
unsafe fn text(pointer: *const c_char) -> String {
    if pointer.is_null() {
        return String::new();
    }
    // SAFETY: as the caller promises.
    unsafe { CStr::from_ptr(pointer) }.to_string_lossy().into_owned()
}

/// The bytes of a name that HDF5 gives in two calls: one for the length, one for the text.
fn fetch_name(fetch: impl Fn(*mut c_char, usize) -> Hdf5Result<isize>) -> Hdf5Result<Vec<u8>> {
    let mut bytes = vec![0_u8; fetch(std::ptr::null_mut(), 0)? as usize + 1];
    fetch(bytes.as_mut_ptr().cast(), bytes.len())?;
    bytes.pop();
    Ok(bytes)
}
