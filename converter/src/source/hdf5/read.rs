//! Reads a dataset through HDF5: the worker's half of the library path.

use std::path::Path;
use std::rc::Rc;

use super::element::Element;
use super::ffi::{Cursor, Hdf5Result, Mapping, Object, Type};
use super::open_files::{self, MOST_OPEN_SOURCES, require_spare_files};
use super::{open_failure, variable};
use crate::layout::Region;
use crate::model::{Array, DataType, volume};
use crate::source::index::{ChunkTable, Flavour, Placement, Variable};
use crate::source::workers::protocol::{ArrayAddress, Failure};
use crate::source::{library, pieces};

/// The most strings of unknown length that are read at once, unless a chunk has more.
const MEASURED_STRINGS: u64 = 256;
/// Each read may inflate a whole chunk, so a batch of strings is measured in no more parts than this.
const PARTS_PER_BATCH: u64 = 16;

/// The elements of a box, in C order.
pub enum Elements<'a> {
    Fixed(&'a [u8]),
    Strings(Strings<'a>),
}

/// Strings of varying length.
pub struct Strings<'a> {
    cursor: Cursor<'a>,
    count: u64,
}

impl<'a> Iterator for Strings<'a> {
    type Item = &'a [u8];

    fn next(&mut self) -> Option<&'a [u8]> {
        self.count = self.count.checked_sub(1)?;
        Some(self.cursor.string())
    }
}

/// A file that is open for reading.
pub struct OpenFile(Rc<Object>);

impl OpenFile {
    pub fn open(path: &Path) -> Result<Self, Failure> {
        Object::open_file(path).map(|root| Self(Rc::new(root))).map_err(open_failure)
    }
}

/// One dataset, open for reading.
pub struct DatasetReader {
    root: Rc<Object>,
    address: ArrayAddress,
    /// What HDF5 is to convert elements to.
    memory: Type,
    /// None for a virtual dataset of many sources, which stay open for as long as it does.
    kept: Option<Object>,
    /// The mappings of such a dataset.
    mappings: Vec<Mapping>,
    buffer: Vec<u8>,
}

impl DatasetReader {
    /// No other dataset may be open: a read sorts the fields of a record, for all who share its type.
    pub fn open(OpenFile(root): &OpenFile, address: ArrayAddress, flavour: Flavour) -> Result<Self, Failure> {
        let dataset = open_dataset(root, &address)?;
        let Element { form, memory, .. } = Element::of(&dataset.datatype()?, flavour)?;
        let (item, inner) = form.flattened();
        let found = item.data_type()?;
        let is_same_type =
            found == address.data_type || (found.is_variable() && address.data_type.is_variable());
        if !is_same_type || volume(&inner) != address.items_per_element {
            return Err("its type changed while it was read".to_owned().into());
        }
        let (kept, mappings) = match address.virtual_sources > MOST_OPEN_SOURCES {
            true => (None, dataset.creation()?.mappings()?),
            false => (Some(dataset), Vec::new()),
        };
        Ok(Self { root: root.clone(), address, memory, kept, mappings, buffer: Vec::new() })
    }

    /// Calls `take` with disjoint boxes that cover `region`, which has no inner axes.
    pub fn read(
        &mut self,
        region: &Region,
        mut take: impl FnMut(&Region, Elements<'_>),
    ) -> Result<(), Failure> {
        let Self { root, address, memory, kept, mappings, buffer } = self;
        let mappings: Vec<_> = mappings.iter().collect();
        for piece in address.batching.over(region).flat_map(|batch| open_files::parts(batch, &mappings)) {
            let reopened;
            let dataset = match kept {
                Some(dataset) => &*dataset,
                None => {
                    reopened = open_dataset(root, address)?;
                    &reopened
                }
            };
            let values = dataset.read(&piece, memory, address.batching.chunk_bytes, buffer);
            let values = values.map_err(|problem| format!("cannot read {piece}: {problem}"))?;
            if address.virtual_sources > 0 {
                require_spare_files().map_err(|problem| Failure::new(problem, "Raise that limit."))?;
            }
            let count = piece.volume() * address.items_per_element;
            match address.data_type.is_variable() {
                true => take(&piece, Elements::Strings(Strings { cursor: values.cursor(), count })),
                false => take(&piece, Elements::Fixed(values.bytes())),
            }
        }
        Ok(())
    }

    /// The stored chunks of a chunked dataset, without regard to its inner axes.
    pub fn chunks(&self) -> Result<ChunkTable, Failure> {
        let dataset = self.kept.as_ref().ok_or_else(|| "it has no chunks".to_owned())?;
        Ok(variable::list_chunks(dataset, &self.address.batching.cell, |_| ())?)
    }
}

fn open_dataset(root: &Object, address: &ArrayAddress) -> Hdf5Result<Object> {
    // HDF5 cannot open a dataset twice with different prefixes, and takes such a virtual source for missing. So it
    // is told to look beside the file only where it must.
    root.open_for_reading(
        &address.link,
        address.cache_slots,
        address.cache_bytes as usize,
        address.looks_beside,
    )
}

/// Finds how long an array's strings are, and whether all are UTF-8, by reading them once.
pub fn measure_strings(
    dataset: &Object,
    memory: &Type,
    variable: &Variable,
    array: &mut Array,
) -> Hdf5Result<()> {
    let (mut buffer, mut batching) = (Vec::new(), library::batching(array, variable));
    batching.elements = batching.elements.min(MEASURED_STRINGS);
    let parts = |batch: Region| pieces(&batch, batch.volume().div_ceil(PARTS_PER_BATCH));
    for region in batching.over(&Region::whole(&variable.extent)).flat_map(parts) {
        let values = dataset.read(&region, memory, batching.chunk_bytes, &mut buffer)?;
        for text in (Strings { cursor: values.cursor(), count: region.volume() * volume(&variable.inner) }) {
            let size = &mut array.text_size;
            (size.longest, size.total) =
                (size.longest.max(text.len() as u64), size.total + text.len() as u64);
            if str::from_utf8(text).is_err() {
                array.data_type = DataType::Bytes;
            }
        }
    }
    if let Placement::Virtual(_) = variable.placement { require_spare_files() } else { Ok(()) }
}
