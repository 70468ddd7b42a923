//! Joins files that bring values to a store, and gives them the store's encoding.

mod fitted;

use std::collections::HashSet;
use std::sync::Arc;

pub use fitted::Fitted;

use super::array::{Coding, JoinedArray};
use super::assembly::Assembly;
use super::compare::{self, show_shape};
use super::files::Files;
use super::open::refuse_local_paths;
use super::outputs::Output;
use super::placement::{NO_FILE, PlacedAxis, Placement};
use super::prepare::Prepared;
use super::roles::Roles;
use super::survey::{Query, Survey};
use super::variable::{Content, FileArray, Variable, accesses};
use super::{JoinOptions, Joined, Opener, Series, describe};
use crate::Result;
use crate::error::Place;
use crate::layout::{Cuts, Grid};
use crate::model::{
    Array, DataType, Dataset, ENCODING_ATTRIBUTES, Encoding, Finding, RANGE_ATTRIBUTES, Selection, volume,
};
use crate::source::{Access, Source};

/// How files are compared with a store.
pub struct Fit<'a> {
    pub store: Arc<dyn Source>,
    /// The variables to take and to leave, of which no file need have the `optional` ones.
    pub selection: &'a Selection,
    pub optional: &'a [String],
    /// Without a dimension, the files are only merged.
    pub join: &'a JoinOptions,
    /// Whether only the arrays that both the files and the store have are wanted. Otherwise the result also has the
    /// store's other arrays along that dimension, blank, and after them the variables that the store lacks.
    pub is_partial: bool,
}

/// An array of the store, and where the files' values for it come from.
struct Match {
    /// Its number in the store.
    stored: usize,
    /// Its position in the survey, unless no file has it.
    variable: Option<usize>,
    placement: Placement,
    target: Option<Encoding>,
}

impl Fit<'_> {
    /// Reads every header, and makes every check but those of lengths and values against the store. `open` gives
    /// prepared files.
    pub fn of(&self, locations: &[String], open: Opener) -> Result<Fitted> {
        refuse_local_paths(self.join)?;
        let (names, store, stored) = (self.join.dimensions(), &*self.store, self.store.dataset());
        let open = Arc::new(move |location: &str| open(location).map(Prepared::Source));
        let query = Query { selection: self.selection, optional: self.optional, joined: &names };
        let mut survey = Survey::take(locations, open, &query)?;
        survey.files.store = Some(Arc::clone(&self.store));
        let (mut notes, mut losses) = (survey.notes.clone(), Vec::new());
        self.refuse_new_rows(&survey)?;
        self.refuse_ragged(&survey, &names)?;
        if self.is_partial {
            self.remove_unknown(&mut survey, &mut losses);
        }
        for twin in &stored.arrays {
            survey
                .variables
                .get(&twin.path)
                .map_or(Ok(()), |it| self.check_dimensions(&survey.files, it, twin, &names))?;
        }
        let assembly = Assembly::new(&survey, self.join, &names, Some(store))?;
        notes.extend(assembly.notes.iter().cloned());
        losses.extend(assembly.losses.iter().cloned());

        let roles = Roles::new(stored, &Selection::default(), &names)?;
        let matches = self.matches(&assembly, &roles)?;
        let known: HashSet<_> = matches.iter().filter_map(|it| it.variable).collect();
        let unknown: Vec<_> = (0..survey.variables.len()).filter(|it| !known.contains(it)).collect();
        let new = assembly.outputs(&unknown, &mut notes)?;
        let growing = assembly.growing.map(|it| &assembly.axes[it]);
        let key = growing.and_then(|axis| {
            matches.iter().position(|it| it.variable.is_some() && it.variable == axis.keys.variable())
        });
        let has_observations = assembly.has_observations;
        let dimension = growing.map(|it| it.name().to_owned());
        let offset = growing.and_then(|it| Some(it.regular.as_ref()?.offset));
        let (joining, mut dataset) = (assembly.joining(&new), survey.outline());
        let runs = assembly.axes.into_iter().map(|it| it.steps.runs).collect();

        let Survey { files, variables, groups, unused, .. } = survey;
        let mut variables: Vec<_> = variables.into_values().map(Some).collect();
        let (mut arrays, mut twins, mut is_data, mut can_be_missing) =
            (Vec::new(), Vec::new(), Vec::new(), Vec::new());
        for Match { stored: index, variable, placement, target } in matches {
            let (twin, accesses) = (&stored.arrays[index], accesses(store, index));
            let unread = |it: &Access| Access {
                cost: Access::COPY_COST,
                scratch_bytes: 0,
                index_bytes: 0,
                ..it.clone()
            };
            let variable = variable.and_then(|it| variables[it].take());
            let mut variable =
                variable.unwrap_or_else(|| Variable::new(twin, &accesses.each_ref().map(unread)));
            let own = variable.register(
                (files.inputs.len() as u32, index),
                twin,
                accesses,
                target.clone(),
                Content::Unread,
            );
            check_meaning(&files, &variable, own, &mut notes)?;
            let (blank, text_mask) = (
                describe::blank(twin, target.as_ref()),
                twin.mask.clone().filter(|_| twin.data_type == DataType::Text),
            );
            let mut array =
                Array { shape: placement.shape.clone(), text_size: variable.array.text_size, ..twin.clone() };
            describe::restate_stored_ranges(&mut array, &variable, own);
            if array.data_type.is_variable()
                && (text_mask.is_some()
                    || placement
                        .axes
                        .iter()
                        .any(|axis| variable.headers().iter().any(|it| it.axis_of(&axis.name).is_none())))
            {
                describe::allow_for_longest_text(&mut array, text_mask.as_deref(), volume(&placement.shape));
            }
            can_be_missing.push(blank.is_some());
            let blank = blank.unwrap_or_else(|| vec![0; twin.data_type.size()]);
            arrays.push(JoinedArray {
                variable,
                placement,
                coding: Coding { target, blank, text_mask, ..Coding::default() },
            });
            dataset.arrays.push(array);
            twins.push(own);
            is_data.push(roles.is_data[index]);
        }
        for (variable, Output { array, placement, coding, .. }) in variables.into_iter().flatten().zip(new) {
            is_data.push(variable.is_data);
            can_be_missing.push(describe::blank(&array, coding.target.as_ref()).is_some());
            arrays.push(JoinedArray { variable, placement, coding });
            dataset.arrays.push(array);
        }
        files.drop_readers(None);
        let joined = Arc::new(Joined { files, runs, arrays });
        let series = Series { joined, unused, dataset: Dataset { notes, ..dataset }, joining, group: None };
        Ok(Fitted {
            series,
            twins,
            is_data,
            can_be_missing,
            key,
            dimension,
            has_observations,
            offset,
            groups,
            losses,
        })
    }

    /// The store's arrays that the files have, and those along the growing dimension that they lack.
    fn matches(&self, assembly: &Assembly<'_>, roles: &Roles) -> Result<Vec<Match>> {
        let (arrays, mut matches) = (&self.store.dataset().arrays, Vec::new());
        for (stored, twin) in arrays.iter().enumerate() {
            let target = Encoding::of(twin, roles.parents[stored].map(|it| &arrays[it]));
            let variable = assembly.survey.variables.get_index_of(&twin.path);
            let grows = assembly.growing.is_some_and(|it| twin.axis_of(assembly.axes[it].name()).is_some());
            let placement = match variable {
                Some(index) => {
                    let (mut placement, blanks) = assembly.place(index, &twin.dimensions)?;
                    if blanks.is_padded && describe::blank(twin, target.as_ref()).is_none() {
                        let problem = format!(
                            "is shorter than in {}, which has no missing value for it",
                            self.store.location()
                        );
                        let place = Place::file(assembly.survey.files.location()).variable(&twin.path);
                        return Err(place.error(problem, "Convert all files to a new store, with --pad."));
                    }
                    target.iter().try_for_each(|it| assembly.compute_gaps(index, it, &mut placement))?;
                    placement
                }
                None if grows && !self.is_partial => without_files(assembly, twin),
                None => continue,
            };
            matches.push(Match { stored, variable, placement, target });
        }
        Ok(matches)
    }

    /// The samples of each station of a contiguous ragged array lie together, so new ones do not belong at the end.
    fn refuse_ragged(&self, survey: &Survey, joined: &[&str]) -> Result<()> {
        for array in
            self.store.dataset().arrays.iter().filter(|_| !self.is_partial || survey.files.inputs.len() > 1)
        {
            let Some(samples) = array.text_attribute("sample_dimension") else { continue };
            if joined.iter().any(|name| {
                *name == samples.trim() || array.axis_of(name).is_some_and(|_| array.shape.len() == 1)
            }) {
                return Err(Place::file(self.store.location()).variable(&array.path).error(
                    "counts the samples of a contiguous ragged array, which cannot grow at its end",
                    "Convert the store and the files together to a new store.",
                ));
            }
        }
        Ok(())
    }

    /// An update would change the counts of HDF5's ragged rows in one region, and their samples in another or not at all.
    fn refuse_new_rows(&self, survey: &Survey) -> Result<()> {
        for counts in self.store.dataset().arrays.iter().filter(|it| self.is_partial && it.counts_rows()) {
            let samples = counts.text_attribute("sample_dimension").unwrap_or_default();
            if survey.variables.values().any(|it| it.path() == counts.path || it.has_dimension(samples)) {
                let path = counts.split_from().unwrap_or_default();
                return Err(Place::file(self.store.location()).variable(&path).error(
                    "has ragged rows, which an update cannot replace",
                    "Convert the files to a new store, or update the other variables by naming them in --vars.",
                ));
            }
        }
        Ok(())
    }

    /// Leaves out what the store has no array for.
    fn remove_unknown(&self, survey: &mut Survey, losses: &mut Vec<Finding>) {
        let known: HashSet<_> = self.store.dataset().arrays.iter().map(|it| it.path.as_str()).collect();
        for path in survey.variables.keys().filter(|path| !known.contains(path.as_str())) {
            losses.push(Finding::new(
                path,
                format!(
                    "is not in {}, and is left out; `zarrsmith append --vars` adds a variable",
                    self.store.location()
                ),
            ));
        }
        survey.variables.retain(|path, _| known.contains(path.as_str()));
    }

    /// Refuses files whose array has other dimensions than its `twin` in the store, or is too long to be padded.
    fn check_dimensions(
        &self,
        files: &Files,
        variable: &Variable,
        twin: &Array,
        joined: &[&str],
    ) -> Result<()> {
        for &file_array in &variable.file_arrays {
            let found = variable.header(file_array);
            let refuse = |remedy: &str| {
                let wanted: Vec<_> = twin
                    .dimensions
                    .iter()
                    .zip(&twin.shape)
                    .map(|(it, length)| format!("{}={length}", it.name))
                    .collect();
                let problem = format!(
                    "has dimensions {}, but ({}) in {}",
                    show_shape(found),
                    wanted.join(", "),
                    self.store.location()
                );
                Err(files.place(file_array.file, variable.path()).error(problem, remedy))
            };
            let names = twin.dimensions.iter().map(|it| it.name.as_str());
            let names: Vec<_> =
                names.filter(|it| !joined.contains(it) || found.axis_of(it).is_some()).collect();
            let is_squeezed = names.is_empty()
                && !twin.shape.is_empty()
                && found.shape == [1]
                && variable.array.is_index_coordinate();
            if !is_squeezed && !names.into_iter().eq(found.dimensions.iter().map(|it| it.name.as_str())) {
                return refuse(&format!(
                    "If only the names differ, pass --rename OLD=NEW. {}",
                    compare::MAKE_ALIKE
                ));
            }
            let is_longer = |name: &String| {
                found.axis_of(name).is_some_and(|it| Some(found.shape[it]) > twin.length_along(name))
            };
            if self.join.pad.iter().any(is_longer) {
                return refuse(
                    "A padded dimension cannot grow: convert the store and the files together to a new store.",
                );
            }
        }
        Ok(())
    }
}

/// The placement of an array of the store that no file has.
fn without_files(assembly: &Assembly<'_>, twin: &Array) -> Placement {
    let (mut shape, mut axes, mut cuts) = (twin.shape.clone(), Vec::new(), Vec::new());
    for (runs, axis) in assembly.axes.iter().enumerate() {
        let Some(position) = twin.axis_of(axis.name()) else { continue };
        shape[position] = axis.steps.length;
        axes.push(PlacedAxis { name: axis.name().into(), position, runs });
        cuts.push(Cuts::every(axis.steps.length));
    }
    let cells = vec![NO_FILE; usize::from(axes.iter().all(|it| shape[it.position] > 0))];
    Placement { shape, axes, grid: Grid(cuts), cells, computed: Vec::new() }
}

/// Refuses files whose elements mean something else than those of the store's `own` array.
fn check_meaning(files: &Files, variable: &Variable, own: FileArray, notes: &mut Vec<Finding>) -> Result<()> {
    let wanted = variable.header(own);
    for &other in &variable.file_arrays {
        let found = variable.header(other);
        compare::check_elements(files, variable, own, other)?;
        if matches!(wanted.data_type, DataType::FixedBytes(length) if length < found.data_type.size()) {
            let problem = format!(
                "has type {}, but only {} in {}",
                found.data_type,
                wanted.data_type,
                files.name(own.file)
            );
            return Err(files.place(other.file, variable.path()).error(problem, compare::MAKE_ALIKE));
        }
    }
    compare::check_attributes(files, variable)?;
    let is_handled = |name: &&str| ENCODING_ATTRIBUTES.contains(name) || RANGE_ATTRIBUTES.contains(name);
    let others: Vec<_> =
        variable.attributes.conflicts().map(|(name, ..)| name).filter(|it| !is_handled(it)).collect();
    if !others.is_empty() {
        let reason = format!(
            "these attributes differ in the files, and the store keeps its own: {}",
            others.join(", ")
        );
        notes.push(Finding::remark(variable.path(), reason));
    }
    Ok(())
}
