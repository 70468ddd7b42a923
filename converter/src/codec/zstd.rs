//! Zstandard.
#![allow(unsafe_code)]

use std::cell::RefCell;
use std::ptr::NonNull;

use zstd::zstd_safe::{self, DCtx, zstd_sys};

use super::{CUT_OFF, Decoded, TOO_LARGE, declared, undeclared};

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

/// Writes frames of Huffman codes alone, without a search for repeats.
///
/// It holds a raw context, since the zstd crate cannot set one of its parameters without experimental features.
pub struct HuffmanCompressor(NonNull<zstd_sys::ZSTD_CCtx>);

// SAFETY: a context belongs to no thread, and is only used through `&mut self`.
unsafe impl Send for HuffmanCompressor {}

impl HuffmanCompressor {
    /// None if there is no memory for it.
    pub fn new() -> Option<Self> {
        use zstd_sys::ZSTD_cParameter as Parameter;
        const LITERAL_COMPRESSION_MODE: Parameter = Parameter::ZSTD_c_experimentalParam5;
        let parameters = [
            (Parameter::ZSTD_c_compressionLevel, 1),
            (Parameter::ZSTD_c_hashLog, 6),
            // The fastest strategy advances by this length, so it steps over a whole block at once.
            (Parameter::ZSTD_c_targetLength, 128 << 10),
            // With any such step, zstd would leave out the Huffman codes too.
            (LITERAL_COMPRESSION_MODE, 1),
        ];
        // SAFETY: it takes no arguments, and null is ruled out.
        let compressor = Self(NonNull::new(unsafe { zstd_sys::ZSTD_createCCtx() })?);
        // SAFETY: the context is valid, and zstd checks the values.
        let set =
            |(name, value)| unsafe { zstd_sys::ZSTD_CCtx_setParameter(compressor.0.as_ptr(), name, value) };
        parameters.into_iter().map(set).all(|code| !is_error(code)).then_some(compressor)
    }

    /// As [`ZstdCompressor::compress`].
    pub fn compress(&mut self, input: &[u8], out: &mut [u8]) -> Option<usize> {
        // SAFETY: the context is valid, and both buffers come with their true lengths.
        let code = unsafe {
            zstd_sys::ZSTD_compress2(
                self.0.as_ptr(),
                out.as_mut_ptr().cast(),
                out.len(),
                input.as_ptr().cast(),
                input.len(),
            )
        };
        (!is_error(code)).then_some(code)
    }
}

impl Drop for HuffmanCompressor {
    fn drop(&mut self) {
        // SAFETY: the context is valid, and is not used again.
        unsafe { zstd_sys::ZSTD_freeCCtx(self.0.as_ptr()) };
    }
}

fn is_error(code: usize) -> bool {
    // SAFETY: it only compares the number.
    unsafe { zstd_sys::ZSTD_isError(code) != 0 }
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
        None => Err(TOO_LARGE.into()),
    }
}

/// The length that the first frame of `input` declares, if any.
pub fn declared_length(input: &[u8]) -> Option<u64> {
    zstd_safe::get_frame_content_size(input).ok()?
}

/// Decompresses frames of up to `limit` bytes in all into the start of `out`, and gives the length.
pub fn decompress(input: &[u8], out: &mut Vec<u8>, limit: usize) -> Decoded<usize> {
    let is_one_frame = zstd_safe::find_frame_compressed_size(input) == Ok(input.len());
    match declared_length(input) {
        Some(length) if is_one_frame => {
            decompress_exact(input, declared(out, length, limit)?).map(|()| length as usize)
        }
        _ => undeclared(input, out, limit, |out| try_decompress(input, out)),
    }
}
