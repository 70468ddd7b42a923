//! Shapes, boxes and grids of indices, whatever they hold. Pure.

pub(crate) mod boxes;
mod grid;
mod rectilinear;
mod region;
mod written;

pub use grid::{Batches, Cuts, Grid};
pub use rectilinear::{MOST_LENGTHS, Rectilinear};
pub use region::Region;
pub use written::Written;

/// The number of elements in a shape, saturating.
pub fn volume(shape: &[u64]) -> u64 {
    shape.iter().fold(1, |product, &length| product.saturating_mul(length))
}

/// How many `tile`s cover `shape` along each axis.
pub fn div_ceil(shape: &[u64], tile: &[u64]) -> Vec<u64> {
    shape.iter().zip(tile).map(|(length, step)| length.div_ceil(*step)).collect()
}
