//! `zarrsmith bench`

use std::path::PathBuf;

use zarrsmith_bench::report::units::Unit;
use zarrsmith_bench::request::{BenchReport, BenchRequest, ContestOptions, MethodOptions};
use zarrsmith_bench::results::{Dataset, Trial};
use zarrsmith_bench::study::LayoutSpec;
use zarrsmith_converter::{AxisNames, Budget, Codec, Result, Shuffle, ZarrFormat, parse_size};

use crate::flags::input::InputArgs;
use crate::flags::options::ResourceArgs;
use crate::print::output::{Output, Status};
use crate::print::table::{counted, headings, size, table};

const EXAMPLES: &str = "\
Examples:
  zarrsmith bench sst.nc --var sst --layout 1x721x1440 --layout 120x10x10/120x360x360 --out report
  zarrsmith bench sst.nc --layout 20x180x180 --codec zstd:3 --codec blosc-lz4:5 --storage disk,s3 --out report
  zarrsmith bench study.toml --out report";

/// The summary is to fit a terminal; the report has the others.
const MOST_WORKLOADS_SHOWN: usize = 5;

/// Measure what chunk layouts cost on your data, and write a report
#[derive(clap::Args)]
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
    #[arg(long, value_name = "SIZE", value_parser = parse_size)]
    disk_budget: Option<u64>,
    /// The measurements of Nguyen et al. (2023), to plot ours against
    #[arg(long, value_name = "CSV")]
    published: Option<PathBuf>,
    #[command(flatten)]
    contest: ContestArgs,
    #[command(flatten)]
    method: MethodArgs,
    #[command(flatten)]
    input: InputArgs,
    #[command(flatten)]
    resources: ResourceArgs,
}

#[derive(clap::Args)]
#[command(next_help_heading = "What to compare, without a study file")]
struct ContestArgs {
    /// The variable [default: the largest]
    #[arg(long, value_name = "NAME")]
    var: Option<String>,
    /// Shapes as for convert, as in 20x10x10 or time=20,lat=10,lon=10/auto. Repeatable [default: source, auto and
    /// auto/auto]
    #[arg(long, value_name = "CHUNKS[/SHARDS]", allow_hyphen_values = true)]
    layout: Vec<LayoutSpec>,
    /// timeseries, map, spatial_mean, region, region_series, mean_map:N, profile, ensemble, tile:N, row, column, scan,
    /// edit_cells, edit_window, edit_step, append, or a selection such as time=0:24,lat=5/mean=time. Repeatable
    /// [default: timeseries and map]
    #[arg(long, value_name = "NAME")]
    workload: Vec<String>,
    /// Try each layout with these codecs. Repeatable [default: blosc-zstd:1]
    #[arg(long, value_name = "NAME:LEVEL", value_delimiter = ',')]
    codec: Vec<Codec>,
    /// byte, bit or none, for blosc [default: byte]
    #[arg(long, value_name = "KIND")]
    shuffle: Option<Shuffle>,
    /// Try each layout in these formats. Repeatable [default: 3]
    #[arg(long, value_name = "N", value_delimiter = ',')]
    zarr_format: Vec<ZarrFormat>,
    /// Try each layout rounded to these budgets, as in lossless,bits=10,abs=0.01. Repeatable [default: lossless]
    #[arg(long, value_name = "BUDGET", value_delimiter = ',')]
    precision: Vec<Budget>,
    /// Also time the source itself, with three sizes of HDF5's chunk cache
    #[arg(long)]
    with_source: bool,
    /// Which dimension is which, where the metadata does not say: time=step,y=row,x=col
    #[arg(long, value_name = "ROLE=DIM")]
    axes: Option<AxisNames>,
}

#[derive(clap::Args)]
#[command(next_help_heading = "How to measure; these override a study file")]
struct MethodArgs {
    /// disk, or the models s3 and s3-express. Repeatable [default: disk]
    #[arg(long, value_name = "NAME", value_delimiter = ',')]
    storage: Vec<String>,
    /// The state of the page cache: warm or cold. Repeatable [default: warm]
    #[arg(long, value_name = "STATE", value_delimiter = ',')]
    cache: Vec<String>,
    /// Places at which each workload runs [default: 5]
    #[arg(long, value_name = "N")]
    positions: Option<usize>,
    /// Queries to time for each workload [default: 15]
    #[arg(long, value_name = "N")]
    repeats: Option<usize>,
    /// Stop repeating a workload after this long [default: 1]
    #[arg(long, value_name = "SECONDS")]
    seconds_per_workload: Option<f64>,
    /// Decides the positions [default: 1]
    #[arg(long, value_name = "N")]
    seed: Option<u64>,
}

pub fn run(args: Args, output: &Output) -> Result<Status> {
    let ContestArgs { var, layout, workload, codec, shuffle, zarr_format, precision, with_source, axes } =
        args.contest;
    let MethodArgs { storage, cache, positions, repeats, seconds_per_workload, seed } = args.method;
    let report = output.run(&BenchRequest {
        sources: args.sources,
        out: args.out,
        resume: args.resume,
        overwrite: args.overwrite,
        stores: args.stores,
        disk_budget: args.disk_budget,
        published: args.published,
        contest: ContestOptions {
            var,
            layout,
            workload,
            codec,
            shuffle,
            zarr_format,
            precision,
            with_source,
            axes,
        },
        method: MethodOptions { storage, cache, positions, repeats, seconds_per_workload, seed },
        input: args.input.options(),
        resources: args.resources.options(),
        arguments: output.words.iter().skip(1).map(|it| it.to_string_lossy().into_owned()).collect(),
    })?;
    output.summary(&report, || summary(&report))?;
    Ok(Status::Done)
}

fn summary(BenchReport { results, resumed_trials, report: page, .. }: &BenchReport) -> String {
    let mut text: String = results.datasets.iter().map(|dataset| overview(dataset) + "\n").collect();
    if *resumed_trials > 0 {
        text += &format!(
            "Kept {} of an earlier run; --overwrite measures again.\n",
            counted(*resumed_trials as u64, "trial")
        );
    }
    text + &format!("Report: {page}\n")
}

/// A dataset's median times on its first storage.
fn overview(dataset: &Dataset) -> String {
    let workloads = &dataset.workloads[..dataset.workloads.len().min(MOST_WORKLOADS_SHOWN)];
    let row = |trial: &Trial| {
        let time = |name: &str| {
            let reads = trial.reads.iter().map(|it| (&it.workload, &it.timing, it.modelled));
            let mut all = reads.chain(trial.writes.iter().map(|it| (&it.workload, &it.timing, it.modelled)));
            all.find(|(workload, ..)| *workload == name).map_or("-".into(), |(_, timing, modelled)| {
                Unit::Milliseconds.show(timing.latency_ms) + if modelled { " (modelled)" } else { "" }
            })
        };
        let costs = [
            trial.layout.label.clone(),
            trial.footprint.objects.to_string(),
            size(trial.footprint.stored_bytes),
        ];
        costs.into_iter().chain(workloads.iter().map(|it| time(&it.name))).collect()
    };
    let columns = [
        headings(&[&dataset.name, "objects", "stored"]),
        workloads.iter().map(|it| it.name.clone()).collect(),
    ]
    .concat();
    table(&[columns].into_iter().chain(dataset.trials.iter().map(row)).collect::<Vec<_>>())
}
