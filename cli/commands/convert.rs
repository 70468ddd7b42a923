//! `zarrsmith convert`

use zarrsmith_converter::{
    ArrayReport, ConvertReport, ConvertRequest, HashKind, ReadPath, Result, grid_labels, shown,
};

use crate::flags::input::InputArgs;
use crate::flags::options::{LayoutArgs, ResourceArgs};
use crate::flags::precision::PrecisionArgs;
use crate::flags::pyramid::PyramidArgs;
use crate::flags::route::RouteArgs;
use crate::print::output::{Output, Status};
use crate::print::table::{counted, headings, listed, shape, size, table};
use crate::print::{precision, pyramid};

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
    route: RouteArgs,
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
    input: InputArgs,
    #[command(flatten)]
    resources: ResourceArgs,
}

impl ConversionArgs {
    pub fn request(self) -> Result<ConvertRequest> {
        let (sources, destination) = self.route.split()?;
        let LayoutArgs { zarr_format, chunks, shards, codec, shuffle, axes } = self.layout;
        let PyramidArgs { pyramid, tile, resampling } = self.pyramid;
        Ok(ConvertRequest {
            sources,
            destination,
            input: self.input.options(),
            resources: self.resources.options(),
            zarr_format: Some(zarr_format),
            chunks,
            shards,
            codec,
            shuffle,
            axes,
            precision: self.precision.precision,
            pyramid,
            tile,
            resampling,
            hash: Some(self.hash),
            reader: Some(self.reader),
            overwrite: self.overwrite,
            resume: self.resume,
            skip_unsupported: self.skip_unsupported,
            dry_run: self.dry_run,
            verify: self.verify,
            no_sync: self.no_sync,
        })
    }
}

pub fn run(args: Args, output: &Output) -> Result<Status> {
    let report = output.run(&args.conversion.request()?)?;
    output.summary(&report, || summary(&report))?;
    Ok(Status::Done)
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
    if let Some(join) = report.join.as_ref().filter(|it| it.files > 1 || it.dimension.is_some()) {
        let unpacked = join.unpacked.iter().map(|it| format!(" {it} is unpacked, as its packing differs."));
        let left_out = (join.left_out_steps > 0)
            .then(|| format!(" Left out {}.", counted(join.left_out_steps, "repeated step")));
        lines.push(format!("From {join}.{}", unpacked.chain(left_out).collect::<String>()));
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
    let coordinates = listed(report.coordinates.iter());
    let coordinates =
        if coordinates.is_empty() { coordinates } else { format!("Coordinates:\n{coordinates}\n") };
    format!("{}\n{coordinates}{}{}\n", table(&rows), precision::summary(&report.precision), lines.join("\n"))
}
