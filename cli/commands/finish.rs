//! `zarrsmith finish`

use serde::Serialize;
use zarrsmith_converter::{FinishReport, FinishRequest, Result};

use crate::commands::convert;
use crate::flags::request;
use crate::print::output::{Output, Status};

/// Check that every part of a plan is done, and publish the store
#[derive(clap::Args, Serialize)]
#[command(after_help = "Example:\n  zarrsmith finish cube.plan")]
pub struct Args {
    /// What `zarrsmith plan --out` wrote
    plan: String,
    /// Give the plan up instead, and remove all that was written for it
    #[arg(long)]
    discard: bool,
}

pub fn run(args: Args, output: &Output) -> Result<Status> {
    let report = output.run(&request::<FinishRequest>(&args)?)?;
    output.summary(&report, || match &report {
        FinishReport::Published(conversion) => convert::summary(conversion),
        FinishReport::Discarded { .. } => "Removed the unfinished store.\n".into(),
    })?;
    Ok(Status::Done)
}
