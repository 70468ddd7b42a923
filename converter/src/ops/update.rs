//! Replaces values in a store, rewriting only the objects in which any change.

mod locate;

use std::collections::{HashMap, HashSet};
use std::ops::Range;

use locate::Locator;

use crate::engine::Observer;
use crate::error::Place;
use crate::join::JoinOptions;
use crate::model::{Array, Dataset, IndexRange, is_named};
use crate::ops::edit::keys::placements;
use crate::ops::edit::{Edit, EditOptions, EditReport, Patch, Placement, PreparedSources, Sources};
use crate::source::Source;
use crate::transaction::{ChangeKind, Destination};
use crate::{Error, Result};

/// Everything that the user can ask of an update.
#[derive(Clone, Debug, Default)]
pub struct UpdateOptions {
    pub edit: EditOptions,
    /// The indices of the store to replace. Along other dimensions, the sources' coordinates say where values go.
    pub region: Vec<IndexRange>,
}

/// Gives the store the values of `sources`. If anything is refused, nothing is changed.
pub fn update(
    sources: Sources,
    destination: &Destination,
    options: &UpdateOptions,
    observer: &dyn Observer,
) -> Result<EditReport> {
    let edit = Edit::open(destination, ChangeKind::Update, &options.edit, observer)?;
    edit.carry_out(|edit| update_in(edit, sources, destination, options))
}

fn update_in(
    mut edit: Edit<'_>,
    sources: Sources,
    destination: &Destination,
    options: &UpdateOptions,
) -> Result<EditReport> {
    let (base, mut join) = (edit.base(), edit.join_options());
    let ranges = resolve(&options.region, base.dataset()).map_err(|it| it.about(destination.location()))?;
    let files = edit.prepare_files(sources, &join)?;
    let dimensions: Vec<_> = join.dimensions().into_iter().map(str::to_owned).collect();
    if keeps_own_order(&files, &join, base.dataset(), &options.region)? {
        join.concat = None;
    }
    let incoming = edit.incoming(&files, &join)?;
    edit.report_findings(&incoming, true);
    let fitted = &*incoming.fitted;

    let is_asked_for = |path: &str| options.edit.selection.vars.iter().any(|name| is_named(path, name));
    let mut locator = Locator::new(&edit, &*base, &incoming, &ranges, join.tolerance, &is_asked_for);
    let mut patches = Vec::new();
    for (from, array) in fitted.twins().enumerate() {
        let stored = &base.dataset().arrays[array];
        let is_replaced = fitted.is_data(from) || is_asked_for(&stored.path);
        let has_range = stored.dimensions.iter().any(|it| ranges.contains_key(&(array, it.name.clone())));
        if is_replaced && !has_range && !options.region.is_empty() {
            continue;
        }
        let runs = locator.runs(from, array)?;
        let runs: Vec<_> = runs.iter().map(|it| &it[..]).collect();
        let given: Vec<_> =
            fitted.pieces(from).iter().flat_map(|(piece, _)| placements(&runs, piece)).collect();
        if is_replaced {
            let axis = fitted
                .dimension()
                .into_iter()
                .chain(dimensions.iter().map(String::as_str))
                .find_map(|it| stored.axis_of(it));
            patches.extend(Patch::new(array, stored.shape.clone(), from, axis, given));
            continue;
        }
        let remedy = "The source seems to be of another place or time. To replace a coordinate, name it in --vars; to ignore it, in --drop.";
        for Placement { region, origin } in &given {
            fitted.require_equal(from, region, origin, remedy)?;
        }
    }
    if patches.is_empty() {
        let problem = format!("has no variable to replace in {}", destination.location());
        let remedy = "Check the names with `zarrsmith inspect`. A coordinate is replaced only if --vars names it, and `zarrsmith append` adds a new variable.";
        return Err(Place::file(fitted.location()).error(problem, remedy));
    }
    let deltas = edit.compare(&incoming, patches)?;
    edit.restate_coverage(&incoming, &deltas)?;
    edit.restate_ranges(fitted, &deltas);
    edit.explanation.options.insert("region".into(), serde_json::json!(options.region));
    edit.apply(&incoming, &deltas, None)
}

/// Whether the sources are one file that is taken as it is, whatever the order of its steps. Its variables must
/// have the dimensions that the store was joined along, and a range or a coordinate must place it along each.
fn keeps_own_order(
    files: &PreparedSources,
    join: &JoinOptions,
    store: &Dataset,
    region: &[IndexRange],
) -> Result<bool> {
    let Some(file) = files.only()? else { return Ok(false) };
    let is_placed = |name: &&str| {
        let has_coordinate = |dataset: &Dataset| {
            dataset.arrays.iter().any(|it| it.is_index_coordinate() && it.name() == *name)
        };
        let along = store.arrays.iter().filter(|it| it.axis_of(name).is_some());
        let (along, arrays) = (along.map(Array::name).collect::<HashSet<_>>(), &file.dataset().arrays);
        let has_dimension = arrays.iter().any(|it| it.axis_of(name).is_some())
            && arrays.iter().all(|it| it.axis_of(name).is_some() || !along.contains(it.name()));
        let is_in_region = region.iter().any(|it| it.dimension == *name);
        has_dimension && (is_in_region || (has_coordinate(store) && has_coordinate(file.dataset())))
    };
    Ok(join.pad.is_empty() && join.dimensions().iter().all(is_placed))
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
