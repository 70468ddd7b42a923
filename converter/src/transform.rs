//! A source over a source: reshaped, selected, rounded, or with coarser levels.

pub mod coordinate;
pub mod derived;
pub mod periods;
pub mod precision;
pub(crate) mod provenance;
pub mod pyramid;
mod reshape;
mod view;

pub use reshape::Reshaper;
pub use view::View;
