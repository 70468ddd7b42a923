//! The one record of unfinished work. It says what a transaction may have touched, and so what the next may redo or
//! delete.

mod edit;

use std::collections::{BTreeMap, BTreeSet};

pub use edit::*;
use serde::{Deserialize, Serialize};

use super::Recipe;
use super::footprint::Footprint;
use crate::layout::Region;
use crate::store::{ByteRange, Store};
use crate::zarr::unfinished::{RECIPE_0_1, RECORD};
use crate::{Error, Result};

/// Version 1 had no conversions, and is read as it is.
const VERSION: u32 = 2;

/// What a transaction has announced.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(tag = "kind", content = "intent", rename_all = "lowercase")]
pub enum Record {
    Convert(ConvertIntent),
    Append(Intent<EditIntent>),
    Update(Intent<EditIntent>),
    Sync(Intent<SyncIntent>),
    Manifest(Intent<()>),
}

/// What a conversion writes.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ConvertIntent {
    pub(super) recipe: Recipe,
    /// None in the record of version 0.1.0.
    pub(super) footprint: Option<Footprint>,
    pub(super) replaced: Option<Replaced>,
    /// Whether the new store is complete, and is taking the old one's place. That needs no source.
    pub(super) is_committing: bool,
    /// Whether it has ended on a fault in a source. The remedy may be another file or another option, so the next run
    /// needs no flag: it keeps the work if that still fits, and starts again if not.
    pub(super) has_met_bad_source: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(super) staged: Option<Staged>,
}

/// The commit that a conversion is making in a repository.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Staged {
    /// The names of its chunks' files follow from this.
    pub transaction: String,
    /// The snapshot that the user asked to replace.
    pub parent: String,
    pub message: Option<String>,
}

/// The store that the user asked to replace, as it was then.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Replaced {
    pub footprint: Footprint,
    /// Changes with any of its objects. None if it has none.
    pub fingerprint: Option<String>,
}

/// What a change in place is about to do.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Intent<T> {
    /// For each array's folder, boxes of objects that may no longer be what the manifest says.
    pub touched: BTreeMap<String, Vec<Region>>,
    /// Whatever else the command needs to complete it.
    pub detail: T,
}

/// What a sync may replace or delete: all that the destination's manifest names, or an unfinished sync has added.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct SyncIntent {
    pub arrays: BTreeSet<String>,
    /// The keys of the groups' documents, and of outlines.
    pub documents: BTreeSet<String>,
}

impl Record {
    /// The record in `store`. It is flushed before anything is touched, so one that is torn stands for nothing.
    pub(super) fn read(store: &dyn Store, location: &str) -> Result<Option<Self>> {
        #[derive(Deserialize)]
        struct Head {
            version: u32,
        }
        let bytes = store.get(RECORD, ByteRange::Whole)?.unwrap_or_default();
        let Ok(Head { version }) = serde_json::from_slice(&bytes) else {
            let recipe = store.get(RECIPE_0_1, ByteRange::Whole)?.and_then(|it| Recipe::migrate(&it));
            let intent = |recipe| ConvertIntent {
                recipe,
                footprint: None,
                replaced: None,
                is_committing: false,
                has_met_bad_source: false,
                staged: None,
            };
            return Ok(recipe.map(intent).map(Self::Convert));
        };
        let (problem, remedy) = match serde_json::from_slice(&bytes) {
            _ if version > VERSION => {
                ("a newer zarrsmith has begun a change here", "Complete it with that one.")
            }
            Ok(record) => return Ok(Some(record)),
            Err(_) => (
                "the record of its unfinished change is damaged",
                "Check its values, remove its .zarrsmith folder, and run `zarrsmith manifest --overwrite` on it.",
            ),
        };
        Err(Error::Destination { location: location.into(), problem: problem.into(), remedy: remedy.into() })
    }

    pub(super) fn bytes(&self) -> Vec<u8> {
        #[derive(Serialize)]
        struct File<'a> {
            version: u32,
            #[serde(flatten)]
            record: &'a Record,
        }
        // Nothing in it has a form that JSON refuses.
        serde_json::to_vec(&File { version: VERSION, record: self }).unwrap_or_default()
    }

    pub(super) fn conversion(&self) -> Option<&ConvertIntent> {
        if let Self::Convert(intent) = self { Some(intent) } else { None }
    }

    /// Adds what `earlier` has announced as touched, which stays in doubt until a commit.
    pub(super) fn keep_touched(&mut self, mut earlier: Self) {
        let (Some(own), Some(earlier)) = (self.touched(), earlier.touched()) else { return };
        for (array, regions) in std::mem::take(earlier) {
            let all = own.entry(array).or_default();
            all.extend(regions);
            all.sort_by(|a, b| (&a.start, &a.shape).cmp(&(&b.start, &b.shape)));
            all.dedup();
        }
    }

    fn touched(&mut self) -> Option<&mut BTreeMap<String, Vec<Region>>> {
        match self {
            Self::Append(it) | Self::Update(it) => Some(&mut it.touched),
            Self::Sync(it) => Some(&mut it.touched),
            Self::Convert(_) | Self::Manifest(_) => None,
        }
    }
}
