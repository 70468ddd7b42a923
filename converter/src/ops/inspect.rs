//! What a source holds, for people and for scripts.

use serde::Serialize;
use serde_json::{Map, Value};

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
    pub attributes: Map<String, Value>,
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
    pub attributes: Map<String, Value>,
}

/// Describes every node of `source`.
///
/// ```no_run
/// use zarrsmith_converter::{inspect, source};
///
/// for array in inspect(&*source::open("sst.nc".as_ref())?)?.arrays {
///     println!("{} {:?} {}", array.path, array.shape, array.dtype);
/// }
/// # Ok::<(), zarrsmith_converter::Error>(())
/// ```
pub fn inspect(source: &dyn Source) -> Result<Inspection> {
    let counted = source.count_objects()?;
    let dataset = source.dataset();
    let values = |attributes: &Attributes| -> Map<_, _> {
        attributes.iter().map(|(name, it)| (name.clone(), it.value.clone())).collect()
    };
    let summary = |(index, array): (usize, &Array)| {
        let mut attributes = values(&array.attributes);
        if let (Some(mask), DataType::Number(scalar)) = (&array.mask, &array.data_type) {
            attributes.insert(FILL_VALUE.into(), scalar.to_json(mask));
        }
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
            .map(|it| GroupSummary { path: it.path.clone(), attributes: values(&it.attributes) })
            .collect(),
        arrays: dataset.arrays.iter().enumerate().map(summary).collect(),
        coordinates: extents(source),
        unsupported: dataset.unsupported.clone(),
        warnings: dataset.notes.iter().map(Finding::to_string).collect(),
    })
}
