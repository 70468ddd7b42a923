//! Gives a store what its sources have and it lacks: steps at its end, values for blank steps, and new variables.
//!
//! `steps` finds the place of each step. One comparison then shows which of the known steps are equal, blank in the
//! store, or in conflict with it. `blanks` reports what stays without values.

mod blanks;
mod conflicts;
mod grids;
mod steps;
mod variables;

use std::collections::{BTreeSet, HashSet};

use serde::Serialize;
use steps::StepMap;

use crate::engine::Observer;
use crate::join::JoinOptions;
use crate::layout::Region;
use crate::model::Array;
use crate::model::references::referred;
use crate::ops::edit::keys::{KeyFormat, Run, placements};
use crate::ops::edit::receipts::Deliveries;
use crate::ops::edit::{
    BitSet, Edit, EditOptions, EditReport, Incoming, Patch, Placement, Sources, steps_of, with_steps,
};
use crate::ops::references::ReferenceReport;
use crate::source::Source;
use crate::transaction::{ChangeKind, Destination};
use crate::{Error, Result};

/// Everything that the user can ask of an append.
#[derive(Clone, Debug, Default)]
pub struct AppendOptions {
    pub edit: EditOptions,
    /// Where steps have no label, append files even if the store has files of their names.
    pub allow_repeats: bool,
    /// Also replace the steps that the store has with other values.
    pub replace: bool,
}

/// The outcome of an append.
#[derive(Clone, Debug, Default, Serialize)]
pub struct AppendReport {
    pub dimension: String,
    pub appended_steps: u64,
    /// Steps that were there already, with the same values.
    pub skipped_steps: u64,
    /// Steps of the store in which a blank variable got values, and steps whose values were replaced.
    pub filled_steps: u64,
    pub replaced_steps: u64,
    /// Steps at which this append has left some variable blank.
    pub blank_steps: u64,
    pub added_variables: Vec<String>,
    /// The dimension's length afterwards.
    pub length: u64,
    /// Only with `--virtual`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub references: Option<ReferenceReport>,
    #[serde(flatten)]
    pub edit: EditReport,
}

/// Gives the store the steps and variables of `sources` that it lacks. If anything is refused, nothing is changed.
pub fn append(
    sources: Sources,
    destination: &Destination,
    options: &AppendOptions,
    observer: &dyn Observer,
) -> Result<AppendReport> {
    let edit = Edit::open(destination, ChangeKind::Append, &options.edit, observer)?;
    edit.carry_out(|edit| append_to(edit, sources, destination, options))
}

fn append_to(
    mut edit: Edit<'_>,
    sources: Sources,
    destination: &Destination,
    options: &AppendOptions,
) -> Result<AppendReport> {
    let (mut base, mut join) = (edit.base(), edit.join_options());
    join.concat = join.concat.or_else(|| crate::join::frame_dimension(base.dataset()));
    if join.concat.is_none() {
        let problem = "the store has no single time or unlimited dimension to append along";
        return Err(Error::Usage(format!("{problem}. Name it with --concat.")).about(destination.location()));
    }
    for name in join.dimensions() {
        base.dataset().require_dimension(name, "--concat").map_err(|it| it.about(destination.location()))?;
    }
    let files = edit.prepare_files(sources, &join)?;
    let mut incoming = edit.incoming(&files, &join)?;
    let dimension = incoming.fitted.dimension().unwrap_or_default().to_owned();
    let length = length_of(&edit, &base.dataset().arrays, &dimension)?;

    let extension = Extension::new(&*base, &incoming, &join, &dimension, length);
    extension.check_grid()?;
    let steps = extension.find_steps(&mut edit, options.allow_repeats)?;
    let variables = extension.new_variables()?;
    let added_variables: Vec<_> = variables.iter().map(|it| it.path.clone()).collect();
    if !variables.is_empty() {
        edit.add_variables(variables, &incoming.fitted.dataset().groups)?;
        edit.keep_files_layouts(&*incoming.fitted, &dimension)?;
        // The files are held against the store once more, so that every variable has a twin there.
        drop(incoming);
        (base, incoming) = (edit.base(), edit.incoming(&files, &join)?);
    }

    let extension = Extension::new(&*base, &incoming, &join, &dimension, length);
    let report = extension.apply(edit, &steps, options.replace)?;
    Ok(AppendReport { dimension, added_variables, ..report })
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

/// The sources of an append, and the store that they extend along `dimension`.
struct Extension<'a> {
    base: &'a dyn Source,
    incoming: &'a Incoming,
    join: &'a JoinOptions,
    dimension: &'a str,
    /// The store's number of steps before the append.
    length: u64,
    /// The numbers of the store's arrays that are the bounds of a coordinate.
    bounds: HashSet<usize>,
}

/// An array that has the dimension: its numbers in the sources and in the store, and the dimension's axis.
struct Stepped<'a> {
    from: usize,
    array: usize,
    axis: usize,
    stored: &'a Array,
}

const SHARE_CONSTANTS: &str = "The sources must share the store's grid and constants. If this one changes with every file, convert several files to a new store, so that it gets their dimension. Otherwise correct the store with `zarrsmith update`, or leave it out with --drop.";

impl<'a> Extension<'a> {
    fn new(
        base: &'a dyn Source,
        incoming: &'a Incoming,
        join: &'a JoinOptions,
        dimension: &'a str,
        length: u64,
    ) -> Self {
        let bounds = referred(base.dataset(), &["bounds", "climatology"]).into_keys().collect();
        Self { base, incoming, join, dimension, length, bounds }
    }

    /// Each array that both sides have: its number in the sources, its number in the store, and its description there.
    fn twins(&self) -> impl Iterator<Item = (usize, usize, &Array)> {
        let arrays = &self.base.dataset().arrays;
        self.incoming.fitted.twins().enumerate().map(|(from, array)| (from, array, &arrays[array]))
    }

    fn twin_of(&self, from: usize) -> usize {
        self.incoming.fitted.twins().nth(from).unwrap_or_default()
    }

    fn stepped(&self) -> impl Iterator<Item = Stepped<'_>> {
        self.twins().filter_map(|(from, array, stored)| {
            Some(Stepped { from, array, axis: stored.axis_of(self.dimension)?, stored })
        })
    }

    /// The sources' number of steps.
    fn source_length(&self) -> u64 {
        self.incoming
            .fitted
            .dataset()
            .arrays
            .iter()
            .find_map(|it| it.length_along(self.dimension))
            .unwrap_or(0)
    }

    /// Whether an array is the coordinate of the dimension in some group, and holds dates.
    fn is_time_axis(&self, array: &Array) -> bool {
        array.is_index_coordinate() && array.name() == self.dimension && KeyFormat::of(array).is_time()
    }

    /// Where the values go that the files have for the steps in `runs`, each box with the number of its file.
    fn given(&self, it: &Stepped<'_>, runs: &[Run]) -> Vec<(Placement, usize)> {
        let wholes: Vec<_> = it.stored.shape.iter().map(|&length| [Run::whole(length)]).collect();
        let mut axes: Vec<_> = wholes.iter().map(|whole| &whole[..]).collect();
        axes[it.axis] = runs;
        let of_piece =
            |(piece, file): (Region, usize)| placements(&axes, &piece).into_iter().map(move |it| (it, file));
        self.incoming.fitted.pieces(it.from).into_iter().flat_map(of_piece).collect()
    }

    /// The files that give any of the steps in `runs` that `is_changed`.
    fn files_of(&self, runs: &[Run], is_changed: impl Fn(u64) -> bool) -> Vec<String> {
        let mut files = BTreeSet::new();
        for it in self.stepped() {
            let given = self.given(&it, runs).into_iter();
            files.extend(
                given.filter(|(at, _)| steps_of(&at.region, Some(it.axis)).any(&is_changed)).map(|it| it.1),
            );
        }
        let stamps = files.into_iter().filter_map(|file| self.incoming.fitted.stamps(file).first());
        stamps.map(|it| it.location.clone()).collect()
    }

    /// Arrays must have the store's lengths along the other dimensions, and their coordinates its values.
    fn check_grid(&self) -> Result<()> {
        let fitted = &self.incoming.fitted;
        for (from, _, stored) in self.twins() {
            let (axis, found) = (stored.axis_of(self.dimension), &fitted.dataset().arrays[from].shape);
            if (0..found.len()).any(|it| Some(it) != axis && found[it] != stored.shape[it]) {
                return Err(fitted.other_shape(from, "The sources must have the store's grid."));
            }
            if axis.is_none() && !fitted.is_data(from) {
                fitted.require_equal(from, &Region::whole(found), &vec![0; found.len()], SHARE_CONSTANTS)?;
            }
        }
        Ok(())
    }

    /// A patch for each array with the dimension. It has all of the new steps, where what no file gives reads as
    /// missing. Of the known steps it has only what files give, and nothing of those that `is_taken` already.
    fn stepped_patches(&self, steps: &StepMap, is_taken: impl Fn(usize) -> bool) -> Vec<Patch> {
        let patch = |it: Stepped<'_>| {
            let known = self.given(&it, &steps.known).into_iter().filter(|(_, file)| !is_taken(*file));
            let whole = Region::whole(&it.stored.shape);
            let new = steps.new.iter().map(|run| Placement {
                region: with_steps(&whole, it.axis, run.in_store()),
                origin: with_steps(&whole, it.axis, run.in_source()).start,
            });
            let shape = with_steps(&whole, it.axis, 0..self.length + steps.new_count()).shape;
            Patch::new(it.array, shape, it.from, Some(it.axis), known.map(|it| it.0).chain(new).collect())
        };
        self.stepped().filter_map(patch).collect()
    }

    /// A patch for each array without the dimension that is added, or that has to be compared value by value.
    fn constant_patches(&self, edit: &Edit<'_>) -> Vec<Patch> {
        let patch = |(from, array, stored): (usize, usize, &Array)| {
            let whole =
                Placement { region: Region::whole(&stored.shape), origin: vec![0; stored.shape.len()] };
            let is_needed = self.incoming.fitted.is_data(from) || edit.is_added(array);
            Patch::new(array, stored.shape.clone(), from, None, vec![whole]).filter(|_| is_needed)
        };
        self.twins().filter(|(.., it)| it.axis_of(self.dimension).is_none()).filter_map(patch).collect()
    }

    /// Compares, refuses what the store contradicts, and writes.
    fn apply(&self, mut edit: Edit<'_>, steps: &StepMap, replace: bool) -> Result<AppendReport> {
        let fitted = &*self.incoming.fitted;
        self.check_other_axes(steps)?;
        let blanks = self.report_blanks(&mut edit, steps)?;
        if !steps.new.is_empty() {
            edit.extends(self.dimension, steps.first_new.clone())?;
            edit.regrid(grids::grown(edit.stored(), self, steps)?)?;
        }
        steps.warnings.iter().for_each(|it| edit.warn(it.clone()));

        let (mut deliveries, mut given, runs) = (Deliveries::default(), BitSet::default(), steps.all());
        for it in self.stepped() {
            for (Placement { region, .. }, file) in self.given(&it, &runs) {
                deliveries.add(file, it.stored, &region);
                given.extend(steps_of(&region, Some(it.axis)).take_while(|&step| step < self.length));
            }
        }
        let current = deliveries.receipts(|file| fitted.stamps(file));
        let mut receipts = edit.receipts(&self.stepped_patches(steps, |_| false), current.len())?;
        let is_taken =
            |file| receipts.as_ref().zip(current.get(&file)).is_some_and(|(all, it)| all.contains(it));
        let patches = [self.constant_patches(&edit), self.stepped_patches(steps, is_taken)].concat();
        let mut deltas = edit.compare(self.incoming, patches)?;
        edit.require_references(fitted)?;
        let (filled, replaced) = self.settle_conflicts(&edit, steps, &deltas, replace)?;
        deltas.retain(|it| it.patch.axis.is_some() || edit.is_added(it.patch.array));

        for (action, changed) in [("filling the blanks", &filled), ("replacing the values", &replaced)]
            .into_iter()
            .filter(|it| it.1.count() > 0)
        {
            edit.note(format!(
                "{action} of {}",
                self.show_steps(steps, &changed.ranges().collect::<Vec<_>>())?
            ));
        }
        // A killed run may have written every chunk, and none of the metadata.
        let is_change = edit.has_unfinished_change() || deltas.iter().any(|it| it.has_dirty_chunks());
        edit.report_findings(self.incoming, is_change);
        if is_change {
            edit.retire_notes(&deltas);
            edit.record_append(self.join, blanks.lacks_variables, steps.stacked.clone());
            edit.merge_group_attributes(fitted);
            edit.restate_ranges(fitted, &deltas);
        }
        receipts.iter_mut().for_each(|it| it.renew(current.values().cloned(), replaced.count() > 0));
        edit.explanation.options.insert("replace".into(), replace.into());
        edit.explanation.sources = self
            .files_of(&runs, |step| step >= self.length || filled.contains(step) || replaced.contains(step));
        Ok(AppendReport {
            appended_steps: steps.new_count(),
            skipped_steps: given.iter().filter(|&it| !filled.contains(it) && !replaced.contains(it)).count()
                as u64,
            filled_steps: filled.count(),
            replaced_steps: replaced.count(),
            blank_steps: blanks.steps,
            length: self.length + steps.new_count(),
            edit: edit.apply(self.incoming, &deltas, receipts)?,
            ..AppendReport::default()
        })
    }
}
