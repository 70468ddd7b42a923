//! Zarr's metadata documents: written for a new store, read from any store, edited and compared.
//!
//! They are spelled as xarray, zarr-python, netCDF-C and GDAL expect them. No other module knows their fields.

mod array;
mod codecs;
mod compare;
mod describe;
mod editor;
mod element;
mod extras;
pub(crate) mod fill;
mod grid;
mod json;
pub(crate) mod root;
mod text;
mod tree;
mod write;

pub use array::ArrayMetadata;
pub use compare::{
    CHUNK_FIELDS, Fields, NODE_TYPE, array_document, dimension_names, node_fields, same_meaning,
};
pub use describe::Description;
pub use editor::{MetadataEditor, Revision, refresh_copies};
pub use element::Form;
pub use extras::EXTRAS;
pub use fill::fill_value;
pub(super) use text::{Json, Object};
pub use tree::{Tree, if_listable};
pub use write::documents;

use crate::Result;
use crate::error::Place;
use crate::machine::{MetadataSize, budget};
use crate::model::join_path;
use crate::store::{ByteRange, Store};

/// The fields of a v3 document that hold its attributes and its consolidated metadata.
const ATTRIBUTES: &str = "attributes";
const CONSOLIDATED: &str = "consolidated_metadata";
/// The member of consolidated metadata that holds the copies, in both formats.
const COPIES: &str = "metadata";
/// The memory budget is checked between so many documents.
const DOCUMENTS_PER_FETCH: usize = 768;

/// The key and the bytes of one document.
pub type Document = (String, Vec<u8>);

/// The keys and bytes of all metadata.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Documents {
    /// Arrays and inner groups, to be put in any order.
    pub nodes: Vec<Document>,
    /// To be put last and in order. The final one makes the store open.
    pub root: Vec<Document>,
}

impl Documents {
    /// Takes the consolidated copy out of a v3 root.
    pub fn remove_consolidated(&mut self) {
        for (_, bytes) in &mut self.root {
            if let Some(mut fields) = Json::Text(std::mem::take(bytes).into()).object() {
                fields.remove(CONSOLIDATED);
                *bytes = Json::from(fields).to_document();
            }
        }
    }
}

fn unreadable(what: &str, value: &serde_json::Value) -> String {
    format!("its {what} {value} is not one that zarrsmith reads")
}

/// Whether `bytes` are whole JSON, as those of a document that a power cut has torn are not.
pub fn is_json(bytes: &[u8]) -> bool {
    json::check(bytes).is_ok()
}

fn place(store: &dyn Store, key: &str) -> Place {
    Place::file(join_path(store.location().trim_end_matches('/'), key))
}

/// Fails unless the memory budget has room for so many `bytes` of documents.
fn require_room(store: &dyn Store, bytes: u64) -> Result<()> {
    // An indented document has about one value on each line of this length.
    let size = MetadataSize { values: bytes / 24, ..MetadataSize::default() };
    budget::require(&store.location(), bytes, &size)
}

/// The documents at `keys`, checked to be JSON objects. None for one that is absent.
fn fetch(store: &dyn Store, keys: &[String]) -> Result<Vec<Option<Json>>> {
    // A document that is fetched alone is the root's, which repeats all others and so is the largest.
    if let ([key], false) = (keys, store.is_remote()) {
        require_room(store, store.size(key)?.unwrap_or(0))?;
    }
    let mut documents = Vec::with_capacity(keys.len());
    for keys in keys.chunks(DOCUMENTS_PER_FETCH) {
        let requests: Vec<_> = keys.iter().map(|key| (key.clone(), ByteRange::Whole)).collect();
        let found = store.get_many(&requests)?;
        require_room(store, found.iter().flatten().map(|bytes| bytes.len() as u64).sum())?;
        for (key, bytes) in keys.iter().zip(found) {
            let document = bytes.map(|bytes| Json::document(bytes.into())).transpose();
            documents.push(document.map_err(|problem| place(store, key).damaged(problem))?);
        }
    }
    Ok(documents)
}
