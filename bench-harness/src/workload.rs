//! The queries and edits that a layout is judged by: their names, and the boxes that they stand for. Pure.

mod place;

use std::str::FromStr;

pub use place::{Placed, with_guesses};
use serde::Serialize;
use zarrsmith_converter::internals::Region;
use zarrsmith_converter::{Error, IndexRange, Result};

/// A kind of query or edit, for any array: `timeseries`, `mean_map:24`, `lat=10:20,lon=5:9/mean=lat,lon`.
#[derive(Clone, Debug, PartialEq)]
pub struct Workload {
    /// What reports call it.
    pub name: String,
    pub kind: Kind,
    /// The number after the colon: steps, cells or the side of a square.
    pub size: Option<u64>,
}

/// What a workload does. `docs/bench.md` gives the boxes.
#[derive(Clone, Debug, PartialEq)]
pub enum Kind {
    Timeseries,
    Map,
    SpatialMean,
    Region,
    RegionSeries,
    MeanMap,
    Profile,
    Ensemble,
    Tile,
    Row,
    Column,
    Scan,
    /// The user's own box, averaged along the dimensions in `mean`.
    Select {
        ranges: Vec<IndexRange>,
        mean: Vec<String>,
    },
    EditCells,
    EditWindow,
    EditStep,
    Append,
}

/// Each name, and whether it takes a size.
const NAMES: [(&str, Kind, bool); 16] = [
    ("timeseries", Kind::Timeseries, false),
    ("map", Kind::Map, false),
    ("spatial_mean", Kind::SpatialMean, false),
    ("region", Kind::Region, true),
    ("region_series", Kind::RegionSeries, true),
    ("mean_map", Kind::MeanMap, true),
    ("profile", Kind::Profile, false),
    ("ensemble", Kind::Ensemble, false),
    ("tile", Kind::Tile, true),
    ("row", Kind::Row, false),
    ("column", Kind::Column, false),
    ("scan", Kind::Scan, false),
    ("edit_cells", Kind::EditCells, true),
    ("edit_window", Kind::EditWindow, true),
    ("edit_step", Kind::EditStep, false),
    ("append", Kind::Append, true),
];

const LARGEST_SIZE: u64 = 100_000;

/// One read: a box, and the axes along which it is averaged.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Query {
    pub region: Region,
    /// Empty if the elements themselves are wanted.
    pub mean: Vec<usize>,
    /// Whether the standard deviation is wanted too.
    pub spread: bool,
}

/// One write.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Edit {
    /// Disjoint boxes that get new values.
    pub regions: Vec<Region>,
    /// The array's shape afterwards, which an append makes longer.
    pub shape: Vec<u64>,
}

/// A workload at each of its positions.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub enum Operations {
    Reads(Vec<Query>),
    Writes(Vec<Edit>),
}

impl Workload {
    /// The user's own `ranges` (`time=0:24,lat=5`), averaged along the dimensions in `mean`.
    pub fn select(name: &str, ranges: &str, mean: Vec<String>) -> Result<Self> {
        let ranges =
            ranges.split(',').filter(|it| !it.trim().is_empty()).map(str::parse).collect::<Result<_>>()?;
        Ok(Self { name: name.to_owned(), kind: Kind::Select { ranges, mean }, size: None })
    }
}

impl FromStr for Workload {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let text = text.trim();
        if text.contains('=') {
            let mean = text.split_once("/mean=").or(text.strip_prefix("mean=").map(|mean| ("", mean)));
            let names = mean.iter().flat_map(|(_, names)| names.split(',')).map(|it| it.trim().to_owned());
            return Self::select(text, mean.map_or(text, |(ranges, _)| ranges), names.collect());
        }
        let spelled = text.to_lowercase().replace('-', "_");
        let word = spelled.trim_end_matches(|letter: char| letter.is_ascii_digit());
        let (digits, word) = (&spelled[word.len()..], word.trim_end_matches([':', ' ']));
        let Some((_, kind, sized)) = NAMES.into_iter().find(|(name, ..)| *name == word) else {
            return Err(Error::Usage(format!(
                "there is no workload {text:?}. Choose from {}, or write a selection such as time=0:24,lat=5",
                NAMES.map(|(name, ..)| name).join(", ")
            )));
        };
        let size = digits.parse().ok().filter(|size| sized && (1..=LARGEST_SIZE).contains(size));
        if size.is_none() && !digits.is_empty() {
            let allowed = if sized { format!("a size from 1 to {LARGEST_SIZE}") } else { "no size".into() };
            return Err(Error::Usage(format!("the workload {word} takes {allowed}")));
        }
        Ok(Self { name: text.to_owned(), kind, size })
    }
}
