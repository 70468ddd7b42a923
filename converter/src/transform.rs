//! A source over a source: selected, rounded, or with coarser levels.

pub mod derived;
pub mod periods;
pub mod precision;
pub(crate) mod provenance;
pub mod pyramid;
mod view;

pub use view::View;
