//! The model: a cube in memory, which is also a source.

use std::ops::Range;
use std::sync::Arc;

use rand::prelude::*;

use crate::Result;
use crate::layout::{Grid, Region};
use crate::model::block::{Arrangement, Scratch, Window};
use crate::model::{Array, DataType, Dataset, Dimension, Group, Scalar};
use crate::ops::edit::Sources;
use crate::source::{Access, ArrayReader, ReadPath, Source, Stamp};

pub const FILL: i16 = -1;

/// The values of `v` in a box, whose indices along the axis `time` are also those of the coordinate `time`.
#[derive(Clone, Debug, PartialEq)]
pub struct Cube {
    pub region: Region,
    pub time: usize,
    pub is_masked: bool,
    pub values: Vec<i16>,
}

impl Cube {
    pub fn at(&self, index: &[u64]) -> Option<i16> {
        let is_inside = self.region.ranges().zip(index).all(|(range, it)| range.contains(it));
        is_inside.then(|| self.values[self.region.position_of(index) as usize])
    }

    pub fn steps(&self) -> u64 {
        self.region.shape[self.time]
    }

    pub fn names(&self) -> Vec<&'static str> {
        let mut names = vec!["y", "x"];
        names.insert(self.time, "time");
        names
    }

    /// The cube's box, but with these `steps`.
    pub fn during(&self, steps: Range<u64>) -> Region {
        let mut region = self.region.clone();
        (region.start[self.time], region.shape[self.time]) = (steps.start, steps.end - steps.start);
        region
    }

    /// A cube like this one over another `region`.
    pub fn with(&self, region: Region, value: impl FnMut(Vec<u64>) -> i16) -> Self {
        Self { values: region.indices().map(value).collect(), region, ..*self }
    }

    pub fn cut(&self, region: Region) -> Self {
        self.with(region, |index| self.at(&index).unwrap())
    }

    /// This cube over `region`, with new values in `changed`: a few, all, or only the fill value.
    pub fn scrambled(&self, region: Region, changed: &Region, random: &mut SmallRng) -> Self {
        let (share, is_blank) = (*[0.05, 1.0, 1.0].choose(random).unwrap(), random.random_bool(0.3));
        self.with(region, |index| {
            let is_changed = changed.ranges().zip(&index).all(|(range, it)| range.contains(it))
                && random.random_bool(share);
            self.at(&index)
                .filter(|_| !is_changed)
                .unwrap_or_else(|| if is_blank { FILL } else { random.random_range(0..999) })
        })
    }

    pub fn source(&self) -> Arc<dyn Source> {
        let dimension = |name: &str| Dimension { name: name.into(), unlimited: name == "time" };
        let (int16, dimensions) =
            (DataType::Number(Scalar::I16), self.names().into_iter().map(dimension).collect());
        let mut values = Array::new("v".into(), self.region.shape.clone(), dimensions, int16.clone());
        values.mask = self.is_masked.then(|| FILL.to_le_bytes().to_vec());
        let time = Array::new("time".into(), vec![self.steps()], vec![dimension("time")], int16);
        let steps = self.region.ranges().nth(self.time).unwrap().map(|step| step as i16).collect();
        let dataset =
            Dataset { groups: vec![Group::default()], arrays: vec![time, values], ..Dataset::default() };
        Arc::new(File { dataset, values: [steps, self.values.clone()] })
    }

    pub fn sources(&self) -> Sources {
        let source = self.source();
        Sources { locations: vec![source.location()], open: Box::new(move |_| Ok(source.clone())) }
    }
}

struct File {
    dataset: Dataset,
    values: [Vec<i16>; 2],
}

impl Source for File {
    fn location(&self) -> String {
        "model".into()
    }

    fn files(&self) -> Vec<Stamp> {
        vec![Stamp::new(self.location(), 0, format!("{:?}", self.values))]
    }

    fn dataset(&self) -> &Dataset {
        &self.dataset
    }

    fn access(&self, array: usize, path: ReadPath) -> Access {
        let grid = Grid::regular(&vec![3; self.dataset.arrays[array].shape.len()]);
        Access {
            path,
            reason: None,
            grid,
            cost: 1.0,
            scratch_bytes: 0,
            index_bytes: 0,
            cached_chunk_bytes: None,
        }
    }

    fn open(&self, array: usize, _: ReadPath, _: u64) -> Result<Box<dyn ArrayReader>> {
        let bytes = self.values[array].iter().flat_map(|value| value.to_le_bytes()).collect();
        Ok(Box::new(Reader(bytes, Region::whole(&self.dataset.arrays[array].shape))))
    }
}

struct Reader(Vec<u8>, Region);

impl ArrayReader for Reader {
    fn read(&self, window: &mut Window<'_>, _: &mut Scratch) -> Result<()> {
        assert_eq!(window.region().intersect(&self.1), *window.region(), "a read outside the source");
        window.copy_from(&self.0, &self.1, Arrangement::default());
        Ok(())
    }
}
