//! The options that add coarser levels, and the report of how they are made.

use zarrsmith_converter::{LevelCount, Method, PerVariable, Pyramid, Tile};

use crate::print::table::counted;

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

/// One line: the levels, and which variables take which method.
pub fn summary(pyramid: &Pyramid) -> String {
    let uses = [Method::Mean, Method::Mode, Method::Nearest, Method::Sum].into_iter().filter_map(|method| {
        let paths: Vec<_> = pyramid.methods.iter().filter(|it| *it.1 == method).map(|it| &it.0[..]).collect();
        (!paths.is_empty()).then(|| format!("; {method} for {}", paths.join(", ")))
    });
    let levels = counted(pyramid.levels.into(), "level");
    format!("A pyramid of {levels} over {} and {}{}.", pyramid.y, pyramid.x, uses.collect::<String>())
}
