//! What reaches the terminal.

pub mod crash;
pub mod output;
pub mod table;
