//! The options that say how sources are opened.

use std::sync::Arc;

use zarrsmith_converter::source::{self, Source};
use zarrsmith_converter::store::RemoteOptions;
use zarrsmith_converter::{Error, Result};

use crate::options::SelectionArgs;

#[derive(clap::Args)]
pub struct InputArgs {
    #[command(flatten)]
    pub selection: SelectionArgs,
}

impl InputArgs {
    pub fn remote(&self) -> RemoteOptions {
        RemoteOptions::default()
    }

    /// The sources as one, before the selection is applied.
    pub fn open(&self, sources: &[String]) -> Result<Arc<dyn Source>> {
        match sources {
            [only] => source::open(only.as_ref()),
            _ => Err(Error::Usage("give one source".into())),
        }
    }
}
