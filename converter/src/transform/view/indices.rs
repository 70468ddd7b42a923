//! The indices that a view shows of one axis, as runs of neighbours.

use std::ops::Range;

use crate::layout::Cuts;

/// Indices of an inner axis, each at most once, in the order in which they are shown.
/// A *position* is a place in that order, and so an index of the view.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Indices {
    /// The first position of each run, and its first index.
    runs: Vec<(u64, u64)>,
    count: u64,
}

/// Finds the position of an index.
pub struct Positions {
    /// In the order of the indices, each run and its first position.
    runs: Vec<(Range<u64>, u64)>,
}

impl Indices {
    /// Appends the indices of `range`.
    pub fn push(&mut self, range: Range<u64>) {
        if range.is_empty() {
            return;
        }
        if self.runs.last().is_none_or(|(position, index)| index + (self.count - position) != range.start) {
            self.runs.push((self.count, range.start));
        }
        self.count += range.end - range.start;
    }

    pub fn count(&self) -> u64 {
        self.count
    }

    /// The indices, if they are one run.
    pub fn as_range(&self) -> Option<Range<u64>> {
        match self.runs[..] {
            [] => Some(0..0),
            [(_, first)] => Some(first..first + self.count),
            _ => None,
        }
    }

    /// Whether these are all indices of an axis of `length`, in order.
    pub fn is_whole(&self, length: u64) -> bool {
        self.as_range() == Some(0..length)
    }

    /// The runs of indices at `positions`, each with its first position.
    pub fn runs_at(&self, positions: Range<u64>) -> impl Iterator<Item = (u64, Range<u64>)> + '_ {
        let first = self.runs.partition_point(|it| it.0 <= positions.start).saturating_sub(1);
        (first..self.runs.len()).map_while(move |run| {
            let ((position, index), next) =
                (self.runs[run], self.runs.get(run + 1).map_or(self.count, |it| it.0));
            let (start, end) = (position.max(positions.start), next.min(positions.end));
            (start < end).then(|| (start, index + (start - position)..index + (end - position)))
        })
    }

    /// Every run of indices, in order.
    pub fn runs(&self) -> impl Iterator<Item = Range<u64>> + '_ {
        self.runs_at(0..self.count).map(|(_, indices)| indices)
    }

    pub fn positions(&self) -> Positions {
        let mut runs: Vec<_> = self.runs_at(0..self.count).map(|(position, run)| (run, position)).collect();
        runs.sort_unstable_by_key(|(run, _)| run.start);
        Positions { runs }
    }

    /// Those that `other` has too, in this order.
    #[must_use]
    pub fn intersect(&self, other: &Self) -> Self {
        let other = other.positions();
        self.runs().flat_map(|run| other.within(run).map(|(_, shared)| shared)).collect()
    }

    /// Cuts the positions wherever their index enters another cell of `inner`.
    pub fn cuts(&self, inner: &Cuts) -> Cuts {
        if let Some(range) = self.as_range() {
            return inner.skip(range.start);
        }
        let (mut edges, mut latest) = (Vec::new(), None);
        for (position, run) in self.runs_at(0..self.count) {
            for cell in inner.cells(&run) {
                if latest.replace(cell) != Some(cell) {
                    edges.push(position + inner.start_of(cell).saturating_sub(run.start));
                }
            }
        }
        edges.push(self.count);
        let step = edges[1];
        let is_even = edges.iter().zip(0_u64..).all(|(&edge, cell)| edge == (cell * step).min(self.count));
        if is_even { Cuts::every(step) } else { Cuts::Listed(edges.into()) }
    }
}

impl FromIterator<Range<u64>> for Indices {
    fn from_iter<I: IntoIterator<Item = Range<u64>>>(ranges: I) -> Self {
        let mut indices = Self::default();
        ranges.into_iter().for_each(|it| indices.push(it));
        indices
    }
}

impl Positions {
    /// The runs of `indices` that are shown, each with its first position.
    pub fn within(&self, indices: Range<u64>) -> impl Iterator<Item = (u64, Range<u64>)> + '_ {
        let first = self.runs.partition_point(|(run, _)| run.end <= indices.start);
        self.runs[first..].iter().map_while(move |(run, position)| {
            let shared = run.start.max(indices.start)..run.end.min(indices.end);
            (!shared.is_empty()).then(|| (position + (shared.start - run.start), shared))
        })
    }

    /// Where `index` is shown, if it is.
    pub fn of(&self, index: u64) -> Option<u64> {
        self.within(index..index.saturating_add(1)).next().map(|(position, _)| position)
    }

    /// How many of the shown indices are less than `index`.
    pub fn count_below(&self, index: u64) -> u64 {
        self.within(0..index).map(|(_, run)| run.end - run.start).sum()
    }
}
