//! `zarrsmith verify`

use std::process::ExitCode;

use zarrsmith_converter::dataset::Selection;
use zarrsmith_converter::{VerifyOptions, store, verify};

use crate::input::InputArgs;
use crate::options::ResourceArgs;
use crate::output::Output;
use crate::precision;
use crate::table::counted;

const MOST_SHOWN: usize = 20;

/// Compare every value and attribute of a store with its source
#[derive(clap::Args)]
#[command(
    after_help = "Example:\n  zarrsmith verify sst.nc sst.zarr\n\nA store remembers what was selected for it."
)]
pub struct Args {
    /// What the store was converted from
    #[arg(value_name = "SOURCE", required = true)]
    sources: Vec<String>,
    /// The store
    #[arg(value_name = "DEST")]
    destination: String,
    #[command(flatten)]
    input: InputArgs,
    #[command(flatten)]
    resources: ResourceArgs,
}

pub fn run(args: Args, output: &Output) -> anyhow::Result<ExitCode> {
    let selection = Some(args.input.selection.selection()).filter(|it| *it != Selection::default());
    let options = VerifyOptions { resources: args.resources.resources(), selection };
    let (source, store) =
        (args.input.open(&args.sources)?, store::open(&args.destination, &args.input.remote())?);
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
        return Ok(ExitCode::SUCCESS);
    }
    output.answer(&report, || {
        let shown: String =
            report.differences.iter().take(MOST_SHOWN).map(|it| format!("  {it}\n")).collect();
        let more = report.differences.len().saturating_sub(MOST_SHOWN);
        let more = if more > 0 { format!("  and {more} more, which --json lists\n") } else { String::new() };
        format!("{to} differs from {from}:\n{shown}{more}")
    })?;
    Ok(ExitCode::FAILURE)
}
