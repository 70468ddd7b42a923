//! JSON as Python writes it: with bare `NaN` and `Infinity`, integers of any size, and lone surrogates.

use serde_json::Value;

/// Stands in a string for what strict JSON lacks, so that the number NaN stays apart from the text "NaN".
/// Unicode sets this code point aside for such internal use.
const MARK: char = '\u{fdd0}';
const TOKENS: [&str; 3] = ["NaN", "Infinity", "-Infinity"];

/// Parses a document. What strict JSON lacks becomes marked text; see [`unmark`].
pub fn parse(bytes: &[u8]) -> serde_json::Result<Value> {
    let mut rest = bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(bytes);
    let mut strict = Vec::with_capacity(rest.len());
    let mut in_string = false;
    while let Some(&byte) = rest.first() {
        let length = match (byte, in_string) {
            (b'\\', true) => match (surrogate(rest), rest.get(6..).and_then(surrogate)) {
                (Some(..0xdc00), Some(0xdc00..)) if rest[6] == b'\\' => 12,
                (Some(_), _) => 6,
                _ => rest.len().min(2),
            },
            (_, true) => 1,
            _ => {
                rest.iter().take_while(|it| it.is_ascii_alphanumeric() || b"+-.".contains(it)).count().max(1)
            }
        };
        let piece;
        (piece, rest) = rest.split_at(length);
        in_string ^= byte == b'"';
        match str::from_utf8(piece) {
            Ok(escape) if in_string && length == 6 => {
                strict.extend(format!("{MARK}{}", &escape[1..]).bytes())
            }
            Ok(word) if !in_string && is_bare(word) => strict.extend(format!("\"{MARK}{word}\"").bytes()),
            _ => strict.extend(piece),
        }
    }
    serde_json::from_slice(&strict)
}

/// The half of a UTF-16 pair that the escape at the start of `text` stands for. Its first byte is passed over.
fn surrogate(text: &[u8]) -> Option<u16> {
    let digits = str::from_utf8(text.get(1..6)?).ok()?.strip_prefix('u')?;
    u16::from_str_radix(digits, 16).ok().filter(|unit| (0xd800..0xe000).contains(unit))
}

/// Whether `word` is a token, or an integer that neither 64 bits nor a double can hold.
fn is_bare(word: &str) -> bool {
    let is_integer = word.len() > 18 && word.trim_start_matches('-').bytes().all(|it| it.is_ascii_digit());
    let is_double =
        || word.parse().is_ok_and(|it: f64| format!("{it}") == word || format!("{it:.0}") == word);
    TOKENS.contains(&word)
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

/// The reverse of [`parse`], indented.
pub fn to_bytes(document: &Value) -> Vec<u8> {
    let (text, opening) = (with_escapes(&format!("{document:#}\n")), format!("\"{MARK}"));
    let mut pieces = text.split(&opening);
    let mut out = pieces.next().unwrap_or_default().to_owned();
    for piece in pieces {
        match piece.split_once('"').filter(|(word, _)| is_bare(word)) {
            Some((word, rest)) => out.extend([word, rest]),
            None => out.extend([&opening, piece]),
        }
    }
    out.into_bytes()
}

fn token(value: &Value) -> Option<&str> {
    value.as_str()?.strip_prefix(MARK).filter(|token| TOKENS.contains(token))
}

/// Whether [`unmark`] turns an integer or a lone surrogate in `value` into text.
pub fn is_respelt(value: &Value) -> bool {
    match value {
        Value::Array(items) => items.iter().any(is_respelt),
        Value::Object(members) => members.values().any(is_respelt),
        _ => token(value).is_none() && value.is_string() && unmark(value) != *value,
    }
}

/// Whether `value` is a bare token, or a list of numbers with one.
pub fn is_non_finite(value: &Value) -> bool {
    let items = value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice);
    items.iter().any(|it| token(it).is_some()) && items.iter().all(|it| it.is_number() || token(it).is_some())
}

/// `value` with each bare token as the string that Zarr uses for it, and all else that is marked as it was spelt.
pub fn unmark(value: &Value) -> Value {
    match value {
        Value::Array(items) => items.iter().map(unmark).collect(),
        Value::Object(members) => members.iter().map(|(name, it)| (name.clone(), unmark(it))).collect(),
        Value::String(text) => match text.strip_prefix(MARK).filter(|word| is_bare(word)) {
            Some(word) => word.into(),
            None => with_escapes(text).into(),
        },
        _ => value.clone(),
    }
}

/// The name and the configuration of a v3 extension, which may be a bare name, or of a v2 codec.
pub fn named(value: &Value) -> (&str, &Value) {
    match value["id"].as_str() {
        Some(id) => (id, value),
        None => (value.as_str().or(value["name"].as_str()).unwrap_or_default(), &value["configuration"]),
    }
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
    fn large_integers_and_lone_surrogates_come_back_as_they_were() {
        let text =
            r#"[1267650600228229401496703205377, 100000000000000000000, "\udce9\ud83d\ude00\\udce9", NaN]"#;
        let value = parse(text.as_bytes()).unwrap();
        assert_eq!(
            unmark(&value),
            json!(["1267650600228229401496703205377", 1e20, "\\udce9😀\\udce9", "NaN"])
        );
        let respelt: Vec<_> = value.as_array().unwrap().iter().map(is_respelt).collect();
        assert_eq!(respelt, [true, false, true, false]);
        let again = String::from_utf8(to_bytes(&value)).unwrap();
        assert!(
            again.contains(" 1267650600228229401496703205377,") && again.contains(r#""\udce9"#),
            "{again}"
        );
        assert_eq!(parse(again.as_bytes()).unwrap(), value);
    }

    #[test]
    fn bare_tokens_are_numbers_and_quoted_ones_stay_text() {
        let value = parse(br#"{"a": [1, -Infinity], "b": "NaN", "c\\": "\" NaN", "d": NaN}"#).unwrap();
        assert!(is_non_finite(&value["a"]) && is_non_finite(&value["d"]) && !is_non_finite(&value["b"]));
        assert_eq!(unmark(&value), json!({"a": [1, "-Infinity"], "b": "NaN", "c\\": "\" NaN", "d": "NaN"}));
    }
}
