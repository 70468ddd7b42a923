//! Keeps `time_coverage_start`, `geospatial_lat_min`, a coordinate's `actual_range` and the like true of a view.

use super::View;
use crate::Result;
use crate::model::coverage::{Quantity, date_like, number_like};
use crate::model::references::{Lookup, named_in};
use crate::model::{Array, Attribute, AxisFinder, AxisNames, Encoding, Role, Scalar, ancestors, cf};
use crate::source::Source;
use crate::transform::coordinate::for_each_slab;

/// One end of a coordinate: a number, or a date with its instant.
#[derive(Clone, PartialEq, PartialOrd)]
enum Limit {
    Number(f64),
    Date(i128, String),
}

/// The least and the greatest, unless all values are missing.
type Limits = Option<[Limit; 2]>;

pub(super) fn restate(view: &mut View) -> Result<()> {
    for group in 0..view.dataset().groups.len() {
        for quantity in Quantity::ALL {
            let attributes = &view.dataset().groups[group].attributes;
            if !quantity.attributes().any(|name| attributes.contains_key(name)) {
                continue;
            }
            let moved = moved_limits(view, &view.dataset().groups[group].path, quantity)?;
            let attributes = &mut view.dataset_mut().groups[group].attributes;
            for (side, limit) in moved.into_iter().enumerate().filter_map(|(side, it)| Some((side, it?))) {
                quantity.dependents()[side].iter().for_each(|name| _ = attributes.shift_remove(name));
                for name in quantity.limits()[side] {
                    let new =
                        attributes.get(*name).zip(limit.as_ref()).and_then(|(old, limit)| match limit {
                            Limit::Number(number) => Some(number_like(old, *number)),
                            Limit::Date(_, date) => date_like(old, date),
                        });
                    match new {
                        Some(new) => _ = attributes.insert(name.to_string(), new),
                        None => _ = attributes.shift_remove(name),
                    }
                }
            }
        }
    }
    restate_actual_ranges(view)
}

/// For each end of `quantity` in `group`: none if it has stayed, and else the new one, if that is known.
fn moved_limits(view: &View, group: &str, quantity: Quantity) -> Result<[Option<Option<Limit>>; 2]> {
    let (dataset, named) = (view.dataset(), AxisNames::default());
    let is_near = |index: &usize| {
        let own = dataset.arrays[*index].group();
        ancestors(own).any(|it| it == group) || ancestors(group).any(|it| it == own)
    };
    let near = || (0..dataset.arrays.len()).filter(is_near);
    let best = near().filter_map(|it| rank(&dataset.arrays[it], quantity)).min();
    let coordinates: Vec<_> =
        near().filter(|&it| best.is_some() && rank(&dataset.arrays[it], quantity) == best).collect();
    if coordinates.is_empty() {
        let roles: &[Role] = match quantity {
            Quantity::Time => &[Role::Time],
            Quantity::Latitude | Quantity::Longitude => &[Role::Y, Role::X],
            Quantity::Vertical => &[Role::Vertical],
        };
        let finder = AxisFinder::new(dataset, &named)?;
        let is_cut = |array: usize| {
            let mut axes = finder.roles(&dataset.arrays[array]).into_iter().enumerate();
            axes.any(|(axis, role)| {
                view.origins[array].indices(axis).is_some() && role.is_some_and(|it| roles.contains(&it))
            })
        };
        let is_cut = near().any(is_cut);
        return Ok([(); 2].map(|()| is_cut.then_some(None)));
    }
    if !coordinates.iter().any(|&it| view.origins[it].is_changed()) {
        return Ok([None, None]);
    }
    let (lookup, mut old, mut new) = (Lookup::new(dataset), None, None);
    for coordinate in coordinates {
        let own = &dataset.arrays[coordinate];
        let mut bounds = ["bounds", "climatology"].into_iter().flat_map(|key| named_in(&own.attributes, key));
        let edges = bounds.find_map(|name| lookup.find(own.group(), name)).unwrap_or(coordinate);
        let is_time = quantity == Quantity::Time;
        include(&mut old, &*view.inner, view.origins[edges].array, view.origins[coordinate].array, is_time)?;
        include(&mut new, view, edges, coordinate, is_time)?;
    }
    let end = |limits: &Limits, side: usize| limits.as_ref().map(|it| it[side].clone());
    Ok([0, 1].map(|side| (end(&old, side) != end(&new, side)).then(|| end(&new, side))))
}

/// How surely an array is the coordinate for `quantity`, the surest least. Levels have none, as the attributes may
/// use another sign or unit.
fn rank(array: &Array, quantity: Quantity) -> Option<u8> {
    let is_one = match quantity {
        Quantity::Time => Encoding::of(array, None).is_some_and(|it| it.time().is_some()),
        Quantity::Latitude => cf::is_latitude(array),
        Quantity::Longitude => cf::is_longitude(array),
        Quantity::Vertical => false,
    };
    let is_time = cf::word(array, "standard_name") == "time" || array.name().eq_ignore_ascii_case("time");
    (is_one && !cf::is_named_like_bounds(array)).then(|| {
        u8::from(!array.is_index_coordinate()) + 2 * u8::from(!is_time) + 4 * u8::from(array.shape.is_empty())
    })
}

/// Widens `limits` by the values of `array`, which takes the units that it lacks from `parent`.
fn include(
    limits: &mut Limits,
    source: &dyn Source,
    array: usize,
    parent: usize,
    is_time: bool,
) -> Result<()> {
    let arrays = &source.dataset().arrays;
    let Some(encoding) = Encoding::of(&arrays[array], Some(&arrays[parent])) else { return Ok(()) };
    let mut ends = None;
    for_each_slab(source, array, 0, |block| {
        let values = block.bytes().chunks_exact(block.element_size()).filter_map(|it| encoding.value(it));
        for value in
            values.filter(|it| (encoding.valid.0..=encoding.valid.1).contains(&it.to_f64()) || is_time)
        {
            let [least, greatest] = ends.get_or_insert([value; 2]);
            *least = std::cmp::min_by(*least, value, |a, b| a.order(*b));
            *greatest = std::cmp::max_by(*greatest, value, |a, b| a.order(*b));
        }
        Ok(())
    })?;
    let limit = |value| match encoding.time().filter(|_| is_time) {
        Some(units) => units.instant(value).map(|it| Limit::Date(it, units.show(it))),
        None => Some(Limit::Number(value.to_f64())),
    };
    for value in ends.into_iter().flatten().filter_map(limit) {
        let [least, greatest] = limits.get_or_insert_with(|| [value.clone(), value.clone()]);
        if value < *least {
            *least = value;
        } else if value > *greatest {
            *greatest = value;
        }
    }
    Ok(())
}

/// That of a data variable still bounds its values, and finding the new one would take a pass over all of them.
fn restate_actual_ranges(view: &mut View) -> Result<()> {
    for index in 0..view.origins.len() {
        let (array, origin) = (&view.dataset().arrays[index], &view.origins[index]);
        let is_outdated = origin.is_changed()
            && (array.is_index_coordinate() || cf::is_longitude(array) || cf::is_named_like_bounds(array));
        let Some(old) = array.attributes.get("actual_range").filter(|_| is_outdated) else { continue };
        let mut limits = None;
        include(&mut limits, view, index, index, false)?;
        let new = match (limits, old.items(), old.scalar) {
            (Some([Limit::Number(least), Limit::Number(greatest)]), [first, last], scalar) => {
                let ends = if first.as_f64() > last.as_f64() { [greatest, least] } else { [least, greatest] };
                let encode = |scalar: Scalar| {
                    let bytes =
                        ends.into_iter().map(|it| scalar.encode(&it.into())).collect::<Option<Vec<_>>>()?;
                    Some(Attribute::numbers(scalar, &bytes.concat()))
                };
                scalar.and_then(encode).or_else(|| encode(Scalar::F64))
            }
            _ => None,
        };
        let attributes = &mut view.dataset_mut().arrays[index].attributes;
        match new {
            Some(new) => _ = attributes.insert("actual_range".into(), new),
            None => _ = attributes.shift_remove("actual_range"),
        }
    }
    Ok(())
}
