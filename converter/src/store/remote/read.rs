//! Reads of objects, and what counts as an absent one.

use std::io::{self, ErrorKind};

use futures::TryStreamExt;
use object_store::client::{HttpError, HttpErrorKind};
use object_store::path::Path;
use object_store::{GetOptions, GetRange, ObjectMeta, ObjectStoreExt};

use super::address::Service;
use super::client::unless_absent;
use super::failure::{Failure, may_hide_absence};
use super::{RemoteStore, UNKNOWN_SIZE, bare};
use crate::store::{ByteRange, Tagged};
use crate::{Error, Result};

/// An error after which the request is repeated.
pub fn wrong_length() -> object_store::Error {
    let cause = HttpError::new(HttpErrorKind::Interrupted, io::Error::other("the answer has a wrong length"));
    object_store::Error::Generic { store: "HTTP", source: cause.into() }
}

impl RemoteStore {
    /// The `outcome` of a read, with None for an absent object.
    pub(super) fn found<T>(&self, outcome: Result<T, Failure>) -> io::Result<Option<T>> {
        match unless_absent(outcome) {
            Err(failure) if failure.is_plain_403() && self.client.root.service != Service::Azure => {
                if self.client.forbidden_is_absent {
                    Ok(None)
                } else {
                    Err(failure.into_forbidden_or_absent())
                }
            }
            other => Ok(other?),
        }
    }

    /// One GET, with all of its body.
    pub(super) async fn get_bytes(
        &self,
        path: &Path,
        options: GetOptions,
    ) -> Result<(ObjectMeta, Vec<u8>), Failure> {
        let attempt = || async {
            let answer = self.client.objects().get_opts(path, options.clone()).await?;
            let (object, length) = (answer.meta.clone(), answer.range.end - answer.range.start);
            let mut bytes = Vec::new();
            // The length is only the server's claim, so a failure here is left to show later.
            let _ = bytes.try_reserve_exact(length as usize);
            let mut body = answer.into_stream();
            while let Some(piece) = body.try_next().await? {
                bytes.extend_from_slice(&piece);
            }
            if length != UNKNOWN_SIZE && length != bytes.len() as u64 {
                return Err(wrong_length());
            }
            Ok((object, bytes))
        };
        self.client.request(attempt).await
    }

    pub(super) async fn head(&self, path: &Path) -> io::Result<Option<ObjectMeta>> {
        let outcome = self.client.request(|| self.client.objects().head(path)).await;
        // A presigned URL, also one that a login redirects to, allows GET alone.
        let needs_get = match &outcome {
            Ok(object) => object.size == UNKNOWN_SIZE,
            Err(it) => {
                self.client.root.service == Service::Web && matches!(it.status(), Some(403 | 405 | 501))
            }
        };
        self.found(if needs_get { self.describe_by_get(path).await } else { outcome })
    }

    async fn describe_by_get(&self, path: &Path) -> Result<ObjectMeta, Failure> {
        let measure = || async {
            let answer = self.client.objects().get(path).await?;
            let mut object = answer.meta.clone();
            if object.size == UNKNOWN_SIZE {
                let add = |size, piece: bytes::Bytes| std::future::ready(Ok(size + piece.len() as u64));
                object.size = answer.into_stream().try_fold(0, add).await?;
            }
            Ok(object)
        };
        match self.get_bytes(path, GetOptions::new().with_range(Some(0..1_u64))).await {
            Err(it) if matches!(it.kind(), ErrorKind::Unsupported | ErrorKind::UnexpectedEof) => {
                self.client.request(measure).await
            }
            other => other.map(|(object, _)| object),
        }
    }

    pub(super) async fn fetch(&self, key: &str, part: &ByteRange) -> io::Result<Option<Tagged>> {
        let path = self.path(key)?;
        let tag = |object: &ObjectMeta| object.e_tag.as_deref().map(|it| bare(it).to_owned());
        let (range, length) = match part {
            ByteRange::Whole => (None, None),
            ByteRange::Range(range) if !range.is_empty() => {
                (Some(range.clone().into()), Some(range.end - range.start))
            }
            ByteRange::Suffix(length @ 1..) if self.client.root.service != Service::Azure => {
                (Some(GetRange::Suffix(*length)), Some(*length))
            }
            // No server has empty ranges, and Azure has no suffixes.
            _ => {
                let Some(object) = self.head(&path).await? else { return Ok(None) };
                let range = part.within(object.size)?;
                if range.is_empty() {
                    return Ok(Some((Vec::new(), tag(&object))));
                }
                (Some(range.clone().into()), Some(range.end - range.start))
            }
        };
        let found = self.found(self.get_bytes(&path, GetOptions::new().with_range(range)).await)?;
        if found.as_ref().zip(length).is_some_and(|((_, bytes), length)| bytes.len() as u64 != length) {
            return Err(io::Error::new(ErrorKind::UnexpectedEof, "the object is cut off"));
        }
        Ok(found.map(|(object, bytes)| (bytes, tag(&object))))
    }

    /// Fetches several parts at once. Those that are refused as absent ones may be do not fail the others.
    pub(super) fn fetch_each(&self, requests: &[(String, ByteRange)]) -> Result<Vec<Result<Option<Tagged>>>> {
        let one = |key, part| async move {
            match self.fetch(key, part).await {
                Err(cause) if cause.kind() != ErrorKind::PermissionDenied => Err(cause),
                other => Ok(other.map_err(Error::io("read", self.url(key)))),
            }
        };
        self.run_all("read", requests, one)
    }

    /// Whether one of these small objects is there. If none is, and one was refused, the error is that refusal.
    pub fn holds_any(&self, keys: &[&str]) -> Result<bool> {
        // A GET, since only its answer tells of a missing bucket.
        let requests: Vec<_> = keys.iter().map(|key| ((*key).to_owned(), ByteRange::Whole)).collect();
        let mut refusal = None;
        for found in self.fetch_each(&requests)? {
            match found {
                Ok(Some(_)) => return Ok(true),
                Ok(None) => {}
                Err(error) if may_hide_absence(&error) => refusal = refusal.or(Some(error)),
                Err(error) => return Err(error),
            }
        }
        refusal.map_or(Ok(false), Err)
    }
}
