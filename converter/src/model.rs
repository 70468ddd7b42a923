//! What a source holds, as plain data: groups, arrays, dimensions, typed attributes and their CF meaning.

mod attribute;
mod axes;
pub mod block;
mod calendar;
pub(crate) mod cf;
pub(crate) mod compression;
pub mod coverage;
mod data_type;
pub(crate) mod element;
mod encoding;
pub(crate) mod geometry;
mod joining;
mod mapping;
mod mask;
mod names;
mod number;
mod per_variable;
mod recode;
pub(crate) mod references;
mod reshaping;
pub(crate) mod saved;
mod selection;
mod time;

pub(crate) use attribute::unpadded;
pub use attribute::{Attribute, Attributes};
pub use axes::{AxisFinder, AxisNames, Role};
pub use calendar::Calendar;
pub use data_type::{DataType, Field, Scalar};
pub use encoding::{ENCODING_ATTRIBUTES, Encoding, RANGE_ATTRIBUTES, VALID_RANGE_ATTRIBUTES};
pub use joining::*;
pub use mapping::{Holds, MAPPING, Mapping};
pub use mask::{FILL_VALUE, Rounding, SOURCE_FILL_VALUE, source_fill_value};
pub use names::ORIGINAL_NAME;
pub use number::Number;
pub(crate) use number::nearest_half;
pub use per_variable::PerVariable;
pub use recode::Recoder;
pub use reshaping::{AttributeChange, FloatType, Rename, Reshaping, ValueRange, ValueRanges, WrapLon};
pub use selection::{IndexRange, Selection};
use serde::{Deserialize, Serialize};
pub use time::TimeUnits;

pub use crate::error::{Finding, shown};
use crate::model::compression::Codec;
use crate::model::geometry::Rectilinear;
pub use crate::model::geometry::volume;

/// How many groups may lie inside each other.
pub const DEEPEST_NESTING: usize = 100;

/// How the name starts that is invented for an axis without one, as in netCDF-C. A number follows.
pub const UNNAMED: &str = "phony_dim_";

/// Whether the name of a dimension is an invented one.
pub fn is_unnamed(dimension: &str) -> bool {
    dimension.starts_with(UNNAMED)
}

/// A tree of groups and arrays. Paths have no leading slash, and the root's is empty.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Dataset {
    /// The source's format, in words.
    pub format: String,
    /// The root first, and parents before their children.
    pub groups: Vec<Group>,
    pub arrays: Vec<Array>,
    /// Variables that have no Zarr form.
    pub unsupported: Vec<Finding>,
    /// Whatever else could not be carried over as it was.
    pub notes: Vec<Finding>,
}

/// A node that holds others.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Group {
    pub path: String,
    #[serde(with = "saved::items")]
    pub attributes: Attributes,
}

/// An n-dimensional variable. Its elements are always handed over packed and little-endian.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Array {
    pub path: String,
    pub shape: Vec<u64>,
    pub dimensions: Vec<Dimension>,
    pub data_type: DataType,
    /// Without `_FillValue`, which is [`Self::mask`].
    #[serde(with = "saved::items")]
    pub attributes: Attributes,
    /// The element that means "missing".
    pub mask: Option<Vec<u8>>,
    /// The element that unwritten storage reads as, if the array has any. It does not mean "missing".
    pub unwritten: Option<Vec<u8>>,
    /// Zero unless the elements vary in length.
    pub text_size: TextSize,
    #[serde(with = "saved::WholeStorage")]
    pub storage: Storage,
}

/// One axis of an array.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Dimension {
    pub name: String,
    pub unlimited: bool,
}

/// How long the strings of an array are, in bytes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct TextSize {
    pub longest: u64,
    pub total: u64,
}

/// How the source stores an array.
#[derive(Clone, Debug, Default, Serialize)]
pub struct Storage {
    /// `chunked`, `contiguous` and so on.
    #[serde(rename = "storage")]
    pub kind: &'static str,
    pub chunks: Option<Vec<u64>>,
    pub shards: Option<Vec<u64>>,
    /// The lengths of the shards, or else of the chunks, if they vary. `shards` or `chunks` then holds the longest.
    pub rectilinear: Option<Rectilinear>,
    pub filters: Vec<String>,
    pub stored_bytes: u64,
    /// Chunks or shards that exist.
    pub objects: u64,
    /// What the format puts in elements that were never written, even where all are: HDF5's fill value, or NetCDF's.
    #[serde(skip)]
    pub fill: Option<Vec<u8>>,
    /// The Zarr codec that decodes these chunks, if they are filtered and Zarr has an equivalent.
    #[serde(skip)]
    pub codec: Option<Codec>,
    /// Why its chunks cannot be copied as they are, whatever the layout.
    #[serde(skip)]
    pub no_copy: Option<String>,
}

impl Storage {
    /// The codec that does what its filters do.
    pub fn zarr_codec(&self) -> Option<Codec> {
        self.codec.or(self.filters.is_empty().then_some(Codec::None))
    }
}

impl Array {
    /// An array without attributes, mask or storage details.
    pub fn new(path: String, shape: Vec<u64>, dimensions: Vec<Dimension>, data_type: DataType) -> Self {
        Self {
            path,
            shape,
            dimensions,
            data_type,
            attributes: Attributes::new(),
            mask: None,
            unwritten: None,
            text_size: TextSize::default(),
            storage: Storage::default(),
        }
    }

    /// The last part of the path.
    pub fn name(&self) -> &str {
        split_path(&self.path).1
    }

    /// The path of the group that holds the array.
    pub fn group(&self) -> &str {
        split_path(&self.path).0
    }

    /// The name of each axis.
    pub fn dimension_names(&self) -> Vec<String> {
        self.dimensions.iter().map(|dimension| dimension.name.clone()).collect()
    }

    /// The first axis that has this name.
    pub fn axis_of(&self, dimension: &str) -> Option<usize> {
        self.dimensions.iter().position(|it| it.name == dimension)
    }

    /// The length of that axis.
    pub fn length_along(&self, dimension: &str) -> Option<u64> {
        self.axis_of(dimension).map(|axis| self.shape[axis])
    }

    /// Whether this is the one-dimensional array named after its dimension.
    pub fn is_index_coordinate(&self) -> bool {
        matches!(&self.dimensions[..], [only] if only.name == self.name())
    }

    /// The attribute `name`, if it is a single text.
    pub fn text_attribute(&self, name: &str) -> Option<&str> {
        self.attributes.get(name)?.value.as_str()
    }

    /// The uncompressed size.
    pub fn bytes(&self) -> u64 {
        self.bytes_of(volume(&self.shape))
    }

    /// The most bytes that any `elements` of the array take in memory, strings included.
    pub fn bytes_of(&self, elements: u64) -> u64 {
        let fixed = elements.saturating_mul(self.data_type.size() as u64);
        if !self.data_type.is_variable() {
            return fixed;
        }
        let text = elements.saturating_mul(self.text_size.longest).min(self.text_size.total);
        fixed.saturating_add(elements.saturating_mul(4)).saturating_add(text)
    }
}

/// A path's parent and last part.
pub fn split_path(path: &str) -> (&str, &str) {
    path.rsplit_once('/').unwrap_or(("", path))
}

/// The path of `name` inside `group`.
pub fn join_path(group: &str, name: &str) -> String {
    if group.is_empty() { name.to_owned() } else { format!("{group}/{name}") }
}

/// A group's path, then each of its parents' up to the root.
pub fn ancestors(group: &str) -> impl Iterator<Item = &str> {
    std::iter::successors(Some(group), |path| (!path.is_empty()).then(|| split_path(path).0))
}

/// Whether a user's `name` means the node at `path`: its whole path, or a bare name in any group.
pub fn is_named(path: &str, name: &str) -> bool {
    path == name.trim_matches('/') || split_path(path).1 == name
}

/// A name as text. One that is not UTF-8 is escaped, so that it stays distinct. The backslashes then make
/// [`Dataset::make_names_safe`] rename its node.
pub(crate) fn name_from_bytes(bytes: &[u8]) -> String {
    str::from_utf8(bytes).map_or_else(|_| bytes.escape_ascii().to_string(), str::to_owned)
}
