//! Deflate, in zlib's and in gzip's wrapping, by libdeflate.

use libdeflater::{CompressionLvl, Compressor, DecompressionError, Decompressor};

use super::{Decoded, undeclared};

/// The header and the checksum around a deflate stream.
#[derive(Clone, Copy)]
pub enum Wrapping {
    Zlib,
    Gzip,
}

/// Compresses one input after another with the same tables.
pub struct Deflater(Compressor);

impl Deflater {
    pub fn new(level: i32) -> Self {
        Self(Compressor::new(CompressionLvl::new(level).unwrap_or_default()))
    }

    /// Compresses `input` into the start of `out` and gives the length, unless `out` is too short.
    pub fn compress(&mut self, wrapping: Wrapping, input: &[u8], out: &mut [u8]) -> Option<usize> {
        match wrapping {
            Wrapping::Zlib => self.0.zlib_compress(input, out).ok(),
            Wrapping::Gzip => self.0.gzip_compress(input, out).ok(),
        }
    }
}

/// Decompresses up to `limit` bytes into the start of `out`, and gives the length.
pub fn decompress(wrapping: Wrapping, input: &[u8], out: &mut Vec<u8>, limit: usize) -> Decoded<usize> {
    let mut decompressor = Decompressor::new();
    undeclared(input, out, limit, |out| {
        let outcome = match wrapping {
            Wrapping::Zlib => decompressor.zlib_decompress(input, out),
            Wrapping::Gzip => decompressor.gzip_decompress(input, out),
        };
        match outcome {
            Ok(length) => Ok(Some(length)),
            Err(DecompressionError::InsufficientSpace) => Ok(None),
            Err(DecompressionError::BadData) => Err("its deflate stream is invalid".into()),
        }
    })
}
