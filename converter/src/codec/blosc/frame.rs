//! Blosc 1 frames of shuffled zstd or LZ4 (c-blosc, `README_CHUNK_FORMAT.rst`).
//!
//! c-blosc makes a zstd context for every 32 KB, and gives it all byte planes at once, though their statistics have
//! nothing in common. Its format also allows a stream for each plane, which is both faster and smaller. With LZ4 it
//! does that itself, but allocates for each chunk and, as Cargo builds it, shuffles without AVX2.

use super::OVERHEAD;
use super::probe::{Effort, Probe};
use crate::codec::lz4;
use crate::codec::zstd::{HuffmanCompressor, ZstdCompressor};
use crate::model::block::{shuffle, sized, unshuffle};
use crate::model::compression::Compressor;

const FORMAT_VERSION: u8 = 2;
/// The same for both compressors.
const STREAM_VERSION: u8 = 1;
const LZ4_FLAG: u8 = 1 << 5;
const ZSTD_FLAG: u8 = 4 << 5;
const SHUFFLED_FLAG: u8 = 1;
const COPIED_FLAG: u8 = 2;
const UNSPLIT_FLAG: u8 = 0x10;
/// Readers expect a stream for each plane only up to this width.
const WIDEST_SPLIT: usize = 16;
/// Below this, the headers of separate streams cost more than they save.
const SHORTEST_PLANE: usize = 1024;
/// The planes of a block fit in a core's cache.
const LARGEST_BLOCK: usize = 1 << 20;

/// The bytes of a chunk.
#[derive(Clone, Copy)]
pub enum Chunk<'a> {
    Elements(&'a [u8]),
    /// The first bytes of all its elements, then all second bytes, and so on.
    Planes(&'a [u8]),
}

impl Chunk<'_> {
    pub fn len(self) -> usize {
        let (Self::Elements(bytes) | Self::Planes(bytes)) = self;
        bytes.len()
    }
}

/// What compresses a plane.
enum PlaneCompressor {
    Zstd(ZstdCompressor),
    /// The fastest level of zstd, with the effort that each plane needs.
    FastZstd {
        probe: Probe,
        full: ZstdCompressor,
        huffman: HuffmanCompressor,
    },
    Lz4 {
        acceleration: i32,
    },
}

impl PlaneCompressor {
    fn flag(&self) -> u8 {
        match self {
            Self::Zstd(_) | Self::FastZstd { .. } => ZSTD_FLAG,
            Self::Lz4 { .. } => LZ4_FLAG,
        }
    }

    /// One block of zstd, and the most that c-blosc gives LZ4.
    fn longest_plane(&self) -> usize {
        match self {
            Self::Zstd(_) | Self::FastZstd { .. } => 128 << 10,
            Self::Lz4 { .. } => 256 << 10,
        }
    }

    /// None if `out` is too short, or the plane is known not to compress.
    fn compress(&mut self, plane: &[u8], out: &mut [u8]) -> Option<usize> {
        match self {
            Self::Zstd(zstd) => zstd.compress(plane, out),
            Self::FastZstd { probe, full, huffman } => match probe.effort(plane) {
                Effort::Copy => None,
                Effort::Huffman => huffman.compress(plane, out),
                Effort::Full => full.compress(plane, out),
            },
            Self::Lz4 { acceleration } => {
                // With less room than the plane, LZ4 gives up on noise without copying it.
                let room = out.len().min(plane.len());
                lz4::compress(plane, &mut out[..room], *acceleration)
            }
        }
    }
}

/// Writes one frame after another with the same context.
pub struct FrameWriter {
    codec: PlaneCompressor,
    element_size: usize,
    planes: Vec<u8>,
}

impl FrameWriter {
    /// Whether a chunk of `bytes` gains from it.
    pub fn suits(bytes: usize, element_size: usize) -> bool {
        element_size <= WIDEST_SPLIT
            && bytes.is_multiple_of(element_size)
            && bytes / element_size >= SHORTEST_PLANE
    }

    /// `level` is Blosc's, from 1 to 9, and means what it does there. None for another compressor.
    pub fn new(compressor: Compressor, level: i32, element_size: usize) -> Option<Self> {
        let codec = match compressor {
            Compressor::Zstd if level == 1 => PlaneCompressor::FastZstd {
                probe: Probe::default(),
                full: ZstdCompressor::new(1)?,
                huffman: HuffmanCompressor::new()?,
            },
            Compressor::Zstd => {
                let level = if level < 9 { 2 * level - 1 } else { ZstdCompressor::highest_level() };
                PlaneCompressor::Zstd(ZstdCompressor::new(level)?)
            }
            Compressor::Lz4 => PlaneCompressor::Lz4 { acceleration: 10 - level },
            _ => return None,
        };
        Some(Self { codec, element_size, planes: Vec::new() })
    }

    /// Compresses `chunk` into `out`, which is [`OVERHEAD`] longer, and gives the length.
    pub fn write(&mut self, chunk: Chunk<'_>, out: &mut [u8]) -> usize {
        let (size, elements) = (self.element_size, chunk.len() / self.element_size);
        let block_bytes = plane_length(elements, self.codec.longest_plane().min(LARGEST_BLOCK / size)) * size;
        let (flags, length) = match self.write_blocks(chunk, block_bytes, out) {
            Some(length) => (0, length),
            None => {
                match chunk {
                    Chunk::Elements(elements) => out[OVERHEAD..].copy_from_slice(elements),
                    Chunk::Planes(planes) => unshuffle(planes, size, 0, &mut out[OVERHEAD..]),
                }
                (COPIED_FLAG | UNSPLIT_FLAG, out.len())
            }
        };
        out[..4].copy_from_slice(&[
            FORMAT_VERSION,
            STREAM_VERSION,
            self.codec.flag() | SHUFFLED_FLAG | flags,
            size as u8,
        ]);
        out[4..OVERHEAD].copy_from_slice([chunk.len(), block_bytes, length].map(field).as_flattened());
        length
    }

    /// None if they do not fit.
    fn write_blocks(&mut self, chunk: Chunk<'_>, block_bytes: usize, out: &mut [u8]) -> Option<usize> {
        let (size, mut end) = (self.element_size, OVERHEAD + 4 * chunk.len().div_ceil(block_bytes));
        for (number, start) in (0..chunk.len()).step_by(block_bytes).enumerate() {
            out[OVERHEAD + 4 * number..][..4].copy_from_slice(&field(end));
            let bytes = block_bytes.min(chunk.len() - start);
            // A last block that is shorter is always one stream.
            let streams = if bytes == block_bytes { size } else { 1 };
            let (planes, stride) = match chunk {
                Chunk::Elements(elements) => {
                    let planes = sized(&mut self.planes, bytes);
                    shuffle(&elements[start..start + bytes], size, planes);
                    (&*planes, bytes / streams)
                }
                Chunk::Planes(all) if streams == size => (&all[start / size..], all.len() / size),
                Chunk::Planes(all) => {
                    let planes = sized(&mut self.planes, bytes);
                    for (end, plane) in planes.chunks_mut(bytes / size).zip(all.chunks(all.len() / size)) {
                        end.copy_from_slice(&plane[start / size..]);
                    }
                    (&*planes, bytes)
                }
            };
            for stream in planes.chunks(stride).map(|it| &it[..bytes / streams]) {
                let (length, room) = out.get_mut(end..)?.split_first_chunk_mut::<4>()?;
                let stored = match self.codec.compress(stream, room) {
                    Some(packed) if packed < stream.len() => packed,
                    // Readers know a raw stream by its length.
                    _ => room
                        .get_mut(..stream.len())
                        .map(|raw| raw.copy_from_slice(stream))
                        .map(|()| stream.len())?,
                };
                *length = field(stored);
                end += 4 + stored;
            }
        }
        Some(end)
    }
}

/// The elements in a block, up to `most`, such that the last block is full or tiny.
fn plane_length(elements: usize, most: usize) -> usize {
    elements / elements.div_ceil(most)
}

fn field(number: usize) -> [u8; 4] {
    (number as u32).to_le_bytes()
}

#[cfg(test)]
mod tests {
    use rand::prelude::*;

    use super::*;
    use crate::codec::blosc;

    #[test]
    fn noise_of_two_bits_takes_little_more_than_two_bits() {
        let mut random = SmallRng::seed_from_u64(5);
        let chunk: Vec<u8> = (0..100_000).map(|_| random.random_range(0..4) << 6).collect();
        let (mut frame, mut back) = (vec![0; chunk.len() + OVERHEAD], Vec::new());
        let length =
            FrameWriter::new(Compressor::Zstd, 1, 1).unwrap().write(Chunk::Elements(&chunk), &mut frame);
        assert!(length < 25_200, "{length} bytes");
        assert_eq!(blosc::decompress(&frame[..length], &mut back, chunk.len()), Ok(chunk.len()));
        assert!(back == chunk);
    }

    #[test]
    fn c_blosc_reads_every_frame() {
        let mut random = SmallRng::seed_from_u64(4);
        let (mut copied, mut packed) = (0, 0);
        let writers = [1, 2, 3, 4, 8, 16].map(|size| [(Compressor::Zstd, size), (Compressor::Lz4, size)]);
        for &(compressor, size) in writers.as_flattened() {
            let mut writer = FrameWriter::new(compressor, 1, size).unwrap();
            for (elements, noisy_bytes) in [(1024, 0), (1500, size), (131_073, 1), (270_001, size / 2)] {
                let byte =
                    |at: usize| if at % size < noisy_bytes { random.random() } else { (at / 999) as u8 };
                let chunk: Vec<u8> = (0..elements * size).map(byte).collect();
                let (mut frame, mut back) = (vec![0; chunk.len() + OVERHEAD], Vec::new());
                let length = writer.write(Chunk::Elements(&chunk), &mut frame);
                let (mut planes, mut twin) = (chunk.clone(), frame.clone());
                shuffle(&chunk, size, &mut planes);
                twin.fill(0);
                assert_eq!(writer.write(Chunk::Planes(&planes), &mut twin), length);
                assert!(twin[..length] == frame[..length]);
                assert_eq!(blosc::decompress(&frame[..length], &mut back, chunk.len()), Ok(chunk.len()));
                assert!(back == chunk, "{elements} elements of {size} bytes");
                *(if length == frame.len() { &mut copied } else { &mut packed }) += 1;
            }
        }
        assert!(copied >= 12 && packed >= 24, "{copied} copied and {packed} packed");
    }
}
