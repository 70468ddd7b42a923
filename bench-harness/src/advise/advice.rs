//! The advisor's answer, as plain data. Field names are those of the JSON in `docs/advise.md`.

use serde::Serialize;
use zarrsmith_converter::{Codec, Shuffle, ZarrFormat};

use crate::results::ClientName;

/// The layout to choose for one variable, and what it was chosen from.
#[derive(Clone, Debug, Serialize)]
pub struct Advice {
    pub variable: String,
    pub dimensions: Vec<String>,
    pub shape: Vec<u64>,
    pub dtype: String,
    /// The variable's size without compression.
    pub bytes: u64,
    pub zarr_format: ZarrFormat,
    /// Whether the times include an object store's modelled waits.
    pub modelled: bool,
    /// Whose reads the times are.
    pub client: ClientName,
    /// The packages of a client that was timed in Python.
    pub client_version: Option<String>,
    /// Whether the client itself was timed. If not, its times come from the shipped costs.
    pub measured: bool,
    /// What kept it from being timed, unless the user did.
    #[serde(skip)]
    pub obstacle: Option<String>,
    pub queries_per_month: f64,
    pub mix: Vec<Share>,
    /// The shape of the sample that was measured.
    pub sample_shape: Vec<u64>,
    pub chunks: Vec<u64>,
    pub shards: Option<Vec<u64>>,
    #[serde(flatten)]
    pub codec: CodecName,
    /// The variable's data objects, if none is omitted.
    pub objects: u64,
    /// The advised layout, then the others from the quickest.
    pub layouts: Vec<Contender>,
    pub codecs: Vec<CodecTrial>,
    /// Whether `--chunks auto` is about as quick, and keeps to the cap on objects.
    pub auto_is_enough: bool,
    /// The usual readers that cannot open the advised store.
    pub shuts_out: Vec<&'static str>,
    pub two_stores: Option<TwoStores>,
    /// The last three and the price, in sentences.
    pub remarks: Vec<String>,
}

/// Two copies of the variable that together serve the mix far better than one.
#[derive(Clone, Debug, Serialize)]
pub struct TwoStores {
    /// Their places in [`Advice::layouts`].
    pub layouts: [usize; 2],
    pub latency_ms: f64,
    pub stored_bytes: u64,
    pub usd_per_month: Option<f64>,
}

/// One workload of the mix.
#[derive(Clone, Debug, Serialize)]
pub struct Share {
    pub workload: String,
    pub description: String,
    /// Its share of all operations, from 0 to 1.
    pub share: f64,
}

/// A layout that was tried, with its figures for the whole variable.
#[derive(Clone, Debug, Serialize)]
pub struct Contender {
    pub chunks: Vec<u64>,
    pub shards: Option<Vec<u64>>,
    /// Why it was tried: `finalist`, `auto`, or `for WORKLOAD alone`.
    pub reason: String,
    pub chunk_bytes: u64,
    pub objects: u64,
    pub stored_bytes: u64,
    /// The mean time of an operation of the mix.
    pub latency_ms: f64,
    /// The mean price of an operation of the mix, on an object store.
    pub cost_usd: Option<f64>,
    /// The price of storing the variable there for a month, and of that month's operations.
    pub usd_per_month: Option<f64>,
    /// In the order of the mix.
    pub workloads: Vec<Outcome>,
}

/// What one workload takes in one layout, as the mean over its positions.
#[derive(Clone, Debug, Serialize)]
pub struct Outcome {
    pub workload: String,
    pub latency_ms: f64,
    pub chunks_touched: f64,
    pub requests: f64,
    /// Bytes decoded or rewritten, over bytes wanted or changed.
    pub amplification: f64,
    #[serde(skip)]
    pub(super) usd: f64,
}

/// A codec that was measured on the sample.
#[derive(Clone, Debug, Serialize)]
pub struct CodecTrial {
    #[serde(flatten)]
    pub codec: CodecName,
    /// Scaled to the whole variable.
    pub stored_bytes: u64,
    /// Uncompressed megabytes a second, on one core.
    pub encode_mb_s: f64,
    pub decode_mb_s: f64,
}

/// The values of `--codec` and `--shuffle`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct CodecName {
    pub codec: String,
    pub shuffle: &'static str,
}

impl From<Codec> for CodecName {
    fn from(codec: Codec) -> Self {
        let shuffle = match codec {
            Codec::Blosc { shuffle: Shuffle::Byte, .. } => "byte",
            Codec::Blosc { shuffle: Shuffle::Bit, .. } => "bit",
            _ => "none",
        };
        Self { codec: codec.to_string(), shuffle }
    }
}
