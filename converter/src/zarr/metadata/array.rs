//! One array's document, without its attributes: its type, grid and codecs.

use serde_json::{Value, json};

use super::fill;
use super::ledger::type_string;
use crate::layout::{Codec, Layout, Packer, Shuffle, ZarrFormat};
use crate::model::{Array, DataType};

pub(super) fn document(array: &Array, layout: &Layout, format: ZarrFormat) -> Value {
    let fill_value = fill::field(array, format);
    match format {
        ZarrFormat::V2 => json!({
            "zarr_format": 2,
            "shape": array.shape,
            "chunks": layout.chunks,
            "dtype": type_v2(&array.data_type),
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
                Some(grid) => grid.document(),
                None => named("regular", json!({"chunk_shape": layout.object_shape()})),
            },
            "chunk_key_encoding": named("default", json!({"separator": "/"})),
            "fill_value": fill_value,
            "codecs": codecs_v3(&array.data_type, layout),
            "dimension_names": array.dimension_names(),
        }),
    }
}

fn named(name: &str, configuration: Value) -> Value {
    json!({"name": name, "configuration": configuration})
}

fn type_v2(data_type: &DataType) -> Value {
    match data_type {
        DataType::Number(scalar) => type_string(*scalar).into(),
        DataType::Complex(_) => format!("<c{}", data_type.size()).into(),
        DataType::FixedBytes(length) => format!("|S{length}").into(),
        DataType::Text | DataType::Bytes => "|O".into(),
        DataType::Record(fields) => {
            fields.iter().map(|it| json!([it.name, type_v2(&it.data_type)])).collect()
        }
    }
}

fn type_v3(data_type: &DataType) -> Value {
    match data_type {
        DataType::FixedBytes(length) => named("null_terminated_bytes", json!({"length_bytes": length})),
        DataType::Record(fields) => {
            let fields =
                fields.iter().map(|it| json!({"name": it.name, "data_type": type_v3(&it.data_type)}));
            named("struct", json!({"fields": fields.collect::<Value>()}))
        }
        _ => data_type.to_string().into(),
    }
}

fn string_codec(data_type: &DataType) -> Option<&'static str> {
    match data_type {
        DataType::Text => Some("vlen-utf8"),
        DataType::Bytes => Some("vlen-bytes"),
        _ => None,
    }
}

fn filters_v2(data_type: &DataType, codec: Codec) -> Value {
    let strings = string_codec(data_type).map(|id| json!({"id": id}));
    let shuffle = match codec {
        Codec::Piped { shuffle: Some(size), .. } => Some(json!({"id": "shuffle", "elementsize": size})),
        _ => None,
    };
    Some(Vec::from_iter(strings.into_iter().chain(shuffle))).filter(|it| !it.is_empty()).into()
}

fn compressor_v2(codec: Codec) -> Value {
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

fn codecs_v3(data_type: &DataType, layout: &Layout) -> Value {
    let little_endian = || named("bytes", json!({"endian": "little"}));
    let mut codecs = vec![string_codec(data_type).map_or_else(little_endian, |name| named(name, json!({})))];
    if let Codec::Piped { shuffle: Some(size), .. } = layout.codec {
        codecs.push(named("numcodecs.shuffle", json!({"elementsize": size})));
    }
    codecs.extend(match layout.codec {
        Codec::None | Codec::Piped { packer: Packer::None, .. } => None,
        Codec::Piped { packer: Packer::Zlib(level), .. } => Some(named("numcodecs.zlib", json!({"level": level}))),
        Codec::Piped { packer: Packer::Bzip2(level), .. } => Some(named("numcodecs.bz2", json!({"level": level}))),
        Codec::Gzip { level } => Some(named("gzip", json!({"level": level}))),
        Codec::Zstd { level } | Codec::Piped { packer: Packer::Zstd(level), .. } => Some(named("zstd", json!({"level": level, "checksum": false}))),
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
            Some(named("blosc", configuration))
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
    json!([named("sharding_indexed", configuration)])
}
