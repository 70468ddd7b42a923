//! What reaches the terminal.

pub mod commit;
pub mod output;
pub mod precision;
pub mod pyramid;
pub mod table;
