//! How both formats spell codecs.

use serde_json::{Value, json};

use super::element::parse_type_string;
use super::json::{self, extension};
use super::{fill, unreadable};
use crate::codec::checksum::Checksum;
use crate::codec::decode::BytesCodec;
use crate::codec::lzma::Container;
use crate::codec::numeric_filter::{NumericFilter, Operation};
use crate::codec::scale_offset::ScaleOffset;
use crate::layout::{Codec, Layout, Packer, Shuffle};
use crate::model::{DataType, Scalar};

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

/// A codec in either format's spelling.
pub fn parse(codec: &Value) -> Option<BytesCodec> {
    let (name, configuration) = json::named(codec);
    let checksum = |kind, usual: &str| BytesCodec::Checksum {
        kind,
        at_start: configuration["location"].as_str().unwrap_or(usual) == "start",
    };
    Some(match name.trim_start_matches("numcodecs.") {
        "blosc" => BytesCodec::Blosc,
        "zstd" => BytesCodec::Zstd,
        "gzip" => BytesCodec::Gzip,
        "zlib" => BytesCodec::Zlib,
        "bz2" => BytesCodec::Bzip2,
        "lz4" => BytesCodec::Lz4,
        "lzma" => BytesCodec::Lzma(lzma_container(configuration)?),
        "shuffle" => BytesCodec::Shuffle(configuration["elementsize"].as_u64()?.max(1) as usize),
        "crc32c" => checksum(Checksum::Crc32c, "end"),
        "crc32" => checksum(Checksum::Crc32, "start"),
        "adler32" => checksum(Checksum::Adler32, "start"),
        "fletcher32" => BytesCodec::Fletcher32,
        "bitround" => BytesCodec::BitRound,
        name => BytesCodec::Numeric(numeric_filter(name, configuration)?),
    })
}

/// The codecs of an array whose elements are `data_type`. The error is the reason why we cannot read it.
pub fn parse_all(
    codecs: &[Value],
    data_type: &DataType,
    big_endian: bool,
) -> Result<Vec<BytesCodec>, String> {
    let mut scalar = if let DataType::Number(scalar) = data_type { Some(*scalar) } else { None };
    let parse_next = |codec: &Value| {
        let step = match json::named(codec) {
            ("scale_offset", configuration) => {
                scalar.and_then(|it| scale_offset(configuration, it, big_endian))
            }
            _ => parse(codec),
        };
        scalar = match step {
            Some(BytesCodec::Numeric(filter)) => Some(filter.encoded),
            Some(BytesCodec::ScaleOffset(_) | BytesCodec::BitRound) => scalar,
            _ => None,
        };
        step.ok_or_else(|| unreadable("codec", codec))
    };
    codecs.iter().map(parse_next).collect()
}

fn scale_offset(configuration: &Value, scalar: Scalar, big_endian: bool) -> Option<BytesCodec> {
    let term = |name: &str, usual: u8| {
        fill::from_field(&DataType::Number(scalar), configuration.get(name).unwrap_or(&json!(usual)))
    };
    ScaleOffset::new(scalar, big_endian, &term("scale", 1)?, &term("offset", 0)?).map(BytesCodec::ScaleOffset)
}

/// The numbers are those of Python's `lzma` module.
fn lzma_container(configuration: &Value) -> Option<Container> {
    const RAW: u64 = 3;
    const DELTA: u64 = 3;
    const LZMA2: u64 = 0x21;
    if configuration["format"] != RAW {
        return Some(Container::Described);
    }
    let delta = match configuration["filters"].as_array()?.as_slice() {
        [only] if only["id"] == LZMA2 => None,
        [first, last] if first["id"] == DELTA && last["id"] == LZMA2 => {
            Some(first["dist"].as_u64().unwrap_or(1).clamp(1, 256) as usize)
        }
        _ => return None,
    };
    Some(Container::Raw { delta })
}

fn numeric_filter(name: &str, configuration: &Value) -> Option<NumericFilter> {
    let scalar = |dtype: &Value| {
        let text = dtype.as_str().filter(|text| !text.starts_with('>'))?;
        parse_type_string(text).or_else(|| Scalar::ALL.into_iter().find(|scalar| scalar.to_string() == text))
    };
    let operation = match name {
        "astype" | "quantize" => Operation::Cast,
        "delta" => Operation::Delta,
        "fixedscaleoffset" => Operation::Scale {
            scale: configuration["scale"].as_f64()?,
            offset: configuration["offset"].as_f64()?,
        },
        _ => return None,
    };
    let keys = if name == "astype" { ["decode_dtype", "encode_dtype"] } else { ["dtype", "astype"] };
    let (decoded, encoded) = (scalar(&configuration[keys[0]])?, &configuration[keys[1]]);
    NumericFilter::new(operation, decoded, if encoded.is_null() { decoded } else { scalar(encoded)? })
}

/// The type of the strings, if `codec` turns strings into bytes.
pub fn string_type(codec: &Value) -> Option<DataType> {
    match json::named(codec).0 {
        "vlen-utf8" => Some(DataType::Text),
        "vlen-bytes" => Some(DataType::Bytes),
        _ => None,
    }
}

/// The name that `inspect` shows.
pub fn label(codec: &Value) -> String {
    as_ours(codec).map_or_else(|| json::named(codec).0.into(), |it| it.to_string())
}

/// The codec under which we write chunks that `chain` reads.
pub fn as_written(chain: &[Value]) -> Option<Codec> {
    match chain {
        [] => Some(Codec::None),
        [only] => as_ours(only).or_else(|| as_piped(chain)),
        _ => as_piped(chain),
    }
}

/// The codec as `--codec` names it, if it is one that we write.
fn as_ours(codec: &Value) -> Option<Codec> {
    match json::named(codec) {
        (name @ ("zstd" | "gzip"), configuration) if configuration["checksum"] != true => {
            format!("{name}:{}", configuration["level"]).parse().ok()
        }
        ("blosc", configuration) => {
            let shuffle = match (configuration["shuffle"].as_str(), configuration["shuffle"].as_i64()) {
                (Some("noshuffle"), _) | (_, Some(0)) => Shuffle::None,
                (Some("shuffle"), _) | (_, Some(1)) => Shuffle::Byte,
                (Some("bitshuffle"), _) | (_, Some(2)) => Shuffle::Bit,
                _ => return None,
            };
            let text = format!("blosc-{}:{}", configuration["cname"].as_str()?, configuration["clevel"]);
            text.parse::<Codec>().and_then(|codec| codec.with_shuffle(shuffle)).ok()
        }
        _ => None,
    }
}

/// The same for a chain that HDF5 would have.
fn as_piped(mut chain: &[Value]) -> Option<Codec> {
    let mut shuffle = None;
    if let Some(BytesCodec::Shuffle(size)) = parse(chain.first()?) {
        (shuffle, chain) = (Some(size.try_into().ok()?), &chain[1..]);
    }
    let level = |codec, known: std::ops::RangeInclusive<i32>| {
        json::named(codec).1["level"].as_i64()?.try_into().ok().filter(|it| known.contains(it))
    };
    let packer = match chain {
        [] => Packer::None,
        [only] => match (parse(only)?, as_ours(only)) {
            (BytesCodec::Zlib, _) => Packer::Zlib(level(only, 0..=9)?),
            (BytesCodec::Bzip2, _) => Packer::Bzip2(level(only, 1..=9)?),
            (_, Some(Codec::Zstd { level })) => Packer::Zstd(level),
            _ => return None,
        },
        _ => return None,
    };
    Some(Codec::Piped { shuffle, packer })
}

fn string_codec(data_type: &DataType) -> Option<&'static str> {
    match data_type {
        DataType::Text => Some("vlen-utf8"),
        DataType::Bytes => Some("vlen-bytes"),
        _ => None,
    }
}

pub fn filters_v2(data_type: &DataType, codec: Codec) -> Value {
    let strings = string_codec(data_type).map(|id| json!({"id": id}));
    let shuffle = match codec {
        Codec::Piped { shuffle: Some(size), .. } => Some(json!({"id": "shuffle", "elementsize": size})),
        _ => None,
    };
    Some(Vec::from_iter(strings.into_iter().chain(shuffle))).filter(|it| !it.is_empty()).into()
}

pub fn compressor_v2(codec: Codec) -> Value {
    match codec {
        Codec::None | Codec::Piped { packer: Packer::None, .. } => Value::Null,
        Codec::Piped { packer: Packer::Zlib(level), .. } => json!({"id": "zlib", "level": level}),
        Codec::Piped { packer: Packer::Bzip2(level), .. } => json!({"id": "bz2", "level": level}),
        Codec::Gzip { level } => json!({"id": "gzip", "level": level}),
        Codec::Zstd { level } | Codec::Piped { packer: Packer::Zstd(level), .. } => {
            json!({"id": "zstd", "level": level})
        }
        Codec::Blosc { compressor, level, shuffle } => json!({
            "id": "blosc", "cname": compressor.name(), "clevel": level, "shuffle": shuffle as u8, "blocksize": 0,
        }),
    }
}

pub fn codecs_v3(data_type: &DataType, layout: &Layout) -> Value {
    let little_endian = || extension("bytes", json!({"endian": "little"}));
    let mut codecs =
        vec![string_codec(data_type).map_or_else(little_endian, |name| extension(name, json!({})))];
    if let Codec::Piped { shuffle: Some(size), .. } = layout.codec {
        codecs.push(extension("numcodecs.shuffle", json!({"elementsize": size})));
    }
    codecs.extend(match layout.codec {
        Codec::None | Codec::Piped { packer: Packer::None, .. } => None,
        Codec::Piped { packer: Packer::Zlib(level), .. } => Some(extension("numcodecs.zlib", json!({"level": level}))),
        Codec::Piped { packer: Packer::Bzip2(level), .. } => Some(extension("numcodecs.bz2", json!({"level": level}))),
        Codec::Gzip { level } => Some(extension("gzip", json!({"level": level}))),
        Codec::Zstd { level } | Codec::Piped { packer: Packer::Zstd(level), .. } => Some(extension("zstd", json!({"level": level, "checksum": false}))),
        Codec::Blosc { compressor, level, shuffle } => {
            let shuffle = match shuffle {
                Shuffle::None => "noshuffle",
                Shuffle::Byte => "shuffle",
                Shuffle::Bit => "bitshuffle",
            };
            // Blosc's header has one byte for the size of an element.
            let size = u8::try_from(data_type.size()).ok().filter(|_| !data_type.is_variable()).unwrap_or(1);
            let configuration = json!({
                "typesize": size, "cname": compressor.name(), "clevel": level, "shuffle": shuffle, "blocksize": 0,
            });
            Some(extension("blosc", configuration))
        }
    });
    if layout.shards.is_none() {
        return codecs.into();
    }
    let configuration = json!({
        "chunk_shape": layout.chunks,
        "codecs": codecs,
        "index_codecs": [little_endian(), {"name": "crc32c"}],
        "index_location": "end",
    });
    json!([extension("sharding_indexed", configuration)])
}
