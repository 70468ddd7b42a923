//! The flags that point to the sources' chunks instead of copying them.

use serde::Serialize;

#[derive(clap::Args, Serialize)]
#[command(next_help_heading = "Virtual references")]
pub struct ReferenceArgs {
    /// Point to the sources' chunks, without a copy. This works in Icechunk, or as kerchunk references
    /// where DEST ends in .json or .parq
    #[arg(long = "virtual")]
    #[serde(rename = "virtual")]
    is_virtual: bool,
    /// Write NEW in place of OLD at the start of each source's location, as in /data=https://example.org/data.
    /// Repeatable
    #[arg(long, value_name = "OLD=NEW")]
    virtual_prefix: Vec<String>,
}
