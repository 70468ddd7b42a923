//! The arguments `SOURCE... DEST`.

use zarrsmith_converter::{Error, Result};

/// One list, because clap allows no option between a list and an argument that follows it.
#[derive(clap::Args)]
pub struct RouteArgs {
    /// The sources: NetCDF or HDF5 files, folders, quoted globs, a @LIST of them, or Zarr stores. Last the
    /// destination: a folder or a URL
    #[arg(value_name = "PATH", required = true)]
    paths: Vec<String>,
}

impl RouteArgs {
    /// The sources and the destination.
    pub fn split(&self) -> Result<(&[String], &str)> {
        match self.paths.split_last() {
            Some((destination, sources @ [_, ..])) => Ok((sources, destination)),
            _ => Err(Error::Usage("give at least one SOURCE, and then the DEST.".into())),
        }
    }
}
