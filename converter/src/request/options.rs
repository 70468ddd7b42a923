//! The groups of options that several requests share.

use std::path::Path;
use std::sync::Arc;

use serde::{Deserialize, Deserializer};

use super::{Context, require_sources, require_within};
use crate::join::{JoinWishes, open_all};
use crate::model::{IndexRange, Selection};
use crate::source::{Inputs, OpenOptions, Preopened, Reach, Source};
use crate::store::{RemoteOptions, anywhere, is_url, local_path};
use crate::{Error, Provenance, Resources, Result, parse_size, text};

const MOST_THREADS: usize = 1024;

/// For `#[serde(deserialize_with)]`: a number of bytes, or a size such as `512MiB`.
pub fn size<'de, D: Deserializer<'de>>(from: D) -> Result<Option<u64>, D::Error> {
    text::one_with(from, parse_size)
}

/// What to take of the sources.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct SelectionOptions {
    /// Only these variables or groups, with the coordinates that they need.
    #[serde(deserialize_with = "text::list")]
    pub vars: Vec<String>,
    /// Variables or groups to leave out.
    #[serde(deserialize_with = "text::list")]
    pub drop: Vec<String>,
    /// Only this group, which becomes the root.
    #[serde(deserialize_with = "text::one")]
    pub group: Option<String>,
    /// Only these indices.
    #[serde(deserialize_with = "text::list")]
    pub select: Vec<IndexRange>,
}

impl SelectionOptions {
    /// The selection, with blanks around names trimmed.
    pub fn resolve(&self) -> Selection {
        let trimmed = |names: &[String]| -> Vec<_> {
            names.iter().map(|name| name.trim().to_owned()).filter(|name| !name.is_empty()).collect()
        };
        // `--vars "$UNSET"` must not mean all variables, so an only name that is blank stays, and is refused.
        let vars = Some(trimmed(&self.vars)).filter(|it| !it.is_empty()).unwrap_or_else(|| self.vars.clone());
        Selection {
            group: self.group.clone(),
            vars,
            drop: trimmed(&self.drop),
            ranges: self.select.clone(),
            skipped: Vec::new(),
        }
    }

    /// The selection, unless it takes everything.
    pub(super) fn if_any(&self) -> Option<Selection> {
        Some(self.resolve()).filter(|it| *it != Selection::default())
    }
}

/// How buckets are reached.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct BucketOptions {
    /// A server that takes the cloud's place.
    #[serde(deserialize_with = "text::one")]
    pub endpoint: Option<String>,
    /// Send no credentials.
    pub anonymous: bool,
    /// [`Self::endpoint`] for the sources alone.
    #[serde(deserialize_with = "text::one")]
    pub source_endpoint: Option<String>,
    /// [`Self::anonymous`] for the sources alone.
    pub source_anonymous: bool,
    /// Without other credentials, use the role of the cloud machine that this runs on.
    pub machine_identity: bool,
    /// The AWS profile.
    #[serde(deserialize_with = "text::one")]
    pub profile: Option<String>,
    /// [`Self::profile`] for the sources alone.
    #[serde(deserialize_with = "text::one")]
    pub source_profile: Option<String>,
    /// Each is `HOST=VARIABLE`: a web server, and the environment variable that holds its token.
    #[serde(deserialize_with = "text::list")]
    pub bearer: Vec<String>,
    /// Read a source's chunks that are refused with 403 as absent.
    pub forbidden_is_absent: bool,
    /// Requests under way at once, to each bucket.
    #[serde(deserialize_with = "text::one")]
    pub max_requests: Option<usize>,
    /// How often to repeat a request after a fault that may pass.
    #[serde(deserialize_with = "text::one")]
    pub retries: Option<u32>,
}

impl BucketOptions {
    /// How to reach the destination.
    pub fn for_destination(&self, context: &Context<'_>) -> Result<RemoteOptions> {
        require_within("--max-requests", self.max_requests, 1..=RemoteOptions::MOST_REQUESTS)?;
        RemoteOptions {
            endpoint: self.endpoint.clone(),
            profile: self.profile.clone(),
            bearers: self.bearer.clone(),
            anonymous: self.anonymous,
            machine_identity: self.machine_identity,
            most_requests: self.max_requests.unwrap_or(RemoteOptions::MOST_REQUESTS),
            retries: self.retries.unwrap_or(RemoteOptions::RETRIES),
            variables: context.variables.clone(),
            cancelled: context.cancelled.clone(),
            ..RemoteOptions::default()
        }
        .checked()
    }

    pub(super) fn for_sources(&self, context: &Context<'_>) -> Result<RemoteOptions> {
        Ok(RemoteOptions {
            endpoint: self.source_endpoint.clone().or(self.endpoint.clone()),
            anonymous: self.source_anonymous || self.anonymous,
            profile: self.source_profile.clone().or(self.profile.clone()),
            forbidden_is_absent: self.forbidden_is_absent,
            traffic: context.traffic.clone(),
            ..self.for_destination(context)?
        })
    }
}

/// How sources are reached, joined and cut.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct InputOptions {
    #[serde(flatten)]
    pub selection: SelectionOptions,
    /// Follow external links, external storage and virtual sources out of the source's folder.
    pub allow_outside: bool,
    /// Folders and URLs that references may reach, besides the folder that holds them.
    #[serde(deserialize_with = "text::many")]
    pub allow_location: Vec<String>,
    /// Read a Zarr source as it is, although another tool has changed it since its manifest was written.
    pub ignore_manifest: bool,
    /// The branch, tag or snapshot to read of an Icechunk repository, if not `main`.
    #[serde(deserialize_with = "text::one")]
    pub at: Option<String>,
    #[serde(flatten)]
    pub join: JoinWishes,
    #[serde(flatten)]
    pub buckets: BucketOptions,
    /// Disk space for copies of remote and unpacked files.
    #[serde(deserialize_with = "size")]
    pub download_cache: Option<u64>,
}

impl InputOptions {
    /// Checks the options. Copies of remote files will go to `scratch`.
    pub(super) fn open_options(&self, scratch: Option<&Path>, context: &Context<'_>) -> Result<OpenOptions> {
        self.join.check()?;
        Ok(OpenOptions {
            reach: if self.allow_outside { Reach::Anywhere } else { Reach::Folder },
            allowed_locations: self.allow_location.iter().map(|it| anywhere(it)).collect::<Result<_>>()?,
            remote: self.buckets.for_sources(context)?,
            scratch: scratch.map(Path::to_owned),
            download_cache: self.download_cache,
            cancelled: context.cancelled.clone(),
            preopened: Preopened(context.preopened.clone()),
            ignore_manifest: self.ignore_manifest,
            at: self.at.clone(),
        })
    }

    /// Opens `sources` as one, with what a store has `recorded` in place of the options that are not given. The
    /// caller applies the selection.
    pub fn open(
        &self,
        sources: &[String],
        scratch: Option<&Path>,
        recorded: Provenance,
        context: &Context<'_>,
    ) -> Result<Arc<dyn Source>> {
        require_sources(sources)?;
        let inputs = Inputs::new(&self.open_options(scratch, context)?);
        let selection = self.selection.if_any().unwrap_or(recorded.selection);
        match (open_all(&inputs, sources, &selection, &self.join.over(recorded.join)), sources) {
            (Err(error @ Error::Inapplicable { .. }), [only]) => Err(error.about(only)),
            (opened, _) => Ok(opened?.source()),
        }
    }
}

/// What a run may take from the machine. Whatever is not given is sized from the machine and its cgroup.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct ResourceOptions {
    /// The memory budget, in bytes.
    #[serde(deserialize_with = "size")]
    pub memory: Option<u64>,
    #[serde(deserialize_with = "text::one")]
    pub threads: Option<usize>,
    /// A folder for data between passes. A conversion also takes the URL of a bucket.
    #[serde(deserialize_with = "text::one")]
    pub scratch: Option<String>,
    /// The size of HDF5's chunk cache on the library path.
    #[serde(deserialize_with = "size")]
    pub chunk_cache: Option<u64>,
}

impl ResourceOptions {
    /// Checks the options, and adds what `context` says of the caller's memory.
    pub fn resolve(&self, context: &Context<'_>) -> Result<Resources> {
        require_within("--threads", self.threads, 1..=MOST_THREADS)?;
        let scratch =
            self.scratch.as_deref().map(|it| if is_url(it) { Ok(it.into()) } else { local_path(it) });
        Ok(Resources {
            memory: self.memory,
            threads: self.threads,
            scratch: scratch.transpose().map_err(|it| it.of_flag("--scratch"))?,
            chunk_cache: self.chunk_cache,
            host_bytes: context.host_bytes,
        })
    }
}
