//! Branches, tags and the commits behind them.

use std::collections::BTreeMap;
use std::ops::ControlFlow;
use std::pin::pin;

use futures::TryStreamExt;
use icechunk::format::SnapshotId;
use icechunk::format::snapshot::{SnapshotInfo, SnapshotProperties};
use icechunk::repository::VersionInfo;
use serde::Serialize;
use serde_json::Value;

use super::{MAIN, Repository};
use crate::{Error, Result};

/// Our entry in a commit's metadata, and the member of it that names the transaction.
pub(super) const OWN_METADATA: &str = "zarrsmith";
pub(super) const TRANSACTION: &str = "transaction";

/// One version of a repository.
#[derive(Clone, Debug, Serialize)]
pub struct Commit {
    /// The id by which `--at` takes it.
    pub snapshot: String,
    /// In UTC, as RFC 3339 writes it.
    pub time: String,
    pub message: String,
    /// The branches and tags that are at this commit.
    pub branches: Vec<String>,
    pub tags: Vec<String>,
    pub metadata: Value,
}

/// The transaction of ours that made the commit with this `metadata`.
pub(super) fn transaction_of(metadata: &SnapshotProperties) -> Option<&str> {
    metadata.get(OWN_METADATA)?.get(TRANSACTION)?.as_str()
}

impl Repository {
    /// The names of the branches.
    pub fn branches(&self) -> Result<Vec<String>> {
        Ok(self.run(self.inner.list_branches())?.into_iter().collect())
    }

    /// The latest commit of `branch`, if there is such a branch.
    pub fn tip(&self, branch: &str) -> Result<Option<SnapshotId>> {
        let exists = branch == MAIN || self.branches()?.iter().any(|it| it == branch);
        exists.then(|| self.run(self.inner.lookup_branch(branch))).transpose()
    }

    /// The snapshot that a branch, a tag or an id stands for, which was given with `flag`.
    pub fn resolve(&self, name: Option<&str>, flag: &str) -> Result<SnapshotId> {
        let Some(name) = name.map(str::trim) else { return self.run(self.inner.lookup_branch(MAIN)) };
        let tags = self.run(self.inner.list_tags())?;
        let tagged = tags.contains(name).then(|| self.run(self.inner.lookup_tag(name))).transpose()?;
        let problem = match (self.tip(name)?, tagged) {
            (Some(tip), Some(tagged)) if tip != tagged => format!(
                "{name:?} is both a branch, at {tip}, and a tag, at {tagged}. Give the id that you mean."
            ),
            (Some(id), _) | (_, Some(id)) => return Ok(id),
            _ => {
                if let Ok(id) = SnapshotId::try_from(name) {
                    match self.run(self.inner.lookup_snapshot(&id)) {
                        Err(Error::Source { .. }) => {}
                        found => return found.map(|_| id),
                    }
                }
                format!(
                    "there is no branch, tag or snapshot {name:?}. The branches are {}, and `zarrsmith log` lists \
                     their tags and snapshots.",
                    self.branches()?.join(", ")
                )
            }
        };
        Err(Error::Usage(format!("{flag}: {problem}")).about(&self.location()))
    }

    /// Visits the commit `start`, and then each of those before it.
    fn walk(&self, start: SnapshotId, mut visit: impl FnMut(SnapshotInfo) -> ControlFlow<()>) -> Result<()> {
        let mut commits = pin!(self.run(self.inner.ancestry(&VersionInfo::SnapshotId(start)))?);
        while let Some(commit) = self.run(commits.try_next())? {
            if visit(commit).is_break() {
                break;
            }
        }
        Ok(())
    }

    /// The commits up to `last`, newest first.
    pub fn log(&self, last: SnapshotId) -> Result<Vec<Commit>> {
        let mut names = BTreeMap::<_, (Vec<_>, Vec<_>)>::new();
        for branch in self.branches()? {
            names.entry(self.run(self.inner.lookup_branch(&branch))?).or_default().0.push(branch);
        }
        for tag in self.run(self.inner.list_tags())? {
            names.entry(self.run(self.inner.lookup_tag(&tag))?).or_default().1.push(tag);
        }
        let mut commits = Vec::new();
        self.walk(last, |SnapshotInfo { id, flushed_at, message, metadata, .. }| {
            let (branches, tags) = names.remove(&id).unwrap_or_default();
            let time = flushed_at.to_rfc3339_opts(chrono::SecondsFormat::Secs, true);
            let metadata = Value::Object(metadata.into_iter().collect());
            commits.push(Commit { snapshot: id.to_string(), time, message, branches, tags, metadata });
            ControlFlow::Continue(())
        })?;
        Ok(commits)
    }

    /// The empty snapshot with which the repository began.
    pub fn first(&self) -> Result<SnapshotId> {
        let mut first = self.resolve(None, "")?;
        self.walk(first.clone(), |commit| {
            first = commit.id;
            ControlFlow::Continue(())
        })?;
        Ok(first)
    }

    /// The commit that our `transaction` has made on `branch`, if any.
    pub fn commit_of(&self, transaction: &str, branch: &str) -> Result<Option<SnapshotId>> {
        let (Some(tip), mut found) = (self.tip(branch)?, None) else { return Ok(None) };
        self.walk(tip, |commit| {
            found = (transaction_of(&commit.metadata) == Some(transaction)).then_some(commit.id);
            if found.is_some() { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
        })?;
        Ok(found)
    }

    /// Moves `branch` from the snapshot at which it was seen, or starts it if there was none. No commit is removed.
    pub fn move_branch(&self, branch: &str, from: Option<&SnapshotId>, to: &SnapshotId) -> Result<()> {
        let moved = match from {
            Some(from) => self.run(self.inner.reset_branch(branch, to, Some(from))),
            None => self.run(self.inner.create_branch(branch, to)),
        };
        if let Err(error) = moved {
            match self.tip(branch) {
                // Only the answer was lost.
                Ok(now) if now.as_ref() == Some(to) => {}
                Ok(now) if now.as_ref() != from => return Err(self.moved_on(branch)),
                _ => return Err(error),
            }
        }
        self.flush()
    }

    /// The error for a command that another writer has overtaken.
    pub(super) fn moved_on(&self, branch: &str) -> Error {
        Error::Destination {
            location: self.location(),
            problem: format!(
                "another writer has changed the branch {branch} meanwhile, so nothing was changed"
            ),
            remedy: "See what it did with `zarrsmith log`, and run the command again.".into(),
        }
    }
}
