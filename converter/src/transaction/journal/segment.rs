//! One object of the journal: a line of JSON, binary records, and a CRC-32C of both.

use serde::{Deserialize, Serialize};

use crate::store::{ByteRange, Store};
use crate::zarr::writer::{ChunkHash, StoredObject};
use crate::{Result, machine};

const VERSION: u32 = 1;
const OBJECT: u64 = 0;
const STAGED: u64 = 1;
const OMITTED: ChunkHash = [0; 32];

/// A piece of finished work.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum JournalEntry {
    /// An object of the store, by its position in its array.
    Object { array: usize, object: u64, stored: StoredObject },
    /// A block of the scratch file with this serial number.
    Staged { file: u64, block: u64 },
}

#[derive(Serialize, Deserialize)]
pub struct Header {
    version: u32,
    pub writer: String,
    pub boot: String,
    /// Whether all that the writer has recorded, here and before, was on the disk by then.
    pub flushed: bool,
}

pub struct Segment {
    pub header: Header,
    records: Vec<u8>,
}

impl JournalEntry {
    pub(super) fn write(&self, out: &mut Vec<u8>) {
        let (numbers, hashes) = match self {
            Self::Object { array, object, stored } => (
                [OBJECT, *array as u64, *object, stored.bytes, stored.hashes.len() as u64],
                &stored.hashes[..],
            ),
            Self::Staged { file, block } => ([STAGED, *file, *block, 0, 0], &[][..]),
        };
        out.extend(numbers.into_iter().flat_map(u64::to_le_bytes));
        out.extend(hashes.iter().flat_map(|hash| hash.unwrap_or(OMITTED)));
    }

    pub(super) fn read_all(mut bytes: &[u8]) -> impl Iterator<Item = Self> {
        std::iter::from_fn(move || {
            let numbers = bytes.split_off(..40)?.as_chunks().0;
            let [kind, first, second, size, count] =
                std::array::from_fn(|index| u64::from_le_bytes(numbers[index]));
            let hashes = bytes.split_off(..(count as usize).checked_mul(OMITTED.len())?)?.as_chunks().0;
            let stored = StoredObject {
                bytes: size,
                hashes: hashes.iter().map(|hash| Some(*hash).filter(|it| *it != OMITTED)).collect(),
            };
            Some(match kind {
                OBJECT => Self::Object { array: first as usize, object: second, stored },
                _ => Self::Staged { file: first, block: second },
            })
        })
    }
}

impl Header {
    pub fn new(writer: &str, flushed: bool) -> Self {
        Self { version: VERSION, writer: writer.to_owned(), boot: machine::boot(), flushed }
    }

    /// The bytes of a segment with this header.
    pub fn seal(&self, records: &[u8]) -> Vec<u8> {
        let mut bytes = [serde_json::json!(self).to_string().as_bytes(), b"\n", records].concat();
        bytes.extend(crc32c::crc32c(&bytes).to_le_bytes());
        bytes
    }
}

impl Segment {
    /// None if a power cut has torn it, which only means that its work is done again.
    pub fn fetch(store: &dyn Store, key: &str) -> Result<Option<Self>> {
        let parse = |bytes: Vec<u8>| {
            let (sealed, _) = bytes
                .split_last_chunk()
                .filter(|(sealed, sum)| crc32c::crc32c(sealed).to_le_bytes() == **sum)?;
            let (line, records) = sealed.split_at(sealed.iter().position(|&byte| byte == b'\n')? + 1);
            let header =
                serde_json::from_slice::<Header>(line).ok().filter(|header| header.version == VERSION)?;
            Some(Self { header, records: records.to_vec() })
        };
        Ok(store.get(key, ByteRange::Whole)?.and_then(parse))
    }

    pub fn records(&self) -> impl Iterator<Item = JournalEntry> {
        JournalEntry::read_all(&self.records)
    }
}
