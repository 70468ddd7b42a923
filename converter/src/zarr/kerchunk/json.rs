//! References as one JSON document: version 1 with its templates and generators, or the bare map of version 0.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::io::Write;

use base64::prelude::{BASE64_STANDARD, Engine};
use bytes::Bytes;
use serde::Deserialize;
use serde_json::Value;

use super::template::{Templates, Variables};
use super::{BASE64, EXTRAS, Entries, Extras, Files, inline, malformed};
use crate::Result;
use crate::machine::{MetadataSize, budget};
use crate::model::split_path;
use crate::store::{Entry, ROOT_KEYS, Reference, ReferenceTable};
use crate::zarr::metadata::{Json, Object};
use crate::zarr::root::DOCUMENTS;

const REFS: &str = "refs";
/// The memory of a parsed document, as a multiple of its text.
const PARSING_FACTOR: u64 = 6;
/// The most references that generators may make. A few bytes can ask for any number.
const MOST_GENERATED: u64 = 1 << 24;

/// One item of `gen`: a reference for each combination of the values of its dimensions.
#[derive(Deserialize)]
struct Generator {
    key: String,
    url: String,
    offset: Option<Value>,
    length: Option<Value>,
    dimensions: BTreeMap<String, Dimension>,
}

#[derive(Deserialize)]
#[serde(untagged)]
enum Dimension {
    Listed(Vec<Value>),
    Range { start: Option<i64>, stop: i64, step: Option<i64> },
}

impl Dimension {
    fn count(&self) -> u64 {
        match *self {
            Self::Listed(ref values) => values.len() as u64,
            Self::Range { start, stop, step } => {
                let (start, step) = (start.unwrap_or(0), step.unwrap_or(1));
                let is_empty = (stop.cmp(&start)) != step.cmp(&0) || step == 0;
                if is_empty { 0 } else { stop.abs_diff(start).div_ceil(step.unsigned_abs()) }
            }
        }
    }

    fn value(&self, index: u64) -> Value {
        match self {
            Self::Listed(values) => values[index as usize].clone(),
            Self::Range { start, step, .. } => {
                start.unwrap_or(0).wrapping_add(step.unwrap_or(1).wrapping_mul(index as i64)).into()
            }
        }
    }
}

impl Generator {
    fn count(&self) -> u64 {
        self.dimensions.values().map(Dimension::count).fold(1, u64::saturating_mul)
    }

    fn make(
        &self,
        mut position: u64,
        templates: &Templates,
        files: &mut Files,
    ) -> Result<(String, Entry), String> {
        let mut variables = Variables::new();
        for (name, dimension) in &self.dimensions {
            variables.insert(name, dimension.value(position % dimension.count()));
            position /= dimension.count();
        }
        let number = |value: &Value| {
            let text = value
                .as_str()
                .map_or_else(|| Ok(value.to_string()), |it| templates.render(it, &variables))?;
            text.trim().parse::<u64>().map_err(|_| format!("{text:?} is no offset or length"))
        };
        let span = match (&self.offset, &self.length) {
            (Some(offset), Some(length)) => Some((number(offset)?, number(length)?)),
            (None, None) => None,
            _ => return Err("it needs both an offset and a length, or neither".into()),
        };
        let entry = files.reference(&templates.render(&self.url, &variables)?, span);
        Ok((templates.render(&self.key, &variables)?, entry.ok_or("its range is too large")?))
    }
}

/// Whether `top`, the members of a JSON document, are references.
fn holds_references(top: &Object) -> bool {
    match top.get("version") {
        Some(_) => top.get(REFS).is_some_and(Json::is_object) || top.get("gen").is_some(),
        None => ROOT_KEYS.iter().any(|key| top.get(key).is_some()),
    }
}

/// Whether `bytes` are references, and not some other file.
pub fn are_references(bytes: Bytes) -> bool {
    Json::document(bytes).ok().and_then(|it| it.object()).is_some_and(|it| holds_references(&it))
}

/// The objects of the document at `location`, which has these `bytes`.
pub fn parse(bytes: Bytes, location: &str) -> Result<Entries> {
    budget::require(location, bytes.len() as u64 * PARSING_FACTOR, &MetadataSize::default())?;
    let top = Json::document(bytes).map_err(|problem| malformed(location, format_args!("it {problem}")))?;
    let top = top.object().filter(holds_references);
    let top = top.ok_or_else(|| malformed(location, "it has neither \"refs\" nor \".zgroup\""))?;
    let (mut files, mut entries) = (Files::new(&top, location)?, Entries::new());
    let fault = |member: &str, problem: &dyn std::fmt::Display| {
        malformed(location, format_args!("its {member}: {problem}"))
    };
    let (refs, templates, generators) = match top.get("version").map(Json::value) {
        None => (top, None, None),
        Some(version) if version == 1 => (
            top.get(REFS).and_then(Json::object).unwrap_or_default(),
            Option::<Templates>::deserialize(top.value("templates")).map_err(|it| fault("templates", &it))?,
            Option::<Vec<Generator>>::deserialize(top.value("gen")).map_err(|it| fault("gen", &it))?,
        ),
        Some(version) => return Err(fault("version", &format_args!("{version} is neither 0 nor 1"))),
    };
    let (templates, generators) = (templates.unwrap_or_default(), generators.unwrap_or_default());
    for (key, value) in refs.0 {
        let entry = parse_entry(value.text(), &templates, &mut files);
        let entry = entry.map_err(|it| fault(&format!("entry {key:?}"), &it))?;
        entries.insert(key, entry);
    }
    let count = generators.iter().map(Generator::count).fold(0, u64::saturating_add);
    if count > MOST_GENERATED {
        return Err(fault("gen", &format_args!("it makes more than {MOST_GENERATED} references")));
    }
    budget::require(location, count * ReferenceTable::ENTRY_BYTES, &MetadataSize::default())?;
    for generator in &generators {
        for position in 0..generator.count() {
            let (key, entry) =
                generator.make(position, &templates, &mut files).map_err(|it| fault("gen", &it))?;
            entries.insert(key, entry);
        }
    }
    Ok(entries)
}

fn parse_entry(text: Bytes, templates: &Templates, files: &mut Files) -> Result<Entry, String> {
    const EXPECTED: &str = "it is neither text, [url] nor [url, offset, length]";
    match text.first() {
        Some(b'{') => Ok(Entry::Inline(text)),
        Some(b'"') => {
            let value: String = serde_json::from_slice(&text).map_err(|it| it.to_string())?;
            inline(value.into()).ok_or_else(|| "its base64 is damaged".into())
        }
        _ => {
            let ranged =
                serde_json::from_slice(&text).map(|(url, offset, length)| (url, Some((offset, length))));
            let whole = |_| serde_json::from_slice(&text).map(|[url]: [String; 1]| (url, None));
            let (url, span): (String, _) = ranged.or_else(whole).map_err(|_| EXPECTED)?;
            let url: Cow<'_, str> = match templates.is_empty() {
                true => url.into(),
                false => templates.render(&url, &Variables::new())?.into(),
            };
            files.reference(&url, span).ok_or_else(|| "its range is too large".into())
        }
    }
}

/// The document for `entries`, with a line for each.
pub fn write(entries: &Entries, location: &str) -> Result<Vec<u8>> {
    let length = |(key, entry): (&String, &Entry)| match entry {
        Entry::Inline(bytes) => key.len() + bytes.len() * 4 / 3 + 20,
        Entry::Reference(reference) => key.len() + reference.file.location.len() + 40,
    };
    let length: usize = entries.iter().map(length).sum();
    budget::require(location, length as u64, &MetadataSize::default())?;
    let mut out = Vec::with_capacity(length);
    write_to(entries, &mut out).map_err(crate::Error::io("write", location))?;
    Ok(out)
}

fn write_to(entries: &Entries, out: &mut Vec<u8>) -> std::io::Result<()> {
    write!(out, "{{\"version\":1,\"{REFS}\":{{")?;
    for (number, (key, entry)) in entries.iter().enumerate() {
        out.extend_from_slice(if number == 0 { b"\n" } else { b",\n" });
        serde_json::to_writer(&mut *out, key)?;
        out.push(b':');
        match entry {
            Entry::Inline(bytes) if DOCUMENTS.contains(&split_path(key).1) => {
                let compact = Json::Text(bytes.clone()).compacted().text();
                serde_json::to_writer(&mut *out, &String::from_utf8_lossy(&compact))?;
            }
            Entry::Inline(bytes) => write!(out, "\"{BASE64}{}\"", BASE64_STANDARD.encode(bytes))?,
            Entry::Reference(Reference { file, range: None }) => {
                serde_json::to_writer(&mut *out, &[&file.location])?
            }
            Entry::Reference(Reference { file, range: Some(range) }) => {
                serde_json::to_writer(&mut *out, &(&file.location, range.start, range.end - range.start))?;
            }
        }
    }
    write!(out, "\n}},\"{EXTRAS}\":")?;
    serde_json::to_writer(&mut *out, &Extras::of(entries))?;
    writeln!(out, "}}")
}
