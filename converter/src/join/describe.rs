//! The metadata of a joined variable, and what the user is told about it.

use indexmap::IndexSet;

use super::attributes::MergedAttributes;
use super::unify::Contributors;
use super::variable::{FileArray, Variable};
use crate::model::coverage::is_coverage;
use crate::model::{
    Array, Attribute, DataType, Dimension, ENCODING_ATTRIBUTES, Encoding, Finding, Number, Recoder,
    SOURCE_FILL_VALUE, VALID_RANGE_ATTRIBUTES,
};

/// Whether a note of a join tells of gaps or of absent variables, which an append may fill.
pub fn is_about_blanks(reason: &str) -> bool {
    ["filled as missing", "; left missing", "gap in the series", "gaps in the series"]
        .iter()
        .any(|it| reason.contains(it))
}

/// Reports the attributes that are left out because files disagree, except those in `handled`.
pub(super) fn note_conflicts(
    path: &str,
    attributes: &MergedAttributes,
    handled: &[&str],
    notes: &mut Vec<Finding>,
) {
    let names: Vec<_> = attributes
        .conflicts()
        .map(|(name, ..)| name)
        .filter(|it| !handled.contains(it) && !is_coverage(it))
        .collect();
    if !names.is_empty() {
        notes.push(Finding::remark(
            path,
            format!(
                "attributes that differ between files are left out: {}; --attr sets one that you need",
                names.join(", ")
            ),
        ));
    }
}

/// The array that `contributors` make in the `target` encoding, or with this `text_mask`. It has the shape of one
/// of them until [`reshape`] is called.
pub(super) fn array(
    contributors: &Contributors<'_>,
    target: Option<&Encoding>,
    text_mask: Option<&[u8]>,
    notes: &mut Vec<Finding>,
) -> Array {
    let Contributors { variable, ref file_arrays, needs_fill } = *contributors;
    let first = variable.header(file_arrays[0]);
    let mut array = Array {
        data_type: first.data_type.clone(),
        mask: first.mask.clone(),
        attributes: variable.attributes.merged(),
        ..variable.array.clone()
    };
    if needs_fill && is_boolean(&array) {
        array.attributes.shift_remove("dtype");
        notes.push(Finding::new(variable.path(), "is kept as 0 and 1, as booleans cannot be missing"));
    }
    let Some(target) = target else {
        let headers = || file_arrays.iter().map(|&it| variable.header(it));
        for other in headers() {
            if other.data_type.size() > array.data_type.size() {
                array.data_type = other.data_type.clone();
            }
            array.mask.take_if(|it| Some(&*it) != other.mask.as_ref());
        }
        if needs_fill && matches!(array.data_type, DataType::Complex(_)) {
            array.mask = blank(&array, None);
        }
        array.mask.take_if(|_| array.data_type != first.data_type);
        if variable.headers().iter().any(|it| it.data_type != array.data_type) {
            (array.unwritten, array.storage.fill) = (None, None);
        }
        let mut handled = Vec::new();
        if let Some(mask) = text_mask.filter(|_| array.mask.is_none()) {
            let text = String::from_utf8_lossy(mask);
            handled = vec![SOURCE_FILL_VALUE, "missing_value"];
            array
                .attributes
                .extend(handled.iter().map(|name| (name.to_string(), Attribute::untyped(&*text))));
            array.mask = Some(mask.into());
            let reason = format!("fill values differ between files; each file's mask is kept, as {text:?}");
            notes.push(Finding::remark(variable.path(), reason));
        }
        if array.mask.is_none() && headers().any(|it| it.mask.is_some()) {
            let reason =
                "fill values or string lengths differ between files; the text is kept, and none is masked";
            notes.push(Finding::new(variable.path(), reason));
        }
        note_conflicts(variable.path(), &variable.attributes, &handled, notes);
        return array;
    };
    let all = contributors.encodings();
    let is_recoded =
        all.iter().any(|it| !Recoder::new(it, target).is_identity() || it.stored != target.stored);
    target.impose(&mut array);
    if array.mask.is_none()
        && target.missing.is_empty()
        && (needs_fill || all.iter().any(|it| !it.missing.is_empty()))
    {
        array.mask = target.fill().map(|bits| target.bytes(bits));
    }
    if is_recoded || variable.array.data_type != array.data_type {
        array.storage.no_copy = Some("its type, packing, fill value or units differ between files".into());
        (array.unwritten, array.storage.fill) = (None, None);
    }
    for (name, text) in [("units", &target.units), ("calendar", &target.calendar)] {
        // Bounds that never had units go on inheriting them.
        let is_outdated =
            variable.attributes.mentions(name) && (is_recoded || !array.attributes.contains_key(name));
        if let Some(text) = text.as_deref().filter(|_| is_outdated) {
            array.attributes.insert(name.into(), Attribute::untyped(text));
        }
    }
    let mut note = |reason: String| notes.push(Finding::remark(variable.path(), reason));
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
    // The merged attributes may hold the range of a file whose steps were all left out.
    let stated = Encoding::of(&array, None).map(|it| it.valid);
    if !keeps_numbers || all.iter().any(|it| Some(it.valid) != stated) {
        restate_range(&mut array, &all, target, is_rebased, &mut note);
    }
    let handled: Vec<_> = ENCODING_ATTRIBUTES.into_iter().chain(VALID_RANGE_ATTRIBUTES).collect();
    note_conflicts(variable.path(), &variable.attributes, &handled, notes);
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

/// Makes the ranges of a store's `array`, which is `own` among those of `variable`, true of the files' values too. A
/// file that states no range leaves the store's as it is.
pub(super) fn restate_stored_ranges(array: &mut Array, variable: &Variable, own: FileArray) {
    let is_bounded = |it: &&Encoding| it.valid != Encoding::UNBOUNDED;
    if let Some(own) = variable.encoding(own).filter(is_bounded) {
        let stated = variable.file_arrays.iter().filter_map(|&it| variable.encoding(it));
        let all: IndexSet<_> = stated.filter(is_bounded).chain([own]).collect();
        let is_rebased = all.iter().any(|it| it.time() != own.time());
        if is_rebased || all.iter().any(|it| it.valid != own.valid) {
            restate_range(array, &all, own, is_rebased, &mut drop);
        }
    }
    if variable.attributes.conflicts().any(|(name, ..)| name == "actual_range") {
        array.attributes.shift_remove("actual_range");
    }
}

/// Gives `array` the dimensions and the shape of the series. A chunk is one step along each dimension that it gains.
pub(super) fn reshape(array: &mut Array, dimensions: Vec<Dimension>, shape: &[u64]) {
    if !array.dimensions.iter().map(|it| &it.name).eq(dimensions.iter().map(|it| &it.name)) {
        for lengths in [&mut array.storage.chunks, &mut array.storage.shards].into_iter().flatten() {
            let own = |it: &Dimension| {
                lengths.get(array.dimensions.iter().position(|own| own.name == it.name)?).copied()
            };
            *lengths = dimensions.iter().map(|it| own(it).unwrap_or(1)).collect();
        }
    }
    array.storage.rectilinear.take_if(|_| array.shape != shape);
    (array.dimensions, array.shape) = (dimensions, shape.into());
}

/// Lets each of `count` strings be the longest, for an array that has more text than its files do.
pub(super) fn allow_for_longest_text(array: &mut Array, mask: Option<&[u8]>, count: u64) {
    let size = &mut array.text_size;
    size.longest = size.longest.max(mask.map_or(0, |it| it.len() as u64));
    size.total = size.longest.saturating_mul(count);
}

/// The element for what no file has. None if readers would take every element of the type for a value.
pub(super) fn blank(array: &Array, target: Option<&Encoding>) -> Option<Vec<u8>> {
    let mask = array.mask.clone().filter(|_| !array.data_type.is_variable());
    match &array.data_type {
        DataType::Number(_) if is_boolean(array) => None,
        DataType::Number(_) => mask.or_else(|| Some(target?.bytes(target?.fill()?))),
        DataType::Complex(part) => mask.or_else(|| Some(part.encode(&"NaN".into())?.repeat(2))),
        DataType::Record(_) => None,
        _ => Some(mask.unwrap_or_else(|| vec![0; array.data_type.size()])),
    }
}

/// Whether xarray wrote booleans here, as int8 with this attribute. It would read a masked element of those as true.
fn is_boolean(array: &Array) -> bool {
    array.text_attribute("dtype") == Some("bool")
}
