//! Stores that depart from the specification as real writers do. Passing over any of these would lose values silently.

use serde_json::json;

use super::{Node, Tree, fetch_nodes};
use crate::layout::ZarrFormat;
use crate::model::{Finding, ancestors, join_path, split_path};
use crate::store::Store;
use crate::zarr::metadata::extras::DIMENSIONS;
use crate::zarr::metadata::json::needs_respelling;
use crate::zarr::metadata::text::Object;
use crate::{Error, Result};

/// How far nodes are looked for below a folder that is none.
const DEEPEST_BARE_NESTING: usize = 4;

/// What the user is to be told.
#[derive(Default)]
pub struct Irregularities {
    pub unsupported: Vec<Finding>,
    pub notes: Vec<Finding>,
}

impl Tree {
    /// Makes the tree say what its writer meant. The result departs from the documents, so it suits only a source.
    pub fn regularise(&mut self, store: &dyn Store) -> Result<Irregularities> {
        let (mut found, is_listed) = (Irregularities::default(), self.bare.is_some());
        if is_listed {
            let faults = match self.consolidation_faults(store, false) {
                Err(Error::Source { .. }) => vec![Finding::new("", "its consolidated metadata is damaged")],
                faults => faults?,
            };
            let note = |it: &Finding| Finding::new(&it.path, format!("{}, which is not used", it.reason));
            found.notes.extend(faults.iter().map(note));
        }
        self.search_bare_folders(store, &mut found)?;
        for (path, node) in &mut self.nodes {
            let attributes = node.attributes.object().unwrap_or_default().0;
            for (name, _) in attributes.iter().filter(|(_, value)| needs_respelling(&value.text())) {
                let reason =
                    format!("attribute {name} has an integer past 64 bits or a lone surrogate, kept as text");
                found.notes.push(Finding::new(path, reason));
            }
            if node.is_array && self.format == ZarrFormat::V2 {
                restore_nczarr_scalar(node);
                if has_undeclared_nesting(store, path, node)? {
                    node.set_field("dimension_separator", &json!("/"));
                    found
                        .notes
                        .push(Finding::new(path, "its chunks lie in folders, which .zarray does not say"));
                }
            }
        }
        Ok(found)
    }

    /// TensorStore writes an array without the groups above it, and zarr-python still finds it.
    fn search_bare_folders(&mut self, store: &dyn Store, found: &mut Irregularities) -> Result<()> {
        let other = if self.format == ZarrFormat::V2 { ZarrFormat::V3 } else { ZarrFormat::V2 };
        for _ in 0..DEEPEST_BARE_NESTING {
            let mut folders = self.bare.take().unwrap_or_default();
            // What a deleted array leaves behind can have a great many folders.
            folders.retain(|path| !split_path(path).1.starts_with('.') && split_path(path).1 != "c");
            let strangers = fetch_nodes(store, other, folders.clone())?;
            for folder in folders {
                match strangers.contains_key(&folder) {
                    true => found.unsupported.push(Finding::new(
                        &folder,
                        format!(
                            "it is Zarr v{other} in a store of v{}; convert it by its own path",
                            self.format
                        ),
                    )),
                    false => self.descend(store, &folder, store.folders(&folder)?)?,
                }
            }
        }
        let parents: Vec<_> = self.nodes.keys().flat_map(|path| ancestors(path)).map(str::to_owned).collect();
        for path in parents {
            self.nodes.entry(path).or_insert_with(|| Node::new(false, Object::default(), None));
        }
        Ok(())
    }
}

/// netCDF-C gives a scalar one axis. Its chunk has the same key either way.
fn restore_nczarr_scalar(node: &mut Node) {
    if node.field("shape") == json!([1]) && node.attribute(DIMENSIONS) == json!(["_scalar_"]) {
        node.set_field("shape", &json!([]));
        node.set_field("chunks", &json!([]));
        node.attributes.object_mut().into_iter().for_each(|it| it.set(DIMENSIONS, &json!([])));
    }
}

/// zarr-python's `NestedDirectoryStore` wrote such arrays before there was a `dimension_separator`.
fn has_undeclared_nesting(store: &dyn Store, path: &str, node: &Node) -> Result<bool> {
    let rank = node.field("shape").as_array().map_or(0, Vec::len);
    if rank < 2 || !node.field("dimension_separator").is_null() {
        return Ok(false);
    }
    // The first chunk usually spares a listing of them all.
    let has_first =
        |separator| super::if_listable(store.size(&join_path(path, &vec!["0"; rank].join(separator))));
    if has_first(".")?.flatten().is_some() {
        return Ok(false);
    }
    Ok(match super::if_listable(store.folders(path))? {
        Some(names) => names.iter().any(|name| name.parse::<u64>().is_ok()),
        None => has_first("/")?.flatten().is_some(),
    })
}
