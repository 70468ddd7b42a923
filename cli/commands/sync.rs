//! `zarrsmith sync`

use zarrsmith_converter::Error;
use zarrsmith_converter::ops::sync::{SyncOptions, SyncReport, sync};
use zarrsmith_converter::store;
use zarrsmith_converter::transaction::Destination;

use crate::flags::options::ResourceArgs;
use crate::flags::remote::BucketArgs;
use crate::print::output::{Output, Status, with_advice};
use crate::print::table::{counted, size};

const EXAMPLES: &str = "\
Examples:
  zarrsmith sync cube.zarr s3://bucket/cube.zarr
  zarrsmith sync s3://bucket/cube.zarr cube.zarr --dry-run

It deletes only what the destination's manifest names. If it is interrupted, run it again.";

/// Make a store a copy of another, moving only what differs
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// A folder or a URL, with a manifest
    store: String,
    /// A folder or a URL: empty, or a store with a manifest
    #[arg(value_name = "DEST")]
    destination: String,
    /// Replace arrays whose grid, codec, type or hash is not the source's
    #[arg(long)]
    overwrite: bool,
    /// Count what would be copied and deleted, and write nothing
    #[arg(long)]
    dry_run: bool,
    /// Read every object of both stores first, and mend damage in the destination
    #[arg(long, conflicts_with = "dry_run")]
    verify: bool,
    /// Do not wait for the disk
    #[arg(long)]
    no_sync: bool,
    #[command(flatten)]
    buckets: BucketArgs,
    #[command(flatten)]
    resources: ResourceArgs,
}

pub fn run(args: Args, output: &Output) -> anyhow::Result<Status> {
    let Args { overwrite, verify, dry_run, no_sync, .. } = args;
    let options = SyncOptions { overwrite, verify, dry_run, no_sync, resources: args.resources.resources() };
    let source = store::open(&args.store, &args.buckets.source_options())?;
    let destination = Destination::open(&args.destination, &args.buckets.options())?;
    output.catch_interrupts();
    let report = sync(source, &destination, &options, output).map_err(|error| match error {
        Error::Cancelled | Error::Io { .. } if output.has_started() => {
            with_advice(error, "Run the same command again to complete the sync.")
        }
        other => other.into(),
    })?;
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
