//! Rounds an array as it is read, and measures what that loses.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

use half::f16;
use serde::{Deserialize, Serialize};

use super::budget::{Budget, Rule};
use crate::Result;
use crate::error::Place;
use crate::layout::Region;
use crate::lock;
use crate::model::block::{Scratch, Window, strides};
use crate::model::element::{Element, Validity};
use crate::model::{Array, Attribute, DataType, Scalar, volume};
use crate::source::ArrayReader;

/// The attribute of an array that records its budget.
const ATTRIBUTE: &str = "zarrsmith_precision";

/// What rounding has cost one array. Errors are those of the finite values that are not missing.
#[derive(Clone, Debug, Serialize)]
pub struct Loss {
    pub path: String,
    pub budget: Budget,
    /// The mantissa bits that are kept, unless the budget is absolute.
    pub kept_bits: Option<u32>,
    /// What values are multiples of, if it is.
    pub step: Option<f64>,
    /// How many values were measured.
    pub values: u64,
    /// Whether this run read the whole array. A dry run reads none of it, and a resumed run a part.
    pub complete: bool,
    pub max_abs_error: f64,
    pub max_rel_error: f64,
    pub rms_error: f64,
}

/// What has been measured of a [`Loss`], in a form that adds up.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub struct Errors {
    /// Missing ones included.
    elements: u64,
    values: u64,
    largest: f64,
    largest_relative: f64,
    /// In units of the largest error, since the square of a double can overflow.
    squares: f64,
}

impl Errors {
    fn unit(&self) -> f64 {
        self.largest.max(f64::MIN_POSITIVE)
    }

    fn raise(&mut self, largest: f64) {
        let before = self.unit();
        self.largest = self.largest.max(largest);
        self.squares *= (before / self.unit()).powi(2);
    }

    fn merge(&mut self, mut other: Self) {
        self.raise(other.largest);
        other.raise(self.largest);
        self.elements += other.elements;
        self.values += other.values;
        self.largest_relative = self.largest_relative.max(other.largest_relative);
        self.squares += other.squares;
    }
}

/// Rounds the elements of a contiguous run.
type Kernel = Box<dyn Fn(&mut [u8]) -> Errors + Send + Sync>;

/// The rounding of one array.
pub struct Rounder {
    path: String,
    place: Place,
    /// How many must be read for the measurement to be complete.
    elements: AtomicU64,
    budget: Budget,
    kernel: Kernel,
    errors: Mutex<Errors>,
}

impl Rounder {
    /// Records `budget` in `array`, unless that holds no floats.
    pub fn adopt(array: &mut Array, budget: Budget, place: &Place) -> Option<Self> {
        let kernel = match array.data_type {
            DataType::Number(Scalar::F16) => kernel::<f16>(array, budget.rule()),
            DataType::Number(Scalar::F32) => kernel::<f32>(array, budget.rule()),
            DataType::Number(Scalar::F64) => kernel::<f64>(array, budget.rule()),
            _ => return None,
        };
        // The errors of two roundings add up, so the first must not be forgotten.
        let record = match array.text_attribute(ATTRIBUTE) {
            Some(earlier) if earlier != budget.to_string() => format!("{earlier}, then {budget}"),
            _ => budget.to_string(),
        };
        array.attributes.insert(ATTRIBUTE.into(), Attribute::untyped(record));
        let (path, place, elements) = (array.path.clone(), place.variable(&array.path), volume(&array.shape));
        Some(Self { path, place, elements: elements.into(), budget, kernel, errors: Mutex::default() })
    }

    /// Rounds what `inner` reads.
    pub fn reader(self: Arc<Self>, inner: Box<dyn ArrayReader>) -> Box<dyn ArrayReader> {
        Box::new(RoundingReader { rounder: self, inner })
    }

    /// Whether rounding leaves `element` out, as it does missing values.
    pub fn passes_over(&self, element: &[u8]) -> bool {
        (self.kernel)(&mut element.to_vec()).values == 0
    }

    /// Notes that all but so many elements are missing, and need not be read.
    pub fn expect_only(&self, elements: u64) {
        self.elements.fetch_min(elements, Relaxed);
    }

    /// What this process has measured.
    pub fn errors(&self) -> Errors {
        *lock(&self.errors)
    }

    /// Adds what another process has measured.
    pub fn absorb(&self, errors: Errors) {
        lock(&self.errors).merge(errors);
    }

    /// The errors so far.
    pub fn loss(&self) -> Loss {
        let errors = *lock(&self.errors);
        let (kept_bits, step) = match self.budget.rule() {
            Rule::Bits(bits) => (Some(bits), None),
            Rule::MultipleOf(step) => (None, Some(step)),
        };
        Loss {
            path: self.path.clone(),
            budget: self.budget,
            kept_bits,
            step,
            values: errors.values,
            complete: errors.elements >= self.elements.load(Relaxed),
            max_abs_error: errors.largest,
            max_rel_error: errors.largest_relative,
            rms_error: errors.unit() * (errors.squares / errors.values.max(1) as f64).sqrt(),
        }
    }

    fn round(&self, window: &mut Window<'_>) -> Result<()> {
        let mut errors = Errors::default();
        // With contiguous strides for the source, runs are as long as the window's memory allows.
        let contiguous = strides(&window.region().shape, window.element_size());
        window.for_each_run(&contiguous, |_, run| errors.merge((self.kernel)(run)));
        if !self.budget.allows(errors.largest, errors.largest_relative) {
            let problem = format!(
                "rounding {} made an error of {:e} ({:e} of a value), which breaches the precision {}",
                window.region(),
                errors.largest,
                errors.largest_relative,
                self.budget
            );
            return Err(self
                .place
                .error(problem, "Convert this variable without --precision, and report this."));
        }
        lock(&self.errors).merge(errors);
        Ok(())
    }
}

fn kernel<T: Element>(array: &Array, rule: Rule) -> Kernel {
    let validity = Validity::<T>::of(array);
    Box::new(move |run| {
        let mut errors = Errors { elements: (run.len() / T::SIZE) as u64, ..Errors::default() };
        let mut per_unit = errors.unit().recip();
        let is_number = |value: T| value.widen().is_finite() && validity.holds(value);
        for element in run.chunks_exact_mut(T::SIZE) {
            let value = T::read(element);
            if !is_number(value) {
                continue;
            }
            errors.values += 1;
            let rounded = T::nearest(rule.round(value.widen()));
            // A value that would turn into a fill or infinity, or leave the valid range, stays as it is.
            if !is_number(rounded) {
                continue;
            }
            rounded.write(element);
            let (error, size) = ((rounded.widen() - value.widen()).abs(), value.widen().abs());
            if error > errors.largest {
                errors.raise(error);
                per_unit = errors.unit().recip();
            }
            if error > errors.largest_relative * size {
                errors.largest_relative = error / size;
            }
            errors.squares += (error * per_unit) * (error * per_unit);
        }
        errors
    })
}

struct RoundingReader {
    rounder: Arc<Rounder>,
    inner: Box<dyn ArrayReader>,
}

impl ArrayReader for RoundingReader {
    fn prefetch(&self, region: &Region) {
        self.inner.prefetch(region);
    }

    fn read(&self, window: &mut Window<'_>, scratch: &mut Scratch) -> Result<()> {
        self.inner.read(window, scratch)?;
        self.rounder.round(window)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::block::Block;

    #[test]
    fn a_rounding_that_breaches_its_budget_is_an_error() {
        let mut array = Array::new("v".into(), vec![1], vec![], DataType::Number(Scalar::F32));
        let mut rounder = Rounder::adopt(&mut array, Budget::Absolute(0.5), &Place::file("a.nc")).unwrap();
        let round = |rounder: &Rounder| {
            rounder.round(&mut Block::new(Region::whole(&[1]), 4, &mut 1.25_f32.to_le_bytes()).window())
        };
        round(&rounder).unwrap();
        assert_eq!((rounder.loss().max_abs_error, rounder.loss().rms_error), (0.25, 0.25));
        rounder.budget = Budget::Absolute(0.2);
        let message = round(&rounder).unwrap_err().to_string();
        assert!(
            message.contains("a.nc: variable v") && message.contains("breaches the precision abs=0.2"),
            "{message}"
        );
    }
}
