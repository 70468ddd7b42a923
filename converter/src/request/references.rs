//! What `--virtual` makes of a conversion and of an append, and how other requests open references.

use std::collections::BTreeSet;
use std::sync::Arc;

use serde::Deserialize;

use super::{CodecChoice, Context, ConvertRequest, EditRequest, InputOptions};
use crate::layout::{Shape, ZarrFormat};
use crate::model::split_path;
use crate::ops::append::AppendReport;
use crate::ops::convert::{ConvertOptions, ConvertReport};
use crate::ops::references::{
    KerchunkDestination, Opening, Pointer, ReferenceForm, VirtualOptions, require_no_commit, write_references,
};
use crate::source::{self, Inputs, KerchunkForm, KerchunkSite, OpenOptions, Reach, ReadPath, Source};
use crate::store::{self, PrefixChange, Resolver, Store, icechunk, is_url, redact};
use crate::transaction::{Destination, DestinationOptions};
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
        sources.iter().filter(|_| self.is_virtual).try_for_each(|it| Pointer::require_plain(it))
    }
}

/// The references at `location` as a Zarr store, which may reach any location.
pub fn open_references(location: &str) -> Result<Arc<dyn Store>> {
    let table =
        source::open_table(location, &OpenOptions { reach: Reach::Anywhere, ..OpenOptions::default() })?;
    Ok(Arc::new(table.ok_or_else(|| Error::Usage("there are no references here.".into()).about(location))?))
}

impl InputOptions {
    /// How references that are compared with the files at `sources`, or changed by them, are followed: also into
    /// their folders.
    pub(super) fn reaching(&self, sources: &[String], context: &Context<'_>) -> Result<OpenOptions> {
        let mut options = self.open_options(None, context)?;
        let folder = |it: &String| match is_url(it) {
            true => Some(split_path(&redact(it)).0.to_owned()).filter(|it| !it.ends_with('/')),
            false => Some(std::fs::canonicalize(it).ok()?.parent()?.display().to_string()),
        };
        options.allowed_locations.extend(sources.iter().filter_map(folder).collect::<BTreeSet<_>>());
        Ok(options)
    }

    /// The same for `arguments` that may be folders, patterns or lists.
    fn resolver_for(&self, home: &str, arguments: &[String], context: &Context<'_>) -> Result<Resolver> {
        // A list in a pipe can be read only once, and the command itself needs it.
        let is_pipe =
            |it: &String| it.strip_prefix('@').is_some_and(|list| !std::path::Path::new(list).is_file());
        let arguments: Vec<_> = arguments.iter().filter(|it| !is_pipe(it)).cloned().collect();
        let sources = Inputs::new(&self.open_options(None, context)?).expand(&arguments)?;
        self.reaching(&sources, context)?.resolver(home)
    }

    /// The store, the version of a repository or the kerchunk references at `location`, for comparing that with
    /// `sources`, and whether it is the last.
    pub(super) fn open_to_verify(
        &self,
        location: &str,
        sources: &[String],
        context: &Context<'_>,
    ) -> Result<(Arc<dyn Store>, bool)> {
        let (remote, resolver) =
            (self.buckets.for_destination(context)?, |home: &str| self.resolver_for(home, sources, context));
        if let Some(site) = KerchunkSite::at(location, &remote)?
            && let Some((table, _)) = site.read(resolver(location)?)?
        {
            return Ok((Arc::new(table), true));
        }
        Ok((icechunk::version_of(store::open(location, &remote)?, self.at.as_deref(), resolver)?, false))
    }
}

impl ConvertRequest {
    /// Fails if an option asks for what references cannot be.
    pub(super) fn check_references(&self) -> Result<()> {
        self.references.check(&self.sources)?;
        let is_kerchunk = !self.icechunk && KerchunkForm::of_name(&self.destination).is_some();
        let format = if is_kerchunk { ZarrFormat::V2 } else { ZarrFormat::V3 };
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
        append: impl FnOnce(&Destination, Arc<Pointer>) -> Result<AppendReport>,
    ) -> Result<Option<AppendReport>> {
        // The references are read and written outside the append itself.
        let _budget = self.resources.resolve(context)?.enforce();
        let (own, location) = (self.input.buckets.for_destination(context)?, &self.destination);
        let resolver = || {
            Ok::<_, Error>(
                self.input.resolver_for(location, &self.sources, context)?.undoing(&options.virtual_prefix),
            )
        };
        let site = KerchunkSite::at(location, &own)?;
        let kerchunk = site.map(|site| KerchunkDestination::open(site, resolver()?)).transpose()?.flatten();
        let is_virtual = options.is_virtual || kerchunk.is_some();
        ReferenceOptions { is_virtual, ..options.clone() }.check(&self.sources)?;
        let destination = match &kerchunk {
            Some((file, table)) => {
                require_no_commit(&self.commit, file.location())?;
                Destination::store(Arc::new(table.clone()))
            }
            None if is_virtual => {
                let options = DestinationOptions {
                    icechunk: false,
                    commit: self.commit.clone(),
                    no_sync: self.no_sync,
                };
                let destination = Destination::open(location, &own, &options)?;
                if !destination.is_repository() {
                    let problem =
                        "there are no references here to extend. Check the path, or leave out --virtual.";
                    return Err(Error::Usage(problem.into()).about(destination.location()));
                }
                destination.follow(resolver()?);
                destination
            }
            None => return Ok(None),
        };
        let earlier = destination.published().referenced_files()?;
        let pointer = Arc::new(Pointer::new(options.virtual_prefix.clone()).extending(&earlier));
        let mut report = append(&destination, pointer.clone())?;
        if let Some((file, table)) = kerchunk.as_ref().filter(|it| it.1.is_changed() && !self.dry_run) {
            file.publish(table, !self.no_sync)?;
        }
        let tally = lock(if self.dry_run { &pointer.found } else { &pointer.written }).clone();
        let (form, sources) = (
            kerchunk.map_or(ReferenceForm::Icechunk, |it| it.0.form()),
            self.input.buckets.for_sources(context)?,
        );
        let opening = Opening {
            branch: self.commit.branch()?,
            containers: destination.containers_for(&tally.files)?,
            earlier: earlier.first().map(|it| &it.location),
            ..Opening::new(form, destination.location(), &own, &sources)
        };
        report.references = Some(tally.report(&opening));
        Ok(Some(report))
    }
}
