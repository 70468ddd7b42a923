//! Finds the objects in which two manifests of an array differ.

use super::ArrayManifest;
use super::format::Entry;
use crate::Result;

/// An object of one manifest, and what the other has in its place.
pub type Unlike = (Entry, Option<Entry>);

impl ArrayManifest {
    /// Visits, in batches, our objects that `other` lacks or has otherwise. Equal pages are not even fetched.
    pub(crate) fn each_unlike(
        &self,
        other: Option<&Self>,
        mut visit: impl FnMut(&[Unlike]) -> Result<()>,
    ) -> Result<()> {
        let twin = other.filter(|other| other.pages.shape == self.pages.shape);
        let (theirs, mut batch) = (twin.map(|twin| twin.pages.list()).unwrap_or_default(), Vec::new());
        for (index, digest) in self.pages.list() {
            if digest.is_some() && theirs.get(&index) == Some(&digest) {
                continue;
            }
            for entry in self.pages.get(&index)?.iter() {
                let counterpart = other
                    .map(|other| other.pages.with_entry(&entry.index, |it| it.cloned()))
                    .transpose()?
                    .flatten();
                if counterpart.as_ref() != Some(entry) {
                    batch.push((entry.clone(), counterpart));
                }
                if batch.len() >= self.batch_length() {
                    visit(&std::mem::take(&mut batch))?;
                }
            }
        }
        if batch.is_empty() { Ok(()) } else { visit(&batch) }
    }
}
