//! Where a store is to be written, and whether a command may begin there. Nothing in this file writes.

use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

use super::enclosing::Enclosing;
use super::footprint::Footprint;
use super::icechunk::{Branch, CommitOptions, CommitReport};
use super::site::{Holding, Site};
use super::{Backend, Record, lease, replace};
use crate::source::Stamp;
use crate::store::icechunk::{is_repository, no_repository};
use crate::store::{self, LocalStore, RemoteOptions, Store};
use crate::zarr::root;
use crate::zarr::unfinished::{ChangeKind, Unfinished};
use crate::{Error, Result};

/// Where a store is to be written.
pub struct Destination {
    location: String,
    /// In a repository, our folder for the edits of the branch.
    pub(super) site: Site,
    pub(super) branch: Option<Branch>,
    pub(super) enclosing: OnceLock<Vec<Enclosing>>,
}

/// What the user can say of a destination that is, or is to be, an Icechunk repository.
#[derive(Clone, Debug, Default)]
pub struct DestinationOptions {
    /// Make a repository if there is none.
    pub icechunk: bool,
    pub commit: CommitOptions,
    /// Do not wait for the disk.
    pub no_sync: bool,
}

/// What a conversion may do about something that is there already.
#[derive(Clone, Copy, Debug, Default)]
pub struct Permission {
    pub overwrite: bool,
    pub resume: bool,
}

impl Destination {
    /// A folder or a URL. A repository is known by its content.
    pub fn open(location: &str, remote: &RemoteOptions, options: &DestinationOptions) -> Result<Self> {
        let plain = match store::is_url(location) {
            true => Self::store(store::open_bucket(location, remote)?),
            false => Self::folder(&store::local_path(location)?)?,
        };
        let DestinationOptions { icechunk, commit, no_sync } = options;
        let exists = is_repository(&*plain.site.store)?;
        if exists || *icechunk {
            let branch = Branch::open(plain.site.clone(), exists, commit, !no_sync)?;
            return Ok(Self { site: branch.site(Backend::InPlace), branch: Some(branch), ..plain });
        }
        match commit {
            CommitOptions { branch: Some(_), .. } => Err(no_repository("--branch", &plain.location)),
            CommitOptions { message: Some(_), .. } => Err(no_repository("--message", &plain.location)),
            _ => Ok(plain),
        }
    }

    fn new(location: String, site: Site) -> Self {
        Self { location, site, branch: None, enclosing: OnceLock::new() }
    }

    /// A folder on this machine.
    pub fn folder(path: &Path) -> Result<Self> {
        // Through a link, it is the store that is replaced, not the link.
        let folder = store::resolved(path).map_err(Error::io("write", path.display()))?;
        let store = Arc::new(LocalStore::new(&folder).with_permissions_of(&folder));
        Ok(Self::new(path.display().to_string(), Site::new(store, Some(folder))))
    }

    /// Any other store.
    pub fn store(store: Arc<dyn Store>) -> Self {
        Self::new(store.location(), Site::new(store, None))
    }

    /// The destination as the user named it.
    pub fn location(&self) -> &str {
        &self.location
    }

    /// The store as readers see it. Writes go through a [`super::Transaction`].
    pub fn published(&self) -> &Arc<dyn Store> {
        self.branch.as_ref().map_or(&self.site.store, |it| &it.published)
    }

    /// Whether it is, or is to be, an Icechunk repository.
    pub(crate) fn is_repository(&self) -> bool {
        self.branch.is_some()
    }

    /// Has `resolver` read the virtual chunks, if a repository is here. Only the first call counts.
    pub(crate) fn follow(&self, resolver: store::Resolver) {
        if let Some(repository) = self.branch.as_ref().and_then(Branch::repository) {
            repository.follow(resolver);
        }
    }

    /// The prefixes of a repository's virtual chunk containers, once it also points into `files`.
    pub(crate) fn containers_for<'a>(
        &self,
        files: impl IntoIterator<Item = &'a String>,
    ) -> Result<Vec<String>> {
        let Some(branch) = &self.branch else { return Ok(Vec::new()) };
        let existing = branch.repository().map(|it| it.prefixes()).unwrap_or_default();
        Ok([store::icechunk::new_prefixes(&existing, files.into_iter())?, existing].concat())
    }

    /// In a repository, where the command has left the branch.
    pub(crate) fn outcome(&self) -> Option<CommitReport> {
        self.branch.as_ref()?.outcome()
    }

    /// The folder that the user named.
    pub(super) fn top(&self) -> &Site {
        self.branch.as_ref().map_or(&self.site, Branch::top)
    }

    /// The back end that replaces what is here.
    pub(super) fn replacing(&self) -> Backend {
        if self.is_repository() { Backend::Icechunk } else { Backend::Replace }
    }

    /// The store that a transaction with this `backend` writes, for reading it and for planning.
    pub(crate) fn workplace(&self, backend: Backend) -> Arc<dyn Store> {
        match &self.branch {
            Some(branch) => Arc::new(branch.conversion.clone()),
            None => self.site_of(backend).store,
        }
    }

    pub(super) fn site_of(&self, backend: Backend) -> Site {
        match (&self.branch, backend) {
            (Some(branch), _) => branch.site(backend),
            (None, Backend::InPlace) => self.site.clone(),
            (None, _) => replace::site_for(&self.site),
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
        let name = self.top().store.location() + self.branch.as_ref().map_or("", |it| &it.name);
        format!("zarrsmith-{}", &blake3::hash(name.as_bytes()).to_hex()[..16])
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
        let own = self.top().folder.clone().unwrap_or_else(|| self.location.clone().into());
        let is_related = |source: &&Stamp| {
            Path::new(&source.location).starts_with(&own) || own.starts_with(&source.location)
        };
        // A commit leaves every snapshot as it is.
        let at_risk = |source: &&Stamp| !(self.is_repository() && source.is_snapshot());
        if let Some(source) = sources.iter().filter(at_risk).find(is_related) {
            let problem = format!("the destination is, holds or lies in the source {}", source.location);
            return Err(self.refusal(problem, "Name a new store as the last argument."));
        }
        self.enclosing()?;
        let Some(branch) = &self.branch else {
            return self.choose(self.site.holding()?, permission).or_else(|error| self.unless_busy(error));
        };
        let work = branch.site(Backend::Icechunk).store;
        let earlier = Record::read(&*work, &self.location)?;
        let chosen = branch.choose(self, earlier.as_ref().and_then(Record::conversion), permission);
        chosen.or_else(|error| lease::require_no_writer(&*work, &self.location).and(Err(error)))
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
        match &self.branch {
            Some(branch) => branch.admit(self, kind).map(drop),
            None => self.admit_given(self.site.holding()?, kind).or_else(|error| self.unless_busy(error)),
        }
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
}
