//! Keeps GDAL's `GeoTransform` and the attributes of Zarr's `spatial` convention true of a map that is cut or
//! wrapped. What cannot be made true is removed.

use serde_json::{Value, json};

use super::View;
use crate::Result;
use crate::model::references::{Lookup, named_in};
use crate::model::{
    Attribute, Attributes, AxisFinder, AxisNames, Dataset, Finding, Role, Scalar, ancestors, cf,
};
use crate::source::Source;
use crate::transform::coordinate::{axis_values, spacing};

const GEO_TRANSFORM: &str = "GeoTransform";
const TRANSFORM: &str = "spatial:transform";
const SHAPE: &str = "spatial:shape";
const BBOX: &str = "spatial:bbox";
const MULTISCALES: &str = "multiscales";

/// The cells that are left of one axis of a map, where they still lie side by side.
#[derive(Clone, Copy, PartialEq)]
struct Span {
    start: u64,
    length: u64,
    whole: u64,
    /// From the first value of the coordinate to the last; zero without a coordinate.
    direction: f64,
    /// The whole turns that wrapping added to the first cell, in degrees.
    turn: f64,
}

impl Span {
    fn is_unchanged(self) -> bool {
        (self.start, self.length, self.turn) == (0, self.whole, 0.0)
    }

    /// How many cells go before the origin of a `GeoTransform` with this `step`. GDAL writes NetCDF from the bottom
    /// up, and its transform from the top down.
    fn skipped(self, step: f64) -> Option<f64> {
        let is_flipped = step * self.direction < 0.0;
        Some(if is_flipped { self.whole.checked_sub(self.start + self.length)? } else { self.start } as f64)
    }
}

/// Along y and x; none where the cells are not side by side.
type Map = Option<[Span; 2]>;

pub(super) fn restate(view: &mut View) -> Result<()> {
    let (dataset, named) = (view.dataset(), AxisNames::default());
    let is_placed = |attributes: &Attributes| {
        [GEO_TRANSFORM, TRANSFORM, SHAPE, BBOX].iter().any(|name| attributes.contains_key(*name))
    };
    let (lookup, finder) = (Lookup::new(dataset), AxisFinder::new(dataset, &named)?);
    let arrays =
        dataset.arrays.iter().enumerate().map(|(index, it)| (Some(index), it.group(), &it.attributes));
    let groups = dataset.groups.iter().map(|it| (None, it.path.as_str(), &it.attributes));
    let mut changes = Vec::new();
    for (node, (array, group, attributes)) in
        arrays.chain(groups).enumerate().filter(|(_, it)| is_placed(it.2))
    {
        let mut maps = Vec::new();
        let mut seen = Vec::new();
        for user in described(dataset, &lookup, array, group) {
            let Some(axes) = map_axes(dataset, &finder, attributes, user) else { continue };
            let own = &dataset.arrays[user];
            let key = axes.map(|axis| (own.group(), &own.dimensions[axis].name));
            if !seen.contains(&key) {
                seen.push(key);
                let [y, x] = axes.map(|axis| span(view, &lookup, user, axis));
                maps.push(y?.zip(x?).map(|(y, x)| [y, x]));
            }
        }
        let is_unchanged = |map: &Map| map.is_some_and(|it| it.into_iter().all(Span::is_unchanged));
        if !maps.iter().all(is_unchanged) {
            changes.push((node, maps[0].filter(|_| maps.iter().all(|it| *it == maps[0]))));
        }
    }
    let Dataset { arrays, groups, notes, .. } = view.dataset_mut();
    for (node, map) in changes {
        let (removed, path) = match node.checked_sub(arrays.len()) {
            Some(group) => (rewrite(&mut groups[group].attributes, map), &groups[group].path),
            None => (rewrite(&mut arrays[node].attributes, map), &arrays[node].path),
        };
        if !removed.is_empty() {
            let reason =
                format!("left out {}, which cannot describe the cells that are kept", removed.join(", "));
            notes.push(Finding::new(path, reason));
        }
    }
    Ok(())
}

/// The arrays that the attributes of an `array`, or else of a `group`, may describe.
fn described(dataset: &Dataset, lookup: &Lookup<'_>, array: Option<usize>, group: &str) -> Vec<usize> {
    let all = || 0..dataset.arrays.len();
    if let Some(own) = array.filter(|&it| dataset.arrays[it].shape.len() >= 2) {
        return vec![own];
    }
    let refers = |user: &usize| {
        let user = &dataset.arrays[*user];
        named_in(&user.attributes, "grid_mapping").any(|name| lookup.find(user.group(), name) == array)
    };
    let users: Vec<_> = all().filter(|it| array.is_some() && refers(it)).collect();
    let is_inside = |user: &usize| ancestors(dataset.arrays[*user].group()).any(|it| it == group);
    if users.is_empty() { all().filter(is_inside).collect() } else { users }
}

/// The y and x axes of an array: those that `spatial:dimensions` names, those with these roles, or the last two.
fn map_axes(
    dataset: &Dataset,
    finder: &AxisFinder<'_>,
    placing: &Attributes,
    array: usize,
) -> Option<[usize; 2]> {
    let array = &dataset.arrays[array];
    let above = ancestors(array.group()).filter_map(|path| dataset.groups.iter().find(|it| it.path == path));
    let mut sources = [placing, &array.attributes].into_iter().chain(above.map(|it| &it.attributes));
    if let Some([.., y, x]) = sources.find_map(|it| it.get("spatial:dimensions")).map(Attribute::items) {
        let axis = |name: &Value| array.axis_of(name.as_str()?);
        let is_known = |name: &Value| {
            dataset.arrays.iter().any(|it| name.as_str().is_some_and(|name| it.axis_of(name).is_some()))
        };
        match axis(y).zip(axis(x)) {
            Some((y, x)) => return Some([y, x]),
            None if is_known(y) && is_known(x) => return None,
            None => {}
        }
    }
    let roles = finder.roles(array);
    let by_role = |role| roles.iter().position(|it| *it == Some(role));
    let last_two = || {
        let y = array.shape.len().checked_sub(2)?;
        let is_bounds = cf::is_named_like_bounds(array);
        (roles[y..] == [None, None] && !is_bounds).then_some([y, y + 1])
    };
    by_role(Role::Y).zip(by_role(Role::X)).map(|(y, x)| [y, x]).or_else(last_two)
}

fn span(view: &View, lookup: &Lookup<'_>, array: usize, axis: usize) -> Result<Option<Span>> {
    let (dataset, origin) = (view.dataset(), &view.origins[array]);
    let own = &dataset.arrays[array];
    let (length, whole) = (own.shape[axis], view.inner.dataset().arrays[origin.array].shape[axis]);
    let indices = origin.indices(axis);
    let start = indices.and_then(|it| it.runs().next()).map_or(0, |it| it.start);
    let mut span = Span { start, length, whole, direction: 0.0, turn: 0.0 };
    let is_wrapped = |it: &usize| {
        view.origins[*it].computation.is_some()
            && cf::is_longitude(&dataset.arrays[*it])
            && dataset.arrays[*it].dimensions == own.dimensions[axis..=axis]
    };
    let wrapped = (0..dataset.arrays.len()).find(is_wrapped);
    let coordinate = wrapped.or_else(|| lookup.coordinate(dataset, own, axis));
    let old = coordinate
        .map(|it| axis_values(&*view.inner, view.origins[it].array))
        .transpose()?
        .unwrap_or_default();
    span.direction = old.last().zip(old.first()).map_or(0.0, |(last, first)| last - first);
    if !span.direction.is_finite() {
        span.direction = 0.0;
    }
    let Some(wrapped) = wrapped else {
        return Ok(indices.is_none_or(|it| it.as_range().is_some()).then_some(span));
    };
    let new = axis_values(view, wrapped)?;
    let is_regular =
        spacing(&old).zip(spacing(&new)).is_some_and(|(a, b)| (a.1 - b.1).abs() < 1e-3 * a.1.abs());
    Ok(is_regular.then(|| Span { turn: 360.0 * ((new[0] - old[start as usize]) / 360.0).round(), ..span }))
}

/// Gives the names of the attributes that it had to remove.
fn rewrite(attributes: &mut Attributes, map: Map) -> Vec<&'static str> {
    let transform = map.zip(attributes.get(TRANSFORM)).and_then(|([y, x], old)| {
        let terms = old.reals()?;
        let [a, b, c, d, e, f, ..] = terms[..] else { return None };
        let (column, row) = (x.start as f64, y.start as f64);
        Some(
            [&[a, b, c + a * column + b * row + x.turn, d, e, f + d * column + e * row], &terms[6..]]
                .concat(),
        )
    });
    let is_node = attributes.get("spatial:registration").is_some_and(|it| it.value == "node");
    let bbox = map.zip(attributes.get(BBOX)).and_then(|(map, old)| match &transform {
        Some(terms) => Some(bbox_of_transform(terms, map, is_node)),
        None => cut_bbox(&old.reals()?, map, is_node),
    });
    let geo_transform = map.zip(attributes.get(GEO_TRANSFORM)).and_then(|(map, old)| geo_transform(old, map));
    let mut removed = Vec::new();
    for (name, value) in [
        (GEO_TRANSFORM, geo_transform),
        (TRANSFORM, transform.map(Value::from)),
        (SHAPE, map.map(|[y, x]| json!([y.length, x.length]))),
        (BBOX, bbox.map(|it| json!(it))),
    ] {
        let Some(old) = attributes.get(name) else { continue };
        let scalar = old.scalar.map(|it| if name == SHAPE { it } else { Scalar::F64 });
        match value {
            Some(value) => _ = attributes.insert(name.into(), Attribute { value, scalar }),
            None => removed.extend(attributes.shift_remove(name).map(|_| name)),
        }
    }
    // The levels of a pyramid are cut at different places, if at all.
    let layout = attributes.get_mut(MULTISCALES).and_then(|it| it.value.get_mut("layout")?.as_array_mut());
    for level in layout.into_iter().flatten().filter_map(Value::as_object_mut) {
        level.retain(|name, _| ![TRANSFORM, SHAPE].contains(&name.as_str()));
    }
    removed
}

/// GDAL's order: the left edge, its change by column and by row, then the same for the top.
fn geo_transform(old: &Attribute, [y, x]: [Span; 2]) -> Option<Value> {
    let [left, across, x_by_row, top, y_by_column, down] = old.reals()?[..] else { return None };
    let (column, row) = (x.skipped(across)?, y.skipped(down)?);
    let (left, top) =
        (left + across * column + x_by_row * row + x.turn, top + y_by_column * column + down * row);
    Some(old.with_reals(&[left, across, x_by_row, top, y_by_column, down]).value)
}

fn bbox_of_transform(terms: &[f64], [y, x]: [Span; 2], is_node: bool) -> [f64; 4] {
    let [rows, columns] = [y, x].map(|it| it.length.saturating_sub(is_node.into()) as f64);
    let extent = |[by_column, by_row, origin]: [f64; 3], pick: fn(f64, f64) -> f64| {
        origin + pick(0.0, by_column * columns) + pick(0.0, by_row * rows)
    };
    let (east, north) = ([terms[0], terms[1], terms[2]], [terms[3], terms[4], terms[5]]);
    [extent(east, f64::min), extent(north, f64::min), extent(east, f64::max), extent(north, f64::max)]
}

/// Without a transform, only the coordinate of an axis that is cut tells which end of the box went.
fn cut_bbox(old: &[f64], [y, x]: [Span; 2], is_node: bool) -> Option<[f64; 4]> {
    let [west, south, east, north] = old[..] else { return None };
    let cut = |low: f64, high: f64, span: Span| {
        if span.is_unchanged() {
            return Some((low, high));
        }
        let cells = |length: u64| length.saturating_sub(is_node.into()) as f64;
        let step = (high - low) / cells(span.whole);
        let low = low + step * span.skipped(1.0)? + span.turn;
        (span.direction != 0.0).then(|| (low, low + step * cells(span.length)))
    };
    let ((west, east), (south, north)) = (cut(west, east, x)?, cut(south, north, y)?);
    Some([west, south, east, north])
}
