//! Finds the place of a source's steps in the store by their keys, which are the values of a coordinate.

use std::cmp::Ordering;
use std::collections::HashMap;
use std::ops::Range;

use super::Placement;
use super::patch::with_steps;
use crate::Result;
use crate::layout::Region;
use crate::model::block::{Block, Scratch};
use crate::model::{Array, Encoding, Number};
use crate::source::{ReadPath, Source};

/// The coordinate of one step, in the store's encoding.
pub type Key = Vec<u8>;

/// Successive indices along one axis of the sources, and where they go in the store.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Run {
    pub from: u64,
    pub at: u64,
    pub length: u64,
}

impl Run {
    /// An axis of `length` that is the same in the sources as in the store.
    pub fn whole(length: u64) -> Self {
        Self { from: 0, at: 0, length }
    }

    pub fn in_source(&self) -> Range<u64> {
        self.from..self.from + self.length
    }

    pub fn in_store(&self) -> Range<u64> {
        self.at..self.at + self.length
    }
}

/// Adds `run` to `runs`, as part of the last one if it continues that on both sides.
pub fn push_run(runs: &mut Vec<Run>, run: Run) {
    match runs.last_mut() {
        _ if run.length == 0 => {}
        Some(last) if last.in_source().end == run.from && last.in_store().end == run.at => {
            last.length += run.length;
        }
        _ => runs.push(run),
    }
}

/// Where the box `given` of a source's array goes. `runs` has a list for each axis, sorted by `from`.
pub fn placements(runs: &[&[Run]], given: &Region) -> Vec<Placement> {
    let cut = |(runs, range): (&&[Run], Range<u64>)| -> Vec<_> {
        let later = &runs[runs.partition_point(|it| it.in_source().end <= range.start)..];
        let share = |run: &Run| {
            let (from, end) = (run.from.max(range.start), run.in_source().end.min(range.end));
            Run { from, at: run.at + from - run.from, length: end - from }
        };
        later.iter().take_while(|it| it.from < range.end).map(share).filter(|it| it.length > 0).collect()
    };
    let axes: Vec<_> = runs.iter().zip(given.ranges()).map(cut).collect();
    let choices = Region::from_ranges(axes.iter().map(|runs| 0..runs.len() as u64));
    let placement = |choice: Vec<u64>| {
        let chosen = || axes.iter().zip(&choice).map(|(runs, &number)| runs[number as usize]);
        let region = Region::from_ranges(chosen().map(|run| run.in_store()));
        Placement { region, origin: chosen().map(|run| run.from).collect() }
    };
    choices.indices().map(placement).collect()
}

/// The keys of some `steps` along the first axis of an array. A second axis holds the characters of a text.
pub fn read_keys(source: &dyn Source, array: usize, steps: Range<u64>) -> Result<Vec<Key>> {
    let described = &source.dataset().arrays[array];
    let (region, size) = (with_steps(&Region::whole(&described.shape), 0, steps), described.data_type.size());
    let mut bytes = vec![0; region.volume() as usize * size];
    let Some(width) = bytes.len().checked_div(region.shape[0] as usize).filter(|&it| it > 0) else {
        return Ok(Vec::new());
    };
    let mut block = Block::new(region, size, &mut bytes);
    source.open(array, ReadPath::Parallel, 0)?.read(&mut block.window(), &mut Scratch::default())?;
    let key = |step: &[u8]| {
        if described.data_type.is_variable() {
            block.heap().with(step, <[u8]>::to_vec)
        } else {
            step.to_vec()
        }
    };
    Ok(block.bytes().chunks_exact(width).map(key).collect())
}

/// The position of each of `keys` among the `stored` ones. Observations may share a time, so the n-th occurrence of
/// a key is matched with the store's n-th.
pub fn positions(keys: &[Key], stored: &[Key]) -> Vec<Option<u64>> {
    let (mut first, mut next) = (HashMap::new(), vec![None; stored.len()]);
    for (position, key) in stored.iter().enumerate().rev() {
        next[position] = first.insert(key, Some(position)).flatten();
    }
    let take = |key| {
        let unmatched = first.get_mut(key)?;
        let position = (*unmatched)?;
        *unmatched = next[position];
        Some(position as u64)
    };
    keys.iter().map(take).collect()
}

/// The positions of those `stored` keys that occur among `keys` too, but not equally often. Nothing says which of
/// their occurrences belong together.
pub fn unevenly_repeated<'a>(keys: &'a [Key], stored: &'a [Key]) -> impl Iterator<Item = u64> + 'a {
    let mut surplus = HashMap::<_, i64>::new();
    keys.iter().for_each(|key| *surplus.entry(key).or_default() += 1);
    stored.iter().for_each(|key| _ = surplus.entry(key).and_modify(|it| *it -= 1));
    stored.iter().zip(0..).filter(move |(key, _)| surplus.get(key).is_some_and(|it| *it != 0)).map(|it| it.1)
}

/// Whether a text starts with a date such as `2020-01-31`, so that it sorts as text does.
fn is_date(label: &[u8]) -> bool {
    let fits =
        |(byte, wanted): (&u8, &u8)| if *wanted == b'-' { byte == wanted } else { byte.is_ascii_digit() };
    label.len() >= 10 && label.iter().zip(b"0000-00-00").all(fits)
}

/// How the keys of one coordinate are ordered and shown.
pub struct KeyFormat {
    /// None for text.
    encoding: Option<Encoding>,
}

impl KeyFormat {
    pub fn of(coordinate: &Array) -> Self {
        Self { encoding: Encoding::of(coordinate, None) }
    }

    pub fn is_time(&self) -> bool {
        self.encoding.as_ref().and_then(Encoding::time).is_some()
    }

    /// None for text, and for a missing value.
    pub fn number(&self, key: &[u8]) -> Option<Number> {
        let encoding = self.encoding.as_ref()?;
        encoding.unpack(encoding.number(key)?)
    }

    /// None unless both are numbers or dates.
    pub fn order(&self, a: &[u8], b: &[u8]) -> Option<Ordering> {
        match self.encoding {
            Some(_) => Some(self.number(a)?.order(self.number(b)?)),
            None => (is_date(a) && is_date(b)).then(|| a.cmp(b)),
        }
    }

    /// `Less` if the keys never fall, else `Greater` if they never rise. Text other than dates has no direction.
    pub fn direction(&self, keys: &[Key]) -> Option<Ordering> {
        let never =
            |wrong| keys.windows(2).all(|it| self.order(&it[0], &it[1]).is_some_and(|it| it != wrong));
        let is_ordered = self.encoding.is_some() || keys.iter().all(|key| is_date(key));
        [Ordering::Less, Ordering::Greater].into_iter().find(|it| is_ordered && never(it.reverse()))
    }

    pub fn show(&self, key: &[u8]) -> String {
        let time = self.encoding.as_ref().and_then(Encoding::time);
        match (self.number(key), &self.encoding) {
            (Some(number), _) => {
                time.and_then(|it| Some(it.show(it.instant(number)?))).unwrap_or_else(|| number.to_string())
            }
            (None, Some(_)) => "missing".into(),
            (None, None) => format!("{:?}", String::from_utf8_lossy(key).trim_end_matches('\0')),
        }
    }
}
