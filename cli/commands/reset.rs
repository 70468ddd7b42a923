//! `zarrsmith reset`

use serde::Serialize;
use zarrsmith_converter::{ResetReport, ResetRequest, Result};

use crate::flags::remote::BucketArgs;
use crate::flags::request;
use crate::print::output::{Output, Status};

const EXAMPLES: &str = "\
Examples:
  zarrsmith reset cube.icechunk --to 8K2M5TQ0ZC4YB7N1HV3G
  zarrsmith reset cube.icechunk --to main --branch staging

`zarrsmith log` lists the snapshots. None is deleted.";

/// Set a branch of an Icechunk repository back, or start a new one
#[derive(clap::Args, Serialize)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// A folder or a URL
    #[arg(value_name = "REPO")]
    repository: String,
    /// The snapshot, tag or other branch to go to
    #[arg(long, value_name = "REF")]
    to: String,
    /// The branch to move or to start [default: main]
    #[arg(long, value_name = "NAME")]
    branch: Option<String>,
    #[command(flatten)]
    #[serde(flatten)]
    buckets: BucketArgs,
}

pub fn run(args: Args, output: &Output) -> Result<Status> {
    let report = output.run(&request::<ResetRequest>(&args)?)?;
    let ResetReport { branch, snapshot, previous, .. } = &report;
    output.summary(&report, || match previous {
        None => format!("Started the branch {branch} at {snapshot}.\n"),
        Some(previous) if previous == snapshot => format!("{branch} is at {snapshot} already.\n"),
        Some(previous) => {
            format!("{branch} is at {snapshot}. It was at {previous}, which `--to {previous}` brings back.\n")
        }
    })?;
    Ok(Status::Done)
}
