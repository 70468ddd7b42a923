//! The text of `--chunks` and `--shards`.

use std::str::FromStr;

use super::{Cuts, MOST_LENGTHS, Period};
use crate::model::{Array, Dataset, is_named};
use crate::{Error, Result};

/// One `--chunks` or `--shards` value.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ShapeSpec {
    /// The array that it is meant for, or none for every array that it fits.
    pub array: Option<String>,
    pub shape: Shape,
}

/// A wish for a shape.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Shape {
    Auto,
    /// The source's own.
    Source,
    /// No shards.
    None,
    /// `time=120,lat=10`
    Named(Vec<(String, Extent)>),
    /// `120,10,10` or `120x10x10`
    Listed(Vec<Extent>),
}

/// The lengths along one axis.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Extent {
    Length(u64),
    /// Written `-1`.
    Whole,
    /// `31+28+31`, `[31,28,31]` or `365*2+366`
    Lengths(Cuts),
    /// `month`
    Each(Period),
}

/// What the specs together ask of one array.
pub(super) struct Wish<'a> {
    /// What holds for the axes without an extent. None if nothing was said.
    pub keyword: Option<&'a Shape>,
    pub extents: Vec<Option<Extent>>,
    /// Whether any of the specs names the array.
    pub is_named: bool,
}

impl FromStr for Extent {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        if let Some(period) = Period::named(text) {
            return Ok(Self::Each(period));
        }
        if text.trim().trim_start_matches('+').contains(['+', '*', '(', '[']) {
            return parse_lengths(unbracketed(text)).map(Self::Lengths).ok_or_else(|| {
                Error::Usage(format!(
                    "\"{:.40}\" is no list of lengths. Use up to {MOST_LENGTHS} whole numbers from 1, as in time=31+28+31 or time=365*2+366",
                    text.trim()
                ))
            });
        }
        match text.trim().parse::<i64>() {
            Ok(-1) => Ok(Self::Whole),
            Ok(length @ 1..) => Ok(Self::Length(length as u64)),
            _ => Err(Error::Usage(format!(
                "{:?} is no length. Use a whole number from 1, or -1 for the whole axis, as in time=120,lat=-1 or 120,10,10 or t2m:120,10,10. For uneven lengths, use day, month, year, file or a list such as 31+28+31",
                text.trim()
            ))),
        }
    }
}

fn parse_lengths(text: &str) -> Option<Cuts> {
    let number = |text: &str| text.trim().parse().ok().filter(|it| *it > 0);
    let run = |item: &str| {
        let (length, repeats) = item.split_once('*').unwrap_or((item, "1"));
        number(length).zip(number(repeats))
    };
    Cuts::of_runs(&text.split(['+', ',']).map(run).collect::<Option<Vec<_>>>()?)
}

/// `text` cut at those of its `separators` that stand in no brackets.
fn items<'a>(text: &'a str, separators: &[char]) -> Vec<&'a str> {
    let mut depth = 0;
    let is_cut = |letter: char| {
        depth += i32::from("([".contains(letter)) - i32::from(")]".contains(letter));
        depth <= 0 && separators.contains(&letter)
    };
    text.split(is_cut).collect()
}

/// `text` without brackets around all of it, and without a comma at its end.
fn unbracketed(text: &str) -> &str {
    let text = text.trim();
    let inside = text.strip_prefix(['(', '[']).and_then(|it| it.strip_suffix([')', ']']));
    inside.filter(|_| items(text, &[')', ']']).len() == 2).unwrap_or(text).trim().trim_end_matches(',')
}

impl FromStr for Shape {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let named = |item: &str| match item.rsplit_once('=') {
            Some((name, extent)) => Ok((name.trim().to_owned(), extent.parse()?)),
            None => Err(Error::Usage(format!(
                "{item:?} lacks a dimension name. Name every length, or none; write uneven lengths as in time=31+28+31"
            ))),
        };
        let text = unbracketed(text);
        match text.to_lowercase().as_str() {
            "auto" => Ok(Self::Auto),
            "source" => Ok(Self::Source),
            "none" => Ok(Self::None),
            _ if text.contains('=') => {
                items(text, &[',']).into_iter().map(named).collect::<Result<_>>().map(Self::Named)
            }
            word if Period::named(word).is_some() => {
                Err(Error::Usage(format!("name the dimension, as in time={word}")))
            }
            word if word.chars().all(char::is_alphabetic) => text.parse().map(|it| Self::Listed(vec![it])),
            list => {
                items(list, &[',', 'x']).into_iter().map(str::parse).collect::<Result<_>>().map(Self::Listed)
            }
        }
    }
}

impl FromStr for ShapeSpec {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        Ok(match text.rsplit_once(':') {
            Some((array, shape)) => Self { array: Some(array.trim().to_owned()), shape: shape.parse()? },
            None => Self { array: None, shape: text.parse()? },
        })
    }
}

impl ShapeSpec {
    /// Exactly these lengths for one array.
    pub fn exact(array: &str, lengths: &[u64]) -> Self {
        let shape = Shape::Listed(lengths.iter().map(|&length| Extent::Length(length)).collect());
        Self { array: Some(format!("/{array}")), shape }
    }

    fn applies_to(&self, array: &Array) -> bool {
        match (&self.array, &self.shape) {
            (Some(name), _) => is_named(&array.path, name),
            (None, _) if array.is_index_coordinate() => false,
            (None, Shape::Listed(extents)) => extents.len() == array.shape.len(),
            (None, _) => true,
        }
    }

    /// Fails if the spec names what the dataset lacks, or would have no effect.
    pub(super) fn check(&self, dataset: &Dataset, flag: &str) -> Result<()> {
        let targets: Vec<_> = dataset.arrays.iter().filter(|array| self.applies_to(array)).collect();
        match (&self.array, &self.shape) {
            (Some(name), _) if targets.is_empty() => Err(Error::unknown_name(
                "variable",
                name,
                flag,
                dataset.arrays.iter().map(|it| it.path.as_str()),
            )),
            (None, Shape::Named(extents)) => {
                extents.iter().try_for_each(|it| dataset.require_dimension(&it.0, flag))
            }
            (Some(variable), Shape::Named(extents)) => {
                let known = || targets.iter().flat_map(|array| &array.dimensions).map(|it| it.name.as_str());
                match extents.iter().find(|(name, _)| known().all(|it| it != name)) {
                    Some((name, _)) => {
                        Err(Error::unknown_name("dimension", name, &format!("{flag} {variable}"), known()))
                    }
                    None => Ok(()),
                }
            }
            (None, Shape::Listed(extents)) if targets.is_empty() => Err(Error::Usage(format!(
                "{flag}: no data variable has {} dimensions. Name the dimensions, as in time=120,lat=10.",
                extents.len()
            ))),
            (Some(_), Shape::Listed(extents)) => {
                match targets.iter().find(|it| it.shape.len() != extents.len()) {
                    Some(array) => Err(Error::Usage(format!(
                        "{flag}: {} lengths do not fit variable {}. Give one for each of ({}).",
                        extents.len(),
                        array.path,
                        array.dimension_names().join(", ")
                    ))),
                    None => Ok(()),
                }
            }
            _ => Ok(()),
        }
    }
}

impl<'a> Wish<'a> {
    /// The one length that is asked for along an axis, if there is one.
    pub fn length(&self, axis: usize) -> Option<u64> {
        match self.extents[axis] {
            Some(Extent::Length(length)) => Some(length),
            _ => None,
        }
    }

    /// The more specific spec wins, and among equals the later one.
    pub fn of(array: &Array, specs: &'a [ShapeSpec]) -> Self {
        let mut specs: Vec<_> = specs.iter().filter(|spec| spec.applies_to(array)).collect();
        specs.sort_by_key(|spec| {
            (
                spec.array.is_some(),
                matches!(spec.shape, Shape::Listed(_)),
                matches!(spec.shape, Shape::Named(_)),
            )
        });
        let is_named = specs.iter().any(|spec| spec.array.is_some());
        let mut wish = Self { keyword: None, extents: vec![None; array.shape.len()], is_named };
        for spec in specs {
            match &spec.shape {
                Shape::Listed(extents) => wish.extents = extents.iter().cloned().map(Some).collect(),
                Shape::Named(extents) => {
                    for (extent, dimension) in wish.extents.iter_mut().zip(&array.dimensions) {
                        *extent = extents
                            .iter()
                            .rfind(|it| it.0 == dimension.name)
                            .map(|it| it.1.clone())
                            .or(extent.take());
                    }
                }
                keyword => {
                    wish = Self { keyword: Some(keyword), extents: vec![None; array.shape.len()], is_named }
                }
            }
        }
        wish
    }
}
