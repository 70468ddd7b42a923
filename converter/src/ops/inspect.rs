//! What a source holds, for people and for scripts.

use serde::{Serialize, Serializer};
use serde_json::Value;

use crate::Result;
use crate::model::{Array, Attributes, DataType, FILL_VALUE, Finding, Storage};
use crate::source::{ReadPath, Source};
use crate::transform::coordinate::{Extent, extents};

/// The outcome of [`inspect`].
#[derive(Clone, Debug, Serialize)]
pub struct Inspection {
    pub source: String,
    pub format: String,
    pub groups: Vec<GroupSummary>,
    pub arrays: Vec<ArraySummary>,
    /// The first and the last value of each coordinate.
    pub coordinates: Vec<Extent>,
    /// Variables that have no Zarr form.
    pub unsupported: Vec<Finding>,
    pub warnings: Vec<String>,
}

/// One group.
#[derive(Clone, Debug, Serialize)]
pub struct GroupSummary {
    pub path: String,
    pub attributes: AttributeValues,
}

/// One array.
#[derive(Clone, Debug, Serialize)]
pub struct ArraySummary {
    pub path: String,
    pub shape: Vec<u64>,
    pub dimensions: Vec<String>,
    /// Those of the dimensions that can grow.
    pub unlimited: Vec<String>,
    pub dtype: String,
    /// The size without compression.
    pub bytes: u64,
    #[serde(flatten)]
    pub storage: Storage,
    /// The path that a conversion would read it by.
    pub reader: ReadPath,
    pub attributes: AttributeValues,
}

/// The attributes of a node, as a map from names to values. It shares them with the source, as they can be large.
#[derive(Clone, Debug)]
pub struct AttributeValues {
    attributes: Attributes,
    fill_value: Option<Value>,
}

impl AttributeValues {
    /// Each name with its value, in the source's order, and then `_FillValue`.
    pub fn iter(&self) -> impl Iterator<Item = (&str, &Value)> {
        let own = self.attributes.iter().map(|(name, it)| (name.as_str(), &it.value));
        let own = own.filter(|(name, _)| *name != FILL_VALUE || self.fill_value.is_none());
        own.chain(self.fill_value.iter().map(|it| (FILL_VALUE, it)))
    }
}

impl Serialize for AttributeValues {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        to.collect_map(self.iter())
    }
}

/// Describes every node of `source`.
pub fn inspect(source: &dyn Source) -> Result<Inspection> {
    let counted = source.count_objects()?;
    let dataset = source.dataset();
    let values =
        |attributes: &Attributes, fill_value| AttributeValues { attributes: attributes.clone(), fill_value };
    let summary = |(index, array): (usize, &Array)| {
        let fill_value = match (&array.mask, &array.data_type) {
            (Some(mask), DataType::Number(scalar)) => Some(scalar.to_json(mask)),
            _ => None,
        };
        let attributes = values(&array.attributes, fill_value);
        let mut storage = array.storage.clone();
        if let Some(counted) = &counted {
            (storage.objects, storage.stored_bytes) = counted[index];
        }
        ArraySummary {
            path: array.path.clone(),
            shape: array.shape.clone(),
            dimensions: array.dimension_names(),
            unlimited: array.dimensions.iter().filter(|it| it.unlimited).map(|it| it.name.clone()).collect(),
            dtype: array.data_type.to_string(),
            bytes: array.bytes(),
            storage,
            reader: source.access(index, ReadPath::Parallel).path,
            attributes,
        }
    };
    Ok(Inspection {
        source: source.location(),
        format: dataset.format.clone(),
        groups: dataset
            .groups
            .iter()
            .map(|it| GroupSummary { path: it.path.clone(), attributes: values(&it.attributes, None) })
            .collect(),
        arrays: dataset.arrays.iter().enumerate().map(summary).collect(),
        coordinates: extents(source),
        unsupported: dataset.unsupported.clone(),
        warnings: dataset.notes.iter().map(Finding::to_string).collect(),
    })
}
