//! Estimates a file's metadata while it is indexed. A worker that runs out of memory ends at once, so its parent
//! advises a budget from the last estimate that it was told.

use std::path::Path;

use crate::machine::MetadataSize;
use crate::model::Attributes;

/// The parent is told again after so many nodes, or before so many bytes are read at once.
const NODES_PER_MESSAGE: u64 = 256;
const LARGE_BYTES: u64 = 256 << 10;
/// The file's size bounds that of its strings, but in a large file it is mostly that of other data.
const MOST_ASSUMED_STRING_BYTES: u64 = 128 << 20;

pub struct Estimate<'a> {
    tell: &'a mut dyn FnMut(MetadataSize),
    described: MetadataSize,
    /// For all nodes of the file, if the others are like those described.
    expected: MetadataSize,
}

impl<'a> Estimate<'a> {
    pub fn new(tell: &'a mut dyn FnMut(MetadataSize)) -> Self {
        Self { tell, described: MetadataSize::default(), expected: MetadataSize::default() }
    }

    /// The walk through the file has met this many nodes so far.
    pub fn found_nodes(&mut self, count: usize) {
        self.expected.nodes = count as u64;
        if self.expected.nodes.is_multiple_of(NODES_PER_MESSAGE) {
            (self.tell)(self.expected);
        }
    }

    /// An attribute is about to be read.
    pub fn before_attribute(&mut self, values: u64, text_bytes: u64) {
        let size = MetadataSize { attributes: 1, values, text_bytes, ..MetadataSize::default() };
        if size.loaded_bytes() > LARGE_BYTES {
            self.expected = self.expected + size;
            (self.tell)(self.expected);
        }
    }

    /// One more of `all` nodes has been read.
    pub fn add_node(&mut self, attributes: &Attributes, all: usize) {
        self.described = self.described + MetadataSize::of_node(attributes);
        let MetadataSize { nodes, attributes, values, text_bytes, .. } = self.described;
        if nodes.is_multiple_of(NODES_PER_MESSAGE) {
            let [attributes, values, text_bytes] =
                [attributes, values, text_bytes].map(|it| it.saturating_mul(all as u64) / nodes);
            self.expected =
                MetadataSize { nodes: all as u64, attributes, values, text_bytes, string_bytes: 0 };
            (self.tell)(self.expected);
        }
    }

    /// Runs `measure`, which reads strings of unknown length from `file`.
    pub fn while_measuring_strings<T>(&mut self, file: &Path, measure: impl FnOnce() -> T) -> T {
        let string_bytes = file.metadata().map_or(0, |it| it.len()).min(MOST_ASSUMED_STRING_BYTES);
        (self.tell)(MetadataSize { string_bytes, ..self.expected });
        let result = measure();
        (self.tell)(self.expected);
        result
    }
}
