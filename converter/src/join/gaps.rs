//! Finds the holes in a series whose steps are otherwise even.

use crate::model::Number;

/// Intervals count as equal within this factor, which is more than any month has over February.
const EVEN: f64 = 1.15;
/// A series whose interval changes more often than this is not regular, so it has no gaps.
const MOST_STRETCHES: usize = 100_000;

/// Successive intervals of about one length.
struct Stretch {
    interval: f64,
    count: u64,
    /// The keys around the first interval.
    first: (Number, Number),
}

#[derive(Default)]
pub(super) struct Gaps {
    last: Option<Number>,
    stretches: Vec<Stretch>,
}

impl Gaps {
    /// Takes the next key of the joined series.
    pub fn add(&mut self, key: Number) {
        let Some(last) = self.last.replace(key).filter(|_| self.stretches.len() < MOST_STRETCHES) else {
            return;
        };
        let interval = last.distance(key);
        match self.stretches.last_mut() {
            Some(it) if are_even(interval, it.interval) => it.count += 1,
            _ => self.stretches.push(Stretch { interval, count: 1, first: (last, key) }),
        }
    }

    /// The median interval, which a stray short one does not move.
    fn usual_interval(&self, count: u64) -> Option<f64> {
        let mut sorted: Vec<_> = self.stretches.iter().collect();
        sorted.sort_by(|a, b| a.interval.total_cmp(&b.interval));
        let mut passed = 0;
        sorted.into_iter().find_map(|it| {
            passed += it.count;
            (2 * passed >= count).then_some(it.interval)
        })
    }

    /// The keys around the first gap of each row of gaps, and how many gaps there are in all.
    pub fn finish(self) -> (Vec<(Number, Number)>, u64) {
        let all = self.stretches.iter().map(|it| it.count).sum();
        let Some(step) = self.usual_interval(all) else { return (Vec::new(), 0) };
        let even = self.stretches.iter().filter(|it| are_even(it.interval, step));
        if self.stretches.len() >= MOST_STRETCHES || 2 * even.map(|it| it.count).sum::<u64>() < all {
            return (Vec::new(), 0);
        }
        let gaps = self.stretches.iter().filter(|it| it.interval > 1.5 * step);
        (gaps.clone().map(|it| it.first).collect(), gaps.map(|it| it.count).sum())
    }
}

fn are_even(a: f64, b: f64) -> bool {
    a <= b * EVEN && b <= a * EVEN
}
