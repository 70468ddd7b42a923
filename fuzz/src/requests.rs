//! Parsers that are reached through a whole request: labels, selections and archives.

use std::fs;

use serde_json::{Map, Value, json};
use zarrsmith_converter::{Context, InspectRequest, Provenance, Request, set_worker_command};

/// Lines of `OPTION VALUE` that join and reshape the two files in `days/`.
pub fn join_options(text: &str) -> bool {
    const OPTIONS: [&str; 10] =
        ["label", "sel", "select", "every", "rename", "attr", "unpack", "wrap_lon", "pad", "concat"];
    let option = |line: &str| {
        let (name, value) = line.split_once(' ').filter(|(name, _)| OPTIONS.contains(name))?;
        Some((name.to_owned(), json!(value)))
    };
    let days = [1, 3].map(|day| format!("{}/days/r1-2020010{day}.nc", env!("CARGO_MANIFEST_DIR")));
    opens(&days, text.lines().filter_map(option).collect())
}

/// A line with the file's extension, then a zip, gzip or bzip2 file.
pub fn archive(bytes: &[u8]) -> bool {
    let extension =
        ["zip", "gz", "bz2"].into_iter().find(|it| bytes.starts_with(format!("{it}\n").as_bytes()));
    let (Some(extension), Ok(folder)) = (extension, tempfile::tempdir()) else { return false };
    let path = folder.path().join(format!("packed.{extension}"));
    fs::write(&path, &bytes[extension.len() + 1..]).is_ok()
        && opens(&[path.display().to_string()], Map::new())
}

fn opens(sources: &[String], options: Map<String, Value>) -> bool {
    // HDF5 is not ours to fuzz, and a worker would be this program again.
    set_worker_command("false".into(), Vec::new());
    let Ok(InspectRequest { input, .. }) = InspectRequest::from_keywords(options) else { return false };
    let source = input.open(sources, None, Provenance::default(), &Context::default());
    source.is_ok_and(|it| crate::reads(&*it))
}
