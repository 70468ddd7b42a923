//! The bitshuffle filter (Masui et al. 2015), alone or with LZ4 or Zstandard.

use super::{take, take_big_endian, take_block};
use crate::codec::{Decoded, declared, lz4, zstd};

const WITH_LZ4: u32 = 2;
const WITH_ZSTD: u32 = 3;
const DEFAULT_BLOCK_BYTES: usize = 8192;
const SMALLEST_DEFAULT_BLOCK: usize = 128;

pub fn decode(values: &[u32], mut input: &[u8], out: &mut Vec<u8>, limit: usize) -> Decoded<usize> {
    let value = |index: usize| values.get(index).copied().unwrap_or_default();
    let (size, compression) = (value(2) as usize, value(4));
    let (length, block) = match compression {
        _ if size == 0 => return Err("its element size is 0".into()),
        0 => (input.len() as u64, value(3) as usize),
        WITH_LZ4 | WITH_ZSTD => {
            (take_big_endian(&mut input, 8)?, take_big_endian(&mut input, 4)? as usize / size)
        }
        _ => return Err(format!("it uses the unknown compression {compression}")),
    };
    let block =
        if block == 0 { (DEFAULT_BLOCK_BYTES / size / 8 * 8).max(SMALLEST_DEFAULT_BLOCK) } else { block };
    if !block.is_multiple_of(8) {
        return Err("its block size is no multiple of 8".into());
    }
    let out = declared(out, length, limit)?;
    // Elements past the last full group of eight are stored as they are.
    let (shuffled, rest) = out.split_at_mut(length as usize / size / 8 * 8 * size);
    let mut planes = vec![0; shuffled.len().min(block * size)];
    for part in shuffled.chunks_mut(block * size) {
        let planes = &mut planes[..part.len()];
        match compression {
            WITH_LZ4 => lz4::decompress_exact(take_block(&mut input)?, planes)?,
            WITH_ZSTD => zstd::decompress_exact(take_block(&mut input)?, planes)?,
            _ => planes.copy_from_slice(take(&mut input, part.len())?),
        }
        gather_bits(planes, size, part);
    }
    rest.copy_from_slice(take(&mut input, rest.len())?);
    Ok(length as usize)
}

/// `planes` holds the lowest bit of every element, then the next bit of every element, and so on.
fn gather_bits(planes: &[u8], size: usize, out: &mut [u8]) {
    let plane_bytes = planes.len() / size / 8;
    for (group, elements) in out.chunks_exact_mut(8 * size).enumerate() {
        for byte in 0..size {
            let mut bits =
                u64::from_le_bytes(std::array::from_fn(|bit| planes[(8 * byte + bit) * plane_bytes + group]));
            // The transpose of an 8 by 8 matrix of bits, by three swaps across its diagonal.
            for (distance, mask) in
                [(7, 0x00aa_00aa_00aa_00aa), (14, 0x0000_cccc_0000_cccc), (28, 0xf0f0_f0f0)]
            {
                let differing = (bits ^ (bits >> distance)) & mask;
                bits ^= differing ^ (differing << distance);
            }
            for (element, value) in bits.to_le_bytes().into_iter().enumerate() {
                elements[element * size + byte] = value;
            }
        }
    }
}
