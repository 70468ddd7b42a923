//! The options that say how sources are opened, which every subcommand with a SOURCE shares.

use std::path::Path;
use std::sync::Arc;

use zarrsmith_converter::Provenance;
use zarrsmith_converter::Result;
use zarrsmith_converter::join::{JoinWishes, open_all};
use zarrsmith_converter::model::Selection;
use zarrsmith_converter::ops::edit::Sources;
use zarrsmith_converter::source::{Inputs, OpenOptions, Reach, Source};
use zarrsmith_converter::store::RemoteOptions;

use crate::flags::join::JoinArgs;
use crate::flags::options::SelectionArgs;
use crate::flags::remote::RemoteArgs;

#[derive(clap::Args)]
pub struct InputArgs {
    #[command(flatten)]
    pub selection: SelectionArgs,
    /// Follow external links, external storage and virtual sources out of the source's folder
    #[arg(long)]
    allow_outside: bool,
    #[command(flatten)]
    join: JoinArgs,
    #[command(flatten)]
    remote: RemoteArgs,
}

impl InputArgs {
    pub fn remote(&self) -> RemoteOptions {
        self.remote.buckets.options()
    }

    /// Copies of remote files go to `scratch`.
    pub fn open_options(&self, scratch: Option<&Path>) -> OpenOptions {
        let reach = if self.allow_outside { Reach::Anywhere } else { Reach::Folder };
        OpenOptions { reach, scratch: scratch.map(Path::to_owned), ..self.remote.for_sources() }
    }

    pub fn join(&self) -> JoinWishes {
        self.join.wishes()
    }

    /// The sources one by one, for a change of a store.
    pub fn sources(&self, sources: &[String], scratch: Option<&Path>) -> Result<Sources> {
        let inputs = Inputs::new(&self.open_options(scratch));
        Ok(Sources { locations: inputs.expand(sources)?, open: inputs.opener() })
    }

    /// The sources as one, before the selection is applied.
    pub fn open(&self, sources: &[String], scratch: Option<&Path>) -> Result<Arc<dyn Source>> {
        self.open_as(sources, scratch, Provenance::default())
    }

    /// [`Self::open`], with what a store has `recorded` in place of the options that are not given.
    pub fn open_as(
        &self,
        sources: &[String],
        scratch: Option<&Path>,
        recorded: Provenance,
    ) -> Result<Arc<dyn Source>> {
        let selection = Some(self.selection.selection()).filter(|it| *it != Selection::default());
        let join = self.join().over(recorded.join);
        let inputs = Inputs::new(&self.open_options(scratch));
        Ok(open_all(&inputs, sources, &selection.unwrap_or(recorded.selection), &join)?.source())
    }
}
