//! The dataset of a pyramid: a group for each level, which opens on its own.

use super::{Method, Pyramid, Reduction, conventions};
use crate::Result;
use crate::model::references::{self, naming_attributes, referred};
use crate::model::{Array, Attributes, DataType, Dataset, Group, RANGE_ATTRIBUTES, Scalar, cf};
use crate::source::Source;

/// Attributes that hold for the cells of level 0 alone.
const OF_ONE_GRID: [&str; 3] = ["spatial:transform", "spatial:shape", "spatial:bbox"];

/// Where the values of one array of the store come from.
#[derive(Clone, Debug)]
pub struct LevelArray {
    pub level: usize,
    /// The source's array.
    pub base: usize,
    /// None if it is that array as it is.
    pub reduction: Option<Reduction>,
}

impl LevelArray {
    /// An array of the source, at full resolution.
    pub fn copy(base: usize) -> Self {
        Self { level: 0, base, reduction: None }
    }
}

/// A path of the source inside a level.
fn path_in(level: usize, path: &str) -> String {
    if path.is_empty() { level.to_string() } else { format!("{level}/{path}") }
}

impl Pyramid {
    /// All levels of `source`, in order.
    pub(crate) fn describe(&self, source: &dyn Source) -> Result<(Dataset, Vec<LevelArray>)> {
        let base = source.dataset();
        let root = Group { path: String::new(), attributes: conventions::attributes(self, source)? };
        let (format, unsupported, notes) =
            (base.format.clone(), base.unsupported.clone(), base.notes.clone());
        let mut dataset = Dataset { format, groups: vec![root], arrays: Vec::new(), unsupported, notes };
        let bounds = referred(base, &["bounds"]);
        let unbounded: Vec<_> =
            bounds.iter().filter(|(it, _)| self.leaves_out(&base.arrays[**it])).map(|(_, it)| *it).collect();
        let (mut level_arrays, mut latest) = (Vec::new(), vec![0; base.arrays.len()]);
        let axes = conventions::MapAxis::both(self, source)?;
        for level in 0..usize::from(self.levels) {
            for group in &base.groups {
                let attributes = moved(group.attributes.clone(), level, &axes);
                dataset.groups.push(Group { path: path_in(level, &group.path), attributes });
            }
            for (index, original) in
                base.arrays.iter().enumerate().filter(|(_, it)| level == 0 || !self.leaves_out(it))
            {
                let mut array = original.clone();
                let reduction = self.method(original).filter(|_| level > 0).map(|method| {
                    let (parent, axes) = (latest[index], self.map_axes(original));
                    axes.iter()
                        .for_each(|&axis| array.shape[axis] = dataset.arrays[parent].shape[axis].div_ceil(2));
                    adapt(&mut array, method);
                    Reduction { parent, axes, method, is_circular: self.circular.contains(&original.path) }
                });
                if level > 0 && unbounded.contains(&original.path.as_str()) {
                    array.attributes.shift_remove("bounds");
                }
                (array.path, array.attributes) =
                    (path_in(level, &array.path), moved(array.attributes, level, &axes));
                latest[index] = dataset.arrays.len();
                dataset.arrays.push(array);
                level_arrays.push(LevelArray { level, base: index, reduction });
            }
        }
        Ok((dataset, level_arrays))
    }
}

/// Makes the description of `array` true of what `method` gives.
fn adapt(array: &mut Array, method: Method) {
    // Sums, and coordinates past the last cell, may leave the source's range.
    if matches!(method, Method::Sum | Method::Centres | Method::Edges) {
        array.attributes.retain(|name, _| !RANGE_ATTRIBUTES.contains(&name.as_str()));
    }
    // The middle of two integers need not be an integer.
    if let (Method::Centres | Method::Edges, Some(scalar)) = (method, cf::scalar(array))
        && !scalar.is_float()
    {
        array.mask = array.mask.take().map(|mask| scalar.to_f64(&mask).to_le_bytes().to_vec());
        (array.data_type, array.unwritten) = (DataType::Number(Scalar::F64), None);
        array.attributes.shift_remove("_Unsigned");
    }
}

/// The attributes of a node inside a level.
fn moved(mut attributes: Attributes, level: usize, [y, x]: &[conventions::MapAxis; 2]) -> Attributes {
    for key in naming_attributes() {
        references::rewrite(&mut attributes, key, |name| {
            name.starts_with('/').then(|| format!("/{level}{name}"))
        });
    }
    if level > 0 {
        // GDAL's order: the left edge, its change by column and by row, then the same for the top.
        let scaled = attributes.get("GeoTransform").and_then(|old| {
            let [left, across, x_by_row, top, y_by_column, down] = old.reals()?[..] else { return None };
            let ((columns, more_left), (rows, more_top)) =
                (x.in_level(level, across), y.in_level(level, down));
            let terms = [
                left - across * more_left - x_by_row * more_top,
                across * columns,
                x_by_row * rows,
                top - down * more_top - y_by_column * more_left,
                y_by_column * columns,
                down * rows,
            ];
            Some(old.with_reals(&terms))
        });
        match scaled {
            Some(scaled) => _ = attributes.insert("GeoTransform".into(), scaled),
            None => _ = attributes.shift_remove("GeoTransform"),
        }
        OF_ONE_GRID.into_iter().for_each(|name| _ = attributes.shift_remove(name));
    }
    attributes
}
