//! A file driver through which HDF5 reads a remote file.
//!
//! The two structs follow `H5FDdevelop.h`, since those of hdf5-metno-sys lack fields.

use std::ffi::{CStr, c_char, c_int, c_uint, c_ulong, c_void};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::ptr::{null, null_mut};
use std::sync::OnceLock;
use std::sync::atomic::{AtomicU64, Ordering};

use hdf5_sys::h5fd::H5FDregister;
use hdf5_sys::h5i::hid_t;
use hdf5_sys::h5p::H5Pset_driver;

use super::{Hdf5Result, Id};
use crate::source::workers::ParentFile;

/// The path by which HDF5 knows the remote file. No file can lie there or beside it, so its links find none.
pub const REMOTE_PATH: &str = "/dev/null/remote";
const CLASS_VERSION: c_uint = 1;
/// HDF5 leaves the numbers from 256 to 511 to drivers that are not published.
const CLASS_NUMBER: c_int = 400;
/// `H5FD_FEAT_DATA_SIEVE`: without it, HDF5 reads each row of a contiguous dataset by itself.
const DATA_SIEVE: c_ulong = 8;

static REMOTE_BYTES: AtomicU64 = AtomicU64::new(0);

type Unused = Option<unsafe extern "C" fn()>;

/// `H5FD_class_t`.
#[repr(C)]
struct Class {
    version: c_uint,
    value: c_int,
    name: *const c_char,
    maxaddr: u64,
    fc_degree: c_int,
    /// From `terminate` to `sb_decode`.
    superblock: [Unused; 4],
    fapl_size: usize,
    fapl: [Unused; 3],
    dxpl_size: usize,
    dxpl: [Unused; 2],
    open: unsafe extern "C" fn(*const c_char, c_uint, hid_t, u64) -> *mut OpenFile,
    close: unsafe extern "C" fn(*mut OpenFile) -> c_int,
    cmp: Unused,
    query: unsafe extern "C" fn(*const OpenFile, *mut c_ulong) -> c_int,
    /// From `get_type_map` to `free`.
    allocation: [Unused; 3],
    get_eoa: unsafe extern "C" fn(*const OpenFile, c_int) -> u64,
    set_eoa: unsafe extern "C" fn(*mut OpenFile, c_int, u64) -> c_int,
    get_eof: unsafe extern "C" fn(*const OpenFile, c_int) -> u64,
    get_handle: Unused,
    read: unsafe extern "C" fn(*mut OpenFile, c_int, hid_t, u64, usize, *mut c_void) -> c_int,
    write: extern "C" fn(*mut OpenFile, c_int, hid_t, u64, usize, *const c_void) -> c_int,
    /// From `read_vector` to `ctl`.
    optional: [Unused; 10],
    fl_map: [c_int; 7],
}

/// `H5FD_t`, which HDF5 fills in.
#[repr(C)]
#[derive(Default)]
struct Common {
    driver_id: hid_t,
    cls: usize,
    fileno: c_ulong,
    access_flags: c_uint,
    feature_flags: c_ulong,
    maxaddr: u64,
    base_addr: u64,
    threshold: u64,
    alignment: u64,
    paged_aggr: bool,
}

#[repr(C)]
struct OpenFile {
    common: Common,
    /// The end of the addresses that HDF5 has found to be in use.
    end_of_addresses: u64,
    bytes: u64,
    parent: ParentFile,
}

/// Sets the size of the file that is next opened at [`REMOTE_PATH`].
pub fn set_remote_size(bytes: u64) {
    REMOTE_BYTES.store(bytes, Ordering::Relaxed);
}

/// Puts this driver into a file access list, if that is for the remote file.
pub(super) fn select(access: &Id, path: &Path) -> Hdf5Result<()> {
    static DRIVER: OnceLock<Hdf5Result<hid_t>> = OnceLock::new();
    if path == Path::new(REMOTE_PATH) {
        let driver = DRIVER.get_or_init(register).clone()?;
        call!(H5Pset_driver(access.0, driver, null()))?;
    }
    Ok(())
}

fn register() -> Hdf5Result<hid_t> {
    let class = Class {
        version: CLASS_VERSION,
        value: CLASS_NUMBER,
        name: c"zarrsmith".as_ptr(),
        maxaddr: i64::MAX as u64,
        // H5F_CLOSE_WEAK: a file stays open for as long as any of its objects.
        fc_degree: 1,
        superblock: [None; 4],
        fapl_size: 0,
        fapl: [None; 3],
        dxpl_size: 0,
        dxpl: [None; 2],
        open,
        close,
        cmp: None,
        query,
        allocation: [None; 3],
        get_eoa,
        set_eoa,
        get_eof,
        get_handle: None,
        read,
        write,
        optional: [None; 10],
        fl_map: [0; 7],
    };
    // HDF5 copies the struct.
    call!(H5FDregister((&raw const class).cast()))
}

/// The targets of external links inherit the driver, and are refused.
unsafe extern "C" fn open(name: *const c_char, _: c_uint, _: hid_t, _: u64) -> *mut OpenFile {
    // SAFETY: HDF5 passes a C string.
    let is_remote =
        unsafe { CStr::from_ptr(name) }.to_bytes() == Path::new(REMOTE_PATH).as_os_str().as_bytes();
    let Some(Ok(parent)) = is_remote.then(ParentFile::open) else { return null_mut() };
    let bytes = REMOTE_BYTES.load(Ordering::Relaxed);
    Box::into_raw(Box::new(OpenFile { common: Common::default(), end_of_addresses: 0, bytes, parent }))
}

unsafe extern "C" fn close(file: *mut OpenFile) -> c_int {
    // SAFETY: HDF5 passes what `open` gave, once.
    drop(unsafe { Box::from_raw(file) });
    0
}

unsafe extern "C" fn query(_: *const OpenFile, flags: *mut c_ulong) -> c_int {
    // SAFETY: HDF5 passes a place for the flags.
    unsafe { flags.write(DATA_SIEVE) };
    0
}

unsafe extern "C" fn get_eoa(file: *const OpenFile, _: c_int) -> u64 {
    // SAFETY: HDF5 passes what `open` gave.
    unsafe { (*file).end_of_addresses }
}

unsafe extern "C" fn set_eoa(file: *mut OpenFile, _: c_int, address: u64) -> c_int {
    // SAFETY: HDF5 passes what `open` gave.
    unsafe { (*file).end_of_addresses = address };
    0
}

unsafe extern "C" fn get_eof(file: *const OpenFile, _: c_int) -> u64 {
    // SAFETY: HDF5 passes what `open` gave.
    unsafe { (*file).bytes }
}

/// As in HDF5's own driver, what lies past the end reads as zeros. HDF5 refuses a file that is cut off when it opens it.
unsafe extern "C" fn read(
    file: *mut OpenFile,
    _: c_int,
    _: hid_t,
    offset: u64,
    length: usize,
    out: *mut c_void,
) -> c_int {
    // SAFETY: HDF5 passes what `open` gave, and room for `length` bytes, which are set before they are borrowed.
    let (file, out) = unsafe {
        out.cast::<u8>().write_bytes(0, length);
        (&*file, std::slice::from_raw_parts_mut(out.cast::<u8>(), length))
    };
    let inside = file.bytes.saturating_sub(offset).min(length as u64) as usize;
    if inside == 0 || file.parent.read(&mut out[..inside], offset, file.common.base_addr).is_ok() {
        0
    } else {
        -1
    }
}

extern "C" fn write(_: *mut OpenFile, _: c_int, _: hid_t, _: u64, _: usize, _: *const c_void) -> c_int {
    -1
}
