//! From wishes for uneven lengths to the cuts of an array's objects.

use super::spec::Wish;
use super::{Cuts, Extent, MOST_LENGTHS, Period, Shape, ZarrFormat};
use crate::model::Array;
use crate::{Error, Result};

/// Finds where the periods of one axis of an array end, which takes reading the source.
pub type Divide<'a> = dyn Fn(&Array, usize, Period) -> Result<Cuts> + 'a;

/// An axis along which chunks, or shards, differ in length.
pub(super) struct UnevenAxis {
    pub axis: usize,
    pub cuts: Cuts,
    is_period: bool,
}

impl UnevenAxis {
    /// The uneven axes in the `wish` that `flag` makes. Under `source`, they are those that the array has there.
    pub fn all(
        array: &Array,
        wish: &Wish<'_>,
        flag: &str,
        format: ZarrFormat,
        divide: &Divide<'_>,
    ) -> Result<Vec<Self>> {
        let inherits = wish.keyword == Some(&Shape::Source)
            && format == ZarrFormat::V3
            && array.storage.shards.is_some() == (flag == "--shards");
        let inherited = array.storage.rectilinear.as_ref().filter(|_| inherits);
        let mut found = Vec::new();
        for (axis, extent) in wish.extents.iter().enumerate() {
            let (name, length) = (&array.dimensions[axis].name, array.shape[axis]);
            let refusal =
                |problem: String| Error::Usage(format!("{flag}: variable {} {problem}", array.path));
            let cuts = match (extent, inherited.map(|it| &it.grid().0[axis])) {
                (Some(Extent::Lengths(_) | Extent::Each(_)), _) if format == ZarrFormat::V2 => {
                    return Err(refusal(format!(
                        "cannot have uneven lengths along {name} in Zarr v2. Give one length, or pass --zarr-format 3."
                    )));
                }
                (Some(Extent::Lengths(cuts)), _) => cuts.clone(),
                (Some(Extent::Each(period)), _) => divide(array, axis, *period)?,
                (None, Some(cuts)) if cuts.is_listed() => cuts.covering(length),
                _ => continue,
            };
            if cuts.end() < length {
                return Err(refusal(format!(
                    "is {length} long along {name}, and the lengths add up to {}. Add {} more.",
                    cuts.end(),
                    length - cuts.end()
                )));
            }
            if cuts.lengths().len() as u64 > MOST_LENGTHS {
                return Err(refusal(format!(
                    "would have more than {MOST_LENGTHS} lengths along {name}. Choose a longer period, or one length."
                )));
            }
            found.push(Self { axis, cuts, is_period: matches!(extent, Some(Extent::Each(_))) });
        }
        Ok(found)
    }

    /// The lengths of all shards but a last one that may be made longer, since it reaches the end of the array.
    fn fixed_lengths(&self, array: &Array) -> Vec<u64> {
        let mut lengths = self.cuts.lengths();
        lengths.pop_if(|last| self.cuts.end() - *last < array.shape[self.axis]);
        lengths
    }

    /// The longest chunk that is sure to fit these shards. Periods that are appended later may have any length.
    pub fn grain(&self) -> u64 {
        if self.is_period { 1 } else { common_divisor(&self.cuts.lengths()) }
    }

    /// Makes these the cuts of shards that hold whole chunks of `chunk`.
    pub fn fit(&mut self, array: &Array, chunk: u64) -> Result<()> {
        let lengths = self.fixed_lengths(array);
        if let Some(shard) = lengths.iter().find(|it| !it.is_multiple_of(chunk)) {
            let name = &array.dimensions[self.axis].name;
            return Err(Error::Usage(format!(
                "variable {}: a shard of {shard} along {name} is no multiple of its chunks of {chunk}. Try --chunks {name}={}.",
                array.path,
                common_divisor(&lengths)
            )));
        }
        let ends = (1..=self.cuts.lengths().len() as u64).map(|cell| self.cuts.start_of(cell));
        self.cuts = Cuts::Listed([0].into()).extended(ends, chunk);
        Ok(())
    }
}

/// Takes lengths such as 3, 3 and 2 for a regular grid, which every reader opens. Dask spells one that way.
pub(super) fn even_out(array: &Array, wish: &mut Wish<'_>) {
    for (extent, &length) in wish.extents.iter_mut().zip(&array.shape) {
        let Some(Extent::Lengths(cuts)) = extent else { continue };
        let (step, lengths) = (cuts.longest(), cuts.lengths());
        if cuts.end() == length
            && lengths.iter().rev().skip(1).all(|it| *it == step)
            && lengths.first() == Some(&step)
        {
            *extent = Some(Extent::Length(step));
        }
    }
}

fn common_divisor(lengths: &[u64]) -> u64 {
    fn of_two(a: u64, b: u64) -> u64 {
        if b == 0 { a } else { of_two(b, a % b) }
    }
    lengths.iter().copied().fold(0, of_two)
}
