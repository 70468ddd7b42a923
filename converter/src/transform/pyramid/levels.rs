//! The dataset of a pyramid: a group for each level, which opens on its own.

use super::{Method, Pyramid, Reduction, conventions};
use crate::Result;
use crate::model::references::{naming_attributes, referred};
use crate::model::{
    Array, Attribute, Attributes, DataType, Dataset, Group, Scalar, VALID_RANGE_ATTRIBUTES, cf,
};
use crate::source::Source;

/// Attributes that hold for the cells of level 0 alone.
const OF_ONE_GRID: [&str; 3] = ["spatial:transform", "spatial:shape", "spatial:bbox"];

/// Where the values of one array of the store come from.
#[derive(Clone, Debug)]
pub struct Member {
    pub level: usize,
    /// The source's array.
    pub base: usize,
    /// None if it is that array as it is.
    pub reduction: Option<Reduction>,
}

impl Member {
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
    pub(crate) fn describe(&self, source: &dyn Source) -> Result<(Dataset, Vec<Member>)> {
        let base = source.dataset();
        let root = Group { path: String::new(), attributes: conventions::attributes(self, source)? };
        let mut dataset = Dataset { groups: vec![root], arrays: Vec::new(), ..base.clone() };
        let bounds = referred(base, &["bounds"]);
        let unbounded: Vec<_> =
            bounds.iter().filter(|(it, _)| self.leaves_out(&base.arrays[**it])).map(|(_, it)| *it).collect();
        let (mut members, mut latest) = (Vec::new(), vec![0; base.arrays.len()]);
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
                members.push(Member { level, base: index, reduction });
            }
        }
        Ok((dataset, members))
    }
}

/// Makes the description of `array` true of what `method` gives.
fn adapt(array: &mut Array, method: Method) {
    // Sums, and coordinates past the last cell, may leave the source's range.
    if matches!(method, Method::Sum | Method::Centres | Method::Edges) {
        array
            .attributes
            .retain(|name, _| !VALID_RANGE_ATTRIBUTES.contains(&name.as_str()) && name != "actual_range");
    }
    // The middle of two whole numbers is none.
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
    let mut rewrite = |name: &str, change: &dyn Fn(&str) -> Option<String>| {
        if let Some(text) = attributes.get(name).and_then(|it| change(it.value.as_str()?)) {
            attributes.insert(name.into(), Attribute::untyped(text));
        }
    };
    for name in naming_attributes() {
        let inside =
            |word: &str| if word.starts_with('/') { format!("/{level}{word}") } else { word.to_owned() };
        rewrite(name, &|text| Some(text.split(' ').map(inside).collect::<Vec<_>>().join(" ")));
    }
    if level > 0 {
        // GDAL's order: the left edge, its change by column and by row, then the same for the top.
        rewrite("GeoTransform", &|text| {
            let terms: Vec<f64> = text.split_whitespace().map(|it| it.parse().ok()).collect::<Option<_>>()?;
            let [left, across, x_by_row, top, y_by_column, down] = terms[..] else { return None };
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
            Some(terms.map(|it| format!("{it:?}")).join(" "))
        });
        attributes.retain(|name, _| !OF_ONE_GRID.contains(&name.as_str()));
    }
    attributes
}
