//! `zarrsmith bench`

use std::path::{Path, PathBuf};

use clap::value_parser;
use serde_json::json;
use zarrsmith_bench::report::{self, units::Unit};
use zarrsmith_bench::results::{Cache, Dataset, Results, Trial};
use zarrsmith_bench::storage::Storage;
use zarrsmith_bench::study::{DatasetWish, LayoutWish, Outcome, Setting, Study};
use zarrsmith_bench::workload::Workload;
use zarrsmith_converter::Provenance;
use zarrsmith_converter::layout::{Codec, Shape, Shuffle, ZarrFormat};
use zarrsmith_converter::model::{AxisNames, Selection};
use zarrsmith_converter::store::{local_path, redact};
use zarrsmith_converter::transform::precision::Budget;
use zarrsmith_converter::{Error, Result, parse_size};

use crate::flags::input::InputArgs;
use crate::flags::options::ResourceArgs;
use crate::print::output::{Output, Status, with_advice};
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
    #[arg(long, value_name = "DIR", value_parser = local_path)]
    out: PathBuf,
    /// Keep the trials that an earlier run into --out has finished. This is the default
    #[arg(long, conflicts_with = "overwrite")]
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
    layout: Vec<LayoutWish>,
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
    /// The state of the page cache. Repeatable [default: warm]
    #[arg(long, value_name = "STATE", value_delimiter = ',', value_parser = ["warm", "cold"])]
    cache: Vec<String>,
    /// Places at which each workload runs [default: 5]
    #[arg(long, value_name = "N", value_parser = value_parser!(u16).range(1..=1000))]
    positions: Option<u16>,
    /// Queries to time for each workload [default: 15]
    #[arg(long, value_name = "N", value_parser = value_parser!(u16).range(1..=10_000))]
    repeats: Option<u16>,
    /// Stop repeating a workload after this long [default: 1]
    #[arg(long, value_name = "SECONDS", value_parser = parse_seconds)]
    seconds_per_workload: Option<f64>,
    /// Decides the positions [default: 1]
    #[arg(long, value_name = "N")]
    seed: Option<u64>,
}

fn parse_seconds(text: &str) -> Result<f64, &'static str> {
    text.trim().parse().ok().filter(|it| (0.0..=86_400.0).contains(it)).ok_or("give a number from 0 to 86400")
}

impl ContestArgs {
    fn is_empty(&self) -> bool {
        let Self { var, layout, workload, codec, shuffle, zarr_format, precision, with_source, axes } = self;
        var.is_none()
            && shuffle.is_none()
            && axes.is_none()
            && !with_source
            && layout.len() + workload.len() + codec.len() + zarr_format.len() + precision.len() == 0
    }

    fn dataset(&self, sources: &[String], selection: Selection) -> Result<DatasetWish> {
        fn or<T: Clone>(given: &[T], usual: Vec<T>) -> Vec<T> {
            if given.is_empty() { usual } else { given.to_vec() }
        }
        let mut layouts = Vec::new();
        for wish in or(&self.layout, LayoutWish::usual()) {
            for codec in or(&self.codec, vec![wish.codec]) {
                let codec = self.shuffle.map_or(Ok(codec), |shuffle| codec.with_shuffle(shuffle))?;
                let formats = or(&self.zarr_format, vec![wish.format]).into_iter();
                // Of the usual layouts, v2 takes those without shards.
                let formats = formats.filter(|&it| {
                    !self.layout.is_empty() || it == ZarrFormat::V3 || wish.shards == Shape::None
                });
                for format in formats {
                    let rounded = |precision| LayoutWish { codec, format, precision, ..wish.clone() }.into();
                    layouts.extend(or(&self.precision, vec![wish.precision]).into_iter().map(rounded));
                }
            }
        }
        // Commas part names, but they also part the ranges of one selection.
        let workloads = self
            .workload
            .iter()
            .flat_map(|text| text.split(move |letter| letter == ',' && !text.contains('=')));
        Ok(DatasetWish {
            sources: sources.to_vec(),
            variable: self.var.clone(),
            selection,
            axes: self.axes.clone().unwrap_or_default(),
            with_source: self.with_source,
            layouts,
            workloads: workloads
                .map(|text| {
                    text.parse::<Workload>()
                        .map(Into::into)
                        .map_err(|it| it.about(&format!("--workload {text}")))
                })
                .collect::<Result<_>>()?,
            ..DatasetWish::default()
        })
    }
}

impl MethodArgs {
    fn apply(&self, study: &mut Study) -> Result<()> {
        if !self.storage.is_empty() {
            let storage = |name: &String| Storage::among(&study.models, name);
            study.storages = self.storage.iter().map(storage).collect::<Result<_>>()?;
        }
        if !self.cache.is_empty() {
            study.caches = [Cache::Warm, Cache::Cold]
                .into_iter()
                .filter(|it| self.cache.contains(&it.name().into()))
                .collect();
        }
        let protocol = &mut study.protocol;
        protocol.positions = self.positions.map_or(protocol.positions, usize::from);
        protocol.repeats = self.repeats.map_or(protocol.repeats, usize::from);
        protocol.seconds_per_workload = self.seconds_per_workload.unwrap_or(protocol.seconds_per_workload);
        protocol.seed = self.seed.unwrap_or(protocol.seed);
        Ok(())
    }
}

impl Args {
    fn study(&self) -> Result<Study> {
        let selection = self.input.selection.selection();
        let is_study =
            |path: &String| Path::new(path).extension().is_some_and(|it| it.eq_ignore_ascii_case("toml"));
        let mut study = match &self.sources[..] {
            [path] if is_study(path) && self.contest.is_empty() && selection == Selection::default() => {
                Study::read(path.as_ref())?
            }
            paths if paths.iter().any(is_study) => {
                return Err(Error::Usage("a study file names its own sources, variables, layouts and workloads. Give it alone, or give a source instead.".into()));
            }
            paths => {
                Study { datasets: vec![self.contest.dataset(paths, selection)?.into()], ..Study::default() }
            }
        };
        study.disk_budget = self.disk_budget.or(study.disk_budget);
        self.method.apply(&mut study).map(|()| study)
    }
}

pub fn run(args: Args, output: &Output) -> anyhow::Result<Status> {
    let study = args.study()?;
    args.published.as_deref().map(report::check_published).transpose()?;
    output.catch_interrupts();
    let outcome = study.run(&Setting {
        out: args.out.clone(),
        stores: args.stores.clone(),
        overwrite: args.overwrite,
        resources: args.resources.resources(),
        remote: args.input.remote(),
        open: &|sources, selection| {
            args.input.open_as(
                sources,
                args.resources.scratch(),
                Provenance { selection, ..Provenance::default() },
            )
        },
        observer: output,
        announce: &|line| output.note(line),
    });
    let Outcome { mut results, resumed } = outcome.map_err(|error| match error {
        Error::Cancelled => with_advice(
            error,
            "The finished layouts are kept. Run the command again, without --overwrite, to go on.",
        ),
        other => other.into(),
    })?;
    results.command = command_line(output);
    let page = report::write(&results, &args.out, args.published.as_deref())?;

    let trials = || results.datasets.iter().flat_map(|dataset| &dataset.trials);
    let timings = || {
        trials()
            .flat_map(|it| it.reads.iter().map(|it| &it.timing).chain(it.writes.iter().map(|it| &it.timing)))
    };
    let noisy = timings().filter(|timing| timing.noisy).count();
    if noisy > 0 && !output.quiet {
        output.warn(format_args!(
            "{noisy} of {} times are noisy or rest on few queries; the report marks them. Close other programs, or raise --repeats and --seconds-per-workload.",
            timings().count()
        ));
    }
    let document = json!({ "report": page.display().to_string(), "resumed_trials": resumed, "noisy_timings": noisy, "results": results });
    output.summary(&document, || summary(&results, resumed, &page))?;
    Ok(Status::Done)
}

/// The command as it can be pasted into a shell, but for the secrets in its URLs.
fn command_line(output: &Output) -> String {
    let arguments = output.words.iter().skip(1).map(|it| redact(&it.to_string_lossy()));
    let quoted = arguments.map(|it| shlex::try_quote(&it).map(Into::into).unwrap_or(it.clone()));
    ["zarrsmith".into()].into_iter().chain(quoted).collect::<Vec<_>>().join(" ")
}

fn summary(results: &Results, resumed: usize, page: &Path) -> String {
    let mut text: String = results.datasets.iter().map(|dataset| overview(dataset) + "\n").collect();
    if resumed > 0 {
        text += &format!(
            "Kept {} of an earlier run; --overwrite measures again.\n",
            counted(resumed as u64, "trial")
        );
    }
    text + &format!("Report: {}\n", page.display())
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
