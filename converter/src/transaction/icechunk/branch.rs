//! The branch of a repository that a command writes to, and whether it may begin there.

use std::fs;
use std::ops::ControlFlow;
use std::sync::{Arc, Mutex};

use serde::{Deserialize, Serialize};

use crate::store::icechunk::{self, Contents, MAIN, Repository, View};
use crate::store::{LocalStore, Store, Subfolder};
use crate::transaction::site::{Site, is_temporary};
use crate::transaction::{Backend, ChangeKind, ConvertIntent, Destination, Permission};
use crate::zarr::root;
use crate::{Error, Result, lock, text};

/// How the names of our folders in a repository start.
const EDIT_FOLDER: &str = ".zarrsmith-edit-";
const CONVERSION_FOLDER: &str = ".zarrsmith-convert-";

/// The commit that a command makes in an Icechunk repository.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct CommitOptions {
    /// Where it goes, if not to `main`.
    #[serde(deserialize_with = "text::one")]
    pub branch: Option<String>,
    /// What it says, if not the command and the names of the sources.
    #[serde(deserialize_with = "text::one")]
    pub message: Option<String>,
}

/// Where a command has left a branch.
#[derive(Clone, Debug, Serialize)]
pub struct CommitReport {
    pub branch: String,
    pub snapshot: String,
    /// False if nothing has changed, so that the branch is where it was.
    pub committed: bool,
}

impl CommitOptions {
    /// The name of the branch.
    pub fn branch(&self) -> Result<&str> {
        match self.branch.as_deref().map_or(MAIN, str::trim) {
            // `--branch "$UNSET"` must not mean `main`.
            "" => Err(Error::Usage("--branch: the name is empty. Give one, or leave the option out.".into())),
            name => Ok(name),
        }
    }
}

pub struct Branch {
    pub name: String,
    pub message: Option<String>,
    /// The repository's own files.
    top: Site,
    sync: bool,
    repository: Mutex<Option<Arc<Repository>>>,
    /// The latest snapshot, as of the last [`Self::refresh`].
    tip: View,
    pub published: Arc<dyn Store>,
    /// What a conversion writes.
    pub conversion: View,
    outcome: Mutex<Option<CommitReport>>,
}

fn work_site(top: &Site, branch: &str, backend: Backend) -> Site {
    let start = if backend == Backend::Icechunk { CONVERSION_FOLDER } else { EDIT_FOLDER };
    let name = format!("{start}{}", &blake3::hash(branch.as_bytes()).to_hex()[..16]);
    match top.folder.as_ref().map(|it| it.join(&name)) {
        Some(folder) => Site::new(Arc::new(LocalStore::new(&folder)), Some(folder)),
        None => Site::new(Arc::new(Subfolder::new(top.store.clone(), name)), None),
    }
}

fn is_work(key: &str) -> bool {
    key.starts_with(EDIT_FOLDER) || key.starts_with(CONVERSION_FOLDER)
}

impl Branch {
    /// A branch of the repository at `top`, which `exists` or is to be made.
    pub fn open(top: Site, exists: bool, options: &CommitOptions, sync: bool) -> Result<Self> {
        let (name, tip) = (options.branch()?.to_owned(), View::new(top.store.clone(), None));
        let repository = exists.then(|| Repository::open(top.store.clone(), sync)).transpose()?;
        let branch = Self {
            conversion: View::new(top.store.clone(), Some(work_site(&top, &name, Backend::Icechunk).store)),
            message: options.message.clone().filter(|it| !it.trim().is_empty()),
            published: Arc::new(tip.clone()),
            repository: Mutex::new(repository),
            outcome: Mutex::default(),
            name,
            top,
            sync,
            tip,
        };
        branch.refresh().map(|()| branch)
    }

    /// Our folder for the transactions with this `backend`.
    pub fn site(&self, backend: Backend) -> Site {
        work_site(&self.top, &self.name, backend)
    }

    pub fn top(&self) -> &Site {
        &self.top
    }

    pub fn repository(&self) -> Option<Arc<Repository>> {
        lock(&self.repository).clone()
    }

    /// Looks where the branch is now.
    pub fn refresh(&self) -> Result<()> {
        if let Some(repository) = self.repository()
            && let Some(id) = repository.tip(&self.name)?
            && self.tip.contents().is_none_or(|it| it.id != id)
        {
            self.tip.show(Contents::open(&repository, id)?);
        }
        Ok(())
    }

    /// The latest snapshot, unless it has no data.
    fn held(&self) -> Option<Arc<Contents>> {
        self.tip.contents().filter(|it| !it.is_empty())
    }

    pub fn report(&self, snapshot: String, committed: bool) {
        *lock(&self.outcome) = Some(CommitReport { branch: self.name.clone(), snapshot, committed });
    }

    /// What the transaction has made of the branch, or else where that was found.
    pub fn outcome(&self) -> Option<CommitReport> {
        let found = |it: Arc<Contents>| CommitReport {
            branch: self.name.clone(),
            snapshot: it.id.to_string(),
            committed: false,
        };
        lock(&self.outcome).clone().or_else(|| self.tip.contents().map(found))
    }

    /// The snapshot that a change of this `kind` starts from, if it may begin.
    pub fn admit(&self, destination: &Destination, kind: ChangeKind) -> Result<Arc<Contents>> {
        let name = &self.name;
        let (problem, remedy) = match (self.held(), self.repository()) {
            _ if kind == ChangeKind::Sync => (
                "this is an Icechunk repository, to which sync cannot copy".into(),
                "Commit the store with `zarrsmith convert --codec source --overwrite`.".into(),
            ),
            (Some(contents), _) => return Ok(contents),
            (None, Some(repository)) if self.tip.contents().is_none() => (
                format!("there is no branch {name:?}, only {}", repository.branches()?.join(", ")),
                "Name one of those, or start the branch with `zarrsmith reset --branch NAME --to main`."
                    .into(),
            ),
            _ => (
                format!("the branch {name} holds no data"),
                String::from("Begin with `zarrsmith convert`, and pass --resume if one was interrupted."),
            ),
        };
        Err(destination.refusal(problem, &remedy))
    }

    /// Like [`Destination::choose`], given what an `earlier` conversion of the branch has announced.
    pub fn choose(
        &self,
        destination: &Destination,
        earlier: Option<&ConvertIntent>,
        Permission { overwrite, resume }: Permission,
    ) -> Result<Option<Backend>> {
        self.repository().is_none().then(|| self.require_vacant(destination)).transpose()?;
        let (name, held) = (&self.name, self.held().map(|it| it.id.to_string()));
        let (problem, remedy) = match (earlier, &held) {
            _ if overwrite => return Ok(Some(Backend::Icechunk)),
            (None, Some(_)) if resume => return Ok(None),
            (Some(earlier), Some(tip))
                if resume && earlier.staged.as_ref().is_none_or(|it| it.parent != *tip) =>
            {
                (
                    format!(
                        "the branch {name} has changed since this conversion began, and finishing it would replace those changes"
                    ),
                    "Convert to another --branch. If they are to be replaced, pass --overwrite too: the history keeps them.",
                )
            }
            (Some(earlier), _) if !resume && !earlier.has_met_bad_source => (
                "an unfinished conversion exists here".into(),
                "Pass --resume to finish it, or --overwrite to start again.",
            ),
            (_, Some(_)) if !resume => (
                format!("the branch {name} of this Icechunk repository holds data already"),
                "Name another --branch, or pass --overwrite to replace the data in a new commit.",
            ),
            _ => return Ok(Some(Backend::Icechunk)),
        };
        Err(destination.refusal(problem, remedy))
    }

    /// Fails unless a repository can be made here.
    fn require_vacant(&self, destination: &Destination) -> Result<()> {
        let (store, mut is_used) =
            (&*self.top.store, self.top.folder.as_ref().is_some_and(|it| it.is_file()));
        store.list_objects("", &mut |object| {
            is_used |=
                !(is_work(object.key) || is_temporary(object.key) || icechunk::is_written_first(object.key));
            if is_used { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
        })?;
        let remedy = "Choose a new or an empty folder for the repository.";
        match is_used && !icechunk::is_repository(store)? {
            true if root::exists(store)? => Err(destination
                .refusal("a plain Zarr store exists here, which cannot become a repository", remedy)),
            true => Err(destination.refusal("something exists here that is no Icechunk repository", remedy)),
            false => Ok(()),
        }
    }

    /// Makes the repository if there is none, and gives the snapshot that a conversion starts from.
    pub fn prepare(&self, destination: &Destination) -> Result<Arc<Contents>> {
        let (objects, sync) = (self.top.store.clone(), self.sync);
        let repository = match self.repository() {
            Some(repository) => repository,
            None if icechunk::is_repository(&*objects)? => Repository::open(objects, sync)?,
            None => self.require_vacant(destination).and_then(|()| Repository::create(objects, sync))?,
        };
        *lock(&self.repository) = Some(repository.clone());
        self.refresh()?;
        self.tip.contents().map_or_else(|| Contents::open(&repository, repository.first()?), Ok)
    }

    /// Clears what a killed writer has left half written, once its lease has been taken.
    pub fn sweep(&self) -> Result<()> {
        self.repository().iter().try_for_each(|it| it.settle())?;
        let folders = self.top.folder.iter().map(|top| top.join(icechunk::CHUNK_FOLDER));
        let files = folders.flat_map(fs::read_dir).flatten().flatten();
        let temporary: Vec<_> = files.filter(|it| is_temporary(&it.file_name().to_string_lossy())).collect();
        // They may be those of another branch's writer.
        if self.top.store.folders("")?.iter().filter(|it| is_work(it)).count() > 1 {
            return Ok(());
        }
        temporary.iter().try_for_each(|it| crate::transaction::site::remove(&it.path()))?;
        self.top.store.abort_uploads()
    }
}
