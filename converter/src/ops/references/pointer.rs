//! Decides for each chunk whether a reference gives exactly its values, and keeps count.

use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::{Arc, Mutex};

use super::report::size;

use crate::error::{Place, shown};
use crate::layout::{Codec, Layout, Packer, Region};
use crate::source::{ArrayReader, ChunkRequest};
use crate::store::{Located, PrefixChange, Reference, ReferencedFile, is_named_by_query, is_url, redact};
use crate::{Error, Result, lock};

/// Up to so many bytes of values are stored, even if they are all that there is.
const ALWAYS_STORED_BYTES: u64 = 100_000_000;
/// How many arrays a refusal names.
const MOST_NAMED: usize = 5;

/// What becomes of one chunk.
pub(crate) enum Verdict {
    Reference(Reference),
    /// It reads as the array's fill value.
    Absent,
    /// It is stored, for this reason.
    Stored(Cow<'static, str>),
}

/// Makes the references of one command.
#[derive(Debug, Default)]
pub struct Pointer {
    prefixes: Vec<PrefixChange>,
    /// One of the files that references point into already, if all of those have URLs.
    earlier_url: Option<String>,
    /// Those files, by location.
    earlier: HashMap<String, Arc<ReferencedFile>>,
    /// The files as references name them, by where they were read.
    served: Mutex<HashMap<String, Arc<ReferencedFile>>>,
    /// What an append has found in the new steps, and what it has written.
    pub(crate) found: Mutex<Tally>,
    pub(crate) written: Mutex<Tally>,
}

/// One codec for all that the same decoder reads. Levels only steer an encoder, and Blosc's frames describe themselves.
pub(super) fn decoder_of(codec: Codec) -> Codec {
    let piped =
        |shuffle: Option<u32>, packer| Codec::Piped { shuffle: shuffle.filter(|size| *size > 1), packer };
    match codec {
        Codec::None => piped(None, Packer::None),
        Codec::Gzip { .. } => Codec::Gzip { level: 0 },
        Codec::Blosc { .. } => Codec::default(),
        Codec::Zstd { .. } => piped(None, Packer::Zstd(0)),
        Codec::Piped { shuffle, packer: Packer::Zstd(_) } => piped(shuffle, Packer::Zstd(0)),
        Codec::Piped { shuffle, packer: Packer::Zlib(_) } => piped(shuffle, Packer::Zlib(0)),
        Codec::Piped { shuffle, packer: Packer::Bzip2(_) } => piped(shuffle, Packer::Bzip2(0)),
        Codec::Piped { shuffle, packer } => piped(shuffle, packer),
    }
}

/// The request for the chunk at `cell` of an array of `shape`.
pub(super) fn request(cell: Region, shape: &[u64]) -> ChunkRequest {
    ChunkRequest { inside: cell.intersect(&Region::whole(shape)).shape, cell, codec: Codec::None }
}

/// Why an answer names no bytes.
pub(super) fn obstacle(located: Located) -> Cow<'static, str> {
    match located {
        Located::Blocked(reason) => reason,
        Located::Unwritten(_) => "what was never written does not read as its fill value".into(),
        Located::Unknown => "it is computed, or its file is packed, downloaded whole or a Zarr store".into(),
        Located::Stored(..) | Located::Misaligned(_) => {
            "a file's chunks do not line up with the array's".into()
        }
    }
}

impl Pointer {
    /// A pointer that names the files below the old `prefixes` by the new ones.
    pub fn new(prefixes: Vec<PrefixChange>) -> Self {
        Self { prefixes, ..Self::default() }
    }

    /// The same for references that are added to some into the `earlier` files.
    pub(crate) fn extending(self, earlier: &[Arc<ReferencedFile>]) -> Self {
        let first = earlier.first().filter(|_| earlier.iter().all(|it| is_url(&it.location)));
        let by_location = earlier.iter().map(|it| (it.location.clone(), it.clone())).collect();
        Self { earlier_url: first.map(|it| redact(&it.location)), earlier: by_location, ..self }
    }

    pub(crate) fn prefixes(&self) -> &[PrefixChange] {
        &self.prefixes
    }

    /// Fails if `url` has a query that says which file is meant. A reference holds no query, as it may be a secret.
    pub(crate) fn require_plain(url: &str) -> Result<()> {
        if !is_named_by_query(url) {
            return Ok(());
        }
        let plain = url.split('?').next().unwrap_or(url);
        let problem = "its URL has a query, which a reference cannot hold, since it may be a secret";
        Err(Error::Usage(format!("{problem}. Give the file's plain URL, or leave out --virtual."))
            .about(&redact(plain)))
    }

    /// What becomes of the chunk at `cell`, in an array of `shape` whose absent chunks read as `fill`.
    pub(crate) fn judge(
        &self,
        reader: &dyn ArrayReader,
        cell: Region,
        (shape, layout, fill): (&[u64], &Layout, Option<&[u8]>),
    ) -> Result<Verdict> {
        Ok(match reader.locate(&request(cell, shape))? {
            Located::Stored(_, form) if decoder_of(form.codec) != decoder_of(layout.codec) => {
                Verdict::Stored("a file has another codec".into())
            }
            Located::Stored(_, form) if form.is_big_endian != layout.is_big_endian => {
                Verdict::Stored("a file has another byte order".into())
            }
            Located::Stored(Reference { file, range }, _) => {
                Verdict::Reference(Reference { file: self.serve(file)?, range })
            }
            Located::Misaligned(form) if !form.is_contiguous && form.chunks != layout.chunks => {
                Verdict::Stored("a file has other chunks".into())
            }
            Located::Unwritten(element) if Some(&element[..]) == fill => Verdict::Absent,
            other => Verdict::Stored(obstacle(other)),
        })
    }

    /// `file` as references are to name it.
    fn serve(&self, file: Arc<ReferencedFile>) -> Result<Arc<ReferencedFile>> {
        let mut served = lock(&self.served);
        if let Some(known) = served.get(&file.location) {
            return Ok(known.clone());
        }
        Self::require_plain(&file.location)?;
        let plain = if is_url(&file.location) { redact(&file.location) } else { file.location.clone() };
        let named = match self.prefixes.iter().find_map(|it| it.apply(&plain)) {
            // The copy that is served has a time and a tag of its own.
            Some(location) => ReferencedFile { location, bytes: file.bytes, version: None },
            None if is_url(&plain) || (self.prefixes.is_empty() && self.earlier_url.is_none()) => {
                ReferencedFile { location: plain, ..(*file).clone() }
            }
            None => {
                let others =
                    self.earlier_url.as_ref().map(|it| format!(", while the others have URLs such as {it}"));
                return Err(Error::Usage(format!(
                    "references would name this file by its path here{}. Pass a --virtual-prefix for its folder.",
                    others.unwrap_or_default()
                ))
                .about(&plain));
            }
        };
        // One record of the file serves all references into it, and would vouch for the old ones.
        if self
            .earlier
            .get(&named.location)
            .is_some_and(|it| it.bytes.is_some() && named.bytes.is_some() && **it != named)
        {
            let remedy = "Its chunks may have moved, so convert all files again with --virtual --overwrite.";
            return Err(Place::file(redact(&file.location))
                .error("has changed since references to it were made", remedy));
        }
        Ok(served.entry(file.location.clone()).or_insert(Arc::new(named)).clone())
    }

    /// Fails unless the chunks that were `found` in `source` are worth references, and are named as the user asked.
    pub(crate) fn require_sound(&self, found: &Tally, source: &str) -> Result<()> {
        found.require_mostly_references(source).and_then(|()| self.require_prefixes_used())
    }

    /// Fails if files were pointed to, and none lies below any prefix, which is then mistyped.
    fn require_prefixes_used(&self) -> Result<()> {
        let served = lock(&self.served);
        let is_used = |prefix: &PrefixChange| served.keys().any(|it| prefix.apply(it).is_some());
        match (self.prefixes.first(), served.keys().min()) {
            (Some(prefix), Some(example)) if !self.prefixes.iter().any(is_used) => {
                Err(Error::Usage(format!(
                    "--virtual-prefix: no source lies below {}. Give the start of a location such as {}.",
                    prefix.old(),
                    redact(example)
                )))
            }
            _ => Ok(()),
        }
    }
}

/// What has become of some chunks.
#[derive(Clone, Debug, Default)]
pub(crate) struct Tally {
    pub files: BTreeSet<String>,
    pub referenced_chunks: u64,
    /// In the files, and as values.
    pub referenced_bytes: u64,
    pub referenced_value_bytes: u64,
    /// The bytes of stored values, by array and reason.
    pub stored: BTreeMap<(String, Cow<'static, str>), u64>,
}

impl Tally {
    /// Counts `bytes` of the values of the array at `path`.
    pub fn add(&mut self, path: &str, bytes: u64, verdict: &Verdict) {
        match verdict {
            Verdict::Reference(reference) => {
                if !self.files.contains(&reference.file.location) {
                    self.files.insert(reference.file.location.clone());
                }
                self.referenced_chunks += 1;
                self.referenced_bytes += reference.length().unwrap_or(0);
                self.referenced_value_bytes += bytes;
            }
            Verdict::Stored(reason) if bytes > 0 => {
                let sum = self.stored.entry((path.into(), reason.clone())).or_default();
                *sum = sum.saturating_add(bytes);
            }
            Verdict::Stored(_) | Verdict::Absent => {}
        }
    }

    pub fn merge(&mut self, other: Self) {
        self.files.extend(other.files);
        self.referenced_chunks += other.referenced_chunks;
        self.referenced_bytes += other.referenced_bytes;
        self.referenced_value_bytes += other.referenced_value_bytes;
        other.stored.into_iter().for_each(|(key, bytes)| *self.stored.entry(key).or_default() += bytes);
    }

    /// Fails if references to `source` would be a large copy of it.
    fn require_mostly_references(&self, source: &str) -> Result<()> {
        let stored = self.stored.values().copied().fold(0, u64::saturating_add);
        if stored <= ALWAYS_STORED_BYTES.max(self.referenced_value_bytes) {
            return Ok(());
        }
        let mut largest: Vec<_> = self.stored.iter().collect();
        largest.sort_by_key(|(_, bytes)| std::cmp::Reverse(**bytes));
        let lines = (largest.iter().take(MOST_NAMED))
            .map(|((path, reason), bytes)| format!("  {}: {}, as {reason}\n", shown(path), size(**bytes)));
        Err(Error::Usage(format!(
            "references would copy most of the data, {} of {}, which cannot be pointed to:\n{}Leave out --virtual to convert it to a store, or leave those variables out with --drop.",
            size(stored),
            size(stored.saturating_add(self.referenced_value_bytes)),
            lines.collect::<String>()
        ))
        .about(source))
    }
}
