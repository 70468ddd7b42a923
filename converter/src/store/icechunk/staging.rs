//! The writes of one transaction, from the first chunk to the commit.

use std::ops::ControlFlow;
use std::sync::Arc;

use icechunk::format::manifest::ChunkPayload;
use icechunk::format::{CHUNKS_FILE_PATH, ChunkId, SnapshotId};
use serde_json::Value;

use super::contents::SidecarList;
use super::draft::{Description, Draft, Ready};
use super::history::{OWN_METADATA, TRANSACTION};
use super::key::{Key, SIDECAR_FOLDER, file_key};
use super::spool::{Entry, Spool};
use super::view::Found;
use super::{Contents, View};
use crate::store::{ByteRange, Store};
use crate::{Error, Result, lock};

/// Chunks are compared in pieces of this size.
const PIECE_BYTES: u64 = 4 << 20;

/// A commit in the making.
pub struct Staging {
    pub view: View,
    pub transaction: String,
    pub parent: Arc<Contents>,
    pub message: String,
    /// Once a commit was tried, a snapshot may name the chunks, whatever the answer was. They are then never removed.
    pub may_be_committed: bool,
    branch: String,
    has_sentinel: bool,
    /// A conversion's next snapshot and its chunks, once it has its documents.
    prepared: Option<(Ready, Spool)>,
}

impl Staging {
    /// A name for a new transaction.
    pub fn new_transaction() -> String {
        ChunkId::random().to_string()
    }

    fn new(view: View, transaction: String, parent: Arc<Contents>, branch: &str) -> Self {
        let (branch, message) = (branch.to_owned(), String::new());
        Self {
            view,
            transaction,
            parent,
            branch,
            message,
            may_be_committed: false,
            has_sentinel: false,
            prepared: None,
        }
    }

    /// One that replaces all that `parent` holds with what is written to `view`.
    pub fn conversion(view: &View, transaction: String, parent: Arc<Contents>, branch: &str) -> Self {
        view.join(&transaction);
        Self::new(view.clone(), transaction, parent, branch)
    }

    /// One that changes `parent`.
    pub fn edit(parent: Arc<Contents>, branch: &str) -> Self {
        let (view, transaction) = (View::of(parent.clone()), Self::new_transaction());
        lock(&view.state).transaction = Some(transaction.clone());
        Self::new(view, transaction, parent, branch)
    }

    /// Icechunk's garbage collection takes our chunks for garbage until the commit, which would then name files that
    /// are gone. It goes by age, so it takes this file, which is written first, whenever it takes any of them.
    fn sentinel(transaction: &str) -> String {
        format!("{CHUNKS_FILE_PATH}/{transaction}")
    }

    /// Whether the chunks that `transaction` has written to the repository of `view` are still there.
    pub fn is_intact(view: &View, transaction: &str) -> Result<bool> {
        Ok(ChunkId::try_from(transaction).is_ok()
            && view.objects.size(&Self::sentinel(transaction))?.is_some())
    }

    /// Must come before the first chunk. If this `goes_on` from another run, that has done it.
    pub fn start(&mut self, goes_on: bool) -> Result<()> {
        if !std::mem::replace(&mut self.has_sentinel, true) && !goes_on {
            self.view
                .objects
                .put(&Self::sentinel(&self.transaction), b"A zarrsmith commit is in the making.\n")?;
        }
        Ok(())
    }

    /// Removes the sentinel of a `transaction` that has ended.
    pub fn end(view: &View, transaction: &str) -> Result<()> {
        ChunkId::try_from(transaction).map_or(Ok(()), |_| view.objects.delete(&Self::sentinel(transaction)))
    }

    /// Adds to our entry in the metadata of the commit.
    pub fn record(&self, name: &str, value: Value) {
        lock(&self.view.state).metadata.insert(name.into(), value);
    }

    /// Forgets a conversion's chunks, so that a list of those of all its runs can take their place.
    pub fn forget_chunks(&self) {
        lock(&self.view.state).spool.iter_mut().for_each(Spool::clear);
    }

    fn draft(&self) -> Draft<'_> {
        Draft { parent: &self.parent, branch: &self.branch }
    }

    fn description(&self) -> Description {
        let mut own = lock(&self.view.state).metadata.clone();
        own.insert(TRANSACTION.into(), self.transaction.clone().into());
        Description { message: self.message.clone(), metadata: [(OWN_METADATA.into(), own.into())].into() }
    }

    /// Builds a conversion's snapshot. From here on the view reads it, so that a proof covers Icechunk's manifests.
    pub fn prepare(&mut self) -> Result<()> {
        let description = self.description();
        let state = &mut *lock(&self.view.state);
        let Some(spool) = &mut state.spool else { return Ok(()) };
        let draft = self.draft();
        let ready = draft.convert(draft.nodes(&state.changes, true)?, spool, &description)?;
        state.base = Some(Arc::new(draft.contents(&ready)?));
        state.changes.retain(|key, _| Key::of(key) == Key::Sidecar);
        self.prepared = state.spool.take().map(|spool| (ready, spool));
        Ok(())
    }

    /// Whether a reader would find anything other than in the parent.
    pub fn has_changes(&mut self) -> Result<bool> {
        self.prepare()?;
        if self.prepared.is_none() {
            return Ok(lock(&self.view.state).changes.keys().any(|key| Key::of(key) != Key::Sidecar));
        }
        // What cannot be read of the parent is worth replacing.
        Ok(!self.equals_parent().unwrap_or(false))
    }

    fn equals_parent(&self) -> Result<bool> {
        let (Some(own), old) = (self.view.contents(), View::of(self.parent.clone())) else {
            return Ok(false);
        };
        let mut count = 0;
        let is_same = |key: &str, new: &ChunkPayload| match old.locate(key)? {
            Found::At(found) if found == *new => Ok(true),
            Found::At(found) if found.length() == new.length() => {
                let is_virtual = [&found, new].iter().any(|it| matches!(it, ChunkPayload::Virtual(_)));
                let mut starts = (0..new.length()).step_by(PIECE_BYTES as usize);
                starts.try_fold(!is_virtual, |is_same, start| {
                    let piece = ByteRange::Range(start..new.length().min(start + PIECE_BYTES));
                    Ok::<_, Error>(is_same && old.get(key, piece.clone())? == self.view.get(key, piece)?)
                })
            }
            _ => Ok(false),
        };
        let listing = own.list("", &mut |key, payload| {
            count += 1;
            Ok(if is_same(key, payload)? { ControlFlow::Continue(()) } else { ControlFlow::Break(()) })
        })?;
        let documents = self.parent.files.keys().filter(|it| Key::of(it) == Key::Document).count();
        Ok(listing.is_continue()
            && count == self.parent.references + documents as u64
            && !self.view.has_other_files(&old)?)
    }

    /// Writes the list of the sidecars that the commit has: the base's, as changed.
    fn write_sidecar_list(&self) -> Result<()> {
        let (state, mut list) = (lock(&self.view.state), SidecarList::new());
        let inherited = state.base.iter().flat_map(|it| &it.files).map(|(key, it)| (key, Some(it)));
        let all = inherited.chain(state.changes.iter().map(|(key, it)| (key, it.as_ref())));
        for (key, payload) in all.filter(|it| Key::of(it.0) == Key::Sidecar) {
            match payload {
                Some(ChunkPayload::Ref(it)) => list.insert(key.clone(), (it.id.to_string(), it.length)),
                _ => list.remove(key),
            };
        }
        let key = format!("{SIDECAR_FOLDER}/{}", self.transaction);
        if list.is_empty() {
            Ok(())
        } else {
            self.view.objects.put(&key, serde_json::json!(list).to_string().as_bytes())
        }
    }

    /// Makes the commit, durably, unless the branch has moved. A branch that does not exist starts at the parent.
    pub fn commit(&mut self) -> Result<SnapshotId> {
        self.prepare()?;
        let repository = self.parent.repository.clone();
        if self.has_sentinel && !Self::is_intact(&self.view, &self.transaction)? {
            return Err(Error::Destination {
                location: repository.location(),
                problem: "a garbage collection has removed chunks that were not committed yet".into(),
                remedy: "Run the command again, a conversion with --resume. Collect only what is older than any unfinished job.".into(),
            });
        }
        match repository.tip(&self.branch)? {
            None => repository.move_branch(&self.branch, None, &self.parent.id)?,
            Some(tip) if tip != self.parent.id => return Err(repository.moved_on(&self.branch)),
            Some(_) => {}
        }
        self.view.record_references(&repository)?;
        self.write_sidecar_list()?;
        self.may_be_committed = true;
        let ready = match self.prepared.take() {
            Some((ready, _)) => ready,
            None => {
                let changes = std::mem::take(&mut lock(&self.view.state).changes);
                let nodes = self.draft().nodes(&changes, false)?;
                let chunks = changes.into_iter().filter(|it| matches!(Key::of(&it.0), Key::Chunk(..)));
                self.draft().edit(nodes, chunks.collect())?
            }
        };
        let id = self.draft().commit(ready, self.description()).or_else(|error| {
            match (repository.commit_of(&self.transaction, &self.branch), repository.tip(&self.branch)) {
                // Only the answer was lost.
                (Ok(Some(id)), _) => Ok(id),
                (Ok(None), Ok(tip)) if tip.as_ref() != Some(&self.parent.id) => {
                    Err(repository.moved_on(&self.branch))
                }
                _ => Err(error),
            }
        })?;
        repository.flush().map(|()| id)
    }

    /// Removes the files that were written for a commit that will not be made.
    pub fn discard(&mut self) -> Result<()> {
        if self.may_be_committed {
            return Ok(());
        }
        let mut state = lock(&self.view.state);
        let (changes, spool) = (std::mem::take(&mut state.changes), state.spool.take());
        drop(state);
        let remove = |(key, payload): Entry| match payload {
            Some(ChunkPayload::Ref(_)) => self.view.objects.delete(&file_key(&key, &self.view.own_id(&key)?)),
            _ => Ok(()),
        };
        changes.into_iter().try_for_each(remove)?;
        spool.or(self.prepared.take().map(|it| it.1)).map_or(Ok(()), |mut spool| spool.visit(remove))
    }

    /// Removes the sentinel, once the transaction is committed or discarded.
    pub fn finish(&self) -> Result<()> {
        if self.has_sentinel { Self::end(&self.view, &self.transaction) } else { Ok(()) }
    }
}
