//! Replaces values in a store, rewriting only the objects in which any change.

use std::collections::HashMap;
use std::ops::Range;

use crate::engine::Observer;
use crate::error::Place;
use crate::join::{Fitted, JoinOptions};
use crate::layout::Region;
use crate::model::{Array, Dataset, IndexRange, is_named};
use crate::ops::edit::{Edit, EditOptions, EditReport, Patch, Placement, Sources};
use crate::source::{Source, read_region};
use crate::transaction::{ChangeKind, Destination};
use crate::{Error, Result};

/// A longer coordinate is not searched for a hint.
const SEARCHED_BYTES: u64 = 8 << 20;

/// Everything that the user can ask of an update.
#[derive(Clone, Debug, Default)]
pub struct UpdateOptions {
    pub edit: EditOptions,
    /// The indices of the store to replace. A dimension that is not named is taken whole.
    pub region: Vec<IndexRange>,
}

/// Gives the store the values of `sources`, which have either its shape or the region's. If anything is refused,
/// nothing is changed.
pub fn update(
    sources: Sources,
    destination: &Destination,
    options: &UpdateOptions,
    observer: &dyn Observer,
) -> Result<EditReport> {
    let mut edit = Edit::open(destination, ChangeKind::Update, &options.edit, observer)?;
    let (base, join) = (edit.base(), edit.join_options());
    let ranges = resolve(&options.region, base.dataset()).map_err(|it| it.about(destination.location()))?;
    // One file is taken in its own order, unless it may be a single step that lacks the dimension.
    let is_one_step =
        |name: &String| ranges.iter().any(|((_, it), range)| it == name && range.end - range.start == 1);
    let concat = join.concat.clone().filter(|name| sources.locations.len() > 1 || is_one_step(name));
    let sources = edit.incoming(sources, &JoinOptions { concat, ..join }, true)?;
    let incoming = &*sources.fitted;

    let replaces_all = options.region.is_empty() && incoming.twins().count() == base.dataset().arrays.len();
    let mut patches = Vec::new();
    for (from, array) in incoming.twins().enumerate() {
        let stored = &base.dataset().arrays[array];
        let range = |axis: usize| ranges.get(&(array, stored.dimensions[axis].name.clone())).cloned();
        let is_asked_for = options.edit.selection.vars.iter().any(|name| is_named(&stored.path, name));
        let is_replaced = incoming.is_data(from) || is_asked_for || replaces_all;
        let is_in_region =
            options.region.is_empty() || (0..stored.shape.len()).any(|axis| range(axis).is_some());
        if is_replaced && !is_in_region {
            continue;
        }
        let region =
            Region::from_ranges((0..stored.shape.len()).map(|it| range(it).unwrap_or(0..stored.shape[it])));
        let origin = origin(&incoming.dataset().arrays[from], stored, &region)
            .ok_or_else(|| other_shape(&*base, incoming, from))?;
        if is_replaced {
            patches.extend(Patch::new(
                array,
                stored.shape.clone(),
                from,
                None,
                vec![Placement { region, origin }],
            ));
        } else {
            let remedy = "The source seems to be of another place or time: check --region. To replace a coordinate, name it in --vars; to ignore it, in --drop.";
            incoming.require_equal(from, &region, &origin, remedy)?;
        }
    }
    if patches.is_empty() {
        let problem = format!("has no variable to replace in {}", destination.location());
        let remedy =
            "Check the names with `zarrsmith inspect`. A coordinate is replaced only if --vars names it.";
        return Err(Place::file(incoming.location()).error(problem, remedy));
    }
    let deltas = edit.compare(&sources, patches)?;
    edit.apply(&sources, &deltas)
}

/// The indices that `region` means, by array and dimension.
fn resolve(region: &[IndexRange], store: &Dataset) -> Result<HashMap<(usize, String), Range<u64>>> {
    let mut ranges = HashMap::new();
    for range in region {
        let name = &range.dimension;
        store.require_dimension(name, "--region")?;
        for (index, array) in store.arrays.iter().enumerate() {
            let Some(length) = array.length_along(name) else { continue };
            let indices = range.resolve(length).ok_or_else(|| {
                Error::Usage(format!(
                    "--region: the range for {name} is empty or runs past the end of array {}. Stay within {name}=0:{length}; `zarrsmith append` adds steps.",
                    array.path
                ))
            })?;
            if ranges.insert((index, name.clone()), indices).is_some() {
                return Err(Error::Usage(format!("--region names {name} twice. Give one range for it.")));
            }
        }
    }
    Ok(ranges)
}

/// Where `region` starts in a source that has, along each axis, the store's length or the region's.
fn origin(source: &Array, stored: &Array, region: &Region) -> Option<Vec<u64>> {
    let start = |axis: usize| match source.shape[axis] {
        length if length == stored.shape[axis] => Some(region.start[axis]),
        length => (length == region.shape[axis]).then_some(0),
    };
    (0..stored.shape.len()).map(start).collect()
}

/// The refusal of an array's shape, with the region that the source's coordinates point to.
fn other_shape(store: &dyn Source, incoming: &Fitted, from: usize) -> Error {
    let locate = |(from, array): (usize, usize)| {
        let (own, stored) = (&incoming.dataset().arrays[from], &store.dataset().arrays[array]);
        let is_searched = stored.data_type.is_numeric() && stored.bytes() <= SEARCHED_BYTES;
        if !(is_searched && stored.is_index_coordinate() && (1..stored.shape[0]).contains(&own.shape[0])) {
            return None;
        }
        let part = read_region(incoming, from, &Region::whole(&own.shape)).ok()?;
        let all = read_region(store, array, &Region::whole(&stored.shape)).ok()?;
        let start =
            all.windows(part.len()).step_by(stored.data_type.size()).position(|it| it == part)? as u64;
        Some(format!("{}={start}:{}", stored.name(), start + own.shape[0]))
    };
    let found: Vec<_> = incoming.twins().enumerate().filter_map(locate).collect();
    let hint = if found.is_empty() {
        String::new()
    } else {
        format!(" Its coordinates lie at --region {}.", found.join(","))
    };
    incoming.other_shape(from, &format!("A source must have the store's shape, or that of --region.{hint}"))
}
