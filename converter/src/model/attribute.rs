//! Attributes: JSON values that remember the numeric type they had.

use indexmap::IndexMap;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{Finding, Scalar};

/// A node's attributes, in the source's order.
pub type Attributes = IndexMap<String, Attribute>;

/// An attribute's value. One element stands alone; several make a list.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Attribute {
    pub value: Value,
    /// The type of its numbers, which JSON would forget.
    pub scalar: Option<Scalar>,
}

impl Attribute {
    /// Text, or any other value without a numeric type.
    pub fn untyped(value: impl Into<Value>) -> Self {
        Self { value: value.into(), scalar: None }
    }

    /// An attribute of these elements.
    pub fn of(mut items: Vec<Value>, scalar: Option<Scalar>) -> Self {
        Self { value: if items.len() == 1 { items.swap_remove(0) } else { items.into() }, scalar }
    }

    /// Numbers from their little-endian bytes.
    pub fn numbers(scalar: Scalar, bytes: &[u8]) -> Self {
        Self::of(
            bytes.chunks_exact(scalar.size()).map(|number| scalar.to_json(number)).collect(),
            Some(scalar),
        )
    }

    /// The elements, whether one or many.
    pub fn items(&self) -> &[Value] {
        self.value.as_array().map_or(std::slice::from_ref(&self.value), Vec::as_slice)
    }

    /// The text of attribute `name` of the node at `path`, without its padding.
    /// Bytes that are not UTF-8 have no JSON form, so a note keeps them.
    pub fn decode_text(bytes: &[u8], path: &str, name: &str, notes: &mut Vec<Finding>) -> String {
        let bytes = unpadded(bytes);
        let text = String::from_utf8_lossy(bytes);
        if text.as_bytes() != bytes {
            let reason =
                format!("attribute {name} is not UTF-8; its bytes were \"{}\"", bytes.escape_ascii());
            notes.push(Finding::new(path, reason));
        }
        text.into_owned()
    }

    /// A NetCDF text attribute as netCDF4-python and xarray show it, which is without any zero bytes.
    pub fn netcdf_text(bytes: &[u8], path: &str, name: &str, notes: &mut Vec<Finding>) -> Self {
        let text = Self::decode_text(bytes, path, name, notes);
        if text.contains('\0') {
            notes.push(Finding::new(path, format!("attribute {name} lost its zero bytes; it was {text:?}")));
        }
        Self::untyped(text.replace('\0', ""))
    }
}

/// A fixed-length string without the zeros that fill it up.
pub fn unpadded(text: &[u8]) -> &[u8] {
    &text[..text.iter().rposition(|&byte| byte != 0).map_or(0, |last| last + 1)]
}
