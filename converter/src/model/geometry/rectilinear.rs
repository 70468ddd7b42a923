//! Grids whose cells differ in length, and their form in Zarr v3.
//!
//! <https://github.com/zarr-developers/zarr-extensions/tree/main/chunk-grids/rectilinear>

use std::fmt;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{Cuts, Grid};

/// The most lengths that are listed along one axis.
pub const MOST_LENGTHS: u64 = 1 << 20;

/// The grid of an array's objects, with listed lengths along at least one axis. It is serialised as Zarr's
/// `chunk_shapes`: `[[[365, 2], 366], 10]` has three lengths along the first axis, and steps of 10 along the second.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(into = "Value", try_from = "Value")]
pub struct Rectilinear(Grid);

impl Rectilinear {
    /// None if `grid` is regular.
    pub fn of(grid: Grid) -> Option<Self> {
        grid.0.iter().any(Cuts::is_listed).then_some(Self(grid))
    }

    /// The cells.
    pub fn grid(&self) -> &Grid {
        &self.0
    }

    /// The grid of what lies behind `offset`.
    #[must_use]
    pub fn skip(&self, offset: &[u64]) -> Self {
        let skip =
            |(cuts, &offset): (&Cuts, &u64)| if cuts.is_listed() { cuts.skip(offset) } else { cuts.clone() };
        Self(Grid(self.0.0.iter().zip(offset).map(skip).collect()))
    }
}

fn parse_shapes(shapes: &Value) -> Result<Grid, String> {
    let positive = |value: &Value| value.as_u64().filter(|it| *it > 0);
    let run = |item: &Value| match item.as_array().map(Vec::as_slice) {
        Some([length, repeats]) => positive(length).zip(positive(repeats)),
        _ => Some((positive(item)?, 1)),
    };
    let cuts = |axis: &Value| match axis.as_array() {
        Some(items) => Cuts::of_runs(&items.iter().map(run).collect::<Option<Vec<_>>>()?),
        None => positive(axis).map(Cuts::every),
    };
    let axes = shapes.as_array().and_then(|axes| axes.iter().map(cuts).collect());
    axes.map(Grid).ok_or_else(|| {
        format!("its chunk lengths are not whole numbers from 1, up to {MOST_LENGTHS} of them along an axis")
    })
}

impl From<Rectilinear> for Value {
    fn from(Rectilinear(grid): Rectilinear) -> Self {
        let axis = |cuts: &Cuts| match cuts {
            Cuts::Regular { step, .. } => json!(step),
            Cuts::Listed(_) => (cuts.lengths().chunk_by(u64::eq))
                .map(|run| if run.len() == 1 { json!(run[0]) } else { json!([run[0], run.len()]) })
                .collect(),
        };
        grid.0.iter().map(axis).collect()
    }
}

impl TryFrom<Value> for Rectilinear {
    type Error = String;

    fn try_from(shapes: Value) -> Result<Self, String> {
        parse_shapes(&shapes).map(Self)
    }
}

/// As reports write it: `28..31x10x10`.
impl fmt::Display for Rectilinear {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let axis = |cuts: &Cuts| match cuts.lengths().into_iter().min() {
            Some(shortest) => format!("{shortest}..{}", cuts.longest()),
            None => cuts.longest().to_string(),
        };
        f.write_str(&self.0.0.iter().map(axis).collect::<Vec<_>>().join("x"))
    }
}

/// Listed cells by their lengths.
impl Cuts {
    /// Cells of each length, so many times. None if they are too many, or too long together.
    pub fn of_runs(runs: &[(u64, u64)]) -> Option<Self> {
        let count = runs.iter().fold(0, |count: u64, (_, repeats)| count.saturating_add(*repeats));
        let mut edges = (1..=MOST_LENGTHS).contains(&count).then(|| vec![0_u64])?;
        for &length in
            runs.iter().flat_map(|(length, repeats)| std::iter::repeat_n(length, *repeats as usize))
        {
            edges.push(edges.last()?.checked_add(length).filter(|end| *end <= i64::MAX as u64)?);
        }
        Some(Self::Listed(edges.into()))
    }

    /// Whether the cells are listed one by one.
    pub fn is_listed(&self) -> bool {
        matches!(self, Self::Listed(_))
    }

    /// The length of each listed cell.
    pub fn lengths(&self) -> Vec<u64> {
        match self {
            Self::Regular { .. } => Vec::new(),
            Self::Listed(edges) => edges.windows(2).map(|pair| pair[1] - pair[0]).collect(),
        }
    }

    /// Where the last cell ends. Regular cells never do.
    pub fn end(&self) -> u64 {
        self.start_of(u64::MAX)
    }

    /// These cells, and more behind them that end at `ends`, each moved up to a multiple of `grain`.
    #[must_use]
    pub fn extended(&self, ends: impl IntoIterator<Item = u64>, grain: u64) -> Self {
        let Self::Listed(edges) = self else { return self.clone() };
        let later = ends.into_iter().map(|end| end.next_multiple_of(grain)).filter(|end| *end > self.end());
        let mut edges: Vec<_> = edges.iter().copied().chain(later).collect();
        edges.dedup();
        Self::Listed(edges.into())
    }

    /// These cells, with the last one repeated until they cover an axis of `length`.
    #[must_use]
    pub fn covering(&self, length: u64) -> Self {
        let (end, step) = (self.end(), self.lengths().pop().unwrap_or(1));
        self.extended(
            (1..=length.max(1).saturating_sub(end).div_ceil(step)).map(|count| end + count * step),
            1,
        )
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lengths_are_written_in_runs() {
        let grid = parse_shapes(&json!([[365, [365, 1], 366], 10])).unwrap();
        assert_eq!(grid.cell(&[2, 2]).to_string(), "[730:1096, 20:30]");
        let rectilinear = Rectilinear::of(grid).unwrap();
        assert_eq!(json!(rectilinear), json!([[[365, 2], 366], 10]));
        assert_eq!(rectilinear.to_string(), "365..366x10");
    }

    #[test]
    fn impossible_lengths_are_refused() {
        let huge = 1_u64 << 62;
        for axis in [json!([10, 0]), json!([]), json!(0), json!([[1, huge]]), json!([[huge, 5]])] {
            assert!(parse_shapes(&json!([axis])).is_err(), "{axis}");
        }
    }

    #[test]
    fn growing_never_moves_a_cut() {
        let cuts = Cuts::of_runs(&[(6, 1), (4, 1)]).unwrap();
        assert_eq!(cuts.covering(10), cuts);
        assert_eq!(cuts.covering(15).lengths(), [6, 4, 4, 4]);
        assert_eq!(cuts.extended([3, 10, 11, 12, 17], 2).lengths(), [6, 4, 2, 6]);
    }
}
