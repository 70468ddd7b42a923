//! Publishes kerchunk references: whole or not at all, and in place of nothing but the references that were there.

use std::fs::{self, File, Permissions};
use std::io::{self, ErrorKind};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use rustix::fs::{CWD, RenameFlags, renameat_with};

use super::ReferenceForm;
use crate::source::{KerchunkForm, KerchunkSite};
use crate::store::{LocalStore, ReferenceTable, Resolver, Store, Version};
use crate::zarr::kerchunk::{json, parquet};
use crate::zarr::keys::ZMETADATA;
use crate::{Error, Result};

/// Where kerchunk references may be written.
pub(crate) struct KerchunkDestination {
    site: KerchunkSite,
    /// That of the references which the new ones are to replace.
    replaced: Option<Version>,
}

impl KerchunkDestination {
    /// For new references. Fails if anything is there, but for other references that the user has asked to replace.
    pub fn admit(site: KerchunkSite, overwrite: bool) -> Result<Self> {
        let mut it = Self { site, replaced: None };
        it.require_writable()?;
        let is_json = it.site.form == KerchunkForm::Json;
        let is_other_kind = it.path().is_some_and(|path| path.exists() && path.is_dir() == is_json);
        let found = if is_other_kind { None } else { it.site.store.get_versioned(&it.site.key)? };
        let are_references = |bytes: Vec<u8>| match is_json {
            true => json::are_references(bytes.into()),
            false => parquet::head(bytes.into()).is_some(),
        };
        let (is_ours, version) =
            found.map_or((!is_other_kind, None), |it| (are_references(it.0), Some(it.1)));
        if !is_ours {
            return Err(it.refusal(
                "something exists here that is no kerchunk references, and --overwrite replaces only those",
                "Choose another destination, or remove it yourself.",
            ));
        }
        it.replaced = version;
        it.require_replaceable()?;
        if it.replaced.is_some() && !overwrite {
            let remedy = "Pass --overwrite to replace them, or choose another destination.";
            return Err(it.refusal("references exist here already", remedy));
        }
        Ok(it)
    }

    /// For a change to the references that are at `site`, if any are.
    pub fn open(site: KerchunkSite, resolver: Resolver) -> Result<Option<(Self, ReferenceTable)>> {
        let Some((table, version)) = site.read(resolver)? else { return Ok(None) };
        let it = Self { site, replaced: Some(version) };
        it.require_writable().and_then(|()| it.require_replaceable()).map(|()| Some((it, table)))
    }

    pub fn location(&self) -> &str {
        &self.site.location
    }

    pub fn form(&self) -> ReferenceForm {
        if self.site.form == KerchunkForm::Json { ReferenceForm::Json } else { ReferenceForm::Parquet }
    }

    fn refusal(&self, problem: impl Into<String>, remedy: &str) -> Error {
        Error::Destination {
            location: self.location().into(),
            problem: problem.into(),
            remedy: remedy.into(),
        }
    }

    fn overtaken(&self) -> Error {
        self.refusal("another writer has changed the references here meanwhile", "Run the command again.")
    }

    /// The file or the folder, unless it is in a bucket.
    fn path(&self) -> Option<PathBuf> {
        let folder = PathBuf::from(Some(&self.site.store).filter(|it| !it.is_remote())?.location());
        Some(if self.site.form == KerchunkForm::Json { folder.join(&self.site.key) } else { folder })
    }

    fn require_writable(&self) -> Result<()> {
        match self.path().is_none() && self.location().starts_with("http") {
            true => {
                Err(self.refusal("a web address can only be read", "Give a path, or the URL of a bucket."))
            }
            false => Ok(()),
        }
    }

    /// A folder is replaced whole, so it must hold nothing of the user's.
    fn require_replaceable(&self) -> Result<()> {
        if self.site.form == KerchunkForm::Json {
            return Ok(());
        }
        let (is_remote, mut stranger) = (self.site.store.is_remote(), None);
        self.site.store.list("", &mut |key, _| {
            let is_ours = self.replaced.is_some() && (key == ZMETADATA || parquet::is_file_of_rows(key));
            stranger = stranger.take().or_else(|| (!is_ours).then(|| key.to_owned()));
        })?;
        match stranger {
            _ if is_remote && self.replaced.is_some() => Err(self.refusal(
                "Parquet references exist here, and a bucket cannot replace their files all at once",
                "Write new ones under another name, or use JSON or Icechunk, which can be changed.",
            )),
            Some(key) => Err(self.refusal(
                format!("{key} lies here, and is no part of finished references"),
                "Move it away, or choose another destination.",
            )),
            None => Ok(()),
        }
    }

    /// Makes `table` appear. With `sync`, it is on the disk on return.
    pub fn publish(&self, table: &ReferenceTable, sync: bool) -> Result<()> {
        let (KerchunkSite { store, key, location, form }, path) = (&self.site, self.path());
        let permissions = path.as_ref().and_then(|it| Some(it.metadata().ok()?.permissions()));
        let head = match (form, &path) {
            (KerchunkForm::Json, _) => Some(table.with_entries(|it| json::write(it, location))?),
            (KerchunkForm::Parquet, Some(path)) => self.publish_folder(table, path, sync).map(|()| None)?,
            (KerchunkForm::Parquet, None) => {
                let put = |(key, bytes): (String, Vec<u8>)| {
                    // Our own put is found there if the server's answer to it was lost.
                    let is_put = store.put_new(&key, &bytes)? || self.holds(&key, &bytes)?;
                    if is_put { Ok(()) } else { Err(self.overtaken()) }
                };
                Some(table.with_entries(|it| parquet::write(it, location, &put))?)
            }
        };
        if let Some(head) = head
            && store.put_if(key, &head, self.replaced.as_ref())?.is_none()
            && !self.holds(key, &head)?
        {
            return Err(self.overtaken());
        }
        let Some(path) = path else { return Ok(()) };
        let flush = || File::open(path.parent().unwrap_or(&path))?.sync_all();
        let kept = permissions.map_or(Ok(()), |it| fs::set_permissions(&path, it));
        kept.and_then(|()| if sync { flush() } else { Ok(()) }).map_err(Error::io("write", location))
    }

    fn holds(&self, key: &str, bytes: &[u8]) -> Result<bool> {
        Ok(self.site.store.get_versioned(key)?.is_some_and(|it| it.0 == bytes))
    }

    /// Writes a new folder beside `path`, and lets it take that name.
    fn publish_folder(&self, table: &ReferenceTable, path: &Path, sync: bool) -> Result<()> {
        let (failed, parent) = (|| Error::io("write", self.location()), path.parent().unwrap_or(path));
        fs::create_dir_all(parent).map_err(failed())?;
        let mut builder = tempfile::Builder::new();
        builder.prefix(LocalStore::TEMPORARY_PREFIX).permissions(Permissions::from_mode(0o777));
        let temporary = builder.tempdir_in(parent).map_err(failed())?;
        let new = temporary.path().join("new");
        let store = LocalStore::new(&new);
        let head =
            table.with_entries(|it| parquet::write(it, self.location(), &|it| store.put(&it.0, &it.1)))?;
        store.put(ZMETADATA, &head)?;
        sync.then(|| store.sync()).transpose()?;

        // Writers take turns from the check to the renaming, where the file system has locks.
        let turn = File::open(parent).map_err(failed())?;
        let _ = turn.lock();
        if self.site.store.get_versioned(ZMETADATA)?.map(|it| it.1) != self.replaced {
            return Err(self.overtaken());
        }
        self.require_replaceable()?;
        match path.exists() {
            true => exchange(&new, path),
            false => fs::rename(&new, path),
        }
        .map_err(failed())
    }
}

/// Gives the folder `new` the name `path`, and leaves what had it beside `new`.
fn exchange(new: &Path, path: &Path) -> io::Result<()> {
    match renameat_with(CWD, new, CWD, path, RenameFlags::EXCHANGE).map_err(io::Error::from) {
        // Network file systems cannot do it in one step.
        Err(error) if matches!(error.kind(), ErrorKind::InvalidInput | ErrorKind::Unsupported) => {
            let old = new.with_file_name("old");
            fs::rename(path, &old)?;
            fs::rename(new, path).inspect_err(|_| _ = fs::rename(&old, path))
        }
        other => other,
    }
}
