//! Attributes: JSON values that remember the numeric type they had.

use std::ops::{Deref, DerefMut};
use std::sync::Arc;

use indexmap::IndexMap;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{Finding, Scalar};

/// A node's attributes, in the source's order. Clones share them until one is changed, since every wrapper of a
/// source clones its description and a single attribute can take a hundred megabytes.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Attributes(Arc<IndexMap<String, Attribute>>);

impl Attributes {
    /// No attributes.
    pub fn new() -> Self {
        Self::default()
    }

    /// Removes an attribute and keeps the order of the rest. If there is none of that name, they stay shared.
    pub fn shift_remove(&mut self, name: &str) -> Option<Attribute> {
        self.contains_key(name).then(|| self.deref_mut().shift_remove(name))?
    }
}

impl Deref for Attributes {
    type Target = IndexMap<String, Attribute>;

    fn deref(&self) -> &Self::Target {
        &self.0
    }
}

impl DerefMut for Attributes {
    fn deref_mut(&mut self) -> &mut Self::Target {
        Arc::make_mut(&mut self.0)
    }
}

impl FromIterator<(String, Attribute)> for Attributes {
    fn from_iter<I: IntoIterator<Item = (String, Attribute)>>(items: I) -> Self {
        Self(Arc::new(items.into_iter().collect()))
    }
}

impl IntoIterator for Attributes {
    type Item = (String, Attribute);
    type IntoIter = indexmap::map::IntoIter<String, Attribute>;

    fn into_iter(self) -> Self::IntoIter {
        Arc::unwrap_or_clone(self.0).into_iter()
    }
}

impl<'a> IntoIterator for &'a Attributes {
    type Item = (&'a String, &'a Attribute);
    type IntoIter = indexmap::map::Iter<'a, String, Attribute>;

    fn into_iter(self) -> Self::IntoIter {
        self.0.iter()
    }
}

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

    /// The numbers in a list, or in a text with blanks between them.
    pub(crate) fn reals(&self) -> Option<Vec<f64>> {
        match self.value.as_str() {
            Some(text) => text.split_whitespace().map(|it| it.parse().ok()).collect(),
            None => self.items().iter().map(Value::as_f64).collect(),
        }
    }

    /// Other numbers, as a list or as a text like those of this attribute.
    pub(crate) fn with_reals(&self, reals: &[f64]) -> Self {
        match self.value.is_string() {
            true => Self::untyped(reals.iter().map(|it| format!("{it:?}")).collect::<Vec<_>>().join(" ")),
            false => Self { value: reals.into(), scalar: self.scalar.map(|_| Scalar::F64) },
        }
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
