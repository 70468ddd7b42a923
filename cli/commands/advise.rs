//! `zarrsmith advise`

mod command;
mod summary;

use std::path::PathBuf;

use clap::builder::PossibleValuesParser;
use command::Typed;
use serde::Serialize;
use zarrsmith_bench::advise::{Advice, AdviseOptions, Mix, advise};
use zarrsmith_bench::storage::StorageModel;
use zarrsmith_bench::subject::Subject;
use zarrsmith_converter::Error;
use zarrsmith_converter::layout::{Codec, ZarrFormat};
use zarrsmith_converter::model::AxisNames;
use zarrsmith_converter::source::Source;
use zarrsmith_converter::store::local_path;
use zarrsmith_converter::transform::View;

use crate::flags::input::InputArgs;
use crate::print::output::{Output, Status};

const EXAMPLES: &str = "\
Examples:
  zarrsmith advise sst.nc --mix timeseries=3,map=1
  zarrsmith advise 'days/*.nc' --mix map=20,region_series=5,append=1 --storage s3 --max-objects 1000
  zarrsmith advise dem.h5 --var height --mix tile:512=50,edit_window=1

Workloads: timeseries, map, spatial_mean, region, region_series, mean_map, profile, ensemble, tile, row, column,
scan, edit_cells, edit_window, edit_step, append, or a selection in brackets such as [time=0:24,lat=5].";

/// Find the chunks, shards and codec that suit your queries, and print the command that converts to them
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// NetCDF or HDF5 files, or a Zarr store
    #[arg(value_name = "SOURCE", required = true)]
    sources: Vec<String>,
    /// How often each workload runs [default: timeseries=1,map=1; tile without a time axis]
    #[arg(long, value_name = "WORKLOAD=WEIGHT,...")]
    mix: Option<Mix>,
    /// The variable to advise on [default: the largest]
    #[arg(long, value_name = "NAME")]
    var: Option<String>,
    /// The most chunk or shard objects that the variable may have
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u64).range(1..))]
    max_objects: Option<u64>,
    /// 3, or 2, which has no shards
    #[arg(long, value_name = "N", default_value_t)]
    zarr_format: ZarrFormat,
    /// Choose among these codecs only. Repeatable
    #[arg(long, value_name = "NAME:LEVEL", value_delimiter = ',')]
    codec: Vec<Codec>,
    /// The destination to put in the command [default: after the source's name]
    #[arg(long, value_name = "DEST")]
    dest: Option<String>,
    /// A folder for the sample's stores, best on the disk that will hold the real one [default: the temporary folder]
    #[arg(long, value_name = "DIR", value_parser = local_path)]
    scratch: Option<PathBuf>,
    #[command(flatten)]
    shared: Typed<SharedArgs>,
    #[command(flatten)]
    storage: StorageArgs,
}

/// The options that `convert` has to be given too.
#[derive(clap::Args)]
struct SharedArgs {
    /// Which dimension is which, where the metadata does not say: time=step,y=row,x=col
    #[arg(long, value_name = "ROLE=DIM")]
    axes: Option<AxisNames>,
    #[command(flatten)]
    input: InputArgs,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Where the store will be read")]
struct StorageArgs {
    /// The local disk, or a model of an object store [default: disk; s3 with any option below]
    #[arg(long, value_name = "NAME", value_parser = PossibleValuesParser::new(["disk"].into_iter().chain(StorageModel::NAMES)))]
    storage: Option<String>,
    /// The object store's wait before the first byte
    #[arg(long, value_name = "MS")]
    first_byte_ms: Option<f64>,
    /// The speed of one connection to it
    #[arg(long, value_name = "MB/S")]
    connection_mb_s: Option<f64>,
    /// How many requests a reader has in flight
    #[arg(long, value_name = "N")]
    concurrency: Option<u32>,
}

impl StorageArgs {
    /// The storage's name, and its model unless it is the disk.
    fn model(&self) -> Result<(&str, Option<StorageModel>), Error> {
        let is_tuned = self.first_byte_ms.or(self.connection_mb_s).is_some() || self.concurrency.is_some();
        let name = self.storage.as_deref().unwrap_or(if is_tuned { "s3" } else { "disk" });
        let model = StorageModel::named(name).map(|model| StorageModel {
            first_byte_ms: self.first_byte_ms.unwrap_or(model.first_byte_ms),
            connection_mb_s: self.connection_mb_s.unwrap_or(model.connection_mb_s),
            concurrency: self.concurrency.unwrap_or(model.concurrency),
            ..model
        });
        match model.as_ref().map(StorageModel::problem) {
            Some(Some(problem)) => Err(Error::Usage(format!("--{}", problem.replace('_', "-")))),
            None if is_tuned => Err(Error::Usage(
                "--first-byte-ms, --connection-mb-s and --concurrency describe an object store. Pass --storage s3.".into(),
            )),
            _ => Ok((name, model)),
        }
    }
}

#[derive(Serialize)]
struct Answer<'a> {
    source: String,
    storage: &'a str,
    #[serde(flatten)]
    advice: Advice,
    /// The variables on the advised one's grid, which get its layout.
    variables: Vec<String>,
    /// For a POSIX shell.
    command: String,
    /// The same words, unquoted.
    arguments: Vec<String>,
}

pub fn run(args: Args, output: &Output) -> anyhow::Result<Status> {
    let (storage, model) = args.storage.model()?;
    let SharedArgs { axes, input } = &args.shared.parsed;
    let (source, selection) =
        (input.open(&args.sources, args.scratch.as_deref())?, input.selection.selection());
    let subject =
        Subject::new(source.clone(), args.var.as_deref(), &selection, &axes.clone().unwrap_or_default())?;
    let converted = View::new(source, &selection)?;
    let options = AdviseOptions {
        mix: args.mix,
        storage: model,
        max_objects: args.max_objects,
        format: args.zarr_format,
        codecs: args.codec,
        scratch: args.scratch,
    };
    output.catch_interrupts();
    let advice = advise(&subject, &options, output)?;

    let dataset = converted.dataset();
    dataset
        .unsupported
        .iter()
        .for_each(|variable| output.warn(format_args!("the command leaves out {variable}")));
    let arguments = command::words(&args.sources, args.dest, &args.shared.words, dataset, &advice);
    let command = shlex::try_join(arguments.iter().map(String::as_str))?;
    let variables = command::alike(dataset, &advice).map(|array| array.path.clone()).collect();
    let answer = Answer { source: converted.location(), storage, advice, variables, command, arguments };
    output.answer(&answer, || match output.quiet {
        true => format!("{}\n", answer.command),
        false => summary::text(&answer, options.storage.as_ref()),
    })?;
    Ok(Status::Done)
}
