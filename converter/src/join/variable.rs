//! One variable as it appears in every file. What files share is kept once, so a file costs a few bytes.

use indexmap::IndexSet;
use serde::{Deserialize, Serialize};

use super::attributes::MergedAttributes;
use super::elements::Elements;
use super::files::{Files, ReaderKey};
use crate::Result;
use crate::layout::{Grid, Region};
use crate::model::block::{Arrangement, Scratch, Window};
use crate::model::saved::items;
use crate::model::{Array, DataType, Dimension, Encoding, TextSize, TimeUnits, volume};
use crate::source::{Access, ReadPath, Source};

/// How many values are held at a time while files are compared or searched.
const SLAB_ELEMENTS: u64 = 1 << 17;
/// How many of the latest headers are searched for a match. A miss only costs memory.
const RECENT_HEADERS: usize = 32;

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Variable {
    /// The first file's description without attributes, with the storage and text sizes of all files added up.
    pub array: Array,
    #[serde(skip)]
    pub attributes: MergedAttributes,
    /// Whether no file uses it to locate other variables.
    pub is_data: bool,
    /// The variable that it holds the bounds of.
    pub parent: Option<String>,
    /// By rising file number.
    pub file_arrays: Vec<FileArray>,
    headers: Vec<Header>,
    #[serde(with = "items")]
    encodings: IndexSet<Option<Encoding>>,
    #[serde(with = "items")]
    contents: IndexSet<Content>,
    /// The highest costs among the files, for each [`ReadPath`].
    accesses: [Access; 2],
}

/// A variable in one file. The private fields are positions in the tables of its [`Variable`].
#[derive(Clone, Copy, Serialize, Deserialize)]
#[serde(from = "[u32; 5]", into = "[u32; 5]")]
pub(super) struct FileArray {
    pub file: u32,
    pub array: u32,
    header: u32,
    encoding: u32,
    content: u32,
}

// A cluster plan lists one for each variable of each file, so the names of the fields are left out.
impl From<FileArray> for [u32; 5] {
    fn from(FileArray { file, array, header, encoding, content }: FileArray) -> Self {
        [file, array, header, encoding, content]
    }
}

impl From<[u32; 5]> for FileArray {
    fn from([file, array, header, encoding, content]: [u32; 5]) -> Self {
        Self { file, array, header, encoding, content }
    }
}

/// The shape, type and chunks of a variable in some of the files.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(super) struct Header {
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
    /// Strings of varying length are kept only if there is just one.
    Kept(Elements),
}

impl Header {
    pub fn axis_of(&self, dimension: &str) -> Option<usize> {
        self.dimensions.iter().position(|it| it.name == dimension)
    }

    pub fn whole(&self) -> Region {
        Region::whole(&self.shape)
    }

    /// Whether the array is one element, or one row of characters.
    pub fn has_one_value(&self) -> bool {
        volume(&self.shape) == 1 || (self.data_type == DataType::FixedBytes(1) && self.shape.len() == 1)
    }

    /// `region` in boxes of whole chunks that are small enough to hold.
    pub fn slabs(&self, region: &Region) -> impl Iterator<Item = Region> + use<> {
        slabs(&self.grids[0], region)
    }
}

/// [`Header::slabs`] for an array whose chunks are the cells of `grid`.
pub(super) fn slabs(grid: &Grid, region: &Region) -> impl Iterator<Item = Region> + use<> {
    let batches = grid.batches(region, SLAB_ELEMENTS);
    (0..if region.volume() == 0 { 0 } else { batches.count() }).map(move |position| batches.region(position))
}

/// What reading an array takes, for each [`ReadPath`].
pub(super) fn accesses(source: &dyn Source, index: usize) -> [Access; 2] {
    [ReadPath::Parallel, ReadPath::Library].map(|path| source.access(index, path))
}

impl Variable {
    /// A variable like `array` that no file has yet.
    pub fn new(array: &Array, accesses: &[Access; 2]) -> Self {
        let mut array = Array { attributes: Default::default(), ..array.clone() };
        (array.text_size, array.storage.stored_bytes, array.storage.objects) = (TextSize::default(), 0, 0);
        Self {
            array,
            attributes: MergedAttributes::default(),
            is_data: true,
            parent: None,
            file_arrays: Vec::new(),
            headers: Vec::new(),
            encodings: IndexSet::new(),
            contents: IndexSet::new(),
            accesses: accesses.clone(),
        }
    }

    /// Takes in `array`, which is number `index` in `file`.
    pub fn add(
        &mut self,
        (file, index): (u32, usize),
        array: &Array,
        accesses: [Access; 2],
        encoding: Option<Encoding>,
        content: Content,
    ) {
        self.add_sizes(array);
        for (highest, access) in self.accesses.iter_mut().zip(&accesses) {
            if access.path == ReadPath::Library && highest.path != ReadPath::Library {
                (highest.path, highest.reason) = (access.path, access.reason.clone());
            }
            highest.cost = highest.cost.max(access.cost);
            highest.scratch_bytes = highest.scratch_bytes.max(access.scratch_bytes);
            highest.index_bytes = highest.index_bytes.max(access.index_bytes);
            highest.cached_chunk_bytes = highest.cached_chunk_bytes.max(access.cached_chunk_bytes);
        }
        let file_array = self.register((file, index), array, accesses, encoding, content);
        self.file_arrays.push(file_array);
    }

    /// Makes `array` comparable with the files' arrays, without making it one of them.
    pub fn register(
        &mut self,
        (file, index): (u32, usize),
        array: &Array,
        accesses: [Access; 2],
        encoding: Option<Encoding>,
        content: Content,
    ) -> FileArray {
        self.attributes.add(file, &array.attributes);
        let header = Header {
            dimensions: array.dimensions.clone(),
            shape: array.shape.clone(),
            data_type: array.data_type.clone(),
            mask: array.mask.clone(),
            grids: accesses.map(|it| it.grid),
        };
        let known = (0..self.headers.len()).rev().take(RECENT_HEADERS).find(|&it| self.headers[it] == header);
        self.headers.extend(known.is_none().then_some(header));
        FileArray {
            file,
            array: index as u32,
            header: known.unwrap_or(self.headers.len() - 1) as u32,
            encoding: self.encodings.insert_full(encoding).0 as u32,
            content: self.contents.insert_full(content).0 as u32,
        }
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

    /// The position in [`Self::file_arrays`] of a file's array.
    pub fn position(&self, file: u32) -> Option<usize> {
        self.file_arrays.binary_search_by_key(&file, |it| it.file).ok()
    }

    pub fn in_file(&self, file: u32) -> Option<FileArray> {
        self.position(file).map(|position| self.file_arrays[position])
    }

    /// Whether every position in [`Self::file_arrays`] lies inside its table.
    pub fn is_consistent(&self) -> bool {
        self.file_arrays.iter().all(|it| {
            (it.header as usize) < self.headers.len()
                && (it.encoding as usize) < self.encodings.len()
                && (it.content as usize) < self.contents.len()
        })
    }

    pub fn headers(&self) -> &[Header] {
        &self.headers
    }

    pub fn header(&self, file_array: FileArray) -> &Header {
        &self.headers[file_array.header as usize]
    }

    /// The first file whose array has as many dimensions as any. Files of one step may lack the joined ones.
    pub fn fullest(&self) -> FileArray {
        let fullest = self.file_arrays.iter().rev().max_by_key(|&&it| self.header(it).shape.len());
        *fullest.unwrap_or(&self.file_arrays[0])
    }

    /// Whether the variable has this dimension in any file.
    pub fn has_dimension(&self, name: &str) -> bool {
        self.headers.iter().any(|it| it.axis_of(name).is_some())
    }

    pub fn encoding(&self, file_array: FileArray) -> Option<&Encoding> {
        self.encodings[file_array.encoding as usize].as_ref()
    }

    /// The first file's units, if they are those of a CF time.
    pub fn time(&self) -> Option<TimeUnits> {
        self.encodings.first()?.as_ref()?.time()
    }

    pub fn is_text(&self) -> bool {
        matches!(self.array.data_type, DataType::Text | DataType::FixedBytes(_))
    }

    pub fn access(&self, path: ReadPath) -> &Access {
        &self.accesses[path as usize]
    }

    /// Whether some file's array has this content already, so that keeping it again takes no memory.
    pub fn has_content(&self, content: &Content) -> bool {
        self.contents.contains(content)
    }

    /// Whether two arrays are known, without reading them, to be alike in every bit.
    pub fn are_identical(&self, a: FileArray, b: FileArray) -> bool {
        let (ours, theirs) = (self.header(a), self.header(b));
        self.contents[a.content as usize] != Content::Unread
            && (a.content, a.encoding) == (b.content, b.encoding)
            && (&ours.data_type, &ours.shape) == (&theirs.data_type, &theirs.shape)
    }

    /// The elements of a file's array, if they were kept from when its header was read.
    pub fn kept(&self, file_array: FileArray) -> Option<&Elements> {
        if let Content::Kept(kept) = &self.contents[file_array.content as usize] { Some(kept) } else { None }
    }

    /// Fills `window` with elements as the file stores them, without opening it if they were kept.
    pub fn fill(
        &self,
        files: &Files,
        file_array: FileArray,
        key: ReaderKey,
        window: &mut Window<'_>,
        scratch: &mut Scratch,
    ) -> Result<()> {
        match self.kept(file_array).filter(|_| key.path == ReadPath::Parallel) {
            None => return files.with_reader(file_array.file, key, |it| it.read(window, scratch)),
            Some(Elements::Fixed { bytes, .. }) => {
                window.copy_from(bytes, &self.header(file_array).whole(), Arrangement::default());
            }
            Some(text) => text.fill_with_first(window),
        }
        Ok(())
    }

    /// The elements of `region` as the file stores them.
    pub fn read(&self, files: &Files, file_array: FileArray, region: &Region) -> Result<Elements> {
        let key = ReaderKey { user: None, array: file_array.array, path: ReadPath::Parallel, cache_bytes: 0 };
        Elements::read(&self.header(file_array).data_type, region, |window, scratch| {
            self.fill(files, file_array, key, window, scratch)
        })
    }
}
