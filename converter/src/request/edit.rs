//! The requests that change a store with the values of new sources.

use serde::Deserialize;

use super::{Context, InputOptions, ReferenceOptions, Report, Request, ResourceOptions, require_sources};
use crate::model::IndexRange;
use crate::ops::append::{AppendOptions, AppendReport, append};
use crate::ops::edit::{EditOptions, EditReport, Sources};
use crate::ops::update::{UpdateOptions, update};
use crate::source::{Inputs, ReadPath};
use crate::transaction::{CommitOptions, Destination, DestinationOptions, Unfinished};
use crate::{Error, Result, text};

/// What [`AppendRequest`] and [`UpdateRequest`] share.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct EditRequest {
    /// As for a conversion.
    pub sources: Vec<String>,
    /// The store to change: a folder or a URL.
    pub destination: String,
    /// What is not given is taken from the store's record of its conversion.
    #[serde(flatten)]
    pub input: InputOptions,
    #[serde(flatten)]
    pub resources: ResourceOptions,
    #[serde(deserialize_with = "text::one")]
    pub reader: Option<ReadPath>,
    /// Compare every file with the store, also those that it has taken before and that have not changed since.
    pub reread: bool,
    /// Give up an unfinished append or update that this request does not cover.
    pub abandon: bool,
    /// Make every check and count the dirty chunks, and write nothing.
    pub dry_run: bool,
    /// Do not wait for the disk.
    pub no_sync: bool,
    #[serde(flatten)]
    pub commit: CommitOptions,
}

/// Adds the steps and variables of files that a store lacks. If anything is refused, nothing is changed.
///
/// ```no_run
/// use zarrsmith_converter::{AppendRequest, Context, Request};
///
/// let mut request = AppendRequest::default();
/// request.edit.sources.push("days/*.nc".into());
/// request.edit.destination = "cube.zarr".into();
/// println!("{} new steps", request.run(&Context::default())?.appended_steps);
/// # Ok::<(), zarrsmith_converter::Error>(())
/// ```
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct AppendRequest {
    #[serde(flatten)]
    pub edit: EditRequest,
    #[serde(flatten)]
    pub references: ReferenceOptions,
    /// Also replace the steps that the store has with other values.
    pub replace: bool,
    /// Where steps have no label, append files even if the store has files of their names.
    pub allow_repeats: bool,
}

/// Replaces values in a store, rewriting only the chunks in which any change.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct UpdateRequest {
    #[serde(flatten)]
    pub edit: EditRequest,
    /// Only these indices of the store. Without any, the sources' coordinates say where their values go.
    #[serde(deserialize_with = "text::list")]
    pub region: Vec<IndexRange>,
}

impl EditRequest {
    /// Has `work` change the store. If a failure leaves that unfinished, the error says how to go on.
    fn apply<T>(
        &self,
        context: &Context<'_>,
        opened: Option<&Destination>,
        work: impl FnOnce(Sources, &Destination, EditOptions) -> Result<T>,
    ) -> Result<T> {
        require_sources(&self.sources)?;
        let resources = self.resources.resolve(context)?;
        let _budget = resources.enforce();
        let inputs = Inputs::new(&self.input.open_options(resources.scratch.as_deref(), context)?);
        let options = EditOptions {
            selection: self.input.selection.resolve(),
            join: self.input.join.clone(),
            resources,
            reader: self.reader.unwrap_or_default(),
            reread: self.reread,
            abandon: self.abandon,
            dry_run: self.dry_run,
            no_sync: self.no_sync,
            pointer: None,
        };
        let (remote, is_in_memory) = (self.input.buckets.for_destination(context)?, opened.is_some());
        let repository =
            DestinationOptions { icechunk: false, commit: self.commit.clone(), no_sync: self.no_sync };
        let destination = match opened {
            Some(opened) => opened,
            None => &Destination::open(&self.destination, &remote, &repository)?,
        };
        let sources = Sources { locations: inputs.expand(&self.sources)?, open: inputs.opener() };
        if destination.is_repository() {
            destination
                .follow(self.input.reaching(&sources.locations, context)?.resolver(&self.destination)?);
        }
        work(sources, destination, options).map_err(|error| {
            let may_have_begun = matches!(error, Error::Cancelled | Error::Io { .. } | Error::Source { .. });
            match (may_have_begun && !is_in_memory).then(|| Unfinished::of(&**destination.published())) {
                Some(Ok(Some(it))) => {
                    error.advising(format!("{} has {it}. {}", destination.location(), it.remedy()))
                }
                _ => error,
            }
        })
    }
}

impl Request for AppendRequest {
    type Report = AppendReport;

    fn run(&self, context: &Context<'_>) -> Result<AppendReport> {
        let run = |opened: Option<&Destination>, pointer| {
            self.edit.apply(context, opened, |sources, destination, edit| {
                let edit = EditOptions { pointer, ..edit };
                let options =
                    AppendOptions { edit, replace: self.replace, allow_repeats: self.allow_repeats };
                append(sources, destination, &options, context.observer)
            })
        };
        let extended = self
            .edit
            .append_references(&self.references, context, |it, pointer| run(Some(it), Some(pointer)))?;
        extended.map_or_else(|| run(None, None), Ok)
    }
}

impl Request for UpdateRequest {
    type Report = EditReport;

    fn run(&self, context: &Context<'_>) -> Result<EditReport> {
        self.edit.apply(context, None, |sources, destination, edit| {
            let options = UpdateOptions { edit, region: self.region.clone() };
            update(sources, destination, &options, context.observer)
        })
    }
}

impl Report for EditReport {
    fn warnings(&self) -> Vec<String> {
        self.warnings.clone()
    }

    fn notes(&self) -> Vec<String> {
        self.notes.clone()
    }
}

impl Report for AppendReport {
    fn warnings(&self) -> Vec<String> {
        self.edit.warnings()
    }

    fn notes(&self) -> Vec<String> {
        self.edit.notes()
    }
}
