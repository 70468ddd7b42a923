//! kerchunk references as a source, and where the chunks of a file lie for those who point to them.

mod locator;

use std::path::Path;
use std::sync::Arc;

pub(super) use locator::{Locator, index_within};

use super::{OpenOptions, Reach, Source, Stamp, ZarrSource};
use crate::Result;
use crate::machine::{MetadataSize, budget};
use crate::model::split_path;
use crate::store::{self, Allowed, ByteRange, ReferenceTable, Resolver, Store, Version, is_url, redact};
use crate::zarr::kerchunk::{json, parquet};
use crate::zarr::keys::{ZGROUP, ZMETADATA};

/// How kerchunk references are kept.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum KerchunkForm {
    /// One file.
    Json,
    /// A folder.
    Parquet,
}

/// The place of kerchunk references, which need not exist.
pub struct KerchunkSite {
    pub form: KerchunkForm,
    /// As messages show it.
    pub location: String,
    pub store: Arc<dyn Store>,
    /// That of the document which makes the references open.
    pub key: String,
}

impl KerchunkForm {
    /// The form that the name of a path or a URL stands for.
    pub fn of_name(location: &str) -> Option<Self> {
        match redact(location).trim_end_matches('/').rsplit_once('.')?.1.to_lowercase().as_str() {
            "json" => Some(Self::Json),
            "parq" | "parquet" => Some(Self::Parquet),
            _ => None,
        }
    }
}

impl OpenOptions {
    /// What follows the references at `home` as far as these options allow.
    pub fn resolver(&self, home: &str) -> Result<Resolver> {
        let allowed =
            Allowed { anywhere: self.reach == Reach::Anywhere, locations: self.allowed_locations.clone() };
        Ok(Resolver::new(home, &allowed, &self.remote)?.ignoring_changes(self.ignore_manifest))
    }

    /// The Zarr store that `store` stands for: itself, or a version of the Icechunk repository in it.
    pub fn version_of(&self, store: Arc<dyn Store>) -> Result<Arc<dyn Store>> {
        store::icechunk::version_of(store, self.at.as_deref(), |home| self.resolver(home))
    }
}

impl KerchunkSite {
    /// The place at `location`, if its name or its content is that of references. Makes no request.
    pub fn at(location: &str, remote: &store::RemoteOptions) -> Result<Option<Self>> {
        let named = KerchunkForm::of_name(location);
        if is_url(location) {
            let Some(form) = named else { return Ok(None) };
            let store = store::open(location, remote)?;
            let key = if form == KerchunkForm::Json { "" } else { ZMETADATA }.into();
            return Ok(Some(Self { form, location: store.location(), store, key }));
        }
        let path = store::local_path(location)?;
        let is_unnamed_parquet = || path.join(ZMETADATA).exists() && !path.join(ZGROUP).exists();
        let Some(form) = named.or_else(|| is_unnamed_parquet().then_some(KerchunkForm::Parquet)) else {
            return Ok(None);
        };
        // Through a link, it is the file that is replaced, not the link.
        let whole = store::resolved(&path).map_err(crate::Error::io("find", location))?.display().to_string();
        let (folder, key) =
            if form == KerchunkForm::Json { split_path(&whole) } else { (&*whole, ZMETADATA) };
        let store = Arc::new(store::LocalStore::new(Path::new("/").join(folder)).flushing_each());
        Ok(Some(Self { form, location: path.display().to_string(), store, key: key.into() }))
    }

    /// The references that are here, with the version of their document. None if there are none, as in a Zarr store
    /// of such a name.
    pub fn read(&self, resolver: Resolver) -> Result<Option<(ReferenceTable, Version)>> {
        if !self.store.is_remote() {
            let Some(bytes) = self.store.size(&self.key)? else { return Ok(None) };
            budget::require(&self.location, bytes, &MetadataSize::default())?;
        }
        let Some((bytes, version)) = self.store.get_versioned(&self.key)? else { return Ok(None) };
        let entries = match self.form {
            KerchunkForm::Json => json::parse(bytes.into(), &self.location)?,
            KerchunkForm::Parquet => {
                let Some(head) = parquet::head(bytes.clone().into()) else { return Ok(None) };
                let entries = parquet::read(&*self.store, &head)?;
                // The files of rows may otherwise be those of other references.
                if self.store.get(&self.key, ByteRange::Whole)? != Some(bytes) {
                    return Err(Stamp::new(self.location.clone(), 0, String::new()).changed());
                }
                entries
            }
        };
        Ok(Some((ReferenceTable::new(self.location.clone(), entries, resolver), version)))
    }
}

/// The references at `location` as a Zarr store, if that is what is there.
pub fn open_table(location: &str, options: &OpenOptions) -> Result<Option<ReferenceTable>> {
    let Some(site) = KerchunkSite::at(location, &options.remote)? else { return Ok(None) };
    Ok(site.read(options.resolver(location)?)?.map(|it| it.0))
}

/// The same as a source.
pub(super) fn open(location: &str, options: &OpenOptions) -> Result<Option<Arc<dyn Source>>> {
    let Some(site) = KerchunkSite::at(location, &options.remote)? else { return Ok(None) };
    // It comes before the reading, so that it shows any change from here on.
    let stamp = match site.form {
        _ if site.store.is_remote() => None,
        KerchunkForm::Json => Stamp::of_file(site.location.as_ref()).ok(),
        KerchunkForm::Parquet => Some(Stamp::of_store(site.store.clone(), &mut |_| ())?.0),
    };
    let Some((table, version)) = site.read(options.resolver(location)?)? else { return Ok(None) };
    let stamp = stamp.unwrap_or_else(|| Stamp::new(site.location, 0, format!("{version:?}")));
    Ok(Some(Arc::new(ZarrSource::guarded(Arc::new(table), false)?.stamped(stamp))))
}
