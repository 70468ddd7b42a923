//! The metadata documents of a store, spelled as xarray, zarr-python, netCDF-C and GDAL expect them. Pure.

mod array;
pub(crate) mod fill;
pub(crate) mod ledger;

use std::collections::HashMap;

pub use fill::fill_value;
use ledger::{ArrayEntry, Ledger, Plain};

use serde_json::{Map, Value, json};

use crate::layout::{Layout, ZarrFormat};
use crate::model::{Array, Dataset, FILL_VALUE, join_path, split_path};
use crate::{Error, Result};

/// The attribute that names the axes of a v2 array.
pub(crate) const DIMENSIONS: &str = "_ARRAY_DIMENSIONS";

/// The keys and bytes of all metadata.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Documents {
    /// Arrays and inner groups, to be put in any order.
    pub nodes: Vec<(String, Vec<u8>)>,
    /// To be put last and in order. The final one makes the store open.
    pub root: Vec<(String, Vec<u8>)>,
}

/// The key of the chunk or shard at `index` of the array at `path`.
pub fn chunk_key(path: &str, index: &[u64], format: ZarrFormat) -> String {
    join_path(path, &KeyStyle::of(format).name(index))
}

/// How an array names its objects.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct KeyStyle {
    /// Whether names start with `c`.
    pub prefixed: bool,
    pub separator: &'static str,
}

impl KeyStyle {
    pub fn of(format: ZarrFormat) -> Self {
        match format {
            ZarrFormat::V2 => Self { prefixed: false, separator: "." },
            ZarrFormat::V3 => Self { prefixed: true, separator: "/" },
        }
    }

    pub fn name(self, index: &[u64]) -> String {
        let prefix = self.prefixed.then(|| "c".to_owned());
        let parts: Vec<_> = prefix.into_iter().chain(index.iter().map(u64::to_string)).collect();
        if parts.is_empty() { "0".into() } else { parts.join(self.separator) }
    }

    /// The reverse of [`Self::name`], for an array with `rank` axes.
    pub fn index(self, name: &str, rank: usize) -> Option<Vec<u64>> {
        let numbers = name.split(self.separator).skip(usize::from(self.prefixed)).take(rank);
        let index: Vec<u64> = numbers.map(|number| number.parse().ok()).collect::<Option<_>>()?;
        (index.len() == rank && self.name(&index) == name).then_some(index)
    }
}

/// The metadata of `dataset`, whose arrays have `layouts`, with a consolidated copy at the root.
pub fn documents(
    dataset: &Dataset,
    layouts: &[Layout],
    format: ZarrFormat,
    provenance: Value,
) -> Result<Documents> {
    if layouts.len() != dataset.arrays.len() {
        return Err(Error::Usage("every array needs one layout".into()));
    }
    if format == ZarrFormat::V2 && layouts.iter().any(|layout| layout.shards.is_some()) {
        return Err(Error::Usage("Zarr v2 has no shards. Drop --shards, or pass --zarr-format 3.".into()));
    }
    let mut ledgers: HashMap<&str, Ledger> = HashMap::new();
    let mut nodes = Vec::new();
    for (array, layout) in dataset.arrays.iter().zip(layouts) {
        let (attributes, entry) = array_attributes(array, format);
        if entry != ArrayEntry::default() {
            ledgers.entry(array.group()).or_default().arrays.insert(array.name().to_owned(), entry);
        }
        let document = array::document(array, layout, format);
        nodes.push(Node { path: &array.path, file: ".zarray", document, attributes });
    }
    ledgers.entry("").or_default().provenance = Some(provenance);
    for group in &dataset.groups {
        let ledger = ledgers.remove(group.path.as_str()).unwrap_or_default();
        let attributes = ledger.group_attributes(group, dataset);
        let document = match format {
            ZarrFormat::V2 => json!({"zarr_format": 2}),
            ZarrFormat::V3 => json!({"zarr_format": 3, "node_type": "group"}),
        };
        nodes.push(Node { path: &group.path, file: ".zgroup", document, attributes });
    }
    // zarr-python loses nodes of a consolidated copy unless siblings stand together.
    nodes
        .sort_by_key(|node| (!node.path.is_empty(), node.path.matches('/').count(), split_path(node.path).0));
    Ok(match format {
        ZarrFormat::V2 => assemble_v2(nodes),
        ZarrFormat::V3 => assemble_v3(nodes),
    })
}

struct Node<'a> {
    path: &'a str,
    /// The name of its v2 document.
    file: &'static str,
    document: Value,
    attributes: Map<String, Value>,
}

fn array_attributes(array: &Array, format: ZarrFormat) -> (Map<String, Value>, ArrayEntry) {
    let Plain { mut values, types, displaced } = Plain::new(&array.attributes, &[DIMENSIONS, FILL_VALUE]);
    let unlimited = (0..array.dimensions.len()).filter(|&axis| array.dimensions[axis].unlimited).collect();
    let mut entry = ArrayEntry { unlimited, displaced, ..ArrayEntry::default() };
    match format {
        ZarrFormat::V2 => {
            values.insert(DIMENSIONS.into(), array.dimension_names().into());
            ledger::add_types(&mut values, types);
        }
        ZarrFormat::V3 => {
            let attribute = array.mask.as_ref().and_then(|mask| fill::to_attribute(&array.data_type, mask));
            entry.masked = array.mask.is_some() && attribute.is_none();
            entry.types = types;
            values.extend(attribute.map(|value| (FILL_VALUE.to_owned(), value)));
        }
    }
    (values, entry)
}

fn object(key: String, document: &Value) -> (String, Vec<u8>) {
    (key, format!("{document:#}\n").into_bytes())
}

fn assemble_v2(nodes: Vec<Node<'_>>) -> Documents {
    let mut all = Map::new();
    for node in nodes {
        all.insert(join_path(node.path, node.file), node.document);
        all.insert(join_path(node.path, ".zattrs"), node.attributes.into());
    }
    let objects = all.iter().map(|(key, document)| object(key.clone(), document));
    let (nodes, mut root): (Vec<_>, Vec<_>) = objects.partition(|(key, _)| key.contains('/'));
    root.push(object(".zmetadata".into(), &json!({"zarr_consolidated_format": 1, "metadata": all})));
    root.sort_by_key(|(key, _)| key == ".zgroup");
    Documents { nodes, root }
}

fn assemble_v3(nodes: Vec<Node<'_>>) -> Documents {
    let mut all = Map::new();
    for Node { path, mut document, attributes, .. } in nodes {
        document["attributes"] = attributes.into();
        all.insert(path.to_owned(), document);
    }
    let mut root = all.shift_remove("").unwrap_or_else(|| json!({"zarr_format": 3, "node_type": "group"}));
    let nodes = all.iter().map(|(path, document)| object(join_path(path, "zarr.json"), document)).collect();
    root["consolidated_metadata"] = json!({"kind": "inline", "must_understand": false, "metadata": all});
    Documents { nodes, root: vec![object("zarr.json".into(), &root)] }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn keys_follow_each_format_and_parse_back() {
        assert_eq!(chunk_key("g/v", &[0, 12], ZarrFormat::V3), "g/v/c/0/12");
        assert_eq!(chunk_key("v", &[0, 12], ZarrFormat::V2), "v/0.12");
        assert_eq!(chunk_key("v", &[], ZarrFormat::V3), "v/c");
        assert_eq!(chunk_key("v", &[], ZarrFormat::V2), "v/0");
        let style = KeyStyle::of(ZarrFormat::V3);
        assert_eq!(style.index("c/0/12", 2), Some(vec![0, 12]));
        for other in ["zarr.json", "c/0", "c/0/1/2", "d/0/1", "c/0/01"] {
            assert_eq!(style.index(other, 2), None, "{other}");
        }
    }
}
