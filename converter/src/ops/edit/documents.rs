//! New shapes in a store's metadata. The documents are edited, not made anew, so all that other tools wrote stays.

use indexmap::IndexMap;
use serde_json::{Map, Value};

use super::recovery::Record;
use crate::Result;
use crate::error::Place;
use crate::layout::ZarrFormat;
use crate::model::{join_path, split_path};
use crate::source::ZarrSource;
use crate::store::{ByteRange, Store};
use crate::zarr::json;
use crate::zarr::metadata::Documents;
use crate::zarr::metadata::ledger::LEDGER;

const CONSOLIDATED: &str = "consolidated_metadata";

type Objects = Vec<(String, Vec<u8>)>;

/// One metadata object.
struct Document {
    bytes: Vec<u8>,
    found: Value,
    value: Value,
}

/// The documents of a store whose shapes change.
#[derive(Default)]
pub(super) struct Revision {
    /// Those that change.
    arrays: Objects,
    /// All of the groups' documents, and those of them that change, with the root's last.
    groups: Objects,
    changed_groups: Objects,
}

impl Document {
    fn is_changed(&self) -> bool {
        self.value != self.found
    }

    fn into_bytes(self) -> Vec<u8> {
        if self.is_changed() { json::to_bytes(&self.value) } else { self.bytes }
    }
}

fn files(format: ZarrFormat, is_array: bool) -> &'static [&'static str] {
    match (format, is_array) {
        (ZarrFormat::V3, _) => &["zarr.json"],
        (ZarrFormat::V2, true) => &[".zarray", ".zattrs"],
        (ZarrFormat::V2, false) => &[".zgroup", ".zattrs", ".zmetadata"],
    }
}

/// The documents that `nodes` have, by key.
fn fetch<'a>(
    store: &dyn Store,
    format: ZarrFormat,
    nodes: impl Iterator<Item = (&'a str, bool)>,
) -> Result<IndexMap<String, Document>> {
    let keys =
        nodes.flat_map(|(path, is_array)| files(format, is_array).iter().map(move |it| join_path(path, it)));
    let requests: Vec<_> = keys.map(|key| (key, ByteRange::Whole)).collect();
    let found = store.get_many(&requests)?;
    let parse = |(key, bytes): (String, Vec<u8>)| match json::parse(&bytes).ok().filter(Value::is_object) {
        Some(value) => Ok((key, Document { bytes, found: value.clone(), value })),
        None => Err(Place::file(join_path(&store.location(), &key)).damaged("is not a JSON object")),
    };
    requests.into_iter().zip(found).filter_map(|((key, _), bytes)| Some((key, bytes?))).map(parse).collect()
}

fn set_shape(documents: &mut IndexMap<String, Document>, stored: &ZarrSource, folder: &str, shape: &[u64]) {
    if let Some(document) = documents.get_mut(&join_path(folder, files(stored.format(), true)[0])) {
        document.value["shape"] = shape.into();
        stored.grid_document(folder).inspect(|grid| document.value["chunk_grid"] = (*grid).clone());
    }
}

/// The documents of the array in `folder` as they will be with `shape`.
pub(super) fn resized(
    store: &dyn Store,
    stored: &ZarrSource,
    folder: &str,
    shape: &[u64],
) -> Result<Objects> {
    let mut documents = fetch(store, stored.format(), [(folder, true)].into_iter())?;
    set_shape(&mut documents, stored, folder, shape);
    Ok(documents.into_iter().map(|(key, document)| (key, document.into_bytes())).collect())
}

/// All documents of `stored` as they will be once the arrays in some folders have new `shapes`.
pub(super) fn reshaped<'a>(
    store: &dyn Store,
    stored: &ZarrSource,
    shapes: impl Iterator<Item = (&'a str, &'a [u64])>,
) -> Result<Documents> {
    let mut documents = fetch(store, stored.format(), stored.nodes())?;
    shapes.for_each(|(folder, shape)| set_shape(&mut documents, stored, folder, shape));
    let nodes = documents.into_iter().map(|(key, document)| (key, document.into_bytes())).collect();
    Ok(Documents { nodes, root: Vec::new() })
}

impl Revision {
    /// Gives the arrays the shapes of `record`, and rebuilds each consolidated copy from the nodes' own documents.
    pub fn new(store: &dyn Store, stored: &ZarrSource, record: &Record) -> Result<Self> {
        let (format, mut revision) = (stored.format(), Self::default());
        if record.shapes.is_empty() {
            return Ok(revision);
        }
        let mut documents = fetch(store, format, stored.nodes())?;
        record.shapes.iter().for_each(|(folder, shape)| set_shape(&mut documents, stored, folder, shape));
        if let Some(dimension) = &record.dimension {
            open_selection(&mut documents, dimension);
        }
        let groups: Vec<_> = stored.nodes().filter(|(_, is_array)| !is_array).map(|(path, _)| path).collect();
        groups.iter().for_each(|group| consolidate(&mut documents, format, group));
        for (key, document) in documents.into_iter().rev() {
            let (is_changed, is_group) =
                (document.is_changed(), groups.binary_search(&split_path(&key).0).is_ok());
            let object = (key, document.into_bytes());
            if is_changed {
                (if is_group { &mut revision.changed_groups } else { &mut revision.arrays })
                    .push(object.clone());
            }
            revision.groups.extend(is_group.then_some(object));
        }
        // Most readers see the change with the last of these.
        revision.changed_groups.sort_by_key(|(key, _)| key == ".zmetadata");
        Ok(revision)
    }

    /// Every document of every group, as it will be.
    pub fn groups(&self) -> &[(String, Vec<u8>)] {
        &self.groups
    }

    pub fn put_arrays(&self, store: &dyn Store) -> Result<()> {
        self.arrays.iter().try_for_each(|(key, bytes)| store.put(key, bytes))
    }

    pub fn put_groups(&self, store: &dyn Store) -> Result<()> {
        self.changed_groups.iter().try_for_each(|(key, bytes)| store.put(key, bytes))
    }
}

/// The recorded `--select` no longer ends the dimension, so that `verify` takes the appended steps too.
fn open_selection(documents: &mut IndexMap<String, Document>, dimension: &str) {
    for (key, attributes) in [("zarr.json", "/attributes"), (".zattrs", "")] {
        let pointer = format!("{attributes}/{LEDGER}/provenance/selection/ranges");
        let ranges = documents.get_mut(key).and_then(|it| it.value.pointer_mut(&pointer)?.as_array_mut());
        let Some(ranges) = ranges else { continue };
        ranges.retain(|range| range["dimension"] != dimension || range["start"].as_i64() > Some(0));
        ranges
            .iter_mut()
            .filter(|range| range["dimension"] == dimension)
            .for_each(|range| range["stop"] = Value::Null);
    }
}

/// Rebuilds the consolidated copy of `group`, if it has one.
fn consolidate(documents: &mut IndexMap<String, Document>, format: ZarrFormat, group: &str) {
    let (key, pointer) = match format {
        ZarrFormat::V2 => (join_path(group, ".zmetadata"), "/metadata"),
        ZarrFormat::V3 => (join_path(group, "zarr.json"), "/consolidated_metadata/metadata"),
    };
    let Some(old) = documents.get(&key).and_then(|it| it.value.pointer(pointer)?.as_object()) else { return };
    let mut copies = Vec::new();
    for (key, document) in &*documents {
        let Some(key) = key.strip_prefix(&join_path(group, "")) else { continue };
        let (node, file) = split_path(key);
        let name = if format == ZarrFormat::V2 { key } else { node };
        if file != ".zmetadata" && !name.is_empty() {
            let mut copy = document.value.clone();
            copy.as_object_mut().filter(|_| file != ".zattrs").map(|it| it.shift_remove(CONSOLIDATED));
            copies.push((node, name.to_owned(), copy));
        }
    }
    let places: IndexMap<_, _> = old.iter().collect();
    // zarr-python loses nodes of a consolidated copy unless siblings stand together.
    copies.sort_by_cached_key(|(node, name, _)| {
        let place = places.get_index_of(name).unwrap_or(usize::MAX);
        (!node.is_empty(), node.matches('/').count(), split_path(node).0, place)
    });
    let copies: Map<_, _> = copies.into_iter().map(|(_, name, copy)| (name, copy)).collect();
    if let Some(old) = documents.get_mut(&key).and_then(|it| it.value.pointer_mut(pointer)) {
        *old = copies.into();
    }
}
