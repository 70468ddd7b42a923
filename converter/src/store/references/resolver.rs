//! Follows references: only to where the user allows, and only into files that have not changed.

use std::collections::HashMap;
use std::fs::{File, Metadata};
use std::io::{self, ErrorKind};
use std::ops::Range;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::sync::Mutex;

use super::prefix::{below, is_web, normalised, unescaped};
use super::{FileVersion, PrefixChange, Reference, ReferencedFile};
use crate::error::Place;
use crate::machine::{MetadataSize, budget};
use crate::model::split_path;
use crate::store::{ByteRange, Connector, Pinned, Probe, RemoteOptions, Store, is_url, redact};
use crate::{Error, Result, lock};

/// A reference can claim any length, so a larger one is held against the budget first.
const LARGEST_UNCHECKED_BYTES: u64 = 16 << 20;
/// Each takes a thread.
pub(super) const PARALLEL_REQUESTS: usize = 16;
const GONE: &str = "is gone";
const CHANGED: &str = "has changed since the references were made";

/// The locations that references may reach, besides the folder that holds them.
#[derive(Clone, Debug, Default)]
pub struct Allowed {
    pub anywhere: bool,
    /// Folders, files and URLs, as the user typed them.
    pub locations: Vec<String>,
}

/// Reads the bytes that references point to.
pub struct Resolver {
    /// None allows every location.
    allowed: Option<Vec<String>>,
    remote: RemoteOptions,
    connector: Connector,
    /// Files that are not served yet are read where they are now.
    prefixes: Vec<PrefixChange>,
    ignores_changes: bool,
    /// Where to read each location that was found to be allowed.
    admitted: Mutex<HashMap<String, String>>,
}

impl Resolver {
    /// For the references at `home`, which is a path or a URL.
    pub fn new(home: &str, allowed: &Allowed, remote: &RemoteOptions) -> Result<Self> {
        let mut folders = allowed.locations.iter().map(|it| normalised(it)).collect::<Result<Vec<_>>>()?;
        let home = normalised(home)?;
        // The top of a bucket or of a server lies in no folder.
        let is_top = home.split_once("://").is_some_and(|(_, rest)| !rest.contains('/'));
        folders.push(if is_top { &home } else { split_path(&home).0 }.to_owned());
        Ok(Self {
            allowed: (!allowed.anywhere).then_some(folders),
            remote: remote.clone(),
            connector: Connector::new(remote.clone()),
            prefixes: Vec::new(),
            ignores_changes: false,
            admitted: Mutex::default(),
        })
    }

    /// The same resolver, reading files below the new `prefixes` at the old ones.
    #[must_use]
    pub fn undoing(self, prefixes: &[PrefixChange]) -> Self {
        Self { prefixes: prefixes.to_vec(), ..self }
    }

    /// The same resolver, reading files as they are although they have changed, or not.
    #[must_use]
    pub fn ignoring_changes(self, ignores_changes: bool) -> Self {
        Self { ignores_changes, ..self }
    }

    /// How it reaches URLs.
    pub fn remote(&self) -> &RemoteOptions {
        &self.remote
    }

    /// [`Self::read`] for several parts, at once if they lie across a network.
    pub fn read_many(&self, requests: &[(Reference, ByteRange)]) -> Result<Vec<Vec<u8>>> {
        let one_by_one = |requests: &[(Reference, ByteRange)]| -> Result<Vec<_>> {
            requests.iter().map(|(reference, part)| self.read(reference, part)).collect()
        };
        if requests.iter().filter(|it| is_url(&it.0.file.location)).count() < 2 {
            return one_by_one(requests);
        }
        std::thread::scope(|scope| {
            let shares = requests.chunks(requests.len().div_ceil(PARALLEL_REQUESTS));
            let threads: Vec<_> = shares.map(|share| scope.spawn(move || one_by_one(share))).collect();
            let mut found = Vec::with_capacity(requests.len());
            for thread in threads {
                found.extend(thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))?);
            }
            Ok(found)
        })
    }

    /// The bytes of one part of an object.
    pub fn read(&self, reference: &Reference, part: &ByteRange) -> Result<Vec<u8>> {
        let (file, location) = (&*reference.file, self.admit(&reference.file)?);
        let unreadable = |cause: io::Error| match cause.kind() {
            ErrorKind::NotFound => fault(file, GONE),
            ErrorKind::UnexpectedEof => fault(file, "is shorter than a reference says"),
            _ => Error::io("read", redact(&location))(cause),
        };
        let span = |whole: Range<u64>| {
            let own = part.within(whole.end - whole.start).map_err(unreadable)?;
            if own.end - own.start > LARGEST_UNCHECKED_BYTES {
                budget::require(&redact(&location), own.end - own.start, &MetadataSize::default())?;
            }
            Ok::<_, Error>(whole.start + own.start..whole.start + own.end)
        };
        if is_url(&location) {
            let part = reference.range.clone().map(span).transpose()?.map_or(part.clone(), ByteRange::Range);
            let found = self.connector.open(&location)?.get_many_tagged(&[(String::new(), part)]);
            return match found.map(|mut it| it.pop().flatten()) {
                Ok(Some((_, tag))) if !self.ignores_changes && has_other_tag(file, tag.as_deref()) => {
                    Err(fault(file, CHANGED))
                }
                Ok(found) => found.map(|it| it.0).ok_or_else(|| fault(file, GONE)),
                Err(Error::Io { cause, .. }) => Err(unreadable(cause)),
                Err(other) => Err(other),
            };
        }
        let opened = File::open(&location).map_err(unreadable)?;
        let length = opened.metadata().map_err(unreadable)?.len();
        let whole = reference.range.clone().unwrap_or(0..length);
        let mut bytes = Vec::new();
        let outcome = if whole.end > length {
            Err(ErrorKind::UnexpectedEof.into())
        } else {
            let range = span(whole)?;
            bytes.resize((range.end - range.start) as usize, 0);
            opened.read_exact_at(&mut bytes, range.start)
        };
        // Asked afterwards, so that a write during the read shows too.
        if !self.ignores_changes && has_changed(file, &opened.metadata().map_err(unreadable)?) {
            return Err(fault(file, CHANGED));
        }
        outcome.map(|()| bytes).map_err(unreadable)
    }

    /// The length of an object.
    pub fn size(&self, reference: &Reference) -> Result<u64> {
        if let Some(length) = reference.length() {
            return Ok(length);
        }
        let location = self.admit(&reference.file)?;
        let found = match is_url(&location) {
            true => self.connector.open(&location)?.size("")?,
            false => std::fs::metadata(&location).ok().map(|it| it.len()),
        };
        found.ok_or_else(|| fault(&reference.file, GONE))
    }

    /// What has happened to a file since the references were made, if anything. None of it is read, so a local
    /// one may lie anywhere.
    pub fn check(&self, file: &ReferencedFile) -> Result<Option<&'static str>> {
        if !is_url(&file.location) {
            return match std::fs::metadata(&file.location) {
                Ok(found) => Ok((!found.is_file() || has_changed(file, &found)).then_some(CHANGED)),
                Err(it) if matches!(it.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => {
                    Ok(Some(GONE))
                }
                Err(cause) => Err(Error::io("read", &file.location)(cause)),
            };
        }
        self.check_remote(file, &self.allowed_location(&file.location)?)
    }

    fn check_remote(&self, file: &ReferencedFile, url: &str) -> Result<Option<&'static str>> {
        let Pinned { size, version } = match self.connector.open(url)?.probe(1)? {
            Some(Probe::Ranges(found, _)) => found,
            Some(Probe::NoRanges) => {
                return Ok(Some("is empty, or on a server that gives no parts of files"));
            }
            None => return Ok(Some(GONE)),
        };
        let is_same = match (&file.version, &version) {
            (Some(FileVersion::Served(then)), Some(now)) => then == now,
            _ => !has_other_tag(file, version.as_deref().map(|it| it.trim_matches('"'))),
        };
        Ok((!is_same || file.bytes.is_some_and(|it| it != size)).then_some(CHANGED))
    }

    /// Where to read `file`. Fails if that is not allowed.
    fn admit(&self, file: &ReferencedFile) -> Result<String> {
        if let Some(known) = lock(&self.admitted).get(&file.location) {
            return Ok(known.clone());
        }
        let original = self.prefixes.iter().find_map(|it| it.undo(&file.location));
        let location = self.allowed_location(original.as_ref().unwrap_or(&file.location))?;
        if !is_url(&location) {
            // Opening a pipe would wait for its writer.
            if std::fs::metadata(&location).is_ok_and(|it| !it.is_file()) {
                return Err(fault(file, "is not a regular file"));
            }
        } else if !matches!(file.version, Some(FileVersion::Tag(_)))
            && file.bytes.is_some()
            && !self.ignores_changes
        {
            // No answer for a range will show a change.
            self.check_remote(file, &location)?.map_or(Ok(()), |problem| Err(fault(file, problem)))?;
        }
        lock(&self.admitted).insert(file.location.clone(), location.clone());
        Ok(location)
    }

    /// `location` if it is a URL, and otherwise the path that its links lead to.
    fn allowed_location(&self, location: &str) -> Result<String> {
        let plain = normalised(location)?;
        // A server may take an escaped slash for a real one, and so climb out of the folder.
        let climbs = is_web(&plain) && unescaped(&plain).split(['/', '\\']).any(|it| it == "..");
        let admits = |folders: &Vec<String>| !climbs && folders.iter().any(|it| below(&plain, it).is_some());
        if self.allowed.as_ref().is_none_or(admits) {
            return Ok(if is_url(&plain) { location.to_owned() } else { plain });
        }
        let folder = Some(split_path(&plain).0).filter(|it| !it.is_empty()).unwrap_or(&plain);
        let quoted = shlex::try_quote(folder).unwrap_or_default();
        Err(Place::file(&plain).error(
            "references point here, outside the folder that holds them",
            &format!(
                "If you trust them, pass --allow-location {quoted}, or --allow-outside for any location."
            ),
        ))
    }
}

fn fault(file: &ReferencedFile, problem: &str) -> Error {
    Place::file(redact(&file.location))
        .error(problem, "Put back the file that they point into, or make the references again.")
}

fn has_other_tag(file: &ReferencedFile, found: Option<&str>) -> bool {
    matches!((&file.version, found), (Some(FileVersion::Tag(tag)), Some(found)) if tag != found)
}

fn has_changed(file: &ReferencedFile, now: &Metadata) -> bool {
    file.bytes.is_some_and(|it| it != now.len())
        || match file.version {
            Some(FileVersion::Modified(seconds, nanoseconds)) => {
                (now.mtime(), now.mtime_nsec()) != (seconds, nanoseconds.into())
            }
            Some(FileVersion::NotAfter(seconds)) => now.mtime() > seconds.into(),
            Some(FileVersion::Tag(_) | FileVersion::Served(_)) | None => false,
        }
}
