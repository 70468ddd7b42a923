//! What was pointed to, what was stored and why, and how Python opens the result.

use std::collections::BTreeMap;
use std::fmt;

use serde::Serialize;

use super::{Opening, Tally};
use crate::error::shown;

/// How many arrays the text names for one reason.
const MOST_NAMED: usize = 8;

/// Where references are kept.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum ReferenceForm {
    Json,
    Parquet,
    Icechunk,
}

/// What `--virtual` has made of the chunks, or would make. For an append, of those that it has added.
#[derive(Clone, Debug, Serialize)]
pub struct ReferenceReport {
    pub form: ReferenceForm,
    /// The files that are pointed into.
    pub files: usize,
    pub referenced_chunks: u64,
    /// The size of those chunks in the files.
    pub referenced_bytes: u64,
    pub stored: Vec<StoredValues>,
    /// The lines that open the result with xarray.
    pub python: String,
}

/// Values of one array that are stored as real chunks.
#[derive(Clone, Debug, Serialize)]
pub struct StoredValues {
    pub path: String,
    /// Why they cannot be pointed to.
    pub reason: String,
    /// Without compression.
    pub bytes: u64,
}

pub(super) fn counted(count: u64, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

pub(super) fn size(bytes: u64) -> String {
    bytesize::ByteSize(bytes).display().si().to_string()
}

impl Tally {
    /// The report on references that open as `opening` says.
    pub fn report(&self, opening: &Opening<'_>) -> ReferenceReport {
        let stored = self.stored.iter().map(|((path, reason), &bytes)| StoredValues {
            path: path.clone(),
            reason: reason.to_string(),
            bytes,
        });
        ReferenceReport {
            form: opening.form,
            files: self.files.len(),
            referenced_chunks: self.referenced_chunks,
            referenced_bytes: self.referenced_bytes,
            stored: stored.collect(),
            python: opening.lines(self.files.iter().chain(opening.earlier).map(String::as_str)),
        }
    }
}

impl fmt::Display for ReferenceReport {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (chunks, files) = (counted(self.referenced_chunks, "chunk"), counted(self.files as u64, "file"));
        writeln!(f, "New references point to {chunks} ({}) in {files}.", size(self.referenced_bytes))?;
        let mut by_reason = BTreeMap::<&str, Vec<&StoredValues>>::new();
        self.stored.iter().for_each(|it| by_reason.entry(&it.reason).or_default().push(it));
        if !by_reason.is_empty() {
            writeln!(f, "Stored as real chunks:")?;
        }
        for (reason, arrays) in by_reason {
            let mut names: Vec<_> =
                arrays.iter().take(MOST_NAMED).map(|it| shown(&it.path).to_string()).collect();
            names.extend((arrays.len() > MOST_NAMED).then(|| format!("{} more", arrays.len() - MOST_NAMED)));
            let bytes = size(arrays.iter().map(|it| it.bytes).sum());
            writeln!(f, "  {} ({bytes}): {reason}", names.join(", "))?;
        }
        writeln!(f, "To open it in Python:")?;
        self.python.lines().try_for_each(|line| writeln!(f, "  {line}"))
    }
}
