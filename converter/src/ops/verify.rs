//! Proves that a store equals its source. The source's own library finds and inflates its chunks, and the store is
//! read by the Zarr reader, which shares no code with the writer.

mod description;
mod values;

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use description::SeriesLeeway;
use serde::Serialize;
use values::Comparison;

use crate::engine::{Engine, Observer};
use crate::layout::Layout;
use crate::machine::MetadataSize;
use crate::model::{Selection, shown, volume};
use crate::plan::{Demand, Limits, Plan};
use crate::source::{ReadPath, Source, ZarrSource};
use crate::store::Store;
use crate::transaction::Unfinished;
use crate::transform::View;
use crate::transform::derived::Derived;
use crate::transform::precision::Loss;
use crate::transform::provenance::Provenance;
use crate::zarr::metadata::if_listable;
use crate::{Resources, Result};

/// What the user can ask of a verification.
#[derive(Clone, Debug, Default)]
pub struct VerifyOptions {
    pub resources: Resources,
    /// The part of the source that the store should hold. None takes what the store records.
    pub selection: Option<Selection>,
}

/// The outcome of [`verify`].
#[derive(Clone, Debug, Serialize)]
pub struct VerifyReport {
    pub equal: bool,
    /// How many arrays, and values in them, both sides have.
    pub arrays: usize,
    pub values: u64,
    /// Of the values of an array, only the first that differs is named.
    pub differences: Vec<Difference>,
    /// The errors in each array that the store records as rounded.
    pub precision: Vec<Loss>,
    /// How many levels there are, if the store is a pyramid. Each is compared with the one before, halved.
    pub levels: Option<u8>,
}

/// One way in which a store is not what it should be.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Difference {
    pub path: String,
    pub detail: String,
}

impl Difference {
    /// A difference in the node at `path`.
    pub fn new(path: &str, detail: impl Into<String>) -> Self {
        Self { path: path.to_owned(), detail: detail.into() }
    }
}

impl fmt::Display for Difference {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}", shown(&self.path), self.detail)
    }
}

/// Compares every value and attribute of `store` with those of `source`.
pub fn verify(
    source: Arc<dyn Source>,
    store: Arc<dyn Store>,
    options: &VerifyOptions,
    observer: &dyn Observer,
) -> Result<VerifyReport> {
    let is_remote = store.is_remote() || source.is_remote();
    let stored = Arc::new(ZarrSource::open(store.clone())?);
    let recorded = Provenance::of(&stored)?;
    let asked = options.selection.as_ref().unwrap_or(&recorded.selection);
    let selection = &Selection { skipped: recorded.selection.skipped.clone(), ..asked.clone() };
    let series = source.joining().map(|it| SeriesLeeway::new(it, selection, recorded.pyramid.is_some()));
    let view = View::new(source, selection)?;
    let source = Derived::new(Arc::new(view), &recorded)?;
    source.attach(stored.clone());
    let (mut differences, twins) = description::compare(source.dataset(), &stored, series.as_ref());
    differences.extend(
        stored.consolidation_faults()?.iter().map(|fault| Difference::new(&fault.path, &fault.reason)),
    );
    // A conversion verifies its store before it takes its mark away.
    if let Some(change @ Unfinished::Change(_)) = if_listable(Unfinished::of(&*store))?.flatten() {
        differences.push(Difference::new("", format!("has {change}. {}", change.remedy())));
    }

    let demand = |(index, twin): (usize, usize)| {
        let access = stored.access(twin, ReadPath::Parallel);
        values::demand(&source, index, access.grid, access.scratch_bytes, access.index_bytes)
            .skipping(|| values::written_in_either(&source, index, &*stored, twin))
    };
    let pairs = twins.iter().enumerate().filter_map(|(index, twin)| Some((index, (*twin)?)));
    let demands = pairs.map(demand).collect::<Result<Vec<_>>>()?;
    // Python can run several at once in one process.
    static STARTED: AtomicU64 = AtomicU64::new(0);
    let name = format!("zarrsmith-verify-{}-{}", std::process::id(), STARTED.fetch_add(1, Ordering::Relaxed));
    let scratch = options.resources.scratch_space(&std::env::temp_dir(), &name);
    let plan = source.plan(&demands, &options.resources.limits(&scratch, is_remote, 0))?;
    let comparison = Comparison::new(&source, &*stored, &twins);
    let engine = Engine {
        source: &source,
        reader: ReadPath::Library,
        scratch: &scratch,
        output: &comparison,
        observer,
    };
    engine.run(&plan, "verifying").and(scratch.clear())?;
    source.require_unchanged()?;
    differences.extend(comparison.differences());
    let values = demands.iter().map(|demand| demand.region.volume()).fold(0, u64::saturating_add);
    let (precision, levels) = (source.losses(), source.pyramid().map(|it| it.levels));
    Ok(VerifyReport {
        equal: differences.is_empty(),
        arrays: demands.len(),
        values,
        differences,
        precision,
        levels,
    })
}

/// About the memory that verifying will take, once these `demands` are written in these `layouts`. It fails if
/// `limits` will not do.
pub(crate) fn require_room(
    source: &dyn Source,
    demands: Vec<Demand<'_>>,
    layouts: &[Layout],
    limits: &Limits,
) -> Result<u64> {
    let demand = |(Demand { index, array, written, chunks, .. }, layout): (Demand<'_>, &Layout)| {
        let decoding = 4 * array.bytes_of(volume(&layout.chunks)) + (4 << 20);
        Demand { written, ..values::demand(source, index, chunks, decoding, 4 * layout.index_bytes()) }
    };
    let demands: Vec<_> = demands.into_iter().zip(layouts).map(demand).collect();
    let memory_in_use = limits.memory_in_use + MetadataSize::of(source.dataset()).opening_bytes();
    Plan::new(&demands, &Limits { memory_in_use, ..*limits }, &source.location())
        .map(|plan| plan.memory_bytes)
}
