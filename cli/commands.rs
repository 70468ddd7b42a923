//! A file for each subcommand: words to a request, and a report to text.

pub mod advise;
pub mod append;
pub mod bench;
pub mod convert;
pub mod diff;
pub mod edit;
pub mod finish;
pub mod inspect;
pub mod log;
pub mod manifest;
pub mod plan;
pub mod reset;
pub mod run;
pub mod sync;
pub mod update;
pub mod verify;
