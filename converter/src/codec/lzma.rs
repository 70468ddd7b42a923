//! LZMA, in the containers of Python's `lzma` module.

use std::io::Read;

use lzma_rust2::{Lzma2Reader, LzmaReader, XzReader};

use super::{Decoded, TOO_LARGE};

const XZ_MAGIC: &[u8] = b"\xfd7zXZ\0";
/// The largest dictionary that xz writes. The decoder's own grows with its output.
const LARGEST_DICTIONARY: u32 = 3 << 29;

/// What surrounds the compressed stream.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Container {
    /// `.xz` or the older `.lzma`, whose headers say how to decode them.
    Described,
    /// Bare LZMA2, of the differences between bytes that are `delta` apart if that is given.
    Raw { delta: Option<usize> },
}

/// Decompresses up to `limit` bytes into the start of `out`, and gives the length.
pub fn decompress(container: Container, input: &[u8], out: &mut Vec<u8>, limit: usize) -> Decoded<usize> {
    let failed = |cause: std::io::Error| format!("LZMA: {cause}");
    let decoder: Box<dyn Read + '_> = match container {
        Container::Raw { .. } => Box::new(Lzma2Reader::new(input, LARGEST_DICTIONARY, None)),
        _ if input.starts_with(XZ_MAGIC) => Box::new(XzReader::new(input, true)),
        _ => Box::new(LzmaReader::new_mem_limit(input, u32::MAX, None).map_err(failed)?),
    };
    out.clear();
    let length = decoder.take((limit as u64).saturating_add(1)).read_to_end(out).map_err(failed)?;
    if let Container::Raw { delta: Some(distance) } = container {
        (distance..length).for_each(|at| out[at] = out[at].wrapping_add(out[at - distance]));
    }
    if length > limit { Err(TOO_LARGE.into()) } else { Ok(length) }
}
