//! Elements that HDF5 has read, with the strings and ragged rows that they point to.

use std::ffi::{CStr, c_char};

use hdf5_sys::h5p::H5P_DEFAULT;
use hdf5_sys::h5t::H5T_class_t::{H5T_ARRAY, H5T_COMPOUND, H5T_STRING, H5T_VLEN};
use hdf5_sys::h5t::{H5Treclaim, hvl_t};

use super::{Id, Type};

/// Elements in memory. Whatever they point to is freed with them.
pub struct Values<'a> {
    bytes: &'a mut [u8],
    memory: &'a Type,
    space: Id,
}

/// Reads packed elements in order. The caller follows the type that they were read as, which is what makes
/// the pointers among them valid; `Form` builds the two together.
pub struct Cursor<'a>(&'a [u8]);

impl<'a> Values<'a> {
    pub(super) fn new(bytes: &'a mut [u8], memory: &'a Type, space: Id) -> Self {
        Self { bytes, memory, space }
    }

    pub fn bytes(&self) -> &[u8] {
        self.bytes
    }

    pub fn cursor(&self) -> Cursor<'_> {
        Cursor(self.bytes)
    }
}

impl Drop for Values<'_> {
    fn drop(&mut self) {
        // Reclaiming visits every element, even where there is nothing to free.
        if self.memory.holds_pointers() && !self.bytes.is_empty() {
            let _ = call!(H5Treclaim(
                self.memory.id(),
                self.space.0,
                H5P_DEFAULT,
                self.bytes.as_mut_ptr().cast()
            ));
        }
    }
}

impl Type {
    /// Whether an element in memory points to more, which must be freed.
    pub fn holds_pointers(&self) -> bool {
        self.contains(&|it| match it.class() {
            H5T_VLEN => true,
            H5T_STRING => it.is_variable_string(),
            _ => it.is_open_reference(),
        })
    }

    /// Whether this type, or any that it is made of, passes `test`.
    pub(super) fn contains(&self, test: &dyn Fn(&Self) -> bool) -> bool {
        test(self)
            || match self.class() {
                H5T_ARRAY | H5T_VLEN => self.base().is_ok_and(|base| base.contains(test)),
                H5T_COMPOUND => {
                    (0..).map_while(|index| self.field(index).ok()).any(|(_, it)| it.contains(test))
                }
                _ => false,
            }
    }
}

impl<'a> Cursor<'a> {
    pub(super) fn new(bytes: &'a [u8]) -> Self {
        Self(bytes)
    }

    /// The next `length` bytes.
    pub fn take(&mut self, length: usize) -> &'a [u8] {
        let (taken, rest) = self.0.split_at(length);
        self.0 = rest;
        taken
    }

    /// The next element, which is a string of any length.
    pub fn string(&mut self) -> &'a [u8] {
        // SAFETY: HDF5 wrote a pointer here: null, or to a C string that lives as long as the values.
        unsafe {
            let pointer =
                self.take(size_of::<*const c_char>()).as_ptr().cast::<*const c_char>().read_unaligned();
            if pointer.is_null() { &[] } else { CStr::from_ptr(pointer).to_bytes() }
        }
    }

    /// The next element, which is a ragged row: its length, and its items of `item_size` bytes.
    pub fn row(&mut self, item_size: usize) -> (usize, Self) {
        // SAFETY: HDF5 wrote a length and a pointer to that many items, which live as long as the values.
        unsafe {
            let row = self.take(size_of::<hvl_t>()).as_ptr().cast::<hvl_t>().read_unaligned();
            match row.p.is_null() {
                true => (0, Self(&[])),
                false => (row.len, Self(std::slice::from_raw_parts(row.p.cast(), row.len * item_size))),
            }
        }
    }
}
