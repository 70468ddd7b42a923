//! The back end of an Icechunk repository: a transaction is one commit to a branch.
//!
//! Chunks go into the repository, where no snapshot names them until the commit. So an edit that is killed has
//! changed nothing, and needs no record. Each branch has two folders of ours in the repository: one for the lease of
//! an edit, and one for the lease, the record and the journal of a conversion.

mod branch;

use std::sync::{Arc, Mutex};

pub(super) use branch::Branch;
pub use branch::{CommitOptions, CommitReport};
use serde_json::{Value, json};

use super::record::{ConvertIntent, Staged};
use super::{Backend, Blueprint, ChangeKind, Destination, Record, Transaction, WORK_FOLDER};
use crate::model::split_path;
use crate::store::icechunk::Staging;
use crate::store::{Guarded, MARK, Store};
use crate::{Result, lock};

/// A commit names so many of its sources. Every reader of the repository fetches what all commits say.
const MOST_NAMED: usize = 3;
const MOST_RECORDED: usize = 20;

/// The commit that a transaction is making.
pub(super) struct Commit {
    staging: Mutex<Staging>,
    /// Its view, guarded by the lease.
    pub store: Arc<dyn Store>,
    /// Whether to commit even if no value and no document has changed.
    is_forced: bool,
}

/// See [`Transaction::recover`]. A commit is never half made, so this only clears what a killed writer has left.
pub(super) fn recover(destination: &Destination, branch: &Branch, sync: bool) -> Result<()> {
    for backend in [Backend::InPlace, Backend::Icechunk] {
        let work = destination.site_of(backend).store;
        let record = Record::read(&*work, destination.location())?;
        let has_ended = match record.as_ref().and_then(Record::conversion) {
            Some(intent) => intent.is_committing,
            None => work.size(MARK)?.is_some(),
        };
        if !has_ended {
            continue;
        }
        let (mut transaction, _) = Transaction::lock(destination, backend, sync)?;
        let staged = transaction.record.as_ref().and_then(|it| it.conversion()?.staged.clone());
        if let Some((Staged { transaction: name, .. }, repository)) = staged.zip(branch.repository())
            && repository.commit_of(&name, &branch.name)?.is_some()
        {
            transaction.flush()?;
            Staging::end(&branch.conversion, &name)?;
            transaction.close()?;
        }
        branch.refresh()?;
    }
    Ok(())
}

impl<'a> Transaction<'a> {
    pub(super) fn begin_edit_of(branch: &Branch, mut it: Self, kind: ChangeKind) -> Result<Self> {
        branch.refresh()?;
        let staging = Staging::edit(branch.admit(it.destination, kind)?, &branch.name);
        it.stage(staging, kind == ChangeKind::Manifest);
        Ok(it)
    }

    pub(super) fn begin_conversion_of(branch: &Branch, mut it: Self, blueprint: Blueprint) -> Result<Self> {
        let (destination, permission) = (it.destination, blueprint.permission);
        let parent = branch.prepare(destination)?;
        let earlier = it.record.as_ref().and_then(Record::conversion).cloned();
        if branch.choose(destination, earlier.as_ref(), permission)?.is_none() {
            return Err(
                destination.refusal("another writer has just finished here", "Run the command again.")
            );
        }
        let resumes = permission.resume || (!permission.overwrite && earlier.is_some());
        resumes.then(|| it.require_same_recipe(earlier.as_ref(), &blueprint)).transpose()?;
        let Blueprint { recipe, footprint, .. } = blueprint;
        let mut kept = None;
        if let Some(ConvertIntent { staged: Some(staged), is_committing, .. }) = earlier.as_ref() {
            if resumes
                && earlier.as_ref().is_some_and(|it| it.recipe == recipe)
                && Staging::is_intact(&branch.conversion, &staged.transaction)?
            {
                // With --no-sync, a power cut can lose the record of a commit that was made.
                kept = Some((staged.clone(), *is_committing || staged.parent != parent.id.to_string()));
            } else {
                // Its chunks are left to Icechunk's garbage collection.
                Staging::end(&branch.conversion, &staged.transaction)?;
            }
        }
        it.earlier = it.record.clone().filter(|_| kept.is_some());
        if kept.is_none() {
            it.site.remove_below(WORK_FOLDER)?;
            it.flush()?;
        }
        let (goes_on, is_committing) = (kept.is_some(), kept.as_ref().is_some_and(|it| it.1));
        let (transaction, message) =
            kept.map_or_else(|| (Staging::new_transaction(), None), |(it, _)| (it.transaction, it.message));
        let message = branch.message.clone().or(message);
        let staged = Staged { transaction: transaction.clone(), parent: parent.id.to_string(), message };
        let mut staging = Staging::conversion(&branch.conversion, transaction, parent, &branch.name);
        (staging.may_be_committed, staging.message) =
            (is_committing, staged.message.clone().unwrap_or_default());
        staging.start(goes_on)?;
        it.stage(staging, false);
        it.announce(Record::Convert(ConvertIntent {
            recipe,
            footprint: Some(footprint),
            replaced: None,
            is_committing,
            has_met_bad_source: false,
            staged: Some(staged),
        }))?;
        Ok(it)
    }

    fn stage(&mut self, mut staging: Staging, is_forced: bool) {
        if let Some(message) = self.destination.branch.as_ref().and_then(|it| it.message.clone()) {
            staging.message = message;
        }
        let view: Arc<dyn Store> = Arc::new(staging.view.clone());
        let store = Arc::new(Guarded::new(&view, self.guard()));
        self.commit = Some(Commit { staging: Mutex::new(staging), store, is_forced });
    }

    /// Has `work` act on the commit in the making, if the destination is a repository.
    pub(super) fn with_staging(&self, work: impl FnOnce(&mut Staging) -> Result<()>) -> Result<()> {
        self.commit.as_ref().map_or(Ok(()), |it| work(&mut lock(&it.staging)))
    }

    /// Says what a repository's commit is: the `command`, its `sources`, and the `options` that replay it. The
    /// repository may be public, so it gets the sources' names without their paths.
    pub fn explain(&self, command: &str, sources: &[String], options: Value) {
        let Some(commit) = &self.commit else { return };
        let names: Vec<_> =
            sources.iter().map(|it| split_path(it.split('?').next().unwrap_or(it)).1).collect();
        let mut staging = lock(&commit.staging);
        if staging.message.is_empty() {
            let named = match &names[..] {
                [first, .., last] if names.len() > MOST_NAMED => {
                    format!("{} files, {first} to {last}", names.len())
                }
                _ => names.join(", "),
            };
            staging.message = format!("zarrsmith {command} {named}").trim_end().into();
        }
        staging.record("version", json!(env!("CARGO_PKG_VERSION")));
        staging.record("command", json!(command));
        staging.record("sources", json!(names[names.len().saturating_sub(MOST_RECORDED)..]));
        staging.record("source_count", json!(names.len()));
        staging.record("options", options);
    }

    /// Has a repository's commit take the objects that `list` gives by key and length, in place of those that this
    /// process has seen written: other runs and other processes have written some.
    pub fn adopt(&self, list: impl FnOnce(&mut dyn FnMut(&str, u64)) -> Result<()>) -> Result<()> {
        self.with_staging(|staging| {
            let mut outcome = Ok(());
            staging.forget_chunks();
            list(&mut |key, length| {
                if outcome.is_ok() {
                    outcome = staging.view.note_written(key, length);
                }
            })?;
            outcome
        })
    }

    /// Makes the one commit, or none if nothing has changed.
    pub(super) fn commit_to(mut self, branch: &Branch) -> Result<()> {
        let Some(commit) = &self.commit else { return self.close() };
        let (has_changes, parent) = {
            let mut staging = lock(&commit.staging);
            (staging.has_changes()? || commit.is_forced, staging.parent.id.to_string())
        };
        if !has_changes {
            branch.report(parent, false);
            return self.abort();
        }
        match self.record.as_ref().and_then(Record::conversion).cloned() {
            Some(intent) => {
                self.announce(Record::Convert(ConvertIntent { is_committing: true, ..intent }))?
            }
            None => self.lease.confirm()?,
        }
        self.with_staging(|staging| {
            branch.report(staging.commit()?.to_string(), true);
            staging.finish()
        })?;
        self.commit = None;
        self.close()
    }

    /// Removes the chunks of a commit that is not made, but first the journal, which says that they are there.
    pub(super) fn discard_commit(&mut self) -> Result<()> {
        if self.is_unfinished {
            self.site.remove_below(WORK_FOLDER)?;
            self.flush()?;
        }
        let Some(commit) = self.commit.take() else { return Ok(()) };
        let mut staging = lock(&commit.staging);
        staging.discard().and_then(|()| staging.finish())
    }
}
