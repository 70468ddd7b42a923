//! From the counts of a read or a write to the time that it takes.

use super::{ReadCount, WriteCount};

/// The seconds that one worker spends on each thing that is counted. Bytes are without compression.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Prices {
    /// How many chunks are worked on at once.
    pub workers: u64,
    pub get: f64,
    pub put: f64,
    /// Setting up a codec and placing its result.
    pub chunk: f64,
    pub decoded_byte: f64,
    pub encoded_byte: f64,
    /// A byte that is only moved: from an index, or from an old object to the new one.
    pub copied_byte: f64,
}

impl Prices {
    /// One connection to an object store: 20 ms to the first byte, then 85 MB/s of data compressed to half.
    pub const OBJECT_STORE: Self = Self {
        workers: 1,
        get: 20e-3,
        put: 20e-3,
        chunk: 0.0,
        decoded_byte: 1.0 / 170e6,
        encoded_byte: 1.0 / 170e6,
        copied_byte: 1.0 / 170e6,
    };

    /// The time of a read.
    pub fn read(&self, count: &ReadCount) -> f64 {
        let indexes = count.index_requests as f64 * self.get + count.index_bytes as f64 * self.copied_byte;
        let chunks = count.chunk_requests as f64 * self.get
            + count.chunks as f64 * self.chunk
            + count.decoded_bytes as f64 * self.decoded_byte;
        self.shared(indexes, count.index_requests) + self.shared(chunks, count.chunks)
    }

    /// The time of a write, in chunks of `chunk_bytes`.
    pub fn write(&self, count: &WriteCount, chunk_bytes: u64) -> f64 {
        let fetched = count.objects_fetched as f64 / count.objects.max(1) as f64;
        let objects = count.objects as f64 * (self.put + fetched * self.get)
            + count.object_bytes as f64 * (1.0 + fetched) * self.copied_byte;
        let chunk = self.chunk + chunk_bytes as f64 * (self.encoded_byte + fetched * self.decoded_byte);
        self.shared(objects, count.objects) + self.shared(count.chunks as f64 * chunk, count.chunks)
    }

    /// The time of `seconds` of work in equal `pieces`, each done by one worker.
    fn shared(&self, seconds: f64, pieces: u64) -> f64 {
        seconds * pieces.div_ceil(self.workers) as f64 / pieces.max(1) as f64
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn workers_share_whole_chunks_and_covered_objects_are_not_fetched() {
        let prices = Prices {
            workers: 2,
            get: 1.0,
            put: 2.0,
            chunk: 4.0,
            decoded_byte: 8.0,
            encoded_byte: 16.0,
            copied_byte: 32.0,
        };
        let read = ReadCount { chunks: 3, chunk_requests: 3, decoded_bytes: 3, ..ReadCount::default() };
        assert_eq!(prices.read(&read), 2.0 * 13.0);
        assert_eq!(prices.read(&ReadCount { index_requests: 1, index_bytes: 1, ..read }), 33.0 + 26.0);
        let write = WriteCount { chunks: 1, objects: 1, object_bytes: 1, ..WriteCount::default() };
        assert_eq!(prices.write(&write, 1), 54.0);
        assert_eq!(prices.write(&WriteCount { objects_fetched: 1, ..write }, 1), 54.0 + 41.0);
    }
}
