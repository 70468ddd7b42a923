//! What an unfinished store was started from, so that it is never finished from anything else.

use std::collections::HashSet;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use crate::Result;
use crate::source::Stamp;
use crate::store::{ByteRange, Store};

pub const KEY: &str = ".zarrsmith/work/recipe.json";

/// All that decides the bytes of a store.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Recipe {
    version: u32,
    program: String,
    sources: Vec<Stamp>,
    /// A hash of the options, as they came out for these sources.
    options: String,
    /// Where scratch files are, which decides nothing.
    pub scratch: String,
}

impl Recipe {
    /// The recipe of this program, with the parts of `options` in any fixed order.
    pub fn new<'a>(
        sources: Vec<Stamp>,
        options: impl IntoIterator<Item = &'a [u8]>,
        scratch: PathBuf,
    ) -> Self {
        let mut hasher = blake3::Hasher::new();
        options.into_iter().for_each(|part| _ = hasher.update(part));
        let (program, options) = (env!("CARGO_PKG_VERSION").into(), hasher.finalize().to_string());
        Self {
            version: 1,
            program,
            sources,
            options,
            scratch: std::path::absolute(&scratch).unwrap_or(scratch).display().to_string(),
        }
    }

    /// None if the run stopped before it began to work, or after it began to tidy up.
    pub(super) fn read(store: &dyn Store) -> Result<Option<Self>> {
        Ok(store.get(KEY, ByteRange::Whole)?.and_then(|bytes| serde_json::from_slice(&bytes).ok()))
    }

    pub(super) fn write(&self, store: &dyn Store) -> Result<()> {
        store.put(KEY, serde_json::json!(self).to_string().as_bytes())
    }

    /// What is different now, in words.
    pub(super) fn change_since(&self, earlier: &Self) -> Option<String> {
        let odd_one = |these: &'_ Self, those: &Self| {
            let known: HashSet<_> =
                those.sources.iter().map(|it| (&it.location, it.bytes, &it.version)).collect();
            these
                .sources
                .iter()
                .find(|it| !known.contains(&(&it.location, it.bytes, &it.version)))
                .map(|it| it.location.clone())
        };
        match (odd_one(self, earlier), odd_one(earlier, self)) {
            _ if self.program != earlier.program => {
                Some(format!("it was started by zarrsmith {}", earlier.program))
            }
            (Some(source), _) => Some(format!("the source {source} is new or has changed")),
            (_, Some(source)) => Some(format!("the source {source} is no longer given")),
            _ if self.sources != earlier.sources => Some("the order of the sources has changed".into()),
            _ => (self.options != earlier.options).then(|| "the options have changed".into()),
        }
    }
}
