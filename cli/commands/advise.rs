//! `zarrsmith advise`

mod summary;
pub(super) mod words;

use serde::Serialize;
use words::WithWords;
use zarrsmith_bench::request::AdviseRequest;
use zarrsmith_converter::Result;

use crate::flags::input::InputArgs;
use crate::flags::request;
use crate::print::output::{Output, Status};

const EXAMPLES: &str = "\
Examples:
  zarrsmith advise sst.nc --mix timeseries=3,map=1
  zarrsmith advise sst.nc --client dask --python .venv/bin/python
  zarrsmith advise 'days/*.nc' --mix map=20,region_series=5,append=1 --storage s3 --max-objects 1000
  zarrsmith advise dem.h5 --var height --mix tile:512=50,edit_window=1 --client tensorstore

Workloads: timeseries, map, spatial_mean, region, region_series, mean_map, profile, ensemble, tile, row, column,
scan, edit_cells, edit_window, edit_step, append, or a selection in brackets such as [time=0:24,lat=5].";

/// Find the chunks, shards and codec that suit your queries, and print the command that converts to them
#[derive(clap::Args, Serialize)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// NetCDF or HDF5 files, or a Zarr store
    #[arg(value_name = "SOURCE", required = true)]
    sources: Vec<String>,
    /// How often each workload runs. [default: timeseries=1,map=1; tile without a time axis]
    #[arg(long, value_name = "WORKLOAD=WEIGHT,...")]
    mix: Option<String>,
    /// The variable to advise on [default: the largest]
    #[arg(long, value_name = "NAME")]
    var: Option<String>,
    /// Who will read the store. One of xarray, dask, zarr, tensorstore and native. xarray is
    /// open_zarr(chunks=None), and dask is a plain open_zarr [default: xarray]
    #[arg(long, value_name = "NAME")]
    client: Option<String>,
    /// The Python to time that client in. If it lacks the client, the times are estimates [default: python3]
    #[arg(long, value_name = "PATH")]
    python: Option<String>,
    /// Start no Python, and estimate the client's times
    #[arg(long, conflicts_with = "python")]
    no_python: bool,
    /// The most objects that the variable may have
    #[arg(long, value_name = "N")]
    max_objects: Option<String>,
    /// 3, or 2, which has no shards [default: 3]
    #[arg(long, value_name = "N")]
    zarr_format: Option<String>,
    /// Choose among these codecs only, the preferred one first. Repeatable
    #[arg(long, value_name = "NAME:LEVEL")]
    codec: Vec<String>,
    /// The destination to put in the command [default: after the source's name]
    #[arg(long, value_name = "DEST")]
    dest: Option<String>,
    /// A folder for the sample's stores, best on the disk that will hold the real one [default: the temporary folder]
    #[arg(long, value_name = "DIR")]
    scratch: Option<String>,
    #[command(flatten)]
    #[serde(skip)]
    shared: WithWords<SharedArgs>,
    #[command(flatten)]
    #[serde(flatten)]
    storage: StorageArgs,
}

/// The options that `convert` has to be given too.
#[derive(clap::Args, Serialize)]
struct SharedArgs {
    /// Which dimension is which, where the metadata does not say: time=step,y=row,x=col
    #[arg(long, value_name = "ROLE=DIM")]
    axes: Option<String>,
    #[command(flatten)]
    #[serde(flatten)]
    input: InputArgs,
}

#[derive(clap::Args, Serialize)]
#[command(next_help_heading = "Where the store will be read")]
struct StorageArgs {
    /// disk, or the models s3 and s3-express. [default: disk; s3 with any of the next three options]
    #[arg(long, value_name = "NAME")]
    storage: Option<String>,
    /// The object store's wait before the first byte
    #[arg(long, value_name = "MS")]
    first_byte_ms: Option<String>,
    /// The speed of one connection to it
    #[arg(long, value_name = "MB/S")]
    connection_mb_s: Option<String>,
    /// How many requests a reader has in flight
    #[arg(long, value_name = "N")]
    concurrency: Option<String>,
    /// How many queries the price of a month there is for [default: 1000000]
    #[arg(long, value_name = "N")]
    queries_per_month: Option<String>,
}

pub fn run(args: Args, output: &Output) -> Result<Status> {
    let AdviseRequest { input, axes, .. } = request(&args.shared.parsed)?;
    let input_flags = args.shared.words.clone();
    let report = output.run(&AdviseRequest { input, axes, input_flags, ..request(&args)? })?;
    output.answer(&report, || match output.quiet {
        true => format!("{}\n", report.command),
        false => summary::text(&report),
    })?;
    Ok(Status::Done)
}
