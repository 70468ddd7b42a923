//! `zarrsmith verify`

use serde::Serialize;
use zarrsmith_converter::{Result, StoreReport, Verification, VerifyReport, VerifyRequest};

use crate::flags::input::InputArgs;
use crate::flags::options::ResourceArgs;
use crate::flags::request;
use crate::print::output::{Output, Status};
use crate::print::precision;
use crate::print::table::{counted, listed, size};

const EXAMPLES: &str = "\
Examples:
  zarrsmith verify sst.nc sst.zarr    every value and attribute, against the source
  zarrsmith verify sst.zarr           every object, against the store's manifest

A store remembers what was selected for it, and how files were joined.";

const REMEDY: &str = "If that is damage, restore these from a copy, or convert again. If another tool changed \
the store on purpose, record that with `zarrsmith manifest --overwrite`.";

/// Compare a store with its source, or with its own manifest
#[derive(clap::Args, Serialize)]
#[command(after_help = EXAMPLES, override_usage = "zarrsmith verify [OPTIONS] [SOURCE]... <STORE>")]
pub struct Args {
    /// The sources, if any, then the store. Without sources, the store is checked against its own manifest
    #[arg(value_name = "STORE", required = true)]
    #[serde(skip)]
    paths: Vec<String>,
    #[command(flatten)]
    #[serde(flatten)]
    input: InputArgs,
    #[command(flatten)]
    #[serde(flatten)]
    resources: ResourceArgs,
}

pub fn run(args: Args, output: &Output) -> Result<Status> {
    let mut sources = args.paths.clone();
    let store = sources.pop().unwrap_or_default();
    match output.run(&VerifyRequest { sources, store, ..request(&args)? })? {
        Verification::AgainstSource { source, store, report } => {
            against_source(&source, &store, &report, output)
        }
        Verification::AgainstManifest { store, report } => against_manifest(&store, &report, output),
        Verification::OfReferences { store, report } if report.intact => {
            output.summary(&report, || format!("{store} {report}")).map(|()| Status::Done)
        }
        Verification::OfReferences { store, report } => {
            output.answer(&report, || format!("{store} {report}")).map(|()| Status::Failed)
        }
    }
}

fn against_source(from: &str, to: &str, report: &VerifyReport, output: &Output) -> Result<Status> {
    if report.equal {
        let (arrays, values) = (counted(report.arrays as u64, "array"), counted(report.values, "value"));
        let (errors, proviso) =
            (precision::summary(&report.precision), precision::proviso(&report.precision));
        let levels =
            if report.levels > Some(1) { "Each coarser level follows from the one before.\n" } else { "" };
        output.summary(report, || {
            format!("{errors}{to} equals {from}{proviso}: {arrays}, {values} and all attributes.\n{levels}")
        })?;
        return Ok(Status::Done);
    }
    output.answer(report, || format!("{to} differs from {from}:\n{}", listed(report.differences.iter())))?;
    Ok(Status::Failed)
}

fn against_manifest(location: &str, report: &StoreReport, output: &Output) -> Result<Status> {
    if report.intact {
        let (arrays, objects) = (counted(report.arrays as u64, "array"), counted(report.objects, "object"));
        let bytes = size(report.stored_bytes);
        let edited = match report.edited.len() as u64 {
            0 => String::new(),
            count => format!(
                "Another tool has edited attributes in {}, which is no damage.\n",
                counted(count, "document")
            ),
        };
        output.summary(report, || match report.hashed {
            true => format!("{location} matches its manifest: {arrays}, {objects} ({bytes}) and all metadata.\n{edited}"),
            false => format!("{location} is complete: {arrays}, {objects} ({bytes}). It has no manifest, so no hash was compared.\n"),
        })?;
        return Ok(Status::Done);
    }
    output.answer(report, || {
        let unfinished = report.unfinished.map(|it| format!("{location} has {it}. {}\n", it.remedy()));
        let faults = (report.fault_count > 0).then(|| {
            let count = counted(report.fault_count, "object");
            format!(
                "{location} differs from its manifest in {count}:\n{}{REMEDY}\n",
                listed(report.faults.iter())
            )
        });
        unfinished.into_iter().chain(faults).collect()
    })?;
    Ok(Status::Failed)
}
