//! A store in a folder.

use std::fs::{self, File, Permissions};
use std::io::{self, ErrorKind, Write};
use std::os::fd::IntoRawFd;
use std::os::unix::fs::{FileExt, MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

use tempfile::{NamedTempFile, TempPath};

use super::{ByteRange, Fingerprint, ObjectWriter, Store};
use crate::{Error, Result};

/// A store in a folder. An object is written under a temporary name and then renamed.
#[derive(Clone, Debug)]
pub struct LocalStore {
    root: PathBuf,
    flushes_each: bool,
}

impl LocalStore {
    /// How the names of unfinished objects start.
    pub const TEMPORARY_PREFIX: &str = ".zarrsmith-tmp-";

    /// The store in `root`, which is created with its first object.
    pub fn new(root: impl Into<PathBuf>) -> Self {
        Self { root: root.into(), flushes_each: false }
    }

    /// The same store, with each object on the disk before it takes its name. Otherwise a power cut could leave
    /// neither the new object nor the one that it replaces.
    #[must_use]
    pub fn flushing_each(self) -> Self {
        Self { flushes_each: true, ..self }
    }

    fn walk(&self, folder: &str, visit: &mut dyn FnMut(&str, &fs::Metadata)) -> Result<()> {
        let top = self.root.join(folder);
        for entry in walkdir::WalkDir::new(&top).follow_links(true) {
            let found = entry.and_then(|entry| Ok((entry.metadata()?, entry))).map_err(io::Error::from);
            if let Some((metadata, entry)) = unless_absent(found, "list", &top)?
                && let (true, Ok(key)) = (metadata.is_file(), entry.path().strip_prefix(&self.root))
            {
                visit(&key.to_string_lossy(), &metadata);
            }
        }
        Ok(())
    }

    fn start(&self, key: &str) -> Result<LocalWriter> {
        let path = self.root.join(key);
        let folder = path.parent().unwrap_or(&self.root);
        let mut builder = tempfile::Builder::new();
        // Stores are shared, so the umask decides, as for any new file.
        builder.prefix(Self::TEMPORARY_PREFIX).permissions(Permissions::from_mode(0o666));
        let file = match builder.tempfile_in(folder) {
            Err(error) if error.kind() == ErrorKind::NotFound => {
                fs::create_dir_all(folder).and_then(|()| builder.tempfile_in(folder))
            }
            other => other,
        };
        Ok(LocalWriter {
            file: file.map_err(Error::io("write", path.display()))?,
            path,
            flushes: self.flushes_each,
        })
    }
}

fn unless_absent<T>(result: io::Result<T>, action: &'static str, path: &Path) -> Result<Option<T>> {
    match result {
        Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => Ok(None),
        other => other.map(Some).map_err(Error::io(action, path.display())),
    }
}

fn read_part(path: &Path, part: ByteRange) -> io::Result<Vec<u8>> {
    let file = File::open(path).map_err(|error| match error.kind() {
        // An absent chunk would read as fill.
        ErrorKind::NotFound if path.is_symlink() => {
            io::Error::other("it is a link to nothing, as in a dataset that git-annex has not fetched")
        }
        _ => error,
    })?;
    let range = part.within(file.metadata()?.len())?;
    let mut bytes = vec![0; (range.end - range.start) as usize];
    file.read_exact_at(&mut bytes, range.start)?;
    Ok(bytes)
}

impl Store for LocalStore {
    fn location(&self) -> String {
        self.root.display().to_string()
    }

    fn get(&self, key: &str, part: ByteRange) -> Result<Option<Vec<u8>>> {
        let path = self.root.join(key);
        unless_absent(read_part(&path, part), "read", &path)
    }

    fn size(&self, key: &str) -> Result<Option<u64>> {
        let path = self.root.join(key);
        Ok(unless_absent(fs::metadata(&path), "read", &path)?
            .filter(fs::Metadata::is_file)
            .map(|it| it.len()))
    }

    fn put(&self, key: &str, bytes: &[u8]) -> Result<()> {
        let mut writer = Box::new(self.start(key)?);
        writer.append(bytes)?;
        writer.finish()
    }

    fn put_new(&self, key: &str, bytes: &[u8]) -> Result<bool> {
        let mut writer = self.start(key)?;
        writer.append(bytes)?;
        let path = writer.path.clone();
        match writer.close()?.persist_noclobber(&path) {
            Err(failure) if failure.error.kind() == ErrorKind::AlreadyExists => Ok(false),
            other => other.map(|()| true).map_err(|it| Error::io("write", path.display())(it.error)),
        }
    }

    fn create(&self, key: &str) -> Result<Box<dyn ObjectWriter>> {
        Ok(Box::new(self.start(key)?))
    }

    fn delete(&self, key: &str) -> Result<()> {
        let path = self.root.join(key);
        unless_absent(fs::remove_file(&path), "remove", &path).map(drop)
    }

    fn list(&self, folder: &str, visit: &mut dyn FnMut(&str, u64)) -> Result<()> {
        self.walk(folder, &mut |key, file| visit(key, file.len()))
    }

    fn fingerprint(&self) -> Result<Fingerprint> {
        let mut fingerprint = Fingerprint::default();
        let version = |file: &fs::Metadata| format!("{}.{}", file.mtime(), file.mtime_nsec());
        self.walk("", &mut |key, file| fingerprint.add(key, file.len(), &version(file)))?;
        Ok(fingerprint)
    }

    fn folders(&self, folder: &str) -> Result<Vec<String>> {
        let path = self.root.join(folder);
        let entries = fs::read_dir(&path).and_then(Iterator::collect::<io::Result<Vec<_>>>);
        let entries = unless_absent(entries, "list", &path)?.unwrap_or_default();
        let folders = entries.iter().filter(|entry| entry.path().is_dir());
        let mut names: Vec<_> =
            folders.map(|entry| entry.file_name().to_string_lossy().into_owned()).collect();
        names.sort();
        Ok(names)
    }

    /// One call for the whole file system costs far less than one for each of many small files.
    #[cfg(target_os = "linux")]
    fn sync(&self) -> Result<()> {
        let flushed = File::open(&self.root).and_then(|root| Ok(rustix::fs::syncfs(root)?));
        flushed.map_err(Error::io("flush", self.root.display()))
    }

    #[cfg(not(target_os = "linux"))]
    fn sync(&self) -> Result<()> {
        let mut entries = walkdir::WalkDir::new(&self.root).into_iter();
        let flushed = entries.try_for_each(|entry| File::open(entry?.path())?.sync_all());
        flushed.map_err(Error::io("flush", self.root.display()))
    }
}

struct LocalWriter {
    file: NamedTempFile,
    path: PathBuf,
    flushes: bool,
}

impl ObjectWriter for LocalWriter {
    fn append(&mut self, bytes: &[u8]) -> Result<()> {
        self.file.as_file_mut().write_all(bytes).map_err(Error::io("write", self.path.display()))
    }

    fn finish(self: Box<Self>) -> Result<()> {
        let path = self.path.clone();
        self.close()?.persist(&path).map_err(|it| Error::io("write", path.display())(it.error))
    }
}

impl LocalWriter {
    /// NFS may report a full disk or quota only here, and dropping a file would hide that.
    #[allow(unsafe_code)]
    fn close(self) -> Result<TempPath> {
        let (file, temporary) = self.file.into_parts();
        if self.flushes {
            file.sync_data().map_err(Error::io("flush", self.path.display()))?;
        }
        // SAFETY: the file gives up its descriptor, so nothing else uses or closes it.
        match unsafe { libc::close(file.into_raw_fd()) } {
            0 => Ok(temporary),
            _ => Err(io::Error::last_os_error()).map_err(Error::io("write", self.path.display())),
        }
    }
}
