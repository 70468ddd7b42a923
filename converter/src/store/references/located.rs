//! What a reader answers when it is asked where a chunk lies.

use std::borrow::Cow;

use super::Reference;
use crate::model::compression::Codec;

/// Where the values of one chunk are.
#[derive(Clone, Debug)]
pub enum Located {
    /// A file has that very chunk, in this form.
    Stored(Reference, ChunkForm),
    /// The file has the values, but in chunks of this form, none of which is the one asked for.
    Misaligned(ChunkForm),
    /// Nothing was written there, and every element reads as this one.
    Unwritten(Vec<u8>),
    /// Why no range of bytes holds the values.
    Blocked(Cow<'static, str>),
    /// The reader knows no addresses.
    Unknown,
}

/// How a file stores the chunks of an array.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ChunkForm {
    pub chunks: Vec<u64>,
    /// Whether `chunks` is only the longest run of bytes, any piece of which is a chunk too.
    pub is_contiguous: bool,
    pub codec: Codec,
    pub is_big_endian: bool,
}

impl Located {
    /// The same answer for an array that has further `axes`, in rising order, along which the file has one step.
    #[must_use]
    pub fn with_axes(mut self, axes: &[usize]) -> Self {
        if let Self::Stored(_, form) | Self::Misaligned(form) = &mut self {
            axes.iter().for_each(|&axis| form.chunks.insert(axis, 1));
        }
        self
    }
}
