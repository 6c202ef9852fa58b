//! Merged discovery: the union of what the clusters serve, with the verbs that a fleet query takes.

mod built_in;
mod catalog;
mod documents;
mod openapi;
mod serve;

pub use built_in::{READ_VERBS, built_in_kind};
pub use serve::serve;
#[cfg(feature = "fuzz")]
pub use {catalog::Catalog, documents::parse};
