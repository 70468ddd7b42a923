//! The option that rounds floats.

use zarrsmith_converter::PrecisionSpec;

#[derive(clap::Args)]
#[command(next_help_heading = "Precision")]
pub struct PrecisionArgs {
    /// Round floats: bits=10 (mantissa bits kept), abs=0.01 or rel=0.001 (the largest error), or lossless;
    /// t2m:abs=0.01 for one variable. Repeatable [default: lossless]
    #[arg(long, value_name = "BUDGET")]
    pub precision: Vec<PrecisionSpec>,
}
