//! What a store says of work that has begun and not ended: its writer's mark, and the record of a change.

use std::collections::BTreeMap;
use std::fmt;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::model::geometry::Region;
use crate::store::{ByteRange, MARK, Store};
use crate::{Error, Result};

/// The key of the [`Record`].
pub const INTENT: &str = ".zarrsmith/change.json";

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
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Unfinished {
    Convert,
    #[serde(untagged)]
    Change(ChangeKind),
}

impl Unfinished {
    /// What is unfinished in `store`, whether or not its writer is still at work.
    pub fn of(store: &dyn Store) -> Result<Option<Self>> {
        if store.size(MARK)?.is_none() {
            return Ok(None);
        }
        let begun_first = Mark::read(store)?.change;
        let kind = Record::read(store)?.map(|record| record.kind).or(begun_first);
        Ok(Some(kind.map_or(Self::Convert, Self::Change)))
    }

    pub(crate) fn change(self) -> Option<ChangeKind> {
        match self {
            Self::Convert => None,
            Self::Change(kind) => Some(kind),
        }
    }

    /// Whether a change of this kind, or else a conversion, understands what is left to do.
    pub(crate) fn may_be_completed_by(self, change: Option<ChangeKind>) -> bool {
        let is_edit = |kind| matches!(kind, Some(ChangeKind::Append | ChangeKind::Update));
        self.change() == change || (is_edit(self.change()) && is_edit(change))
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

/// What a change is about to do.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Intent {
    /// For each array, boxes of objects that may no longer be what the manifest says.
    pub touched: BTreeMap<String, Vec<Region>>,
    /// Whatever else the command needs to complete it.
    pub detail: Value,
}

#[derive(Serialize, Deserialize)]
pub struct Record {
    pub version: u32,
    pub kind: ChangeKind,
    pub intent: Intent,
}

impl Record {
    /// It is flushed before anything is touched, so one that a power cut has torn stands for nothing.
    pub fn read(store: &dyn Store) -> Result<Option<Self>> {
        Ok(store.get(INTENT, ByteRange::Whole)?.and_then(|bytes| serde_json::from_slice(&bytes).ok()))
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Mark {
    version: u32,
    /// None once the writer has stopped in good order.
    pub holder: Option<Holder>,
    pub beat: u64,
    /// None for a conversion.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub change: Option<ChangeKind>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Holder {
    pub token: String,
    pub host: String,
    pub process_space: String,
    pub process: u32,
    pub started: Option<u64>,
}

impl Mark {
    pub fn new(holder: Option<Holder>, change: Option<ChangeKind>) -> Self {
        Self { version: 1, holder, beat: 0, change }
    }

    /// A mark that a power cut has torn has no holder.
    pub fn read(store: &dyn Store) -> Result<Self> {
        Ok(store
            .get(MARK, ByteRange::Whole)?
            .and_then(|bytes| serde_json::from_slice(&bytes).ok())
            .unwrap_or_default())
    }

    pub fn bytes(&self) -> Vec<u8> {
        serde_json::json!(self).to_string().into_bytes()
    }

    pub fn is_held_by(&self, token: &str) -> bool {
        self.holder.as_ref().is_some_and(|holder| holder.token == token)
    }
}
