//! Decides which file gives each cell of a variable, and checks what files share.

use super::advice;
use super::assembly::Assembly;
use super::compare::first_difference;
use super::cover::{Cover, box_in_file, show_cell};
use super::placement::{NO_FILE, PlacedAxis, Placement};
use super::variable::{FileArray, Variable};
use crate::layout::Region;
use crate::model::{Dimension, LabelOrigin, Overlap, volume};
use crate::{Error, Result};

/// Why some elements of a variable are in no file.
#[derive(Default)]
pub(super) struct Blanks {
    /// The first of the steps for which only other variables have files, as messages show it.
    pub first_absent: Option<String>,
    /// Steps that `--every` adds.
    pub has_gaps: bool,
    /// What `--pad` adds.
    pub is_padded: bool,
}

impl Assembly<'_> {
    /// The array of a variable whose file comes first in the series.
    pub fn earliest(&self, variable: &Variable) -> FileArray {
        let earliest = variable.file_arrays.iter().min_by_key(|it| self.ranks[it.file as usize]);
        *earliest.unwrap_or(&variable.file_arrays[0])
    }

    /// The dimensions of a variable in the series. Those that it gains come first.
    pub fn dimensions(&self, index: usize) -> Vec<Dimension> {
        let variable = &self.survey.variables[index];
        let own = variable.header(variable.fullest());
        let is_unlimited = |name: &str| {
            variable.headers().iter().flat_map(|it| &it.dimensions).any(|it| it.name == name && it.unlimited)
        };
        let gained =
            self.axes_of(index).into_iter().map(|it| it.name()).filter(|it| own.axis_of(it).is_none());
        let kept =
            own.dimensions.iter().map(|it| it.name.as_str()).filter(|_| !self.spans[index].is_squeezed);
        gained
            .chain(kept)
            .map(|name| Dimension { name: name.into(), unlimited: is_unlimited(name) })
            .collect()
    }

    /// The length that `--pad` gives a dimension: the longest in any file, or in the store.
    fn padded_length(&self, name: &str) -> Option<u64> {
        self.options.pad.iter().find(|it| *it == name)?;
        let headers = self.survey.variables.values().flat_map(Variable::headers);
        let stored =
            self.store.iter().flat_map(|it| &it.dataset().arrays).filter_map(|it| it.length_along(name));
        headers.filter_map(|it| Some(it.shape[it.axis_of(name)?])).chain(stored).max()
    }

    /// Where the values of a variable come from, if it has these `dimensions` in the series.
    pub fn place(&self, index: usize, dimensions: &[Dimension]) -> Result<(Placement, Blanks)> {
        let (variable, axes) = (&self.survey.variables[index], self.axes_of(index));
        let (cover, cells) = self.choose_files(index)?;
        let own = variable.header(variable.fullest());
        let joined = |name: &str| axes.iter().find(|it| it.name() == name);
        let mut lengths = own.dimensions.iter().zip(&own.shape).filter(|(it, _)| joined(&it.name).is_none());
        let length = |dimension: &Dimension| match joined(&dimension.name) {
            Some(axis) => axis.steps.length,
            None => {
                let own = lengths.next().map_or(1, |it| *it.1);
                self.padded_length(&dimension.name).unwrap_or(own)
            }
        };
        let shape: Vec<_> = dimensions.iter().map(length).collect();

        let mut blanks = Blanks::default();
        for (cell, &position) in cells.iter().enumerate() {
            if let Some(&file_array) = variable.file_arrays.get(position as usize) {
                let header = variable.header(file_array);
                let mut padded =
                    dimensions.iter().zip(&shape).filter(|(it, _)| self.options.pad.contains(&it.name));
                blanks.is_padded |= padded.any(|(it, &length)| {
                    header.axis_of(&it.name).is_some_and(|it| header.shape[it] < length)
                });
                continue;
            }
            let steps = cover.steps(cell as u64);
            let is_gap = axes
                .iter()
                .zip(&steps.start)
                .any(|(axis, step)| axis.steps.gaps.binary_search_by_key(step, |it| it.start).is_ok());
            if !is_gap && !self.options.fill_missing && self.store.is_none() {
                return Err(self.absence(index, &steps));
            }
            blanks.has_gaps |= is_gap;
            if !is_gap && blanks.first_absent.is_none() {
                blanks.first_absent = Some(show_cell(self.survey, &axes, &steps));
            }
        }
        let placed = |&runs: &usize| {
            let name = self.axes[runs].name().to_owned();
            PlacedAxis { position: dimensions.iter().position(|it| it.name == name).unwrap_or(0), name, runs }
        };
        let axes = self.spans[index].axes.iter().map(placed).collect();
        Ok((Placement { shape, axes, grid: cover.grid, cells, computed: Vec::new() }, blanks))
    }

    /// For each cell of a variable, the position of the array that gives it. Files that share a cell must agree on it,
    /// unless `--overlap` chooses between them.
    pub fn choose_files(&self, index: usize) -> Result<(Cover, Vec<u32>)> {
        let (variable, axes, span) = (&self.survey.variables[index], self.axes_of(index), &self.spans[index]);
        let files: Vec<_> = variable.file_arrays.iter().map(|it| it.file).collect();
        let cover = Cover::new(self.survey, &axes, &files, &self.ranks)?;
        let is_settled =
            span.is_constant || self.is_key(index) || self.link(index).is_some_and(|it| it.counts.is_some());
        let tolerance = if variable.is_data { 0.0 } else { self.options.tolerance };
        let has_all_axes = |file: u32| {
            let lacks = |axis: usize| self.axes[axis].dimension.lengths[file as usize].is_none();
            !span.axes.is_empty() && (0..self.own_axes).all(|it| span.axes.contains(&it) || lacks(it))
        };
        let depth = |it: FileArray| {
            let header = variable.header(it);
            volume(
                &self
                    .options
                    .pad
                    .iter()
                    .filter_map(|name| Some(header.shape[header.axis_of(name)?]))
                    .collect::<Vec<_>>(),
            )
        };
        let mut cells = vec![NO_FILE; cover.cells.volume() as usize];
        for (cell, mut sharers) in cover.iter() {
            if self.options.overlap == Overlap::Last && has_all_axes(sharers[0]) {
                sharers.reverse();
            }
            let mut sharers = sharers.into_iter().filter_map(|file| variable.in_file(file));
            let Some(mut chosen) = sharers.next() else { continue };
            for other in sharers {
                if self.links.is_empty()
                    && has_all_axes(other.file)
                    && self.sets.are_repeats(chosen.file, other.file)
                {
                    continue;
                }
                if !is_settled {
                    let steps = cover.steps(cell);
                    let boxes = [chosen, other]
                        .map(|it| (it, box_in_file(variable.header(it), it.file, &axes, &steps)));
                    if let Some(difference) =
                        first_difference(&self.survey.files, variable, boxes, tolerance)?
                    {
                        return Err(difference.refusal(
                            &self.survey.files,
                            variable,
                            [chosen, other],
                            &self.remedy(index),
                        ));
                    }
                }
                if depth(other) > depth(chosen) {
                    chosen = other;
                }
            }
            cells[cell as usize] = variable.position(chosen.file).map_or(NO_FILE, |it| it as u32);
        }
        Ok((cover, cells))
    }

    /// What to do about a variable on which two files disagree.
    fn remedy(&self, index: usize) -> String {
        let variable = &self.survey.variables[index];
        let (name, joined) =
            (variable.array.name(), self.axes.iter().map(|it| it.name()).collect::<Vec<_>>());
        let jitter = "If the difference is only jitter, pass --tolerance with the largest to accept.";
        if !self.spans[index].axes.is_empty() {
            "Files that share a step must agree on what they both have: leave it out with --drop, or give it another name in some with --rename.".into()
        } else if variable.array.is_index_coordinate() {
            let names = [&joined[..], &[name]].concat().join(",");
            format!(
                "The files must share their grid, in the same order. {jitter} If they are tiles, pass --concat {names}."
            )
        } else if joined.is_empty() {
            let files: Vec<_> = variable.file_arrays.iter().map(|it| it.file).collect();
            let found = advice::distinction(self.survey, [&files[..]].into_iter(), &[]);
            let how = found
                .map_or("Pass --concat with the name of one, which may be new.".into(), |it| it.to_string());
            format!("The files have no single time or unlimited dimension to join along. {how}")
        } else if name == "time" {
            "To make each file one step of it, pass --concat time.".into()
        } else if variable.is_data {
            format!(
                "Without the dimension {} it must be equal in all files: leave it out with --drop.",
                joined.join(" or ")
            )
        } else {
            format!("The files must share their coordinates. {jitter} Or leave it out with --drop.")
        }
    }

    fn absence(&self, index: usize, steps: &Region) -> Error {
        let (variable, axes, files) =
            (&self.survey.variables[index], self.axes_of(index), &self.survey.files);
        let has_steps = |&file: &u32| {
            axes.iter()
                .zip(&steps.start)
                .all(|(axis, step)| axis.steps.runs.of(file).iter().any(|it| it.steps().contains(step)))
        };
        let (holder, steps) =
            (files.name(self.earliest(variable).file), show_cell(self.survey, &axes, steps));
        let mut remedy = "Add the files, or pass --fill-missing to mark those steps as missing.".to_owned();
        let is_dated = |name: &str| {
            self.options
                .label
                .iter()
                .any(|it| it.dimension == name && matches!(it.origin, LabelOrigin::Date(_)))
        };
        if let Some(axis) =
            axes.iter().find(|it| it.dimension.is_new && it.keys.time().is_some() && !is_dated(it.name()))
        {
            remedy += &format!(
                " If the files of one step differ a little in their times, date them by name, as with --label {}=date:%Y%m%d.",
                axis.name()
            );
        }
        let remedy = &remedy;
        match (0..files.inputs.len() as u32).find(has_steps) {
            Some(file) => files
                .place(file, variable.path())
                .error(format!("has no file for {steps}, though {holder} has it for other steps"), remedy),
            None => crate::error::Place::file(files.location())
                .variable(variable.path())
                .error(format!("has no file for {steps}"), remedy),
        }
    }
}
