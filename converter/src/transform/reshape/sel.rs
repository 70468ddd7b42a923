//! `--sel`: keeps the indices at which a coordinate has a value in a range.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use super::Reshaper;
use crate::model::element::{Element, with_element};
use crate::model::{
    Array, DataType, Dataset, Encoding, Number, TimeUnits, ValueRange, ancestors, cf, volume,
};
use crate::source::{Source, natural_order};
use crate::transform::View;
use crate::transform::coordinate::{self, axis_values, for_each_slab};
use crate::transform::view::{Dimensions, Indices, Kept};
use crate::{Error, Result};

/// A longer coordinate holds observations, not the steps of a grid.
const LONGEST_GRID_AXIS: u64 = 1 << 20;

/// A [`ValueRange`], read for one coordinate.
enum Interval {
    Instants(Range<i128>, TimeUnits),
    Numbers(Number, Number),
    Texts(Option<String>, Option<String>),
}

/// `file` without what lies outside the ranges. None if that leaves a coordinate without a value in every group.
pub(super) fn apply(reshaper: &Reshaper, file: Arc<dyn Source>) -> Result<Option<Arc<dyn Source>>> {
    let dataset = file.dataset();
    let mut by_name: BTreeMap<&str, Vec<&ValueRange>> = BTreeMap::new();
    reshaper.reshaping.sel.iter().for_each(|it| by_name.entry(&it.name).or_default().push(it));
    let mut dimensions = Dimensions::new(dataset);
    let (mut found, mut is_empty) = (Vec::new(), false);
    for (name, ranges) in by_name {
        let mut own = Vec::new();
        for coordinate in coordinates(reshaper, dataset, name)? {
            own.push((coordinate, matches(reshaper, &*file, coordinate, &ranges)?));
        }
        if let Some(&(first, _)) = own.first() {
            reshaper.mark_used("--sel", &name);
            coordinate::extent(&*file, first)
                .filter(|_| dataset.arrays[first].shape.len() <= 1)
                .into_iter()
                .for_each(|it| reshaper.remember_extent(name, file.location(), it));
            is_empty |= own.iter().all(|(_, indices)| indices.count() == 0);
        }
        if let Some((scalar, _)) = own
            .iter()
            .find(|(it, indices)| !is_empty && !has_axis(&dataset.arrays[*it]) && indices.count() == 0)
        {
            return Err(Error::Usage(format!(
                "--sel: {name} is inside the range in some groups, and outside it in {}. Choose groups with --group.",
                dataset.arrays[*scalar].path
            )));
        }
        own.retain(|(it, _)| has_axis(&dataset.arrays[*it]));
        separate(dataset, &mut dimensions, &own)?;
        found.extend(own);
    }
    let mut kept = Kept::new();
    for (coordinate, indices) in found {
        let dimension = dimensions.of(coordinate, 0);
        let indices = kept.get(&dimension).map(|it| it.intersect(&indices)).unwrap_or(indices);
        kept.insert(dimension, indices);
    }
    let chosen: Vec<_> = kept.keys().copied().collect();
    if is_empty {
        return Ok(None);
    }
    let mut view = View::editable(file.clone())?;
    view.cut(&dimensions, kept)?;
    // Ranges that each match can still leave nothing together, also through a ragged array.
    let mut lengths: BTreeMap<&str, u64> = BTreeMap::new();
    for (index, array) in view.dataset().arrays.iter().enumerate() {
        for axis in (0..array.shape.len()).filter(|&it| chosen.contains(&dimensions.of(index, it))) {
            let longest = lengths.entry(&array.dimensions[axis].name).or_default();
            *longest = array.shape[axis].max(*longest);
        }
    }
    if lengths.values().any(|it| *it == 0) {
        return Ok(None);
    }
    view.restate_attributes()?;
    Ok(Some(Arc::new(view)))
}

/// NetCDF's `char` has the letters of each text along a last axis.
fn has_letter_axis(array: &Array) -> bool {
    array.data_type == DataType::FixedBytes(1) && !array.shape.is_empty() && !array.is_index_coordinate()
}

fn has_axis(array: &Array) -> bool {
    array.shape.len() > usize::from(has_letter_axis(array))
}

/// The arrays that `name` means. Those that the new root neither holds nor inherits count only if there is no other.
fn coordinates(reshaper: &Reshaper, dataset: &Dataset, name: &str) -> Result<Vec<usize>> {
    let mut found: Vec<_> =
        (0..dataset.arrays.len()).filter(|&it| reshaper.means(name, &dataset.arrays[it].path)).collect();
    let is_near = |index: &usize| {
        let (group, root) = (dataset.arrays[*index].group(), reshaper.root.as_str());
        ancestors(group).any(|it| it == root) || ancestors(root).any(|it| it == group)
    };
    if found.iter().any(is_near) {
        found.retain(is_near);
    }
    if let Some(array) = found
        .iter()
        .map(|&it| &dataset.arrays[it])
        .find(|it| it.shape.len() > 1 + usize::from(has_letter_axis(it)))
    {
        return Err(Error::Usage(format!(
            "--sel: {} lies along {}, and a range needs a coordinate with one dimension. Choose indices, as in --select {}=0:10.",
            array.path,
            array.dimension_names().join(" and "),
            array.dimensions[0].name
        )));
    }
    if found.is_empty() && dataset.arrays.iter().any(|it| it.axis_of(name).is_some()) {
        let along = dataset.arrays.iter().find(|it| it.shape.len() == 1 && it.axis_of(name).is_some());
        let other = along.map(|it| format!("Name a variable along it, such as {}, or choose", it.name()));
        return Err(Error::Usage(format!(
            "--sel: the dimension {name} has no coordinate. {} indices with --select {name}=START:STOP.",
            other.as_deref().unwrap_or("Choose")
        )));
    }
    Ok(found)
}

/// Where coordinates in several groups seem to share a dimension and choose differently, gives each group its own.
fn separate(dataset: &Dataset, dimensions: &mut Dimensions, found: &[(usize, Indices)]) -> Result<()> {
    for (coordinate, indices) in found {
        let dimension = dimensions.of(*coordinate, 0);
        let rivals: Vec<_> = found.iter().filter(|it| dimensions.of(it.0, 0) == dimension).collect();
        if rivals.iter().all(|it| it.1 == *indices) {
            continue;
        }
        let groups: Vec<_> = rivals.iter().map(|it| dataset.arrays[it.0].group()).collect();
        dimensions.split(dataset, dimension, &groups).map_err(|shared| {
            Error::Usage(format!(
                "--sel: {} has other values in each group, and {shared} lies along the same dimension. Name one of them by its path.",
                dataset.arrays[*coordinate].name()
            ))
        })?;
    }
    Ok(())
}

/// The indices at which a coordinate lies in one of `ranges`. A scalar has the one index 0.
fn matches(
    reshaper: &Reshaper,
    file: &dyn Source,
    coordinate: usize,
    ranges: &[&ValueRange],
) -> Result<Indices> {
    let array = &file.dataset().arrays[coordinate];
    let encoding = Encoding::of(array, None);
    let is_grid =
        volume(&array.shape) <= LONGEST_GRID_AXIS && encoding.as_ref().is_some_and(|it| it.time().is_none());
    let values = if is_grid { axis_values(file, coordinate)? } else { Vec::new() };
    let slack = slack(&values);
    let intervals = ranges
        .iter()
        .map(|it| Interval::new(it, array, encoding.as_ref(), slack))
        .collect::<Result<Vec<_>>>()?;
    let (mut indices, mut is_used, mut index) = (Indices::default(), vec![false; ranges.len()], 0);
    let letters = array.shape.last().filter(|_| has_letter_axis(array)).map_or(1, |it| *it as usize);
    let axis = if has_axis(array) { 0 } else { array.shape.len() };
    for_each_slab(file, coordinate, axis, |block| {
        for element in block.bytes().chunks_exact(block.element_size() * letters) {
            let (number, text) =
                (encoding.as_ref().and_then(|it| it.value(element)), coordinate::text(array, block, element));
            let mut is_inside = false;
            for (interval, is_used) in intervals.iter().zip(&mut is_used) {
                let holds = interval.holds(number, text.as_deref());
                (is_inside, *is_used) = (is_inside || holds, *is_used || holds);
            }
            indices.push(index..index + u64::from(is_inside));
            index += 1;
        }
        Ok(())
    })?;
    ranges.iter().zip(is_used).filter(|it| it.1).for_each(|(range, _)| reshaper.mark_used("--sel", range));
    let holds = |value: f64| intervals.iter().any(|it| it.holds(Some(Number::Real(value)), None));
    // 0..180 need not bring -180, nor any range a column that it has already.
    let is_end_at_seam = |it: f64| it % 180.0 == 0.0 && !(holds(it - 1.0) && holds(it + 1.0));
    let is_wanted = |it: f64| holds(it) && !is_end_at_seam(it) && !values.contains(&it);
    let is_turned = |it: &&f64| !holds(**it) && (is_wanted(**it - 360.0) || is_wanted(**it + 360.0));
    let is_closed = ranges.iter().all(|it| it.from.is_some() && it.to.is_some());
    if let Some(value) = values.iter().find(is_turned).filter(|_| cf::is_longitude(array) && is_closed) {
        let wrap = if *value < 0.0 { 360 } else { 180 };
        let turned = if *value < 0.0 { value + 360.0 } else { value - 360.0 };
        return Err(Error::Usage(format!(
            "--sel would leave out {}={value}, which is the same longitude as {turned} and so lies in the range. Pass --wrap-lon {wrap}, or give the range in the file's own longitudes.",
            array.name()
        )));
    }
    Ok(indices)
}

/// How far a value may lie outside a range and count as its end: 30.1 is stored as 30.100000381 in single precision,
/// also where that was widened later. It is always far less than the distance between two values.
fn slack(values: &[f64]) -> f64 {
    let size = values.iter().filter(|it| it.is_finite()).fold(0.0, |size, it| it.abs().max(size));
    let gaps = values.windows(2).map(|it| (it[1] - it[0]).abs()).filter(|it| it.is_finite());
    let gap = gaps.reduce(f64::min).unwrap_or(size.min(1.0) * 1e-4);
    (4.0 * f64::from(f32::EPSILON) * size).min(gap / 100.0)
}

impl Interval {
    fn new(range: &ValueRange, array: &Array, encoding: Option<&Encoding>, slack: f64) -> Result<Self> {
        let ends = [range.from.as_deref(), range.to.as_deref()];
        let refusal = |problem: String| Error::Usage(format!("--sel {range}: {problem}."));
        let Some(encoding) = encoding else {
            return match array.data_type {
                DataType::Text | DataType::Bytes | DataType::FixedBytes(_) => {
                    let is_reversed = ends[0].zip(ends[1]).is_some_and(|(a, b)| natural_order(a, b).is_gt());
                    let [from, to] = if is_reversed { [ends[1], ends[0]] } else { ends };
                    Ok(Self::Texts(from.map(str::to_owned), to.map(str::to_owned)))
                }
                _ => {
                    Err(refusal(format!("{} holds no values that can be compared. Use --select", array.path)))
                }
            };
        };
        if let Some(units) = encoding.time() {
            let period = |text: &str| {
                // A short number would be a year, though whoever types it means a step or a count of days.
                let has_year =
                    text.trim_start_matches('-').bytes().take_while(u8::is_ascii_digit).count() >= 4;
                units.period(text).filter(|_| has_year).ok_or_else(|| {
                    let calendar = encoding.calendar.as_deref().unwrap_or("standard");
                    refusal(format!(
                        "{} holds dates, and {text} is none in its {calendar} calendar. Write 2020, 2020-01, 2020-01-15 or 2020-01-15T06:00, with .. between two",
                        array.path
                    ))
                })
            };
            let [from, to] = ends.map(|it| it.map(period).transpose());
            return Ok(Self::Instants(
                match (from?, to?) {
                    (Some(from), Some(to)) if to.end <= from.start => to.start..from.end,
                    (from, to) => from.map_or(i128::MIN, |it| it.start)..to.map_or(i128::MAX, |it| it.end),
                },
                units,
            ));
        }
        let number = |text: &str| {
            let real = || text.parse().ok().filter(|it: &f64| !it.is_nan()).map(Number::Real);
            text.parse().ok().map(Number::Integer).or_else(real).ok_or_else(|| {
                let units = encoding.units.as_ref().map(|it| format!(" in {it:?}")).unwrap_or_default();
                refusal(format!(
                    "{} holds numbers{units}, and {text} is none. Write a value or FROM..TO, as in 30..60",
                    array.path
                ))
            })
        };
        let [from, to] = ends.map(|it| it.map(number).transpose());
        let (mut from, mut to) =
            (from?.unwrap_or(Number::Real(f64::NEG_INFINITY)), to?.unwrap_or(Number::Real(f64::INFINITY)));
        if from.order(to).is_gt() {
            if cf::is_longitude(array) && from.distance(to) > 180.0 {
                return Err(refusal(format!(
                    "this could mean either way round the Earth. Write the western end first; to cross the end of the axis, move that with --wrap-lon, or give two ranges: {0}={from}..,{0}=..{to}",
                    range.name
                )));
            }
            (from, to) = (to, from);
        }
        let is_packed = encoding.packing != Encoding::UNPACKED;
        if !encoding.scalar.is_float() && !is_packed {
            return Ok(Self::Numbers(from, to));
        }
        let rounded = |it: f64| {
            if is_packed { it } else { with_element!(encoding.scalar, T => T::nearest(it).widen()) }
        };
        let (from, to) = (from.to_f64(), to.to_f64());
        Ok(Self::Numbers(
            Number::Real((from - slack).min(rounded(from))),
            Number::Real((to + slack).max(rounded(to))),
        ))
    }

    fn holds(&self, number: Option<Number>, text: Option<&str>) -> bool {
        match (self, number, text) {
            (Self::Instants(period, units), Some(number), _) => {
                units.instant(number).is_some_and(|it| period.contains(&it))
            }
            (Self::Numbers(from, to), Some(number), _) => {
                from.order(number).is_le() && number.order(*to).is_le()
            }
            (Self::Texts(from, to), _, Some(text)) => {
                from.as_ref().is_none_or(|it| natural_order(it, text).is_le())
                    && to.as_ref().is_none_or(|it| natural_order(text, it).is_le())
            }
            _ => false,
        }
    }
}
