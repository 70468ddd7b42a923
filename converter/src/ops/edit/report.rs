//! What a change did, or would do.

use std::time::Instant;

use serde::Serialize;

use super::EditOptions;
use crate::machine;
use crate::transaction::CommitReport;
use crate::transform::precision::Loss;

/// The outcome of an update, and most of that of an append. The counts add up those of the arrays.
#[derive(Clone, Debug, Default, Serialize)]
pub struct EditReport {
    pub sources: Vec<String>,
    pub destination: String,
    pub dry_run: bool,
    /// The commit, in a repository.
    pub icechunk: Option<CommitReport>,
    /// What became of the change that a killed run had left unfinished.
    pub earlier_change: Option<Outcome>,
    pub arrays: Vec<ArrayEdit>,
    pub candidate_chunks: u64,
    pub dirty_chunks: u64,
    pub total_chunks: u64,
    pub written_objects: u64,
    pub written_bytes: u64,
    /// The errors in the sources' values, for each array that the store rounds.
    pub precision: Vec<Loss>,
    /// What the user has lost or must know, such as a variable that is left blank.
    pub warnings: Vec<String>,
    /// Whatever else there is to say.
    pub notes: Vec<String>,
    pub seconds: f64,
    pub memory_budget_bytes: u64,
    /// The largest resident size that the process has had.
    pub peak_memory_bytes: u64,
}

/// What became of an unfinished change.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Outcome {
    /// It lacked only its metadata, which this run has written.
    Completed,
    /// This run has written the same places again.
    Repeated,
    Abandoned,
}

/// What changed in one array.
#[derive(Clone, Debug, Serialize)]
pub struct ArrayEdit {
    pub path: String,
    /// After the change.
    pub shape: Vec<u64>,
    /// A box around all new values: the start and the stop along each axis.
    pub region: Vec<[u64; 2]>,
    /// The chunks that the new values overlap, those of them whose values change, and all that the array has.
    pub candidate_chunks: u64,
    pub dirty_chunks: u64,
    pub total_chunks: u64,
    /// Chunks or shards that were put, or removed because they hold only the fill value.
    pub written_objects: u64,
    pub written_bytes: u64,
}

impl EditReport {
    pub(super) fn new(destination: &str, options: &EditOptions) -> Self {
        let (dry_run, memory_budget_bytes) = (options.dry_run, options.resources.budget());
        Self { destination: destination.into(), dry_run, memory_budget_bytes, ..Self::default() }
    }

    pub(super) fn finish(self, started: Instant) -> Self {
        let sum = |count: fn(&ArrayEdit) -> u64| self.arrays.iter().map(count).sum();
        Self {
            candidate_chunks: sum(|it| it.candidate_chunks),
            dirty_chunks: sum(|it| it.dirty_chunks),
            total_chunks: sum(|it| it.total_chunks),
            written_objects: sum(|it| it.written_objects),
            written_bytes: sum(|it| it.written_bytes),
            seconds: started.elapsed().as_secs_f64(),
            peak_memory_bytes: machine::peak_resident_bytes(),
            ..self
        }
    }
}
