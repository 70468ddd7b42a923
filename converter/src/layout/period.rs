//! Spans of time, or of a series, that set the lengths of objects.

use std::fmt;

use serde::{Deserialize, Serialize};

/// What one chunk or shard holds along an axis.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Period {
    Day,
    Month,
    Year,
    /// The steps of one source file.
    File,
}

impl Period {
    /// The period that a word stands for.
    pub(super) fn named(word: &str) -> Option<Self> {
        let word = word.trim().to_lowercase();
        let periods = [Self::Day, Self::Month, Self::Year, Self::File];
        periods.into_iter().find(|it| it.to_string() == word.strip_suffix('s').unwrap_or(&word))
    }
}

impl fmt::Display for Period {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&format!("{self:?}").to_lowercase())
    }
}
