//! Proves that a store equals its source. The source is read by its own library and the store by zarrs, so
//! neither side shares a decoder with the conversion.

mod description;
mod values;

use std::fmt;
use std::sync::Arc;

use serde::Serialize;
use values::Comparison;

use crate::dataset::{Selection, shown, volume};
use crate::engine::{Engine, Observer};
use crate::layout::{Grid, Layout};
use crate::plan::{Demand, Plan};
use crate::source::{ReadPath, Source, View, ZarrSource};
use crate::store::Store;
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
    let is_remote = store.is_remote();
    let stored = ZarrSource::open(store)?;
    let recorded = stored.provenance().map(|it| it.selection.clone());
    let source = View::new(source, &options.selection.clone().or(recorded).unwrap_or_default())?;
    let (mut differences, twins) = description::compare(source.dataset(), &stored);
    differences.extend(
        stored.consolidation_faults()?.iter().map(|fault| Difference::new(&fault.path, &fault.reason)),
    );

    let demand = |(index, twin): (usize, &Option<usize>)| {
        let access = stored.access((*twin)?, ReadPath::Parallel);
        Some(values::demand(&source, index, access.grid, access.scratch_bytes, access.index_bytes))
    };
    let demands: Vec<_> = twins.iter().enumerate().filter_map(demand).collect();
    let name = format!("zarrsmith-verify-{}", std::process::id());
    let scratch = options.resources.scratch_space(&std::env::temp_dir(), &name);
    let plan = Plan::new(&demands, &options.resources.limits(&scratch, is_remote, 0), &source.location())?;
    let comparison = Comparison::new(&source, &stored, &twins);
    let engine = Engine {
        source: &source,
        reader: ReadPath::Library,
        scratch: &scratch,
        outlet: &comparison,
        observer,
    };
    engine.run(&plan, "verifying").and(scratch.clear())?;
    differences.extend(comparison.differences());
    let values = demands.iter().map(|demand| demand.region.volume()).sum();
    Ok(VerifyReport { equal: differences.is_empty(), arrays: demands.len(), values, differences })
}

/// About what verifying a store with these layouts will take, before there is one.
pub(crate) fn likely_demands<'a>(source: &'a dyn Source, layouts: &[Layout]) -> Vec<Demand<'a>> {
    let demand = |(index, layout): (usize, &Layout)| {
        let chunk = source.dataset().arrays[index].bytes_of(volume(&layout.chunks));
        values::demand(
            source,
            index,
            Grid::regular(&layout.chunks),
            4 * chunk + (4 << 20),
            4 * layout.index_bytes(),
        )
    };
    layouts.iter().enumerate().map(demand).collect()
}
