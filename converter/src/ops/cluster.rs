//! One conversion shared among processes, which any scheduler may start: [`plan`], then [`ClusterPlan::run`] for
//! each part of each stage, then [`ClusterPlan::finish`].
//!
//! The processes share nothing but the plan and the storage. A part writes the same bytes however often it runs.

mod file;
mod status;
mod work;

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Instant;

pub use file::ClusterPlan;
use file::{SavedSource, Settings};
use serde::Serialize;
use status::PlanStatus;
pub use work::PartReport;

use crate::engine::ScratchSpace;
use crate::join::{JoinOptions, Opened, SavedSeries, open_all};
use crate::ops::convert::Conversion;
use crate::plan::{Part, Pass, Plan, Stage};
use crate::source::{Inputs, OpenOptions, Source};
use crate::store::{Subfolder, anywhere};
use crate::transaction::journal::Journal;
use crate::transaction::{Backend, Destination, Transaction, WORK_FOLDER};
use crate::{ConvertOptions, ConvertReport, Error, Result};

/// Unless the user says, a part has about this much data, within these counts. Slurm takes 1,000 tasks in an array.
const PART_BYTES: u64 = 16 << 30;
const FEWEST_PARTS: u64 = 4;
const MOST_PARTS: u64 = 1000;

/// Everything that the user can ask of a plan.
#[derive(Clone, Debug, Default)]
pub struct PlanOptions {
    pub inputs: OpenOptions,
    pub join: JoinOptions,
    /// Its resources are those of each process.
    pub convert: ConvertOptions,
    /// How many parts each stage is to have.
    pub parts: Option<u64>,
}

/// The outcome of [`plan`].
#[derive(Clone, Debug, Serialize)]
pub struct PlanReport {
    /// As of a dry run. Memory and threads are those of each process.
    #[serde(flatten)]
    pub conversion: ConvertReport,
    /// How many parts each stage was planned for. Any other number works too.
    pub parts: u64,
    pub stages: Vec<StageReport>,
}

/// One stage of a shared plan.
#[derive(Clone, Debug, Serialize)]
pub struct StageReport {
    /// The pieces that parts are made of. More parts than these do not help.
    pub tasks: u64,
    /// What passes through it, without compression.
    pub bytes: u64,
}

/// Plans a conversion. Unless it is a dry run, this marks the destination as unfinished, and makes any earlier
/// plan for it void.
pub fn plan(
    sources: &[String],
    destination: &str,
    options: &PlanOptions,
) -> Result<(ClusterPlan, PlanReport)> {
    let (started, PlanOptions { inputs, join, convert: options, parts }) = (Instant::now(), options);
    let opener = Inputs::new(inputs);
    let opened = open_all(&opener, sources, &options.selection, join)?;
    let (location, mut options) = (anywhere(destination)?, options.clone());
    let scratch = options.resources.scratch.as_ref().map(|it| anywhere(&it.to_string_lossy())).transpose()?;
    options.resources.scratch = scratch.map(PathBuf::from);
    let destination = options.open_destination(&location)?;
    let conversion = Conversion::new(opened.source(), &options)?.suited_to(&destination)?;
    (!options.dry_run).then(|| Transaction::recover(&destination, !options.no_sync)).transpose()?;
    let backend =
        destination.admit_conversion(&conversion.source.files(), options.permission())?.ok_or_else(|| {
            destination
                .refusal("a finished store exists here", "Verify it, or pass --overwrite to replace it.")
        })?;
    let bytes = conversion.source.dataset().arrays.iter().map(|it| it.bytes()).fold(0, u64::saturating_add);
    let parts = Part::new(0, parts.unwrap_or((bytes / PART_BYTES).clamp(FEWEST_PARTS, MOST_PARTS)))?.count();
    let scratch = shared_scratch(&conversion, &destination, backend)?;
    let plan = conversion.plan(&destination.workplace(backend), &scratch, parts)?;

    let mut report = conversion.report(&destination, &plan);
    report.scratch_bytes = require_room(&conversion, &plan, &scratch)?;
    let stages = plan.rounds().map(StageReport::of).collect();
    let source = match &opened {
        Opened::Series(series) => SavedSource::Series(Box::new(SavedSeries::of(series))),
        Opened::One(_) => SavedSource::One {
            location: anywhere(&opener.expand(sources)?[0])?,
            stamps: conversion.source.files(),
        },
    };
    let settings = Settings {
        destination: location,
        backend,
        inputs: OpenOptions { scratch: None, ..inputs.clone() },
        source,
        remote: options.remote.clone(),
        resources: options.resources.clone(),
        format: options.layout.format,
        keeps_codec: options.layout.keeps_codec,
        reader: options.reader,
        hash: options.hash,
        verify: options.verify,
        no_sync: options.no_sync,
        commit: options.commit.clone(),
        provenance: conversion.provenance.clone(),
        layouts: conversion.layouts.clone(),
        plan,
    };
    let saved = ClusterPlan::new(settings, &opener)?;
    if !options.dry_run {
        let transaction = conversion.begin(&destination, backend, options.permission())?;
        let (store, scratch) = (transaction.store(), scratch.guarded(transaction.guard()));
        if transaction.earlier().is_some() {
            let journal = Journal::open(store.clone(), transaction.token(), &conversion.objects)?;
            report.resumed_objects = journal.finished();
            journal.hand_to_parts((!options.no_sync).then_some(&scratch))?;
        }
        scratch.keep_only(saved.settings.plan.passes())?;
        PlanStatus::new(store, &saved.id).open(&scratch, report.scratch_bytes > 0)?;
        // The transaction stays unfinished, for the parts to join and for `finish` to commit.
        transaction.flush()?;
    }
    Ok((saved, PlanReport { conversion: report.timed(started), parts, stages }))
}

impl StageReport {
    fn of(round: &[Stage]) -> Self {
        let passes = || round.iter().flat_map(|stage| &stage.passes);
        let bytes = passes().map(|it| it.bytes).fold(0, u64::saturating_add);
        Self { tasks: passes().map(|it| it.share.end - it.share.start).sum(), bytes }
    }
}

/// A machine's temporary folder is not shared, so a bucket keeps its own scratch files.
fn shared_scratch(
    conversion: &Conversion<'_>,
    destination: &Destination,
    backend: Backend,
) -> Result<ScratchSpace> {
    let (scratch, store) = (conversion.scratch(destination, backend)?, destination.workplace(backend));
    Ok(match store.is_remote() && conversion.options.resources.scratch.is_none() {
        true => scratch.kept_in(Arc::new(Subfolder::new(store.clone(), format!("{WORK_FOLDER}/scratch")))),
        false => scratch,
    })
}

/// The scratch space that the plan takes, which is more than in one process: a stage may hold two arrays' passes.
fn require_room(conversion: &Conversion<'_>, plan: &Plan, scratch: &ScratchSpace) -> Result<u64> {
    let passes = |round| <[Stage]>::iter(round).flat_map(|stage| &stage.passes);
    let rounds =
        plan.rounds().map(|round| passes(round).map(Pass::scratch_bytes).fold(0, u64::saturating_add));
    let (needed, free) = (rounds.max().unwrap_or(0), scratch.available_bytes());
    match plan.passes().max_by_key(|it| it.scratch_bytes()).filter(|_| needed > free) {
        Some(pass) => {
            let variable = conversion.source.dataset().arrays[pass.array].path.clone();
            Err(Error::Scratch { file: conversion.source.location(), variable, free, needed })
        }
        None => Ok(needed),
    }
}
