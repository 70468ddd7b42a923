//! Who may write where: the checks before a conversion, its lock, and the order in which a store is published.

mod change;
pub mod journal;
mod lease;
mod recipe;
mod replace;
mod shift;
mod site;

use std::path::{Path, PathBuf};
use std::sync::Arc;

pub use change::Change;
pub use lease::Lease;
pub(crate) use lease::Watcher;
pub use recipe::Recipe;
pub(crate) use shift::Shift;

use site::{Holding, Site};

use crate::engine::ScratchSpace;
use crate::source::Stamp;
use crate::store::{self, RemoteOptions, Store};
pub use crate::store::{MARK, OWN_FOLDER, ROOT_KEYS};
use crate::zarr::metadata::Documents;
use crate::zarr::unfinished::INTENT;
pub use crate::zarr::unfinished::{ChangeKind, Intent, Unfinished};
use crate::{Error, Result};

pub(crate) const WORK_FOLDER: &str = ".zarrsmith/work";

/// Where a store is to be written.
pub struct Destination {
    location: String,
    site: Site,
}

/// What to do about something that is there already.
#[derive(Clone, Copy, Debug, Default)]
pub struct Permission {
    pub overwrite: bool,
    pub resume: bool,
}

/// How a conversion may go ahead.
pub struct Approach {
    /// Where it writes.
    work: Site,
    is_replacement: bool,
    /// Whether there was unfinished work.
    was_marked: bool,
    permission: Permission,
}

/// A store that this process alone is writing.
pub struct Claim<'a> {
    destination: &'a Destination,
    approach: &'a Approach,
    lease: Lease,
    sync: bool,
    /// Whether an earlier run's work was kept.
    pub is_resumed: bool,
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
        Ok(Self { location: path.display().to_string(), site: Site::local(folder) })
    }

    /// Any other store.
    pub fn store(store: Arc<dyn Store>) -> Self {
        Self { location: store.location(), site: Site { store, folder: None } }
    }

    /// The destination as the user named it.
    pub fn location(&self) -> &str {
        &self.location
    }

    /// The store as readers see it.
    pub fn published(&self) -> &Arc<dyn Store> {
        &self.site.store
    }

    /// Whether it is a node of another store. In a bucket, only the names can tell.
    pub(crate) fn lies_in_a_store(&self) -> bool {
        match &self.site.folder {
            Some(folder) => {
                folder.parent().is_some_and(|it| ROOT_KEYS.iter().any(|key| it.join(key).is_file()))
            }
            None => self.location.trim_end_matches('/').contains(".zarr/"),
        }
    }

    pub(crate) fn refusal(&self, problem: impl Into<String>, remedy: &str) -> Error {
        Error::Destination { location: self.location.clone(), problem: problem.into(), remedy: remedy.into() }
    }

    /// Decides, without writing, how a store of `sources` may come to be here. None means that there is a
    /// finished one, which `--resume` may find to be what was asked for.
    pub fn approach(&self, sources: &[Stamp], permission: Permission) -> Result<Option<Approach>> {
        let own = self.site.folder.clone().unwrap_or_else(|| self.location.clone().into());
        let is_related = |source: &&Stamp| {
            Path::new(&source.location).starts_with(&own) || own.starts_with(&source.location)
        };
        if let Some(source) = sources.iter().find(is_related) {
            let problem = format!("the destination is, holds or lies in the source {}", source.location);
            return Err(self.refusal(problem, "Name a new store as the last argument."));
        }
        let (holding, replacement) = (self.site.holding()?, replace::site_for(&self.site));
        let is_pending = replacement.store.size(MARK).is_ok_and(|size| size.is_some());
        let go = |work: &Site, is_replacement| {
            let was_marked = if is_replacement { is_pending } else { holding == Holding::Unfinished };
            Ok(Some(Approach { work: work.clone(), is_replacement, was_marked, permission }))
        };
        if holding == Holding::Unfinished {
            lease::require_no_writer(&*self.site.store, &self.location)?;
        } else if is_pending {
            lease::require_no_writer(&*replacement.store, &self.location)?;
        }
        // In a bucket, a replacement that was being copied into place leaves something that is no store.
        let is_half_replaced = is_pending && self.site.folder.is_none();
        let may_go_on = permission.overwrite || permission.resume;
        if holding == Holding::Unfinished
            && let Some(change @ Unfinished::Change(_)) = Unfinished::of(&*self.site.store)?
        {
            // What is here is not a conversion's work, and stays until its replacement is complete.
            let is_replaced = permission.overwrite || (is_pending && permission.resume);
            return if is_replaced { go(&replacement, true) } else { Err(change.refusal(&self.location)) };
        }
        match holding {
            Holding::Unfinished if may_go_on => {
                // It may be a whole store with an unfinished change, which is worth keeping until the end.
                if !permission.resume && self.site.opens()? {
                    go(&replacement, true)
                } else {
                    go(&self.site, false)
                }
            }
            Holding::Nothing if is_pending && permission.resume => go(&replacement, true),
            Holding::Nothing => go(&self.site, false),
            Holding::Store if permission.overwrite || (is_pending && permission.resume) => {
                go(&replacement, true)
            }
            Holding::Store if permission.resume => Ok(None),
            Holding::Store => Err(self.refusal(
                "a Zarr store exists here already",
                "Pass --overwrite to replace it, or choose another destination.",
            )),
            Holding::Other if is_half_replaced && may_go_on => go(&replacement, true),
            Holding::Other if !is_half_replaced => Err(self.refusal(
                "something exists here that is no Zarr store, and --overwrite replaces only those",
                "Choose another destination, or remove it yourself.",
            )),
            _ => Err(self.refusal(
                "an unfinished conversion exists here",
                "Pass --resume to finish it, or --overwrite to start again.",
            )),
        }
    }

    /// Locks the place that `approach` writes to, and keeps earlier work there if it is of this `recipe`.
    pub fn claim<'a>(&'a self, approach: &'a Approach, recipe: &Recipe, sync: bool) -> Result<Claim<'a>> {
        let Approach { work, permission, .. } = approach;
        let may_take_over = permission.overwrite || permission.resume;
        let lease = Lease::acquire(work.store.clone(), &self.location, may_take_over)?;
        let mut claim = Claim { destination: self, approach, lease, sync, is_resumed: false };
        // The approach was chosen without the lock. What is here now would be taken for stale work, and removed.
        if claim.lease.is_first() && (approach.was_marked || (!approach.is_replacement && work.opens()?)) {
            claim.withdraw()?;
            return Err(self.refusal("another writer has just finished here", "Run the command again."));
        }
        shift::require_none(&work.store, &self.location)?;
        work.store.abort_uploads()?;
        let earlier = Recipe::read(&*work.store)?;
        if let Some(earlier) = earlier.as_ref().filter(|_| permission.resume) {
            if let Some(change) = recipe.change_since(earlier) {
                let remedy = "Give the same sources and options as before, or pass --overwrite without --resume to start again.";
                return Err(self.refusal(format!("cannot resume: {change}"), remedy));
            }
            claim.is_resumed = true;
            if work.folder.is_some() {
                work.for_each("", site::is_temporary, |key, _| work.store.delete(key))?;
            }
        } else if may_take_over {
            claim.forget_work()?;
            work.remove_data()?;
        }
        // The name is checked because the recipe is a file that anybody could have written.
        let stale =
            earlier.map(|it| PathBuf::from(it.scratch)).filter(|it| *it != Path::new(&recipe.scratch));
        if let Some(folder) = stale.filter(|it| it.file_name() == Path::new(&recipe.scratch).file_name()) {
            ScratchSpace::new(folder).clear()?;
        }
        recipe.write(&*work.store)?;
        Ok(claim)
    }

    /// The approach that was taken earlier, to go on with it.
    pub(crate) fn approach_again(&self, is_replacement: bool) -> Approach {
        let work = if is_replacement { replace::site_for(&self.site) } else { self.site.clone() };
        Approach {
            work,
            is_replacement,
            was_marked: true,
            permission: Permission { overwrite: false, resume: true },
        }
    }

    /// A name for this destination's scratch folder that no other destination has.
    pub fn scratch_name(&self) -> String {
        format!("zarrsmith-{}", &blake3::hash(self.site.store.location().as_bytes()).to_hex()[..16])
    }
}

impl Approach {
    /// The store that is written.
    pub fn store(&self) -> &Arc<dyn Store> {
        &self.work.store
    }

    /// Whether that is to take the place of another store.
    pub fn is_replacement(&self) -> bool {
        self.is_replacement
    }

    /// The folder for scratch files, unless the user names one.
    pub fn default_scratch(&self) -> PathBuf {
        self.work.default_scratch()
    }
}

impl Claim<'_> {
    /// The writer's lock.
    pub fn lease(&self) -> &Lease {
        &self.lease
    }

    fn flush(&self, store: &dyn Store) -> Result<()> {
        if self.sync { store.sync() } else { Ok(()) }
    }

    /// The recipe goes first: without it, no journal is believed.
    fn forget_work_at(site: &Site) -> Result<()> {
        site.store.delete(recipe::KEY)?;
        site.remove_below(WORK_FOLDER)
    }

    fn forget_work(&self) -> Result<()> {
        Self::forget_work_at(&self.approach.work)
    }

    /// Takes the mark away, and touches nothing else.
    fn withdraw(mut self) -> Result<()> {
        let work = &self.approach.work;
        self.lease.rest();
        work.store.delete(MARK)?;
        // These fail, as they should, unless the folders are empty.
        let _ = work
            .folder
            .as_ref()
            .map(|it| std::fs::remove_dir(it.join(OWN_FOLDER)).and_then(|()| std::fs::remove_dir(it)));
        Ok(())
    }

    /// Makes the data durable, then writes the metadata of the nodes, then that of the root.
    pub fn describe(&self, documents: &Documents) -> Result<()> {
        let store = &*self.approach.work.store;
        self.lease.confirm(&self.destination.location)?;
        for documents in [&documents.nodes, &documents.root] {
            self.flush(store)?;
            documents.iter().try_for_each(|(key, bytes)| store.put(key, bytes))?;
        }
        self.flush(store)
    }

    /// Puts the described store in its place, and removes every trace of the work.
    pub fn finish(mut self, documents: &Documents) -> Result<()> {
        let (site, work) = (&self.destination.site, &self.approach.work);
        match (self.approach.is_replacement, &site.folder, &work.folder) {
            (false, ..) => {}
            (true, Some(old), Some(new)) => {
                self.lease.rest();
                replace::swap_folders(old, new)?;
                self.flush(&*site.store)?;
                // The old store may have had a mark of its own.
                site::remove(new)?;
            }
            (true, ..) => {
                let last_keys: Vec<_> = documents.root.iter().map(|(key, _)| key.as_str()).collect();
                replace::copy_over(site, work, &last_keys)?;
                site.store.delete(INTENT)?;
                site.store.delete(MARK)?;
                return self.discard();
            }
        }
        site.folder.as_deref().map_or(Ok(()), replace::remove_replaced)?;
        Self::forget_work_at(site)?;
        self.lease.rest();
        site.store.delete(MARK)?;
        site.remove_below(OWN_FOLDER)
    }

    /// Removes all that was written, for a conversion that can never succeed.
    pub fn discard(mut self) -> Result<()> {
        let work = &self.approach.work;
        self.lease.confirm(&self.destination.location)?;
        self.forget_work()?;
        work.remove_data()?;
        self.lease.rest();
        work.store.delete(MARK)?;
        work.folder.as_deref().map_or(Ok(()), site::remove)
    }
}
