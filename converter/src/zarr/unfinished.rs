//! What a reader can tell of work on a store that has begun and not ended.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::metadata::if_listable;
use super::metadata::root::NODE_KEYS;
use crate::model::split_path;
use crate::store::{ByteRange, MARK, OWN_FOLDER, Store};
use crate::{Error, Result};

/// The key of the record of unfinished work. It is flushed before anything else in the store is touched.
pub const RECORD: &str = ".zarrsmith/change.json";
/// The folder in which a conversion notes its finished objects.
pub const JOURNAL: &str = ".zarrsmith/work/journal";
/// Where version 0.1.0 recorded an unfinished conversion.
pub const RECIPE_0_1: &str = ".zarrsmith/work/recipe.json";

/// The command that changes a store.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum ChangeKind {
    Append,
    Update,
    Sync,
    Manifest,
}

impl fmt::Display for ChangeKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&format!("{self:?}").to_lowercase())
    }
}

/// Work on a store that has begun and not ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Unfinished {
    Convert,
    #[serde(untagged)]
    Change(ChangeKind),
}

/// With `--no-sync`, a power cut can tear the record, and the root of a whole store too. What has no root is a
/// conversion's work only if it has a journal, or none of the nodes' documents, which are written last.
fn has_unrecorded_conversion(store: &dyn Store) -> Result<bool> {
    for key in NODE_KEYS {
        if store.get(key, ByteRange::Whole)?.is_some_and(|bytes| bytes.iter().any(|&it| it != 0)) {
            return Ok(false);
        }
    }
    let (mut has_journal, mut has_folders, mut has_documents) = (false, false, false);
    if_listable(store.list("", &mut |key, _| match split_path(key) {
        ("", _) => {}
        _ if key.starts_with(OWN_FOLDER) => has_journal |= key.starts_with(JOURNAL),
        (_, name) => (has_folders, has_documents) = (true, has_documents || NODE_KEYS.contains(&name)),
    }))?;
    Ok(has_folders && (has_journal || !has_documents))
}

impl Unfinished {
    /// What is unfinished in `store`, whether or not its writer is still at work. A lease alone is no unfinished
    /// work: its writer may never have touched the store.
    pub fn of(store: &dyn Store) -> Result<Option<Self>> {
        let has_lease = store.size(MARK)?.is_some();
        Self::given(store, has_lease)
    }

    /// [`Self::of`] for a writer, whose own lease does not count.
    pub(crate) fn given(store: &dyn Store, has_lease: bool) -> Result<Option<Self>> {
        #[derive(Deserialize)]
        struct Head {
            kind: Unfinished,
        }
        let record = store.get(RECORD, ByteRange::Whole)?;
        if let Some(Head { kind }) = record.and_then(|bytes| serde_json::from_slice(&bytes).ok()) {
            return Ok(Some(kind));
        }
        let is_converting =
            has_lease && (store.size(RECIPE_0_1)?.is_some() || has_unrecorded_conversion(store)?);
        Ok(is_converting.then_some(Self::Convert))
    }

    /// Whether a change of this `kind` understands what is left to do.
    pub(crate) fn may_be_completed_by(self, kind: ChangeKind) -> bool {
        let is_edit = |kind| matches!(kind, ChangeKind::Append | ChangeKind::Update);
        matches!(self, Self::Change(own) if own == kind || (is_edit(own) && is_edit(kind)))
    }

    /// How to finish it.
    pub fn remedy(self) -> String {
        match self {
            Self::Convert => "Run the same convert command again with --resume.".into(),
            Self::Change(kind) => format!("Run the same {kind} command again to complete it."),
        }
    }

    /// The error for a command that cannot work on such a store.
    pub fn refusal(self, location: &str) -> Error {
        Error::Destination {
            location: location.into(),
            problem: format!("has {self}"),
            remedy: self.remedy(),
        }
    }
}

impl fmt::Display for Unfinished {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Convert => f.write_str("an unfinished conversion"),
            Self::Change(kind) => write!(f, "an unfinished {kind}"),
        }
    }
}
