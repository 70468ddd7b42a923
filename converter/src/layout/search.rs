//! Finds the shape that a cost function likes best, in a few hundred trials.
//!
//! The cost of a layout is nearly convex in the logarithms of its lengths. So the search scales one axis, or
//! trades one axis for another at the same volume, first boldly and then finely. It uses no randomness and
//! only arithmetic that IEEE 754 defines exactly, so it gives the same shape on every machine.

use std::ops::RangeInclusive;

/// The factors by which lengths are scaled. The last moves to the neighbouring rung.
const STRIDES: [f64; 4] = [4.0, 2.0, 1.4, 1.0];

/// The lengths that one axis may take, rising.
#[derive(Clone, Debug)]
pub struct Ladder(Vec<u64>);

/// How bad a shape is. Any shape within the limits beats every shape outside them.
#[derive(Clone, Copy, Debug, PartialEq, PartialOrd)]
pub struct Score {
    /// The factor by which it misses its limits: 1 if it keeps them.
    pub excess: f64,
    pub cost: f64,
}

impl Score {
    /// The factor by which `value` lies outside `limits`, or 1.
    pub fn excess(value: u64, limits: &RangeInclusive<u64>) -> f64 {
        let value = value.max(1) as f64;
        (value / *limits.end() as f64).max(*limits.start() as f64 / value).max(1.0)
    }
}

impl Ladder {
    /// One length and no choice.
    pub fn fixed(length: u64) -> Self {
        Self(vec![length.max(1)])
    }

    /// Lengths about an eighth apart that cut an axis of `length` evenly, so that little lies past its edge.
    pub fn even(length: u64) -> Self {
        let mut rungs = vec![length.max(1)];
        while let Some(&last @ 2..) = rungs.last() {
            let pieces = length.div_ceil(last - (last / 8).max(1));
            rungs.push(length.div_ceil(pieces));
        }
        rungs.reverse();
        Self(rungs)
    }

    /// With those of `lengths` too that are no longer than the longest.
    #[must_use]
    pub fn with(mut self, lengths: impl IntoIterator<Item = u64>) -> Self {
        let allowed = 1..=self.longest();
        self.0.extend(lengths.into_iter().filter(|length| allowed.contains(length)));
        self.0.sort_unstable();
        self.0.dedup();
        self
    }

    /// Every length.
    pub fn rungs(&self) -> &[u64] {
        &self.0
    }

    /// The last length.
    pub fn longest(&self) -> u64 {
        self.0[self.0.len() - 1]
    }

    /// The rung nearest to `from` times `factor`, of those above `from` or else below it.
    fn step(&self, from: u64, factor: f64, upwards: bool) -> Option<u64> {
        let (rungs, wanted) = match upwards {
            true => (&self.0[self.0.partition_point(|&it| it <= from)..], from as f64 * factor),
            false => (&self.0[..self.0.partition_point(|&it| it < from)], from as f64 / factor),
        };
        let above = rungs.partition_point(|&it| (it as f64) < wanted);
        let distance = |length: u64| (length as f64 / wanted).max(wanted / length as f64);
        let near = rungs.iter().copied().skip(above.saturating_sub(1)).take(2);
        near.min_by(|&a, &b| distance(a).total_cmp(&distance(b)))
    }
}

/// Goes downhill from `start`, with each length on its axis's ladder, and gives the shape where that ends.
pub fn descend(
    ladders: &[Ladder],
    start: Vec<u64>,
    mut score: impl FnMut(&[u64]) -> Score,
) -> (Vec<u64>, Score) {
    let free = (0..ladders.len()).filter(|&axis| ladders[axis].0.len() > 1);
    let choices: Vec<_> = free.map(Some).chain([None]).collect();
    let (mut lowest, mut trial, mut best) = (score(&start), start.clone(), start);
    for stride in STRIDES {
        let mut has_moved = true;
        while std::mem::take(&mut has_moved) {
            for &grown in choices.iter().rev() {
                for &shrunk in choices.iter().filter(|&&it| it != grown) {
                    trial.copy_from_slice(&best);
                    if trade(ladders, &mut trial, grown, shrunk, stride).is_some()
                        && let found = score(&trial)
                        && found < lowest
                    {
                        std::mem::swap(&mut best, &mut trial);
                        (lowest, has_moved) = (found, true);
                    }
                }
            }
        }
    }
    (best, lowest)
}

/// Lengthens one axis and shortens another by the same factor, as nearly as their rungs allow.
fn trade(
    ladders: &[Ladder],
    shape: &mut [u64],
    grown: Option<usize>,
    shrunk: Option<usize>,
    stride: f64,
) -> Option<()> {
    let step = |axis: usize, factor: f64, upwards: bool| ladders[axis].step(shape[axis], factor, upwards);
    let reach = |axis: Option<usize>, upwards: bool| {
        let Some(axis) = axis else { return Some(1.0) };
        let ratio = step(axis, stride, upwards)? as f64 / shape[axis] as f64;
        Some(ratio.max(1.0 / ratio))
    };
    // The coarser ladder sets the factor, and the finer one follows it.
    let factor = reach(grown, true)?.max(reach(shrunk, false)?);
    let moves =
        [(grown, true), (shrunk, false)].map(|(axis, upwards)| Some((axis?, step(axis?, factor, upwards)?)));
    moves.into_iter().flatten().for_each(|(axis, length)| shape[axis] = length);
    Some(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn even_rungs_rise_from_one_to_the_whole_and_no_shorter_one_needs_as_few_pieces() {
        for length in (0..300).chain([721, 9973, u64::MAX]) {
            let ladder = Ladder::even(length);
            assert_eq!((ladder.0[0], ladder.longest()), (1, length.max(1)));
            assert!(ladder.0.is_sorted_by(|a, b| a < b) && ladder.0.len() < 400);
            assert!(
                ladder.0[1..].iter().all(|it| length.div_ceil(it - 1) > length.div_ceil(*it)),
                "{length}"
            );
        }
    }

    #[test]
    fn the_search_follows_a_limit_to_the_best_shape_on_it() {
        let ladders = [Ladder::even(4096).with([64]), Ladder::even(4096).with([16]), Ladder::fixed(7)];
        let (shape, score) = descend(&ladders, vec![4096, 4096, 7], |shape| Score {
            excess: Score::excess(shape[0] * shape[1], &(1..=1024)),
            cost: 4.0 / shape[0] as f64 + 1.0 / shape[1] as f64,
        });
        // The true optimum is 64x16, at 1/8.
        assert!(score.excess == 1.0 && score.cost < 1.05 / 8.0 && shape[2] == 7, "{shape:?} {score:?}");
    }
}
