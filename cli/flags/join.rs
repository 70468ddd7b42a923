//! The flags that say how many files become one dataset.

use zarrsmith_converter::{Every, JoinWishes, Label, Overlap};

use crate::flags::reshape::ReshapeArgs;

#[derive(clap::Args)]
#[command(next_help_heading = "Many files")]
pub struct JoinArgs {
    /// The dimensions to join along: each a --label, a dimension, a variable of one value, a global attribute, or
    /// new [default: the unlimited or time dimension]
    #[arg(long, value_name = "DIM,...")]
    concat: Vec<String>,
    /// Each file's place along DIM: attr:NAME, var:NAME, or from its path date:%Y%m%d, regex:PATTERN or
    /// number:PATTERN
    #[arg(long, value_name = "DIM=FROM")]
    label: Vec<Label>,
    /// Dimensions in whose length files may differ; the rest is missing
    #[arg(long, value_name = "DIM,...", value_delimiter = ',')]
    pad: Vec<String>,
    /// Make the time axis regular, with a missing step for each gap: 1d, 6h, 30min, 1month, 1year
    #[arg(long, value_name = "INTERVAL")]
    every: Option<Every>,
    /// For steps that repeat: refuse, or keep that of the file which starts first or last [default: refuse]
    #[arg(long, value_name = "refuse|first|last")]
    overlap: Option<Overlap>,
    /// How far a coordinate may lie from the first file's, in its own units [default: 0]
    #[arg(long, value_name = "DISTANCE", allow_negative_numbers = true)]
    tolerance: Option<f64>,
    /// Mark a variable as missing at the steps for which no file has it
    #[arg(long)]
    fill_missing: bool,
    #[command(flatten)]
    reshape: ReshapeArgs,
}

impl JoinArgs {
    pub fn wishes(&self) -> JoinWishes {
        JoinWishes {
            concat: (!self.concat.is_empty()).then(|| self.concat.join(",")),
            overlap: self.overlap,
            tolerance: self.tolerance,
            fill_missing: self.fill_missing,
            label: self.label.clone(),
            pad: self.pad.clone(),
            every: self.every,
            reshape: self.reshape.reshaping(),
        }
    }
}
