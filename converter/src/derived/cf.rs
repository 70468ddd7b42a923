//! What CF metadata says about an array, as far as it decides whether and how values may be changed.

use std::collections::HashMap;

use crate::dataset::{
    Array, Attributes, DataType, Dataset, Encoding, Scalar, ancestors, join_path, split_path,
};

/// Attributes by which a variable names those that place it (CF 1.11, appendix A).
pub const PLACING: [&str; 8] = [
    "coordinates",
    "bounds",
    "climatology",
    "grid_mapping",
    "cell_measures",
    "formula_terms",
    "node_coordinates",
    "geometry",
];

/// For each array that another array or a group names in one of the attributes `keys`: the path of that other.
pub fn referred<'a>(dataset: &'a Dataset, keys: &[&str]) -> HashMap<usize, &'a str> {
    let by_path: HashMap<_, _> = dataset.arrays.iter().map(|array| array.path.as_str()).zip(0..).collect();
    let arrays = dataset.arrays.iter().map(|it| (it.path.as_str(), it.group(), &it.attributes));
    let groups = dataset.groups.iter().map(|it| (it.path.as_str(), it.path.as_str(), &it.attributes));
    let mut found = HashMap::new();
    for (path, group, attributes) in arrays.chain(groups) {
        for (key, text) in keys.iter().filter_map(|key| Some((*key, attributes.get(*key)?.value.as_str()?))) {
            // In "area: cell_area" the first word is a label, but in "crs: x y" it is a variable.
            let words =
                text.split([' ', ',', '\t', '\n']).filter(|it| key == "grid_mapping" || !it.ends_with(':'));
            let targets = words.filter_map(|word| lookup(&by_path, group, word.trim_end_matches(':')));
            found.extend(targets.map(|target| (target, path)));
        }
    }
    found
}

/// CF 1.11, section 2.7.1: an absolute path, a relative one, or the nearest variable of that name.
fn lookup(by_path: &HashMap<&str, usize>, mut group: &str, mut name: &str) -> Option<usize> {
    if let Some(path) = name.strip_prefix('/') {
        return by_path.get(path).copied();
    }
    while let Some(rest) = name.strip_prefix("../") {
        (group, name) = (split_path(group).0, rest);
    }
    ancestors(group).find_map(|group| by_path.get(join_path(group, name).as_str()).copied())
}

/// A text attribute in lower case without blanks around it; empty if there is none.
pub fn word(array: &Array, name: &str) -> String {
    array.text_attribute(name).unwrap_or_default().trim().to_lowercase()
}

fn is_angle_towards(array: &Array, direction: &str, names: [&str; 2]) -> bool {
    let units = word(array, "units");
    let towards = units.strip_prefix("degree").map(|rest| rest.trim_start_matches(['s', '_', ' ']));
    towards.is_some_and(|it| it == direction || it == &direction[..1])
        || word(array, "standard_name") == names[0]
        || (names.contains(&array.name().to_lowercase().as_str()) && (units.is_empty() || towards.is_some()))
}

/// Whether the array holds latitudes in degrees.
pub fn is_latitude(array: &Array) -> bool {
    is_angle_towards(array, "north", ["latitude", "lat"])
}

/// Whether the array holds longitudes in degrees.
pub fn is_longitude(array: &Array) -> bool {
    is_angle_towards(array, "east", ["longitude", "lon"])
}

/// Whether each array says where or when other values lie. Files often fail to declare that, so this also goes by
/// units and usual names.
pub fn coordinates(dataset: &Dataset) -> Vec<bool> {
    let declared = referred(dataset, &PLACING);
    let looks_like_one = |array: &Array| {
        let name = array.name().to_lowercase();
        array.dimensions.iter().any(|dimension| dimension.name == array.name())
            || is_latitude(array)
            || is_longitude(array)
            || array.attributes.contains_key("axis")
            || word(array, "units").contains(" since ")
            || word(array, "standard_name").ends_with("_coordinate")
            || ["_bnds", "_bounds"].iter().any(|suffix| name.ends_with(suffix))
            || ["time", "lat", "lon", "latitude", "longitude"].contains(&name.as_str())
            || (array.shape.len() == 1 && ["x", "y", "z"].contains(&name.as_str()))
    };
    let arrays = dataset.arrays.iter().enumerate();
    arrays.map(|(index, array)| declared.contains_key(&index) || looks_like_one(array)).collect()
}

/// A weaker hint than [`coordinates`] takes: `latCell`, `nav_lon`, `nodeCoords`, or `xEdge` along one axis.
pub fn is_named_like_a_coordinate(array: &Array) -> bool {
    let (mut spaced, mut was_lower) = (String::new(), false);
    for letter in array.name().chars() {
        spaced.extend(
            (was_lower && letter.is_uppercase()).then_some(' ').into_iter().chain(letter.to_lowercase()),
        );
        was_lower = letter.is_lowercase();
    }
    spaced.split(|it: char| !it.is_alphabetic()).any(|word| {
        ["lat", "lon", "latitude", "longitude", "coord"].contains(&word.trim_end_matches('s'))
            || (array.shape.len() == 1 && ["x", "y", "z", "time"].contains(&word))
    })
}

/// Whether values are codes, between which nothing lies.
pub fn is_flag(array: &Array) -> bool {
    ["flag_values", "flag_masks", "flag_meanings", "enum_names"]
        .iter()
        .any(|key| array.attributes.contains_key(*key))
        || array.data_type == DataType::Number(Scalar::Bool)
}

/// The first number of an attribute.
pub fn number(attributes: &Attributes, name: &str) -> Option<f64> {
    attributes.get(name)?.items().first()?.as_f64()
}

/// Whether stored numbers are scaled or shifted to give values, or may be.
pub fn is_packed(array: &Array) -> bool {
    matches!(array.data_type, DataType::Number(_))
        && Encoding::of(array, None).is_none_or(|it| it.packing != Encoding::UNPACKED)
}

/// The type as which readers take the array's numbers, if they can be computed with.
pub fn scalar(array: &Array) -> Option<Scalar> {
    Encoding::of(array, None).map(|it| it.scalar)
}
