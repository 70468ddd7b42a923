//! Zstandard.

use std::cell::RefCell;

use zstd::zstd_safe::{self, DCtx};

use super::{CUT_OFF, Decoded, declared, undeclared};

/// `ZSTD_error_dstSize_tooSmall`, as zstd's functions return it.
const OUTPUT_TOO_SMALL: usize = 70_usize.wrapping_neg();

thread_local! {
    static DECOMPRESSOR: RefCell<DCtx<'static>> = RefCell::new(DCtx::create());
}

/// Compresses one input after another with the same tables.
pub struct ZstdCompressor(zstd::bulk::Compressor<'static>);

impl ZstdCompressor {
    /// None if there is no memory for it.
    pub fn new(level: i32) -> Option<Self> {
        zstd::bulk::Compressor::new(level).ok().map(Self)
    }

    /// The slowest level.
    pub fn highest_level() -> i32 {
        *zstd::compression_level_range().end()
    }

    /// Compresses `input` into one frame at the start of `out` and gives the length, unless `out` is too short.
    pub fn compress(&mut self, input: &[u8], out: &mut [u8]) -> Option<usize> {
        self.0.compress_to_buffer(input, out).ok()
    }
}

/// None if `out` is too short.
fn try_decompress(input: &[u8], out: &mut [u8]) -> Decoded<Option<usize>> {
    match DECOMPRESSOR.with_borrow_mut(|context| context.decompress(out, input)) {
        Ok(length) => Ok(Some(length)),
        Err(OUTPUT_TOO_SMALL) => Ok(None),
        Err(code) => Err(zstd_safe::get_error_name(code).into()),
    }
}

/// Decompresses frames that hold exactly as many bytes as `out`.
pub fn decompress_exact(input: &[u8], out: &mut [u8]) -> Decoded<()> {
    match try_decompress(input, out)? {
        Some(length) if length == out.len() => Ok(()),
        Some(_) => Err(CUT_OFF.into()),
        None => Err(super::TOO_LARGE.into()),
    }
}

/// Decompresses frames of up to `limit` bytes in all into the start of `out`, and gives the length.
pub fn decompress(input: &[u8], out: &mut Vec<u8>, limit: usize) -> Decoded<usize> {
    let is_one_frame = zstd_safe::find_frame_compressed_size(input) == Ok(input.len());
    match zstd_safe::get_frame_content_size(input) {
        Ok(Some(length)) if is_one_frame => {
            decompress_exact(input, declared(out, length, limit)?).map(|()| length as usize)
        }
        _ => undeclared(input, out, limit, |out| try_decompress(input, out)),
    }
}
