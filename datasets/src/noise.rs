//! Fractal noise that is smooth in space and time, and is a pure function of the position.

use std::ops::Range;

/// A rectangle of one map. Its values do not depend on how the map is cut into tiles.
#[derive(Clone, Debug)]
pub struct Tile {
    pub seed: u64,
    pub member: u64,
    /// Time since the first step.
    pub hours: f64,
    /// Depth, from 0 at the surface to 1 at the deepest level.
    pub depth: f64,
    pub rows: Range<usize>,
    pub columns: Range<usize>,
    /// The size of the whole map.
    pub height: usize,
    pub width: usize,
}

impl Tile {
    /// The latitude and longitude of each cell in radians, in C order.
    pub fn positions(&self) -> impl Iterator<Item = (f32, f32)> + '_ {
        use std::f32::consts::{PI, TAU};
        self.rows.clone().flat_map(move |row| {
            let latitude = PI * (row as f32 / (self.height - 1).max(1) as f32 - 0.5);
            self.columns.clone().map(move |column| (latitude, TAU * column as f32 / self.width as f32 - PI))
        })
    }
}

/// A sum of octaves of value noise, periodic along x. Values mostly lie between -1 and 1.
#[derive(Clone, Copy, Debug)]
pub struct Noise {
    /// Fields with different streams are independent.
    pub stream: u64,
    /// How many of the largest features span the map's width.
    pub features: usize,
    /// The amplitude of each octave over that of the one before.
    pub roughness: f32,
    /// How long the largest features last, in hours. Smaller ones change faster.
    pub lifetime: f64,
    /// Eastward movement, in map widths an hour.
    pub drift: f64,
}

impl Noise {
    /// A field that never changes.
    pub const fn frozen(stream: u64, features: usize, roughness: f32) -> Self {
        Self { stream, features, roughness, lifetime: f64::INFINITY, drift: 0.0 }
    }

    /// The values of `tile`, in C order.
    pub fn sample(&self, tile: &Tile) -> Vec<f32> {
        let mut values = vec![0.0; tile.rows.len() * tile.columns.len()];
        // Octaves stop at features two cells wide: anything finer would be white noise.
        let octaves = (tile.width / (2 * self.features)).max(1).ilog2() + 1;
        (0..octaves).for_each(|octave| self.add_octave(octave, tile, &mut values));
        values
    }

    fn add_octave(&self, octave: u32, tile: &Tile, values: &mut [f32]) {
        let features = self.features << octave;
        let amplitude = self.roughness.powi(octave as i32);
        let salt = mix(mix(mix(tile.seed) ^ self.stream) ^ u64::from(octave));
        // Depth moves along the same axis as time, which makes neighbouring levels alike.
        let age = (tile.hours + 2000.0 * tile.depth) / self.lifetime * 1.5_f64.powi(octave as i32);
        let (epoch, progress) = split(age);
        let across =
            |column: usize| (column as f64 / tile.width as f64 - self.drift * tile.hours) * features as f64;
        let first = split(across(tile.columns.start)).0;
        let stencil: Vec<_> = tile
            .columns
            .clone()
            .map(|it| split(across(it)))
            .map(|(knot, at)| ((knot - first) as usize, at))
            .collect();
        let wrapped = (0..stencil.last().map_or(0, |it| it.0 + 2))
            .map(|knot| (first + knot as i64).rem_euclid(features as i64) as u64)
            .collect::<Vec<_>>();
        let line = |row: i64| -> Vec<f32> {
            let [now, next] = [epoch, epoch + 1].map(|epoch| mix(mix(salt ^ epoch as u64) ^ row as u64));
            let knot =
                |&column: &u64| amplitude * blend(uniform(now ^ column), uniform(next ^ column), progress);
            let knots: Vec<_> = wrapped.iter().map(knot).collect();
            stencil.iter().map(|&(knot, at)| blend(knots[knot], knots[knot + 1], at)).collect()
        };
        let down = |row: usize| split(row as f64 * features as f64 / tile.width as f64);
        let mut current = down(tile.rows.start).0;
        let (mut upper, mut lower) = (line(current), line(current + 1));
        for (row, values) in tile.rows.clone().zip(values.chunks_exact_mut(tile.columns.len())) {
            let (knot, at) = down(row);
            while current < knot {
                current += 1;
                upper = std::mem::replace(&mut lower, line(current + 1));
            }
            for ((value, &upper), &lower) in values.iter_mut().zip(&upper).zip(&lower) {
                *value += blend(upper, lower, at);
            }
        }
    }
}

/// The knot at or before `position`, and the eased weight of the next.
fn split(position: f64) -> (i64, f32) {
    let rest = (position - position.floor()) as f32;
    (position.floor() as i64, rest * rest * (3.0 - 2.0 * rest))
}

fn blend(from: f32, to: f32, weight: f32) -> f32 {
    from + (to - from) * weight
}

/// The finaliser of SplitMix64.
fn mix(bits: u64) -> u64 {
    let bits = bits.wrapping_add(0x9e37_79b9_7f4a_7c15);
    let bits = (bits ^ (bits >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    let bits = (bits ^ (bits >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
    bits ^ (bits >> 31)
}

fn uniform(key: u64) -> f32 {
    (mix(key) >> 32) as i32 as f32 / i32::MAX as f32
}
