//! The text of `--chunks` and `--shards`.

use std::str::FromStr;

use crate::dataset::{Array, Dataset, is_named};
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

/// A length along one axis.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Extent {
    Length(u64),
    /// Written `-1`.
    Whole,
}

/// What the specs together ask of one array.
pub(super) struct Wish<'a> {
    /// What holds for the axes without an extent. None if nothing was said.
    pub keyword: Option<&'a Shape>,
    pub extents: Vec<Option<Extent>>,
}

impl FromStr for Extent {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        match text.trim().parse::<i64>() {
            Ok(-1) => Ok(Self::Whole),
            Ok(length @ 1..) => Ok(Self::Length(length as u64)),
            _ => Err(Error::Usage(format!(
                "{:?} is no length. Use a whole number from 1, or -1 for the whole axis, as in time=120,lat=-1 or 120,10,10 or t2m:120,10,10",
                text.trim()
            ))),
        }
    }
}

impl FromStr for Shape {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let named = |item: &str| match item.rsplit_once('=') {
            Some((name, extent)) => Ok((name.trim().to_owned(), extent.parse()?)),
            None => Err(Error::Usage(format!("{item:?} lacks a dimension name. Name every length, or none"))),
        };
        let text =
            text.trim().trim_start_matches(['(', '[']).trim_end_matches([')', ']']).trim_end_matches(',');
        match text.to_lowercase().as_str() {
            "auto" => Ok(Self::Auto),
            "source" => Ok(Self::Source),
            "none" => Ok(Self::None),
            _ if text.contains('=') => text.split(',').map(named).collect::<Result<_>>().map(Self::Named),
            _ if text.starts_with(char::is_alphabetic) => text.parse().map(|it| Self::Listed(vec![it])),
            list => list.split([',', 'x']).map(str::parse).collect::<Result<_>>().map(Self::Listed),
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
        let mut wish = Self { keyword: None, extents: vec![None; array.shape.len()] };
        for spec in specs {
            match &spec.shape {
                Shape::Listed(extents) => wish.extents = extents.iter().copied().map(Some).collect(),
                Shape::Named(extents) => {
                    for (extent, dimension) in wish.extents.iter_mut().zip(&array.dimensions) {
                        *extent =
                            extents.iter().rfind(|it| it.0 == dimension.name).map(|it| it.1).or(*extent);
                    }
                }
                keyword => wish = Self { keyword: Some(keyword), extents: vec![None; array.shape.len()] },
            }
        }
        wish
    }
}
