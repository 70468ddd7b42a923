//! `zarrsmith log`

use serde::Serialize;
use zarrsmith_converter::{Commit, LogRequest, Result};

use crate::flags::remote::BucketArgs;
use crate::flags::request;
use crate::print::output::{Output, Status};
use crate::print::table::table;

const EXAMPLES: &str = "\
Examples:
  zarrsmith log cube.icechunk
  zarrsmith log s3://bucket/cube.icechunk --at staging --json

Other commands take the first column as --at.";

/// List the commits of an Icechunk repository, newest first
#[derive(clap::Args, Serialize)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// A folder or a URL
    #[arg(value_name = "REPO")]
    repository: String,
    /// The branch, tag or snapshot to start from [default: main]
    #[arg(long, value_name = "REF")]
    at: Option<String>,
    #[command(flatten)]
    #[serde(flatten)]
    buckets: BucketArgs,
}

pub fn run(args: Args, output: &Output) -> Result<Status> {
    let history = output.run(&request::<LogRequest>(&args)?)?;
    output.answer(&history, || table(&history.commits.iter().map(row).collect::<Vec<_>>()))?;
    Ok(Status::Done)
}

fn row(commit: &Commit) -> Vec<String> {
    let tags = commit.tags.iter().map(|tag| format!("tag {tag}"));
    let names: Vec<_> = commit.branches.iter().cloned().chain(tags).collect();
    let names = if names.is_empty() { String::new() } else { format!("({}) ", names.join(", ")) };
    vec![
        commit.snapshot.clone(),
        commit.time.clone(),
        names + commit.message.lines().next().unwrap_or_default(),
    ]
}
