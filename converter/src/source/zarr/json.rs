//! JSON as Python writes it, with bare `NaN` and `Infinity`.

use serde_json::Value;

/// Starts a string that stands for a bare token, so that the number NaN stays apart from the text "NaN".
/// Unicode sets this code point aside for such internal use.
const MARK: char = '\u{fdd0}';
const TOKENS: [&str; 3] = ["NaN", "Infinity", "-Infinity"];

/// Parses a document. Bare tokens become marked strings; see [`unmark`].
pub fn parse(bytes: &[u8]) -> serde_json::Result<Value> {
    let mut rest = bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(bytes);
    let mut strict = Vec::with_capacity(rest.len());
    let mut in_string = false;
    while let Some(&byte) = rest.first() {
        let mut length = 1;
        if !in_string && let Some(token) = TOKENS.iter().find(|token| rest.starts_with(token.as_bytes())) {
            strict.extend(format!("\"{MARK}{token}\"").bytes());
            length = token.len();
        } else {
            match byte {
                b'"' => in_string = !in_string,
                b'\\' => length = rest.len().min(2),
                _ => {}
            }
            strict.extend(&rest[..length]);
        }
        rest = &rest[length..];
    }
    serde_json::from_slice(&strict)
}

/// The reverse of [`parse`], indented.
pub fn to_bytes(document: &Value) -> Vec<u8> {
    let bare = |text: String, token: &&str| text.replace(&format!("\"{MARK}{token}\""), token);
    TOKENS.iter().fold(format!("{document:#}\n"), bare).into_bytes()
}

fn token(value: &Value) -> Option<&str> {
    value.as_str()?.strip_prefix(MARK).filter(|token| TOKENS.contains(token))
}

/// Whether `value` is a bare token, or a list of numbers with one.
pub fn is_non_finite(value: &Value) -> bool {
    let items = value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice);
    items.iter().any(|it| token(it).is_some()) && items.iter().all(|it| it.is_number() || token(it).is_some())
}

/// `value` with each bare token as the string that Zarr uses for it.
pub fn unmark(value: &Value) -> Value {
    match value {
        Value::Array(items) => items.iter().map(unmark).collect(),
        Value::Object(members) => members.iter().map(|(name, it)| (name.clone(), unmark(it))).collect(),
        _ => token(value).map_or_else(|| value.clone(), Value::from),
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
    fn bare_tokens_are_numbers_and_quoted_ones_stay_text() {
        let value = parse(br#"{"a": [1, -Infinity], "b": "NaN", "c\\": "\" NaN", "d": NaN}"#).unwrap();
        assert!(is_non_finite(&value["a"]) && is_non_finite(&value["d"]) && !is_non_finite(&value["b"]));
        assert_eq!(unmark(&value), json!({"a": [1, "-Infinity"], "b": "NaN", "c\\": "\" NaN", "d": "NaN"}));
    }
}
