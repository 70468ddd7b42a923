//! Copies an object of any size to a file, in pieces that are fetched and retried separately.

use std::fs::File;
use std::io::{self, ErrorKind};
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::sync::atomic::{AtomicBool, Ordering};

use futures::{StreamExt, TryStreamExt, stream};
use object_store::path::Path;
use object_store::{GetOptions, ObjectMeta};

use super::client::unless_absent;
use super::failure::Failure;
use super::{Pinned, Probe, RemoteStore};
use crate::Result;

const PIECE_BYTES: u64 = 8 << 20;
const PIECES_AT_ONCE: usize = 8;

/// What tells one content of an object from the next. object_store dates one of unknown age to 1970.
pub fn version(object: &ObjectMeta) -> Option<String> {
    object
        .e_tag
        .clone()
        .or_else(|| (object.last_modified.timestamp() != 0).then(|| object.last_modified.to_string()))
}

impl RemoteStore {
    /// Copies the object at the store's own URL to `file`, and gives its size and any version. It goes on from the
    /// `probe`, if there was one. `make_room` hears the size once a first piece has told it. There is no HEAD request,
    /// which a presigned URL would refuse.
    pub fn download(
        &self,
        file: &File,
        probe: Option<Probe>,
        cancelled: &AtomicBool,
        make_room: impl FnOnce(u64) -> Result<()>,
    ) -> Result<Option<(u64, Option<String>)>> {
        let first = self.run("download", "", async {
            let path = self.path("")?;
            let first = match probe {
                Some(Probe::Ranges(Pinned { size, version }, bytes)) => {
                    return file
                        .write_all_at(&bytes, 0)
                        .map(|()| Some(((size, version), bytes.len() as u64)));
                }
                Some(Probe::NoRanges) => self.copy_piece(&path, None, file, cancelled).await,
                None => match self.copy_piece(&path, Some(0..PIECE_BYTES), file, cancelled).await {
                    // The server has no ranges, or the object no bytes.
                    Err(it) if matches!(it.kind(), ErrorKind::Unsupported | ErrorKind::UnexpectedEof) => {
                        self.copy_piece(&path, None, file, cancelled).await
                    }
                    other => other,
                },
            };
            Ok(unless_absent(first)?.transpose()?.map(|(it, copied)| ((it.size, version(&it)), copied)))
        })?;
        let Some((object, copied)) = first else { return Ok(None) };
        let (size, expected) = (object.0, &object);
        make_room(size)?;
        let copy = |start: u64| async move {
            let range = start..size.min(start + PIECE_BYTES);
            let (now, _) = self.copy_piece(&self.path("")?, Some(range), file, cancelled).await??;
            let is_same = (now.size, version(&now)) == *expected;
            if is_same { Ok(()) } else { Err(io::Error::other("it changed during the download")) }
        };
        let pieces = stream::iter((copied..size).step_by(PIECE_BYTES as usize)).map(copy);
        self.run("download", "", pieces.buffer_unordered(PIECES_AT_ONCE).try_collect::<()>())?;
        Ok(Some(object))
    }

    /// Gives the object and the end of what was copied. The inner error is the file's, and is not retried.
    async fn copy_piece(
        &self,
        path: &Path,
        range: Option<Range<u64>>,
        file: &File,
        cancelled: &AtomicBool,
    ) -> Result<io::Result<(ObjectMeta, u64)>, Failure> {
        let attempt = || async {
            let options = GetOptions::new().with_range(range.clone());
            let answer = self.client.objects().get_opts(path, options).await?;
            let (object, Range { mut start, end }) = (answer.meta.clone(), answer.range.clone());
            let mut body = answer.into_stream();
            while let Some(bytes) = body.try_next().await? {
                if cancelled.load(Ordering::Relaxed) {
                    return Ok(Err(ErrorKind::Interrupted.into()));
                }
                if let Err(error) = file.write_all_at(&bytes, start) {
                    return Ok(Err(error));
                }
                start += bytes.len() as u64;
            }
            Ok(if object.size == super::UNKNOWN_SIZE {
                Ok((ObjectMeta { size: start, ..object }, start))
            } else if start == end {
                Ok((object, end))
            } else {
                Err(io::Error::other("the answer has a wrong length"))
            })
        };
        self.client.request(attempt).await
    }
}
