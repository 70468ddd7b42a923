//! A script that submits a plan to Slurm: job arrays for each stage, which wait for those of the stage before.

use std::io::{self, Read};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use crate::ops::cluster::PlanReport;

/// Slurm's default `MaxArraySize` allows no index past 1000, so a stage with more parts takes several arrays.
const MOST_ARRAY_TASKS: u64 = 1000;

const HEAD: &str = "\
#!/bin/sh
# Written by `zarrsmith plan --slurm`. Run it with sh; its arguments go to each sbatch, as in --time=2:00:00.
# If a job fails, run it again: the parts that are done return at once.
set -eu
";

/// The paths reach the jobs in their environment, so that only this script's shell ever parses them.
const SUBMIT: &str = r#"export ZARRSMITH_PROGRAM ZARRSMITH_PLAN
before= jobs=
submit() {
    job=$(sbatch --parsable --export=ALL --kill-on-invalid-dep=yes ${before:+"--dependency=afterok$before"} "$@")
    job=${job%%;*}
    jobs=$jobs:$job
}
"#;

/// Whether we wrote the file at `path`.
pub fn is_at(path: &Path) -> bool {
    let mut start = [0; 48];
    let read = std::fs::File::open(path).and_then(|mut file| file.read_exact(&mut start));
    read.is_ok() && HEAD.as_bytes().starts_with(&start)
}

pub fn script(program: &Path, plan: &Path, report: &PlanReport) -> io::Result<Vec<u8>> {
    let mut script = HEAD.as_bytes().to_vec();
    for (name, path) in [("ZARRSMITH_PROGRAM=", program), ("ZARRSMITH_PLAN=", plan)] {
        let quoted = shlex::bytes::try_quote(path.as_os_str().as_bytes()).map_err(io::Error::other)?;
        script.extend([name.as_bytes(), &quoted, b"\n"].concat());
    }
    let (threads, mebibytes) =
        (report.conversion.threads, report.conversion.memory_budget_bytes.div_ceil(1 << 20));
    let submit = |name: &str, array: &str, command: &str| {
        let wrap = format!("--wrap 'exec \"$ZARRSMITH_PROGRAM\" {command}'");
        format!(
            "submit --job-name=zarrsmith-{name}{array} --cpus-per-task={threads} --mem={mebibytes}M \"$@\" \\\n    {wrap}\n"
        )
    };
    script.extend(SUBMIT.bytes());
    for (stage, described) in report.stages.iter().enumerate() {
        let parts = report.parts.min(described.tasks);
        for first in (0..parts).step_by(MOST_ARRAY_TASKS as usize) {
            let part = format!("$(({first} + SLURM_ARRAY_TASK_ID))/{parts}");
            let command = format!("run \"$ZARRSMITH_PLAN\" --stage {stage} --part \"{part}\"");
            let array = format!(" --array=0-{}", (parts - first).min(MOST_ARRAY_TASKS) - 1);
            script.extend(submit(&stage.to_string(), &array, &command).bytes());
        }
        script.extend(b"before=${jobs:-$before} jobs=\n");
    }
    script.extend(submit("finish", "", "finish \"$ZARRSMITH_PLAN\"").bytes());
    script.extend(b"echo \"The store is complete when job $job ends.\"\n");
    Ok(script)
}
