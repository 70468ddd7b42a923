//! How files are joined, as the user asks for it and as a store records it.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use crate::{Error, Result};

/// How files are joined. The default refuses whatever would need a choice.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct JoinOptions {
    /// The dimension to join along, which may be new. Without one, the unlimited or time dimension.
    pub concat: Option<String>,
    pub overlap: Overlap,
    /// How far the values of a coordinate may lie from the first file's, in its own units.
    pub tolerance: f64,
    /// Whether a variable is missing at the steps of files that lack it, and not refused.
    pub fill_missing: bool,
}

/// The [`JoinOptions`] that the user gave.
#[derive(Clone, Debug, Default)]
pub struct JoinWishes {
    pub concat: Option<String>,
    pub overlap: Option<Overlap>,
    pub tolerance: Option<f64>,
    pub fill_missing: bool,
}

impl JoinWishes {
    /// With the options that a store has `recorded`, if any, in place of those that are not given.
    pub fn over(&self, recorded: Option<JoinOptions>) -> JoinOptions {
        let recorded = recorded.unwrap_or_default();
        JoinOptions {
            concat: self.concat.clone().or(recorded.concat),
            overlap: self.overlap.unwrap_or(recorded.overlap),
            tolerance: self.tolerance.unwrap_or(recorded.tolerance),
            fill_missing: self.fill_missing || recorded.fill_missing,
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
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Joining {
    pub files: usize,
    /// None if they were only merged.
    pub dimension: Option<String>,
    /// The variables whose packing differs between files.
    pub unpacked: Vec<String>,
    pub options: JoinOptions,
}

impl fmt::Display for Joining {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} file{}", self.files, if self.files == 1 { "" } else { "s" })?;
        match &self.dimension {
            Some(dimension) => write!(f, " joined along {dimension}"),
            None => f.write_str(" merged"),
        }
    }
}
