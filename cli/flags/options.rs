//! Groups of options that several subcommands share.

use std::path::{Path, PathBuf};
use std::str::FromStr;

use zarrsmith_converter::layout::{Codec, LayoutOptions, ShapeSpec, Shuffle, ZarrFormat};
use zarrsmith_converter::model::{AxisNames, IndexRange, Selection};
use zarrsmith_converter::store::{is_url, local_path};
use zarrsmith_converter::{Error, Resources, Result, parse_size};

use crate::guest::Host;

#[derive(clap::Args)]
#[command(next_help_heading = "Layout")]
pub struct LayoutArgs {
    /// 3 or 2
    #[arg(long, value_name = "N", default_value_t)]
    zarr_format: ZarrFormat,
    /// auto, source, time=120,lat=10, 120,10,10 (arrays of that rank) or t2m:120,10,10 (that array); -1 is a whole
    /// axis. time=month (day, year, file) or time=31+28+31 makes rectilinear chunks, which few readers open.
    /// Repeatable [default: auto]
    #[arg(long, value_name = "SHAPE", allow_hyphen_values = true)]
    chunks: Vec<ShapeSpec>,
    /// none, auto, source, or a shape as for --chunks. Repeatable [default: none]
    #[arg(long, value_name = "SHAPE", allow_hyphen_values = true)]
    shards: Vec<ShapeSpec>,
    /// blosc-zstd, blosc-lz4, zstd or gzip, with any level; none; or source, which with --chunks source copies
    /// chunks without decoding them [default: blosc-zstd:1]
    #[arg(long, value_name = "NAME:LEVEL")]
    codec: Option<CodecWish>,
    /// byte, bit or none, for blosc [default: byte]
    #[arg(long, value_name = "KIND")]
    shuffle: Option<Shuffle>,
    /// Which dimension is which, where the metadata does not say: time=step,y=row,x=col
    #[arg(long, value_name = "ROLE=DIM")]
    axes: Option<AxisNames>,
}

#[derive(Clone, Copy)]
enum CodecWish {
    Named(Codec),
    Source,
}

impl FromStr for CodecWish {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        if text.trim().eq_ignore_ascii_case("source") {
            Ok(Self::Source)
        } else {
            text.parse().map(Self::Named)
        }
    }
}

impl LayoutArgs {
    pub fn options(&self) -> Result<LayoutOptions> {
        let codec = match (self.codec, self.shuffle) {
            (Some(CodecWish::Source), Some(_)) => {
                return Err(Error::Usage(
                    "--codec source keeps the source's shuffle. Leave out --shuffle.".into(),
                ));
            }
            (Some(CodecWish::Named(codec)), _) => codec,
            _ => Codec::default(),
        };
        Ok(LayoutOptions {
            format: self.zarr_format,
            chunks: self.chunks.clone(),
            shards: self.shards.clone(),
            codec: self.shuffle.map_or(Ok(codec), |shuffle| codec.with_shuffle(shuffle))?,
            keeps_codec: matches!(self.codec, Some(CodecWish::Source)),
            axes: self.axes.clone().unwrap_or_default(),
        })
    }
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
    /// Only these indices, as in time=0:24. Repeatable
    #[arg(long, value_name = "DIM=START:STOP", value_delimiter = ',')]
    select: Vec<IndexRange>,
}

impl SelectionArgs {
    pub fn selection(&self) -> Selection {
        let names = |names: &[String]| {
            names.iter().map(|name| name.trim().to_owned()).filter(|name| !name.is_empty()).collect()
        };
        Selection {
            group: self.group.clone(),
            // `--vars "$UNSET"` must not mean all of them.
            vars: Some(names(&self.vars))
                .filter(|it: &Vec<_>| !it.is_empty())
                .unwrap_or_else(|| self.vars.clone()),
            drop: names(&self.drop),
            ranges: self.select.clone(),
        }
    }
}

#[derive(clap::Args)]
#[command(next_help_heading = "Resources")]
pub struct ResourceArgs {
    /// A bound on the whole process, as 512MiB or 2GB [default: half of the machine or cgroup]
    #[arg(long, value_name = "SIZE", value_parser = parse_size)]
    memory: Option<u64>,
    /// [default: one a core; more for object storage]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u16).range(1..=1024))]
    threads: Option<u16>,
    /// A folder for data between passes; convert and plan also take a bucket [default: the destination's disk, or the temporary folder]
    #[arg(long, value_name = "DIR", value_parser = parse_scratch)]
    scratch: Option<PathBuf>,
    /// HDF5's chunk cache on the library path [default: sized from the chunks and the order of reads]
    #[arg(long, value_name = "SIZE", value_parser = parse_size)]
    chunk_cache: Option<u64>,
    #[arg(skip = Host::current())]
    host: Host,
}

impl ResourceArgs {
    pub fn scratch(&self) -> Option<&Path> {
        self.scratch.as_deref()
    }
    pub fn resources(&self) -> Resources {
        let Self { memory, threads, scratch, chunk_cache, host } = self;
        Resources {
            memory: *memory,
            threads: threads.map(usize::from),
            scratch: scratch.clone(),
            chunk_cache: *chunk_cache,
            host_bytes: host.resident_bytes,
        }
    }
}

fn parse_scratch(text: &str) -> Result<PathBuf> {
    if is_url(text) { Ok(text.into()) } else { local_path(text) }
}
