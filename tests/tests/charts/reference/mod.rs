//! Checks the manual against the product. `UPDATE_DOCS=1` rewrites the generated parts.

mod crds;
mod flags;
mod generated;
mod links;
mod manual;
mod messages;
mod values;

pub use generated::{cell, check_generated};
