//! Hashes an object as it is in the store.

use std::io::ErrorKind;
use std::ops::Range;

use super::HashKind;
use super::format::Entry;
use crate::codec::hash::Hasher;
use crate::store::{ByteRange, Store};
use crate::zarr::objects::ObjectGrid;
use crate::{Error, Result};

/// Larger objects are fetched in pieces of this size.
pub const PIECE_BYTES: u64 = 4 << 20;

/// An object that is to be hashed.
pub struct Scan<'a> {
    pub store: &'a dyn Store,
    pub grid: &'a ObjectGrid,
    pub hash: HashKind,
    pub key: &'a str,
    pub index: &'a [u64],
}

impl Scan<'_> {
    /// The entry of the object, if it exists. A shard whose index is damaged gets no chunks. `likely_bytes`
    /// only saves a request. All bytes pass through `tee`, in order.
    pub fn run(
        &self,
        likely_bytes: Option<u64>,
        tee: &mut dyn FnMut(&[u8]) -> Result<()>,
    ) -> Result<Option<Entry>> {
        let bytes = match likely_bytes {
            Some(..=PIECE_BYTES) => likely_bytes,
            _ => self.store.size(self.key)?,
        };
        match bytes {
            None => Ok(None),
            Some(..=PIECE_BYTES) => {
                let Some(whole) = self.store.get(self.key, ByteRange::Whole)? else { return Ok(None) };
                let part = |range: Range<u64>| Ok(&whole[range.start as usize..range.end as usize]);
                self.hash_pieces(whole.len() as u64, part, tee).map(Some)
            }
            Some(bytes) => {
                let vanished = || Error::io("read", self.key)(ErrorKind::NotFound.into());
                let part = |range| self.store.get(self.key, ByteRange::Range(range))?.ok_or_else(vanished);
                self.hash_pieces(bytes, part, tee).map(Some)
            }
        }
    }

    fn hash_pieces<B: AsRef<[u8]> + Into<Vec<u8>>>(
        &self,
        bytes: u64,
        part: impl Fn(Range<u64>) -> Result<B>,
        tee: &mut dyn FnMut(&[u8]) -> Result<()>,
    ) -> Result<Entry> {
        let mut waiting =
            self.grid.chunk_ranges(self.index, bytes, |it| part(it).map(B::into))?.unwrap_or_default();
        let mut chunks = vec![None; waiting.last().map_or(0, |(slot, _)| slot + 1)];
        // Other writers put chunks in any order, and may let them overlap.
        waiting.sort_by_key(|(_, range)| range.start);
        let mut waiting = waiting.into_iter().peekable();
        let mut open: Vec<((usize, Range<u64>), Hasher)> = Vec::new();
        for start in (0..bytes.max(1)).step_by(PIECE_BYTES as usize) {
            let end = bytes.min(start + PIECE_BYTES);
            let piece = part(start..end)?;
            tee(piece.as_ref())?;
            let begun = std::iter::from_fn(|| waiting.next_if(|(_, range)| range.start <= end));
            let begun = begun.map(|chunk| (chunk, self.hash.hasher()));
            for ((slot, range), mut hasher) in std::mem::take(&mut open).into_iter().chain(begun) {
                let within = |offset: u64| (offset.clamp(start, end) - start) as usize;
                hasher.update(&piece.as_ref()[within(range.start)..within(range.end)]);
                if range.end <= end {
                    chunks[slot] = Some(hasher.finish());
                } else {
                    open.push(((slot, range), hasher));
                }
            }
        }
        Ok(Entry::new(self.index.to_vec(), bytes, chunks))
    }
}
