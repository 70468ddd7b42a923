//! `zarrsmith convert`

use zarrsmith_converter::layout::grid_labels;
use zarrsmith_converter::model::shown;
use zarrsmith_converter::ops::convert::ArrayReport;
use zarrsmith_converter::source::ReadPath;
use zarrsmith_converter::zarr::manifest::HashKind;
use zarrsmith_converter::{ConvertOptions, ConvertReport, Error, Result, convert};

use crate::flags::input::InputArgs;
use crate::flags::options::{LayoutArgs, ResourceArgs};
use crate::flags::precision::{self, PrecisionArgs};
use crate::flags::pyramid::{self, PyramidArgs};
use crate::flags::route::RouteArgs;
use crate::print::output::{Output, Status, with_advice};
use crate::print::table::{counted, headings, shape, size, table};

const EXAMPLES: &str = "\
Examples:
  zarrsmith convert sst.nc sst.zarr
  zarrsmith convert sst.nc sst.zarr --chunks time=-1,lat=10,lon=10 --shards auto --memory 512MiB
  zarrsmith convert scan.h5 scan.zarr --zarr-format 2 --group entry --skip-unsupported --verify
  zarrsmith convert 'days/*.nc' s3://bucket/cube.zarr --resume";

/// Convert files or a store to a Zarr store
#[derive(clap::Args)]
#[command(after_help = EXAMPLES, override_usage = "zarrsmith convert [OPTIONS] <SOURCE>... <DEST>")]
pub struct Args {
    #[command(flatten)]
    conversion: ConversionArgs,
}

/// What `convert` and `plan` share.
#[derive(clap::Args)]
pub struct ConversionArgs {
    #[command(flatten)]
    pub route: RouteArgs,
    /// Replace a Zarr store, once the new one is complete
    #[arg(long)]
    overwrite: bool,
    /// Finish an interrupted conversion
    #[arg(long)]
    resume: bool,
    /// Leave out variables that have no Zarr form, and record that in the store
    #[arg(long)]
    skip_unsupported: bool,
    /// Show the layout, passes, objects and memory, and write nothing
    #[arg(long)]
    dry_run: bool,
    /// Compare every value and attribute with the source afterwards
    #[arg(long)]
    verify: bool,
    /// Do not wait for the disk. A power cut soon after can then damage the store
    #[arg(long)]
    no_sync: bool,
    /// blake3 or sha256, for the manifest's hash of each chunk
    #[arg(long, value_name = "NAME", default_value_t)]
    hash: HashKind,
    /// auto, or library to have HDF5 or netCDF-C read every array
    #[arg(long, value_name = "PATH", default_value = "auto")]
    reader: ReadPath,
    #[command(flatten)]
    layout: LayoutArgs,
    #[command(flatten)]
    precision: PrecisionArgs,
    #[command(flatten)]
    pyramid: PyramidArgs,
    #[command(flatten)]
    pub input: InputArgs,
    #[command(flatten)]
    resources: ResourceArgs,
}

impl ConversionArgs {
    pub fn options(&self) -> Result<ConvertOptions> {
        Ok(ConvertOptions {
            selection: self.input.selection.selection(),
            layout: self.layout.options()?,
            precision: self.precision.precision.clone(),
            pyramid: self.pyramid.options(),
            resources: self.resources.resources(),
            reader: self.reader,
            hash: self.hash,
            remote: self.input.remote(),
            overwrite: self.overwrite,
            resume: self.resume,
            skip_unsupported: self.skip_unsupported,
            dry_run: self.dry_run,
            verify: self.verify,
            no_sync: self.no_sync,
        })
    }
}

pub fn run(Args { conversion: args }: Args, output: &Output) -> anyhow::Result<Status> {
    let ((sources, destination), options) = (args.route.split()?, args.options()?);
    let source = args.input.open(sources, args.resources.scratch())?;
    let location = source.location();
    output.catch_interrupts();
    let report = convert(source, destination, &options, output).map_err(|error| match error {
        Error::Cancelled | Error::Io { .. } if output.has_started() => with_advice(error, format!("The conversion of {location} is unfinished. Run the command again with --resume to go on, or with --overwrite to start again.")),
        other => other.into(),
    })?;
    warn(&report, output);
    output.summary(&report, || summary(&report))?;
    Ok(Status::Done)
}

pub fn warn(report: &ConvertReport, output: &Output) {
    report.skipped.iter().for_each(|variable| output.warn(format_args!("left out {variable}")));
    report.warnings.iter().for_each(|warning| output.warn(warning));
}

fn row(array: &ArrayReport) -> Vec<String> {
    let reader = match (array.reader, &array.reader_reason) {
        _ if array.copied => "copied".into(),
        (ReadPath::Parallel, _) => "parallel".into(),
        (ReadPath::Library, None) => "library".into(),
        (ReadPath::Library, Some(reason)) => format!("library ({reason})"),
    };
    let [chunks, shards] =
        grid_labels(Some(&array.chunks), array.shards.as_deref(), array.rectilinear.as_ref());
    vec![
        shown(&array.path).into(),
        array.dtype.clone(),
        shape(Some(&array.shape)),
        chunks.unwrap_or("-".into()),
        shards.unwrap_or("-".into()),
        array.objects.to_string(),
        size(array.bytes),
        array.stored_bytes.map_or("-".into(), size),
        array.passes.to_string(),
        reader + &array.copy_obstacle.as_ref().map(|it| format!("; not copied: {it}")).unwrap_or_default(),
    ]
}

pub fn summary(report: &ConvertReport) -> String {
    let columns = headings(&[
        "array", "type", "shape", "chunks", "shards", "objects", "size", "stored", "passes", "reader",
    ]);
    let rows: Vec<_> = [columns].into_iter().chain(report.arrays.iter().map(row)).collect();
    let ConvertReport { destination, zarr_format, seconds, .. } = report;
    let (arrays, objects) = (counted(report.arrays.len() as u64, "array"), counted(report.objects, "object"));
    let (bytes, budget) = (size(report.bytes), size(report.memory_budget_bytes));
    let mut lines = match report.stored_bytes {
        Some(stored) => vec![
            format!(
                "Wrote {destination} (Zarr v{zarr_format}): {arrays}, {bytes} stored as {} in {objects}.",
                size(stored)
            ),
            format!(
                "Took {seconds:.2} s ({}/s) on {}, with a peak memory of {} in a budget of {budget}.",
                size((report.bytes as f64 / seconds) as u64),
                counted(report.threads as u64, "thread"),
                size(report.peak_memory_bytes)
            ),
        ],
        None if report.dry_run => vec![
            format!(
                "Would write {destination} (Zarr v{zarr_format}): {arrays}, {bytes} in up to {objects}. Nothing was written."
            ),
            format!(
                "Would use {}, and {} of memory in a budget of {budget}.",
                counted(report.threads as u64, "thread"),
                size(report.planned_memory_bytes)
            ),
        ],
        None if report.verified => vec![format!("{destination} was finished already.")],
        None => vec![
            format!("Planned {destination} (Zarr v{zarr_format}): {arrays}, {bytes} in up to {objects}."),
            format!(
                "Each process uses {}, and {} of memory in a budget of {budget}.",
                counted(report.threads as u64, "thread"),
                size(report.planned_memory_bytes)
            ),
        ],
    };
    if let Some(join) = &report.join {
        let unpacked = join.unpacked.iter().map(|it| format!(" {it} is unpacked, as its packing differs."));
        lines.push(format!("From {join}.{}", unpacked.collect::<String>()));
    }
    lines.extend(report.pyramid.as_ref().map(pyramid::summary));
    if report.scratch_bytes > 0 {
        lines.push(format!(
            "{} passes, through {} of scratch space.",
            report.passes,
            size(report.scratch_bytes)
        ));
    }
    if report.resumed_objects > 0 && report.stored_bytes.is_some() {
        lines.push(format!("Kept {} of the interrupted run.", counted(report.resumed_objects, "object")));
    }
    if report.verified {
        lines.push(format!(
            "Verified: every value and attribute equals the source{}.",
            precision::proviso(&report.precision)
        ));
    }
    format!("{}\n{}{}\n", table(&rows), precision::summary(&report.precision), lines.join("\n"))
}
