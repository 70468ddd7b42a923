//! How files are joined, as the user asks for it and as a store records it.

mod every;
mod label;

use std::collections::BTreeMap;
use std::fmt;
use std::path::Path;
use std::str::FromStr;

pub use every::Every;
pub use label::{Label, LabelOrigin};
use serde::{Deserialize, Deserializer, Serialize};

use super::Reshaping;
use crate::{Error, Result, text};

/// Each variable is tested against every subset of the joined dimensions.
const MOST_DIMENSIONS: usize = 8;

/// How files are prepared and joined. The default refuses whatever would need a choice.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct JoinOptions {
    /// The dimensions to join along, with commas between them. See [`Self::dimensions`].
    pub concat: Option<String>,
    pub overlap: Overlap,
    /// How far the values of a coordinate may lie from the first file's, in its own units.
    pub tolerance: f64,
    /// Whether a variable is missing at the steps of files that lack it, and not refused.
    pub fill_missing: bool,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub label: Vec<Label>,
    /// The dimensions in whose length files may differ.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub pad: Vec<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub every: Option<Every>,
    #[serde(flatten)]
    pub reshape: Reshaping,
    /// Whether joined data gets a fill value even if nothing is missing yet, so that an append can leave it blank.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub reserves_fill: bool,
    /// Variables that were given these joined dimensions although the files did not show them to vary, by path.
    /// The join fills it in, and a later join of more files gives them the same.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub varying: BTreeMap<String, Vec<String>>,
    /// Whether a global attribute labels a file that lacks a dimension of `concat`. A store records it only if one
    /// did, so that a store without labels is not held against labels later.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub infers_labels: bool,
    /// By path, the names for axes that the files leave unnamed, and each number in their own way. The join fills it in.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub axes: BTreeMap<String, Vec<String>>,
    /// The files in the order of their steps, if no coordinate tells them apart. The join fills it in.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub stacked: Vec<StackedFile>,
}

impl JoinOptions {
    /// The dimensions to join along, which may be new. With none, it is the unlimited or time dimension.
    pub fn dimensions(&self) -> Vec<&str> {
        self.concat.iter().flat_map(|names| names.split(',')).map(str::trim).collect()
    }

    /// Whether the steps are put in order even if there is only one file.
    pub(crate) fn orders_steps(&self) -> bool {
        self.concat.is_some() || self.overlap != Overlap::Refuse || self.every.is_some()
    }
}

/// A file that has its place in a series only from the order of the files.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct StackedFile {
    /// Its name, after as many of its folders as tell it from the other files.
    pub name: String,
    pub steps: u64,
}

impl StackedFile {
    /// Whether a path or URL ends in this name.
    pub fn is(&self, location: &str) -> bool {
        Path::new(without_query(location)).ends_with(&self.name)
    }
}

/// A path as it is, or a URL without its query, which may hold a signature.
pub(crate) fn without_query(location: &str) -> &str {
    location.split_once('?').filter(|(address, _)| address.contains("://")).map_or(location, |it| it.0)
}

fn is_dimension_name(name: &str) -> bool {
    !name.is_empty() && !name.contains(['/', ',', '='])
}

/// The [`JoinOptions`] that the user gave.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct JoinWishes {
    #[serde(deserialize_with = "with_commas")]
    pub concat: Option<String>,
    #[serde(deserialize_with = "text::one")]
    pub overlap: Option<Overlap>,
    #[serde(deserialize_with = "text::one")]
    pub tolerance: Option<f64>,
    pub fill_missing: bool,
    #[serde(deserialize_with = "text::many")]
    pub label: Vec<Label>,
    #[serde(deserialize_with = "text::list")]
    pub pad: Vec<String>,
    #[serde(deserialize_with = "text::one")]
    pub every: Option<Every>,
    #[serde(flatten)]
    pub reshape: Reshaping,
}

fn with_commas<'de, D: Deserializer<'de>>(from: D) -> Result<Option<String>, D::Error> {
    let names: Vec<String> = text::many(from)?;
    Ok((!names.is_empty()).then(|| names.join(",")))
}

impl JoinWishes {
    /// Refuses options that are malformed or contradict each other.
    pub fn check(&self) -> Result<()> {
        if self.tolerance.is_some_and(|it| !it.is_finite() || it < 0.0) {
            return Err(Error::Usage("--tolerance: write a distance of 0 or more, such as 1e-5".into()));
        }
        let options = self.over(None);
        let (joined, padded): (_, Vec<_>) =
            (options.dimensions(), options.pad.iter().map(String::as_str).collect());
        let labelled = options.label.iter().map(|it| it.dimension.as_str()).collect();
        for (flag, names) in [("--label", &labelled), ("--concat", &joined), ("--pad", &padded)] {
            for (position, name) in names.iter().enumerate() {
                if !is_dimension_name(name) {
                    return Err(Error::Usage(format!("{flag}: {name:?} is not the name of a dimension")));
                }
                if names[..position].contains(name) {
                    return Err(Error::Usage(format!("{flag} names {name} twice. Give it once.")));
                }
            }
        }
        if joined.len() > MOST_DIMENSIONS {
            return Err(Error::Usage(format!("--concat takes at most {MOST_DIMENSIONS} dimensions")));
        }
        match padded.iter().find(|it| joined.contains(it)) {
            Some(name) => Err(Error::Usage(format!(
                "--pad names {name}, along which the files are joined. Pad a dimension that they share."
            ))),
            None => Ok(()),
        }
    }

    /// With the options that a store has `recorded`, if any, in place of those that are not given.
    pub fn over(&self, recorded: Option<JoinOptions>) -> JoinOptions {
        let allows_blanks = self.fill_missing || self.every.is_some() || !self.pad.is_empty();
        let reserves_fill = recorded.as_ref().map_or(allows_blanks, |it| it.reserves_fill);
        let recorded = recorded.unwrap_or_default();
        let (mut label, mut pad) = (recorded.label, recorded.pad);
        label.retain(|old| self.label.iter().all(|new| new.dimension != old.dimension));
        label.extend(self.label.iter().cloned());
        pad.retain(|old| self.pad.iter().all(|new| new.trim() != old));
        pad.extend(self.pad.iter().map(|it| it.trim().to_owned()));
        let labelled = label.iter().map(|it| it.dimension.as_str()).collect::<Vec<_>>().join(",");
        let concat =
            self.concat.as_ref().map(|it| it.split(',').map(str::trim).collect::<Vec<_>>().join(","));
        JoinOptions {
            infers_labels: recorded.infers_labels || recorded.concat.is_none(),
            concat: concat.or(recorded.concat).or((!label.is_empty()).then_some(labelled)),
            overlap: self.overlap.unwrap_or(recorded.overlap),
            tolerance: self.tolerance.unwrap_or(recorded.tolerance),
            fill_missing: self.fill_missing || recorded.fill_missing,
            label,
            pad,
            every: self.every.or(recorded.every),
            reshape: self.reshape.over(&recorded.reshape),
            reserves_fill,
            varying: recorded.varying,
            axes: recorded.axes,
            stacked: recorded.stacked,
        }
    }
}

/// What happens to a step that a variable has more than once.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Overlap {
    #[default]
    Refuse,
    /// The file that starts first gives it.
    First,
    /// The file that starts last gives it.
    Last,
}

impl FromStr for Overlap {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        match text.trim().to_lowercase().as_str() {
            "refuse" => Ok(Self::Refuse),
            "first" => Ok(Self::First),
            "last" => Ok(Self::Last),
            _ => Err(Error::Usage("choose refuse, first or last".into())),
        }
    }
}

/// How files were made one.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Joining {
    pub files: usize,
    /// With commas between several. None if the files were only merged.
    pub dimension: Option<String>,
    /// The variables whose packing differs between files.
    pub unpacked: Vec<String>,
    /// How many repeats of steps `--overlap` left out.
    #[serde(default)]
    pub left_out_steps: u64,
    /// By the path of a group or variable: the attributes in which files differ, which are left out or merged.
    #[serde(default)]
    pub differing_attributes: BTreeMap<String, Vec<String>>,
    pub options: JoinOptions,
}

impl fmt::Display for Joining {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} file{}", self.files, if self.files == 1 { "" } else { "s" })?;
        match &self.dimension {
            Some(dimension) => write!(f, " joined along {dimension}"),
            None if self.files == 1 => Ok(()),
            None => f.write_str(" merged"),
        }
    }
}
