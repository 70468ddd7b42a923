//! Keeps a stranger's file from publishing local ones through its links, external storage or virtual sources.

use std::path::{Path, PathBuf};

use super::privacy::file_name;
use crate::model::Finding;
use crate::source::Reach;

/// The folders that a source may read from, or none for all.
pub struct AllowedFolders(Option<Vec<PathBuf>>);

impl AllowedFolders {
    /// A source that is a symbolic link has two folders: its own and its target's.
    pub fn around(source: &Path, reach: Reach) -> Self {
        let paths = [std::path::absolute(source), source.canonicalize()].into_iter().flatten();
        let folders = paths.filter_map(|path| path.parent()?.canonicalize().ok());
        Self((reach != Reach::Anywhere).then(|| folders.collect()))
    }

    /// Fails, with the reason to give, unless `file` may be read.
    pub fn admit(&self, file: &Path) -> Result<(), String> {
        let Some(folders) = &self.0 else { return Ok(()) };
        match file.canonicalize() {
            Ok(real) if folders.iter().any(|folder| real.starts_with(folder)) => Ok(()),
            real => {
                let reason = format!(
                    "its data lies in {}, outside the source's folder; if you trust the file, convert a local copy with --allow-outside",
                    file_name(file)
                );
                Err(Finding::with_local_path(&reason, real.as_deref().unwrap_or(file)))
            }
        }
    }
}
