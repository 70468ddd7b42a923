//! Takes every variable through the checks, and settles its pieces, its encoding and its description.

use std::collections::HashMap;

use indexmap::IndexMap;

use super::assemble::{Assembler, Piece};
use super::column::Holding;
use super::describe;
use super::survey::Survey;
use super::unify::{Parts, unify};
use crate::Result;
use crate::model::{Array, Encoding, Finding};

/// What is decided about one column.
pub(super) struct Outcome {
    pub array: Array,
    pub pieces: Vec<Piece>,
    pub target: Option<Encoding>,
    pub earliest: Holding,
    pub is_unpacked: bool,
}

/// The outcome of each column. `key` is the path of the one that orders the steps.
pub(super) fn decide(
    survey: &Survey,
    assembler: &Assembler<'_>,
    key: Option<&str>,
    notes: &mut Vec<Finding>,
) -> Result<Vec<Outcome>> {
    let Assembler { frame, timeline, .. } = *assembler;
    let columns = || survey.columns.values().zip(&frame.axes);
    // Coordinates come first: where grids differ, they are the cause.
    for is_data in [false, true] {
        for (column, _) in columns().filter(|(column, axis)| axis.is_none() && column.is_data == is_data) {
            assembler.check_constant(column)?;
        }
    }
    let (mut all_pieces, mut all_parts) = (Vec::new(), Vec::new());
    for (column, axis) in columns() {
        let earliest = assembler.earliest(column);
        let pieces = match axis {
            Some(_) => assembler.pieces(column, key == Some(column.path()))?,
            None => vec![Piece { start: 0, first: 0, holding: Some(earliest) }],
        };
        all_parts.push(Parts::new(column, &pieces, earliest));
        all_pieces.push(pieces);
    }
    let mut targets = targets(survey, &all_parts)?;
    let outcome = |(index, (parts, pieces)): (usize, (Parts<'_>, Vec<Piece>))| {
        let (column, target) = (parts.column, targets.remove(&index));
        let mut array = describe::array(&parts, target.as_ref(), notes);
        if let Some(axis) = frame.axes[index] {
            describe::set_axis(&mut array, column, axis, &frame.dimension, timeline.length);
        }
        if parts.has_holes && describe::hole(&array, target.as_ref()).is_none() {
            let problem = format!("is absent from some files, and no {} means missing", array.data_type);
            return Err(survey
                .files
                .place(parts.holdings[0].file, column.path())
                .error(problem, "Leave it out with --drop."));
        }
        let is_unpacked = target
            .as_ref()
            .is_some_and(|target| parts.encodings().iter().any(|it| it.packing != target.packing));
        Ok(Outcome { array, pieces, target, earliest: parts.holdings[0], is_unpacked })
    };
    all_parts.into_iter().zip(all_pieces).enumerate().map(outcome).collect()
}

/// The encoding of each numeric column, by its position.
fn targets(survey: &Survey, all: &[Parts<'_>]) -> Result<HashMap<usize, Encoding>> {
    let mut families = IndexMap::<usize, Vec<usize>>::new();
    for (index, parts) in all.iter().enumerate().filter(|(_, it)| !it.encodings().is_empty()) {
        let parent = parts.column.parent.as_ref().and_then(|it| survey.columns.get_index_of(it));
        let family = families.entry(parent.unwrap_or(index)).or_default();
        family.insert(if parent.is_none() { 0 } else { family.len() }, index);
    }
    let mut targets = HashMap::new();
    for family in families.into_values() {
        let encodings = unify(&survey.files, &family.iter().map(|&index| &all[index]).collect::<Vec<_>>())?;
        targets.extend(family.into_iter().zip(encodings));
    }
    Ok(targets)
}
