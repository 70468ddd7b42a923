//! `zarrsmith convert`

use zarrsmith_converter::{ArrayReport, ConvertReport, ReadPath, Result, grid_labels, shown};

use crate::flags::conversion::ConversionArgs;
use crate::print::output::{Output, Status};
use crate::print::table::{counted, headings, listed, shape, size, table};
use crate::print::{commit, precision, pyramid};

const EXAMPLES: &str = "\
Examples:
  zarrsmith convert sst.nc sst.zarr --verify
  zarrsmith convert days/ cube.zarr --chunks time=-1,lat=10,lon=10 --memory 2GB
  zarrsmith convert scan.h5 scan.zarr --zarr-format 2 --group entry
  zarrsmith convert 'days/*.nc' s3://bucket/cube.zarr --resume";

/// Convert files or a store to a Zarr store
#[derive(clap::Args)]
#[command(after_help = EXAMPLES, override_usage = "zarrsmith convert [OPTIONS] <SOURCE>... <DEST>")]
pub struct Args {
    #[command(flatten)]
    conversion: ConversionArgs,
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
        // Most of the data stays in the sources, so the stored size says nothing of compression.
        Some(_) if report.references.is_some() => {
            vec![format!("Wrote {destination} (Zarr v{zarr_format}) in {seconds:.2} s: {arrays}, {bytes}.")]
        }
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
    lines.extend(report.icechunk.as_ref().map(commit::summary));
    if report.verified {
        lines.push(format!(
            "Verified: every value and attribute equals the source{}.",
            precision::proviso(&report.precision)
        ));
    }
    lines.extend(report.references.as_ref().map(|it| it.to_string().trim_end().to_owned()));
    let coordinates = listed(report.coordinates.iter());
    let coordinates =
        if coordinates.is_empty() { coordinates } else { format!("Coordinates:\n{coordinates}\n") };
    format!("{}\n{coordinates}{}{}\n", table(&rows), precision::summary(&report.precision), lines.join("\n"))
}
