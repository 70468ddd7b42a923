//! The chunks that a conversion has written, in a temporary file: there may be more than the budget has room for.

use std::collections::BTreeMap;
use std::io::{self, BufReader, BufWriter, Read, Seek, SeekFrom, Write};
use std::path::PathBuf;

use icechunk::format::manifest::ChunkPayload;
use tempfile::SpooledTempFile;

use crate::{Error, Result};

/// So much is kept in memory before it goes to the disk.
const MEMORY_BYTES: usize = 2 << 20;

/// A chunk's key, and its place unless it was deleted.
pub type Entry = (String, Option<ChunkPayload>);

/// Entries in the order of their arrival. Of two with one key, the later holds.
pub struct Spool {
    folder: PathBuf,
    file: BufWriter<SpooledTempFile>,
    pub count: u64,
}

fn write(entry: &Entry, out: &mut impl Write) -> io::Result<()> {
    let bytes = postcard::to_stdvec(entry).map_err(io::Error::other)?;
    out.write_all(&bytes.len().to_le_bytes())?;
    out.write_all(&bytes)
}

fn read(input: &mut impl Read) -> io::Result<Entry> {
    let mut length = [0; size_of::<usize>()];
    input.read_exact(&mut length)?;
    let mut bytes = vec![0; usize::from_le_bytes(length)];
    input.read_exact(&mut bytes)?;
    postcard::from_bytes(&bytes).map_err(io::Error::other)
}

impl Spool {
    /// One whose files have no name, and take their space from the disk of `folder`.
    pub fn new(folder: PathBuf) -> Self {
        Self { file: BufWriter::new(tempfile::spooled_tempfile_in(MEMORY_BYTES, &folder)), folder, count: 0 }
    }

    pub fn clear(&mut self) {
        *self = Self::new(self.folder.clone());
    }

    fn failure(&self) -> impl Fn(io::Error) -> Error + use<> {
        let folder = self.folder.clone();
        move |cause| Error::io("keep a list of chunks in", folder.display())(cause)
    }

    pub fn push(&mut self, entry: &Entry) -> Result<()> {
        write(entry, &mut self.file).map_err(|it| self.failure()(it))?;
        self.count += 1;
        Ok(())
    }

    pub fn visit(&mut self, mut visit: impl FnMut(Entry) -> Result<()>) -> Result<()> {
        let failure = self.failure();
        self.file.rewind().map_err(&failure)?;
        let mut input = BufReader::new(self.file.get_mut());
        let visited = (0..self.count).try_for_each(|_| visit(read(&mut input).map_err(&failure)?));
        self.file.seek(SeekFrom::End(0)).map_err(&failure)?;
        visited
    }

    /// Gives `take` each group with all its entries. They are sorted through a second file, in one pass.
    pub fn in_groups<K: Ord>(
        &mut self,
        group_of: impl Fn(&str) -> Result<K>,
        mut take: impl FnMut(K, Vec<Entry>) -> Result<()>,
    ) -> Result<()> {
        #[derive(Default)]
        struct Group {
            /// The offset and the length of each run of entries in the file.
            runs: Vec<(u64, usize)>,
            latest: Vec<u8>,
        }
        let (failure, mut groups) = (self.failure(), BTreeMap::<K, Group>::new());
        let (mut file, mut end, mut held) = (tempfile::spooled_tempfile_in(0, &self.folder), 0, 0);
        self.visit(|entry| {
            let latest = &mut groups.entry(group_of(&entry.0)?).or_default().latest;
            let before = latest.len();
            write(&entry, latest).map_err(&failure)?;
            held += latest.len() - before;
            if held > MEMORY_BYTES {
                for Group { runs, latest } in groups.values_mut().filter(|it| !it.latest.is_empty()) {
                    runs.push((end, latest.len()));
                    end += latest.len() as u64;
                    file.write_all(&std::mem::take(latest)).map_err(&failure)?;
                }
                held = 0;
            }
            Ok(())
        })?;
        for (group, Group { runs, latest }) in groups {
            let (mut bytes, mut entries) = (Vec::new(), Vec::new());
            for (start, length) in runs {
                let filled = bytes.len();
                bytes.resize(filled + length, 0);
                file.seek(SeekFrom::Start(start))
                    .and_then(|_| file.read_exact(&mut bytes[filled..]))
                    .map_err(&failure)?;
            }
            bytes.extend(latest);
            let mut rest = &bytes[..];
            while !rest.is_empty() {
                entries.push(read(&mut rest).map_err(&failure)?);
            }
            take(group, entries)?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn groups_keep_the_order_of_their_entries_beyond_memory() {
        let entry = |number: usize| {
            (format!("{} {number}", number % 7), Some(ChunkPayload::Inline(vec![1; 5000].into())))
        };
        let (mut spool, mut groups) = (Spool::new(std::env::temp_dir()), Vec::new());
        (0..1000).for_each(|number| spool.push(&entry(number)).unwrap());
        let take = |_, entries| {
            groups.push(entries);
            Ok(())
        };
        spool.in_groups(|key| Ok(key[..1].to_owned()), take).unwrap();
        let expected = (0..7).map(|first| (first..1000).step_by(7).map(entry).collect::<Vec<_>>());
        assert_eq!(groups, expected.collect::<Vec<_>>());
    }
}
