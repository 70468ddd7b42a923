//! What is changed in each file as it is read, as the user asks for it and as a store records it.
//!
//! Every value is stored as the text that its flag takes.

use std::fmt::{self, Display};
use std::str::FromStr;

use serde::{Deserialize, Deserializer, Serialize, Serializer};
use serde_json::Value;

use super::{PerVariable, Scalar};
use crate::{Error, Result, text};

/// The changes, in the order in which they are made.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Reshaping {
    #[serde(
        serialize_with = "texts",
        deserialize_with = "text::list",
        skip_serializing_if = "Vec::is_empty"
    )]
    pub rename: Vec<Rename>,
    #[serde(
        serialize_with = "texts",
        deserialize_with = "text::many",
        skip_serializing_if = "Vec::is_empty"
    )]
    pub attr: Vec<AttributeChange>,
    #[serde(
        serialize_with = "texts",
        deserialize_with = "text::list",
        skip_serializing_if = "Vec::is_empty"
    )]
    pub unpack: Vec<PerVariable<FloatType>>,
    #[serde(deserialize_with = "text::one", skip_serializing_if = "Option::is_none")]
    pub wrap_lon: Option<WrapLon>,
    /// Ranges of one coordinate add up. Those of different coordinates must all hold.
    #[serde(serialize_with = "texts", deserialize_with = "ranges", skip_serializing_if = "Vec::is_empty")]
    pub sel: Vec<ValueRange>,
}

fn texts<T: Display, S: Serializer>(items: &[T], to: S) -> Result<S::Ok, S::Error> {
    to.collect_seq(items.iter().map(T::to_string))
}

fn ranges<'de, D: Deserializer<'de>>(from: D) -> Result<Vec<ValueRange>, D::Error> {
    Ok(text::many::<D, ValueRanges>(from)?.into_iter().flat_map(|it| it.0).collect())
}

impl Reshaping {
    /// Whether nothing is to be changed.
    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }

    /// What a store has `recorded`, with these changes added. They outrank those for the same names.
    #[must_use]
    pub fn over(&self, recorded: &Self) -> Self {
        Self {
            rename: merged(&recorded.rename, &self.rename, |a, b| a.old == b.old),
            attr: merged(&recorded.attr, &self.attr, |a, b| a.node == b.node && a.name == b.name),
            unpack: merged(&recorded.unpack, &self.unpack, |a, b| a.variable == b.variable),
            wrap_lon: self.wrap_lon.or(recorded.wrap_lon),
            sel: merged(&recorded.sel, &self.sel, |a, b| a.name == b.name),
        }
    }
}

/// Keeps the order of `recorded`, so that repeating a store's own flags leaves its record as it is.
fn merged<T: Clone + PartialEq>(recorded: &[T], asked: &[T], collide: impl Fn(&T, &T) -> bool) -> Vec<T> {
    let stays = |old: &&T| asked.contains(old) || !asked.iter().any(|new| collide(old, new));
    recorded.iter().filter(stays).chain(asked.iter().filter(|new| !recorded.contains(new))).cloned().collect()
}

/// `OLD=NEW`: another name for a variable, a dimension or both.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Rename {
    /// A bare name, which holds in every group, or a path.
    pub old: String,
    pub new: String,
}

impl FromStr for Rename {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        match text.split_once('=').map(|(old, new)| (old.trim(), new.trim())) {
            Some((_, new)) if new.contains('/') => Err(Error::Usage(
                "a variable stays in its group, so write the new name without a path".into(),
            )),
            Some((old, new)) if !old.is_empty() && !new.is_empty() && !new.contains('=') => {
                Ok(Self { old: old.into(), new: new.into() })
            }
            _ => Err(Error::Usage("write OLD=NEW, as in valid_time=time".into())),
        }
    }
}

impl Display for Rename {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}={}", self.old, self.new)
    }
}

/// `[VAR:]NAME=TEXT` or `[VAR:]NAME:=JSON`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct AttributeChange {
    /// A variable or a group. None means the root.
    pub node: Option<String>,
    pub name: String,
    /// Null removes the attribute.
    pub value: Value,
}

impl FromStr for AttributeChange {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let usage = || Error::Usage("write [VAR:]NAME=TEXT or [VAR:]NAME:=JSON, as in sst:units=K".into());
        let (target, value) = text.split_once('=').ok_or_else(usage)?;
        let (target, value) = match target.trim_end().strip_suffix(':') {
            None => (target, value.into()),
            Some(target) => match value.trim() {
                word @ ("NaN" | "Infinity" | "-Infinity") => (target, word.into()),
                json => (target, serde_json::from_str(json).map_err(not_json)?),
            },
        };
        let (node, name) = target.split_once(':').unwrap_or(("", target));
        let node = Some(node.trim()).filter(|it| !["", "/"].contains(it)).map(str::to_owned);
        let name = Some(name.trim()).filter(|it| !it.is_empty()).ok_or_else(usage)?;
        Ok(Self { node, name: name.into(), value })
    }
}

fn not_json(error: serde_json::Error) -> Error {
    Error::Usage(format!("what follows := is not JSON ({error}). For text, write = without the colon"))
}

impl Display for AttributeChange {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.node.is_some() || self.name.contains(':') {
            write!(f, "{}:", self.node.as_deref().unwrap_or_default())?;
        }
        match &self.value {
            Value::String(text) if !self.name.ends_with(':') => write!(f, "{}={text}", self.name),
            json => write!(f, "{}:={json}", self.name),
        }
    }
}

/// The type that packed values are stored as.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FloatType {
    Float32,
    Float64,
}

impl FloatType {
    pub(crate) fn scalar(self) -> Scalar {
        if self == Self::Float32 { Scalar::F32 } else { Scalar::F64 }
    }
}

impl FromStr for FloatType {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        match text.trim().to_lowercase().as_str() {
            "float32" | "f4" => Ok(Self::Float32),
            "float64" | "f8" => Ok(Self::Float64),
            _ => Err(Error::Usage("choose float32 or float64; for one variable, t2m:float32".into())),
        }
    }
}

impl Display for FloatType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        Display::fmt(&self.scalar(), f)
    }
}

/// Where longitudes are to end.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub enum WrapLon {
    #[serde(rename = "180")]
    At180,
    #[serde(rename = "360")]
    At360,
}

impl WrapLon {
    /// The least longitude.
    pub(crate) fn west(self) -> f64 {
        if self == Self::At180 { -180.0 } else { 0.0 }
    }
}

impl FromStr for WrapLon {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        match text.trim().parse::<f64>() {
            Ok(180.0) => Ok(Self::At180),
            Ok(360.0) => Ok(Self::At360),
            _ => Err(Error::Usage("choose 180 for longitudes from -180, or 360 for those from 0".into())),
        }
    }
}

/// `lat=30..60`, `time=2020-01..` or `level=500`. The ends stay text until a coordinate tells what they mean.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ValueRange {
    /// The coordinate.
    pub name: String,
    pub from: Option<String>,
    pub to: Option<String>,
}

/// One `--sel` value. An item without a name belongs to the coordinate before it: `level=500,850,lat=30..60`.
#[derive(Clone, Debug)]
pub struct ValueRanges(pub Vec<ValueRange>);

impl FromStr for ValueRanges {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let mut latest = "";
        let mut parse = |item| {
            let (name, range) = str::split_once(item, '=').unwrap_or((latest, item));
            latest = name.trim();
            let end = |text: &str| Some(text.trim().to_owned()).filter(|it| !it.is_empty());
            let (from, to) = range.split_once("..").unwrap_or((range, range));
            let is_clear = !latest.is_empty() && !range.contains("...") && !to.contains("..");
            let range = ValueRange { name: latest.into(), from: end(from), to: end(to) };
            (is_clear && (range.from.is_some() || range.to.is_some())).then_some(range)
        };
        text.split(',').map(&mut parse).collect::<Option<_>>().map(Self).ok_or_else(|| {
            Error::Usage(
                "write NAME=FROM..TO or NAME=VALUE, as in lat=30..60,time=2020-01..,level=500".into(),
            )
        })
    }
}

impl Display for ValueRange {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [from, to] = [&self.from, &self.to].map(|it| it.as_deref().unwrap_or_default());
        if from == to { write!(f, "{}={from}", self.name) } else { write!(f, "{}={from}..{to}", self.name) }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn the_record_reads_back_as_it_was_asked() {
        let asked: Reshaping = serde_json::from_value(json!({
            "rename": "a=b,g/c=d",
            "attr": ["title=a, b=c", "v:scale_factor:=0.1", ":proj:code=EPSG:4326", "v:a:b:=null", "n:=\"1\""],
            "unpack": ["float32", "v:float64"],
            "wrap_lon": 180,
            "sel": "lat=-30..,level=500,850,time=2020-01-01T06:00..2021",
        }))
        .unwrap();
        assert_eq!((asked.attr[2].node.as_deref(), &*asked.attr[2].name), (None, "proj:code"));
        assert_eq!(asked.sel[2].to_string(), "level=850");
        assert_eq!(serde_json::from_value::<Reshaping>(json!(asked)).unwrap(), asked);
        assert_eq!(Reshaping { rename: asked.rename[..1].to_vec(), ..asked.clone() }.over(&asked), asked);
    }
}
