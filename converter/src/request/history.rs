//! The requests that show the history of an Icechunk repository, and go back in it.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{BucketOptions, Context, Report, Request};
use crate::error::Place;
use crate::store::icechunk::{Commit, Repository, is_repository};
use crate::store::{self, Store};
use crate::transaction::CommitOptions;
use crate::{Error, Result, text};

/// Lists the commits that lead to a branch, a tag or a snapshot.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct LogRequest {
    /// A folder or a URL.
    pub repository: String,
    /// The newest commit to list, if not that of `main`.
    #[serde(deserialize_with = "text::one")]
    pub at: Option<String>,
    #[serde(flatten)]
    pub buckets: BucketOptions,
}

/// The outcome of a [`LogRequest`].
#[derive(Clone, Debug, Serialize)]
pub struct History {
    pub repository: String,
    /// Newest first.
    pub commits: Vec<Commit>,
}

/// Sets a branch to a snapshot, or starts a new branch there. No commit is removed.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct ResetRequest {
    /// A folder or a URL.
    pub repository: String,
    /// A branch, a tag or a snapshot.
    pub to: String,
    /// The branch to set, if not `main`.
    #[serde(deserialize_with = "text::one")]
    pub branch: Option<String>,
    #[serde(flatten)]
    pub buckets: BucketOptions,
}

/// The outcome of a [`ResetRequest`].
#[derive(Clone, Debug, Serialize)]
pub struct ResetReport {
    pub repository: String,
    pub branch: String,
    pub snapshot: String,
    /// Where the branch was, unless it is new.
    pub previous: Option<String>,
}

fn open(store: Arc<dyn Store>) -> Result<Arc<Repository>> {
    if !is_repository(&*store)? {
        let remedy = "Check the path. Only a store that was made with `convert --icechunk`, or by Icechunk's own \
            package, has a history.";
        return Err(Place::file(store.location()).error("is not an Icechunk repository", remedy));
    }
    Repository::open(store, true)
}

impl Request for LogRequest {
    type Report = History;

    fn run(&self, context: &Context<'_>) -> Result<History> {
        let repository = open(store::open(&self.repository, &self.buckets.for_destination(context)?)?)?;
        let commits = repository.log(repository.resolve(self.at.as_deref(), "--at")?)?;
        Ok(History { repository: repository.location(), commits })
    }
}

impl Report for History {}

impl Request for ResetRequest {
    type Report = ResetReport;

    fn run(&self, context: &Context<'_>) -> Result<ResetReport> {
        if self.to.is_empty() {
            return Err(Error::Usage(
                "name the snapshot to go to with --to. `zarrsmith log` lists them.".into(),
            ));
        }
        let options = CommitOptions { branch: self.branch.clone(), message: None };
        let branch = options.branch()?;
        let repository = open(store::open(&self.repository, &self.buckets.for_destination(context)?)?)?;
        let (previous, snapshot) = (repository.tip(branch)?, repository.resolve(Some(&self.to), "--to")?);
        if previous.as_ref() != Some(&snapshot) {
            repository.move_branch(branch, previous.as_ref(), &snapshot)?;
        }
        Ok(ResetReport {
            repository: repository.location(),
            branch: branch.into(),
            snapshot: snapshot.to_string(),
            previous: previous.map(|it| it.to_string()),
        })
    }
}

impl Report for ResetReport {}
