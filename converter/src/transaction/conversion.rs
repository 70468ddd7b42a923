//! The start of a transaction that makes a new store: what becomes of the work that it finds.

use super::record::{ConvertIntent, Replaced};
use super::site::Holding;
use super::{Backend, Destination, Footprint, Permission, Recipe, Record, Transaction};
use crate::Result;
use crate::store::{ByteRange, ROOT_KEYS};
use crate::zarr::manifest::Outline;
use crate::zarr::metadata::is_json;

/// The store that a conversion is to make, and how it was admitted.
pub struct Blueprint {
    pub backend: Backend,
    pub permission: Permission,
    pub recipe: Recipe,
    pub footprint: Footprint,
}

impl<'a> Transaction<'a> {
    pub(super) fn begin_conversion(
        destination: &'a Destination,
        blueprint: Blueprint,
        sync: bool,
    ) -> Result<Self> {
        let Blueprint { backend, permission, .. } = blueprint;
        let (mut it, found) = Self::lock(destination, backend, sync)?;
        if let Some(branch) = &destination.branch {
            return Self::begin_conversion_of(branch, it, blueprint);
        }
        // The back end was chosen without the lease.
        let holding = if backend == Backend::InPlace { found } else { destination.site.holding()? };
        let is_as_admitted = match destination.choose(holding, permission) {
            Ok(Some(chosen)) if backend == Backend::Replace => {
                chosen == backend || holding == Holding::Nothing
            }
            chosen => chosen.is_ok_and(|chosen| chosen == Some(backend)),
        };
        let is_lost_work = found == Holding::Nothing && backend == Backend::Replace && !permission.overwrite;
        if !is_as_admitted || is_lost_work {
            return Err(
                destination.refusal("another writer has just finished here", "Run the command again.")
            );
        }
        it.lock_enclosing()?;
        let earlier = it.record.as_ref().and_then(Record::conversion).cloned();
        let replaced =
            (backend == Backend::Replace).then(|| it.find_replaced(holding, &blueprint)).transpose()?;
        let resumes = permission.resume || (!permission.overwrite && earlier.is_some());
        if resumes {
            it.require_resumable(earlier.as_ref(), replaced.as_ref(), &blueprint)?;
        }
        let Blueprint { recipe, footprint, .. } = blueprint;
        if resumes && earlier.as_ref().is_some_and(|it| it.recipe == recipe) {
            it.earlier = it.record.clone();
        } else if found != Holding::Nothing {
            let stale = match earlier.and_then(|it| it.footprint) {
                Some(footprint) => footprint,
                None => Footprint::find(&*it.site.store, true)?.with(&footprint),
            };
            destination.require_room(&it.site, &stale, &footprint)?;
            it.is_unfinished = true;
            it.remove_work(&stale)?;
        } else if it.lease.is_inherited {
            it.site.remove_below(super::WORK_FOLDER)?;
        }
        it.announce(Record::Convert(ConvertIntent {
            recipe,
            footprint: Some(footprint),
            replaced,
            is_committing: false,
            has_met_bad_source: false,
            staged: None,
        }))?;
        Ok(it)
    }

    /// Leaves a conversion unfinished because of a fault in a source, which may pass.
    pub fn suspend(mut self) -> Result<()> {
        let Some(intent) = self.record.as_ref().and_then(Record::conversion).cloned() else { return Ok(()) };
        self.announce(Record::Convert(ConvertIntent { has_met_bad_source: true, ..intent }))
    }

    /// The store in the destination, which the new one is to replace.
    fn find_replaced(&self, holding: Holding, blueprint: &Blueprint) -> Result<Replaced> {
        let site = &self.destination.site;
        let footprint = Footprint::find(&*site.store, holding != Holding::Store)?;
        let fingerprint = self.destination.require_room(site, &footprint, &blueprint.footprint)?;
        Ok(Replaced { footprint, fingerprint })
    }

    /// Fails unless `--resume` can go on without changing what the user asked for, or losing what came since.
    fn require_resumable(
        &self,
        earlier: Option<&ConvertIntent>,
        replaced: Option<&Replaced>,
        blueprint: &Blueprint,
    ) -> Result<()> {
        self.require_same_recipe(earlier, blueprint)?;
        let is_unchanged = match replaced {
            // The user asks once more to replace the store, as it is now.
            Some(_) if blueprint.permission.overwrite => true,
            Some(now) => {
                now.fingerprint.is_none() || earlier.and_then(|it| it.replaced.as_ref()) == Some(now)
            }
            None => self.has_only_own_root()?,
        };
        if is_unchanged { Ok(()) } else { Err(self.destination.changed_since()) }
    }

    pub(super) fn require_same_recipe(
        &self,
        earlier: Option<&ConvertIntent>,
        blueprint: &Blueprint,
    ) -> Result<()> {
        let binding = earlier.filter(|it| !it.has_met_bad_source);
        let Some(change) = binding.and_then(|it| blueprint.recipe.change_since(&it.recipe)) else {
            return Ok(());
        };
        let remedy = "Give the same sources and options as before, or pass --overwrite without --resume to start again.";
        Err(self.destination.refusal(format!("cannot resume: {change}"), remedy))
    }

    /// A conversion that was stopped after it had written its root leaves a store that another tool can add to.
    /// The manifest, which is written before the root, tells.
    fn has_only_own_root(&self) -> Result<bool> {
        let store = &*self.site.store;
        for key in ROOT_KEYS {
            // What does not parse was torn by a power cut.
            let Some(bytes) = store.get(key, ByteRange::Whole)?.filter(|it| is_json(it)) else {
                continue;
            };
            let is_ours = match Outline::find(store)? {
                Some(outline) => outline.documents.get(key) == Some(&outline.hash.digest(&bytes)),
                None => !Footprint::find(store, false)?.has_arrays(),
            };
            if !is_ours {
                return Ok(false);
            }
        }
        Ok(true)
    }
}

impl Destination {
    pub(super) fn changed_since(&self) -> crate::Error {
        self.refusal(
            "the store here may have changed since this conversion began, and finishing it would lose those changes",
            "Convert to another destination, or move the store away first.",
        )
    }
}
