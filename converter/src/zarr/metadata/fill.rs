//! The two spellings of one element: the `fill_value` field, and xarray's `_FillValue` attribute in v3.

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};

use crate::layout::ZarrFormat;
use crate::model::{Array, DataType, Scalar};

/// The element that an absent chunk reads as, bit for bit. Without one, every chunk must be written.
pub fn fill_value(array: &Array, format: ZarrFormat) -> Option<Vec<u8>> {
    // The way through JSON loses what readers lose, such as the payload of a NaN.
    from_field(&array.data_type, &field(array, format)).filter(|_| !array.data_type.is_variable())
}

/// The `fill_value` of an array. xarray masks it in v2, so there it is the mask or null.
pub(super) fn field(array: &Array, format: ZarrFormat) -> Value {
    let data_type = &array.data_type;
    let unwritten = array.unwritten.as_ref().filter(|_| format == ZarrFormat::V3 && !data_type.is_variable());
    match (array.mask.as_ref().or(unwritten), format, data_type) {
        // xarray cannot open a v2 record with a fill value.
        (None, ZarrFormat::V2, _) | (_, ZarrFormat::V2, DataType::Record(_)) => Value::Null,
        (Some(element), ..) => to_field(data_type, element),
        (None, _, DataType::Number(scalar)) if scalar.is_float() => "NaN".into(),
        (None, ..) => to_field(data_type, &zero(data_type)),
    }
}

/// All zeros, or the empty string.
pub fn zero(data_type: &DataType) -> Vec<u8> {
    if data_type.is_variable() { Vec::new() } else { vec![0; data_type.size()] }
}

fn to_field(data_type: &DataType, element: &[u8]) -> Value {
    match data_type {
        DataType::Number(scalar) => scalar.to_json(element),
        DataType::Complex(part) => json!([part.to_json(element), part.to_json(&element[part.size()..])]),
        DataType::FixedBytes(_) | DataType::Bytes => BASE64_STANDARD.encode(element).into(),
        DataType::Text => String::from_utf8_lossy(element).into(),
        DataType::Record(fields) => {
            let mut start = 0;
            let members = fields.iter().map(|field| {
                let bytes = &element[start..][..field.data_type.size()];
                start += bytes.len();
                (field.name.clone(), to_field(&field.data_type, bytes))
            });
            members.collect()
        }
    }
}

/// The element that a `fill_value` stands for. A record given in base64 keeps the store's byte order.
pub fn from_field(data_type: &DataType, value: &Value) -> Option<Vec<u8>> {
    let bytes = || match value {
        Value::String(text) => BASE64_STANDARD.decode(text).ok(),
        Value::Array(items) => items.iter().map(|item| u8::try_from(item.as_u64()?).ok()).collect(),
        _ => None,
    };
    match (data_type, value) {
        (DataType::Number(scalar), _) => number(*scalar, value),
        (DataType::Complex(part), Value::Array(pair)) if pair.len() == 2 => {
            Some([number(*part, &pair[0])?, number(*part, &pair[1])?].concat())
        }
        (DataType::Complex(part), _) => Some([number(*part, value)?, vec![0; part.size()]].concat()),
        (DataType::Text, _) => Some(value.as_str()?.into()),
        (DataType::Bytes, _) => bytes(),
        (DataType::Record(fields), Value::Object(members)) => {
            let parts = fields.iter().map(|field| from_field(&field.data_type, members.get(&field.name)?));
            Some(parts.collect::<Option<Vec<_>>>()?.concat())
        }
        (DataType::FixedBytes(_) | DataType::Record(_), _) => {
            let mut bytes = bytes().filter(|bytes| bytes.len() <= data_type.size())?;
            bytes.resize(data_type.size(), 0);
            Some(bytes)
        }
    }
}

fn number(scalar: Scalar, value: &Value) -> Option<Vec<u8>> {
    match value.as_str().and_then(|text| text.strip_prefix("0x")) {
        Some(digits) if scalar.is_float() && digits.len() == 2 * scalar.size() => {
            Some(u64::from_str_radix(digits, 16).ok()?.to_le_bytes()[..scalar.size()].to_vec())
        }
        // Some writers quote a number.
        _ => scalar.encode(value).or_else(|| scalar.encode(&Value::Number(value.as_str()?.parse().ok()?))),
    }
}

/// A mask as xarray's `FillValueCoder` spells it. Only numbers have a spelling that every xarray reads.
pub(super) fn to_attribute(data_type: &DataType, mask: &[u8]) -> Option<Value> {
    let float =
        |scalar: &Scalar, bytes| Value::from(BASE64_STANDARD.encode(scalar.to_f64(bytes).to_le_bytes()));
    match data_type {
        DataType::Number(scalar) if scalar.is_float() => Some(float(scalar, mask)),
        DataType::Number(scalar) => Some(scalar.to_json(mask)),
        DataType::Complex(part) => Some(json!([float(part, mask), float(part, &mask[part.size()..])])),
        _ => None,
    }
}

/// The mask of a numeric array whose `_FillValue` is in xarray's spelling, or a plain number.
pub fn from_attribute(data_type: &DataType, value: &Value) -> Option<Vec<u8>> {
    let plain = |value: &Value| {
        let bits = value.as_str().and_then(|text| BASE64_STANDARD.decode(text).ok()?.try_into().ok());
        bits.map_or_else(|| value.clone(), |bits| Scalar::float_to_json(f64::from_le_bytes(bits)))
    };
    let value = value.as_array().map_or_else(|| plain(value), |parts| parts.iter().map(plain).collect());
    from_field(data_type, &value).filter(|_| data_type.is_numeric())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn float_masks_are_widened_then_spelled_in_base64() {
        let float32 = DataType::Number(Scalar::F32);
        for (mask, text) in [(f32::NAN, "AAAAAAAA+H8="), (-9999.0, "AAAAAICHw8A="), (1e20, "AAAAgB2vFUQ=")] {
            assert_eq!(to_attribute(&float32, &mask.to_le_bytes()), Some(json!(text)));
            assert_eq!(from_attribute(&float32, &json!(text)), Some(mask.to_le_bytes().to_vec()));
        }
    }

    #[test]
    fn unwritten_is_no_mask_and_a_nan_loses_its_payload() {
        let mut array = Array::new("v".into(), vec![], vec![], DataType::Number(Scalar::F32));
        array.unwritten = Some(0xffc0_0001_u32.to_le_bytes().to_vec());
        assert_eq!(fill_value(&array, ZarrFormat::V2), None);
        assert_eq!(fill_value(&array, ZarrFormat::V3), Some(0x7fc0_0000_u32.to_le_bytes().to_vec()));
    }
}
