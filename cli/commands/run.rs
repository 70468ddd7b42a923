//! `zarrsmith run`

use serde_json::json;
use zarrsmith_converter::Error;
use zarrsmith_converter::plan::Part;

use crate::commands::plan::PlanFile;
use crate::print::output::{Output, Status, with_advice};
use crate::print::table::{counted, size};

const EXAMPLES: &str = "\
Examples:
  zarrsmith run cube.plan --check
  zarrsmith run cube.plan --stage 0 --part 3/8

A part may run twice, even at the same time. One that was killed goes on where it stopped.";

/// Do one part of a plan
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    #[command(flatten)]
    plan: PlanFile,
    /// From 0. All parts of the stage before must be done
    #[arg(long, value_name = "S", required_unless_present = "check")]
    stage: Option<usize>,
    /// Which of N equal shares, from 0 to N-1 or from 1 to N
    #[arg(long, value_name = "I/N", default_value = "0/1")]
    part: Part,
    /// Only check that this machine reaches the sources, the scratch space and the destination
    #[arg(long, conflicts_with_all = ["stage", "part"])]
    check: bool,
}

pub fn run(args: Args, output: &Output) -> anyhow::Result<Status> {
    let plan = args.plan.read()?;
    let Some(stage) = args.stage else {
        plan.check()?;
        output.summary(&json!({ "stages": plan.stages() }), || "This machine can take part.\n".into())?;
        return Ok(Status::Done);
    };
    output.catch_interrupts();
    let report = plan.run(stage, args.part, output).map_err(|error| match error {
        Error::Cancelled | Error::Io { .. } if output.has_started() => {
            with_advice(error, "Run this part again to go on.")
        }
        other => other.into(),
    })?;
    output.summary(&report, || match report.already_done {
        true => format!("Part {} of stage {stage} was done already.\n", report.part),
        false => format!(
            "Did part {} of stage {stage}: {} of {} in {:.2} s, with a peak memory of {}.\n",
            report.part,
            counted(report.tasks, "task"),
            size(report.bytes),
            report.seconds,
            size(report.peak_memory_bytes)
        ),
    })?;
    Ok(Status::Done)
}
