//! Joins HDF5's ragged rows. Their counts are joined like any variable, and the samples go where their rows do.

use std::collections::BTreeMap;

use super::assembly::Assembly;
use super::axis::{Axis, Steps};
use super::cover::box_in_file;
use super::dimension::JoinedDimension;
use super::keys::Keys;
use super::runs::{Run, RunsBuilder};
use super::survey::Survey;
use super::variable::{FileArray, Variable, slabs};
use super::varying::Span;
use crate::layout::{Grid, Region};
use crate::model::{Holds, JoinOptions, MAPPING, Mapping, volume};
use crate::{Error, Result};

/// The ragged rows of one dataset, or of one of its fields.
pub(super) struct Rows {
    /// The variable with their lengths.
    pub count: usize,
    pub samples: JoinedDimension,
    /// The variables along `samples`, which may count rows in turn.
    pub members: Vec<usize>,
}

/// Whether a variable holds the lengths of HDF5's ragged rows.
pub(super) fn is_count(variable: &Variable) -> bool {
    variable.attributes.text(MAPPING).and_then(Mapping::parse).is_some_and(|it| it.holds == Holds::Counts)
}

/// All rows, the outer before those inside them.
pub(super) fn find(survey: &Survey, options: &JoinOptions, joined: &[&str]) -> Result<Vec<Rows>> {
    let (variables, mut pending) = (|| survey.variables.values().enumerate(), Vec::new());
    for (count, variable) in variables().filter(|(_, it)| is_count(it)) {
        let Some(name) = variable.attributes.text("sample_dimension") else { continue };
        if joined.contains(&name) {
            return Err(Error::Usage(format!(
                "--concat: {name} counts the values of ragged rows, which go where their rows do. Name a dimension of {}.",
                variable.path()
            )));
        }
        if let Some(padded) = options.pad.iter().find(|it| *it == name || variable.has_dimension(it)) {
            return Err(Error::Usage(format!(
                "--pad {padded}: the ragged rows that {} counts cannot be padded. Leave them out with --drop.",
                variable.path()
            )));
        }
        let members = variables().filter(|(_, it)| it.has_dimension(name)).map(|(index, _)| index).collect();
        pending.push(Rows { count, samples: JoinedDimension::new(survey, name, |_| false)?, members });
    }
    let mut all = Vec::new();
    let is_outermost = |rows: &Rows, all: &[Rows]| all.iter().all(|it| !it.members.contains(&rows.count));
    while let Some(position) = pending.iter().position(|it| is_outermost(it, &pending)) {
        all.push(pending.remove(position));
    }
    Ok(all)
}

/// Where samples differ from file to file, it is their rows that gain a dimension.
pub(super) fn pass_spans_to_counts(all: &[Rows], spans: &mut [Span]) {
    for rows in all.iter().rev() {
        for &member in &rows.members {
            std::mem::take(&mut spans[member]).axes.into_iter().for_each(|axis| spans[rows.count].add(axis));
        }
    }
}

/// Successive rows of one file that are successive in the series too.
struct Stretch {
    /// The position of the first in the joined counts, in C order.
    position: u64,
    counts: FileArray,
    /// The positions of the first, and of that after the last, in the file's counts.
    rows: [u64; 2],
}

impl Assembly<'_> {
    /// Joins the samples of `rows`, if these are joined. The steps of their dimensions must be settled.
    pub fn follow_rows(&mut self, rows: Rows) -> Result<()> {
        let (variable, files) = (&self.survey.variables[rows.count], &self.survey.files);
        if self.spans[rows.count].axes.is_empty() {
            return Ok(());
        }
        if let Some(store) = self.store {
            return Err(files.place(variable.file_arrays[0].file, variable.path()).error(
                format!("counts ragged rows, which cannot be added to {}", store.location()),
                "Convert the store and the files together to a new store.",
            ));
        }
        let (mut stretches, mut runs, mut length) = (self.stretches(rows.count)?, RunsBuilder::default(), 0);
        stretches.sort_by_key(|it| it.counts.file);
        for own in stretches.chunk_by_mut(|a, b| a.counts.file == b.counts.file) {
            let (counts, edges) = (own[0].counts, own.iter().flat_map(|it| it.rows));
            let before =
                samples_before(self.survey, variable, counts, edges, rows.samples.steps(counts.file))?;
            // From here on they are positions among the file's samples.
            own.iter_mut().for_each(|it| it.rows = it.rows.map(|row| before[&row]));
        }
        stretches.sort_by_key(|it| it.position);
        for Stretch { counts, rows: [first, end], .. } in stretches {
            runs.add(Run { file: counts.file, start: length, first, length: end - first });
            length += end - first;
        }
        rows.members.iter().for_each(|&it| self.spans[it].add(self.axes.len()));
        self.axes.push(Axis {
            keys: Keys::Positions(vec![0; files.inputs.len()]),
            dimension: rows.samples,
            steps: Steps { length, runs: runs.finish(), ..Steps::default() },
            regular: None,
        });
        Ok(())
    }

    fn stretches(&self, count: usize) -> Result<Vec<Stretch>> {
        let (variable, axes) = (&self.survey.variables[count], self.axes_of(count));
        let (placement, _) = self.place(count, &self.dimensions(count))?;
        let (cover, _) = self.choose_files(count)?;
        // Equal counts would hide that two files give one row different samples.
        for (_, sharers) in cover.iter() {
            if let Some(&other) = sharers[1..].iter().find(|&&it| !self.sets.are_repeats(sharers[0], it)) {
                let problem =
                    format!("counts ragged rows that {} has too", self.survey.files.name(sharers[0]));
                let remedy = "Convert these files apart, or leave the rows out with --drop.";
                return Err(self.survey.files.place(other, variable.path()).error(problem, remedy));
            }
        }
        let (whole, mut stretches) = (Region::whole(&placement.shape), Vec::new());
        let last = placement.axes.iter().map(|it| it.position).max().unwrap_or(0);
        for (cell, &chosen) in (0..).zip(&placement.cells) {
            let Some(&counts) = variable.file_arrays.get(chosen as usize) else { continue };
            let (header, steps, mut in_series) = (variable.header(counts), cover.steps(cell), whole.clone());
            for (axis, steps) in placement.axes.iter().zip(steps.ranges()) {
                (in_series.start[axis.position], in_series.shape[axis.position]) =
                    (steps.start, steps.end - steps.start);
            }
            // The file's box is the smaller where its rows repeat along a dimension that they gain.
            let in_file = box_in_file(header, counts.file, &axes, &steps);
            let length = volume(&in_series.shape[last..]).min(in_file.volume());
            let added = in_series.volume().checked_div(length).unwrap_or(0);
            if added > 1 {
                self.survey
                    .require_memory((stretches.len() as u64 + added) * 4 * size_of::<Stretch>() as u64)?;
            }
            stretches.extend((0..added).map(|number| {
                let first = header.whole().position_of(&in_file.index_at(number * length % in_file.volume()));
                let position = whole.position_of(&in_series.index_at(number * length));
                Stretch { position, counts, rows: [first, first + length] }
            }));
        }
        Ok(stretches)
    }
}

/// For each of the `rows` of one file, how many of its `samples` come before it.
fn samples_before(
    survey: &Survey,
    variable: &Variable,
    counts: FileArray,
    rows: impl Iterator<Item = u64>,
    samples: u64,
) -> Result<BTreeMap<u64, u64>> {
    let whole = variable.header(counts).whole();
    let mut before: BTreeMap<_, _> =
        rows.map(|row| (row, 0)).chain([(0, 0), (whole.volume(), samples)]).collect();
    if before.len() <= 2 || samples == 0 {
        return Ok(before);
    }
    let (mut row, mut total) = (0, 0_u64);
    for slab in slabs(&Grid::regular(&vec![1; whole.shape.len()]), &whole) {
        for element in variable.read(&survey.files, counts, &slab)?.iter() {
            let count =
                variable.encoding(counts).and_then(|it| u64::try_from(it.value(element)?.whole()?).ok());
            (row, total) = (row + 1, total.saturating_add(count.unwrap_or(0)));
            before.entry(row).and_modify(|it| *it = total);
        }
    }
    if total != samples {
        let problem = format!("counts {total} samples, and there are {samples}");
        return Err(survey
            .files
            .place(counts.file, variable.path())
            .error(problem, "Repair the file, or leave it out."));
    }
    Ok(before)
}
