//! What `append` and `update` share.

use serde::Serialize;
use zarrsmith_converter::{AppendRequest, EditReport, EditRequest, Outcome, Result, shown};

use crate::flags::commit::CommitArgs;
use crate::flags::input::InputArgs;
use crate::flags::options::ResourceArgs;
use crate::flags::request;
use crate::flags::route::RouteArgs;
use crate::print::table::{counted, headings, shape, size, table};
use crate::print::{commit, precision};

#[derive(clap::Args, Serialize)]
pub struct EditArgs {
    #[command(flatten)]
    #[serde(skip)]
    route: RouteArgs,
    /// Make every check and show what would change, and write nothing
    #[arg(long)]
    dry_run: bool,
    /// Compare every file with the store, also those that it has taken before and that have not changed since
    #[arg(long)]
    reread: bool,
    /// Give up an unfinished append or update that this command does not cover
    #[arg(long)]
    abandon: bool,
    /// Do not wait for the disk. A power cut soon after can then damage the store
    #[arg(long)]
    no_sync: bool,
    /// library has HDF5 or netCDF-C read every array, which is slower and gives the same bytes [default: auto]
    #[arg(long, value_name = "auto|library")]
    reader: Option<String>,
    #[command(flatten)]
    #[serde(flatten)]
    commit: CommitArgs,
    #[command(flatten)]
    #[serde(flatten)]
    input: InputArgs,
    #[command(flatten)]
    #[serde(flatten)]
    resources: ResourceArgs,
}

impl EditArgs {
    pub fn request(&self) -> Result<EditRequest> {
        let (sources, destination) = self.route.split()?;
        Ok(EditRequest { sources, destination, ..request::<AppendRequest>(self)?.edit })
    }
}

/// A row for each array, then `headline` and what it took.
pub fn summary(report: &EditReport, headline: &str) -> String {
    let columns =
        headings(&["array", "shape", "region", "compared", "changed", "chunks", "objects", "written"]);
    let rows = report.arrays.iter().map(|array| {
        let ranges: Vec<_> = array.region.iter().map(|[start, stop]| format!("{start}:{stop}")).collect();
        let counts = [array.candidate_chunks, array.dirty_chunks, array.total_chunks, array.written_objects];
        let labels =
            [shown(&array.path).into(), shape(Some(&array.shape)), format!("[{}]", ranges.join(", "))];
        labels.into_iter().chain(counts.map(|it| it.to_string())).chain([size(array.written_bytes)]).collect()
    });
    let mut lines = Vec::new();
    if !report.arrays.is_empty() {
        lines.push(table(&[columns].into_iter().chain(rows).collect::<Vec<_>>()));
    }
    lines.extend(
        Some(precision::summary(&report.precision).trim_end().to_owned() + "\n")
            .filter(|_| !report.precision.is_empty()),
    );
    lines.extend(report.earlier_change.map(|outcome| match outcome {
        Outcome::Completed | Outcome::Repeated => "Completed the change that was left unfinished.".into(),
        Outcome::Abandoned => "Abandoned the change that was left unfinished.".into(),
    }));
    lines.push(headline.into());
    lines.push(match report.written_objects {
        0 => "No chunk was written.".into(),
        objects => format!(
            "Wrote {} in {} in {:.2} s, with a peak memory of {} in a budget of {}.",
            size(report.written_bytes),
            counted(objects, "object"),
            report.seconds,
            size(report.peak_memory_bytes),
            size(report.memory_budget_bytes)
        ),
    });
    lines.extend(report.icechunk.as_ref().map(commit::summary));
    lines.join("\n") + "\n"
}
