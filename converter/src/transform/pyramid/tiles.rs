//! The layouts of a pyramid: arrays on the map in tiles, and all else as usual.

use super::choose::MOST_CHANNELS;
use super::{LevelArray, Pyramid, Tile};
use crate::Result;
use crate::layout::{Divide, Extent, Layout, LayoutOptions, Shape, ShapeSpec};
use crate::model::{Array, Dataset};

/// The layout of each array of `levels`, whose `level_arrays` come from `base`. The user's `options` outrank the tiles.
pub fn layouts(
    base: &Dataset,
    levels: &Dataset,
    level_arrays: &[LevelArray],
    options: &LayoutOptions,
    pyramid: &Pyramid,
    tile: Tile,
    divide: &Divide<'_>,
) -> Result<Vec<Layout>> {
    let is_map = |array: &Array| pyramid.map_axes(array).len() == 2;
    let mut tiled = options.clone();
    for array in base.arrays.iter().filter(|array| is_map(array)) {
        let axes = pyramid.map_axes(array);
        // A viewer shows one step at a time, with all the channels of each cell.
        let extent = |axis: usize| match axis {
            _ if axes.contains(&axis) => Extent::Length(tile as u64),
            _ if axis < axes[1] => Extent::Length(1),
            _ => Extent::Length(array.shape[axis].clamp(1, MOST_CHANNELS)),
        };
        let shape = Shape::Named(array.dimension_names().into_iter().zip((0..).map(extent)).collect());
        let spec = ShapeSpec { array: None, shape };
        if !tiled.chunks.contains(&spec) {
            tiled.chunks.insert(0, spec);
        }
    }
    let (mut layouts, mut flat, mut arrays) = (Vec::new(), base.clone(), levels.arrays.iter());
    for level in level_arrays.chunk_by(|a, b| a.level == b.level) {
        for (level_array, array) in level.iter().zip(arrays.by_ref()) {
            flat.arrays[level_array.base] =
                Array { path: base.arrays[level_array.base].path.clone(), ..array.clone() };
        }
        let (plain, tiles) = (options.resolve_with(&flat, divide)?, tiled.resolve_with(&flat, divide)?);
        let layout =
            |it: &LevelArray| if is_map(&base.arrays[it.base]) { &tiles } else { &plain }[it.base].clone();
        layouts.extend(level.iter().map(layout));
    }
    Ok(layouts)
}
