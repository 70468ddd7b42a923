//! The tables and keys of a study file, as they are written.

use std::collections::BTreeMap;
use std::fmt;
use std::marker::PhantomData;

use serde::Deserialize;
use serde::de::value::{MapAccessDeserializer, SeqAccessDeserializer};
use serde::de::{self, Deserializer, MapAccess, SeqAccess, Visitor};
use toml::Spanned;
use zarrsmith_converter::ZarrFormat;

use crate::results::Cache;
use crate::storage::StorageModel;

pub type Text = Spanned<String>;

/// Read first, since a later version may have keys that this one refuses.
#[derive(Deserialize)]
pub struct Versioned {
    pub version: Option<Spanned<i64>>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct StudyTable {
    #[serde(rename = "version")]
    _version: i64,
    pub title: Option<String>,
    #[serde(default)]
    pub notes: Vec<String>,
    pub seed: Option<u64>,
    pub positions: Option<Spanned<usize>>,
    pub warm_up: Option<Spanned<usize>>,
    pub repeats: Option<Spanned<usize>>,
    pub interval: Option<Spanned<f64>>,
    pub min_samples: Option<Spanned<usize>>,
    pub seconds_per_workload: Option<Spanned<f64>>,
    pub total_seconds: Option<Spanned<f64>>,
    pub clients: Option<Spanned<Vec<Spanned<TextOr<ClientTable>>>>>,
    pub storages: Option<Spanned<Vec<Text>>>,
    pub caches: Option<Spanned<Vec<Cache>>>,
    pub disk_budget: Option<Text>,
    pub memory: Option<Text>,
    #[serde(default)]
    pub models: BTreeMap<Text, StorageModel>,
    pub dataset: Spanned<Vec<Spanned<DatasetTable>>>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct DatasetTable {
    pub name: Option<String>,
    pub source: Spanned<TextOr<Vec<String>>>,
    pub at: Option<String>,
    pub variable: Option<String>,
    pub group: Option<String>,
    pub select: Option<Text>,
    pub axes: Option<Text>,
    #[serde(default)]
    pub with_source: bool,
    #[serde(default)]
    pub with_references: bool,
    #[serde(default)]
    pub layouts: Vec<Spanned<TextOr<LayoutTable>>>,
    #[serde(default)]
    pub workloads: Vec<Spanned<TextOr<WorkloadTable>>>,
    pub trade_off: Option<Spanned<[String; 2]>>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct LayoutTable {
    pub chunks: Spanned<TextOr<Vec<i64>>>,
    pub shards: Option<Spanned<TextOr<Vec<i64>>>>,
    pub codec: Option<Text>,
    pub shuffle: Option<Text>,
    pub precision: Option<Text>,
    #[serde(default)]
    pub zarr_format: ZarrFormat,
    pub label: Option<String>,
    pub published: Option<String>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct WorkloadTable {
    pub name: String,
    #[serde(default)]
    pub select: String,
    #[serde(default)]
    pub mean: Vec<String>,
}

#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ClientTable {
    pub name: String,
    pub storages: Option<Spanned<Vec<Text>>>,
    pub workloads: Option<Spanned<Vec<Text>>>,
    pub threads: Option<Spanned<usize>>,
    pub min_samples: Option<Spanned<usize>>,
}

/// The long form of a value that may also be text.
pub trait Long {
    /// Both forms, for messages.
    const FORMS: &str;
    const IS_LIST: bool;
}

impl Long for Vec<String> {
    const FORMS: &str = "a path in quotes, or a list of them";
    const IS_LIST: bool = true;
}

impl Long for Vec<i64> {
    const FORMS: &str = r#"a shape such as "20x10x10" or [20, 10, 10]"#;
    const IS_LIST: bool = true;
}

impl Long for LayoutTable {
    const FORMS: &str = r#"a layout such as "20x10x10" or { chunks = [20, 10, 10] }"#;
    const IS_LIST: bool = false;
}

impl Long for WorkloadTable {
    const FORMS: &str = r#"a workload such as "map" or { name = "june", select = "time=0:30" }"#;
    const IS_LIST: bool = false;
}

impl Long for ClientTable {
    const FORMS: &str = r#"a client such as "xarray" or { name = "dask", workloads = ["map"] }"#;
    const IS_LIST: bool = false;
}

/// A short form or a long one. Serde's untagged enums would lose the long form's errors.
pub enum TextOr<T> {
    Text(String),
    Long(T),
}

impl<'de, T: Long + Deserialize<'de>> Deserialize<'de> for TextOr<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct Either<T>(PhantomData<T>);

        impl<'de, T: Long + Deserialize<'de>> Visitor<'de> for Either<T> {
            type Value = TextOr<T>;

            fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str(T::FORMS)
            }

            fn visit_str<E: de::Error>(self, text: &str) -> Result<Self::Value, E> {
                Ok(TextOr::Text(text.into()))
            }

            fn visit_seq<A: SeqAccess<'de>>(self, items: A) -> Result<Self::Value, A::Error> {
                // Serde would take a list for a table's values in order.
                if !T::IS_LIST {
                    return Err(de::Error::invalid_type(de::Unexpected::Seq, &self));
                }
                T::deserialize(SeqAccessDeserializer::new(items)).map(TextOr::Long)
            }

            fn visit_map<A: MapAccess<'de>>(self, keys: A) -> Result<Self::Value, A::Error> {
                T::deserialize(MapAccessDeserializer::new(keys)).map(TextOr::Long)
            }
        }
        deserializer.deserialize_any(Either(PhantomData))
    }
}
