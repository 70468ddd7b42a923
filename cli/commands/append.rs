//! `zarrsmith append`

use zarrsmith_converter::{AppendReport, AppendRequest, Result};

use crate::commands::edit::{self, EditArgs};
use crate::print::output::{Output, Status};
use crate::print::table::counted;

const EXAMPLES: &str = "\
Examples:
  zarrsmith append today.nc cube.zarr
  zarrsmith append 'days/2026-*.nc' s3://bucket/cube.zarr

Steps that the store has already are skipped if their values are the same, and refused if not.
What was selected for the store is selected of the new sources too.";

/// Add the new steps of files to the end of a store
#[derive(clap::Args)]
#[command(after_help = EXAMPLES, override_usage = "zarrsmith append [OPTIONS] <SOURCE>... <DEST>")]
pub struct Args {
    /// Where the dimension has no coordinate, append steps even if they equal the store's last ones
    #[arg(long)]
    allow_repeats: bool,
    #[command(flatten)]
    edit: EditArgs,
}

pub fn run(args: Args, output: &Output) -> Result<Status> {
    let report =
        output.run(&AppendRequest { edit: args.edit.request()?, allow_repeats: args.allow_repeats })?;
    output.summary(&report, || edit::summary(&report.edit, &headline(&report)))?;
    Ok(Status::Done)
}

fn headline(report: &AppendReport) -> String {
    let AppendReport { dimension, length, edit, .. } = report;
    let (verb, steps) =
        (if edit.dry_run { "Would append" } else { "Appended" }, counted(report.appended_steps, "step"));
    let skipped = match report.skipped_steps {
        0 => String::new(),
        count => format!(" Skipped {} that it had already.", counted(count, "step")),
    };
    format!("{verb} {steps} to {}, for {dimension}={length}.{skipped}", edit.destination)
}
