//! What is said about a node, as a warning or as part of an error.

use std::fmt;

use serde::{Deserialize, Serialize};

/// Starts the end of a reason that a store must not publish.
const LOCAL_PATH: &str = " (on this machine: ";

/// Something that the user is told about one node.
#[derive(Clone, Debug, Eq, Serialize, Deserialize)]
pub struct Finding {
    pub path: String,
    pub reason: String,
    #[serde(skip)]
    is_remark: bool,
}

impl Finding {
    /// A finding about the node at `path`.
    pub fn new(path: &str, reason: impl Into<String>) -> Self {
        Self { path: path.to_owned(), reason: reason.into(), is_remark: false }
    }

    /// A finding by which nothing is lost, so that `--quiet` leaves it out.
    pub fn remark(path: &str, reason: impl Into<String>) -> Self {
        Self { is_remark: true, ..Self::new(path, reason) }
    }

    /// Whether it was made by [`Self::remark`]. One that was saved and read back counts as a loss.
    pub fn is_remark(&self) -> bool {
        self.is_remark
    }

    /// `reason`, followed by a path that only the user of this machine may see.
    pub(crate) fn with_local_path(reason: &str, file: &std::path::Path) -> String {
        format!("{reason}{LOCAL_PATH}{})", file.display())
    }

    /// The finding as a store records it, without such a path.
    pub(crate) fn published(&self) -> Self {
        Self::new(&self.path, self.reason.split(LOCAL_PATH).next().unwrap_or_default())
    }
}

impl PartialEq for Finding {
    fn eq(&self, other: &Self) -> bool {
        (&self.path, &self.reason) == (&other.path, &other.reason)
    }
}

impl fmt::Display for Finding {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.path.as_str() {
            "" if !is_predicate(&self.reason) => f.write_str(&self.reason),
            path => f.write_str(&sentence(shown(path), &self.reason)),
        }
    }
}

/// What is said about `subject`: "sst has no units", or "sst: its chunks are damaged".
pub(super) fn sentence(subject: &str, statement: &str) -> String {
    format!("{subject}{} {statement}", if is_predicate(statement) { "" } else { ":" })
}

fn is_predicate(statement: &str) -> bool {
    const VERBS: [&str; 13] = [
        "cannot", "counts", "differs", "does", "gains", "has", "holds", "is", "lacks", "overlaps", "refers",
        "repeats", "stays",
    ];
    // "cannot read ..." has the program as its subject.
    statement
        .split_once(' ')
        .is_some_and(|(first, rest)| VERBS.contains(&first) && !rest.starts_with("read "))
}

/// A path as messages show it.
pub fn shown(path: &str) -> &str {
    if path.is_empty() { "/" } else { path }
}
