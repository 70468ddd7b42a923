//! The commands: a request in, a report out.

pub mod append;
pub mod cluster;
pub mod convert;
pub mod diff;
pub mod edit;
pub mod inspect;
pub mod manifest;
pub mod references;
pub mod sync;
pub mod update;
pub mod verify;
