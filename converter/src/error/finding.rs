//! What is said about a node, as a warning or as part of an error.

use std::fmt;

use serde::{Deserialize, Serialize};

/// Something that the user is told about one node.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Finding {
    pub path: String,
    pub reason: String,
}

impl Finding {
    /// A finding about the node at `path`.
    pub fn new(path: &str, reason: impl Into<String>) -> Self {
        Self { path: path.to_owned(), reason: reason.into() }
    }
}

impl fmt::Display for Finding {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}", shown(&self.path), self.reason)
    }
}

/// A path as messages show it.
pub fn shown(path: &str) -> &str {
    if path.is_empty() { "/" } else { path }
}
