//! `zarrsmith bench`

use serde::Serialize;
use zarrsmith_bench::report::units::Unit;
use zarrsmith_bench::request::{BenchReport, BenchRequest};
use zarrsmith_bench::results::{ClientName, Dataset, Trial};
use zarrsmith_converter::Result;

use super::advise::words::WithWords;
use crate::flags::input::InputArgs;
use crate::flags::options::ResourceArgs;
use crate::flags::request;
use crate::print::output::{Output, Status};
use crate::print::table::{counted, headings, size, table};

const EXAMPLES: &str = "\
Examples:
  zarrsmith bench sst.nc --client xarray,dask --storage disk,s3 --out report
  zarrsmith bench study.toml --out report
  zarrsmith bench sst.nc --var sst --layout 1x721x1440 --layout 120x10x10/120x360x360 --out report
  zarrsmith bench sst.nc --layout 20x180x180 --codec zstd:3 --codec blosc-lz4:5 --with-references --out report";

/// The summary is to fit a terminal; the report has the others.
const MOST_WORKLOADS_SHOWN: usize = 5;

/// Measure what chunk layouts cost on your data, and write a report
#[derive(clap::Args, Serialize)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// A study file (*.toml), or the files or store to try layouts on
    #[arg(value_name = "STUDY|SOURCE", required = true)]
    sources: Vec<String>,
    /// The report's folder
    #[arg(long, value_name = "DIR")]
    out: String,
    /// Keep the trials that an earlier run into --out has finished. This is the default
    #[arg(long)]
    resume: bool,
    /// Measure everything again
    #[arg(long)]
    overwrite: bool,
    /// A folder or bucket URL for the stores, each of which is removed after use [default: --out]
    #[arg(long, value_name = "DIR|URL")]
    stores: Option<String>,
    /// The most that a store may take [default: the free space]
    #[arg(long, value_name = "SIZE")]
    disk_budget: Option<String>,
    /// The measurements of Nguyen et al. (2023), to plot ours against
    #[arg(long, value_name = "CSV")]
    published: Option<String>,
    #[command(flatten)]
    #[serde(flatten)]
    contest: ContestArgs,
    #[command(flatten)]
    #[serde(flatten)]
    method: MethodArgs,
    #[command(flatten)]
    #[serde(skip)]
    input: WithWords<InputArgs>,
    #[command(flatten)]
    #[serde(flatten)]
    resources: ResourceArgs,
}

#[derive(clap::Args, Serialize)]
#[command(next_help_heading = "What to compare, without a study file")]
struct ContestArgs {
    /// The variable [default: the largest]
    #[arg(long, value_name = "NAME")]
    var: Option<String>,
    /// A shape to try, such as 20x10x10. Or time=20,lat=10,lon=10/auto. Repeatable [default: five from maps to series,
    /// then source, auto and auto/auto]
    #[arg(long, value_name = "CHUNKS[/SHARDS]", allow_hyphen_values = true)]
    layout: Vec<String>,
    /// What to time, such as timeseries, map or open. Also spatial_mean, region, region_series, mean_map:N, profile,
    /// ensemble, tile:N, row, column, scan, edit_cells, edit_window, edit_step, append, or a selection such as
    /// time=0:24,lat=5/mean=time. Repeatable [default: timeseries and map, and open with a client in Python]
    #[arg(long, value_name = "NAME")]
    workload: Vec<String>,
    /// Try each layout with these codecs. Repeatable [default: blosc-zstd:1]
    #[arg(long, value_name = "NAME:LEVEL")]
    codec: Vec<String>,
    /// byte, bit or none, for blosc [default: byte]
    #[arg(long, value_name = "KIND")]
    shuffle: Option<String>,
    /// Try each layout in these formats. Repeatable [default: 3]
    #[arg(long, value_name = "N")]
    zarr_format: Vec<String>,
    /// Try each layout rounded to these budgets, as in lossless,bits=10,abs=0.01. Repeatable [default: lossless]
    #[arg(long, value_name = "BUDGET")]
    precision: Vec<String>,
    /// Also time the source itself. It runs with three sizes of HDF5's chunk cache
    #[arg(long)]
    with_source: bool,
    /// Also time virtual references to the source, to see whether converting is worth it
    #[arg(long)]
    with_references: bool,
    /// Which dimension is which, where the metadata does not say: time=step,y=row,x=col
    #[arg(long, value_name = "ROLE=DIM")]
    axes: Option<String>,
}

#[derive(clap::Args, Serialize)]
#[command(next_help_heading = "How to measure; these override a study file")]
struct MethodArgs {
    /// Whose reads to time, such as xarray. Also dask, zarr, tensorstore and native. All but native run in your Python.
    /// Repeatable [default: native]
    #[arg(long, value_name = "NAME")]
    client: Vec<String>,
    /// The Python that has those clients [default: python3]
    #[arg(long, value_name = "PROGRAM")]
    python: Option<String>,
    /// disk, or the models s3 and s3-express. Repeatable [default: disk]
    #[arg(long, value_name = "NAME")]
    storage: Vec<String>,
    /// The state of the page cache: warm or cold. Repeatable [default: warm]
    #[arg(long, value_name = "STATE")]
    cache: Vec<String>,
    /// Places at which each workload runs [default: 5]
    #[arg(long, value_name = "N")]
    positions: Option<String>,
    /// Stop timing a workload once the 95% confidence interval lies this near its median [default: 5, unless
    /// --repeats is given]
    #[arg(long, value_name = "PERCENT")]
    interval: Option<String>,
    /// Stop after this many queries [default: 200]
    #[arg(long, value_name = "N")]
    repeats: Option<String>,
    /// Stop after this long [default: 1]
    #[arg(long, value_name = "SECONDS")]
    seconds_per_workload: Option<String>,
    /// Stop sooner where the whole study would otherwise take longer than this
    #[arg(long, value_name = "SECONDS")]
    total_seconds: Option<String>,
    /// Time this many queries of each workload, however long they take [default: 1]
    #[arg(long, value_name = "N")]
    min_samples: Option<String>,
    /// Decides the positions [default: 1]
    #[arg(long, value_name = "N")]
    seed: Option<String>,
}

pub fn run(args: Args, output: &Output) -> Result<Status> {
    let report = output.run(&BenchRequest {
        input: args.input.parsed.parsed()?,
        input_flags: args.input.words.clone(),
        arguments: output.words.iter().skip(1).map(|it| it.to_string_lossy().into_owned()).collect(),
        ..request(&args)?
    })?;
    output.summary(&report, || summary(&report))?;
    Ok(Status::Done)
}

fn summary(BenchReport { results, resumed_trials, report: page, .. }: &BenchReport) -> String {
    let mut text: String = results.datasets.iter().map(|dataset| overview(dataset) + "\n").collect();
    let mut reads = results.datasets.iter().flat_map(|it| &it.trials).flat_map(|it| &it.reads);
    if reads.all(|it| it.client == ClientName::Native) {
        text += "These are the native client's times. For those of xarray, pass --client xarray.\n";
    }
    if *resumed_trials > 0 {
        text += &format!(
            "Kept {} of an earlier run; --overwrite measures again.\n",
            counted(*resumed_trials as u64, "trial")
        );
    }
    text + &format!("Report: {page}\n")
}

/// A dataset's median times on its first storage, with a table for each client.
fn overview(dataset: &Dataset) -> String {
    let has_rows = |client: &ClientName| {
        let is_its = |trial: &Trial| {
            trial.reads.iter().any(|it| it.client == *client)
                || (*client == ClientName::Native && !trial.writes.is_empty())
        };
        dataset.trials.iter().any(is_its)
    };
    let clients: Vec<_> = ClientName::ALL.into_iter().filter(has_rows).collect();
    let of = |&client: &ClientName| match clients[..] {
        [ClientName::Native] => times(dataset, client, &dataset.name),
        _ => times(dataset, client, &format!("{} with {client}", dataset.name)),
    };
    clients.iter().map(of).collect::<Vec<_>>().join("\n")
}

fn times(dataset: &Dataset, client: ClientName, title: &str) -> String {
    let time = |trial: &Trial, workload: &str| {
        let reads = trial.reads.iter().filter(|it| it.client == client);
        let reads = reads.map(|it| (&it.workload, &it.timing, it.modelled, it.simulated));
        let writes = trial.writes.iter().filter(|_| client == ClientName::Native);
        let mut all = reads.chain(writes.map(|it| (&it.workload, &it.timing, it.modelled, false)));
        let (_, timing, modelled, simulated) = all.find(|(name, ..)| *name == workload)?;
        let mark = match (modelled, simulated) {
            (_, true) => " (simulated)",
            (true, false) => " (modelled)",
            (false, false) => "",
        };
        Some(Unit::Milliseconds.show(timing.latency_ms) + mark)
    };
    let names = dataset.workloads.iter().map(|it| it.name.clone());
    let timed = names.filter(|name| dataset.trials.iter().any(|trial| time(trial, name).is_some()));
    let workloads: Vec<_> = timed.take(MOST_WORKLOADS_SHOWN).collect();
    let row = |trial: &Trial| {
        let costs = [
            trial.layout.label.clone(),
            trial.footprint.objects.to_string(),
            size(trial.footprint.stored_bytes),
        ];
        costs.into_iter().chain(workloads.iter().map(|it| time(trial, it).unwrap_or("-".into()))).collect()
    };
    let columns = [headings(&[title, "objects", "stored"]), workloads.clone()].concat();
    table(&[columns].into_iter().chain(dataset.trials.iter().map(row)).collect::<Vec<_>>())
}
