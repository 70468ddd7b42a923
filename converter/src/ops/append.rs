//! Extends a store along one dimension.

mod grids;
mod steps;

use std::collections::BTreeSet;

use serde::Serialize;
use steps::Steps;

use crate::engine::Observer;
use crate::layout::Region;
use crate::model::Array;
use crate::ops::edit::{
    Delta, Difference, Edit, EditOptions, EditReport, Incoming, Patch, Placement, Sources,
};
use crate::source::Source;
use crate::transaction::{ChangeKind, Destination};
use crate::{Error, Result};

/// Everything that the user can ask of an append.
#[derive(Clone, Debug, Default)]
pub struct AppendOptions {
    pub edit: EditOptions,
    /// Where no coordinate tells steps apart, append them even if they equal the store's last ones.
    pub allow_repeats: bool,
    /// Also replace the steps that the store has with other values.
    pub replace: bool,
}

/// The outcome of [`append`].
#[derive(Clone, Debug, Serialize)]
pub struct AppendReport {
    pub dimension: String,
    pub appended_steps: u64,
    /// Steps that were there already, with the same values.
    pub skipped_steps: u64,
    /// Steps of the store in which a blank variable got values, and steps whose values were replaced.
    pub filled_steps: u64,
    pub replaced_steps: u64,
    /// New steps at which some variable is left blank.
    pub blank_steps: u64,
    pub added_variables: Vec<String>,
    /// The dimension's length afterwards.
    pub length: u64,
    #[serde(flatten)]
    pub edit: EditReport,
}

/// Successive steps of the sources, and where they are in the store or will be.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
struct Run {
    from: u64,
    at: u64,
    length: u64,
}

/// Appends the steps of `sources` that the store lacks. If anything is refused, nothing is changed.
pub fn append(
    sources: Sources,
    destination: &Destination,
    options: &AppendOptions,
    observer: &dyn Observer,
) -> Result<AppendReport> {
    let mut edit = Edit::open(destination, ChangeKind::Append, &options.edit, observer)?;
    let (base, join) = (edit.base(), edit.join_options());
    let dimension = join.concat.clone().ok_or_else(|| {
        let problem = "no one unlimited or time dimension was found to append along";
        Error::Usage(format!("{}: {problem}. Name it with --concat.", destination.location()))
    })?;
    base.dataset()
        .require_dimension(&dimension, "--concat")
        .map_err(|it| it.about(destination.location()))?;
    let length = length_of(&edit, &base.dataset().arrays, &dimension)?;
    let incoming = edit.incoming(sources, &join, false)?;
    let count =
        incoming.fitted.dataset().arrays.iter().find_map(|it| it.length_along(&dimension)).unwrap_or(0);
    let extension = Extension { base: &*base, incoming: &incoming, dimension: &dimension };
    extension.check_the_rest(&mut edit)?;

    let (known, first_step) = match incoming.fitted.key() {
        Some(key) => {
            let steps = Steps::find(&*base, &incoming.fitted, key)?;
            extension.require_same(&mut edit, &steps)?;
            steps.warning.iter().for_each(|it| edit.warn(it.clone()));
            (steps.known.iter().map(|run| run.length).sum(), steps.first_new)
        }
        None if options.allow_repeats && !edit.has_completed_earlier() => (0, None),
        None => (extension.count_repeats(&mut edit, length, count)?, None),
    };
    let (new, mut patches) = (Run { from: known, at: length, length: count - known }, Vec::new());
    if new.length > 0 {
        edit.extends(&dimension, first_step)?;
        edit.regrid(grids::grown(edit.stored(), &*base, &incoming.fitted, &dimension, new)?)?;
        patches = extension.patches(new, length + new.length);
    }
    let deltas = edit.compare(&incoming, patches)?;
    let edit = edit.apply(&incoming, &deltas)?;
    Ok(AppendReport {
        dimension,
        appended_steps: new.length,
        skipped_steps: known,
        filled_steps: 0,
        replaced_steps: 0,
        blank_steps: 0,
        added_variables: Vec::new(),
        length: length + new.length,
        edit,
    })
}

/// The one length that the store's `arrays` have along `dimension`.
fn length_of(edit: &Edit<'_>, arrays: &[Array], dimension: &str) -> Result<u64> {
    let mut lengths = arrays.iter().filter_map(|array| Some((array.length_along(dimension)?, &array.path)));
    let Some((length, path)) = lengths.next() else { return Ok(0) };
    match lengths.find(|(other, _)| *other != length) {
        Some((other, other_path)) => Err(edit.refusal(
            format!("{dimension} is {length} long in array {path}, but {other} in {other_path}"),
            "Give the arrays one length first, with the tool that wrote them.",
        )),
        None => Ok(length),
    }
}

/// The sources beside the store.
struct Extension<'a> {
    base: &'a dyn Source,
    incoming: &'a Incoming,
    dimension: &'a str,
}

impl Extension<'_> {
    /// Each array of the sources: its number there, its number in the store, and the store's description.
    fn twins(&self) -> impl Iterator<Item = (usize, usize, &Array)> {
        let arrays = &self.base.dataset().arrays;
        self.incoming.fitted.twins().enumerate().map(|(from, array)| (from, array, &arrays[array]))
    }

    /// A patch for each array that has the dimension, which is then `length` long.
    fn patches(&self, run: Run, length: u64) -> Vec<Patch> {
        let patch = |(from, array, stored): (usize, usize, &Array)| {
            let (axis, mut shape) = (stored.axis_of(self.dimension)?, stored.shape.clone());
            let (mut region, mut origin) = (Region::whole(&shape), vec![0; shape.len()]);
            (shape[axis], region.start[axis], region.shape[axis], origin[axis]) =
                (length, run.at, run.length, run.from);
            Patch::new(array, shape, from, Some(axis), vec![Placement { region, origin }])
        };
        self.twins().filter_map(patch).collect()
    }

    /// Arrays must have the store's lengths along the other dimensions, and without this one its values too.
    fn check_the_rest(&self, edit: &mut Edit<'_>) -> Result<()> {
        let remedy = "The sources must share the store's grid and constants. Correct the store with `zarrsmith update`, or leave a constant out with --drop.";
        let mut constants = Vec::new();
        for (from, array, stored) in self.twins() {
            let (axis, found) =
                (stored.axis_of(self.dimension), &self.incoming.fitted.dataset().arrays[from].shape);
            if (0..found.len()).any(|it| Some(it) != axis && found[it] != stored.shape[it]) {
                return Err(self
                    .incoming
                    .fitted
                    .other_shape(from, "The sources must have the store's grid."));
            }
            let (region, origin) = (Region::whole(&stored.shape), vec![0; found.len()]);
            match (axis, self.incoming.fitted.is_data(from)) {
                (Some(_), _) => {}
                (None, true) => constants.extend(Patch::new(
                    array,
                    stored.shape.clone(),
                    from,
                    None,
                    vec![Placement { region, origin }],
                )),
                (None, false) => self.incoming.fitted.require_equal(from, &region, &origin, remedy)?,
            }
        }
        let deltas = edit.compare(self.incoming, constants)?;
        deltas.iter().find_map(|delta| self.difference(delta, "", remedy)).map_or(Ok(()), Err)
    }

    fn difference(&self, delta: &Delta, context: &str, remedy: &str) -> Option<Error> {
        let Difference { index, stored, new } = delta.difference.as_ref()?;
        let place = self.incoming.fitted.place(delta.patch.from, &delta.patch.in_source(index));
        let problem = format!(
            "{context}{} has {stored:.200} at {index:?}, and this file {new:.200}",
            self.base.location()
        );
        Some(place.error(problem, remedy))
    }

    /// Steps that are there already must have the same values.
    fn require_same(&self, edit: &mut Edit<'_>, steps: &Steps) -> Result<()> {
        let patches = steps.known.iter().flat_map(|&run| self.patches(run, steps.stored));
        let refusal = |delta: &Delta| {
            let axis = self.base.dataset().arrays[delta.patch.array].axis_of(self.dimension)?;
            let step = delta.patch.in_source(&delta.difference.as_ref()?.index)[axis];
            let dimension = self.dimension;
            let (own, is_whole) = self.incoming.fitted.steps_around(delta.patch.from, step);
            let run = steps.known.iter().find(|run| (run.from..run.from + run.length).contains(&step))?;
            let (start, stop) = (own.start.max(run.from), own.end.min(run.from + run.length));
            let cut = if is_whole && (start..stop) == own {
                ""
            } else {
                ", and --select for those steps of the file"
            };
            let region = format!("{dimension}={}:{}", start - run.from + run.at, stop - run.from + run.at);
            let remedy =
                format!("To replace the store's values, run `zarrsmith update` with --region {region}{cut}.");
            self.difference(
                delta,
                &format!("the step {} is there already, with other values: ", steps.show(step)),
                &remedy,
            )
        };
        edit.compare(self.incoming, patches.collect())?.iter().find_map(refusal).map_or(Ok(()), Err)
    }

    /// Without a coordinate, only their values tell that the first steps of the sources are the store's last.
    fn count_repeats(&self, edit: &mut Edit<'_>, length: u64, count: u64) -> Result<u64> {
        // A few equal values can be chance, so only whole files count, or all that both sides have.
        let seams = |(from, _, stored): (usize, usize, &Array)| {
            Some(self.incoming.fitted.seams(from, stored.axis_of(self.dimension)?))
        };
        let most = length.min(count);
        let mut candidates: BTreeSet<_> = self.twins().filter_map(seams).flatten().chain([most]).collect();
        candidates.retain(|shared| (1..=most).contains(shared));
        let mut repeats = |shared: u64, steps: u64| -> Result<bool> {
            let patches = self.patches(Run { from: 0, at: length - shared, length: steps }, length);
            Ok(edit.compare(self.incoming, patches)?.iter().all(|delta| delta.difference.is_none()))
        };
        let shared = loop {
            let Some(shared) = candidates.pop_last() else { return Ok(0) };
            if repeats(shared, 1)? && (shared == 1 || repeats(shared, shared)?) {
                break shared;
            }
        };
        edit.warn(format!(
            "{} has no coordinate, and the store ends with the values of the first {shared} of these steps, so they are skipped. Pass --allow-repeats to append them.",
            self.dimension
        ));
        Ok(shared)
    }
}
