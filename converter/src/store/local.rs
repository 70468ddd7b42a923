//! A store in a folder.

use std::fs::{self, File, Permissions};
use std::io::{self, ErrorKind, Write};
use std::os::fd::IntoRawFd;
use std::os::unix::fs::{FileExt, MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use tempfile::{NamedTempFile, TempPath};

use super::permissions::Template;
use super::{ByteRange, Listed, ObjectWriter, Store, Tagged, Version, Visitor};
use crate::{Error, Result};

/// A store in a folder. An object is written under a temporary name and then renamed.
#[derive(Clone, Debug)]
pub struct LocalStore {
    root: PathBuf,
    flushes_each: bool,
    template: Option<Template>,
}

impl LocalStore {
    /// How the names of unfinished objects start.
    pub const TEMPORARY_PREFIX: &str = ".zarrsmith-tmp-";

    /// The store in `root`, which is created with its first object.
    pub fn new(root: impl Into<PathBuf>) -> Self {
        Self { root: root.into(), flushes_each: false, template: None }
    }

    /// The same store, with each object on the disk before it takes its name. Otherwise a power cut could leave
    /// neither the new object nor the one that it replaces.
    #[must_use]
    pub fn flushing_each(self) -> Self {
        Self { flushes_each: true, ..self }
    }

    /// The same store, with files and folders that get the permissions found in the store at `template`, which
    /// may be this one. Without a store there, the umask decides.
    #[must_use]
    pub fn with_permissions_of(self, template: &Path) -> Self {
        Self { template: Template::find(template), ..self }
    }

    fn start(&self, key: &str) -> Result<LocalWriter> {
        let path = self.root.join(key);
        let file = self.temporary_file(key, path.parent().unwrap_or(&self.root));
        Ok(LocalWriter {
            file: file.map_err(Error::io("write", path.display()))?,
            path,
            flushes: self.flushes_each,
        })
    }

    fn temporary_file(&self, key: &str, folder: &Path) -> io::Result<NamedTempFile> {
        let mut builder = tempfile::Builder::new();
        let mode = if self.template.is_some() { 0o600 } else { 0o666 };
        builder.prefix(Self::TEMPORARY_PREFIX).permissions(Permissions::from_mode(mode));
        let file = match builder.tempfile_in(folder) {
            Err(error) if error.kind() == ErrorKind::NotFound => {
                match &self.template {
                    Some(template) => template.create_folders(&self.root, Path::new(key))?,
                    None => fs::create_dir_all(folder)?,
                }
                builder.tempfile_in(folder)?
            }
            other => other?,
        };
        self.template.iter().for_each(|template| template.apply_to_file(file.as_file(), key));
        Ok(file)
    }

    /// Writes a file unless one has its name, and tells whether it did.
    fn put_exclusive(&self, key: &str, bytes: &[u8]) -> Result<bool> {
        let mut writer = self.start(key)?;
        writer.append(bytes)?;
        let path = writer.path.clone();
        match writer.close()?.persist_noclobber(&path) {
            Err(failure) if failure.error.kind() == ErrorKind::AlreadyExists => Ok(false),
            other => other.map(|()| true).map_err(|it| Error::io("write", path.display())(it.error)),
        }
    }

    /// Replaces the `expected` content without a file lock, which many cluster file systems lack.
    ///
    /// Each content has one name for its successor, and only one writer can create a file of that name. Whoever
    /// finds such a file renames it into place, so a writer that is killed halfway holds nobody up.
    fn swap(&self, key: &str, bytes: &[u8], expected: &Version) -> Result<bool> {
        let is_expected = || Ok::<_, Error>(self.get_versioned(key)?.is_some_and(|it| it.1 == *expected));
        if !is_expected()? {
            return Ok(false);
        }
        let name = format!("{}{}", Self::TEMPORARY_PREFIX, expected.tag.as_deref().unwrap_or_default());
        let successor = Path::new(key).with_file_name(name).display().to_string();
        let is_ours = self.put_exclusive(&successor, bytes)?;
        if is_expected()? {
            let path = self.root.join(key);
            unless_absent(fs::rename(self.root.join(&successor), &path), "write", &path)?;
        } else if is_ours {
            self.delete(&successor)?;
        }
        Ok(is_ours && self.get(key, ByteRange::Whole)?.is_some_and(|found| found == bytes))
    }
}

fn unless_absent<T>(result: io::Result<T>, action: &'static str, path: &Path) -> Result<Option<T>> {
    match result {
        Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => Ok(None),
        other => other.map(Some).map_err(Error::io(action, path.display())),
    }
}

/// No tool can set the change time back, as `cp -p` and rsync do with the modification time.
fn tag(file: &fs::Metadata) -> String {
    format!("{}-{}.{}-{}.{}", file.ino(), file.ctime(), file.ctime_nsec(), file.mtime(), file.mtime_nsec())
}

fn read_part(path: &Path, part: ByteRange) -> io::Result<(Vec<u8>, File)> {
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
    Ok((bytes, file))
}

impl Store for LocalStore {
    fn location(&self) -> String {
        self.root.display().to_string()
    }

    fn get(&self, key: &str, part: ByteRange) -> Result<Option<Vec<u8>>> {
        let path = self.root.join(key);
        unless_absent(read_part(&path, part).map(|(bytes, _)| bytes), "read", &path)
    }

    fn get_many_tagged(&self, requests: &[(String, ByteRange)]) -> Result<Vec<Option<Tagged>>> {
        let one = |(key, range): &(String, ByteRange)| {
            let path = self.root.join(key);
            // The tag is taken afterwards, so that it shows a write during the read.
            let found = read_part(&path, range.clone())
                .and_then(|(bytes, file)| Ok((bytes, Some(tag(&file.metadata()?)))));
            unless_absent(found, "read", &path)
        };
        requests.iter().map(one).collect()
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

    fn put_if(&self, key: &str, bytes: &[u8], expected: Option<&Version>) -> Result<Option<Version>> {
        let is_written = match expected {
            Some(expected) => self.swap(key, bytes, expected)?,
            None => self.put_exclusive(key, bytes)?,
        };
        Ok(is_written.then(|| Version::of_content(bytes)))
    }

    fn create(&self, key: &str) -> Result<Box<dyn ObjectWriter>> {
        Ok(Box::new(self.start(key)?))
    }

    fn delete(&self, key: &str) -> Result<()> {
        let path = self.root.join(key);
        unless_absent(fs::remove_file(&path), "remove", &path).map(drop)
    }

    fn list_objects(&self, folder: &str, visit: &mut Visitor<'_>) -> Result<()> {
        let top = self.root.join(folder);
        for entry in walkdir::WalkDir::new(&top).follow_links(true) {
            let found = entry.and_then(|entry| Ok((entry.metadata()?, entry))).map_err(io::Error::from);
            if let Some((file, entry)) = unless_absent(found, "list", &top)?
                && let (true, Ok(key)) = (file.is_file(), entry.path().strip_prefix(&self.root))
            {
                let (key, tag) = (&key.to_string_lossy(), tag(&file));
                if visit(&Listed { key, bytes: file.len(), modified: file.modified().ok(), tag: Some(&tag) })
                    .is_break()
                {
                    break;
                }
            }
        }
        Ok(())
    }

    fn parent(&self) -> Option<(Arc<dyn Store>, String)> {
        let root = super::resolved(&self.root).ok()?;
        Some((Arc::new(Self::new(root.parent()?)), root.file_name()?.to_string_lossy().into_owned()))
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

    fn flush(&mut self) -> Result<()> {
        if std::mem::take(&mut self.flushes) {
            self.file.as_file().sync_data().map_err(Error::io("flush", self.path.display()))?;
        }
        Ok(())
    }

    fn finish(self: Box<Self>) -> Result<()> {
        let path = self.path.clone();
        self.close()?.persist(&path).map_err(|it| Error::io("write", path.display())(it.error))
    }
}

impl LocalWriter {
    /// NFS may report a full disk or quota only here, and dropping a file would hide that.
    #[allow(unsafe_code)]
    fn close(mut self) -> Result<TempPath> {
        self.flush()?;
        let (file, temporary) = self.file.into_parts();
        // SAFETY: the file gives up its descriptor, so nothing else uses or closes it.
        match unsafe { libc::close(file.into_raw_fd()) } {
            0 => Ok(temporary),
            _ => Err(io::Error::last_os_error()).map_err(Error::io("write", self.path.display())),
        }
    }
}
