//! `zarrsmith plan`

use std::path::{Path, PathBuf};

use zarrsmith_converter::{Error, PlanRequest, Planned, Result, SlurmOptions};

use crate::commands::convert;
use crate::flags::conversion::ConversionArgs;
use crate::print::output::{Output, Status};
use crate::print::table::counted;

const EXAMPLES: &str = "\
Examples:
  zarrsmith plan days/ cube.zarr --chunks time=-1,lat=32,lon=32 --out cube.plan
  zarrsmith plan days/ cube.zarr --memory 4GB --threads 4 --out plan --slurm

It takes the options of convert. --memory and --threads are those of each part.";

/// Plan a conversion that many processes share
#[derive(clap::Args)]
#[command(after_help = EXAMPLES, override_usage = "zarrsmith plan [OPTIONS] <SOURCE>... <DEST> --out <PLAN>")]
pub struct Args {
    /// The file to write the plan to
    #[arg(long, value_name = "PLAN")]
    out: String,
    /// How many parts each stage is to have. `run` takes any other number too [default: one for 16 GiB, from 4 to
    /// 1000]
    #[arg(long, value_name = "N")]
    parts: Option<u64>,
    /// Also write a script that submits the parts to Slurm. It needs --memory and --threads [default: PLAN with .sh
    /// added]
    #[arg(long, value_name = "SCRIPT", num_args = 0..=1, require_equals = true)]
    slurm: Option<Option<PathBuf>>,
    #[command(flatten)]
    conversion: ConversionArgs,
}

pub fn run(args: Args, output: &Output) -> Result<Status> {
    let slurm = args
        .slurm
        .map(|script| program(output).map(|program| SlurmOptions { script, program }))
        .transpose()?;
    let request =
        PlanRequest { conversion: args.conversion.request()?, out: args.out, parts: args.parts, slurm };
    let planned = output.run(&request)?;
    output.summary(&planned, || convert::summary(&planned.report.conversion) + &next_steps(&planned))?;
    Ok(Status::Done)
}

/// Installed with pip, the running file is Python, and the first word is the script that started it.
fn program(output: &Output) -> Result<PathBuf> {
    match output.words.first().map(Path::new).filter(|it| it.components().count() > 1) {
        Some(path) => std::path::absolute(path),
        None => std::env::current_exe(),
    }
    .map_err(Error::io("find", "this program"))
}

fn next_steps(Planned { plan, slurm_script, report }: &Planned) -> String {
    let quoted = |path: &Path| shlex::try_quote(&path.to_string_lossy()).unwrap_or_default().into_owned();
    let (parts, stages, plan) = (report.parts, report.stages.len(), quoted(plan));
    let size = format!("{} of {}", counted(stages as u64, "stage"), counted(parts, "part"));
    match slurm_script {
        _ if report.conversion.dry_run => format!("Would take {size}.\n"),
        Some(script) => format!("Submit its {size} with:\n  sh {}\n", quoted(script)),
        None => {
            let run = |stage| format!("  zarrsmith run {plan} --stage {stage} --part I/{parts}\n");
            let runs: String = (0..stages).map(run).collect();
            format!(
                "Run its {size}, for each I from 0 to {}, one stage after another:\n{runs}  zarrsmith finish {plan}\n",
                parts - 1
            )
        }
    }
}
