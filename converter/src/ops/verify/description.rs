//! Compares all but the values: nodes, shapes, types, dimension names, masks and attributes.

use std::collections::{HashMap, HashSet};
use std::path::Path;

use serde_json::Value;

use super::Difference;
use crate::model::{Array, Attribute, Attributes, DataType, Dataset, Encoding, Joining, Number, Selection};
use crate::source::{Source, ZarrSource};

/// Where a store may depart from a series of files, because it depends on the order in which they were appended.
pub struct SeriesLeeway {
    /// By path within a level: the attributes in which the files disagree.
    attributes: HashMap<String, Vec<String>>,
    has_levels: bool,
}

impl SeriesLeeway {
    pub fn new(joining: &Joining, selection: &Selection, has_levels: bool) -> Self {
        let group = selection.group.as_deref().unwrap_or_default().trim_matches('/');
        let attributes = joining.differing_attributes.iter().filter_map(|(path, names)| {
            let inside = Path::new(path).strip_prefix(group).ok()?;
            Some((inside.to_string_lossy().into_owned(), names.clone()))
        });
        Self { attributes: attributes.collect(), has_levels }
    }

    fn attributes_of(&self, path: &str) -> &[String] {
        let path = if self.has_levels { path.split_once('/').map_or("", |(_, inside)| inside) } else { path };
        self.attributes.get(path).map_or(&[], Vec::as_slice)
    }
}

/// The differences; and for each array of `wanted`, the stored one whose values can be compared with it.
pub fn compare(
    wanted: &Dataset,
    stored: &ZarrSource,
    series: Option<&SeriesLeeway>,
) -> (Vec<Difference>, Vec<Option<usize>>) {
    let (found, mut differences) = (stored.dataset(), Vec::new());
    let (left_out, is_foreign) = (left_out_attributes(stored), stored.provenance().is_none());
    let mut differ = |path: &str, detail: String| differences.push(Difference::new(path, detail));
    let unsettled = |path: &str| {
        let differing = series.map_or(&[][..], |it| it.attributes_of(path)).iter().cloned();
        differing.chain(left_out.get(path).into_iter().flatten().cloned()).collect::<Vec<_>>()
    };
    let groups: HashMap<_, _> = found.groups.iter().map(|group| (&group.path, &group.attributes)).collect();
    for group in &wanted.groups {
        match groups.get(&group.path) {
            Some(attributes) => attribute_faults(&group.attributes, attributes, &unsettled(&group.path))
                .for_each(|it| differ(&group.path, it)),
            None => differ(&group.path, "the group is missing from the store".into()),
        }
    }
    let arrays: HashMap<_, _> =
        found.arrays.iter().enumerate().map(|(index, array)| (&array.path, index)).collect();
    let mut twins = Vec::new();
    for array in &wanted.arrays {
        let twin = arrays.get(&array.path).copied();
        match twin.map(|twin| &found.arrays[twin]) {
            Some(twin) => {
                let mut unsettled = unsettled(&array.path);
                if is_foreign && counts_same_time(array, twin) {
                    unsettled.extend(["units", "calendar"].map(String::from));
                }
                let faults = array_faults(array, twin, series.is_some() || is_foreign, &unsettled);
                faults.into_iter().for_each(|it| differ(&array.path, it));
            }
            None => match found.unsupported.iter().find(|it| it.path == array.path) {
                Some(unreadable) => {
                    differ(&array.path, format!("the stored array cannot be read: {}", unreadable.reason))
                }
                None => differ(&array.path, "the array is missing from the store".into()),
            },
        }
        twins.push(twin.filter(|&twin| {
            found.arrays[twin].shape == array.shape && found.arrays[twin].data_type == array.data_type
        }));
    }
    for variable in
        wanted.unsupported.iter().filter(|it| stored.skipped().iter().all(|skipped| skipped.path != it.path))
    {
        differ(
            &variable.path,
            format!("cannot be compared, and the store does not record it as left out: {}", variable.reason),
        );
    }
    let known: HashSet<_> = paths(wanted).collect();
    paths(found)
        .filter(|path| !known.contains(path))
        .for_each(|path| differ(path, "is in the store but not in the source".into()));
    (differences, twins)
}

/// By path, the attributes that the store records as left out, since their type could not be read when it was made.
fn left_out_attributes(stored: &ZarrSource) -> HashMap<&str, Vec<String>> {
    let mut left_out = HashMap::<_, Vec<_>>::new();
    for note in stored.notes() {
        if let Some((name, _)) =
            note.reason.strip_prefix("attribute ").and_then(|it| it.split_once(" is left out: "))
        {
            left_out.entry(note.path.as_str()).or_default().push(name.to_owned());
        }
    }
    left_out
}

fn paths(dataset: &Dataset) -> impl Iterator<Item = &String> {
    let nodes = dataset.groups.iter().map(|it| &it.path).chain(dataset.arrays.iter().map(|it| &it.path));
    nodes.chain(dataset.unsupported.iter().map(|it| &it.path))
}

/// Whether the numbers of both arrays stand for the same dates. xarray spells `units` anew, and names the proleptic
/// calendar where a file names none.
fn counts_same_time(wanted: &Array, found: &Array) -> bool {
    let [wanted, found] = [wanted, found].map(|it| Encoding::of(it, None));
    let Some((wanted, found)) = wanted.zip(found).filter(|(a, b)| a.conflict(b).is_none()) else {
        return false;
    };
    let keeps = |number| wanted.time()?.rebase(number, &found.time()?).filter(|it| *it == number);
    [0, 1].into_iter().all(|it| keeps(Number::Integer(it)).is_some())
}

fn array_faults(wanted: &Array, found: &Array, may_mask_nan: bool, unsettled: &[String]) -> Vec<String> {
    // Masks of other types are attributes.
    let mask = |array: &Array| match (&array.mask, &array.data_type) {
        // A series gets this mask for its gaps, which a later file may have filled. xarray gives it to all floats.
        (Some(mask), DataType::Number(scalar)) if may_mask_nan && scalar.to_f64(mask).is_nan() => {
            "absent".into()
        }
        (Some(mask), data_type @ (DataType::Number(_) | DataType::Complex(_))) => data_type.show(mask),
        _ => "absent".into(),
    };
    let facts = |array: &Array| {
        let (shape, dimensions) = (format!("{:?}", array.shape), format!("{:?}", array.dimension_names()));
        [
            ("the shape", shape),
            ("the type", array.data_type.to_string()),
            ("the list of dimensions", dimensions),
            ("_FillValue", mask(array)),
        ]
    };
    let pairs = facts(wanted).into_iter().zip(facts(found)).filter(|(wanted, found)| wanted != found);
    let faults = pairs.map(|((name, wanted), (_, found))| {
        format!("{name} is {found} in the store and {wanted} in the source")
    });
    faults.chain(attribute_faults(&wanted.attributes, &found.attributes, unsettled)).collect()
}

/// The differences in all attributes but the `unsettled` ones.
fn attribute_faults<'a>(
    wanted: &'a Attributes,
    found: &'a Attributes,
    unsettled: &'a [String],
) -> impl Iterator<Item = String> + 'a {
    let shown = |attribute: &Attribute| format!("{:.200}", attribute.value.to_string());
    let changed = wanted.iter().filter(move |(name, _)| !unsettled.contains(*name)).filter_map(
        move |(name, wanted)| match found.get(name) {
            None => Some(format!("attribute {name} is missing from the store")),
            Some(found) if !is_same(&wanted.value, &found.value) => Some(format!(
                "attribute {name} is {} in the store and {} in the source",
                shown(found),
                shown(wanted)
            )),
            Some(found) => {
                let (wanted, found) =
                    wanted.scalar.zip(found.scalar).filter(|(wanted, found)| wanted != found)?;
                // Other writers record no types, and then the widest is assumed.
                (found.size() < 8)
                    .then(|| format!("attribute {name} is {found} in the store and {wanted} in the source"))
            }
        },
    );
    let added = found.keys().filter(move |name| !wanted.contains_key(*name) && !unsettled.contains(*name));
    changed.chain(added.map(|name| format!("attribute {name} is in the store but not in the source")))
}

/// Equality of JSON in which 1 is 1.0.
fn is_same(a: &Value, b: &Value) -> bool {
    match (a, b) {
        (Value::Number(a), Value::Number(b)) => match (a.as_i128(), b.as_i128()) {
            (Some(a), Some(b)) => a == b,
            _ => a.as_f64() == b.as_f64(),
        },
        (Value::Array(a), Value::Array(b)) => {
            a.len() == b.len() && a.iter().zip(b).all(|(a, b)| is_same(a, b))
        }
        _ => a == b,
    }
}
