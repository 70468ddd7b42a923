//! Coarser copies of a dataset for maps: groups `0`, `1`, ..., each with half the rows and columns of the one before.

mod choose;
mod conventions;
mod crs;
mod kernels;
mod levels;
mod reduction;
mod tiles;

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::str::FromStr;

pub(crate) use levels::LevelArray;
pub(crate) use reduction::Reduction;
use serde::{Deserialize, Serialize};
pub(crate) use tiles::layouts;

use crate::model::PerVariable;
use crate::{Error, Result};

/// What the user can ask of a pyramid.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct PyramidOptions {
    pub levels: LevelCount,
    pub tile: Tile,
    pub resampling: Vec<PerVariable<Method>>,
}

/// How many levels there are, counting the full resolution.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum LevelCount {
    /// Until the map fits one tile.
    #[default]
    Auto,
    Exactly(u8),
}

/// The side of a square chunk of the map.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Tile {
    #[serde(rename = "256")]
    Small = 256,
    #[default]
    #[serde(rename = "512")]
    Large = 512,
}

/// How up to four cells become one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Method {
    /// Of the values that are not missing, as are the next two.
    Mean,
    /// The most frequent; of several, the first.
    Mode,
    Sum,
    /// The first cell, missing or not.
    Nearest,
    /// For a coordinate along one axis: the middle of two cells.
    Centres,
    /// For its bounds: the outer edges of two cells.
    Edges,
}

/// How a store's levels follow from its first. The store records this.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Pyramid {
    pub levels: u8,
    /// The dimensions of the map that the multiscales convention describes.
    pub y: String,
    pub x: String,
    /// Those two, and the dimensions of any other map.
    pub halved: BTreeSet<String>,
    /// By path within a level. An array with a halved dimension and no method is only in level 0.
    pub methods: BTreeMap<String, Method>,
    /// The arrays of longitudes that jump by a full turn somewhere, or may.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub circular: BTreeSet<String>,
    /// The arrays that lie on no map, though a dimension of theirs has the name of a halved one.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub apart: BTreeSet<String>,
    /// The packed arrays whose coarser levels mask the fill of their storage, which would unpack to a plausible value.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub masked: BTreeSet<String>,
}

impl FromStr for LevelCount {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        match text.trim().parse() {
            Ok(count @ 1..) => Ok(Self::Exactly(count)),
            _ if text.trim().eq_ignore_ascii_case("auto") => Ok(Self::Auto),
            _ => Err(Error::Usage(
                "write auto, or the number of levels with the full resolution, as in 4".into(),
            )),
        }
    }
}

impl FromStr for Tile {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        match text.trim() {
            "256" => Ok(Self::Small),
            "512" => Ok(Self::Large),
            _ => Err(Error::Usage("choose 256 or 512; --chunks sets any other shape".into())),
        }
    }
}

impl FromStr for Method {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        match text.trim().to_lowercase().as_str() {
            "mean" | "average" => Ok(Self::Mean),
            "mode" => Ok(Self::Mode),
            "sum" => Ok(Self::Sum),
            "nearest" => Ok(Self::Nearest),
            _ => Err(Error::Usage(
                "choose mean, mode, nearest or sum; for one variable, landcover:mode".into(),
            )),
        }
    }
}

impl fmt::Display for Method {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&format!("{self:?}").to_lowercase())
    }
}
