//! How an array's stored numbers stand for values: sign, mask, packing and units (CF 1.11, 2.5.1, 4.4 and 8.1).

use std::hash::{Hash, Hasher};

use serde::{Deserialize, Serialize};

use super::{Array, Attribute, Calendar, DataType, Number, Scalar, TimeUnits, cf, element};

/// The attributes that an [`Encoding`] stands for, besides [`VALID_RANGE_ATTRIBUTES`].
pub const ENCODING_ATTRIBUTES: [&str; 6] =
    ["_Unsigned", "missing_value", "scale_factor", "add_offset", "units", "calendar"];
/// The attributes that bound an array's valid values.
pub const VALID_RANGE_ATTRIBUTES: [&str; 3] = ["valid_range", "valid_min", "valid_max"];
/// Those, and the range of the values themselves.
pub const RANGE_ATTRIBUTES: [&str; 4] = ["valid_range", "valid_min", "valid_max", "actual_range"];

/// The meaning of the elements of a numeric array.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Encoding {
    /// The array's own type.
    pub stored: Scalar,
    /// The type that its bits are read as, which `_Unsigned` can change.
    pub scalar: Scalar,
    /// The bits of each element that is masked, `_FillValue` first. NaN is always masked, and not listed.
    pub missing: Box<[u64]>,
    /// The bits that the storage puts in elements that were never written, if readers do not mask them. They are
    /// copied as they are, but are missing wherever values are computed.
    #[serde(default)]
    pub unwritten: Option<u64>,
    /// `scale_factor` and `add_offset`.
    #[serde(with = "super::saved::bits")]
    pub packing: (f64, f64),
    /// The least and the greatest valid value, unpacked.
    #[serde(with = "super::saved::bits")]
    pub valid: (f64, f64),
    pub units: Option<Box<str>>,
    pub calendar: Option<Box<str>>,
}

// No field holds a NaN.
impl Eq for Encoding {}

impl Hash for Encoding {
    fn hash<H: Hasher>(&self, state: &mut H) {
        // Adding zero gives both zeros the same bits.
        let reals =
            [self.packing.0, self.packing.1, self.valid.0, self.valid.1].map(|it| (it + 0.0).to_bits());
        (&self.missing, reals, &self.units).hash(state);
    }
}

impl Encoding {
    /// The packing that changes nothing.
    pub const UNPACKED: (f64, f64) = (1.0, 0.0);
    /// The valid range that excludes nothing.
    pub const UNBOUNDED: (f64, f64) = (f64::NEG_INFINITY, f64::INFINITY);

    /// The encoding of `array`, unless it holds no real numbers or its packing is not a pair of numbers.
    /// Bounds take the units and calendar that they lack from their `parent`.
    pub fn of(array: &Array, parent: Option<&Array>) -> Option<Self> {
        let DataType::Number(stored) = array.data_type else { return None };
        let scalar = match (cf::has_other_sign(array), stored.kind()) {
            (true, 'i') => Scalar::at_least('u', stored.size())?,
            (true, _) => Scalar::at_least('i', stored.size())?,
            (false, _) => stored,
        };
        let factor = |name, absent| match array.attributes.get(name).map(Attribute::items) {
            None => Some(absent),
            Some([one]) => one.as_f64(),
            Some(_) => None,
        };
        let inherited = |name| parent?.text_attribute(name);
        // GFDL's models give bounds in "days", and mean those since their time's epoch.
        let unit = inherited("units").and_then(|it| it.split_once(" since ")).map(|(unit, _)| unit.trim());
        let units = array
            .text_attribute("units")
            .filter(|it| unit.is_none_or(|unit| ![unit, ""].contains(&it.trim())));
        let mut encoding = Self {
            stored,
            scalar,
            missing: Box::default(),
            unwritten: None,
            packing: (factor("scale_factor", 1.0)?, factor("add_offset", 0.0)?),
            valid: Self::UNBOUNDED,
            units: units.or(inherited("units")).map(Box::from),
            calendar: array.text_attribute("calendar").or(inherited("calendar")).map(Box::from),
        };
        // xarray writes NaT as the least int64, with no attribute that says so.
        let has_nat = scalar == Scalar::I64 && units.is_some_and(|it| it.contains(" since "));
        encoding.missing = encoding.masked_by(array, has_nat.then_some(Number::Integer(i64::MIN.into())));
        encoding.valid = encoding.valid_in(array);
        let unwritten = element::unwritten(array).and_then(|it| Number::read(stored, &it).bits(stored));
        encoding.unwritten = unwritten.filter(|it| !encoding.missing.contains(it));
        Some(encoding)
    }

    /// The bits of a number from an attribute, which may give it with either sign.
    fn element(&self, number: Number) -> Option<u64> {
        number.bits(self.scalar).or_else(|| number.bits(self.stored))
    }

    fn masked_by(&self, array: &Array, implied: Option<Number>) -> Box<[u64]> {
        let fill = array.mask.as_ref().map(|mask| Number::read(self.stored, mask));
        let mut missing = Vec::new();
        for number in fill
            .into_iter()
            .chain(numbers(array, "missing_value"))
            .chain(implied)
            .filter(|it| !it.to_f64().is_nan())
        {
            let other_zero = (number.to_f64() == 0.0).then(|| Number::Real(-number.to_f64()));
            for bits in [Some(number), other_zero].into_iter().flatten().filter_map(|it| self.element(it)) {
                if !missing.contains(&bits) {
                    missing.push(bits);
                }
            }
        }
        missing.into()
    }

    fn valid_in(&self, array: &Array) -> (f64, f64) {
        let limit = |position, alone| {
            let (name, position) = if array.attributes.contains_key("valid_range") {
                ("valid_range", position)
            } else {
                (alone, 0)
            };
            let number = numbers(array, name).nth(position)?;
            // Against CF, but common: real limits on packed integers are already unpacked.
            let is_real = array.attributes.get(name)?.scalar.is_some_and(Scalar::is_float);
            if is_real && !self.stored.is_float() {
                return Some((number.to_f64(), false));
            }
            let number = self.element(number).map_or(number, |bits| Number::from_bits(self.scalar, bits));
            Some((self.unpack(number)?.to_f64(), self.packing.0 < 0.0))
        };
        let (mut least, mut greatest) = Self::UNBOUNDED;
        for (limit, is_upper) in [(limit(0, "valid_min"), false), (limit(1, "valid_max"), true)] {
            if let Some((value, flipped)) = limit.filter(|(value, _)| !value.is_nan()) {
                *(if is_upper == flipped { &mut least } else { &mut greatest }) = value;
            }
        }
        (least, greatest)
    }

    /// The units, if they are those of a CF time that can be counted exactly.
    pub fn time(&self) -> Option<TimeUnits> {
        TimeUnits::parse(self.units.as_deref()?, self.calendar.as_deref())
    }

    /// The attribute, `calendar` or `units`, that keeps the values of `other` from being put in this encoding.
    pub fn conflict(&self, other: &Self) -> Option<&'static str> {
        let [ours, theirs] = [self, other].map(|it| Calendar::named(it.calendar.as_deref()));
        let are_times = self.time().zip(other.time()).is_some();
        // xarray names the proleptic calendar where a file names none.
        let are_gregorian =
            are_times && [ours, theirs].iter().all(|it| it.is_some_and(Calendar::is_gregorian));
        if (ours != theirs && !are_gregorian) || (ours.is_none() && self.calendar != other.calendar) {
            return Some("calendar");
        }
        let [ours, theirs] = [self, other].map(|it| it.units.as_deref().unwrap_or_default().trim());
        (ours != theirs && !are_times).then_some("units")
    }

    /// Whether both mask the same elements.
    pub fn masks_like(&self, other: &Self) -> bool {
        self.missing.len() == other.missing.len() && self.missing.iter().all(|it| other.missing.contains(it))
    }

    /// The bits that stand for a missing value, if any do.
    pub fn fill(&self) -> Option<u64> {
        self.missing.first().copied().or_else(|| Number::Real(f64::NAN).bits(self.scalar))
    }

    /// The number in a little-endian element, still packed, unless it is masked.
    pub fn number(&self, element: &[u8]) -> Option<Number> {
        let number = Number::read(self.scalar, element);
        let is_listed = |bits: &u64| bits.to_le_bytes()[..element.len()] == *element;
        (!number.to_f64().is_nan() && !self.missing.iter().any(is_listed)).then_some(number)
    }

    /// Whether a little-endian element is what the storage gives where nothing was written.
    pub fn is_unwritten(&self, element: &[u8]) -> bool {
        self.unwritten.is_some_and(|bits| bits.to_le_bytes()[..element.len()] == *element)
    }

    /// What a little-endian element stands for, unless it is masked or was never written.
    pub fn value(&self, element: &[u8]) -> Option<Number> {
        self.unpack(self.number(element).filter(|_| !self.is_unwritten(element))?)
    }

    /// A little-endian element as messages show it: a date, an unpacked number, or `missing`.
    pub fn show(&self, element: &[u8]) -> String {
        let number = self.number(element).filter(|_| !self.is_unwritten(element));
        number.map_or_else(|| "missing".into(), |it| self.show_number(it))
    }

    /// [`Self::show`] for a number that is still packed.
    pub fn show_number(&self, stored: Number) -> String {
        let value = self.unpack(stored).unwrap_or(stored);
        let date = self.time().and_then(|units| Some(units.show(units.instant(value)?)));
        let is_single = self.scalar.size() < if self.packing == Self::UNPACKED { 8 } else { 4 };
        date.unwrap_or_else(|| match value {
            Number::Real(real) if is_single => format!("{:?}", real as f32).trim_end_matches(".0").to_owned(),
            _ => value.to_string().trim_end_matches(".0").to_owned(),
        })
    }

    /// The value that a stored number stands for, unless a double cannot hold that number.
    pub fn unpack(&self, number: Number) -> Option<Number> {
        let (scale, offset) = self.packing;
        if self.packing == Self::UNPACKED {
            Some(number)
        } else {
            Some(Number::Real(number.real()? * scale + offset))
        }
    }

    /// The stored number that unpacks to exactly `value`, if there is one.
    pub fn pack(&self, value: Number) -> Option<Number> {
        if self.packing == Self::UNPACKED {
            return Some(value);
        }
        let quotient = (value.real()? - self.packing.1) / self.packing.0;
        let number = Number::Real(if self.scalar.is_float() { quotient } else { quotient.round() });
        (self.unpack(number)? == value).then_some(number)
    }

    /// Gives `array` this type, sign, packing and mask. Attributes that already say so stay as they are.
    pub fn impose(&self, array: &mut Array) {
        if array.data_type != DataType::Number(self.stored) {
            (array.data_type, array.mask) = (DataType::Number(self.stored), None);
        }
        let found = |array: &Array| Self::of(array, None);
        if found(array).is_none_or(|it| it.packing != self.packing) {
            for (name, factor) in [("scale_factor", self.packing.0), ("add_offset", self.packing.1)] {
                match self.packing == Self::UNPACKED {
                    true => array.attributes.shift_remove(name),
                    false => array
                        .attributes
                        .insert(name.into(), Attribute::numbers(Scalar::F64, &factor.to_le_bytes())),
                };
            }
        }
        if found(array).is_none_or(|it| it.scalar != self.scalar) {
            match self.scalar == self.stored {
                true => array.attributes.shift_remove("_Unsigned"),
                false => array
                    .attributes
                    .insert("_Unsigned".into(), Attribute::untyped((self.scalar.kind() == 'u').to_string())),
            };
        }
        if found(array).is_none_or(|it| !it.masks_like(self)) {
            array.mask = self.fill().map(|bits| self.bytes(bits));
            let others: Vec<_> = self.missing.iter().skip(1).flat_map(|&bits| self.bytes(bits)).collect();
            match others.is_empty() {
                true => array.attributes.shift_remove("missing_value"),
                false => {
                    array.attributes.insert("missing_value".into(), Attribute::numbers(self.stored, &others))
                }
            };
        }
    }

    /// The little-endian element with these bits.
    pub fn bytes(&self, bits: u64) -> Vec<u8> {
        bits.to_le_bytes()[..self.stored.size()].to_vec()
    }
}

fn numbers<'a>(array: &'a Array, name: &str) -> impl Iterator<Item = Number> + use<'a> {
    array.attributes.get(name).into_iter().flat_map(Attribute::items).filter_map(|item| {
        let integer = item.as_number().and_then(serde_json::Number::as_i128).map(Number::Integer);
        integer.or_else(|| Scalar::json_to_float(item).map(Number::Real))
    })
}
