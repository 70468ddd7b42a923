//! What a key of a Zarr store stands for in a repository.

use std::collections::BTreeMap;

use icechunk::format::{CHUNKS_FILE_PATH, ChunkId, ChunkIndices, Path};

use crate::model::{join_path, split_path};
use crate::store::OWN_FOLDER;
use crate::{Error, Result};

/// The folder of the repository that holds the sidecars, and for each of our commits the list of them.
pub const SIDECAR_FOLDER: &str = ".zarrsmith-sidecars";
const DOCUMENT: &str = "zarr.json";

#[derive(Debug, PartialEq)]
pub enum Key<'a> {
    /// The lease, the record and the journal, which are no part of any snapshot.
    Work,
    /// A file of ours among the chunks, such as a page of the manifest. Icechunk has no place for those.
    Sidecar,
    Document,
    /// With the path of its array.
    Chunk(&'a str, ChunkIndices),
    Other,
}

impl<'a> Key<'a> {
    pub fn of(key: &'a str) -> Self {
        if key.split('/').next() == Some(OWN_FOLDER) {
            return Self::Work;
        }
        if split_path(key).1 == DOCUMENT {
            return Self::Document;
        }
        let (mut rest, mut index) = (key, Vec::new());
        while let (folder, name) = split_path(rest)
            && let Ok(number) = name.parse()
        {
            index.insert(0, number);
            rest = folder;
        }
        match split_path(rest) {
            (array, "c") => Self::Chunk(array, ChunkIndices(index)),
            _ if key.split('/').any(|name| name.starts_with(".zarrsmith-")) => Self::Sidecar,
            _ => Self::Other,
        }
    }
}

pub fn document_key(node: &Path) -> String {
    join_path(folder_of(node), DOCUMENT)
}

pub fn chunk_key(array: &str, index: &ChunkIndices) -> String {
    index.0.iter().fold(join_path(array, "c"), |key, number| format!("{key}/{number}"))
}

/// The key of the repository's file `id`, which holds the chunk or the sidecar `key`.
pub fn file_key(key: &str, id: &ChunkId) -> String {
    format!("{}/{id}", if Key::of(key) == Key::Sidecar { SIDECAR_FOLDER } else { CHUNKS_FILE_PATH })
}

pub fn folder_of(node: &Path) -> &str {
    node.buf().as_str().trim_start_matches('/')
}

pub fn node_path(folder: &str) -> Result<Path> {
    Path::new(&format!("/{folder}")).map_err(|_| {
        Error::Usage(format!("Icechunk cannot store the name {folder:?}. Change it with --rename."))
    })
}

/// The entries whose keys lie below `folder`.
pub fn below<'a, T>(map: &'a BTreeMap<String, T>, folder: &str) -> impl Iterator<Item = (&'a String, &'a T)> {
    let prefix = if folder.is_empty() { String::new() } else { format!("{folder}/") };
    map.range(prefix.clone()..).take_while(move |(key, _)| key.starts_with(&prefix))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_chunk_is_found_whatever_its_array_is_called() {
        for (array, index) in [("", vec![]), ("c", vec![]), ("c/0", vec![1]), ("0/sst", vec![3, 0, 12])] {
            let index = ChunkIndices(index);
            assert_eq!(Key::of(&chunk_key(array, &index)), Key::Chunk(array, index));
        }
        assert_eq!(Key::of("c/zarr.json"), Key::Document);
        assert_eq!(Key::of("c/.zarrsmith-pages/0-a.json"), Key::Sidecar);
        assert_eq!(Key::of(".zarrsmith/work/c/0"), Key::Work);
        for other in ["v/0.0", "v/c.0", "v/.zattrs", "v/c/4294967296", ""] {
            assert_eq!(Key::of(other), Key::Other, "{other}");
        }
    }
}
