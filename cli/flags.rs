//! The flags that several subcommands share.

pub mod input;
pub mod join;
pub mod options;
pub mod precision;
pub mod pyramid;
pub mod remote;
pub mod reshape;
pub mod route;
