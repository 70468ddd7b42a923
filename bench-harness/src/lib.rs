//! Measures what chunk layouts cost to read and to write, and reports the figures.

pub mod report;
pub mod results;
