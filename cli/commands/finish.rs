//! `zarrsmith finish`

use serde_json::json;

use crate::commands::convert;
use crate::commands::plan::PlanFile;
use crate::print::output::{Output, Status};

/// Check that every part of a plan is done, and publish the store
#[derive(clap::Args)]
#[command(after_help = "Example:\n  zarrsmith finish cube.plan")]
pub struct Args {
    #[command(flatten)]
    plan: PlanFile,
    /// Give the plan up instead, and remove all that was written for it
    #[arg(long)]
    discard: bool,
}

pub fn run(args: Args, output: &Output) -> anyhow::Result<Status> {
    let plan = args.plan.read()?;
    output.catch_interrupts();
    if args.discard {
        plan.discard(output)?;
        output.summary(&json!({ "discarded": true }), || "Removed the unfinished store.\n".into())?;
    } else {
        let report = plan.finish(output)?;
        output.summary(&report, || convert::summary(&report))?;
    }
    Ok(Status::Done)
}
