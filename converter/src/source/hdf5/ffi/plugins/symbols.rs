//! Shows HDF5's allocator to plugins, which swap a chunk's buffer through it.
//!
//! Our HDF5 is linked statically, so the dynamic linker cannot see it, and rustc lets a Python module export no
//! symbol of a C library. So we load a shared library that is nothing but a table of the functions' addresses.

use std::ffi::{CStr, CString};
use std::fs::File;
use std::io::{self, Read, Write};
use std::os::fd::IntoRawFd;

use hdf5_sys::h5::{H5allocate_memory, H5free_memory, H5resize_memory};
use rustix::fs::{MemfdFlags, memfd_create};

/// The sizes of ELF64's structures.
const HEADER: u64 = 64;
const SEGMENT: u64 = 56;
const DYNAMIC_ENTRY: u64 = 16;
const SYMBOL: u64 = 24;
const PAGE: u64 = 64 << 10;

/// Numbers with their widths, in this machine's byte order, which is little-endian.
fn put(image: &mut Vec<u8>, fields: &[(u64, usize)]) {
    fields.iter().for_each(|(number, width)| image.extend(&number.to_le_bytes()[..*width]));
}

/// An ELF library without code, whose symbols have absolute addresses. `own` is the header of our own program.
fn library(own: &[u8; HEADER as usize], symbols: &[(&CStr, usize)]) -> Vec<u8> {
    let count = symbols.len() as u64 + 1;
    let names = symbols.iter().flat_map(|it| it.0.to_bytes_with_nul());
    let names: Vec<u8> = [&0].into_iter().chain(names).copied().collect();
    let dynamic_at = HEADER + 3 * SEGMENT;
    let symbols_at = dynamic_at + 6 * DYNAMIC_ENTRY;
    let hashes_at = symbols_at + count * SYMBOL;
    let names_at = hashes_at + 4 * (3 + count);
    let end = names_at + names.len() as u64;

    // The identification, ET_DYN, the machine and the version; no entry point and no sections; the machine's flags.
    let mut image = [&own[..16], &[3, 0], &own[18..24]].concat();
    put(&mut image, &[(0, 8), (HEADER, 8), (0, 8)]);
    image.extend(&own[48..52]);
    put(&mut image, &[(HEADER, 2), (SEGMENT, 2), (3, 2), (0, 6)]);
    // The last says that the stack need not be executable.
    let segments = [
        (libc::PT_LOAD, 0, end),
        (libc::PT_DYNAMIC, dynamic_at, 6 * DYNAMIC_ENTRY),
        (libc::PT_GNU_STACK, 0, 0),
    ];
    for (kind, at, size) in segments {
        put(&mut image, &[(kind.into(), 4), ((libc::PF_R | libc::PF_W).into(), 4)]);
        put(&mut image, &[at, at, at, size, size, PAGE].map(|it| (it, 8)));
    }
    // DT_HASH, DT_STRTAB, DT_SYMTAB, DT_STRSZ, DT_SYMENT and the end.
    let dynamic = [4, hashes_at, 5, names_at, 6, symbols_at, 10, names.len() as u64, 11, SYMBOL, 0, 0];
    put(&mut image, &dynamic.map(|it| (it, 8)));
    image.extend([0; SYMBOL as usize]);
    let mut name_at = 1;
    for (name, address) in symbols {
        // A global function in the section SHN_ABS.
        put(&mut image, &[(name_at, 4), (0x12, 2), (0xfff1, 2), (*address as u64, 8), (0, 8)]);
        name_at += name.to_bytes_with_nul().len() as u64;
    }
    // One bucket, whose chain leads from the last symbol down to the first.
    put(&mut image, &[(1, 4), (count, 4), (count - 1, 4)]);
    (0..count).for_each(|symbol| put(&mut image, &[(symbol.saturating_sub(1), 4)]));
    [image, names].concat()
}

/// Makes the functions known to every library that is loaded afterwards.
pub fn publish() -> io::Result<()> {
    let symbols = [
        (c"H5allocate_memory", H5allocate_memory as *const () as usize),
        (c"H5resize_memory", H5resize_memory as *const () as usize),
        (c"H5free_memory", H5free_memory as *const () as usize),
    ];
    let mut own = [0; HEADER as usize];
    File::open("/proc/self/exe")?.read_exact(&mut own)?;
    let mut file = File::from(memfd_create("hdf5-allocator", MemfdFlags::CLOEXEC)?);
    file.write_all(&library(&own, &symbols))?;
    let path = CString::new(format!("/proc/self/fd/{}", file.into_raw_fd()))?;
    // SAFETY: the path is a C string, and the library has no code to run.
    let handle = unsafe { libc::dlopen(path.as_ptr(), libc::RTLD_NOW | libc::RTLD_GLOBAL) };
    if handle.is_null() { Err(io::ErrorKind::Unsupported.into()) } else { Ok(()) }
}
