//! An array's document without its attributes: its type, grid and codecs.

use serde_json::{Value, json};

use super::codecs::{self, Chain, codecs_v3, compressor_v2, filters_v2, string_type};
use super::element::{Element, Form, type_v2, type_v3};
use super::grid::{self, key_style, object_grid, separator, tile};
use super::json::{self, extension};
use super::{fill, unreadable};
use crate::codec::decode::BytesCodec;
use crate::layout::{Codec, Grid, Layout, Rectilinear, ZarrFormat};
use crate::model::{Array, DataType, Storage, volume};
use crate::zarr::keys::KeyStyle;
use crate::zarr::shard::Sharding;

/// Sizes up to this can be added and multiplied by small factors without overflow.
const LARGEST_CHUNK_BYTES: u64 = 1 << 40;
const FIELDS_V3: [&str; 10] = [
    "zarr_format",
    "node_type",
    "shape",
    "data_type",
    "chunk_grid",
    "chunk_key_encoding",
    "fill_value",
    "codecs",
    "dimension_names",
    "storage_transformers",
];

/// All that reading an array's objects takes.
#[derive(Clone, Debug)]
pub struct ArrayMetadata {
    pub shape: Vec<u64>,
    /// The shape that holds any one chunk.
    pub chunks: Vec<u64>,
    /// The chunks, or the shards.
    pub objects: Grid,
    pub sharding: Option<Sharding>,
    pub keys: KeyStyle,
    pub element: Element,
    /// The array's axes in the order in which a chunk stores them, the slowest first.
    pub order: Vec<usize>,
    /// In the order of encoding.
    pub steps: Vec<BytesCodec>,
    /// The steps as `inspect` names them.
    labels: Vec<String>,
    /// The codec under which we write what the steps read.
    written_as: Option<Codec>,
    pub fill: Option<Vec<u8>>,
}

/// The document that we write.
pub(super) fn fields(array: &Array, layout: &Layout, format: ZarrFormat) -> Value {
    let fill_value = fill::field(array, format);
    let (mut dtype, mut codecs) = (type_v2(&array.data_type), codecs_v3(&array.data_type, layout));
    if layout.is_big_endian {
        dtype = dtype.as_str().map(|it| it.replace('<', ">")).into();
        codecs[0] = extension("bytes", json!({"endian": "big"}));
    }
    match format {
        ZarrFormat::V2 => json!({
            "zarr_format": 2,
            "shape": array.shape,
            "chunks": layout.chunks,
            "dtype": dtype,
            "fill_value": fill_value,
            "order": "C",
            "filters": filters_v2(&array.data_type, layout.codec),
            "compressor": compressor_v2(layout.codec),
            "dimension_separator": ".",
        }),
        ZarrFormat::V3 => json!({
            "zarr_format": 3,
            "node_type": "array",
            "shape": array.shape,
            "data_type": type_v3(&array.data_type),
            "chunk_grid": match &layout.rectilinear {
                Some(listed) => grid::rectilinear(listed),
                None => extension("regular", json!({"chunk_shape": layout.object_shape()})),
            },
            "chunk_key_encoding": extension("default", json!({"separator": "/"})),
            "fill_value": fill_value,
            "codecs": codecs,
            "dimension_names": array.dimension_names(),
        }),
    }
}

impl ArrayMetadata {
    /// The error is the reason why we cannot read the array.
    pub fn parse(document: &Value, format: ZarrFormat) -> Result<Self, String> {
        let shape =
            json::lengths(&document["shape"]).ok_or_else(|| unreadable("shape", &document["shape"]))?;
        let mut metadata = match format {
            ZarrFormat::V2 => Self::parse_v2(document, shape)?,
            ZarrFormat::V3 => Self::parse_v3(document, shape)?,
        };
        let bytes = |shape| volume(shape).saturating_mul(metadata.element.size() as u64);
        if bytes(&metadata.chunks) > LARGEST_CHUNK_BYTES || bytes(&metadata.shape) > i64::MAX as u64 {
            return Err(format!(
                "its shape {:?} in chunks of {:?} is too large",
                metadata.shape, metadata.chunks
            ));
        }
        metadata.fill = metadata.parse_fill(&json::unmark(document["fill_value"].clone()), format)?;
        Ok(metadata)
    }

    fn parse_v2(document: &Value, shape: Vec<u64>) -> Result<Self, String> {
        let mut codecs = match &document["filters"] {
            Value::Null => Vec::new(),
            filters => filters.as_array().ok_or_else(|| unreadable("list of filters", filters))?.clone(),
        };
        let strings = codecs.first().and_then(string_type);
        codecs.drain(..usize::from(strings.is_some()));
        codecs.extend(Some(document["compressor"].clone()).filter(|it| !it.is_null()));
        let element =
            strings.map(|it| Element::new(it, false)).or_else(|| Element::parse_v2(&document["dtype"]));
        let element = element.ok_or_else(|| unreadable("data type", &document["dtype"]))?;
        // netCDF-C writes a zero, as a number or as text, and means the size of the type.
        let is_implied =
            |it: &&mut Value| it["id"] == "shuffle" && (it["elementsize"] == 0 || it["elementsize"] == "0");
        codecs.iter_mut().filter(is_implied).for_each(|it| it["elementsize"] = element.size().into());
        let steps = codecs::parse_all(&codecs, &element.data_type, !element.swaps.is_empty())?;
        let chunks = tile(&document["chunks"], &shape)?;
        Ok(Self {
            element,
            objects: Grid::regular(&chunks),
            chunks,
            sharding: None,
            keys: KeyStyle { prefixed: false, separator: separator(&document["dimension_separator"], ".")? },
            order: match document["order"].as_str() {
                Some("C") => (0..shape.len()).collect(),
                Some("F") => (0..shape.len()).rev().collect(),
                _ => return Err(unreadable("order", &document["order"])),
            },
            steps,
            labels: codecs.iter().map(codecs::label).collect(),
            written_as: codecs::as_written(&codecs),
            fill: None,
            shape,
        })
    }

    fn parse_v3(document: &Value, shape: Vec<u64>) -> Result<Self, String> {
        for (name, value) in document.as_object().into_iter().flatten() {
            let is_extension = !FIELDS_V3.contains(&name.as_str()) && value["must_understand"] != false;
            if is_extension || (name == "storage_transformers" && value.get(0).is_some()) {
                return Err(unreadable(name, value));
            }
        }
        let objects = object_grid(&document["chunk_grid"], &shape)?;
        let mut chunks = objects.largest_cell();
        let keys = key_style(&document["chunk_key_encoding"])?;
        let (mut chain, mut sharding) = (&document["codecs"], None);
        if let (("sharding_indexed", configuration), None) = (json::named(&chain[0]), chain.get(1)) {
            chunks = tile(&configuration["chunk_shape"], &shape)?;
            sharding = Some(grid::sharding(configuration, &objects, &chunks)?);
            chain = &configuration["codecs"];
        }
        let Chain { order, serializer, codecs } = Chain::parse(chain, shape.len())?;
        let big_endian = json::named(serializer).1["endian"] == "big";
        let element = Element::parse_v3(&document["data_type"], big_endian);
        let element = element.ok_or_else(|| unreadable("data type", &document["data_type"]))?;
        let steps = codecs::parse_all(&codecs, &element.data_type, big_endian)?;
        // zarr-python hands these filters an array, not bytes, so what they see of another order is not defined.
        let is_rearranged = big_endian || !order.is_sorted();
        let is_ambiguous = is_rearranged && steps.iter().any(|step| matches!(step, BytesCodec::Numeric(_)));
        if is_ambiguous || element.is_variable() != string_type(serializer).is_some() {
            return Err(unreadable("list of codecs", chain));
        }
        let (labels, written_as) = (codecs.iter().map(codecs::label).collect(), codecs::as_written(&codecs));
        Ok(Self {
            shape,
            chunks,
            objects,
            sharding,
            keys,
            element,
            order,
            steps,
            labels,
            written_as,
            fill: None,
        })
    }

    fn parse_fill(&self, value: &Value, format: ZarrFormat) -> Result<Option<Vec<u8>>, String> {
        let Element { data_type, form, .. } = &self.element;
        // zarr-python 2 gave arrays of every type the fill value 0.
        if format == ZarrFormat::V2 && (value.is_null() || (*value == 0 && !data_type.is_numeric())) {
            return Ok(None);
        }
        if matches!(form, Form::Time { .. }) && value == "NaT" {
            return Ok(Some(i64::MIN.to_le_bytes().to_vec()));
        }
        let mut element =
            fill::from_field(data_type, value).ok_or_else(|| unreadable("fill value", value))?;
        if matches!(data_type, DataType::Record(_)) && value.is_string() {
            self.element.swap(&mut element);
        }
        Ok(Some(element))
    }

    /// The chunks. Those in shards all have one shape.
    pub fn chunk_grid(&self) -> Grid {
        if self.sharding.is_some() { Grid::regular(&self.chunks) } else { self.objects.clone() }
    }

    /// What `inspect` shows.
    pub fn storage(&self) -> Storage {
        let transpose = (!self.order.is_sorted()).then(|| "transpose".to_owned());
        Storage {
            kind: if self.sharding.is_some() { "sharded" } else { "chunked" },
            chunks: Some(self.chunks.clone()),
            shards: self.sharding.as_ref().map(|_| self.objects.largest_cell()),
            rectilinear: Rectilinear::of(self.objects.clone()),
            filters: transpose.into_iter().chain(self.labels.iter().cloned()).collect(),
            codec: self.codec(),
            no_copy: self
                .codec()
                .is_none()
                .then(|| "zarrsmith does not write its codecs, order or type".into()),
            ..Storage::default()
        }
    }

    /// The codec under which we would write chunks that this array can read.
    pub fn codec(&self) -> Option<Codec> {
        let is_plain =
            self.order.is_sorted() && self.element.swaps.is_empty() && self.element.form == Form::Same;
        self.written_as.filter(|_| is_plain)
    }

    /// The layout under which we would write objects that this array can read.
    pub fn layout(&self) -> Option<Layout> {
        self.layout_in_its_byte_order().filter(|it| !it.is_big_endian)
    }

    /// The same, also for big-endian numbers.
    pub fn layout_in_its_byte_order(&self) -> Option<Layout> {
        let Element { data_type, form, swaps } = &self.element;
        let is_big_endian = !swaps.is_empty();
        let is_ours = self.order.is_sorted()
            && *form == Form::Same
            && (!is_big_endian || data_type.is_numeric())
            && self.sharding.as_ref().is_none_or(Sharding::is_ours);
        let (codec, Storage { shards, rectilinear, .. }) = (self.written_as?, self.storage());
        is_ours.then(|| Layout { chunks: self.chunks.clone(), shards, rectilinear, codec, is_big_endian })
    }
}
