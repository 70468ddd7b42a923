//! One variable as it appears in every file. What files share is kept once, so a file costs a few bytes.

use std::ops::Range;

use indexmap::IndexSet;
use serde::{Deserialize, Serialize};

use super::agreement::Agreement;
use super::files::{Files, Reading};
use crate::Result;
use crate::layout::{Grid, Region};
use crate::model::block::{Arrangement, Block, Scratch, Window};
use crate::model::saved::items;
use crate::model::{Array, DataType, Dimension, Encoding, TextSize};
use crate::source::{Access, ReadPath, Source};

/// How many values are held at a time while files are compared or searched.
const SLAB_ELEMENTS: u64 = 1 << 17;
/// How many of the latest forms are searched for a match. A miss only costs memory.
const RECENT_FORMS: usize = 32;

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Column {
    /// The first file's description without attributes, with the storage and text sizes of all files added up.
    pub array: Array,
    #[serde(skip)]
    pub attributes: Agreement,
    /// Whether no file uses it to locate other variables.
    pub is_data: bool,
    /// The variable that it holds the bounds of.
    pub parent: Option<String>,
    /// By rising file number.
    pub holdings: Vec<Holding>,
    forms: Vec<Form>,
    #[serde(with = "items")]
    encodings: IndexSet<Option<Encoding>>,
    #[serde(with = "items")]
    contents: IndexSet<Content>,
    /// The dearest of all files, for each [`ReadPath`].
    accesses: [Access; 2],
}

/// One file's array. The private fields point into the column's tables.
#[derive(Clone, Copy, Serialize, Deserialize)]
#[serde(from = "[u32; 5]", into = "[u32; 5]")]
pub(super) struct Holding {
    pub file: u32,
    pub array: u32,
    form: u32,
    encoding: u32,
    content: u32,
}

// A saved series has one for each variable of each file, so it is spared the names of the fields.
impl From<Holding> for [u32; 5] {
    fn from(Holding { file, array, form, encoding, content }: Holding) -> Self {
        [file, array, form, encoding, content]
    }
}

impl From<[u32; 5]> for Holding {
    fn from([file, array, form, encoding, content]: [u32; 5]) -> Self {
        Self { file, array, form, encoding, content }
    }
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(super) struct Form {
    pub dimensions: Vec<Dimension>,
    pub shape: Vec<u64>,
    pub data_type: DataType,
    pub mask: Option<Vec<u8>>,
    /// For each [`ReadPath`].
    pub grids: [Grid; 2],
}

/// What was learnt of an array's values while its file was open for the header.
#[derive(Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(super) enum Content {
    Unread,
    Digest([u8; 16]),
    Bytes(Box<[u8]>),
}

/// The elements of a box, in C order.
#[derive(PartialEq)]
pub(super) enum Slab {
    Fixed { bytes: Vec<u8>, size: usize },
    Varying(Vec<Vec<u8>>),
}

impl Slab {
    /// The bytes of fixed-size elements.
    pub fn bytes(&self) -> &[u8] {
        if let Self::Fixed { bytes, .. } = self { bytes } else { &[] }
    }

    pub fn elements(&self) -> Box<dyn Iterator<Item = &[u8]> + '_> {
        match self {
            Self::Fixed { bytes, size } => Box::new(bytes.chunks_exact((*size).max(1))),
            Self::Varying(items) => Box::new(items.iter().map(Vec::as_slice)),
        }
    }
}

impl Form {
    pub fn axis_of(&self, dimension: &str) -> Option<usize> {
        self.dimensions.iter().position(|it| it.name == dimension)
    }

    /// `region` in boxes of whole chunks that are small enough to hold.
    pub fn slabs(&self, region: &Region) -> impl Iterator<Item = Region> + use<> {
        let batches = self.grids[0].batches(region, SLAB_ELEMENTS);
        (0..if region.volume() == 0 { 0 } else { batches.count() })
            .map(move |position| batches.region(position))
    }

    /// The whole array, but only `steps` along `dimension` if it has that.
    pub fn steps(&self, dimension: &str, steps: Range<u64>) -> Region {
        let mut region = Region::whole(&self.shape);
        if let Some(axis) = self.axis_of(dimension) {
            (region.start[axis], region.shape[axis]) = (steps.start, steps.end - steps.start);
        }
        region
    }
}

fn accesses(source: &dyn Source, index: usize) -> [Access; 2] {
    [ReadPath::Parallel, ReadPath::Library].map(|path| source.access(index, path))
}

impl Column {
    /// A column without holdings, for an array of `source`.
    pub fn new(source: &dyn Source, index: usize) -> Self {
        let mut array = source.dataset().arrays[index].clone();
        array.attributes.clear();
        (array.text_size, array.storage.stored_bytes, array.storage.objects) = (TextSize::default(), 0, 0);
        Self {
            array,
            attributes: Agreement::default(),
            is_data: true,
            parent: None,
            holdings: Vec::new(),
            forms: Vec::new(),
            encodings: IndexSet::new(),
            contents: IndexSet::new(),
            accesses: accesses(source, index),
        }
    }

    pub fn add(
        &mut self,
        file: u32,
        source: &dyn Source,
        index: usize,
        encoding: Option<Encoding>,
        content: Content,
    ) {
        let (array, accesses) = (&source.dataset().arrays[index], accesses(source, index));
        self.attributes.add(file, &array.attributes);
        self.add_sizes(array);
        for (dearest, access) in self.accesses.iter_mut().zip(&accesses) {
            if access.path == ReadPath::Library && dearest.path != ReadPath::Library {
                (dearest.path, dearest.reason) = (access.path, access.reason.clone());
            }
            dearest.cost = dearest.cost.max(access.cost);
            dearest.scratch_bytes = dearest.scratch_bytes.max(access.scratch_bytes);
            dearest.index_bytes = dearest.index_bytes.max(access.index_bytes);
            dearest.cached_chunk_bytes = dearest.cached_chunk_bytes.max(access.cached_chunk_bytes);
        }
        let Array { dimensions, shape, data_type, mask, .. } = array.clone();
        let form = Form { dimensions, shape, data_type, mask, grids: accesses.map(|it| it.grid) };
        let known = (0..self.forms.len()).rev().take(RECENT_FORMS).find(|&it| self.forms[it] == form);
        self.holdings.push(Holding {
            file,
            array: index as u32,
            form: known.unwrap_or(self.forms.len()) as u32,
            encoding: self.encodings.insert_full(encoding).0 as u32,
            content: self.contents.insert_full(content).0 as u32,
        });
        self.forms.extend(known.is_none().then_some(form));
    }

    fn add_sizes(&mut self, array: &Array) {
        let Array { text_size, storage, unwritten, .. } = &mut self.array;
        text_size.longest = text_size.longest.max(array.text_size.longest);
        text_size.total = text_size.total.saturating_add(array.text_size.total);
        storage.stored_bytes = storage.stored_bytes.saturating_add(array.storage.stored_bytes);
        storage.objects = storage.objects.saturating_add(array.storage.objects);
        unwritten.take_if(|it| Some(&*it) != array.unwritten.as_ref());
        storage.fill.take_if(|it| Some(&*it) != array.storage.fill.as_ref());
        let is_alike = storage.codec == array.storage.codec && storage.chunks == array.storage.chunks;
        let unlike = (!is_alike).then(|| "its chunks or filters differ between files".into());
        storage.no_copy = storage.no_copy.take().or(array.storage.no_copy.clone()).or(unlike);
    }

    pub fn path(&self) -> &str {
        &self.array.path
    }

    pub fn holding(&self, file: u32) -> Option<Holding> {
        self.holdings.binary_search_by_key(&file, |it| it.file).ok().map(|position| self.holdings[position])
    }

    /// Whether `holding` points inside this column's tables.
    pub fn knows(&self, holding: Holding) -> bool {
        (holding.form as usize) < self.forms.len()
            && (holding.encoding as usize) < self.encodings.len()
            && (holding.content as usize) < self.contents.len()
    }

    pub fn forms(&self) -> &[Form] {
        &self.forms
    }

    pub fn form(&self, holding: Holding) -> &Form {
        &self.forms[holding.form as usize]
    }

    pub fn encoding(&self, holding: Holding) -> Option<&Encoding> {
        self.encodings[holding.encoding as usize].as_ref()
    }

    pub fn access(&self, path: ReadPath) -> &Access {
        &self.accesses[path as usize]
    }

    /// Whether two arrays of the same shape are known, without reading them, to be alike in every bit.
    pub fn are_twins(&self, a: Holding, b: Holding) -> bool {
        let is_known = self.contents[a.content as usize] != Content::Unread;
        let same_type = self.form(a).data_type == self.form(b).data_type;
        is_known && same_type && (a.content, a.encoding) == (b.content, b.encoding)
    }

    /// Frees what only the checks needed.
    pub fn slim(&mut self) {
        self.holdings = Vec::new();
    }

    /// The elements of a file's array, if they were kept from when its header was read.
    pub fn kept(&self, holding: Holding) -> Option<&[u8]> {
        if let Content::Bytes(bytes) = &self.contents[holding.content as usize] { Some(bytes) } else { None }
    }

    /// Fills `window` with elements as the file stores them, without opening it if they were kept.
    pub fn fill(
        &self,
        files: &Files,
        holding: Holding,
        reading: Reading,
        window: &mut Window<'_>,
        scratch: &mut Scratch,
    ) -> Result<()> {
        let Some(kept) = self.kept(holding).filter(|_| reading.path == ReadPath::Parallel) else {
            return files.with_reader(holding.file, reading, |it| it.read(window, scratch));
        };
        window.copy_from(kept, &Region::whole(&self.form(holding).shape), Arrangement::default());
        Ok(())
    }

    /// The elements of `region` as the file stores them.
    pub fn read(&self, files: &Files, holding: Holding, region: &Region) -> Result<Slab> {
        let data_type = &self.form(holding).data_type;
        let size = data_type.size();
        let mut bytes = vec![0; region.volume() as usize * size];
        if bytes.is_empty() {
            return Ok(Slab::Fixed { bytes, size });
        }
        let mut block = Block::new(region.clone(), size, &mut bytes);
        let reading = Reading { array: holding.array, path: ReadPath::Parallel, cache_bytes: 0 };
        self.fill(files, holding, reading, &mut block.window(), &mut Scratch::default())?;
        if data_type.is_variable() {
            let items =
                block.bytes().chunks_exact(size).map(|handle| block.heap().with(handle, <[u8]>::to_vec));
            return Ok(Slab::Varying(items.collect()));
        }
        Ok(Slab::Fixed { bytes, size })
    }
}
