//! Every compressor, filter and checksum, in both directions.
//!
//! Each has one module. [`encode`] chains them for our chunks, [`decode`] for Zarr's codecs, and [`filters`] for
//! HDF5's. Every decoder is given a limit for its output, so that a damaged chunk cannot exhaust memory.

mod blosc;
mod blosc2;
mod bzip2;
pub(crate) mod checksum;
pub(crate) mod decode;
mod deflate;
pub(crate) mod encode;
pub mod filters;
pub(crate) mod hash;
mod lz4;
pub(crate) mod lzma;
pub(crate) mod numeric_filter;
pub(crate) mod scale_offset;
mod shuffle;
pub(crate) mod strings;
mod zstd;

use crate::model::block::sized;

/// A decoder's result. The error says what is wrong with the chunk.
type Decoded<T> = Result<T, String>;

const CUT_OFF: &str = "it ends too soon";
pub(crate) const TOO_LARGE: &str = "it inflates beyond the size of a chunk";

/// The start of `out`, for the `length` that a chunk's header declares.
fn declared(out: &mut Vec<u8>, length: u64, limit: usize) -> Decoded<&mut [u8]> {
    if length > limit as u64 { Err(TOO_LARGE.into()) } else { Ok(sized(out, length as usize)) }
}

/// Runs `decode` on a stream that declares no length. It gives none if its output does not fit.
fn undeclared(
    input: &[u8],
    out: &mut Vec<u8>,
    limit: usize,
    mut decode: impl FnMut(&mut [u8]) -> Decoded<Option<usize>>,
) -> Decoded<usize> {
    // The size of a chunk of strings is unknown, and its limit far too high to allocate.
    let mut size =
        if limit < 1 << 30 { limit } else { limit.min(input.len().saturating_mul(8).max(16 << 20)) };
    loop {
        match decode(sized(out, size))? {
            Some(length) => return Ok(length),
            None if size == limit => return Err(TOO_LARGE.into()),
            None => size = limit.min(size.saturating_mul(8)),
        }
    }
}
