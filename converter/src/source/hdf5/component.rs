//! Reads one of the arrays that a dataset is split into: a field, the values or the lengths of ragged rows, or where
//! references lead.
//!
//! HDF5 is asked for a type that has only the fields on the way to the component. An element in memory is then nothing but
//! rows within rows, of which the innermost hold the component's items.

use std::collections::BTreeMap;
use std::ffi::CString;
use std::path::PathBuf;

use hdf5_sys::h5t::H5T_class_t::{H5T_ARRAY, H5T_COMPOUND, H5T_VLEN};
use hdf5_sys::h5t::hvl_t;
use serde::{Deserialize, Serialize};

use super::element::{Element, Form};
use super::ffi::{Cursor, Hdf5Result, Object, Type};
use super::read::Elements;
use crate::layout::{Cuts, Grid, Region};
use crate::model::{Holds, volume};
use crate::source::index::Flavour;
use crate::source::workers::protocol::Batching;
use crate::source::{Access, PIECE_BYTES};

/// What the strings and rows of one read may take, unless it is of one element.
const READ_BYTES: u64 = 1 << 20;
/// Rows are read in C order, which may cross several chunks.
const LEAST_CACHE_BYTES: u64 = 4 << 20;
/// A chunk is held as it is stored, inflated and unshuffled.
const CHUNK_COPIES: u64 = 3;
/// A row is in two of HDF5's heaps, which each take twice their size to load, in its two buffers and in our two.
const ROW_COPIES: u64 = 8;
/// The dataspaces that HDF5 makes for the region references of one read.
const REGION_BYTES: u64 = 16 << 20;
/// [`Access::cost`], as HDF5 converts elements one by one.
const COST: f64 = 10.0 * Access::DECODE_COST;

/// The way from a dataset's elements to the items of one array, and what reading them takes.
#[derive(Clone, Serialize, Deserialize)]
pub struct Component {
    /// The field to take of each record on the way.
    pub fields: Vec<CString>,
    /// How many ragged rows the way leads into. If any, the array's first axis counts the samples in the innermost.
    pub depth: usize,
    pub holds: Holds,
    /// Boxes of the dataset that have samples, in C order, each with the number of samples up to its end.
    pub batches: Vec<(Region, u64)>,
    /// The path for each address that references hold.
    pub targets: BTreeMap<u64, String>,
    /// The longest string or row, as the file has it.
    pub longest_bytes: u64,
    /// The most that a chunk of the dataset inflates to.
    pub chunk_bytes: u64,
}

impl Component {
    /// The least chunk cache. A chunk may be read in many calls, and must not be inflated for each.
    pub fn cache_bytes(&self) -> u64 {
        if self.chunk_bytes == 0 { 0 } else { self.chunk_bytes.max(LEAST_CACHE_BYTES) }
    }

    /// Adds what the library takes for the whole elements to what it takes for the array alone.
    pub fn add_costs(&self, access: &mut Access, inner: &[u64]) {
        let regions = if matches!(self.holds, Holds::Targets | Holds::Selections) { REGION_BYTES } else { 0 };
        let targets: u64 = self.targets.values().map(|path| path.len() as u64 + 64).sum();
        access.index_bytes = targets + 128 * self.batches.len() as u64;
        access.scratch_bytes = [
            access.scratch_bytes,
            self.cache_bytes(),
            self.chunk_bytes.saturating_mul(CHUNK_COPIES),
            self.longest_bytes.saturating_mul(ROW_COPIES),
            4 * READ_BYTES + regions + 2 * access.index_bytes,
        ]
        .into_iter()
        .fold(0, u64::saturating_add);
        access.cost = COST;
        access.cached_chunk_bytes = access.cached_chunk_bytes.map(|_| self.chunk_bytes);
        if !self.batches.is_empty() {
            let edges = std::iter::once(0).chain(self.batches.iter().map(|(_, end)| *end));
            let inner = inner.iter().map(|&length| Cuts::every(length));
            access.grid = Grid(std::iter::once(Cuts::Listed(edges.collect())).chain(inner).collect());
            access.cached_chunk_bytes = None;
        }
    }

    /// The batches that have any of the `samples`, each with the number of its first.
    pub fn batches_of(&self, samples: &Region) -> impl Iterator<Item = (&Region, u64)> {
        let (start, end) = (samples.start[0], samples.start[0] + samples.shape[0]);
        let with_start = |number: usize| {
            (&self.batches[number].0, number.checked_sub(1).map_or(0, |before| self.batches[before].1))
        };
        let first = self.batches.partition_point(|(_, end)| *end <= start);
        (first..self.batches.len()).map(with_start).take_while(move |(_, first)| *first < end)
    }
}

/// The items of a component in some elements of its dataset.
#[derive(Default)]
pub struct Items {
    /// How many samples they make, or elements if the component lies in no row.
    pub count: u64,
    /// For references, the addresses.
    bytes: Vec<u8>,
    /// For strings: zero, and where each ends.
    edges: Vec<usize>,
    /// Whether any is a reference into another file.
    pub leads_elsewhere: bool,
}

impl Items {
    /// The addresses of all references.
    pub fn addresses(&self) -> impl Iterator<Item = u64> + '_ {
        addresses(&self.bytes)
    }

    /// `count` samples from `first` on.
    pub fn elements<'a>(&'a self, component: &'a Component, first: u64, count: u64) -> Elements<'a> {
        let range = |total: usize| {
            let each = total / self.count.max(1) as usize;
            first as usize * each..(first + count) as usize * each
        };
        if let Some(strings) = self.edges.len().checked_sub(1) {
            let string = |it: usize| &self.bytes[self.edges[it]..self.edges[it + 1]];
            return Elements::Strings(Box::new(range(strings).map(string)));
        }
        let bytes = &self.bytes[range(self.bytes.len())];
        let path = |address| component.targets.get(&address).map_or(&[][..], String::as_bytes);
        match component.holds {
            Holds::Targets => Elements::Strings(Box::new(addresses(bytes).map(path))),
            _ => Elements::Fixed(bytes),
        }
    }

    fn add_string(&mut self, text: &[u8]) {
        self.edges.extend(self.edges.is_empty().then_some(0));
        self.bytes.extend_from_slice(text);
        self.edges.push(self.bytes.len());
    }
}

fn addresses(bytes: &[u8]) -> impl Iterator<Item = u64> + '_ {
    bytes.as_chunks().0.iter().map(|address| u64::from_ne_bytes(*address))
}

/// How the items of a component lie in an element that HDF5 has read.
struct Nesting {
    holds: Holds,
    /// For an element, and then for a sample of each row on the way: how many rows or items it has.
    repeats: Vec<u64>,
    item: Form,
    item_size: usize,
    /// How many times larger a row can be in the file, where it has all its fields.
    widening: u64,
    /// The file that holds the dataset.
    file: PathBuf,
}

impl Nesting {
    /// The type to read `stored` as, which leaves `fields` and `depth` rows of the way to go.
    fn follow(
        &mut self,
        stored: &Type,
        fields: &[CString],
        depth: usize,
        flavour: Flavour,
    ) -> Hdf5Result<Type> {
        match (stored.class(), fields.split_first()) {
            (H5T_ARRAY, _) => {
                let shape = stored.array_shape()?;
                self.repeats.last_mut().into_iter().for_each(|it| *it = it.saturating_mul(volume(&shape)));
                self.follow(&stored.base()?, fields, depth, flavour)?.in_array(&shape)
            }
            (H5T_VLEN, _) if depth > 0 => {
                self.repeats.push(1);
                let base = stored.base()?;
                let sample = self.follow(&base, fields, depth - 1, flavour)?;
                self.widening = self.widening.max(base.size().div_ceil(sample.size().max(1)) as u64);
                sample.in_ragged()
            }
            (H5T_COMPOUND, Some((name, rest))) => {
                let position = stored.member_names()?.iter().position(|it| it == name).ok_or(TYPE_CHANGED)?;
                let field = self.follow(&stored.field(position)?.1, rest, depth, flavour)?;
                Type::record(&[(name, &field)])
            }
            (class, None) if depth == 0 && (class == H5T_VLEN) == (self.holds == Holds::Counts) => {
                let Element { form, memory, .. } = Element::of(stored, flavour)?;
                (self.item, self.item_size) = (form, memory.size());
                Ok(memory)
            }
            _ => Err(TYPE_CHANGED.into()),
        }
    }

    /// Adds the items of `count` elements, or of as many samples of the row at `level`.
    fn gather(&self, level: usize, count: u64, cursor: &mut Cursor<'_>, items: &mut Items) -> Hdf5Result<()> {
        let total = count * self.repeats[level];
        if let Some(&repeats) = self.repeats.get(level + 1) {
            let size = if level + 2 < self.repeats.len() { size_of::<hvl_t>() } else { self.item_size };
            return (0..total).try_for_each(|_| {
                let (length, mut row) = cursor.row(repeats as usize * size);
                self.gather(level + 1, length as u64, &mut row, items)
            });
        }
        items.count += count;
        match self.item {
            Form::String | Form::Ragged(..) | Form::Address | Form::Reference => {
                (0..total).try_for_each(|_| self.gather_one(cursor, items))?;
            }
            _ => items.bytes.extend_from_slice(cursor.take(total as usize * self.item_size)),
        }
        Ok(())
    }

    fn gather_one(&self, cursor: &mut Cursor<'_>, items: &mut Items) -> Hdf5Result<()> {
        match (&self.item, self.holds) {
            (Form::String, _) => items.add_string(cursor.string()),
            (Form::Ragged(size, _), _) => items.bytes.extend((cursor.row(*size).0 as i64).to_le_bytes()),
            (Form::Address, _) => items.bytes.extend(cursor.address().to_ne_bytes()),
            (_, Holds::Selections) => items.add_string(cursor.reference().selection(&self.file)?.as_bytes()),
            _ => {
                let address = cursor.reference().address(&self.file)?;
                items.leads_elsewhere |= address.is_none();
                items.bytes.extend(address.unwrap_or(0).to_ne_bytes());
            }
        }
        Ok(())
    }
}

pub const TYPE_CHANGED: &str = "its type changed while it was read";

/// Reads the items of one component, in calls of the library that fit a bound on memory.
pub struct ComponentReader {
    pub memory: Type,
    nesting: Nesting,
    /// How many elements the next call may read, going by the last, and how many any may.
    elements: u64,
    most_elements: u64,
    chunk_bytes: u64,
    /// The longest string or row so far, as the file has it.
    pub longest_bytes: u64,
    buffer: Vec<u8>,
}

impl ComponentReader {
    pub fn new(dataset: &Object, component: &Component, flavour: Flavour) -> Hdf5Result<Self> {
        let (holds, file) = (component.holds, dataset.file()?);
        let mut nesting =
            Nesting { holds, repeats: vec![1], item: Form::String, item_size: 0, widening: 1, file };
        let memory = nesting.follow(&dataset.datatype()?, &component.fields, component.depth, flavour)?;
        let most_elements = (PIECE_BYTES / memory.size().max(1) as u64).max(1);
        // The sizes of rows are learnt from a small call first.
        let elements = if memory.holds_pointers() { 1 } else { most_elements };
        let chunk_bytes = component.chunk_bytes;
        Ok(Self {
            memory,
            nesting,
            elements,
            most_elements,
            chunk_bytes,
            longest_bytes: 0,
            buffer: Vec::new(),
        })
    }

    /// Keeps each call to the number of elements that `batching` allows.
    pub fn keep_to(&mut self, batching: &Batching) {
        self.most_elements = self.most_elements.min(batching.elements.max(1));
    }

    /// Calls `take` with boxes that cover `region` of the dataset in C order, and with their items.
    pub fn read(
        &mut self,
        dataset: &Object,
        region: &Region,
        take: &mut dyn FnMut(&Region, &Items),
    ) -> Hdf5Result<()> {
        let count = region.volume();
        if count == 0 {
            return Ok(());
        }
        if count <= self.elements {
            let (limit, mut items) = (if count == 1 { u64::MAX } else { READ_BYTES }, Items::default());
            let gather = |mut cursor: Cursor<'_>| self.nesting.gather(0, count, &mut cursor, &mut items);
            let usage = dataset
                .read_bounded(region, &self.memory, self.chunk_bytes, limit, &mut self.buffer, gather)
                .map_err(|problem| format!("cannot read {region}: {problem}"))?;
            self.longest_bytes = self.longest_bytes.max(usage.largest * self.nesting.widening);
            let fitting = count * (READ_BYTES / 2) / usage.total.max(1);
            self.elements = fitting.min(8 * self.elements).clamp(1, self.most_elements);
            if usage.total <= limit {
                take(region, &items);
                return Ok(());
            }
        }
        let axis = region.shape.iter().position(|&length| length > 1).unwrap_or(0);
        let (mut rest, stride) = (region.clone(), volume(&region.shape[axis + 1..]));
        while rest.shape[axis] > 0 {
            let mut first = rest.clone();
            first.shape[axis] =
                (self.elements / stride).clamp(1, region.shape[axis] - 1).min(rest.shape[axis]);
            rest.start[axis] += first.shape[axis];
            rest.shape[axis] -= first.shape[axis];
            self.read(dataset, &first, take)?;
        }
        Ok(())
    }
}
