//! A file that appears whole, or not at all.

use std::io::{self, BufWriter, Write};
use std::path::Path;

use crate::{Error, Result};

/// It is created before the destination is marked as unfinished, so that a bad path costs nothing.
pub struct AtomicFile<'a> {
    path: &'a Path,
    file: tempfile::NamedTempFile,
}

impl<'a> AtomicFile<'a> {
    /// Only a file that `is_ours` will be replaced: a slip of the hand may have named a source.
    pub fn create(path: &'a Path, is_ours: fn(&Path) -> bool) -> Result<Self> {
        let refusal = |problem: &str| Err(Error::Usage(problem.into()).about(&path.to_string_lossy()));
        if path.as_os_str().as_encoded_bytes().ends_with(b"/") {
            return refusal("name a file, not a folder.");
        }
        if path.metadata().is_ok_and(|it| !it.is_file() || (it.len() > 0 && !is_ours(path))) {
            return refusal("exists, and `zarrsmith plan` did not write it. Choose another name.");
        }
        let file = tempfile::NamedTempFile::new_in(path.parent().unwrap_or(path));
        Ok(Self { path, file: file.map_err(Error::io("write", path.display()))? })
    }

    /// Has `write` fill the file, and gives the file its name.
    pub fn commit(self, write: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> Result<()> {
        let mut out = BufWriter::new(self.file.as_file());
        let written = write(&mut out).and_then(|()| out.flush());
        drop(out);
        written
            .and_then(|()| Ok(self.file.persist(self.path).map(drop)?))
            .map_err(Error::io("write", self.path.display()))
    }
}
