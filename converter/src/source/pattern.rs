//! Names with wildcards, in a folder or a bucket. The glob crate's own walk panics at a name that is not UTF-8.

use std::collections::BTreeSet;
use std::path::Path;

use glob::{MatchOptions, Pattern};

use crate::{Error, Result};

/// The names directly inside a folder.
#[derive(Default)]
pub struct Listing {
    /// Those that a pattern may end in.
    pub entries: Vec<String>,
    pub folders: Vec<String>,
}

type List<'a> = dyn Fn(&str) -> Result<Listing> + 'a;

pub fn is_pattern(name: &str) -> bool {
    name.contains(['*', '?', '['])
}

/// The paths that match `pattern` below `folder`. Only folders that can hold a match are listed.
pub fn matches(folder: &str, pattern: &str, list: &List<'_>) -> Result<BTreeSet<String>> {
    let (parts, mut found) =
        (pattern.split('/').filter(|it| !it.is_empty()).collect::<Vec<_>>(), BTreeSet::new());
    if let Some(error) = parts.iter().find_map(|part| Pattern::new(part).err()) {
        return Err(Error::Usage(format!("{pattern} is no file, and no valid pattern: {}", error.msg)));
    }
    search(folder, &parts, list, &mut found).map(|()| found)
}

fn search(folder: &str, parts: &[&str], list: &List<'_>, found: &mut BTreeSet<String>) -> Result<()> {
    let Some((&part, rest)) = parts.split_first() else { return Ok(()) };
    let inside = |name: &str| Path::new(folder).join(name).display().to_string();
    if !is_pattern(part) && !rest.is_empty() {
        return search(&inside(part), rest, list, found);
    }
    let (pattern, Listing { entries, folders }) = (Pattern::new(part).unwrap_or_default(), list(folder)?);
    let options = MatchOptions { require_literal_leading_dot: true, ..MatchOptions::new() };
    let matching = |name: &String| pattern.matches_with(name, options).then(|| inside(name));
    if rest.is_empty() {
        found.extend(entries.iter().filter_map(matching));
    }
    let is_deep = part == "**";
    if is_deep {
        search(folder, rest, list, found)?;
    }
    let mut inner = folders.iter().filter_map(matching);
    inner.try_for_each(|inner| search(&inner, if is_deep { parts } else { rest }, list, found))
}
