//! The attributes of one group or variable across files.

use indexmap::IndexMap;
use serde_json::Value;

use crate::model::coverage::{is_coverage, widen};
use crate::model::{Attribute, Attributes, Scalar};

/// A list of variables, of which each file may name only some.
const COORDINATES: &str = "coordinates";
const HISTORY: &str = "history";
/// Readers load the attributes whenever they open a store, so a merged history stops growing here.
const LONGEST_HISTORY: usize = 16 << 10;
const HISTORY_CUT: &str = "(further lines of the files' history are left out)";

#[derive(Clone, Default)]
pub(super) struct MergedAttributes {
    by_name: IndexMap<String, Values>,
    /// The times and places that the files cover together.
    coverage: Option<Attributes>,
}

#[derive(Clone)]
struct Values {
    /// Lists and histories take in those of the later files.
    first: FileValue,
    /// The first that differs from it.
    other: Option<FileValue>,
}

/// A file's number, and its value.
pub(super) type FileValue = (u32, Attribute);

impl MergedAttributes {
    pub fn add(&mut self, file: u32, attributes: &Attributes) {
        for (name, attribute) in attributes {
            let Some(Values { first: (_, first), other }) = self.by_name.get_mut(name) else {
                self.by_name.insert(name.clone(), Values { first: (file, attribute.clone()), other: None });
                continue;
            };
            if agree(first, attribute) {
                continue;
            }
            match (&**name, &mut first.value, &attribute.value) {
                (COORDINATES, Value::String(known), Value::String(named)) => {
                    add_names(known, named);
                    continue;
                }
                (HISTORY, Value::String(known), Value::String(lines)) => add_lines(known, lines),
                _ => {}
            }
            other.get_or_insert_with(|| (file, attribute.clone()));
        }
    }

    /// Counts a file's group towards the coverage. One that does not state its own makes that of the series unknown.
    pub fn add_coverage(&mut self, attributes: &Attributes) {
        match &mut self.coverage {
            Some(total) => widen(total, attributes),
            None => self.coverage = Some(attributes.clone()),
        }
    }

    /// Whether any file has the attribute.
    pub fn mentions(&self, name: &str) -> bool {
        self.by_name.contains_key(name)
    }

    /// The first file's value, if it is a text.
    pub fn text(&self, name: &str) -> Option<&str> {
        self.by_name.get(name)?.first.1.value.as_str()
    }

    fn value<'a>(&'a self, name: &str, values: &'a Values) -> Option<&'a Attribute> {
        let first = &values.first.1;
        match self.coverage.as_ref().filter(|_| is_coverage(name)) {
            Some(coverage) => coverage.get(name),
            None => (values.other.is_none() || (name == HISTORY && first.value.is_string())).then_some(first),
        }
    }

    /// The attributes that have one value in all the files that have them, with the history and the coverage of all.
    pub fn merged(&self) -> Attributes {
        self.by_name
            .iter()
            .filter_map(|(name, it)| Some((name.clone(), self.value(name, it)?.clone())))
            .collect()
    }

    /// The attributes that are left out as files differ in them, each with two of those files.
    pub fn conflicts(&self) -> impl Iterator<Item = (&str, &FileValue, &FileValue)> {
        let left_out = self.by_name.iter().filter(|(name, it)| self.value(name, it).is_none());
        left_out.filter_map(|(name, it)| Some((name.as_str(), &it.first, it.other.as_ref()?)))
    }

    /// The names of the attributes that are left out, or merged from different values.
    pub fn differing(&self) -> Vec<String> {
        let differs = |(name, it): &(&String, &Values)| it.other.is_some() || self.value(name, it).is_none();
        self.by_name.iter().filter(differs).map(|(name, _)| name.clone()).collect()
    }

    /// A store's attributes with the files' history and coverage added. Adding them again changes nothing.
    pub fn added_to(&self, stored: &Attributes) -> Attributes {
        let mut attributes = stored.clone();
        if let Some(coverage) = &self.coverage {
            widen(&mut attributes, coverage);
        }
        if let Some(lines) = self.text(HISTORY) {
            let history = attributes.entry(HISTORY.into()).or_insert_with(|| Attribute::untyped(lines));
            if let Value::String(known) = &mut history.value {
                add_lines(known, lines);
            }
        }
        attributes
    }
}

fn add_names(known: &mut String, named: &str) {
    for name in named.split_whitespace() {
        if !known.split_whitespace().any(|it| it == name) {
            known.extend([" ", name]);
        }
    }
}

fn add_lines(history: &mut String, lines: &str) {
    for line in lines.lines().filter(|it| !it.trim().is_empty()) {
        if history.ends_with(HISTORY_CUT) {
            return;
        }
        if !history.lines().any(|it| it == line) {
            history.extend((!history.is_empty() && !history.ends_with('\n')).then_some('\n'));
            history.push_str(if history.len() + line.len() > LONGEST_HISTORY { HISTORY_CUT } else { line });
        }
    }
}

/// Numbers agree by value, whatever their types.
fn agree(a: &Attribute, b: &Attribute) -> bool {
    let same = |(a, b): (&Value, &Value)| {
        a == b
            || (a.is_number()
                && b.is_number()
                && Scalar::json_to_integer(a).is_some_and(|it| Some(it) == Scalar::json_to_integer(b)))
    };
    a.items().len() == b.items().len() && a.items().iter().zip(b.items()).all(same)
}
