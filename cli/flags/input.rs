//! The options that say how sources are opened, which every subcommand with a SOURCE shares.

use zarrsmith_converter::InputOptions;

use crate::flags::join::JoinArgs;
use crate::flags::options::SelectionArgs;
use crate::flags::remote::RemoteArgs;

#[derive(clap::Args)]
pub struct InputArgs {
    #[command(flatten)]
    selection: SelectionArgs,
    /// Follow external links, external storage and virtual sources out of the source's folder
    #[arg(long)]
    allow_outside: bool,
    /// Read a Zarr source as it is, although another tool has changed it since its manifest was written
    #[arg(long)]
    ignore_manifest: bool,
    #[command(flatten)]
    join: JoinArgs,
    #[command(flatten)]
    remote: RemoteArgs,
}

impl InputArgs {
    pub fn options(&self) -> InputOptions {
        InputOptions {
            selection: self.selection.options(),
            allow_outside: self.allow_outside,
            ignore_manifest: self.ignore_manifest,
            join: self.join.wishes(),
            buckets: self.remote.buckets.options(),
            download_cache: self.remote.download_cache,
        }
    }
}
