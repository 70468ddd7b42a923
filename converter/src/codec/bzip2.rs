//! bzip2.

use std::io::Read;

use bzip2::bufread::{BzEncoder, MultiBzDecoder};

use super::{Decoded, TOO_LARGE};

/// Compresses `input` into the start of `out` and gives the length, unless `out` is too short.
pub fn compress(input: &[u8], mut out: &mut [u8], level: i32) -> Option<usize> {
    let mut encoder = BzEncoder::new(input, bzip2::Compression::new(level as u32));
    std::io::copy(&mut encoder, &mut out).ok().map(|length| length as usize)
}

/// Decompresses up to `limit` bytes into the start of `out`, and gives the length.
pub fn decompress(input: &[u8], out: &mut Vec<u8>, limit: usize) -> Decoded<usize> {
    out.clear();
    let mut decoder = MultiBzDecoder::new(input).take((limit as u64).saturating_add(1));
    let length = decoder.read_to_end(out).map_err(|it| it.to_string())?;
    if length > limit { Err(TOO_LARGE.into()) } else { Ok(length) }
}
