//! Converts HDF5, NetCDF and Zarr to Zarr: exactly, on every core, and within a memory budget.
//!
//! Each operation is a [`Request`], such as [`ConvertRequest`] or [`AppendRequest`]. Running one gives a [`Report`]
//! or an [`Error`]. The crate prints nothing: an [`Observer`] in the [`Context`] follows the work, and can stop it.
//!
//! # Guarantees
//!
//! 1. Every write is a transaction. It deletes only what it wrote or was asked to replace, and it changes nothing
//!    once it has lost its lease or its source has changed.
//! 2. One task owns each stored object, and a put is all or nothing.
//! 3. Data is made durable first, then array metadata, then the root, so an unfinished store does not open.
//! 4. The budget bounds the memory of all our processes, and a plan that cannot fit is refused before any write.
//! 5. A source chunk is decoded once where memory allows; otherwise the cheaper of reading again and staging is taken.
//! 6. The same input and options give the same bytes, whatever the threads and the budget.
//!
//! # Vocabulary
//!
//! ```text
//! request -> source -> join -> transform -> layout -> plan -> engine -> transaction -> store
//! ```
//!
//! | Term | Meaning |
//! |---|---|
//! | Source | One input, or several joined: a description of its arrays, and a way to read any box of them |
//! | Step | One position along the dimension that files are joined or appended along |
//! | Label | The value by which a step is known: a date, a member's name, a lead time |
//! | Layout | An array's chunks, shards and codec in the store |
//! | Object | One file of a store: a chunk, or a shard of chunks |
//! | Plan | The tasks that fill the objects within the budget, in one or more passes |
//! | Part | The share of a plan's stage that one process of a cluster does |
//! | Manifest | The hash of every chunk, kept in the store |
//! | Provenance | What the store records of the options that made it, which later requests replay |
//! | Lease | A writer's exclusive right to change a store, which it must keep renewing |

mod codec;
mod engine;
mod error;
mod join;
mod layout;
mod lock;
mod machine;
mod model;
mod ops;
mod plan;
mod request;
mod source;
mod store;
mod text;
mod transaction;
mod transform;
mod zarr;

// Requests.
pub use engine::Observer;
pub use request::{
    AppendRequest, BucketOptions, Context, ConvertRequest, DiffRequest, EditRequest, FinishRequest,
    InputOptions, InspectRequest, ManifestRequest, PlanRequest, Request, ResourceOptions, RunRequest,
    SelectionOptions, SlurmOptions, SyncRequest, UpdateRequest, VerifyRequest,
};
pub use request::{LogRequest, ResetRequest};
pub use transaction::CommitOptions;

// The values in requests.
pub use engine::resources::parse_size;
pub use layout::{Codec, ShapeSpec, Shuffle, ZarrFormat};
pub use model::{AttributeChange, FloatType, Rename, Reshaping, ValueRanges, WrapLon};
pub use model::{AxisNames, Every, IndexRange, JoinWishes, Label, Overlap, PerVariable, Selection};
pub use plan::{Part, ReadPath};
pub use request::{CodecChoice, ReferenceOptions};
pub use source::{Source, serve_as_worker, set_worker_command};
pub use store::{PrefixChange, RemoteOptions, local_path};
pub use transform::precision::{Budget, PrecisionSpec};
pub use transform::provenance::Provenance;
pub use transform::pyramid::{LevelCount, Method, Tile};
pub use zarr::manifest::HashKind;

// Reports.
pub use model::Joining;
pub use ops::append::AppendReport;
pub use ops::cluster::{PartReport, PlanReport, StageReport};
pub use ops::convert::{ArrayReport, ConvertReport};
pub use ops::diff::{ArrayDiff, ChunkRange, DiffKind, DiffReport, MetadataDiff};
pub use ops::edit::{ArrayEdit, EditReport, Outcome};
pub use ops::inspect::{ArraySummary, GroupSummary, Inspection};
pub use ops::manifest::AdoptReport;
pub use ops::references::{ReferenceCheck, ReferenceForm, ReferenceReport, StoredValues};
pub use ops::sync::SyncReport;
pub use ops::verify::{Difference, VerifyReport};
pub use request::{FinishReport, Planned, Report, RunReport, StoreDiff, Verification};
pub use request::{History, ResetReport};
pub use store::icechunk::Commit;
pub use store::{Traffic, TrafficMeter};
pub use transaction::CommitReport;
pub use transform::coordinate::Extent;
pub use transform::precision::Loss;
pub use transform::pyramid::Pyramid;
pub use zarr::manifest::{Fault, FaultKind, StoreReport};

// Errors.
pub use error::{Error, ErrorKind, Result};
pub use request::ErrorReport;

// For showing reports.
pub use error::shown;
pub use layout::{grid_labels, shape_label};
pub use model::{ancestors, split_path};
pub use store::redact;

use engine::resources::Resources;
use lock::lock;
use ops::convert::ConvertOptions;
use ops::verify::VerifyOptions;

/// The pieces that the harness measures, that the fuzz target feeds, and that a [`Source`] is written with. They
/// bypass the checks of the requests, and change with the stages that they belong to.
pub mod internals {
    pub use crate::codec::filters::{Filter, as_codec, decode_chain};
    pub use crate::engine::resources::Resources;
    pub use crate::error::Place;
    pub use crate::layout::{
        ClientCosts, Counter, Cuts, Grid, LARGEST_CHUNK_BYTES, Ladder, Layout, LayoutOptions, ReadCount,
        Rectilinear, Region, Score, Shape, descend, index_bytes, most_sensible_objects,
    };
    pub use crate::machine::{cores, free_space, host, memory_limit, own_peak_bytes};
    pub use crate::model::block::{
        Arrangement, Block, Scratch, Window, fill, shuffle, sized, strides, unshuffle,
    };
    pub use crate::model::{
        Array, Attribute, Attributes, AxisFinder, DataType, Dataset, Dimension, Finding, Group, Number, Role,
        Rounding, Scalar, TextSize, TimeUnits, is_named, join_path, volume,
    };
    pub use crate::ops::cluster::ClusterPlan;
    pub use crate::ops::convert::{ConvertOptions, convert, convert_to};
    pub use crate::ops::inspect::inspect;
    pub use crate::ops::references::{VirtualOptions, write_references};
    pub use crate::request::{open_references, require_not_both, require_within, size};
    pub use crate::source::{
        Access, ArrayReader, Stamp, ZarrSource, argument_in, open as open_source, read_region,
    };
    pub use crate::source::{FileIndex, children_of_node};
    pub use crate::store::{
        ByteRange, LocalStore, MemoryStore, ObjectWriter, ROOT_KEYS, Store, Version, Visitor, ZarrsAdapter,
        below, is_url, open_bucket,
    };
    pub use crate::transaction::Destination;
    pub use crate::transform::View;
    pub use crate::transform::derived::Derived;
    pub use crate::transform::periods::Periods;
    pub use crate::zarr::kerchunk::{json::parse as parse_references, parquet};
    pub use crate::zarr::manifest::{ArrayManifest, Outline};
    pub use crate::zarr::writer::{ChunkEncoder, ChunkPacker, put_shard};

    /// Reads the fields of a request from the texts that their flags take.
    pub mod text {
        pub use crate::text::{list, many, one};
    }
}
