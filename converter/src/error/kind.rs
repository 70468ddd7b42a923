//! What a script can branch on: an error's kind, file and variable.

use std::io;

use serde::Serialize;

use super::Error;

/// The kinds of [`Error`]. Their serialised names are part of the `--json` output.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum ErrorKind {
    /// The options are malformed, contradict each other, or do not suit the source.
    Usage,
    /// A source is damaged, or does not fit the others or the store.
    Source,
    /// Some variables have no Zarr form.
    Unsupported,
    /// There is too little memory or scratch space.
    Budget,
    /// The destination may not be written.
    Destination,
    /// A file or a bucket does not exist.
    NotFound,
    /// The operating system or the network refused.
    Storage,
    /// The store that was just written differs from its source.
    Verification,
    /// The caller asked the run to stop.
    Interrupted,
}

impl Error {
    /// What kind of error this is.
    pub fn kind(&self) -> ErrorKind {
        match self {
            Self::Usage(_) | Self::Inapplicable { .. } => ErrorKind::Usage,
            Self::Source { .. } => ErrorKind::Source,
            Self::Unsupported { .. } => ErrorKind::Unsupported,
            Self::Budget { .. } | Self::Scratch { .. } => ErrorKind::Budget,
            Self::Destination { .. } => ErrorKind::Destination,
            Self::Io { cause, .. } if cause.kind() == io::ErrorKind::NotFound => ErrorKind::NotFound,
            Self::Io { .. } => ErrorKind::Storage,
            Self::Differs { .. } => ErrorKind::Verification,
            Self::Cancelled => ErrorKind::Interrupted,
            Self::Unfinished { cause, .. } => cause.kind(),
        }
    }

    /// The file or store at fault.
    pub fn file(&self) -> Option<&str> {
        match self {
            Self::Usage(_) | Self::Cancelled => None,
            Self::Inapplicable { file, .. } => file.as_deref(),
            Self::Source { file, .. }
            | Self::Unsupported { file, .. }
            | Self::Budget { file, .. }
            | Self::Scratch { file, .. } => Some(file),
            Self::Destination { location, .. }
            | Self::Io { location, .. }
            | Self::Differs { location, .. } => Some(location),
            Self::Unfinished { cause, .. } => cause.file(),
        }
    }

    /// The path of the variable at fault; of several, the first.
    pub fn variable(&self) -> Option<&str> {
        match self {
            Self::Inapplicable { variable, .. }
            | Self::Source { variable, .. }
            | Self::Differs { variable, .. } => variable.as_deref(),
            Self::Unsupported { variables, .. } => variables.first().map(|it| &*it.path),
            Self::Budget { variable, .. } | Self::Scratch { variable, .. } => {
                Some(variable.as_str()).filter(|it| !it.is_empty())
            }
            Self::Unfinished { cause, .. } => cause.variable(),
            _ => None,
        }
    }
}
