//! Zarr's data types, and how their stored elements become ours.

use std::ops::Range;

use serde_json::{Value, json};

use super::json::{self, extension};
use crate::model::{DataType, Field, Scalar};

/// No real element is larger; a damaged length must not size a buffer.
const LARGEST: usize = 1 << 28;

/// A stored element.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Element {
    pub data_type: DataType,
    pub form: Form,
    /// Where its big-endian numbers are.
    pub swaps: Vec<Range<usize>>,
}

/// How a stored type departs from the one that we show.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Form {
    Same,
    /// This many bytes of UTF-32, padded with zeros, shown as text.
    Utf32(usize),
    /// NumPy's `datetime64` or `timedelta64`, shown as CF time. The unit in NumPy's and in CF's words.
    Time {
        is_date: bool,
        unit: (&'static str, &'static str),
    },
}

const TIME_UNITS: [(&str, &str); 7] = [
    ("D", "days"),
    ("h", "hours"),
    ("m", "minutes"),
    ("s", "seconds"),
    ("ms", "milliseconds"),
    ("us", "microseconds"),
    ("ns", "nanoseconds"),
];

impl Element {
    pub fn new(data_type: DataType, big_endian: bool) -> Self {
        let swaps = match &data_type {
            DataType::Number(part) | DataType::Complex(part) if big_endian && part.size() > 1 => {
                (0..data_type.size()).step_by(part.size()).map(|start| start..start + part.size()).collect()
            }
            _ => Vec::new(),
        };
        Self { data_type, form: Form::Same, swaps }
    }

    fn complex(size: usize, big_endian: bool) -> Option<Self> {
        let part = [Scalar::F32, Scalar::F64].into_iter().find(|part| 2 * part.size() == size)?;
        Some(Self::new(DataType::Complex(part), big_endian))
    }

    fn fixed_bytes(length: usize) -> Option<Self> {
        (1..=LARGEST).contains(&length).then(|| Self::new(DataType::FixedBytes(length), false))
    }

    fn utf32(bytes: usize, big_endian: bool) -> Option<Self> {
        ((1..=LARGEST).contains(&bytes) && bytes.is_multiple_of(4)).then(|| {
            let swaps = (0..bytes).step_by(4).filter(|_| big_endian).map(|start| start..start + 4).collect();
            Self { data_type: DataType::Text, form: Form::Utf32(bytes), swaps }
        })
    }

    fn time(is_date: bool, unit: &str, big_endian: bool) -> Option<Self> {
        let unit = TIME_UNITS.into_iter().find(|(code, _)| *code == unit.replace('μ', "u"))?;
        Some(Self {
            form: Form::Time { is_date, unit },
            ..Self::new(DataType::Number(Scalar::I64), big_endian)
        })
    }

    fn record<'a>(members: impl Iterator<Item = Option<(&'a Value, Self)>>) -> Option<Self> {
        let (mut fields, mut swaps, mut size) = (Vec::new(), Vec::new(), 0);
        for member in members {
            let (name, element) =
                member.filter(|(_, it)| it.form == Form::Same && !it.data_type.is_variable())?;
            swaps.extend(element.swaps.iter().map(|it| size + it.start..size + it.end));
            size += element.size();
            let name = name.as_str().filter(|name| !name.is_empty())?.to_owned();
            fields.push(Field { name, data_type: element.data_type });
        }
        (1..=LARGEST).contains(&size).then_some(Self {
            data_type: DataType::Record(fields),
            form: Form::Same,
            swaps,
        })
    }

    /// A v2 `dtype` of fixed size.
    pub fn parse_v2(dtype: &Value) -> Option<Self> {
        if let Some(fields) = dtype.as_array() {
            return Self::record(fields.iter().map(|field| match &field.as_array()?[..] {
                [name, dtype] => Some((name, Self::parse_v2(dtype)?)),
                _ => None,
            }));
        }
        let text = dtype.as_str()?;
        let big_endian = text.starts_with('>');
        let (kind, rest) = text.trim_start_matches(['<', '>', '|', '=']).split_at_checked(1)?;
        match kind {
            "c" => Self::complex(rest.parse().ok()?, big_endian),
            "S" => Self::fixed_bytes(rest.parse().ok()?),
            "U" => Self::utf32(rest.parse::<usize>().ok()?.checked_mul(4)?, big_endian),
            "M" | "m" => Self::time(kind == "M", rest.strip_prefix("8[")?.strip_suffix(']')?, big_endian),
            _ => Some(Self::new(DataType::Number(parse_type_string(text)?), big_endian)),
        }
    }

    /// A v3 `data_type`.
    pub fn parse_v3(data_type: &Value, big_endian: bool) -> Option<Self> {
        let (name, configuration) = json::named(data_type);
        let length = || usize::try_from(configuration["length_bytes"].as_u64()?).ok();
        match name {
            "complex64" => Self::complex(8, big_endian),
            "complex128" => Self::complex(16, big_endian),
            "string" => Some(Self::new(DataType::Text, false)),
            "bytes" | "variable_length_bytes" => Some(Self::new(DataType::Bytes, false)),
            "null_terminated_bytes" => Self::fixed_bytes(length()?),
            "fixed_length_utf32" => Self::utf32(length()?, big_endian),
            "numpy.datetime64" | "numpy.timedelta64" if configuration["scale_factor"] == 1 => {
                Self::time(name == "numpy.datetime64", configuration["unit"].as_str()?, big_endian)
            }
            "struct" | "structured" => {
                Self::record(configuration["fields"].as_array()?.iter().map(|field| {
                    let (name, data_type) =
                        (field.get("name").or(field.get(0))?, field.get("data_type").or(field.get(1))?);
                    Some((name, Self::parse_v3(data_type, big_endian)?))
                }))
            }
            _ => {
                let scalar = Scalar::ALL.into_iter().find(|scalar| scalar.to_string() == name)?;
                Some(Self::new(DataType::Number(scalar), big_endian))
            }
        }
    }

    /// Whether stored elements vary in length.
    pub fn is_variable(&self) -> bool {
        self.data_type.is_variable() && self.form == Form::Same
    }

    /// Stored bytes per element, unless they vary.
    pub fn size(&self) -> usize {
        if let Form::Utf32(bytes) = self.form { bytes } else { self.data_type.size() }
    }

    /// Makes stored elements little-endian.
    pub fn swap(&self, bytes: &mut [u8]) {
        for number in &self.swaps {
            bytes.chunks_exact_mut(self.size()).for_each(|element| element[number.clone()].reverse());
        }
    }
}

/// The v2 `dtype` that we write.
pub fn type_v2(data_type: &DataType) -> Value {
    match data_type {
        DataType::Number(scalar) => type_string(*scalar).into(),
        DataType::Complex(_) => format!("<c{}", data_type.size()).into(),
        DataType::FixedBytes(length) => format!("|S{length}").into(),
        DataType::Text | DataType::Bytes => "|O".into(),
        DataType::Record(fields) => {
            fields.iter().map(|it| json!([it.name, type_v2(&it.data_type)])).collect()
        }
    }
}

/// The v3 `data_type` that we write.
pub fn type_v3(data_type: &DataType) -> Value {
    match data_type {
        DataType::FixedBytes(length) => extension("null_terminated_bytes", json!({"length_bytes": length})),
        DataType::Record(fields) => {
            let fields =
                fields.iter().map(|it| json!({"name": it.name, "data_type": type_v3(&it.data_type)}));
            extension("struct", json!({"fields": fields.collect::<Value>()}))
        }
        _ => data_type.to_string().into(),
    }
}

/// NumPy's string for the little-endian type.
pub fn type_string(scalar: Scalar) -> String {
    format!("{}{}{}", if scalar.size() == 1 { '|' } else { '<' }, scalar.kind(), scalar.size())
}

/// The type that a NumPy string such as `<f4` names, whatever its byte order.
pub fn parse_type_string(text: &str) -> Option<Scalar> {
    let code = text.trim_start_matches(['<', '>', '|', '=']);
    Scalar::ALL.into_iter().find(|&scalar| type_string(scalar)[1..] == *code)
}
