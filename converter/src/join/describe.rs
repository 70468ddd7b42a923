//! The metadata of a joined variable, and what the user is told about it.

use indexmap::IndexSet;

use super::agreement::Agreement;
use super::column::Column;
use super::unify::Parts;
use crate::model::{
    Array, Attribute, DataType, Dimension, ENCODING_ATTRIBUTES, Encoding, Finding, Number, Recoder,
    VALID_RANGE_ATTRIBUTES,
};

/// Reports the attributes that are left out because files disagree, except those in `handled`.
pub(super) fn note_conflicts(path: &str, attributes: &Agreement, handled: &[&str], notes: &mut Vec<Finding>) {
    let names: Vec<_> =
        attributes.conflicts().map(|(name, ..)| name).filter(|it| !handled.contains(it)).collect();
    if !names.is_empty() {
        notes.push(Finding::new(
            path,
            format!("attributes that differ between files are left out: {}", names.join(", ")),
        ));
    }
}

/// The array that `parts` make, the first of them giving its form. The caller sets the joined axis.
pub(super) fn array(parts: &Parts<'_>, target: Option<&Encoding>, notes: &mut Vec<Finding>) -> Array {
    let Parts { column, ref holdings, has_holes } = *parts;
    if has_holes {
        notes.push(Finding::new(
            column.path(),
            "is absent from some files, whose steps are filled as missing",
        ));
    }
    let form = column.form(holdings[0]);
    let mut array = Array {
        shape: form.shape.clone(),
        dimensions: form.dimensions.clone(),
        data_type: form.data_type.clone(),
        mask: form.mask.clone(),
        attributes: column.attributes.agreed(),
        ..column.array.clone()
    };
    if has_holes && is_boolean(&array) {
        array.attributes.shift_remove("dtype");
        notes.push(Finding::new(column.path(), "is kept as 0 and 1, as booleans cannot be missing"));
    }
    let Some(target) = target else {
        for other in holdings.iter().map(|&it| column.form(it)) {
            if other.data_type.size() > array.data_type.size() {
                array.data_type = other.data_type.clone();
            }
            array.mask.take_if(|it| Some(&*it) != other.mask.as_ref());
        }
        if has_holes && matches!(array.data_type, DataType::Complex(_)) {
            array.mask = hole(&array, None);
        }
        array.mask.take_if(|_| array.data_type != form.data_type);
        if column.forms().iter().any(|it| it.data_type != array.data_type) {
            (array.unwritten, array.storage.fill) = (None, None);
        }
        if array.mask.is_none() && holdings.iter().any(|&it| column.form(it).mask.is_some()) {
            let reason =
                "fill values or string lengths differ between files; the text is kept, and none is masked";
            notes.push(Finding::new(column.path(), reason));
        }
        note_conflicts(column.path(), &column.attributes, &[], notes);
        return array;
    };
    let all = parts.encodings();
    let is_recoded =
        all.iter().any(|it| !Recoder::new(it, target).is_identity() || it.stored != target.stored);
    target.impose(&mut array);
    if array.mask.is_none()
        && target.missing.is_empty()
        && (has_holes || all.iter().any(|it| !it.missing.is_empty()))
    {
        array.mask = target.fill().map(|bits| target.bytes(bits));
    }
    if is_recoded || column.array.data_type != array.data_type {
        array.storage.no_copy = Some("its type, packing, fill value or units differ between files".into());
        (array.unwritten, array.storage.fill) = (None, None);
    }
    for (name, text) in [("units", &target.units), ("calendar", &target.calendar)] {
        // Bounds that never had units go on inheriting them.
        let is_outdated =
            column.attributes.mentions(name) && (is_recoded || !array.attributes.contains_key(name));
        if let Some(text) = text.as_deref().filter(|_| is_outdated) {
            array.attributes.insert(name.into(), Attribute::untyped(text));
        }
    }
    let mut note = |reason: String| notes.push(Finding::new(column.path(), reason));
    let is_rebased = all.iter().any(|it| it.time() != target.time());
    if is_rebased {
        let units = target.units.as_deref().unwrap_or_default();
        note(format!("time units differ between files; rebased to {units:?} as {}", target.scalar));
    } else if all.iter().any(|it| it.packing != target.packing) {
        note(format!(
            "scale_factor or add_offset differ between files; each is unpacked with its own, to {}",
            target.scalar
        ));
    } else if is_recoded && all.iter().any(|it| it.stored != target.stored || it.scalar != target.scalar) {
        note(format!("stored as {}, to hold the values and the mask of every file", target.scalar));
    }
    let masks_differ = all.iter().any(|it| it.scalar == all[0].scalar && !it.masks_like(all[0]));
    if let Some(fill) = array.mask.as_ref().filter(|_| masks_differ) {
        note(format!(
            "fill values differ between files; each file's mask is kept, as {}",
            array.data_type.show(fill)
        ));
    }
    let keeps_numbers =
        !is_rebased && all.iter().all(|it| (it.packing, it.scalar) == (target.packing, target.scalar));
    // The range may also have come from a file that gives no step.
    let stated = Encoding::of(&array, None).map(|it| it.valid);
    if !keeps_numbers || all.iter().any(|it| Some(it.valid) != stated) {
        restate_range(&mut array, &all, target, is_rebased, &mut note);
    }
    let handled: Vec<_> = ENCODING_ATTRIBUTES.into_iter().chain(VALID_RANGE_ATTRIBUTES).collect();
    note_conflicts(column.path(), &column.attributes, &handled, notes);
    array
}

/// Readers that apply a valid range must not mask what any one file holds valid.
fn restate_range(
    array: &mut Array,
    all: &IndexSet<&Encoding>,
    target: &Encoding,
    is_rebased: bool,
    note: &mut impl FnMut(String),
) {
    for name in VALID_RANGE_ATTRIBUTES.into_iter().chain(is_rebased.then_some("actual_range")) {
        array.attributes.shift_remove(name);
    }
    if all.iter().all(|it| it.valid == Encoding::UNBOUNDED) {
        return;
    }
    let least = all.iter().map(|it| it.valid.0).fold(f64::INFINITY, f64::min);
    let greatest = all.iter().map(|it| it.valid.1).fold(f64::NEG_INFINITY, f64::max);
    let names = if target.packing.0 < 0.0 { ["valid_max", "valid_min"] } else { ["valid_min", "valid_max"] };
    let mut outcome = "left out";
    for (name, limit) in
        names.into_iter().zip([least, greatest]).filter(|(_, it)| it.is_finite() && !is_rebased)
    {
        if let Some(bits) = target.pack(Number::Real(limit)).and_then(|it| it.bits(target.scalar)) {
            array.attributes.insert(name.into(), Attribute::numbers(target.stored, &target.bytes(bits)));
            outcome = "restated to cover that of every file";
        }
    }
    note(format!("the valid range is {outcome}; values outside it are kept"));
}

/// Makes `axis` the joined dimension, `length` steps long. A file that lacks it is one step of it.
pub(super) fn set_axis(array: &mut Array, column: &Column, axis: usize, name: &str, length: u64) {
    let is_unlimited = |it: &Dimension| it.name == name && it.unlimited;
    let dimension = Dimension {
        name: name.into(),
        unlimited: column.forms().iter().any(|it| it.dimensions.iter().any(is_unlimited)),
    };
    if array.dimensions.iter().all(|it| it.name != name) {
        array.dimensions.insert(axis, dimension.clone());
        array.shape.insert(axis, 1);
    }
    (array.dimensions[axis], array.shape[axis]) = (dimension, length);
    for shape in [&mut array.storage.chunks, &mut array.storage.shards].into_iter().flatten() {
        if shape.len() < array.shape.len() {
            shape.insert(axis, 1);
        }
    }
}

/// The element that stands in steps which no file has, unless readers would take any for a value.
pub(super) fn hole(array: &Array, target: Option<&Encoding>) -> Option<Vec<u8>> {
    let mask = array.mask.clone().filter(|_| !array.data_type.is_variable());
    match &array.data_type {
        DataType::Number(_) if is_boolean(array) => None,
        DataType::Number(_) => mask.or_else(|| Some(target?.bytes(target?.fill()?))),
        DataType::Complex(part) => mask.or_else(|| Some(part.encode(&"NaN".into())?.repeat(2))),
        DataType::Record(_) => None,
        _ => Some(mask.unwrap_or_else(|| vec![0; array.data_type.size()])),
    }
}

/// xarray's mark on the int8 that it writes. It then shows a masked element as true.
fn is_boolean(array: &Array) -> bool {
    array.text_attribute("dtype") == Some("bool")
}
