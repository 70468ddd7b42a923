//! The directory of a zip archive, and the data files and Zarr stores in it.
//!
//! A member's name only finds and labels it. No file is ever created under that name, so none can lead out of
//! scratch space.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::{Arc, OnceLock};

use zip::ZipArchive;
use zip::read::ZipFile;
use zip::result::ZipError;

use super::kind::{has_data_name, has_extension, is_leftover, starts_as_data};
use super::natural_order;
use super::unpack::LocalFile;
use crate::error::Place;
use crate::machine::{MetadataSize, budget};
use crate::model::{ancestors, join_path, split_path};
use crate::source::stamp::{MEMBER_SEPARATOR, member_location};
use crate::store::{MARK, ROOT_KEYS};
use crate::{Error, Result};

/// What the zip crate and our list of names hold for each entry.
const ENTRY_BYTES: u64 = 640;

/// A position in a file that several threads read.
#[derive(Clone)]
pub struct Cursor {
    file: Arc<File>,
    position: u64,
}

impl Read for Cursor {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.file.read_at(buffer, self.position).inspect(|&count| self.position += count as u64)
    }
}

impl Seek for Cursor {
    fn seek(&mut self, to: SeekFrom) -> io::Result<u64> {
        let position = match to {
            SeekFrom::Start(position) => Some(position),
            SeekFrom::Current(offset) => self.position.checked_add_signed(offset),
            SeekFrom::End(offset) => self.file.metadata()?.len().checked_add_signed(offset),
        };
        self.position = position.ok_or(io::ErrorKind::InvalidInput)?;
        Ok(self.position)
    }
}

/// An input inside an archive.
#[derive(Clone)]
pub enum ArchiveMember {
    File(String),
    /// The folder of a Zarr store, which is empty if the store is all of the archive.
    Store(String),
}

impl ArchiveMember {
    pub fn name(&self) -> &str {
        let (Self::File(name) | Self::Store(name)) = self;
        name
    }
}

pub struct Archive {
    pub file: LocalFile,
    pub handle: Arc<File>,
    zip: ZipArchive<Cursor>,
    /// The name and the number of each entry that is no folder, sorted.
    entries: Vec<(String, usize)>,
    /// Whether a later entry has the name of an earlier one, which it hides.
    has_repeats: bool,
    inputs: OnceLock<Vec<ArchiveMember>>,
}

/// The number of entries according to the record at the end of an archive, unless a comment follows that.
fn announced_entries(file: &File) -> Option<u64> {
    let mut end = [0; 98];
    file.read_exact_at(&mut end, file.metadata().ok()?.len().checked_sub(98)?).ok()?;
    match (&end[..4], &end[76..80]) {
        (b"PK\x06\x06", _) => Some(u64::from_le_bytes(end[32..40].try_into().ok()?)),
        (_, b"PK\x05\x06") => Some(u16::from_le_bytes([end[86], end[87]]).into()),
        _ => None,
    }
}

/// Whether a folder's walk would pass over it. macOS adds a folder with a twin of each file.
fn is_passed_over(name: &str) -> bool {
    let is_hidden = |part: &str| (part.starts_with('.') && part != "." && part != "..") || part == "__MACOSX";
    name.split('/').any(is_hidden) || is_leftover(Path::new(name))
}

impl Archive {
    pub fn open(file: LocalFile, handle: File) -> Result<Self> {
        let announced = announced_entries(&handle).unwrap_or(0).min(u32::MAX.into());
        budget::require(&file.name, announced * ENTRY_BYTES, &MetadataSize::default())?;
        let handle = Arc::new(handle);
        let zip =
            ZipArchive::new(Cursor { file: handle.clone(), position: 0 }).map_err(|error| match error {
                ZipError::Io(cause) => file.unreadable(&file.name, cause),
                other => file.place().error(
                    format_args!("is a zip archive that is cut off or damaged ({other})"),
                    "Download or copy it again.",
                ),
            })?;
        // Some programs on Windows separate folders with a backslash.
        let names = zip.file_names().map(|name| name.replace('\\', "/").trim_start_matches("./").to_owned());
        let mut entries: Vec<_> = names.zip(0..).filter(|(name, _)| !name.ends_with('/')).collect();
        entries.sort();
        let has_repeats = announced > zip.len() as u64 || entries.windows(2).any(|it| it[0].0 == it[1].0);
        Ok(Self { file, handle, zip, entries, has_repeats, inputs: OnceLock::new() })
    }

    /// What messages call a member.
    pub fn name_of(&self, member: &str) -> String {
        member_location(&self.file.name, member)
    }

    /// The number of the entry with this name.
    pub fn find(&self, name: &str) -> Option<usize> {
        self.entries.binary_search_by(|it| it.0.as_str().cmp(name)).ok().map(|at| self.entries[at].1)
    }

    /// The names and numbers of the entries below `folder`, sorted.
    pub fn below(&self, folder: &str) -> &[(String, usize)] {
        let prefix = join_path(folder, "");
        let rest = &self.entries[self.entries.partition_point(|it| it.0 < prefix)..];
        &rest[..rest.partition_point(|it| it.0.starts_with(&prefix))]
    }

    fn unreadable(&self, name: &str, error: ZipError) -> Error {
        let name = self.name_of(name);
        match error {
            ZipError::UnsupportedArchive(reason) => Place::file(name).error(
                format_args!("is encrypted, or packed with another method than deflate ({reason})"),
                "Unpack it with unzip or 7z first.",
            ),
            ZipError::Io(cause) => self.file.unreadable(&name, cause),
            other => self.file.unreadable(&name, io::Error::other(other)),
        }
    }

    /// The unpacked size of an entry.
    pub fn size(&self, name: &str, number: usize) -> Result<u64> {
        self.zip.clone().by_index_raw(number).map(|it| it.size()).map_err(|it| self.unreadable(name, it))
    }

    /// Gives `read` the content of an entry. Its checksum is compared when it is read to the end.
    pub fn with_entry<T>(
        &self,
        name: &str,
        read: impl FnOnce(&mut ZipFile<'_, Cursor>) -> Result<T>,
    ) -> Result<T> {
        let mut zip = self.zip.clone();
        let entry = self.find(name).ok_or(ZipError::FileNotFound).and_then(|number| zip.by_index(number));
        let mut entry = entry.map_err(|it| self.unreadable(name, it))?;
        if entry.is_symlink() {
            let remedy = "Make the archive again with the files that its links point to.";
            return Err(Place::file(self.name_of(name)).error("is a link, and not a file", remedy));
        }
        read(&mut entry)
    }

    fn is_store(&self, folder: &str) -> bool {
        ROOT_KEYS.iter().chain(&[MARK]).any(|key| self.find(&join_path(folder, key)).is_some())
    }

    /// The data files and the outermost stores, in natural order. An archive inside it counts as one file.
    pub fn inputs(&self) -> &[ArchiveMember] {
        self.inputs.get_or_init(|| {
            let mut inputs = Vec::<ArchiveMember>::new();
            for (name, _) in &self.entries {
                let is_inside = |it: &ArchiveMember| matches!(it, ArchiveMember::Store(folder) if name.starts_with(&join_path(folder, "")));
                if inputs.last().is_some_and(is_inside) {
                    continue;
                }
                let has_data_name = has_data_name(Path::new(name)) || has_extension(Path::new(name), &["zip"]);
                let is_data = || has_data_name || self.with_entry(name, |it| Ok(starts_as_data(it))).unwrap_or(false);
                match ancestors(split_path(name).0).filter(|folder| self.is_store(folder)).last() {
                    Some(folder) if !is_passed_over(folder) => inputs.push(ArchiveMember::Store(folder.into())),
                    None if !is_passed_over(name) && is_data() => inputs.push(ArchiveMember::File(name.clone())),
                    _ => {}
                }
            }
            inputs.sort_by(|a, b| natural_order(a.name(), b.name()));
            inputs
        })
    }

    /// [`Self::inputs`], of which there must be one at least.
    pub fn require_inputs(&self) -> Result<&[ArchiveMember]> {
        // zarr-python changes a zipped store in that way. Of two data files, one would be lost.
        if self.has_repeats && self.inputs().iter().any(|it| matches!(it, ArchiveMember::File(_))) {
            let remedy = "Unpack it with unzip, and give them different names.";
            return Err(self.file.place().error("has several members of one name", remedy));
        }
        if !self.inputs().is_empty() {
            return Ok(self.inputs());
        }
        let first =
            self.entries.first().map(|it| format!(", only files such as {:?}", it.0)).unwrap_or_default();
        let problem =
            format_args!("is a zip archive that holds no NetCDF or HDF5 file and no Zarr store{first}");
        Err(self.file.place().error(problem, "Check that it is the right archive, in the right format."))
    }

    /// The member with this name, or else the only input.
    pub fn member(&self, name: Option<&str>) -> Result<ArchiveMember> {
        let Some(name) = name.map(|it| it.trim_end_matches('/')) else {
            return match self.require_inputs()? {
                [only] => Ok(only.clone()),
                several => Err(self.file.place().error(
                    format_args!("is a zip archive of {} data files, such as {:?}", several.len(), several[0].name()),
                    &format!("Add {MEMBER_SEPARATOR}* to its name for all of them, or {MEMBER_SEPARATOR} and the name of one."),
                )),
            };
        };
        match self.find(name) {
            Some(_) => Ok(ArchiveMember::File(name.into())),
            None if self.is_store(name) => Ok(ArchiveMember::Store(name.into())),
            None => Err(self
                .file
                .place()
                .error(format_args!("has no member {name:?}"), "List them with `unzip -l`.")),
        }
    }
}
