//! A finished store as it is now, for comparing or copying. Where another tool has changed it, the manifest is
//! corrected in scratch space.

use std::sync::Arc;

use super::format::HEAD;
use super::lookup::departure;
use super::outline::absent;
use super::{
    Allowance, ArrayManifest, CheckedVersions, Discrepancy, Document, HashKind, ManifestAndHead, ObjectCheck,
    Outline, Overlay, Trust, changed_by_others, fetch_documents, require_no_link_to_nothing,
};
use crate::engine::Lane;
use crate::error::Place;
use crate::model::{join_path, shown, split_path};
use crate::store::Store;
use crate::zarr::keys::{ARRAY_DOCUMENTS, GROUP_DOCUMENTS, ZARR_JSON};
use crate::zarr::objects::Hierarchy;
use crate::zarr::unfinished::Unfinished;
use crate::{Error, Result};

/// How a [`Snapshot`] treats a store.
#[derive(Clone, Copy)]
pub struct SnapshotOptions {
    /// Hash every object, also those that have not changed since they were last hashed.
    pub hashes_all: bool,
    /// Refuse what may be damage: anything recorded that is gone or has changed, except attributes.
    pub refuses_changes: bool,
}

pub struct Snapshot {
    pub store: Arc<dyn Store>,
    /// The arrays and groups that the store has.
    pub outline: Outline,
    /// The documents of the groups.
    pub documents: Vec<Document>,
    pub overlay: Arc<Overlay>,
    /// The arrays that its own outline names.
    recorded: Outline,
    is_v3: bool,
}

impl Snapshot {
    /// Reads the hierarchy, and checks every array against the listing.
    pub fn open(store: Arc<dyn Store>, options: SnapshotOptions, allowance: &Allowance<'_>) -> Result<Self> {
        require_finished(&*store)?;
        let Hierarchy { groups, arrays } = Hierarchy::read(&*store)?;
        let recorded = match Outline::find_among(&*store, &arrays)? {
            Some(outline) => outline,
            None if options.refuses_changes => return Err(absent(&*store)),
            // It lay in the folder of an array that was removed, or this is a group of a larger store.
            None => Outline::new(hash_of_heads(&store, &arrays)?, Vec::new()),
        };
        let mut snapshot = Self {
            outline: Outline::new(recorded.hash, arrays),
            documents: Vec::new(),
            overlay: allowance.overlay(),
            is_v3: store.size(ZARR_JSON)?.is_some(),
            recorded,
            store,
        };
        for group in &groups {
            snapshot.documents.extend(snapshot.fetch(group, &GROUP_DOCUMENTS)?);
        }
        snapshot.outline.add(&snapshot.documents);
        let (outline, recorded) = (&snapshot.outline, &snapshot.recorded);
        let lost_documents = recorded.documents.keys().filter(|key| !outline.documents.contains_key(*key));
        let lost =
            recorded.arrays.iter().filter(|path| !outline.has_array(path)).chain(lost_documents).next();
        if let Some(key) = lost.filter(|_| options.refuses_changes) {
            return Err(snapshot.stale(key));
        }
        // Edited attributes need no new manifest, so a copy can have the very same files.
        if outline.arrays == recorded.arrays && outline.documents.keys().eq(recorded.documents.keys()) {
            snapshot.outline = recorded.clone();
        }
        let (cache, arrays) = (CheckedVersions::of(&*snapshot.store), &snapshot.outline.arrays);
        let trust = if options.hashes_all { Trust::Remember(&cache) } else { Trust::Checked(&cache) };
        let check = ObjectCheck { trust, beyond: &[], room: allowance.share_of(arrays.len()) };
        allowance.observer.start("checking", 0);
        allowance.each(arrays, |path, lane| {
            require_no_link_to_nothing(&*snapshot.store, path)?;
            match options.refuses_changes && snapshot.recorded.has_array(path) {
                true => snapshot.require_as_recorded(path, check, lane),
                false => snapshot.correct(path, check, lane),
            }
        })?;
        Ok(snapshot)
    }

    /// Those of the documents with these `names` that the node has, in the store's Zarr format.
    fn fetch(&self, path: &str, names: &[&str]) -> Result<Vec<Document>> {
        let names: Vec<_> = names.iter().copied().filter(|name| (*name == ZARR_JSON) == self.is_v3).collect();
        fetch_documents(&*self.store, path, &names)
    }

    fn require_as_recorded(&self, path: &str, check: ObjectCheck<'_>, lane: &mut Lane<'_>) -> Result<()> {
        let ((manifest, _), documents) = (self.array(path)?, self.fetch(path, &ARRAY_DOCUMENTS)?);
        if let Some((key, _)) = manifest.documents().find(|(key, _)| documents.iter().all(|it| it.0 != *key))
        {
            return Err(self.stale(&key));
        }
        if let Some(what) = manifest.metadata_change(&documents)? {
            let problem = format_args!("its {what} has changed since the manifest was written");
            return Err(changed_by_others(
                &Place::file(self.store.location()).variable(shown(path)),
                problem,
            ));
        }
        let checked = manifest.check_objects(check, lane, &|discrepancy| match discrepancy {
            Discrepancy::Object { index, recorded, found } => {
                let fault = departure(recorded.is_some(), found.is_some());
                let problem = format_args!("{} {fault}", manifest.key(index));
                Err(changed_by_others(&Place::file(self.store.location()), problem))
            }
            Discrepancy::Page { error, .. } => Err(error),
            Discrepancy::OtherFile(_) => Ok(()),
        });
        checked.map(drop)
    }

    fn correct(&self, path: &str, check: ObjectCheck<'_>, lane: &mut Lane<'_>) -> Result<()> {
        let documents = self.fetch(path, &ARRAY_DOCUMENTS)?;
        let mut correct_own = || match self.overlay.open(&self.store, path)? {
            Some((own, _))
                if own.hash() == self.outline.hash && own.metadata_change(&documents)?.is_none() =>
            {
                own.correct(check, lane)?.then(|| self.overlay.save(&own)).transpose().map(|_| true)
            }
            _ => Ok(false),
        };
        match correct_own() {
            Ok(true) => return Ok(()),
            Ok(false) | Err(Error::Source { .. }) => {}
            Err(error) => return Err(error),
        }
        let blank =
            self.overlay.cover(ArrayManifest::new(self.store.clone(), path, self.outline.hash, &documents)?);
        blank.correct(check, lane)?;
        self.overlay.save(&blank)
    }

    pub fn array(&self, path: &str) -> Result<ManifestAndHead> {
        let found = self.overlay.open(&self.store, path)?.filter(|it| it.0.hash() == self.outline.hash);
        found.ok_or_else(|| self.stale(&join_path(path, HEAD)))
    }

    /// The documents of an array, which must still describe the chunks that were checked.
    pub fn documents_of(&self, array: &ArrayManifest) -> Result<Vec<Document>> {
        let documents = self.fetch(&array.path, &ARRAY_DOCUMENTS)?;
        array.metadata_change(&documents)?.map_or(Ok(documents), |_| Err(self.changed()))
    }

    pub fn has_group(&self, path: &str) -> bool {
        GROUP_DOCUMENTS.iter().any(|name| self.outline.documents.contains_key(&join_path(path, name)))
    }

    /// Fails if a writer has been at the root's metadata since the store was opened, or is at work now.
    pub fn require_unchanged(&self) -> Result<()> {
        require_finished(&*self.store)?;
        let root = self.documents.iter().filter(|(key, _)| split_path(key).0.is_empty());
        let is_same = self.outline.has_array("") || self.fetch("", &GROUP_DOCUMENTS)?.iter().eq(root);
        if is_same { Ok(()) } else { Err(self.changed()) }
    }

    /// The error for a store that a writer has got at.
    pub fn changed(&self) -> Error {
        Place::file(self.store.location()).error("changed while it was read", "Run the command again.")
    }

    /// The error for an object that is not as the manifest says.
    pub fn stale(&self, key: &str) -> Error {
        let problem = format_args!("{key} is missing, or has changed since the manifest was written");
        changed_by_others(&Place::file(self.store.location()), problem)
    }
}

/// The hash function of the first of `arrays` that has a manifest.
fn hash_of_heads(store: &Arc<dyn Store>, arrays: &[String]) -> Result<HashKind> {
    let first = arrays.iter().find_map(|path| ArrayManifest::open(store.clone(), path).transpose());
    match first {
        // Each commit of another writer leaves a repository without a manifest, and an old one cannot be given any.
        None if store.snapshot().is_some() => Ok(HashKind::default()),
        _ => Ok(first.ok_or_else(|| absent(&**store))??.hash()),
    }
}

fn require_finished(store: &dyn Store) -> Result<()> {
    Unfinished::of(store)?.map_or(Ok(()), |unfinished| Err(unfinished.refusal(&store.location())))
}
