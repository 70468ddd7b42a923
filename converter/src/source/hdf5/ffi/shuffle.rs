//! Undoes HDF5's shuffle filter for the library path, up to several times as fast as HDF5 does.
//!
//! It shares no code with the parallel path's kernels on purpose, so that `verify` still checks those.

/// Interleaves the `size` byte planes of `input` into `out`. Bytes after the last whole element stay as they are.
pub fn unshuffle(input: &[u8], size: usize, out: &mut [u8]) {
    let count = input.len() / size;
    let (planes, rest) = input.split_at(count * size);
    let (elements, out_rest) = out.split_at_mut(count * size);
    out_rest.copy_from_slice(rest);
    match size {
        _ if count == 0 => {}
        2 => interleave::<2>(planes, elements),
        4 => interleave::<4>(planes, elements),
        8 => interleave::<8>(planes, elements),
        _ => {
            for (byte, plane) in planes.chunks_exact(count).enumerate() {
                elements
                    .chunks_exact_mut(size)
                    .zip(plane)
                    .for_each(|(element, value)| element[byte] = *value);
            }
        }
    }
}

/// Building each element as one number lets the compiler use vector instructions.
fn interleave<const SIZE: usize>(planes: &[u8], out: &mut [u8]) {
    let elements = out.as_chunks_mut::<SIZE>().0;
    let count = elements.len();
    let planes: [&[u8]; SIZE] = std::array::from_fn(|byte| &planes[byte * count..][..count]);
    for (index, element) in elements.iter_mut().enumerate() {
        let number = (0..SIZE).fold(0, |number, byte| number | u64::from(planes[byte][index]) << (8 * byte));
        element.copy_from_slice(&number.to_le_bytes()[..SIZE]);
    }
}
