//! LZ4 blocks, by the liblz4 that c-blosc is built with.
#![allow(unsafe_code)]

use super::{CUT_OFF, Decoded, TOO_LARGE};

/// Compresses `input` into one block at the start of `out` and gives the length, unless `out` is too short.
pub fn compress(input: &[u8], out: &mut [u8], acceleration: i32) -> Option<usize> {
    let (length, capacity) = (input.len().try_into().ok()?, out.len().try_into().ok()?);
    // SAFETY: both buffers come with their true lengths.
    let written = unsafe {
        lz4_sys::LZ4_compress_fast(
            input.as_ptr().cast(),
            out.as_mut_ptr().cast(),
            length,
            capacity,
            acceleration,
        )
    };
    (written > 0).then_some(written as usize)
}

/// Decompresses a block that holds exactly as many bytes as `out`.
pub fn decompress_exact(block: &[u8], out: &mut [u8]) -> Decoded<()> {
    let (Ok(length), Ok(capacity)) = (block.len().try_into(), out.len().try_into()) else {
        return Err(TOO_LARGE.into());
    };
    // SAFETY: both buffers come with their true lengths, and this decoder stays inside them on any input.
    let written = unsafe {
        lz4_sys::LZ4_decompress_safe(block.as_ptr().cast(), out.as_mut_ptr().cast(), length, capacity)
    };
    match written {
        ..0 => Err("its LZ4 block is invalid".into()),
        _ if written < capacity => Err(CUT_OFF.into()),
        _ => Ok(()),
    }
}
