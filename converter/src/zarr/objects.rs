//! Which objects a store has room for, without regard to what they hold. That can be told of arrays whose types
//! and codecs we cannot read.

use std::ops::Range;

use super::keys::KeyStyle;
use super::metadata::Tree;
use super::shard::Sharding;
use crate::Result;
use crate::layout::{Grid, Region};
use crate::store::{ByteRange, Store};

/// A chunk's slot, and its bytes in its object.
type Placed = (usize, Range<u64>);

/// The paths of a store's nodes, sorted.
pub struct Hierarchy {
    pub groups: Vec<String>,
    pub arrays: Vec<String>,
}

impl Hierarchy {
    pub fn read(store: &dyn Store) -> Result<Self> {
        let tree = Tree::read(store)?;
        let paths = |is_array| {
            tree.nodes().filter(|node| node.1 == is_array).map(|(path, _)| path.to_owned()).collect()
        };
        Ok(Self { groups: paths(false), arrays: paths(true) })
    }
}

/// How an array is cut into objects, and those into chunks. A shard whose index we cannot read is one chunk.
#[derive(Clone, Debug)]
pub struct ObjectGrid {
    pub shape: Vec<u64>,
    pub objects: Grid,
    pub chunks: Grid,
    pub keys: KeyStyle,
    pub(super) sharding: Option<Sharding>,
}

impl ObjectGrid {
    /// The objects that hold any element.
    pub fn all_objects(&self) -> Region {
        let lengths = self.objects.0.iter().zip(&self.shape);
        Region::from_ranges(lengths.map(|(cuts, &length)| cuts.cells(&(0..length))))
    }

    /// The most chunks that an object has room for.
    pub fn chunks_per_object(&self) -> u64 {
        self.sharding.as_ref().map_or(1, |sharding| sharding.most_slots)
    }

    /// The chunks that an object has room for, also those past the array's edge.
    pub fn slots(&self, object: &[u64]) -> Region {
        match &self.sharding {
            Some(sharding) => sharding.slots.cell(object),
            None => Region { start: object.to_vec(), shape: vec![1; object.len()] },
        }
    }

    /// Those of an object's chunks that hold any element.
    pub fn chunks_inside(&self, object: &[u64]) -> Region {
        self.chunks.cells(&self.objects.cell(object).intersect(&Region::whole(&self.shape)))
    }

    /// The object that has room for a chunk.
    pub fn object_of(&self, chunk: &[u64]) -> Vec<u64> {
        match &self.sharding {
            Some(sharding) => chunk.iter().zip(&sharding.slots.0).map(|(&i, cuts)| cuts.cell_of(i)).collect(),
            None => chunk.to_vec(),
        }
    }

    /// Where the chunks lie in an `object` of `size` bytes, by slot. None if its index is damaged.
    pub fn chunk_ranges(
        &self,
        object: &[u64],
        size: u64,
        fetch: impl FnOnce(Range<u64>) -> Result<Vec<u8>>,
    ) -> Result<Option<Vec<Placed>>> {
        let Some(sharding) = &self.sharding else { return Ok(Some(vec![(0, 0..size)])) };
        let place = match sharding.index_part(object) {
            ByteRange::Range(range) if range.end <= size => range,
            ByteRange::Suffix(length) if length <= size => size - length..size,
            _ => return Ok(None),
        };
        let Ok(index) = sharding.decode_index(fetch(place)?) else { return Ok(None) };
        let present = (0..self.slots(object).volume()).filter_map(|at| Some((at as usize, index.range(at)?)));
        Ok(present.map(|chunk| (chunk.1.end <= size).then_some(chunk)).collect())
    }
}
