//! Sets of CA certificates: read from PEM as people paste it, merged, and written as equal bytes
//! for equal input. The client CAs, the fleet trust and the Service roots are all such bundles.

mod by_source;
mod certificate;
mod chain;
mod error;
mod pem;
mod set;
mod strict;

pub use by_source::{BundlesBySource, union};
pub use certificate::Certificate;
pub use chain::read_chain;
pub use error::{BlockError, BlockErrorKind, BundleError};
pub(crate) use pem::sections;
pub use pem::{PemBlock, blocks, complete_blocks};
pub use set::{Bundle, ParsedBundle};

#[cfg(test)]
mod tests;
