//! JSON as Python writes it: with bare `NaN` and `Infinity`, integers of any size, and lone surrogates.

use std::borrow::Cow;
use std::fmt;

use serde::de::{Deserialize, Deserializer, MapAccess, SeqAccess, Visitor};
use serde_json::Value;

/// Stands in a string for what strict JSON lacks, so that the number NaN stays apart from the text "NaN".
/// Unicode sets this code point aside for such internal use.
const MARK: char = '\u{fdd0}';
const NON_FINITE: [&str; 3] = ["NaN", "Infinity", "-Infinity"];

/// Cuts any bytes into strings, numbers and other words, runs of white space, and single characters.
pub fn tokens(mut text: &[u8]) -> impl Iterator<Item = &[u8]> {
    let is_in_word = |byte: u8| matches!(byte, b'0'..=b'9' | b'a'..=b'z' | b'A'..=b'Z' | b'+' | b'-' | b'.');
    std::iter::from_fn(move || {
        let (first, mut end) = (*text.first()?, 1);
        if first == b'"' {
            while end < text.len() && text[end] != b'"' {
                end += if text[end] == b'\\' { 2 } else { 1 };
            }
            end = text.len().min(end + 1);
        } else if is_in_word(first) {
            while end < text.len() && is_in_word(text[end]) {
                end += 1;
            }
        } else if first.is_ascii_whitespace() {
            end = text.len() - text.trim_ascii_start().len();
        }
        let token;
        (token, text) = text.split_at(end);
        Some(token)
    })
}

/// `text` without the byte order mark that some editors add.
pub fn without_bom(text: &[u8]) -> &[u8] {
    text.strip_prefix("\u{feff}".as_bytes()).unwrap_or(text)
}

/// `text` with marked strings in place of what strict JSON lacks.
fn strict(text: &[u8]) -> Cow<'_, [u8]> {
    let text = without_bom(text);
    let (mut out, mut copied, mut start) = (Vec::new(), 0, 0);
    for token in tokens(text) {
        if let Some(marked) = marked(token) {
            out.extend_from_slice(&text[copied..start]);
            out.extend(marked);
            copied = start + token.len();
        }
        start += token.len();
    }
    if copied == 0 {
        return text.into();
    }
    out.extend_from_slice(&text[copied..]);
    out.into()
}

/// The marked string for a token that strict JSON lacks.
fn marked(token: &[u8]) -> Option<Vec<u8>> {
    match token[0] {
        b'"' if token.contains(&b'\\') => {}
        b'0'..=b'9' | b'-' | b'N' | b'I' => {
            let word = str::from_utf8(token).ok().filter(|word| is_bare(word))?;
            return Some(format!("\"{MARK}{word}\"").into_bytes());
        }
        _ => return None,
    }
    let (mut out, mut rest) = (Vec::new(), token);
    while let Some(&byte) = rest.first() {
        let length = match (surrogate(rest), rest.get(6..).and_then(surrogate)) {
            (Some(..0xdc00), Some(0xdc00..)) => 12,
            (Some(_), _) => 6,
            _ if byte == b'\\' => rest.len().min(2),
            _ => 1,
        };
        if length == 6 {
            out.extend(MARK.to_string().bytes());
        }
        out.extend_from_slice(&rest[usize::from(length == 6)..length]);
        rest = &rest[length..];
    }
    Some(out).filter(|out| out != token)
}

/// Parses `text`. What strict JSON lacks becomes marked text; see [`unmark`].
pub fn parse(text: &[u8]) -> serde_json::Result<Value> {
    serde_json::from_slice(&strict(text))
}

/// [`parse`] for a valid string.
pub fn parse_string(token: &[u8]) -> String {
    serde_json::from_slice(marked(token).as_deref().unwrap_or(token)).unwrap_or_default()
}

/// The reverse of [`parse_string`].
pub fn quote(text: &str) -> String {
    with_escapes(&Value::from(text).to_string())
}

/// Fails where [`parse`] would, but builds nothing.
pub fn check(text: &[u8]) -> serde_json::Result<()> {
    serde_json::from_slice(&strict(text)).map(|Checked| ())
}

/// Unlike serde's `IgnoredAny`, it makes the parser check depth, UTF-8 and the range of numbers.
struct Checked;

impl<'de> Deserialize<'de> for Checked {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(Self)
    }
}

macro_rules! accept {
    ($($method:ident($($value:ty)?)),*) => {$(
        fn $method<E>(self $(, _: $value)?) -> Result<Self, E> {
            Ok(self)
        }
    )*};
}

impl<'de> Visitor<'de> for Checked {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("JSON")
    }

    accept!(visit_unit(), visit_bool(bool), visit_i64(i64), visit_u64(u64), visit_f64(f64), visit_str(&str));

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<Self, A::Error> {
        while items.next_element::<Self>()?.is_some() {}
        Ok(self)
    }

    fn visit_map<A: MapAccess<'de>>(self, mut members: A) -> Result<Self, A::Error> {
        while members.next_entry::<Self, Self>()?.is_some() {}
        Ok(self)
    }
}

/// The half of a UTF-16 pair that `text` starts with, as an escape.
fn surrogate(text: &[u8]) -> Option<u16> {
    let digits = str::from_utf8(text.strip_prefix(b"\\u")?.get(..4)?).ok()?;
    u16::from_str_radix(digits, 16).ok().filter(|unit| (0xd800..0xe000).contains(unit))
}

/// Whether `word` is a number that is not finite, or an integer that neither 64 bits nor a double can hold.
fn is_bare(word: &str) -> bool {
    let is_integer = word.len() > 18 && word.trim_start_matches('-').bytes().all(|it| it.is_ascii_digit());
    let is_double =
        || word.parse().is_ok_and(|it: f64| format!("{it}") == word || format!("{it:.0}") == word);
    NON_FINITE.contains(&word)
        || (is_integer && word.parse::<i64>().is_err() && word.parse::<u64>().is_err() && !is_double())
}

/// `text` with each lone surrogate as its escape.
fn with_escapes(text: &str) -> String {
    let mut pieces = text.split(MARK);
    let first = pieces.next().unwrap_or_default().to_owned();
    pieces.fold(first, |text, piece| {
        let escape = format!("\\{piece}");
        if surrogate(escape.as_bytes()).is_some() { text + &escape } else { format!("{text}{MARK}{piece}") }
    })
}

/// Whether `text` has an integer or a lone surrogate that [`parse`] and [`unmark`] turn into text.
pub fn needs_respelling(text: &[u8]) -> bool {
    tokens(text).any(|token| marked(token).is_some() && !NON_FINITE.iter().any(|it| it.as_bytes() == token))
}

/// Whether `value` was a bare `NaN` or infinity, or a list of numbers with one.
pub fn is_non_finite(value: &Value) -> bool {
    let was_bare = |it: &Value| {
        it.as_str().and_then(|it| it.strip_prefix(MARK)).is_some_and(|it| NON_FINITE.contains(&it))
    };
    let items = value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice);
    items.iter().any(was_bare) && items.iter().all(|it| it.is_number() || was_bare(it))
}

/// `value` with each bare number as a string, as Zarr spells it, and each lone surrogate as its escape.
pub fn unmark(mut value: Value) -> Value {
    fn visit(value: &mut Value) {
        match value {
            Value::Array(items) => items.iter_mut().for_each(visit),
            Value::Object(members) => members.values_mut().for_each(visit),
            Value::String(text) if text.contains(MARK) => {
                let word = text.strip_prefix(MARK).filter(|word| is_bare(word));
                *text = word.map_or_else(|| with_escapes(text), str::to_owned);
            }
            _ => {}
        }
    }
    visit(&mut value);
    value
}

/// The name and the configuration of a v3 extension, which may be a bare name, or of a v2 codec.
pub fn named(value: &Value) -> (&str, &Value) {
    match value["id"].as_str() {
        Some(id) => (id, value),
        None => (value.as_str().or(value["name"].as_str()).unwrap_or_default(), &value["configuration"]),
    }
}

/// A v3 extension.
pub fn extension(name: &str, configuration: Value) -> Value {
    serde_json::json!({"name": name, "configuration": configuration})
}

/// A list of lengths.
pub fn lengths(value: &Value) -> Option<Vec<u64>> {
    value.as_array()?.iter().map(|length| u64::try_from(length.as_i64()?).ok()).collect()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn large_integers_and_lone_surrogates_become_text() {
        let items = [
            "1267650600228229401496703205377",
            "100000000000000000000",
            r#""\udce9\ud83d\ude00\\udce9""#,
            "NaN",
        ];
        let value = parse(format!("[{}]", items.join(", ")).as_bytes()).unwrap();
        assert_eq!(
            unmark(value),
            json!(["1267650600228229401496703205377", 1e20, "\\udce9😀\\udce9", "NaN"])
        );
        assert_eq!(items.map(|it| needs_respelling(it.as_bytes())), [true, false, true, false]);
    }

    #[test]
    fn bare_tokens_are_numbers_and_quoted_ones_stay_text() {
        let value = parse(br#"{"a": [1, -Infinity], "b": "NaN", "c\\": "\" NaN", "d": NaN}"#).unwrap();
        assert!(is_non_finite(&value["a"]) && is_non_finite(&value["d"]) && !is_non_finite(&value["b"]));
        assert_eq!(unmark(value), json!({"a": [1, "-Infinity"], "b": "NaN", "c\\": "\" NaN", "d": "NaN"}));
    }
}
