//! The flags that several subcommands share, and the way from flags to a request.
//!
//! A flag keeps the text that was typed, under the name of the request's field. The library parses it, as it does
//! Python's keywords. `-h` shows only the first sentence of a flag's help, which must therefore stand alone.

pub mod commit;
pub mod conversion;
pub mod input;
pub mod options;
pub mod references;
pub mod remote;
pub mod route;

use serde::Serialize;
use serde_json::{Map, Value};
use zarrsmith_converter::{Error, Request, Result};

/// The request that has the `flags` that were given, and defaults for the rest.
pub fn request<R: Request>(flags: &impl Serialize) -> Result<R> {
    let mut keywords: Map<String, Value> = serde_json::to_value(flags)
        .and_then(serde_json::from_value)
        .map_err(|it| Error::Usage(it.to_string()))?;
    keywords.retain(|_, it| !(it.is_null() || *it == false || it.as_array().is_some_and(Vec::is_empty)));
    R::from_keywords(keywords)
}
