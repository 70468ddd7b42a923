//! Reads the values of coordinates, and shows places in an array by those values and dates.

use std::fmt;
use std::ops::Range;

use serde::Serialize;

use crate::Result;
use crate::layout::{Grid, Region};
use crate::machine::{MetadataSize, budget};
use crate::model::block::{Block, Scratch, sized};
use crate::model::references::Lookup;
use crate::model::{Array, DataType, Encoding, ancestors, cf, split_path, unpadded, volume};
use crate::source::{ReadPath, Source};

/// How many elements are read at a time, unless one chunk has more.
const SLAB_ELEMENTS: u64 = 1 << 16;
/// A coordinate whose reader needs more than this is not worth reading for a message.
const MOST_BYTES_TO_SHOW: u64 = 32 << 20;
/// Each extent takes two reads, perhaps over a network, and nobody reads a longer list.
const MOST_EXTENTS: usize = 100;
/// How far from an even spacing a coordinate may lie, in cells; and how far if single precision explains it.
const TOLERANCE: f64 = 0.001;
const SINGLE_PRECISION_TOLERANCE: f64 = 0.05;

/// The first and the last value of a coordinate.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Extent {
    pub path: String,
    /// None for a scalar.
    pub dimension: Option<String>,
    pub length: u64,
    /// A date, a number or a text, as `--sel` takes it.
    pub first: String,
    pub last: String,
    /// None for dates.
    pub units: Option<String>,
}

impl fmt::Display for Extent {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let units = self.units.as_ref().map(|it| format!(" {it}")).unwrap_or_default();
        let Self { path, dimension, length, first, last, .. } = self;
        match length {
            1 => write!(f, "{path}: {first}{units}"),
            _ if dimension.as_deref() == Some(split_path(path).1) => {
                write!(f, "{path}: {first} to {last}{units} ({length} values)")
            }
            // Stations and observations are in no order, so these need not be the outermost.
            _ => write!(f, "{path}: first {first}, last {last}{units} ({length} values)"),
        }
    }
}

/// The extent of each index coordinate, and of each other time, latitude or longitude with at most one axis.
/// Those that cannot be read are left out.
pub fn extents(source: &dyn Source) -> Vec<Extent> {
    let arrays = source.dataset().arrays.iter().enumerate();
    let coordinates = arrays.filter(|(_, it)| it.is_index_coordinate() || is_time_or_place(it));
    coordinates.take(MOST_EXTENTS).filter_map(|(index, _)| extent(source, index)).collect()
}

/// The extent of an array with at most one axis.
pub(super) fn extent(source: &dyn Source, array: usize) -> Option<Extent> {
    let own = &source.dataset().arrays[array];
    let length = volume(&own.shape);
    let [first, last] = show_ends(source, array, 0..length)?;
    let is_date = Encoding::of(own, None).is_some_and(|it| it.time().is_some());
    let units = own.text_attribute("units").map(str::trim).filter(|it| !is_date && !["", "1"].contains(it));
    let dimension = own.dimensions.first().map(|it| it.name.clone());
    Some(Extent { path: own.path.clone(), dimension, length, first, last, units: units.map(printable) })
}

/// A `range` along an axis of an array as `--sel` takes it: `time=2024-02-03..2024-02-09`, or `lat=30`.
/// Without a coordinate that can be read, it is shown as `--select` takes it: `x=4:8`, or `x=4`.
pub fn show_range(source: &dyn Source, array: usize, axis: usize, range: Range<u64>) -> String {
    let dataset = source.dataset();
    let own = &dataset.arrays[array];
    let name = &own.dimensions[axis].name;
    let lies_along = |other: &Array| {
        other.shape == [own.shape[axis]]
            && other.dimensions[0].name == *name
            && ancestors(own.group()).any(|it| it == other.group())
    };
    let auxiliary = || dataset.arrays.iter().position(|it| lies_along(it) && is_time_or_place(it));
    let coordinate = Lookup::new(dataset).coordinate(dataset, own, axis).or_else(auxiliary);
    let shown =
        coordinate.and_then(|it| Some((dataset.arrays[it].name(), show_ends(source, it, range.clone())?)));
    match (shown, range.end.saturating_sub(range.start)) {
        (Some((name, [only, _])), 1) => format!("{name}={only}"),
        (Some((name, [first, last])), _) => format!("{name}={first}..{last}"),
        (None, 1) => format!("{name}={}", range.start),
        (None, _) => format!("{name}={}:{}", range.start, range.end),
    }
}

/// [`show_range`] for every axis: `time=2024-02-03, lat=30..60, x=4:8`.
pub fn show_region(source: &dyn Source, array: usize, region: &Region) -> String {
    let axes = region.ranges().enumerate().map(|(axis, range)| show_range(source, array, axis, range));
    axes.collect::<Vec<_>>().join(", ")
}

fn is_time_or_place(array: &Array) -> bool {
    array.shape.len() <= 1
        && (cf::is_latitude(array) || cf::is_longitude(array) || cf::word(array, "units").contains(" since "))
}

fn printable(text: &str) -> String {
    text.chars().take(60).map(|it| if it.is_control() { ' ' } else { it }).collect()
}

/// The first and the last value in a `range` of an array with at most one axis.
fn show_ends(source: &dyn Source, array: usize, range: Range<u64>) -> Option<[String; 2]> {
    let (own, access) = (&source.dataset().arrays[array], source.access(array, ReadPath::Parallel));
    let needed = access.scratch_bytes.saturating_add(access.index_bytes).saturating_add(own.bytes_of(1));
    if range.is_empty() || range.end > volume(&own.shape) || needed > MOST_BYTES_TO_SHOW {
        return None;
    }
    budget::require(&source.location(), needed, &MetadataSize::default()).ok()?;
    let (reader, size) = (source.open(array, ReadPath::Parallel, 0).ok()?, own.data_type.size());
    let show = |index: u64| {
        let region = Region::from_ranges(own.shape.iter().map(|_| index..index + 1));
        let mut bytes = vec![0; size];
        let mut block = Block::new(region, size, &mut bytes);
        reader.read(&mut block.window(), &mut Scratch::default()).ok()?;
        Some(match Encoding::of(own, None) {
            Some(encoding) => encoding.show(block.bytes()),
            None => printable(&text(own, &block, block.bytes())?),
        })
    };
    let first = show(range.start)?;
    let last = if range.end - range.start == 1 { first.clone() } else { show(range.end - 1)? };
    Some([first, last])
}

/// The text in an `element` of `block`, or in a row of characters, without its padding.
pub(super) fn text(array: &Array, block: &Block<'_>, element: &[u8]) -> Option<String> {
    let decode = |bytes: &[u8]| String::from_utf8_lossy(unpadded(bytes)).trim().to_owned();
    match array.data_type {
        DataType::Text | DataType::Bytes => Some(block.heap().with(element, decode)),
        DataType::FixedBytes(_) => Some(decode(element)),
        _ => None,
    }
}

/// Visits a whole array in order, in slabs that are cut along `axis` at the edges of its chunks.
pub(super) fn for_each_slab(
    source: &dyn Source,
    array: usize,
    axis: usize,
    mut visit: impl FnMut(&Block<'_>) -> Result<()>,
) -> Result<()> {
    let (own, access) = (&source.dataset().arrays[array], source.access(array, ReadPath::Parallel));
    let (whole, size) = (Region::whole(&own.shape), own.data_type.size());
    if whole.volume() == 0 {
        return Ok(());
    }
    let mut grid = Grid::regular(&own.shape);
    if let Some(cuts) = access.grid.0.get(axis) {
        let cell = (whole.volume() / own.shape[axis]).saturating_mul(cuts.longest());
        grid.0[axis] = cuts.grouped((SLAB_ELEMENTS / cell.max(1)).max(1));
    }
    let slab = own.bytes_of(volume(&grid.largest_cell()).min(whole.volume()));
    let needed = slab.saturating_add(access.scratch_bytes).saturating_add(access.index_bytes);
    budget::require(&source.location(), needed, &MetadataSize::default())?;
    let reader = source.open(array, ReadPath::Parallel, 0)?;
    let (mut buffer, mut scratch) = (Vec::new(), Scratch::default());
    for region in grid.split(&whole) {
        let bytes = sized(&mut buffer, region.volume() as usize * size);
        let mut block = Block::new(region, size, bytes);
        reader.read(&mut block.window(), &mut scratch)?;
        visit(&block)?;
    }
    Ok(())
}

/// The unpacked values of a coordinate, with NaN for missing ones. Empty if it holds no numbers.
pub(super) fn axis_values(source: &dyn Source, array: usize) -> Result<Vec<f64>> {
    let (own, mut values) = (&source.dataset().arrays[array], Vec::new());
    let Some(encoding) = Encoding::of(own, None) else { return Ok(values) };
    budget::require(&source.location(), volume(&own.shape).saturating_mul(16), &MetadataSize::default())?;
    for_each_slab(source, array, 0, |block| {
        let value = |element| encoding.number(element).and_then(|it| encoding.unpack(it));
        let elements = block.bytes().chunks_exact(block.element_size());
        values.extend(elements.map(|it| value(it).map_or(f64::NAN, |it| it.to_f64())));
        Ok(())
    })?;
    Ok(values)
}

/// The outer edge of the first cell and the step, if the centres `values` are evenly spaced.
pub(super) fn spacing(values: &[f64]) -> Option<(f64, f64)> {
    let [first, .., last] = *values else { return None };
    let step = (last - first) / (values.len() - 1) as f64;
    // Longitudes that were wrapped keep the rounding that they had near 360.
    let size = first.abs().max(last.abs()).max((last - first).abs());
    let rounding = 2.0 * f64::from(f32::EPSILON) * size;
    let tolerance = (TOLERANCE * step.abs()).max(rounding.min(SINGLE_PRECISION_TOLERANCE * step.abs()));
    let is_even =
        values.iter().zip(0..).all(|(it, index)| (first + step * f64::from(index) - it).abs() <= tolerance);
    (is_even && step.is_normal()).then_some((first - step / 2.0, step))
}
