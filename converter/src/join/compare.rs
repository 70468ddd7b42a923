//! The checks between two files' arrays of the same name.

use super::dimension::JoinedDimension;
use super::elements::Elements;
use super::files::Files;
use super::roles::is_grid_mapping;
use super::variable::{FileArray, Header, Variable};
use crate::layout::Region;
use crate::model::geometry::boxes::unit_box;
use crate::model::{
    DataType, ENCODING_ATTRIBUTES, Encoding, Number, TimeUnits, VALID_RANGE_ATTRIBUTES, unpadded,
};
use crate::transform::coordinate::show_region;
use crate::{Error, Result};

/// Attributes without which the values would mean something else.
const DEFINING: [&str; 9] = [
    "flag_values",
    "flag_masks",
    "flag_meanings",
    "enum_names",
    "enum_values",
    "positive",
    "month_lengths",
    "leap_year",
    "leap_month",
];
/// The attributes of a grid mapping that do not define it.
const DESCRIPTIVE: [&str; 5] = ["long_name", "comment", "history", "description", "coordinates"];
pub(super) const MAKE_ALIKE: &str =
    "Make the files alike first, convert them apart, or leave the variable out with --drop.";

/// The first place where two arrays differ.
pub(super) struct Difference {
    /// In the second array.
    index: Vec<u64>,
    values: [String; 2],
}

/// An element as a reader sees it.
#[derive(PartialEq)]
enum Value<'a> {
    Missing,
    Number(Number),
    Instant(i128),
    Raw(&'a [u8]),
}

/// Refuses a variable whose attributes give its values another meaning in some file.
pub(super) fn check_attributes(files: &Files, variable: &Variable) -> Result<()> {
    let is_projection = is_grid_mapping(|name| variable.attributes.mentions(name));
    let is_decoded = variable.file_arrays.iter().all(|&it| variable.encoding(it).is_some());
    for (name, (first, wanted), (file, found)) in variable.attributes.conflicts() {
        let matters = if name == "missing_value" && variable.array.data_type == DataType::Text {
            false
        } else if ENCODING_ATTRIBUTES.contains(&name) {
            !is_decoded
        } else {
            DEFINING.contains(&name)
                || (is_projection && !DESCRIPTIVE.contains(&name) && !VALID_RANGE_ATTRIBUTES.contains(&name))
        };
        if matters {
            let problem = format!(
                "attribute {name} is {}, but {} in {}",
                found.value,
                wanted.value,
                files.name(*first)
            );
            return Err(files.place(*file, variable.path()).error(problem, MAKE_ALIKE));
        }
    }
    Ok(())
}

/// Refuses a variable unless it has one grid, kind of element, unit and calendar in all files. The `joined` and
/// `padded` dimensions may differ in length, and a file of one step may lack a joined one.
pub(super) fn check_headers(
    files: &Files,
    variable: &Variable,
    joined: &[&JoinedDimension],
    padded: &[String],
) -> Result<()> {
    let first = variable.fullest();
    for &other in &variable.file_arrays {
        let (a, b) = (variable.header(first), variable.header(other));
        let is_joined = |name: &str| joined.iter().find(|it| it.name == name);
        let is_implied = |name: &str| {
            b.axis_of(name).is_none() && is_joined(name).is_some_and(|it| it.steps(other.file) == 1)
        };
        let wanted = || lengths(a).filter(|(name, _)| !is_implied(name));
        let refuse = |remedy: &str| {
            let problem = format!(
                "has dimensions {}, but {} in {}",
                show_shape(b),
                show_shape(a),
                files.name(first.file)
            );
            Err(files.place(other.file, variable.path()).error(problem, remedy))
        };
        if !wanted().map(|it| it.0).eq(lengths(b).map(|it| it.0)) {
            return refuse(
                "If only the names differ, pass --rename OLD=NEW. Otherwise convert the files apart, or leave the variable out with --drop.",
            );
        }
        let is_free = |name: &str| is_joined(name).is_some() || padded.iter().any(|it| it == name);
        if let Some(((name, _), _)) = wanted().zip(lengths(b)).find(|(a, b)| a.1 != b.1 && !is_free(a.0)) {
            let names: Vec<_> = joined.iter().map(|it| it.name.as_str()).chain([name]).collect();
            return refuse(&format!(
                "If the shorter files just end earlier, as profiles do, pass --pad {name}. If they have different steps of it, as tiles do, pass --concat {}.",
                names.join(",")
            ));
        }
        check_elements(files, variable, first, other)?;
    }
    Ok(())
}

fn unlike(
    files: &Files,
    variable: &Variable,
    [first, other]: [FileArray; 2],
    what: &str,
    show: &dyn Fn(FileArray) -> String,
) -> Error {
    let problem = format!("has {what} {}, but {} in {}", show(other), show(first), files.name(first.file));
    files.place(other.file, variable.path()).error(problem, MAKE_ALIKE)
}

/// [`check_headers`] for two arrays, without the grid.
pub(super) fn check_elements(
    files: &Files,
    variable: &Variable,
    first: FileArray,
    other: FileArray,
) -> Result<()> {
    let refuse =
        |what: &str, show: &dyn Fn(FileArray) -> String| unlike(files, variable, [first, other], what, show);
    let (a, b) = (variable.header(first), variable.header(other));
    let (Some(wanted), Some(found)) = (variable.encoding(first), variable.encoding(other)) else {
        let are_strings =
            matches!((&a.data_type, &b.data_type), (DataType::FixedBytes(_), DataType::FixedBytes(_)));
        if a.data_type != b.data_type && !are_strings {
            return Err(refuse("type", &|it| variable.header(it).data_type.to_string()));
        }
        if variable.encoding(first).is_some() != variable.encoding(other).is_some() {
            return Err(refuse("packing", &|it| {
                variable.encoding(it).map_or("not given as numbers", |_| "given as numbers").into()
            }));
        }
        if a.data_type.is_numeric() && a.mask != b.mask {
            return Err(refuse("_FillValue", &|it| {
                variable.header(it).mask.as_ref().map_or("none".into(), |mask| a.data_type.show(mask))
            }));
        }
        return Ok(());
    };
    let quoted = |it| -> String {
        let text = variable.encoding(it).and_then(|it| {
            if wanted.conflict(found) == Some("units") { it.units.as_deref() } else { it.calendar.as_deref() }
        });
        text.map_or("none".into(), |it| format!("{it:?}"))
    };
    let Some(attribute) = wanted.conflict(found) else { return Ok(()) };
    let problem =
        format!("has {attribute} {}, but {} in {}", quoted(other), quoted(first), files.name(first.file));
    let remedy = format!(
        "If the two mean the same, set one with --attr {}:{attribute}=TEXT, which converts no values. {MAKE_ALIKE}",
        variable.path()
    );
    Err(files.place(other.file, variable.path()).error(problem, &remedy))
}

fn lengths(header: &Header) -> impl Iterator<Item = (&str, u64)> {
    header.dimensions.iter().map(|it| it.name.as_str()).zip(header.shape.iter().copied())
}

pub(super) fn show_shape(header: &Header) -> String {
    format!(
        "({})",
        lengths(header).map(|(name, length)| format!("{name}={length}")).collect::<Vec<_>>().join(", ")
    )
}

/// Compares a box of each of two arrays by the values that they stand for. Numbers may be `tolerance` apart.
/// One array may lack axes along which the other's box is one step long. Along the others, the longer box is cut.
pub(super) fn first_difference(
    files: &Files,
    variable: &Variable,
    [(first, mut wanted), (other, mut found)]: [(FileArray, Region); 2],
    tolerance: f64,
) -> Result<Option<Difference>> {
    let (a, b) = (variable.header(first), variable.header(other));
    let same_axis = |axis: usize| match a.dimensions.len() == b.dimensions.len() {
        true => Some(axis),
        false => b.axis_of(&a.dimensions[axis].name),
    };
    let axes: Vec<_> = (0..a.shape.len()).filter_map(|axis| Some((axis, same_axis(axis)?))).collect();
    if (wanted == found && variable.are_identical(first, other)) || wanted.volume().min(found.volume()) == 0 {
        return Ok(None);
    }
    let shared: Vec<_> =
        axes.iter().map(|&(ours, theirs)| wanted.shape[ours].min(found.shape[theirs])).collect();
    (wanted.shape, found.shape) = (vec![1; a.shape.len()], vec![1; b.shape.len()]);
    axes.iter().zip(shared).for_each(|(&(ours, _), length)| wanted.shape[ours] = length);
    for slab in a.slabs(&wanted) {
        let mut twin = found.clone();
        for &(ours, theirs) in &axes {
            twin.start[theirs] += slab.start[ours] - wanted.start[ours];
            twin.shape[theirs] = slab.shape[ours];
        }
        let (ours, theirs) = (variable.read(files, first, &slab)?, variable.read(files, other, &twin)?);
        if ours == theirs && variable.encoding(first) == variable.encoding(other) && a.mask == b.mask {
            continue;
        }
        let differ = |(a, b): &(Value<'_>, Value<'_>)| match (a, b) {
            (Value::Number(a), Value::Number(b)) => {
                a != b && (tolerance == 0.0 || a.distance(*b) > tolerance)
            }
            _ => a != b,
        };
        let mut pairs = values(variable, first, &ours).zip(values(variable, other, &theirs)).zip(0..);
        if let Some(((ours, theirs), position)) = pairs.find(|(pair, _)| differ(pair)) {
            let time = variable.encoding(first).and_then(Encoding::time);
            let values = [ours, theirs].map(|value| show(&value, &a.data_type, time));
            return Ok(Some(Difference { index: twin.index_at(position), values }));
        }
    }
    Ok(None)
}

fn values<'a>(
    variable: &'a Variable,
    file_array: FileArray,
    slab: &'a Elements,
) -> impl Iterator<Item = Value<'a>> {
    let encoding = variable.encoding(file_array);
    let time = encoding.and_then(Encoding::time);
    let header = variable.header(file_array);
    let is_padded = matches!(header.data_type, DataType::FixedBytes(_));
    slab.iter().map(move |element| {
        let Some(encoding) = encoding else {
            if header.data_type == DataType::Text && header.mask.as_deref() == Some(element) {
                return Value::Missing;
            }
            return Value::Raw(if is_padded { unpadded(element) } else { element });
        };
        let Some(number) = encoding.number(element) else { return Value::Missing };
        let Some(number) = encoding.unpack(number) else { return Value::Raw(element) };
        time.and_then(|it| it.instant(number)).map_or(Value::Number(number), Value::Instant)
    })
}

fn show(value: &Value<'_>, data_type: &DataType, time: Option<TimeUnits>) -> String {
    match value {
        Value::Missing => "missing".into(),
        Value::Number(number) => number.to_string(),
        Value::Instant(instant) => time.map(|it| it.show(*instant)).unwrap_or_default(),
        Value::Raw(element) if matches!(data_type, DataType::Complex(_)) => data_type.show(element),
        Value::Raw(element) => DataType::Bytes.show(element),
    }
}

impl Difference {
    /// The refusal of `other`, which was compared with `first`.
    pub fn refusal(
        &self,
        files: &Files,
        variable: &Variable,
        [first, other]: [FileArray; 2],
        remedy: &str,
    ) -> Error {
        let place = files
            .with_source(other.file, |it| Ok(show_region(it, other.array as usize, &unit_box(&self.index))));
        // A coordinate would only be given as the place of its own value.
        let place = place.ok().filter(|it| !it.is_empty() && !variable.array.is_index_coordinate());
        let (at, [wanted, found]) = (place.map(|it| format!(" at {it}")).unwrap_or_default(), &self.values);
        let problem = format!("is {found}{at}, but {wanted} in {}", files.name(first.file));
        files.place(other.file, variable.path()).error(problem, remedy)
    }
}
