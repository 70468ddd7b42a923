//! Writes that happen only under a condition: the version of the object, or the consent of a guard.

use std::io::{self, ErrorKind};

use object_store::{ObjectStoreExt, PutMode, UpdateVersion};

use super::RemoteStore;
use super::client::unless_absent;
use super::failure::Failure;
use crate::store::Version;

impl RemoteStore {
    /// A request that changes the store. It may wait its turn and be repeated for many seconds, so the guard is
    /// asked before each attempt.
    pub(super) async fn write<T, F>(&self, attempt: impl Fn() -> F) -> Result<T, Failure>
    where
        F: Future<Output = object_store::Result<T>>,
    {
        let guarded = || async {
            let refused = |error: crate::Error| object_store::Error::Generic {
                store: "guard",
                source: error.to_string().into(),
            };
            self.guard.iter().try_for_each(|guard| guard()).map_err(refused)?;
            attempt().await
        };
        self.client.request(guarded).await
    }

    pub(super) async fn fetch_versioned(&self, key: &str) -> io::Result<Option<(Vec<u8>, Version)>> {
        let path = self.path(key)?;
        let attempt = || async {
            let answer = self.client.objects().get(&path).await?;
            let version = Version { tag: answer.meta.e_tag.clone(), generation: answer.meta.version.clone() };
            Ok((answer.bytes().await?.to_vec(), version))
        };
        Ok(unless_absent(self.client.urgent_request(attempt).await)?)
    }

    pub(super) async fn send_if(
        &self,
        key: &str,
        bytes: &[u8],
        expected: Option<&Version>,
    ) -> io::Result<Option<Version>> {
        let path = self.client.bucket().and(self.path(key))?;
        let mode = expected.cloned().map_or(PutMode::Create, |Version { tag, generation }| {
            PutMode::Update(UpdateVersion { e_tag: tag, version: generation })
        });
        let attempt = || self.client.objects().put_opts(&path, bytes.to_vec().into(), mode.clone().into());
        match self.client.urgent_request(attempt).await {
            Ok(answer) => Ok(Some(Version { tag: answer.e_tag, generation: answer.version })),
            Err(failure) if failure.kind() == ErrorKind::AlreadyExists => Ok(None),
            Err(failure) if expected.is_some() && failure.is_absence() => Ok(None),
            Err(failure) => Err(failure.into()),
        }
    }
}
