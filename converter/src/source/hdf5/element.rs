//! From a type in the file to the packed, little-endian form that we read it as.

use hdf5_sys::h5t::H5T_class_t::*;
use hdf5_sys::h5t::{H5T_order_t, H5T_str_t};
use serde_json::Value;

use super::ffi::{FloatFields, Hdf5Result, Type};
use crate::model::{DataType, Field, Scalar, volume};
use crate::source::index::Flavour;

/// What an element is made of.
#[derive(Clone, Debug, PartialEq)]
pub enum Form {
    Number(Scalar),
    Enum(Scalar, Vec<(String, Value)>),
    Complex(Scalar),
    FixedString(usize),
    String,
    Opaque(usize),
    /// The oldest kind of reference, which leads to an object.
    Address,
    /// Any other kind.
    Reference,
    Record(Vec<(String, Form)>),
    Array(Vec<u64>, Box<Form>),
    /// With the size of one item.
    Ragged(usize, Box<Form>),
}

/// How an element's bytes in the file compare with the packed, little-endian ones that readers hand over.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ByteLayout {
    Same,
    /// Numbers of this width, each big-endian.
    Swapped(usize),
    /// Only the library can convert them.
    Other,
}

/// A type in the file, and how it is read.
pub struct Element {
    pub form: Form,
    /// What the library is to convert it to.
    pub memory: Type,
    pub layout: ByteLayout,
}

impl Element {
    /// Fails, saying what the type is, if we cannot read it exactly.
    pub fn of(stored: &Type, flavour: Flavour) -> Hdf5Result<Self> {
        let new = |form, memory, layout| Ok(Self { form, memory, layout });
        match stored.class() {
            H5T_INTEGER | H5T_BITFIELD => Self::integer(stored),
            H5T_FLOAT => Self::float(stored),
            H5T_ENUM => Self::enumeration(stored, flavour),
            H5T_COMPOUND => Self::record(stored, flavour),
            H5T_STRING if stored.is_variable_string() => new(Form::String, stored.copy()?, ByteLayout::Other),
            H5T_STRING => {
                // Bytes after a terminating zero may be garbage, which only the library's conversion clears.
                let is_clean = stored.padding() == H5T_str_t::H5T_STR_NULLPAD
                    || (stored.size() == 1 && stored.padding() == H5T_str_t::H5T_STR_NULLTERM);
                let layout = if is_clean { ByteLayout::Same } else { ByteLayout::Other };
                new(Form::FixedString(stored.size()), stored.zero_padded()?, layout)
            }
            H5T_OPAQUE => new(Form::Opaque(stored.size()), stored.copy()?, ByteLayout::Same),
            H5T_REFERENCE if stored.is_address() => new(Form::Address, Type::address()?, ByteLayout::Other),
            H5T_REFERENCE => new(Form::Reference, Type::reference()?, ByteLayout::Other),
            H5T_ARRAY => {
                let (item, shape) = (Self::of(&stored.base()?, flavour)?, stored.array_shape()?);
                let memory = item.memory.in_array(&shape)?;
                new(Form::Array(shape, item.form.into()), memory, item.layout)
            }
            H5T_VLEN => {
                let item = Self::of(&stored.base()?, flavour)?;
                new(
                    Form::Ragged(item.memory.size(), item.form.into()),
                    item.memory.in_ragged()?,
                    ByteLayout::Other,
                )
            }
            H5T_COMPLEX => match Self::float(&stored.base()?)? {
                Self { form: Form::Number(part), memory, layout } if part != Scalar::F16 => {
                    new(Form::Complex(part), memory.in_complex()?, layout)
                }
                _ => Err("complex numbers of half precision have no Zarr form".into()),
            },
            _ => Err("HDF5's time type has no Zarr form".into()),
        }
    }

    /// For a float that no type of ours holds exactly: read as the nearest double.
    pub fn rounded(stored: &Type) -> Option<Self> {
        (stored.class() == H5T_FLOAT).then(|| Self::number(stored, Scalar::F64, false).ok())?
    }

    fn number(stored: &Type, scalar: Scalar, is_standard: bool) -> Hdf5Result<Self> {
        let layout = match stored.order() {
            _ if !is_standard
                || stored.size() != scalar.size()
                || stored.precision() != 8 * scalar.size() =>
            {
                ByteLayout::Other
            }
            _ if scalar.size() == 1 => ByteLayout::Same,
            H5T_order_t::H5T_ORDER_LE => ByteLayout::Same,
            H5T_order_t::H5T_ORDER_BE => ByteLayout::Swapped(scalar.size()),
            _ => ByteLayout::Other,
        };
        Ok(Self {
            form: Form::Number(scalar),
            memory: Type::number(scalar, stored.class() == H5T_BITFIELD)?,
            layout,
        })
    }

    fn integer(stored: &Type) -> Hdf5Result<Self> {
        let kind = if stored.class() == H5T_INTEGER && stored.is_signed() { 'i' } else { 'u' };
        match Scalar::at_least(kind, stored.size().min(8)).filter(|_| stored.precision() <= 64) {
            Some(scalar) => Self::number(stored, scalar, true),
            None => Err(format!("integers of {} bits have no Zarr form", stored.precision())),
        }
    }

    fn float(stored: &Type) -> Hdf5Result<Self> {
        let fields = stored.float_fields()?;
        let exponents =
            |it: FloatFields| (-(it.bias as i128), (1_i128 << it.exponent_bits.min(64)) - it.bias as i128);
        let holds_all = |scalar: &Scalar| {
            let (wide, (lowest, highest)) = (FloatFields::ieee(*scalar), exponents(fields));
            let range = exponents(wide);
            scalar.size() >= stored.size().min(8)
                && wide.mantissa_bits >= fields.mantissa_bits
                && (range.0 <= lowest && range.1 >= highest)
        };
        match [Scalar::F16, Scalar::F32, Scalar::F64].into_iter().find(holds_all) {
            Some(scalar) => {
                Self::number(stored, scalar, fields == FloatFields::ieee(scalar) && stored.has_implied_bit())
            }
            None => Err(format!("floats of {} bits have no Zarr form", stored.precision())),
        }
    }

    fn enumeration(stored: &Type, flavour: Flavour) -> Hdf5Result<Self> {
        let base = Self::integer(&stored.base()?)?;
        let Form::Number(scalar) = base.form else { return Ok(base) };
        let mut members = Vec::new();
        for (index, name) in stored.member_names()?.into_iter().enumerate() {
            members.push((
                name.to_string_lossy().into_owned(),
                scalar.to_json(&stored.enum_value(index, &base.memory)?),
            ));
        }
        // h5py's way to store booleans.
        let is_boolean =
            scalar.size() == 1 && members == [("FALSE".into(), 0.into()), ("TRUE".into(), 1.into())];
        let form = if is_boolean && flavour == Flavour::Plain {
            Form::Number(Scalar::Bool)
        } else {
            Form::Enum(scalar, members)
        };
        Ok(Self { form, ..base })
    }

    fn record(stored: &Type, flavour: Flavour) -> Hdf5Result<Self> {
        let names = stored.member_names()?;
        let (mut fields, mut end, mut is_packed) = (Vec::new(), 0, true);
        for index in 0..names.len() {
            let (offset, field) = stored.field(index)?;
            is_packed &= offset == end;
            end = offset + field.size();
            fields.push(Self::of(&field, flavour)?);
        }
        let memory: Vec<_> =
            names.iter().zip(&fields).map(|(name, it)| (name.as_c_str(), &it.memory)).collect();
        let memory = Type::record(&memory)?;
        let shared = fields
            .first()
            .map(|first| first.layout)
            .filter(|it| fields.iter().all(|field| field.layout == *it));
        let layout = shared.filter(|_| is_packed && end == stored.size()).unwrap_or(ByteLayout::Other);
        let fields: Vec<_> = names
            .iter()
            .zip(fields)
            .map(|(name, it)| (name.to_string_lossy().into_owned(), it.form))
            .collect();
        let form = match &fields[..] {
            // h5py's way to store complex numbers. NetCDF's readers show a record.
            [(real, Form::Number(part @ (Scalar::F32 | Scalar::F64))), (imaginary, other)]
                if flavour == Flavour::Plain
                    && (real.as_str(), imaginary.as_str()) == ("r", "i")
                    && *other == Form::Number(*part) =>
            {
                Form::Complex(*part)
            }
            _ => Form::Record(fields),
        };
        Ok(Self { form, memory, layout })
    }
}

impl Form {
    /// The innermost item of an element that is itself an array, and the axes that this adds.
    pub fn flattened(&self) -> (&Self, Vec<u64>) {
        match self {
            Self::Array(shape, item) if volume(shape) > 0 => {
                let (item, inner) = item.flattened();
                (item, [shape.clone(), inner].concat())
            }
            _ => (self, Vec::new()),
        }
    }

    /// The type in a store, if Zarr has it.
    pub fn data_type(&self) -> Option<DataType> {
        Some(match self {
            Self::Number(scalar) | Self::Enum(scalar, _) => DataType::Number(*scalar),
            Self::Complex(part) => DataType::Complex(*part),
            Self::FixedString(length) => DataType::FixedBytes(*length),
            Self::String => DataType::Text,
            Self::Record(fields) => {
                let field = |(name, form): &(String, Self)| {
                    let is_plain = |it: &DataType| it.is_numeric() || matches!(it, DataType::FixedBytes(_));
                    Some(Field { name: name.clone(), data_type: form.data_type().filter(is_plain)? })
                };
                DataType::Record(fields.iter().map(field).collect::<Option<_>>()?)
            }
            Self::Opaque(_) | Self::Address | Self::Reference | Self::Ragged(..) | Self::Array(..) => {
                return None;
            }
        })
    }
}
