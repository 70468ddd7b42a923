//! Which of the measured layouts and codecs to advise. Pure.

use super::advice::{Contender, TwoStores};
use super::mix::Task;

/// Nobody tells a time from a shorter one that is within this factor, or within so many milliseconds.
const TIE_FACTOR: f64 = 1.1;
const TIE_MS: f64 = 1.0;
/// It takes a larger gain than that to be worth passing `--chunks` at all.
const AUTO_MS: f64 = 2.0;
/// A codec may store this much more than the one that stores least.
const SIZE_ALLOWANCE: f64 = 1.25;
/// The preferred codec is not given up to save fewer bytes than this.
const TRIFLING_BYTES: u64 = 10_000_000;
/// A second store is worth its upkeep if the mix gets this many times quicker, and by so many milliseconds.
const TWO_STORES_FACTOR: f64 = 3.0;
const TWO_STORES_MS: f64 = 10.0;

pub(super) fn is_tied(ms: f64, least_ms: f64) -> bool {
    ms <= (TIE_FACTOR * least_ms).max(least_ms + TIE_MS)
}

pub(super) fn is_auto_enough(auto_ms: f64, advised_ms: f64) -> bool {
    is_tied(auto_ms, advised_ms) || auto_ms <= advised_ms + AUTO_MS
}

/// Of the `options` that are tied with the quickest, the one with the least `key`.
fn least_of_ties<T: Copy, K: Ord>(options: &[T], ms: impl Fn(T) -> f64, key: impl Fn(T) -> K) -> Option<T> {
    let least = options.iter().map(|it| ms(*it)).fold(f64::INFINITY, f64::min);
    options.iter().copied().filter(|it| is_tied(ms(*it), least)).min_by_key(|it| key(*it))
}

/// Of the layouts that are `allowed`, the plainest among the quickest: without shards, with the fewest objects and
/// chunks, and with the least past the edges of an array of `shape`.
pub(super) fn plainest(
    layouts: &[Contender],
    shape: &[u64],
    allowed: impl Fn(&Contender) -> bool,
) -> Option<usize> {
    let numbers: Vec<_> = (0..layouts.len()).filter(|&it| allowed(&layouts[it])).collect();
    let key = |number: usize| {
        let Contender { chunks, shards, objects, chunk_bytes, .. } = &layouts[number];
        let counts = shape.iter().zip(chunks).map(|(length, chunk)| length.div_ceil(*chunk));
        // Of as many chunks, the smaller ones cut the array more evenly.
        (shards.is_some(), *objects, counts.fold(1, u64::saturating_mul), *chunk_bytes)
    };
    least_of_ties(&numbers, |it| layouts[it].latency_ms, key)
}

/// Given each codec's stored size and milliseconds for the mix: the first among the quickest of those that store little.
pub(super) fn codec(trials: &[(u64, f64)]) -> usize {
    let least = trials.iter().map(|(stored, _)| *stored).min().unwrap_or(0);
    let is_small = |&number: &usize| {
        let stored = trials[number].0;
        stored as f64 <= SIZE_ALLOWANCE * least as f64 || (number == 0 && stored - least < TRIFLING_BYTES)
    };
    let small: Vec<_> = (0..trials.len()).filter(is_small).collect();
    least_of_ties(&small, |it| trials[it].1, |it| it).unwrap_or(0)
}

/// The pair of `allowed` layouts that serves the `tasks` far better than the first layout alone, if there is one.
/// A read goes to the quicker store, and an edit to both. `usd_per_month` prices a pair from its bytes and from the
/// price of its mean operation.
pub(super) fn two_stores(
    layouts: &[Contender],
    tasks: &[Task],
    allowed: impl Fn(&Contender) -> bool,
    usd_per_month: impl Fn(u64, f64) -> Option<f64>,
) -> Option<TwoStores> {
    let served = |pair: [usize; 2]| {
        tasks.iter().enumerate().flat_map(move |(number, task)| {
            let mut outcomes = pair.map(|it| &layouts[it].workloads[number]);
            outcomes.sort_by(|a, b| a.latency_ms.total_cmp(&b.latency_ms));
            outcomes.into_iter().take(if task.is_edit() { 2 } else { 1 }).map(|it| (task.share, it))
        })
    };
    let ms = |pair| served(pair).map(|(share, it)| share * it.latency_ms).sum::<f64>();
    let pairs = (0..layouts.len()).flat_map(|second| (0..second).map(move |first| [first, second]));
    let pairs: Vec<_> = pairs.filter(|pair| pair.iter().all(|&it| allowed(&layouts[it]))).collect();
    let key = |pair: [usize; 2]| {
        let [a, b] = pair.map(|it| &layouts[it]);
        (u8::from(a.shards.is_some()) + u8::from(b.shards.is_some()), a.objects.saturating_add(b.objects))
    };
    let pair = least_of_ties(&pairs, ms, key)?;
    let (latency_ms, one_ms) = (ms(pair), layouts[0].latency_ms);
    let stored_bytes = layouts[pair[0]].stored_bytes.saturating_add(layouts[pair[1]].stored_bytes);
    let usd = served(pair).map(|(share, it)| share * it.usd).sum();
    (one_ms >= (TWO_STORES_FACTOR * latency_ms).max(latency_ms + TWO_STORES_MS)).then(|| TwoStores {
        layouts: pair,
        latency_ms,
        stored_bytes,
        usd_per_month: usd_per_month(stored_bytes, usd),
    })
}
