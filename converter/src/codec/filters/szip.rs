//! The szip filter: the adaptive Rice coding of CCSDS 121.0-B, framed as HDF5 frames it.

use crate::codec::{CUT_OFF, Decoded, declared};
use crate::model::block::unshuffle;

const MOST_SIGNIFICANT_FIRST: u32 = 16;
const NEAREST_NEIGHBOUR: u32 = 32;
/// The run length that stands for "to the end of this segment of 64 blocks".
const REST_OF_SEGMENT: usize = 5;
const MALFORMED: &str = "its code is malformed";

pub fn decode(values: &[u32], input: &[u8], out: &mut Vec<u8>, limit: usize) -> Decoded<usize> {
    let &[options, block @ 2..=64, pixel_bits @ (1..=32 | 64), line @ 1..=0x4_0000] = values else {
        return Err("its parameters are impossible".into());
    };
    let (length, input) = input.split_first_chunk().ok_or(CUT_OFF)?;
    let out = declared(out, u64::from(u32::from_le_bytes(*length)), limit)?;
    // Pixels of 32 or 64 bits are coded as planes of single bytes.
    let bits = if pixel_bits >= 32 { 8 } else { pixel_bits };
    let width = bits.div_ceil(8).next_power_of_two() as usize;
    let mut decoder = Decoder {
        input: Bits { bytes: input, held: 0, count: 0 },
        bits,
        block: block as usize,
        blocks_per_line: line.div_ceil(block) as usize,
        predicted: options & NEAREST_NEIGHBOUR != 0,
        samples: Vec::new(),
    };
    for line in out.chunks_mut(line as usize * width) {
        let samples = decoder.line(line.len().div_ceil(width))?;
        for (bytes, sample) in line.chunks_mut(width).zip(samples) {
            bytes.copy_from_slice(&sample.to_le_bytes()[..bytes.len()]);
            if options & MOST_SIGNIFICANT_FIRST != 0 {
                bytes.reverse();
            }
        }
    }
    if pixel_bits >= 32 {
        let size = pixel_bits as usize / 8;
        let planes = out[..out.len() / size * size].to_vec();
        unshuffle(&planes, size, 0, &mut out[..planes.len()]);
    }
    Ok(out.len())
}

struct Bits<'a> {
    bytes: &'a [u8],
    /// The next `count` bits, at the top.
    held: u64,
    count: u32,
}

impl Bits<'_> {
    fn refill(&mut self, wanted: u32) -> Decoded<()> {
        while self.count < wanted {
            self.held |= u64::from(*self.bytes.split_off_first().ok_or(CUT_OFF)?) << (56 - self.count);
            self.count += 8;
        }
        Ok(())
    }

    fn number(&mut self, bits: u32) -> Decoded<u32> {
        self.refill(bits)?;
        let number = self.held.unbounded_shr(64 - bits) as u32;
        (self.held, self.count) = (self.held << bits, self.count - bits);
        Ok(number)
    }

    /// The number of zeros before the next one.
    fn unary(&mut self) -> Decoded<u32> {
        let mut zeros = 0_u32;
        while self.held == 0 {
            zeros = zeros.checked_add(std::mem::take(&mut self.count)).ok_or(MALFORMED)?;
            self.refill(8)?;
        }
        let more = self.held.leading_zeros();
        self.number(more + 1)?;
        Ok(zeros.saturating_add(more))
    }
}

struct Decoder<'a> {
    input: Bits<'a>,
    bits: u32,
    block: usize,
    blocks_per_line: usize,
    predicted: bool,
    samples: Vec<u32>,
}

impl Decoder<'_> {
    /// The next scan line, which is padded to whole blocks. Only the last has fewer `wanted` samples.
    fn line(&mut self, wanted: usize) -> Decoded<&[u32]> {
        self.samples.clear();
        while self.samples.len() < wanted {
            self.next_blocks()?;
        }
        if self.predicted {
            let highest = u32::MAX >> (32 - self.bits);
            let mut previous = self.samples[0];
            for sample in &mut self.samples[1..] {
                if *sample > highest {
                    return Err(MALFORMED.into());
                }
                let (below, above) = (previous, highest - previous);
                previous = match *sample {
                    mapped if mapped.div_ceil(2) > below.min(above) => {
                        if below < above {
                            mapped
                        } else {
                            highest - mapped
                        }
                    }
                    mapped if mapped % 2 == 0 => previous + mapped / 2,
                    mapped => previous - mapped.div_ceil(2),
                };
                *sample = previous;
            }
        }
        Ok(&self.samples)
    }

    fn next_blocks(&mut self) -> Decoded<()> {
        let Self { input, samples, .. } = self;
        let (done, end) = (samples.len() / self.block, samples.len() + self.block);
        let option_bits = self.bits.next_power_of_two().ilog2().max(3);
        let option = input.number(option_bits)?;
        let in_pairs = option == 0 && input.number(1)? == 1;
        if self.predicted && done == 0 {
            samples.push(input.number(self.bits)?);
        }
        let first = samples.len();
        if in_pairs {
            while samples.len() < end {
                let code = u64::from(input.unary()?);
                let sum = ((8 * code + 1).isqrt() - 1) / 2;
                let second = code - sum * (sum + 1) / 2;
                if samples.len().is_multiple_of(2) {
                    samples.push((sum - second) as u32);
                }
                samples.push(second as u32);
            }
        } else if option == 0 {
            let left = self.blocks_per_line - done;
            let zero_blocks = match input.unary()? as usize + 1 {
                REST_OF_SEGMENT => left.min(64 - done % 64),
                run => run - usize::from(run > REST_OF_SEGMENT),
            };
            if zero_blocks > left {
                return Err(MALFORMED.into());
            }
            samples.resize((done + zero_blocks) * self.block, 0);
        } else if option == (1 << option_bits) - 1 {
            for _ in first..end {
                samples.push(input.number(self.bits)?);
            }
        } else {
            let low_bits = option - 1;
            for _ in first..end {
                samples.push(input.unary()? << low_bits);
            }
            for sample in &mut samples[first..] {
                *sample |= input.number(low_bits)?;
            }
        }
        Ok(())
    }
}
