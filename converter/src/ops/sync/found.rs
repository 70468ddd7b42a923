//! Finds what the destination holds of an array. Its manifest may be stale, after a killed sync or another tool's edit.

use std::sync::Arc;

use crate::engine::Lane;
use crate::store::Store;
use crate::zarr::keys::ARRAY_DOCUMENTS;
use crate::zarr::manifest::{ArrayManifest, Document, ObjectCheck, Overlay, fetch_documents};
use crate::{Error, Result};

/// An array of the destination.
#[derive(Default)]
pub struct Found {
    /// It says what is stored. The overlay has it too, unless the destination's own is the same.
    pub manifest: Option<ArrayManifest>,
    /// The bytes of the destination's head, if that is right.
    pub head: Option<Vec<u8>>,
    /// Whether its own head is missing, damaged or about another grid.
    pub is_rebuilt: bool,
    pub documents: Vec<Document>,
    /// The shapes that its head and its documents give it. They differ after a resize or a killed sync.
    pub shapes: Vec<Vec<u64>>,
}

pub struct Finder<'a> {
    pub store: &'a Arc<dyn Store>,
    pub overlay: &'a Arc<Overlay>,
    pub check: ObjectCheck<'a>,
    /// Whether a sync was killed here. Objects then follow the head, whatever the documents say.
    pub is_unfinished: bool,
}

/// None for what is damaged, which a sync repairs.
fn unless_damaged<T>(result: Result<T>) -> Result<Option<T>> {
    match result {
        Err(Error::Source { .. }) => Ok(None),
        other => other.map(Some),
    }
}

impl Finder<'_> {
    /// `wanted` is the source's array, by whose grid objects are found where nothing else describes them.
    pub fn array(&self, path: &str, wanted: Option<&ArrayManifest>, lane: &mut Lane<'_>) -> Result<Found> {
        let documents = fetch_documents(&**self.store, path, &ARRAY_DOCUMENTS)?;
        let (own, head) = unless_damaged(self.overlay.open(self.store, path))?.flatten().unzip();
        let hash = own.as_ref().or(wanted).map(ArrayManifest::hash).unwrap_or_default();
        let described = unless_damaged(ArrayManifest::new(self.store.clone(), path, hash, &documents))?;
        let shapes = own.iter().chain(&described).map(|it| it.shape().to_vec()).collect();
        let mut found = Found { documents, shapes, ..Found::default() };
        let is_outdated = |own: &ArrayManifest| {
            let differs = |it: &ArrayManifest| {
                own.mismatch(&it.head.array, &it.grid).is_some() || own.shape() != it.shape()
            };
            !self.is_unfinished && described.as_ref().is_some_and(differs)
        };
        let own = own.filter(|own| !is_outdated(own));
        if let Some(own) = &own
            && let Some(was_stale) = unless_damaged(own.correct(self.check, lane))?
        {
            was_stale.then(|| self.overlay.save(own)).transpose()?;
            found.head = head.filter(|_| !was_stale);
        } else if let Some(model) = own.as_ref().or(described.as_ref()).or(wanted) {
            let blank = self.overlay.cover(model.blank_in(self.store.clone()));
            blank.correct(self.check, lane)?;
            self.overlay.save(&blank)?;
            return Ok(Found { manifest: Some(blank), is_rebuilt: true, ..found });
        }
        Ok(Found { manifest: own, ..found })
    }
}
