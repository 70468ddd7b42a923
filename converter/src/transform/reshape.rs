//! Changes each file as it is opened: `--rename`, `--attr` and `--unpack`, then `--wrap-lon` and `--sel`.

mod attributes;
mod rename;
mod sel;
mod unpack;
mod wrap;

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::fmt::Display;
use std::sync::{Arc, Mutex};

use super::View;
use super::coordinate::Extent;
use crate::model::{Dataset, Reshaping, is_named, join_path};
use crate::source::{Source, natural_order};
use crate::{Error, Result, lock};

/// How many names are kept to suggest one for a name that no file has.
const MOST_NAMES: usize = 2_000;

/// Applies one [`Reshaping`] to any number of files, and remembers which of its names they had.
pub struct Reshaper {
    reshaping: Reshaping,
    /// The group that becomes the root of the store.
    root: String,
    seen: Mutex<Seen>,
}

#[derive(Default)]
struct Seen {
    /// Each flag that has met its name in some file, with its value.
    used: HashSet<String>,
    /// The names of variables and dimensions, before and after renaming.
    old_names: BTreeSet<String>,
    names: BTreeSet<String>,
    /// For each name in `--sel`, the first and the last file that have it, each with its extent. Files are opened in
    /// no fixed order, so their names decide.
    extents: BTreeMap<String, [(String, Extent); 2]>,
}

impl Reshaper {
    /// Paths, and attributes without a variable, are taken inside `group`, which is to become the root.
    pub fn new(reshaping: Reshaping, group: Option<&str>) -> Self {
        Self { reshaping, root: group.unwrap_or_default().trim_matches('/').into(), seen: Mutex::default() }
    }

    /// `file` after `--rename`, `--attr` and `--unpack`.
    pub fn before_labels(&self, file: Arc<dyn Source>) -> Result<Arc<dyn Source>> {
        let Reshaping { rename, attr, unpack, .. } = &self.reshaping;
        if rename.is_empty() && attr.is_empty() && unpack.is_empty() {
            return Ok(file);
        }
        remember_names(&mut lock(&self.seen).old_names, file.dataset());
        let (location, mut view) = (file.location(), View::editable(file)?);
        let about = |error: Error| error.about(&location);
        rename::apply(self, view.dataset_mut()).map_err(about)?;
        remember_names(&mut lock(&self.seen).names, view.dataset());
        attributes::apply(self, view.dataset_mut()).map_err(about)?;
        unpack::apply(self, &mut view).map_err(about)?;
        Ok(Arc::new(view))
    }

    /// `file` after `--wrap-lon` and `--sel`, unless `--sel` leaves nothing of it.
    pub fn after_labels(&self, mut file: Arc<dyn Source>) -> Result<Option<Arc<dyn Source>>> {
        let location = file.location();
        if let Some(wrap) = self.reshaping.wrap_lon {
            file = wrap::apply(self, file, wrap).map_err(|error| error.about(&location))?;
        }
        if self.reshaping.sel.is_empty() {
            return Ok(Some(file));
        }
        remember_names(&mut lock(&self.seen).names, file.dataset());
        sel::apply(self, file).map_err(|error| error.about(&location))
    }

    /// Fails if no file so far had one of the names in `asked`, or a value in one of its ranges.
    pub fn require_used(&self, asked: &Reshaping) -> Result<()> {
        let seen = lock(&self.seen);
        let is_unused = |flag: &str, value: &dyn Display| !seen.used.contains(&format!("{flag} {value}"));
        let unknown = |kind, name: &str, flag, known: &BTreeSet<String>| {
            Err(Error::unknown_name(kind, name, flag, known.iter().map(String::as_str)))
        };
        if let Some(rename) = asked.rename.iter().find(|it| is_unused("--rename", it)) {
            return unknown("variable or dimension", &rename.old, "--rename", &seen.old_names);
        }
        if let Some(node) =
            asked.attr.iter().filter(|it| is_unused("--attr", it)).find_map(|it| it.node.as_ref())
        {
            if ["proj", "spatial"].contains(&node.as_str()) {
                return Err(Error::Usage(format!(
                    "--attr: there is no variable {node}. If the attribute's own name starts with {node}:, write :{node}:NAME=TEXT for the root, or VAR:{node}:NAME=TEXT."
                )));
            }
            return unknown("variable or group", node, "--attr", &seen.names);
        }
        let mut unpacked = asked.unpack.iter().filter(|it| is_unused("--unpack", it));
        if let Some(name) = unpacked.find_map(|it| it.variable.as_ref()) {
            return unknown("variable", name, "--unpack", &seen.names);
        }
        if asked.wrap_lon.is_some() && is_unused("--wrap-lon", &"") {
            return Err(Error::Usage(
                "--wrap-lon: no variable holds longitudes. Mark the one that does, as in --attr x:units=degrees_east.".into(),
            ));
        }
        match asked.sel.iter().find(|it| is_unused("--sel", it)) {
            Some(range) if !seen.extents.contains_key(&range.name) && is_unused("--sel", &range.name) => {
                unknown("coordinate", &range.name, "--sel", &seen.names)
            }
            Some(range) => Err(Error::Usage(format!(
                "--sel {range} matches no value. {}",
                seen.advice(Some(&range.name))
            ))),
            None => Ok(()),
        }
    }

    /// The error for a run in which `--sel` has left nothing of any file.
    pub fn nothing_selected(&self) -> Error {
        self.require_used(&Reshaping { sel: self.reshaping.sel.clone(), ..Reshaping::default() })
            .err()
            .unwrap_or_else(|| {
                let advice = lock(&self.seen).advice(None);
                Error::Usage(format!("--sel: no value lies in all the ranges at once. {advice}"))
            })
    }

    fn mark_used(&self, flag: &str, value: &dyn Display) {
        lock(&self.seen).used.insert(format!("{flag} {value}"));
    }

    fn remember_extent(&self, name: &str, file: String, extent: Extent) {
        let (mut seen, new) = (lock(&self.seen), (file, extent));
        let [first, last] = seen.extents.entry(name.into()).or_insert_with(|| [new.clone(), new.clone()]);
        if natural_order(&new.0, &first.0).is_lt() {
            *first = new;
        } else if natural_order(&new.0, &last.0).is_gt() {
            *last = new;
        }
    }

    /// Whether the user's `name` means the node at `path`.
    fn means(&self, name: &str, path: &str) -> bool {
        is_named(path, name)
            || (!self.root.is_empty() && join_path(&self.root, name.trim_matches('/')) == path)
    }
}

impl Seen {
    /// What the files hold of the coordinate `name`, or of all that `--sel` names.
    fn advice(&self, name: Option<&str>) -> String {
        let describe = |[first, last]: &[(String, Extent); 2]| match first.1 == last.1 {
            true => format!("The source has {}. ", first.1),
            false => format!("The first file has {}, and the last has {}. ", first.1, last.1),
        };
        let extents = self.extents.iter().filter(|(own, _)| name.is_none_or(|it| it == *own));
        extents.map(|(_, it)| describe(it)).collect::<String>() + "Choose values that it has."
    }
}

fn remember_names(names: &mut BTreeSet<String>, dataset: &Dataset) {
    let dimensions = dataset.arrays.iter().flat_map(|it| &it.dimensions).map(|it| &it.name);
    for name in dataset.arrays.iter().map(|it| &it.path).chain(dimensions) {
        if names.len() < MOST_NAMES && !names.contains(name) {
            names.insert(name.clone());
        }
    }
}
