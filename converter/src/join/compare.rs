//! The checks between two files' arrays of the same name.

use super::choice::is_grid_mapping;
use super::column::{Column, Form, Holding, Slab};
use super::files::Files;
use crate::layout::Region;
use crate::model::{
    DataType, ENCODING_ATTRIBUTES, Encoding, Number, TimeUnits, VALID_RANGE_ATTRIBUTES, unpadded,
};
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
    pub index: Vec<u64>,
    pub values: [String; 2],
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
pub(super) fn check_attributes(files: &Files, column: &Column) -> Result<()> {
    let is_projection = is_grid_mapping(|name| column.attributes.mentions(name));
    let is_decoded = column.holdings.iter().all(|&it| column.encoding(it).is_some());
    for (name, (first, wanted), (file, found)) in column.attributes.conflicts() {
        let matters = if ENCODING_ATTRIBUTES.contains(&name) {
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
            return Err(files.place(*file, column.path()).error(problem, MAKE_ALIKE));
        }
    }
    Ok(())
}

/// Refuses `other` unless it has the grid, the kind of element, the units and the calendar of `first`.
/// The dimension `joined` may differ in length, or be absent.
pub(super) fn check_form(
    files: &Files,
    column: &Column,
    joined: Option<&str>,
    first: Holding,
    other: Holding,
) -> Result<()> {
    let (a, b) = (column.form(first), column.form(other));
    let axes = joined.and_then(|name| a.axis_of(name).zip(b.axis_of(name)));
    if !grid(a, joined).eq(grid(b, joined)) || axes.is_some_and(|(a, b)| a != b) {
        return Err(unlike(files, column, [first, other], "dimensions", &|it| show_grid(column.form(it))));
    }
    check_elements(files, column, first, other)
}

fn unlike(
    files: &Files,
    column: &Column,
    [first, other]: [Holding; 2],
    what: &str,
    show: &dyn Fn(Holding) -> String,
) -> Error {
    let problem = format!("has {what} {}, but {} in {}", show(other), show(first), files.name(first.file));
    files.place(other.file, column.path()).error(problem, MAKE_ALIKE)
}

/// [`check_form`] without the grid.
pub(super) fn check_elements(files: &Files, column: &Column, first: Holding, other: Holding) -> Result<()> {
    let refuse =
        |what: &str, show: &dyn Fn(Holding) -> String| unlike(files, column, [first, other], what, show);
    let (a, b) = (column.form(first), column.form(other));
    let (Some(wanted), Some(found)) = (column.encoding(first), column.encoding(other)) else {
        let are_strings =
            matches!((&a.data_type, &b.data_type), (DataType::FixedBytes(_), DataType::FixedBytes(_)));
        if a.data_type != b.data_type && !are_strings {
            return Err(refuse("type", &|it| column.form(it).data_type.to_string()));
        }
        if column.encoding(first).is_some() != column.encoding(other).is_some() {
            return Err(refuse("packing", &|it| {
                column.encoding(it).map_or("not given as numbers", |_| "given as numbers").into()
            }));
        }
        if a.data_type.is_numeric() && a.mask != b.mask {
            return Err(refuse("_FillValue", &|it| {
                column.form(it).mask.as_ref().map_or("none".into(), |mask| a.data_type.show(mask))
            }));
        }
        return Ok(());
    };
    let quoted = |it| {
        let text = column.encoding(it).and_then(|it| {
            if wanted.conflict(found) == Some("units") { it.units.as_deref() } else { it.calendar.as_deref() }
        });
        text.map_or("none".into(), |it| format!("{it:?}"))
    };
    wanted.conflict(found).map_or(Ok(()), |attribute| Err(refuse(attribute, &quoted)))
}

fn grid<'a>(form: &'a Form, without: Option<&'a str>) -> impl Iterator<Item = (&'a str, u64)> {
    let axes = form.dimensions.iter().map(|it| it.name.as_str()).zip(form.shape.iter().copied());
    axes.filter(move |(name, _)| Some(*name) != without)
}

pub(super) fn show_grid(form: &Form) -> String {
    format!(
        "({})",
        grid(form, None).map(|(name, length)| format!("{name}={length}")).collect::<Vec<_>>().join(", ")
    )
}

/// Compares a box of each of two arrays by the values that they stand for. The boxes have the same elements,
/// but one may lack the `joined` axis. Numbers may be `tolerance` apart.
pub(super) fn first_difference(
    files: &Files,
    column: &Column,
    joined: &str,
    [(first, wanted), (other, found)]: [(Holding, Region); 2],
    tolerance: f64,
) -> Result<Option<Difference>> {
    let (a, b) = (column.form(first), column.form(other));
    for slab in a.slabs(&wanted) {
        let mut ranges: Vec<_> =
            slab.ranges().zip(&wanted.start).map(|(it, origin)| it.start - origin..it.end - origin).collect();
        match (a.axis_of(joined), b.axis_of(joined)) {
            (Some(axis), None) => drop(ranges.remove(axis)),
            (None, Some(axis)) => ranges.insert(axis, 0..1),
            _ => {}
        }
        let twin = Region::from_ranges(
            ranges.iter().zip(&found.start).map(|(it, origin)| it.start + origin..it.end + origin),
        );
        let (ours, theirs) = (column.read(files, first, &slab)?, column.read(files, other, &twin)?);
        if ours == theirs && column.encoding(first) == column.encoding(other) {
            continue;
        }
        let differ = |(a, b): &(Value<'_>, Value<'_>)| match (a, b) {
            (Value::Number(a), Value::Number(b)) => {
                a != b && (tolerance == 0.0 || a.distance(*b) > tolerance)
            }
            _ => a != b,
        };
        let mut pairs = values(column, first, &ours).zip(values(column, other, &theirs)).zip(0..);
        if let Some(((ours, theirs), position)) = pairs.find(|(pair, _)| differ(pair)) {
            let time = column.encoding(first).and_then(Encoding::time);
            let values = [ours, theirs].map(|value| show(&value, &a.data_type, time));
            return Ok(Some(Difference { index: twin.index_at(position), values }));
        }
    }
    Ok(None)
}

fn values<'a>(column: &'a Column, holding: Holding, slab: &'a Slab) -> impl Iterator<Item = Value<'a>> {
    let encoding = column.encoding(holding);
    let time = encoding.and_then(Encoding::time);
    let is_padded = matches!(column.form(holding).data_type, DataType::FixedBytes(_));
    slab.elements().map(move |element| {
        let Some(encoding) = encoding else {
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
        column: &Column,
        [first, other]: [Holding; 2],
        remedy: &str,
    ) -> Error {
        let (at, [wanted, found]) = (
            if self.index.is_empty() { String::new() } else { format!(" at {:?}", self.index) },
            &self.values,
        );
        let problem = format!("is {found}{at}, but {wanted} in {}", files.name(first.file));
        files.place(other.file, column.path()).error(problem, remedy)
    }
}
