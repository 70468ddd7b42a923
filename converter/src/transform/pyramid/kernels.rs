//! Combines the cells of one level into those of the next.

use super::{Method, Reduction};
use crate::layout::Region;
use crate::model::block::strides;
use crate::model::element::{Element, Validity, with_element};
use crate::model::{Array, Encoding, cf};

const TURN: f64 = 360.0;

/// A box of one level, and the box of the next that is to be computed from it.
pub struct Halving<'a> {
    pub from: &'a Region,
    pub to: &'a Region,
    /// The axes that are halved.
    pub axes: &'a [usize],
    /// The elements of `from`, in C order.
    pub input: &'a [u8],
}

/// Writes the elements of a halving, in C order.
pub type Kernel = Box<dyn Fn(&Halving<'_>, &mut [u8]) + Send + Sync>;

/// The size of the elements that `method` makes of those of `parent`. Whole-number coordinates become doubles.
pub fn output_size(parent: &Array, method: Method) -> usize {
    match (method, cf::scalar(parent)) {
        (Method::Centres | Method::Edges, Some(scalar)) if !scalar.is_float() => size_of::<f64>(),
        _ => parent.data_type.size(),
    }
}

/// The kernel that halves `parent`.
pub fn kernel(parent: &Array, reduction: &Reduction) -> Kernel {
    let size = parent.data_type.size();
    match (reduction.method, Encoding::of(parent, None)) {
        (Method::Nearest, _) | (_, None) => Box::new(move |halving, output| nearest(halving, size, output)),
        (Method::Centres | Method::Edges, Some(Encoding { scalar, packing, .. })) => {
            with_element!(scalar, T => match scalar.is_float() {
                true => along_axis::<T, T>(parent, packing, reduction),
                false => along_axis::<T, f64>(parent, packing, reduction),
            })
        }
        (_, Some(Encoding { scalar, packing, .. })) => {
            with_element!(scalar, T => of_values::<T>(parent, packing, reduction))
        }
    }
}

impl Halving<'_> {
    /// Visits each row of `output` with the one, two or four rows of the input that lie in it.
    fn for_each_row(&self, size: usize, output: &mut [u8], mut visit: impl FnMut(&[&[u8]], &mut [u8])) {
        let (last, strides) = (self.to.shape.len() - 1, strides(&self.from.shape, size));
        let (outer, length) = (Region::whole(&self.to.shape[..last]), self.from.shape[last] as usize * size);
        for (index, row) in outer.indices().zip(output.chunks_exact_mut(self.to.shape[last] as usize * size))
        {
            let (mut starts, mut count) = ([0; 4], 1);
            for (axis, &position) in index.iter().enumerate() {
                let is_halved = self.axes.contains(&axis);
                let first = position << u8::from(is_halved);
                starts.iter_mut().for_each(|start| *start += first as usize * strides[axis]);
                if is_halved && first + 1 < self.from.shape[axis] {
                    starts = [starts[0], starts[0] + strides[axis], starts[1], starts[1] + strides[axis]];
                    count *= 2;
                }
            }
            let rows: [&[u8]; 4] =
                std::array::from_fn(|it| &self.input[starts[it.min(count - 1)]..][..length]);
            visit(&rows[..count], row);
        }
    }

    /// How many elements of a row of the input lie in one of the output.
    fn width(&self) -> usize {
        1 + usize::from(self.axes.contains(&(self.to.shape.len() - 1)))
    }
}

fn nearest(halving: &Halving<'_>, size: usize, output: &mut [u8]) {
    halving.for_each_row(size, output, |rows, row| {
        for (element, cells) in row.chunks_exact_mut(size).zip(rows[0].chunks(size * halving.width())) {
            element.copy_from_slice(&cells[..size]);
        }
    });
}

fn of_values<T: Element>(parent: &Array, packing: (f64, f64), reduction: &Reduction) -> Kernel {
    let validity = Validity::<T>::of(parent);
    match reduction.method {
        Method::Mode => combining(validity, None, mode),
        // Sums have no valid range. So a cell of nothing but values outside the range must get the fill.
        Method::Sum => {
            let blank = parent.mask.as_deref().map_or(T::nearest(f64::NAN), T::read);
            combining(validity, Some(blank), |values| T::nearest(values.iter().map(|it| it.widen()).sum()))
        }
        _ if reduction.is_circular => {
            combining(validity, None, move |values| mean_longitude(values, packing))
        }
        _ => combining(validity, None, T::mean),
    }
}

/// A kernel that gives `combine` the values that are not missing. Without any, it gives `blank`, or
/// else the first of the missing ones.
fn combining<T: Element>(
    validity: Validity<T>,
    blank: Option<T>,
    combine: impl Fn(&[T]) -> T + Send + Sync + 'static,
) -> Kernel {
    Box::new(move |halving, output| {
        let width = halving.width() * T::SIZE;
        let of_any = |rows: &[&[u8]], start: usize| {
            let cells =
                rows.iter().flat_map(|row| row[start..row.len().min(start + width)].chunks_exact(T::SIZE));
            let first = T::read(&rows[0][start..]);
            let (mut values, mut count) = ([first; 4], 0);
            for value in cells.map(T::read).filter(|&value| validity.holds(value)) {
                values[count] = value;
                count += 1;
            }
            if count == 0 {
                return blank.unwrap_or(first);
            }
            let mut result = combine(&values[..count]);
            // Values on both sides of a fill must not turn into it.
            while validity.sentinels.contains(&result) {
                if result == T::HIGHEST {
                    return values[0];
                }
                result = result.above();
            }
            // Opposite infinities give a NaN, whose bits differ between processors.
            if result.widen().is_nan() { T::nearest(f64::NAN) } else { result }
        };
        halving.for_each_row(T::SIZE, output, |rows, row| {
            let mut done = 0;
            if let ([upper, lower], true) = (rows, width > T::SIZE) {
                let squares = upper.chunks_exact(2 * T::SIZE).zip(lower.chunks_exact(2 * T::SIZE));
                for (element, (upper, lower)) in row.chunks_exact_mut(T::SIZE).zip(squares) {
                    let values = [upper, &upper[T::SIZE..], lower, &lower[T::SIZE..]].map(T::read);
                    let whole = values.iter().all(|&it| validity.holds(it)).then(|| combine(&values));
                    whole
                        .filter(|&it| validity.holds(it))
                        .unwrap_or_else(|| of_any(rows, done * width))
                        .write(element);
                    done += 1;
                }
            }
            for (column, element) in row.chunks_exact_mut(T::SIZE).enumerate().skip(done) {
                of_any(rows, column * width).write(element);
            }
        });
    })
}

fn mode<T: Element>(values: &[T]) -> T {
    let count = |value: &&T| values.iter().filter(|other| other == value).count();
    *values.iter().rev().max_by_key(count).unwrap_or(&values[0])
}

/// `angle`, give or take whole turns, as near as possible to `other`.
fn turned_to(other: f64, angle: f64) -> f64 {
    angle - TURN * ((angle - other) / TURN).round()
}

/// The mean of longitudes on both sides of a jump lies between them, not on the other side of the Earth.
fn mean_longitude<T: Element>(values: &[T], (scale, offset): (f64, f64)) -> T {
    let angles = || values.iter().map(|it| it.widen() * scale + offset);
    let first = values[0].widen() * scale + offset;
    if angles().all(|angle| (angle - first).abs() <= TURN / 2.0) {
        return T::mean(values);
    }
    let mean = angles().map(|angle| turned_to(first, angle)).sum::<f64>() / values.len() as f64;
    let middle = if angles().any(|angle| angle < 0.0) { 0.0 } else { TURN / 2.0 };
    let (lowest, highest) = angles().fold((first, first), |(low, high), it| (low.min(it), high.max(it)));
    // Some ocean grids jump elsewhere, at 73 degrees east for one.
    let is_usual = middle - TURN / 2.0 <= lowest && highest <= middle + TURN / 2.0;
    T::nearest((if is_usual { turned_to(middle, mean) } else { mean } - offset) / scale)
}

/// The kernel for a coordinate or its bounds. An odd axis gets one more cell, spaced as its last two are, so that
/// even spacing stays even and agrees with the level's transform.
fn along_axis<T: Element, U: Element>(parent: &Array, packing: (f64, f64), reduction: &Reduction) -> Kernel {
    let (validity, (scale, offset), is_circular) =
        (Validity::<T>::of(parent), packing, reduction.is_circular);
    let width = if reduction.method == Method::Edges { 2 } else { 1 };
    let near = move |other: f64, value: f64| match is_circular {
        true => (turned_to(other * scale + offset, value * scale + offset) - offset) / scale,
        false => value,
    };
    Box::new(move |halving, output| {
        let (start, end) = (halving.from.start[0], halving.from.start[0] + halving.from.shape[0]);
        let cell = |index: u64| {
            let bytes = &halving.input[(index - start) as usize * width * T::SIZE..];
            [bytes, &bytes[(width - 1) * T::SIZE..]].map(T::read)
        };
        for (index, elements) in (halving.to.start[0]..).zip(output.chunks_exact_mut(width * U::SIZE)) {
            let is_last = 2 * index + 1 == end;
            let (own, other) =
                (cell(2 * index), cell(if is_last { (2 * index).saturating_sub(1) } else { 2 * index + 1 }));
            let a = own.map(T::widen);
            let b = match own.iter().chain(&other).any(|it| validity.sentinels.contains(it)) {
                true => a,
                false => [0, 1].map(|side| near(a[side], other[side].widen())),
            };
            let b = if is_last { [0, 1].map(|side| a[side] + (a[side] - b[side])) } else { b };
            // Files list the two bounds of a cell along the axis or against it.
            let values = match () {
                () if width == 1 => [a[0].midpoint(b[0]); 2],
                () if (a[1] - b[0]).abs() <= (a[0] - b[1]).abs() => [a[0], b[1]],
                () => [b[0], a[1]],
            };
            elements
                .chunks_exact_mut(U::SIZE)
                .zip(values)
                .for_each(|(element, it)| U::nearest(it).write(element));
        }
    })
}
