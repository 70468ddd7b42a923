//! What a study yields: plain data, from which every file of a report is derived.
//!
//! [`Results`] holds datasets, a dataset holds one [`Trial`] per layout, and a trial holds its
//! [`Read`]s and [`Write`]s. Field names are the CSV column names of `docs/reports.md`. Counts in reads
//! and writes are means per query, since a workload visits several positions. `None` means "not
//! measured" or "does not apply", and becomes an empty cell.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};
use zarrsmith_converter::internals::Rectilinear;
use zarrsmith_converter::{Budget, Error, grid_labels};

/// Everything that one study measured.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Results {
    /// The page's heading.
    pub title: String,
    /// The command line that measured these figures.
    pub command: String,
    /// The machine it ran on.
    pub hardware: Hardware,
    /// Paragraphs of plain text on the method and its caveats.
    pub notes: Vec<String>,
    /// The storages that reads and writes name.
    pub storages: Vec<Storage>,
    /// The arrays that were studied. Layouts are compared within one dataset only.
    pub datasets: Vec<Dataset>,
}

/// The machine that ran a study.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Hardware {
    /// The processor's model name.
    pub cpu: String,
    /// Cores that the process may use.
    pub cores: usize,
    /// Memory that the process may use.
    pub memory_bytes: u64,
    /// The operating system and its version.
    pub os: String,
    /// What held the stores, such as `ext4 file system`.
    pub disk: String,
}

/// A place where stores are read: the local disk, or a model of an object store.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Storage {
    /// A short name, such as `disk` or `s3`.
    pub name: String,
    /// What it is. For a model: its delay, bandwidth, concurrency and prices.
    pub description: String,
}

/// One array, and every layout of it that was tried.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Dataset {
    /// A short name, unique within the study.
    pub name: String,
    /// The variable's name in the source.
    pub variable: String,
    /// The name of each axis.
    pub dimensions: Vec<String>,
    /// The length of each axis.
    pub shape: Vec<u64>,
    /// The element type, such as `float32`.
    pub data_type: String,
    /// The array's size without compression.
    pub raw_bytes: u64,
    /// What the workloads that reads and writes name do.
    pub workloads: Vec<Workload>,
    /// The two read workloads to plot against each other. `None` takes `timeseries` and `map` when both
    /// ran, else the first two.
    pub trade_off: Option<[String; 2]>,
    /// The contestants, in the order that plots and tables show them.
    pub trials: Vec<Trial>,
}

/// A named query or edit.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Workload {
    /// A short name. A workload named as a task of the published study is compared with that task.
    pub name: String,
    /// What it reads or writes, such as `all 120 steps at one point`.
    pub description: String,
    /// Where its first query begins in the array. Empty for edits and for opening.
    pub query_start: Vec<u64>,
    /// The shape of that query's box.
    pub query_shape: Vec<u64>,
}

impl Workload {
    /// The name of the workload that opens a store, and reads none of the variable.
    pub const OPEN: &str = "open";
}

/// All that was measured on one layout. It is complete in itself, so it is also the unit of resuming.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Trial {
    /// The contestant.
    pub layout: Layout,
    /// What it takes to store and to make.
    pub footprint: Footprint,
    /// One for each client, read workload, storage and cache state.
    pub reads: Vec<Read>,
    /// One for each write workload and storage.
    pub writes: Vec<Write>,
}

/// What a contestant is.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum ContestantKind {
    /// A Zarr store that the study wrote.
    #[default]
    Store,
    /// The source, read through its own library.
    Source,
    /// Virtual references to the source's chunks.
    References,
}

/// A contestant: a Zarr layout, references to the source, or the source itself with a chunk cache of some size.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Layout {
    /// A short name, unique within the dataset, such as `20x180x180/100x360x360` or `source, 8 MiB cache`.
    pub label: String,
    /// Whether it is a store, the source or references.
    #[serde(default)]
    pub kind: ContestantKind,
    /// The chunk shape; empty for a source that is not chunked.
    pub chunks: Vec<u64>,
    /// The shard shape, if there are shards.
    pub shards: Option<Vec<u64>>,
    /// The shards, or else the chunks, if they differ in shape. The field above then has the longest lengths.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub rectilinear: Option<Rectilinear>,
    /// The codec and its level, such as `blosc-zstd:1`.
    pub codec: String,
    /// How values are rounded, if they are.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub precision: Option<Budget>,
    /// 2 or 3; `None` for the source file.
    pub zarr_format: Option<u8>,
    /// HDF5's chunk cache; for the source file only.
    pub chunk_cache_bytes: Option<u64>,
    /// The layout of Nguyen et al. (2023) that this one stands for, labelled as they do: time x lon x lat.
    pub published_layout: Option<String>,
    /// The command that makes this contestant, quoted for a shell; `None` for the source.
    #[serde(default)]
    pub command: Option<String>,
}

impl Layout {
    /// The chunks and the shards as text, where there are any.
    pub fn grid_labels(&self) -> [Option<String>; 2] {
        grid_labels(Some(&self.chunks), self.shards.as_deref(), self.rectilinear.as_ref())
    }
}

/// What a layout takes to store and to make.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Footprint {
    /// The variable's data objects, without metadata and coordinates; 1 for the source file.
    pub objects: u64,
    /// The total size of those objects.
    pub stored_bytes: u64,
    /// One whole chunk without compression.
    pub chunk_bytes: u64,
    /// The share, from 0 to 1, of the chunk grid's cells that lie beyond the array's edge.
    pub edge_waste: f64,
    /// Wall time of the conversion, in seconds; `None` for the source file.
    pub conversion_s: Option<f64>,
    /// How far the resident size rises during the conversion.
    pub conversion_peak_memory_bytes: Option<u64>,
    /// What rounding has cost, in the variable's units; `None` if nothing is rounded.
    pub max_abs_error: Option<f64>,
    /// The root of the mean square of the same errors.
    pub rms_error: Option<f64>,
}

/// Whether the operating system's page cache held the store when a query began.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Cache {
    /// The store's files were in memory.
    #[default]
    Warm,
    /// They were evicted before each query.
    Cold,
}

/// Whose reads are timed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum ClientName {
    /// xarray without Dask: `open_zarr(chunks=None)`.
    Xarray,
    /// xarray with Dask: a plain `open_zarr`.
    Dask,
    /// zarr-python.
    Zarr,
    /// Google's TensorStore, from Python.
    Tensorstore,
    /// Our own client, on zarrs. It alone needs no Python.
    #[default]
    Native,
}

/// The wall time of a workload's queries.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Timing {
    /// The median.
    pub latency_ms: f64,
    /// The lower end of the median's 95% confidence interval. Fewer than five samples give none.
    pub ci_low_ms: Option<f64>,
    /// The upper end of that interval.
    pub ci_high_ms: Option<f64>,
    /// The 95th percentile.
    pub p95_ms: f64,
    /// The interquartile range over the median.
    pub spread: f64,
    /// Whether the times vary too much to trust the median.
    pub noisy: bool,
    /// How many queries were timed, warm-up apart.
    pub samples: usize,
}

/// One read workload on one layout, client, storage and cache state: a row of `reads.csv`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Read {
    /// The name of a [`Workload`].
    pub workload: String,
    /// The name of a [`Storage`].
    pub storage: String,
    /// Whether the times come from a model of the storage.
    pub modelled: bool,
    /// Whether the model's waits really passed, as behind the simulated network. Otherwise a formula adds them.
    pub simulated: bool,
    /// Who read.
    pub client: ClientName,
    /// The client's packages and their versions, such as `xarray 2025.9.0, zarr 3.1.3`.
    pub client_version: String,
    /// For a simulated time: what the formula makes of the same requests and of the client's time on the warm disk.
    pub formula_ms: Option<f64>,
    /// For a time behind the loopback server: how much later than the model says it began to answer, on average.
    pub server_late_ms: Option<f64>,
    /// The state of the page cache.
    pub cache: Cache,
    /// Chunks that hold a wanted cell.
    pub chunks_touched: f64,
    /// Requests for data and shard indexes, metadata apart.
    pub requests: Option<f64>,
    /// The size of the selection without compression.
    pub bytes_wanted: f64,
    /// Bytes that those requests returned.
    pub bytes_fetched: Option<f64>,
    /// Bytes decoded over bytes wanted.
    pub read_amplification: f64,
    /// The time a query takes.
    pub timing: Timing,
    /// The memory that one query needs at its peak.
    pub peak_memory_bytes: Option<u64>,
    /// The price of one query under the storage's model, in US dollars.
    pub cost_usd: Option<f64>,
}

/// One write workload on one layout and storage: a row of `writes.csv`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Write {
    /// The name of a [`Workload`].
    pub workload: String,
    /// The name of a [`Storage`].
    pub storage: String,
    /// Whether the times come from a model of the storage.
    pub modelled: bool,
    /// The size of the edited cells without compression.
    pub bytes_changed: f64,
    /// Data objects put.
    pub objects_rewritten: f64,
    /// The stored size of those objects.
    pub bytes_rewritten: f64,
    /// The size of those objects without compression, over bytes changed.
    pub write_amplification: f64,
    /// The time an edit takes.
    pub timing: Timing,
    /// The price of one edit under the storage's model, in US dollars.
    pub cost_usd: Option<f64>,
}

impl Read {
    /// Wanted megabytes (10^6 bytes) delivered per second, at the median latency.
    pub fn throughput_mb_s(&self) -> f64 {
        self.bytes_wanted / 1e3 / self.timing.latency_ms
    }
}

impl Cache {
    /// The name used in reports.
    pub fn name(self) -> &'static str {
        match self {
            Self::Warm => "warm",
            Self::Cold => "cold",
        }
    }
}

impl ContestantKind {
    /// The name used in reports.
    pub fn name(self) -> &'static str {
        match self {
            Self::Store => "store",
            Self::Source => "source",
            Self::References => "references",
        }
    }
}

impl ClientName {
    /// Every client.
    pub const ALL: [Self; 5] = [Self::Xarray, Self::Dask, Self::Zarr, Self::Tensorstore, Self::Native];

    /// The name used in options and reports.
    pub fn name(self) -> &'static str {
        match self {
            Self::Xarray => "xarray",
            Self::Dask => "dask",
            Self::Zarr => "zarr",
            Self::Tensorstore => "tensorstore",
            Self::Native => "native",
        }
    }
}

impl fmt::Display for ClientName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

impl FromStr for ClientName {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        Self::ALL.into_iter().find(|it| it.name().eq_ignore_ascii_case(text.trim())).ok_or_else(|| {
            let known = Self::ALL.map(Self::name).join(", ");
            Error::Usage(format!("there is no client {text:?}. Choose from {known}"))
        })
    }
}
