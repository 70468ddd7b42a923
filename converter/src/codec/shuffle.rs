//! The byte shuffle of HDF5 and numcodecs. Bytes behind the last whole element, such as a checksum, stay as they are.

use crate::model::block::{self, sized};

/// Gives the byte planes of `input`, in the start of `out`.
pub fn shuffle<'a>(input: &[u8], element_size: usize, out: &'a mut Vec<u8>) -> &'a [u8] {
    let (out, whole) = (sized(out, input.len()), input.len() / element_size * element_size);
    block::shuffle(&input[..whole], element_size, &mut out[..whole]);
    out[whole..].copy_from_slice(&input[whole..]);
    out
}

/// Undoes [`shuffle`] into the start of `out`, and gives the length.
pub fn unshuffle(input: &[u8], element_size: usize, out: &mut Vec<u8>) -> usize {
    let (out, whole) = (sized(out, input.len()), input.len() / element_size * element_size);
    block::unshuffle(&input[..whole], element_size, 0, &mut out[..whole]);
    out[whole..].copy_from_slice(&input[whole..]);
    input.len()
}
