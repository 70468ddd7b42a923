//! `zarrsmith append`

use serde::Serialize;
use zarrsmith_converter::{AppendReport, AppendRequest, Result};

use crate::commands::edit::{self, EditArgs};
use crate::flags::references::ReferenceArgs;
use crate::flags::request;
use crate::print::output::{Output, Status};
use crate::print::table::counted;

const EXAMPLES: &str = "\
Examples:
  zarrsmith append today.nc cube.zarr
  zarrsmith append 'days/2026-*.nc' s3://bucket/cube.zarr

Steps that the store has are skipped if their values are the same, filled if they are blank, and otherwise
refused unless --replace is given. The options that the store records apply to the new sources too.";

/// Add the steps and variables of files that a store lacks
#[derive(clap::Args, Serialize)]
#[command(after_help = EXAMPLES, override_usage = "zarrsmith append [OPTIONS] <SOURCE>... <DEST>")]
pub struct Args {
    /// Also replace the steps that the store has with other values
    #[arg(long)]
    replace: bool,
    /// Where steps have no label, append files even if the store has files of their names
    #[arg(long)]
    allow_repeats: bool,
    #[command(flatten)]
    #[serde(skip)]
    edit: EditArgs,
    #[command(flatten)]
    #[serde(flatten)]
    references: ReferenceArgs,
}

pub fn run(args: Args, output: &Output) -> Result<Status> {
    let report = output.run(&AppendRequest { edit: args.edit.request()?, ..request(&args)? })?;
    let references = report.references.as_ref().map(ToString::to_string).unwrap_or_default();
    output.summary(&report, || edit::summary(&report.edit, &headline(&report)) + &references)?;
    Ok(Status::Done)
}

fn headline(report: &AppendReport) -> String {
    let AppendReport { dimension, length, edit, .. } = report;
    let [append, fill, replace, skip, add] = match edit.dry_run {
        true => ["Would append", "Would fill", "Would replace", "Would skip", "Would add"],
        false => ["Appended", "Filled", "Replaced", "Skipped", "Added"],
    };
    let steps = |count| counted(count, "step");
    let mut text = format!(
        "{append} {} to {}, which makes {length} along {dimension}.",
        steps(report.appended_steps),
        edit.destination
    );
    for (verb, count, which) in [
        (fill, report.filled_steps, " that had blanks"),
        (replace, report.replaced_steps, ""),
        (skip, report.skipped_steps, " that it had already"),
    ] {
        text.extend((count > 0).then(|| format!(" {verb} {}{which}.", steps(count))));
    }
    if !report.added_variables.is_empty() {
        text += &format!(" {add} {}.", report.added_variables.join(", "));
    }
    text
}
