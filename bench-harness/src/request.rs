//! The harness's two requests. As in the converter, a field has the name and the meaning of the command's flag.

mod advise;
mod bench;

pub use advise::{AdviseReport, AdviseRequest};
pub use bench::{BenchReport, BenchRequest, ContestOptions, MethodOptions};
