//! The root's attributes: the Zarr conventions `multiscales`, `spatial` and `proj`, version 0.1.
//!
//! <https://github.com/zarr-conventions/multiscales>

use serde_json::{Value, json};

use super::crs::reference_system;
use super::{Method, Pyramid};
use crate::Result;
use crate::model::references::Lookup;
use crate::model::{Array, Attribute, Attributes, Dataset, cf};
use crate::source::Source;
use crate::transform::coordinate::{axis_values, spacing};

const MULTISCALES: [&str; 3] =
    ["multiscales", "d35379db-88df-4056-af3a-620245f8e347", "Multiscale layout of zarr datasets"];
const SPATIAL: [&str; 3] =
    ["spatial", "689b58e2-cf7b-45e0-9fff-9cfc0883d6b4", "Spatial coordinate information"];
const PROJ: [&str; 3] = [
    "proj",
    "f17cb550-5864-4468-aeb7-f3180cfb622f",
    "Coordinate reference system information for geospatial data",
];

/// The array that the conventions describe, with its y and x axes. It stays the same as a store grows.
fn main_array<'a>(pyramid: &Pyramid, dataset: &'a Dataset) -> Option<(&'a Array, [usize; 2])> {
    let on_map = |array: &'a Array| {
        let axis = |name: &str| array.axis_of(name);
        Some((array, [axis(&pyramid.y)?, axis(&pyramid.x)?]))
    };
    dataset.arrays.iter().rev().filter_map(on_map).max_by_key(|(array, axes)| {
        let cells = axes.map(|axis| array.shape[axis]);
        (
            cells,
            pyramid.methods.contains_key(&array.path),
            array.attributes.contains_key("grid_mapping"),
            array.shape.len(),
        )
    })
}

/// How many cells of the source one cell of `level` spans along an axis. A single cell is not halved again.
fn scale(length: u64, level: usize) -> u64 {
    length.next_power_of_two().min(1 << level.min(63))
}

/// [`scale`] along y and x.
fn scales(pyramid: &Pyramid, dataset: &Dataset, level: usize) -> [f64; 2] {
    main_array(pyramid, dataset)
        .map_or([1.0; 2], |(array, axes)| axes.map(|axis| scale(array.shape[axis], level) as f64))
}

/// One axis of the main array's map.
#[derive(Clone, Copy)]
pub struct MapAxis {
    length: u64,
    /// From the first value of its coordinate to the last; zero if it has none.
    span: f64,
}

impl MapAxis {
    /// Along y and x.
    pub fn both(pyramid: &Pyramid, source: &dyn Source) -> Result<[Self; 2]> {
        let (dataset, mut both) = (source.dataset(), [Self { length: 1, span: 0.0 }; 2]);
        let Some((array, axes)) = main_array(pyramid, dataset) else { return Ok(both) };
        for ((own, axis), coordinate) in both.iter_mut().zip(axes).zip(coordinates(pyramid, dataset, array)) {
            let values = coordinate.map(|index| axis_values(source, index)).transpose()?.unwrap_or_default();
            let span = values.last().zip(values.first()).map_or(0.0, |(last, first)| last - first);
            *own = Self { length: array.shape[axis], span };
        }
        Ok(both)
    }

    /// How many cells of the source one cell of `level` spans, and by how many the origin of a transform with this
    /// `step` moves outwards. An odd axis grows at its end. That is where the origin lies if the data runs against the
    /// transform, as in GDAL's NetCDF files.
    pub fn in_level(self, level: usize, step: f64) -> (f64, f64) {
        let scale = scale(self.length, level);
        let padding = self.length.next_multiple_of(scale) - self.length;
        (scale as f64, if step * self.span < 0.0 { padding as f64 } else { 0.0 })
    }
}

/// The y and x coordinates of `array`.
fn coordinates(pyramid: &Pyramid, dataset: &Dataset, array: &Array) -> [Option<usize>; 2] {
    let lookup = Lookup::new(dataset);
    let find = |name: &String| lookup.find(array.group(), name);
    [&pyramid.y, &pyramid.x].map(|name| find(name).filter(|&it| dataset.arrays[it].is_index_coordinate()))
}

fn declaration([name, uuid, description]: [&str; 3]) -> Value {
    json!({
        "uuid": uuid,
        "name": name,
        "description": description,
        "schema_url": format!("https://raw.githubusercontent.com/zarr-conventions/{name}/refs/tags/v0.1/schema.json"),
        "spec_url": format!("https://github.com/zarr-conventions/{name}/blob/v0.1/README.md"),
    })
}

/// The method of all data on the map, in the convention's words, if they have the same.
fn common_method(pyramid: &Pyramid) -> Option<String> {
    let mut methods = pyramid.methods.values().filter(|it| !matches!(it, Method::Centres | Method::Edges));
    let first = methods.next()?;
    methods
        .all(|it| it == first)
        .then(|| if *first == Method::Mean { "average".into() } else { first.to_string() })
}

/// The attributes of the root of a pyramid over `source`.
pub fn attributes(pyramid: &Pyramid, source: &dyn Source) -> Result<Attributes> {
    let dataset = source.dataset();
    let Some((array, axes)) = main_array(pyramid, dataset) else { return Ok(Attributes::new()) };
    let coordinates = coordinates(pyramid, dataset, array);
    let system = reference_system(dataset, array, axes, coordinates.map(|it| Some(&dataset.arrays[it?])));
    // A transform is in the units of the reference system, which kilometres and scan angles seldom are.
    let is_in_system = |index: &usize| {
        let units = cf::word(&dataset.arrays[*index], "units");
        system.is_none() || !["km", "kilomet", "rad"].iter().any(|it| units.starts_with(it))
    };
    let [rows, columns] =
        coordinates.map(|it| it.filter(is_in_system).map(|index| axis_values(source, index)).transpose());
    let placed = rows?.as_deref().and_then(spacing).zip(columns?.as_deref().and_then(spacing));
    let transform = |level: usize| {
        let (((top, down), (left, across)), [rows, columns]) = (placed?, scales(pyramid, dataset, level));
        Some([across * columns, 0.0, left, 0.0, down * rows, top])
    };
    let shape = |level: usize| axes.map(|axis| array.shape[axis].div_ceil(scale(array.shape[axis], level)));
    let entry = |level: usize| {
        let mut entry = json!({"asset": level.to_string()});
        let mut factors = vec![1.0; array.shape.len()];
        if let Some(before) = level.checked_sub(1) {
            entry["derived_from"] = before.to_string().into();
            axes.iter()
                .zip(shape(before))
                .for_each(|(&axis, length)| factors[axis] = scale(length, 1) as f64);
        }
        let shifts: Vec<_> = factors.iter().map(|factor| (factor - 1.0) / 2.0).collect();
        entry["transform"] = json!({"scale": factors, "translation": shifts});
        entry["spatial:shape"] = json!(shape(level));
        transform(level).into_iter().for_each(|it| entry["spatial:transform"] = json!(it));
        entry
    };
    let mut multiscales = json!({"layout": (0..usize::from(pyramid.levels)).map(entry).collect::<Value>()});
    common_method(pyramid).into_iter().for_each(|it| multiscales["resampling_method"] = it.into());
    let declared = [MULTISCALES, SPATIAL].into_iter().chain(system.is_some().then_some(PROJ));
    let mut values = vec![
        ("zarr_conventions", declared.map(declaration).collect()),
        ("multiscales", multiscales),
        ("spatial:dimensions", json!([pyramid.y, pyramid.x])),
        ("spatial:registration", json!("pixel")),
    ];
    if let Some([across, _, left, _, down, top]) = transform(0) {
        let (bottom, right) = (top + down * shape(0)[0] as f64, left + across * shape(0)[1] as f64);
        values.push((
            "spatial:bbox",
            json!([left.min(right), top.min(bottom), left.max(right), top.max(bottom)]),
        ));
    }
    values.extend(system.map(|(name, text)| (name, text.into())));
    Ok(values.into_iter().map(|(name, value)| (name.to_owned(), Attribute::untyped(value))).collect())
}
