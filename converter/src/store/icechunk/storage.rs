//! Our [`Store`] as the crate's `Storage`. It brings the same credentials as elsewhere, and on a disk the
//! compare-and-swap and the flush that the crate's own back end lacks.

use std::ops::{ControlFlow, Range};
use std::pin::Pin;
use std::sync::Arc;
use std::{fmt, io};

use async_trait::async_trait;
use bytes::Bytes;
use chrono::{DateTime, Utc};
use futures::stream::{self, BoxStream, Stream, StreamExt};
use icechunk::format::{CONFIG_FILE_PATH, REPO_INFO_FILE_PATH, V1_REFS_FILE_PATH};
use icechunk::storage::{
    DeleteObjectsResult, ETag, Generation, GetModifiedResult, ListInfo, Settings, Storage, StorageError,
    StorageErrorKind, StorageInfo, StorageResult, VersionInfo, VersionedUpdateResult,
};
use serde::Serialize;

use crate::model::split_path;
use crate::store::{ByteRange, LocalStore, Store, Version};
use crate::{Error, Result};

#[derive(Clone, Serialize)]
pub struct StoreStorage {
    #[serde(skip)]
    objects: Arc<dyn Store>,
    sync: bool,
}

/// Compare-and-swap on a file that names the branches. Torn, it would lose the whole history, so it is flushed
/// whatever the user asks.
pub fn swap(
    objects: &dyn Store,
    key: &str,
    bytes: &[u8],
    expected: Option<&Version>,
) -> Result<Option<Version>> {
    if objects.is_remote() {
        return objects.put_if(key, bytes, expected);
    }
    // The swap needs no lock between two writers. Among three, one that stalls in it could put another's outdated
    // file in place, so they take turns wherever the file system has locks.
    let _turn = std::fs::File::open(objects.location()).and_then(|folder| folder.lock().map(|()| folder));
    LocalStore::new(objects.location()).flushing_each().put_if(key, bytes, expected)
}

fn is_replaced(key: &str) -> bool {
    [REPO_INFO_FILE_PATH, CONFIG_FILE_PATH, V1_REFS_FILE_PATH].contains(&key.split('/').next().unwrap_or(key))
}

fn info_of(version: Version) -> VersionInfo {
    VersionInfo { etag: version.tag.map(ETag), generation: version.generation.map(Generation) }
}

fn version_of(info: &VersionInfo) -> Option<Version> {
    (!info.is_create()).then(|| Version { tag: info.etag().cloned(), generation: info.generation().cloned() })
}

fn outcome(version: Option<Version>) -> VersionedUpdateResult {
    let updated = |version| VersionedUpdateResult::Updated { new_version: info_of(version) };
    version.map_or(VersionedUpdateResult::NotOnLatestVersion, updated)
}

fn present<T>(found: Option<T>) -> StorageResult<T> {
    found.ok_or_else(|| StorageError::capture(StorageErrorKind::ObjectNotFound))
}

fn failure(error: impl std::error::Error + Send + Sync + 'static) -> StorageError {
    StorageError::capture(StorageErrorKind::ObjectStore(Box::new(error)))
}

impl StoreStorage {
    pub fn new(objects: &Arc<dyn Store>, sync: bool) -> Self {
        Self { objects: objects.clone(), sync }
    }

    /// Stores block, so they are called outside the runtime's own thread.
    async fn call<T: Send + 'static>(
        &self,
        key: &str,
        work: impl FnOnce(&Arc<dyn Store>, &str) -> Result<T> + Send + 'static,
    ) -> StorageResult<T> {
        let (objects, key) = (self.objects.clone(), key.to_owned());
        tokio::task::spawn_blocking(move || work(&objects, &key)).await.map_err(failure)?.map_err(failure)
    }

    async fn fetch(&self, key: &str, range: Option<Range<u64>>) -> StorageResult<(Vec<u8>, VersionInfo)> {
        let found = self.call(key, |objects, key| match range {
            None if is_replaced(key) => match objects.get_versioned(key) {
                // The crate always asks for it, and a server that keeps its listing private refuses an absent key.
                Err(Error::Io { cause, .. })
                    if key == super::MAIN_IN_FORMAT_1 && cause.kind() == io::ErrorKind::PermissionDenied =>
                {
                    Ok(None)
                }
                other => other,
            },
            _ => {
                let bytes = objects.get(key, range.map_or(ByteRange::Whole, ByteRange::Range))?;
                Ok(bytes.map(|it| (it, Version::default())))
            }
        });
        present(found.await?).map(|(bytes, version)| (bytes, info_of(version)))
    }

    async fn list(&self, folder: &str) -> StorageResult<Vec<ListInfo<String>>> {
        let listing = self.call(folder.trim_end_matches('/'), |objects, folder| {
            let mut found = Vec::new();
            objects.list_objects(folder, &mut |object| {
                found.push(ListInfo {
                    id: object.key[folder.len()..].trim_start_matches('/').to_owned(),
                    created_at: object.modified.unwrap_or(std::time::UNIX_EPOCH).into(),
                    size_bytes: object.bytes,
                });
                ControlFlow::Continue(())
            })?;
            Ok(found)
        });
        listing.await
    }
}

#[async_trait]
impl Storage for StoreStorage {
    // With these two, the crate could send a session to another process. Ours never are.
    fn typetag_name(&self) -> &'static str {
        "zarrsmith"
    }

    fn typetag_deserialize(&self) {}

    fn storage_info(&self) -> StorageInfo {
        StorageInfo { backend_type: "zarrsmith", fields: vec![("location", self.to_string())] }
    }

    /// The store itself refuses what it may not write.
    async fn can_write(&self) -> StorageResult<bool> {
        Ok(true)
    }

    async fn get_object_range(
        &self,
        _: &Settings,
        path: &str,
        range: Option<&Range<u64>>,
    ) -> StorageResult<(Pin<Box<dyn Stream<Item = Result<Bytes, StorageError>> + Send>>, VersionInfo)> {
        let (bytes, version) = self.fetch(path, range.cloned()).await?;
        Ok((stream::iter([Ok(Bytes::from(bytes))]).boxed(), version))
    }

    async fn get_object_conditional(
        &self,
        _: &Settings,
        path: &str,
        previous: Option<&VersionInfo>,
    ) -> StorageResult<GetModifiedResult> {
        let (bytes, new_version) = self.fetch(path, None).await?;
        Ok(match previous.is_some_and(|it| !it.is_create() && *it == new_version) {
            true => GetModifiedResult::OnLatestVersion,
            false => GetModifiedResult::Modified { data: Box::pin(io::Cursor::new(bytes)), new_version },
        })
    }

    async fn put_object(
        &self,
        _: &Settings,
        path: &str,
        bytes: Bytes,
        _: Option<&str>,
        _: Vec<(String, String)>,
        previous: Option<&VersionInfo>,
    ) -> StorageResult<VersionedUpdateResult> {
        let (condition, sync) = (previous.map(version_of), self.sync);
        let written = self.call(path, move |objects, key| match condition {
            // This makes a commit visible, so all that it names goes to the disk first.
            Some(expected) => {
                sync.then(|| objects.sync()).transpose()?;
                swap(&**objects, key, &bytes, expected.as_ref())
            }
            None => objects.put(key, &bytes).map(|()| Some(Version::default())),
        });
        written.await.map(outcome)
    }

    async fn copy_object(
        &self,
        _: &Settings,
        from: &str,
        to: &str,
        _: Option<&str>,
        version: &VersionInfo,
    ) -> StorageResult<VersionedUpdateResult> {
        let (bytes, found) = self.fetch(from, None).await?;
        if found != *version {
            return Ok(outcome(None));
        }
        self.call(to, move |objects, key| objects.put(key, &bytes)).await?;
        Ok(outcome(Some(Version::default())))
    }

    async fn list_objects<'a>(
        &'a self,
        _: &Settings,
        prefix: &str,
    ) -> StorageResult<BoxStream<'a, StorageResult<ListInfo<String>>>> {
        Ok(stream::iter(self.list(prefix).await?).map(Ok).boxed())
    }

    /// Expiry and garbage collection are left to Icechunk's own tools, and nothing else deletes.
    async fn delete_batch(
        &self,
        _: &Settings,
        _: &str,
        _: Vec<(String, u64)>,
    ) -> StorageResult<DeleteObjectsResult> {
        Err(failure(io::Error::from(io::ErrorKind::Unsupported)))
    }

    /// The crate compares this with our clock before it commits.
    async fn get_object_last_modified(&self, path: &str, _: &Settings) -> StorageResult<DateTime<Utc>> {
        let (folder, name) = split_path(path);
        present(self.list(folder).await?.into_iter().find(|it| it.id == name).map(|it| it.created_at))
    }
}

impl icechunk_types::sealed::Sealed for StoreStorage {}

impl fmt::Display for StoreStorage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.objects.location())
    }
}

impl fmt::Debug for StoreStorage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}
