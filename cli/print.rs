//! What reaches the terminal.

pub mod output;
pub mod table;
