//! What a conversion did, or would do.

use std::time::Instant;

use serde::Serialize;

use crate::join::Joining;
use crate::layout::{Rectilinear, ZarrFormat};
use crate::machine;
use crate::model::Finding;
use crate::ops::references::ReferenceReport;
use crate::source::ReadPath;
use crate::transaction::CommitReport;
use crate::transform::coordinate::Extent;
use crate::transform::precision::Loss;
use crate::transform::pyramid::Pyramid;

/// The outcome of [`convert`](super::convert).
#[derive(Clone, Debug, Serialize)]
pub struct ConvertReport {
    pub sources: Vec<String>,
    /// Only for a series.
    pub join: Option<Joining>,
    pub destination: String,
    pub zarr_format: ZarrFormat,
    pub dry_run: bool,
    pub verified: bool,
    /// The commit, in a repository.
    pub icechunk: Option<CommitReport>,
    pub arrays: Vec<ArrayReport>,
    /// The first and the last value of each coordinate.
    pub coordinates: Vec<Extent>,
    /// The errors in each array that is rounded.
    pub precision: Vec<Loss>,
    pub pyramid: Option<Pyramid>,
    /// Only with `--virtual`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub references: Option<ReferenceReport>,
    /// Variables that were left out because they have no Zarr form.
    pub skipped: Vec<Finding>,
    pub warnings: Vec<String>,
    /// Those of the warnings by which nothing is lost.
    #[serde(skip)]
    pub remarks: Vec<String>,
    /// The size of all arrays without compression.
    pub bytes: u64,
    /// The size of all data objects; none in a dry run.
    pub stored_bytes: Option<u64>,
    /// Data objects. A dry run also counts those that would be omitted.
    pub objects: u64,
    /// Objects that an interrupted run had finished already.
    pub resumed_objects: u64,
    /// The most passes over any array.
    pub passes: usize,
    /// The most scratch space that is taken at any time.
    pub scratch_bytes: u64,
    pub seconds: f64,
    pub threads: usize,
    pub memory_budget_bytes: u64,
    /// The plan's bound on the resident size.
    pub planned_memory_bytes: u64,
    /// The largest resident size that the process and its workers have had together.
    pub peak_memory_bytes: u64,
}

/// How one array is stored, and how it was read.
#[derive(Clone, Debug, Serialize)]
pub struct ArrayReport {
    pub path: String,
    pub shape: Vec<u64>,
    pub dimensions: Vec<String>,
    pub dtype: String,
    pub chunks: Vec<u64>,
    pub shards: Option<Vec<u64>>,
    /// The shards, or else the chunks, if they differ in shape. The field above then has the longest lengths.
    pub rectilinear: Option<Rectilinear>,
    pub codec: String,
    pub reader: ReadPath,
    /// Why only the library can read it.
    pub reader_reason: Option<String>,
    /// Whether its chunks are copied without decoding; if that was asked for and is not possible, why.
    pub copied: bool,
    pub copy_obstacle: Option<String>,
    pub bytes: u64,
    pub stored_bytes: Option<u64>,
    pub objects: u64,
    /// More than one if it goes through scratch files.
    pub passes: usize,
}

impl ConvertReport {
    /// With the time since `started`, and the peak memory.
    pub(crate) fn timed(self, started: Instant) -> Self {
        Self {
            seconds: started.elapsed().as_secs_f64(),
            peak_memory_bytes: machine::peak_resident_bytes(),
            ..self
        }
    }
}
