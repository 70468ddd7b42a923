//! List files: one file, folder, pattern or URL a line.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use super::find::find;
use crate::error::Place;
use crate::store::is_url;
use crate::{Error, Result};

/// Room for several hundred thousand paths.
const MOST_BYTES: u64 = 64 << 20;
const QUOTES: [(char, char); 4] = [('"', '"'), ('\'', '\''), ('“', '”'), ('‘', '’')];

/// The locations that the list at `path` names, in its order.
pub(super) fn read(path: &Path) -> Result<Vec<String>> {
    let (place, mut bytes) = (Place::file(path.display()), Vec::new());
    let read = File::open(path).and_then(|file| file.take(MOST_BYTES + 1).read_to_end(&mut bytes));
    if read.map_err(Error::io("read the list", path.display()))? as u64 > MOST_BYTES {
        return Err(
            place.error("is too long for a list of files, at over 64 MiB", "Give folders or patterns.")
        );
    }
    // A byte-order mark overrides the encoding.
    let (text, _, is_malformed) = encoding_rs::UTF_8.decode(&bytes);
    if is_malformed || text.contains('\0') {
        let problem = "is not a list of files in UTF-8, or in UTF-16 with a byte-order mark";
        return Err(place.error(problem, "Save it as UTF-8 text, with one path a line."));
    }
    let mut locations = Vec::new();
    for (line, number) in text.replace("\r\n", "\n").split(['\n', '\r']).zip(1..) {
        // Lists that were put together with `cat` have a byte-order mark for each part.
        let line = line.trim_start_matches('\u{feff}').trim();
        if !line.is_empty() && !line.starts_with('#') {
            locations.extend(resolve(path, number, unquoted(line))?);
        }
    }
    if locations.is_empty() {
        return Err(place.error("lists no file", "Write one path a line."));
    }
    Ok(locations)
}

fn unquoted(line: &str) -> &str {
    let inside = QUOTES.iter().find_map(|&(open, close)| line.strip_prefix(open)?.strip_suffix(close));
    inside.filter(|it| !it.is_empty()).unwrap_or(line)
}

/// A relative name may start from the list's folder or from the working one, unless that leaves a doubt.
fn resolve(list: &Path, number: u64, name: &str) -> Result<Vec<String>> {
    if is_url(name) {
        return Ok(vec![name.into()]);
    }
    let refusal = |problem: &str, remedy| {
        Place::file(list.display()).error(format!("line {number}: {name:?} {problem}"), remedy)
    };
    let real = |paths: &[String]| paths.iter().map(|it| std::fs::canonicalize(it).ok()).collect::<Vec<_>>();
    let (beside, here) = (find(list.parent().unwrap_or(Path::new("")), name)?, find(Path::new(""), name)?);
    match (beside.is_empty(), here.is_empty()) {
        (true, true) if name.contains('\\') => {
            Err(refusal("matches no file", "Separate folders with /, not \\."))
        }
        (true, true) => Err(refusal(
            "matches no file",
            "Write one path a line, with nothing else on it, or start the line with #.",
        )),
        (true, false) => Ok(here),
        (false, false) if beside != here && real(&beside) != real(&here) => {
            Err(refusal("exists both beside the list and in the working folder", "Write the whole path."))
        }
        (false, _) => Ok(beside),
    }
}
