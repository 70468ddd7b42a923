//! Reads of one file by ranges, all tied to the content that the first one found.

use std::io::{self, ErrorKind};
use std::ops::Range;

use futures::TryStreamExt;
use object_store::{GetOptions, ObjectMeta};
use serde::{Deserialize, Serialize};

use super::client::unless_absent;
use super::download::version;
use super::read::wrong_length;
use super::{RemoteStore, bare};
use crate::Result;
use crate::store::ByteRange;

/// One content of a remote file.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Pinned {
    pub size: u64,
    /// Its entity tag, or else its date.
    pub version: Option<String>,
}

/// What the first request for a file shows.
pub enum Probe {
    /// The file, and its first bytes.
    Ranges(Pinned, Vec<u8>),
    /// The server gives no parts of the file, or the file is empty.
    NoRanges,
}

impl Pinned {
    fn of(object: &ObjectMeta) -> Self {
        Self { size: object.size, version: version(object) }
    }

    /// `If-Match` never matches a weak tag.
    fn strong_tag(&self) -> Option<String> {
        self.version.clone().filter(|it| it.starts_with('"'))
    }

    fn is(&self, other: &Self) -> bool {
        self.size == other.size && self.version.as_deref().map(bare) == other.version.as_deref().map(bare)
    }
}

impl RemoteStore {
    /// Fetches up to `first_bytes` of the object at the store's own URL. None if it is absent.
    pub fn probe(&self, first_bytes: u64) -> Result<Option<Probe>> {
        self.run("read", "", async {
            let options = GetOptions::new().with_range(Some(0..first_bytes.max(1)));
            match self.get_bytes(&self.path("")?, options).await {
                Err(it) if matches!(it.kind(), ErrorKind::Unsupported | ErrorKind::UnexpectedEof) => {
                    Ok(Some(Probe::NoRanges))
                }
                other => Ok(self.found(other)?.map(|(it, bytes)| Probe::Ranges(Pinned::of(&it), bytes))),
            }
        })
    }

    /// Hands `range` of the object at the store's own URL to `sink`, in pieces with their offsets in the range. A repeated
    /// request starts at zero again. False if the object is no longer the `pinned` one.
    pub fn read_pinned(
        &self,
        pinned: &Pinned,
        range: Range<u64>,
        sink: &(dyn Fn(u64, &[u8]) -> io::Result<()> + Sync),
    ) -> Result<bool> {
        self.run("read", "", async {
            if ByteRange::Range(range.clone()).within(pinned.size)?.is_empty() {
                return Ok(true);
            }
            let (path, length) = (self.path("")?, range.end - range.start);
            let options = GetOptions::new().with_range(Some(range)).with_if_match(pinned.strong_tag());
            // The inner error is the sink's, and is not retried.
            let attempt = || async {
                let answer = self.client.objects().get_opts(&path, options.clone()).await?;
                // Not every server heeds If-Match.
                if !pinned.is(&Pinned::of(&answer.meta)) {
                    return Ok(Ok(false));
                }
                let (mut body, mut offset) = (answer.into_stream(), 0);
                while let Some(piece) = body.try_next().await? {
                    let end = offset + piece.len() as u64;
                    if end > length {
                        return Err(wrong_length());
                    }
                    if let Err(error) = sink(offset, &piece) {
                        return Ok(Err(error));
                    }
                    offset = end;
                }
                if offset == length { Ok(Ok(true)) } else { Err(wrong_length()) }
            };
            match self.client.request(attempt).await {
                Err(failure) if matches!(failure.status(), Some(412 | 416)) => Ok(false),
                Err(failure) if failure.kind() == ErrorKind::Unsupported => {
                    let now = self.head(&path).await?;
                    if now.is_some_and(|it| pinned.is(&Pinned::of(&it))) {
                        Err(failure.into())
                    } else {
                        Ok(false)
                    }
                }
                other => unless_absent(other)?.unwrap_or(Ok(false)),
            }
        })
    }
}
