//! Takes files out of the operating system's cache.

use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};

use zarrsmith_converter::{Error, Result};

use crate::hardware;
use crate::subject::Subject;

/// Whether [`evict`] has any effect on files at `path`.
pub fn can_evict(path: &Path) -> bool {
    cfg!(target_os = "linux") && !hardware::is_in_memory(path)
}

/// The files to evict for a cold read of the source. `None` for a store, a URL or a file in memory.
pub fn source_files(subject: &Subject) -> Option<Vec<PathBuf>> {
    let files = subject.source.files().into_iter().map(|stamp| PathBuf::from(stamp.location));
    files.map(|file| (file.is_file() && can_evict(&file)).then_some(file)).collect()
}

/// Drops the cached pages of a file that has been flushed, if it exists.
pub fn evict(path: &Path) -> Result<()> {
    match File::open(path).and_then(|file| forget(&file)) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
        other => other.map_err(Error::io("evict", path.display())),
    }
}

#[cfg(target_os = "linux")]
fn forget(file: &File) -> io::Result<()> {
    Ok(rustix::fs::fadvise(file, 0, None, rustix::fs::Advice::DontNeed)?)
}

#[cfg(not(target_os = "linux"))]
fn forget(_: &File) -> io::Result<()> {
    Err(io::ErrorKind::Unsupported.into())
}

/// Flushes a file, since pages that are yet to be written cannot be dropped.
pub fn flush(path: &Path) -> Result<()> {
    File::open(path).and_then(|file| file.sync_data()).map_err(Error::io("flush", path.display()))
}
