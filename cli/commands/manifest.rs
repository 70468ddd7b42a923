//! `zarrsmith manifest`

use serde::Serialize;
use zarrsmith_converter::{ManifestRequest, Result};

use crate::flags::commit::CommitArgs;
use crate::flags::options::ResourceArgs;
use crate::flags::remote::BucketArgs;
use crate::flags::request;
use crate::print::commit;
use crate::print::output::{Output, Status};
use crate::print::table::{counted, size};

const EXAMPLES: &str = "\
Examples:
  zarrsmith manifest written-by-xarray.zarr
  zarrsmith manifest s3://bucket/cube.zarr --hash sha256 --overwrite

Every conversion writes a manifest itself.";

/// Give another tool's store a manifest, for verify, diff and sync
#[derive(clap::Args, Serialize)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// A folder or a URL
    store: String,
    /// blake3 or sha256 [default: blake3]
    #[arg(long, value_name = "NAME")]
    hash: Option<String>,
    /// Replace the manifest, accepting whatever the store holds now
    #[arg(long)]
    overwrite: bool,
    /// Do not wait for the disk
    #[arg(long)]
    no_sync: bool,
    #[command(flatten)]
    #[serde(flatten)]
    commit: CommitArgs,
    #[command(flatten)]
    #[serde(flatten)]
    buckets: BucketArgs,
    #[command(flatten)]
    #[serde(flatten)]
    resources: ResourceArgs,
}

pub fn run(args: Args, output: &Output) -> Result<Status> {
    let report = output.run(&request::<ManifestRequest>(&args)?)?;
    let (arrays, objects) = (counted(report.arrays as u64, "array"), counted(report.objects, "object"));
    output.summary(&report, || {
        format!(
            "Wrote the manifest of {}: {arrays}, {objects} ({}), in {}.\n",
            report.store,
            size(report.stored_bytes),
            report.hash
        ) + &report.icechunk.as_ref().map(|it| commit::summary(it) + "\n").unwrap_or_default()
    })?;
    Ok(Status::Done)
}
