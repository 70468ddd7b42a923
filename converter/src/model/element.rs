//! The types that kernels are compiled for, and which of their values are missing.

use half::f16;
use serde_json::Value;

use super::{Array, DataType, Encoding, cf, nearest_half};

/// What netCDF puts in floats that were never written. No measurement has this value.
pub(super) const NETCDF_FILL: f64 = 9.969_209_968_386_869e36;
/// Attributes that give a missing value, in lower case and without underscores. Plain HDF5 has many spellings.
const SENTINELS: [&str; 8] = [
    "missingvalue",
    "fmissingvalue",
    "codemissingvalue",
    "fillvalue",
    "sourcefillvalue",
    "nodata",
    "nodatavalue",
    "badvalue",
];

/// Whether an attribute of this name gives a missing value.
pub fn is_sentinel_attribute(name: &str) -> bool {
    SENTINELS.contains(&name.replace('_', "").to_lowercase().as_str())
}

/// A type of element that can be computed with.
pub trait Element: Copy + PartialOrd + Send + Sync + 'static {
    const SIZE: usize = size_of::<Self>();
    const LOWEST: Self;
    const HIGHEST: Self;

    /// From the start of little-endian `bytes`.
    fn read(bytes: &[u8]) -> Self;
    fn write(self, bytes: &mut [u8]);
    fn widen(self) -> f64;
    fn nearest(value: f64) -> Self;
    /// The number nearest to the mean of at least one value; of two, the even one.
    fn mean(values: &[Self]) -> Self;
    /// The least number above this one.
    fn above(self) -> Self;
}

macro_rules! bytes {
    () => {
        #[inline]
        fn read(bytes: &[u8]) -> Self {
            let mut own = [0; size_of::<Self>()];
            own.copy_from_slice(&bytes[..Self::SIZE]);
            Self::from_le_bytes(own)
        }

        #[inline]
        fn write(self, bytes: &mut [u8]) {
            bytes[..Self::SIZE].copy_from_slice(&self.to_le_bytes());
        }
    };
}

macro_rules! integers {
    ($wide:ty: $($type:ty),*) => {$(
        impl Element for $type {
            const LOWEST: Self = Self::MIN;
            const HIGHEST: Self = Self::MAX;

            bytes!();

            fn widen(self) -> f64 {
                self as f64
            }

            fn nearest(value: f64) -> Self {
                value.round_ties_even() as Self
            }

            #[inline]
            fn mean(values: &[Self]) -> Self {
                let sum = values.iter().fold(0, |sum: $wide, &it| sum.wrapping_add(it.into()));
                let count = values.len() as $wide;
                let (floor, rest) = (sum.div_euclid(count), sum.rem_euclid(count));
                (floor + <$wide>::from(2 * rest + (floor & 1) > count)) as Self
            }

            fn above(self) -> Self {
                self.saturating_add(1)
            }
        }
    )*};
}

macro_rules! floats {
    ($($type:ty: $nearest:expr),*) => {$(
        impl Element for $type {
            const LOWEST: Self = Self::NEG_INFINITY;
            const HIGHEST: Self = Self::INFINITY;

            bytes!();

            #[inline]
            fn widen(self) -> f64 {
                self.into()
            }

            #[inline]
            fn nearest(value: f64) -> Self {
                $nearest(value)
            }

            #[inline]
            fn mean(values: &[Self]) -> Self {
                let count = values.len() as f64;
                let sum: f64 = values.iter().map(|it| it.widen()).sum();
                // Only the sum of the very largest doubles overflows.
                Self::nearest(if sum.is_finite() { sum / count } else { values.iter().map(|it| it.widen() / count).sum() })
            }

            fn above(self) -> Self {
                match self.widen() {
                    0.0 => Self::from_bits(1),
                    ..0.0 => Self::from_bits(self.to_bits() - 1),
                    _ => Self::from_bits(self.to_bits().saturating_add(1)),
                }
            }
        }
    )*};
}

integers!(i64: i8, i16, i32, u8, u16, u32);
integers!(i128: i64, u64);
floats!(f16: nearest_half, f32: |it| it as f32, f64: |it| it);

/// Evaluates `$body` with `$type` standing for the [`Element`] of a [`Scalar`](crate::model::Scalar).
macro_rules! with_element {
    ($scalar:expr, $type:ident => $body:expr) => {
        $crate::model::element::with_element!(@ $scalar, $type, $body,
            Bool u8, I8 i8, I16 i16, I32 i32, I64 i64, U8 u8, U16 u16, U32 u32, U64 u64, F16 half::f16, F32 f32, F64 f64)
    };
    (@ $scalar:expr, $type:ident, $body:expr, $($name:ident $number:ty),*) => {
        match $scalar {
            $($crate::model::Scalar::$name => {
                type $type = $number;
                $body
            })*
        }
    };
}
pub(crate) use with_element;

/// The fill value of the array's storage, if it marks missing values that the attributes do not mention. Zero does
/// not, as it is HDF5's default. Nor does the fill of an array of bytes, where NetCDF counts every value as valid.
pub fn storage_fill(array: &Array) -> Option<Value> {
    let DataType::Number(scalar) = array.data_type else { return None };
    let fill =
        array.storage.fill.as_ref().or(array.unwritten.as_ref()).filter(|it| it.len() == scalar.size())?;
    let number = scalar.to_f64(fill);
    let is_known = array.mask.as_ref() == Some(fill) || number.is_nan() || number == NETCDF_FILL;
    (fill.len() > 1 && number != 0.0 && !is_known).then(|| scalar.to_json(fill))
}

/// The element that stands where nothing was written, if it cannot be a value: [`storage_fill`], or else NetCDF's
/// default for floats.
pub(super) fn unwritten(array: &Array) -> Option<Vec<u8>> {
    let DataType::Number(scalar) = array.data_type else { return None };
    let of_floats = || (scalar.is_float() && scalar.size() > 2).then(|| NETCDF_FILL.into());
    // Read with the other sign, NetCDF's default lies in the middle of the values.
    let is_value =
        |fill: &Vec<u8>| cf::has_other_sign(array) && super::mask::netcdf_fill(scalar).as_ref() == Some(fill);
    scalar.encode(&storage_fill(array).or_else(of_floats)?).filter(|it| !is_value(it))
}

/// Tells an array's values from its missing ones: NaN, fills, and what lies outside its valid range.
pub struct Validity<T> {
    pub sentinels: Vec<T>,
    lowest: T,
    highest: T,
}

impl<T: Element> Validity<T> {
    /// For an array whose [`cf::scalar`] is `T`. Its `storage.fill` counts as missing, so the caller sets that to
    /// [`storage_fill`] or to what a store has recorded.
    pub fn of(array: &Array) -> Self {
        let mut validity = Self { sentinels: Vec::new(), lowest: T::LOWEST, highest: T::HIGHEST };
        let (DataType::Number(stored), Some(read_as)) = (&array.data_type, cf::scalar(array)) else {
            return validity;
        };
        let element = |value: &Value| {
            let spelled = value.as_str().and_then(|text| text.trim().parse::<f64>().ok()).map(Value::from);
            let value = spelled.as_ref().filter(|it| it.is_number()).unwrap_or(value);
            stored.encode(value).or_else(|| read_as.encode(value)).map(|bytes| T::read(&bytes))
        };
        let named = (array.attributes.iter())
            .filter(|(name, _)| is_sentinel_attribute(name))
            .flat_map(|(_, attribute)| attribute.items().iter().filter_map(element));
        let unwritten = (stored.is_float() && stored.size() > 2).then(|| T::nearest(NETCDF_FILL));
        for sentinel in
            array.mask.iter().chain(&array.storage.fill).map(|it| T::read(it)).chain(named).chain(unwritten)
        {
            if validity.holds(sentinel) {
                validity.sentinels.push(sentinel);
            }
        }
        // CF gives the range of packed data in stored numbers. Files that give floats mean unpacked ones.
        let (scale, offset) = Encoding::of(array, None).map_or(Encoding::UNPACKED, |it| it.packing);
        let is_packed = cf::is_packed(array);
        let (mut lowest, mut highest) = (T::LOWEST, T::HIGHEST);
        for (position, alone) in ["valid_min", "valid_max"].into_iter().enumerate() {
            let item = |name: &str, position| array.attributes.get(name)?.items().get(position);
            let Some(value) = item("valid_range", position).or(item(alone, 0)) else { continue };
            let is_upper = (position == 1) != (value.is_f64() && scale < 0.0);
            let limit = match value.as_f64().filter(|_| value.is_f64()) {
                Some(real) if !stored.is_float() => {
                    Some(T::nearest(inward((real - offset) / scale, is_upper)))
                }
                Some(_) if is_packed => None,
                _ => element(value).filter(|it| !it.widen().is_nan()),
            };
            let own = if is_upper { &mut highest } else { &mut lowest };
            *own = limit.unwrap_or(*own);
        }
        if lowest < highest {
            (validity.lowest, validity.highest) = (lowest, highest);
        }
        validity
    }

    /// Whether `value` is not missing.
    #[inline]
    pub fn holds(&self, value: T) -> bool {
        self.lowest <= value && value <= self.highest && self.sentinels.iter().all(|it| *it != value)
    }
}

/// The last whole number inside a limit, which rounding in the packing may have put just beside one.
fn inward(limit: f64, is_upper: bool) -> f64 {
    const SLACK: f64 = 0.01;
    if is_upper { (limit + SLACK).floor() } else { (limit - SLACK).ceil() }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn integer_means_are_exact_and_ties_go_to_even() {
        assert_eq!(
            [i16::mean(&[1, 2]), i16::mean(&[2, 3]), i16::mean(&[-1, -2]), i16::mean(&[0, 1, 1])],
            [2, 2, -2, 1]
        );
        assert_eq!(u64::mean(&[u64::MAX, u64::MAX - 2, u64::MAX - 4]), u64::MAX - 2);
        assert_eq!(f64::mean(&[f64::MAX; 4]), f64::MAX);
    }
}
