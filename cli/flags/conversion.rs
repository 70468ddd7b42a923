//! The arguments that `convert` and `plan` share.

use serde::Serialize;
use zarrsmith_converter::{ConvertRequest, Result};

use crate::flags::commit::CommitArgs;
use crate::flags::input::InputArgs;
use crate::flags::options::ResourceArgs;
use crate::flags::references::ReferenceArgs;
use crate::flags::request;
use crate::flags::route::RouteArgs;

#[derive(clap::Args, Serialize)]
pub struct ConversionArgs {
    #[command(flatten)]
    #[serde(skip)]
    route: RouteArgs,
    /// Replace a Zarr store. The old one stays until the new one is complete
    #[arg(long)]
    overwrite: bool,
    /// Finish an interrupted conversion. With nothing at DEST it starts afresh, and a finished store is verified
    #[arg(long)]
    resume: bool,
    /// Leave out variables that have no Zarr form, and record that in the store
    #[arg(long)]
    skip_unsupported: bool,
    /// Show the plan, and write nothing. It has the layout, the number of files and the memory
    #[arg(long)]
    dry_run: bool,
    /// Compare the store with the source afterwards. That covers every value and attribute
    #[arg(long)]
    verify: bool,
    /// Do not wait for the disk. A power cut soon after can then damage the store
    #[arg(long)]
    no_sync: bool,
    /// blake3 or sha256, for the manifest's hash of each chunk [default: blake3]
    #[arg(long, value_name = "NAME")]
    hash: Option<String>,
    /// library has HDF5 or netCDF-C read every array, which is slower and gives the same bytes [default: auto]
    #[arg(long, value_name = "auto|library")]
    reader: Option<String>,
    #[command(flatten)]
    #[serde(flatten)]
    layout: LayoutArgs,
    #[command(flatten)]
    #[serde(flatten)]
    pyramid: PyramidArgs,
    /// Make an Icechunk repository. One that exists needs no flag
    #[arg(long, help_heading = "Icechunk")]
    icechunk: bool,
    #[command(flatten)]
    #[serde(flatten)]
    commit: CommitArgs,
    #[command(flatten)]
    #[serde(flatten)]
    references: ReferenceArgs,
    #[command(flatten)]
    #[serde(flatten)]
    input: InputArgs,
    #[command(flatten)]
    #[serde(flatten)]
    resources: ResourceArgs,
}

impl ConversionArgs {
    pub fn request(&self) -> Result<ConvertRequest> {
        let (sources, destination) = self.route.split()?;
        Ok(ConvertRequest { sources, destination, ..request(self)? })
    }
}

#[derive(clap::Args, Serialize)]
#[command(next_help_heading = "Layout")]
struct LayoutArgs {
    /// The chunk shape, as in time=120,lat=10,lon=10. Also auto, source, 120,10,10 (arrays of that rank) or
    /// t2m:120,10,10 (that array). -1 is a whole axis, and a dimension left out is sized as by auto. time=month (day,
    /// year, file) or time=31+28+31 makes rectilinear chunks, which few readers open. Repeatable: the more specific
    /// wins, then the later [default: auto]
    #[arg(long, value_name = "SHAPE", allow_hyphen_values = true)]
    chunks: Vec<String>,
    /// Pack chunks into larger files, as in auto. Also none, source, or a shape as for --chunks. It is a multiple of
    /// the chunks, and a dimension left out holds one chunk. Zarr v3 only. Repeatable [default: none]
    #[arg(long, value_name = "SHAPE", allow_hyphen_values = true)]
    shards: Vec<String>,
    /// The compressor, as in zstd:3. Names are blosc-zstd, blosc-lz4, blosc-lz4hc, blosc-blosclz, blosc-zlib, zstd,
    /// gzip and none. source, with --chunks source, copies chunks without decoding them [default: blosc-zstd:1]
    #[arg(long, value_name = "NAME:LEVEL")]
    codec: Option<String>,
    /// byte, bit or none, for blosc [default: byte]
    #[arg(long, value_name = "KIND")]
    shuffle: Option<String>,
    /// 3, or 2 for older readers [default: 3]
    #[arg(long, value_name = "N")]
    zarr_format: Option<String>,
    /// Round floats: bits=10 (mantissa bits kept), abs=0.01 or rel=0.1% (the largest error), or lossless.
    /// t2m:abs=0.01 is for one variable. Repeatable [default: lossless]
    #[arg(long, value_name = "BUDGET")]
    precision: Vec<String>,
    /// Which dimension is which, where the metadata does not say: time=step,y=row,x=col
    #[arg(long, value_name = "ROLE=DIM")]
    axes: Option<String>,
}

#[derive(clap::Args, Serialize)]
#[command(next_help_heading = "Pyramid")]
struct PyramidArgs {
    /// Write N levels as groups 0, 1, ..., each with half the rows and columns of the one before. auto goes on
    /// until the map fits one tile
    #[arg(long, value_name = "N|auto")]
    pyramid: Option<String>,
    /// The side of a chunk of the map: 256 or 512. Along other axes a chunk has one step, unless --chunks says
    /// otherwise [default: 512]
    #[arg(long, value_name = "N")]
    tile: Option<String>,
    /// mean, mode, nearest or sum; landcover:mode for one variable. Repeatable [default: from the metadata]
    #[arg(long, value_name = "METHOD")]
    resampling: Vec<String>,
}
