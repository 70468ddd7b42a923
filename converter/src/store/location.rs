//! Paths and URLs as users type them.

use std::io;
use std::path::{Component, Path, PathBuf};

use super::{is_url, redact};
use crate::{Error, Result};

/// The path on this machine that `text` names. Inside quotes and in Python, no shell has expanded `~`.
pub fn local_path(text: &str) -> Result<PathBuf> {
    let is_scheme = |it: &str| ["s3", "gs", "gcs", "az", "http", "https"].contains(&&*it.to_lowercase());
    let problem = match text.split_once(":/") {
        _ if is_url(text) => "this takes a path on this machine, not a URL",
        Some((scheme, _)) if is_scheme(scheme) => {
            "a URL has two slashes there, of which pathlib drops one. Pass it as text"
        }
        _ => {
            return Ok(text
                .strip_prefix("~/")
                .and_then(|rest| Some(std::env::home_dir()?.join(rest)))
                .unwrap_or(text.into()));
        }
    };
    Err(Error::Usage(format!("{}: {problem}.", redact(text))))
}

/// A path or URL that means the same in any working folder.
pub fn anywhere(location: &str) -> Result<String> {
    if is_url(location) {
        return Ok(location.into());
    }
    Ok(std::path::absolute(local_path(location)?).map_err(Error::io("find", location))?.display().to_string())
}

/// The URL of `name` inside the folder at `url`, with the same query.
pub fn below(url: &str, name: &str) -> String {
    let (folder, query) = url.split_at(url.find('?').unwrap_or(url.len()));
    format!("{}/{name}{query}", folder.trim_end_matches('/'))
}

/// The canonical form that `path` has, or will have once it exists.
pub fn resolved(path: &Path) -> io::Result<PathBuf> {
    let mut resolved = PathBuf::new();
    for part in std::path::absolute(path)?.components() {
        if part == Component::ParentDir {
            resolved.pop();
        } else {
            resolved.push(part);
            resolved = resolved.canonicalize().unwrap_or(resolved);
        }
    }
    Ok(resolved)
}
