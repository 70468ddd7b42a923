//! The store's metadata as a change leaves it: with new shapes, arrays and attributes.

use super::Edit;
use crate::Result;
use crate::machine::MetadataSize;
use crate::zarr::metadata::{Document, MetadataEditor, Revision};

/// The memory that editing all documents of a store with metadata of `size` takes: as found, as changed, and as put.
pub(super) fn editing_bytes(size: &MetadataSize) -> u64 {
    3 * size.document_bytes()
}

impl Edit<'_> {
    fn set_shape(&self, editor: &mut MetadataEditor, folder: &str, shape: &[u64]) {
        editor.set_shape(folder, shape, self.intent.grids.get(folder));
    }

    /// The documents of the array in `folder` as they will be with `shape`.
    pub(super) fn array_documents(&self, folder: &str, shape: &[u64]) -> Result<Vec<Document>> {
        let mut editor =
            MetadataEditor::fetch(&*self.store, self.stored.format(), [(folder, true)].into_iter())?;
        if let Some((array, layout)) = self.intent.amendments.arrays.get(folder) {
            editor.add_array(array, layout)?;
        }
        self.set_shape(&mut editor, folder, shape);
        for (_, name, attribute) in self.intent.amendments.attributes.iter().filter(|it| it.0 == folder) {
            editor.set_attribute(folder, name, attribute.as_ref())?;
        }
        Ok(editor.documents().nodes)
    }

    /// All documents of the store with the change's amendments, and with new `shapes` for the arrays in some folders.
    pub(super) fn amended<'s>(
        &self,
        shapes: impl Iterator<Item = (&'s str, &'s [u64])>,
    ) -> Result<MetadataEditor> {
        let amendments = &self.intent.amendments;
        let mut editor = MetadataEditor::fetch(&*self.store, self.stored.format(), self.stored.nodes())?;
        amendments.groups.iter().for_each(|group| editor.add_group(group));
        amendments.arrays.values().try_for_each(|(array, layout)| editor.add_array(array, layout))?;
        shapes.for_each(|(folder, shape)| self.set_shape(&mut editor, folder, shape));
        for (path, name, attribute) in &amendments.attributes {
            editor.set_attribute(path, name, attribute.as_ref())?;
        }
        if let Some(provenance) = &amendments.provenance {
            editor.edit_provenance(|it| it.clone_from(provenance))?;
        }
        editor.retain_notes(|note| !amendments.outdated_notes.contains(note))?;
        Ok(editor)
    }

    /// The documents to put, if the change has any.
    pub(super) fn revision(&self) -> Result<Option<Revision>> {
        let shapes = self.intent.shapes.iter().map(|(folder, shape)| (folder.as_str(), shape.as_slice()));
        self.intent.changes_metadata().then(|| self.amended(shapes)?.revision()).transpose()
    }
}
