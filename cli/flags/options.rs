//! The flags that bound what a run takes from the machine.

use serde::Serialize;

#[derive(clap::Args, Serialize)]
#[command(next_help_heading = "Resources")]
pub struct ResourceArgs {
    /// The most memory to use, as in 512MiB or 2GB. It bounds all our processes together [default: half of the
    /// machine or cgroup]
    #[arg(long, value_name = "SIZE")]
    memory: Option<String>,
    /// How many threads to use. At most 1024 [default: one a core; more for object storage]
    #[arg(long, value_name = "N")]
    threads: Option<String>,
    /// A folder for data between passes. convert and plan also take a bucket [default: the destination's disk, or
    /// the temporary folder]
    #[arg(long, value_name = "DIR")]
    scratch: Option<String>,
    /// HDF5's chunk cache, for the arrays that HDF5 reads [default: sized from the chunks and the order of reads]
    #[arg(long, value_name = "SIZE")]
    chunk_cache: Option<String>,
}
