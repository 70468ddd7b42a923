//! Virtual references to the source, as a contestant: what users get without converting.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use serde_json::Value;
use zarrsmith_converter::{Error, Result, local_path};

use crate::storage::{Server, StorageModel};

/// A file of kerchunk JSON whose sources are all on this machine.
pub struct References {
    file: PathBuf,
    document: Value,
    /// Each source, as the document spells it and as a path.
    sources: Vec<(String, PathBuf)>,
}

impl References {
    pub fn read(file: &Path) -> Result<Self> {
        let document: Value = std::fs::read(file)
            .and_then(|bytes| Ok(serde_json::from_slice(&bytes)?))
            .map_err(Error::io("read", file.display()))?;
        let entries = document["refs"].as_object().into_iter().flat_map(|refs| refs.values());
        let spelled: BTreeSet<_> = entries.filter_map(|entry| entry[0].as_str()).collect();
        let sources =
            spelled.into_iter().map(|it| Ok((it.to_owned(), local_path(it)?))).collect::<Result<_>>()?;
        Ok(Self { file: file.into(), document, sources })
    }

    /// The chunk shape of the array at `path`, unless none of its chunks is a reference.
    pub fn chunks(&self, path: &str) -> Option<Vec<u64>> {
        let (refs, prefix) = (self.document["refs"].as_object()?, format!("{path}/"));
        refs.iter().find(|(key, entry)| key.starts_with(&prefix) && entry.is_array())?;
        let metadata: Value = serde_json::from_str(refs.get(&format!("{path}/.zarray"))?.as_str()?).ok()?;
        metadata["chunks"].as_array()?.iter().map(Value::as_u64).collect()
    }

    /// The files that hold the chunks.
    pub fn sources(&self) -> impl Iterator<Item = &PathBuf> {
        self.sources.iter().map(|(_, path)| path)
    }

    /// The file for a client to open. Behind a `network` it is a copy, which points to the sources on its server.
    pub fn behind(&self, network: Option<&StorageModel>) -> Result<(PathBuf, Option<Server>)> {
        let Some(model) = network else { return Ok((self.file.clone(), None)) };
        let copy = self.file.with_extension("served.json");
        let server = Server::start(model, [&copy].into_iter().chain(self.sources()).cloned().collect())?;
        let mut document = self.document.clone();
        for entry in document["refs"].as_object_mut().into_iter().flat_map(|refs| refs.values_mut()) {
            let find = |url| self.sources.binary_search_by(|(spelled, _)| spelled.as_str().cmp(url)).ok();
            if let Some(source) = entry[0].as_str().and_then(find) {
                entry[0] = server.url(1 + source).into();
            }
        }
        std::fs::write(&copy, document.to_string()).map_err(Error::io("write", copy.display()))?;
        Ok((copy, Some(server)))
    }
}
