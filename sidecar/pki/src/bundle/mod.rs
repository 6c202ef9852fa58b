//! Sets of CA certificates: read from PEM as people paste it, merged, and written as equal bytes
//! for equal input. The client CAs, the fleet trust and the Service roots are all such bundles.

mod by_source;
mod certificate;
mod chain;
mod pem;
mod problem;
mod set;
mod strict;

pub use by_source::{Given, union};
pub use certificate::Certificate;
pub use chain::read_chain;
pub use pem::{Block, blocks, complete_blocks};
pub use problem::{BundleError, Fault, Problem};
pub use set::{Bundle, Reading};

#[cfg(test)]
mod tests;
