//! What a sync may replace or delete in its destination.

use super::{CHECK_THE_ORDER, Job};
use crate::model::{join_path, split_path};
use crate::transaction::{Intent, SyncIntent};
use crate::zarr::keys::GROUP_DOCUMENTS;
use crate::zarr::manifest::{OUTLINE, Outline, is_group_document, is_node_path};
use crate::zarr::objects::Hierarchy;
use crate::{Error, Result};

impl SyncIntent {
    /// An unfinished sync may have replaced the outline, so its own record counts.
    pub(super) fn find(job: &Job<'_>, earlier: Option<&Intent<Self>>) -> Result<Self> {
        let Some(earlier) = earlier else {
            if !job.destination.opens()? {
                return Ok(Self::default());
            }
            let remedy = "Run `zarrsmith manifest` on it to let sync replace and delete what it holds.";
            let arrays =
                Hierarchy::read(&**job.target()).map(|it| it.arrays).or_else(|error| match error {
                    // The outline still tells what to repair.
                    Error::Source { .. } => Ok(Vec::new()),
                    other => Err(other),
                })?;
            let outline = Outline::find_among(&**job.target(), &arrays)?.ok_or_else(|| {
                job.destination.refusal("a Zarr store without a manifest exists here", remedy)
            })?;
            let mut owned = Self::default().with(&outline);
            // An array that another tool has added to one of the store's groups. Any other may be a store of its own.
            let is_added = |path: &String| {
                !outline.has_array(path) && owned.has_group(split_path(path).0) && !path.ends_with(".zarr")
            };
            let added: Vec<_> = arrays.into_iter().filter(is_added).collect();
            if let Some(path) = added.first().filter(|_| !job.options.overwrite) {
                let problem =
                    format!("another tool has added the array {path}, which sync would delete or replace");
                return Err(job.destination.refusal(problem, CHECK_THE_ORDER));
            }
            owned.arrays.extend(added);
            return Ok(owned);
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
        GROUP_DOCUMENTS.iter().any(|name| self.documents.contains(&join_path(path, name)))
    }
}
