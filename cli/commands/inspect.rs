//! `zarrsmith inspect`

use std::collections::HashMap;

use serde::Serialize;
use zarrsmith_converter::{
    ArraySummary, InspectRequest, Inspection, Result, ancestors, grid_labels, split_path,
};

use crate::flags::input::InputArgs;
use crate::flags::request;
use crate::print::output::{Output, Status};
use crate::print::table::{counted, headings, size, table};

/// Show the tree, shapes, types, chunks, sizes and coordinates of files or a store
#[derive(clap::Args, Serialize)]
#[command(
    after_help = "Examples:\n  zarrsmith inspect sst.nc --attributes\n  zarrsmith inspect sst.zarr --json"
)]
pub struct Args {
    /// NetCDF or HDF5 files, folders, quoted globs, a @LIST of them, or Zarr stores
    #[arg(value_name = "SOURCE", required = true)]
    sources: Vec<String>,
    /// Show attributes too
    #[arg(long, short)]
    #[serde(skip)]
    attributes: bool,
    #[command(flatten)]
    #[serde(flatten)]
    input: InputArgs,
}

pub fn run(args: Args, output: &Output) -> Result<Status> {
    let found = output.run(&request::<InspectRequest>(&args)?)?;
    output.answer(&found, || tree(&found, args.attributes))?;
    Ok(Status::Done)
}

fn indented(path: &str) -> String {
    format!("{}{}", "  ".repeat(ancestors(path).count() - 1), split_path(path).1)
}

fn row(array: &ArraySummary) -> Vec<String> {
    let axis = |(name, length): (&String, &u64)| {
        format!("{name}={length}{}", if array.unlimited.contains(name) { "+" } else { "" })
    };
    let axes: Vec<_> = array.dimensions.iter().zip(&array.shape).map(axis).collect();
    let storage = &array.storage;
    let [chunks, shards] =
        grid_labels(storage.chunks.as_deref(), storage.shards.as_deref(), storage.rectilinear.as_ref());
    vec![
        indented(&array.path),
        array.dtype.clone(),
        format!("({})", axes.join(", ")),
        chunks.unwrap_or(if storage.chunks.is_some() { "-" } else { storage.kind }.into()),
        shards.unwrap_or("-".into()),
        if storage.filters.is_empty() { "-".into() } else { storage.filters.join(",") },
        size(array.bytes),
        size(storage.stored_bytes),
        storage.objects.to_string(),
    ]
}

fn tree(found: &Inspection, with_attributes: bool) -> String {
    let mut members: HashMap<_, Vec<_>> = HashMap::new();
    found.arrays.iter().for_each(|array| members.entry(split_path(&array.path).0).or_default().push(array));
    let columns =
        headings(&["name", "type", "shape", "chunks", "shards", "filters", "size", "stored", "objects"]);
    let (mut rows, mut attributes) = (vec![columns], vec![None]);
    for group in &found.groups {
        rows.push(vec![indented(&group.path) + "/"]);
        attributes.push(Some(&group.attributes));
        for array in members.remove(group.path.as_str()).into_iter().flatten() {
            rows.push(row(array));
            attributes.push(Some(&array.attributes));
        }
    }
    let rows: Vec<Vec<_>> =
        rows.iter().map(|row| row.iter().map(|cell| cell.replace('\n', "\\n")).collect()).collect();
    let mut text = format!("{} ({})\n\n", found.source, found.format);
    for (line, attributes) in table(&rows).lines().zip(attributes) {
        let indent = " ".repeat(line.len() - line.trim_start().len() + 4);
        text += &format!("{line}\n");
        text.extend(
            attributes
                .filter(|_| with_attributes)
                .into_iter()
                .flat_map(|it| it.iter())
                .map(|(name, value)| format!("{indent}{name} = {value}\n")),
        );
    }
    if !found.coordinates.is_empty() {
        text += "\nCoordinates:\n";
        text.extend(found.coordinates.iter().map(|extent| format!("  {extent}\n")));
    }
    let total = |of: fn(&ArraySummary) -> u64| found.arrays.iter().map(of).fold(0, u64::saturating_add);
    text += &format!(
        "\n{}: {} stored as {} in {}.\n",
        counted(found.arrays.len() as u64, "array"),
        size(total(|array| array.bytes)),
        size(total(|array| array.storage.stored_bytes)),
        counted(total(|array| array.storage.objects), "object")
    );
    text.extend(found.unsupported.iter().map(|variable| format!("Cannot be converted: {variable}\n")));
    text
}
