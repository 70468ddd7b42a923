//! One dataset of a study, opened and checked, so that whatever is wrong shows before anything is measured.

use bytesize::ByteSize;
use serde_json::{Value, json};
use zarrsmith_converter::internals::volume;
use zarrsmith_converter::{Error, Result};

use super::contestant::{self, Contestant};
use super::{DatasetSpec, LayoutSpec, Located, Opener, Study};
use crate::answer::Reduction;
use crate::results::{self, ClientName};
use crate::subject::Subject;
use crate::workload::{Operations, Placed, Workload};

/// Without named workloads, the first of these that the variable has the axes for.
const USUAL_WORKLOADS: [&[&str]; 3] = [&["timeseries", "map"], &["tile", "row", "column"], &["scan"]];

pub struct Entry {
    pub subject: Subject,
    /// Changes whenever the variable's values may have.
    pub identity: Value,
    pub workloads: Vec<Placed>,
    /// Whether opening a store is timed too.
    pub with_opening: bool,
    pub contestants: Vec<Contestant>,
    /// The dataset as the results describe it, still without trials.
    pub described: results::Dataset,
}

impl Entry {
    /// `memory` is what one query or edit may hold.
    pub fn new(
        written: &Located<DatasetSpec>,
        open: &Opener<'_>,
        study: &Study,
        memory: u64,
    ) -> Result<Self> {
        let (spec, protocol) = (&written.spec, &study.protocol);
        let mut wanted = spec.selection.clone();
        if wanted.vars.is_empty() {
            wanted.vars.extend(spec.variable.as_deref().map(|name| name.trim().into()));
        }
        let subject = open(spec, wanted)
            .and_then(|source| Subject::new(source, spec.variable.as_deref(), &spec.selection, &spec.axes));
        let subject = subject.map_err(|error| written.blame(error))?;
        let array = subject.array();

        let place = |workload: &Workload| {
            let placed = workload.place(array, &subject.roles, protocol.seed, protocol.positions);
            placed
                .and_then(|placed| fitting(&subject, placed, memory))
                .map_err(|it| it.about(&subject.source.location()))
        };
        let mut workloads = Vec::<Placed>::new();
        for workload in &spec.workloads {
            let placed = place(&workload.spec).map_err(|error| workload.blame(error))?;
            match workloads.iter().find(|other| other.name == placed.name) {
                None => workloads.push(placed),
                Some(other) if *other == placed => {}
                Some(_) => {
                    return Err(workload.blame(Error::Usage(format!(
                        "two workloads are called {:?}. Give each its own name.",
                        placed.name
                    ))));
                }
            }
        }
        let mut with_opening = spec.with_opening;
        if workloads.is_empty() && !with_opening {
            with_opening = study.clients.iter().any(|client| client.name != ClientName::Native);
            let usual = USUAL_WORKLOADS
                .map(|names| names.iter().map(|name| place(&name.parse()?)).collect::<Result<_>>());
            workloads = usual
                .into_iter()
                .reduce(Result::or)
                .transpose()
                .map_err(|error| written.blame(error))?
                .unwrap_or_default();
        }
        if with_opening && workloads.iter().any(|it| it.name == results::Workload::OPEN) {
            return Err(written.blame(Error::Usage(
                "two workloads are called \"open\". Give the selection another name.".into(),
            )));
        }
        if volume(&array.shape) == 0 || array.shape.is_empty() {
            return Err(written.blame(Error::Usage(format!(
                "variable {} is a scalar or empty, so it has no layouts. Choose another with --var.",
                array.path
            ))));
        }
        let is_read = |name: &String| {
            workloads.iter().any(|it| it.name == *name && matches!(it.operations, Operations::Reads(_)))
        };
        if let Some(names) = spec.trade_off.as_ref().filter(|names| !names.spec.iter().all(is_read)) {
            return Err(
                names.blame(Error::Usage("trade_off must name two of the dataset's read workloads".into()))
            );
        }

        let usual = || {
            LayoutSpec::usual()
                .into_iter()
                .map(|spec| Located { spec, origin: written.origin.clone() })
                .collect()
        };
        let layouts = if spec.layouts.is_empty() { usual() } else { spec.layouts.clone() };
        let mut contestants = contestant::stores(&subject, &layouts, &spec.axes)?;
        if spec.with_references {
            contestants.push(contestant::references(&subject).map_err(|error| written.blame(error))?);
        }
        if spec.with_source {
            contestants.extend(contestant::sources(&subject, &workloads, memory)?);
        }
        let opening = with_opening.then(|| results::Workload {
            name: results::Workload::OPEN.into(),
            description: "open the store, as each session does once".into(),
            ..results::Workload::default()
        });
        let described = results::Dataset {
            name: spec.name.clone().unwrap_or_else(|| array.name().into()),
            variable: array.path.clone(),
            dimensions: array.dimension_names(),
            shape: array.shape.clone(),
            data_type: array.data_type.to_string(),
            raw_bytes: array.bytes(),
            workloads: workloads.iter().map(describe).chain(opening).collect(),
            trade_off: spec.trade_off.clone().map(|names| names.spec),
            trials: Vec::new(),
        };
        let identity = json!([subject.source.files(), subject.source.settings(), spec.selection, array.path]);
        Ok(Self { subject, identity, workloads, with_opening, contestants, described })
    }
}

/// Fails if the workload's answer or its new values cannot be held.
fn fitting(subject: &Subject, placed: Placed, memory: u64) -> Result<Placed> {
    let array = subject.array();
    let needed = match &placed.operations {
        Operations::Reads(queries) if queries[0].mean.is_empty() => {
            array.bytes_of(queries[0].region.volume())
        }
        Operations::Reads(queries) => Reduction::new(array, &queries[0])?.bytes(),
        Operations::Writes(edits) => array.bytes_of(volume(&edits[0].regions[0].shape)),
    };
    if needed <= memory {
        return Ok(placed);
    }
    Err(Error::Usage(format!(
        "workload {} needs {} of memory, and the budget is {}. Select less, average along some axes, or pass more --memory.",
        placed.name,
        ByteSize(needed),
        ByteSize(memory)
    )))
}

fn describe(placed: &Placed) -> results::Workload {
    let first = match &placed.operations {
        Operations::Reads(queries) => queries.first().map(|query| &query.region),
        Operations::Writes(_) => None,
    };
    results::Workload {
        name: placed.name.clone(),
        description: placed.description.clone(),
        query_start: first.map(|it| it.start.clone()).unwrap_or_default(),
        query_shape: first.map(|it| it.shape.clone()).unwrap_or_default(),
    }
}
