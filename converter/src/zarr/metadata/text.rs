//! JSON that stays text until a value is asked for.
//!
//! A parsed value takes 72 bytes or more, many times its text. Text also keeps what another tool wrote as it was
//! spelled, and lets a consolidated copy share the bytes of the documents that it repeats.

use bytes::Bytes;
use indexmap::IndexMap;
use serde::Serialize;
use serde_json::Value;

use super::json;

/// A valid JSON value.
#[derive(Clone, Debug)]
pub enum Json {
    Text(Bytes),
    Object(Object),
}

/// A JSON object, split into its members.
#[derive(Clone, Debug, Default)]
pub struct Object(pub IndexMap<String, Json>);

/// The tokens of `text` without its white space and its byte order mark.
fn significant(text: &[u8]) -> impl Iterator<Item = &[u8]> {
    json::tokens(json::without_bom(text)).filter(|token| !token[0].is_ascii_whitespace())
}

fn new_line(depth: usize, out: &mut Vec<u8>) {
    out.push(b'\n');
    out.resize(out.len() + 2 * depth, b' ');
}

impl Json {
    /// The text of `value`, whose maps all have strings as keys.
    pub fn of(value: &(impl Serialize + ?Sized)) -> Self {
        let text = serde_json::to_vec(value).unwrap_or_else(|_| b"null".into());
        Self::Text(text.into_boxed_slice().into())
    }

    /// A stored document. The error completes a sentence about its key.
    pub fn document(bytes: Bytes) -> Result<Self, String> {
        json::check(&bytes).map_err(|error| format!("is not JSON: {error}"))?;
        Some(Self::Text(bytes)).filter(Self::is_object).ok_or_else(|| "is not a JSON object".into())
    }

    pub fn is_object(&self) -> bool {
        match self {
            Self::Text(text) => significant(text).next() == Some(&b"{"[..]),
            Self::Object(_) => true,
        }
    }

    pub fn is_null(&self) -> bool {
        matches!(self, Self::Text(text) if text.trim_ascii() == b"null")
    }

    /// The members, if this is an object.
    pub fn object(&self) -> Option<Object> {
        match self {
            Self::Text(text) => self.is_object().then(|| Object::split(text)),
            Self::Object(object) => Some(object.clone()),
        }
    }

    /// The same for editing.
    pub fn object_mut(&mut self) -> Option<&mut Object> {
        if let Self::Text(_) = self {
            *self = Self::Object(self.object()?);
        }
        if let Self::Object(object) = self { Some(object) } else { None }
    }

    /// The parsed value. What strict JSON lacks is marked, as by [`json::parse`].
    pub fn value(&self) -> Value {
        match self {
            Self::Text(text) => json::parse(text).unwrap_or_default(),
            Self::Object(object) => object.0.iter().map(|(name, it)| (name.clone(), it.value())).collect(),
        }
    }

    /// The text, with any white space.
    pub fn text(&self) -> Bytes {
        match self {
            Self::Text(text) => text.clone(),
            Self::Object(_) => self.to_document().into(),
        }
    }

    /// [`Self::text`], without a copy if nothing shares it.
    pub fn into_bytes(self) -> Vec<u8> {
        match self {
            Self::Text(text) => text.into(),
            Self::Object(_) => self.to_document(),
        }
    }

    /// The same value in a buffer of its own and without white space, for keeping.
    #[must_use]
    pub fn compacted(&self) -> Self {
        let (text, mut compact) = (self.text(), Vec::new());
        significant(&text).for_each(|token| compact.extend_from_slice(token));
        Self::Text(compact.into_boxed_slice().into())
    }

    /// Whether both have the same tokens in the same order. A number or a string may be spelled differently.
    pub fn has_tokens_of(&self, other: &Self) -> bool {
        let is_same = |a: &[u8], b: &[u8]| {
            a == b || matches!((json::parse(a), json::parse(b)), (Ok(a), Ok(b)) if a == b)
        };
        let (ours, theirs) = (self.text(), other.text());
        let mut rest = significant(&theirs);
        ours == theirs
            || (significant(&ours).all(|a| rest.next().is_some_and(|b| is_same(a, b)))
                && rest.next().is_none())
    }

    /// Whether both parse to the same value. A long list of numbers is compared without being parsed.
    pub fn equals(&self, other: &Self) -> bool {
        self.has_tokens_of(other)
            || match (self.object(), other.object()) {
                (Some(Object(ours)), Some(Object(theirs))) => {
                    ours.len() == theirs.len()
                        && ours
                            .iter()
                            .all(|(name, it)| theirs.get(name).is_some_and(|other| it.equals(other)))
                }
                (None, None) => self.text().contains(&b'{') && self.value() == other.value(),
                _ => false,
            }
    }

    /// The bytes to store: indented by two spaces, with a line for each element.
    pub fn to_document(&self) -> Vec<u8> {
        let mut out = Vec::new();
        self.write(0, &mut out);
        out.push(b'\n');
        out.shrink_to_fit();
        out
    }

    fn write(&self, mut depth: usize, out: &mut Vec<u8>) {
        let mut tokens = match self {
            Self::Text(text) => significant(text).peekable(),
            Self::Object(object) => return object.write(depth, out),
        };
        while let Some(token) = tokens.next() {
            if matches!(token, b"}" | b"]") {
                depth -= 1;
                new_line(depth, out);
            }
            out.extend_from_slice(token);
            match token {
                b"{" | b"[" => match tokens.next_if(|next| matches!(*next, b"}" | b"]")) {
                    Some(closing) => out.extend_from_slice(closing),
                    None => {
                        depth += 1;
                        new_line(depth, out);
                    }
                },
                b"," => new_line(depth, out),
                b":" => out.push(b' '),
                _ => {}
            }
        }
    }
}

impl From<Object> for Json {
    fn from(object: Object) -> Self {
        Self::Object(object)
    }
}

impl Object {
    /// `text` is a valid object.
    fn split(text: &Bytes) -> Self {
        let (mut members, mut depth, mut end) = (IndexMap::new(), 0, 0);
        // The name of the member that is being passed, and where its value starts.
        let (mut name, mut start) = (None, 0);
        for token in json::tokens(text) {
            match (depth, token) {
                (1, b":") => start = end + 1,
                (1, b"," | b"}") => {
                    let value = text.slice_ref(text[start..end].trim_ascii());
                    members.extend(name.take().map(|name| (name, Json::Text(value))));
                }
                (1, [b'"', ..]) if name.is_none() => name = Some(json::parse_string(token)),
                _ => {}
            }
            depth += i32::from(matches!(token, b"{" | b"[")) - i32::from(matches!(token, b"}" | b"]"));
            end += token.len();
        }
        Self(members)
    }

    pub fn get(&self, name: &str) -> Option<&Json> {
        self.0.get(name)
    }

    /// The parsed member, or null.
    pub fn value(&self, name: &str) -> Value {
        self.get(name).map(Json::value).unwrap_or_default()
    }

    /// The member for editing, if it is an object.
    pub fn object_mut(&mut self, name: &str) -> Option<&mut Self> {
        self.0.get_mut(name)?.object_mut()
    }

    /// Replaces a member in its place, or adds it at the end.
    pub fn insert(&mut self, name: &str, value: impl Into<Json>) {
        self.0.insert(name.to_owned(), value.into());
    }

    /// [`Self::insert`] for the text of `value`.
    pub fn set(&mut self, name: &str, value: &(impl Serialize + ?Sized)) {
        self.insert(name, Json::of(value));
    }

    pub fn remove(&mut self, name: &str) -> Option<Json> {
        self.0.shift_remove(name)
    }

    fn write(&self, depth: usize, out: &mut Vec<u8>) {
        out.push(b'{');
        for (position, (name, value)) in self.0.iter().enumerate() {
            out.extend((position > 0).then_some(b','));
            new_line(depth + 1, out);
            out.extend_from_slice(json::quote(name).as_bytes());
            out.extend_from_slice(b": ");
            value.write(depth + 1, out);
        }
        if !self.0.is_empty() {
            new_line(depth, out);
        }
        out.push(b'}');
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn document(text: &str) -> Json {
        Json::document(text.as_bytes().to_vec().into()).unwrap()
    }

    #[test]
    fn documents_are_indented_as_serde_does_it() {
        let value = json!({"a": [], "b,\"}": {}, "c": [1e-7, {"d": [null, "\\", "[x:\n"]}], "": {"é": true}});
        let mut text = Json::of(&value);
        assert_eq!(text.to_document(), format!("{value:#}\n").into_bytes());
        let object = text.object_mut().unwrap();
        assert!(object.object_mut("").is_some() && object.object_mut("b,\"}").is_some());
        assert_eq!(text.to_document(), format!("{value:#}\n").into_bytes());
        assert_eq!(text.compacted().value(), value);
    }

    #[test]
    fn an_edit_keeps_the_spelling_of_other_members() {
        let mut text =
            document("\u{feff} { \"\\udce9\" : [NaN, 1e-07, 1267650600228229401496703205377], \"b\": 1 }");
        text.object_mut().unwrap().set("b", "x");
        assert_eq!(
            text.compacted().text(),
            r#"{"\udce9":[NaN,1e-07,1267650600228229401496703205377],"b":"x"}"#
        );
    }

    #[test]
    fn spelling_and_the_order_of_members_do_not_make_values_differ() {
        let first = document(r#"{"a": [1e-07, "\u00e9"], "b": [{"c": 1, "d": NaN}]}"#);
        assert!(first.equals(&document(r#"{"b":[{"d":NaN,"c":1}],"a":[1e-7,"é"]}"#)));
        for other in [r#"{"a":[1e-7,"é"]}"#, r#"{"a":[1e-7,"é"],"b":[{"c":1,"d":"NaN"}]}"#, "{}"] {
            assert!(!first.equals(&document(other)), "{other}");
        }
    }

    #[test]
    fn what_could_not_be_parsed_later_is_refused_at_once() {
        let deep = format!("{{\"a\": {}{}}}", "[".repeat(200), "]".repeat(200));
        for text in [&b"[]"[..], b"{\"a\": 1e999}", b"{\"a\": \"\xff\"}", b"{\"a\": \"", b"", deep.as_bytes()]
        {
            assert!(Json::document(text.to_vec().into()).is_err(), "{}", text.escape_ascii());
        }
    }
}
