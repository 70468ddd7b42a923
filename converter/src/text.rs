//! For `#[serde(deserialize_with)]` on the fields of requests: a value is read from the text that its flag takes,
//! so that the command and the Python module share one parser for it.

use std::any::Any;
use std::fmt::Display;
use std::num::{ParseFloatError, ParseIntError};
use std::str::FromStr;

use serde::de::Error;
use serde::{Deserialize, Deserializer};
use serde_json::Value;

/// The texts in a text, a number or a list of those. Null has none.
fn texts<'de, D: Deserializer<'de>>(from: D) -> Result<Vec<String>, D::Error> {
    let text = |value| match value {
        Value::String(text) => Ok(text),
        Value::Number(number) => Ok(number.to_string()),
        _ => Err(Error::custom("give a text or a number")),
    };
    match Value::deserialize(from)? {
        Value::Null => Ok(Vec::new()),
        Value::Array(values) => values.into_iter().map(text).collect(),
        value => Ok(vec![text(value)?]),
    }
}

fn parsed<T, P: Display + Any, E: Error>(text: &str, parse: impl Fn(&str) -> Result<T, P>) -> Result<T, E> {
    parse(text).map_err(|problem| {
        // The standard library's own words, such as "invalid digit found in string", give no remedy.
        let remedy: &dyn Display = match &problem as &dyn Any {
            it if it.is::<ParseIntError>() => &"write a whole number of 0 or more",
            it if it.is::<ParseFloatError>() => &"write a number",
            _ => &problem,
        };
        E::custom(format_args!("invalid value {text:?}: {remedy}"))
    })
}

/// At most one value, read by `parse`.
pub fn one_with<'de, D: Deserializer<'de>, T, P: Display + Any>(
    from: D,
    parse: impl Fn(&str) -> Result<T, P>,
) -> Result<Option<T>, D::Error> {
    match &texts(from)?[..] {
        [] => Ok(None),
        [text] => parsed(text, parse).map(Some),
        _ => Err(Error::custom("give one value")),
    }
}

/// At most one value.
pub fn one<'de, D: Deserializer<'de>, T: FromStr<Err: Display + Any>>(
    from: D,
) -> Result<Option<T>, D::Error> {
    one_with(from, str::parse)
}

/// The values of a flag that can be repeated.
pub fn many<'de, D: Deserializer<'de>, T: FromStr<Err: Display + Any>>(from: D) -> Result<Vec<T>, D::Error> {
    texts(from)?.iter().map(|text| parsed(text, str::parse)).collect()
}

/// The values of a flag that can be repeated, and also takes several with commas between them.
pub fn list<'de, D: Deserializer<'de>, T: FromStr<Err: Display + Any>>(from: D) -> Result<Vec<T>, D::Error> {
    texts(from)?.iter().flat_map(|text| text.split(',')).map(|text| parsed(text, str::parse)).collect()
}
