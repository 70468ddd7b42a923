//! What `--virtual` makes of a conversion and of an append, and how other requests open references.

use std::sync::Arc;

use serde::Deserialize;

use super::{CodecChoice, Context, ConvertRequest, EditRequest, InputOptions};
use crate::layout::{Shape, ZarrFormat};
use crate::model::split_path;
use crate::ops::append::AppendReport;
use crate::ops::convert::{ConvertOptions, ConvertReport};
use crate::ops::references::{KerchunkDestination, Pointer, VirtualOptions, write_references};
use crate::source::{self, Inputs, KerchunkForm, KerchunkSite, OpenOptions, Reach, ReadPath, Source};
use crate::store::{PrefixChange, Store, is_url, redact};
use crate::transaction::Destination;
use crate::{Error, Result, lock, text};

/// Whether and how to point to the sources' chunks.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct ReferenceOptions {
    /// Point to the sources' chunks, and store only what cannot be pointed to.
    #[serde(rename = "virtual")]
    pub is_virtual: bool,
    /// Where the sources are served, if that is not where they are read.
    #[serde(deserialize_with = "text::many")]
    pub virtual_prefix: Vec<PrefixChange>,
}

impl ReferenceOptions {
    /// Fails if the options contradict each other, or if no reference could name one of the `sources`.
    pub(super) fn check(&self, sources: &[String]) -> Result<()> {
        if !self.is_virtual && !self.virtual_prefix.is_empty() {
            return Err(Error::Usage("--virtual-prefix applies to references. Pass --virtual too.".into()));
        }
        for argument in sources.iter().filter(|_| self.is_virtual) {
            let is_list = argument.starts_with('@');
            let listed = is_list.then(|| std::fs::read_to_string(&argument[1..]).ok()).flatten();
            listed
                .as_ref()
                .unwrap_or(argument)
                .lines()
                .try_for_each(|it| Pointer::require_plain(it.trim()))?;
        }
        Ok(())
    }
}

/// The references at `location` as a Zarr store, which may reach any location.
pub fn open_references(location: &str) -> Result<Arc<dyn Store>> {
    let table =
        source::open_table(location, &OpenOptions { reach: Reach::Anywhere, ..OpenOptions::default() })?;
    Ok(Arc::new(table.ok_or_else(|| Error::Usage("there are no references here.".into()).about(location))?))
}

impl InputOptions {
    /// How references that are compared with `sources`, or extended by them, are followed: also into their folders.
    pub(super) fn reaching(&self, sources: &[String], context: &Context<'_>) -> Result<OpenOptions> {
        let mut options = self.open_options(None, context)?;
        if !sources.is_empty() {
            let found = Inputs::new(&options).expand(sources)?;
            let folder = |it: &String| match is_url(it) {
                true => Some(split_path(&redact(it)).0.to_owned()).filter(|it| !it.ends_with('/')),
                false => Some(std::fs::canonicalize(it).ok()?.parent()?.display().to_string()),
            };
            let folders: std::collections::BTreeSet<_> = found.iter().filter_map(folder).collect();
            options.allowed_locations.extend(folders);
        }
        Ok(options)
    }

    /// The kerchunk references at `location`, if that is what is there, for comparing them with `sources`.
    pub(super) fn open_kerchunk(
        &self,
        location: &str,
        sources: &[String],
        context: &Context<'_>,
    ) -> Result<Option<Arc<dyn Store>>> {
        let Some(site) = KerchunkSite::at(location, &self.buckets.for_destination(context)?)? else {
            return Ok(None);
        };
        let found = site.read(self.reaching(sources, context)?.resolver(location)?)?;
        Ok(found.map(|it| Arc::new(it.0) as _))
    }
}

impl ConvertRequest {
    /// Fails if an option asks for what references cannot be.
    pub(super) fn check_references(&self) -> Result<()> {
        self.references.check(&self.sources)?;
        let format =
            if KerchunkForm::of_name(&self.destination).is_some() { ZarrFormat::V2 } else { ZarrFormat::V3 };
        let given = [
            ("--chunks", self.chunks.iter().any(|it| it.shape != Shape::Source)),
            ("--shards", self.shards.iter().any(|it| it.shape != Shape::None)),
            ("--codec", matches!(self.codec, Some(CodecChoice::Named(_)))),
            ("--shuffle", self.shuffle.is_some()),
            ("--precision", !self.precision.is_empty()),
            ("--pyramid", self.pyramid.is_some()),
            ("--hash", self.hash.is_some()),
            ("--reader library", self.reader == Some(ReadPath::Library)),
            ("--zarr-format", self.zarr_format.is_some_and(|it| it != format)),
        ];
        match given.into_iter().find(|it| it.1 && self.references.is_virtual) {
            Some((flag, _)) => Err(Error::Usage(format!(
                "{flag} cannot be used with --virtual, which keeps the sources' chunks as they are. Leave one out."
            ))),
            None => Ok(()),
        }
    }

    pub(super) fn write_references(
        &self,
        source: Arc<dyn Source>,
        options: &ConvertOptions,
        context: &Context<'_>,
    ) -> Result<ConvertReport> {
        let references = VirtualOptions {
            pointer: Pointer::new(self.references.virtual_prefix.clone()),
            sources: self.input.open_options(None, context)?,
        };
        write_references(source, &self.destination, options, &references, context.observer)
    }
}

impl EditRequest {
    /// Has `append` add references to the destination, if that holds kerchunk references or `options` ask for it.
    pub(super) fn append_references(
        &self,
        options: &ReferenceOptions,
        context: &Context<'_>,
        append: impl FnOnce(Destination, Arc<Pointer>) -> Result<AppendReport>,
    ) -> Result<Option<AppendReport>> {
        let own = self.input.buckets.for_destination(context)?;
        let site = KerchunkSite::at(&self.destination, &own)?;
        ReferenceOptions { is_virtual: options.is_virtual || site.is_some(), ..options.clone() }
            .check(&self.sources)?;
        let opened = match site {
            Some(site) => {
                let resolver = self.input.reaching(&self.sources, context)?.resolver(&self.destination)?;
                KerchunkDestination::open(site, resolver.undoing(&options.virtual_prefix))?
            }
            None => None,
        };
        let Some((file, table)) = opened else {
            let problem = "there are no references here to extend. Check the path, or leave out --virtual.";
            return if options.is_virtual {
                Err(Error::Usage(problem.into()).about(&self.destination))
            } else {
                Ok(None)
            };
        };
        let pointer = Arc::new(Pointer::new(options.virtual_prefix.clone()));
        let earlier = table.referenced_files()?;
        let mut report = append(Destination::store(Arc::new(table.clone())), pointer.clone())?;
        let tally = lock(if self.dry_run { &pointer.found } else { &pointer.written }).clone();
        tally.require_mostly_references(file.location())?;
        pointer.require_prefixes_used()?;
        let is_served = !earlier.is_empty() && earlier.iter().all(|it| is_url(&it.location));
        if let Some(local) = tally.files.iter().find(|it| is_served && !is_url(it)) {
            let (problem, remedy) =
                ("this file would be named by its path here", "Pass --virtual-prefix, or give its URL.");
            let example = redact(&earlier[0].location);
            return Err(Error::Usage(format!(
                "{problem}, and the others have URLs such as {example}. {remedy}"
            ))
            .about(local));
        }
        if table.is_changed() && !self.dry_run {
            file.publish(&table, !self.no_sync)?;
        }
        let sources = self.input.buckets.for_sources(context)?;
        report.references = Some(tally.report(file.form(), file.location(), &own, &sources));
        Ok(Some(report))
    }
}
