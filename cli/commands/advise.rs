//! `zarrsmith advise`

mod summary;
pub(super) mod words;

use words::WithWords;
use zarrsmith_bench::advise::Mix;
use zarrsmith_bench::request::AdviseRequest;
use zarrsmith_converter::{AxisNames, Codec, Result, ZarrFormat};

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
    #[arg(long, value_name = "N")]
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
    #[arg(long, value_name = "DIR")]
    scratch: Option<String>,
    #[command(flatten)]
    shared: WithWords<SharedArgs>,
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
    /// disk, or the models s3 and s3-express [default: disk; s3 with any option below]
    #[arg(long, value_name = "NAME")]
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

pub fn run(args: Args, output: &Output) -> Result<Status> {
    let WithWords { parsed: SharedArgs { axes, input }, words } = args.shared;
    let StorageArgs { storage, first_byte_ms, connection_mb_s, concurrency } = args.storage;
    let report = output.run(&AdviseRequest {
        sources: args.sources,
        input: input.parsed()?,
        axes,
        input_flags: words,
        mix: args.mix,
        var: args.var,
        max_objects: args.max_objects,
        zarr_format: Some(args.zarr_format),
        codec: args.codec,
        dest: args.dest,
        scratch: args.scratch,
        storage,
        first_byte_ms,
        connection_mb_s,
        concurrency,
    })?;
    output.answer(&report, || match output.quiet {
        true => format!("{}\n", report.command),
        false => summary::text(&report),
    })?;
    Ok(Status::Done)
}
