pub mod block;
mod blosc;
pub mod dataset;
pub mod error;
pub mod layout;
pub mod source;
pub mod store;
pub use error::{Error, Result};
