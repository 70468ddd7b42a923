//! Finds the one encoding that holds the values and the masks of all files.

use std::collections::HashSet;

use indexmap::IndexSet;

use super::files::Files;
use super::placement::Placement;
use super::variable::{FileArray, Variable};
use crate::Result;
use crate::model::{DataType, Encoding, Number, Recoder, Scalar};

/// How many of the files' own fills are tried. Each try may read the data of the files that lack it.
const MOST_FILLS_TRIED: usize = 3;

/// A variable, and those of its arrays that give the series any values.
pub(super) struct Contributors<'a> {
    pub variable: &'a Variable,
    /// In the order of the series.
    pub file_arrays: Vec<FileArray>,
    /// Whether the series needs an element that means missing.
    pub needs_fill: bool,
}

impl<'a> Contributors<'a> {
    /// The arrays that `placement` uses, or `fallback` if there are no steps.
    pub fn new(variable: &'a Variable, placement: &Placement, fallback: FileArray, needs_fill: bool) -> Self {
        let mut seen = HashSet::new();
        let used = placement.cells.iter().filter(|it| seen.insert(**it));
        let mut file_arrays: Vec<_> =
            used.filter_map(|&it| variable.file_arrays.get(it as usize)).copied().collect();
        file_arrays.extend(file_arrays.is_empty().then_some(fallback));
        Self { variable, file_arrays, needs_fill }
    }

    /// For strings of varying length that some file masks: a mask that no file has as a value.
    pub fn text_mask(&self, files: &Files) -> Result<Option<Vec<u8>>> {
        let own = |it: &FileArray| self.variable.header(*it).mask.clone();
        let masks: IndexSet<_> = self.file_arrays.iter().filter_map(own).collect();
        let Some(first) = masks.first().filter(|_| self.variable.array.data_type == DataType::Text) else {
            return Ok(None);
        };
        let longer = (1..).map(|count| [&first[..], &b"_".repeat(count)].concat());
        'masks: for mask in masks.iter().take(MOST_FILLS_TRIED).cloned().chain(longer) {
            for &file_array in self.file_arrays.iter().filter(|it| own(it).as_ref() != Some(&mask)) {
                let header = self.variable.header(file_array);
                for region in header.slabs(&header.whole()) {
                    if self.variable.read(files, file_array, &region)?.iter().any(|it| it == mask) {
                        continue 'masks;
                    }
                }
            }
            return Ok(Some(mask));
        }
        Ok(None)
    }

    pub fn encodings(&self) -> IndexSet<&Encoding> {
        self.file_arrays.iter().filter_map(|&it| self.variable.encoding(it)).collect()
    }

    /// The first candidate that every value fits, or else the last value that did not fit, with its file.
    fn first_fit(&self, files: &Files, candidates: Vec<Encoding>) -> Result<Result<Encoding, Misfit>> {
        let mut misfit = (self.file_arrays[0].file, Number::Integer(0));
        for candidate in candidates.into_iter().filter(|it| it.fill().is_some() || !self.needs_fill) {
            match self.misfit(files, &candidate)? {
                Some(found) => misfit = found,
                None => return Ok(Ok(candidate)),
            }
        }
        Ok(Err(misfit))
    }

    fn misfit(&self, files: &Files, target: &Encoding) -> Result<Option<Misfit>> {
        for &file_array in &self.file_arrays {
            let recoder = self.variable.encoding(file_array).map(|it| Recoder::new(it, target));
            let Some(recoder) = recoder.filter(|it| !it.never_fails()) else { continue };
            let header = self.variable.header(file_array);
            for region in header.slabs(&header.whole()) {
                let mut out = vec![0; region.volume() as usize * target.scalar.size()];
                if let Err(number) =
                    recoder.apply(self.variable.read(files, file_array, &region)?.bytes(), &mut out)
                {
                    return Ok(Some((file_array.file, number)));
                }
            }
        }
        Ok(None)
    }

    fn refusal(&self, files: &Files, (file, number): Misfit) -> crate::Error {
        let other = self.file_arrays.iter().find(|it| it.file != file).unwrap_or(&self.file_arrays[0]);
        let problem = format!(
            "no type holds both its value {number} and the values and mask of {} exactly",
            files.name(other.file)
        );
        files
            .place(file, self.variable.path())
            .error(problem, "Convert the files apart, or leave the variable out with --drop.")
    }
}

/// A file, and a value of it that an encoding cannot hold.
type Misfit = (u32, Number);

/// The encoding of each of a family: a variable, then its bounds, which must keep sharing its time units.
pub(super) fn unify(files: &Files, family: &[&Contributors<'_>]) -> Result<Vec<Encoding>> {
    let needs_rebasing = |contributors: &Contributors<'_>| {
        let mut times = contributors.encodings().into_iter().map(Encoding::time);
        times.next().is_some_and(|first| times.any(|it| it != first))
    };
    let first = family[0].encodings()[0].clone();
    let are_times = family.iter().all(|contributors| contributors.encodings()[0].time().is_some());
    let (Some(time), Some(units), true) =
        (first.time(), &first.units, are_times && family.iter().copied().any(needs_rebasing))
    else {
        let alone = |contributors: &Contributors<'_>| match needs_rebasing(contributors) {
            true => unify(files, &[contributors]).map(|mut it| it.swap_remove(0)),
            false => contributors
                .first_fit(files, value_candidates(contributors))?
                .map_err(|it| contributors.refusal(files, it)),
        };
        return family.iter().copied().map(alone).collect();
    };
    let mut refusal = (family[0], (family[0].file_arrays[0].file, Number::Integer(0)));
    'units: for (position, units) in time.refinements(units).iter().enumerate() {
        let mut targets = Vec::new();
        for &contributors in family {
            match contributors.first_fit(files, time_candidates(contributors, units, position == 0))? {
                Ok(target) => targets.push(target),
                Err(misfit) => {
                    refusal = (contributors, misfit);
                    continue 'units;
                }
            }
        }
        return Ok(targets);
    }
    Err(refusal.0.refusal(files, refusal.1))
}

/// `like`, in another type and with another fill.
pub(super) fn with_type(like: &Encoding, scalar: Scalar, fill: Option<Number>) -> Encoding {
    let missing = fill.and_then(|it| it.bits(scalar)).into_iter().collect();
    Encoding { stored: scalar, scalar, missing, ..like.clone() }
}

/// The least and the greatest value of an integer type, the likelier to be unused first.
fn extremes(scalar: Scalar) -> [Number; 2] {
    let count = 1_i128 << (8 * scalar.size());
    if scalar.kind() == 'i' { [-count / 2, count / 2 - 1] } else { [count - 1, 0] }.map(Number::Integer)
}

/// The encodings to try for times in these `units`, the closest to the first file's first.
fn time_candidates(contributors: &Contributors<'_>, units: &str, is_first_unit: bool) -> Vec<Encoding> {
    let first = contributors.encodings()[0];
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

/// The encodings to try for values that are not rebased, the narrowest first.
fn value_candidates(contributors: &Contributors<'_>) -> Vec<Encoding> {
    let all = contributors.encodings();
    let first = all[0];
    // Only doubles keep neighbouring codes apart whatever the scale and the offset.
    if all.iter().any(|it| it.packing != first.packing) {
        return vec![Encoding { packing: Encoding::UNPACKED, ..with_type(first, Scalar::F64, None) }];
    }
    let is_one_type = all.iter().all(|it| (it.stored, it.scalar) == (first.stored, first.scalar));
    if is_one_type
        && all.iter().all(|it| it.masks_like(first))
        && (first.fill().is_some() || !contributors.needs_fill)
    {
        return vec![first.clone()];
    }
    let has_reals = all.iter().any(|it| it.scalar.is_float());
    let mut sufficient = Scalar::ALL[1..].to_vec();
    sufficient
        .retain(|scalar| scalar.is_float() == has_reals && all.iter().all(|it| scalar.holds(it.scalar)));
    sufficient.sort_by_key(|scalar| scalar.size());
    if sufficient.is_empty() {
        sufficient = if has_reals { vec![Scalar::F64] } else { vec![Scalar::I64, Scalar::U64] };
    }
    let scalar = sufficient[0];
    if has_reals {
        return vec![with_type(first, scalar, None)];
    }
    if !contributors.needs_fill && all.iter().all(|it| it.missing.is_empty()) {
        return sufficient.into_iter().map(|scalar| with_type(first, scalar, None)).collect();
    }
    let own = all.iter().filter_map(|it| Number::from_bits(it.scalar, *it.missing.first()?).whole());
    let own = own.collect::<IndexSet<_>>().into_iter().take(MOST_FILLS_TRIED).map(Number::Integer);
    let narrow = own.chain(extremes(scalar)).map(|fill| with_type(first, scalar, Some(fill)));
    let wider = sufficient[1..].iter().map(|&scalar| with_type(first, scalar, Some(extremes(scalar)[0])));
    narrow.chain(wider).collect::<IndexSet<_>>().into_iter().collect()
}
