//! Decides which file gives each step of each variable, and checks what files share.

use std::collections::HashMap;

use serde::{Deserialize, Serialize};

use super::column::{Column, Holding};
use super::compare::first_difference;
use super::files::Files;
use super::frame::Frame;
use super::timeline::{Run, Timeline};
use super::{JoinOptions, Overlap};
use crate::Result;
use crate::layout::Region;
use crate::model::Array;

/// The steps of a joined variable from `start` up to the next piece.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(super) struct Piece {
    pub start: u64,
    /// The step `start`, counted in the file.
    pub first: u64,
    /// None where no file has the steps.
    pub holding: Option<Holding>,
}

pub(super) struct Assembler<'a> {
    pub files: &'a Files,
    pub frame: &'a Frame,
    pub timeline: &'a Timeline,
    pub options: &'a JoinOptions,
}

impl Assembler<'_> {
    /// The holding whose file comes first in the series.
    pub fn earliest(&self, column: &Column) -> Holding {
        let earliest = column.holdings.iter().min_by_key(|it| self.timeline.ranks[it.file as usize]);
        *earliest.unwrap_or(&column.holdings[0])
    }

    fn tolerance(&self, column: &Column) -> f64 {
        if column.is_data { 0.0 } else { self.options.tolerance }
    }

    /// Checks a variable without the joined dimension to be equal in all its files.
    pub fn check_constant(&self, column: &Column) -> Result<()> {
        let whole = |holding| (holding, Region::whole(&column.form(holding).shape));
        let first = self.earliest(column);
        for &other in
            column.holdings.iter().filter(|&&it| it.file != first.file && !column.are_twins(first, it))
        {
            let difference = first_difference(
                self.files,
                column,
                "",
                [whole(first), whole(other)],
                self.tolerance(column),
            )?;
            if let Some(difference) = difference {
                return Err(difference.refusal(self.files, column, [first, other], &self.remedy(column)));
            }
        }
        Ok(())
    }

    fn remedy(&self, column: &Column) -> String {
        let (name, dimension) = (column.array.name(), &self.frame.dimension);
        let jitter = "If the difference is only jitter, pass --tolerance with the largest to accept.";
        if column.array.is_index_coordinate() {
            format!(
                "The files must share their grid, in the same order. {jitter} To join along {name}, pass --concat {name}."
            )
        } else if dimension.is_empty() {
            let example = if column.array.shape.is_empty() && !column.is_data { name } else { "DIMENSION" };
            format!(
                "No one unlimited or time dimension was found to join along: pass --concat {example}, which may be new."
            )
        } else if column.is_data {
            format!(
                "Without the dimension {dimension} it must be equal in all files: leave it out with --drop."
            )
        } else {
            format!("The files must share their coordinates. {jitter} Or leave it out with --drop.")
        }
    }

    /// The pieces of a joined variable. The values of the key are equal wherever files meet.
    pub fn pieces(&self, column: &Column, is_key: bool) -> Result<Vec<Piece>> {
        let mut pieces: Vec<Piece> = Vec::new();
        for runs in self.timeline.stretches() {
            let mut holders: Vec<_> =
                runs.iter().filter_map(|&run| Some((run, column.holding(run.file)?))).collect();
            if self.options.overlap == Overlap::Last {
                holders.reverse();
            }
            let piece = match holders.split_first() {
                Some((&(run, holding), others)) => {
                    let are_merged = |(other, _): &&(Run, Holding)| {
                        !is_key && !self.timeline.are_repeats(run.file, other.file)
                    };
                    others
                        .iter()
                        .filter(are_merged)
                        .try_for_each(|&other| self.check_shared(column, (run, holding), other))?;
                    Piece { start: run.start, first: run.first, holding: Some(holding) }
                }
                None if self.options.fill_missing => {
                    Piece { start: runs[0].start, first: runs[0].start, holding: None }
                }
                None => return Err(self.absence(column, runs[0])),
            };
            let file = |piece: &Piece| piece.holding.map(|it| it.file);
            if pieces.last().is_none_or(|last| {
                file(last) != file(&piece) || last.first + (piece.start - last.start) != piece.first
            }) {
                pieces.push(piece);
            }
        }
        pieces.shrink_to_fit();
        Ok(pieces)
    }

    /// Files that bring different variables to a step must agree on those that they both have.
    fn check_shared(&self, column: &Column, a: (Run, Holding), b: (Run, Holding)) -> Result<()> {
        let dimension = &self.frame.dimension;
        let steps = |(run, holding): (Run, Holding)| {
            (holding, column.form(holding).steps(dimension, run.first..run.first + run.length))
        };
        let remedy = "Files that are merged must agree on what they share: leave it out with --drop.";
        match first_difference(self.files, column, dimension, [steps(a), steps(b)], self.tolerance(column))? {
            Some(difference) => Err(difference.refusal(self.files, column, [a.1, b.1], remedy)),
            None => Ok(()),
        }
    }

    fn absence(&self, column: &Column, run: Run) -> crate::Error {
        let (dimension, holder) = (&self.frame.dimension, self.files.name(self.earliest(column).file));
        let problem = format!(
            "is absent, and no other file has it for step {} of this file's {dimension}, though {holder} has it for others",
            run.first
        );
        let remedy = "Pass --fill-missing to mark those steps as missing, or leave it out with --drop.";
        self.files.place(run.file, column.path()).error(problem, remedy)
    }

    /// Refuses variables of one group that give a dimension two lengths. Each comes with one of its files.
    pub fn check_lengths<'a>(&self, arrays: impl Iterator<Item = (&'a Array, u32)>) -> Result<()> {
        let mut known = HashMap::new();
        for (array, file) in arrays {
            for (dimension, &length) in array.dimensions.iter().zip(&array.shape) {
                let (wanted, other, other_file) =
                    *known.entry((array.group(), &dimension.name)).or_insert((length, &array.path, file));
                if wanted != length {
                    let (name, other_file) = (&dimension.name, self.files.name(other_file));
                    let problem = format!(
                        "has {name}={length}, but variable {other} has {name}={wanted} in {other_file}"
                    );
                    return Err(self.files.place(file, &array.path).error(
                        problem,
                        "Convert the files apart, or leave one of the two out with --drop.",
                    ));
                }
            }
        }
        Ok(())
    }
}
