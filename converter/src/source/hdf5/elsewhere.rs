//! Data that lives in other files. HDF5 reads a missing virtual source as fill, and short external storage
//! as zeros, both without an error, so we look first.

use std::collections::{BTreeSet, HashSet};
use std::ffi::{CString, OsStr};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use hdf5_sys::h5d::H5D_layout_t;

use super::ffi::{Creation, Hdf5Result, Mapping, Object};
use super::privacy::{file_name, without_folders};
use super::{NOT_FETCHED, is_remote};
use crate::model::volume;
use crate::source::index::VirtualSources;

const DEEPEST_VIRTUAL_NESTING: usize = 8;
/// How far behind the end of a numbered series of sources we look for more.
const WIDEST_GAP: u64 = 100;
const VIRTUAL_PREFIX: &str = "HDF5_VDS_PREFIX";

/// The raw files that hold a dataset.
pub struct External {
    /// Whether HDF5 must be told to look beside the dataset's file. By itself it looks in the working folder.
    pub beside: bool,
    pub files: BTreeSet<PathBuf>,
}

/// The sources of a virtual dataset.
#[derive(Default)]
pub struct Sources {
    pub summary: VirtualSources,
    /// Every file that is read, however indirectly.
    pub files: BTreeSet<PathBuf>,
}

/// Where the parts of external storage are, or which is missing.
pub fn check_external(
    object: &Object,
    creation: &Creation,
    file: &Path,
) -> Hdf5Result<Result<External, String>> {
    if is_remote(file) {
        return Ok(Err(NOT_FETCHED.into()));
    }
    let parts = creation.external_parts()?;
    let total = volume(&object.extent()?.0).saturating_mul(object.datatype()?.size() as u64);
    let check = |folder: &Path, beside: bool| {
        let (mut remaining, mut files) = (total, BTreeSet::new());
        for (name, offset, most) in &parts {
            let (length, path) = (remaining.min(*most), folder.join(name));
            remaining -= length;
            match path.metadata() {
                _ if length == 0 => {}
                Ok(found) if found.is_file() && found.len() >= offset.saturating_add(length) => {
                    files.extend(path.canonicalize())
                }
                Ok(_) => return Err(format!("its external storage {} is cut off", file_name(name))),
                Err(_) => return Err(format!("its external storage {} is missing", file_name(name))),
            }
        }
        Ok(External { beside, files })
    };
    if let Some(folder) = prefix("HDF5_EXTFILE_PREFIX", file) {
        return Ok(check(&folder, false));
    }
    Ok(match (check(file.parent().unwrap_or(file), true), check(Path::new(""), false)) {
        (Ok(beside), Ok(here)) if beside.files == here.files => Ok(here),
        (Err(_), Ok(here)) => Ok(here),
        (beside, _) => beside,
    })
}

/// The sources of a virtual dataset, or what is wrong with one.
pub fn check_virtual(object: &Object, creation: &Creation) -> Hdf5Result<Result<Sources, String>> {
    let (mut sources, mappings) = (Sources::default(), creation.mappings()?);
    let checked = sources.add_all(&object.file()?, &mappings, 0, &mut HashSet::new());
    sources.files.retain(|file| !is_remote(file));
    Ok(checked.map(|()| sources))
}

/// The datasets that have been found sound.
type Seen = HashSet<(PathBuf, u64)>;

impl Sources {
    fn add_all(
        &mut self,
        referrer: &Path,
        mappings: &[Mapping],
        depth: usize,
        seen: &mut Seen,
    ) -> Hdf5Result<()> {
        if depth > DEEPEST_VIRTUAL_NESTING {
            return Err("its virtual sources refer to each other".into());
        }
        for mapping in mappings {
            if is_remote(referrer) && mapping.file != b"." {
                return Err(NOT_FETCHED.into());
            }
            let names = |block| (expand(&mapping.file, block), expand(mapping.dataset.to_bytes(), block));
            let locate = |block| {
                let (file, dataset) = names(block);
                let (file, dataset) =
                    (Path::new(OsStr::from_bytes(&file)), CString::new(dataset).unwrap_or_default());
                let name = format!("its virtual source {} in {}", dataset.to_string_lossy(), file_name(file));
                let found =
                    if file == Path::new(".") { Some(referrer.to_owned()) } else { find(file, referrer) };
                let opened =
                    found.as_ref().map(|file| Object::open_file(file).map(|root| root.open(&dataset)));
                (name, found, opened)
            };
            let is_numbered = names(0) != names(1);
            for block in 0..if is_numbered { u64::MAX } else { 1 } {
                let (name, found, opened) = locate(block);
                match opened {
                    Some(Ok(Ok(source))) => self
                        .add(&source, mapping, depth, seen)
                        .map_err(|problem| format!("{name}: {problem}"))?,
                    Some(Err(problem)) => {
                        return Err(format!("{name} is unreadable ({})", without_folders(&problem)));
                    }
                    // HDF5 ends a numbered series at the first that is missing, even if others follow.
                    _ if block > 0
                        && !(1..=WIDEST_GAP).any(|it| matches!(locate(block + it).2, Some(Ok(Ok(_))))) =>
                    {
                        break;
                    }
                    _ => return Err(format!("{name} is missing")),
                }
                self.files.extend(found);
                self.summary.count += 1;
            }
        }
        Ok(())
    }

    fn add(&mut self, source: &Object, mapping: &Mapping, depth: usize, seen: &mut Seen) -> Hdf5Result<()> {
        let (file, extent) = (source.file()?, source.extent()?.0);
        if !mapping.fits(&extent) {
            return Err(format!("its shape {extent:?} lacks the part that is mapped"));
        }
        let identity = (file.clone(), source.identity.1);
        if seen.contains(&identity) {
            return Ok(());
        }
        let creation = source.creation()?;
        match creation.layout() {
            H5D_layout_t::H5D_CHUNKED => {
                self.summary.chunk_bytes = self.summary.chunk_bytes.max(source.chunk_bytes()?);
                let both = self.summary.largest_chunk.take().into_iter().chain([creation.chunks()?]);
                self.summary.largest_chunk = both.max_by_key(|shape| volume(shape));
            }
            H5D_layout_t::H5D_VIRTUAL => self.add_all(&file, &creation.mappings()?, depth + 1, seen)?,
            _ if creation.external_parts()?.is_empty() => {}
            _ => match check_external(source, &creation, &file)?? {
                External { beside: false, files } => self.files.extend(files),
                // HDF5 passes no prefix on to a virtual source.
                _ => {
                    return Err(
                        "its external storage is only found from its own folder; run the command there"
                            .into(),
                    );
                }
            },
        }
        creation.filters()?.iter().try_for_each(super::ffi::require_filter)?;
        self.files.insert(file);
        seen.insert(identity);
        Ok(())
    }
}

/// A source's name, in which `%b` is the number of the block and `%%` a percent sign.
fn expand(pattern: &[u8], block: u64) -> Vec<u8> {
    let (mut name, mut bytes) = (Vec::new(), pattern.iter().copied());
    while let Some(byte) = bytes.next() {
        match (byte == b'%').then(|| bytes.next()) {
            Some(Some(b'b')) => name.extend(block.to_string().bytes()),
            _ => name.push(byte),
        }
    }
    name
}

/// The folder that an environment variable of HDF5 names, in which `${ORIGIN}` is that of `referrer`.
fn prefix(variable: &str, referrer: &Path) -> Option<PathBuf> {
    let value = std::env::var_os(variable).filter(|value| !value.is_empty())?;
    let Some(rest) = value.as_bytes().strip_prefix(b"${ORIGIN}") else { return Some(value.into()) };
    Some(referrer.parent()?.join(Path::new(OsStr::from_bytes(&[b"./", rest].concat()))))
}

/// In HDF5's order: an absolute name as it is, then under `HDF5_VDS_PREFIX`, beside the referring file, in the
/// working folder, and beside what the referring file is a symbolic link to.
fn find(name: &Path, referrer: &Path) -> Option<PathBuf> {
    let relative = if name.is_absolute() { Path::new(name.file_name()?) } else { name };
    let listed = std::env::var_os(VIRTUAL_PREFIX).unwrap_or_default();
    let folders = std::env::split_paths(&listed).filter(|folder| !folder.as_os_str().is_empty());
    let prefixed = folders.chain(prefix(VIRTUAL_PREFIX, referrer)).map(|folder| folder.join(relative));
    let usual = [
        Some(referrer.with_file_name(relative)),
        Some(relative.to_owned()),
        referrer.canonicalize().ok().map(|real| real.with_file_name(relative)),
    ];
    let absolute = name.is_absolute().then(|| name.to_owned());
    absolute
        .into_iter()
        .chain(prefixed)
        .chain(usual.into_iter().flatten())
        .find(|path| path.exists())
        .filter(|path| path.is_file())
}
