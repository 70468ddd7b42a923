//! The options that say how sources are opened, which every subcommand with a SOURCE shares.

use std::path::Path;
use std::sync::Arc;

use zarrsmith_converter::Provenance;
use zarrsmith_converter::Result;
use zarrsmith_converter::dataset::Selection;
use zarrsmith_converter::edit::Sources;
use zarrsmith_converter::source::{Inputs, JoinWishes, OpenOptions, Overlap, Reach, Source};
use zarrsmith_converter::store::RemoteOptions;

use crate::options::SelectionArgs;
use crate::remote::RemoteArgs;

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

#[derive(clap::Args)]
#[command(next_help_heading = "Many files")]
struct JoinArgs {
    /// The dimension to join along, which may be new [default: the unlimited or time dimension]
    #[arg(long, value_name = "DIM", value_parser = parse_dimension)]
    concat: Option<String>,
    /// For steps that repeat: refuse, or keep that of the file which starts first or last [default: refuse]
    #[arg(long, value_name = "refuse|first|last")]
    overlap: Option<Overlap>,
    /// How far a coordinate may lie from the first file's, in its own units [default: 0]
    #[arg(long, value_name = "DISTANCE", value_parser = parse_tolerance, allow_negative_numbers = true)]
    tolerance: Option<f64>,
    /// Mark a variable as missing at the steps of files that lack it
    #[arg(long)]
    fill_missing: bool,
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
        let JoinArgs { ref concat, overlap, tolerance, fill_missing } = self.join;
        JoinWishes { concat: concat.clone(), overlap, tolerance, fill_missing }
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
        Inputs::new(&self.open_options(scratch)).open_all(
            sources,
            &selection.unwrap_or(recorded.selection),
            &join,
        )
    }
}

fn parse_dimension(text: &str) -> Result<String, &'static str> {
    let name = Some(text.trim()).filter(|it| !it.is_empty() && !it.contains(['/', ',', '=']));
    name.map(str::to_owned).ok_or("write the name of one dimension")
}

fn parse_tolerance(text: &str) -> Result<f64, &'static str> {
    let distance = text.trim().parse().ok().filter(|it: &f64| it.is_finite() && *it >= 0.0);
    distance.ok_or("write a distance of 0 or more, such as 1e-5")
}
