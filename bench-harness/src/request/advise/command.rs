//! The `convert` command that follows a piece of advice.

use std::path::Path;

use zarrsmith_converter::internals::{Array, Dataset};
use zarrsmith_converter::{ZarrFormat, shape_label};

use crate::advise::Advice;

/// The command's words. `shared` are the user's options that say what to take, which gives `dataset`.
pub fn words(
    sources: &[String],
    destination: Option<String>,
    shared: &[String],
    dataset: &Dataset,
    advice: &Advice,
) -> Vec<String> {
    let destination = destination.unwrap_or_else(|| destination_for(sources));
    let as_path = |path: &String| if path.starts_with('-') { format!("./{path}") } else { path.clone() };
    let mut words = vec!["zarrsmith".to_owned(), "convert".to_owned()];
    words.extend(sources.iter().chain([&destination]).map(as_path));
    words.extend_from_slice(shared);
    let mut add = |flag: &str, value: String| words.extend([flag.to_owned(), value]);
    for target in targets(dataset, advice) {
        add("--chunks", format!("{target}{}", shape_label(&advice.chunks)));
        if let Some(shards) = &advice.shards {
            add("--shards", format!("{target}{}", shape_label(shards)));
        }
    }
    add("--codec", advice.codec.codec.clone());
    if advice.codec.shuffle == "bit" {
        add("--shuffle", "bit".into());
    }
    if advice.zarr_format != ZarrFormat::default() {
        add("--zarr-format", advice.zarr_format.to_string());
    }
    words.extend((!dataset.unsupported.is_empty()).then(|| "--skip-unsupported".into()));
    words
}

/// The variables on the advised one's grid.
pub fn alike<'a>(dataset: &'a Dataset, advice: &Advice) -> impl Iterator<Item = &'a Array> {
    dataset.arrays.iter().filter(|array| {
        array.path == advice.variable
            || (array.shape == advice.shape
                && array.dimension_names() == advice.dimensions
                && !array.is_index_coordinate())
    })
}

/// What to put before a shape, so that it reaches those variables and no others.
fn targets(dataset: &Dataset, advice: &Advice) -> Vec<String> {
    let alike: Vec<_> = alike(dataset, advice).collect();
    let of_that_rank = dataset
        .arrays
        .iter()
        .filter(|array| array.shape.len() == advice.shape.len() && !array.is_index_coordinate());
    match of_that_rank.map(|array| &array.path).eq(alike.iter().map(|array| &array.path)) {
        true => vec![String::new()],
        false => alike.iter().map(|array| format!("/{}:", array.path)).collect(),
    }
}

/// A name in the current folder that is not the source's own.
fn destination_for(sources: &[String]) -> String {
    let path = Path::new(sources.first().map_or("", |source| source.trim_start_matches('@')));
    let is_one = sources.len() == 1 && !path.to_string_lossy().contains(['*', '?', '[', '{']);
    let stem = path.file_stem().filter(|_| is_one).map_or("out".into(), |stem| stem.to_string_lossy());
    let is_store = path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("zarr"));
    format!("{stem}{}.zarr", if is_store { "-rechunked" } else { "" })
}
