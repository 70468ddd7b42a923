//! Datatypes: what the file's are made of, and how to build those that we read into.

use std::ffi::{CStr, CString};

use hdf5::globals::{
    H5T_IEEE_F32LE, H5T_IEEE_F64LE, H5T_STD_B8LE, H5T_STD_I8LE, H5T_STD_REF, H5T_STD_REF_OBJ, H5T_STD_U8LE,
};
use hdf5_sys::h5::H5free_memory;
use hdf5_sys::h5i::hid_t;
use hdf5_sys::h5t::*;

use super::{Hdf5Result, Id};
use crate::model::Scalar;

/// A datatype.
pub struct Type(pub(super) Id);

/// Where a float keeps its parts, in bits.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct FloatFields {
    pub sign_at: usize,
    pub exponent_at: usize,
    pub exponent_bits: usize,
    pub mantissa_at: usize,
    pub mantissa_bits: usize,
    pub bias: usize,
}

impl FloatFields {
    /// Those of an IEEE 754 type.
    pub fn ieee(scalar: Scalar) -> Self {
        let (sign_at, exponent_bits) = (8 * scalar.size() - 1, 2 + 3 * scalar.size().ilog2() as usize);
        let mantissa_bits = sign_at - exponent_bits;
        let bias = (1 << (exponent_bits - 1)) - 1;
        Self { sign_at, exponent_at: mantissa_bits, exponent_bits, mantissa_at: 0, mantissa_bits, bias }
    }
}

/// Reads a property of a valid type, which cannot fail for the class that the caller has checked.
macro_rules! property {
    ($call:expr) => {
        // SAFETY: the lock is held, and the call takes only an identifier and an index.
        hdf5::sync::sync(|| unsafe { $call })
    };
}

impl Type {
    pub(super) fn id(&self) -> hid_t {
        self.0.0
    }

    fn copy_of(id: hid_t) -> Hdf5Result<Self> {
        Ok(Self(Id(call!(H5Tcopy(id))?)))
    }

    pub fn class(&self) -> H5T_class_t {
        property!(H5Tget_class(self.id()))
    }

    pub fn size(&self) -> usize {
        property!(H5Tget_size(self.id()))
    }

    /// The bits that count, in a number.
    pub fn precision(&self) -> usize {
        property!(H5Tget_precision(self.id()))
    }

    pub fn order(&self) -> H5T_order_t {
        property!(H5Tget_order(self.id()))
    }

    pub fn is_signed(&self) -> bool {
        property!(H5Tget_sign(self.id())) == H5T_sign_t::H5T_SGN_2
    }

    pub fn padding(&self) -> H5T_str_t {
        property!(H5Tget_strpad(self.id()))
    }

    pub fn is_variable_string(&self) -> bool {
        property!(H5Tis_variable_str(self.id())) > 0
    }

    /// Whether this is the oldest kind of reference, the plain address of an object.
    pub fn is_address(&self) -> bool {
        property!(H5Tequal(self.id(), *H5T_STD_REF_OBJ)) > 0
    }

    /// Whether this is any other reference. In memory, such a one keeps its file open.
    pub(super) fn is_open_reference(&self) -> bool {
        self.class() == H5T_class_t::H5T_REFERENCE && !self.is_address()
    }

    /// What the writer says that an opaque type holds.
    pub fn opaque_tag(&self) -> String {
        // SAFETY: the lock is held; the tag is null or a C string that we own, and is copied before it is freed.
        hdf5::sync::sync(|| unsafe {
            let pointer = H5Tget_tag(self.id());
            let tag = super::text(pointer);
            H5free_memory(pointer.cast());
            tag
        })
    }

    /// Whether the mantissa has a leading 1 that is not stored.
    pub fn has_implied_bit(&self) -> bool {
        property!(H5Tget_norm(self.id())) == H5T_norm_t::H5T_NORM_IMPLIED
    }

    pub fn float_fields(&self) -> Hdf5Result<FloatFields> {
        let mut it = FloatFields { bias: property!(H5Tget_ebias(self.id())), ..FloatFields::default() };
        let FloatFields { sign_at, exponent_at, exponent_bits, mantissa_at, mantissa_bits, .. } = &mut it;
        call!(H5Tget_fields(self.id(), sign_at, exponent_at, exponent_bits, mantissa_at, mantissa_bits))?;
        Ok(it)
    }

    /// What an enum, array, ragged or complex type is made of.
    pub fn base(&self) -> Hdf5Result<Self> {
        Ok(Self(Id(call!(H5Tget_super(self.id()))?)))
    }

    pub fn array_shape(&self) -> Hdf5Result<Vec<u64>> {
        let mut shape = vec![0; call!(H5Tget_array_ndims(self.id()))? as usize];
        call!(H5Tget_array_dims2(self.id(), shape.as_mut_ptr()))?;
        Ok(shape)
    }

    /// The names of a record's fields, or of an enum's values.
    pub fn member_names(&self) -> Hdf5Result<Vec<CString>> {
        let name = |index| {
            // SAFETY: the lock is held; the name is a C string that we own, and is copied before it is freed.
            hdf5::sync::sync(|| unsafe {
                let pointer = H5Tget_member_name(self.id(), index);
                let name = (!pointer.is_null()).then(|| CStr::from_ptr(pointer).to_owned());
                H5free_memory(pointer.cast());
                name.unwrap_or_default()
            })
        };
        Ok((0..call!(H5Tget_nmembers(self.id()))? as u32).map(name).collect())
    }

    /// The offset and the type of a record's field.
    pub fn field(&self, index: usize) -> Hdf5Result<(usize, Self)> {
        let field = Self(Id(call!(H5Tget_member_type(self.id(), index as u32))?));
        Ok((property!(H5Tget_member_offset(self.id(), index as u32)), field))
    }

    /// One of an enum's values, as `memory` holds it.
    pub fn enum_value(&self, index: usize, memory: &Self) -> Hdf5Result<Vec<u8>> {
        let (base, mut bytes) = (self.base()?, vec![0_u8; self.size().max(memory.size())]);
        call!(H5Tget_member_value(self.id(), index as u32, bytes.as_mut_ptr().cast()))?;
        call!(H5Tconvert(base.id(), memory.id(), 1, bytes.as_mut_ptr().cast(), std::ptr::null_mut(), 0))?;
        Ok(bytes)
    }

    pub fn copy(&self) -> Hdf5Result<Self> {
        Self::copy_of(self.id())
    }

    /// The same string type, padded with zeros.
    pub fn zero_padded(&self) -> Hdf5Result<Self> {
        let padded = self.copy()?;
        call!(H5Tset_strpad(padded.id(), H5T_str_t::H5T_STR_NULLPAD))?;
        Ok(padded)
    }

    /// A little-endian number. HDF5 converts a bit field only to another.
    pub fn number(scalar: Scalar, is_bit_field: bool) -> Hdf5Result<Self> {
        let number = Self::copy_of(match (scalar, scalar.kind()) {
            _ if is_bit_field => *H5T_STD_B8LE,
            (Scalar::F64, _) => *H5T_IEEE_F64LE,
            (_, 'f') => *H5T_IEEE_F32LE,
            (_, 'u') => *H5T_STD_U8LE,
            _ => *H5T_STD_I8LE,
        })?;
        if scalar == Scalar::F16 {
            let it = FloatFields::ieee(scalar);
            call!(H5Tset_fields(
                number.id(),
                it.sign_at,
                it.exponent_at,
                it.exponent_bits,
                0,
                it.mantissa_bits
            ))?;
            call!(H5Tset_ebias(number.id(), it.bias))?;
        }
        call!(H5Tset_precision(number.id(), 8 * scalar.size()))?;
        call!(H5Tset_size(number.id(), scalar.size()))?;
        Ok(number)
    }

    /// The address of an object.
    pub fn address() -> Hdf5Result<Self> {
        Self::copy_of(*H5T_STD_REF_OBJ)
    }

    /// A reference of any kind.
    pub fn reference() -> Hdf5Result<Self> {
        Self::copy_of(*H5T_STD_REF)
    }

    /// A record without padding.
    pub fn record(fields: &[(&CStr, &Self)]) -> Hdf5Result<Self> {
        let size = fields.iter().map(|(_, field)| field.size()).sum();
        let record = Self(Id(call!(H5Tcreate(H5T_class_t::H5T_COMPOUND, size))?));
        let mut offset = 0;
        for (name, field) in fields {
            call!(H5Tinsert(record.id(), name.as_ptr(), offset, field.id()))?;
            offset += field.size();
        }
        Ok(record)
    }

    pub fn in_array(&self, shape: &[u64]) -> Hdf5Result<Self> {
        Ok(Self(Id(call!(H5Tarray_create2(self.id(), shape.len() as u32, shape.as_ptr()))?)))
    }

    pub fn in_ragged(&self) -> Hdf5Result<Self> {
        Ok(Self(Id(call!(H5Tvlen_create(self.id()))?)))
    }

    pub fn in_complex(&self) -> Hdf5Result<Self> {
        Ok(Self(Id(call!(H5Tcomplex_create(self.id()))?)))
    }
}
