//! Shapes that serve maps and time series alike.

use super::div_ceil;
use crate::dataset::{Array, Role, volume};

const CHUNK_BYTES: u64 = 5_000_000;
const SHARD_BYTES: u64 = 400_000_000;
/// An unlimited axis of a small array gets room for this many bytes, or this many steps.
const ROOM_BYTES: u64 = 1_000_000;
const ROOM_STEPS: u64 = 8192;

/// Chunks for `array` with the `fixed` lengths given.
pub(super) fn chunks(array: &Array, roles: &[Option<Role>], fixed: &[Option<u64>]) -> Vec<u64> {
    let element_bytes = (array.bytes() / volume(&array.shape).max(1)).max(array.data_type.size() as u64);
    let mut chunks = balance(&array.shape, roles, fixed, CHUNK_BYTES / element_bytes);
    let growing = (0..chunks.len()).find(|&axis| array.dimensions[axis].unlimited && fixed[axis].is_none());
    if let Some(axis) = growing {
        let step_bytes = (volume(&chunks) / chunks[axis]).saturating_mul(element_bytes);
        chunks[axis] = chunks[axis].max((ROOM_BYTES / step_bytes).min(ROOM_STEPS));
    }
    chunks
}

/// Chunks per shard along each axis, with the `fixed` counts given.
pub(super) fn chunks_per_shard(
    array: &Array,
    roles: &[Option<Role>],
    chunks: &[u64],
    fixed: &[Option<u64>],
) -> Vec<u64> {
    balance(&div_ceil(&array.shape, chunks), roles, fixed, SHARD_BYTES / array.bytes_of(volume(chunks)))
}

/// Cuts `shape` into even tiles of at most `limit` elements, so that a series and a map cross as many tiles.
fn balance(shape: &[u64], roles: &[Option<Role>], fixed: &[Option<u64>], limit: u64) -> Vec<u64> {
    let rank = shape.len();
    let has = |role| roles.contains(&Some(role));
    let series =
        roles.iter().position(|it| *it == Some(Role::Time)).or((rank > 2 && roles[0].is_none()).then_some(0));
    let on_map = |axis: usize| match roles[axis] {
        Some(role) => matches!(role, Role::Y | Role::X),
        None => Some(axis) != series && axis + 2 >= rank && !(has(Role::Y) && has(Role::X)),
    };
    let mut tile: Vec<_> = (0..rank).map(|axis| fixed[axis].unwrap_or(shape[axis]).max(1)).collect();
    while volume(&tile) > limit {
        let counts = div_ceil(shape, &tile);
        let free = || (0..rank).filter(|&axis| fixed[axis].is_none() && tile[axis] > 1);
        let other = free().find(|&axis| Some(axis) != series && !on_map(axis));
        let along = free().find(|&axis| Some(axis) == series);
        let across = free().filter(|&axis| on_map(axis)).max_by_key(|&axis| tile[axis]);
        let map_tiles =
            (0..rank).filter(|&axis| on_map(axis)).fold(1_u64, |all, it| all.saturating_mul(counts[it]));
        let Some(axis) = other.or(along.filter(|&axis| counts[axis] <= map_tiles)).or(across).or(along)
        else {
            break;
        };
        tile[axis] = shape[axis].div_ceil(counts[axis] + 1 + counts[axis] / 16).min(tile[axis] - 1);
    }
    tile
}
