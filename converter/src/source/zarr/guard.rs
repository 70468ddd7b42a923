//! Keeps a store that is a source from giving wrong values without an error. An absent chunk reads as fill, so
//! every way of losing one has to be told from a chunk that was never written.

use std::collections::HashSet;
use std::hash::{BuildHasher, RandomState};
use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};

use crate::error::Place;
use crate::model::{Finding, join_path};
use crate::source::Stamp;
use crate::source::stamp::MOST_LISTED_IN_A_BUCKET;
use crate::store::{MARK, Store, Tagged};
use crate::zarr::keys::{ZARR_JSON, ZGROUP};
use crate::zarr::manifest::{ArrayManifest, HEAD, IF_DELIBERATE, OUTLINE, Outline, changed_by_others};
use crate::zarr::metadata::{Tree, if_listable};
use crate::zarr::unfinished::{RECORD, Unfinished};
use crate::{Error, Result, lock};

/// These take 16 MiB. A change to a further object shows when the run ends.
const MOST_REMEMBERED: usize = 1 << 20;
/// Without a listing, the outline is looked for in so many arrays. Another tool may have added some before its own.
const MOST_OUTLINE_REQUESTS: usize = 4;
/// In place of the hash of a tag.
const NO_TAG: u64 = 0;

/// A store as it was listed when it was opened.
pub struct SourceGuard {
    store: Arc<dyn Store>,
    pub stamp: Stamp,
    hasher: RandomState,
    /// The hashes of each object's key and tag, sorted.
    listed: Vec<(u64, u64)>,
    /// Whether those are all objects.
    is_complete: bool,
    /// Set if the server gives an unchanged object one tag in a listing and another in an answer.
    has_two_kinds_of_tag: AtomicBool,
    /// Lets one thread at a time list the store again.
    listing_again: Mutex<()>,
    checks_manifest: bool,
    outline: Option<Outline>,
}

/// Gives an error about a manifest the remedy that suits a source.
pub fn as_source(mut error: Error) -> Error {
    if let Error::Source { remedy, .. } = &mut error {
        *remedy = IF_DELIBERATE.into();
    }
    error
}

fn is_link_to_nothing(path: &Path) -> bool {
    path.is_symlink() && !path.exists()
}

impl SourceGuard {
    /// Lists the store. It `is_ours` if it is the whole of a store that we wrote.
    pub fn new(store: Arc<dyn Store>, tree: &Tree, is_ours: bool, checks_manifest: bool) -> Result<Self> {
        let (hasher, mut listed, mut count) = (RandomState::new(), Vec::new(), 0);
        let (stamp, is_listed) = Stamp::of_store(store.clone(), &mut |object| {
            count += 1;
            if listed.len() < MOST_REMEMBERED {
                listed
                    .push((hasher.hash_one(object.key), object.tag.map_or(NO_TAG, |it| hasher.hash_one(it))));
            }
        })?;
        listed.sort_unstable();
        listed.shrink_to_fit();
        let is_cut = count > listed.len() as u64 || (store.is_remote() && count >= MOST_LISTED_IN_A_BUCKET);
        let (has_two_kinds_of_tag, listing_again, outline) = Default::default();
        let is_complete = is_listed && !is_cut;
        let mut guard = Self {
            store,
            stamp,
            hasher,
            listed,
            is_complete,
            has_two_kinds_of_tag,
            listing_again,
            checks_manifest,
            outline,
        };
        if checks_manifest && (is_complete || is_ours) {
            let arrays = tree.nodes().filter(|it| it.1 && guard.may_have(&join_path(it.0, OUTLINE)));
            let folders: Vec<_> = arrays.take(MOST_OUTLINE_REQUESTS).map(|it| it.0.to_owned()).collect();
            guard.outline =
                if_listable(Outline::find_in(&*guard.store, &folders)).map_err(as_source)?.flatten();
        }
        Ok(guard)
    }

    /// Fails if the store has an unfinished change, since its objects may then be a mixture. Unless it `is_whole`,
    /// it may be a group or a level of a store that has one.
    pub fn require_finished(&self, is_whole: bool) -> Result<()> {
        let refusal = |store: &dyn Store, unfinished: Unfinished| {
            let remedy = format!("If its writer is still at work, wait for it. {}", unfinished.remedy());
            Err(Place::file(store.location()).error(format_args!("has {unfinished}"), &remedy))
        };
        let own =
            (self.may_have(MARK) || self.may_have(RECORD)).then(|| Unfinished::of(&*self.store)).transpose();
        if let Some(unfinished) = if_listable(own)?.flatten().flatten() {
            return refusal(&*self.store, unfinished);
        }
        // We may not be allowed to read what lies around it.
        let is_group =
            |it: &dyn Store| [ZARR_JSON, ZGROUP].iter().any(|key| matches!(it.size(key), Ok(Some(_))));
        let mut inner = self.store.clone();
        while !is_whole && let Some((outer, _)) = inner.parent().filter(|it| is_group(&*it.0)) {
            if let Ok(Some(unfinished)) = Unfinished::of(&*outer) {
                return refusal(&*outer, unfinished);
            }
            inner = outer;
        }
        Ok(())
    }

    fn listed_tag(&self, key: &str) -> Option<u64> {
        let at = self.listed.binary_search_by_key(&self.hasher.hash_one(key), |it| it.0).ok()?;
        Some(self.listed[at].1)
    }

    fn may_have(&self, key: &str) -> bool {
        !self.is_complete || self.listed_tag(key).is_some()
    }

    /// Whether the chunks of the array in `folder` may have to be checked against a manifest.
    pub fn may_have_manifest(&self, folder: &str) -> bool {
        self.checks_manifest && self.may_have(&join_path(folder, HEAD))
    }

    /// The nodes that should be in `tree` and are not. A selection can do without them.
    pub fn lost_nodes(&self, tree: &Tree, notes: &[Finding], is_ours: bool) -> Vec<Finding> {
        let present: HashSet<_> = tree.nodes().map(|it| it.0).collect();
        let mut lost = Vec::new();
        for (group, _) in tree.nodes().filter(|(_, is_array)| !is_array && !self.store.is_remote()) {
            for entry in std::fs::read_dir(Path::new(&self.store.location()).join(group))
                .into_iter()
                .flatten()
                .flatten()
            {
                let name = entry.file_name().to_string_lossy().into_owned();
                let path = join_path(group, &name);
                // A name with an extension is a file's, unless the consolidated metadata has it.
                let may_be_node = || !name.contains('.') || notes.iter().any(|it| it.path == path);
                if !present.contains(&*path) && is_link_to_nothing(&entry.path()) && may_be_node() {
                    lost.push(Finding::new(
                        &path,
                        "its folder is a link to nothing; restore what it points to",
                    ));
                }
            }
        }
        // The outline is lost with the first array. That is still in the consolidated metadata, and so has a note.
        let has_heads = || tree.nodes().any(|(path, _)| self.is_complete && self.may_have_manifest(path));
        let noted =
            notes.iter().map(|it| &it.path).filter(|_| is_ours && self.outline.is_none() && has_heads());
        let recorded = self.outline.iter().flat_map(|it| &it.arrays).chain(noted);
        for path in recorded.filter(|it| !present.contains(it.as_str())) {
            let reason = "it is missing, though the store's manifest has it; if it was removed deliberately, run \
                `zarrsmith manifest --overwrite` on the store, or pass --ignore-manifest";
            if lost.iter().all(|it| it.path != *path) {
                lost.push(Finding::new(path, reason));
            }
        }
        lost
    }

    /// Fails unless what was `found` at `key` is what the listing showed.
    pub fn require_as_listed(&self, key: &str, found: Option<&Tagged>, place: &Place) -> Result<()> {
        let is_suspect = match (self.listed_tag(key), found) {
            (Some(_), None) => {
                let remedy = "Run the command again once nothing writes to the source.";
                return Err(
                    place.error(format_args!("the store changed while it was read: {key} is gone"), remedy)
                );
            }
            (None, None) => return self.require_folder(key, place),
            (None, Some(_)) => self.is_complete,
            (Some(listed), Some((_, tag))) => {
                listed != NO_TAG && tag.as_deref().is_some_and(|tag| self.hasher.hash_one(tag) != listed)
            }
        };
        if is_suspect {
            let _turn = lock(&self.listing_again);
            if !self.has_two_kinds_of_tag.load(Ordering::Relaxed) {
                self.stamp.require_unchanged()?;
                self.has_two_kinds_of_tag.store(true, Ordering::Relaxed);
            }
        }
        Ok(())
    }

    /// Fails if a local object is absent because a link to nothing, or a file, stands in place of its folder.
    fn require_folder(&self, key: &str, place: &Place) -> Result<()> {
        if self.store.is_remote() || self.store.snapshot().is_some() {
            return Ok(());
        }
        let root = self.store.location();
        let folders = Path::new(key).ancestors().skip(1).filter(|it| !it.as_os_str().is_empty());
        let mut existing =
            folders.map(|it| (it, Path::new(&root).join(it))).filter(|it| it.1.symlink_metadata().is_ok());
        match existing.next().filter(|(_, path)| !path.is_dir()) {
            None => Ok(()),
            Some((folder, path)) => {
                let kind = if is_link_to_nothing(&path) { "a link to nothing" } else { "a file" };
                let problem = format_args!("cannot read {key}: the folder {} is {kind}", folder.display());
                Err(place.error(problem, "Restore the folder, or mount or fetch what it points to."))
            }
        }
    }

    /// Gives `result`, unless it is an error that a change of the store since it was listed explains better.
    pub fn unless_changed<T>(&self, result: Result<T>) -> Result<T> {
        if matches!(result, Err(Error::Source { .. })) {
            self.stamp.require_unchanged()?;
        }
        result
    }

    /// The manifest of the array in `folder`, if it has one that is to be checked.
    pub fn manifest(&self, folder: &str, place: &Place) -> Result<Option<ArrayManifest>> {
        let found = self.may_have_manifest(folder).then(|| ArrayManifest::open(self.store.clone(), folder));
        // Web servers often refuse names that start with a dot.
        let Some(manifest) = if_listable(found.transpose()).map_err(as_source)?.flatten().flatten() else {
            return match self.outline.as_ref().is_some_and(|it| it.has_array(folder)) {
                true => Err(changed_by_others(place, "its part of the store's manifest is missing")),
                false => Ok(None),
            };
        };
        match manifest.metadata_change(&manifest.fetch_documents()?).map_err(as_source)? {
            Some(what) => {
                Err(changed_by_others(place, format_args!("its {what} differs from the store's manifest")))
            }
            None => Ok(Some(manifest)),
        }
    }
}
