//! Keeps the indexes of a run: in memory while they are few, and beyond that in a scratch file.

use std::collections::HashMap;
use std::fs::File;
use std::io::{self, BufRead, Write};
use std::os::unix::fs::FileExt;
use std::path::PathBuf;
use std::sync::{Arc, Mutex};

use base64::Engine;
use base64::prelude::BASE64_STANDARD;

use super::PackedIndex;
use crate::{Error, Result, lock};

/// A hash of all that decides an index: which file it is, in which version, and how it was opened.
pub type Key = [u8; 16];

/// Packed indexes by their keys.
pub struct IndexCache {
    scratch: PathBuf,
    state: Mutex<State>,
}

struct State {
    entries: HashMap<Key, Entry>,
    /// How many more bytes of indexes may stay in memory.
    spare_bytes: u64,
    /// It has no name, so that not even a killed run leaves it behind.
    spill_file: Option<Arc<File>>,
    spilled_bytes: u64,
}

#[derive(Clone)]
enum Entry {
    InMemory(Arc<[u8]>),
    Spilled { file: Arc<File>, offset: u64, length: usize },
}

impl IndexCache {
    /// Indexes beyond the first `memory_bytes` go into the folder `scratch`.
    pub fn new(memory_bytes: u64, scratch: PathBuf) -> Self {
        let state =
            State { entries: HashMap::new(), spare_bytes: memory_bytes, spill_file: None, spilled_bytes: 0 };
        Self { scratch, state: Mutex::new(state) }
    }

    pub fn get(&self, key: &Key) -> Result<Option<PackedIndex>> {
        let entry = lock(&self.state).entries.get(key).cloned();
        entry.map(|it| it.load()).transpose().map_err(Error::io("read indexes in", self.scratch.display()))
    }

    pub fn insert(&self, key: Key, PackedIndex(bytes): &PackedIndex) -> Result<()> {
        let entry = self.store(bytes).map_err(Error::io("keep indexes in", self.scratch.display()))?;
        lock(&self.state).entries.insert(key, entry);
        Ok(())
    }

    fn store(&self, bytes: &[u8]) -> io::Result<Entry> {
        let mut state = lock(&self.state);
        if let Some(left) = state.spare_bytes.checked_sub(bytes.len() as u64) {
            state.spare_bytes = left;
            return Ok(Entry::InMemory(bytes.into()));
        }
        let file = match &state.spill_file {
            Some(file) => file.clone(),
            None => {
                std::fs::create_dir_all(&self.scratch)?;
                state.spill_file.insert(Arc::new(tempfile::tempfile_in(&self.scratch)?)).clone()
            }
        };
        let offset = state.spilled_bytes;
        state.spilled_bytes += bytes.len() as u64;
        drop(state);
        file.write_all_at(bytes, offset)?;
        Ok(Entry::Spilled { file, offset, length: bytes.len() })
    }

    /// Writes a line of base64 for each index: a checksum of the rest, the key, and the index.
    pub fn write(&self, out: &mut dyn Write) -> io::Result<()> {
        let mut entries: Vec<_> = lock(&self.state).entries.clone().into_iter().collect();
        entries.sort_unstable_by_key(|(key, _)| *key);
        for (key, entry) in entries {
            let content = [&key[..], &entry.load()?.0].concat();
            writeln!(out, "{}", BASE64_STANDARD.encode([&checksum(&content)[..], &content].concat()))?;
        }
        Ok(())
    }

    /// Takes in what [`Self::write`] wrote. A damaged line is passed over, as its file can be indexed again.
    pub fn read(&self, input: &mut dyn BufRead) -> Result<()> {
        for line in input.split(b'\n') {
            let line = line.map_err(Error::io("read", "the plan"))?;
            let bytes = BASE64_STANDARD.decode(line.trim_ascii()).unwrap_or_default();
            let content = bytes.split_first_chunk().filter(|(sum, content)| **sum == checksum(content));
            if let Some((key, index)) = content.and_then(|(_, content)| content.split_first_chunk()) {
                self.insert(*key, &PackedIndex(index.to_vec()))?;
            }
        }
        Ok(())
    }
}

impl Entry {
    fn load(&self) -> io::Result<PackedIndex> {
        match self {
            Self::InMemory(bytes) => Ok(PackedIndex(bytes.to_vec())),
            Self::Spilled { file, offset, length } => {
                let mut bytes = vec![0; *length];
                file.read_exact_at(&mut bytes, *offset)?;
                Ok(PackedIndex(bytes))
            }
        }
    }
}

fn checksum(content: &[u8]) -> [u8; 8] {
    let mut sum = [0; 8];
    blake3::Hasher::new().update(content).finalize_xof().fill(&mut sum);
    sum
}

#[cfg(test)]
mod tests {
    use super::*;

    fn filled(memory_bytes: u64) -> IndexCache {
        let cache = IndexCache::new(memory_bytes, std::env::temp_dir());
        (1..=9).for_each(|it| cache.insert([it; 16], &PackedIndex(vec![it; 10 * it as usize])).unwrap());
        cache
    }

    fn intact(cache: &IndexCache) -> Vec<u8> {
        let holds = |it: u8| cache.get(&[it; 16]).unwrap().map(|found| found.0);
        (1..=9).filter(|&it| holds(it) == Some(vec![it; 10 * it as usize])).collect()
    }

    #[test]
    fn what_does_not_fit_is_spilled_and_read_back() {
        let cache = filled(100);
        assert_eq!(lock(&cache.state).spilled_bytes, 350);
        assert_eq!(intact(&cache), [1, 2, 3, 4, 5, 6, 7, 8, 9]);
    }

    #[test]
    fn saved_indexes_come_back_but_for_damaged_lines() {
        let mut text = Vec::new();
        filled(100).write(&mut text).unwrap();
        text[40] = if text[40] == b'A' { b'B' } else { b'A' };
        let again = IndexCache::new(50, std::env::temp_dir());
        again.read(&mut &text[..text.len() - 9]).unwrap();
        assert_eq!(intact(&again), [2, 3, 4, 5, 6, 7, 8]);
        assert!(again.get(&[1; 16]).unwrap().is_none());
    }
}
