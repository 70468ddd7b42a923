//! What a sync may replace or delete in its destination.

use super::{Job, Owned};
use crate::Result;
use crate::model::split_path;
use crate::transaction::Intent;
use crate::zarr::manifest::{OUTLINE, Outline, is_group_document, is_node_path};

impl Owned {
    /// An unfinished sync may have replaced the outline, so its own record counts.
    pub(super) fn find(job: &Job<'_>, earlier: Option<&Intent<Self>>) -> Result<Self> {
        let Some(earlier) = earlier else {
            if !job.destination.opens()? {
                return Ok(Self::default());
            }
            let remedy = "Run `zarrsmith manifest` on it to let sync replace and delete what it holds.";
            let outline = Outline::find(&**job.target())?.ok_or_else(|| {
                job.destination.refusal("a Zarr store without a manifest exists here", remedy)
            })?;
            return Ok(Self::default().with(&outline));
        };
        let is_sound = |owned: &Self| {
            let is_outline = |key: &str| is_node_path(key) && split_path(key).1 == OUTLINE;
            owned.arrays.iter().all(|path| is_node_path(path))
                && owned.documents.iter().all(|key| is_group_document(key) || is_outline(key))
        };
        Some(earlier.detail.clone()).filter(is_sound).ok_or_else(|| {
            let remedy =
                "Remove its .zarrsmith folder, run `zarrsmith manifest --overwrite` on it, and sync again.";
            job.destination.refusal("the record of its unfinished sync is damaged", remedy)
        })
    }

    /// These, and what `outline` names.
    pub fn with(&self, outline: &Outline) -> Self {
        let mut owned = self.clone();
        owned.arrays.extend(outline.arrays.iter().cloned());
        owned.documents.extend(outline.documents.keys().cloned().chain(outline.key()));
        owned
    }

    pub fn has_group(&self, path: &str) -> bool {
        self.documents.iter().any(|key| is_group_document(key) && split_path(key).0 == path)
    }
}
