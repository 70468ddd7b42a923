//! From `_FillValue` to the element that readers mask.

use serde_json::Value;

use super::element::NETCDF_FILL;
use super::{Array, Attribute, DataType, Finding, Scalar, cf};

/// CF's attribute for the value that means "missing".
pub const FILL_VALUE: &str = "_FillValue";
const MISSING_VALUE: &str = "missing_value";
/// xarray refuses a `_FillValue` on text and records in Zarr v3, so theirs is kept under this name.
pub const SOURCE_FILL_VALUE: &str = "source_FillValue";

/// How to read a `_FillValue` that a float array's type cannot hold exactly, such as the double 1e20 on float32.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Rounding {
    /// Itself, as in NetCDF, where xarray compares the data with the attribute as it is.
    Exact,
    /// The nearest element, as in plain HDF5, whose writers store every real attribute as a double.
    Nearest,
}

impl Array {
    /// Turns the `_FillValue` attribute into [`Self::mask`], so that xarray masks what it masks in the source.
    pub fn take_mask(&mut self, rounding: Rounding, notes: &mut Vec<Finding>) {
        self.keep_finite_missing_values(notes);
        let Some(fill) = self.attributes.shift_remove(FILL_VALUE) else { return };
        self.mask = element(&self.data_type, &fill, rounding);
        if self.mask.is_some() && self.data_type.is_numeric() {
            return;
        }
        if self.data_type.is_numeric() {
            let moved = self.add_missing_values(&fill);
            let home = if moved { MISSING_VALUE } else { SOURCE_FILL_VALUE };
            let reason = format!(
                "its _FillValue {} is not one value of its type {}, so it is kept as {home}",
                fill.value, self.data_type
            );
            notes.push(Finding::remark(&self.path, reason));
            if moved {
                return;
            }
        }
        self.attributes.insert(SOURCE_FILL_VALUE.into(), source_fill_value(fill));
        self.declare_missing_text();
    }

    /// Repeats the mask of strings in `missing_value`, the only place where xarray finds it in Zarr v3.
    pub fn declare_missing_text(&mut self) {
        let is_needed = self.data_type == DataType::Text && !self.attributes.contains_key(MISSING_VALUE);
        if let Some(mask) = self.mask.as_ref().filter(|_| is_needed) {
            self.attributes.insert(MISSING_VALUE.into(), Attribute::untyped(String::from_utf8_lossy(mask)));
        }
    }

    /// For a NetCDF variable: without a `_FillValue`, elements that were never written hold the type's default fill.
    pub fn assume_netcdf_fill(&mut self) {
        let DataType::Number(scalar) = self.data_type else { return };
        let has_own = self.storage.fill.iter().flatten().any(|&byte| byte != 0);
        if self.mask.is_none() && !has_own && !cf::has_other_sign(self) {
            self.storage.fill = netcdf_fill(scalar).or(self.storage.fill.take());
        }
    }

    /// Takes NaN and the infinities out of `missing_value`. JSON spells them as text, and xarray would then take the
    /// whole list for text.
    fn keep_finite_missing_values(&mut self, notes: &mut Vec<Finding>) {
        let Some(missing) = self.attributes.get(MISSING_VALUE).filter(|it| it.scalar.is_some()).cloned()
        else {
            return;
        };
        let (spelled, finite): (Vec<_>, Vec<_>) = missing.items().iter().cloned().partition(Value::is_string);
        if spelled.is_empty() {
            return;
        }
        match finite.is_empty() {
            true => self.attributes.shift_remove(MISSING_VALUE),
            false => self.attributes.insert(MISSING_VALUE.into(), Attribute::of(finite, missing.scalar)),
        };
        for infinity in spelled.into_iter().filter(|it| it != "NaN") {
            let fill = self.attributes.get(FILL_VALUE).cloned();
            // Only `_FillValue` can hold an infinity. A NaN there masks nothing more, and a number can move.
            if fill.is_none_or(|it| it.value == "NaN" || it.value == infinity || self.add_missing_values(&it))
            {
                self.attributes.insert(FILL_VALUE.into(), Attribute { value: infinity, ..missing });
            } else {
                notes.push(Finding::new(
                    &self.path,
                    format!("masks both infinities, and Zarr can mask only one, so readers will show {infinity} as data; mask it with `where(numpy.isfinite)`"),
                ));
            }
        }
    }

    /// xarray treats `missing_value` as it treats `_FillValue`, but takes any numbers there.
    fn add_missing_values(&mut self, fill: &Attribute) -> bool {
        let missing = self.attributes.get(MISSING_VALUE);
        let mut values: Vec<_> = missing.map(|it| it.items().to_vec()).unwrap_or_default();
        if fill.items().is_empty() || !fill.items().iter().chain(&values).all(Value::is_number) {
            return false;
        }
        let scalar = fill.scalar.filter(|_| missing.is_none_or(|it| it.scalar == fill.scalar));
        for value in fill.items() {
            if !values.contains(value) {
                values.push(value.clone());
            }
        }
        self.attributes.insert(MISSING_VALUE.into(), Attribute::of(values, scalar));
        true
    }
}

/// A `_FillValue` as [`SOURCE_FILL_VALUE`] keeps it. That of a record or a ragged row becomes a text that holds its
/// JSON, since xarray cannot write an object or nested lists to NetCDF.
pub fn source_fill_value(fill: Attribute) -> Attribute {
    let is_flat = fill.items().iter().all(|it| !it.is_object() && !it.is_array());
    if is_flat { fill } else { Attribute::untyped(fill.value.to_string()) }
}

/// The `NC_FILL_*` constants of netcdf.h. Those of bytes are left out, as readers take them for values.
pub(super) fn netcdf_fill(scalar: Scalar) -> Option<Vec<u8>> {
    scalar.encode(&match scalar {
        Scalar::I16 => (i16::MIN + 1).into(),
        Scalar::U16 => u16::MAX.into(),
        Scalar::I32 => (i32::MIN + 1).into(),
        Scalar::U32 => u32::MAX.into(),
        Scalar::I64 => (i64::MIN + 2).into(),
        Scalar::U64 => (u64::MAX - 1).into(),
        Scalar::F32 | Scalar::F64 => NETCDF_FILL.into(),
        Scalar::Bool | Scalar::I8 | Scalar::U8 | Scalar::F16 => return None,
    })
}

fn element(data_type: &DataType, fill: &Attribute, rounding: Rounding) -> Option<Vec<u8>> {
    match (data_type, &fill.value) {
        (DataType::Number(scalar), value) => {
            fill.scalar?;
            let bytes = scalar.encode(value)?;
            let wanted = Scalar::json_to_float(value);
            let exact =
                !scalar.is_float() || wanted.is_some_and(|it| it.is_nan() || it == scalar.to_f64(&bytes));
            (exact || rounding == Rounding::Nearest).then_some(bytes)
        }
        (DataType::Complex(part), Value::Object(pair)) => {
            Some([part.encode(pair.get("r")?)?, part.encode(pair.get("i")?)?].concat())
        }
        (DataType::FixedBytes(length), Value::String(text)) if text.len() <= *length => {
            Some(text.bytes().chain(std::iter::repeat(0)).take(*length).collect())
        }
        (DataType::Text, Value::String(text)) => Some(text.clone().into_bytes()),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn masked(scalar: Scalar, fill: f64, rounding: Rounding) -> Array {
        let mut array = Array::new("v".into(), vec![], vec![], DataType::Number(scalar));
        array.attributes.insert(FILL_VALUE.into(), Attribute::numbers(Scalar::F64, &fill.to_le_bytes()));
        array.take_mask(rounding, &mut Vec::new());
        array
    }

    #[test]
    fn a_fill_that_the_type_cannot_hold_masks_no_real_value() {
        let array = masked(Scalar::U8, -9999.0, Rounding::Nearest);
        assert_eq!(array.mask, None);
        assert_eq!(array.attributes[MISSING_VALUE].value, json!(-9999.0));
    }

    #[test]
    fn only_plain_hdf5_rounds_a_double_fill() {
        assert_eq!(masked(Scalar::F32, 1e20, Rounding::Exact).mask, None);
        assert_eq!(masked(Scalar::F32, 1e20, Rounding::Nearest).mask, Some(1e20_f32.to_le_bytes().to_vec()));
    }
}
