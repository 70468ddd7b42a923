//! Gives a manifest to a store that has none, or whose own is out of date.

use std::sync::Mutex;

use serde::Serialize;

use crate::engine::Observer;
use crate::model::{join_path, shown};
use crate::transaction::{ChangeKind, CommitReport, Destination, Intent, Purpose, Record, Transaction};
use crate::zarr::keys::{ARRAY_DOCUMENTS, GROUP_DOCUMENTS};
use crate::zarr::manifest::{
    Allowance, ArrayManifest, Discrepancy, HEAD, HashKind, OUTLINE, ObjectCheck, Outline, Totals, Trust,
    fetch_documents, require_no_link_to_nothing,
};
use crate::zarr::objects::Hierarchy;
use crate::{Resources, Result, lock};

/// What the user can ask of [`adopt`].
#[derive(Clone, Debug, Default)]
pub struct AdoptOptions {
    pub hash: HashKind,
    /// Replace a manifest, and so accept whatever the store holds now.
    pub overwrite: bool,
    pub resources: Resources,
    /// Do not wait for the disk.
    pub no_sync: bool,
}

/// The outcome of [`adopt`].
#[derive(Clone, Debug, Serialize)]
pub struct AdoptReport {
    pub store: String,
    pub hash: HashKind,
    /// The commit, in a repository.
    pub icechunk: Option<CommitReport>,
    pub arrays: usize,
    /// The chunks or shards that were hashed, and their size.
    pub objects: u64,
    pub stored_bytes: u64,
}

/// Hashes every chunk and document of a store, and writes its manifest. Nothing else in it is changed.
pub fn adopt(
    destination: &Destination,
    options: &AdoptOptions,
    observer: &dyn Observer,
) -> Result<AdoptReport> {
    let allowance = Allowance::new(&options.resources, &[&**destination.published()], observer)?;
    Transaction::recover(destination, !options.no_sync)?;
    let mut transaction =
        Transaction::begin(destination, Purpose::Change(ChangeKind::Manifest), !options.no_sync)?;
    let store = &transaction.store().clone();
    let Hierarchy { groups, arrays } = Hierarchy::read(&**store)?;
    if arrays.is_empty() {
        return Err(
            destination.refusal("has no arrays, in whose folders a manifest is kept", "Check the path.")
        );
    }
    let begin = |path: &str| {
        ArrayManifest::new(
            store.clone(),
            path,
            options.hash,
            &fetch_documents(&**store, path, &ARRAY_DOCUMENTS)?,
        )
    };
    let may_replace = options.overwrite || transaction.earlier().is_some();
    allowance.each(&arrays, |path, _| {
        if !may_replace && store.size(&join_path(path, HEAD))?.is_some() {
            let remedy =
                "Check the store with `zarrsmith verify`, or pass --overwrite to accept what it holds now.";
            return Err(destination.refusal(format!("{} has a manifest already", shown(path)), remedy));
        }
        require_no_link_to_nothing(&**store, path)?;
        begin(path).map(drop)
    })?;
    transaction.announce(Record::Manifest(Intent::default()))?;

    let (mut total, totals) = (0, Mutex::new(Totals::default()));
    store.list("", &mut |_, bytes| total += bytes)?;
    observer.start("hashing", total);
    let check = ObjectCheck { trust: Trust::Nothing, beyond: &[], room: allowance.share_of(arrays.len()) };
    let mut outline = Outline::new(options.hash, arrays.clone());
    allowance.each(&arrays, |path, lane| {
        let mut manifest = begin(path)?;
        manifest.check_objects(check, lane, &|discrepancy| match discrepancy {
            Discrepancy::Object { index, found: Some(entry), .. } => {
                lock(&totals).add(&entry);
                manifest.pages.set(index, Some(entry))
            }
            _ => Ok(()),
        })?;
        manifest.save(false)?;
        manifest.sweep()?;
        store.delete(&join_path(path, OUTLINE))
    })?;
    for group in &groups {
        outline.add(&fetch_documents(&**store, group, &GROUP_DOCUMENTS)?);
    }
    outline.write(&**store)?;
    transaction.explain("manifest", &[], serde_json::json!({"hash": options.hash}));
    transaction.commit()?;
    let Totals { objects, bytes } = *lock(&totals);
    Ok(AdoptReport {
        store: destination.location().into(),
        hash: options.hash,
        icechunk: destination.outcome(),
        arrays: arrays.len(),
        objects,
        stored_bytes: bytes,
    })
}
