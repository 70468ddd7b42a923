//! Names for axes: from dimension scales and labels, or else invented as netCDF-C invents them.

use std::collections::HashMap;

use serde_json::Value;

use crate::model::{Array, Attribute, Attributes, Dimension, UNNAMED, split_path};
use crate::source::index::Flavour;

/// How netCDF-C starts the `NAME` of a dataset that stands for a dimension without values.
const PLACEHOLDER: &str = "This is a netCDF dimension but not a netCDF variable";
/// netCDF-C's prefix for a variable that has the name of a dimension without being its coordinate.
const NOT_A_COORDINATE: &str = "_nc4_non_coord_";

/// What a dataset's attributes say about its axes.
#[derive(Default)]
pub struct Hints {
    pub is_scale: bool,
    pub is_placeholder: bool,
    /// Whether the dataset is split into arrays of other types.
    pub is_split: bool,
    /// NetCDF's number for the dimension that this scale stands for.
    number: Option<u64>,
    /// For each axis: the path of its scale, NetCDF's number for its dimension, and its label.
    scales: Vec<Value>,
    numbers: Vec<Value>,
    labels: Vec<Value>,
}

/// A dimension scale, with or without values.
pub struct Scale {
    pub path: String,
    pub length: u64,
    pub unlimited: bool,
    number: Option<u64>,
}

impl Hints {
    /// Takes the bookkeeping of dimension scales out of the attributes of the dataset `name`.
    pub fn take(attributes: &mut Attributes, name: &str, flavour: Flavour) -> Self {
        let text = |key: &str| attributes.get(key).and_then(|it| it.value.as_str()).unwrap_or_default();
        let is_scale = text("CLASS") == "DIMENSION_SCALE";
        let is_placeholder = is_scale && text("NAME").starts_with(PLACEHOLDER);
        if is_scale && (flavour == Flavour::NetCdf || [name, ""].contains(&text("NAME"))) {
            attributes.shift_remove("NAME");
        }
        if is_scale {
            attributes.shift_remove("CLASS");
        }
        let labels = attributes.get("DIMENSION_LABELS").filter(|_| flavour == Flavour::Plain);
        let labels = labels.map(|it| it.items().to_vec()).unwrap_or_default();
        let mut take = |key: &str| {
            attributes.shift_remove(key).as_ref().map(Attribute::items).unwrap_or_default().to_vec()
        };
        let number = take("_Netcdf4Dimid").first().and_then(Value::as_u64);
        // An axis has a list of scales, of which the first names it. For a dataset of one axis, the attribute is
        // that list itself, as an attribute of one element is unwrapped.
        let scales =
            take("DIMENSION_LIST").into_iter().map(|all| all.get(0).cloned().unwrap_or(all)).collect();
        Self {
            is_scale,
            is_placeholder,
            is_split: false,
            number,
            scales,
            numbers: take("_Netcdf4Coordinates"),
            labels,
        }
    }

    /// The scale that this dataset is, if it is one.
    pub fn scale(&self, path: &str, shape: &[u64], unlimited: &[bool]) -> Option<Scale> {
        let (&length, &unlimited) = shape.first().zip(unlimited.first()).filter(|_| self.is_scale)?;
        Some(Scale { path: path.to_owned(), length, unlimited, number: self.number })
    }
}

/// The path under which NetCDF shows a dataset.
pub fn variable_path(path: &str, flavour: Flavour) -> String {
    match split_path(path) {
        (group, name) if flavour == Flavour::NetCdf && name.len() > NOT_A_COORDINATE.len() => {
            crate::model::join_path(group, name.strip_prefix(NOT_A_COORDINATE).unwrap_or(name))
        }
        _ => path.to_owned(),
    }
}

/// The dimensions of one group.
#[derive(Default)]
struct GroupNames {
    /// The length that each name stands for. That of a scalar stands for none.
    taken: HashMap<String, Option<u64>>,
    /// The invented names, by length and by whether they are unlimited.
    phony: HashMap<(u64, bool), Vec<String>>,
}

/// Names every axis of `arrays`, whose names are still empty. `groups` has parents first.
///
/// In NetCDF an unlimited dimension is as long as its longest variable, even one that is `left_out`, and this
/// lengthens the other arrays to match.
pub fn name_axes(
    arrays: &mut [Array],
    hints: &[Hints],
    left_out: &[(String, Vec<u64>, Hints)],
    scales: &[Scale],
    groups: &[&str],
    flavour: Flavour,
) {
    let by_path: HashMap<_, _> =
        scales.iter().enumerate().map(|(index, it)| (it.path.as_str(), index)).collect();
    let by_number: HashMap<_, _> =
        scales.iter().enumerate().map(|(index, it)| (it.number.unwrap_or(index as u64), index)).collect();
    let scale_of = |path: &str, shape: &[u64], hints: &Hints, axis: usize| {
        let attached = || by_path.get(hints.scales.get(axis)?.as_str()?.trim_start_matches('/'));
        let numbered = || by_number.get(&hints.numbers.get(axis)?.as_u64()?);
        let is_own = hints.is_scale && axis == 0 && (flavour == Flavour::NetCdf || shape.len() == 1);
        by_path.get(path).filter(|_| is_own).or_else(attached).or_else(numbered).copied()
    };
    let mut lengths: Vec<_> = scales
        .iter()
        .map(|it| if it.unlimited && flavour == Flavour::NetCdf { 0 } else { it.length })
        .collect();
    let converted = arrays.iter().zip(hints).map(|(array, hints)| (&array.path, &array.shape, hints));
    let all = converted.chain(left_out.iter().map(|(path, shape, hints)| (path, shape, hints)));
    for (path, shape, hints) in all.filter(|_| flavour == Flavour::NetCdf) {
        for (axis, &length) in shape.iter().enumerate() {
            if let Some(scale) = scale_of(path, shape, hints, axis).filter(|&scale| scales[scale].unlimited) {
                lengths[scale] = lengths[scale].max(length);
            }
        }
    }

    let mut members: HashMap<_, Vec<usize>> = HashMap::new();
    for (index, array) in arrays.iter().enumerate() {
        members.entry((hints[index].is_split, array.group().to_owned())).or_default().push(index);
    }
    let (mut invented, mut names) = (0, HashMap::<&str, GroupNames>::new());
    // Split datasets come last, so that the other arrays have the same names in a store that lacks them.
    let groups = children_first(groups);
    for (is_split, &group) in
        [false, true].into_iter().flat_map(|it| groups.iter().map(move |group| (it, group)))
    {
        let Some(members) = members.remove(&(is_split, group.to_owned())) else { continue };
        let GroupNames { taken, phony } = names.entry(group).or_default();
        // xarray refuses a group in which a name has two lengths, or is that of a scalar.
        let scalars =
            members.iter().filter(|&&index| arrays[index].shape.is_empty() && flavour == Flavour::Plain);
        taken.extend(scalars.map(|&index| (arrays[index].name().to_owned(), None)));
        for &index in &members {
            let (array, hints) = (&mut arrays[index], &hints[index]);
            for axis in 0..array.shape.len() {
                let scale = scale_of(&array.path, &array.shape, hints, axis);
                if let Some(scale) =
                    scale.filter(|&scale| scales[scale].unlimited && flavour == Flavour::NetCdf)
                {
                    (array.shape[axis], array.dimensions[axis].unlimited) = (lengths[scale], true);
                }
                let length = array.shape[axis];
                let of_scale =
                    scale.filter(|&scale| lengths[scale] == length).map(|it| split_path(&scales[it].path).1);
                let label = hints.labels.get(axis).and_then(Value::as_str).filter(|label| !label.is_empty());
                let fits =
                    |name: &&str| *taken.entry((*name).to_owned()).or_insert(Some(length)) == Some(length);
                if let Some(name) = of_scale.into_iter().chain(label).find(fits) {
                    name.clone_into(&mut array.dimensions[axis].name);
                }
            }
            if !hints.labels.is_empty()
                && hints.labels.iter().zip(&array.dimensions).all(|(it, axis)| *it == "" || *it == axis.name)
            {
                array.attributes.shift_remove("DIMENSION_LABELS");
            }
        }
        for &index in &members {
            let Array { shape, dimensions, .. } = &mut arrays[index];
            for axis in 0..shape.len() {
                if !dimensions[axis].name.is_empty() {
                    continue;
                }
                let known = phony.entry((shape[axis], dimensions[axis].unlimited)).or_default();
                let is_free = |name: &&String| dimensions.iter().all(|it: &Dimension| it.name != **name);
                dimensions[axis].name = known.iter().find(is_free).cloned().unwrap_or_else(|| {
                    let mut name = String::new();
                    while name.is_empty() || taken.contains_key(&name) {
                        (name, invented) = (format!("{UNNAMED}{invented}"), invented + 1);
                    }
                    known.push(name.clone());
                    name
                });
            }
        }
    }
}

/// The order in which netCDF-C numbers the dimensions that it invents.
fn children_first<'a>(groups: &[&'a str]) -> Vec<&'a str> {
    let (mut open, mut done): (Vec<&str>, Vec<&str>) = (Vec::new(), Vec::new());
    for group in groups {
        while let Some(finished) = open.pop_if(|last| *last != split_path(group).0) {
            done.push(finished);
        }
        open.push(group);
    }
    done.extend(open.into_iter().rev());
    done
}
