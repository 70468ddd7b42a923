//! What the programs that read a store spend on a query, apart from the codec and the network's waits.

mod calibrated;

/// The seconds that one client spends on each thing that is counted. Bytes are without compression.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct ClientCosts {
    pub query: f64,
    /// A chunk that is an object of its own, with reading it from a disk.
    pub chunk: f64,
    /// A shard, with its index.
    pub shard: f64,
    pub chunk_in_shard: f64,
    /// What a request over HTTP takes more than one to the disk.
    pub request: f64,
    /// What a decoded byte takes more than the codec alone does.
    pub decoded_byte: f64,
    /// A byte of the answer.
    pub wanted_byte: f64,
}
