//! What reaches the terminal.

pub mod output;
pub mod precision;
pub mod pyramid;
pub mod table;
