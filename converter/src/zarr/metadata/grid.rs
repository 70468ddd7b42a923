//! How a document spells the grid of an array's objects, their keys and their sharding.

use serde_json::{Value, json};

use super::codecs::{self, Chain};
use super::{json, unreadable};
use crate::codec::decode::BytesCodec;
use crate::layout::{Grid, Rectilinear};
use crate::model::volume;
use crate::zarr::keys::KeyStyle;
use crate::zarr::objects::ObjectGrid;
use crate::zarr::shard::Sharding;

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
        ("rectilinear", grid) => parse_rectilinear(grid, shape),
        _ => Err(unreadable("chunk grid", chunk_grid)),
    }
}

/// The grid may turn out to be a regular one.
fn parse_rectilinear(configuration: &Value, shape: &[u64]) -> Result<Grid, String> {
    if configuration["kind"] != "inline" || configuration.as_object().is_none_or(|it| it.len() != 2) {
        return Err("its rectilinear chunk grid is not one of inline lengths".into());
    }
    let grid = Rectilinear::try_from(configuration["chunk_shapes"].clone())?.grid().clone();
    let covers =
        grid.0.len() == shape.len() && grid.0.iter().zip(shape).all(|(cuts, &length)| cuts.end() >= length);
    if covers { Ok(grid) } else { Err(format!("its chunk lengths do not cover its shape {shape:?}")) }
}

/// The `chunk_grid` that we write for `grid`.
pub fn rectilinear(grid: &Rectilinear) -> Value {
    json::extension("rectilinear", json!({"kind": "inline", "chunk_shapes": grid}))
}

/// The `configuration` of a `sharding_indexed` codec.
pub fn sharding(configuration: &Value, shards: &Grid, chunks: &[u64]) -> Result<Sharding, String> {
    let slots = shards.in_units_of(chunks).filter(|it| volume(&it.largest_cell()) <= 1 << 32);
    let slots = slots.ok_or_else(|| {
        format!("its shards of {:?} do not suit its chunks of {chunks:?}", shards.largest_cell())
    })?;
    let unreadable = || "its shard index is not one that zarrsmith reads".to_owned();
    let chain = Chain::parse(&configuration["index_codecs"], chunks.len() + 1)?;
    let checksums = chain
        .codecs
        .iter()
        .map(|it| codecs::parse(it).filter(|it| matches!(it, BytesCodec::Checksum { .. })));
    let checksums: Option<_> = checksums.collect();
    Ok(Sharding {
        index_at_start: match configuration["index_location"].as_str() {
            Some("start") => true,
            Some("end") | None => false,
            Some(_) => return Err(unreadable()),
        },
        big_endian: json::named(chain.serializer).1["endian"] == "big",
        checksums: checksums.filter(|_| chain.order.is_sorted()).ok_or_else(unreadable)?,
        most_slots: volume(&slots.largest_cell()),
        slots,
    })
}

impl ObjectGrid {
    /// The grid in an array's document.
    pub fn parse(document: &Value) -> Result<Self, String> {
        let shape = json::lengths(&document["shape"]).ok_or("its shape is not a list of lengths")?;
        if document["zarr_format"] == 2 {
            let grid = Grid::regular(&tile(&document["chunks"], &shape)?);
            let keys =
                KeyStyle { prefixed: false, separator: separator(&document["dimension_separator"], ".")? };
            return Ok(Self { shape, objects: grid.clone(), chunks: grid, keys, sharding: None });
        }
        if document["storage_transformers"].get(0).is_some() {
            return Err("it has storage transformers, which may move its objects anywhere".into());
        }
        let objects = object_grid(&document["chunk_grid"], &shape)?;
        let sharded = match (json::named(&document["codecs"][0]), document["codecs"].get(1)) {
            (("sharding_indexed", it), None) => tile(&it["chunk_shape"], &shape)
                .and_then(|chunks| Ok((sharding(it, &objects, &chunks)?, chunks)))
                .ok(),
            _ => None,
        };
        let (sharding, chunks) = sharded.unzip();
        Ok(Self {
            chunks: chunks.as_deref().map_or_else(|| objects.clone(), Grid::regular),
            objects,
            keys: key_style(&document["chunk_key_encoding"])?,
            sharding,
            shape,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn listed_lengths_must_cover_the_array() {
        let document = rectilinear(&Rectilinear::try_from(json!([[4, 5]])).unwrap());
        assert_eq!(object_grid(&document, &[9]).unwrap().cell(&[1]).to_string(), "[4:9]");
        assert!(object_grid(&document, &[10]).is_err() && object_grid(&document, &[9, 1]).is_err());
    }
}
