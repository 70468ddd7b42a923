//! Means and standard deviations of pieces that arrive in any order.

use std::sync::{Mutex, PoisonError};

use zarrsmith_converter::Result;
use zarrsmith_converter::internals::{Array, Region, Scalar, cores, strides, volume};

use super::rows::{self, Row};
use crate::lock;
use crate::subject::scalar_of;
use crate::workload::Query;

/// Each thread that adds at once needs sums of its own, which are as large as the answer.
const MOST_SUMS: usize = 8;
/// Independent partial sums, so that an addition need not wait for the one before.
const LANES: usize = 8;

/// The result of a reduction, in C order of the axes that remain. Missing values are left out.
#[derive(Debug)]
pub struct Means {
    pub mean: Vec<f64>,
    /// The standard deviation; empty unless the query asks for it.
    pub spread: Vec<f64>,
}

/// A reduction in progress, which threads share.
pub struct Reduction<'a> {
    query: &'a Query,
    scalar: Scalar,
    missing: f64,
    cells: usize,
    /// The answer's strides; zero along the axes that are averaged.
    steps: Vec<usize>,
    sums: Vec<Mutex<Option<Sums>>>,
}

struct Sums {
    counts: Vec<f64>,
    values: Vec<f64>,
    squares: Vec<f64>,
}

impl<'a> Reduction<'a> {
    /// Fails unless `array` holds real numbers.
    pub fn new(array: &Array, query: &'a Query) -> Result<Self> {
        let scalar = scalar_of(array)?;
        let mut shape = query.region.shape.clone();
        query.mean.iter().for_each(|&axis| shape[axis] = 1);
        let mut steps = strides(&shape, 1);
        query.mean.iter().for_each(|&axis| steps[axis] = 0);
        Ok(Self {
            query,
            scalar,
            missing: array.mask.as_ref().map_or(f64::NAN, |mask| scalar.to_f64(mask)),
            cells: volume(&shape) as usize,
            steps,
            sums: (0..rayon::current_num_threads().min(MOST_SUMS)).map(|_| Mutex::default()).collect(),
        })
    }

    /// The most memory that the sums take.
    pub fn bytes(&self) -> u64 {
        (self.cells as u64).saturating_mul((3 * size_of::<f64>() * cores().min(MOST_SUMS)) as u64)
    }

    /// Adds the share of `piece`, which holds `elements`, that the query wants.
    pub fn add(&self, piece: &Region, elements: &[u8]) {
        let mut sums = lock(&self.sums[rayon::current_thread_index().unwrap_or(0) % self.sums.len()]);
        let sums = sums.get_or_insert_with(|| self.zeros());
        let region = &self.query.region;
        macro_rules! add {
            ($value:expr) => {
                rows::for_each(region, piece, &region.start, &self.steps, |row| {
                    sums.add(elements, row, self.missing, $value)
                })
            };
        }
        match self.scalar {
            Scalar::Bool | Scalar::U8 => add!(|[byte]| byte.into()),
            Scalar::I8 => add!(|bytes| i8::from_le_bytes(bytes).into()),
            Scalar::I16 => add!(|bytes| i16::from_le_bytes(bytes).into()),
            Scalar::U16 => add!(|bytes| u16::from_le_bytes(bytes).into()),
            Scalar::I32 => add!(|bytes| i32::from_le_bytes(bytes).into()),
            Scalar::U32 => add!(|bytes| u32::from_le_bytes(bytes).into()),
            Scalar::I64 => add!(|bytes| i64::from_le_bytes(bytes) as f64),
            Scalar::U64 => add!(|bytes| u64::from_le_bytes(bytes) as f64),
            Scalar::F16 => add!(|bytes: [u8; 2]| Scalar::F16.to_f64(&bytes)),
            Scalar::F32 => add!(|bytes| f32::from_le_bytes(bytes).into()),
            Scalar::F64 => add!(f64::from_le_bytes),
        }
    }

    fn zeros(&self) -> Sums {
        let squares = vec![0.0; if self.query.spread { self.cells } else { 0 }];
        Sums { counts: vec![0.0; self.cells], values: vec![0.0; self.cells], squares }
    }

    /// The means of all that was added.
    pub fn finish(mut self) -> Means {
        let all =
            self.sums.iter_mut().filter_map(|it| it.get_mut().unwrap_or_else(PoisonError::into_inner).take());
        let Sums { counts, values: mut mean, squares: mut spread } =
            all.reduce(Sums::merged).unwrap_or_else(|| self.zeros());
        mean.iter_mut().zip(&counts).for_each(|(sum, count)| *sum /= count);
        for ((squares, mean), count) in spread.iter_mut().zip(&mean).zip(&counts) {
            // Rounding can leave the variance of equal values just below zero.
            *squares = (*squares / count - mean * mean).abs().sqrt();
        }
        Means { mean, spread }
    }
}

impl Sums {
    #[inline]
    fn add<const N: usize>(
        &mut self,
        elements: &[u8],
        row: Row,
        missing: f64,
        value: impl Fn([u8; N]) -> f64,
    ) {
        let elements = &elements.as_chunks().0[row.from..][..row.length];
        let if_present = |element, term: fn(f64) -> f64| {
            let value = value(element);
            if value.is_nan() | (value == missing) { 0.0 } else { term(value) }
        };
        add_terms(&mut self.counts, row, elements, |it| if_present(it, |_| 1.0));
        add_terms(&mut self.values, row, elements, |it| if_present(it, |value| value));
        if !self.squares.is_empty() {
            add_terms(&mut self.squares, row, elements, |it| if_present(it, |value| value * value));
        }
    }

    fn merged(mut self, other: Self) -> Self {
        for (ours, theirs) in [
            (&mut self.counts, other.counts),
            (&mut self.values, other.values),
            (&mut self.squares, other.squares),
        ] {
            ours.iter_mut().zip(theirs).for_each(|(ours, theirs)| *ours += theirs);
        }
        self
    }
}

#[inline(always)]
fn add_terms<T: Copy>(sums: &mut [f64], row: Row, elements: &[T], term: impl Fn(T) -> f64) {
    let sums = &mut sums[row.to..];
    match row.step {
        0 => {
            let (mut lanes, (groups, rest)) = ([0.0; LANES], elements.as_chunks::<LANES>());
            for group in groups {
                lanes.iter_mut().zip(group).for_each(|(lane, &element)| *lane += term(element));
            }
            sums[0] += lanes.iter().sum::<f64>() + rest.iter().map(|&element| term(element)).sum::<f64>();
        }
        1 => sums.iter_mut().zip(elements).for_each(|(sum, &element)| *sum += term(element)),
        step => sums.iter_mut().step_by(step).zip(elements).for_each(|(sum, &element)| *sum += term(element)),
    }
}
