//! From the sources that the user names to one source.

use std::collections::HashSet;
use std::path::Path;
use std::sync::Arc;

use super::{JoinOptions, Overlap, Series};
use crate::error::Place;
use crate::model::Selection;
use crate::source::{Inputs, Source};
use crate::{Error, Result};

/// One input as it is, or inputs that were prepared and joined.
pub enum Opened {
    One(Arc<dyn Source>),
    Series(Arc<Series>),
}

impl Opened {
    pub fn source(&self) -> Arc<dyn Source> {
        match self {
            Self::One(source) => Arc::clone(source),
            Self::Series(series) => series.clone(),
        }
    }
}

/// Opens everything that `arguments` name. What `selection` leaves out is not compared between files. The caller
/// still applies the selection.
pub fn open_all(
    inputs: &Inputs,
    arguments: &[String],
    selection: &Selection,
    join: &JoinOptions,
) -> Result<Opened> {
    let mut locations = inputs.expand(arguments)?;
    remove_repeats(&mut locations, join.overlap)?;
    refuse_local_paths(join)?;
    match &locations[..] {
        [] => Err(Error::Usage("give at least one source".into())),
        [only] if !join.orders_steps() && join.reshape.is_empty() && join.pad.is_empty() => {
            inputs.open(only).map(Opened::One)
        }
        _ => Ok(Opened::Series(Arc::new(Series::join(&locations, inputs.opener(), selection, join)?))),
    }
}

/// Without a coordinate, nothing later would notice that a file was given twice.
fn remove_repeats(locations: &mut Vec<String>, overlap: Overlap) -> Result<()> {
    let (mut seen, mut repeat) = (HashSet::new(), None);
    locations.retain(|location| {
        let is_new = seen.insert(std::fs::canonicalize(location).unwrap_or_else(|_| location.into()));
        repeat = repeat.take().or_else(|| (!is_new).then(|| location.clone()));
        is_new
    });
    match repeat.filter(|_| overlap == Overlap::Refuse) {
        Some(location) => Err(Place::file(location)
            .error("is given twice, so its steps would repeat", "Name it once, or pass --overlap first.")),
        None => Ok(()),
    }
}

/// The store records the labels, so a pattern must not spell out where the files lie on this machine.
pub(super) fn refuse_local_paths(join: &JoinOptions) -> Result<()> {
    for label in &join.label {
        let pattern = label.argument().trim_start_matches('^');
        let folders =
            Path::new(pattern).ancestors().filter(|it| it.is_absolute() && it.components().count() > 2);
        if let Some(folder) = folders.into_iter().find(|it| it.is_dir()) {
            return Err(Error::Usage(format!(
                "--label: the store would record the local folder {}. Leave it out of the pattern, which need match only a part of the path.",
                folder.display()
            )));
        }
    }
    Ok(())
}
