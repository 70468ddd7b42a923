//! How variables name each other in attributes (CF 1.11, section 2.7.1 and appendix A).

use std::collections::HashMap;

use super::{Array, Attributes, Dataset, ancestors, join_path, split_path};

/// Attributes by which a variable names those that place it. From `mesh` on they are UGRID's.
pub const PLACING: [&str; 31] = [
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
    "mesh",
    "location_index_set",
    "edge_coordinates",
    "face_coordinates",
    "volume_coordinates",
    "volume_shape_type",
    "edge_node_connectivity",
    "face_node_connectivity",
    "volume_node_connectivity",
    "boundary_node_connectivity",
    "face_edge_connectivity",
    "face_face_connectivity",
    "edge_face_connectivity",
    "edge_edge_connectivity",
    "node_node_connectivity",
    "node_edge_connectivity",
    "node_face_connectivity",
    "volume_edge_connectivity",
    "volume_face_connectivity",
    "volume_volume_connectivity",
];

/// Attributes that name dimensions: those of ragged arrays, of compression by gathering, and of UGRID.
pub const NAMING_DIMENSIONS: [&str; 7] = [
    "sample_dimension",
    "instance_dimension",
    "compress",
    "node_dimension",
    "edge_dimension",
    "face_dimension",
    "volume_dimension",
];

/// Every attribute that names variables.
pub fn naming_attributes() -> impl Iterator<Item = &'static str> {
    PLACING.into_iter().chain(["ancillary_variables"])
}

/// Whether the array gives the number of samples of each station or trajectory (CF 1.11, section 9.3.3).
pub fn is_count(array: &Array) -> bool {
    array.text_attribute("sample_dimension").is_some()
}

/// Whether the array gives the station or trajectory of each sample (CF 1.11, section 9.3.4).
pub fn is_index(array: &Array) -> bool {
    array.text_attribute("instance_dimension").is_some()
}

/// Replaces each name in the attribute `key` for which `new_name` has another. Spacing and labels stay.
pub fn rewrite(attributes: &mut Attributes, key: &str, new_name: impl Fn(&str) -> Option<String>) {
    let Some(old) = attributes.get(key).and_then(|it| it.value.as_str()) else { return };
    let replace = |item: &str| {
        let word = item.trim_end_matches(SEPARATORS);
        let is_name = match key {
            "grid_mapping" => true,
            "cell_methods" => word.ends_with(':'),
            _ => !word.ends_with(':'),
        };
        let name = word.trim_end_matches(':');
        let new = (is_name && !name.is_empty()).then(|| new_name(name)).flatten();
        new.map_or_else(|| item.to_owned(), |new| new + &item[name.len()..])
    };
    let new: String = old.split_inclusive(SEPARATORS).map(replace).collect();
    if new != old {
        attributes.insert(key.into(), super::Attribute::untyped(new));
    }
}

const SEPARATORS: [char; 4] = [' ', ',', '\t', '\n'];

/// The variables that the attribute `key` names.
pub fn named_in<'a>(attributes: &'a Attributes, key: &'a str) -> impl Iterator<Item = &'a str> {
    let text = attributes.get(key).and_then(|it| it.value.as_str()).unwrap_or_default();
    // In "area: cell_area" the first word is a label, but in "crs: x y" it is a variable.
    text.split(SEPARATORS)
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

    /// The index coordinate of an axis of `array`, in its group or above.
    pub fn coordinate(&self, dataset: &Dataset, array: &Array, axis: usize) -> Option<usize> {
        let found = self.find(array.group(), &array.dimensions[axis].name)?;
        let coordinate = &dataset.arrays[found];
        (coordinate.is_index_coordinate() && coordinate.shape[0] == array.shape[axis]).then_some(found)
    }

    /// The array that `name` means in `group`.
    pub fn find(&self, group: &str, name: &str) -> Option<usize> {
        meanings(group, name).find_map(|path| self.0.get(path.as_str()).copied())
    }
}

/// The arrays that are named in one of the attributes `keys`, each with the path of the array or group that names it.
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
