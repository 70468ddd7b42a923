//! Attributes of any type, as JSON.

use std::ffi::CStr;

use serde_json::{Value, json};

use super::element::{Element, Form};
use super::estimate::Estimate;
use super::ffi::{Cursor, Object};
use super::walk::{Node, Tree};
use crate::model::{Attribute, Attributes, Finding, Scalar, name_from_bytes, volume};
use crate::source::index::Flavour;
use crate::source::limits;
use crate::source::workers::protocol::Failure;

/// netCDF-C's bookkeeping, and the list of a scale's users, which can be long and says nothing new.
const NEVER_SHOWN: [&CStr; 3] = [c"_NCProperties", c"_nc3_strict", c"REFERENCE_LIST"];

/// Attributes that xarray and we need as one text, even from writers that store every attribute as a list.
const SINGLE_TEXTS: [&str; 19] = [
    "CLASS",
    "NAME",
    "_Encoding",
    "_FillValue",
    "_Unsigned",
    "axis",
    "bounds",
    "calendar",
    "cell_measures",
    "climatology",
    "coordinates",
    "dtype",
    "formula_terms",
    "grid_mapping",
    "long_name",
    "missing_value",
    "positive",
    "standard_name",
    "units",
];

pub struct AttributeReader<'a> {
    pub tree: &'a Tree,
    pub node: &'a Node,
    pub flavour: Flavour,
    pub notes: &'a mut Vec<Finding>,
}

impl AttributeReader<'_> {
    pub fn read_all(&mut self, object: &Object, estimate: &mut Estimate<'_>) -> Result<Attributes, Failure> {
        let mut attributes = Attributes::new();
        for name in object.attribute_names()?.iter().filter(|name| !NEVER_SHOWN.contains(&name.as_c_str())) {
            let shown = name_from_bytes(name.to_bytes());
            let (attribute, stored) = object.attribute(name)?;
            let shape = attribute.shape.clone();
            let mut element = match Element::of(&stored, self.flavour) {
                Ok(element) => element,
                Err(reason) => {
                    let rounded = Element::rounded(&stored);
                    let fate = if rounded.is_some() { "rounded to float64" } else { "left out" };
                    self.notes.push(Finding::new(
                        &self.node.path,
                        format!("attribute {shown} is {fate}: {reason}"),
                    ));
                    let Some(rounded) = rounded else { continue };
                    rounded
                }
            };
            let is_netcdf_text = self.flavour == Flavour::NetCdf
                && shape.is_empty()
                && matches!(element.form, Form::FixedString(_));
            if is_netcdf_text {
                // NetCDF's text may hold zero bytes, at the first of which HDF5's conversion would end it.
                element.memory = stored;
            }
            let count = volume(&shape).saturating_mul(volume(&element.form.flattened().1));
            let bytes = volume(&shape).saturating_mul(element.memory.size() as u64);
            limits::check_attribute(&shown, count, bytes)
                .map_err(|problem| Failure::new(problem, limits::ATTRIBUTE_REMEDY))?;
            estimate.before_attribute(count, bytes);
            let mut buffer = Vec::new();
            let values = attribute.read(&element.memory, &mut buffer);
            let values = values.map_err(|problem| format!("attribute {shown}: {problem}"))?;
            let (item, inner) = element.form.flattened();
            let shape = [shape, inner].concat();
            let value = match (volume(&shape), item) {
                _ if is_netcdf_text => {
                    Attribute::netcdf_text(values.bytes(), &self.node.path, &shown, self.notes).value
                }
                (0, Form::FixedString(_)) => "".into(),
                // AnnData and Keras iterate over lists of names, and would take a bare string letter by letter.
                (1, Form::String | Form::FixedString(_))
                    if self.flavour == Flavour::Plain && !SINGLE_TEXTS.contains(&shown.as_str()) =>
                {
                    self.nested(&shape, item, &mut values.cursor(), &shown)
                }
                (1, _) => self.value(item, &mut values.cursor(), &shown),
                _ => self.nested(&shape, item, &mut values.cursor(), &shown),
            };
            let scalar = match item {
                Form::Number(scalar) | Form::Enum(scalar, _) => Some(*scalar),
                _ => None,
            };
            attributes.insert(shown, Attribute { value, scalar });
        }
        Ok(attributes)
    }

    fn nested(&mut self, shape: &[u64], item: &Form, cursor: &mut Cursor<'_>, name: &str) -> Value {
        match shape.split_first() {
            None => self.value(item, cursor, name),
            Some(_) if volume(shape) == 0 => json!([]),
            Some((&length, inner)) => (0..length).map(|_| self.nested(inner, item, cursor, name)).collect(),
        }
    }

    /// The path of the node at `address`, which is 0 for a null reference, and absent for one into another file.
    fn target(&mut self, address: Option<u64>, name: &str) -> Option<String> {
        let found = address.and_then(|it| self.tree.referent(self.node, it));
        if found.is_none() && address != Some(0) {
            let reason = format!(
                "attribute {name} refers to something that is no group or dataset here, and has null for it"
            );
            self.notes.push(Finding::new(&self.node.path, reason));
        }
        found
    }

    fn value(&mut self, form: &Form, cursor: &mut Cursor<'_>, name: &str) -> Value {
        let mut number = |scalar: &Scalar| scalar.to_json(cursor.take(scalar.size()));
        match form {
            Form::Number(scalar) | Form::Enum(scalar, _) => number(scalar),
            Form::Complex(part) => json!({"r": number(part), "i": number(part)}),
            Form::FixedString(length) => {
                Attribute::decode_text(cursor.take(*length), &self.node.path, name, self.notes).into()
            }
            Form::String => Attribute::decode_text(cursor.string(), &self.node.path, name, self.notes).into(),
            Form::Opaque(length) => cursor.take(*length).into(),
            Form::Address => self.target(Some(cursor.address()), name).into(),
            Form::Reference => {
                let (reference, file) = (cursor.reference(), &self.node.file);
                let selection = reference.selection(file);
                let address = reference.address(file).ok().flatten().filter(|_| selection.is_ok());
                self.target(address, name).map(|path| path + &selection.unwrap_or_default()).into()
            }
            Form::Record(fields) => {
                fields.iter().map(|(key, form)| (key.clone(), self.value(form, cursor, name))).collect()
            }
            Form::Array(shape, item) => self.nested(shape, item, cursor, name),
            Form::Ragged(item_size, item) => {
                let (length, mut items) = cursor.row(*item_size);
                self.nested(&[length as u64], item, &mut items, name)
            }
        }
    }
}
