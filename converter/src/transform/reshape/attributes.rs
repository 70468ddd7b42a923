//! `--attr`: sets and removes attributes.

use serde_json::Value;

use super::Reshaper;
use crate::model::{
    Array, Attribute, AttributeChange, Attributes, DataType, Dataset, FILL_VALUE, Rounding,
    SOURCE_FILL_VALUE, Scalar, VALID_RANGE_ATTRIBUTES, cf,
};
use crate::{Error, Result};

pub(super) fn apply(reshaper: &Reshaper, dataset: &mut Dataset) -> Result<()> {
    for change in &reshaper.reshaping.attr {
        let is_meant = |path: &str| match &change.node {
            Some(name) => reshaper.means(name, path),
            None => path == reshaper.root,
        };
        for group in dataset.groups.iter_mut().filter(|it| is_meant(&it.path)) {
            set(&mut group.attributes, &change.name, typed(&change.value));
            reshaper.mark_used("--attr", change);
        }
        for array in dataset.arrays.iter_mut().filter(|it| is_meant(&it.path)) {
            change_array(array, change)?;
            reshaper.mark_used("--attr", change);
        }
    }
    Ok(())
}

fn set(attributes: &mut Attributes, name: &str, attribute: Attribute) {
    match attribute.value {
        Value::Null => attributes.shift_remove(name),
        _ => attributes.insert(name.into(), attribute),
    };
}

/// Numbers get the widest type of their kind, as JSON says no more.
fn typed(value: &Value) -> Attribute {
    let plain = Attribute::untyped(value.clone());
    let items = plain.items();
    let scalar = match () {
        () if items.is_empty() || !items.iter().all(Value::is_number) => return plain,
        () if items.iter().all(Value::is_i64) => Scalar::I64,
        () if items.iter().all(Value::is_u64) => Scalar::U64,
        () => Scalar::F64,
    };
    encoded(items, scalar).unwrap_or(plain)
}

fn encoded(items: &[Value], scalar: Scalar) -> Option<Attribute> {
    let bytes = items.iter().map(|it| scalar.encode(it)).collect::<Option<Vec<_>>>()?;
    Some(Attribute::numbers(scalar, &bytes.concat())).filter(|_| !items.is_empty())
}

fn change_array(array: &mut Array, AttributeChange { name, value, .. }: &AttributeChange) -> Result<()> {
    let is_mask = [FILL_VALUE, "missing_value"].contains(&name.as_str());
    let is_packing = ["scale_factor", "add_offset"].contains(&name.as_str());
    let is_numeric = is_mask || is_packing || VALID_RANGE_ATTRIBUTES.contains(&name.as_str());
    let attribute = match array.data_type {
        DataType::Number(stored) if is_numeric && !value.is_null() => {
            // Readers compute with these, so they are numbers even if they were given as text.
            let numbers = as_numbers(value);
            let single = numbers.len() == 1 || !(is_packing || name == FILL_VALUE);
            let in_own_type = || encoded(&numbers, stored).or_else(|| same_bits(&numbers, array, stored));
            let attribute = match () {
                () if is_packing => encoded(&numbers, Scalar::F64).filter(|it| it.value.is_number()),
                () if is_mask || stored.is_float() => in_own_type(),
                // Real limits on packed integers are in unpacked values.
                () if numbers.iter().any(Value::is_f64) => encoded(&numbers, Scalar::F64),
                () => in_own_type().or_else(|| encoded(&numbers, Scalar::I64)),
            };
            attribute.filter(|_| single).ok_or_else(|| {
                let wanted =
                    if is_mask { format!("a number that {stored} can hold") } else { "a number".into() };
                Error::Usage(format!(
                    "--attr: {name} of variable {} must be {wanted}, and {value} is none.",
                    array.path
                ))
            })?
        }
        _ => typed(value),
    };
    if name == FILL_VALUE {
        let old_text = array.mask.take().map(|it| Attribute::untyped(String::from_utf8_lossy(&it)));
        if array.data_type == DataType::Text && array.attributes.get("missing_value") == old_text.as_ref() {
            array.attributes.shift_remove("missing_value");
        }
        array.attributes.shift_remove(SOURCE_FILL_VALUE);
    }
    set(&mut array.attributes, name, attribute);
    if is_mask {
        let mask = array.mask.take();
        array.take_mask(Rounding::Nearest, &mut Vec::new());
        array.mask = array.mask.take().or(mask);
    }
    Ok(())
}

/// The items of `value`, where a text such as `0,100` or `nan` stands for the numbers in it.
fn as_numbers(value: &Value) -> Vec<Value> {
    let number = |word: &str| match serde_json::from_str::<serde_json::Number>(word) {
        Ok(number) => number.into(),
        Err(_) => word.parse().map_or_else(|_| word.into(), Scalar::float_to_json),
    };
    match value {
        Value::String(text) => text.split([',', ' ']).filter(|it| !it.is_empty()).map(number).collect(),
        Value::Array(items) => items.clone(),
        one => vec![one.clone()],
    }
}

/// Under `_Unsigned`, 255 is stored as the byte -1.
fn same_bits(numbers: &[Value], array: &Array, stored: Scalar) -> Option<Attribute> {
    let read_as = cf::scalar(array)?;
    let bytes = numbers.iter().map(|it| read_as.encode(it)).collect::<Option<Vec<_>>>()?;
    Some(Attribute::numbers(stored, &bytes.concat())).filter(|_| !numbers.is_empty())
}
