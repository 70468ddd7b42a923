//! What the store will be asked, and how often.

use std::str::FromStr;

use zarrsmith_converter::internals::{Array, Region, Role};
use zarrsmith_converter::{Error, Result};

use crate::workload::{Edit, Kind, Operations, Query, Workload};

/// These bound the search, which counts every cell of every workload for each layout.
const MOST_WORKLOADS: usize = 16;
const MOST_CELLS: u64 = 1000;

/// Workloads with their weights: `timeseries=3,map=1`, `tile:512`, `[time=0:24,lat=5]=2`.
#[derive(Clone, Debug, PartialEq)]
pub struct Mix(Vec<(Workload, f64)>);

/// One workload of a mix, on one array.
#[derive(Clone, Debug)]
pub(super) struct Task {
    pub name: String,
    pub description: String,
    /// Its share of all operations, from 0 to 1.
    pub share: f64,
    /// One for each position.
    pub operations: Vec<Operation>,
}

#[derive(Clone, Debug)]
pub(super) enum Operation {
    Read(Query),
    Write(Edit),
}

impl FromStr for Mix {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let mut in_brackets = false;
        let items = text.split(|letter| {
            in_brackets = letter == '[' || (in_brackets && letter != ']');
            letter == ',' && !in_brackets
        });
        let mut mix: Vec<(Workload, f64)> = Vec::new();
        for item in items.map(str::trim).filter(|item| !item.is_empty()) {
            let (workload, weight) = weighted(item)?;
            if mix.iter().any(|(it, _)| (&it.kind, it.size) == (&workload.kind, workload.size)) {
                return Err(Error::Usage(format!(
                    "{} is in the mix twice. Give it one weight",
                    workload.name
                )));
            }
            mix.push((workload, weight));
            if mix.len() > MOST_WORKLOADS {
                return Err(Error::Usage(format!("a mix may hold {MOST_WORKLOADS} workloads at most")));
            }
        }
        mix.retain(|(_, weight)| *weight > 0.0);
        if mix.is_empty() {
            return Err(Error::Usage("give some workload a weight above 0, as in timeseries=3,map=1".into()));
        }
        Ok(Self(mix))
    }
}

fn weighted(item: &str) -> Result<(Workload, f64)> {
    let malformed = || {
        Error::Usage(format!(
            "cannot read {item:?}. Write WORKLOAD=WEIGHT with a weight from 0 to 1e12, as in timeseries=3, and put a selection in brackets, as in [time=0:24,lat=5]=2"
        ))
    };
    let (name, rest) = match item.strip_prefix('[') {
        Some(bracketed) => bracketed.split_once(']').ok_or_else(malformed)?,
        None => item.split_at(item.find('=').unwrap_or(item.len())),
    };
    let weight = match rest.trim() {
        "" => Some(1.0),
        rest => rest.strip_prefix('=').and_then(|weight| weight.trim().parse().ok()),
    };
    let weight = weight.filter(|weight| (0.0..=1e12).contains(weight)).ok_or_else(malformed)?;
    let workload: Workload = name.parse()?;
    if workload.kind == Kind::EditCells && workload.size > Some(MOST_CELLS) {
        return Err(Error::Usage(format!("in a mix, edit_cells takes {MOST_CELLS} cells at most")));
    }
    Ok((workload, weight))
}

impl Mix {
    /// The mix for a user who names none: the first of these that the array has the axes for.
    pub(super) fn usual(array: &Array, roles: &[Option<Role>]) -> Result<Self> {
        for text in ["timeseries,map", "tile", "timeseries"] {
            let mix: Self = text.parse()?;
            if mix.place(array, roles, 0, 1).is_ok() {
                return Ok(mix);
            }
        }
        "scan".parse()
    }

    /// Each workload at up to `positions` places that `seed` decides.
    pub(super) fn place(
        &self,
        array: &Array,
        roles: &[Option<Role>],
        seed: u64,
        positions: usize,
    ) -> Result<Vec<Task>> {
        let total: f64 = self.0.iter().map(|(_, weight)| weight).sum();
        let task = |(workload, weight): &(Workload, f64)| {
            // An edit of scattered cells already averages over many places, so it needs fewer positions.
            let positions = if workload.kind == Kind::EditCells { positions.div_ceil(8) } else { positions };
            let placed = workload.place(array, roles, seed, positions)?;
            let operations = match placed.operations {
                Operations::Reads(queries) => queries.into_iter().map(Operation::Read).collect(),
                Operations::Writes(edits) => {
                    let settled = edits
                        .into_iter()
                        .enumerate()
                        .map(|(number, edit)| spread(edit, &array.shape, number));
                    settled.map(Operation::Write).collect()
                }
            };
            Ok(Task { name: placed.name, description: placed.description, share: weight / total, operations })
        };
        self.0.iter().map(task).collect()
    }
}

/// Moves an append to somewhere in the array's next doubling. Its last object is then half full on average, as
/// it will be over the years, and not empty, as it may happen to be today.
fn spread(mut edit: Edit, shape: &[u64], number: usize) -> Edit {
    const GOLDEN_RATIO: f64 = 0.618_033_988_749_895;
    if let Some(axis) = (0..shape.len()).find(|&axis| edit.shape[axis] > shape[axis]) {
        let later = (((number + 1) as f64 * GOLDEN_RATIO).fract() * shape[axis] as f64) as u64;
        edit.shape[axis] = edit.shape[axis].saturating_add(later);
        edit.regions
            .iter_mut()
            .for_each(|region| region.start[axis] = region.start[axis].saturating_add(later));
    }
    edit
}

impl Task {
    pub fn is_edit(&self) -> bool {
        matches!(self.operations.first(), Some(Operation::Write(_)))
    }
}

impl Operation {
    /// The corresponding operation in a smaller array of `shape`. An append overwrites steps there.
    pub fn within(&self, shape: &[u64]) -> Self {
        let fit = |region: &Region| {
            Region::from_ranges(region.start.iter().zip(&region.shape).zip(shape).map(
                |((start, length), room)| {
                    let length = *length.min(room);
                    let start = start % (room - length + 1);
                    start..start + length
                },
            ))
        };
        match self {
            Self::Read(query) => Self::Read(Query { region: fit(&query.region), ..query.clone() }),
            Self::Write(edit) => {
                let mut regions: Vec<_> = edit.regions.iter().map(fit).collect();
                regions.sort_by(|a, b| a.start.cmp(&b.start));
                regions.dedup();
                Self::Write(Edit { regions, shape: shape.into() })
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_mix_is_read_as_people_type_it() {
        let Mix(mix) = " timeseries = 3, tile:512 ,[time=0:24,lat=5]=0.5,map=0,".parse().unwrap();
        let found: Vec<_> = mix.iter().map(|(workload, weight)| (workload.name.as_str(), *weight)).collect();
        assert_eq!(found, [("timeseries", 3.0), ("tile:512", 1.0), ("time=0:24,lat=5", 0.5)]);
    }

    #[test]
    fn a_bad_mix_is_refused_with_its_cause() {
        for (text, cause) in [
            ("map=-1", "weight from 0"),
            ("map=nan", "weight from 0"),
            ("time=0:24", "in brackets"),
            ("[time=0:24", "in brackets"),
            ("maps=1", "no workload"),
            ("map=1,MAP=2", "twice"),
            ("map=0", "above 0"),
            ("", "above 0"),
            ("edit_cells:1001", "1000 cells"),
        ] {
            let error = text.parse::<Mix>().unwrap_err().to_string();
            assert!(error.contains(cause), "{text}: {error}");
        }
    }
}
