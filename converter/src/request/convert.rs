//! The request for a conversion.

use std::collections::HashSet;
use std::str::FromStr;

use serde::Deserialize;

use super::{Context, InputOptions, ReferenceOptions, Report, Request, ResourceOptions};
use crate::layout::{Codec, LayoutOptions, ShapeSpec, Shuffle, ZarrFormat};
use crate::model::{AxisNames, PerVariable};
use crate::ops::convert::{ConvertOptions, ConvertReport, convert};
use crate::source::ReadPath;
use crate::transaction::CommitOptions;
use crate::transform::precision::PrecisionSpec;
use crate::transform::pyramid::{LevelCount, Method, PyramidOptions, Tile};
use crate::zarr::manifest::HashKind;
use crate::{Error, Provenance, Result, text};

/// Converts files or stores to one Zarr store.
///
/// ```no_run
/// use zarrsmith_converter::{Context, ConvertRequest, Request};
///
/// let request = ConvertRequest {
///     sources: vec!["days/*.nc".into()],
///     destination: "cube.zarr".into(),
///     chunks: vec!["time=120,lat=10,lon=10".parse()?],
///     ..ConvertRequest::default()
/// };
/// println!("{} objects", request.run(&Context::default())?.objects);
/// # Ok::<(), zarrsmith_converter::Error>(())
/// ```
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct ConvertRequest {
    /// Files, folders, globs, `@` and a list of them, or Zarr stores; as paths or URLs.
    pub sources: Vec<String>,
    /// A folder or a URL.
    pub destination: String,
    #[serde(flatten)]
    pub input: InputOptions,
    #[serde(flatten)]
    pub resources: ResourceOptions,
    #[serde(flatten)]
    pub references: ReferenceOptions,
    #[serde(deserialize_with = "text::one")]
    pub zarr_format: Option<ZarrFormat>,
    #[serde(deserialize_with = "text::many")]
    pub chunks: Vec<ShapeSpec>,
    #[serde(deserialize_with = "text::many")]
    pub shards: Vec<ShapeSpec>,
    #[serde(deserialize_with = "text::one")]
    pub codec: Option<CodecChoice>,
    #[serde(deserialize_with = "text::one")]
    pub shuffle: Option<Shuffle>,
    /// Which dimension is which, where the metadata does not say.
    #[serde(deserialize_with = "text::one")]
    pub axes: Option<AxisNames>,
    /// How far floats may be rounded. Empty means lossless.
    #[serde(deserialize_with = "text::many")]
    pub precision: Vec<PrecisionSpec>,
    #[serde(deserialize_with = "text::one")]
    pub pyramid: Option<LevelCount>,
    /// The side of a chunk of a pyramid.
    #[serde(deserialize_with = "text::one")]
    pub tile: Option<Tile>,
    /// How a pyramid's levels are made.
    #[serde(deserialize_with = "text::many")]
    pub resampling: Vec<PerVariable<Method>>,
    /// The function with which the manifest hashes each chunk.
    #[serde(deserialize_with = "text::one")]
    pub hash: Option<HashKind>,
    #[serde(deserialize_with = "text::one")]
    pub reader: Option<ReadPath>,
    /// Replace a Zarr store, once the new one is complete.
    pub overwrite: bool,
    /// Keep the finished work of an interrupted run.
    pub resume: bool,
    /// Leave out variables that have no Zarr form, and record that.
    pub skip_unsupported: bool,
    /// Plan, and write nothing.
    pub dry_run: bool,
    /// Compare the store with the source before finishing.
    pub verify: bool,
    /// Do not wait for the disk.
    pub no_sync: bool,
    /// Make an Icechunk repository. One that exists is known by its content.
    pub icechunk: bool,
    #[serde(flatten)]
    pub commit: CommitOptions,
}

/// The codec of a new store.
#[derive(Clone, Copy, Debug)]
pub enum CodecChoice {
    Named(Codec),
    /// Each array keeps the codec that it has in the source.
    Source,
}

impl FromStr for CodecChoice {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        if text.trim().eq_ignore_ascii_case("source") {
            Ok(Self::Source)
        } else {
            text.parse().map(Self::Named)
        }
    }
}

impl ConvertRequest {
    fn layout(&self) -> Result<LayoutOptions> {
        let codec = match (self.codec, self.shuffle) {
            (Some(CodecChoice::Source), Some(_)) => {
                return Err(Error::Usage(
                    "--codec source keeps the source's shuffle. Leave out --shuffle.".into(),
                ));
            }
            (Some(CodecChoice::Named(codec)), _) => codec,
            _ => Codec::default(),
        };
        Ok(LayoutOptions {
            format: self.zarr_format.unwrap_or_default(),
            chunks: self.chunks.clone(),
            shards: self.shards.clone(),
            codec: self.shuffle.map_or(Ok(codec), |shuffle| codec.with_shuffle(shuffle))?,
            keeps_codec: matches!(self.codec, Some(CodecChoice::Source)),
            axes: self.axes.clone().unwrap_or_default(),
            ..LayoutOptions::default()
        })
    }

    fn pyramid_options(&self) -> Result<Option<PyramidOptions>> {
        if self.pyramid.is_none() && (self.tile.is_some() || !self.resampling.is_empty()) {
            return Err(Error::Usage(
                "--tile and --resampling describe a pyramid. Pass --pyramid too.".into(),
            ));
        }
        let (tile, resampling) = (self.tile.unwrap_or_default(), self.resampling.clone());
        Ok(self.pyramid.map(|levels| PyramidOptions { levels, tile, resampling }))
    }

    pub(super) fn options(&self, context: &Context<'_>) -> Result<ConvertOptions> {
        Ok(ConvertOptions {
            selection: self.input.selection.resolve(),
            layout: self.layout()?,
            precision: self.precision.clone(),
            pyramid: self.pyramid_options()?,
            resources: self.resources.resolve(context)?,
            reader: self.reader.unwrap_or_default(),
            hash: self.hash.unwrap_or_default(),
            remote: self.input.buckets.for_destination(context)?,
            overwrite: self.overwrite,
            resume: self.resume,
            skip_unsupported: self.skip_unsupported,
            dry_run: self.dry_run,
            verify: self.verify,
            no_sync: self.no_sync,
            icechunk: self.icechunk,
            commit: self.commit.clone(),
        })
    }
}

impl Request for ConvertRequest {
    type Report = ConvertReport;

    fn run(&self, context: &Context<'_>) -> Result<ConvertReport> {
        self.check_references()?;
        let options = self.options(context)?;
        let _budget = options.resources.enforce();
        let scratch = options.resources.scratch.as_deref();
        let source = self.input.open(&self.sources, scratch, Provenance::default(), context)?;
        if self.references.is_virtual {
            return self.write_references(source, &options, context);
        }
        if !context.preopened.is_empty() {
            if self.resume {
                let problem = "nothing tells whether it still has the values of the interrupted run";
                let refusal =
                    format!("--resume cannot be used, as {problem}. Pass --overwrite to start again.");
                return Err(Error::Usage(refusal).about(&source.location()));
            }
            return convert(source, &self.destination, &options, context.observer);
        }
        let advice = format!(
            "The conversion of {} is unfinished. Run the command again with --resume to go on, or with --overwrite to start again.",
            source.location()
        );
        context.resumable(advice, |observer| convert(source, &self.destination, &options, observer))
    }
}

impl Report for ConvertReport {
    fn warnings(&self) -> Vec<String> {
        let skipped = self.skipped.iter().map(|variable| format!("left out {variable}"));
        let remarks: HashSet<_> = self.remarks.iter().collect();
        skipped.chain(self.warnings.iter().filter(|it| !remarks.contains(it)).cloned()).collect()
    }

    fn notes(&self) -> Vec<String> {
        self.remarks.clone()
    }
}
