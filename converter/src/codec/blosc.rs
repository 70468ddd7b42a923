//! Blosc 1, by c-blosc without its global state. [`FrameWriter`] writes the commonest frames faster.
#![allow(unsafe_code)]

mod frame;
mod probe;

use std::ffi::CString;

pub use frame::{Chunk, FrameWriter};

use super::{CUT_OFF, Decoded, declared};
use crate::model::compression::{Compressor, Shuffle};

/// The length of a frame's header, which is all that a frame can add to its input.
pub const OVERHEAD: usize = 16;

/// Compresses `input` into `out`, which is [`OVERHEAD`] longer, and gives the length.
pub fn compress(
    input: &[u8],
    out: &mut [u8],
    compressor: Compressor,
    level: i32,
    shuffle: Shuffle,
    type_size: usize,
) -> Option<usize> {
    let name = CString::new(compressor.name()).ok()?;
    // SAFETY: both buffers come with their true lengths, and `name` outlives the call.
    let length = unsafe {
        blosc_src::blosc_compress_ctx(
            level,
            shuffle as i32,
            type_size,
            input.len(),
            input.as_ptr().cast(),
            out.as_mut_ptr().cast(),
            out.len(),
            name.as_ptr(),
            0,
            1,
        )
    };
    (length > 0).then_some(length as usize)
}

/// Decompresses a frame of up to `limit` bytes into the start of `out`, and gives the length.
pub fn decompress(input: &[u8], out: &mut Vec<u8>, limit: usize) -> Decoded<usize> {
    // Some writers pad the frame, whose own length is the last field of its header.
    let frame = input
        .get(12..OVERHEAD)
        .and_then(|field| input.get(..u32::from_le_bytes(*field.first_chunk()?) as usize));
    let frame = frame.ok_or(CUT_OFF)?;
    let mut length = 0;
    // SAFETY: the frame comes with its true length.
    let is_valid =
        unsafe { blosc_src::blosc_cbuffer_validate(frame.as_ptr().cast(), frame.len(), &mut length) } == 0;
    if !is_valid {
        return Err("its header is malformed".into());
    }
    let out = declared(out, length as u64, limit)?;
    // SAFETY: a validated frame is read within its bounds, and `out` has room for `length` bytes.
    let done =
        unsafe { blosc_src::blosc_decompress_ctx(frame.as_ptr().cast(), out.as_mut_ptr().cast(), length, 1) };
    if usize::try_from(done) == Ok(length) { Ok(length) } else { Err("it does not decompress".into()) }
}
