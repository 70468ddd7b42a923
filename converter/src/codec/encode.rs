//! Compresses chunks. zarrs makes a new context and new buffers for each, which costs as much as a fast codec.

use super::blosc::{self, Chunk, FrameWriter};
use super::deflate::{Deflater, Wrapping};
use super::zstd::ZstdCompressor;
use super::{bzip2, shuffle};
use crate::model::block::sized;
use crate::model::compression::{Codec, Compressor, Packer, Shuffle};
use crate::{Error, Result};

/// The largest element that Blosc can shuffle.
const WIDEST_SHUFFLE: usize = 255;

/// Compresses one chunk after another with the same context.
pub struct ChunkEncoder {
    codec: Codec,
    element_size: usize,
    zstd: Option<ZstdCompressor>,
    frames: Option<FrameWriter>,
    deflater: Option<Deflater>,
    planes: Vec<u8>,
}

impl ChunkEncoder {
    /// An encoder for elements of `element_size` bytes, which is 1 for strings of varying length.
    pub fn new(codec: Codec, element_size: usize) -> Self {
        Self {
            codec,
            element_size: if element_size > WIDEST_SHUFFLE { 1 } else { element_size },
            zstd: None,
            frames: None,
            deflater: None,
            planes: Vec::new(),
        }
    }

    /// Room enough for any codec's output from `bytes` of input.
    pub fn bound(bytes: usize) -> usize {
        // bzip2 can add the most: a hundredth, and 600 bytes.
        bytes + bytes / 100 + 640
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
            Codec::None => self.pack(Packer::None, chunk, out),
            _ if Self::takes_planes(self.codec, self.element_size, chunk.len()) => {
                self.frame(Chunk::Elements(chunk), out)
            }
            Codec::Blosc { compressor, level, shuffle } => blosc::compress(
                chunk,
                &mut out[..chunk.len() + blosc::OVERHEAD],
                compressor,
                level,
                shuffle,
                self.element_size,
            ),
            Codec::Zstd { level } => self.pack(Packer::Zstd(level), chunk, out),
            Codec::Gzip { level } => self.deflater(level).compress(Wrapping::Gzip, chunk, out),
            Codec::Piped { shuffle: None, packer } => self.pack(packer, chunk, out),
            Codec::Piped { shuffle: Some(size), packer } => {
                let mut planes = std::mem::take(&mut self.planes);
                let length = self.pack(packer, shuffle::shuffle(chunk, size as usize, &mut planes), out);
                self.planes = planes;
                length
            }
        };
        length.ok_or_else(|| self.failure())
    }

    /// Whether a chunk of `bytes` may be given as byte planes.
    pub fn takes_planes(codec: Codec, element_size: usize, bytes: usize) -> bool {
        use Compressor::{Lz4, Zstd};
        matches!(codec, Codec::Blosc { compressor: Lz4 | Zstd, level: 1.., shuffle: Shuffle::Byte })
            && FrameWriter::suits(bytes, element_size)
    }

    /// [`Self::encode_into`] for a chunk that is shuffled already, where it [`Self::takes_planes`].
    pub fn encode_planes_into(&mut self, planes: &[u8], out: &mut [u8]) -> Result<usize> {
        self.frame(Chunk::Planes(planes), out).ok_or_else(|| self.failure())
    }

    /// With room enough, only a failed allocation stops a codec.
    fn failure(&self) -> Error {
        Error::io("compress a chunk with", self.codec)(std::io::ErrorKind::OutOfMemory.into())
    }

    fn frame(&mut self, chunk: Chunk<'_>, out: &mut [u8]) -> Option<usize> {
        let Codec::Blosc { compressor, level, .. } = self.codec else { return None };
        self.frames = self.frames.take().or_else(|| FrameWriter::new(compressor, level, self.element_size));
        self.frames.as_mut().map(|it| it.write(chunk, &mut out[..chunk.len() + blosc::OVERHEAD]))
    }

    fn deflater(&mut self, level: i32) -> &mut Deflater {
        self.deflater.get_or_insert_with(|| Deflater::new(level))
    }

    fn pack(&mut self, packer: Packer, chunk: &[u8], out: &mut [u8]) -> Option<usize> {
        match packer {
            Packer::None => {
                out[..chunk.len()].copy_from_slice(chunk);
                Some(chunk.len())
            }
            Packer::Zlib(level) => self.deflater(level).compress(Wrapping::Zlib, chunk, out),
            Packer::Zstd(level) => {
                self.zstd = self.zstd.take().or_else(|| ZstdCompressor::new(level));
                self.zstd.as_mut()?.compress(chunk, out)
            }
            Packer::Bzip2(level) => bzip2::compress(chunk, out, level),
        }
    }
}
