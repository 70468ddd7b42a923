//! A Zarr store inside a zip archive. It is read where it is, so it needs no scratch space for its chunks.

use std::io::{self, ErrorKind, Read};
use std::os::unix::fs::{FileExt, MetadataExt};
use std::sync::Arc;

use zip::CompressionMethod;

use super::archive::Archive;
use super::unpack::Copier;
use crate::machine::{MetadataSize, budget};
use crate::model::{join_path, split_path};
use crate::store::{ByteRange, Listed, ObjectWriter, Store, Tagged, Version, Visitor};
use crate::{Error, Result};

/// A few bytes can unpack to any size, so a larger object is held against the budget first.
const LARGEST_UNCHECKED_BYTES: u64 = 16 << 20;

/// The entries below one folder of an archive, to be read only.
pub struct ZipStore {
    archive: Arc<Archive>,
    folder: String,
    copier: Arc<Copier>,
}

impl ZipStore {
    pub fn new(archive: Arc<Archive>, folder: String, copier: Arc<Copier>) -> Self {
        Self { archive, folder, copier }
    }

    fn name(&self, key: &str) -> String {
        join_path(&self.folder, key).trim_end_matches('/').to_owned()
    }

    /// All objects change with the archive.
    fn tag(&self) -> Result<String> {
        let file = self.archive.handle.metadata().map_err(Error::io("read", &self.archive.file.name))?;
        Ok(format!("{} {}.{}", file.len(), file.mtime(), file.mtime_nsec()))
    }

    fn read(&self, name: &str, part: &ByteRange) -> Result<Vec<u8>> {
        let (archive, shown) = (&self.archive, self.archive.name_of(name));
        archive.with_entry(name, |entry| {
            let size = entry.size();
            let range = match part {
                ByteRange::Whole => Some(0..size),
                ByteRange::Range(range) => {
                    Some(range.clone()).filter(|it| it.start <= it.end && it.end <= size)
                }
                ByteRange::Suffix(length) => size.checked_sub(*length).map(|start| start..size),
            };
            let cut_off = || {
                Error::io("read", &shown)(io::Error::new(ErrorKind::UnexpectedEof, "the object is cut off"))
            };
            let range = range.ok_or_else(cut_off)?;
            if range.end - range.start > LARGEST_UNCHECKED_BYTES {
                budget::require(&shown, range.end - range.start, &MetadataSize::default())?;
            }
            let mut bytes = Vec::new();
            bytes
                .try_reserve_exact((range.end - range.start) as usize)
                .map_err(|it| Error::io("read", &shown)(it.into()))?;
            if *part == ByteRange::Whole {
                // Asking for one byte more reaches the end, where the checksum is compared.
                let read = entry.take(size + 1).read_to_end(&mut bytes);
                read.map_err(|cause| archive.file.unreadable(&shown, cause))?;
                return if bytes.len() as u64 == size { Ok(bytes) } else { Err(cut_off()) };
            }
            bytes.resize((range.end - range.start) as usize, 0);
            let read = match entry.compression() {
                CompressionMethod::Stored => {
                    archive.handle.read_exact_at(&mut bytes, entry.data_start() + range.start)
                }
                // A deflated shard would be unpacked from its start for each chunk.
                _ => {
                    let copy = self.copier.unpack(&archive.file, name, false, entry)?;
                    copy.open()?.read_exact_at(&mut bytes, range.start)
                }
            };
            read.map(|()| bytes).map_err(|cause| archive.file.unreadable(&shown, cause))
        })
    }

    fn read_only<T>(&self) -> Result<T> {
        Err(Error::io("write", self.location())(ErrorKind::ReadOnlyFilesystem.into()))
    }
}

impl Store for ZipStore {
    fn location(&self) -> String {
        self.archive.name_of(&self.folder)
    }

    fn get(&self, key: &str, part: ByteRange) -> Result<Option<Vec<u8>>> {
        let name = self.name(key);
        self.archive.find(&name).map(|_| self.read(&name, &part)).transpose()
    }

    fn get_many_tagged(&self, requests: &[(String, ByteRange)]) -> Result<Vec<Option<Tagged>>> {
        let (found, tag) = (self.get_many(requests)?, self.tag()?);
        Ok(found.into_iter().map(|bytes| Some((bytes?, Some(tag.clone())))).collect())
    }

    fn size(&self, key: &str) -> Result<Option<u64>> {
        let name = self.name(key);
        self.archive.find(&name).map(|number| self.archive.size(&name, number)).transpose()
    }

    fn list_objects(&self, folder: &str, visit: &mut Visitor<'_>) -> Result<()> {
        let (tag, prefix) = (self.tag()?, join_path(&self.folder, "").len());
        for (name, number) in self.archive.below(&self.name(folder)) {
            let bytes = self.archive.size(name, *number)?;
            if visit(&Listed { key: &name[prefix..], bytes, modified: None, tag: Some(&tag) }).is_break() {
                break;
            }
        }
        Ok(())
    }

    fn folders(&self, folder: &str) -> Result<Vec<String>> {
        let folder = self.name(folder);
        let prefix = join_path(&folder, "").len();
        let inner =
            self.archive.below(&folder).iter().filter_map(|it| Some(it.0[prefix..].split_once('/')?.0));
        Ok(inner.collect::<std::collections::BTreeSet<_>>().into_iter().map(str::to_owned).collect())
    }

    fn parent(&self) -> Option<(Arc<dyn Store>, String)> {
        let (parent, name) = Some(split_path(&self.folder)).filter(|(_, name)| !name.is_empty())?;
        Some((Arc::new(Self::new(self.archive.clone(), parent.into(), self.copier.clone())), name.into()))
    }

    fn put(&self, _: &str, _: &[u8]) -> Result<()> {
        self.read_only()
    }

    fn put_if(&self, _: &str, _: &[u8], _: Option<&Version>) -> Result<Option<Version>> {
        self.read_only()
    }

    fn create(&self, _: &str) -> Result<Box<dyn ObjectWriter>> {
        self.read_only()
    }

    fn delete(&self, _: &str) -> Result<()> {
        self.read_only()
    }

    fn sync(&self) -> Result<()> {
        Ok(())
    }
}
