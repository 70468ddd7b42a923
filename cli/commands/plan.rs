//! `zarrsmith plan`, and how the other cluster commands read what it writes.

mod slurm;

use std::fs::File;
use std::io::{self, BufWriter, Write};
use std::path::{Path, PathBuf};

use serde::Serialize;
use zarrsmith_converter::ops::cluster::{ClusterPlan, PlanOptions, PlanReport, plan};
use zarrsmith_converter::plan::Part;
use zarrsmith_converter::store::{anywhere, local_path};
use zarrsmith_converter::{Error, Result};

use crate::commands::convert::{self, ConversionArgs};
use crate::guest::Host;
use crate::print::output::{Output, Status};
use crate::print::table::counted;

const EXAMPLES: &str = "\
Examples:
  zarrsmith plan 'days/*.nc' cube.zarr --chunks time=-1,lat=32,lon=32 --memory 4GB --threads 4 --out cube.plan
  zarrsmith plan 'days/*.nc' cube.zarr --memory 4GB --threads 4 --parts 50 --out cube.plan --slurm

It takes the options of convert. --memory and --threads are those of each part.";

/// Plan a conversion that many processes share
#[derive(clap::Args)]
#[command(after_help = EXAMPLES, override_usage = "zarrsmith plan [OPTIONS] <SOURCE>... <DEST> --out <PLAN>")]
pub struct Args {
    /// The file to write the plan to
    #[arg(long, value_name = "PLAN", value_parser = local_path)]
    out: PathBuf,
    /// How many parts each stage is to have [default: one for 16 GiB, from 4 to 1000]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u64).range(1..=Part::MOST))]
    parts: Option<u64>,
    /// Also write a script that submits the parts to Slurm [default: PLAN with .sh added]
    #[arg(long, value_name = "SCRIPT", num_args = 0..=1, require_equals = true)]
    slurm: Option<Option<PathBuf>>,
    #[command(flatten)]
    conversion: ConversionArgs,
}

/// The argument of `run` and `finish`.
#[derive(clap::Args)]
pub struct PlanFile {
    /// What `zarrsmith plan --out` wrote
    #[arg(value_name = "PLAN", value_parser = local_path)]
    path: PathBuf,
    #[arg(skip = Host::current())]
    host: Host,
}

#[derive(Serialize)]
struct Answer {
    plan: PathBuf,
    slurm_script: Option<PathBuf>,
    #[serde(flatten)]
    report: PlanReport,
}

impl PlanFile {
    pub fn read(&self) -> Result<ClusterPlan> {
        let file = File::open(&self.path).map_err(Error::io("open", self.path.display()))?;
        let mut plan = ClusterPlan::read(file, &self.path.to_string_lossy())?;
        plan.provide(&self.host.variables, self.host.resident_bytes);
        Ok(plan)
    }
}

/// A file that appears whole. It is begun before the destination is marked, so that a bad path costs nothing.
struct Draft<'a> {
    path: &'a Path,
    file: tempfile::NamedTempFile,
}

impl<'a> Draft<'a> {
    /// Only a file that `is_ours` is replaced: a slip of the hand may have named a source.
    fn begin(path: &'a Path, is_ours: fn(&Path) -> bool) -> Result<Self> {
        if path.as_os_str().as_encoded_bytes().ends_with(b"/") {
            return Err(Error::Usage(format!("{}: name a file, not a folder.", path.display())));
        }
        if path.metadata().is_ok_and(|it| !it.is_file() || (it.len() > 0 && !is_ours(path))) {
            let problem = "exists, and `zarrsmith plan` did not write it. Choose another name.";
            return Err(Error::Usage(format!("{}: {problem}", path.display())));
        }
        let file = tempfile::NamedTempFile::new_in(path.parent().unwrap_or(path));
        Ok(Self { path, file: file.map_err(Error::io("write", path.display()))? })
    }

    fn finish(self, write: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> Result<()> {
        let mut out = BufWriter::new(self.file.as_file());
        let written = write(&mut out).and_then(|()| out.flush());
        drop(out);
        written
            .and_then(|()| Ok(self.file.persist(self.path).map(drop)?))
            .map_err(Error::io("write", self.path.display()))
    }
}

pub fn run(args: Args, output: &Output) -> anyhow::Result<Status> {
    let (conversion, input) = (&args.conversion, &args.conversion.input);
    let (sources, destination) = conversion.route.split()?;
    let convert = conversion.options()?;
    let (inputs, join) = (input.open_options(convert.resources.scratch.as_deref()), input.join().over(None));
    if args.slurm.is_some() && convert.resources.memory.zip(convert.resources.threads).is_none() {
        let problem =
            "--slurm needs --memory and --threads for each job, as this machine says nothing of the nodes.";
        return Err(Error::Usage(problem.into()).into());
    }
    let absolute = |path: PathBuf| std::path::absolute(&path).map_err(Error::io("write", path.display()));
    let path = absolute(args.out)?;
    let script =
        args.slurm.map(|it| absolute(it.unwrap_or_else(|| path.with_added_extension("sh")))).transpose()?;
    if script.as_ref() == Some(&path) {
        return Err(Error::Usage("--slurm and --out name the same file. Choose two.".into()).into());
    }
    if [Some(&path), script.as_ref()].contains(&Some(&anywhere(destination)?.into())) {
        return Err(
            Error::Usage("the plan and its script need other names than the destination.".into()).into()
        );
    }
    let plan_file = Draft::begin(&path, ClusterPlan::is_at)?;
    let script_file = script.as_deref().map(|it| Draft::begin(it, slurm::is_at)).transpose()?;

    let (saved, report) =
        plan(sources, destination, &PlanOptions { inputs, join, convert, parts: args.parts })?;
    if !report.conversion.dry_run {
        plan_file.finish(|out| saved.write(out))?;
        let text = || slurm::script(&program(output)?, &path, &report);
        script_file.map(|file| file.finish(|out| out.write_all(&text()?))).transpose()?;
    }
    convert::warn(&report.conversion, output);
    let answer = Answer { plan: path.clone(), slurm_script: script.clone(), report };
    output.summary(&answer, || convert::summary(&answer.report.conversion) + &next_steps(&answer))?;
    Ok(Status::Done)
}

/// Installed with pip, the running file is Python, and the first word is the script that started it.
fn program(output: &Output) -> io::Result<PathBuf> {
    match output.words.first().map(Path::new).filter(|it| it.components().count() > 1) {
        Some(path) => std::path::absolute(path),
        None => std::env::current_exe(),
    }
}

fn next_steps(Answer { plan, slurm_script, report }: &Answer) -> String {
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
