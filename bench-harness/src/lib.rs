//! Measures what chunk layouts cost to read and to write, and reports the figures.

pub mod advise;
pub mod answer;
pub mod client;
pub mod hardware;
pub mod measure;
pub mod report;
pub mod request;
pub mod results;
pub mod source_reader;
pub mod storage;
pub mod study;
pub mod subject;
pub mod workload;
