//! The request for a proof of a store.

use serde::{Deserialize, Serialize};

use super::{Context, InputOptions, Report, Request, ResourceOptions};
use crate::ops::references::{ReferenceCheck, check_references};
use crate::ops::verify::{VerifyOptions, VerifyReport, verify};
use crate::zarr::manifest::{StoreReport, verify_store};
use crate::{Error, Provenance, Result, store};

/// Compares a store with its sources, or with its own manifest. A difference is a report and no error.
///
/// ```no_run
/// use zarrsmith_converter::{Context, Request, Verification, VerifyRequest};
///
/// let request = VerifyRequest { sources: vec!["sst.nc".into()], store: "sst.zarr".into(), ..Default::default() };
/// if let Verification::AgainstSource { report, .. } = request.run(&Context::default())? {
///     assert!(report.equal, "{:?}", report.differences);
/// }
/// # Ok::<(), zarrsmith_converter::Error>(())
/// ```
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct VerifyRequest {
    /// What the store was converted from. With none, the store is compared with its manifest.
    pub sources: Vec<String>,
    /// A folder or a URL.
    pub store: String,
    /// What is not given is taken from the store's record of its conversion.
    #[serde(flatten)]
    pub input: InputOptions,
    #[serde(flatten)]
    pub resources: ResourceOptions,
}

/// The outcome of a [`VerifyRequest`], with the locations as messages show them.
#[derive(Serialize)]
#[serde(untagged)]
pub enum Verification {
    AgainstSource {
        #[serde(skip)]
        source: String,
        #[serde(skip)]
        store: String,
        #[serde(flatten)]
        report: VerifyReport,
    },
    AgainstManifest {
        #[serde(skip)]
        store: String,
        #[serde(flatten)]
        report: StoreReport,
    },
    OfReferences {
        #[serde(skip)]
        store: String,
        #[serde(flatten)]
        report: ReferenceCheck,
    },
}

impl Request for VerifyRequest {
    type Report = Verification;

    fn run(&self, context: &Context<'_>) -> Result<Verification> {
        let (selection, resources) = (self.input.selection.if_any(), self.resources.resolve(context)?);
        let _budget = resources.enforce();
        let (stored, is_kerchunk) = self.input.open_to_verify(&self.store, &self.sources, context)?;
        let mut input = self.input.clone();
        // The version is the store's if that is a repository, and otherwise the sources'.
        let at = input.at.take_if(|_| stored.snapshot().is_some());
        let store = stored.location() + &at.map(|it| format!(" at {it}")).unwrap_or_default();
        if self.sources.is_empty() {
            if selection.is_some() || !self.input.join.reshape.is_empty() {
                let problem = "options that select or reshape, such as --vars and --sel, apply to a source. Name it before the store.";
                return Err(Error::Usage(problem.into()));
            }
            if input.at.is_some() {
                return Err(store::icechunk::no_repository("--at", &store));
            }
            let files = stored.referenced_files()?;
            if is_kerchunk || !files.is_empty() {
                let resolver = self.input.open_options(None, context)?.resolver(&self.store)?;
                let report = check_references(&files, &resolver, context.observer)?;
                return Ok(Verification::OfReferences { store, report });
            }
            let report = verify_store(stored, &resources, context.observer)?;
            return Ok(Verification::AgainstManifest { store, report });
        }
        let recorded = Provenance::read(&*stored)?;
        let opened = input.open(&self.sources, resources.scratch.as_deref(), recorded, context)?;
        let source = opened.location();
        let report = verify(opened, stored, &VerifyOptions { resources, selection }, context.observer)?;
        Ok(Verification::AgainstSource { source, store, report })
    }
}

impl Report for Verification {
    fn warnings(&self) -> Vec<String> {
        match self {
            Self::AgainstManifest { store, report } if report.arrays > 0 && !report.listed => {
                vec![format!("{store} cannot be listed, so stray objects were not looked for")]
            }
            _ => Vec::new(),
        }
    }
}
