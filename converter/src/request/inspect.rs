//! The request for a description of sources.

use serde::Deserialize;

use super::{Context, InputOptions, Report, Request};
use crate::ops::inspect::{Inspection, inspect};
use crate::transform::View;
use crate::{Provenance, Result};

/// Describes the groups, arrays and attributes of files or a store.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct InspectRequest {
    /// As for a conversion.
    pub sources: Vec<String>,
    #[serde(flatten)]
    pub input: InputOptions,
}

impl Request for InspectRequest {
    type Report = Inspection;

    fn run(&self, context: &Context<'_>) -> Result<Inspection> {
        let source = self.input.open(&self.sources, None, Provenance::default(), context)?;
        match self.input.selection.if_any() {
            Some(selection) => inspect(&View::new(source, &selection)?),
            None => inspect(&*source),
        }
    }
}

impl Report for Inspection {
    fn warnings(&self) -> Vec<String> {
        self.warnings.clone()
    }
}
