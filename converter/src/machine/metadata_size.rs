//! Estimates the memory that metadata takes, from counts that are known before it is loaded.

use std::ops::Add;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::model::{Attributes, Dataset};

/// An array's description without attributes, and what reading its Zarr document keeps besides.
const NODE_BYTES: u64 = 1 << 10;
const DOCUMENT_BYTES: u64 = 2 << 10;
/// An array's layout, plan, manifest and report, and its copies in views of the source.
const WORKING_BYTES: u64 = 8 << 10;
/// An element of a list, or an entry of a map without its name.
const VALUE_BYTES: u64 = size_of::<Value>() as u64 + 8;
/// The two allocations of a name and a text, with the spare room of the map that holds them.
const ENTRY_BYTES: u64 = 160;
/// A number in an indented document, with its line.
const SPELLED_VALUE_BYTES: u64 = 40;
/// The copies of a long string that the dearest plan allows for: in the library, the block, the decoder of the store's
/// chunk and the encoder of the new one.
const STRING_COPIES: u64 = 32;

/// How much metadata a file or a store has.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct MetadataSize {
    /// Groups and arrays.
    pub nodes: u64,
    pub attributes: u64,
    /// The elements of all attributes.
    pub values: u64,
    /// The names and texts of all attributes.
    pub text_bytes: u64,
    /// The most bytes of variable-length strings that one chunk holds. Opening a file measures them.
    pub string_bytes: u64,
}

impl MetadataSize {
    /// That of a dataset which is in memory.
    pub fn of(dataset: &Dataset) -> Self {
        let of_groups = dataset.groups.iter().map(|it| &it.attributes);
        let nodes = of_groups.chain(dataset.arrays.iter().map(|it| &it.attributes));
        let string_bytes = dataset.arrays.iter().map(|it| it.text_size.longest).max().unwrap_or(0);
        nodes.map(Self::of_node).fold(Self { string_bytes, ..Self::default() }, Add::add)
    }

    /// That of one group or array.
    pub fn of_node(attributes: &Attributes) -> Self {
        let mut size = Self { nodes: 1, ..Self::default() };
        for (name, attribute) in attributes.iter() {
            size.attributes += 1;
            size.text_bytes += name.len() as u64;
            size.count(&attribute.value);
        }
        size
    }

    /// That of a JSON text, without parsing it. Each entry of a map counts as an attribute.
    pub fn of_json(text: &[u8]) -> Self {
        let (mut size, mut is_quoted, mut is_escaped) = (Self::default(), false, false);
        for &byte in text {
            match (is_quoted, byte) {
                (_, b'"') if !is_escaped => is_quoted = !is_quoted,
                (true, _) => size.text_bytes += 1,
                (false, b':') => size.attributes += 1,
                (false, b',' | b'[' | b'{') => size.values += 1,
                _ => {}
            }
            is_escaped = is_quoted && !is_escaped && byte == b'\\';
        }
        size
    }

    fn count(&mut self, value: &Value) {
        self.values += 1;
        match value {
            Value::String(text) => self.text_bytes += text.len() as u64,
            Value::Array(items) => items.iter().for_each(|item| self.count(item)),
            Value::Object(entries) => {
                self.attributes += entries.len() as u64;
                entries.values().for_each(|item| self.count(item));
            }
            _ => {}
        }
    }

    /// The memory of one copy, as a dataset or as parsed JSON.
    pub fn loaded_bytes(&self) -> u64 {
        self.nodes * NODE_BYTES + self.attributes * ENTRY_BYTES + self.values * VALUE_BYTES + self.text_bytes
    }

    /// The size of a store's documents, with their consolidated copy.
    pub fn document_bytes(&self) -> u64 {
        2 * (self.nodes * NODE_BYTES
            + (self.attributes + self.values) * SPELLED_VALUE_BYTES
            + self.text_bytes)
    }

    /// The memory that opening such a store takes: its documents, and the dataset made of them.
    pub fn opening_bytes(&self) -> u64 {
        self.document_bytes() + self.nodes * DOCUMENT_BYTES + self.loaded_bytes()
    }

    /// A bound on what any command needs for it. The dearest holds a source, new documents and an opened store.
    pub(super) fn command_bytes(&self) -> u64 {
        let metadata = 2 * self.loaded_bytes()
            + self.document_bytes()
            + self.opening_bytes()
            + self.nodes * WORKING_BYTES;
        metadata.saturating_add(self.string_bytes.saturating_mul(STRING_COPIES))
    }
}

impl Add for MetadataSize {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self {
            nodes: self.nodes + other.nodes,
            attributes: self.attributes + other.attributes,
            values: self.values + other.values,
            text_bytes: self.text_bytes + other.text_bytes,
            string_bytes: self.string_bytes.max(other.string_bytes),
        }
    }
}
