//! `zarrsmith update`

use serde::Serialize;
use zarrsmith_converter::{EditReport, Result, UpdateRequest};

use crate::commands::edit::{self, EditArgs};
use crate::flags::request;
use crate::print::output::{Output, Status};
use crate::print::table::counted;

const EXAMPLES: &str = "\
Examples:
  zarrsmith update corrected.nc map.zarr
  zarrsmith update corrected.nc map.zarr --region y=600:640,x=1000:1050
  zarrsmith update one-day.nc s3://bucket/cube.zarr --region time=-1 --dry-run";

/// Replace values in a store, rewriting only the chunks in which any change
#[derive(clap::Args, Serialize)]
#[command(after_help = EXAMPLES, override_usage = "zarrsmith update [OPTIONS] <SOURCE>... <DEST>")]
pub struct Args {
    /// Only these indices of the store. Without it, the source's coordinates say where its values go. Repeatable
    #[arg(long, value_name = "DIM=START:STOP")]
    region: Vec<String>,
    #[command(flatten)]
    #[serde(skip)]
    edit: EditArgs,
}

pub fn run(args: Args, output: &Output) -> Result<Status> {
    let report = output.run(&UpdateRequest { edit: args.edit.request()?, ..request(&args)? })?;
    output.summary(&report, || edit::summary(&report, &headline(&report)))?;
    Ok(Status::Done)
}

fn headline(report: &EditReport) -> String {
    let EditReport { destination, dirty_chunks, .. } = report;
    let (changed, total, compared) =
        (counted(*dirty_chunks, "chunk"), report.total_chunks, report.candidate_chunks);
    let verb = if report.dry_run { "Would update" } else { "Updated" };
    format!("{verb} {changed} of {total} in {destination}, after comparing {compared}.")
}
