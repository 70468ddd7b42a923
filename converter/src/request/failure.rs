//! An error as users and scripts get it.

use serde::Serialize;

use crate::Error;
use crate::error::ErrorKind;
use crate::store::redact;

/// An [`Error`] without the secrets that URLs may hold. Serialised, it is the `--json` document of a failure.
#[derive(Clone, Debug, Serialize)]
pub struct ErrorReport {
    #[serde(rename = "error")]
    pub message: String,
    pub kind: ErrorKind,
    pub file: Option<String>,
    pub variable: Option<String>,
}

impl From<&Error> for ErrorReport {
    fn from(error: &Error) -> Self {
        Self {
            message: redact(&error.to_string()),
            kind: error.kind(),
            file: error.file().map(redact),
            variable: error.variable().map(str::to_owned),
        }
    }
}
