//! Small boxes of values, held while files are compared and ordered.

use serde::{Deserialize, Serialize};

use crate::Result;
use crate::layout::Region;
use crate::model::block::{Block, Scratch, Window};
use crate::model::{DataType, unpadded};
use crate::source::{ReadPath, Source};

/// The elements of a box, in C order.
#[derive(Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(super) enum Elements {
    Fixed { bytes: Vec<u8>, size: usize },
    Varying(Vec<Vec<u8>>),
}

impl Elements {
    /// What `fill` puts in a window over `region`.
    pub fn read(
        data_type: &DataType,
        region: &Region,
        fill: impl FnOnce(&mut Window<'_>, &mut Scratch) -> Result<()>,
    ) -> Result<Self> {
        let size = data_type.size();
        let mut bytes = vec![0; region.volume() as usize * size];
        if bytes.is_empty() {
            return Ok(Self::Fixed { bytes, size });
        }
        let mut block = Block::new(region.clone(), size, &mut bytes);
        fill(&mut block.window(), &mut Scratch::default())?;
        if data_type.is_variable() {
            let items =
                block.bytes().chunks_exact(size).map(|handle| block.heap().with(handle, <[u8]>::to_vec));
            return Ok(Self::Varying(items.collect()));
        }
        Ok(Self::Fixed { bytes, size })
    }

    /// A `region` of an array of `source`.
    pub fn of(source: &dyn Source, array: usize, region: &Region) -> Result<Self> {
        Self::read(&source.dataset().arrays[array].data_type, region, |window, scratch| {
            source.open(array, ReadPath::Parallel, 0)?.read(window, scratch)
        })
    }

    /// The bytes of fixed-size elements.
    pub fn bytes(&self) -> &[u8] {
        if let Self::Fixed { bytes, .. } = self { bytes } else { &[] }
    }

    pub fn iter(&self) -> Box<dyn Iterator<Item = &[u8]> + '_> {
        match self {
            Self::Fixed { bytes, size } => Box::new(bytes.chunks_exact((*size).max(1))),
            Self::Varying(items) => Box::new(items.iter().map(Vec::as_slice)),
        }
    }

    /// The elements as `count` strings, each of which is one element or a row of characters.
    pub fn strings(&self, count: usize) -> Vec<String> {
        let elements: Vec<_> = self.iter().collect();
        let letters = elements.len() / count.max(1);
        let string = |row: usize| {
            String::from_utf8_lossy(unpadded(&elements[row * letters..][..letters].concat())).into_owned()
        };
        (0..count).map(string).collect()
    }

    /// Sets all of `window` to the first element.
    pub fn fill_with_first(&self, window: &mut Window<'_>) {
        match self {
            Self::Fixed { bytes, size } => window.fill(&bytes[..*size]),
            Self::Varying(items) => window.fill(&window.heap().add(&items[0])),
        }
    }
}
