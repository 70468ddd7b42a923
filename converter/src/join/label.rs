//! Finds a file's label: in an attribute, in a variable of one value, or in its path.

use regex_lite::Regex;
use serde_json::Value;

use super::dates::{self, Date};
use super::elements::Elements;
use crate::Result;
use crate::error::Place;
use crate::layout::Region;
use crate::model::references::Lookup;
use crate::model::{
    Array, Attribute, DataType, Dataset, Label, LabelOrigin, Scalar, TextSize, ancestors, join_path, volume,
    without_query,
};
use crate::source::Source;

/// The attribute that dates a file if nothing is called `time`.
pub(super) const COVERAGE_START: &str = "time_coverage_start";

/// A label as a scalar variable that has the name of its dimension.
pub(super) struct LabelVariable {
    pub array: Array,
    pub value: Elements,
    /// The path of the variable that it was taken from.
    pub origin: Option<String>,
}

impl LabelVariable {
    fn number(path: String, scalar: Scalar, bytes: Vec<u8>) -> Self {
        let array = Array::new(path, Vec::new(), Vec::new(), DataType::Number(scalar));
        Self { array, value: Elements::Fixed { bytes, size: scalar.size() }, origin: None }
    }

    fn text(path: String, text: &str) -> Self {
        let mut array = Array::new(path, Vec::new(), Vec::new(), DataType::Text);
        array.text_size = TextSize { longest: text.len() as u64, total: text.len() as u64 };
        Self { array, value: Elements::Varying(vec![text.into()]), origin: None }
    }

    fn date(path: String, date: Date) -> Self {
        let mut label = Self::number(path, Scalar::I64, date.count.to_le_bytes().into());
        let standard_name = (label.array.name() == "time").then(|| ("standard_name", "time".to_owned()));
        let units = [("units", date.units()), ("calendar", dates::CALENDAR.to_owned())];
        for (name, text) in standard_name.into_iter().chain(units) {
            label.array.attributes.insert(name.into(), Attribute::untyped(text));
        }
        label
    }
}

/// One file, and the dimension for which its label is sought.
struct Search<'a> {
    file: &'a dyn Source,
    group: &'a str,
    dimension: &'a str,
}

/// The label that `--label` asks for. `location` is the path of `file`, and `group` that of `--group`.
pub(super) fn explicit_label(
    label: &Label,
    location: &str,
    file: &dyn Source,
    group: &str,
) -> Result<LabelVariable> {
    let search = Search { file, group, dimension: &label.dimension };
    let lacks = |what: String| {
        let remedy = "Correct --label, or leave the file out.";
        Place::file(location).error(format!("{what}, so it has no place along {}", label.dimension), remedy)
    };
    let (path, argument) = (without_query(location), label.argument());
    let unmatched = || lacks(format!("its path does not match {argument}"));
    match &label.origin {
        LabelOrigin::Attribute(name) => {
            search.in_attribute(name)?.ok_or_else(|| lacks(format!("has no global attribute {name}")))
        }
        LabelOrigin::Variable(name) => match Lookup::new(file.dataset()).find(group, name) {
            Some(index) => search.in_variable(index),
            None => Err(lacks(format!("has no variable {name}"))),
        },
        LabelOrigin::Date(pattern) => match dates::last_in_path(pattern, path) {
            Some(date) => Ok(LabelVariable::date(search.path(), date)),
            None => Err(lacks(format!("its path has no valid date of the form {argument}"))),
        },
        LabelOrigin::Text(pattern) => {
            search.in_text(last_match(pattern, path).ok_or_else(unmatched)?, "its path")
        }
        LabelOrigin::Number(pattern) => {
            let text = last_match(pattern, path).ok_or_else(unmatched)?;
            let whole = text.parse::<i64>().ok().map(|it| (Scalar::I64, it.to_le_bytes()));
            let real = text
                .parse::<f64>()
                .ok()
                .filter(|it| it.is_finite())
                .map(|it| (Scalar::F64, it.to_le_bytes()));
            let (scalar, bytes) =
                whole.or(real).ok_or_else(|| lacks(format!("{text:?} in its path is not a number")))?;
            Ok(LabelVariable::number(search.path(), scalar, bytes.into()))
        }
    }
}

/// The label of a file for a `--concat` name without `--label`. None if the file has a dimension or a scalar of that
/// name, which need nothing more, or if it says nothing about it.
pub(super) fn inferred_label(
    dimension: &str,
    file: &dyn Source,
    group: &str,
) -> Result<Option<LabelVariable>> {
    let (search, dataset) = (Search { file, group, dimension }, file.dataset());
    if dataset.arrays.iter().any(|it| it.axis_of(dimension).is_some()) {
        return Ok(None);
    }
    if let Some(index) = Lookup::new(dataset).find(group, dimension) {
        let array = &dataset.arrays[index];
        let is_scalar = array.shape.len() <= usize::from(array.data_type == DataType::FixedBytes(1));
        return (!is_scalar).then(|| search.in_variable(index)).transpose();
    }
    match search.in_attribute(dimension)? {
        None if dimension == "time" => search.in_attribute(COVERAGE_START),
        found => Ok(found),
    }
}

/// The first group of the last match of `pattern`, or all of that match if it has no group.
pub(super) fn last_match<'a>(pattern: &Regex, path: &'a str) -> Option<&'a str> {
    let text = |found: regex_lite::Captures<'a>| found.iter().skip(1).flatten().next().or(found.get(0));
    pattern.captures_iter(path).filter_map(text).map(|it| it.as_str()).filter(|it| !it.is_empty()).last()
}

/// An attribute of `group` or of the nearest group above it. `a/b` is the attribute `b` of the group `a`.
fn global_attribute<'a>(dataset: &'a Dataset, group: &str, name: &str) -> Option<&'a Attribute> {
    let of = |path: &str, name: &str| dataset.groups.iter().find(|it| it.path == path)?.attributes.get(name);
    ancestors(group).find_map(|path| of(path, name)).or_else(|| {
        let (path, name) = name.rsplit_once('/')?;
        of(path.trim_matches('/'), name)
    })
}

impl Search<'_> {
    fn path(&self) -> String {
        join_path(self.group, self.dimension)
    }

    /// Whether the dimension's name promises dates, so that bare digits are read as one.
    fn expects_dates(&self) -> bool {
        let name = self.dimension.to_lowercase();
        (name.contains("time") || name.contains("date")) && !name.contains("lead")
    }

    fn in_text(&self, text: &str, origin: &str) -> Result<LabelVariable> {
        let text = text.trim();
        match dates::parse(text, self.expects_dates()) {
            Some(date) => Ok(LabelVariable::date(self.path(), date)),
            None if self.dimension == "time" || text.is_empty() => Err(Place::file(self.file.location())
                .error(
                    format!("{origin} gives {text:?} for {}, which cannot be put in order", self.dimension),
                    "Take the label from elsewhere, as with --label time=date:%Y%m%d.",
                )),
            None => Ok(LabelVariable::text(self.path(), text)),
        }
    }

    fn in_attribute(&self, name: &str) -> Result<Option<LabelVariable>> {
        let Some(attribute) = global_attribute(self.file.dataset(), self.group, name) else {
            return Ok(None);
        };
        let origin = format!("attribute {name}");
        let number = match attribute.items() {
            [Value::String(text)] if attribute.scalar.is_none() => {
                return self.in_text(text, &origin).map(Some);
            }
            [number @ Value::Number(_)] => Some(number),
            _ => None,
        };
        let label = number.and_then(|number| {
            let digits = Some(number.to_string()).filter(|it| it.len() == 8 && self.expects_dates());
            if let Some(date) = digits.and_then(|it| dates::parse(&it, true)) {
                return Some(LabelVariable::date(self.path(), date));
            }
            let scalar = attribute.scalar.unwrap_or(if number.is_i64() { Scalar::I64 } else { Scalar::F64 });
            Some(LabelVariable::number(self.path(), scalar, scalar.encode(number)?))
        });
        label.map(Some).ok_or_else(|| {
            let problem =
                format!("{origin} is {:.80}, and a label is one text or number", attribute.value.to_string());
            Place::file(self.file.location()).error(problem, "Take the label from elsewhere, with --label.")
        })
    }

    fn in_variable(&self, index: usize) -> Result<LabelVariable> {
        let array = &self.file.dataset().arrays[index];
        let is_spelled = array.data_type == DataType::FixedBytes(1) && !array.shape.is_empty();
        let count = volume(&array.shape[..array.shape.len() - usize::from(is_spelled)]);
        if count != 1 || array.bytes() == 0 {
            let remedy = match array.dimensions.first() {
                Some(own) => format!("To join along its dimension, pass --concat {}.", own.name),
                None => "Take the label from elsewhere, with --label.".into(),
            };
            let problem = format!("has {count} values, but the label of a file is one");
            return Err(Place::file(self.file.location()).variable(&array.path).error(problem, &remedy));
        }
        let (value, origin) =
            (Elements::of(self.file, index, &Region::whole(&array.shape))?, Some(array.path.clone()));
        if matches!(array.data_type, DataType::Text | DataType::FixedBytes(_)) {
            let label = self.in_text(&value.strings(1)[0], &format!("variable {}", array.path))?;
            return Ok(LabelVariable { origin, ..label });
        }
        let mut label = Array::new(self.path(), Vec::new(), Vec::new(), array.data_type.clone());
        (label.mask, label.attributes) = (array.mask.clone(), array.attributes.clone());
        for name in ["bounds", "climatology", "coordinates"] {
            label.attributes.shift_remove(name);
        }
        Ok(LabelVariable { array: label, value, origin })
    }
}
