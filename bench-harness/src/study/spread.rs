//! The chunk shapes that are tried when the user names none: of one size, from maps to series. Pure.

use zarrsmith_converter::internals::Role::{self, Time, X, Y};
use zarrsmith_converter::internals::volume;

/// A megabyte of `float32`, where the array is large enough.
const USUAL_ELEMENTS: u64 = 1 << 18;
const FEWEST_ELEMENTS: u64 = 1 << 10;
const FEWEST_CHUNKS: u64 = 64;
/// A map up to this size is one chunk in the flattest shape, since that is how most archives store it.
const LARGEST_WHOLE_MAP: u64 = 1 << 22;

/// Chunks for an array of `shape`, from the flattest at a `stretch` of 0 to the longest in time at 1.
///
/// Without a time axis they go from rows to columns, and along a single axis from short to long.
pub fn chunks(shape: &[u64], roles: &[Option<Role>], stretch: f64) -> Vec<u64> {
    let axis_of = |role| roles.iter().position(|it| *it == Some(role));
    let along = axis_of(Time).or(axis_of(Y)).unwrap_or(0);
    let mut across: Vec<_> = [Y, X].into_iter().filter_map(axis_of).filter(|&axis| axis != along).collect();
    if across.is_empty() {
        across = (0..shape.len()).filter(|&axis| axis != along).collect();
    }
    // The short axes go first, so that the long ones can take the room that they leave.
    across.sort_by_key(|&axis| shape[axis]);
    let area = across.iter().map(|&axis| shape[axis]).product::<u64>();
    let elements = (volume(shape) / FEWEST_CHUNKS).clamp(FEWEST_ELEMENTS, USUAL_ELEMENTS) as f64;
    let (fewest, most) = match area {
        1 => (elements / 16.0, elements * 16.0),
        _ => ((elements / area as f64).max(1.0), elements.min(shape[along] as f64)),
    };
    let evened = |wanted: f64, axis: usize| {
        let count = (shape[axis] as f64 / wanted.max(1.0)).round().max(1.0);
        shape[axis].div_ceil(count as u64)
    };
    let mut chunks = vec![1; shape.len()];
    chunks[along] = evened(fewest * (most / fewest).powf(stretch), along);
    let is_whole = stretch == 0.0 && area <= LARGEST_WHOLE_MAP;
    let mut room = if is_whole { f64::INFINITY } else { elements / chunks[along] as f64 };
    for (done, &axis) in across.iter().enumerate() {
        chunks[axis] = evened(room.powf(1.0 / (across.len() - done) as f64), axis);
        room /= chunks[axis] as f64;
    }
    chunks
}

#[cfg(test)]
mod tests {
    use super::*;

    fn spread(shape: &[u64], roles: &[Option<Role>]) -> [Vec<u64>; 3] {
        [0.0, 0.5, 1.0].map(|stretch| chunks(shape, roles, stretch))
    }

    #[test]
    fn shapes_go_from_maps_to_series_or_from_rows_to_columns() {
        let cube = spread(&[120, 721, 1440], &[Time, Y, X].map(Some));
        assert_eq!(cube, [[1, 721, 1440], [11, 145, 160], [120, 49, 45]]);
        let image = spread(&[10_000, 10_000], &[Y, X].map(Some));
        assert_eq!(image, [[27, 10_000], [500, 527], [10_000, 27]]);
        assert_eq!(spread(&[1 << 24], &[None]), [[1 << 14], [1 << 18], [1 << 22]]);
    }
}
