//! A whole study: what is to be compared, and the run that measures it.

mod clients;
mod contestant;
mod entry;
mod file;
mod journal;
mod method;
mod run;
mod sampled;
mod schedule;
mod spread;
mod tables;
mod trial;
mod workspace;

use std::path::PathBuf;
use std::str::FromStr;
use std::sync::Arc;

pub use run::Outcome;
use zarrsmith_converter::internals::{Resources, Shape};
use zarrsmith_converter::{
    AxisNames, Budget, Codec, Error, Observer, RemoteOptions, Result, Selection, Source, ZarrFormat,
};

use crate::measure::{ClientSpec, Protocol};
use crate::results::{self, Cache};
use crate::storage::Storage;
use crate::workload::Workload;

/// What to measure, from a study file or from the command line.
#[derive(Clone, Debug)]
pub struct Study {
    pub title: String,
    /// Paragraphs for the report.
    pub notes: Vec<String>,
    pub protocol: Protocol,
    /// Whose reads are timed.
    pub clients: Vec<ClientSpec>,
    pub storages: Vec<Storage>,
    /// The study's own models, whether or not they are among its storages.
    pub models: Vec<Storage>,
    pub caches: Vec<Cache>,
    /// The most that one store and its scratch files may take.
    pub disk_budget: Option<u64>,
    /// The memory budget of the conversions.
    pub memory: Option<u64>,
    pub datasets: Vec<Located<DatasetSpec>>,
}

/// A part of a study, and where the user wrote it.
#[derive(Clone, Debug)]
pub struct Located<T> {
    pub spec: T,
    /// The file and line, for messages; none on the command line.
    pub origin: Option<String>,
}

/// One variable, with the layouts and workloads to try on it.
#[derive(Clone, Debug, Default)]
pub struct DatasetSpec {
    /// The default is the variable's name.
    pub name: Option<String>,
    pub sources: Vec<String>,
    /// The branch, tag or snapshot to read, if the source is an Icechunk repository.
    pub at: Option<String>,
    /// The default is the largest.
    pub variable: Option<String>,
    pub selection: Selection,
    pub axes: AxisNames,
    /// Whether the source itself competes.
    pub with_source: bool,
    /// Whether virtual references to the source compete.
    pub with_references: bool,
    /// Whether opening a store is among the workloads.
    pub with_opening: bool,
    /// If empty, [`LayoutSpec::usual`].
    pub layouts: Vec<Located<LayoutSpec>>,
    /// If there are none, not even opening, two that suit the variable's axes.
    pub workloads: Vec<Located<Workload>>,
    /// The two read workloads to plot against each other.
    pub trade_off: Option<Located<[String; 2]>>,
}

/// One layout to try. As text it is `CHUNKS` or `CHUNKS/SHARDS`.
#[derive(Clone, Debug)]
pub struct LayoutSpec {
    pub chunks: Shape,
    /// In place of `chunks`: a shape for the variable, from maps at 0 to series at 1.
    pub stretch: Option<f64>,
    pub shards: Shape,
    pub codec: Codec,
    pub format: ZarrFormat,
    pub precision: Budget,
    pub label: Option<String>,
    /// The layout of the published study that it stands for.
    pub published: Option<String>,
}

/// Opens a dataset's paths or URLs as one source. Files need to agree only in the part that is selected.
pub type Opener<'a> = dyn Fn(&DatasetSpec, Selection) -> Result<Arc<dyn Source>> + 'a;

/// Where and with what a study runs.
pub struct Environment<'a> {
    /// The report's folder, which also keeps the finished trials.
    pub out: PathBuf,
    /// A folder or URL for the stores, if not `out`.
    pub stores: Option<String>,
    /// Whether to forget the trials of an earlier run.
    pub overwrite: bool,
    /// The Python in which clients run, if not the one on the search path.
    pub python: Option<PathBuf>,
    pub resources: Resources,
    pub remote: RemoteOptions,
    pub open: &'a Opener<'a>,
    pub observer: &'a dyn Observer,
    /// Takes a line of progress for each contestant.
    pub announce: &'a dyn Fn(&str),
}

impl Default for Study {
    fn default() -> Self {
        Self {
            title: "Chunk layouts compared".into(),
            notes: Vec::new(),
            protocol: Protocol::default(),
            clients: vec![ClientSpec::default()],
            storages: vec![Storage { name: Storage::DISK.into(), model: None }],
            models: Vec::new(),
            caches: vec![Cache::Warm],
            disk_budget: None,
            memory: None,
            datasets: Vec::new(),
        }
    }
}

impl<T> From<T> for Located<T> {
    fn from(spec: T) -> Self {
        Self { spec, origin: None }
    }
}

impl<T> Located<T> {
    /// Adds the line to an error that this spec caused.
    fn blame(&self, error: Error) -> Error {
        match (&self.origin, error) {
            (
                Some(origin),
                error @ (Error::Usage(_)
                | Error::Inapplicable { .. }
                | Error::Io { .. }
                | Error::Budget { .. }),
            ) => Error::Usage(format!("{origin}: {error}")),
            (Some(origin), Error::Source { file, variable, problem, remedy }) => {
                Error::Source { file: format!("{origin}: {file}"), variable, problem, remedy }
            }
            (_, error) => error,
        }
    }
}

impl LayoutSpec {
    /// These chunks and shards, in the default codec and format.
    pub fn new(chunks: Shape, shards: Shape) -> Self {
        Self {
            chunks,
            stretch: None,
            shards,
            codec: Codec::default(),
            format: ZarrFormat::default(),
            precision: Budget::Lossless,
            label: None,
            published: None,
        }
    }

    /// What is tried when the user names no layout.
    pub fn usual() -> Vec<Self> {
        let stretched = |stretch| Self { stretch: Some(stretch), ..Self::new(Shape::Auto, Shape::None) };
        let named = [(Shape::Source, Shape::None), (Shape::Auto, Shape::None), (Shape::Auto, Shape::Auto)];
        let named = named.map(|(chunks, shards)| Self::new(chunks, shards));
        [0.0, 0.25, 0.5, 0.75, 1.0].map(stretched).into_iter().chain(named).collect()
    }
}

impl DatasetSpec {
    /// Whether a workload's `name` stands for opening a store, which needs no box of the array.
    pub fn is_opening(name: &str) -> bool {
        name.trim().eq_ignore_ascii_case(results::Workload::OPEN)
    }
}

impl FromStr for LayoutSpec {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let (chunks, shards) = text.split_once('/').unwrap_or((text, "none"));
        Ok(Self::new(chunks.parse()?, shards.parse()?))
    }
}
