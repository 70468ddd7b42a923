//! Where a store is to be written, and whether a command may begin there. Nothing in this file writes.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::footprint::Footprint;
use super::site::{Holding, Site};
use super::{Backend, Record, lease, replace};
use crate::model::join_path;
use crate::source::Stamp;
use crate::store::{self, LocalStore, RemoteOptions, Store};
use crate::zarr::root::{self, Root};
use crate::zarr::unfinished::{ChangeKind, Unfinished};
use crate::{Error, Result};

/// Where a store is to be written.
pub struct Destination {
    location: String,
    pub(super) site: Site,
}

/// What a conversion may do about something that is there already.
#[derive(Clone, Copy, Debug, Default)]
pub struct Permission {
    pub overwrite: bool,
    pub resume: bool,
}

/// A store around the destination, whose consolidated metadata lists it under `path`.
pub(super) struct Enclosing {
    pub store: Arc<dyn Store>,
    pub path: String,
}

impl Destination {
    /// A folder or a URL.
    pub fn open(location: &str, remote: &RemoteOptions) -> Result<Self> {
        match store::is_url(location) {
            true => Ok(Self::store(store::open_bucket(location, remote)?)),
            false => Self::folder(&store::local_path(location)?),
        }
    }

    /// A folder on this machine.
    pub fn folder(path: &Path) -> Result<Self> {
        // Through a link, it is the store that is replaced, not the link.
        let folder = store::resolved(path).map_err(Error::io("write", path.display()))?;
        let store = Arc::new(LocalStore::new(&folder).with_permissions_of(&folder));
        Ok(Self { location: path.display().to_string(), site: Site::new(store, Some(folder)) })
    }

    /// Any other store.
    pub fn store(store: Arc<dyn Store>) -> Self {
        Self { location: store.location(), site: Site::new(store, None) }
    }

    /// The destination as the user named it.
    pub fn location(&self) -> &str {
        &self.location
    }

    /// The store as readers see it. Writes go through a [`super::Transaction`].
    pub fn published(&self) -> &Arc<dyn Store> {
        &self.site.store
    }

    /// The store that a transaction with this `backend` writes, for reading it and for planning.
    pub(crate) fn workplace(&self, backend: Backend) -> Arc<dyn Store> {
        self.site_of(backend).store
    }

    pub(super) fn site_of(&self, backend: Backend) -> Site {
        match backend {
            Backend::InPlace => self.site.clone(),
            Backend::Replace => replace::site_for(&self.site),
        }
    }

    /// Whether a reader finds a store here.
    pub(crate) fn opens(&self) -> Result<bool> {
        root::exists(&*self.site.store)
    }

    /// What unfinished work here has announced.
    pub(crate) fn record(&self) -> Result<Option<Record>> {
        Record::read(&*self.site.store, &self.location)
    }

    /// The folder for scratch files, unless the user names one.
    pub(crate) fn default_scratch(&self, backend: Backend) -> PathBuf {
        self.site_of(backend).default_scratch()
    }

    /// A name for this destination's scratch folder that no other destination has.
    pub(crate) fn scratch_name(&self) -> String {
        format!("zarrsmith-{}", &blake3::hash(self.site.store.location().as_bytes()).to_hex()[..16])
    }

    pub(crate) fn refusal(&self, problem: impl Into<String>, remedy: &str) -> Error {
        Error::Destination { location: self.location.clone(), problem: problem.into(), remedy: remedy.into() }
    }

    /// Decides how a store of `sources` may come to be here. None means that there is a finished one, which
    /// `--resume` may find to be what was asked for.
    pub(crate) fn admit_conversion(
        &self,
        sources: &[Stamp],
        permission: Permission,
    ) -> Result<Option<Backend>> {
        let own = self.site.folder.clone().unwrap_or_else(|| self.location.clone().into());
        let is_related = |source: &&Stamp| {
            Path::new(&source.location).starts_with(&own) || own.starts_with(&source.location)
        };
        if let Some(source) = sources.iter().find(is_related) {
            let problem = format!("the destination is, holds or lies in the source {}", source.location);
            return Err(self.refusal(problem, "Name a new store as the last argument."));
        }
        self.enclosing()?;
        self.choose(self.site.holding()?, permission).or_else(|error| self.unless_busy(error))
    }

    /// A writer at work explains a refusal better than the state in which it has the store just now.
    fn unless_busy<T>(&self, refusal: Error) -> Result<T> {
        lease::require_no_writer(&*self.site.store, &self.location).and(Err(refusal))
    }

    /// The back end for a conversion, given what is here.
    pub(super) fn choose(&self, holding: Holding, permission: Permission) -> Result<Option<Backend>> {
        let Permission { overwrite, resume } = permission;
        // We may have no right to look beside the destination.
        let pending = || Unfinished::of(&*self.workplace(Backend::Replace)).is_ok_and(|it| it.is_some());
        let goes_on_replacing = resume && pending();
        Ok(Some(match holding {
            Holding::Nothing if goes_on_replacing => Backend::Replace,
            Holding::Nothing => Backend::InPlace,
            Holding::Unfinished(Unfinished::Convert)
                if !overwrite && !resume && !self.has_met_bad_source()? =>
            {
                let remedy = "Pass --resume to finish it, or --overwrite to start again.";
                return Err(self.refusal("an unfinished conversion exists here", remedy));
            }
            // Once it opens, somebody may be reading it, so it stays until its replacement is complete.
            Holding::Unfinished(Unfinished::Convert)
                if (goes_on_replacing || overwrite) && self.opens()? =>
            {
                Backend::Replace
            }
            Holding::Unfinished(Unfinished::Convert) => Backend::InPlace,
            Holding::Store | Holding::Unfinished(_) if overwrite || goes_on_replacing => Backend::Replace,
            Holding::Unfinished(change) => return Err(change.refusal(&self.location)),
            Holding::Store if resume => return Ok(None),
            Holding::Store => {
                let remedy = "Pass --overwrite to replace it, or choose another destination.";
                return Err(self.refusal("a Zarr store exists here already", remedy));
            }
            // Version 0.1.0 left no record in a bucket while it copied a replacement into place.
            Holding::Other if self.site.folder.is_none() && (overwrite || resume) && pending() => {
                Backend::Replace
            }
            Holding::Other => {
                return Err(self.refusal(
                    "something exists here that is no Zarr store, and --overwrite replaces only those",
                    "Choose another destination, or remove it yourself.",
                ));
            }
        }))
    }

    fn has_met_bad_source(&self) -> Result<bool> {
        Ok(self.record()?.as_ref().and_then(Record::conversion).is_some_and(|it| it.has_met_bad_source))
    }

    /// Fails if a file of the user's in `site`, whose store has the footprint `old`, is in the way of a store with
    /// the footprint `new`. Gives the fingerprint of the old store.
    pub(super) fn require_room(
        &self,
        site: &Site,
        old: &Footprint,
        new: &Footprint,
    ) -> Result<Option<String>> {
        match old.survey(&*site.store, new)? {
            (fingerprint, None) => Ok(fingerprint),
            (_, Some(key)) => Err(self.refusal(
                format!(
                    "{key} is no part of the store, and lies where the new store has a variable or a group"
                ),
                "Move it away, or choose another destination.",
            )),
        }
    }

    /// Fails unless a change of this `kind` may begin or go on here.
    pub(crate) fn admit(&self, kind: ChangeKind) -> Result<()> {
        self.enclosing()?;
        self.admit_given(self.site.holding()?, kind).or_else(|error| self.unless_busy(error))
    }

    pub(super) fn admit_given(&self, holding: Holding, kind: ChangeKind) -> Result<()> {
        match holding {
            Holding::Unfinished(other) if !other.may_be_completed_by(kind) => {
                Err(other.refusal(&self.location))
            }
            Holding::Nothing if kind != ChangeKind::Sync => {
                Err(self.refusal("there is no Zarr store here", "Check the path."))
            }
            Holding::Other => Err(self.refusal(
                "something exists here that is no Zarr store",
                "Check that it names a store's top folder.",
            )),
            _ => Ok(()),
        }
    }

    /// The stores that list the destination as a node of theirs, innermost first. Fails if it lies in an array, or
    /// in a level of a pyramid, whose other levels would not follow.
    pub(super) fn enclosing(&self) -> Result<Vec<Enclosing>> {
        let (mut found, mut path, mut next) = (Vec::new(), String::new(), self.site.store.parent());
        while let Some((store, name)) = next {
            // We may have no right to read above the destination.
            let node = Root::read(&*store, "").ok().flatten().unwrap_or_default();
            path = join_path(&name, &path).trim_end_matches('/').to_owned();
            if node.is_array {
                let problem = format!("the destination lies inside the array {}", store.location());
                return Err(self.refusal(problem, "Choose a destination outside it."));
            }
            let is_listed = node.copies.is_empty() || node.copies.contains(&name);
            if node.is_pyramid && is_listed && Root::read(&*store, &name)?.is_some() {
                let problem = "this is part of one level of a pyramid, and the other levels would not follow";
                return Err(self.refusal(problem, &format!("Name the whole store, {}.", store.location())));
            }
            next = store.parent();
            found.extend(node.copies.contains(&path).then(|| Enclosing { store, path: path.clone() }));
        }
        Ok(found)
    }
}
