//! `zarrsmith manifest`

use zarrsmith_converter::{HashKind, ManifestRequest, Result};

use crate::flags::options::ResourceArgs;
use crate::flags::remote::BucketArgs;
use crate::print::output::{Output, Status};
use crate::print::table::{counted, size};

const EXAMPLES: &str = "\
Examples:
  zarrsmith manifest written-by-xarray.zarr
  zarrsmith manifest s3://bucket/cube.zarr --hash sha256 --overwrite

Every conversion writes a manifest itself.";

/// Give another tool's store a manifest, for verify, diff and sync
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// A folder or a URL
    store: String,
    /// blake3 or sha256
    #[arg(long, value_name = "NAME", default_value_t)]
    hash: HashKind,
    /// Replace the manifest, accepting whatever the store holds now
    #[arg(long)]
    overwrite: bool,
    /// Do not wait for the disk
    #[arg(long)]
    no_sync: bool,
    #[command(flatten)]
    buckets: BucketArgs,
    #[command(flatten)]
    resources: ResourceArgs,
}

pub fn run(args: Args, output: &Output) -> Result<Status> {
    let Args { store, hash, overwrite, no_sync, .. } = args;
    let (buckets, resources) = (args.buckets.options(), args.resources.options());
    let report =
        output.run(&ManifestRequest { store, hash: Some(hash), overwrite, no_sync, buckets, resources })?;
    let (arrays, objects) = (counted(report.arrays as u64, "array"), counted(report.objects, "object"));
    output.summary(&report, || {
        format!(
            "Wrote the manifest of {}: {arrays}, {objects} ({}), in {hash}.\n",
            report.store,
            size(report.stored_bytes)
        )
    })?;
    Ok(Status::Done)
}
