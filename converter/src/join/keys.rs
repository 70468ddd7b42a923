//! What the steps of a series are ordered by.

use std::collections::HashMap;

use indexmap::IndexSet;

use super::column::{Column, Holding};

use super::files::Files;
use super::frame::{Frame, is_per_step, stands_for};
use super::survey::Survey;
use crate::Result;
use crate::layout::Region;
use crate::model::{DataType, Encoding, Finding, Number, Scalar, TimeUnits, unpadded};
use crate::source::natural_order;

/// Gives each step of each file a number to be sorted by.
pub(super) enum Keys<'a> {
    /// The values of a numeric coordinate; for time, its instants.
    Values(&'a Column, Option<TimeUnits>),
    /// The rank of each label of a text coordinate.
    Labels(&'a Column, IndexSet<String>),
    /// Files follow one another whole, and each starts at this position.
    Positions(Vec<u64>),
}

/// What a coordinate looks like over all files.
struct Overview {
    /// Each file's least key and its number, in the order of the keys.
    firsts: Vec<(Number, u32)>,
    /// Whether the keys rise strictly inside every file.
    is_rising: bool,
    /// Whether all keys of all files are the same.
    is_constant: bool,
    beside_store: BesideStore,
}

/// What a store shows of a coordinate that a single file cannot. The first is the best to order steps by.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum BesideStore {
    Distinct,
    /// A file starts where the store does.
    StartsAlike,
    /// The store has a key twice.
    Repeats,
}

/// The files that have steps.
pub(super) fn stepped(frame: &Frame) -> impl Iterator<Item = u32> + '_ {
    (0..frame.lengths.len()).filter(|&file| frame.lengths[file] > Some(0)).map(|file| file as u32)
}

impl<'a> Keys<'a> {
    /// The dimension's coordinate; else an auxiliary one; else names, or for a new dimension the arguments.
    /// `stored` gives the keys that a store has of a variable, if the files are to join one.
    pub fn choose(
        survey: &'a Survey,
        frame: &'a Frame,
        stored: &dyn Fn(&str) -> Result<Vec<Number>>,
        notes: &mut Vec<Finding>,
    ) -> Result<Self> {
        let (files, dimension) = (&survey.files, &*frame.dimension);
        let is_time =
            |column: &Column| column.encoding(column.holdings[0]).and_then(Encoding::time).is_some();
        let mut candidates: Vec<_> = (frame.joined(survey))
            .filter(|column| column.holdings.iter().all(|&it| is_per_step(column, it, dimension)))
            .collect();
        candidates.sort_by_cached_key(|it| {
            (it.path().matches('/').count(), it.is_data, !it.attributes.mentions("bounds"), it.path())
        });
        let index = candidates.iter().copied().find(|it| it.array.name() == dimension);
        let index = index.filter(|it| it.encoding(it.holdings[0]).is_some() || is_text(it));
        let is_complete = |column: &Column| stepped(frame).all(|file| column.holding(file).is_some());
        // WRF spells its dates out, in `Times`.
        let auxiliaries =
            candidates.iter().copied().filter(|&it| it.array.name() != dimension && is_complete(it)).filter(
                |it| {
                    if frame.is_new {
                        stands_for(it, dimension)
                    } else {
                        is_time(it) || (it.array.name() == "Times" && is_text(it))
                    }
                },
            );
        let auxiliaries: Vec<_> = auxiliaries.collect();

        let survey_keys = |column: &'a Column| -> Result<_> {
            let keys = Self::of(files, frame, column)?;
            Ok((keys.overview(files, frame, stored(column.path())?)?, keys))
        };
        let own = match index {
            Some(column) if auxiliaries.is_empty() => return Self::of(files, frame, column),
            Some(column) => Some((is_time(column), survey_keys(column))),
            None => None,
        };
        let mut usable: Vec<_> =
            auxiliaries.into_iter().filter_map(|column| Some((column, survey_keys(column).ok()?))).collect();
        // A reference time may be the same throughout, and observations may share a time without being repeats.
        usable.sort_by_key(|(_, (it, _))| (it.beside_store, it.is_constant, !it.is_rising));
        let keeps_own = own.as_ref().is_some_and(|(is_time, surveyed)| {
            surveyed.as_ref().is_ok_and(|(own, _)| {
                let is_better = |other: &Overview| other.is_rising && other.beside_store < own.beside_store;
                // A counter that starts again in each file, as NEMO's does, orders nothing.
                let restarts = own.firsts.windows(2).any(|it| it[0].0 == it[1].0);
                *is_time || !(restarts || usable.iter().any(|(_, (other, _))| is_better(other)))
            })
        });
        if let Some((column, (overview, keys))) = usable.into_iter().next().filter(|_| !keeps_own) {
            notes.push(Finding::new(
                "",
                format!("{dimension} has no usable coordinate, so {} orders it", column.path()),
            ));
            let order = overview.firsts.into_iter().map(|(_, file)| file);
            return Ok(if overview.is_rising {
                keys
            } else {
                Self::positions(survey, frame, order.collect())
            });
        }
        if let Some((_, surveyed)) = own {
            return surveyed.map(|(_, keys)| keys);
        }
        let mut order: Vec<_> = stepped(frame).collect();
        order.sort_by(|&a, &b| match frame.is_new {
            true => files.inputs[a as usize].given.cmp(&files.inputs[b as usize].given),
            false => natural_order(files.name(a), files.name(b)),
        });
        if order.len() > 1 {
            let by = if frame.is_new { "in the order given" } else { "in the order of their names" };
            notes.push(Finding::new(
                "",
                format!("{dimension} has no coordinate, so the files are taken {by}"),
            ));
        }
        Ok(Self::positions(survey, frame, order))
    }

    fn of(files: &Files, frame: &Frame, column: &'a Column) -> Result<Self> {
        if !is_text(column) {
            return Ok(Self::Values(column, column.encoding(column.holdings[0]).and_then(Encoding::time)));
        }
        let mut lists =
            stepped(frame).map(|file| labels(files, frame, column, file)).collect::<Result<Vec<_>>>()?;
        lists.sort_by(|a, b| natural_order(&a[0], &b[0]));
        let are_sorted = lists.iter().all(|list| list.is_sorted_by(|a, b| natural_order(a, b).is_le()));
        let mut labels: IndexSet<_> = lists.into_iter().flatten().collect();
        if are_sorted {
            labels.sort_by(|a, b| natural_order(a, b));
        }
        Ok(Self::Labels(column, labels))
    }

    /// Each file goes after the last that has any of its data variables, so other variables are merged. Along a new
    /// dimension, files that share only some of theirs are each a step.
    fn positions(survey: &Survey, frame: &Frame, order: Vec<u32>) -> Self {
        let has_data = frame.joined(survey).any(|it| it.is_data);
        let mut ends: Vec<_> =
            frame.joined(survey).filter(|it| it.is_data || !has_data).map(|it| (it, 0)).collect();
        let (mut sets, mut is_mixed) = (HashMap::new(), false);
        for &file in order.iter().filter(|_| frame.is_new) {
            let held: Vec<_> = (0..ends.len()).filter(|&it| ends[it].0.holding(file).is_some()).collect();
            is_mixed |=
                held.iter().any(|&column| *sets.entry(column).or_insert_with(|| held.clone()) != held);
        }
        let (mut starts, mut last_end) = (vec![0; frame.lengths.len()], 0);
        for file in order {
            let held = ends.iter().filter(|(column, _)| column.holding(file).is_some());
            let start = held.map(|(_, end)| *end).max().filter(|_| !is_mixed).unwrap_or(last_end);
            last_end = start + frame.lengths[file as usize].unwrap_or_default();
            ends.iter_mut()
                .filter(|(column, _)| column.holding(file).is_some())
                .for_each(|(_, end)| *end = last_end);
            starts[file as usize] = start;
        }
        Self::Positions(starts)
    }

    fn overview(&self, files: &Files, frame: &Frame, mut stored: Vec<Number>) -> Result<Overview> {
        let mut overview = Overview {
            firsts: Vec::new(),
            is_rising: true,
            is_constant: true,
            beside_store: BesideStore::Distinct,
        };
        for file in stepped(frame) {
            let keys = self.read(files, frame, file)?;
            overview.firsts.extend(keys.iter().min_by(|a, b| a.order(**b)).map(|&least| (least, file)));
            overview.is_rising &= keys.is_sorted_by(|a, b| a.order(*b).is_lt());
            overview.is_constant &= keys.iter().all(|&key| key == overview.firsts[0].0);
        }
        overview.firsts.sort_by(|a, b| a.0.order(b.0));
        stored.sort_by(|a, b| a.order(*b));
        if stored.windows(2).any(|pair| pair[0] == pair[1]) {
            overview.beside_store = BesideStore::Repeats;
        } else if overview.firsts.iter().any(|(first, _)| Some(first) == stored.first()) {
            overview.beside_store = BesideStore::StartsAlike;
        }
        Ok(overview)
    }

    /// The key of each step of a file.
    pub fn read(&self, files: &Files, frame: &Frame, file: u32) -> Result<Vec<Number>> {
        match self {
            Self::Positions(starts) => {
                let (start, length) =
                    (starts[file as usize], frame.lengths[file as usize].unwrap_or_default());
                Ok((start..start + length).map(|it| Number::Integer(it.into())).collect())
            }
            Self::Labels(column, ranks) => {
                let rank =
                    |label: String| Number::Integer(ranks.get_index_of(&label).unwrap_or_default() as i128);
                Ok(labels(files, frame, column, file)?.into_iter().map(rank).collect())
            }
            Self::Values(column, _) => values(files, column, file),
        }
    }

    /// The variable that the keys come from.
    pub fn column(&self) -> Option<&'a Column> {
        match self {
            Self::Values(column, _) | Self::Labels(column, _) => Some(column),
            Self::Positions(_) => None,
        }
    }

    pub fn show(&self, key: Number) -> String {
        match (self, key) {
            (Self::Values(_, Some(time)), Number::Integer(instant)) => time.show(instant),
            (Self::Labels(_, labels), Number::Integer(rank)) => format!("{:?}", labels[rank as usize]),
            _ => key.to_string(),
        }
    }
}

fn is_text(column: &Column) -> bool {
    matches!(column.array.data_type, DataType::Text | DataType::FixedBytes(_))
}

fn holding(files: &Files, column: &Column, file: u32) -> Result<Holding> {
    column.holding(file).ok_or_else(|| {
        let problem =
            format!("is absent, though it orders the steps of {}", files.name(column.holdings[0].file));
        files.place(file, column.path()).error(problem, "Add it, or leave the file out.")
    })
}

fn labels(files: &Files, frame: &Frame, column: &Column, file: u32) -> Result<Vec<String>> {
    let holding = holding(files, column, file)?;
    let slab = column.read(files, holding, &Region::whole(&column.form(holding).shape))?;
    let (elements, steps) =
        (slab.elements().collect::<Vec<_>>(), frame.lengths[file as usize].unwrap_or(1) as usize);
    let letters = elements.len() / steps;
    let label = |step: usize| {
        String::from_utf8_lossy(unpadded(&elements[step * letters..][..letters].concat())).into_owned()
    };
    Ok((0..steps).map(label).collect())
}

/// What an element of a numeric coordinate is sorted by.
pub(super) fn key(encoding: &Encoding, time: Option<TimeUnits>, element: &[u8]) -> Option<Number> {
    let number = encoding.unpack(encoding.number(element)?)?;
    match time {
        None => Some(number),
        // Under two epochs, float32 gives one hour as two instants.
        Some(time) if encoding.scalar == Scalar::F32 && encoding.packing == Encoding::UNPACKED => {
            time.likely_instant(number).map(Number::Integer)
        }
        Some(time) => time.instant(number).map(Number::Integer),
    }
}

fn values(files: &Files, column: &Column, file: u32) -> Result<Vec<Number>> {
    let holding = holding(files, column, file)?;
    let slab = column.read(files, holding, &Region::whole(&column.form(holding).shape))?;
    let encoding = column.encoding(holding);
    let time = encoding.and_then(Encoding::time);
    let key = |element| key(encoding?, time, element);
    let refusal = |step| {
        let problem = format!("has no valid value at step {step}, so the steps cannot be ordered");
        files.place(file, column.path()).error(problem, "Repair the file, or leave it out.")
    };
    slab.elements().enumerate().map(|(step, element)| key(element).ok_or_else(|| refusal(step))).collect()
}
