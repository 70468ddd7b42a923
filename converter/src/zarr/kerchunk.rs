//! kerchunk's references, as one JSON file and as a folder of Parquet files.
//!
//! The format is at <https://fsspec.github.io/kerchunk/spec.html>. Both forms get a further top-level member,
//! `zarrsmith`, which lists each file's size and version, and which other readers pass over.

pub mod json;
pub mod parquet;
mod template;

use std::collections::{BTreeMap, HashMap};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use base64::prelude::{BASE64_STANDARD, Engine};
use bytes::Bytes;
use serde::{Deserialize, Serialize};

use super::metadata::Object;
use crate::error::Place;
use crate::store::{Entry, Reference, ReferencedFile, is_url};
use crate::{Error, Result};

/// The objects of a set of references, by key.
pub type Entries = BTreeMap<String, Entry>;

/// The name of our own member.
const EXTRAS: &str = "zarrsmith";
/// How bytes that are no text are marked.
const BASE64: &str = "base64:";

/// Our own member.
#[derive(Default, Serialize, Deserialize)]
struct Extras {
    files: Vec<ReferencedFile>,
}

impl Extras {
    fn of(entries: &Entries) -> Self {
        let files: BTreeMap<_, _> =
            entries.values().filter_map(Entry::file).map(|it| (&it.location, it)).collect();
        Self { files: files.into_values().map(|it| (**it).clone()).collect() }
    }
}

/// Gives all references into one file the same description of it.
struct Files {
    known: HashMap<String, Arc<ReferencedFile>>,
    /// The folder of the references, unless they are remote.
    folder: Option<PathBuf>,
}

impl Files {
    /// For the references at `location`, whose top-level members are `top`.
    fn new(top: &Object, location: &str) -> Result<Self> {
        let extras = top.get(EXTRAS).map(|it| serde_json::from_slice::<Extras>(&it.text())).transpose();
        let extras = extras.map_err(|it| malformed(location, format_args!("its member {EXTRAS}: {it}")))?;
        let known =
            extras.unwrap_or_default().files.into_iter().map(|it| (it.location.clone(), Arc::new(it)));
        let folder = Path::new(location).parent().filter(|_| !is_url(location)).map(Path::to_owned);
        Ok(Self { known: known.collect(), folder })
    }

    /// The reference to `span`, an offset and a length, or else to the whole file. None if the numbers overflow.
    fn reference(&mut self, written: &str, span: Option<(u64, u64)>) -> Option<Entry> {
        let range = match span {
            Some((offset, length)) => Some(offset..offset.checked_add(length)?),
            None => None,
        };
        if !self.known.contains_key(written) {
            self.known.insert(written.to_owned(), Arc::new(ReferencedFile::unchecked(self.locate(written))));
        }
        Some(Entry::Reference(Reference { file: self.known.get(written)?.clone(), range }))
    }

    /// Python takes a relative path from the working folder. Where nothing is there, the file that lies beside the
    /// references is the one that was meant.
    fn locate(&self, written: &str) -> String {
        let path = written.strip_prefix("file://").unwrap_or(written);
        if is_url(path) {
            return path.to_owned();
        }
        let beside = self.folder.as_ref().filter(|_| !Path::new(path).exists()).map(|it| it.join(path));
        let path = beside.unwrap_or_else(|| path.into());
        std::path::absolute(&path).unwrap_or(path).display().to_string()
    }
}

/// The bytes that an inline value stands for. None if its base64 is damaged.
fn inline(value: Bytes) -> Option<Entry> {
    match value.strip_prefix(BASE64.as_bytes()) {
        Some(text) => Some(Entry::Inline(BASE64_STANDARD.decode(text).ok()?.into())),
        None => Some(Entry::Inline(value)),
    }
}

fn malformed(location: &str, problem: impl std::fmt::Display) -> Error {
    Place::file(location).error(
        format_args!("cannot be read as kerchunk references: {problem}"),
        "Check that it is the right file, and complete.",
    )
}
