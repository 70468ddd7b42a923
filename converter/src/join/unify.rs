//! Finds the one encoding that holds the values and the masks of all files.

use std::collections::HashSet;

use indexmap::IndexSet;

use super::assemble::Piece;
use super::column::{Column, Holding};
use super::files::Files;
use crate::Result;
use crate::layout::Region;
use crate::model::{Encoding, Number, Recoder, Scalar};

/// How many of the files' own fills are tried. Each try may read the data of the files that lack it.
const MOST_FILLS_TRIED: usize = 3;

/// A numeric variable, and the arrays that make it up.
pub(super) struct Parts<'a> {
    pub column: &'a Column,
    /// In the order of the series.
    pub holdings: Vec<Holding>,
    /// Whether some steps are in no file.
    pub has_holes: bool,
}

impl<'a> Parts<'a> {
    /// The arrays behind `pieces`, or `fallback` if there are no steps.
    pub fn new(column: &'a Column, pieces: &[Piece], fallback: Holding) -> Self {
        let mut seen = HashSet::new();
        let mut holdings: Vec<_> =
            pieces.iter().filter_map(|it| it.holding).filter(|it| seen.insert(it.file)).collect();
        holdings.extend(holdings.is_empty().then_some(fallback));
        Self { column, holdings, has_holes: pieces.iter().any(|it| it.holding.is_none()) }
    }

    pub fn encodings(&self) -> IndexSet<&Encoding> {
        self.holdings.iter().filter_map(|&it| self.column.encoding(it)).collect()
    }

    /// The first candidate that every value fits, or else the last value that did not fit, with its file.
    fn first_fit(&self, files: &Files, candidates: Vec<Encoding>) -> Result<Result<Encoding, Misfit>> {
        let mut misfit = (self.holdings[0].file, Number::Integer(0));
        for candidate in candidates.into_iter().filter(|it| it.fill().is_some() || !self.has_holes) {
            match self.misfit(files, &candidate)? {
                Some(found) => misfit = found,
                None => return Ok(Ok(candidate)),
            }
        }
        Ok(Err(misfit))
    }

    fn misfit(&self, files: &Files, target: &Encoding) -> Result<Option<Misfit>> {
        for &holding in &self.holdings {
            let recoder = self.column.encoding(holding).map(|it| Recoder::new(it, target));
            let Some(recoder) = recoder.filter(|it| !it.never_fails()) else { continue };
            let form = self.column.form(holding);
            for region in form.slabs(&Region::whole(&form.shape)) {
                let mut out = vec![0; region.volume() as usize * target.scalar.size()];
                if let Err(number) =
                    recoder.apply(self.column.read(files, holding, &region)?.bytes(), &mut out)
                {
                    return Ok(Some((holding.file, number)));
                }
            }
        }
        Ok(None)
    }

    fn refusal(&self, files: &Files, (file, number): Misfit) -> crate::Error {
        let other = self.holdings.iter().find(|it| it.file != file).unwrap_or(&self.holdings[0]);
        let problem = format!(
            "no type holds both its value {number} and the values and mask of {} exactly",
            files.name(other.file)
        );
        files
            .place(file, self.column.path())
            .error(problem, "Convert the files apart, or leave the variable out with --drop.")
    }
}

type Misfit = (u32, Number);

/// The encoding of each of a family: a variable, then its bounds, which must keep sharing its time units.
pub(super) fn unify(files: &Files, family: &[&Parts<'_>]) -> Result<Vec<Encoding>> {
    let needs_rebasing = |parts: &Parts<'_>| {
        let mut times = parts.encodings().into_iter().map(Encoding::time);
        times.next().is_some_and(|first| times.any(|it| it != first))
    };
    let first = family[0].encodings()[0].clone();
    let are_times = family.iter().all(|parts| parts.encodings()[0].time().is_some());
    let (Some(time), Some(units), true) =
        (first.time(), &first.units, are_times && family.iter().copied().any(needs_rebasing))
    else {
        let alone = |parts: &Parts<'_>| match needs_rebasing(parts) {
            true => unify(files, &[parts]).map(|mut it| it.swap_remove(0)),
            false => parts.first_fit(files, value_candidates(parts))?.map_err(|it| parts.refusal(files, it)),
        };
        return family.iter().copied().map(alone).collect();
    };
    let mut refusal = (family[0], (family[0].holdings[0].file, Number::Integer(0)));
    'units: for (position, units) in time.refinements(units).iter().enumerate() {
        let mut targets = Vec::new();
        for &parts in family {
            match parts.first_fit(files, time_candidates(parts, units, position == 0))? {
                Ok(target) => targets.push(target),
                Err(misfit) => {
                    refusal = (parts, misfit);
                    continue 'units;
                }
            }
        }
        return Ok(targets);
    }
    Err(refusal.0.refusal(files, refusal.1))
}

fn with_type(like: &Encoding, scalar: Scalar, fill: Option<Number>) -> Encoding {
    let missing = fill.and_then(|it| it.bits(scalar)).into_iter().collect();
    Encoding { stored: scalar, scalar, missing, ..like.clone() }
}

/// The least and the greatest value of an integer type, the likelier to be unused first.
fn extremes(scalar: Scalar) -> [Number; 2] {
    let count = 1_i128 << (8 * scalar.size());
    if scalar.kind() == 'i' { [-count / 2, count / 2 - 1] } else { [count - 1, 0] }.map(Number::Integer)
}

fn time_candidates(parts: &Parts<'_>, units: &str, is_first_unit: bool) -> Vec<Encoding> {
    let first = parts.encodings()[0];
    let plain = Encoding { packing: Encoding::UNPACKED, units: Some(units.into()), ..first.clone() };
    let wide = if is_first_unit && first.scalar.is_float() { Scalar::F64 } else { Scalar::I64 };
    let scalars: IndexSet<_> = [if is_first_unit { first.scalar } else { wide }, wide].into_iter().collect();
    let fills =
        |scalar: Scalar| [None].into_iter().chain((!scalar.is_float()).then(|| Some(extremes(scalar)[0])));
    scalars
        .into_iter()
        .flat_map(|scalar| fills(scalar).map(move |fill| (scalar, fill)))
        .map(|(scalar, fill)| with_type(&plain, scalar, fill))
        .collect()
}

fn value_candidates(parts: &Parts<'_>) -> Vec<Encoding> {
    let all = parts.encodings();
    let first = all[0];
    // Only doubles keep neighbouring codes apart whatever the scale and the offset.
    if all.iter().any(|it| it.packing != first.packing) {
        return vec![Encoding { packing: Encoding::UNPACKED, ..with_type(first, Scalar::F64, None) }];
    }
    let is_one_type = all.iter().all(|it| (it.stored, it.scalar) == (first.stored, first.scalar));
    if is_one_type
        && all.iter().all(|it| it.masks_like(first))
        && (first.fill().is_some() || !parts.has_holes)
    {
        return vec![first.clone()];
    }
    let has_reals = all.iter().any(|it| it.scalar.is_float());
    let mut roomy = Scalar::ALL[1..].to_vec();
    roomy.retain(|scalar| scalar.is_float() == has_reals && all.iter().all(|it| scalar.holds(it.scalar)));
    roomy.sort_by_key(|scalar| scalar.size());
    if roomy.is_empty() {
        roomy = if has_reals { vec![Scalar::F64] } else { vec![Scalar::I64, Scalar::U64] };
    }
    let scalar = roomy[0];
    if has_reals {
        return vec![with_type(first, scalar, None)];
    }
    if !parts.has_holes && all.iter().all(|it| it.missing.is_empty()) {
        return roomy.into_iter().map(|scalar| with_type(first, scalar, None)).collect();
    }
    let own = all.iter().filter_map(|it| Number::from_bits(it.scalar, *it.missing.first()?).whole());
    let own = own.collect::<IndexSet<_>>().into_iter().take(MOST_FILLS_TRIED).map(Number::Integer);
    let narrow = own.chain(extremes(scalar)).map(|fill| with_type(first, scalar, Some(fill)));
    let wider = roomy[1..].iter().map(|&scalar| with_type(first, scalar, Some(extremes(scalar)[0])));
    narrow.chain(wider).collect::<IndexSet<_>>().into_iter().collect()
}
