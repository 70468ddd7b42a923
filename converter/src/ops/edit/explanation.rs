//! What the commit of a change says of it, in an Icechunk repository.

use serde_json::{Map, Value, json};

use super::Edit;
use crate::transaction::Transaction;

/// What only the command knows of its commit.
#[derive(Default)]
pub struct Explanation {
    /// The sources that have changed anything, where that is not all that were given.
    pub sources: Vec<String>,
    /// The options that the store does not record.
    pub options: Map<String, Value>,
}

impl Edit<'_> {
    pub(super) fn explain(&self, transaction: &Transaction<'_>) {
        let Explanation { sources, options } = &self.explanation;
        let recorded = self.intent.amendments.provenance.clone().unwrap_or_else(|| json!(self.provenance));
        let all = recorded.as_object().into_iter().flatten().chain(options);
        let all = all.map(|(name, value)| (name.clone(), value.clone())).collect();
        let sources = if sources.is_empty() { &self.report.sources } else { sources };
        transaction.explain(&self.kind.to_string(), sources, Value::Object(all));
    }
}
