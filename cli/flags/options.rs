//! Groups of options that several subcommands share.

use zarrsmith_converter::{
    AxisNames, CodecChoice, IndexRange, ResourceOptions, SelectionOptions, ShapeSpec, Shuffle, ZarrFormat,
    parse_size,
};

#[derive(clap::Args)]
#[command(next_help_heading = "Layout")]
pub struct LayoutArgs {
    /// 3 or 2
    #[arg(long, value_name = "N", default_value_t)]
    pub zarr_format: ZarrFormat,
    /// auto, source, time=120,lat=10, 120,10,10 (arrays of that rank) or t2m:120,10,10 (that array); -1 is a whole
    /// axis. time=month (day, year, file) or time=31+28+31 makes rectilinear chunks, which few readers open.
    /// Repeatable [default: auto]
    #[arg(long, value_name = "SHAPE", allow_hyphen_values = true)]
    pub chunks: Vec<ShapeSpec>,
    /// none, auto, source, or a shape as for --chunks. Repeatable [default: none]
    #[arg(long, value_name = "SHAPE", allow_hyphen_values = true)]
    pub shards: Vec<ShapeSpec>,
    /// blosc-zstd, blosc-lz4, zstd or gzip, with any level; none; or source, which with --chunks source copies
    /// chunks without decoding them [default: blosc-zstd:1]
    #[arg(long, value_name = "NAME:LEVEL")]
    pub codec: Option<CodecChoice>,
    /// byte, bit or none, for blosc [default: byte]
    #[arg(long, value_name = "KIND")]
    pub shuffle: Option<Shuffle>,
    /// Which dimension is which, where the metadata does not say: time=step,y=row,x=col
    #[arg(long, value_name = "ROLE=DIM")]
    pub axes: Option<AxisNames>,
}

#[derive(clap::Args)]
#[command(next_help_heading = "What to take")]
pub struct SelectionArgs {
    /// Only these variables or groups, with the coordinates that they need
    #[arg(long, value_name = "NAMES", value_delimiter = ',')]
    vars: Vec<String>,
    /// Leave out these variables or groups
    #[arg(long, value_name = "NAMES", value_delimiter = ',')]
    drop: Vec<String>,
    /// Only this group, which becomes the root
    #[arg(long, value_name = "PATH")]
    group: Option<String>,
    /// Only these indices, as in time=0:24; --sel takes coordinate values. Repeatable
    #[arg(long, value_name = "DIM=START:STOP", value_delimiter = ',')]
    select: Vec<IndexRange>,
}

impl SelectionArgs {
    pub fn options(&self) -> SelectionOptions {
        let Self { vars, drop, group, select } = self;
        SelectionOptions {
            vars: vars.clone(),
            drop: drop.clone(),
            group: group.clone(),
            select: select.clone(),
        }
    }
}

#[derive(clap::Args)]
#[command(next_help_heading = "Resources")]
pub struct ResourceArgs {
    /// A bound on all our processes together, as 512MiB or 2GB [default: half of the machine or cgroup]
    #[arg(long, value_name = "SIZE", value_parser = parse_size)]
    memory: Option<u64>,
    /// From 1 to 1024 [default: one a core; more for object storage]
    #[arg(long, value_name = "N")]
    threads: Option<usize>,
    /// A folder for data between passes; convert and plan also take a bucket [default: the destination's disk, or the temporary folder]
    #[arg(long, value_name = "DIR")]
    scratch: Option<String>,
    /// HDF5's chunk cache on the library path [default: sized from the chunks and the order of reads]
    #[arg(long, value_name = "SIZE", value_parser = parse_size)]
    chunk_cache: Option<u64>,
}

impl ResourceArgs {
    pub fn options(&self) -> ResourceOptions {
        let Self { memory, threads, ref scratch, chunk_cache } = *self;
        ResourceOptions { memory, threads, scratch: scratch.clone(), chunk_cache }
    }
}
