//! A downloaded or unpacked input as a source, with the stamp of its original.

use std::sync::Arc;

use super::copies::ScratchCopy;
use crate::Result;
use crate::layout::Written;
use crate::model::Dataset;
use crate::model::block::{Scratch, Window};
use crate::source::{Access, ArrayReader, ChunkRequest, ReadPath, Source, Stamp};

pub struct CopiedSource {
    pub inner: Arc<dyn Source>,
    pub stamp: Stamp,
    /// Keeps the file from being removed, since worker processes open it by its path.
    pub copy: Option<Arc<ScratchCopy>>,
}

struct CopiedReader {
    inner: Box<dyn ArrayReader>,
    _copy: Option<Arc<ScratchCopy>>,
}

impl Source for CopiedSource {
    fn location(&self) -> String {
        self.inner.location()
    }

    fn files(&self) -> Vec<Stamp> {
        vec![if self.copy.is_some() { self.stamp.clone().copied() } else { self.stamp.clone() }]
    }

    fn dataset(&self) -> &Dataset {
        self.inner.dataset()
    }

    fn count_objects(&self) -> Result<Option<Vec<(u64, u64)>>> {
        self.inner.count_objects()
    }

    /// In a series, reading again may mean downloading or unpacking again.
    fn access(&self, array: usize, preferred: ReadPath) -> Access {
        let access = self.inner.access(array, preferred);
        Access { cost: access.cost + self.copy.as_ref().map_or(0.0, |_| Access::NETWORK_COST), ..access }
    }

    fn written(&self, array: usize, path: ReadPath) -> Result<Option<Written>> {
        self.inner.written(array, path)
    }

    fn open(&self, array: usize, preferred: ReadPath, cache_bytes: u64) -> Result<Box<dyn ArrayReader>> {
        let inner = self.inner.open(array, preferred, cache_bytes)?;
        Ok(Box::new(CopiedReader { inner, _copy: self.copy.clone() }))
    }
}

impl ArrayReader for CopiedReader {
    fn read(&self, window: &mut Window<'_>, scratch: &mut Scratch) -> Result<()> {
        self.inner.read(window, scratch)
    }

    fn copy(&self, chunk: &ChunkRequest, out: &mut [u8]) -> Result<Option<usize>> {
        self.inner.copy(chunk, out)
    }
}
