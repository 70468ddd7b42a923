//! From a workload's name to boxes of one array.

use std::collections::BTreeSet;

use rand::prelude::*;
use serde::Serialize;
use zarrsmith_converter::internals::Region;
use zarrsmith_converter::internals::Role::{self, Member, Time, Vertical, X, Y};
use zarrsmith_converter::internals::{Array, volume};
use zarrsmith_converter::shape_label;
use zarrsmith_converter::{Error, IndexRange, Result};

use super::{Edit, Kind, Operations, Query, Workload};

/// A workload on one array.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Placed {
    pub name: String,
    /// What it reads or writes, in words.
    pub description: String,
    /// One for each distinct position.
    pub operations: Operations,
}

/// How far a box reaches along an axis.
#[derive(Clone, Copy)]
enum Reach {
    Whole,
    Eighth,
    Length(u64),
}

/// A box in terms of roles. Along any other axis it is one element long.
struct Outline {
    words: &'static str,
    reach: Vec<(Role, Reach)>,
    mean: &'static [Role],
}

impl Workload {
    /// The workload on `array`, whose axes have `roles`, at up to `positions` places that `seed` decides.
    pub fn place(
        &self,
        array: &Array,
        roles: &[Option<Role>],
        seed: u64,
        positions: usize,
    ) -> Result<Placed> {
        let refuse = |problem: String| {
            let dimensions = array.dimension_names().join(", ");
            Error::Usage(format!(
                "workload {} on variable {} ({dimensions}): {problem}",
                self.name, array.path
            ))
        };
        if array.shape.is_empty() || volume(&array.shape) == 0 {
            return Err(refuse("it is a scalar or empty. Choose another variable.".into()));
        }
        let roles = with_guesses(array, roles);
        let axis_of =
            |role| roles.iter().position(|it| *it == Some(role)).ok_or_else(|| refuse(absent(role)));
        let outline = self.outline(roles.contains(&Some(Time)));
        let mut shape = vec![1; roles.len()];
        for &(role, reach) in &outline.reach {
            let axis = axis_of(role)?;
            shape[axis] = match reach {
                Reach::Whole => array.shape[axis],
                Reach::Eighth => array.shape[axis].div_ceil(8),
                Reach::Length(length) => length.min(array.shape[axis]),
            };
        }
        let mut mean = outline.mean.iter().map(|&role| axis_of(role)).collect::<Result<Vec<_>>>()?;

        let mut random = SmallRng::seed_from_u64(seed);
        let mut anywhere = |shape: &[u64]| {
            let start = shape.iter().zip(&array.shape).map(|(&length, &room)| match self.kind {
                // A map server's tiles start at multiples of their size.
                Kind::Tile => random.random_range(0..room / length) * length,
                _ => random.random_range(0..=room - length),
            });
            Region { start: start.collect(), shape: shape.to_vec() }
        };
        let edit = |regions| Edit { regions, shape: array.shape.clone() };
        let reads = |regions: Vec<Region>, mean: &[usize]| {
            let mut seen = BTreeSet::new();
            let distinct = regions.into_iter().filter(|region| seen.insert(region.start.clone()));
            let spread = self.kind == Kind::Ensemble;
            Operations::Reads(distinct.map(|region| Query { region, mean: mean.to_vec(), spread }).collect())
        };
        let operations = match &self.kind {
            Kind::Scan => {
                shape.clone_from(&array.shape);
                mean = (0..shape.len()).collect();
                reads(vec![Region::whole(&shape)], &mean)
            }
            Kind::Select { ranges, mean: names } => {
                let region = selected(array, ranges).map_err(refuse)?;
                shape.clone_from(&region.shape);
                mean = names
                    .iter()
                    .map(|name| axis_named(array, name).map_err(refuse))
                    .collect::<Result<_>>()?;
                reads(vec![region], &mean)
            }
            Kind::EditCells => {
                let mut scatter = || {
                    let cells: BTreeSet<_> = (0..self.cells()).map(|_| anywhere(&shape).start).collect();
                    edit(cells.into_iter().map(|start| Region { start, shape: shape.clone() }).collect())
                };
                Operations::Writes((0..positions).map(|_| scatter()).collect())
            }
            Kind::EditWindow => {
                Operations::Writes((0..positions).map(|_| edit(vec![anywhere(&shape)])).collect())
            }
            Kind::EditStep | Kind::Append => {
                let time = axis_of(Time)?;
                let steps = std::mem::replace(&mut shape, array.shape.clone())[time];
                shape[time] = steps;
                let mut at = |position: usize| {
                    let mut edit = edit(vec![anywhere(&shape)]);
                    if self.kind == Kind::Append {
                        edit.regions[0].start[time] = array.shape[time] + position as u64 * steps;
                        edit.shape[time] = edit.regions[0].start[time] + steps;
                    }
                    edit
                };
                Operations::Writes((0..positions).map(&mut at).collect())
            }
            _ => reads((0..positions).map(|_| anywhere(&shape)).collect(), &mean),
        };
        Ok(Placed {
            name: self.name.clone(),
            description: self.describe(outline.words, array, &shape, &mean),
            operations,
        })
    }

    fn cells(&self) -> u64 {
        self.size.unwrap_or(100)
    }

    fn outline(&self, has_time: bool) -> Outline {
        use Reach::{Eighth, Length, Whole};
        let sized = |default| self.size.map_or(default, Length);
        let square = |side| vec![(Y, side), (X, side)];
        let over = |role, reach, side| vec![(role, reach), (Y, side), (X, side)];
        let (words, reach, mean): (_, _, &[Role]) = match self.kind {
            Kind::Timeseries => ("every step at one point", vec![(Time, Whole)], &[]),
            Kind::Map => ("one whole map", square(Whole), &[]),
            Kind::SpatialMean => ("the mean of the map at every step", over(Time, Whole, Whole), &[Y, X]),
            Kind::Region if has_time => ("a region over a period", over(Time, Eighth, sized(Eighth)), &[]),
            Kind::Region => ("a region", square(sized(Eighth)), &[]),
            Kind::RegionSeries => {
                ("a region's mean at every step", over(Time, Whole, sized(Eighth)), &[Y, X])
            }
            Kind::MeanMap => ("the mean map of a period", over(Time, sized(Length(24)), Whole), &[Time]),
            Kind::Profile => ("every level at one point", vec![(Vertical, Whole)], &[]),
            Kind::Ensemble => ("the members' mean and spread as maps", over(Member, Whole, Whole), &[Member]),
            Kind::Tile => ("one tile", square(sized(Length(256))), &[]),
            Kind::Row => ("one row", vec![(X, Whole)], &[]),
            Kind::Column => ("one column", vec![(Y, Whole)], &[]),
            Kind::Scan => ("the whole array", vec![], &[]),
            Kind::Select { .. } => ("a fixed selection", vec![], &[]),
            Kind::EditCells => ("scattered cells", vec![], &[]),
            Kind::EditWindow => ("overwrite a window", square(sized(Length(64))), &[]),
            Kind::EditStep => ("overwrite one whole step", vec![(Time, Length(1))], &[]),
            Kind::Append => ("append steps", vec![(Time, sized(Length(1)))], &[]),
        };
        Outline { words, reach, mean }
    }

    fn describe(&self, words: &str, array: &Array, shape: &[u64], mean: &[usize]) -> String {
        let names: Vec<_> = mean.iter().map(|&axis| array.dimensions[axis].name.as_str()).collect();
        match self.kind {
            Kind::EditCells => format!("overwrite {} {words}", self.cells()),
            _ if names.is_empty() => format!("{words}: {}", shape_label(shape)),
            _ => format!("{words}: {}, averaged along {}", shape_label(shape), names.join(", ")),
        }
    }
}

/// Plain HDF5 has no names to go by, so its last two axes are the map, and the first of more is time.
pub fn with_guesses(array: &Array, roles: &[Option<Role>]) -> Vec<Option<Role>> {
    let mut roles = roles.to_vec();
    let rank = roles.len();
    let guesses = [(X, rank.checked_sub(1)), (Y, rank.checked_sub(2)), (Time, Some(0))];
    for (role, axis) in guesses.into_iter().filter_map(|(role, axis)| Some((role, axis?))) {
        let nameless = array.dimensions[axis].name.starts_with("phony_dim_");
        if nameless && roles[axis].is_none() && !roles.contains(&Some(role)) {
            roles[axis] = Some(role);
        }
    }
    roles
}

fn absent(role: Role) -> String {
    let (axis, key) = match role {
        Time => ("a time", "time"),
        Member => ("an ensemble member", "member"),
        Vertical => ("a vertical", "z"),
        Y => ("a y", "y"),
        X => ("an x", "x"),
    };
    format!(
        "it needs {axis} axis, and none was found. Name one with --axes {key}=DIMENSION, or choose another workload."
    )
}

fn axis_named(array: &Array, name: &str) -> Result<usize, String> {
    let axis = array.dimensions.iter().position(|dimension| dimension.name == name);
    axis.ok_or_else(|| format!("there is no dimension {name:?}. Use one of the variable's."))
}

fn selected(array: &Array, ranges: &[IndexRange]) -> Result<Region, String> {
    let mut indices: Vec<_> = array.shape.iter().map(|&length| 0..length).collect();
    for range in ranges {
        let axis = axis_named(array, &range.dimension)?;
        let length = array.shape[axis];
        indices[axis] = range.resolve(length).ok_or_else(|| {
            format!("the range of {} is empty or past the end. Keep it within 0:{length}.", range.dimension)
        })?;
    }
    Ok(Region::from_ranges(indices))
}

#[cfg(test)]
mod tests {
    use zarrsmith_converter::internals::{DataType, Dimension, Scalar};

    use super::*;

    fn place(text: &str) -> Result<Placed> {
        let dimensions = ["time", "lat", "lon"].map(|name| Dimension { name: name.into(), unlimited: false });
        let array =
            Array::new("v".into(), vec![40, 600, 900], dimensions.into(), DataType::Number(Scalar::F32));
        text.parse::<Workload>()?.place(&array, &[Some(Time), Some(Y), Some(X)], 1, 4)
    }

    #[test]
    fn names_stand_for_these_boxes() {
        let cases: [(_, _, &[usize]); 8] = [
            ("timeseries", [40, 1, 1], &[]),
            (" Map ", [1, 600, 900], &[]),
            ("mean-map:6", [6, 600, 900], &[0]),
            ("region_series", [40, 75, 113], &[1, 2]),
            ("tile512", [1, 512, 512], &[]),
            ("column", [1, 600, 1], &[]),
            ("scan", [40, 600, 900], &[0, 1, 2]),
            ("time=-3:,lon=7/mean=lat", [3, 600, 1], &[1]),
        ];
        for (text, shape, mean) in cases {
            let Operations::Reads(queries) = place(text).unwrap().operations else { panic!("{text}") };
            for query in queries {
                assert_eq!(query.region.intersect(&Region::whole(&[40, 600, 900])).shape, shape, "{text}");
                assert_eq!(query.mean, mean, "{text}");
            }
        }
    }

    #[test]
    fn appends_follow_each_other() {
        let Operations::Writes(edits) = place("append:2").unwrap().operations else { panic!() };
        assert_eq!(
            edits[1],
            Edit { regions: vec![Region::from_ranges([42..44, 0..600, 0..900])], shape: vec![44, 600, 900] }
        );
    }

    #[test]
    fn refusals_name_their_cause() {
        let cases = [
            ("profile", "vertical axis"),
            ("lat=0:601", "0:600"),
            ("mean=x", "\"x\""),
            ("map:3", "no size"),
            ("tile:0", "from 1"),
        ];
        for (text, cause) in cases {
            let error = place(text).unwrap_err().to_string();
            assert!(error.contains(cause), "{error}");
        }
    }
}
