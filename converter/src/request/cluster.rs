//! The requests of a conversion that many processes share: plan it, run each part, and finish.

mod atomic_file;
mod slurm;

use std::fs::File;
use std::path::PathBuf;

use atomic_file::AtomicFile;
use serde::{Deserialize, Serialize};

use super::{Context, ConvertRequest, Report, Request, require_not_both, require_sources, require_within};
use crate::ops::cluster::{ClusterPlan, PartReport, PlanOptions, PlanReport, plan};
use crate::ops::convert::ConvertReport;
use crate::plan::Part;
use crate::store::{anywhere, local_path};
use crate::{Error, Result, text};

/// Plans a conversion, and writes the plan to a file. Unless it is a dry run, this marks the destination as
/// unfinished, and makes any earlier plan for it void.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct PlanRequest {
    /// Its memory and threads are those of each part.
    #[serde(flatten)]
    pub conversion: ConvertRequest,
    /// The file to write the plan to.
    pub out: String,
    /// How many parts each stage is to have.
    #[serde(deserialize_with = "text::one")]
    pub parts: Option<u64>,
    /// Also write a script that submits the parts to Slurm.
    pub slurm: Option<SlurmOptions>,
}

/// How to write the script for Slurm.
#[derive(Clone, Debug, Deserialize)]
pub struct SlurmOptions {
    /// Where to write it, if not beside the plan.
    pub script: Option<PathBuf>,
    /// The absolute path of the `zarrsmith` command that the jobs run.
    pub program: PathBuf,
}

/// The outcome of a [`PlanRequest`].
#[derive(Serialize)]
pub struct Planned {
    pub plan: PathBuf,
    pub slurm_script: Option<PathBuf>,
    #[serde(flatten)]
    pub report: PlanReport,
}

impl PlanRequest {
    /// The absolute paths of the plan and of the script.
    fn paths(&self) -> Result<(PathBuf, Option<PathBuf>)> {
        let absolute = |path: PathBuf| std::path::absolute(&path).map_err(Error::io("write", path.display()));
        let path = absolute(local_path(&self.out).map_err(|it| it.of_flag("--out"))?)?;
        let script = |it: &SlurmOptions| it.script.clone().unwrap_or_else(|| path.with_added_extension("sh"));
        let script = self.slurm.as_ref().map(script).map(absolute).transpose()?;
        if script.as_ref() == Some(&path) {
            return Err(Error::Usage("--slurm and --out name the same file. Choose two.".into()));
        }
        if [Some(&path), script.as_ref()].contains(&Some(&anywhere(&self.conversion.destination)?.into())) {
            return Err(Error::Usage(
                "the plan and its script need other names than the destination.".into(),
            ));
        }
        Ok((path, script))
    }
}

impl Request for PlanRequest {
    type Report = Planned;

    fn run(&self, context: &Context<'_>) -> Result<Planned> {
        let ConvertRequest { sources, destination, input, resources, .. } = &self.conversion;
        require_sources(sources)?;
        require_within("--parts", self.parts, 1..=Part::MOST)?;
        if self.slurm.is_some() && resources.memory.zip(resources.threads).is_none() {
            let problem = "--slurm needs --memory and --threads for each job, as this machine says nothing of the nodes.";
            return Err(Error::Usage(problem.into()));
        }
        self.conversion.references.check(sources)?;
        require_not_both(("--virtual", self.conversion.references.is_virtual), ("a cluster plan", true))?;
        let convert = self.conversion.options(context)?;
        let _budget = convert.resources.enforce();
        let inputs = input.open_options(convert.resources.scratch.as_deref(), context)?;
        let (path, script) = self.paths()?;
        let plan_file = AtomicFile::create(&path, ClusterPlan::is_at)?;
        let script_file = script.as_deref().map(|it| AtomicFile::create(it, slurm::is_at)).transpose()?;

        let options = PlanOptions { inputs, join: input.join.over(None), convert, parts: self.parts };
        let (saved, report) = plan(sources, destination, &options)?;
        if !report.conversion.dry_run {
            plan_file.commit(|out| saved.write(out))?;
            if let Some((file, options)) = script_file.zip(self.slurm.as_ref()) {
                file.commit(|out| out.write_all(&slurm::script(&options.program, &path, &report)?))?;
            }
        }
        Ok(Planned { plan: path.clone(), slurm_script: script.clone(), report })
    }
}

impl Report for Planned {
    fn warnings(&self) -> Vec<String> {
        self.report.conversion.warnings()
    }

    fn notes(&self) -> Vec<String> {
        self.report.conversion.notes()
    }
}

fn read_plan(path: &str, context: &Context<'_>) -> Result<ClusterPlan> {
    let path = local_path(path)?;
    let file = File::open(&path).map_err(Error::io("open", path.display()))?;
    let mut plan = ClusterPlan::read(file, &path.to_string_lossy())?;
    plan.provide(&context.variables, context.host_bytes, &context.traffic);
    Ok(plan)
}

/// Does one part of a plan. A part may run twice, even at the same time.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct RunRequest {
    /// The file that a [`PlanRequest`] wrote.
    pub plan: String,
    /// From 0. All parts of the stage before must be done.
    #[serde(deserialize_with = "text::one")]
    pub stage: Option<usize>,
    /// Which share of the stage, if not all of it.
    #[serde(deserialize_with = "text::one")]
    pub part: Option<Part>,
    /// Only check that this machine reaches the sources, the scratch space and the destination.
    pub check: bool,
}

/// The outcome of a [`RunRequest`].
#[derive(Serialize)]
#[serde(untagged)]
pub enum RunReport {
    Checked { stages: usize },
    Done(PartReport),
}

impl Request for RunRequest {
    type Report = RunReport;

    fn run(&self, context: &Context<'_>) -> Result<RunReport> {
        require_not_both(("--check", self.check), ("--stage", self.stage.is_some()))?;
        require_not_both(("--check", self.check), ("--part", self.part.is_some()))?;
        if !self.check && self.stage.is_none() {
            return Err(Error::Usage("name the stage to run with --stage, or pass --check.".into()));
        }
        let plan = read_plan(&self.plan, context)?;
        let Some(stage) = self.stage else {
            return plan.check().map(|()| RunReport::Checked { stages: plan.stages() });
        };
        let part = self.part.map_or_else(|| Part::new(0, 1), Ok)?;
        context
            .resumable("Run this part again to go on.", |observer| plan.run(stage, part, observer))
            .map(RunReport::Done)
    }
}

impl Report for RunReport {}

/// Checks that every part of a plan is done, and publishes the store.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct FinishRequest {
    /// The file that a [`PlanRequest`] wrote.
    pub plan: String,
    /// Give the plan up instead, and remove all that was written for it.
    pub discard: bool,
}

/// The outcome of a [`FinishRequest`].
#[derive(Serialize)]
#[serde(untagged)]
pub enum FinishReport {
    Published(Box<ConvertReport>),
    Discarded { discarded: bool },
}

impl Request for FinishRequest {
    type Report = FinishReport;

    fn run(&self, context: &Context<'_>) -> Result<FinishReport> {
        let plan = read_plan(&self.plan, context)?;
        if self.discard {
            return plan.discard(context.observer).map(|()| FinishReport::Discarded { discarded: true });
        }
        plan.finish(context.observer).map(|report| FinishReport::Published(Box::new(report)))
    }
}

impl Report for FinishReport {}
