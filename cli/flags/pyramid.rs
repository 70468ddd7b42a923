//! The options that add coarser levels.

use zarrsmith_converter::{LevelCount, Method, PerVariable, Tile};

#[derive(clap::Args)]
#[command(next_help_heading = "Pyramid")]
pub struct PyramidArgs {
    /// Write N levels as groups 0, 1, ..., each with half the rows and columns of the one before; auto goes on
    /// until the map fits one tile
    #[arg(long, value_name = "N|auto")]
    pub pyramid: Option<LevelCount>,
    /// The side of a chunk of the map: 256 or 512 [default: 512]
    #[arg(long, value_name = "N")]
    pub tile: Option<Tile>,
    /// mean, mode, nearest or sum; landcover:mode for one variable. Repeatable [default: from the metadata]
    #[arg(long, value_name = "METHOD")]
    pub resampling: Vec<PerVariable<Method>>,
}
