//! Which of one file's arrays are selected, and which of them are data, coordinates and bounds.

use std::collections::HashSet;

use crate::Result;
use crate::model::references::{Lookup, PLACING, named_in};
use crate::model::{Array, Dataset, Finding, Role, Selection, is_named};

pub(super) struct Roles {
    /// The selected arrays.
    pub arrays: Vec<usize>,
    /// For every array, whether it is neither a coordinate nor otherwise locates values.
    pub is_data: Vec<bool>,
    /// For every array, the one that it holds the bounds of.
    pub parents: Vec<Option<usize>>,
    /// The names of `--vars` and `--drop` that this file has, each with the path that it means.
    pub known: Vec<(String, String)>,
}

/// Whether an array describes a map projection in its attributes.
pub(super) fn is_grid_mapping(has_attribute: impl Fn(&str) -> bool) -> bool {
    ["grid_mapping_name", "crs_wkt", "spatial_ref"].into_iter().any(has_attribute)
}

/// The path of every node.
pub(super) fn paths(dataset: &Dataset) -> impl Iterator<Item = &str> {
    let others = dataset
        .unsupported
        .iter()
        .map(|it: &Finding| &it.path)
        .chain(dataset.groups.iter().map(|it| &it.path));
    dataset.arrays.iter().map(|it| &it.path).chain(others).map(String::as_str)
}

impl Roles {
    /// Names that this file lacks are passed over, as another may have them. A variable that has the name of one of
    /// the `joined` dimensions labels the file, so it comes along with any data.
    pub fn new(dataset: &Dataset, selection: &Selection, joined: &[&str]) -> Result<Self> {
        let root = selection.group.as_deref().unwrap_or_default().trim_matches('/');
        let mut known = Vec::new();
        let mut present = |names: &[String]| {
            let means = |name: &str, path: &str| {
                let inside =
                    if root.is_empty() { Some(path) } else { path.strip_prefix(root)?.strip_prefix('/') };
                inside
                    .filter(|inside| is_named(inside, name) || path == name.trim_matches('/'))
                    .map(|_| path.to_owned())
            };
            let found: Vec<_> = names
                .iter()
                .filter_map(|name| Some((name.clone(), paths(dataset).find_map(|it| means(name, it))?)))
                .collect();
            known.extend(found.iter().cloned());
            found.into_iter().map(|(name, _)| name).collect::<Vec<_>>()
        };
        let (vars, drop) = (present(&selection.vars), present(&selection.drop));
        let mut arrays = if vars.is_empty() && !selection.vars.is_empty() {
            Vec::new()
        } else if vars.is_empty() && drop.is_empty() && root.is_empty() && selection.skipped.is_empty() {
            (0..dataset.arrays.len()).collect()
        } else {
            let here = Selection { vars, drop, ranges: Vec::new(), ..selection.clone() };
            let (selected, origins) = here.apply(dataset)?;
            let links = if selection.ranges.is_empty() {
                Vec::new()
            } else {
                here.dropped_links(dataset, &selected)?
            };
            origins.into_iter().chain(links.into_iter().map(|it| it.1)).map(|origin| origin.array).collect()
        };
        let ((mut is_data, parents), lookup) = (relations(dataset), Lookup::new(dataset));
        for label in joined.iter().filter_map(|name| lookup.find(root, name)) {
            is_data[label] = false;
            let is_dropped = selection.drop.iter().any(|name| is_named(&dataset.arrays[label].path, name));
            if !arrays.is_empty() && !is_dropped && !arrays.contains(&label) {
                arrays.push(label);
            }
        }
        Ok(Self { arrays, is_data, parents, known })
    }

    pub fn has_data(&self) -> bool {
        self.arrays.iter().any(|&index| self.is_data[index])
    }

    /// The paths of the data variables that the selection leaves out.
    pub fn unwanted<'a>(&'a self, dataset: &'a Dataset) -> impl Iterator<Item = &'a str> {
        let wanted: HashSet<_> = self.arrays.iter().collect();
        let left =
            (0..dataset.arrays.len()).filter(move |index| self.is_data[*index] && !wanted.contains(index));
        left.map(|index| dataset.arrays[index].path.as_str())
    }
}

/// [`Roles::is_data`] and [`Roles::parents`].
fn relations(dataset: &Dataset) -> (Vec<bool>, Vec<Option<usize>>) {
    let lookup = Lookup::new(dataset);
    let locates = |array: &Array| {
        array.is_index_coordinate()
            || is_grid_mapping(|name| array.attributes.contains_key(name))
            || matches!(Role::from_coordinate(array), Some(Role::X | Role::Y))
    };
    let mut is_data: Vec<_> = dataset.arrays.iter().map(|array| !locates(array)).collect();
    let mut parents = vec![None; is_data.len()];
    for (index, array) in dataset.arrays.iter().enumerate() {
        // The terms of a formula, such as the surface pressure, change from step to step as data does.
        for key in PLACING.into_iter().filter(|it| *it != "formula_terms") {
            for other in named_in(&array.attributes, key).filter_map(|name| lookup.find(array.group(), name))
            {
                is_data[other] = false;
                if matches!(key, "bounds" | "climatology") && other != index {
                    parents[other] = Some(index);
                }
            }
        }
    }
    for group in &dataset.groups {
        for other in
            named_in(&group.attributes, "coordinates").filter_map(|name| lookup.find(&group.path, name))
        {
            is_data[other] = false;
        }
    }
    (is_data, parents)
}
