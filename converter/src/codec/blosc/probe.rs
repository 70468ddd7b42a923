//! Tells from a sample whether a byte plane is noise, in which zstd would search for repeats in vain.
//!
//! The low bytes of measured values are noise. If they take few values, zstd also finds repeats by chance, which
//! cost more than they save: Huffman codes alone are then up to a fifth smaller, and five times as fast.

/// Below this, the probe costs more than it saves.
const SHORTEST_PLANE: usize = 8192;
/// The plane is sampled at so many evenly spaced places. A share of it with repeats is seen at that share of them.
const PLACES: usize = 64;
/// The bytes that are counted at each place, which is also the longest string that is looked up.
const RUN: usize = 16;
/// zstd's fastest level takes no shorter repeat.
const SHORTEST_REPEAT: usize = 5;
/// A string is long enough to look up once it is this unlikely to equal another by chance.
const CHANCE_OF_REPEAT: f64 = 1.0 / (1_u64 << 32) as f64;

// The three limits below are for the chance that two bytes of the plane are equal.
/// Above this, a plane is mostly one value, and a Huffman code's least length of one bit wastes much.
const MOSTLY_ONE_VALUE: f64 = 0.35;
/// Above this, repeats by chance cost so much that a few true ones do not make up for it.
const FEW_VALUES: f64 = 1.0 / 8.0;
/// Below this, Huffman codes save less than the sixty-fourth that zstd asks of them.
const ALL_VALUES: f64 = 1.1 / 256.0;

/// What a plane needs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Effort {
    /// Nothing makes it smaller.
    Copy,
    /// Some bytes are commoner than others, but no strings repeat.
    Huffman,
    /// The search for repeats.
    Full,
}

/// Probes one plane after another with the same table.
#[derive(Default)]
pub struct Probe {
    /// The hashes of strings, by their leading bits.
    seen: Vec<u32>,
}

fn run_at(plane: &[u8], start: usize) -> [u8; RUN] {
    plane[start..].first_chunk().copied().unwrap_or_default()
}

/// The chance that two bytes of the sample are equal.
fn chance_of_equal_bytes(plane: &[u8], gap: usize) -> f64 {
    let mut counts = [0_u16; 256];
    for byte in (0..PLACES).flat_map(|place| run_at(plane, place * gap)) {
        counts[usize::from(byte)] = counts[usize::from(byte)].wrapping_add(1);
    }
    let squares = counts
        .iter()
        .fold(0_u32, |sum, &count| sum.wrapping_add(u32::from(count).wrapping_mul(count.into())));
    let sampled = (PLACES * RUN) as f64;
    (f64::from(squares) - sampled) / (sampled * (sampled - 1.0))
}

impl Probe {
    /// It depends on `plane` alone, so that a chunk's bytes do not depend on which thread encodes it.
    pub fn effort(&mut self, plane: &[u8]) -> Effort {
        if plane.len() < SHORTEST_PLANE || run_at(plane, plane.len() / 2) == [plane[plane.len() / 2]; RUN] {
            return Effort::Full;
        }
        let gap = (plane.len() - RUN) / PLACES;
        let chance = chance_of_equal_bytes(plane, gap);
        if chance > MOSTLY_ONE_VALUE {
            return Effort::Full;
        }
        let chances = std::iter::successors(Some(chance), |all| Some(all * chance));
        let length = 1 + chances.take(RUN - 1).take_while(|&all| all > CHANCE_OF_REPEAT).count();
        let tolerated = if chance > FEW_VALUES { 2 } else { 0 };
        match self.has_repeats(plane, gap, length.max(SHORTEST_REPEAT), tolerated) {
            true => Effort::Full,
            false if chance < ALL_VALUES => Effort::Copy,
            false => Effort::Huffman,
        }
    }

    /// Whether more than `tolerated` sampled strings of `length` bytes occur earlier in the plane.
    ///
    /// The strings at every `step`th byte are recorded, and `step` neighbouring ones are looked up at each place. One
    /// of them lines up with a recorded string at whatever distance the plane repeats itself.
    fn has_repeats(&mut self, plane: &[u8], gap: usize, length: usize, mut tolerated: u32) -> bool {
        let step = (plane.len() / PLACES).isqrt() | 1;
        let bits = (plane.len() / step).next_power_of_two().ilog2() + 1;
        self.seen.clear();
        self.seen.resize(1 << bits, 0);
        let mask = u128::MAX >> (8 * (RUN - length));
        let hash = |start: usize| {
            let string = u128::from_le_bytes(run_at(plane, start)) & mask;
            let hash = (string as u64).wrapping_mul(0x9e37_79b1_85eb_ca87)
                ^ ((string >> 64) as u64).wrapping_mul(0xc2b2_ae3d_27d4_eb4f);
            ((hash >> (64 - bits)) as usize, (hash >> 19) as u32 | 1)
        };
        let mut recorded = 0;
        for end in (1..=PLACES).map(|place| place * gap) {
            while recorded < end - step {
                let (slot, hash) = hash(recorded);
                self.seen[slot] = hash;
                recorded += step;
            }
            for (slot, hash) in (end - step..end).map(hash) {
                if self.seen[slot] == hash {
                    let Some(left) = tolerated.checked_sub(1) else { return true };
                    tolerated = left;
                }
            }
        }
        false
    }
}

#[cfg(test)]
mod tests {
    use rand::prelude::*;

    use super::*;

    #[test]
    fn only_planes_without_repeats_are_spared_the_search() {
        let (mut random, mut probe) = (SmallRng::seed_from_u64(2), Probe::default());
        for length in [SHORTEST_PLANE, 12_000, 131_072] {
            for (largest, effort) in [(255, Effort::Copy), (63, Effort::Huffman), (3, Effort::Huffman)] {
                let noise: Vec<u8> = (0..length).map(|_| random.random_range(0..=largest)).collect();
                assert_eq!(probe.effort(&noise), effort, "{length} bytes up to {largest}");
                for period in [100, 1021, length * 3 / 4] {
                    let repeating: Vec<_> = noise[..period].iter().copied().cycle().take(length).collect();
                    assert_eq!(probe.effort(&repeating), Effort::Full, "{length} bytes, period {period}");
                }
                let mut masked = noise;
                masked[length / 10..length / 4].fill(0);
                assert_eq!(probe.effort(&masked), Effort::Full, "{length} bytes up to {largest}");
            }
        }
    }
}
