//! Physical fields made from noise. Each returns a tile's values in C order, with NaN where there are none.

use std::f64::consts::TAU;

use crate::noise::{Noise, Tile};

/// The terrain's value at the coast, which leaves about three tenths of a map as land.
const SEA_LEVEL: f32 = 0.2;
const WEATHER: Noise = Noise { stream: 2, features: 12, roughness: 0.5, lifetime: 96.0, drift: 0.001 };
const EDDIES: Noise = Noise { stream: 3, features: 16, roughness: 0.55, lifetime: 1500.0, drift: -0.00002 };

/// Height above the sea in metres; negative at sea.
fn terrain(tile: &Tile) -> Vec<f32> {
    let mut heights = Noise::frozen(1, 8, 0.55).sample(tile);
    heights.iter_mut().for_each(|it| *it = (*it - SEA_LEVEL) * if *it > SEA_LEVEL { 2500.0 } else { 7000.0 });
    heights
}

/// Combines each cell's latitude, longitude, terrain height and `noise`.
fn over_terrain(tile: &Tile, noise: Vec<f32>, value: impl Fn(f32, f32, f32, f32) -> f32) -> Vec<f32> {
    let cells = tile.positions().zip(terrain(tile)).zip(noise);
    cells.map(|(((latitude, longitude), height), noise)| value(latitude, longitude, height, noise)).collect()
}

/// From 1 at the equator to 0 at the poles, shifted towards the summer hemisphere.
fn warmth(tile: &Tile) -> impl Fn(f32) -> f32 {
    let tilt = 0.15 * (TAU * tile.hours / 8766.0).cos() as f32;
    move |latitude| (1.0 - 0.4 * (latitude - tilt).powi(2)).max(0.0).powi(2)
}

/// Kelvin, at sea only.
pub fn sea_temperature(tile: &Tile) -> Vec<f32> {
    let warmth = warmth(tile);
    over_terrain(tile, EDDIES.sample(tile), |latitude, _, height, eddy| {
        if height > 0.0 { f32::NAN } else { (272.5 + 29.0 * warmth(latitude) + 1.8 * eddy).max(271.35) }
    })
}

/// Kelvin. The members of an ensemble start alike and drift apart.
pub fn air_temperature(tile: &Tile) -> Vec<f32> {
    let (warmth, sun) = (warmth(tile), (TAU * (tile.hours / 24.0).fract()) as f32);
    let mut weather = WEATHER.sample(tile);
    if tile.member > 0 {
        let spread = (0.05 + tile.hours / 300.0).min(1.0) as f32;
        let own = Noise { stream: 100 + tile.member, ..WEATHER }.sample(tile);
        weather.iter_mut().zip(own).for_each(|(shared, own)| *shared += spread * own);
    }
    over_terrain(tile, weather, |latitude, longitude, height, weather| {
        let on_land = if height > 0.0 { -0.0065 * height - 4.0 * (sun + longitude).cos() } else { 0.0 };
        252.0 + 49.0 * warmth(latitude) + 5.0 * weather + on_land
    })
}

/// Metres in one step; mostly none.
pub fn precipitation(tile: &Tile) -> Vec<f32> {
    let clouds = Noise { stream: 4, features: 24, roughness: 0.65, lifetime: 48.0, ..WEATHER }.sample(tile);
    clouds.into_iter().map(|cloud| 0.01 * (cloud - 0.35).max(0.0).powi(2)).collect()
}

/// The depth in metres of a level, from 0 to 1. Levels crowd near the surface.
pub fn depth_metres(level: f64) -> f64 {
    0.5 + 5000.0 * level.powi(3)
}

/// Parts per thousand, above the sea floor only.
pub fn salinity(tile: &Tile) -> Vec<f32> {
    let depth = depth_metres(tile.depth) as f32;
    let stirred = 0.1 + 0.9 * (-depth / 700.0).exp();
    over_terrain(tile, EDDIES.sample(tile), |latitude, _, height, eddy| {
        let evaporation = 1.6 * (-8.0 * (latitude.abs() - 0.45).powi(2)).exp() - 0.9;
        if height > -depth { f32::NAN } else { 34.7 + stirred * (evaporation + 0.7 * eddy) }
    })
}

/// Optical depth: plumes on a clean background, close to log-normal.
pub fn aerosol(tile: &Tile) -> Vec<f32> {
    let mut plumes =
        Noise { stream: 5, features: 9, roughness: 0.58, lifetime: 240.0, ..WEATHER }.sample(tile);
    // A power stands in for the exponential because it vectorises.
    plumes.iter_mut().for_each(|it| *it = 0.004 * (1.0 + *it / 8.0).powi(16));
    plumes
}

/// Metres, on land only, for a region that is mostly land.
pub fn elevation(tile: &Tile) -> Vec<f32> {
    let heights = Noise::frozen(6, 4, 0.52).sample(tile).into_iter();
    heights.map(|it| if it < -0.45 { f32::NAN } else { 900.0 * (it + 0.45).powi(2) }).collect()
}

/// Metres; zero at sea.
pub fn orography(tile: &Tile) -> Vec<f32> {
    terrain(tile).into_iter().map(|height| height.max(0.0)).collect()
}

/// One on land and zero at sea.
pub fn land_mask(tile: &Tile) -> Vec<f32> {
    terrain(tile).into_iter().map(|height| f32::from(height > 0.0)).collect()
}

/// A near-infrared scene: dark water, textured land, and a corner outside the satellite's swath.
pub fn reflectance(tile: &Tile) -> Vec<f32> {
    over_terrain(tile, Noise::frozen(7, 32, 0.75).sample(tile), |north, east, height, texture| match height {
        _ if east > 2.6 + 0.9 * north => f32::NAN,
        ..-3000.0 => 0.02 + 0.002 * texture,
        _ => (0.28 + 0.07 * texture).max(0.01),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn map(hours: f64) -> Tile {
        Tile { seed: 1, member: 0, hours, depth: 0.0, rows: 0..181, columns: 0..360, height: 181, width: 360 }
    }

    fn correlation(a: &[f32], b: &[f32]) -> f32 {
        let mean = |values: &[f32]| values.iter().sum::<f32>() / values.len() as f32;
        let covariance = |a: &[f32], b: &[f32]| {
            let (mean_a, mean_b) = (mean(a), mean(b));
            a.iter().zip(b).map(|(a, b)| (a - mean_a) * (b - mean_b)).sum::<f32>()
        };
        covariance(a, b) / (covariance(a, a) * covariance(b, b)).sqrt()
    }

    #[test]
    fn neighbours_in_space_and_time_are_alike_and_distant_steps_are_not() {
        let now = aerosol(&map(0.0));
        assert!(correlation(&now[1..], &now[..now.len() - 1]) > 0.9);
        assert!(correlation(&now, &aerosol(&map(1.0))) > 0.9);
        assert!(correlation(&now, &aerosol(&map(2500.0))).abs() < 0.4);
    }

    #[test]
    fn the_sea_is_masked_exactly_where_there_is_land() {
        let (sea, land) = (sea_temperature(&map(6.0)), land_mask(&map(0.0)));
        assert!(sea.iter().zip(&land).all(|(sea, land)| sea.is_nan() == (*land == 1.0)));
        assert!((0.15..0.45).contains(&(land.iter().sum::<f32>() / land.len() as f32)));
    }

    #[test]
    fn a_tile_holds_the_values_of_the_whole_map() {
        let whole = air_temperature(&map(30.0));
        let part = air_temperature(&Tile { rows: 50..53, columns: 97..200, ..map(30.0) });
        let expected: Vec<_> =
            whole.chunks(360).skip(50).take(3).flat_map(|row| &row[97..200]).copied().collect();
        assert_eq!(part, expected);
    }
}
