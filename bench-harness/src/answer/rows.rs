//! Walks the part of a piece that a query wants.

use zarrsmith_converter::internals::{Region, strides};

/// Elements that follow each other in a piece, and lie evenly spaced in a target.
#[derive(Clone, Copy)]
pub struct Row {
    pub from: usize,
    pub length: usize,
    pub to: usize,
    pub step: usize,
}

/// Visits the share of `piece` that lies in `region`, in the longest rows. The target's first element has the
/// index `origin`, and its axes have `steps`.
#[inline]
pub fn for_each(
    region: &Region,
    piece: &Region,
    origin: &[u64],
    steps: &[usize],
    mut visit: impl FnMut(Row),
) {
    let (part, own) = (region.intersect(piece), strides(&piece.shape, 1));
    if part.volume() == 0 {
        return;
    }
    let offset = |origin: &[u64], steps: &[usize]| -> usize {
        (0..steps.len()).map(|axis| (part.start[axis] - origin[axis]) as usize * steps[axis]).sum()
    };
    let long = (0..own.len()).filter(|&axis| part.shape[axis] > 1);
    let mut axes: Vec<_> = long.map(|axis| (part.shape[axis] as usize, own[axis], steps[axis])).collect();
    let step = axes.last().map_or(0, |axis| axis.2);
    let mut row = Row { from: offset(&piece.start, &own), length: 1, to: offset(origin, steps), step };
    while let Some((length, ..)) =
        axes.pop_if(|&mut (_, from, to)| from == row.length && to == row.length * step)
    {
        row.length *= length;
    }
    repeat(&axes, row, &mut visit);
}

fn repeat(axes: &[(usize, usize, usize)], first: Row, visit: &mut impl FnMut(Row)) {
    let Some((&(length, from, to), inner)) = axes.split_first() else { return visit(first) };
    for index in 0..length {
        let row = Row { from: first.from + index * from, to: first.to + index * to, ..first };
        if inner.is_empty() { visit(row) } else { repeat(inner, row, visit) }
    }
}
