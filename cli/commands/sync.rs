//! `zarrsmith sync`

use serde::Serialize;
use zarrsmith_converter::{Result, SyncReport, SyncRequest};

use crate::flags::options::ResourceArgs;
use crate::flags::remote::BucketArgs;
use crate::flags::request;
use crate::print::output::{Output, Status};
use crate::print::table::{counted, size};

const EXAMPLES: &str = "\
Examples:
  zarrsmith sync cube.zarr s3://bucket/cube.zarr
  zarrsmith sync s3://bucket/cube.zarr cube.zarr --dry-run

It deletes only what the destination's manifest names. If it is interrupted, run it again.";

/// Make a store a copy of another, moving only what differs
#[derive(clap::Args, Serialize)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// A folder or a URL, with a manifest
    #[arg(value_name = "STORE")]
    source: String,
    /// A folder or a URL: empty, or a store with a manifest
    #[arg(value_name = "DEST")]
    destination: String,
    /// Let DEST lose data. Also delete arrays, shorten axes, and replace arrays whose grid, codec, type or hash differs
    #[arg(long)]
    overwrite: bool,
    /// Count what would be copied and deleted, and write nothing
    #[arg(long)]
    dry_run: bool,
    /// Hash every object of both stores, and mend damage in DEST. Without it, objects that have not changed since
    /// the last check are trusted
    #[arg(long)]
    verify: bool,
    /// Read a Zarr source as it is, although another tool has changed it since its manifest was written
    #[arg(long)]
    ignore_manifest: bool,
    /// Do not wait for the disk
    #[arg(long)]
    no_sync: bool,
    #[command(flatten)]
    #[serde(flatten)]
    buckets: BucketArgs,
    #[command(flatten)]
    #[serde(flatten)]
    resources: ResourceArgs,
}

pub fn run(args: Args, output: &Output) -> Result<Status> {
    let report = output.run(&request::<SyncRequest>(&args)?)?;
    output.summary(&report, || summary(&report))?;
    Ok(Status::Done)
}

fn summary(report: &SyncReport) -> String {
    let SyncReport { source, destination, .. } = report;
    if report.up_to_date {
        return format!("{destination} is up to date with {source}.\n");
    }
    let (objects, documents) =
        (|count| counted(count, "object"), |count| counted(count, "metadata document"));
    let (copy, delete) = if report.dry_run { ("Would copy", "delete") } else { ("Copied", "deleted") };
    let earlier = match (report.resumed, report.dry_run) {
        (false, _) => "",
        (true, false) => "That completed an interrupted sync.\n",
        (true, true) => "An interrupted sync may have done part of that.\n",
    };
    format!(
        "{copy} {} ({}) and {} to {destination}, and {delete} {} and {}.\n{earlier}",
        objects(report.copied_objects),
        size(report.copied_bytes),
        documents(report.copied_documents),
        objects(report.deleted_objects),
        documents(report.deleted_documents),
    )
}
