//! `zarrsmith run`

use serde::Serialize;
use zarrsmith_converter::{Result, RunReport, RunRequest};

use crate::flags::request;
use crate::print::output::{Output, Status};
use crate::print::table::{counted, size};

const EXAMPLES: &str = "\
Examples:
  zarrsmith run cube.plan --check
  zarrsmith run cube.plan --stage 0 --part 3/8

A part may run twice, even at the same time. One that was killed goes on where it stopped.";

/// Do one part of a plan
#[derive(clap::Args, Serialize)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// What `zarrsmith plan --out` wrote
    plan: String,
    /// The stage to work on, from 0. All parts of the stage before must be done
    #[arg(long, value_name = "S")]
    stage: Option<String>,
    /// Which of N equal shares, from 0 to N-1 or from 1 to N [default: 0/1]
    #[arg(long, value_name = "I/N")]
    part: Option<String>,
    /// Only check that this machine reaches the sources, the scratch space and the destination
    #[arg(long)]
    check: bool,
}

pub fn run(args: Args, output: &Output) -> Result<Status> {
    let report = output.run(&request::<RunRequest>(&args)?)?;
    output.summary(&report, || match &report {
        RunReport::Checked { .. } => "This machine can take part.\n".into(),
        RunReport::Done(report) if report.already_done => {
            format!("Part {} of stage {} was done already.\n", report.part, report.stage)
        }
        RunReport::Done(report) => format!(
            "Did part {} of stage {}: {} of {} in {:.2} s, with a peak memory of {}.\n",
            report.part,
            report.stage,
            counted(report.tasks, "task"),
            size(report.bytes),
            report.seconds,
            size(report.peak_memory_bytes)
        ),
    })?;
    Ok(Status::Done)
}
