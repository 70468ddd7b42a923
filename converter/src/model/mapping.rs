//! What an array or a group holds of an HDF5 dataset whose type Zarr lacks. The store keeps it in an attribute.

use serde::{Deserialize, Serialize};

use super::{Array, Attribute, Attributes, join_path};

/// The attribute that holds a [`Mapping`], as JSON in a text, since xarray cannot write an object to NetCDF.
pub const MAPPING: &str = "zarrsmith_mapping";

/// Where the content of a node comes from.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Mapping {
    /// The name of the dataset.
    pub dataset: String,
    /// The way through its records, the outermost field first.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub fields: Vec<String>,
    pub holds: Holds,
}

/// What is taken of the elements, or of their field.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Holds {
    /// A group with the fields of a record.
    Fields,
    Values,
    /// The bytes of opaque elements.
    Bytes,
    /// The lengths of ragged rows.
    Counts,
    /// The paths that references lead to.
    Targets,
    /// What references select of their targets.
    Selections,
}

impl Mapping {
    /// The mapping of a node, if it has one.
    pub fn of(attributes: &Attributes) -> Option<Self> {
        Self::parse(attributes.get(MAPPING)?.value.as_str()?)
    }

    /// From the text of [`MAPPING`].
    pub fn parse(text: &str) -> Option<Self> {
        serde_json::from_str(text).ok()
    }

    /// Makes this the mapping of a node.
    pub fn record_in(&self, attributes: &mut Attributes) {
        attributes.insert(MAPPING.into(), Attribute::untyped(serde_json::json!(self).to_string()));
    }
}

impl Array {
    /// The path of the dataset that this array is a part of, if that is split.
    pub fn split_from(&self) -> Option<String> {
        let Mapping { dataset, fields, .. } = Mapping::of(&self.attributes)?;
        Some(if fields.is_empty() { join_path(self.group(), &dataset) } else { self.group().to_owned() })
    }

    /// Whether it holds the lengths of HDF5's ragged rows. Unlike CF's stations, two rows never become one.
    pub fn counts_rows(&self) -> bool {
        Mapping::of(&self.attributes).is_some_and(|it| it.holds == Holds::Counts)
    }
}
