//! Data that lives in other files. HDF5 reads a missing virtual source as fill, and short external storage
//! as zeros, both without an error, so we look first.

use std::collections::HashSet;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use hdf5_sys::h5d::H5D_layout_t;

use super::ffi::{Called, Creation, Object};
use crate::dataset::volume;

const DEEPEST_VIRTUAL_NESTING: usize = 8;

/// What reading must know of a virtual dataset's sources.
#[derive(Default)]
pub struct Sources {
    pub count: usize,
    /// The elements of the smallest.
    pub smallest: Option<u64>,
    /// The shape of the largest chunk in any of them.
    pub largest_chunk: Option<Vec<u64>>,
}

/// Whether the parts of external storage lie beside `file` rather than in the working folder; or what is missing.
pub fn check_external(object: &Object, creation: &Creation, file: &Path) -> Called<Result<bool, String>> {
    let parts = creation.external_parts()?;
    let total = volume(&object.extent()?.0).saturating_mul(object.datatype()?.size() as u64);
    let check = |folder: &Path| {
        let mut remaining = total;
        for (name, offset, most) in &parts {
            let length = remaining.min(*most);
            remaining -= length;
            match folder.join(name).metadata() {
                _ if length == 0 => {}
                Ok(found) if found.is_file() && found.len() >= offset.saturating_add(length) => {}
                Ok(_) => return Err(format!("its external storage {} is cut off", name.display())),
                Err(_) => return Err(format!("its external storage {} is missing", name.display())),
            }
        }
        Ok(())
    };
    let beside = check(file.parent().unwrap_or(Path::new(""))).map(|()| true);
    Ok(beside.or_else(|problem| check(Path::new("")).map(|()| false).map_err(|_| problem)))
}

/// The sources of a virtual dataset, or which one is missing.
pub fn check_virtual(object: &Object, creation: &Creation, depth: usize) -> Called<Result<Sources, String>> {
    if depth > DEEPEST_VIRTUAL_NESTING {
        return Ok(Err("its virtual sources refer to each other".into()));
    }
    let (own_file, mappings) = (object.file()?, creation.mappings()?);
    let smallest = mappings.iter().filter_map(|it| it.elements).filter(|&elements| elements > 0).min();
    let (mut sources, mut seen) =
        (Sources { count: mappings.len(), smallest, largest_chunk: None }, HashSet::new());
    for mapping in mappings.iter().filter(|it| seen.insert((&it.file, &it.dataset))) {
        // A numbered series of sources ends where the next is missing, and its names escape `%`.
        if [&mapping.file, mapping.dataset.to_bytes()].iter().any(|name| name.contains(&b'%')) {
            sources.count = usize::MAX;
            continue;
        }
        let name = Path::new(OsStr::from_bytes(&mapping.file));
        let file = if mapping.file == b"." { Some(own_file.clone()) } else { find(name, &own_file) };
        let Some(source) = file.and_then(|file| Object::open_file(&file).ok()?.open(&mapping.dataset).ok())
        else {
            let dataset = mapping.dataset.to_string_lossy();
            return Ok(Err(format!(
                "its virtual source {dataset} in {} is missing or unreadable",
                name.display()
            )));
        };
        let creation = source.creation()?;
        let chunk = match creation.layout() {
            H5D_layout_t::H5D_CHUNKED => Some(creation.chunks()?),
            H5D_layout_t::H5D_VIRTUAL => match check_virtual(&source, &creation, depth + 1)? {
                Ok(inner) => inner.largest_chunk,
                missing => return Ok(missing),
            },
            _ if creation.external_parts()?.is_empty() => None,
            _ => match check_external(&source, &creation, &source.file()?)? {
                Ok(true) => None,
                Ok(false) => {
                    return Ok(Err(format!("the external storage of {} is not beside it", name.display())));
                }
                Err(missing) => return Ok(Err(missing)),
            },
        };
        if let Some(filter) = creation.filters()?.iter().find(|filter| !filter.is_known()) {
            return Ok(Err(format!(
                "its virtual source {} needs the unknown filter {}",
                name.display(),
                filter.label()
            )));
        }
        sources.largest_chunk =
            sources.largest_chunk.into_iter().chain(chunk).max_by_key(|shape| volume(shape));
    }
    Ok(Ok(sources))
}

/// In HDF5's order: an absolute name as it is, then beside the referring file, then in the working folder.
fn find(name: &Path, referrer: &Path) -> Option<PathBuf> {
    let relative = if name.is_absolute() { Path::new(name.file_name()?) } else { name };
    let candidates = [
        name.is_absolute().then(|| name.to_owned()),
        Some(referrer.with_file_name(relative)),
        Some(relative.to_owned()),
    ];
    candidates.into_iter().flatten().find(|path| path.is_file())
}
