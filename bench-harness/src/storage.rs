//! The requests that a query makes of a store, and what they would take on an object store.

mod delayed;
mod meter;
mod model;
mod server;

pub use delayed::Delayed;
pub use meter::Metered;
pub use model::StorageModel;
use serde::{Deserialize, Serialize};
pub use server::{Capacity, Server};
use zarrsmith_converter::{Error, Result};

/// Where reads and writes are timed.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Storage {
    pub name: String,
    /// None for the real disk or bucket that holds the stores.
    pub model: Option<StorageModel>,
}

impl Storage {
    /// The one of `models` with this name, or else [`Self::named`].
    pub fn among(models: &[Self], name: &str) -> Result<Self> {
        models.iter().find(|it| it.name == name).cloned().map_or_else(|| Self::named(name), Ok)
    }
    /// The name of the place where the stores really are.
    pub const DISK: &str = "disk";

    /// The disk, or a built-in model.
    pub fn named(name: &str) -> Result<Self> {
        let (name, known) = (name.trim(), StorageModel::NAMES.join(", "));
        match StorageModel::named(name) {
            None if name != Self::DISK => {
                Err(Error::Usage(format!("there is no storage {name:?}. Choose from disk, {known}")))
            }
            model => Ok(Self { name: name.into(), model }),
        }
    }
}

/// Requests of one kind.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Flow {
    pub requests: u64,
    /// What they carried, as stored.
    pub bytes: u64,
}

/// The requests of one query or edit, in the order in which they depend on each other.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Traffic {
    /// Gets of shard indexes.
    pub indexes: Flow,
    /// All other gets.
    pub gets: Flow,
    pub puts: Flow,
}

impl Traffic {
    /// Gets of both kinds.
    pub fn fetched(&self) -> Flow {
        Flow {
            requests: self.indexes.requests + self.gets.requests,
            bytes: self.indexes.bytes + self.gets.bytes,
        }
    }
}
