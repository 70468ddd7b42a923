//! The place where each layout's store is written, measured and removed.

use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use bytesize::ByteSize;
use zarrsmith_converter::dataset::volume;
use zarrsmith_converter::destination::Destination;
use zarrsmith_converter::layout::{Counter, Grid, Layout, Region};
use zarrsmith_converter::sink::ChunkEncoder;
use zarrsmith_converter::source::ReadPath;
use zarrsmith_converter::store::{self, Store};
use zarrsmith_converter::{Error, Result, machine};

use super::Setting;
use crate::answer::Reader;
use crate::source_reader::SourceReader;
use crate::subject::Subject;

const SAMPLES: u64 = 8;
const SAMPLE_ELEMENTS: u64 = 1 << 18;
/// Other chunks may compress worse than the samples do.
const MARGIN: f64 = 1.25;
/// What a file system gives even the smallest object.
const BLOCK_BYTES: u64 = 4096;

/// Holds one store at a time.
pub struct Workspace {
    pub destination: Destination,
    /// None in a bucket.
    pub folder: Option<PathBuf>,
    budget: Option<u64>,
}

impl Workspace {
    /// The store's name comes from the report's folder, so a later run finds what a killed one left.
    pub fn new(setting: &Setting<'_>, budget: Option<u64>) -> Result<Self> {
        let out = std::path::absolute(&setting.out).map_err(Error::io("write", setting.out.display()))?;
        let hash = blake3::hash(format!("{} {}", machine::host(), out.display()).as_bytes());
        let name = format!("zarrsmith-bench-{}.zarr", &hash.to_hex()[..16]);
        match &setting.stores {
            Some(url) if url.contains("://") => {
                let (base, query) = url.split_at(url.find('?').unwrap_or(url.len()));
                let store =
                    store::open(&format!("{}/{name}{query}", base.trim_end_matches('/')), &setting.remote)?;
                Ok(Self { destination: Destination::store(store), folder: None, budget })
            }
            stores => {
                let folder = stores.as_deref().map_or(&*setting.out, Path::new).join(name);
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
        self.folder.as_deref().map_or(u64::MAX, machine::free_space)
    }
}

/// Pieces from all over a variable, to tell how large its stores will be.
pub struct Sampled<'a> {
    subject: &'a Subject,
    pieces: Vec<Vec<u8>>,
}

impl<'a> Sampled<'a> {
    pub fn new(subject: &'a Subject) -> Result<Self> {
        let (array, reader) = (subject.array(), SourceReader::parallel(subject)?);
        let batches = subject
            .source
            .access(subject.index, ReadPath::Parallel)
            .grid
            .batches(&Region::whole(&array.shape), SAMPLE_ELEMENTS);
        let count = SAMPLES.min(batches.count());
        let piece = |number: u64| {
            let cell = batches.region(batches.count() * (2 * number + 1) / (2 * count));
            let parts = Grid::regular(&vec![1; array.shape.len()]).batches(&cell, SAMPLE_ELEMENTS);
            reader.elements(
                &parts.region(parts.count() * (2 * number + 1) / (2 * count)),
                array.data_type.size(),
                &(),
            )
        };
        Ok(Self { subject, pieces: (0..count).map(piece).collect::<Result<_>>()? })
    }

    /// The disk space that `layout` is likely to take at most.
    pub fn stored_bytes(&self, layout: &Layout) -> Result<u64> {
        let array = self.subject.array();
        let (mut encoder, mut buffer) = (ChunkEncoder::new(layout.codec, array.data_type.size()), Vec::new());
        let (mut raw, mut encoded) = (0, 0);
        for chunk in self
            .pieces
            .iter()
            .flat_map(|piece| piece.chunks(array.bytes_of(volume(&layout.chunks)) as usize).take(16))
        {
            (raw, encoded) = (raw + chunk.len(), encoded + encoder.encode(chunk, &mut buffer)?.len());
        }
        // Without compression, what lies past the array's edge takes room too.
        let counter = Counter { layout, shape: &array.shape, element_bytes: array.bytes_of(1) };
        let data = match encoded as f64 / raw as f64 {
            1.0 => counter.read(&Region::whole(&array.shape)).decoded_bytes,
            ratio => (array.bytes() as f64 * ratio * MARGIN) as u64,
        };
        Ok(layout
            .objects(&array.shape)
            .saturating_mul(layout.index_bytes() + BLOCK_BYTES)
            .saturating_add(data))
    }
}
