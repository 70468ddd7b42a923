//! What CF metadata says about an array, as far as it decides whether and how values may be changed.

use super::references::{PLACING, referred};
use super::{Array, Attributes, DataType, Dataset, Encoding, Scalar};

/// A text attribute in lower case without blanks around it; empty if there is none.
pub fn word(array: &Array, name: &str) -> String {
    array.text_attribute(name).unwrap_or_default().trim().to_lowercase()
}

/// What follows "degrees" in `units`, however that is spelt.
pub(super) fn after_degrees(units: &str) -> Option<&str> {
    let rest = units.strip_prefix("degree").or(units.strip_prefix("deg"))?;
    Some(rest.trim_start_matches(['s', '_', ' ']))
}

fn is_angle_towards(array: &Array, direction: &str, names: [&str; 2]) -> bool {
    let units = word(array, "units");
    let towards = after_degrees(&units);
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
            || is_named_like_bounds(array)
            || ["time", "lat", "lon", "latitude", "longitude"].contains(&name.as_str())
            || (array.shape.len() == 1 && ["x", "y", "z"].contains(&name.as_str()))
    };
    let arrays = dataset.arrays.iter().enumerate();
    arrays.map(|(index, array)| declared.contains_key(&index) || looks_like_one(array)).collect()
}

/// Whether the name says that the array holds the edges of another's cells.
pub fn is_named_like_bounds(array: &Array) -> bool {
    ["_bnds", "_bounds"].iter().any(|suffix| array.name().to_lowercase().ends_with(suffix))
}

/// The words of `latCell` or `nav_lon`, in lower case.
fn words(text: &str) -> Vec<String> {
    let (mut spaced, mut was_lower) = (String::new(), false);
    for letter in text.chars() {
        spaced.extend(
            (was_lower && letter.is_uppercase()).then_some(' ').into_iter().chain(letter.to_lowercase()),
        );
        was_lower = letter.is_lowercase();
    }
    spaced.split(|it: char| !it.is_alphabetic()).map(str::to_owned).collect()
}

/// The words in the array's name, `standard_name` and `long_name`.
fn describing_words(array: &Array) -> impl Iterator<Item = String> {
    let others = ["standard_name", "long_name"].into_iter().filter_map(|key| array.text_attribute(key));
    others.chain([array.name()]).flat_map(words)
}

/// A weaker hint than [`coordinates`] takes: `latCell`, `nav_lon`, `nodeCoords`, or `xEdge` along one axis.
pub fn is_named_like_a_coordinate(array: &Array) -> bool {
    words(array.name()).iter().any(|word| {
        ["lat", "lon", "latitude", "longitude", "coord"].contains(&word.trim_end_matches('s'))
            || (array.shape.len() == 1 && ["x", "y", "z", "time"].contains(&word.as_str()))
    })
}

/// A weaker hint than [`is_longitude`] takes: `nav_lon` without units, or `GLON` in degrees.
pub fn may_be_longitude(array: &Array) -> bool {
    let units = word(array, "units");
    let has_degrees = after_degrees(&units).is_some();
    let is_telling = |word: String| match word.trim_end_matches('s') {
        "lon" | "longitude" => true,
        other => has_degrees && other != "long" && ["lon", "long"].iter().any(|end| other.ends_with(end)),
    };
    is_longitude(array) || ((has_degrees || units.is_empty()) && describing_words(array).any(is_telling))
}

/// Whether values are bearings, for which 359 lies beside 1.
pub fn is_direction(array: &Array) -> bool {
    const ENDINGS: [&str; 7] = ["direction", "dir", "azimuth", "heading", "bearing", "aspect", "phase"];
    let units = word(array, "units");
    (after_degrees(&units).is_some() || units.starts_with("rad"))
        && describing_words(array)
            .any(|word| ENDINGS.iter().any(|end| word.trim_end_matches('s').ends_with(end)))
}

/// Whether values are codes, which cannot be averaged or rounded.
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

/// Whether `_Unsigned` has the array's integers read with another sign than their type has.
pub(super) fn has_other_sign(array: &Array) -> bool {
    let DataType::Number(stored) = array.data_type else { return false };
    matches!(
        (stored.kind(), array.text_attribute("_Unsigned")),
        ('i', Some("true" | "True")) | ('u', Some("false"))
    )
}

/// The type as which readers take the array's numbers, if they can be computed with.
pub fn scalar(array: &Array) -> Option<Scalar> {
    Encoding::of(array, None).map(|it| it.scalar)
}
