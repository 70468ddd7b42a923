//! `--label`: where a file says which step of a dimension it is.

use std::fmt;
use std::str::FromStr;

use regex_lite::Regex;
use serde::{Deserialize, Serialize};

use crate::{Error, Result};

/// The fields of a date pattern, each with the text that it matches.
const DATE_FIELDS: [(char, &str); 9] = [
    ('Y', r"\d{4}"),
    ('y', r"\d{2}"),
    ('m', r"\d{2}"),
    ('b', "(?i:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)"),
    ('d', r"\d{2}"),
    ('j', r"\d{3}"),
    ('H', r"\d{2}"),
    ('M', r"\d{2}"),
    ('S', r"\d{2}"),
];

/// How each file's place along a dimension is found. A store records it as the user wrote it.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
pub struct Label {
    pub dimension: String,
    pub origin: LabelOrigin,
    written: String,
}

/// Where the value of a [`Label`] stands.
#[derive(Clone, Debug)]
pub enum LabelOrigin {
    /// In a global attribute.
    Attribute(String),
    /// In a variable of one value.
    Variable(String),
    /// In the path. Each field of the date is a group, named by its letter.
    Date(Regex),
    /// In the path: the first group, or else the whole match.
    Text(Regex),
    /// As [`Self::Text`], but read as a number.
    Number(Regex),
}

impl Label {
    /// The name or the pattern after the colon.
    pub fn argument(&self) -> &str {
        self.written.split_once(':').map_or("", |(_, argument)| argument)
    }
}

impl PartialEq for Label {
    fn eq(&self, other: &Self) -> bool {
        (&self.dimension, &self.written) == (&other.dimension, &other.written)
    }
}

impl FromStr for Label {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let malformed = || {
            Error::Usage(
                "write DIM=attr:NAME, DIM=var:NAME, DIM=date:%Y%m%d, DIM=regex:PATTERN or DIM=number:PATTERN"
                    .into(),
            )
        };
        let (dimension, rest) = text.split_once('=').ok_or_else(malformed)?;
        let (kind, argument) = rest.split_once(':').filter(|it| !it.1.is_empty()).ok_or_else(malformed)?;
        let (dimension, kind) = (dimension.trim(), kind.trim());
        let origin = match kind {
            _ if !super::is_dimension_name(dimension) => return Err(malformed()),
            "attr" => LabelOrigin::Attribute(argument.trim().into()),
            "var" => LabelOrigin::Variable(argument.trim().into()),
            "date" => LabelOrigin::Date(compile(&date_expression(argument)?)?),
            "regex" => LabelOrigin::Text(compile(argument)?),
            "number" => LabelOrigin::Number(compile(argument)?),
            _ => return Err(malformed()),
        };
        Ok(Self { dimension: dimension.into(), origin, written: format!("{kind}:{argument}") })
    }
}

fn compile(expression: &str) -> Result<Regex> {
    Regex::new(expression)
        .map_err(|error| Error::Usage(format!("the regular expression is invalid: {error}")))
}

/// The regular expression for a pattern in the manner of `strftime`.
fn date_expression(pattern: &str) -> Result<String> {
    let pattern = pattern.replace("%F", "%Y-%m-%d").replace("%T", "%H:%M:%S");
    let (mut expression, mut fields, mut letters) = (String::new(), String::new(), pattern.chars());
    while let Some(letter) = letters.next() {
        let field = if letter == '%' { letters.next() } else { None };
        match DATE_FIELDS.iter().find(|(name, _)| Some(*name) == field && !fields.contains(*name)) {
            Some((name, matched)) => {
                fields.push(*name);
                expression += &format!("(?P<{name}>{matched})");
            }
            None if letter != '%' || field == Some('%') => {
                expression += &regex_lite::escape(&letter.to_string())
            }
            None => {
                return Err(Error::Usage(
                    "a date pattern takes each of %Y, %y, %m, %b, %d, %j, %H, %M and %S at most once".into(),
                ));
            }
        }
    }
    let has = |names: &str| fields.contains(|it| names.contains(it));
    let order = [("Yy", true), ("mbj", has("dH")), ("dj", has("H")), ("H", has("M")), ("M", has("S"))];
    if order.into_iter().any(|(names, is_needed)| is_needed && !has(names)) {
        let problem = "a date pattern needs the year, and skips no field: %m is the month and %M the minute";
        return Err(Error::Usage(problem.into()));
    }
    Ok(expression)
}

impl fmt::Display for Label {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}={}", self.dimension, self.written)
    }
}

impl From<Label> for String {
    fn from(label: Label) -> Self {
        label.to_string()
    }
}

impl TryFrom<String> for Label {
    type Error = Error;

    fn try_from(text: String) -> Result<Self> {
        text.parse()
    }
}
