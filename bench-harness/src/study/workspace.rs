//! The place where each layout's store is written, measured and removed.

use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use bytesize::ByteSize;
use zarrsmith_converter::internals::{Destination, Store, below, free_space, host, is_url, open_bucket};
use zarrsmith_converter::{Error, Result, local_path};

use super::Environment;

/// Holds one store at a time.
pub struct Workspace {
    pub destination: Destination,
    /// None in a bucket.
    pub folder: Option<PathBuf>,
    budget: Option<u64>,
}

impl Workspace {
    /// The store's name comes from the report's folder, so a later run finds what a killed one left.
    pub fn new(environment: &Environment<'_>, budget: Option<u64>) -> Result<Self> {
        let out =
            std::path::absolute(&environment.out).map_err(Error::io("write", environment.out.display()))?;
        let hash = blake3::hash(format!("{} {}", host(), out.display()).as_bytes());
        let name = format!("zarrsmith-bench-{}.zarr", &hash.to_hex()[..16]);
        match &environment.stores {
            Some(url) if is_url(url) => {
                let store = open_bucket(&below(url, &name), &environment.remote)?;
                Ok(Self { destination: Destination::store(store), folder: None, budget })
            }
            stores => {
                let folder = stores.as_deref().map_or(Ok(environment.out.clone()), local_path)?.join(name);
                Ok(Self { destination: Destination::folder(&folder)?, folder: Some(folder), budget })
            }
        }
    }

    pub fn store(&self) -> &Arc<dyn Store> {
        self.destination.published()
    }

    pub fn clear(&self) -> Result<()> {
        let Some(folder) = &self.folder else {
            let mut keys = Vec::new();
            self.store().list("", &mut |key, _| keys.push(key.to_owned()))?;
            return keys.iter().try_for_each(|key| self.store().delete(key));
        };
        match std::fs::remove_dir_all(folder) {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
            other => other.map_err(Error::io("remove", folder.display())),
        }
    }

    /// Fails unless a layout that `needs` so many bytes keeps to the budget and to the free space.
    pub fn require_room(&self, label: &str, needs: u64, free: u64) -> Result<()> {
        let (limit, remedy) = match self.budget {
            Some(budget) if needs > budget => {
                (format!("the disk budget is {}", ByteSize(budget).display().si()), "Raise --disk-budget")
            }
            _ if needs > free => {
                (format!("{} is free", ByteSize(free).display().si()), "Name a larger disk with --stores")
            }
            _ => return Ok(()),
        };
        Err(Error::Destination {
            location: self
                .folder
                .as_deref()
                .and_then(Path::parent)
                .map_or(self.store().location(), |it| it.display().to_string()),
            problem: format!("layout {label} needs about {}, and {limit}", ByteSize(needs).display().si()),
            remedy: format!("{remedy}, or take a part of the source with --select."),
        })
    }

    pub fn free_space(&self) -> u64 {
        self.folder.as_deref().map_or(u64::MAX, free_space)
    }
}
