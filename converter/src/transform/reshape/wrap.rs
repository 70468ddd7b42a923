//! `--wrap-lon`: moves longitudes by whole turns, and rolls the data so that an axis of them stays in order.

use std::collections::HashMap;
use std::sync::Arc;

use super::Reshaper;
use crate::error::Place;
use crate::layout::Region;
use crate::model::element::{Element, with_element};
use crate::model::references::{Lookup, named_in};
use crate::model::{
    Array, DataType, Dataset, Encoding, Finding, Number, Scalar, VALID_RANGE_ATTRIBUTES, WrapLon, cf,
};
use crate::source::Source;
use crate::transform::View;
use crate::transform::coordinate::axis_values;
use crate::transform::view::{Computation, Dimensions, Indices, Kept};
use crate::{Error, Result};

const TURN: f64 = 360.0;
/// Longitudes this close are one meridian. It is more than the rounding of a float32 near 360.
const SAME_MERIDIAN: f64 = 1e-4;

/// A column that a global grid repeats after a full turn, as at 0 and 360. Only `kept` is shown.
#[derive(Clone, Copy)]
struct Repeat {
    kept: u64,
    dropped: u64,
    /// Those of the two columns in the file.
    longitudes: [f64; 2],
}

pub(super) fn apply(reshaper: &Reshaper, file: Arc<dyn Source>, wrap: WrapLon) -> Result<Arc<dyn Source>> {
    let (dataset, west) = (file.dataset(), wrap.west());
    let longitudes = longitudes(dataset);
    if longitudes.is_empty() {
        return Ok(file);
    }
    reshaper.mark_used("--wrap-lon", &"");
    let (dimensions, mut view) = (Dimensions::new(dataset), View::editable(file.clone())?);
    let (mut kept, mut repeats) = (Kept::new(), HashMap::new());
    for &(index, bounds) in &longitudes {
        let array = &dataset.arrays[index];
        let values = if may_be_axis(dataset, array) { Some(axis_values(&*file, index)?) } else { None };
        if let Some(values) = values.filter(|it| array.is_index_coordinate() || is_monotonic(it)) {
            // A grid from -180 to 180 is as it should be, though it has one meridian twice.
            let is_inside =
                |it: &f64| shift(*it, west) == 0.0 || (*it == west + TURN && values.contains(&west));
            if values.iter().all(is_inside) && (values.is_sorted() || values.iter().rev().is_sorted()) {
                continue;
            }
            let (order, repeated) = order(&values, west, array)?;
            kept.insert(dimensions.of(index, 0), order);
            if !repeated.is_empty() {
                let reason = "repeats itself after a full turn; each such column is stored once";
                view.dataset_mut().notes.push(Finding::remark(&array.path, reason));
                repeats.insert(dimensions.of(index, 0), (index, repeated));
            }
        }
        for own in [index].into_iter().chain(bounds) {
            turn(&mut view, &*file, own, (own != index).then_some(index), west);
        }
    }
    for (index, array) in dataset.arrays.iter().enumerate() {
        let is_longitude = longitudes.iter().any(|&(own, bounds)| own == index || bounds == Some(index));
        let mut axes = dimensions.all_of(index).iter().enumerate();
        if let Some((axis, (coordinate, repeated))) =
            axes.find_map(|(axis, it)| Some((axis, repeats.get(it)?))).filter(|_| !is_longitude)
        {
            let name = &dataset.arrays[*coordinate].dimensions[0].name;
            let place = Place::file(file.location()).variable(&array.path);
            view.compute(
                index,
                comparison(array, axis, repeated.clone(), name, place)?.with_companion(index),
            );
        }
    }
    view.cut(&dimensions, kept)?;
    view.restate_attributes()?;
    Ok(Arc::new(view))
}

/// Each array of longitudes, with its bounds.
fn longitudes(dataset: &Dataset) -> Vec<(usize, Option<usize>)> {
    let lookup = Lookup::new(dataset);
    let is_number = |array: &Array| Encoding::of(array, None).is_some_and(|it| it.scalar != Scalar::Bool);
    let bounds = |array: &Array| {
        let usual = ["_bnds", "_bounds"].map(|suffix| format!("{}{suffix}", array.name()));
        let mut names = named_in(&array.attributes, "bounds").chain(usual.iter().map(String::as_str));
        names.find_map(|name| lookup.find(array.group(), name)).filter(|&it| {
            let bounds = &dataset.arrays[it];
            is_number(bounds) && bounds.shape.split_last().is_some_and(|(_, cells)| cells == array.shape)
        })
    };
    let is_longitude = |array: &Array| {
        cf::is_longitude(array) && is_number(array) && cf::word(array, "standard_name") != "grid_longitude"
    };
    let arrays = dataset.arrays.iter().enumerate().filter(|(_, it)| is_longitude(it));
    let mut found: Vec<_> = arrays.map(|(index, array)| (index, bounds(array))).collect();
    let all_bounds: Vec<_> = found.iter().filter_map(|(_, bounds)| *bounds).collect();
    found.retain(|(index, _)| !all_bounds.contains(index));
    found
}

/// Whether the longitudes can be an axis of a grid. Those of stations or of a track share their dimension with
/// latitudes, and keep their order.
fn may_be_axis(dataset: &Dataset, array: &Array) -> bool {
    let [dimension] = &array.dimensions[..] else { return false };
    let latitudes = || dataset.arrays.iter().filter(|it| cf::is_latitude(it));
    let is_own_axis =
        |it: &Array| it.is_index_coordinate() && it.name() == dimension.name && cf::is_longitude(it);
    array.is_index_coordinate()
        || (latitudes().any(|it| it.shape.len() == 1)
            && latitudes().all(|it| it.axis_of(&dimension.name).is_none())
            && !dataset.arrays.iter().any(is_own_axis))
}

fn is_monotonic(values: &[f64]) -> bool {
    values.is_sorted_by(|a, b| a < b) || values.is_sorted_by(|a, b| a > b)
}

/// What to add to `longitude` to bring it into the turn that starts at `west`.
fn shift(longitude: f64, west: f64) -> f64 {
    let shift = -TURN * ((longitude - west) / TURN).floor();
    // A rounding error below the western end must not send a column to the eastern one.
    if longitude + shift > west + TURN - SAME_MERIDIAN / 4.0 && shift > 0.0 { shift - TURN } else { shift }
}

/// The indices of an axis in the order of their wrapped `values`, which fall if they fell, and the columns that repeat.
fn order(values: &[f64], west: f64, array: &Array) -> Result<(Indices, Vec<Repeat>)> {
    if !values.iter().all(|it| it.is_finite()) {
        return Err(Error::Usage(format!(
            "--wrap-lon: variable {} has missing longitudes, so its columns have no order. Leave the option out.",
            array.path
        )));
    }
    let wrapped = |index: u64| values[index as usize] + shift(values[index as usize], west);
    let mut order: Vec<_> = (0..values.len() as u64).collect();
    order.sort_by(|a, b| wrapped(*a).total_cmp(&wrapped(*b)));
    let mut repeats = Vec::new();
    order.dedup_by(|later, earlier| {
        let is_turn_apart = (values[*later as usize] - values[*earlier as usize]).abs() > TURN / 2.0;
        let is_repeat = is_turn_apart && wrapped(*later) - wrapped(*earlier) < SAME_MERIDIAN;
        repeats.extend(is_repeat.then_some(Repeat {
            kept: *earlier,
            dropped: *later,
            longitudes: [*earlier, *later].map(|it| values[it as usize]),
        }));
        is_repeat
    });
    if values.len() > 1 && values.is_sorted_by(|a, b| a > b) {
        order.reverse();
    }
    Ok((order.into_iter().map(|it| it..it + 1).collect(), repeats))
}

/// Has `view` wrap the longitudes in `array`. Bounds move by the same turns as the `centres` of their cells.
fn turn(view: &mut View, file: &dyn Source, array: usize, centres: Option<usize>, west: f64) {
    let encoding = |index: usize| Encoding::of(&file.dataset().arrays[index], None);
    let Some((own, of_centres)) = encoding(array).zip(encoding(centres.unwrap_or(array))) else { return };
    let is_roomy = own.scalar == own.stored && own.scalar.kind() != 'u' && own.scalar.size() >= 2;
    let keeps_type = is_roomy && own.packing == Encoding::UNPACKED;
    let target = if keeps_type { own.stored } else { Scalar::F64 };
    let described = &mut view.dataset_mut().arrays[array];
    VALID_RANGE_ATTRIBUTES.into_iter().for_each(|name| _ = described.attributes.shift_remove(name));
    if !keeps_type {
        for name in ["scale_factor", "add_offset", "_Unsigned", "missing_value"] {
            described.attributes.shift_remove(name);
        }
        (described.data_type, described.mask) = (DataType::Number(target), target.encode(&"NaN".into()));
        (described.unwritten, described.storage.fill) = (None, None);
    }
    let computation = Computation::new(move |batch, output| {
        let (mut cells, mut per_cell) = (batch.region.clone(), 1);
        let centre_bytes = match centres {
            Some(_) => {
                (_, per_cell) = (cells.start.pop(), cells.shape.pop().unwrap_or(1) as usize);
                batch.read_companion(&cells)?
            }
            None => Vec::new(),
        };
        let centre_bytes = if centres.is_some() { &centre_bytes[..] } else { batch.elements };
        let centres = centre_bytes
            .chunks_exact(of_centres.stored.size())
            .flat_map(|it| std::iter::repeat_n(it, per_cell));
        let elements =
            batch.elements.chunks_exact(own.stored.size()).zip(output.chunks_exact_mut(target.size()));
        for ((element, out), centre) in elements.zip(centres) {
            // A longitude beyond two turns is a fill that the file has not declared.
            let centre = of_centres.value(centre).map(Number::to_f64).filter(|it| it.abs() <= 2.0 * TURN);
            let moved = own.value(element).map(|it| it.to_f64() + centre.map_or(0.0, |it| shift(it, west)));
            match moved.filter(|_| centre.is_some() || !keeps_type) {
                None if keeps_type => out.copy_from_slice(element),
                value => with_element!(target, T => T::nearest(value.unwrap_or(f64::NAN)).write(out)),
            }
        }
        Ok(())
    });
    view.compute(
        array,
        match centres {
            Some(centres) => computation.with_companion(centres),
            None => computation,
        },
    );
}

/// Passes on the values of `array`, and fails where a column that is left out differs from the one that stays.
fn comparison(
    array: &Array,
    axis: usize,
    repeats: Vec<Repeat>,
    dimension: &str,
    place: Place,
) -> Result<Computation> {
    let remedy = format!(
        "Choose between them first: convert with --select {dimension}=0:-{} and without --wrap-lon, then wrap that store.",
        repeats.len()
    );
    if array.data_type.is_variable() {
        return Err(place.error("has text in two columns that lie on one meridian", &remedy));
    }
    let size = array.data_type.size();
    Ok(Computation::new(move |batch, output| {
        output.copy_from_slice(batch.elements);
        let columns = batch.region.start[axis]..batch.region.start[axis] + batch.region.shape[axis];
        for Repeat { kept, dropped, longitudes: [one, another] } in
            repeats.iter().filter(|it| columns.contains(&it.kept))
        {
            let column = |index: u64| {
                let mut column: Region = batch.region.clone();
                (column.start[axis], column.shape[axis]) = (index, 1);
                column
            };
            let (own, other) = (column(*kept), batch.read_companion(&column(*dropped))?);
            let own = own
                .indices()
                .map(|it| &batch.elements[batch.region.position_of(&it) as usize * size..][..size]);
            if !own.eq(other.chunks_exact(size)) {
                let problem =
                    format!("differs between the longitudes {one} and {another}, which are one meridian");
                return Err(place.error(problem, &remedy));
            }
        }
        Ok(())
    }))
}
