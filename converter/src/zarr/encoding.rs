//! How one array is stored, from its document. A failure is the reason why we cannot read the array.

use serde_json::Value;

use super::codecs::{self, BytesCodec};
use super::element::{Element, Form};
use super::json;
use super::shard::Sharding;
use crate::layout::{Codec, Grid, Layout, Rectilinear, ZarrFormat};
use crate::model::{DataType, Storage, volume};
use crate::zarr::metadata::{KeyStyle, fill};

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
pub struct Encoding {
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
    /// The documents of the steps.
    codecs: Vec<Value>,
    pub fill: Option<Vec<u8>>,
}

fn unreadable(what: &str, value: &Value) -> String {
    format!("its {what} {value} is not one that zarrsmith reads")
}

fn parse_steps(codecs: &[Value]) -> Result<Vec<BytesCodec>, String> {
    codecs.iter().map(|codec| BytesCodec::parse(codec).ok_or_else(|| unreadable("codec", codec))).collect()
}

pub fn separator(value: &Value, usual: &'static str) -> Result<&'static str, String> {
    let found = [".", "/"].into_iter().find(|it| value == it).or(value.is_null().then_some(usual));
    found.ok_or_else(|| unreadable("key separator", value))
}

pub fn key_style(encoding: &Value) -> Result<KeyStyle, String> {
    match json::named(encoding) {
        ("default", it) => Ok(KeyStyle { prefixed: true, separator: separator(&it["separator"], "/")? }),
        ("v2", it) => Ok(KeyStyle { prefixed: false, separator: separator(&it["separator"], ".")? }),
        _ => Err(unreadable("chunk key encoding", encoding)),
    }
}

/// A chunk or shard shape for an array of `shape`.
pub fn tile(value: &Value, shape: &[u64]) -> Result<Vec<u64>, String> {
    let tile =
        json::lengths(value).filter(|it| it.len() == shape.len() && (!it.contains(&0) || shape.contains(&0)));
    let tile = tile.ok_or_else(|| format!("its chunk shape {value} does not suit its shape {shape:?}"))?;
    Ok(tile.into_iter().map(|length| length.max(1)).collect())
}

/// The objects of a v3 array of `shape`.
pub fn object_grid(chunk_grid: &Value, shape: &[u64]) -> Result<Grid, String> {
    match json::named(chunk_grid) {
        ("regular", grid) => Ok(Grid::regular(&tile(&grid["chunk_shape"], shape)?)),
        ("rectilinear", grid) => Rectilinear::parse(grid, shape),
        _ => Err(unreadable("chunk grid", chunk_grid)),
    }
}

fn string_type(codec: &Value) -> Option<DataType> {
    match json::named(codec).0 {
        "vlen-utf8" => Some(DataType::Text),
        "vlen-bytes" => Some(DataType::Bytes),
        _ => None,
    }
}

impl Encoding {
    pub fn parse(document: &Value, format: ZarrFormat) -> Result<Self, String> {
        let shape =
            json::lengths(&document["shape"]).ok_or_else(|| unreadable("shape", &document["shape"]))?;
        let mut encoding = match format {
            ZarrFormat::V2 => Self::parse_v2(document, shape)?,
            ZarrFormat::V3 => Self::parse_v3(document, shape)?,
        };
        let bytes = |shape| volume(shape).saturating_mul(encoding.element.size() as u64);
        if bytes(&encoding.chunks) > LARGEST_CHUNK_BYTES || bytes(&encoding.shape) > i64::MAX as u64 {
            return Err(format!(
                "its shape {:?} in chunks of {:?} is too large",
                encoding.shape, encoding.chunks
            ));
        }
        encoding.fill = encoding.parse_fill(&json::unmark(&document["fill_value"]), format)?;
        Ok(encoding)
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
        let (steps, chunks) = (parse_steps(&codecs)?, tile(&document["chunks"], &shape)?);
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
            codecs,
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
            sharding = Some(Sharding::parse(configuration, &objects, &chunks)?);
            chain = &configuration["codecs"];
        }
        let Chain { order, serializer, codecs } = Chain::parse(chain, shape.len())?;
        let big_endian = json::named(serializer).1["endian"] == "big";
        let element = Element::parse_v3(&document["data_type"], big_endian);
        let element = element.ok_or_else(|| unreadable("data type", &document["data_type"]))?;
        let steps = parse_steps(&codecs)?;
        // zarr-python hands these filters an array, not bytes, so what they see of another order is not defined.
        let is_rearranged = big_endian || !order.is_sorted();
        let is_ambiguous = is_rearranged && steps.iter().any(|step| matches!(step, BytesCodec::Numeric(_)));
        if is_ambiguous || element.is_variable() != string_type(serializer).is_some() {
            return Err(unreadable("list of codecs", chain));
        }
        Ok(Self { shape, chunks, objects, sharding, keys, element, order, steps, codecs, fill: None })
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
        let name =
            |codec| codecs::as_ours(codec).map_or_else(|| json::named(codec).0.into(), |it| it.to_string());
        let transpose = (!self.order.is_sorted()).then(|| "transpose".to_owned());
        Storage {
            kind: if self.sharding.is_some() { "sharded" } else { "chunked" },
            chunks: Some(self.chunks.clone()),
            shards: self.sharding.as_ref().map(|_| self.objects.largest_cell()),
            rectilinear: Rectilinear::of(self.objects.clone()),
            filters: transpose.into_iter().chain(self.codecs.iter().map(name)).collect(),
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
        match &self.codecs[..] {
            _ if !is_plain => None,
            [] => Some(Codec::None),
            [only] => codecs::as_ours(only).or_else(|| codecs::as_piped(&self.codecs)),
            chain => codecs::as_piped(chain),
        }
    }

    /// The layout under which we would write objects that this array can read.
    pub fn layout(&self) -> Option<Layout> {
        let (codec, is_ours) = (self.codec()?, self.sharding.as_ref().is_none_or(Sharding::is_ours));
        let Storage { shards, rectilinear, .. } = self.storage();
        is_ours.then(|| Layout { chunks: self.chunks.clone(), shards, rectilinear, codec })
    }
}

/// A v3 list of codecs, taken apart.
pub struct Chain<'a> {
    pub order: Vec<usize>,
    /// The codec that turns elements into bytes.
    pub serializer: &'a Value,
    pub codecs: Vec<Value>,
}

impl<'a> Chain<'a> {
    pub fn parse(list: &'a Value, rank: usize) -> Result<Self, String> {
        let (mut order, mut serializer, mut codecs) = ((0..rank).collect::<Vec<_>>(), None, Vec::new());
        for codec in list.as_array().into_iter().flatten() {
            match json::named(codec) {
                ("transpose", configuration) if serializer.is_none() => {
                    let axes = json::lengths(&configuration["order"]).filter(|axes| {
                        axes.len() == rank && (0..rank as u64).all(|axis| axes.contains(&axis))
                    });
                    let axes = axes.ok_or_else(|| unreadable("codec", codec))?;
                    order = axes.iter().map(|&axis| order[axis as usize]).collect();
                }
                ("bytes" | "vlen-utf8" | "vlen-bytes", _) if serializer.is_none() => serializer = Some(codec),
                _ => codecs.push(codec.clone()),
            }
        }
        Ok(Self { order, serializer: serializer.ok_or_else(|| unreadable("list of codecs", list))?, codecs })
    }
}
