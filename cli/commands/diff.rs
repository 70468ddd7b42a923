//! `zarrsmith diff`

use serde::Serialize;
use serde_json::Value;
use zarrsmith_converter::{
    ArrayDiff, ChunkRange, DiffKind, DiffRequest, MetadataDiff, Result, StoreDiff, shown,
};

use crate::flags::options::ResourceArgs;
use crate::flags::remote::BucketArgs;
use crate::flags::request;
use crate::print::output::{Output, Status};
use crate::print::table::{counted, listed};

const LONGEST_VALUE: usize = 60;

const EXAMPLES: &str = "\
Examples:
  zarrsmith diff yesterday.zarr today.zarr
  zarrsmith diff cube.zarr s3://bucket/cube.zarr --json

It reads only the chunks that the manifests leave in doubt. Exit status: 0 equal, 1 different.";

/// List the metadata and chunks in which two stores differ
#[derive(clap::Args, Serialize)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// A folder or a URL
    #[arg(value_name = "STORE")]
    first: String,
    /// The store to compare it with
    #[arg(value_name = "OTHER")]
    second: String,
    /// The version of an Icechunk repository. It is a branch, tag or snapshot of STORE, and given again, of OTHER
    /// [default: main]
    #[arg(long, value_name = "REF")]
    at: Vec<String>,
    /// Follow a repository's virtual references out of its folder
    #[arg(long)]
    allow_outside: bool,
    /// Let virtual references reach this folder or URL. Repeatable
    #[arg(long, value_name = "PREFIX")]
    allow_location: Vec<String>,
    #[command(flatten)]
    #[serde(flatten)]
    buckets: BucketArgs,
    #[command(flatten)]
    #[serde(flatten)]
    resources: ResourceArgs,
}

pub fn run(args: Args, output: &Output) -> Result<Status> {
    let StoreDiff { locations: [from, to], report } = output.run(&request::<DiffRequest>(&args)?)?;
    if report.equal {
        output.summary(&report, || format!("{from} and {to} have the same metadata and chunks.\n"))?;
        return Ok(Status::Done);
    }
    output.answer(&report, || {
        let metadata = (!report.metadata.is_empty())
            .then(|| format!("Metadata:\n{}", listed(report.metadata.iter().map(metadata_line))));
        let sections: String = metadata.into_iter().chain(report.arrays.iter().map(array_lines)).collect();
        format!("From {from} to {to}:\n{sections}")
    })?;
    Ok(Status::Failed)
}

fn brief(value: &Value) -> String {
    let text = value.to_string();
    text.char_indices().nth(LONGEST_VALUE).map_or(text.clone(), |(end, _)| format!("{}...", &text[..end]))
}

fn metadata_line(MetadataDiff { path, field, kind, before, after }: &MetadataDiff) -> String {
    let [before, after] = [before, after].map(|value| match field {
        Some(_) => brief(value),
        None => value.as_str().unwrap_or_default().into(),
    });
    let subject =
        format!("{}:{}", shown(path), field.as_ref().map(|it| format!(" {it}")).unwrap_or_default());
    match kind {
        DiffKind::Changed => format!("changed {subject} {before} -> {after}"),
        DiffKind::Added => format!("added   {subject} {after}"),
        DiffKind::Removed => format!("removed {subject} {before}"),
    }
}

fn array_lines(array: &ArrayDiff) -> String {
    let path = shown(&array.path);
    if let Some(what) = array.mismatch {
        return format!("{path}: the {what} differs, so its chunks cannot be compared.\n");
    }
    let spans =
        |pairs: &[[u64; 2]]| pairs.iter().map(|[start, stop]| format!("{start}:{stop}")).collect::<Vec<_>>();
    let line = |ChunkRange { kind, chunks, indices }: &ChunkRange| {
        // As --region takes them.
        let mut indices = spans(indices);
        indices
            .iter_mut()
            .zip(array.dimensions.iter().flatten())
            .for_each(|(it, name)| *it = format!("{name}={it}"));
        let kind = format!("{kind:?}").to_lowercase();
        format!("{kind:7} chunks [{}]  {}", spans(chunks).join(", "), indices.join(",")).trim_end().to_owned()
    };
    let rest = if array.ranges_truncated { "  and others, too scattered to list\n" } else { "" };
    let (changed, total) = (array.changed_chunks, counted(array.total_chunks, "chunk"));
    format!("{path}: {changed} of {total}:\n{}{rest}", listed(array.ranges.iter().map(line)))
}
