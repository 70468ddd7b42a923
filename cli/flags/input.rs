//! The flags that say how sources are opened, cut, reshaped and joined. Every subcommand with a SOURCE has them.

use serde::Serialize;
use zarrsmith_converter::{InputOptions, InspectRequest, Result};

use crate::flags::remote::RemoteArgs;
use crate::flags::request;

#[derive(clap::Args, Serialize)]
pub struct InputArgs {
    #[command(flatten)]
    #[serde(flatten)]
    selection: SelectionArgs,
    #[command(flatten)]
    #[serde(flatten)]
    join: JoinArgs,
    #[command(flatten)]
    #[serde(flatten)]
    reshape: ReshapeArgs,
    #[command(flatten)]
    #[serde(flatten)]
    remote: RemoteArgs,
}

impl InputArgs {
    pub fn parsed(&self) -> Result<InputOptions> {
        request(self).map(|it: InspectRequest| it.input)
    }
}

#[derive(clap::Args, Serialize)]
#[command(next_help_heading = "What to take")]
struct SelectionArgs {
    /// Only these variables or groups. They bring the coordinates, bounds and grid mappings that they name. A bare
    /// name matches in every group
    #[arg(long, value_name = "NAMES")]
    vars: Vec<String>,
    /// Leave out these variables or groups
    #[arg(long, value_name = "NAMES")]
    drop: Vec<String>,
    /// Only this group, which becomes the root. It brings the coordinates that it inherits
    #[arg(long, value_name = "PATH")]
    group: Option<String>,
    /// Only these coordinate values, as in lat=30..60. Both ends count, and either may be left open. Dates are
    /// written as time=2020-01..2020-06, and
    /// level=500,850 names single values. Repeatable
    #[arg(long, value_name = "NAME=FROM..TO")]
    sel: Vec<String>,
    /// Only these indices, as in Python: time=0:24, time=-3: or time=7. The axis stays. Repeatable
    #[arg(long, value_name = "DIM=START:STOP")]
    select: Vec<String>,
    /// The branch, tag or snapshot of an Icechunk repository to read [default: main]
    #[arg(long, value_name = "REF")]
    at: Option<String>,
    /// Follow external links, external storage, virtual datasets and references out of the source's folder
    #[arg(long)]
    allow_outside: bool,
    /// Let references reach this folder or URL, besides the folder that holds them. Repeatable
    #[arg(long, value_name = "PREFIX")]
    allow_location: Vec<String>,
    /// Read a Zarr source as it is, although another tool has changed it since its manifest was written. Also
    /// read a referenced file that has changed
    #[arg(long)]
    ignore_manifest: bool,
}

#[derive(clap::Args, Serialize)]
#[command(next_help_heading = "Many files")]
struct JoinArgs {
    /// Join files along these dimensions. Each is a --label, a dimension, a variable of one value, a global
    /// attribute, or new [default: those of --label, or else the unlimited or time dimension]
    #[arg(long, value_name = "DIM,...")]
    concat: Vec<String>,
    /// Place each file, as in time=date:%Y%m%d. FROM is attr:NAME, var:NAME, or from the path
    /// date:FORMAT, regex:PATTERN or number:PATTERN. Repeatable
    #[arg(long, value_name = "DIM=FROM")]
    label: Vec<String>,
    /// Dimensions in whose length files may differ; the rest is missing
    #[arg(long, value_name = "DIM,...")]
    pad: Vec<String>,
    /// Make the time axis regular, with a missing step for each gap. Give a number and s, min, h, d, week, month or
    /// year, as in 1d
    #[arg(long, value_name = "INTERVAL")]
    every: Option<String>,
    /// For steps that repeat: refuse, or keep that of the file which starts first or last. Names break ties
    /// [default: refuse]
    #[arg(long, value_name = "refuse|first|last")]
    overlap: Option<String>,
    /// How far a coordinate may lie from the first file's, in its own units. The first file's values are stored,
    /// and times must still be equal [default: 0]
    #[arg(long, value_name = "DISTANCE", allow_negative_numbers = true)]
    tolerance: Option<String>,
    /// Mark a variable as missing at the steps for which no file has it
    #[arg(long)]
    fill_missing: bool,
}

#[derive(clap::Args, Serialize)]
#[command(next_help_heading = "Reshape each file")]
struct ReshapeArgs {
    /// Rename a variable, a dimension or both, in every file that has it. Repeatable
    #[arg(long, value_name = "OLD=NEW")]
    rename: Vec<String>,
    /// Set an attribute, as in sst:units=K or title=Rain. NAME:=JSON gives numbers and lists, and NAME:=null removes
    /// it. For a root attribute with a colon, write :proj:code=EPSG:4326. Repeatable
    #[arg(long, value_name = "[VAR:]NAME=TEXT")]
    attr: Vec<String>,
    /// Store packed integers as float32 or float64; t2m:float32 for one variable. Repeatable
    #[arg(long, value_name = "[VAR:]TYPE")]
    unpack: Vec<String>,
    /// Longitudes from -180 (180) or from 0 (360), with the data rolled to match
    #[arg(long, value_name = "180|360")]
    wrap_lon: Option<String>,
}
