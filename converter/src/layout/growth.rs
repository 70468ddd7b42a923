//! The chunk length along a time axis that will grow. It follows from the size of a step alone, so a cube that
//! began with one file is cut like one that began with a thousand.

use super::auto::element_bytes;
use crate::model::{Array, Role, volume};

/// The other axes are cut as if the cube were this many chunks long.
pub const EXPECTED_CHUNKS: u64 = 16;
/// With `sqrt(BALANCE_BYTES / step)` steps in a chunk, a series of a year and a map cross about as many chunks.
const BALANCE_BYTES: u64 = 1 << 30;
/// Each append rewrites the last chunks, so large steps get no more than this many to a chunk.
const MOST_LARGE_STEPS: u64 = 64;
/// Small steps are gathered into chunks of this size, or of this many steps.
const CHUNK_BYTES: u64 = 1 << 20;
const MOST_SMALL_STEPS: u64 = 1 << 16;
/// The shards that an append rewrites hold about this much together.
const SHARD_ROW_BYTES: u64 = 100_000_000;

/// The time axis, if it is unlimited, or was `joined` from files, or has the one step of a daily file.
pub fn time_axis(array: &Array, roles: &[Option<Role>], joined: &[String]) -> Option<usize> {
    let is_stack = roles.len() > 2 && roles[0].is_none();
    let axis = roles.iter().position(|it| *it == Some(Role::Time)).or(is_stack.then_some(0))?;
    let dimension = &array.dimensions[axis];
    let is_one_date = roles[axis].is_some() && array.shape[axis] == 1;
    let grows = dimension.unlimited || is_one_date || joined.contains(&dimension.name);
    // Readers load an index coordinate whole, so it is better off in one chunk.
    (grows && !array.is_index_coordinate()).then_some(axis)
}

/// The size of one step along `axis`.
pub fn step_bytes(array: &Array, axis: usize) -> u64 {
    bytes_across(array, axis, array.shape.clone())
}

fn bytes_across(array: &Array, axis: usize, mut shape: Vec<u64>) -> u64 {
    shape[axis] = 1;
    volume(&shape).saturating_mul(element_bytes(array)).max(1)
}

/// None where the `fixed` lengths of other axes ask for long, thin chunks. Those are for series that exist already.
pub fn steps_per_chunk(array: &Array, axis: usize, fixed: &[Option<u64>]) -> Option<u64> {
    let step = step_bytes(array, axis);
    let balanced = 1 << (BALANCE_BYTES / step).isqrt().clamp(1, MOST_LARGE_STEPS).ilog2();
    let steps = CHUNK_BYTES.div_ceil(step).min(MOST_SMALL_STEPS).max(balanced);
    let widest = fixed.iter().zip(&array.shape).map(|(fixed, all)| fixed.unwrap_or(*all)).collect();
    let widest = bytes_across(array, axis, widest);
    (widest >= step || widest.saturating_mul(steps) >= CHUNK_BYTES / 4).then_some(steps)
}

/// How many chunks of so many `steps` a shard holds along `axis`.
pub fn chunks_per_shard(array: &Array, axis: usize, steps: u64) -> u64 {
    (SHARD_ROW_BYTES / step_bytes(array, axis).saturating_mul(steps)).clamp(1, 4 * EXPECTED_CHUNKS)
}
