//! A downloaded file as a source, under the name of its URL.

use std::sync::Arc;

use super::downloads::Download;
use crate::error::Place;
use crate::layout::Written;
use crate::model::Dataset;
use crate::model::block::{Scratch, Window};
use crate::source::{self, Access, ArrayReader, ChunkRequest, ReadPath, Source, Stamp};
use crate::{Error, Result};

/// A source or a reader, and the copy that it needs.
pub struct Downloaded<T> {
    inner: T,
    download: Arc<Download>,
}

/// Has an error name the URL, since the copy will be gone by the time it is read.
fn renamed(mut error: Error, download: &Download) -> Error {
    if let Error::Source { file, .. } = &mut error {
        file.clone_from(&download.stamp.location);
    }
    error
}

pub fn open(download: Arc<Download>) -> Result<Arc<dyn Source>> {
    let inner = source::open(&download.path).map_err(|error| renamed(error, &download))?;
    // Whatever a link finds on this machine is not what the file's author meant.
    if inner.files().len() > 1 {
        let place = Place::file(&download.stamp.location);
        return Err(place.error("has links to other files", "Download them all, and convert the local copy."));
    }
    Ok(Arc::new(Downloaded { inner, download }))
}

impl Source for Downloaded<Arc<dyn Source>> {
    fn location(&self) -> String {
        self.download.stamp.location.clone()
    }

    fn files(&self) -> Vec<Stamp> {
        vec![self.download.stamp.clone()]
    }

    fn dataset(&self) -> &Dataset {
        self.inner.dataset()
    }

    /// In a series, reading again may mean downloading again.
    fn access(&self, array: usize, preferred: ReadPath) -> Access {
        let access = self.inner.access(array, preferred);
        Access { cost: access.cost + Access::NETWORK_COST, ..access }
    }

    fn written(&self, array: usize, path: ReadPath) -> Result<Option<Written>> {
        self.inner.written(array, path).map_err(|it| renamed(it, &self.download))
    }

    fn open(&self, array: usize, preferred: ReadPath, cache_bytes: u64) -> Result<Box<dyn ArrayReader>> {
        let inner =
            self.inner.open(array, preferred, cache_bytes).map_err(|it| renamed(it, &self.download))?;
        Ok(Box::new(Downloaded { inner, download: self.download.clone() }))
    }
}

impl ArrayReader for Downloaded<Box<dyn ArrayReader>> {
    fn read(&self, window: &mut Window<'_>, scratch: &mut Scratch) -> Result<()> {
        self.inner.read(window, scratch).map_err(|error| renamed(error, &self.download))
    }

    fn copy(&self, chunk: &ChunkRequest, out: &mut [u8]) -> Result<Option<usize>> {
        self.inner.copy(chunk, out).map_err(|error| renamed(error, &self.download))
    }
}
