//! From the user's options and a dataset's metadata to a [`Pyramid`]: the map, the levels, and each array's method.

use std::collections::{BTreeMap, BTreeSet};

use super::{LevelCount, Method, Pyramid, PyramidOptions};
use crate::model::references::{is_count, referred};
use crate::model::{
    Array, AxisFinder, AxisNames, Dataset, Encoding, Finding, Holds, Mapping, PerVariable, Role, cf, volume,
};
use crate::source::Source;
use crate::transform::coordinate::axis_values;
use crate::{Error, Result};

/// A last axis up to this long holds the colours of an image, not its columns.
pub(super) const MOST_CHANNELS: u64 = 4;

/// An array, and its axes of rows and of columns.
type Map<'a> = (&'a Array, [usize; 2]);

impl PyramidOptions {
    /// The pyramid over `source`. What had to be guessed goes to `warnings`.
    pub fn resolve(
        &self,
        source: &dyn Source,
        axes: &AxisNames,
        warnings: &mut Vec<Finding>,
    ) -> Result<Pyramid> {
        let dataset = source.dataset();
        PerVariable::check(&self.resampling, dataset, "--resampling")?;
        let maps = maps(dataset, axes, warnings)?;
        let Some(largest) = maps.iter().rev().max_by_key(|map| volume(&lengths(map))) else {
            return Err(Error::Usage(
                "--pyramid: no variable has the two dimensions of a map. Name them, as in --axes y=row,x=col.".into(),
            ));
        };
        let [y, x] = names(largest);
        let mut pyramid = Pyramid {
            levels: self.count(lengths(largest))?,
            y,
            x,
            halved: halved(dataset, &maps),
            methods: BTreeMap::new(),
            circular: BTreeSet::new(),
            apart: apart(dataset, &maps),
            masked: BTreeSet::new(),
        };
        self.choose_methods(source, &mut pyramid)?;
        let is_left_out = |it: &&Array| pyramid.levels > 1 && pyramid.leaves_out(it);
        let left_out = dataset.arrays.iter().filter(is_left_out);
        warnings.extend(
            left_out.map(|it| Finding::new(&it.path, "has no coarser form, so only level 0 holds it")),
        );
        Ok(pyramid)
    }

    fn count(&self, [rows, columns]: [u64; 2]) -> Result<u8> {
        let until = |side: u64| 1 + rows.max(columns).div_ceil(side).next_power_of_two().ilog2() as u8;
        match self.levels {
            LevelCount::Auto => Ok(until(self.tile as u64)),
            LevelCount::Exactly(count) if (1..=until(1)).contains(&count) => Ok(count),
            LevelCount::Exactly(_) => Err(Error::Usage(format!(
                "--pyramid: a map of {rows}x{columns} is down to one cell after {0} levels. Pass at most --pyramid {0}, or auto.",
                until(1)
            ))),
        }
    }

    fn choose_methods(&self, source: &dyn Source, pyramid: &mut Pyramid) -> Result<()> {
        let dataset = source.dataset();
        let (bounds, measures) = (referred(dataset, &["bounds"]), referred(dataset, &["cell_measures"]));
        let coordinates = cf::coordinates(dataset);
        for (index, array) in dataset.arrays.iter().enumerate() {
            let is_bounds = bounds.contains_key(&index) || cf::is_named_like_bounds(array);
            let is_area = measures.contains_key(&index) || cf::word(array, "standard_name") == "cell_area";
            let is_axis = array.is_index_coordinate()
                || (coordinates[index] && cf::scalar(array).is_some_and(|it| it.is_float()));
            let usual = match () {
                () if is_bounds => Method::Edges,
                () if is_area => Method::Sum,
                () if is_axis && pyramid.suits(array, Method::Centres) => Method::Centres,
                () => usual_method(array),
            };
            let is_placing = is_bounds || usual == Method::Centres;
            let method = match PerVariable::choose(&self.resampling, array) {
                Some(PerVariable { variable: Some(_), value })
                    if is_placing || !pyramid.suits(array, *value) =>
                {
                    return Err(refusal(array, *value, is_placing, pyramid));
                }
                Some(PerVariable { variable: Some(_), value }) => *value,
                // A method for all variables passes over coordinates, and over flags where it would average them.
                Some(PerVariable { value, .. })
                    if !(is_placing || is_area || coordinates[index]) && pyramid.suits(array, *value) =>
                {
                    *value
                }
                _ => usual,
            };
            if !pyramid.suits(array, method) {
                continue;
            }
            pyramid.methods.insert(array.path.clone(), method);
            let hides_fill =
                Encoding::of(array, None).is_some_and(|it| it.missing.is_empty() && it.unwritten.is_some());
            if hides_fill && cf::is_packed(array) && !is_placing {
                pyramid.masked.insert(array.path.clone());
            }
            // Jumps are looked for in level 0 only. At coarse levels, true neighbours can be half a turn apart.
            let is_circular = cf::may_be_longitude(array)
                && match method {
                    Method::Centres => {
                        axis_values(source, index)?.windows(2).any(|it| (it[0] - it[1]).abs() > 270.0)
                    }
                    other => other == Method::Mean,
                };
            pyramid.circular.extend(is_circular.then(|| array.path.clone()));
        }
        let of_circular = bounds.iter().filter(|(_, owner)| pyramid.circular.contains(**owner));
        let of_circular: Vec<_> = of_circular.map(|(&index, _)| dataset.arrays[index].path.clone()).collect();
        pyramid.circular.extend(of_circular);
        Ok(())
    }
}

impl Pyramid {
    /// The axes of `array` that are dimensions of a map.
    pub(crate) fn map_axes(&self, array: &Array) -> Vec<usize> {
        let is_halved = |axis: &usize| self.halved.contains(&array.dimensions[*axis].name);
        (0..array.shape.len()).filter(|axis| is_halved(axis) && !self.apart.contains(&array.path)).collect()
    }

    /// How `array` is halved, if it is. The record may come from a store that this source does not fit.
    pub(super) fn method(&self, array: &Array) -> Option<Method> {
        self.methods.get(&array.path).copied().filter(|method| self.suits(array, *method))
    }

    /// Whether only level 0 holds `array`.
    pub(super) fn leaves_out(&self, array: &Array) -> bool {
        !self.map_axes(array).is_empty() && self.method(array).is_none()
    }

    /// Whether `array` lies on a map, and `method` can halve it.
    fn suits(&self, array: &Array, method: Method) -> bool {
        let (axes, scalar) = (self.map_axes(array), cf::scalar(array));
        let is_quantity = scalar.is_some() && !cf::is_flag(array);
        // Halved counts would give their rows the samples of others, and the mean of opaque bytes is nothing.
        let has_no_level =
            is_count(array) || Mapping::of(&array.attributes).is_some_and(|it| it.holds == Holds::Bytes);
        (1..=2).contains(&axes.len())
            && !has_no_level
            && match method {
                Method::Nearest => !array.data_type.is_variable(),
                Method::Mode => scalar.is_some(),
                Method::Mean => is_quantity,
                Method::Sum => {
                    is_quantity
                        && Encoding::of(array, None)
                            .is_some_and(|it| it.scalar.is_float() && it.packing.1 == 0.0)
                }
                Method::Centres => is_quantity && array.shape.len() == 1,
                Method::Edges => is_quantity && axes == [0] && array.shape[1..] == [2],
            }
    }
}

fn refusal(array: &Array, method: Method, is_placing: bool, pyramid: &Pyramid) -> Error {
    let (problem, remedy) = match () {
        () if is_placing => ("is a coordinate, which follows the cells".into(), "Leave it out."),
        () if pyramid.map_axes(array).is_empty() => ("does not lie on the map".into(), "Leave it out."),
        () if cf::is_flag(array) => {
            (format!("holds flags, which have no {method}"), "Choose mode or nearest.")
        }
        () => {
            (format!("holds {}, whose {method} it cannot store", array.data_type), "Choose another method.")
        }
    };
    Error::Usage(format!("--resampling: variable {} {problem}. {remedy}", array.path))
}

/// A mean wherever the metadata shows that one has a meaning; otherwise a value that the data really has.
fn usual_method(array: &Array) -> Method {
    let Some(scalar) = cf::scalar(array) else { return Method::Nearest };
    let units = cf::word(array, "units");
    let has_units = ![
        "",
        "1",
        "-",
        "none",
        "n/a",
        "na",
        "unitless",
        "dimensionless",
        "index",
        "category",
        "class",
        "flag",
        "code",
    ]
    .contains(&units.as_str());
    match () {
        () if cf::is_flag(array) => Method::Mode,
        () if cf::is_direction(array) => Method::Nearest,
        () if scalar.is_float() || has_units || cf::is_packed(array) => Method::Mean,
        () => Method::Mode,
    }
}

/// The arrays with a y and an x axis. Stations and meshes have none, and halving them would give nonsense.
fn maps<'a>(dataset: &'a Dataset, named: &AxisNames, warnings: &mut Vec<Finding>) -> Result<Vec<Map<'a>>> {
    let finder = AxisFinder::new(dataset, named)?;
    let by_roles = |array: &'a Array| {
        let roles = finder.roles(array);
        let axis = |role| roles.iter().position(|it| *it == Some(role));
        Some((array, [axis(Role::Y)?, axis(Role::X)?]))
    };
    let last_two = |array: &'a Array| {
        let has_channels = array.shape.len() > 2 && array.shape.last() <= Some(&MOST_CHANNELS);
        let y = array.shape.len().checked_sub(2 + usize::from(has_channels))?;
        let is_free =
            finder.roles(array)[y..y + 2].iter().all(|it| matches!(it, None | Some(Role::Y | Role::X)));
        (is_free && cf::scalar(array).is_some()).then_some((array, [y, y + 1]))
    };
    let maps: Vec<_> = dataset.arrays.iter().filter_map(by_roles).collect();
    if !maps.is_empty() {
        return Ok(maps);
    }
    let candidates: Vec<_> = dataset.arrays.iter().filter_map(last_two).collect();
    let is_grid = |map: &&Map<'_>| {
        let ([y, x], cells) = (names(map).map(|name| name.to_lowercase()), lengths(map));
        let is_pair = y != x && (y.replace('y', "x") == x || y.replace('j', "i") == x);
        is_pair || (cf::is_latitude(map.0) && cells[1] > MOST_CHANNELS)
    };
    let maps: Vec<_> = candidates.iter().filter(is_grid).copied().collect();
    if !maps.is_empty() {
        return Ok(maps);
    }
    let unnamed =
        || candidates.iter().filter(|map| names(map).iter().all(|name| name.starts_with("phony_dim_")));
    let Some(largest) = unnamed().rev().max_by_key(|(array, _)| array.bytes()) else { return Ok(maps) };
    let [y, x] = names(largest);
    let reason =
        format!("{y} and {x} are taken for the map. If they are not, name it with --axes y=DIM,x=DIM");
    warnings.push(Finding::new(&largest.0.path, reason));
    Ok(unnamed().filter(|map| lengths(map) == lengths(largest)).copied().collect())
}

fn names((array, axes): &Map<'_>) -> [String; 2] {
    axes.map(|axis| array.dimensions[axis].name.clone())
}

fn lengths((array, axes): &Map<'_>) -> [u64; 2] {
    axes.map(|axis| array.shape[axis])
}

/// The dimensions of `maps`, and their staggered forms in WRF's output.
fn halved(dataset: &Dataset, maps: &[Map<'_>]) -> BTreeSet<String> {
    let own: BTreeSet<_> = maps.iter().flat_map(names).collect();
    let all = dataset.arrays.iter().flat_map(Array::dimension_names);
    all.filter(|name| own.contains(name) || name.strip_suffix("_stag").is_some_and(|it| own.contains(it)))
        .collect()
}

/// The arrays in other groups that have a dimension of their own under the name of a map's.
fn apart(dataset: &Dataset, maps: &[Map<'_>]) -> BTreeSet<String> {
    let mut known: BTreeMap<_, BTreeSet<_>> = BTreeMap::new();
    for (name, length) in maps.iter().flat_map(|map| names(map).into_iter().zip(lengths(map))) {
        known.entry(name).or_default().insert(length);
    }
    let is_apart = |array: &&Array| {
        let mut axes = array.dimensions.iter().zip(&array.shape);
        axes.any(|(dimension, length)| known.get(&dimension.name).is_some_and(|it| !it.contains(length)))
    };
    dataset.arrays.iter().filter(is_apart).map(|array| array.path.clone()).collect()
}
