//! Finds the local files that an argument stands for: a file, a folder, a pattern or a list.

use std::fs::File;
use std::path::{Path, PathBuf};

use super::archive::Archive;
use super::kind::{self, Packing, has_data_name, has_extension, is_leftover, starts_as_data};
use super::unpack::LocalFile;
use super::{list, natural_order};
use crate::error::Place;
use crate::source::pattern::{self, Listing, is_pattern};
use crate::source::stamp::{MEMBER_SEPARATOR, member_location};
use crate::store::icechunk::is_repository;
use crate::store::{LocalStore, MARK, ROOT_KEYS, is_url, local_path};
use crate::{Error, Result};

const LIST_EXTENSIONS: [&str; 3] = ["txt", "list", "lst"];

/// The argument that means from the working folder what `argument` means from `folder`.
pub fn argument_in(folder: &Path, argument: &str) -> String {
    match argument.strip_prefix('@').filter(|_| !folder.join(argument).exists()) {
        _ if is_url(argument) || argument.starts_with("~/") => argument.into(),
        Some(list) => format!("@{}", folder.join(list).display()),
        None if is_pattern(argument) && !folder.join(argument).exists() => {
            Path::new(&glob::Pattern::escape(&folder.to_string_lossy())).join(argument).display().to_string()
        }
        None => folder.join(argument).display().to_string(),
    }
}

/// URLs stand for themselves.
pub(super) fn expand_locally(argument: &str) -> Result<Vec<String>> {
    match list_named(argument) {
        _ if is_url(argument) => Ok(vec![argument.into()]),
        Some(list) => list::read(&list),
        None => match find(Path::new(""), argument)? {
            found if !found.is_empty() => Ok(found),
            _ if is_pattern(argument) => {
                Err(Place::file(argument).error("matches no file", "Check the pattern."))
            }
            // Opening it tells best what is wrong.
            _ => Ok(vec![argument.into()]),
        },
    }
}

/// An archive, and the name or the pattern of members in it. A file that exists is no archive's member.
pub(super) fn split_member(location: &str) -> (&str, Option<&str>) {
    let is_member = |(archive, _): &(&str, &str)| {
        is_url(location)
            || (Path::new(location).symlink_metadata().is_err()
                && !Path::new(&format!("{archive}!")).is_dir())
    };
    let splits = location.match_indices(MEMBER_SEPARATOR);
    let mut splits = splits.map(|(at, separator)| (&location[..at], &location[at + separator.len()..]));
    splits.find(is_member).map_or((location, None), |(archive, member)| (archive, Some(member)))
}

fn list_named(argument: &str) -> Option<PathBuf> {
    let path = Path::new(argument);
    match argument.strip_prefix('@') {
        Some(list) if !path.exists() => Some(list.into()),
        _ => (has_extension(path, &LIST_EXTENSIONS) && path.is_file() && !has_signature(path))
            .then(|| path.into()),
    }
}

/// What `name` stands for when it is looked up from `base`. A name that exists is never a pattern.
pub(super) fn find(base: &Path, name: &str) -> Result<Vec<String>> {
    let mut matches = vec![base.join(local_path(name)?)];
    if matches[0].symlink_metadata().is_err()
        && let (archives, Some(member)) = split_member(name)
    {
        return Ok(find(base, archives)?.iter().map(|it| member_location(it, member)).collect());
    }
    if matches[0].symlink_metadata().is_err() {
        matches = if is_pattern(name) { glob(base, name)? } else { Vec::new() };
        // Such a pattern stands for a folder's files.
        matches.retain(|path| !name.ends_with('*') || path.is_dir() || !is_leftover(path));
    }
    let mut found = Vec::new();
    for path in matches {
        match path.is_dir() && !is_store(&path) {
            true => found.extend(walk(&path)?),
            false => found.push(text(path)?),
        }
    }
    found.sort_by(|a, b| natural_order(a, b));
    // `**` matches a folder and the folders in it.
    found.dedup();
    Ok(found)
}

fn glob(base: &Path, name: &str) -> Result<Vec<PathBuf>> {
    let (top, pattern) = match name.split_once('/') {
        Some((top @ ("" | "~"), rest)) => (local_path(&format!("{top}/"))?, rest),
        _ => (base.to_owned(), name),
    };
    // A folder stands for all below it anyway.
    let pattern = pattern.trim_end_matches('/');
    let found = match pattern.strip_suffix("**").filter(|it| it.is_empty() || it.ends_with('/')) {
        Some("") => return Ok(vec![top.join(".")]),
        folders => pattern::matches(&top.to_string_lossy(), folders.unwrap_or(pattern), &list_folder)?,
    };
    Ok(found.into_iter().map(PathBuf::from).collect())
}

/// A name that is not UTF-8 is mangled, so that opening it fails if it matches.
fn list_folder(folder: &str) -> Result<Listing> {
    let (path, mut listing) = (Path::new(if folder.is_empty() { "." } else { folder }), Listing::default());
    if path.is_dir() {
        let entries = std::fs::read_dir(path).and_then(Iterator::collect::<std::io::Result<Vec<_>>>);
        for entry in entries.map_err(Error::io("list", path.display()))? {
            let name = entry.file_name().to_string_lossy().into_owned();
            listing.folders.extend(entry.path().is_dir().then(|| name.clone()));
            listing.entries.push(name);
        }
    }
    Ok(listing)
}

/// Whether a Zarr store is there, finished or not, or an Icechunk repository.
fn is_store(folder: &Path) -> bool {
    ROOT_KEYS.iter().chain(&[MARK]).any(|mark| folder.join(mark).exists())
        || is_repository(&LocalStore::new(folder)).unwrap_or(false)
}

/// The data files at any depth of `folder`. Stores are passed over: they are likely to be our own output.
fn walk(folder: &Path) -> Result<Vec<String>> {
    let is_wanted = |entry: &walkdir::DirEntry| {
        let is_hidden = entry.file_name().as_encoded_bytes().starts_with(b".");
        entry.depth() == 0 || !(is_hidden || entry.file_type().is_dir() && is_store(entry.path()))
    };
    let mut found = Vec::new();
    for entry in walkdir::WalkDir::new(folder).follow_links(true).into_iter().filter_entry(is_wanted) {
        let entry = entry.map_err(|error| {
            Error::io("list", error.path().unwrap_or(folder).display().to_string())(error.into())
        })?;
        if entry.file_type().is_file() && is_data(entry.path()) {
            found.push(text(entry.into_path())?);
        }
    }
    if found.is_empty() {
        let remedy =
            "Check the path. To join the stores in a folder, name them, or give a pattern such as '*.zarr'.";
        return Err(Place::file(folder.display())
            .error("is not a Zarr store, and holds no NetCDF or HDF5 file", remedy));
    }
    Ok(found)
}

/// A file that cannot be read counts, so that opening it reports why.
fn is_data(path: &Path) -> bool {
    if is_leftover(path) || has_data_name(path) {
        return !is_leftover(path);
    }
    let Ok(mut file) = File::open(path) else { return true };
    match Packing::of(&file) {
        Some(Packing::Zip) => {
            let archive = LocalFile::at(&path.to_string_lossy()).and_then(|it| Archive::open(it, file));
            archive.map_or(true, |it| !it.inputs().is_empty())
        }
        Some(_) => starts_as_data(&mut file),
        None => kind::has_signature(&file) || has_extension(path, &["zip"]),
    }
}

fn has_signature(path: &Path) -> bool {
    File::open(path).map_or(true, |file| kind::may_be_data(&file))
}

fn text(path: PathBuf) -> Result<String> {
    let refusal = |name: std::ffi::OsString| {
        Place::file(name.display()).error("has a name that is not UTF-8", "Rename it.")
    };
    path.into_os_string().into_string().map_err(refusal)
}
