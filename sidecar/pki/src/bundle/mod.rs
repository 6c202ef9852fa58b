//! Sets of CA certificates: read from PEM as people paste it, merged, and written as equal bytes
//! for equal input. The client CAs, the fleet trust and the Service roots are all such bundles.

mod certificate;
mod error;
mod pem;
mod set;
mod strict;

pub use certificate::Certificate;
pub use error::{BlockError, BlockErrorKind, BundleError};
pub use pem::{PemBlock, blocks, complete_blocks, read_chain};
pub(crate) use pem::{sections, to_pem};
pub use set::{Bundle, BundlesBySource, ParsedBundle, union};

#[cfg(test)]
mod tests;
