//! What an unfinished conversion was started from, so that it is never finished from anything else.

use std::collections::HashSet;

use serde::{Deserialize, Serialize};

use crate::model::split_path;
use crate::source::Stamp;

/// All that decides the bytes of a store.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Recipe {
    program: String,
    sources: Vec<SourceId>,
    /// A hash of the options, as they came out for these sources.
    options: String,
}

/// A source. The store may be public, so its path is only there as a hash.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
struct SourceId {
    name: String,
    location: String,
    content: String,
}

fn hash(text: &str) -> String {
    blake3::hash(text.as_bytes()).to_hex()[..24].into()
}

impl SourceId {
    fn new(location: &str, bytes: u64, version: &str) -> Self {
        let name = split_path(location.split('?').next().unwrap_or(location)).1.into();
        Self { name, location: hash(location), content: hash(&format!("{bytes} {version}")) }
    }
}

impl Recipe {
    /// The recipe of this program, with the parts of `options` in any fixed order.
    pub fn new(sources: &[Stamp], options: impl IntoIterator<Item = impl AsRef<[u8]>>) -> Self {
        let mut hasher = blake3::Hasher::new();
        options.into_iter().for_each(|part| _ = hasher.update(part.as_ref()));
        Self {
            program: env!("CARGO_PKG_VERSION").into(),
            sources: sources.iter().map(|it| SourceId::new(&it.location, it.bytes, &it.version)).collect(),
            options: hasher.finalize().to_string(),
        }
    }

    /// Reads the recipe file of version 0.1.0.
    pub(super) fn migrate(bytes: &[u8]) -> Option<Self> {
        #[derive(Deserialize)]
        struct File {
            program: String,
            sources: Vec<Named>,
        }
        #[derive(Deserialize)]
        struct Named {
            location: String,
        }
        let File { program, sources } = serde_json::from_slice(bytes).ok()?;
        let sources = sources.iter().map(|it| SourceId::new(&it.location, 0, "")).collect();
        Some(Self { program, sources, options: String::new() })
    }

    /// What forbids going on from `earlier`, in words. Another version's work is done again, as it may hold other
    /// bytes, so there only the sources' places must agree.
    pub(super) fn change_since(&self, earlier: &Self) -> Option<String> {
        let is_comparable = self.program == earlier.program;
        let odd_one = |these: &'_ Self, those: &Self| {
            let key = |it: &SourceId| (it.location.clone(), is_comparable.then(|| it.content.clone()));
            let known: HashSet<_> = those.sources.iter().map(key).collect();
            these.sources.iter().find(|it| !known.contains(&key(it))).map(|it| it.name.clone())
        };
        match (odd_one(self, earlier), odd_one(earlier, self)) {
            (Some(source), _) => Some(format!("the source {source} is new or has changed")),
            (_, Some(source)) => Some(format!("the source {source} is no longer given")),
            _ if !is_comparable => None,
            _ if self.sources != earlier.sources => Some("the order of the sources has changed".into()),
            _ => (self.options != earlier.options).then(|| "the options have changed".into()),
        }
    }
}
