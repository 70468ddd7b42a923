//! `zarrsmith verify`

use std::sync::Arc;

use zarrsmith_converter::Provenance;
use zarrsmith_converter::model::Selection;
use zarrsmith_converter::store::{self, Store};
use zarrsmith_converter::zarr::manifest::verify_store;
use zarrsmith_converter::{Error, VerifyOptions, verify};

use crate::flags::input::InputArgs;
use crate::flags::options::ResourceArgs;
use crate::flags::precision;
use crate::print::output::{Output, Status};
use crate::print::table::{counted, listed, size};

const EXAMPLES: &str = "\
Examples:
  zarrsmith verify sst.nc sst.zarr    every value and attribute, against the source
  zarrsmith verify sst.zarr           every object, against the store's manifest

A store remembers what was selected for it, and how files were joined.";

/// Compare a store with its source, or with its own manifest
#[derive(clap::Args)]
#[command(after_help = EXAMPLES, override_usage = "zarrsmith verify [OPTIONS] [SOURCE]... <STORE>")]
pub struct Args {
    /// What the store was converted from, if it is to be compared with that; then the store
    #[arg(value_name = "STORE", required = true)]
    paths: Vec<String>,
    #[command(flatten)]
    input: InputArgs,
    #[command(flatten)]
    resources: ResourceArgs,
}

pub fn run(args: Args, output: &Output) -> anyhow::Result<Status> {
    let selection = Some(args.input.selection.selection()).filter(|it| *it != Selection::default());
    let options = VerifyOptions { resources: args.resources.resources(), selection };
    let Some((destination, sources)) = args.paths.split_last() else { return Ok(Status::WrongUsage) };
    let store = store::open(destination, &args.input.remote())?;
    if sources.is_empty() {
        return against_manifest(store, &options, output);
    }
    let recorded = Provenance::read(&*store)?;
    let source = args.input.open_as(sources, args.resources.scratch(), recorded)?;
    let (from, to) = (source.location(), store.location());
    output.catch_interrupts();
    let report = verify(source, store, &options, output)?;
    if report.equal {
        let (arrays, values) = (counted(report.arrays as u64, "array"), counted(report.values, "value"));
        let (errors, proviso) =
            (precision::summary(&report.precision), precision::proviso(&report.precision));
        let levels =
            if report.levels > Some(1) { "Each coarser level follows from the one before.\n" } else { "" };
        output.summary(&report, || {
            format!("{errors}{to} equals {from}{proviso}: {arrays}, {values} and all attributes.\n{levels}")
        })?;
        return Ok(Status::Done);
    }
    output.answer(&report, || format!("{to} differs from {from}:\n{}", listed(report.differences.iter())))?;
    Ok(Status::Failed)
}

fn against_manifest(
    store: Arc<dyn Store>,
    options: &VerifyOptions,
    output: &Output,
) -> anyhow::Result<Status> {
    if options.selection.is_some() {
        let problem = "--vars, --drop, --group and --select choose from a source. Name it before the store.";
        return Err(Error::Usage(problem.into()).into());
    }
    let location = store.location();
    output.catch_interrupts();
    let report = verify_store(store, &options.resources, output)?;
    if report.arrays > 0 && !report.listed {
        output.warn(format_args!("{location} cannot be listed, so stray objects were not looked for"));
    }
    if report.intact {
        let (arrays, objects) = (counted(report.arrays as u64, "array"), counted(report.objects, "object"));
        let bytes = size(report.stored_bytes);
        output.summary(&report, || {
            format!("{location} matches its manifest: {arrays}, {objects} ({bytes}) and all metadata.\n")
        })?;
        return Ok(Status::Done);
    }
    output.answer(&report, || {
        let unfinished = report.unfinished.map(|it| format!("{location} has {it}. {}\n", it.remedy()));
        let faults = (report.fault_count > 0).then(|| {
            let count = counted(report.fault_count, "object");
            format!("{location} differs from its manifest in {count}:\n{}", listed(report.faults.iter()))
        });
        unfinished.into_iter().chain(faults).collect()
    })?;
    Ok(Status::Failed)
}
