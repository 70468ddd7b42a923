//! What the steps of a series are ordered by.

use indexmap::IndexSet;

use super::column::{Column, Holding};
use super::compare::unpadded;
use super::files::Files;
use super::frame::{Frame, is_per_step, stands_for};
use super::survey::Survey;
use crate::Result;
use crate::dataset::{DataType, Encoding, Finding, Number, TimeUnits};
use crate::layout::Region;
use crate::source::inputs::natural_order;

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
}

/// The files that have steps.
pub(super) fn stepped(frame: &Frame) -> impl Iterator<Item = u32> + '_ {
    (0..frame.lengths.len()).filter(|&file| frame.lengths[file] > Some(0)).map(|file| file as u32)
}

impl<'a> Keys<'a> {
    /// The dimension's coordinate; else an auxiliary one; else names, or for a new dimension the arguments.
    pub fn choose(survey: &'a Survey, frame: &'a Frame, notes: &mut Vec<Finding>) -> Result<Self> {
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

        let survey_keys =
            |column| Self::of(files, frame, column).and_then(|keys| Ok((keys.overview(files, frame)?, keys)));
        let own = match index {
            Some(column) if auxiliaries.is_empty() => return Self::of(files, frame, column),
            Some(column) => match survey_keys(column) {
                // A counter that starts again in each file, as NEMO's does, orders nothing.
                Ok((overview, keys))
                    if is_time(column) || overview.firsts.windows(2).all(|it| it[0].0 != it[1].0) =>
                {
                    return Ok(keys);
                }
                other => Some(other.map(|(_, keys)| keys)),
            },
            None => None,
        };
        let mut usable: Vec<_> =
            auxiliaries.into_iter().filter_map(|column| Some((column, survey_keys(column).ok()?))).collect();
        // A reference time may be the same throughout, and observations may share a time without being repeats.
        usable.sort_by_key(|(_, (overview, _))| (overview.is_constant, !overview.is_rising));
        if let Some((column, (overview, keys))) = usable.into_iter().next() {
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
        if let Some(outcome) = own {
            return outcome;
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

    /// Each file goes after the last that has any of its data variables, so other variables are merged.
    fn positions(survey: &Survey, frame: &Frame, order: Vec<u32>) -> Self {
        let has_data = frame.joined(survey).any(|it| it.is_data);
        let mut ends: Vec<_> =
            frame.joined(survey).filter(|it| it.is_data || !has_data).map(|it| (it, 0)).collect();
        let (mut starts, mut last_end) = (vec![0; frame.lengths.len()], 0);
        for file in order {
            let held = ends.iter().filter(|(column, _)| column.holding(file).is_some());
            let start = held.map(|(_, end)| *end).max().unwrap_or(last_end);
            last_end = start + frame.lengths[file as usize].unwrap_or_default();
            ends.iter_mut()
                .filter(|(column, _)| column.holding(file).is_some())
                .for_each(|(_, end)| *end = last_end);
            starts[file as usize] = start;
        }
        Self::Positions(starts)
    }

    fn overview(&self, files: &Files, frame: &Frame) -> Result<Overview> {
        let mut overview = Overview { firsts: Vec::new(), is_rising: true, is_constant: true };
        for file in stepped(frame) {
            let keys = self.read(files, frame, file)?;
            overview.firsts.extend(keys.iter().min_by(|a, b| a.order(**b)).map(|&least| (least, file)));
            overview.is_rising &= keys.is_sorted_by(|a, b| a.order(*b).is_lt());
            overview.is_constant &= keys.iter().all(|&key| key == overview.firsts[0].0);
        }
        overview.firsts.sort_by(|a, b| a.0.order(b.0));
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

fn values(files: &Files, column: &Column, file: u32) -> Result<Vec<Number>> {
    let holding = holding(files, column, file)?;
    let slab = column.read(files, holding, &Region::whole(&column.form(holding).shape))?;
    let encoding = column.encoding(holding);
    let time = encoding.and_then(Encoding::time);
    let key = |element| {
        let number = encoding?.unpack(encoding?.number(element)?)?;
        time.map_or(Some(number), |it| it.instant(number).map(Number::Integer))
    };
    let refusal = |step| {
        let problem = format!("has no valid value at step {step}, so the steps cannot be ordered");
        files.place(file, column.path()).error(problem, "Repair the file, or leave it out.")
    };
    slab.elements().enumerate().map(|(step, element)| key(element).ok_or_else(|| refusal(step))).collect()
}
