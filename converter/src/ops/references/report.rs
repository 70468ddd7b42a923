//! What was pointed to, what was stored and why, and how Python opens the result.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use bytesize::ByteSize;
use serde::Serialize;

use super::Tally;
use crate::error::shown;
use crate::store::{RemoteOptions, anywhere, redact};

/// How many arrays the text names for one reason.
const MOST_NAMED: usize = 8;

/// Where references are kept.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum ReferenceForm {
    Json,
    Parquet,
}

/// What `--virtual` has made of the chunks, or would make.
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

/// `text` as Python spells it, which is as JSON does.
fn quoted(text: &str) -> String {
    serde_json::Value::from(text).to_string()
}

/// The keywords with which fsspec reaches a bucket as we did, if it needs any. Credentials come from the environment.
fn fsspec_options(scheme: &str, remote: &RemoteOptions) -> Option<String> {
    let anonymous = if scheme == "gs" { "\"token\": \"anon\"" } else { "\"anon\": True" };
    let endpoint = remote.endpoint.as_ref().map(|it| format!("\"endpoint_url\": {}", quoted(&redact(it))));
    let keywords: Vec<_> =
        remote.anonymous.then(|| anonymous.to_owned()).into_iter().chain(endpoint).collect();
    (!scheme.starts_with("http") && !keywords.is_empty()).then(|| format!("{{{}}}", keywords.join(", ")))
}

fn scheme(location: &str) -> Option<&str> {
    Some(location.split_once("://")?.0)
}

fn kerchunk_lines(
    files: &BTreeSet<String>,
    location: &str,
    own: &RemoteOptions,
    sources: &RemoteOptions,
) -> String {
    let mut options = Vec::new();
    if let Some(scheme) = files.iter().find_map(|it| scheme(it)) {
        options.push(format!("\"remote_protocol\": {}", quoted(scheme)));
        options.extend(fsspec_options(scheme, sources).map(|it| format!("\"remote_options\": {it}")));
    }
    let target = scheme(location).and_then(|it| fsspec_options(it, own));
    options.extend(target.map(|it| format!("\"target_options\": {it}")));
    let options = (!options.is_empty()).then(|| format!(", storage_options={{{}}}", options.join(", ")));
    format!("ds = xr.open_dataset({}, engine=\"kerchunk\"{})", quoted(location), options.unwrap_or_default())
}

impl Tally {
    /// The report on references at `location`, which we reach with the options `own`, and their files with `sources`.
    pub fn report(
        &self,
        form: ReferenceForm,
        location: &str,
        own: &RemoteOptions,
        sources: &RemoteOptions,
    ) -> ReferenceReport {
        let location = anywhere(location).unwrap_or_else(|_| location.into());
        let stored = self.stored.iter().map(|((path, reason), &bytes)| StoredValues {
            path: path.clone(),
            reason: reason.to_string(),
            bytes,
        });
        ReferenceReport {
            form,
            files: self.files.len(),
            referenced_chunks: self.referenced_chunks,
            referenced_bytes: self.referenced_bytes,
            stored: stored.collect(),
            python: format!("import xarray as xr\n{}", kerchunk_lines(&self.files, &location, own, sources)),
        }
    }
}

impl fmt::Display for ReferenceReport {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (chunks, files) = (counted(self.referenced_chunks, "chunk"), counted(self.files as u64, "file"));
        writeln!(f, "References point to {chunks} ({}) in {files}.", ByteSize(self.referenced_bytes))?;
        let mut by_reason = BTreeMap::<&str, Vec<&StoredValues>>::new();
        self.stored.iter().for_each(|it| by_reason.entry(&it.reason).or_default().push(it));
        if !by_reason.is_empty() {
            writeln!(f, "Stored as real chunks:")?;
        }
        for (reason, arrays) in by_reason {
            let mut names: Vec<_> =
                arrays.iter().take(MOST_NAMED).map(|it| shown(&it.path).to_string()).collect();
            names.extend((arrays.len() > MOST_NAMED).then(|| format!("{} more", arrays.len() - MOST_NAMED)));
            let bytes = ByteSize(arrays.iter().map(|it| it.bytes).sum());
            writeln!(f, "  {} ({bytes}): {reason}", names.join(", "))?;
        }
        writeln!(f, "To open it in Python:")?;
        self.python.lines().try_for_each(|line| writeln!(f, "  {line}"))
    }
}
