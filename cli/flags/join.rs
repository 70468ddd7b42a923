//! The flags that say how many files become one dataset.

use zarrsmith_converter::join::{JoinWishes, Overlap};

#[derive(clap::Args)]
#[command(next_help_heading = "Many files")]
pub struct JoinArgs {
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

impl JoinArgs {
    pub fn wishes(&self) -> JoinWishes {
        let JoinArgs { ref concat, overlap, tolerance, fill_missing } = *self;
        JoinWishes { concat: concat.clone(), overlap, tolerance, fill_missing }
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
