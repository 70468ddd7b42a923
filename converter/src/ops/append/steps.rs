//! Which steps of the sources the store has already, by their coordinate.

use std::cmp::Ordering;
use std::collections::HashMap;
use std::ops::Range;

use super::Run;
use crate::Result;
use crate::join::Fitted;
use crate::layout::Region;
use crate::model::block::{Block, Scratch};
use crate::model::{Encoding, Number};
use crate::source::{ReadPath, Source};

/// How many of the store's last steps are read at first, and by what factor that grows if it is not enough.
const FIRST_LOOK: u64 = 16;
/// An interval this many times the usual one is a gap. Months differ by less.
const GAP: f64 = 1.5;

/// The coordinate of one step, in the store's encoding.
type Key = Vec<u8>;

pub(super) struct Steps {
    /// How many steps the store has.
    pub stored: u64,
    /// The steps that it has already. All later steps of the sources are new.
    pub known: Vec<Run>,
    pub first_new: Option<String>,
    /// That steps seem to be missing before the new ones, or that their order cannot be checked.
    pub warning: Option<String>,
    keys: Vec<Key>,
    encoding: Option<Encoding>,
}

fn read_keys(source: &dyn Source, array: usize, steps: Range<u64>) -> Result<Vec<Key>> {
    let described = &source.dataset().arrays[array];
    let (mut region, size) = (Region::whole(&described.shape), described.data_type.size());
    (region.start[0], region.shape[0]) = (steps.start, steps.end - steps.start);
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

/// Whether a label starts with a date as WRF spells it, so that it sorts as text does.
fn is_date(label: &[u8]) -> bool {
    let fits =
        |(byte, wanted): (&u8, &u8)| if *wanted == b'-' { byte == wanted } else { byte.is_ascii_digit() };
    label.len() >= 10 && label.iter().zip(b"0000-00-00").all(fits)
}

impl Steps {
    /// Reads no more of an ordered coordinate of the store than reaches back to the sources' first step.
    pub fn find(store: &dyn Source, incoming: &Fitted, key: usize) -> Result<Self> {
        let twin = incoming.twins().nth(key).unwrap_or_default();
        let coordinate = &store.dataset().arrays[twin];
        let (stored, keys) =
            (coordinate.shape[0], read_keys(incoming, key, 0..incoming.dataset().arrays[key].shape[0])?);
        let encoding = Encoding::of(coordinate, None);
        let mut steps = Self { stored, known: Vec::new(), first_new: None, warning: None, keys, encoding };
        let Some(first) = steps.keys.first() else { return Ok(steps) };
        let mut count = FIRST_LOOK;
        let (tail, direction) = loop {
            let tail = read_keys(store, twin, stored.saturating_sub(count)..stored)?;
            let direction = steps.direction(if tail.len() > 1 { &tail } else { &steps.keys });
            if count >= stored || direction.is_some_and(|it| steps.order(&tail[0], first) == Some(it)) {
                break (tail, direction);
            }
            count = count.saturating_mul(FIRST_LOOK);
        };

        let places: HashMap<_, _> = tail.iter().zip(stored - tail.len() as u64..).collect();
        let (mut known, mut first_new) = (Vec::<Run>::new(), None);
        for (step, from) in steps.keys.iter().zip(0..) {
            let misfit = match (places.get(step), known.last_mut()) {
                (Some(_), _) if first_new.is_some() => first_new,
                (Some(&at), Some(run)) if run.at + run.length == at => {
                    run.length += 1;
                    None
                }
                (Some(&at), _) => {
                    known.push(Run { from, at, length: 1 });
                    None
                }
                (None, _) => {
                    let before =
                        if first_new.is_some() { steps.keys.get(from as usize - 1) } else { tail.last() };
                    first_new.get_or_insert(from);
                    before
                        .filter(|it| direction.is_some() && steps.order(it, step) != direction)
                        .map(|_| from)
                }
            };
            if let Some(misfit) = misfit {
                let last = tail.last().map(|it| steps.show_key(it)).unwrap_or_default();
                let problem = format!(
                    "the step {} is not in {}, and does not follow its last step, {last}",
                    steps.show(misfit),
                    store.location()
                );
                let remedy = "Steps can be added only at the end: convert all files again, with --overwrite.";
                return Err(incoming.place(key, &[misfit]).error(problem, remedy));
            }
        }
        let warning = first_new.and_then(|first| steps.doubt(&tail, first, direction));
        steps.warning = warning.map(|it| format!("{}: {it}", coordinate.path));
        Ok(Self { first_new: first_new.map(|it| steps.show(it)), known, ..steps })
    }

    /// What may be wrong with the step `first` as the next after `tail`.
    fn doubt(&self, tail: &[Key], first: u64, direction: Option<Ordering>) -> Option<String> {
        let (last, step) = (tail.last()?, &self.keys[first as usize]);
        if direction.is_none() {
            self.encoding.as_ref()?.time()?;
            return Some(format!(
                "the store's times go up and down, so it is not checked that {} follows them",
                self.show(first)
            ));
        }
        let interval = |a: &Key, b: &Key| Some(self.number(a)?.distance(self.number(b)?));
        let mut intervals: Vec<_> = tail.windows(2).filter_map(|pair| interval(&pair[0], &pair[1])).collect();
        intervals.sort_by(f64::total_cmp);
        let usual = intervals.get(intervals.len().checked_sub(1)? / 2)?;
        (interval(last, step)? > GAP * usual)
            .then(|| format!("a gap in the series between {} and {}", self.show_key(last), self.show(first)))
    }

    fn number(&self, key: &[u8]) -> Option<Number> {
        let encoding = self.encoding.as_ref()?;
        encoding.unpack(encoding.number(key)?)
    }

    fn order(&self, a: &[u8], b: &[u8]) -> Option<Ordering> {
        match self.encoding {
            Some(_) => Some(self.number(a)?.order(self.number(b)?)),
            None => (is_date(a) && is_date(b)).then(|| a.cmp(b)),
        }
    }

    /// How each key compares with the next. Labels other than dates, and numbers that go up and down, have no direction.
    fn direction(&self, keys: &[Key]) -> Option<Ordering> {
        let goes =
            |wrong| keys.windows(2).all(|pair| self.order(&pair[0], &pair[1]).is_some_and(|it| it != wrong));
        [Ordering::Less, Ordering::Greater]
            .into_iter()
            .find(|it| (self.encoding.is_some() || keys.iter().all(|key| is_date(key))) && goes(it.reverse()))
    }

    /// A step of the sources, as messages show it.
    pub fn show(&self, step: u64) -> String {
        self.show_key(&self.keys[step as usize])
    }

    fn show_key(&self, key: &[u8]) -> String {
        let time = self.encoding.as_ref().and_then(Encoding::time);
        match self.number(key) {
            Some(number) => {
                time.and_then(|it| Some(it.show(it.instant(number)?))).unwrap_or_else(|| number.to_string())
            }
            None => format!("{:?}", String::from_utf8_lossy(key).trim_end_matches('\0')),
        }
    }
}
