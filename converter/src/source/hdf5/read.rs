//! Reads a dataset through HDF5: the worker's half of the library path.

use std::path::Path;
use std::rc::Rc;

use super::component::{ComponentReader, TYPE_CHANGED};
use super::element::{Element, Form};
use super::ffi::{Hdf5Result, Mapping, Object, Type};
use super::open_files::{self, MOST_OPEN_SOURCES, require_spare_files};
use super::{open_failure, variable};
use crate::layout::Region;
use crate::model::{Array, DataType, Scalar, volume};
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
    /// Of varying length.
    Strings(Box<dyn Iterator<Item = &'a [u8]> + 'a>),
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
    content: Content,
    /// None for a virtual dataset of many sources, which stay open for as long as it does.
    kept: Option<Object>,
    /// The mappings of such a dataset.
    mappings: Vec<Mapping>,
}

/// What is read of each element.
enum Content {
    /// All of it, converted to this type in this buffer.
    Whole(Type, Vec<u8>),
    Component(ComponentReader),
}

impl DatasetReader {
    /// No other dataset may be open: a read sorts the fields of a record, for all who share its type.
    pub fn open(OpenFile(root): &OpenFile, address: ArrayAddress, flavour: Flavour) -> Result<Self, Failure> {
        let dataset = open_dataset(root, &address)?;
        let content = match &address.component {
            Some(component) => Content::Component(ComponentReader::new(&dataset, component, flavour)?),
            None => Content::Whole(memory_type(&dataset, &address, flavour)?, Vec::new()),
        };
        let (kept, mappings) = match address.virtual_sources > MOST_OPEN_SOURCES {
            true => (None, dataset.creation()?.mappings()?),
            false => (Some(dataset), Vec::new()),
        };
        Ok(Self { root: root.clone(), address, content, kept, mappings })
    }

    /// Calls `take` with disjoint boxes that cover `region`, which has no inner axes.
    pub fn read(
        &mut self,
        region: &Region,
        mut take: impl FnMut(&Region, Elements<'_>),
    ) -> Result<(), Failure> {
        let Self { root, address, content, kept, mappings } = self;
        let mappings: Vec<_> = mappings.iter().collect();
        // Boxes of the dataset. Where the array runs along samples, each has the number of its first.
        let pieces: Box<dyn Iterator<Item = _>> = match address.component.as_ref().filter(|it| it.depth > 0) {
            Some(component) => {
                Box::new(component.batches_of(region).map(|(rows, first)| (rows.clone(), Some(first))))
            }
            None => {
                let pieces = address.batching.over(region).flat_map(|it| open_files::parts(it, &mappings));
                Box::new(pieces.map(|it| (it, None)))
            }
        };
        for (piece, mut next_sample) in pieces {
            let reopened;
            let dataset = match kept {
                Some(dataset) => &*dataset,
                None => {
                    reopened = open_dataset(root, address)?;
                    &reopened
                }
            };
            match (&mut *content, &address.component) {
                (Content::Component(reader), Some(component)) => {
                    reader.read(dataset, &piece, &mut |rows, items| {
                        let Some(first) = &mut next_sample else {
                            return take(rows, items.elements(component, 0, items.count));
                        };
                        let wanted =
                            Region { start: vec![*first], shape: vec![items.count] }.intersect(region);
                        if wanted.volume() > 0 {
                            take(
                                &wanted,
                                items.elements(component, wanted.start[0] - *first, wanted.volume()),
                            );
                        }
                        *first += items.count;
                    })?
                }
                (Content::Whole(memory, buffer), _) => {
                    let values = dataset.read(&piece, memory, address.batching.chunk_bytes, buffer);
                    let values = values.map_err(|problem| format!("cannot read {piece}: {problem}"))?;
                    let (mut cursor, count) = (values.cursor(), piece.volume() * address.items_per_element);
                    match address.data_type.is_variable() {
                        true => {
                            take(&piece, Elements::Strings(Box::new((0..count).map(|_| cursor.string()))))
                        }
                        false => take(&piece, Elements::Fixed(values.bytes())),
                    }
                }
                (Content::Component(_), None) => return Err(TYPE_CHANGED.to_owned().into()),
            }
            if address.virtual_sources > 0 {
                require_spare_files().map_err(|problem| Failure::new(problem, "Raise that limit."))?;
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

/// What HDF5 is to convert whole elements to.
fn memory_type(dataset: &Object, address: &ArrayAddress, flavour: Flavour) -> Hdf5Result<Type> {
    let Element { form, memory, .. } = Element::of(&dataset.datatype()?, flavour)?;
    let (found, items) = match form.flattened() {
        (Form::Opaque(length), inner) => {
            (Some(DataType::Number(Scalar::U8)), volume(&inner) * *length as u64)
        }
        (item, inner) => (item.data_type(), volume(&inner)),
    };
    let is_same =
        |it: DataType| it == address.data_type || (it.is_variable() && address.data_type.is_variable());
    if found.is_some_and(is_same) && items == address.items_per_element {
        Ok(memory)
    } else {
        Err(TYPE_CHANGED.into())
    }
}

fn open_dataset(root: &Object, address: &ArrayAddress) -> Hdf5Result<Object> {
    // HDF5 cannot open a dataset twice with different prefixes, and takes such a virtual source for missing. So it
    // is told to look beside the file only where it must.
    root.open_for_reading(
        &address.link,
        address.cache_slots,
        address.cache_bytes.max(address.component.as_ref().map_or(0, |it| it.cache_bytes())) as usize,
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
        let mut cursor = values.cursor();
        (0..region.volume() * volume(&variable.inner)).for_each(|_| allow_for_string(array, cursor.string()));
    }
    if let Placement::Virtual(_) = variable.placement { require_spare_files() } else { Ok(()) }
}

/// Makes the sizes and the type of an array of strings allow for `text`.
pub fn allow_for_string(array: &mut Array, text: &[u8]) {
    let size = &mut array.text_size;
    (size.longest, size.total) = (size.longest.max(text.len() as u64), size.total + text.len() as u64);
    if str::from_utf8(text).is_err() {
        array.data_type = DataType::Bytes;
    }
}
