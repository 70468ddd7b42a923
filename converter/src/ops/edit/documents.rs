//! The new shapes of a change, in the store's metadata.

use serde_json::Value;

use crate::Result;
use crate::machine::MetadataSize;
use crate::source::ZarrSource;
use crate::store::Store;
use crate::transaction::EditIntent;
use crate::zarr::metadata::{self, Document, Documents, MetadataEditor};

/// The memory that editing all documents of a store with metadata of `size` takes: as found, as changed, and as put.
pub(super) fn editing_bytes(size: &MetadataSize) -> u64 {
    3 * size.document_bytes()
}

/// The documents that a change puts.
#[derive(Default)]
pub(super) struct Revision(metadata::Revision);

fn with_shapes<'a, 'b>(
    store: &dyn Store,
    stored: &ZarrSource,
    nodes: impl Iterator<Item = (&'a str, bool)>,
    shapes: impl Iterator<Item = (&'b str, &'b [u64])>,
) -> Result<MetadataEditor> {
    let mut editor = MetadataEditor::fetch(store, stored.format(), nodes)?;
    for (folder, shape) in shapes {
        let grid = stored.grid_document(folder).map(|grid| serde_json::json!(grid));
        editor.set_shape(folder, shape, grid.as_ref());
    }
    Ok(editor)
}

/// The documents of the array in `folder` as they will be with `shape`.
pub(super) fn resized(
    store: &dyn Store,
    stored: &ZarrSource,
    folder: &str,
    shape: &[u64],
) -> Result<Vec<Document>> {
    Ok(with_shapes(store, stored, [(folder, true)].into_iter(), [(folder, shape)].into_iter())?
        .documents()
        .nodes)
}

/// All documents of `stored` as they will be once the arrays in some folders have new `shapes`.
pub(super) fn reshaped<'a>(
    store: &dyn Store,
    stored: &ZarrSource,
    shapes: impl Iterator<Item = (&'a str, &'a [u64])>,
) -> Result<Documents> {
    Ok(with_shapes(store, stored, stored.nodes(), shapes)?.documents())
}

impl Revision {
    /// Gives the arrays the shapes of `record`.
    pub fn new(store: &dyn Store, stored: &ZarrSource, record: &EditIntent) -> Result<Self> {
        if record.shapes.is_empty() {
            return Ok(Self::default());
        }
        let shapes = record.shapes.iter().map(|(folder, shape)| (folder.as_str(), shape.as_slice()));
        let mut editor = with_shapes(store, stored, stored.nodes(), shapes)?;
        if let Some(dimension) = &record.dimension {
            editor.edit_provenance(|provenance| open_selection(provenance, dimension))?;
        }
        editor.revision().map(Self)
    }
}

impl std::ops::Deref for Revision {
    type Target = metadata::Revision;

    fn deref(&self) -> &Self::Target {
        &self.0
    }
}

/// Removes the end of the recorded `--select` along `dimension`, so that `verify` takes the appended steps too.
fn open_selection(provenance: &mut Value, dimension: &str) {
    let Some(ranges) = provenance.pointer_mut("/selection/ranges").and_then(Value::as_array_mut) else {
        return;
    };
    ranges.retain(|range| range["dimension"] != dimension || range["start"].as_i64() > Some(0));
    for range in ranges.iter_mut().filter(|range| range["dimension"] == dimension) {
        range["stop"] = Value::Null;
    }
}
