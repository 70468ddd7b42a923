//! How variables name each other in attributes (CF 1.11, section 2.7.1 and appendix A).

use std::collections::HashMap;

use super::{Attributes, Dataset, ancestors, join_path, split_path};

/// Attributes by which a variable names those that place it.
pub const PLACING: [&str; 11] = [
    "coordinates",
    "bounds",
    "climatology",
    "grid_mapping",
    "cell_measures",
    "formula_terms",
    "geometry",
    "node_coordinates",
    "node_count",
    "part_node_count",
    "interior_ring",
];

/// Every attribute that names variables.
pub fn naming_attributes() -> impl Iterator<Item = &'static str> {
    PLACING.into_iter().chain(["ancillary_variables"])
}

/// The variables that the attribute `key` names.
pub fn named_in<'a>(attributes: &'a Attributes, key: &'a str) -> impl Iterator<Item = &'a str> {
    let text = attributes.get(key).and_then(|it| it.value.as_str()).unwrap_or_default();
    // In "area: cell_area" the first word is a label, but in "crs: x y" it is a variable.
    text.split([' ', ',', '\t', '\n'])
        .filter(move |word| !word.is_empty() && (key == "grid_mapping" || !word.ends_with(':')))
        .map(|word| word.trim_end_matches(':'))
}

/// The paths that `name` may mean in `group`, the nearest first. It is a bare name, or an absolute or relative path.
pub fn meanings<'a>(mut group: &'a str, mut name: &'a str) -> impl Iterator<Item = String> {
    if let Some(path) = name.strip_prefix('/') {
        (group, name) = ("", path);
    }
    while let Some(rest) = name.strip_prefix("../") {
        (group, name) = (split_path(group).0, rest);
    }
    ancestors(group).map(move |group| join_path(group, name))
}

/// A dataset's arrays by path.
pub struct Lookup<'a>(HashMap<&'a str, usize>);

impl<'a> Lookup<'a> {
    pub fn new(dataset: &'a Dataset) -> Self {
        Self(dataset.arrays.iter().map(|array| array.path.as_str()).zip(0..).collect())
    }

    /// The array that `name` means in `group`.
    pub fn find(&self, group: &str, name: &str) -> Option<usize> {
        meanings(group, name).find_map(|path| self.0.get(path.as_str()).copied())
    }
}

/// For each array that another array or a group names in one of the attributes `keys`: the path of that other.
pub fn referred<'a>(dataset: &'a Dataset, keys: &[&str]) -> HashMap<usize, &'a str> {
    let (lookup, mut found) = (Lookup::new(dataset), HashMap::new());
    let arrays = dataset.arrays.iter().map(|it| (it.path.as_str(), it.group(), &it.attributes));
    let groups = dataset.groups.iter().map(|it| (it.path.as_str(), it.path.as_str(), &it.attributes));
    for (path, group, attributes) in arrays.chain(groups) {
        let names = keys.iter().flat_map(|key| named_in(attributes, key));
        found.extend(names.filter_map(|name| Some((lookup.find(group, name)?, path))));
    }
    found
}
