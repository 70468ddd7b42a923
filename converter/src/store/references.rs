//! References: objects whose bytes stay in another file, as kerchunk and Icechunk record them.

mod located;
mod prefix;
mod resolver;
mod table;

use std::ops::Range;
use std::sync::Arc;

pub use located::{ChunkForm, Located};
pub use prefix::PrefixChange;
pub(super) use prefix::{escaped, is_web, unescaped};
pub use resolver::{Allowed, Resolver};
use serde::{Deserialize, Serialize};
pub use table::{Entry, ReferenceTable};

use super::{RemoteOptions, redact};

/// The names in the query of a signed URL, in lower case, besides those that start with `x-amz-` or `x-goog-`.
const SIGNING_NAMES: &str = "awsaccesskeyid googleaccessid signature expires policy key-pair-id token access_token \
    sig sv ss srt sp se st spr sr si sip sdd ses skoid sktid skt ske sks skv x-id";

/// Bytes of another file that stand for one object.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Reference {
    pub file: Arc<ReferencedFile>,
    /// None for the whole file.
    pub range: Option<Range<u64>>,
}

/// A file that references point into, with what is known of it from when they were made.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ReferencedFile {
    /// An absolute path, or a URL as a user would type it.
    pub location: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub bytes: Option<u64>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub version: Option<FileVersion>,
}

/// What shows that a file has been written to.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum FileVersion {
    /// The modification time of a local file, in seconds and nanoseconds.
    Modified(i64, u32),
    /// A server's entity tag, without its quotes.
    Tag(String),
    /// What a server that has no such tag gives in its place, such as a date.
    Served(String),
    /// A time in seconds that the file's own must not pass, which is all that Icechunk keeps of one.
    NotAfter(u32),
}

impl ReferencedFile {
    /// A file of which nothing is known, so that no change to it shows.
    pub fn unchecked(location: String) -> Self {
        Self { location, bytes: None, version: None }
    }
}

impl Reference {
    /// The length of the object, unless only its file can tell.
    pub fn length(&self) -> Option<u64> {
        self.range.as_ref().map(|it| it.end - it.start).or(self.file.bytes)
    }
}

impl RemoteOptions {
    /// The endpoint, if any, and the region that other readers need to reach S3 as these options do.
    pub fn s3_server(&self) -> (Option<String>, String) {
        let first_set = |names: &[&str]| {
            let value = |name: &&str| self.variables.get(*name).cloned().or_else(|| std::env::var(name).ok());
            names.iter().filter_map(value).find(|it| !it.is_empty())
        };
        let endpoint = self
            .endpoint
            .clone()
            .or_else(|| first_set(&["AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL", "AWS_ENDPOINT"]));
        let region = first_set(&["AWS_REGION", "AWS_DEFAULT_REGION"]);
        (endpoint.map(|it| redact(it.trim())), region.unwrap_or_else(|| "us-east-1".into()))
    }
}

/// Whether `url` has a query that may say which file is meant, and is not only a signature.
pub fn is_named_by_query(url: &str) -> bool {
    let signs = |pair: &str| {
        let name = pair.split('=').next().unwrap_or_default().to_lowercase();
        name.starts_with("x-amz-")
            || name.starts_with("x-goog-")
            || SIGNING_NAMES.split(' ').any(|it| it == name)
    };
    // In a bucket, a question mark is a wildcard or starts a signature.
    is_web(&url.trim().to_lowercase())
        && url.split_once('?').is_some_and(|(_, query)| !query.split('&').all(signs))
}
