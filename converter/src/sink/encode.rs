//! Compresses chunks. zarrs makes a new context and new buffers for each, which costs as much as a fast codec.

use super::frame::FrameWriter;
use crate::block::sized;
use crate::layout::{Codec, Compressor, Shuffle};
use crate::{Error, Result, blosc};

/// The largest element that Blosc can shuffle.
const WIDEST_SHUFFLE: usize = 255;

/// Compresses one chunk after another with the same context.
pub struct ChunkEncoder {
    codec: Codec,
    element_size: usize,
    zstd: Option<zstd::bulk::Compressor<'static>>,
    frames: Option<FrameWriter>,
    gzip: Option<libdeflater::Compressor>,
}

impl ChunkEncoder {
    /// An encoder for elements of `element_size` bytes, which is 1 for strings of varying length.
    pub fn new(codec: Codec, element_size: usize) -> Self {
        Self {
            codec,
            element_size: if element_size > WIDEST_SHUFFLE { 1 } else { element_size },
            zstd: None,
            frames: None,
            gzip: None,
        }
    }

    /// Room enough for any codec's output from `bytes` of input.
    pub fn bound(bytes: usize) -> usize {
        bytes + bytes / 128 + blosc::OVERHEAD + 112
    }

    /// The encoded chunk, in `buffer`.
    pub fn encode<'a>(&mut self, chunk: &[u8], buffer: &'a mut Vec<u8>) -> Result<&'a [u8]> {
        let out = sized(buffer, Self::bound(chunk.len()));
        let length = self.encode_into(chunk, out)?;
        Ok(&out[..length])
    }

    /// Encodes into the start of `out`, which has room for [`Self::bound`], and gives the length.
    pub fn encode_into(&mut self, chunk: &[u8], out: &mut [u8]) -> Result<usize> {
        // What a codec does must not depend on how much room happens to be left.
        let out = &mut out[..Self::bound(chunk.len())];
        let length = match self.codec {
            Codec::None => {
                out[..chunk.len()].copy_from_slice(chunk);
                Some(chunk.len())
            }
            Codec::Blosc { compressor: Compressor::Zstd, level: level @ 1.., shuffle: Shuffle::Byte }
                if FrameWriter::suits(chunk.len(), self.element_size) =>
            {
                self.frames = self.frames.take().or_else(|| FrameWriter::new(level, self.element_size));
                self.frames.as_mut().map(|it| it.write(chunk, &mut out[..chunk.len() + blosc::OVERHEAD]))
            }
            Codec::Blosc { compressor, level, shuffle } => blosc::compress(
                chunk,
                &mut out[..chunk.len() + blosc::OVERHEAD],
                compressor,
                level,
                shuffle,
                self.element_size,
            ),
            Codec::Zstd { level } => {
                self.zstd = self.zstd.take().or_else(|| zstd::bulk::Compressor::new(level).ok());
                self.zstd.as_mut().and_then(|zstd| zstd.compress_to_buffer(chunk, out).ok())
            }
            Codec::Gzip { level } => {
                let new = || {
                    libdeflater::Compressor::new(libdeflater::CompressionLvl::new(level).unwrap_or_default())
                };
                self.gzip.get_or_insert_with(new).gzip_compress(chunk, out).ok()
            }
        };
        // With room enough, only a failed allocation stops a codec.
        length.ok_or_else(|| {
            Error::io("compress a chunk with", self.codec)(std::io::ErrorKind::OutOfMemory.into())
        })
    }
}
