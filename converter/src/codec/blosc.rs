//! c-blosc's two calls, without its global state, and the LZ4 that it is built with. Sources and the sink use them.
#![allow(unsafe_code)]

use std::ffi::CString;

use crate::model::block::sized;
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

/// Compresses `input` into one LZ4 block and gives its length, unless `out` is too short.
pub fn compress_lz4(input: &[u8], out: &mut [u8], acceleration: i32) -> Option<usize> {
    let (length, room) = (input.len().try_into().ok()?, out.len().try_into().ok()?);
    // SAFETY: both buffers come with their true lengths.
    let packed = unsafe {
        lz4_sys::LZ4_compress_fast(input.as_ptr().cast(), out.as_mut_ptr().cast(), length, room, acceleration)
    };
    (packed > 0).then_some(packed as usize)
}

/// Decompresses a frame of up to `limit` bytes into the start of `out`, and gives the length.
pub fn decompress(input: &[u8], out: &mut Vec<u8>, limit: usize) -> Result<usize, String> {
    // Some writers pad the frame, whose own length is the last field of its header.
    let frame = input
        .get(12..OVERHEAD)
        .and_then(|field| input.get(..u32::from_le_bytes(*field.first_chunk()?) as usize));
    let frame = frame.ok_or("it ends too soon")?;
    let mut length = 0;
    // SAFETY: the frame comes with its true length.
    let is_valid =
        unsafe { blosc_src::blosc_cbuffer_validate(frame.as_ptr().cast(), frame.len(), &mut length) } == 0;
    if !is_valid {
        return Err("its header is malformed".into());
    }
    if length > limit {
        return Err("it inflates beyond the size of a chunk".into());
    }
    // SAFETY: a validated frame is read within its bounds, and `out` has room for `length` bytes.
    let done = unsafe {
        blosc_src::blosc_decompress_ctx(
            frame.as_ptr().cast(),
            sized(out, length).as_mut_ptr().cast(),
            length,
            1,
        )
    };
    if usize::try_from(done) == Ok(length) { Ok(length) } else { Err("it does not decompress".into()) }
}
