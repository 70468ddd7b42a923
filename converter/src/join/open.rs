//! From the sources that the user names to one source.

use std::collections::HashSet;
use std::sync::Arc;

use super::{JoinOptions, Overlap, Series};
use crate::error::Place;
use crate::model::Selection;
use crate::source::{Inputs, Source};
use crate::{Error, Result};

/// One input as it is, or several that were joined.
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
    if !join.reshape.is_empty() {
        let reshaper =
            Arc::new(crate::transform::Reshaper::new(join.reshape.clone(), selection.group.as_deref()));
        let (inputs, shared) = (inputs.clone(), Arc::clone(&reshaper));
        let open = move |location: &str| shared.after_labels(shared.before_labels(inputs.open(location)?)?);
        let mut selected = Vec::new();
        for location in locations {
            selected.extend(open(&location)?.map(|_| location));
        }
        reshaper.require_used(&join.reshape)?;
        if selected.is_empty() {
            return Err(reshaper.nothing_selected());
        }
        let open = Box::new(move |location: &str| open(location)?.ok_or_else(|| reshaper.nothing_selected()));
        return Ok(Opened::Series(Arc::new(Series::join(&selected, open, selection, join)?)));
    }
    match &locations[..] {
        [] => Err(Error::Usage("give at least one source".into())),
        [only] if join.concat.is_none() && join.overlap == Overlap::Refuse => {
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
