//! Holds files against a store that they bring values to, with the checks of a join.

mod fitted;

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

pub use fitted::Fitted;

use super::Opener;
use super::assemble::{Assembler, Piece};
use super::choice::Choice;
use super::column::{Column, Content, Holding};
use super::compare::{self, show_grid};
use super::files::Files;
use super::frame::Frame;
use super::keys::{Keys, key};
use super::member::Member;
use super::survey::Survey;
use super::timeline::Timeline;
use super::{JoinOptions, Joining, Series, describe};
use crate::Result;
use crate::error::Place;
use crate::layout::{Grid, Region};
use crate::model::{
    Array, DataType, Dataset, ENCODING_ATTRIBUTES, Encoding, Finding, Number, Selection,
    VALID_RANGE_ATTRIBUTES,
};
use crate::source::{Access, ArrayReader, ReadPath, Source, Stamp, read_region};

/// Enough to show that a counter starts again in each file.
const MOST_STORED_KEYS: u64 = 1 << 16;

/// How files are held against a store.
pub struct Fit<'a> {
    pub store: Arc<dyn Source>,
    /// The variables to take and to leave, of which no file need have the `optional` ones.
    pub selection: &'a Selection,
    pub optional: &'a [String],
    /// Without a dimension, the files are only merged.
    pub join: &'a JoinOptions,
    /// Whether the files may lack arrays that the store has along that dimension, and have others.
    pub is_partial: bool,
}

/// The store as one more file of the series. It is never listed, and has no say in how the others are read.
struct Reference {
    store: Arc<dyn Source>,
    dimension: String,
}

impl Source for Reference {
    fn location(&self) -> String {
        self.store.location()
    }

    fn files(&self) -> Vec<Stamp> {
        Vec::new()
    }

    fn dataset(&self) -> &Dataset {
        self.store.dataset()
    }

    fn access(&self, array: usize, preferred: ReadPath) -> Access {
        let (described, mut access) = (&self.dataset().arrays[array], self.store.access(array, preferred));
        if described.axis_of(&self.dimension).is_some() {
            access.grid = Grid::regular(&vec![1; described.shape.len()]);
        }
        Access { cost: Access::COPY_COST, scratch_bytes: 0, ..access }
    }

    fn open(&self, array: usize, preferred: ReadPath, cache_bytes: u64) -> Result<Box<dyn ArrayReader>> {
        self.store.open(array, preferred, cache_bytes)
    }
}

/// The files among themselves.
struct Joined {
    /// For each column.
    pieces: Vec<Vec<Piece>>,
    length: u64,
    key: Option<String>,
}

impl Fit<'_> {
    /// Reads every header, and makes every check but those of lengths and values against the store.
    pub fn of(&self, locations: &[String], open: Opener) -> Result<Fitted> {
        let dimension = self.join.concat.clone().unwrap_or_default();
        let reference: Arc<dyn Source> =
            Arc::new(Reference { store: self.store.clone(), dimension: dimension.clone() });
        let (name, stored, again) = (self.store.location(), self.store.dataset(), reference.clone());
        let opener = move |location: &str| {
            if location == again.location() { Ok(again.clone()) } else { open(location) }
        };
        let mut survey = Survey::take(
            locations,
            Box::new(opener),
            self.selection,
            self.optional,
            self.join.concat.as_deref(),
        )?;
        let mut notes = std::mem::take(&mut survey.notes);
        self.remove_strangers(&mut survey, &mut notes)?;
        let Joined { pieces, length, key } = self.join(&survey, &mut notes)?;

        let Survey { mut files, columns, unsupported, unused, .. } = survey;
        let location = files.location();
        let store_file = files.add(&name, locations.len() as u32, reference.clone());
        let mut found: HashMap<_, _> = columns
            .into_iter()
            .zip(pieces)
            .map(|((path, column), pieces)| (path, (column, pieces)))
            .collect();
        let roles = Choice::new(stored, &Selection::default())?;
        let unsupported = unsupported.iter().map(|(path, reason)| Finding::new(path, reason)).collect();
        let mut dataset = Dataset { unsupported, ..Dataset::default() };
        let (mut members, mut twins, mut is_data) = (Vec::new(), Vec::new(), Vec::new());
        for (index, twin) in stored.arrays.iter().enumerate() {
            let (axis, place) = (twin.axis_of(&dimension), Place::file(&location).variable(&twin.path));
            let (mut column, pieces) = match found.remove(&twin.path) {
                Some(found) => found,
                None if axis.is_none() || self.is_partial => continue,
                None if self.join.fill_missing && roles.is_data[index] => {
                    (Column::new(&*reference, index), vec![Piece { start: 0, first: 0, holding: None }])
                }
                None => {
                    let remedy = if roles.is_data[index] {
                        "Pass --fill-missing to mark the new steps as missing."
                    } else {
                        "Add it to the file."
                    };
                    return Err(place.error(format!("is absent, though {name} has it"), remedy));
                }
            };
            let (target, text_size) = (
                Encoding::of(twin, roles.parents[index].map(|it| &stored.arrays[it])),
                column.array.text_size,
            );
            column.add(store_file, &*reference, index, target.clone(), Content::Unread);
            let own = column.holdings[column.holdings.len() - 1];
            check(&files, &column, own, &dimension, &mut notes)?;
            let hole = describe::hole(twin, target.as_ref());
            if pieces.iter().any(|it| it.holding.is_none()) {
                if self.is_partial || hole.is_none() {
                    let problem =
                        format!("is absent at some steps, which cannot be marked as missing in {name}");
                    return Err(place.error(problem, "Convert all files again, with --fill-missing."));
                }
                notes.push(Finding::new(
                    &twin.path,
                    "is absent from some files, whose steps are filled as missing",
                ));
            }
            let mut shape = column.form(column.holdings[0]).shape.clone();
            if let Some(axis) = axis {
                shape.splice(axis..axis + usize::from(shape.len() == twin.shape.len()), [length]);
            }
            let (axis, hole) = (axis.map(|it| (it, length)), hole.unwrap_or(vec![0; twin.data_type.size()]));
            dataset.arrays.push(Array { shape, text_size, ..twin.clone() });
            members.push(Arc::new(Member {
                column,
                axis,
                pieces,
                target,
                hole,
                rank: twin.shape.len(),
                is_checked: false,
            }));
            twins.push(own);
            is_data.push(roles.is_data[index]);
        }
        dataset.notes = notes;
        files.drop_readers();
        let key = dataset.arrays.iter().position(|it| Some(&it.path) == key.as_ref());
        let joining = Joining {
            files: locations.len(),
            dimension: self.join.concat.clone(),
            unpacked: Vec::new(),
            options: self.join.clone(),
            ..Joining::default()
        };
        let series = Series { files: Arc::new(files), unused, dataset, members, joining };
        Ok(Fitted { series, location, twins, is_data, key, dimension, tolerance: self.join.tolerance })
    }

    /// Leaves out what the store has no array for. Steps of a variable are never dropped unasked.
    fn remove_strangers(&self, survey: &mut Survey, notes: &mut Vec<Finding>) -> Result<()> {
        let known: HashSet<_> = self.store.dataset().arrays.iter().map(|it| it.path.as_str()).collect();
        let is_along =
            |column: &Column| self.join.concat.as_ref().is_some_and(|it| column.array.axis_of(it).is_some());
        let are_single_steps = !survey.columns.values().any(is_along);
        for column in survey.columns.values().filter(|it| !known.contains(it.path())) {
            let problem = format!("is not in {}", self.store.location());
            if !self.is_partial && (is_along(column) || (are_single_steps && column.is_data)) {
                let remedy = "Leave it out with --drop, or convert all files again, with --fill-missing.";
                return Err(survey
                    .files
                    .place(column.holdings[0].file, column.path())
                    .error(problem, remedy));
            }
            notes.push(Finding::new(column.path(), format!("{problem}, and is left out")));
        }
        survey.columns.retain(|path, _| known.contains(path.as_str()));
        Ok(())
    }

    /// The last keys that the store has in a numeric array of one axis.
    fn stored_keys(&self, path: &str) -> Result<Vec<Number>> {
        let mut arrays = self.store.dataset().arrays.iter().enumerate();
        let Some((index, array)) = arrays.find(|(_, it)| it.path == path) else { return Ok(Vec::new()) };
        let (&[length], Some(encoding)) = (&array.shape[..], Encoding::of(array, None)) else {
            return Ok(Vec::new());
        };
        let count = length.min(MOST_STORED_KEYS);
        let bytes =
            read_region(&*self.store, index, &Region { start: vec![length - count], shape: vec![count] })?;
        let time = encoding.time();
        Ok(bytes.chunks_exact(encoding.stored.size()).filter_map(|it| key(&encoding, time, it)).collect())
    }

    fn join(&self, survey: &Survey, notes: &mut Vec<Finding>) -> Result<Joined> {
        let whole = |holding| vec![Piece { start: 0, first: 0, holding: Some(holding) }];
        let Some(dimension) = self.join.concat.as_deref().or((survey.files.inputs.len() > 1).then_some(""))
        else {
            return Ok(Joined {
                pieces: survey.columns.values().map(|it| whole(it.holdings[0])).collect(),
                length: 0,
                key: None,
            });
        };
        let mut frame = Frame::new(survey, self.join)?;
        // One file cannot show whether a scalar varies from step to step, but the store does.
        let axes: HashMap<_, _> =
            self.store.dataset().arrays.iter().map(|it| (it.path.as_str(), it.axis_of(dimension))).collect();
        for (column, axis) in survey.columns.values().zip(&mut frame.axes) {
            *axis = axes[column.path()];
            let lacks_steps = |it: &&Holding| {
                column.form(**it).axis_of(dimension).is_none() && frame.lengths[it.file as usize] != Some(1)
            };
            if let Some(holding) = column.holdings.iter().find(lacks_steps).filter(|_| axis.is_some()) {
                let problem =
                    format!("lacks the dimension {dimension}, which it has in {}", self.store.location());
                return Err(survey
                    .files
                    .place(holding.file, column.path())
                    .error(problem, compare::MAKE_ALIKE));
            }
        }
        let keys = Keys::choose(survey, &frame, &|path| self.stored_keys(path), notes)?;
        let key = keys.column().map(|it| it.path().to_owned());
        let timeline = Timeline::new(survey, &frame, &keys, self.join.overlap, notes)?;
        let assembler =
            Assembler { files: &survey.files, frame: &frame, timeline: &timeline, options: self.join };
        let pieces = survey.columns.values().zip(&frame.axes).map(|(column, axis)| match axis {
            Some(_) => assembler.pieces(column, key.as_deref() == Some(column.path())),
            None => assembler.check_constant(column).map(|()| whole(assembler.earliest(column))),
        });
        Ok(Joined { pieces: pieces.collect::<Result<_>>()?, length: timeline.length, key })
    }
}

/// Refuses files whose array has other dimensions than the store's, or elements that mean something else.
fn check(files: &Files, column: &Column, own: Holding, joined: &str, notes: &mut Vec<Finding>) -> Result<()> {
    let (wanted, mut is_wider) = (column.form(own), false);
    for &other in column.holdings.iter().filter(|it| it.file != own.file) {
        let found = column.form(other);
        let refuse =
            |problem: String| Err(files.place(other.file, column.path()).error(problem, compare::MAKE_ALIKE));
        let names = wanted
            .dimensions
            .iter()
            .map(|it| &it.name)
            .filter(|it| *it != joined || found.axis_of(joined).is_some());
        if !names.eq(found.dimensions.iter().map(|it| &it.name)) {
            return refuse(format!(
                "has dimensions {}, but {} in {}",
                show_grid(found),
                show_grid(wanted),
                files.name(own.file)
            ));
        }
        compare::check_elements(files, column, own, other)?;
        if matches!(wanted.data_type, DataType::FixedBytes(length) if length < found.data_type.size()) {
            return refuse(format!(
                "has type {}, but only {} in {}",
                found.data_type,
                wanted.data_type,
                files.name(own.file)
            ));
        }
        let valid = column.encoding(own).zip(column.encoding(other)).map(|(a, b)| (a.valid, b.valid));
        is_wider |= valid.is_some_and(|(a, b)| b != Encoding::UNBOUNDED && (b.0 < a.0 || b.1 > a.1));
    }
    if is_wider {
        let reason =
            "the valid range is wider than the store's, which stays; some readers mask the values outside it";
        notes.push(Finding::new(column.path(), reason));
    }
    compare::check_attributes(files, column)?;
    let is_handled = |name: &&str| {
        ENCODING_ATTRIBUTES.contains(name) || VALID_RANGE_ATTRIBUTES.contains(name) || *name == "actual_range"
    };
    let others: Vec<_> =
        column.attributes.conflicts().map(|(name, ..)| name).filter(|it| !is_handled(it)).collect();
    if !others.is_empty() {
        notes.push(Finding::new(
            column.path(),
            format!("attributes differ from the store's, which stay: {}", others.join(", ")),
        ));
    }
    Ok(())
}
