//! The loops that move bytes: strided copies and byte swapping.

use crate::model::geometry::Region;

/// How a source has arranged the bytes of its elements.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Arrangement {
    /// The width of the big-endian numbers that each element consists of, if any.
    pub swap: Option<usize>,
    /// Whether all first bytes come first, then all second bytes, and so on.
    pub shuffled: bool,
}

/// The distance in bytes between neighbours along each axis of `shape` in C order.
pub fn strides(shape: &[u64], element_size: usize) -> Vec<usize> {
    let mut strides = vec![element_size; shape.len()];
    for axis in (1..shape.len()).rev() {
        strides[axis - 1] = strides[axis].saturating_mul(shape[axis] as usize);
    }
    strides
}

/// Where `part` starts in bytes whose first element is at `origin`.
pub(super) fn offset(part: &Region, origin: &[u64], strides: &[usize]) -> usize {
    if part.volume() == 0 {
        return 0;
    }
    part.start
        .iter()
        .zip(origin)
        .zip(strides)
        .map(|((start, origin), stride)| (start - origin) as usize * stride)
        .sum()
}

/// Visits a box as the longest runs that are contiguous on both sides: two offsets and a length, in bytes.
#[inline]
pub(super) fn for_each_run(
    shape: &[u64],
    element_size: usize,
    from: &[usize],
    to: &[usize],
    mut visit: impl FnMut(usize, usize, usize),
) {
    if shape.contains(&0) {
        return;
    }
    let mut axes: Vec<_> = (0..shape.len())
        .filter(|&it| shape[it] > 1)
        .map(|it| (shape[it] as usize, from[it], to[it]))
        .collect();
    let mut run = element_size;
    while let Some((length, ..)) = axes.pop_if(|&mut (_, from, to)| from == run && to == run) {
        run *= length;
    }
    let (rows, row_from, row_to) = axes.pop().unwrap_or((1, 0, 0));
    let mut index = vec![0; axes.len()];
    let (mut from, mut to) = (0, 0);
    'planes: loop {
        for row in 0..rows {
            visit(
                row.wrapping_mul(row_from).wrapping_add(from),
                row.wrapping_mul(row_to).wrapping_add(to),
                run,
            );
        }
        for (count, &(length, step_from, step_to)) in index.iter_mut().zip(&axes).rev() {
            *count += 1;
            if *count < length {
                (from, to) = (from + step_from, to + step_to);
                continue 'planes;
            }
            *count = 0;
            (from, to) = (from - step_from * (length - 1), to - step_to * (length - 1));
        }
        return;
    }
}

/// `copy_from_slice`, without the call for the short rows of time-series chunks.
#[inline(always)]
pub(super) fn copy(from: &[u8], to: &mut [u8]) {
    #[inline(always)]
    fn both_ends<const N: usize>(from: &[u8], to: &mut [u8]) {
        let tail = from.len() - N;
        to[..N].copy_from_slice(&from[..N]);
        to[tail..tail + N].copy_from_slice(&from[tail..]);
    }
    match from.len() {
        4..8 => both_ends::<4>(from, to),
        8..16 => both_ends::<8>(from, to),
        16..32 => both_ends::<16>(from, to),
        32..=64 => both_ends::<32>(from, to),
        65..=128 => both_ends::<64>(from, to),
        _ => to.copy_from_slice(from),
    }
}

/// Reverses each number of `width` bytes.
#[inline]
pub fn swap(bytes: &mut [u8], width: usize) {
    match width {
        2 => bytes.as_chunks_mut().0.iter_mut().for_each(|it| *it = u16::from_be_bytes(*it).to_le_bytes()),
        4 => bytes.as_chunks_mut().0.iter_mut().for_each(|it| *it = u32::from_be_bytes(*it).to_le_bytes()),
        8 => bytes.as_chunks_mut().0.iter_mut().for_each(|it| *it = u64::from_be_bytes(*it).to_le_bytes()),
        _ => bytes.chunks_exact_mut(width).for_each(<[u8]>::reverse),
    }
}

/// Repeats `element` all over `out`.
pub fn fill(out: &mut [u8], element: &[u8]) {
    let mut done = element.len().min(out.len());
    out[..done].copy_from_slice(&element[..done]);
    while done < out.len() {
        let length = done.min(out.len() - done);
        out.copy_within(..length, done);
        done += length;
    }
}

/// Whether `bytes` is `element` repeated, bit for bit.
pub fn is_filled_with(bytes: &[u8], element: &[u8]) -> bool {
    bytes.starts_with(element) && bytes[element.len()..] == bytes[..bytes.len() - element.len()]
}
