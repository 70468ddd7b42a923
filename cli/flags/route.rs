//! The arguments `SOURCE... DEST`.

use zarrsmith_converter::{Error, Result, local_path};

/// One list, because clap allows no option between a list and an argument that follows it.
#[derive(clap::Args)]
pub struct RouteArgs {
    /// The sources, then the destination. A source is a NetCDF or HDF5 file, a Zarr store, a folder, a quoted glob
    /// or a @LIST of them, as a path or a URL. Files may be .gz, .bz2 or zip, and 'a.zip!/*.nc' picks members
    #[arg(value_name = "PATH", required = true)]
    paths: Vec<String>,
}

impl RouteArgs {
    /// The sources and the destination.
    pub fn split(&self) -> Result<(Vec<String>, String)> {
        match self.paths.split_last() {
            Some((destination, [_, .., meant])) if is_stray(destination, meant) => {
                Err(Error::Usage(format!(
                    "{meant} does not exist, and {destination:?} was taken for the destination. Start an option with two plain hyphens, and join its values with commas and no spaces."
                )))
            }
            Some((destination, sources @ [_, ..])) => Ok((sources.to_vec(), destination.clone())),
            _ => Err(Error::Usage(
                "the destination is missing. Name it after the sources, as in: sst.nc sst.zarr".into(),
            )),
        }
    }
}

/// Whether `last` seems to be a stray word: the word `before` it is a `.zarr` that does not exist, as a new store is.
fn is_stray(last: &str, before: &str) -> bool {
    let is_store = |word: &str| word.trim_end_matches('/').ends_with(".zarr");
    let is_new = || !before.contains(['*', '?', '[']) && local_path(before).is_ok_and(|it| !it.exists());
    !is_store(last) && is_store(before) && is_new()
}
